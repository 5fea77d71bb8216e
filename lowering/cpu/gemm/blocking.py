"""The register-tiled schedule for contractions, and for other products such as min-plus."""

from dataclasses import dataclass
from itertools import product
from math import prod

from flowjit.ir import scalar
from flowjit.ir.kernel import Body, Kernel
from flowjit.ir.loop_builder import Size, ceil_div, round_down
from flowjit.ir.loops import Buffer, Function
from flowjit.ir.scalar import Expr, eq, minimum
from flowjit.lowering.body_builder import Offsets, Point, Steps, advance, reduction_results
from flowjit.lowering.contraction import factors, find_product, is_tileable
from flowjit.lowering.cpu import tiling
from flowjit.lowering.cpu.gemm.microkernel import (
    MAX_DEPTH,
    STAGED_BYTES,
    has_epilogue,
    plain_steps,
    shared_blocks,
    spill_tile,
    tile_shapes,
    tile_sums,
    tile_vectors,
)
from flowjit.lowering.cpu.tiling import TiledBuilder, Tiling
from flowjit.lowering.schedule import LaunchParams, ScheduleContext, scratch_bytes
from flowjit.lowering.target import Target

_BATCH, _ROW, _COLUMN, _DEPTH = range(4)
# The rows of the left operand that are staged at once: a multiple of every tile's height.
_BAND = 48


@dataclass(frozen=True)
class Gemm:
    """Accumulates `height` rows of `vectors` registers, over one block of the depth at a time.

    Staging copies a block of an operand to scratch, in the order in which tiles read it.
    `steps` are the strides along the columns.
    """

    height: int
    vectors: int
    stage_left: bool
    stage_right: bool
    steps: Steps
    swapped: bool

    def lower(self, body: Body, target: Target) -> Function:
        return _TileBuilder(self, body, target).build()


class _TileBuilder(TiledBuilder):
    def __init__(self, schedule: Gemm, body: Body, target: Target) -> None:
        super().__init__(body, target, ["sheet", "row", "column", "depth"], extra=["reach"])
        self.schedule = schedule
        (self.reduction,), self.factors = (
            body.reductions,
            factors(body)[:: -1 if schedule.swapped else 1],
        )
        self.left, self.right = (factor.attr for factor in self.factors)
        self.dtype = self.factors[0].dtype
        self.native = target.vector_bytes // self.dtype.itemsize
        self.lanes = self.native * schedule.vectors
        steps = list(schedule.steps)
        steps[self.left], steps[self.right] = None, None if schedule.stage_right else 1
        self.fix_strides(_COLUMN, tuple(steps))
        length, spills = schedule.height * self.lanes, has_epilogue(body) or schedule.stage_right
        self.spill = self.allocate("tile", self.dtype, length) if spills else None
        (self.reach,) = self.extra
        self.padded_reach = self.let(round_down(self.reach + self.native - 1, self.native), "pitch")
        self.width = self.let(ceil_div(self.blocks[_COLUMN], self.lanes) * self.lanes, "width")

    def build(self) -> Function:
        schedule, depth = self.schedule, self.extents[_DEPTH]
        panels = band = partials = None
        if schedule.stage_right:
            panels = self.allocate("panels", self.dtype, self.padded_reach * self.width)
            rows = scalar.select(self.reach < depth, self.blocks[_ROW] + schedule.height, 0)
            partials = self.allocate("partials", self.dtype, rows * self.width)
        if schedule.stage_left:
            band = self.allocate("band", self.dtype, self.reach * _BAND)
        with self.tasks() as task, self.loop("sheet", 0, task.counts[_BATCH]) as sheet:
            corner = self.move(task.offsets, self.strides[_BATCH], sheet)
            if panels is None:
                self._block(corner, task.counts, depth, None, None, None)
            else:
                with self.loop("front", 0, depth, self.reach) as front:
                    steps = self.let(minimum(self.reach, depth - front), "steps")
                    offsets = self.move(corner, self.strides[_DEPTH], front)
                    self._stage_right(panels, offsets[self.right], steps, task.counts[_COLUMN])
                    assert partials is not None
                    self._block(offsets, task.counts, steps, panels, band, (partials, front))
        return self.function()

    def _stage_right(self, panels: Buffer, start: Expr, steps: Expr, columns: Expr) -> None:
        """Lay the block out as panels one tile wide, with zeros past the last column."""
        source, lanes, native = self.buffers[self.right], self.lanes, self.native
        down, across = self.strides[_DEPTH][self.right], self.strides[_COLUMN][self.right]
        with self.when(eq(down, 1) & ~eq(across, 1)):
            with self.loop("j", 0, ceil_div(columns, lanes) * lanes, native) as j:
                panel = self.let(round_down(j, lanes) * self.padded_reach + (j & (lanes - 1)))
                # Past the last column the block's first one is staged again, and never stored.
                first = self.let(scalar.select(j < columns, j, 0), "first")
                with self.loop("k", 0, steps, native) as k:
                    tiles = (
                        (panels, panel + k * lanes, lanes),
                        (source, start + first * across + k, across),
                    )
                    self.transpose(*tiles, native, columns - first, steps - k)
        with self.otherwise(), self.loop("k", 0, steps) as k:
            with self.loop("j", 0, columns, lanes) as j:
                at = start + k * down + j * across
                row = self.load(source, at, lanes, stride=across, count=columns - j)
                self.store(panels, j * self.padded_reach + k * lanes, row)

    def _stage_left(self, band: Buffer, start: Expr, steps: Expr, rows: Expr) -> None:
        down, along = self.strides[_ROW][self.left], self.strides[_DEPTH][self.left]
        with self.when(eq(down, 1) & eq(rows, _BAND)), self.loop("k", 0, steps) as k:
            # With no branch between them, the loads of many rows wait for memory together.
            for part in range(0, _BAND, 16):
                run = self.load(self.buffers[self.left], start + k * along + part, 16)
                self.store(band, k * _BAND + part, run)
        with (
            self.otherwise(),
            self.loop("k", 0, steps) as k,
            self.loop("i", 0, rows, self.native) as i,
        ):
            at = start + k * along + i * down
            column = self.load(
                self.buffers[self.left], at, self.native, stride=down, count=rows - i
            )
            self.store(band, k * _BAND + i, column)

    def _block(
        self,
        offsets: Offsets,
        counts: Offsets,
        steps: Expr,
        panels: Buffer | None,
        band: Buffer | None,
        carry: tuple[Buffer, Expr] | None,
    ) -> None:
        height, rows, columns = self.schedule.height, counts[_ROW], counts[_COLUMN]
        with self.loop("top", 0, rows, height) as top:
            here = self.move(offsets, self.strides[_ROW], top)
            left_over = self.let(rows - top, "rows_left")
            # Past the last row, that row is computed again and not stored.
            clamped = [minimum(left_over - 1, r) if r else scalar.index(0) for r in range(height)]
            if band is None:
                down, along = self.strides[_ROW][self.left], self.strides[_DEPTH][self.left]
                left = self.buffers[self.left]
                starts = [self.let(here[self.left] + r * down, "left") for r in clamped]
            else:
                within = self.let(scalar.apply("rem", top, _BAND), "within")
                with self.when(eq(within, 0)):
                    self._stage_left(band, here[self.left], steps, minimum(left_over, _BAND))
                left, along = band, scalar.index(_BAND)
                starts = [within + r for r in range(height)]
            with self.loop("j", 0, columns, self.lanes) as j:
                count = self.let(columns - j, "columns_left")

                def sweep(sums: list[Expr], shift: Size) -> None:
                    with self.loop("k", 0, steps) as k:
                        if panels is None:
                            at = here[self.right] + j + k * self.strides[_DEPTH][self.right]
                            row = self.load(self.buffers[self.right], at, self.lanes, count=count)
                        else:
                            at = j * self.padded_reach + k * self.lanes + shift
                            row = self.load(panels, at, sums[0].lanes)
                        for total, start in zip(sums, starts, strict=True):
                            pair = self.load(left, start + k * along), row
                            known = dict(zip(self.factors, pair, strict=True))
                            inputs = self.evaluate(self.reduction.inputs, Point(()), known)
                            self.accumulate(self.reduction, (total,), inputs, None)

                spill = None if panels is None else self.spill
                sums = tile_sums(self, height, self.lanes, count, spill, sweep)
                point = Point(
                    advance(here, self.strides[_COLUMN], j),
                    self.strides[_COLUMN],
                    self.lanes,
                    count,
                )
                if carry is None:
                    self._write(sums, point, left_over)
                else:
                    self._carry(sums, point, left_over, *carry, top * self.width + j * height)

    def _carry(
        self, sums: list[Expr], point: Point, rows: Expr, partials: Buffer, front: Expr, at: Expr
    ) -> None:
        """Take in what earlier blocks of the depth left, and keep or write the result."""
        at = self.let(at, "tile")
        with self.when(front > 0):
            for r, total in enumerate(sums):
                earlier = self.load(partials, at + r * self.lanes, self.lanes)
                self.assign_all((total,), self.reduction.combiner.combine((total,), (earlier,)))
        with self.when(front + self.reach < self.extents[_DEPTH]):
            for r, total in enumerate(sums):
                self.store(partials, at + r * self.lanes, total)
        with self.otherwise():
            self._write(sums, point, rows)

    def _write(self, sums: list[Expr], point: Point, rows: Expr) -> None:
        def epilogue(r: Expr | int, total: Expr) -> None:
            offsets = advance(point.offsets, self.strides[_ROW], r)
            self.epilogue(point._replace(offsets=offsets), reduction_results(0, (total,)))

        if self.spill is not None and has_epilogue(self.body):
            spill_tile(self, self.spill, sums, self.lanes)
            with self.loop("r", 0, minimum(rows, len(sums))) as row:
                epilogue(row, self.load(self.spill, row * self.lanes, self.lanes))
        else:
            for r, total in enumerate(sums):
                with self.when(rows > r):
                    epilogue(r, total)


def variants(body: Body, target: Target) -> list[Gemm]:
    if not is_tileable(body):
        return []
    stagings = [(False, False), (False, True), (True, True)]
    shapes = product(tile_shapes(target).items(), stagings)
    forms = [(4, 1, False, False), *((h, v, *staging) for (v, h), staging in shapes)]
    orders = [False] if body.reductions[0].contraction else [False, True]
    return [Gemm(*form, plain_steps(body), swapped) for form in forms for swapped in orders]


def schedule(kernel: Kernel, context: ScheduleContext) -> tuple[Gemm, LaunchParams] | None:
    found, target, threads = find_product(kernel), context.target, context.threads
    if found is None:
        return None
    sheets, rows, columns, depth = axes = (tiling.unit_axis(kernel), *found.sheets)[-1], *found[1:4]
    left, right = factors(kernel.body)[:: -1 if found.swapped else 1]
    itemsize, shapes = left.dtype.itemsize, tile_shapes(target)
    native = target.vector_bytes // itemsize
    if 4 * columns.extent <= native < depth.extent and set(depth.strides) <= {0, 1}:
        return None  # Most lanes of a tile would idle, while inner products fill them all.
    in_l1 = depth.extent * columns.extent * itemsize <= 16384
    stage_right = columns.strides[right.attr] != 1 or not in_l1
    vectors = tile_vectors(columns.extent, native, target, stage_right)
    height, lanes = shapes[vectors], vectors * native
    stage_left = stage_right and abs(depth.strides[left.attr]) > 16 and rows.extent >= _BAND
    if rows.extent <= 4 and vectors == 1 and not stage_right:
        height = 4
    reach = tiling.even_block(depth.extent, MAX_DEPTH * 4 // itemsize, native)
    padded = -(-columns.extent // native) * native
    work = prod(axis.extent for axis in kernel.axes) // columns.extent * padded // 4
    batch = prod(axis.extent for axis in kernel.axes) // (
        rows.extent * columns.extent * depth.extent
    )
    widest = max(STAGED_BYTES // (max(reach, 128) * itemsize), lanes)
    sharers = threads if work >= 2 * tiling.TASK_WORK else 1
    block = shared_blocks(rows.extent, columns.extent, batch, (height, lanes), widest, sharers)
    group = tiling.even_block(sheets.extent, tiling.TASK_WORK // max(work // batch, 64))
    sizes, tasks = tiling.launch_sizes(kernel, Tiling(axes, (group, *block, depth.extent)), reach)
    width = -(-block[1] // lanes) * lanes
    lengths = [-(-reach // native) * native * width, reach * _BAND * stage_left]
    lengths.append((block[0] + height) * width * (reach < depth.extent))
    room = scratch_bytes(*(length * itemsize for length in lengths)) * stage_right
    room += scratch_bytes(height * lanes * itemsize) * (has_epilogue(kernel.body) or stage_right)
    steps = context.own_steps(kernel, columns) or plain_steps(kernel.body)
    chosen = Gemm(height, vectors, stage_left, stage_right, steps, found.swapped)
    return chosen, LaunchParams(sizes, tasks, work, room)
