"""The schedule for kernels without a reduction: maps, masked writes, gathers, scatters, checks."""

from contextlib import nullcontext
from dataclasses import dataclass

from flowjit.ir.cost import cost
from flowjit.ir.kernel import Body, Kernel
from flowjit.ir.loop_builder import BLOCK, THREAD
from flowjit.ir.loops import Function
from flowjit.ir.scalar import eq, minimum
from flowjit.lowering.axes import StaticStrides, cdiv, output_strides, unit_strides
from flowjit.lowering.body_builder import Point
from flowjit.lowering.cuda import grid
from flowjit.lowering.cuda.grid import LEVELS, THREADS, FlatAxes, GridBuilder
from flowjit.lowering.schedule import LaunchParams, ScheduleContext
from flowjit.lowering.target import Target


@dataclass(frozen=True)
class GridStride:
    """A grid-stride loop with coalesced accesses. A thread loads `unroll` vectors before it stores.

    With one level the axis may have any length: the first block takes what is left over.
    """

    strides: StaticStrides
    lanes: int
    levels: int
    unroll: int

    def lower(self, body: Body, target: Target) -> Function:
        b = GridBuilder(body, target)
        axes = FlatAxes(b, "item", self.levels, self.lanes, self.strides)
        left_over, chunk = b.size("left_over"), THREADS * self.unroll
        strides = axes.strides[0]
        with b.grid_stride("first", axes.total, chunk) as first:
            if self.unroll > 1:
                with b.when(first + chunk <= axes.total):
                    items = [first + THREAD + k * THREADS for k in range(self.unroll)]
                    points = [Point(axes.locate(i, b.starts), strides, self.lanes) for i in items]
                    for point, values in [(point, b.final_values(point, {})) for point in points]:
                        b.commit(point, values)
            with b.otherwise() if self.unroll > 1 else nullcontext():
                stop = b.let(minimum(first + chunk, axes.total), "stop")
                with b.loop("i", first + THREAD, stop, THREADS, "thread") as i:
                    b.epilogue(Point(axes.locate(i, b.starts), strides, self.lanes), {})
        if self.levels == 1:
            with b.when(eq(BLOCK, 0) & (THREAD < left_over)):
                b.epilogue(Point(b.move(b.starts, strides, axes.total * self.lanes + THREAD)), {})
        return b.function()


def variants(body: Body) -> list[GridStride]:
    """For dense operands, for dense rows of strided ones, and for any layout."""
    lanes, free = grid.vector_lanes(body), (None,) * len(body.operands)
    # It takes two vectors or four scalars in flight per thread to saturate the memory.
    cheap = cost(body.nodes) <= 64
    general = GridStride(free, 1, LEVELS, 4 if cheap else 1)
    if any(store.mode == "add" for store in body.stores) or not body.operands:
        return [general]
    dense = unit_strides(body)
    if body.indirect:
        rows = tuple(0 if k in body.index_operands else x for k, x in enumerate(dense))
        return [GridStride(rows, lanes, LEVELS, 2), general]
    nested = output_strides(body)
    unroll = 2 if cheap else 1
    return [GridStride(dense, lanes, 1, unroll), GridStride(nested, lanes, LEVELS, 1), general]


def _fits(option: GridStride, kernel: Kernel, context: ScheduleContext) -> bool:
    if option.lanes == 1:
        return True
    if not 0 < len(kernel.axes) <= option.levels:
        return False
    inner = kernel.axes[-1]
    whole = option.levels == 1 or inner.extent % option.lanes == 0
    return whole and grid.can_vectorize(kernel, inner, option.lanes, option.strides, context)


def schedule(kernel: Kernel, context: ScheduleContext) -> tuple[GridStride, LaunchParams]:
    chosen = next(option for option in variants(kernel.body) if _fits(option, kernel, context))
    flat = grid.flat_sizes(kernel, kernel.axes, chosen.levels, chosen.lanes)
    left_over = kernel.axes[-1].extent % chosen.lanes if kernel.axes else 0
    tasks = cdiv(flat[0], THREADS * chosen.unroll)
    sizes = [*grid.common_sizes(kernel), *flat, left_over]
    return chosen, grid.launch_params(sizes, tasks, context.target)
