"""The block scan, for cumsum and other scans."""

from dataclasses import dataclass

from flowjit.ir.kernel import Body, Kernel
from flowjit.ir.loop_builder import THREAD
from flowjit.ir.loops import Function
from flowjit.ir.scalar import minimum
from flowjit.lowering.axes import cdiv, total_extent
from flowjit.lowering.body_builder import Point, reduction_results
from flowjit.lowering.cuda import grid
from flowjit.lowering.cuda.grid import LEVELS, THREADS, FlatAxes, GridBuilder
from flowjit.lowering.cuda.reduce import runs_across
from flowjit.lowering.cuda.thread_group import ThreadGroup, group_size
from flowjit.lowering.schedule import LaunchParams, ScheduleContext
from flowjit.lowering.target import Target


@dataclass(frozen=True)
class BlockScan:
    """A group of threads scans each row, one element per member at a time, and carries the total.

    If the rows lie side by side in memory, each has a group of one.
    """

    def lower(self, body: Body, target: Target) -> Function:
        b, (reduction,) = GridBuilder(body, target), body.reductions
        rows, terms = FlatAxes(b, "row", LEVELS), FlatAxes(b, "term", 1)
        members, groups, group_shift = map(b.size, ["members", "groups", "group_shift"])
        group = ThreadGroup(b, b.let(members - 1, "bits"), [reduction.combiner])
        with b.grid_stride("first", rows.total, groups) as first:
            row = b.let(first + (THREAD >> group_shift), "row")
            start = rows.locate(b.let(minimum(row, rows.total - 1)), b.starts)
            carried = b.start(reduction.combiner, 1)
            with b.loop("chunk", 0, terms.total, members) as chunk:
                i = b.let(chunk + (THREAD & (members - 1)), "i")
                present = b.let((i < terms.total) & (row < rows.total), "present")
                point, total = Point(terms.locate(i, start)), b.start(reduction.combiner, 1)
                with b.when(present):
                    b.assign_all(total, b.evaluate(reduction.inputs, point, {}))
                prefix = b.combine(reduction.combiner, carried, total)
                prefix = tuple(b.variable(x, "prefix") for x in prefix)
                group.combine(reduction.combiner, total, prefix)
                b.assign_all(carried, b.combine(reduction.combiner, carried, total))
                with b.when(present):
                    b.epilogue(point, reduction_results(0, prefix))
        return b.function()


def _members(kernel: Kernel) -> int:
    return 1 if runs_across(kernel) else group_size(total_extent(kernel.reduced))


def chunk_for(kernel: Kernel, target: Target) -> int | None:
    """The chunk to split the scan by, if the rows are too few or too long."""
    members, elements = _members(kernel), kernel.points
    chunk = members * min(max(elements // target.resident_threads, 8), 512)
    return chunk if total_extent(kernel.reduced) > 2 * chunk else None


def schedule(kernel: Kernel, context: ScheduleContext) -> tuple[BlockScan, LaunchParams]:
    rows = grid.flat_sizes(kernel, kernel.parallel, LEVELS)
    terms = grid.flat_sizes(kernel, kernel.reduced, 1)
    members = _members(kernel)
    groups = THREADS // members
    sizes = [*grid.common_sizes(kernel), *rows, *terms, members, groups, members.bit_length() - 1]
    return BlockScan(), grid.launch_params(sizes, cdiv(rows[0], groups), context.target)
