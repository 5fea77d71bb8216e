"""The block reduction, for sum, argmax, softmax and others: a group of threads for each result.

Neighbouring threads always read neighbouring memory. So they are members of one group if the
reduction runs along the dense axis, and belong to different groups if it runs across.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from flowjit.ir.cost import cost
from flowjit.ir.kernel import Axis, Body, Kernel
from flowjit.ir.loop_builder import THREAD
from flowjit.ir.loops import Function
from flowjit.ir.passes.merge_axes import leading_operand
from flowjit.ir.passes.split_reduction import (
    Chunks,
    can_split,
    split_bodies,
    with_two_reduction_axes,
)
from flowjit.ir.scalar import Expr, eq, index, minimum, select
from flowjit.lowering.axes import StaticStrides, cdiv, round_up, total_extent, unit_strides
from flowjit.lowering.body_builder import Offsets, Point, reduction_results
from flowjit.lowering.cuda import grid, unaligned
from flowjit.lowering.cuda.grid import LEVELS, THREADS, WARP, FlatAxes, GridBuilder
from flowjit.lowering.cuda.thread_group import ThreadGroup, group_size
from flowjit.lowering.schedule import Launch, ScheduleContext
from flowjit.lowering.target import Target

_REDUCED_LEVELS = 2
_UNROLL = 4
# The terms that one thread adds. The maximum bounds the rounding error, and the minimum amortises
# the cost of combining.
_MAX_TERMS, _MIN_TERMS = 512, 16
_STATE_BYTES = 64


def _peeled_operand(body: Body, strides: StaticStrides) -> int | None:
    """The operand whose address decides where the vectors of a row begin."""
    return next((k for k, stride in enumerate(strides) if stride == 1 and body.operands[k]), None)


class _Chunk(NamedTuple):
    """A group past the last result must still reach the barriers, but its chunk has no terms.

    To read the last result's terms would race with the group that updates them in place.
    """

    number: Expr
    exists: Expr


class _Terms:
    """The terms of one result, of which each member of its group takes every `members`th.

    Vectors along a row begin at its first aligned element. The scalars before and after them, which
    are as many in every row, have a loop of their own.
    """

    def __init__(self, b: GridBuilder, schedule: "BlockReduce") -> None:
        self.b, self.lanes = b, schedule.lanes if schedule.along else 1
        self.peeled = _peeled_operand(b.body, schedule.strides) if self.lanes > 1 else None
        static = schedule.strides if schedule.along else ()
        self.axes = FlatAxes(b, "term", schedule.levels, self.lanes, static)
        self.scalar_count, self.scalars_per_row = b.size("scalars"), b.divisor("row_scalars")
        self.per_chunk = b.size("chunk_terms"), b.size("chunk_scalars")
        self.members, shift = b.size("members"), b.size("member_shift")
        self.member = b.let((THREAD >> shift) & (self.members - 1), "member")
        self.bits = b.let((self.members - 1) << shift, "bits")

    def _head(self, offsets: Offsets) -> Expr:
        if self.peeled is None:
            return index(0)
        return self.b.let(-offsets[self.peeled] & (self.lanes - 1), "head")

    def _range(self, chunk: _Chunk, length: Expr, total: Expr) -> tuple[Expr, Expr]:
        first = self.b.let(chunk.number * length, "first")
        stop = select(chunk.exists, minimum(first + length, total), 0)
        return first + self.member, self.b.let(stop, "stop")

    def vectors(self, start: Offsets, chunk: _Chunk, unroll: int) -> Iterator[list[Offsets]]:
        b, members = self.b, self.members
        first, stop = self._range(chunk, self.per_chunk[0], self.axes.total)
        reached = b.variable(first, "reached")
        for count in dict.fromkeys([unroll, 1]):
            last, step = stop - (count - 1) * members, count * members
            with b.loop("i", b.variable(reached, "resume"), last, step, "thread") as i:
                b.assign(reached, i + step)
                places = [self.axes.locate(i + k * members, start) for k in range(count)]
                yield [b.move(x, self.axes.strides[0], self._head(x)) for x in places]

    def scalars(self, start: Offsets, chunk: _Chunk) -> Iterator[Point]:
        if self.lanes == 1:
            return
        b, (along, down) = self.b, self.axes.strides
        first, stop = self._range(chunk, self.per_chunk[1], self.scalar_count)
        with b.loop("i", first, stop, self.members, "thread") as i:
            row, column = b.divide(i, self.scalars_per_row)
            offsets, in_vectors = b.move(start, down, row), self.axes.divisors[0][0] * self.lanes
            column = b.let(select(column < self._head(offsets), column, column + in_vectors))
            yield Point(b.move(offsets, along, column))


class _ReduceBuilder(GridBuilder):
    def __init__(self, body: Body, target: Target, schedule: "BlockReduce") -> None:
        super().__init__(body, target)
        self.lanes, self.kept = schedule.lanes, 1 if schedule.along else schedule.lanes
        self.results: FlatAxes | unaligned.Segments
        if schedule.realigns:
            self.results = unaligned.Segments(self, self.lanes, schedule.strides)
        else:
            static = () if schedule.along else schedule.strides
            self.results = FlatAxes(self, "result", LEVELS, self.kept, static)
        self.terms = _Terms(self, schedule)
        self.groups, self.group_shift = self.size("groups"), self.size("group_shift")
        self.tasks, self.tiles = self.size("tasks"), self.divisor("tile")
        self.chunk_stride = self.size("chunk_stride")
        combiners = [x.combiner for x in body.reductions]
        self.group = ThreadGroup(self, self.terms.bits, combiners, self.kept)
        self.unroll = _UNROLL if cost(body.nodes) <= 32 else 1

    def reduce(
        self, first: Point, chunk: _Chunk, segment: unaligned.Segment | None = None
    ) -> dict[Expr, Expr]:
        """The states of the reductions over the terms from `first` on."""
        known: dict[Expr, Expr] = {}
        for number, reduction in enumerate(self.body.reductions):
            so_far, roots = self.start(reduction.combiner, self.lanes), reduction.inputs
            for places in self.terms.vectors(first.offsets, chunk, self.unroll):
                reads = segment.reads(roots, places) if segment else [{}] * len(places)
                points = zip((first._replace(offsets=x) for x in places), reads, strict=True)
                for inputs in [self.evaluate(roots, x, {**known, **own}) for x, own in points]:
                    self.assign_all(so_far, self.compute(reduction.accumulate(so_far, inputs)))
            total = self.reduce_lanes(reduction.combiner, so_far, self.kept)
            total = tuple(self.variable(x, "total") for x in total)
            for point in self.terms.scalars(first.offsets, chunk):
                self.accumulate(reduction, total, point, known)
            self.group.combine(reduction.combiner, total)
            known |= reduction_results(number, total)
        return known

    def of_chunk(self, offsets: Offsets, chunk: Expr) -> Offsets:
        stored = self.body.stored_operands
        strides = tuple(self.chunk_stride * (k in stored) for k in range(len(offsets)))
        return self.move(offsets, strides, chunk)

    def aligned(self, results: FlatAxes, result: Expr, chunk: Expr) -> None:
        start = results.locate(self.let(minimum(result, results.total - 1)), self.starts)
        strides = (self.terms.axes if self.kept == 1 else results).strides[0]
        exists, is_first = result < results.total, eq(self.terms.member, 0)
        known = self.reduce(Point(start, strides, self.lanes), own := _Chunk(chunk, exists))
        if not self.body.row_wise:
            with self.when(exists & is_first):
                self.epilogue(Point(self.of_chunk(start, chunk), strides, self.kept), known)
            return
        with self.when(exists):
            for (place,) in self.terms.vectors(start, own, 1):
                self.epilogue(Point(place, strides, self.lanes), known)
            for point in self.terms.scalars(start, own):
                self.epilogue(point, known)
            with self.when(is_first):
                self.row_epilogue(Point(start, strides, self.kept), known)

    def realigned(self, results: unaligned.Segments, result: Expr, chunk: Expr) -> None:
        number = self.let(result >> 5, "number")
        segment = results.locate(self.let(minimum(number, results.total - 1)))
        exists = number < results.total
        states = self.reduce(segment.point, _Chunk(chunk, exists), segment)
        with self.when(exists & eq(self.terms.member, 0)):
            for point, known in segment.elements(
                self.of_chunk(segment.point.offsets, chunk), states
            ):
                self.epilogue(point, known)


@dataclass(frozen=True)
class BlockReduce:
    """A thread's vectors lie `along` the reduction, or else each lane holds a separate result.

    It `realigns` the latter if the rows of results begin at any address. The terms may be cut into
    chunks, each of which stores its own results.
    """

    strides: StaticStrides
    lanes: int
    along: bool
    realigns: bool = False

    @property
    def levels(self) -> int:
        return 1 if self.realigns else _REDUCED_LEVELS

    def lower(self, body: Body, target: Target) -> Function:
        b = _ReduceBuilder(body, target, self)
        with b.grid_stride("task", b.tasks) as task:
            chunk, tile = b.divide(task, b.tiles) if can_split(body) else (index(0), task)
            result = b.let(tile * b.groups + ((THREAD >> b.group_shift) & (b.groups - 1)), "result")
            if isinstance(b.results, FlatAxes):
                b.aligned(b.results, result, chunk)
            else:
                b.realigned(b.results, result, chunk)
        is_small = b.unroll > 1 and len(body.reductions[0].inputs) == 1
        return b.function(min_blocks=4 if is_small else 2)


def variants(body: Body) -> list[BlockReduce]:
    """Along the reduction, across it, perhaps across unaligned rows, and for any layout."""
    lanes, count = grid.vector_lanes(body), len(body.operands)
    inputs = None if body.row_wise else body.reduction_operands
    # A wide result does not shorten the vectors along a row, unless its states crowd the registers.
    state = sum(x.dtype.itemsize for each in body.reductions for x in each.combiner.identity)
    longest = min(grid.vector_lanes(body, inputs), group_size(_STATE_BYTES // state))
    # One operand of a matrix-vector product is the same for all results.
    free = body.reduction_operands if body.sums_products else ()
    across = unit_strides(body, set(range(count)).difference(free))
    unaligned_rows = unit_strides(body, set(body.reduction_operands).difference(free))
    realigns = can_split(body) and not body.indirect and len(body.reduction_operands) <= 2
    return [
        BlockReduce(unit_strides(body, inputs), max(lanes, longest), True),
        BlockReduce(across, lanes, False),
        *[BlockReduce(unaligned_rows, lanes, False, realigns=True)] * realigns,
        BlockReduce((None,) * count, 1, True),
    ]


def runs_across(kernel: Kernel) -> bool:
    """Whether the leading operand is denser along a parallel axis than along a reduced one."""
    parallel, reduced = kernel.parallel, kernel.reduced
    if not parallel or not reduced:
        return bool(parallel)
    lead = leading_operand(kernel)
    across, along = (abs(axes[-1].strides[lead]) or float("inf") for axes in (parallel, reduced))
    return across < along


def _members(results: int, terms: int, across: bool, target: Target) -> int:
    """The size of a group. It grows to fill the device, while each thread has enough terms."""
    most = THREADS // group_size(results, WARP) if across else THREADS
    coalesced = 1 if across else group_size(terms // 2, WARP)
    filling = group_size(target.resident_threads // results, most)
    needed = group_size(cdiv(terms, _MAX_TERMS), most)
    return max(coalesced, needed, min(filling, group_size(terms // 4)))


def _count_chunks(results: int, terms: int, across: bool, target: Target) -> int:
    """More than one, if the results are too few or the sums too long."""
    # A thread reads a vector of about four terms at a time.
    share = max(terms * results // target.resident_threads, 4 * _MIN_TERMS)
    limit = _members(results, terms, across, target) * min(share, _MAX_TERMS)
    return cdiv(terms, limit) if terms > 2 * limit else 1


def _vectors_per_row(
    kernel: Kernel, inner: Axis, option: BlockReduce, context: ScheduleContext
) -> int:
    """How many aligned vectors each row has room for. With none, the option does not suit."""
    lanes, peeled = option.lanes, _peeled_operand(kernel.body, option.strides)
    if grid.can_vectorize(kernel, inner, lanes, option.strides, context):
        return inner.extent // lanes if option.along or inner.extent % lanes == 0 else 0
    if option.along and grid.can_vectorize(kernel, inner, lanes, option.strides, context, peeled):
        return max(inner.extent - (lanes - 1), 0) // lanes
    return 0


def _choose(kernel: Kernel, chunks: int, context: ScheduleContext) -> tuple[BlockReduce, int]:
    """The variant, and how many scalars its vectors leave over in each row of terms."""
    across, options = runs_across(kernel), variants(kernel.body)
    if not (axes := kernel.parallel if across else kernel.reduced):
        return options[-1], 0
    chosen, inner = options[across], axes[-1]
    if strides := context.static_strides(kernel, inner):
        chosen = replace(chosen, strides=strides)
    if vectors := _vectors_per_row(kernel, inner, chosen, context):
        return chosen, inner.extent - vectors * chosen.lanes
    # To realign, a warp must be within one member of its groups, so those cannot be many.
    reduced, option = kernel.reduced, options[2]
    is_short = len(reduced) == 1 and reduced[0].extent <= chunks * 2 * _MAX_TERMS * THREADS // WARP
    if across and option.realigns and is_short:
        inputs = kernel.body.reduction_operands
        if unaligned.fits(inner, inputs, option.strides, option.lanes, context):
            return option, 0
    return options[-1], 0


def _launch(kernel: Kernel, context: ScheduleContext, chunks: int, chunk_stride: int) -> Launch:
    kernel = with_two_reduction_axes(kernel)
    parallel, (*outer, inner) = kernel.parallel, kernel.reduced or [kernel.unit_axis]
    across, (chosen, left_over) = runs_across(kernel), _choose(kernel, chunks, context)
    if chosen.realigns:
        results = unaligned.sizes(kernel, parallel, chosen.lanes)
    else:
        results = grid.flat_sizes(kernel, parallel, LEVELS, 1 if chosen.along else chosen.lanes)
    slots = results[0] * (WARP if chosen.realigns else 1)
    reduced = [*outer, inner._replace(extent=inner.extent - left_over)]
    terms = grid.flat_sizes(kernel, reduced, chosen.levels, chosen.lanes if chosen.along else 1)
    scalars, length = total_extent(outer) * left_over, cdiv(terms[0], chunks)
    members = _members(slots * chunks, length, across, context.target)
    # A sum that no split has shortened gives up some coalescing for its accuracy.
    members = max(members, group_size(cdiv(length, 2 * _MAX_TERMS)))
    groups = THREADS // members
    shifts = (groups.bit_length() - 1, 0) if across else (0, members.bit_length() - 1)
    tiles = cdiv(slots, groups)
    sizes = [*grid.common_sizes(kernel), *results, *terms, scalars, *grid.divisor(left_over)]
    sizes += [round_up(length, members), cdiv(scalars, chunks), members, shifts[0]]
    sizes += [groups, shifts[1], tiles * chunks, *grid.divisor(tiles), chunk_stride]
    return context.launch(kernel, chosen, grid.launch_params(sizes, tiles * chunks, context.target))


def _split(kernel: Kernel, context: ScheduleContext) -> Iterator[tuple[Kernel, int, int]]:
    """One kernel or two, each with its number of chunks and the stride between their results."""
    parallel, reduced = kernel.parallel, kernel.reduced
    if not can_split(kernel.body) or total_extent(reduced) <= 1:
        yield kernel, 1, 0
        return
    # The first kernel reduces the innermost axis and the longest other one.
    reduced = [*sorted(reduced[:-1], key=lambda axis: axis.extent), reduced[-1]]
    outer, inner = reduced[:-_REDUCED_LEVELS], reduced[-_REDUCED_LEVELS:]
    results, terms = total_extent([*parallel, *outer]), total_extent(inner)
    count = _count_chunks(results, terms, runs_across(kernel), context.target)
    if count == 1 and not outer:
        yield kernel, 1, 0
        return
    partial, final = split_bodies(kernel.body)
    kernel = replace(kernel, axes=(*parallel, *reduced))
    chunks = Chunks(kernel, len(parallel) + len(outer), 0, count, 1, context.temporary)
    # The schedule cuts up the terms itself, so a short last chunk needs no launch of its own.
    yield chunks.within(partial, 0, 1, inner[0].extent), count, chunks.chunks.strides[-1]
    yield chunks.across(final), 1, 0


def schedule(kernel: Kernel, context: ScheduleContext) -> Iterator[Launch]:
    for whole, chunks, chunk_stride in _split(kernel, context):
        for part in grid.peel(whole):
            yield _launch(part, context, chunks, chunk_stride)
