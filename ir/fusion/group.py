"""`FusionGroup`, the form of a kernel that fusion works on, and dependence tests between steps.

A group is one expression DAG with no numbered operands: a `read` holds its `MemRef`, a `scalar`
holds its source, and a `reduction` node takes its inputs as operands. Expressions are interned, so
merging two groups eliminates common subexpressions, and dropping a store drops its dead code.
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
from flowjit.ir.sizes import Span

_WHOLE_BUFFER = Span(-(2**62), 2**62)
# For each buffer that a step reads (or writes), a span that covers all the offsets that it uses.
Footprint = dict[int, Span]


class MemRef(NamedTuple):
    """An affine access to a buffer, or an iota if `buffer` is None. Compare `kernel.Access`."""

    buffer: int | None
    address: Affine
    index_stride: int = 0

    def __eq__(self, other: object) -> bool:
        """Symbolic sizes may have one value and yet hash apart, as `n` and `n // 2 * 2` do.

        Such accesses count as different, so that a test for a dependence agrees with a lookup.
        """
        return tuple.__eq__(self, other) is True and hash(self) == hash(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return tuple.__hash__(self)

    def stride(self, axis: int) -> int:
        return dict(self.address.terms).get(axis, 0)

    def shifted(self, distance: int) -> MemRef:
        return self._replace(address=Affine(self.address.offset + distance, self.address.terms))


class ReductionResult(NamedTuple):
    """The attribute of a `reduction` node, whose value is one component of the final state."""

    combiner: Combiner
    contraction: bool
    component: int


def overlap(left: Span, right: Span) -> bool:
    return left.start < right.stop and right.start < left.stop


def contains(outer: Span, inner: Span) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop


@dataclass(frozen=True, eq=False)
class FusionGroup:
    """At each point of the domain, all reads come before all stores. A store whose address does
    not vary along the row (the reduced axes) happens once for each row, after the other stores.
    """

    extents: tuple[int, ...]  # Each is at least 2.
    reduced: frozenset[int]
    stores: dict[MemRef, Expr]
    ops: frozenset[tuple[int, str]]  # The number and op name of each kernel fused into it.
    is_barrier = False

    @cached_property
    def nodes(self) -> list[Expr]:
        return scalar.walk(self.stores.values())

    @cached_property
    def loads(self) -> list[Expr]:
        return [x for x in self.nodes if x.op == "read" and x.attr.buffer is not None]

    @cached_property
    def refs(self) -> list[MemRef]:
        return [*self.stores, *(x.attr for x in self.nodes if x.op == "read")]

    @cached_property
    def direct_refs(self) -> list[MemRef]:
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

    @property
    def sums_products(self) -> bool:
        return any(result.attr.contraction for result in self.reductions)

    def _footprint(self, refs: Iterable[MemRef]) -> Footprint:
        found: Footprint = {}
        for ref in refs:
            assert ref.buffer is not None
            span = self.span(ref)
            known = found.get(ref.buffer, span)
            found[ref.buffer] = Span(min(span.start, known.start), max(span.stop, known.stop))
        return found

    def span(self, ref: MemRef) -> Span:
        if ref.index_stride:
            return _WHOLE_BUFFER
        low, high = ref.address.bounds(self.extents)
        return Span(low, high + 1)

    def count(self, ref: MemRef) -> int:
        """An upper bound on the number of elements that `ref` touches."""
        return prod(self.extents[axis] for axis, _ in ref.address.terms)

    def is_dense(self, stored: MemRef) -> bool:
        """Whether a store leaves no gaps. Counting is enough, since none writes anything twice."""
        return self.count(stored) == self.span(stored).size

    def along_row(self, ref: MemRef) -> bool:
        return any(axis in self.reduced for axis, _ in ref.address.terms)

    def carries_dependence(self, ref: MemRef, gathered: bool = False) -> bool:
        """Whether `ref`, at one point, may touch an element that the group stores at another."""
        return ref.buffer in self.writes and any(
            stored.buffer == ref.buffer
            and (gathered or stored != ref)
            and overlap(self.span(ref), self.span(stored))
            for stored in self.stores
        )

    def races_with(self, reader: FusionGroup) -> bool:
        """Whether `reader`, in the same domain, may load what another point of this one stores."""
        return any(self.carries_dependence(x.attr, bool(x.args)) for x in reader.loads)

    def rewritten(self, rule: Callable[[Expr], Expr]) -> FusionGroup:
        values = scalar.rewrite(self.stores.values(), rule)
        return replace(self, stores=dict(zip(self.stores, values, strict=True)))

    def map_refs(self, change: Callable[[MemRef], MemRef]) -> FusionGroup:
        def rule(x: Expr) -> Expr:
            return scalar.node("read", x.dtype, x.args, change(x.attr)) if x.op == "read" else x

        stores = self.rewritten(rule).stores
        return replace(self, stores={change(ref): x for ref, x in stores.items()})

    def with_extent(self, axis: int, extent: int) -> FusionGroup:
        return replace(self, extents=(*self.extents[:axis], extent, *self.extents[axis + 1 :]))

    def reindexed(self, extents: tuple[int, ...], index: Index) -> FusionGroup:
        """The group over a new domain. `index` gives each old axis in terms of the new ones."""
        if index == affine.identity(len(extents)) and extents == self.extents:
            return self
        moved = self.map_refs(lambda ref: ref._replace(address=ref.address.at(index)))
        reduced = frozenset(axis for old in self.reduced for axis, _ in index[old].terms)
        return replace(moved, extents=extents, reduced=reduced)

    def with_value(
        self, load: MemRef, value: Expr, extents: tuple[int, ...], index: Index
    ) -> FusionGroup:
        """The group `reindexed`, with a value over the new domain in place of a load."""
        moved = self.reindexed(extents, index)
        load = load if moved is self else load._replace(address=load.address.at(index))
        read = scalar.node("read", value.dtype, (), load)
        assert read in moved.nodes
        return moved.rewritten(lambda x: value if x is read else x)

    def filter_stores(self, needed: Callable[[MemRef], bool]) -> FusionGroup:
        """Keeps the stores that are `needed`, and the reduced axes only if they are still used."""
        stores = {ref: x for ref, x in self.stores.items() if needed(ref)}
        kept = self if len(stores) == len(self.stores) else replace(self, stores=stores)
        if kept.reductions or not kept.reduced:
            return kept
        if any(map(kept.along_row, stores)):
            return replace(kept, reduced=frozenset()) if all(map(kept.along_row, stores)) else self
        rank = {axis: affine.axis(k) for k, axis in enumerate(kept.parallel)}
        index = tuple(rank.get(axis, affine.ZERO) for axis in range(len(self.extents)))
        return kept.reindexed(tuple(self.extents[axis] for axis in rank), index)


class Unfusible:
    """A step that fusion leaves unchanged. It is assumed to touch the whole of its buffers."""

    def __init__(
        self, original: Kernel | RoutineKernel | TileLoop, read: set[int], written: set[int]
    ) -> None:
        self.original = original
        # No step may cross a check, since it may write, or rely on what has been checked.
        self.is_barrier = isinstance(original, Kernel) and original.status != 0
        # It may write only part of a buffer, so it also depends on the buffer's old contents.
        self.reads = dict.fromkeys(read | written, _WHOLE_BUFFER)
        self.writes = dict.fromkeys(written, _WHOLE_BUFFER)


Step = FusionGroup | Unfusible


def _intersect(left: Footprint, right: Footprint) -> bool:
    return any(overlap(left[buffer], right[buffer]) for buffer in left.keys() & right.keys())


def feeds(writer: Step, reader: Step) -> bool:
    return _intersect(writer.writes, reader.reads)


def conflict(left: Step, right: Step) -> bool:
    """Whether there is a dependence between two steps, so that their order matters."""
    if left.is_barrier or right.is_barrier:
        return True
    return feeds(left, right) or feeds(right, left) or _intersect(left.writes, right.writes)


def _hits(own: Footprint, known: dict[int, list[Span]]) -> bool:
    return any(overlap(own[k], span) for k in own.keys() & known.keys() for span in known[k])


def split_by_dependence(first: Step, later: Iterable[Step]) -> tuple[list[Step], list[Step]]:
    """Splits `later` into the steps that could run before `first`, and those that cannot."""
    independent: list[Step] = []
    dependent: list[Step] = []
    # For each buffer, the spans that `first` and its dependents read and write.
    reads = {buffer: [span] for buffer, span in first.reads.items()}
    writes = {buffer: [span] for buffer, span in first.writes.items()}
    is_blocked = False
    for step in later:
        is_blocked = is_blocked or step.is_barrier
        overwrites = _hits(step.writes, writes) or _hits(step.writes, reads)
        if is_blocked or overwrites or _hits(step.reads, writes):
            dependent.append(step)
            for own, known in ((step.reads, reads), (step.writes, writes)):
                for buffer, span in own.items():
                    known.setdefault(buffer, []).append(span)
        else:
            independent.append(step)
    return independent, dependent
