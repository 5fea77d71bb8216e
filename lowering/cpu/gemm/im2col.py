"""The register-tiled schedule for contractions whose columns or depth are several axes each.

A convolution is one. The axes of each kind are folded into one index. Staging undoes that for a
block of the right operand at a time, so the whole unfolded operand never exists.
"""

from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import NamedTuple

from flowjit.ir import affine, scalar
from flowjit.ir.kernel import Axis, Body, Kernel, operands_read
from flowjit.ir.loop_builder import Size, ceil_div, round_down
from flowjit.ir.loops import Buffer, Function
from flowjit.ir.scalar import Expr, eq, index, maximum, minimum
from flowjit.lowering.body_builder import Offsets, Point, Steps, advance, reduction_results
from flowjit.lowering.contraction import factors, is_tiled_contraction
from flowjit.lowering.cpu import tiling
from flowjit.lowering.cpu.gemm import microkernel
from flowjit.lowering.cpu.tiling import Task, TiledBuilder, Tiling
from flowjit.lowering.schedule import LaunchParams, ScheduleContext, scratch_bytes
from flowjit.lowering.target import Target

_ROW, _COLUMN, _DEPTH = range(3)
_FOLDED = 3  # The most axes in one index.
# The run-time arguments that describe a folded index of one operand.
_FOLD_SIZES = ("run", "step", "middle_count", "middle_step", "outer_step")
_FOLDS = ("left_depth", "right_depth", "right_column")
_ENTRY = 3  # In a table of pieces: the place in the block, the offset and the length.
# With fewer, staging the right operand would cost more than the arithmetic.
_LEAST_ROWS = 2


@dataclass(frozen=True)
class ImplicitGemm:
    """As `Gemm`. If `mirrored`, the right operand is read along the depth, and then transposed."""

    height: int
    vectors: int
    mirrored: bool
    steps: Steps  # Along the columns, for the tiles that are written whole.

    def lower(self, body: Body, target: Target) -> Function:
        return _WindowBuilder(self, body, target).build()


class _Fold(NamedTuple):
    """An operand's offsets along a folded index: runs of equal steps, in two levels."""

    run: Expr
    step: Expr
    middle_count: Expr
    middle_step: Expr
    outer_step: Expr

    def start_of(self, run: Expr) -> Expr:
        outer = scalar.apply("quot", run, self.middle_count)
        return outer * self.outer_step + (run - outer * self.middle_count) * self.middle_step


class _Table(NamedTuple):
    entries: Buffer
    end: Expr
    farthest: Expr  # The greatest offset in it.


class _WindowBuilder(TiledBuilder):
    def __init__(self, schedule: ImplicitGemm, body: Body, target: Target) -> None:
        jumps = [f"jump{k}" for k in range(len(body.operands))]
        folds = [f"{fold}_{size}" for fold in _FOLDS for size in _FOLD_SIZES]
        extra = ["reach", "last_offset", "output_run", *folds, *jumps]
        super().__init__(body, target, ["row", "column", "depth"], extra)
        self.reach, self.last_offset, self.output_run, *rest = self.extra
        size = len(_FOLD_SIZES)
        self.left_depth, self.right_depth, self.right_column = (
            _Fold(*rest[k * size : (k + 1) * size]) for k in range(len(_FOLDS))
        )
        self.jumps = tuple(rest[len(folds) :])
        self.schedule, (self.reduction,), self.factors = schedule, body.reductions, factors(body)
        self.left, self.right = (factor.attr for factor in self.factors)
        self.dtype = self.factors[0].dtype
        self.native = target.vector_bytes // self.dtype.itemsize
        self.lanes = self.native * schedule.vectors
        # Whole vectors are stored, so each line and panel has room for one to run over its end.
        self.pitch = self.let(
            ceil_div(self.reach, self.native) * self.native + self.native, "pitch"
        )
        self.width = self.let(ceil_div(self.blocks[_COLUMN], self.lanes) * self.lanes, "width")

    def build(self) -> Function:
        height, depth, longest = self.schedule.height, self.extents[_DEPTH], self.pitch + self.width
        self.panels = self.allocate("panels", self.dtype, self.pitch * self.width)
        self.lines = self.allocate("lines", self.dtype, self.pitch * self.native)
        self.spill = self.allocate("tile", self.dtype, (height + 1) * self.lanes)
        rows = scalar.select(self.reach < depth, self.blocks[_ROW] + height, 0)
        self.partials = self.allocate("partials", self.dtype, rows * self.width)
        tables = [self.allocate(name, depth.dtype, _ENTRY * longest) for name in ("pieces", "runs")]
        with self.tasks() as task:
            first, columns = task.firsts[_COLUMN], task.counts[_COLUMN]
            if not self.schedule.mirrored:
                pieces = self._pieces(tables[0], self.right_column, first, columns, self.lanes)
            with self.loop("front", 0, depth, self.reach) as front:
                steps = self.let(minimum(self.reach, depth - front), "steps")
                if self.schedule.mirrored:
                    pieces = self._pieces(tables[0], self.right_depth, front, steps, 0)
                    self._stage_mirrored(task, pieces, steps)
                else:
                    self._stage(task, pieces, front, steps)
                self._block(task, self._pieces(tables[1], self.left_depth, front, steps), front)
        return self.function()

    def _pieces(
        self, entries: Buffer, fold: _Fold, first: Expr, count: Expr, panel: int | None = None
    ) -> _Table:
        """Cuts a range of the index into dense runs; or with a `panel`, even 0, into vectors."""
        end, farthest = self.variable(index(0), "entries"), self.variable(index(0), "farthest")

        def add(place: Expr, offset: Expr, length: Expr) -> None:
            if panel:
                place = round_down(place, panel) * self.pitch + (place & (panel - 1))
            for k, value in enumerate((place, offset, length)):
                self.store(entries, end + k, value)
            self.assign(farthest, maximum(farthest, offset))
            self.assign(end, end + _ENTRY)

        runs = scalar.apply("quot", first, fold.run), ceil_div(first + count, fold.run)
        with self.loop("run", *runs) as run:
            begins = self.let(run * fold.run - first, "begins")
            origin = self.let(fold.start_of(run) - begins * fold.step, "origin")
            low, high = self.let(maximum(begins, 0)), self.let(minimum(begins + fold.run, count))
            if panel is None:
                longest = self.let(scalar.select(eq(fold.step, 1), count, 1), "longest")
                with self.loop("place", low, high, longest) as place:
                    add(place, origin + place * fold.step, minimum(high - place, longest))
            else:
                cut = panel or 2**40
                with self.loop("edge", round_down(low, cut), high, cut) as edge:
                    stop = self.let(minimum(edge + cut, high), "stop")
                    with self.loop("place", maximum(edge, low), stop, self.native) as place:
                        add(place, origin + place * fold.step, stop - place)
        if panel:  # The columns past the last are computed too, so they must hold numbers.
            with self.loop("place", count, ceil_div(count, panel) * panel, self.native) as place:
                add(place, self.load(entries, 1), index(0))
        return _Table(entries, end, farthest)

    def _copy(self, target: Buffer, to: Expr, start: Expr, pieces: _Table, step: Expr) -> None:
        """Each piece overwrites what the one before it stored beyond its length."""
        to, start = self.let(to, "to"), self.let(start, "start")

        def each(stride: Expr | int, whole: bool) -> None:
            with self.loop("piece", 0, pieces.end, _ENTRY) as piece:
                at = start + self.load(pieces.entries, piece + 1)
                count = None if whole else self.load(pieces.entries, piece + 2)
                run = self.load(
                    self.buffers[self.right], at, self.native, stride=stride, count=count
                )
                self.store(target, to + self.load(pieces.entries, piece), run)

        inside = self.let(start + pieces.farthest + 2 * self.native <= self.last_offset, "inside")
        with self.when(inside & eq(step, 1)):
            each(1, whole=True)
        with self.otherwise():
            with self.when(inside & eq(step, 2)):
                each(2, whole=True)
            with self.otherwise():
                each(step, whole=False)

    def _offset(self, fold: _Fold, at: Expr) -> Expr:
        run = self.let(scalar.apply("quot", at, fold.run), "run")
        return fold.start_of(run) + (at - run * fold.run) * fold.step

    def _stage(self, task: Task, pieces: _Table, front: Expr, steps: Expr) -> None:
        with self.loop("k", 0, steps) as k:
            start = task.offsets[self.right] + self._offset(self.right_depth, front + k)
            self._copy(self.panels, k * self.lanes, start, pieces, self.right_column.step)

    def _stage_mirrored(self, task: Task, pieces: _Table, steps: Expr) -> None:
        columns, lanes, native = task.counts[_COLUMN], self.lanes, self.native
        with self.loop("j", 0, ceil_div(columns, lanes) * lanes, native) as j:
            with self.loop("line", 0, native) as line:
                column = self.let(task.firsts[_COLUMN] + minimum(j + line, columns - 1), "column")
                start = task.offsets[self.right] + self._offset(self.right_column, column)
                self._copy(self.lines, line * self.pitch, start, pieces, self.right_depth.step)
            panel = self.let(round_down(j, lanes) * self.pitch + (j & (lanes - 1)), "panel")
            with self.loop("k", 0, steps, native) as k:
                sides = (self.panels, panel + k * lanes, lanes), (self.lines, k, self.pitch)
                self.transpose(*sides, native, native, native)

    def _block(self, task: Task, runs: _Table, front: Expr) -> None:
        height, lanes = self.schedule.height, self.lanes
        rows, columns, down = task.counts[_ROW], task.counts[_COLUMN], self.strides[_ROW][self.left]
        with self.loop("top", 0, rows, height) as top:
            here = self.move(task.offsets, self.strides[_ROW], top)
            left_over = self.let(minimum(rows - top, height), "rows_left")
            # Past the last row, that row is computed again and not stored.
            starts = [
                self.let(here[self.left] + minimum(left_over - 1, r) * down, "left")
                for r in range(height)
            ]
            with self.loop("j", 0, columns, lanes) as j:
                sweep = partial(self._sweep, runs, starts, j)
                sums = microkernel.tile_sums(self, height, lanes, columns - j, self.spill, sweep)
                tile = self.let(top * self.width + j * height, "tile")
                with self.when(front > 0):
                    for r, total in enumerate(sums):
                        self.assign(
                            total, total + self.load(self.partials, tile + r * lanes, lanes)
                        )
                with self.when(front + self.reach < self.extents[_DEPTH]):
                    for r, total in enumerate(sums):
                        self.store(self.partials, tile + r * lanes, total)
                with self.otherwise():
                    first = self.let(task.firsts[_COLUMN] + j, "first")
                    stop = self.let(first + minimum(columns - j, lanes), "stop")
                    self._deliver(sums, here, left_over, first, stop)

    def _sweep(
        self, runs: _Table, starts: list[Expr], j: Expr, sums: list[Expr], shift: Size
    ) -> None:
        with self.loop("run", 0, runs.end, _ENTRY) as run:
            place, offset, length = (self.load(runs.entries, run + k) for k in range(_ENTRY))
            panel = self.let(j * self.pitch + place * self.lanes + shift, "panel")
            with self.loop("k", 0, length) as k:
                row = self.load(self.panels, panel + k * self.lanes, sums[0].lanes)
                along = self.let(offset + k, "along")
                for total, start in zip(sums, starts, strict=True):
                    factor = self.load(self.buffers[self.left], start + along)
                    self.accumulate(self.reduction, (total,), (factor, row), None)

    def _deliver(
        self, sums: list[Expr], here: Offsets, rows: Expr, first: Expr, stop: Expr
    ) -> None:
        run = self.let(scalar.apply("quot", first, self.output_run), "first_run")
        whole = first + self.lanes <= minimum(stop, (run + 1) * self.output_run)
        for step, stride in zip(self.schedule.steps, self.strides[_DEPTH], strict=True):
            whole = whole if step is None else whole & eq(stride, step)
        with self.when(whole & eq(rows, len(sums))):
            self._write_whole(sums, self._in_output(here, run, first))
        with self.otherwise():
            microkernel.spill_tile(self, self.spill, sums, self.lanes)
            self._write(here, rows, run, first, stop)

    def _write_whole(self, sums: list[Expr], corner: Offsets) -> None:
        pairs = zip(self.schedule.steps, self.strides[_DEPTH], strict=True)
        steps = tuple(free if step is None else index(step) for step, free in pairs)

        def epilogue(r: Expr | int, total: Expr) -> None:
            point = Point(advance(corner, self.strides[_ROW], r), steps, self.lanes)
            self.epilogue(point, reduction_results(0, (total,)))

        if microkernel.has_epilogue(self.body):
            microkernel.spill_tile(self, self.spill, sums, self.lanes)
            with self.loop("r", 0, len(sums)) as row:
                epilogue(row, self.load(self.spill, row * self.lanes, self.lanes))
        else:
            for r, total in enumerate(sums):
                epilogue(r, total)

    def _in_output(self, corner: Offsets, run: Expr, column: Expr) -> Offsets:
        within = column - run * self.output_run
        return self.move(advance(corner, self.jumps, run), self.strides[_DEPTH], within)

    def _write(self, corner: Offsets, rows: Expr, first_run: Expr, first: Expr, stop: Expr) -> None:
        """A tile may lie in several runs of the output."""
        length, steps = self.output_run, self.strides[_DEPTH]
        run = self.variable(first_run, "run")
        with self.loop("edge", first_run * length, stop, length) as edge:
            low = self.let(maximum(first, edge), "low")
            kept = self.let(minimum(stop, edge + length) - low, "kept")
            start = self._in_output(corner, run, low)
            self.assign(run, run + 1)
            with self.loop("r", 0, rows) as r, self.loop("i", 0, kept, self.native) as i:
                total = self.load(self.spill, r * self.lanes + low - first + i, self.native)
                offsets = advance(advance(start, self.strides[_ROW], r), steps, i)
                point = Point(offsets, steps, self.native, self.let(kept - i, "left"))
                self.epilogue(point, reduction_results(0, (total,)))


def _late_operands(body: Body) -> list[int]:
    return sorted(operands_read(*body.final_expressions()) | {x.operand for x in body.stores})


def variants(body: Body, target: Target) -> list[ImplicitGemm]:
    shapes = microkernel.tile_shapes(target).items() if is_tiled_contraction(body) else ()
    return [
        ImplicitGemm(h, v, mirrored, microkernel.plain_steps(body))
        for v, h in shapes
        for mirrored in (False, True)
    ]


def _merged(axes: list[Axis], operands: list[int]) -> list[Axis]:
    """Innermost first, with those joined that act as one for these operands."""
    merged = axes[-1:]
    for axis in reversed(axes[:-1]):
        inner = merged[-1]
        if all(axis.strides[k] == inner.strides[k] * inner.extent for k in operands):
            merged[-1] = inner._replace(extent=inner.extent * axis.extent)
        else:
            merged.append(axis)
    return merged


def _fold(axes: list[Axis], operand: int) -> tuple[int, ...]:
    levels = [(axis.extent, axis.strides[operand]) for axis in _merged(axes, [operand])]
    inner, middle, outer = [*levels, (1, 0), (1, 0)][:_FOLDED]
    return *inner, *middle, outer[1]


def schedule(kernel: Kernel, context: ScheduleContext) -> tuple[ImplicitGemm, LaunchParams] | None:
    if not is_tiled_contraction(kernel.body):
        return None
    (left, right), unit = (x.attr for x in factors(kernel.body)), tiling.unit_axis(kernel)
    late = _late_operands(kernel.body)
    parallel = [axis for axis in kernel.axes if not axis.reduced]
    depth = sorted((x for x in kernel.axes if x.reduced), key=lambda x: -abs(x.strides[left]))
    columns = [axis for axis in parallel if not axis.strides[left]][-_FOLDED:]
    candidates = [axis for axis in parallel if axis.strides[left] and not axis.strides[right]]
    rows = max(candidates, key=lambda axis: axis.extent, default=unit)
    deep = prod(axis.extent for axis in depth)
    if not columns or columns[-1] is not parallel[-1] or rows.extent < _LEAST_ROWS:
        return None
    if not deep or not 0 < len(depth) <= _FOLDED or {left, right} & set(late):
        return None
    while len(_merged(columns, late)) > 2:
        columns = columns[1:]
    if len(depth) == 1 and (len(columns) == 1 or abs(depth[0].strides[left]) > 1):
        return None  # `Gemm` suits it.
    run, jump = [*_merged(columns, late), unit][:2]
    folds = _fold(depth, left), _fold(depth, right), _fold(columns, right)
    wide, itemsize = prod(axis.extent for axis in columns), factors(kernel.body)[0].dtype.itemsize
    native = context.target.vector_bytes // itemsize
    vectors = microkernel.tile_vectors(wide, native, context.target)
    height, lanes = microkernel.tile_shapes(context.target)[vectors], vectors * native
    mirrored = _elements_per_load(folds[1], native) > 2 * _elements_per_load(folds[2], native)
    outer = [x for x in parallel if x is not rows and not any(x is y for y in columns)]
    batch = prod(axis.extent for axis in outer)
    work = batch * rows.extent * deep * -(-wide // native) * native // 4
    reach = tiling.even_block(deep, microkernel.MAX_DEPTH * 4 // itemsize, native)
    widest = max(microkernel.STAGED_BYTES // (max(reach, 128) * itemsize), lanes)
    sharers = context.threads if work >= 2 * tiling.TASK_WORK else 1
    block = microkernel.shared_blocks(rows.extent, wide, batch, (height, lanes), widest, sharers)
    # Tasks do not move along the depth, so its strides are free to carry those within a run.
    axes = rows, Axis(wide, False, unit.strides), Axis(deep, True, run.strides)
    span = affine.span(*zip(*((x.extent, x.strides[right]) for x in kernel.axes), strict=True))
    extra = reach, kernel.accesses[right].offset + span[-1], run.extent, *sum(folds, ())
    sizes, tasks = tiling.launch_sizes(
        replace(kernel, axes=(*outer, *axes)), Tiling(axes, (*block, deep)), *extra, *jump.strides
    )
    pitch, width = -(-reach // native) * native + native, -(-block[1] // lanes) * lanes
    lengths = [pitch * width, pitch * native, (height + 1) * lanes]
    lengths.append((block[0] + height) * width * (reach < deep))
    tables = [8 * _ENTRY * (pitch + width)] * 2
    room = scratch_bytes(*(length * itemsize for length in lengths), *tables)
    steps = context.own_steps(kernel, run) or microkernel.plain_steps(kernel.body)
    steps = tuple(step if k in late else None for k, step in enumerate(steps))
    return ImplicitGemm(height, vectors, mirrored, steps), LaunchParams(sizes, tasks, work, room)


def _elements_per_load(fold: tuple[int, ...], native: int) -> int:
    run, step = fold[:2]
    return min(run, native) if step in (1, 2) else 1
