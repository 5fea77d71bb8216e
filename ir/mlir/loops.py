"""The ops that iterate: `linalg.generic`, and `scf` loops for what must go in order."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

from flowjit.ir import affine
from flowjit.ir.affine import Affine, Index
from flowjit.ir.graph import Shape
from flowjit.ir.mlir import shapes
from flowjit.ir.mlir.builder import (
    INDEX,
    Builder,
    Scalar,
    Tensor,
    declared,
    indented,
    names,
    typed,
    types,
)
from flowjit.ir.mlir.scalar import apply, number

Carried: TypeAlias = list[Any]  # The scalars and tensors that pass from one iteration to the next.


def extract(b: Builder, x: Tensor, at: Sequence[Scalar], hint: str = "") -> Scalar:
    return b.pure(Scalar("", x.dtype), f"tensor.extract {x.name}[{names(at)}] : {x.type}", hint)


def insert(b: Builder, new: Scalar, x: Tensor, at: Sequence[Scalar], hint: str = "") -> Tensor:
    return b.pure(x, f"tensor.insert {new.name} into {x.name}[{names(at)}] : {x.type}", hint)


class Point:
    """One iteration of a loop nest. Index functions are of its axes."""

    def __init__(self, b: Builder, axes: Sequence[Scalar], first: int = 0) -> None:
        self.b, self._first, self._axes = b, first, list(axes)

    def computed(self, value: Scalar) -> Affine:
        """A further axis, whose value comes from the data."""
        self._axes.append(value)
        return affine.axis(self._first + len(self._axes) - 1)

    def axis(self, k: int) -> Scalar:
        return self._axes[k - self._first]

    def value(self, part: Affine) -> Scalar:
        b = self.b
        terms = [
            self.axis(k) if step == 1 else apply(b, "mul", self.axis(k), number(b, step))
            for k, step in part.terms
        ]
        terms += [number(b, part.offset)] if part.offset or not terms else []
        return reduce(partial(apply, b, "add"), terms)

    def read(self, x: Tensor, index: Index) -> Scalar:
        return extract(self.b, x, list(map(self.value, index)))

    def write(self, new: Scalar, x: Tensor, index: Index) -> Tensor:
        return insert(self.b, new, x, list(map(self.value, index)))


class _GenericPoint(Point):
    """A read makes the tensor an operand of the op, if an indexing map can say where."""

    def __init__(self, b: Builder, shape: Shape) -> None:
        super().__init__(b, (), len(shape))
        self.shape = shape
        self.operands: dict[tuple[Tensor, Index], Scalar] = {}

    def axis(self, k: int) -> Scalar:
        if k >= len(self.shape):
            return super().axis(k)
        return self.b.pure(Scalar("", INDEX), f"linalg.index {k} : index", f"d{k}")

    def _has_map(self, part: Affine) -> bool:
        if any(k >= len(self.shape) for k, _ in part.terms):
            return False
        is_static = all(isinstance(n, int) for n in (part.offset, *dict(part.terms).values()))
        return is_static or shapes.slice_of(part, self.shape) is not None

    def read(self, x: Tensor, index: Index) -> Scalar:
        if not all(map(self._has_map, index)):
            return super().read(x, index)
        with self.b.outside():
            key = shapes.conform(self.b, x, index, self.shape)
        return self.operand(*key)

    def operand(self, x: Tensor, index: Index, hint: str = "in") -> Scalar:
        if (x, index) not in self.operands:
            self.operands[x, index] = Scalar(self.b.name(hint), x.dtype)
        return self.operands[x, index]


def _affine_text(part: Affine) -> str:
    terms = [f"d{k}" if step == 1 else f"d{k} * {step}" for k, step in part.terms]
    terms += [str(part.offset)] if part.offset or not terms else []
    return " + ".join(terms).replace("+ -", "- ")


def _map_text(rank: int, index: Index) -> str:
    axes, parts = (", ".join(map(_affine_text, x)) for x in (affine.identity(rank), index))
    return f"affine_map<({axes}) -> ({parts})>"


def generic(
    b: Builder,
    shape: Shape,
    reduced: Collection[int],
    outs: Sequence[Tensor],
    body: Callable[[Point, list[Scalar]], Sequence[Scalar]],
) -> list[Tensor]:
    """`body` takes the present elements of `outs`, which lack the `reduced` dimensions."""
    if 0 in shape:  # The verifier would take the last index of such a domain to be -1.
        return list(outs)
    rank, point = len(shape), _GenericPoint(b, shape)
    with b.region() as lines:
        present = [Scalar(b.name("out"), x.dtype) for x in outs]
        b.add(f"linalg.yield {typed(body(point, present))}")
        # A loop takes its extent from an operand. As in linalg's pooling, one may be only for that.
        known = {part.plain_axis() for _, index in point.operands for part in index}
        if unknown := [k for k in reduced if k not in known]:
            with b.outside():
                window = shapes.empty(b, outs[0].dtype, tuple(shape[k] for k in unknown))
            point.operand(window, tuple(map(affine.axis, unknown)), "unused")
    kept = tuple(affine.axis(k) for k in range(rank) if k not in reduced)
    indices = [*(index for _, index in point.operands), *[kept] * len(outs)]
    maps = f",\n{' ' * 19}".join(_map_text(rank, index) for index in indices)
    kinds = ", ".join('"reduction"' if k in reduced else '"parallel"' for k in range(rank))
    ins = f"ins({typed([x for x, _ in point.operands])}) " * bool(point.operands)
    return b.define(
        outs,
        "linalg.generic {",
        *f"  indexing_maps = [{maps}],".splitlines(),
        f"  iterator_types = [{kinds}]",
        f"}} {ins}outs({typed(outs)}) {{",
        f"^bb0({declared([*point.operands.values(), *present])}):",
        *indented(lines),
        f"}} -> {types(outs) if len(outs) == 1 else f'({types(outs)})'}",
    )


def loop(
    b: Builder,
    bounds: Sequence[Scalar],
    carried: Carried,
    body: Callable[[Scalar, Carried], Carried],
    hints: Sequence[str] = (),
) -> Carried:
    """`bounds` are the start, the stop and the step. `hints` name the index and what is carried."""
    start, stop, step = bounds
    with b.region() as lines:
        named = zip([start, *carried], hints or ["i", *["acc"] * len(carried)], strict=True)
        index, *inner = (b.like(x, hint) for x, hint in named)
        b.add(f"scf.yield {typed(body(index, inner))}".rstrip())
    head = f"scf.for {index.name} = {start.name} to {stop.name} step {step.name}"
    if carried:
        pairs = ", ".join(f"{x.name} = {y.name}" for x, y in zip(inner, carried, strict=True))
        head += f" iter_args({pairs}) -> ({types(carried)})"
    head += f" : {start.type}" * (start.dtype is not INDEX)
    return b.define(carried, f"{head} {{", *indented(lines), "}")


def nest(
    b: Builder,
    shape: Shape,
    carried: Carried,
    body: Callable[[list[Scalar], Carried], Carried],
    outer: Sequence[Scalar] = (),
) -> Carried:
    """A loop for each dimension, in row-major order. `body` takes their indices."""
    if 0 in shape:
        return carried
    if not shape:
        return body(list(outer), carried)
    bounds = [number(b, x) for x in (0, shape[0], 1)]
    return loop(b, bounds, carried, lambda i, inner: nest(b, shape[1:], inner, body, [*outer, i]))


def branch(
    b: Builder, condition: Scalar, then: Callable[[], Carried], otherwise: Callable[[], Carried]
) -> Carried:
    blocks = []
    for side in (then, otherwise):
        with b.region() as lines:
            results = side()
            b.add(f"scf.yield {typed(results)}".rstrip())
        blocks.append(indented(lines))
    head = f"scf.if {condition.name}" + f" -> ({types(results)})" * bool(results)
    return b.define(results, f"{head} {{", *blocks[0], "} else {", *blocks[1], "}")
