"""GEMM in shared memory and registers, for matrix products and, implicitly, convolutions.

The columns and the depth may each be several axes. A block keeps their offsets in tables, and packs
its slabs through those, so a convolution's im2col matrix is never built. A product with few tiles
and a long depth is split along the depth (split-K).
"""

from dataclasses import dataclass
from itertools import chain, product
from math import prod
from typing import NamedTuple

from flowjit.ir import loops, scalar
from flowjit.ir.dtypes import F32, I64
from flowjit.ir.kernel import Axis, Body, Kernel
from flowjit.ir.loop_builder import THREAD, ceil_div
from flowjit.ir.loops import Function
from flowjit.ir.passes.split_reduction import can_split
from flowjit.ir.scalar import Expr, eq, index, minimum, ne, select
from flowjit.lowering.body_builder import Point, advance, reduction_results
from flowjit.lowering.contraction import factors, is_tiled_contraction
from flowjit.lowering.cuda import grid
from flowjit.lowering.cuda.grid import THREADS, FlatAxes, GridBuilder
from flowjit.lowering.schedule import LaunchParams, ScheduleContext
from flowjit.lowering.target import Target

# The threads form a square of this side, which is also the depth of a slab.
_SIDE = 16
# A thread's rows, and its columns, are `_SIDE` apart, so that neighbouring threads touch
# neighbouring global memory. In a slab, four of them lie together and are moved as one vector.
_LANES = 4
_GROUP = _SIDE * _LANES
# The axes that the sheets, the columns and the depth can each fold into one index.
_LEVELS = 3
_SECTOR_BYTES = 32  # The least that a read of global memory fetches.


class _Packer:
    """Brings slabs of one operand, `lines` wide and `_SIDE` deep, to two buffers by turns."""

    def __init__(self, b: GridBuilder, operand: int, lines: int) -> None:
        self.b, self.operand, self.lines = b, operand, lines
        self.source, self.groups = b.buffers[operand], range(0, lines, _GROUP)
        # The padding sends the threads that lie along the depth to different banks.
        self.pitch = lines + _LANES
        self.slabs = b.allocate("slabs", self.source.dtype, 2 * _SIDE * self.pitch, "shared")
        self.line_offsets = b.allocate("line_offsets", I64, lines, "shared")
        self.depth_offsets = b.allocate("depth_offsets", I64, 2 * THREADS, "shared")
        # Neighbouring threads lie along whichever direction is denser in memory.
        deep, low, high = ne(b.size("deep"), 0), THREAD & (_SIDE - 1), THREAD >> 4
        self.place = b.let(select(deep, high, low) * _LANES, "place")
        self.k = b.let(select(deep, low, high), "k")

    def set_line(self, offset: Expr) -> None:
        """Each thread gives the offset of the line that has its number."""
        place = (THREAD & -_GROUP) + (THREAD & (_SIDE - 1)) * _LANES + ((THREAD >> 4) & 3)
        with self.b.when(THREAD < self.lines):
            self.b.store(self.line_offsets, place, offset)

    def fetch(self, front: Expr, depth: Expr) -> list[Expr]:
        """This thread's part of the slab that starts at `front`, with zeros past the depth."""
        b, zeros = self.b, scalar.splat(scalar.const(self.source.dtype, 0), _LANES)
        values, k = [b.variable(zeros, "fetched") for _ in self.groups], b.let(front + self.k)
        with b.when(k < depth):
            along = b.load(self.depth_offsets, k & (2 * THREADS - 1))
            for value, group in zip(values, self.groups, strict=True):
                at = b.let(b.load(self.line_offsets, self.place + group, _LANES) + along)
                b.assign(value, b.load(self.source, at, _LANES))
        return values

    def stash(self, values: list[Expr], turn: Expr) -> None:
        for value, group in zip(values, self.groups, strict=True):
            self.b.store(self.slabs, (turn + self.k) * self.pitch + self.place + group, value)

    def vectors(self, k: Expr, own: Expr) -> list[Expr]:
        at = k * self.pitch + own * _LANES
        return [self.b.load(self.slabs, at + group, _LANES) for group in self.groups]


@dataclass(frozen=True)
class Gemm:
    """A block computes `height` by `width` results, and fetches each slab a turn ahead."""

    height: int
    width: int

    def lower(self, body: Body, target: Target) -> Function:
        b, (reduction,) = GridBuilder(body, target), body.reductions
        sheets, columns, depth = (FlatAxes(b, x, _LEVELS) for x in ("sheet", "column", "term"))
        rows, down = b.size("rows"), b.per_operand("row_stride")
        tiles, rows_first = b.size("tiles"), ne(b.size("rows_first"), 0)
        fewer, more = b.divisor("fewer"), b.divisor("more")
        left, right = packers = [
            _Packer(b, read.attr, lines)
            for read, lines in zip(reduction.inputs, (self.height, self.width), strict=True)
        ]
        own_row, own_column = b.let(THREAD >> 4, "row"), b.let(THREAD & (_SIDE - 1), "column")

        def set_depth(first: Expr) -> None:
            """The next `THREADS` offsets go to the half of the table that is not in use."""
            offsets = depth.locate(b.let(first + THREAD), (index(0),) * len(down))
            for x in packers:
                b.store(x.depth_offsets, (first & THREADS) + THREAD, offsets[x.operand])

        with b.grid_stride("tile", tiles) as tile:
            rest, quick = b.divide(tile, fewer)
            sheet, slow = b.divide(rest, more)
            top = b.let(select(rows_first, quick, slow) * self.height, "top")
            first = b.let(select(rows_first, slow, quick) * self.width, "first")
            corner = sheets.locate(sheet, b.starts)
            # Past an edge the last line is read again, and its results are not stored.
            left.set_line(advance(corner, down, minimum(top + THREAD, rows - 1))[left.operand])
            line = b.let(minimum(first + THREAD, columns.total - 1))
            right.set_line(columns.locate(line, corner)[right.operand])
            set_depth(index(0))
            b.emit(loops.Barrier())
            for x in packers:
                x.stash(x.fetch(index(0), depth.total), index(0))
            b.emit(loops.Barrier())
            across = range(0, self.width, _SIDE)
            sums = [[b.start(reduction.combiner, _LANES)[0] for _ in left.groups] for _ in across]
            with b.loop("front", 0, depth.total, _SIDE) as front:
                with b.when(eq(front & (THREADS - 1), 0) & (front + THREADS < depth.total)):
                    set_depth(front + THREADS)
                fetched = [x.fetch(front + _SIDE, depth.total) for x in packers]
                turn = b.let(front & _SIDE, "turn")
                for k in range(_SIDE):
                    vectors = left.vectors(turn + k, own_row)
                    lanes = map(scalar.lanes_of, right.vectors(turn + k, own_column))
                    pairs = product([b.let(x) for group in lanes for x in group], vectors)
                    for total, (factor, vector) in zip(chain(*sums), pairs, strict=True):
                        b.assign(total, scalar.fma(vector, factor, total))
                for x, values in zip(packers, fetched, strict=True):
                    x.stash(values, _SIDE - turn)
                b.emit(loops.Barrier())
            corner, apart = b.move(corner, down, top + own_row), tuple(x * _SIDE for x in down)
            count = b.let(ceil_div(minimum(rows - top, self.height) - own_row, _SIDE), "count")
            for totals, j in zip(sums, across, strict=True):
                column = b.let(first + own_column + j)
                with b.when(column < columns.total):
                    offsets = columns.locate(column, corner)
                    for total, i in zip(totals, left.groups, strict=True):
                        present = b.let(count - i // _SIDE, "present")
                        with b.when(present > 0):
                            point = Point(advance(offsets, down, i), apart, _LANES, present)
                            b.epilogue(point, reduction_results(0, (total,)))
        return b.function()


# The time of a multiply-add in each tile, relative to the largest. This model is an estimate.
_SLOWDOWN = {Gemm(64, 64): 1.5, Gemm(64, 128): 1.2, Gemm(128, 128): 1.0}
# A tile's start and its epilogue take as long as this much more depth.
_FIXED_DEPTH = 48
# What one multiprocessor could do during a launch, and while a partial sum is written and read.
_LAUNCH_COST, _PARTIAL_COST = 600_000, 0.5


def variants(body: Body) -> list[Gemm]:
    if not is_tiled_contraction(body):
        return []
    # More sums of float64 would not leave room for two blocks on a multiprocessor.
    return list(_SLOWDOWN)[: None if factors(body)[0].dtype is F32 else 1]


class _Axes(NamedTuple):
    sheets: list[Axis]
    rows: Axis
    columns: list[Axis]
    depth: list[Axis]

    def tiles(self, option: Gemm) -> tuple[int, int, int]:
        """How many there are down, across, and in all."""
        down, across = (
            -(-self.rows.extent // option.height),
            -(-_size(self.columns) // option.width),
        )
        return down, across, down * across * _size(self.sheets)


def _size(axes: list[Axis]) -> int:
    return prod(axis.extent for axis in axes)


def _axes(kernel: Kernel) -> _Axes:
    """The left operand is constant along the columns, and the right one along the rows."""
    left, right = (read.attr for read in factors(kernel.body))
    unit = Axis(1, False, (0,) * len(kernel.accesses))
    parallel = [axis for axis in kernel.axes if not axis.reduced]
    columns = [axis for axis in parallel if not axis.strides[left]][-_LEVELS:]
    candidates = [axis for axis in parallel if axis.strides[left] and not axis.strides[right]]
    rows = max(reversed(candidates), key=lambda axis: axis.extent, default=unit)
    sheets = [x for x in parallel if not any(x is taken for taken in (rows, *columns))]
    return _Axes(sheets, rows, columns, [x for x in kernel.axes if x.reduced] or [unit])


def suits(kernel: Kernel) -> bool:
    """A product that would leave most of a tile empty is better off as a plain reduction."""
    if not variants(kernel.body):
        return False
    sheets, rows, columns, depth = _axes(kernel)
    fits = len(sheets) <= _LEVELS and len(depth) <= _LEVELS and _size(depth) > 0
    return fits and min(rows.extent, 64) * min(_size(columns), 64) > 256


def _processors(target: Target) -> int:
    return target.resident_threads // 2048


def _cost(option: Gemm, axes: _Axes, parts: int, target: Target) -> float:
    """The time of the busiest multiprocessor, in multiply-adds. A block alone leaves it idle."""
    turns = max(-(-axes.tiles(option)[2] * parts // _processors(target)), 1.3)
    work = option.height * option.width * (_size(axes.depth) / parts + _FIXED_DEPTH)
    partials = parts * axes.rows.extent * _size(axes.columns) * _size(axes.sheets)
    summing = _LAUNCH_COST + _PARTIAL_COST * partials if parts > 1 else 0
    return turns * work * _SLOWDOWN[option] + summing


def _cuts(kernel: Kernel, spare_levels: int, most_parts: int) -> dict[int, tuple[int, int]]:
    """Ways to split the depth, as an axis and a chunk, by the number of parts that each gives."""
    found, outer = {}, 1
    for cut in [k for k, axis in enumerate(kernel.axes) if axis.reduced][:spare_levels]:
        extent = kernel.axes[cut].extent
        counts = range(2, min(extent, most_parts // outer) + 1)
        # A shorter last chunk takes a launch of its own, so it is the last resort.
        even = [n for n in counts if extent % n == 0]
        for n in even if len(even) > 3 else [*even, *(n for n in counts if n.bit_count() == 1)]:
            found[outer * n] = cut, extent // n
        outer *= extent
    return found


def where_to_cut(kernel: Kernel, target: Target) -> tuple[Kernel, int, int] | None:
    """The arguments of `split_reduction`, if the tiles are too few to fill the device."""
    axes, options = _axes(kernel), variants(kernel.body)
    most_parts = min(_size(axes.depth) // 64, 4 * _processors(target))
    if not can_split(kernel.body) or axes.tiles(options[-1])[2] >= 4 * _processors(target):
        return None
    cuts = _cuts(kernel, _LEVELS - len(axes.sheets), most_parts)
    best = min([1, *cuts], key=lambda n: min(_cost(x, axes, n, target) for x in options))
    return (kernel, *cuts[best]) if best > 1 else None


def _per_sector(axes: list[Axis], read: Expr) -> int:
    """The elements along the innermost axis that one read of memory brings."""
    stride = abs(axes[-1].strides[read.attr]) * read.dtype.itemsize
    return min(axes[-1].extent, _SECTOR_BYTES // stride if stride else _SIDE)


def schedule(kernel: Kernel, context: ScheduleContext) -> tuple[Gemm, LaunchParams]:
    sheets, rows, columns, depth = axes = _axes(kernel)
    chosen = min(variants(kernel.body), key=lambda x: _cost(x, axes, 1, context.target))
    down, across, tiles = axes.tiles(chosen)
    sizes = grid.common_sizes(kernel)
    for folded in (sheets, columns, depth):
        sizes += grid.flat_sizes(kernel, folded, _LEVELS)
    # Blocks that run together then share the larger operand's lines in the cache.
    sizes += [rows.extent, *rows.strides, tiles, int(down < across)]
    sizes += [*grid.divisor(min(down, across)), *grid.divisor(max(down, across))]
    for read, lines in zip(factors(kernel.body), ([rows], columns), strict=True):
        sizes.append(int(_per_sector(depth, read) > _per_sector(lines, read)))
    return chosen, grid.bind(sizes, tiles, context.target)
