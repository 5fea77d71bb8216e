"""The schedule for kernels without a reduction: maps, masked writes, gathers, scatters, checks."""

from contextlib import nullcontext
from dataclasses import dataclass

from flowjit.ir.cost import cost
from flowjit.ir.kernel import Body, Kernel, Store, operands_read
from flowjit.ir.loop_builder import BLOCK, THREAD
from flowjit.ir.loops import Function
from flowjit.ir.scalar import eq, minimum
from flowjit.lowering.axes import StaticStrides, cdiv, output_strides, unit_strides
from flowjit.lowering.body_builder import Point
from flowjit.lowering.cuda import grid, unaligned
from flowjit.lowering.cuda.grid import LEVELS, THREADS, WARP, FlatAxes, GridBuilder
from flowjit.lowering.schedule import LaunchParams, Schedule, ScheduleContext
from flowjit.lowering.target import Target

_MOST_REALIGNED = 4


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


@dataclass(frozen=True)
class UnalignedRows:
    """Stores aligned vectors along rows whose inputs are aligned differently from the output."""

    strides: StaticStrides
    lanes: int

    def lower(self, body: Body, target: Target) -> Function:
        b, (store,), warps = GridBuilder(body, target), body.stores, THREADS // WARP
        segments, old = unaligned.Segments(b, self.lanes, self.strides), grid.old_value(store)
        blends = any(self.strides[k] != 0 for k in _mask_operands(store))
        roots = [*body.final_expressions(), *[old] * blends]
        with b.grid_stride("first", segments.total, warps) as first:
            number = b.let(first + (THREAD >> 5), "number")
            with b.when(number < segments.total):
                own = segments.locate(number, aligned=old)
                (known,) = own.reads(roots, [own.point.offsets])
                values = b.final_values(own.point, known)
                with b.when(own.is_whole):
                    b.commit(own.point, values)
                with b.otherwise():
                    for point, picked in own.elements(own.point.offsets, values):
                        b.commit(point, picked)
        return b.function()


def _mask_operands(store: Store) -> set[int]:
    return set() if store.mask is None else operands_read(store.mask)


def variants(body: Body) -> list[GridStride | UnalignedRows]:
    """For dense operands, for dense rows of strided ones, and for any layout."""
    lanes, free = grid.vector_lanes(body), (None,) * len(body.operands)
    # It takes two vectors or four scalars in flight per thread to saturate the memory.
    cheap = cost(body.nodes) <= 64
    general = GridStride(free, 1, LEVELS, 4 if cheap else 1)
    if any(store.accumulates for store in body.stores) or not body.operands:
        return [general]
    dense, nested = unit_strides(body), output_strides(body)
    if body.indirect:
        dense, nested = (
            tuple(0 if k in body.index_operands else x for k, x in enumerate(strides))
            for strides in (dense, nested)
        )
        aligned = [GridStride(dense, lanes, LEVELS, 2)]
    else:
        aligned = [GridStride(dense, lanes, 1, 1 + cheap), GridStride(nested, lanes, LEVELS, 1)]
    # Realigning takes much code for each input, and pays only if memory is the limit.
    if not (cheap and len(body.stores) == 1 and len(body.operands) <= _MOST_REALIGNED):
        return [*aligned, general]
    by_row: list[GridStride | UnalignedRows] = []
    if (masks := _mask_operands(*body.stores)) and not masks & body.stored_operands:
        # A mask that takes or leaves whole rows spares the loads of their old values.
        strides = tuple(0 if k in masks else x for k, x in enumerate(nested))
        by_row = [GridStride(strides, lanes, LEVELS, 1), UnalignedRows(strides, lanes)]
    return [*by_row, *aligned, UnalignedRows(nested, lanes), general]


def _fits(option: GridStride | UnalignedRows, kernel: Kernel, context: ScheduleContext) -> bool:
    if option.lanes == 1:
        return True
    inner = kernel.axes[-1] if kernel.axes else kernel.unit_axis
    if isinstance(option, UnalignedRows):
        in_memory = [k for k, dtype in enumerate(kernel.body.operands) if dtype]
        return unaligned.fits(inner, in_memory, option.strides, option.lanes, context)
    if not 0 < len(kernel.axes) <= option.levels:
        return False
    whole = option.levels == 1 or inner.extent % option.lanes == 0
    return whole and grid.can_vectorize(kernel, inner, option.lanes, option.strides, context)


def schedule(kernel: Kernel, context: ScheduleContext) -> tuple[Schedule, LaunchParams]:
    chosen = next(option for option in variants(kernel.body) if _fits(option, kernel, context))
    if isinstance(chosen, UnalignedRows):
        own = unaligned.sizes(kernel, kernel.axes, chosen.lanes)
        tasks = cdiv(own[0], THREADS // WARP)
    else:
        left_over = kernel.axes[-1].extent % chosen.lanes if kernel.axes else 0
        own = [*grid.flat_sizes(kernel, kernel.axes, chosen.levels, chosen.lanes), left_over]
        tasks = cdiv(own[0], THREADS * chosen.unroll)
    return chosen, grid.launch_params([*grid.common_sizes(kernel), *own], tasks, context.target)
