"""Rewrites a graph with complex values as one of reals, so that no later pass sees them.

Needs a graph in which no routine, compaction or single kernel has a complex value. Guarantees that
each complex input, output and write has the real dtype and a last dimension of 2.

A complex value has two forms, and each is built only if something reads it. What treats both parts
alike works on the interleaved form, which is the memory's. Arithmetic works on the two parts.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from flowjit.ir import affine, build, combiners, scalar
from flowjit.ir import graph as g
from flowjit.ir.affine import Affine, Index
from flowjit.ir.combiners import Combiner
from flowjit.ir.dtypes import BOOL, DType
from flowjit.ir.formulas.complex_math import PRIMITIVES
from flowjit.ir.graph import Graph, Value
from flowjit.ir.scalar import Expr, IRError, cast, complex_, const, imag, real

Parts = tuple[Value, ...]  # The real and the imaginary part, or a real value alone.


def _parts_of(x: Expr) -> tuple[Expr, ...]:
    return (real(x), imag(x)) if x.dtype.is_complex else (x,)


def _cast(x: Expr, dtype: DType) -> Expr:
    if not dtype.is_complex:
        return cast(real(x), BOOL) | cast(imag(x), BOOL) if dtype is BOOL else cast(real(x), dtype)
    parts = (*_parts_of(x), const(dtype.real, 0))[:2]
    return complex_(*(cast(part, dtype.real) for part in parts))


def _expand(x: Expr) -> Expr:
    """Rewrites an op on complex operands, which are pairs of reals already, in real ops."""
    if x.op == "complex" or not any(y.dtype.is_complex for y in x.args):
        return x
    if x.op in ("real", "imag"):
        return x.args[0].args[x.op == "imag"]
    if x.op == "cast":
        return _cast(x.args[0], x.dtype)
    if x.op == "select":
        pairs = zip(*map(_parts_of, x.args[1:]), strict=True)
        return complex_(*(scalar.select(x.args[0], *pair) for pair in pairs))
    if x.op not in PRIMITIVES:
        raise IRError(f"{x.op} is not defined for {x.args[0].dtype.short}")
    return scalar.rewrite([PRIMITIVES[x.op](*x.args)], _expand)[0]


@lru_cache(maxsize=1024)
def _split(roots: tuple[Expr, ...], dtypes: tuple[DType, ...]) -> tuple[Expr, ...]:
    """Each part of each root, as a function of each part of each arg. `dtypes` are the args'."""
    args, count = [], 0
    for dtype in dtypes:
        own = [scalar.arg(count + k, dtype.real) for k in range(1 + dtype.is_complex)]
        args.append(complex_(*own) if dtype.is_complex else own[0])
        count += len(own)

    def rule(x: Expr) -> Expr:
        if x.op == "arg":
            return args[int(x.attr)]
        return _cast(x.args[0], x.dtype) if x.op == "cast" and x.dtype.is_complex else _expand(x)

    return tuple(part for root in scalar.rewrite(roots, rule) for part in _parts_of(root))


@cache
def _split_combiner(own: Combiner) -> Combiner:
    dtypes = tuple(x.dtype for x in own.identity)
    return Combiner(own.name, _split(own.identity, ()), _split(own.merge, dtypes * 2))


def _map(body: Expr, sources: Sequence[Value], shape: g.Shape) -> Value:
    """A map of only those sources that `body` reads."""
    used = [x for x in scalar.walk([body]) if x.op == "arg"]
    renumbered = {x: scalar.arg(k, x.dtype) for k, x in enumerate(used)}
    (body,) = scalar.rewrite([body], lambda x: renumbered.get(x, x))
    return g.Map(body.dtype, shape, tuple(sources[x.attr] for x in used), body)


def _dtypes(values: Iterable[Value]) -> tuple[DType, ...]:
    return tuple(x.dtype for x in values)


def _with_pair_axis(index: Index, domain: Value) -> Index:
    return (*index, affine.axis(len(domain.shape)))


def _part_index(value: Value, k: int) -> Index:
    return (*affine.identity(len(value.shape)), Affine(k))


class _Splitter:
    def __init__(self) -> None:
        self._parts: dict[Value, Parts] = {}
        self._interleaved: dict[Value, Value] = {}

    def parts(self, x: Value) -> Parts:
        if x not in self._parts:
            self._parts[x] = self._new_parts(x)
        return self._parts[x]

    def _all_parts(self, values: Iterable[Value]) -> Parts:
        return tuple(part for x in values for part in self.parts(x))

    def _new_parts(self, x: Value) -> Parts:
        dtype = x.dtype.real
        if not any(y.dtype.is_complex for y in (x, *x.sources)):
            sources = self._all_parts(x.sources)
            return (x if sources == x.sources else replace(x, sources=sources),)
        match x:
            case g.Map():
                sources, bodies = self._all_parts(x.sources), _split((x.body,), _dtypes(x.sources))
                return tuple(_map(body, sources, x.shape) for body in bodies)
            case g.Reindex():
                return tuple(build.reindex(y, x.shape, x.index) for y in self.parts(x.sources[0]))
            case g.Size():
                return replace(x, dtype=dtype), replace(x, dtype=dtype, number=0.0)
            case g.Reduce() | g.Scan():
                return self._combined(x)
            case g.Contract():
                (a, b), (c, d) = map(self.parts, x.sources)
                # A GEMM writes dense rows, so each product is stored before they are interleaved.
                ac, bd, ad, bc = (
                    build.materialize(build.contract(*pair, x.dims))
                    for pair in ((a, c), (b, d), (a, d), (b, c))
                )
                return build.map_(Expr.__sub__, ac, bd), build.map_(Expr.__add__, ad, bc)
            case g.Input() | g.Materialize() | g.Gather() | g.Scatter() | g.Update():
                whole = self.interleaved(x)
                return tuple(build.reindex(whole, x.shape, _part_index(x, k)) for k in range(2))
        raise IRError(f"a {type(x).__name__.lower()} cannot be complex")

    def _combined(self, x: g.Reduce | g.Scan) -> Parts:
        sources, dtype = self._all_parts(x.sources), x.dtype.real
        if x.combiner is combiners.sum_(x.dtype) and x.finish.op == "arg":
            own: Any = {"combiner": combiners.sum_(dtype), "finish": scalar.arg(0, dtype)}
            return tuple(replace(x, dtype=dtype, sources=(y,), **own) for y in sources)
        combiner = _split_combiner(x.combiner)
        return tuple(
            replace(x, dtype=dtype, sources=sources, combiner=combiner, finish=finish)
            for finish in _split((x.finish,), _dtypes(x.sources))
        )

    def interleaved(self, x: Value) -> Value:
        """A real value repeats along the last dimension."""
        if x not in self._interleaved:
            self._interleaved[x] = self._new_interleaved(x)
        return self._interleaved[x]

    def _new_interleaved(self, x: Value) -> Value:
        dtype, shape = x.dtype.real, (*x.shape, 2)
        if not x.dtype.is_complex:
            return build.broadcast(self.parts(x)[0], shape, range(len(x.shape)))
        match x:
            case g.Scatter() if x.mode not in ("set", "add"):
                raise IRError(f"a complex scatter cannot have the mode {x.mode}")
            case g.Input():
                return g.Input(dtype, shape, (), x.position)
            case g.Reindex():
                source = self.interleaved(x.sources[0])
                return build.reindex(source, shape, _with_pair_axis(x.index, x))
            case g.Empty() | g.Materialize() | g.Gather() | g.Scatter() | g.Update():
                sources = tuple(map(self.interleaved, x.sources))
                made = replace(x, dtype=dtype, shape=shape, sources=sources)
                if isinstance(made, g.Update):
                    return replace(made, index=_with_pair_axis(made.index, x.sources[1]))
                return made
            case g.Map() if (body := _body_for_both(x.body, _dtypes(x.sources))) is not None:
                return _map(body, list(map(self.interleaved, x.sources)), shape)
        whole: Value = g.Empty(dtype, shape, ())
        for k, part in enumerate(self.parts(x)):
            whole = g.Update(dtype, shape, (whole, part), _part_index(x, k))
        return whole

    def stored(self, x: Value) -> Value:
        return self.interleaved(x) if x.dtype.is_complex else self.parts(x)[0]


@lru_cache(maxsize=1024)
def _body_for_both(body: Expr, dtypes: tuple[DType, ...]) -> Expr | None:
    """If each part of the result is one function of that part of the args, that function."""
    bodies: list[Expr] = []
    for k, part in enumerate(_split((body,), dtypes)):
        # The other part of an arg gets a number that no arg has.
        args = tuple(
            scalar.arg(n if j == k or not dtype.is_complex else -1 - k, dtype.real)
            for n, dtype in enumerate(dtypes)
            for j in range(1 + dtype.is_complex)
        )
        bodies += scalar.substitute([part], args)
    return bodies[0] if bodies[0] is bodies[1] else None


def split_complex(graph: Graph) -> Graph:
    s = _Splitter()
    writes: Any = tuple((s.stored(target), s.stored(new)) for target, new in graph.writes)
    checks: Any = tuple(map(s.stored, graph.checks))
    return replace(graph, outputs=tuple(map(s.stored, graph.outputs)), writes=writes, checks=checks)
