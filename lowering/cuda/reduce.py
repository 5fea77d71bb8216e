"""The schedule for reductions: a team of threads for each result.

Neighbouring threads always read neighbouring memory. So they are members of one team if the
reduction runs along the dense axis, and belong to different teams if it runs across.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

from flowjit.ir.cost import cost
from flowjit.ir.kernel import Axis, Body, Kernel
from flowjit.ir.loop_builder import THREAD
from flowjit.ir.loops import Function
from flowjit.ir.passes.merge_axes import leading_operand
from flowjit.ir.passes.split_reduction import can_split
from flowjit.ir.scalar import Expr, IRError, eq, minimum
from flowjit.lowering.body_builder import Point, Steps, reduction_results
from flowjit.lowering.cuda import grid
from flowjit.lowering.cuda.grid import LEVELS, THREADS, WARP, FlatAxes, GridBuilder
from flowjit.lowering.cuda.thread_group import ThreadGroup, group_size
from flowjit.lowering.schedule import LaunchParams, ScheduleContext
from flowjit.lowering.target import Target

_REDUCED_LEVELS = 2
_UNROLL = 4
# A thread adds at most this many terms in a row, which bounds the rounding error; and at least
# this many, if it can, to pay for combining.
_MOST_TERMS, _LEAST_TERMS = 512, 16


@dataclass(frozen=True)
class BlockReduce:
    """The lanes lie `along` the reduction, or else each holds a result of its own."""

    steps: Steps
    lanes: int
    along: bool

    def lower(self, body: Body, target: Target) -> Function:
        b, lanes = GridBuilder(body, target), self.lanes
        vectorised, plain = (lanes, self.steps), (1, ())
        results = FlatAxes(b, "result", LEVELS, *(plain if self.along else vectorised))
        terms = FlatAxes(b, "term", _REDUCED_LEVELS, *(vectorised if self.along else plain))
        members, member_shift, teams, team_shift = map(
            b.size, ["members", "member_shift", "teams", "team_shift"]
        )
        member = b.let((THREAD >> member_shift) & (members - 1), "member")
        bits, kept = b.let((members - 1) << member_shift, "bits"), 1 if self.along else lanes
        team = ThreadGroup(b, bits, [reduction.combiner for reduction in body.reductions], kept)
        strides = (terms if self.along else results).strides[0]
        unroll = _UNROLL if cost(body.nodes) <= 32 else 1

        def own_terms(start: tuple[Expr, ...], unroll: int) -> Iterator[list[Point]]:
            reached = b.variable(member, "reached")
            for count in dict.fromkeys([unroll, 1]):
                stop, step = terms.total - (count - 1) * members, count * members
                with b.loop("i", b.variable(reached, "resume"), stop, step, "thread") as i:
                    b.assign(reached, i + step)
                    yield [
                        Point(terms.locate(i + k * members, start), strides, lanes)
                        for k in range(count)
                    ]

        with b.grid_stride("first", results.total, teams) as first:
            # Past the last result, that one is computed again and not stored.
            result = b.let(first + ((THREAD >> team_shift) & (teams - 1)), "result")
            start = results.locate(b.let(minimum(result, results.total - 1)), b.starts)
            known: dict[Expr, Expr] = {}
            for number, reduction in enumerate(body.reductions):
                so_far = b.start(reduction.combiner, lanes)
                for points in own_terms(start, unroll):
                    for inputs in [b.evaluate(reduction.inputs, point, known) for point in points]:
                        b.accumulate(reduction, so_far, inputs, None)
                total = tuple(
                    b.variable(x, "total") for x in b.fold(reduction.combiner, so_far, kept)
                )
                team.combine(reduction.combiner, total)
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
    read = range(count) if body.row_wise else body.reduction_operands
    along = tuple(1 if dtype and k in read else None for k, dtype in enumerate(body.operands))
    # One operand of a product with a vector is the same for all results.
    free = body.reduction_operands if body.reductions[0].contraction else ()
    across = tuple(1 if dtype and k not in free else None for k, dtype in enumerate(body.operands))
    return [
        BlockReduce(along, lanes, True),
        BlockReduce(across, lanes, False),
        BlockReduce((None,) * count, 1, True),
    ]


def _by_kind(kernel: Kernel) -> tuple[list[Axis], list[Axis]]:
    return [x for x in kernel.axes if not x.reduced], [x for x in kernel.axes if x.reduced]


def runs_across(kernel: Kernel) -> bool:
    """Whether the leading operand is denser along a parallel axis than along a reduced one."""
    parallel, reduced = _by_kind(kernel)
    if not parallel or not reduced:
        return bool(parallel)
    lead = leading_operand(kernel)
    across, along = (abs(axes[-1].strides[lead]) or float("inf") for axes in (parallel, reduced))
    return across < along


def _members(results: int, terms: int, across: bool, target: Target) -> int:
    """The size of a team: larger while that fills the device, or while it leaves each enough."""
    most = THREADS // group_size(results, WARP) if across else THREADS
    coalesced = 1 if across else group_size(terms // 2, WARP)
    filling = group_size(target.resident_threads // results, most)
    needed = group_size(-(-terms // _MOST_TERMS), most)
    return max(coalesced, needed, min(filling, group_size(terms // 4)))


def where_to_cut(kernel: Kernel, target: Target) -> tuple[Kernel, int, int] | None:
    """The arguments of `split_reduction`, if the results are too few or the sums too long."""
    parallel, reduced = _by_kind(kernel)
    results, terms = (prod(axis.extent for axis in axes) for axes in (parallel, reduced))
    if not can_split(kernel.body) or terms <= 1:
        return None
    members = _members(results, terms, runs_across(kernel), target)
    # A thread reads a vector of about four terms at a time.
    share = max(terms * results // target.resident_threads, 4 * _LEAST_TERMS)
    limit = members * min(share, _MOST_TERMS)
    if terms <= 2 * limit and len(reduced) <= _REDUCED_LEVELS:
        return None
    inner = reduced[-1].extent
    if inner > limit or len(reduced) == 1:
        parts = -(-inner // limit)
        return kernel, len(kernel.axes) - 1, min(-(-inner // (parts * 16)) * 16, inner)
    chunk = min(max(limit // inner, 1), reduced[-2].extent)
    return kernel, len(kernel.axes) - 2, chunk


def schedule(kernel: Kernel, context: ScheduleContext) -> tuple[BlockReduce, LaunchParams]:
    parallel, reduced = _by_kind(kernel)
    if any(axis.extent == 0 for axis in reduced):
        reduced = [Axis(0, True, (0,) * len(kernel.accesses))]
        kernel = replace(kernel, axes=(*parallel, *reduced))
    if len(reduced) > _REDUCED_LEVELS:
        raise IRError("a kernel of several stages has more than two reduction axes")
    across, options = runs_across(kernel), variants(kernel.body)
    chosen, axes = options[across], parallel if across else reduced
    if axes and (steps := context.own_steps(kernel, axes[-1])):
        chosen = replace(chosen, steps=steps)
    whole = bool(axes) and axes[-1].extent % chosen.lanes == 0
    if not whole or not grid.can_vectorize(kernel, axes[-1], chosen.lanes, chosen.steps, context):
        chosen = options[-1]
    results = grid.flat_sizes(kernel, parallel, LEVELS, 1 if chosen.along else chosen.lanes)
    terms = grid.flat_sizes(kernel, reduced, _REDUCED_LEVELS, chosen.lanes if chosen.along else 1)
    members = _members(results[0], terms[0], across, context.target)
    teams = THREADS // members
    shifts = (teams.bit_length() - 1, 0) if across else (0, members.bit_length() - 1)
    sizes = [*grid.common_sizes(kernel), *results, *terms, members, shifts[0], teams, shifts[1]]
    return chosen, grid.bind(sizes, -(-results[0] // teams), context.target)
