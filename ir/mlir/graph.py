"""The nodes of an op's graph, as ops on tensors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial

from flowjit.ir import affine, build, combiners
from flowjit.ir import graph as g
from flowjit.ir import scalar as language
from flowjit.ir.affine import ZERO, Affine, Index
from flowjit.ir.combiners import Combiner
from flowjit.ir.dtypes import I64
from flowjit.ir.loops import Routine
from flowjit.ir.mlir import lazy, loops, scalar, shapes
from flowjit.ir.mlir.builder import INDEX, Builder, Scalar, Tensor
from flowjit.ir.mlir.lazy import Computed, Lazy, Splat, Stored
from flowjit.ir.mlir.loops import Carried, Point
from flowjit.ir.mlir.routine import call_routine
from flowjit.ir.scalar import Expr, IRError

# Inlining recurses, so a longer chain of maps is cut.
_MAX_DEPTH = 32


def _map(b: Builder, body: Expr, shape: g.Shape, sources: Sequence[Lazy]) -> Lazy:
    if body.op == "arg":
        return lazy.reindex(sources[body.attr], shape, affine.identity(len(shape)))
    if body.op == "const":
        return Splat(b.constant(body.attr, body.dtype), shape)

    def element(point: Point, at: Index) -> Scalar:
        return scalar.evaluate(b, [body], lambda x: sources[x.attr].element(point, at))[0]

    return Computed(body.dtype, shape, element)


def reduce(
    b: Builder, combiner: Combiner, dims: Sequence[int], sources: Sequence[Lazy]
) -> list[Tensor]:
    """A tensor for each component of the state."""
    whole = sources[0].shape
    # A dimension of one element needs no loop.
    axes = [k for k, extent in enumerate(whole) if k not in dims or extent != 1]
    at = tuple(affine.axis(axes.index(k)) if k in axes else ZERO for k in range(len(whole)))
    kept = build.reduced_shape(whole, dims)
    outs = [shapes.fill(b, x, kept) for x in scalar.call(b, combiner.identity, ())]

    def body(point: Point, state: list[Scalar]) -> list[Scalar]:
        return scalar.call(b, combiner.merge, [*state, *(x.element(point, at) for x in sources)])

    reduced = [axes.index(k) for k in dims if k in axes]
    return loops.generic(b, tuple(whole[k] for k in axes), reduced, outs, body)


def _scan(b: Builder, value: g.Scan, sources: Sequence[Lazy]) -> Tensor:
    dim, shape, here = value.dim, value.shape, affine.identity(len(value.shape))

    def step(outer: list[Scalar], own: list[Scalar], carried: Carried) -> Carried:
        point, (out, *state) = Point(b, [*outer[:dim], *own, *outer[dim:]]), carried
        elements = [x.element(point, here) for x in sources]
        state = scalar.call(b, value.combiner.merge, [*state, *elements])
        return [point.write(scalar.call(b, [value.finish], state)[0], out, here), *state]

    def row(outer: list[Scalar], carried: Carried) -> Carried:
        start = [*carried, *scalar.call(b, value.combiner.identity, ())]
        return loops.nest(b, (shape[dim],), start, partial(step, outer))[:1]

    out = shapes.empty(b, value.dtype, shape)
    result: Tensor = loops.nest(b, build.reduced_shape(shape, [dim]), [out], row)[0]
    return result


def _looked_up(point: Point, at: Index, indices: Lazy, dim: int, rank: int) -> Index:
    """The index into a table of `rank` dimensions, for the element of `indices` at `at`."""
    found = point.computed(scalar.cast(point.b, indices.element(point, at), INDEX))
    return (*at[:dim], found, *at[dim + 1 + len(at) - rank :])


def _gather(value: g.Gather, table: Lazy, indices: Lazy) -> Lazy:
    def element(point: Point, at: Index) -> Scalar:
        return table.element(point, _looked_up(point, at, indices, value.dim, len(table.shape)))

    return Computed(value.dtype, value.shape, element)


def _scatter(
    b: Builder, value: g.Scatter, indices: Lazy, values: Lazy, old: Tensor, index: Index
) -> Tensor:
    """The table is `old` at `index`."""
    here = affine.identity(len(indices.shape))

    def body(axes: list[Scalar], carried: Carried) -> Carried:
        point = Point(b, axes)
        at = affine.compose(index, _looked_up(point, here, indices, value.dim, len(value.shape)))
        new = values.element(point, here)
        if value.mode != "set":
            left, right = (language.arg(k, value.dtype) for k in range(2))
            total = language.accumulate(left, right, value.mode)
            (new,) = scalar.call(b, [total], [point.read(carried[0], at), new])
        return [point.write(new, carried[0], at)]

    result: Tensor = loops.nest(b, indices.shape, [old], body)[0]
    return result


def _compact(b: Builder, value: g.Compact, values: Lazy, mask: Lazy) -> Tensor:
    """It has room for every element, so it needs no capacity. The call's result is a prefix."""
    here = affine.identity(len(mask.shape))

    def body(axes: list[Scalar], carried: Carried) -> Carried:
        point, (out, count) = Point(b, axes), carried

        def append() -> Carried:
            longer = loops.insert(b, values.element(point, here), out, [count])
            return [longer, scalar.apply(b, "add", count, b.constant(1))]

        return loops.branch(b, mask.element(point, here), append, lambda: carried)

    start = [shapes.fill(b, b.constant(0, value.dtype), value.shape), b.constant(0)]
    result: Tensor = loops.nest(b, mask.shape, start, body)[0]
    return result


def _update(b: Builder, value: g.Update, old: Lazy, new: Lazy, mask: Lazy | None = None) -> Lazy:
    if mask is not None:
        args = (language.arg(k, x.dtype) for k, x in enumerate((mask, new, old)))
        before = lazy.reindex(old, new.shape, value.index)
        new = _map(b, language.select(*args), new.shape, [mask, new, before])
    if new.shape == old.shape and value.index == affine.identity(len(old.shape)):
        return new
    return lazy.whole(lazy.update(b, lazy.materialize(b, old), value.index, new))


def _iota(b: Builder, function: Affine, point: Point, at: Index) -> Scalar:
    return scalar.cast(b, point.value(function.at(at)), I64)


class GraphPrinter:
    """Adds the ops of one call. A map or a gather that is used once goes into its user's body."""

    def __init__(
        self,
        b: Builder,
        operand: Callable[[g.Input | g.Scalar], Lazy],
        routine_name: Callable[[Routine], str],
    ) -> None:
        self.b, self.operand, self.routine_name = b, operand, routine_name
        self.values: dict[g.Value, Lazy] = {}
        self._shared: dict[Hashable, Sequence[Tensor] | dict[int, Tensor]] = {}

    def compute(self, roots: Sequence[g.Value]) -> None:
        order = g.topological(roots)
        uses = Counter([*roots, *(x for value in order for x in value.sources)])
        # These are read at other points than their own, and maybe many times.
        tables = {x.sources[0] for x in order if isinstance(x, g.Reindex | g.Gather)}
        depths: dict[g.Value, int] = {}
        for value in order:
            found = self._lower(value, [self.values[x] for x in value.sources])
            if isinstance(found, Computed) and not isinstance(value, g.Iota | g.Reindex):
                depth = 1 + max(depths.get(x, 0) for x in value.sources)
                is_kept = uses[value] > 1 or value in tables or isinstance(value, g.Materialize)
                if is_kept or depth > _MAX_DEPTH:
                    found = lazy.whole(lazy.materialize(self.b, found))
                else:
                    depths[value] = depth
            self.values[value] = found

    def scatter(self, value: g.Scatter, old: Tensor, index: Index) -> Tensor:
        """Needs its indices and values computed."""
        indices, values = (self.values[x] for x in value.sources[1:])
        return _scatter(self.b, value, indices, values, old, index)

    def _lower(self, value: g.Value, sources: list[Lazy]) -> Lazy:
        b, shape, here = self.b, value.shape, affine.identity(len(value.shape))
        match value:
            case g.Input() | g.Scalar():
                return self.operand(value)
            case g.Size():
                return Splat(scalar.number(b, value.number, value.dtype), shape)
            case g.Empty():
                return lazy.whole(shapes.empty(b, value.dtype, shape))
            case g.Iota():
                return Computed(I64, shape, partial(_iota, b, value.function))
            case g.Map():
                return _map(b, value.body, shape, sources)
            case g.Reindex():
                return lazy.reindex(sources[0], shape, value.index)
            case g.Reduce():
                key = value.combiner, value.dims, value.sources
                if key not in self._shared:
                    self._shared[key] = reduce(b, value.combiner, value.dims, sources)
                state = [lazy.whole(self._shared[key][k]) for k in range(len(sources))]
                return _map(b, value.finish, shape, state)
            case g.Contract():
                left, right = (language.arg(k, value.dtype) for k in range(2))
                product = _map(b, left * right, sources[0].shape, sources)
                (total,) = reduce(b, combiners.sum_(value.dtype), value.dims, [product])
                return Stored(total, shape, here)
            case g.Scan():
                return lazy.whole(_scan(b, value, sources))
            case g.Gather():
                return _gather(value, *sources)
            case g.Scatter():
                return lazy.whole(self.scatter(value, lazy.materialize(b, sources[0]), here))
            case g.Compact():
                return lazy.whole(_compact(b, value, *sources[:2]))
            case g.Update():
                return _update(b, value, *sources)
            case g.Materialize() | g.Check():
                return sources[0]
            case g.Result():
                if value.call not in self._shared:
                    read = [lazy.materialize(b, x) for x in sources]
                    name = self.routine_name(value.call.routine)
                    self._shared[value.call] = call_routine(b, value.call, name, read)
                return lazy.whole(self._shared[value.call][value.array])
        raise IRError(f"MLIR: a graph has a node of the unknown kind {type(value).__name__}")
