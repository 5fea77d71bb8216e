"""Sibling fusion: merges groups that traverse the same memory in the same order into one.

That covers groups with a common input, the epilogue of a reduction or a GEMM, and further passes
over a row. Needs nothing, but leaves groups with several stores, so it runs after producer fusion.
Guarantees that merged groups are within `limits`, and that dependent steps keep their order.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from flowjit.ir.fusion.align import align_domains
from flowjit.ir.fusion.group import FusionGroup, MemRef, Step, conflict, feeds, split_by_dependence
from flowjit.ir.fusion.limits import (
    Limits,
    is_feasible,
    is_gemm,
    is_too_large,
    needs_too_much_memory,
    stored_temporaries,
)
from flowjit.ir.kernel import Memory

# How many steps back to look for a group to merge with. The bound keeps the pass linear.
_SEARCH_WINDOW = 48
_MAX_ANCHORS, _MAX_ROW_AXES = 3, 3


def _anchors(first: FusionGroup, second: FusionGroup) -> list[tuple[MemRef, MemRef]]:
    """Pairs of accesses, one from each group, that may be the same elements. Largest first."""
    by_start = defaultdict(list)
    for other in second.direct_refs:
        by_start[other.buffer, other.address.offset].append(other)
    pairs = []
    for at in first.direct_refs:
        for other in by_start[at.buffer, at.address.offset]:
            # Unless it is a dependency, sharing a small operand gains nothing.
            is_stored = at in first.stores or other in second.stores
            if is_stored or first.count(at) == first.points or is_gemm(first):
                pairs.append((at, other))
    return sorted(pairs, key=lambda pair: -first.count(pair[0]))[:_MAX_ANCHORS]


def _concatenated(first: FusionGroup, second: FusionGroup) -> FusionGroup | None:
    """One group that does `first` and then `second`, which must have the same domain."""
    if first.races_with(second) or second.races_with(first):
        return None
    if any(map(first.carries_dependence, second.stores)):
        return None
    later = second.rewritten(
        lambda x: first.stores.get(x.attr, x) if x.op == "read" and not x.args else x
    )
    reduced, ops = first.reduced | second.reduced, first.ops | second.ops
    return FusionGroup(first.extents, reduced, first.stores | later.stores, ops)


def _only_moves_rows(product: FusionGroup, merged: FusionGroup) -> bool:
    """Whether at most M has been split, as by a store into a padded image, and N is still dense."""
    lhs, rhs = merged.reductions[0].args if merged.sums_products else (None, None)
    if lhs is None or rhs is None or not lhs.op == rhs.op == "read":
        return False
    own = dict(rhs.attr.address.terms)
    columns, rows = ([k for k in merged.parallel if (k in own) == x] for x in (True, False))
    is_whole = len(own) == len(product.reductions[0].args[1].attr.address.terms)
    if not is_whole or len(rows) > _MAX_ROW_AXES or any(map(lhs.attr.stride, columns)):
        return False
    return all(any(x.stride(k) == 1 for k in columns) for x in merged.stores)


def _stays_a_gemm(product: FusionGroup, merged: FusionGroup, kept: FusionGroup) -> bool:
    """The GEMM schedule needs N and K unsplit, and stores whole vectors along N.

    `kept` is the merged group without the stores that nothing needs.
    """
    if len(merged.reductions) != len(product.reductions) or any(
        map(merged.along_row, merged.stores)
    ):
        return False
    before, after = (len({ref.address.terms for ref in x.stores}) for x in (merged, kept))
    if len(merged.extents) == len(product.extents) and before == 1:
        return True
    return after == 1 and bool(kept.reductions) and _only_moves_rows(product, kept)


class _SiblingFusion:
    def __init__(self, steps: list[Step], buffers: list[Memory], limits: Limits) -> None:
        self.buffers, self.limits = buffers, limits
        self.stored = stored_temporaries(steps, buffers)
        self.done: list[Step] = []
        # Groups that were too large to absorb a smaller one. Later siblings do not try again.
        self.full: set[FusionGroup] = set()
        self.readers = Counter(buffer for step in steps for buffer in step.reads)

    def _merged(
        self, first: FusionGroup, second: FusionGroup, anchors: list[tuple[MemRef, MemRef]]
    ) -> FusionGroup | None:
        def is_needed(ref: MemRef) -> bool:
            assert ref.buffer is not None
            own = (ref.buffer in first.reads) + (ref.buffer in second.reads)
            kept = self.buffers[ref.buffer].role != "temporary"
            return kept or self.readers[ref.buffer] > own

        for at, other in anchors:
            aligned = align_domains(first, at, second, other)
            merged = aligned and _concatenated(*aligned)
            if merged is None:
                continue
            whole, merged = merged, merged.filter_stores(is_needed)
            if not all(_stays_a_gemm(x, whole, merged) for x in (first, second) if is_gemm(x)):
                continue
            if needs_too_much_memory(merged, self.stored):
                continue
            if merged.stores and is_feasible(merged, self.limits):
                return merged
            if len(first.nodes) >= len(second.nodes) and is_too_large(merged):
                self.full.add(first)
        return None

    def _candidates(self, position: int) -> Iterator[int]:
        """The earlier steps that share a buffer with this one: producers first, then siblings."""
        step, siblings = self.done[position], []
        touched = step.reads.keys() | step.writes.keys()
        for k in reversed(range(max(position - _SEARCH_WINDOW, 0), position)):
            if touched.isdisjoint([*(other := self.done[k]).reads, *other.writes]):
                continue
            if feeds(other, step):
                yield k
            elif other not in self.full:
                siblings.append(k)
        yield from siblings

    def merge_back(self, position: int) -> int | None:
        """Tries to merge the step at `position` into an earlier one. Returns the new position."""
        second = self.done[position]
        for k in self._candidates(position):
            first = self.done[k]
            if not isinstance(first, FusionGroup) or not isinstance(second, FusionGroup):
                continue
            if not (anchors := _anchors(first, second)):
                continue
            independent, dependent = split_by_dependence(first, self.done[k + 1 : position])
            if any(conflict(step, second) for step in dependent):
                continue
            if (merged := self._merged(first, second, anchors)) is not None:
                self.readers.subtract([*first.reads, *second.reads])
                self.readers.update(list(merged.reads))
                self.done[k : position + 1] = [*independent, merged, *dependent]
                return k + len(independent)
        return None


def fuse_siblings(steps: list[Step], buffers: list[Memory], limits: Limits) -> list[Step]:
    fusion = _SiblingFusion(steps, buffers, limits)
    for step in steps:
        fusion.done.append(step)
        position: int | None = len(fusion.done) - 1
        while position is not None:
            position = fusion.merge_back(position)
    return fusion.done
