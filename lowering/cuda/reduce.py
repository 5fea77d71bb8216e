"""The block reduction, for sum, argmax, softmax and others: a group of threads for each result.

Neighbouring threads always read neighbouring memory. So they are members of one group if the
reduction runs along the dense axis, and belong to different groups if it runs across.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from flowjit.ir.cost import cost
from flowjit.ir.kernel import Body, Kernel
from flowjit.ir.loop_builder import THREAD
from flowjit.ir.loops import Function
from flowjit.ir.passes.merge_axes import leading_operand
from flowjit.ir.passes.split_reduction import can_split, with_two_reduction_axes
from flowjit.ir.scalar import Expr, eq, minimum
from flowjit.lowering.axes import StaticStrides, cdiv, total_extent, unit_strides
from flowjit.lowering.body_builder import Point, reduction_results
from flowjit.lowering.cuda import grid
from flowjit.lowering.cuda.grid import LEVELS, THREADS, WARP, FlatAxes, GridBuilder
from flowjit.lowering.cuda.thread_group import ThreadGroup, group_size
from flowjit.lowering.schedule import LaunchParams, ScheduleContext
from flowjit.lowering.target import Target

_REDUCED_LEVELS = 2
_UNROLL = 4
# The terms that one thread adds. The maximum bounds the rounding error, and the minimum amortises
# the cost of combining.
_MAX_TERMS, _MIN_TERMS = 512, 16


@dataclass(frozen=True)
class BlockReduce:
    """A thread's vectors lie `along` the reduction, or else each lane holds a separate result."""

    strides: StaticStrides
    lanes: int
    along: bool

    def lower(self, body: Body, target: Target) -> Function:
        b, lanes = GridBuilder(body, target), self.lanes
        vectorized, plain = (lanes, self.strides), (1, ())
        results = FlatAxes(b, "result", LEVELS, *(plain if self.along else vectorized))
        terms = FlatAxes(b, "term", _REDUCED_LEVELS, *(vectorized if self.along else plain))
        members, member_shift = b.size("members"), b.size("member_shift")
        groups, group_shift = b.size("groups"), b.size("group_shift")
        member = b.let((THREAD >> member_shift) & (members - 1), "member")
        bits, kept = b.let((members - 1) << member_shift, "bits"), 1 if self.along else lanes
        group = ThreadGroup(b, bits, [reduction.combiner for reduction in body.reductions], kept)
        strides = (terms if self.along else results).strides[0]
        unroll = _UNROLL if cost(body.nodes) <= 32 else 1

        def own_terms(start: tuple[Expr, ...], unroll: int) -> Iterator[list[Point]]:
            reached = b.variable(member, "reached")
            for count in dict.fromkeys([unroll, 1]):
                stop, step = terms.total - (count - 1) * members, count * members
                with b.loop("i", b.variable(reached, "resume"), stop, step, "thread") as i:
                    b.assign(reached, i + step)
                    offsets = [terms.locate(i + k * members, start) for k in range(count)]
                    yield [Point(x, strides, lanes) for x in offsets]

        with b.grid_stride("first", results.total, groups) as first:
            # Past the last result, that one is computed again and not stored.
            result = b.let(first + ((THREAD >> group_shift) & (groups - 1)), "result")
            start = results.locate(b.let(minimum(result, results.total - 1)), b.starts)
            known: dict[Expr, Expr] = {}
            for number, reduction in enumerate(body.reductions):
                so_far = b.start(reduction.combiner, lanes)
                for points in own_terms(start, unroll):
                    for inputs in [b.evaluate(reduction.inputs, point, known) for point in points]:
                        b.assign_all(so_far, b.compute(reduction.accumulate(so_far, inputs)))
                total = b.reduce_lanes(reduction.combiner, so_far, kept)
                total = tuple(b.variable(x, "total") for x in total)
                group.combine(reduction.combiner, total)
                known |= reduction_results(number, total)
            exists = result < results.total
            with b.when(exists if body.row_wise else exists & eq(member, 0)):
                if body.row_wise:
                    for (point,) in own_terms(start, 1):
                        b.epilogue(point, known)
                    with b.when(eq(member, 0)):
                        b.row_epilogue(Point(start, strides, kept), known)
                else:
                    b.epilogue(Point(start, strides, kept), known)
        return b.function(min_blocks=4 if unroll > 1 and len(body.reductions[0].inputs) == 1 else 2)


def variants(body: Body) -> list[BlockReduce]:
    lanes, count = grid.vector_lanes(body), len(body.operands)
    along = unit_strides(body, None if body.row_wise else body.reduction_operands)
    # One operand of a matrix-vector product is the same for all results.
    free = body.reduction_operands if body.sums_products else ()
    across = unit_strides(body, set(range(count)).difference(free))
    return [
        BlockReduce(along, lanes, True),
        BlockReduce(across, lanes, False),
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


def where_to_split(kernel: Kernel, target: Target) -> tuple[Kernel, int, int] | None:
    """The arguments of `split_reduction`, if the results are too few or the sums too long."""
    parallel, reduced = kernel.parallel, kernel.reduced
    results, terms = total_extent(parallel), total_extent(reduced)
    if not can_split(kernel.body) or terms <= 1:
        return None
    members = _members(results, terms, runs_across(kernel), target)
    # A thread reads a vector of about four terms at a time.
    share = max(terms * results // target.resident_threads, 4 * _MIN_TERMS)
    limit = members * min(share, _MAX_TERMS)
    if terms <= 2 * limit and len(reduced) <= _REDUCED_LEVELS:
        return None
    inner = reduced[-1].extent
    if inner > limit or len(reduced) == 1:
        parts = cdiv(inner, limit)
        return kernel, len(kernel.axes) - 1, min(cdiv(inner, parts * 16) * 16, inner)
    chunk = min(max(limit // inner, 1), reduced[-2].extent)
    return kernel, len(kernel.axes) - 2, chunk


def schedule(kernel: Kernel, context: ScheduleContext) -> tuple[BlockReduce, LaunchParams]:
    kernel = with_two_reduction_axes(kernel)
    parallel, reduced = kernel.parallel, kernel.reduced
    across, options = runs_across(kernel), variants(kernel.body)
    chosen, axes = options[across], parallel if across else reduced
    if axes and (strides := context.static_strides(kernel, axes[-1])):
        chosen = replace(chosen, strides=strides)
    whole = bool(axes) and axes[-1].extent % chosen.lanes == 0
    if not whole or not grid.can_vectorize(kernel, axes[-1], chosen.lanes, chosen.strides, context):
        chosen = options[-1]
    results = grid.flat_sizes(kernel, parallel, LEVELS, 1 if chosen.along else chosen.lanes)
    terms = grid.flat_sizes(kernel, reduced, _REDUCED_LEVELS, chosen.lanes if chosen.along else 1)
    members = _members(results[0], terms[0], across, context.target)
    groups = THREADS // members
    shifts = (groups.bit_length() - 1, 0) if across else (0, members.bit_length() - 1)
    sizes = [*grid.common_sizes(kernel), *results, *terms, members, shifts[0], groups, shifts[1]]
    return chosen, grid.launch_params(sizes, cdiv(results[0], groups), context.target)
