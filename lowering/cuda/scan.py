"""The schedule for scans."""

from dataclasses import dataclass
from math import prod

from flowjit.ir.kernel import Body, Kernel
from flowjit.ir.loop_builder import THREAD
from flowjit.ir.loops import Function
from flowjit.ir.scalar import minimum
from flowjit.lowering.body_builder import Point, reduction_results
from flowjit.lowering.cuda import grid
from flowjit.lowering.cuda.grid import LEVELS, THREADS, FlatAxes, GridBuilder
from flowjit.lowering.cuda.reduce import runs_across
from flowjit.lowering.cuda.thread_group import ThreadGroup, group_size
from flowjit.lowering.schedule import LaunchParams, ScheduleContext, scan_length
from flowjit.lowering.target import Target


@dataclass(frozen=True)
class BlockScan:
    """A team moves along each row, an element to a member, and carries the total forward.

    If the rows lie side by side in memory, each has a team of one.
    """

    def lower(self, body: Body, target: Target) -> Function:
        b, (reduction,) = GridBuilder(body, target), body.reductions
        rows, terms = FlatAxes(b, "row", LEVELS), FlatAxes(b, "term", 1)
        members, teams, team_shift = map(b.size, ["members", "teams", "team_shift"])
        team = ThreadGroup(b, b.let(members - 1, "bits"), [reduction.combiner])
        with b.grid_stride("first", rows.total, teams) as first:
            row = b.let(first + (THREAD >> team_shift), "row")
            start = rows.locate(b.let(minimum(row, rows.total - 1)), b.starts)
            carried = b.start(reduction.combiner, 1)
            with b.loop("front", 0, terms.total, members) as front:
                i = b.let(front + (THREAD & (members - 1)), "i")
                present = b.let((i < terms.total) & (row < rows.total), "present")
                point, total = Point(terms.locate(i, start)), b.start(reduction.combiner, 1)
                with b.when(present):
                    b.assign_all(total, b.evaluate(reduction.inputs, point, {}))
                prefix = tuple(
                    b.variable(x, "prefix") for x in b.combine(reduction.combiner, carried, total)
                )
                team.combine(reduction.combiner, total, prefix)
                b.assign_all(carried, b.combine(reduction.combiner, carried, total))
                with b.when(present):
                    b.epilogue(point, reduction_results(0, prefix))
        return b.function()


def _members(kernel: Kernel) -> int:
    return 1 if runs_across(kernel) else group_size(scan_length(kernel))


def chunk_for(kernel: Kernel, target: Target) -> int | None:
    """The chunk to split the scan by, if the rows are too few or too long."""
    members, elements = _members(kernel), prod(axis.extent for axis in kernel.axes)
    chunk = members * min(max(elements // target.resident_threads, 8), 512)
    return chunk if scan_length(kernel) > 2 * chunk else None


def schedule(kernel: Kernel, context: ScheduleContext) -> tuple[BlockScan, LaunchParams]:
    rows = grid.flat_sizes(kernel, [x for x in kernel.axes if not x.reduced], LEVELS)
    terms = grid.flat_sizes(kernel, [x for x in kernel.axes if x.reduced], 1)
    members = _members(kernel)
    teams = THREADS // members
    sizes = [*grid.common_sizes(kernel), *rows, *terms, members, teams, members.bit_length() - 1]
    return BlockScan(), grid.bind(sizes, -(-rows[0] // teams), context.target)
