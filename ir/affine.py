"""Affine index maps, the index language of all three levels."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from flowjit.ir.sizes import Span


class Affine(NamedTuple):
    """`offset + sum(coefficient * axis)`, with `terms` as (axis, coefficient) sorted by axis."""

    offset: int = 0
    terms: tuple[tuple[int, int], ...] = ()

    def plain_axis(self) -> int | None:
        """The axis number, if the function is just one axis, with no coefficient or offset."""
        plain = self.offset == 0 and len(self.terms) == 1 and self.terms[0][1] == 1
        return self.terms[0][0] if plain else None

    def at(self, index: Sequence[Affine]) -> Affine:
        """Substitutes `index[axis]` for each axis."""
        plain = self.plain_axis()
        if plain is not None:
            return index[plain]
        return weighted_sum([(index[axis], weight) for axis, weight in self.terms], self.offset)

    def bounds(self, extents: Sequence[int]) -> tuple[int, int]:
        """The least and greatest value over a domain that is not empty."""
        low = high = self.offset
        for axis, weight in self.terms:
            distance = weight * (extents[axis] - 1)
            low, high = (low + distance, high) if distance < 0 else (low, high + distance)
        return low, high


Index = tuple[Affine, ...]
ZERO = Affine()


def axis(number: int) -> Affine:
    return Affine(0, ((number, 1),))


def identity(rank: int) -> Index:
    return tuple(axis(number) for number in range(rank))


def weighted_sum(parts: Sequence[tuple[Affine, int]], offset: int = 0) -> Affine:
    weights: dict[int, int] = {}
    for part, scale in parts:
        offset += part.offset * scale
        for number, weight in part.terms:
            weights[number] = weights.get(number, 0) + weight * scale
    return Affine(offset, tuple(sorted(term for term in weights.items() if term[1])))


def compose(outer: Index, inner: Index) -> Index:
    return tuple(part.at(inner) for part in outer)


def same_shape(left: Sequence[int], right: Sequence[int]) -> bool:
    """Tuples compare their items before their lengths, which would guard on unrelated sizes."""
    return len(left) == len(right) and left == right


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return dense_strides(shape, range(len(shape)))


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """The strides of an array without gaps, whose dimensions lie in `order`, outermost first."""
    strides = [0] * len(shape)
    step = 1
    for dim in reversed(order):
        strides[dim] = step
        step *= shape[dim] or 1
    return tuple(strides)


def is_row_major(shape: Sequence[int], strides: Sequence[int]) -> bool:
    step = 1
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent != 1 and stride != step:
            return 0 in shape
        step *= extent
    return True


def span(shape: Sequence[int], strides: Sequence[int]) -> Span:
    """The offsets from an array's lowest element to its highest."""
    if 0 in shape:
        return Span(0, 0)
    low, high = Affine(0, tuple(enumerate(strides))).bounds(shape)
    return Span(low, high + 1)


def _sorted_dims(shape: Sequence[int], strides: Sequence[int]) -> list[tuple[int, int]]:
    """The absolute stride and the extent of each dimension longer than 1, innermost first."""
    return sorted((abs(stride), n) for n, stride in zip(shape, strides, strict=True) if n > 1)


def may_overlap(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """A conservative `overlaps`: false if each stride exceeds the span of the inner dimensions."""
    distance = 0
    for stride, extent in _sorted_dims(shape, strides):
        if stride <= distance:
            return True
        distance += (extent - 1) * stride
    return False


def overlaps(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether two elements of an array have the same offset."""
    if 0 in shape or not may_overlap(shape, strides):
        return False
    dims = _sorted_dims(shape, strides)
    # An outermost dimension whose stride exceeds the others' span cannot add an overlap.
    while dims[-1][0] > sum((extent - 1) * stride for stride, extent in dims[:-1]):
        dims.pop()
    sizes, extents = zip(*dims, strict=True)
    if sizes[0] == 0 or prod(extents) > span(extents, sizes).size:
        return True
    offsets = np.sort(sum(np.ix_(*(np.arange(n) * stride for stride, n in dims))), axis=None)
    return bool((offsets[1:] == offsets[:-1]).any())
