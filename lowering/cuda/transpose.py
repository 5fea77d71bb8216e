"""The schedule for transposing copies, and for other maps with a transposed operand."""

from dataclasses import dataclass

from flowjit.ir import loops
from flowjit.ir.cost import cost
from flowjit.ir.dtypes import DType
from flowjit.ir.kernel import Body, Kernel, operands_read, read
from flowjit.ir.loop_builder import THREAD, Size
from flowjit.ir.loops import Function
from flowjit.ir.scalar import Expr, minimum
from flowjit.lowering.axes import cdiv, dense_rows
from flowjit.lowering.body_builder import Offsets, Point, advance
from flowjit.lowering.cuda import grid
from flowjit.lowering.cuda.grid import LEVELS, THREADS, WARP, FlatAxes, GridBuilder
from flowjit.lowering.schedule import LaunchParams, ScheduleContext
from flowjit.lowering.target import Target

_WARPS = THREADS // WARP
# A tile has a row for each thread of a warp. Its width amortises the arithmetic on addresses.
_WIDTH = 2 * WARP
_PITCH = WARP + 1  # So that a column of a tile is spread over all banks.
# With a shorter side, most of a tile's threads would be idle.
_MIN_SIDE = WARP // 2
# This many tiles of 8-byte elements fit in shared memory.
_MOST_STAGED = 2
_BATCH_LEVELS = LEVELS - 2


@dataclass(frozen=True)
class Transpose:
    """A block takes a tile, and its warps read the `staged` operands down the columns.

    Those pass through shared memory, since all other accesses run along the rows.
    """

    staged: tuple[int, ...]

    def lower(self, body: Body, target: Target) -> Function:
        b, dtypes = GridBuilder(body, target), _inputs(body)
        batches, down, across = FlatAxes(b, "batch", _BATCH_LEVELS), *map(b.per_operand, "ij")
        rows, columns, tasks = map(b.size, ["rows", "columns", "tasks"])
        row_tiles, column_tiles = b.divisor("row_tile"), b.divisor("column_tile")
        tiles = {k: b.allocate("tile", dtypes[k], _WIDTH * _PITCH, "shared") for k in self.staged}
        lane, warp = b.let(THREAD & (WARP - 1), "lane"), b.let(THREAD >> 5, "warp")

        def load(source: Offsets, column: Size) -> list[tuple[loops.Buffer, Expr, Expr]]:
            at, place = advance(source, across, column), (warp + column) * _PITCH + lane
            return [(x, place, b.load(b.buffers[k], at[k])) for k, x in tiles.items()]

        with b.grid_stride("task", tasks) as task:
            rest, column_tile = b.divide(task, column_tiles)
            batch, row_tile = b.divide(rest, row_tiles)
            top, left = b.let(row_tile * WARP, "top"), b.let(column_tile * _WIDTH, "left")
            corner = b.move(advance(batches.locate(batch, b.starts), down, top), across, left)
            height, width = b.let(minimum(rows - top, WARP), "height"), b.let(columns - left)
            source = b.move(advance(corner, down, lane), across, warp)
            result = b.move(advance(corner, across, lane), down, warp)

            with b.when((lane < height) & (width >= _WIDTH)):
                for stored in [x for k in range(0, _WIDTH, _WARPS) for x in load(source, k)]:
                    b.store(*stored)
            with b.otherwise(), b.when(lane < height):
                with b.loop("column", 0, width - warp, _WARPS) as column:
                    for stored in load(source, column):
                        b.store(*stored)
            b.emit(loops.Barrier())
            with b.loop("row", 0, height - warp, _WARPS) as row:
                for first in range(0, _WIDTH, WARP):
                    with b.when(lane + first < width):
                        place = (lane + first) * _PITCH + warp + row
                        known = {read(k, x.dtype): b.load(x, place) for k, x in tiles.items()}
                        b.epilogue(Point(b.move(advance(result, across, first), down, row)), known)
            b.emit(loops.Barrier())
        return b.function()


def _inputs(body: Body) -> dict[int, DType]:
    """The operands that can be staged. A long computation hides the cost of strided reads."""
    if body.indirect or cost(body.nodes) > 256:
        return {}
    only_read = operands_read(*body.nodes) - body.stored_operands
    return {k: x for k, x in enumerate(body.operands) if x is not None and k in only_read}


def variants(body: Body) -> list[Transpose]:
    """A body with many operands has a variant only if it may be specialised."""
    return [Transpose((k,)) for k in _inputs(body)] if 1 < len(body.operands) <= 4 else []


def schedule(kernel: Kernel, context: ScheduleContext) -> tuple[Transpose, LaunchParams] | None:
    found = {k: x for k in _inputs(kernel.body) if (x := dense_rows(kernel, k, _MIN_SIDE))}
    if not found:
        return None
    rows, (*batch, columns) = next(iter(found.values())), kernel.axes
    batch.remove(rows)
    staged = [k for k, axis in found.items() if axis is rows]
    most = _MOST_STAGED if context.static_strides(kernel, columns) else 1
    if most == 1 and not variants(kernel.body):
        return None
    batches = grid.flat_sizes(kernel, batch, _BATCH_LEVELS)
    row_tiles, column_tiles = cdiv(rows.extent, WARP), cdiv(columns.extent, _WIDTH)
    tasks = batches[0] * row_tiles * column_tiles
    sizes = [*grid.common_sizes(kernel), *batches, *rows.strides, *columns.strides]
    sizes += [rows.extent, columns.extent, tasks, *grid.divisor(row_tiles)]
    sizes += grid.divisor(column_tiles)
    return Transpose(tuple(staged[:most])), grid.launch_params(sizes, tasks, context.target)
