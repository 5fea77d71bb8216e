"""Merges kernels that walk the same memory in step.

That covers the consumers of a reduction or of a product, further passes over a row, and siblings.
Pieces whose order matters keep it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from flowjit.ir.fusion.align import align_domains
from flowjit.ir.fusion.group import (
    FusionGroup,
    MemRef,
    Step,
    conflict,
    overlap,
    split_by_dependence,
    writes_input_of,
)
from flowjit.ir.fusion.limits import (
    Limits,
    is_feasible,
    is_product,
    is_too_large,
    needs_too_much_memory,
    stored_temporaries,
)
from flowjit.ir.kernel import Memory

# How many kernels back a partner is looked for, which keeps the pass linear.
_SEARCH_WINDOW = 48
_MOST_ANCHORS = 3


def _anchors(first: FusionGroup, second: FusionGroup) -> list[tuple[MemRef, MemRef]]:
    """Places of the two that may be one, the largest first."""
    by_start = defaultdict(list)
    for other in second.direct_refs:
        by_start[other.buffer, other.address.offset].append(other)
    pairs = [
        (at, other) for at in first.direct_refs for other in by_start[at.buffer, at.address.offset]
    ]
    # Unless it is a dependency, sharing a small operand gains nothing.
    pairs = [
        x
        for x in pairs
        if x[0] in first.stores
        or first.count(x[0]) == first.points
        or x[1] in second.stores
        or is_product(first)
    ]
    return sorted(pairs, key=lambda pair: -first.count(pair[0]))[:_MOST_ANCHORS]


def _concatenated(first: FusionGroup, second: FusionGroup) -> FusionGroup | None:
    """One draft that does what `first` and then `second` do, over the same axes."""
    for writer, other in ((first, second), (second, first)):
        touched = [(x.attr, bool(x.args)) for x in other.loads] + [(x, False) for x in other.stores]
        spans = [
            (x, gathered, first.span(x)) for x, gathered in touched if x.buffer in writer.writes
        ]
        for stored in writer.stores:
            written = first.span(stored)
            for ref, gathered, span in spans:
                meets = ref.buffer == stored.buffer and overlap(span, written)
                if meets and (gathered or ref != stored):
                    return None
    later = second.rewritten(
        lambda x: first.stores.get(x.attr, x) if x.op == "read" and not x.args else x
    )
    return FusionGroup(
        first.extents,
        first.reduced | second.reduced,
        first.stores | later.stores,
        first.ops | second.ops,
    )


def _stays_a_gemm(product: FusionGroup, merged: FusionGroup) -> bool:
    """Tiles need the product's own axes, and store whole vectors along its columns."""
    if len(merged.extents) != len(product.extents) or len(merged.reductions) != len(
        product.reductions
    ):
        return False
    layouts = {ref.address.terms for ref in merged.stores}
    return len(layouts) == 1 and not any(map(merged.along_row, merged.stores))


class _Merger:
    def __init__(self, steps: list[Step], buffers: list[Memory], limits: Limits) -> None:
        self.buffers, self.limits = buffers, limits
        self.stored = stored_temporaries(steps, buffers)
        self.done: list[Step] = []
        # Each has been too large for a smaller partner. Its siblings need not all find that out.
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
            if not all(_stays_a_gemm(x, merged) for x in (first, second) if is_product(x)):
                continue
            merged = merged.filter_stores(is_needed)
            if needs_too_much_memory(merged, self.stored):
                continue
            if merged.stores and is_feasible(merged, self.limits):
                return merged
            if len(first.nodes) >= len(second.nodes) and is_too_large(merged):
                self.full.add(first)
        return None

    def _partners(self, position: int) -> Iterator[int]:
        """Earlier drafts that touch a buffer of this one: its producers, and then its siblings."""
        step, siblings = self.done[position], []
        touched = step.reads.keys() | step.writes.keys()
        for k in reversed(range(max(position - _SEARCH_WINDOW, 0), position)):
            if touched.isdisjoint([*(other := self.done[k]).reads, *other.writes]):
                continue
            if writes_input_of(other, step):
                yield k
            elif other not in self.full:
                siblings.append(k)
        yield from siblings

    def _merge_back(self, position: int) -> int | None:
        """Merges the piece at `position` with an earlier one, and returns where they are now."""
        second = self.done[position]
        for k in self._partners(position):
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

    def add(self, step: Step) -> None:
        self.done.append(step)
        position: int | None = len(self.done) - 1
        while position is not None:
            position = self._merge_back(position)


def fuse_siblings(steps: list[Step], buffers: list[Memory], limits: Limits) -> list[Step]:
    merger = _Merger(steps, buffers, limits)
    for step in steps:
        merger.add(step)
    return merger.done
