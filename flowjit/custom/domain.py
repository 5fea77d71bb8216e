"""Bounds inference: finds the range of each subscript that keeps every read in bounds."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from flowjit.core import promotion
from flowjit.core.errors import EmptyDimensionError, InvalidError
from flowjit.custom.terms import Count, Length, Read, Reduced, Trace, counts_from_end
from flowjit.ir.affine import Affine
from flowjit.ir.graph import Shape
from flowjit.ir.sizes import Span


class _Use(NamedTuple):
    read: Read
    subscript: Affine
    length: int


def _from_start(subscript: Affine, length: int) -> Affine:
    return subscript._replace(offset=subscript.offset + length * counts_from_end(subscript))


def _span(given: range) -> Span:
    return Span(given.start, max(given.start, given.stop))


def solving_order(trace: Trace) -> list[int]:
    """Orders the axes so that each comes after those on which its range depends."""
    subscripts = [
        {axis for axis, _ in part.terms}
        for leaf in trace.leaves
        if isinstance(leaf, Read)
        for part in leaf.subscripts
    ]
    order = [axis for axis, x in enumerate(trace.axes) if x.given is not None]
    while unknown := set(range(len(trace.axes))).difference(order):
        ready = [axis for axis in unknown if any(x & unknown == {axis} for x in subscripts)]
        if not ready:
            name, line, _ = trace.axes[max(unknown)]
            raise trace.error(
                f"no subscript tells how far `{name}` runs; use it as one, or give a reduction "
                "its length with over=",
                line,
            )
        order.append(max(ready))  # Inner axes first: a filter's length limits the result's.
    return order


class Domain:
    """The iteration domain of a traced definition, for arguments of given shapes.

    `batch` is the shape to which the dimensions without subscripts broadcast.
    """

    def __init__(self, trace: Trace, shapes: Sequence[Shape]) -> None:
        self.trace, self.shapes = trace, shapes
        self.leading = [self._leading(position) for position in range(len(shapes))]
        self.batch = promotion.common_shape(trace.name, *self.leading)
        uses = [
            _Use(leaf, *pair)
            for leaf in trace.leaves
            if isinstance(leaf, Read)
            for pair in zip(leaf.subscripts, self.trailing(leaf.position), strict=True)
        ]
        self.ranges: dict[int, Span] = {}
        for axis in solving_order(trace):
            given = trace.axes[axis].given
            self.ranges[axis] = self._infer_range(axis, uses) if given is None else _span(given)
        for use in uses:
            self._check_bounds(use)
        for reduction in (leaf.reduction for leaf in trace.leaves if isinstance(leaf, Reduced)):
            if reduction.needs_elements and 0 in self.extents(reduction.axes):
                raise EmptyDimensionError(
                    f"{trace.name}: {reduction.kind}() has no element to reduce for shapes "
                    f"{[list(shape) for shape in shapes]}{reduction.line}"
                )

    def _describe(self, position: int) -> str:
        return f"`{self.trace.parameters[position].name}` of shape {list(self.shapes[position])}"

    def _leading(self, position: int) -> Shape:
        shape, depth = self.shapes[position], self.trace.subscript_counts.get(position, 0)
        if len(shape) < depth:
            raise InvalidError(
                f"{self.trace.name}: {self._describe(position)} has too few dimensions for its "
                f"{depth} subscripts"
            )
        return shape[: len(shape) - depth]

    def trailing(self, position: int) -> Shape:
        return self.shapes[position][len(self.leading[position]) :]

    def extents(self, axes: Sequence[int]) -> Shape:
        return tuple(self.ranges[axis].size for axis in axes)

    def size_of(self, term: Length | Count) -> int:
        if isinstance(term, Count):
            return prod(self.extents(term.counted))
        return self.trailing(term.position)[term.dim]

    def from_zero(self, function: Affine) -> Affine:
        """Rewrites `function` for axes that start at 0, and not at the start of their ranges."""
        shift = sum(weight * self.ranges[axis].start for axis, weight in function.terms)
        return function._replace(offset=function.offset + shift)

    def located(self, subscript: Affine, length: int) -> Affine:
        """Like `from_zero`, and resolves a subscript that counts from the end of `length`."""
        return self.from_zero(_from_start(subscript, length))

    def _bounds(self, function: Affine) -> tuple[int, int]:
        """The least and greatest value of `function`. An empty axis counts as having one value."""
        axes = range(len(self.trace.axes))
        return function.bounds([self.ranges.get(axis, Span(0, 0)).size or 1 for axis in axes])

    def _infer_range(self, axis: int, uses: Sequence[_Use]) -> Span:
        plain = [use for use in uses if use.subscript.plain_axis() == axis]
        for use in plain:
            if use.length != plain[0].length:
                raise InvalidError(
                    f"{self.trace.name}: `{self.trace.axes[axis].name}` runs over "
                    f"{plain[0].length} elements of {self._describe(plain[0].read.position)}, but "
                    f"{use.length} of {self._describe(use.read.position)}{use.read.line}"
                )
        firsts, lasts = [0], []
        for _, subscript, length in uses:
            others = dict(subscript.terms)
            if (weight := others.pop(axis, 0)) and others.keys() <= self.ranges.keys():
                offset = _from_start(subscript, length).offset
                rest = self.from_zero(Affine(offset, tuple(others.items())))
                low, high = self._bounds(rest)
                least, most = (-low, length - 1 - high) if weight > 0 else (high - length + 1, low)
                firsts.append(-(-least // abs(weight)))
                lasts.append(most // abs(weight))
        return Span(max(firsts), max(min(lasts) + 1, *firsts))

    def _check_bounds(self, use: _Use) -> None:
        if 0 in self.extents([axis for axis, _ in use.subscript.terms]):
            return
        low, high = self._bounds(self.located(use.subscript, use.length))
        if low < 0 or high >= use.length:
            raise IndexError(
                f"{self.trace.name}: a subscript of {self._describe(use.read.position)} reaches "
                f"{low if low < 0 else high} in a dimension of size {use.length}{use.read.line}"
            )
