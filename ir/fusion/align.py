"""Matches the axes of two fusion groups, from the addresses at which both access one buffer.

A view shows here only as strides, so a reshape is no harder to fuse through than a transpose.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from flowjit.ir import affine
from flowjit.ir.affine import Affine, Index
from flowjit.ir.fusion.group import FusionGroup, MemRef
from flowjit.ir.sizes import exact_quotient


class ProducerIndex(NamedTuple):
    """The consumer's domain with some axes split, and each group's old axes in terms of it."""

    extents: tuple[int, ...]
    consumer: Index
    producer: Index


def _innermost_first(ref: MemRef) -> list[tuple[int, int]]:
    return sorted(ref.address.terms, key=lambda term: abs(term[1]))


def _nearest_quotient(stride: int, weight: int) -> int:
    """Rounds to nearest, so that an antidiagonal's stride becomes one row down, one column back."""
    if 2 * abs(stride) <= weight:
        return 0
    whole = exact_quotient(abs(stride), weight)
    whole += 2 * (abs(stride) - whole * weight) > weight
    return whole if stride > 0 else -whole


def producer_index(
    producer: FusionGroup, stored: MemRef, consumer: FusionGroup, loaded: MemRef
) -> ProducerIndex | None:
    """Finds the point of `producer` that stored what each point of `consumer` loads."""
    digits = _innermost_first(stored)
    if not producer.is_dense(stored) or any(weight < 0 for _, weight in digits):
        return None
    extents, split = list(consumer.extents), list(affine.identity(len(consumer.extents)))
    strides = dict(loaded.address.terms)
    for _, weight in digits[1:]:
        for axis, stride in list(strides.items()):
            inner, rest = divmod(weight, abs(stride))
            if not rest and 1 < inner < extents[axis] and extents[axis] % inner == 0:
                strides[len(extents)] = stride * inner
                change = [*affine.identity(len(extents))]
                change[axis] = Affine(0, ((axis, 1), (len(extents), inner)))
                split = [part.at(change) for part in split]
                extents += [extents[axis] // inner]
                extents[axis] = inner
    index = [affine.ZERO] * len(producer.extents)
    offset = loaded.address.offset - stored.address.offset
    for axis, weight in reversed(digits):
        start = exact_quotient(offset, weight)
        offset -= start * weight
        steps = {a: _nearest_quotient(s, weight) for a, s in strides.items()}
        strides = {a: s - steps[a] * weight for a, s in strides.items()}
        index[axis] = Affine(start, tuple(sorted(term for term in steps.items() if term[1])))
        low, high = index[axis].bounds(extents)
        if low < 0 or high >= producer.extents[axis]:
            return None
    if offset or any(strides.values()):
        return None
    return ProducerIndex(tuple(extents), tuple(split), tuple(index))


def _common_domain(
    groups: Sequence[FusionGroup], *pairs: list[list[int]]
) -> list[FusionGroup] | None:
    """The groups over one domain, with their axes split as needed.

    Each pair has a list of axes for each group, innermost first. An empty list matches any other.
    """
    extents: list[int] = []
    terms: list[list[list[tuple[int, int]]]] = [[[] for _ in x.extents] for x in groups]
    for sides in pairs:
        queues = {k: list(axes) for k, axes in enumerate(sides) if axes}
        totals = [prod(groups[k].extents[axis] for axis in axes) for k, axes in queues.items()]
        if totals[1:] and totals[0] != totals[1]:
            return None
        covered = dict.fromkeys(queues, 1)
        while queues and all(queues.values()):
            left = {k: groups[k].extents[x[0]] // covered[k] for k, x in queues.items()}
            extent = min(left.values())
            if any(rest % extent for rest in left.values()):
                return None
            for k, queue in queues.items():
                terms[k][queue[0]].append((len(extents), covered[k]))
                covered[k] *= extent
                if left[k] == extent:
                    covered[k] = 1
                    queue.pop(0)
            extents.append(extent)
    indices = [tuple(Affine(0, tuple(x)) for x in own) for own in terms]
    return [x.reindexed(tuple(extents), index) for x, index in zip(groups, indices, strict=True)]


def align_domains(
    first: FusionGroup, at: MemRef, second: FusionGroup, other: MemRef
) -> tuple[FusionGroup, FusionGroup] | None:
    """Reindexes both groups to one domain, in which `at` and `other` are the same access.

    A group that does not vary along the other's reduced axes does its work once for each row.
    """
    if at.address.offset != other.address.offset or first.count(at) != second.count(other):
        return None
    pairs = (first, at), (second, other)
    walked = [[axis for axis, _ in _innermost_first(ref)] for _, ref in pairs]
    rest = [
        [axis for axis in reversed(range(len(group.extents))) if axis not in axes]
        for (group, _), axes in zip(pairs, walked, strict=True)
    ]
    sides = (first, second, rest[0], rest[1]), (second, first, rest[1], rest[0])
    for short, long, axes, others in sides:
        if not axes and others and (short.reductions or set(others) != long.reduced):
            return None
    if (moved := _common_domain((first, second), walked, rest)) is None:
        return None
    left, right = moved
    if left.reductions and right.reductions and left.reduced != right.reduced:
        return None
    return left, right
