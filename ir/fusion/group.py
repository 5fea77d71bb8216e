"""Kernels in the form that fusion works on: one graph of expressions, with nothing numbered.

A `read` names its place, a `scalar` its source, and a stage is a `fold` node over its inputs.
Expressions are interned, so work that two merged kernels share is done once, and work that no
store needs is gone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

from flowjit.ir import affine, scalar
from flowjit.ir.affine import Affine, Index
from flowjit.ir.cached_property import cached_property
from flowjit.ir.combiners import Combiner
from flowjit.ir.kernel import Kernel, RoutineKernel, TileLoop
from flowjit.ir.scalar import Expr

WHOLE_BUFFER = range(-(2**62), 2**62)
# For each buffer, a range that holds every offset at which it is touched.
Footprint = dict[int, range]


class MemRef(NamedTuple):
    """Elements of a buffer, or an iota if there is none. `step` is as in an `Access`."""

    buffer: int | None
    address: Affine
    index_stride: int = 0

    def stride(self, axis: int) -> int:
        return dict(self.address.terms).get(axis, 0)


class ReductionResult(NamedTuple):
    """What a `fold` node is: one component of the combination of its operands along the row."""

    combiner: Combiner
    contraction: bool
    component: int


def overlap(left: range, right: range) -> bool:
    return left.start < right.stop and right.start < left.stop


def contains(outer: range, inner: range) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop


@dataclass(frozen=True, eq=False)
class FusionGroup:
    """At each point all reads come before all stores. A store that is constant along the reduced
    axes happens once for the row, after the others.
    """

    extents: tuple[int, ...]  # None of them is below 2.
    reduced: frozenset[int]
    stores: dict[MemRef, Expr]
    ops: frozenset[tuple[int, str]]  # The kernels that it does the work of, by number and name.

    @cached_property
    def nodes(self) -> list[Expr]:
        return scalar.walk(self.stores.values())

    @cached_property
    def loads(self) -> list[Expr]:
        return [x for x in self.nodes if x.op == "read" and x.attr.buffer is not None]

    @cached_property
    def direct_refs(self) -> list[MemRef]:
        """Those that it stores to, and those that it reads without a gather."""
        return list(dict.fromkeys([*self.stores, *(x.attr for x in self.loads if not x.args)]))

    @cached_property
    def reductions(self) -> list[Expr]:
        return [x for x in self.nodes if x.op == "reduction"]

    @cached_property
    def reads(self) -> Footprint:
        return self._footprint(x.attr for x in self.loads)

    @cached_property
    def writes(self) -> Footprint:
        return self._footprint(self.stores)

    @property
    def points(self) -> int:
        return prod(self.extents)

    @property
    def parallel(self) -> list[int]:
        return [axis for axis in range(len(self.extents)) if axis not in self.reduced]

    @property
    def gathers(self) -> bool:
        return any(x.args for x in self.loads)

    def _footprint(self, refs: Iterable[MemRef]) -> Footprint:
        found: Footprint = {}
        for ref in refs:
            assert ref.buffer is not None
            span = self.span(ref)
            known = found.get(ref.buffer, span)
            found[ref.buffer] = range(min(span.start, known.start), max(span.stop, known.stop))
        return found

    def span(self, ref: MemRef) -> range:
        if ref.index_stride:
            return WHOLE_BUFFER
        low, high = ref.address.bounds(self.extents)
        return range(low, high + 1)

    def count(self, ref: MemRef) -> int:
        """The number of elements at `place`, at most."""
        return prod(self.extents[axis] for axis, _ in ref.address.terms)

    def is_dense(self, stored: MemRef) -> bool:
        """Whether a store leaves no gap. No store writes an element twice."""
        return self.count(stored) == len(self.span(stored))

    def along_row(self, ref: MemRef) -> bool:
        return any(axis in self.reduced for axis, _ in ref.address.terms)

    def is_parallel(self) -> bool:
        """Whether no point reads what another point writes."""
        return not any(
            load.attr.buffer == stored.buffer
            and (load.args or load.attr != stored)
            and overlap(self.span(load.attr), self.span(stored))
            for stored in self.stores
            if stored.buffer in self.reads
            for load in self.loads
        )

    def rewritten(self, rule: Callable[[Expr], Expr]) -> FusionGroup:
        values = scalar.rewrite(self.stores.values(), rule)
        return replace(self, stores=dict(zip(self.stores, values, strict=True)))

    def map_refs(self, change: Callable[[MemRef], MemRef]) -> FusionGroup:
        def rule(x: Expr) -> Expr:
            return scalar.node("read", x.dtype, x.args, change(x.attr)) if x.op == "read" else x

        stores = self.rewritten(rule).stores
        return replace(self, stores={change(ref): x for ref, x in stores.items()})

    def reindexed(self, extents: tuple[int, ...], index: Index) -> FusionGroup:
        """The same work in another domain, of which `index` gives each of the present axes."""
        if extents == self.extents and index == affine.identity(len(extents)):
            return self
        moved = self.map_refs(lambda ref: ref._replace(address=ref.address.at(index)))
        reduced = frozenset(axis for old in self.reduced for axis, _ in index[old].terms)
        return replace(moved, extents=extents, reduced=reduced)

    def filter_stores(self, needed: Callable[[MemRef], bool]) -> FusionGroup:
        """Without its other stores, and without its reduction if no store needs that."""
        stores = {ref: x for ref, x in self.stores.items() if needed(ref)}
        kept = self if len(stores) == len(self.stores) else replace(self, stores=stores)
        if kept.reductions or not kept.reduced:
            return kept
        if any(map(kept.along_row, stores)):
            return replace(kept, reduced=frozenset()) if all(map(kept.along_row, stores)) else self
        rank = {axis: affine.axis(k) for k, axis in enumerate(kept.parallel)}
        index = tuple(rank.get(axis, affine.ZERO) for axis in range(len(self.extents)))
        return kept.reindexed(tuple(self.extents[axis] for axis in rank), index)


@dataclass(frozen=True, eq=False)
class Unfusible:
    """A kernel that stays as it is, and is taken to touch the whole of its buffers."""

    original: Kernel | RoutineKernel | TileLoop
    reads: Footprint
    writes: Footprint


Step = FusionGroup | Unfusible


def _intersect(left: Footprint, right: Footprint) -> bool:
    return any(overlap(left[buffer], right[buffer]) for buffer in left.keys() & right.keys())


def writes_input_of(writer: Step, reader: Step) -> bool:
    return _intersect(writer.writes, reader.reads)


def conflict(left: Step, right: Step) -> bool:
    """Whether their order matters."""
    return (
        writes_input_of(left, right)
        or writes_input_of(right, left)
        or _intersect(left.writes, right.writes)
    )


def _hits(own: Footprint, known: dict[int, list[range]]) -> bool:
    return any(overlap(own[k], span) for k in own.keys() & known.keys() for span in known[k])


def split_by_dependence(first: Step, later: Iterable[Step]) -> tuple[list[Step], list[Step]]:
    """Those of the `later` pieces that could run before `first`, and those that have to wait."""
    independent: list[Step] = []
    dependent: list[Step] = []
    # By buffer, what `first` and those that wait for it do.
    reads = {buffer: [span] for buffer, span in first.reads.items()}
    writes = {buffer: [span] for buffer, span in first.writes.items()}
    for step in later:
        if _hits(step.reads, writes) or _hits(step.writes, writes) or _hits(step.writes, reads):
            dependent.append(step)
            for own, known in ((step.reads, reads), (step.writes, writes)):
                for buffer, span in own.items():
                    known.setdefault(buffer, []).append(span)
        else:
            independent.append(step)
    return independent, dependent
