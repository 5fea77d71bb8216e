"""The schedule for contractions, tiled in shared memory and registers."""

from dataclasses import dataclass
from itertools import product
from math import prod

from flowjit.ir import loops, scalar
from flowjit.ir.dtypes import F32
from flowjit.ir.kernel import Body, Kernel
from flowjit.ir.loop_builder import THREAD, ceil_div
from flowjit.ir.loops import Function
from flowjit.ir.scalar import Expr, eq, index, minimum, select
from flowjit.lowering.body_builder import Offsets, Point, advance, stage_results
from flowjit.lowering.contraction import Product, find_product, is_tileable
from flowjit.lowering.cuda import grid
from flowjit.lowering.cuda.grid import LEVELS, THREADS, WARP, FlatAxes, GridBuilder
from flowjit.lowering.schedule import Binding, Scheduling
from flowjit.lowering.target import Target

_DEPTH = THREADS // WARP
# A thread holds squares of 4 by 4 results, 64 apart, so that a warp reads adjacent vectors.
_SQUARE, _APART = 4, 64


class _Stager:
    """Brings slabs of one operand, `side` wide and `_DEPTH` deep, to two buffers by turns.

    Threads are laid along whichever direction is dense in memory. Each takes elements a warp apart.
    """

    def __init__(self, b: GridBuilder, operand: int, side: int, across: Expr, along: Expr) -> None:
        self.b, self.operand, self.across, self.along = b, operand, across, along
        self.lanes, self.side = side // WARP, side
        # The padding sends the threads that lie along the depth to different banks.
        self.pitch = side + _SQUARE
        self.slabs = b.allocate(
            "slabs", b.buffers[operand].dtype, 2 * _DEPTH * self.pitch, "shared"
        )
        deep = b.let(eq(along, 1), "deep")
        self.line = b.let(select(deep, THREAD >> 3, THREAD & (WARP - 1)), "line")
        self.k = b.let(select(deep, THREAD & (_DEPTH - 1), THREAD >> 5), "k")

    def begin(self, corner: Offsets, lines_left: Expr) -> None:
        b = self.b
        self.at = b.variable(
            corner[self.operand] + self.line * self.across + self.k * self.along, "at"
        )
        self.count = b.let(ceil_div(minimum(lines_left, self.side) - self.line, WARP), "count")

    def fetch(self, depth_left: Expr) -> Expr:
        """The next slab's elements, with zeros past the edges."""
        b, count = self.b, select(self.k < depth_left, self.count, 0)
        source = b.buffers[self.operand]
        values = b.load(source, self.at, self.lanes, stride=self.across * WARP, count=count)
        b.assign(self.at, self.at + self.along * _DEPTH)
        return values

    def stash(self, values: Expr, turn: Expr) -> None:
        self.b.store(self.slabs, (turn + self.k) * self.pitch + self.line, values, stride=WARP)

    def vectors(self, k: Expr, own: Expr) -> list[Expr]:
        starts = range(0, self.side, _APART)
        return [self.b.load(self.slabs, k * self.pitch + own + x, _SQUARE) for x in starts]


@dataclass(frozen=True)
class BlockTiles:
    """A block computes `side` by `side` results, and fetches each slab a turn ahead."""

    side: int

    def lower(self, body: Body, target: Target) -> Function:
        b, side, (stage,) = GridBuilder(body, target), self.side, body.stages
        sheets, tiles = FlatAxes(b, "sheet", LEVELS - 2), b.size("tiles")
        rows, columns, depth = map(b.size, ["rows", "columns", "depth"])
        down, across, along = map(b.per_operand, ["row_stride", "column_stride", "depth_stride"])
        tiles_across, tiles_down = b.divisor("across"), b.divisor("down")
        left, right = (
            _Stager(b, read.attr, side, strides[read.attr], along[read.attr])
            for read, strides in zip(stage.inputs, (down, across), strict=True)
        )
        own_row, own_column = (
            b.let((THREAD >> 4) * _SQUARE, "own_row"),
            b.let((THREAD & 15) * _SQUARE, "own_column"),
        )
        squares = range(0, side, _APART)
        with b.grid_stride("tile", tiles) as tile:
            rest, tile_column = b.divide(tile, tiles_across)
            sheet, tile_row = b.divide(rest, tiles_down)
            corner = advance(sheets.locate(sheet, b.starts), down, tile_row * side)
            corner = b.move(corner, across, tile_column * side)
            rows_left, columns_left = (
                b.let(rows - tile_row * side),
                b.let(columns - tile_column * side),
            )
            left.begin(corner, rows_left)
            right.begin(corner, columns_left)
            places = [(i + r, j) for i in squares for r in range(_SQUARE) for j in squares]
            sums = [b.start(stage.combiner, _SQUARE)[0] for _ in places]
            for stager in (left, right):
                stager.stash(stager.fetch(depth), index(0))
            b.emit(loops.Barrier())
            with b.loop("front", 0, depth, _DEPTH) as front:
                turn = b.let(front & _DEPTH, "turn")
                fetched = [stager.fetch(depth - front - _DEPTH) for stager in (left, right)]
                for k in range(_DEPTH):
                    factors = [
                        x
                        for vector in left.vectors(turn + k, own_row)
                        for x in scalar.lanes_of(vector)
                    ]
                    pairs = product(map(b.let, factors), right.vectors(turn + k, own_column))
                    for total, (factor, row) in zip(sums, pairs, strict=True):
                        b.assign(total, scalar.fma(factor, row, total))
                for stager, values in zip((left, right), fetched, strict=True):
                    stager.stash(values, _DEPTH - turn)
                b.emit(loops.Barrier())
            corner = b.move(advance(corner, down, own_row), across, own_column)
            for total, (i, j) in zip(sums, places, strict=True):
                count = b.let(columns_left - own_column - j, "count")
                with b.when((own_row + i < rows_left) & (count > 0)):
                    offsets = advance(advance(corner, down, i), across, j)
                    b.conclude(Point(offsets, across, _SQUARE, count), stage_results(0, (total,)))
        return b.function()


def menu(body: Body) -> list[BlockTiles]:
    if not is_tileable(body) or not body.stages[0].contraction:
        return []
    # 64 sums of float64 would not leave room for two blocks on a multiprocessor.
    return [BlockTiles(64), BlockTiles(128)][: 2 if body.stages[0].inputs[0].dtype is F32 else 1]


def _axes(kernel: Kernel) -> Product | None:
    return find_product(kernel) if menu(kernel.body) else None


def suits(kernel: Kernel) -> bool:
    """A product that would leave most of a tile empty is better off as a plain reduction."""
    found = _axes(kernel)
    return found is not None and min(found[1].extent, 64) * min(found[2].extent, 64) > 256


def schedule(kernel: Kernel, how: Scheduling) -> tuple[BlockTiles, Binding]:
    found = _axes(kernel)
    assert found is not None
    sheets, axes = found.sheets, found[1:4]

    def counts(option: BlockTiles) -> list[int]:
        return [*(-(-x.extent // option.side) for x in axes[:2]), prod(x.extent for x in sheets)]

    small, large = (menu(kernel.body)[k] for k in (0, -1))
    # Large tiles must give each multiprocessor a block, and not be mostly padding.
    busy = prod(counts(large)) >= how.target.resident_threads // 2048
    chosen = large if busy and 3 * prod(counts(large)) <= prod(counts(small)) else small
    down, across, _ = counts(chosen)
    sizes = [*grid.common_sizes(kernel), *grid.flat_sizes(kernel, sheets, LEVELS - 2)]
    sizes += [
        prod(counts(chosen)),
        *(x.extent for x in axes),
        *(s for x in axes for s in x.strides),
    ]
    sizes += [*grid.divisor(across), *grid.divisor(down)]
    return chosen, grid.bind(sizes, prod(counts(chosen)), how.target)
