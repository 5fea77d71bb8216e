"""The schedule for attention kernels, which holds the scores of only a strip of rows.

For each strip it runs the GEMM microkernel for the scores, passes over each row, and runs the
microkernel again for the results. The passes are the body's own, so any variant of attention gives
what its separate kernels would. Columns that a causal mask hides from a whole tile are skipped.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import cast

from flowjit.ir import attention, scalar, sizes
from flowjit.ir.attention import Stage, Stages, split_axes, stages_of
from flowjit.ir.dtypes import I64, DType
from flowjit.ir.kernel import Body, Kernel
from flowjit.ir.loop_builder import Size, ceil_div
from flowjit.ir.loops import Buffer, Function
from flowjit.ir.scalar import Expr, index, maximum, minimum, select, splat
from flowjit.lowering.axes import round_up
from flowjit.lowering.body_builder import Offsets, Point, advance, reduction_results
from flowjit.lowering.cpu import tiling
from flowjit.lowering.cpu.gemm.blocking import register_tiles
from flowjit.lowering.cpu.gemm.microkernel import APanel, BPanel, microkernel
from flowjit.lowering.cpu.tiling import TiledBuilder, Tiling
from flowjit.lowering.schedule import LaunchParams
from flowjit.lowering.target import Target

_ROW, _COLUMN, _FEATURES = range(3)
# The columns' operands are packed again for each strip, which this many rows amortise.
_STRIP_ROWS = 132
_BLOCK = 256  # The columns that are packed at once.
# A lane adds this many terms of a row one after another, which bounds the rounding error.
_CHUNK = 4096

# The run-time arguments: the rows of a strip, and the pitches of its scores and of packed lines.
_Sizes = tuple[Size, Size, Size]


def _tile(dtype: DType, target: Target) -> tuple[int, int]:
    nr = 2 * target.lanes(dtype)
    return register_tiles(nr // 2, target)[nr], nr


def _scratch(stages: Stages, mr: int, given: _Sizes) -> dict[str, tuple[DType, Size]]:
    """A tile may overrun the last row or column, so those buffers have `mr` lines to spare."""
    (height, pitch, width), dtype = given, stages.weights[0].dtype
    strips = max(len(stages.scores), len(stages.weights))
    lengths = {f"strip{k}": (height + mr) * pitch for k in range(strips)}
    lengths |= {"rows": (height + mr) * width, "lines": _BLOCK * width, "panels": _BLOCK * width}
    for x in stages.results:
        lengths[f"sums{x.number}"] = ((pitch if x.reduction.over == "row" else height) + mr) * width
    return {name: (dtype, n) for name, n in lengths.items()} | {"ranges": (I64, 2 * (height + mr))}


@dataclass(frozen=True)
class Attention:
    def lower(self, body: Body, target: Target) -> Function:
        return _AttentionBuilder(body, target).build()


class _AttentionBuilder(TiledBuilder):
    def __init__(self, body: Body, target: Target) -> None:
        self.stages = stages_of(body)
        features = [f"feature{k}" for k in range(self.stages.contractions)]
        super().__init__(body, target, ["row", "column", *features])
        self.dtype = self.stages.weights[0].dtype
        self.lanes, (self.mr, self.nr) = target.lanes(self.dtype), _tile(self.dtype, target)
        self.height, self.pitch, self.width = map(self.size, ("height", "pitch", "width"))
        wanted = _scratch(self.stages, self.mr, (self.height, self.pitch, self.width))
        self.memory = {name: self.allocate(name, *x) for name, x in wanted.items()}
        self.columns = self.extents[_COLUMN]

    def build(self) -> Function:
        results = self.stages.results
        over_rows = [x for x in results if x.reduction.over == "row"]
        with self.tasks() as task:
            for stage in over_rows:
                self._clear(stage, self.columns)
            with self.loop("top", 0, task.counts[_ROW], self.height) as top:
                self.corner = self.move(task.offsets, self.strides[_ROW], top)
                self.rows = self.let(minimum(task.counts[_ROW] - top, self.height), "rows")
                self._find_ranges()
                for k, stage in enumerate(self.stages.scores):
                    self._scores(stage, self.memory[f"strip{k}"])
                with self.loop("row", 0, self.rows) as row:
                    strips = self._weights(row)
                for stage in results:
                    multiply = self._over_rows if stage in over_rows else self._over_columns
                    multiply(stage, strips[stage.reduction.inputs[0]])
            for stage in over_rows:
                self._finish(stage, task.offsets, _COLUMN, self.columns)
        return self.function()

    def _find_ranges(self) -> None:
        """The columns that each tile of rows may see, and those that any may. None is empty."""
        visible, ranges = attention.visibility(self.body), self.memory["ranges"]
        self.low, self.high = self.variable(self.columns, "low"), self.variable(index(0), "high")
        with self.loop("i", 0, self.rows, self.mr) as i:
            low, high = self.variable(index(0), "first"), self.variable(self.columns, "stop")
            if visible is not None:
                self.assign(high, 0)
                with self.loop("j", 0, self.columns, self.nr) as j:
                    stop = self.let(minimum(j + self.nr, self.columns), "end")
                    # It is linear, so it holds at a corner of the tile if it holds anywhere.
                    corners = [
                        Point(self._at(x, y)) for x in (i, i + self.mr - 1) for y in (j, stop - 1)
                    ]
                    tests = [self.evaluate([visible], x, {})[0] for x in corners]
                    with self.when(reduce(or_, tests)):
                        self.assign(low, select(high > 0, low, j))
                        self.assign(high, stop)
                self.assign(high, maximum(high, minimum(self.columns, self.nr)))
            for r in range(self.mr):
                self.store(ranges, 2 * (i + r), low)
                self.store(ranges, 2 * (i + r) + 1, high)
            self.assign(self.low, minimum(self.low, low))
            self.assign(self.high, maximum(self.high, high))

    def _feature(self, stage: Stage) -> tuple[Expr, Offsets]:
        return self.extents[_FEATURES + stage.feature], self.strides[_FEATURES + stage.feature]

    def _at(self, row: Size, column: Size) -> Offsets:
        return advance(advance(self.corner, self.strides[_ROW], row), self.strides[_COLUMN], column)

    def _range(self, row: Expr) -> tuple[Expr, Expr]:
        return self.load(self.memory["ranges"], 2 * row), self.load(
            self.memory["ranges"], 2 * row + 1
        )

    def _column_blocks(self) -> Iterator[tuple[Expr, Expr]]:
        """Loops over blocks of the strip's columns, and yields the first and their number."""
        with self.loop("block", self.low, self.high, _BLOCK) as first:
            yield first, self.let(minimum(self.high - first, _BLOCK), "count")

    def _tiles(self, first: Expr, count: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
        """Loops over the tiles of rows that see some of a block, and yields the columns seen."""
        with self.loop("ir", 0, self.rows, self.mr) as ir:
            low, high = self._range(ir)
            low, high = self.let(maximum(low, first)), self.let(minimum(high, first + count))
            with self.when(low < high):
                yield ir, low, high

    def _pack(self, stage: Stage, side: int, axis: int, first: Size, count: Expr) -> Buffer:
        """Evaluates `count` lines of a factor along the feature, and pads them to whole tiles."""
        target, factor = (
            self.memory["rows" if axis == _ROW else "lines"],
            stage.reduction.inputs[side],
        )
        extent, along = self._feature(stage)
        tile = self.mr if axis == _ROW else self.nr
        whole = self.let(extent & -self.lanes, "whole")
        with self.loop("line", 0, ceil_div(count, tile) * tile) as line:
            start = self.move(self.corner, self.strides[axis], first + minimum(line, count - 1))
            to = self.let(line * self.width, "to")
            with self.loop("k", 0, whole, self.lanes) as k:
                (value,) = self.evaluate(
                    [factor], Point(advance(start, along, k), along, self.lanes), {}
                )
                self.store(target, to + k, splat(value, self.lanes))
            with self.loop("k", whole, ceil_div(extent, self.nr) * self.nr, self.lanes) as k:
                self.store(target, to + k, self._zeros(self.lanes))
                with self.when(k < extent):
                    point = Point(advance(start, along, k), along, self.lanes, self.let(extent - k))
                    self.store(
                        target, to + k, splat(self.evaluate([factor], point, {})[0], self.lanes)
                    )
        return target

    def _zeros(self, lanes: int) -> Expr:
        return splat(scalar.const(self.dtype, 0), lanes)

    def _product(
        self,
        stage: Stage,
        a: tuple[Buffer, Expr, Size, Size],
        b: tuple[Buffer, Expr, Size],
        k: Expr,
    ) -> list[Expr]:
        """A tile. `a` has its start and its steps along M and K, and `b` its start and its step."""
        (left, right), (buffer, start, down, step) = stage.reduction.inputs, a
        starts = [self.let(start + r * down, "a_row") for r in range(self.mr)]
        panels = APanel(left, buffer, starts, step, lambda: [(0, 0, k)]), BPanel(right, *b)
        return microkernel(self, stage.reduction, panels, self.nr, index(self.nr), None)

    def _scores(self, stage: Stage, strip: Buffer) -> None:
        lanes, nr, width, panels = self.lanes, self.nr, self.width, self.memory["panels"]
        depth, rows = (
            self._feature(stage)[0],
            self._pack(stage, 0, _ROW, 0, self.rows),
        )
        for first, count in self._column_blocks():
            lines = self._pack(stage, 1, _COLUMN, first, count)
            with (
                self.loop("j", 0, ceil_div(count, nr) * nr, lanes) as j,
                self.loop("k", 0, depth, lanes) as k,
            ):
                to = panels, (j & -nr) * width + (j & (nr - 1)) + k * nr, nr
                self.transpose(to, (lines, j * width + k, width), lanes, lanes, lanes)
            for ir, low, high in self._tiles(first, count):
                with self.loop("jr", low, high, nr) as jr:
                    a, b = (rows, ir * width, width, 1), (panels, (jr - first) * width, nr)
                    for r, total in enumerate(self._product(stage, a, b, depth)):
                        self.store(strip, (ir + r) * self.pitch + jr, total)

    def _weights(self, row: Expr) -> dict[Expr, Buffer]:
        """Makes the passes over a row. Returns the strip that holds each of the weights."""
        stages, known = self.stages, dict[Expr, Expr]()
        held = {x.result: self.memory[f"strip{k}"] for k, x in enumerate(stages.scores)}
        (low, high), at = self._range(row), self.let(row * self.pitch, "at")
        wide = self.lanes * (1 if len(self.body.nodes) > 100 else 4)

        def vectors(first: Expr, stop: Expr) -> Iterator[tuple[Expr, Point, dict[Expr, Expr]]]:
            start = self.move(self._at(row, 0), self.strides[_COLUMN], first)
            for i, point in self.vectors(start, self.let(stop - first), (wide, self.lanes)):
                place = self.let(at + first + i, "place")
                yield (
                    place,
                    point,
                    known | {x: self.load(y, place, point.lanes) for x, y in held.items()},
                )

        for k, (number, reduction, _) in enumerate(stages.statistics):
            later = [x for y in stages.statistics[k + 1 :] for x in y.reduction.inputs]
            kept = _values_to_keep(held, reduction.inputs, [*later, *stages.weights])
            combiner = reduction.combiner
            total = self.start(combiner, self.lanes)
            with self.loop("chunk", low, high, _CHUNK) as chunk:
                main = self.start(combiner, wide)
                for place, point, given in vectors(chunk, minimum(chunk + _CHUNK, high)):
                    given |= zip(kept, self.evaluate(kept, point, given), strict=True)
                    for x in (x for x in kept if x not in held):
                        self.store(kept[x], place, splat(given[x], point.lanes))
                    into = main if point.count is None else total
                    self.accumulate(reduction, into, point, given, masked=True)
                main = self.reduce_lanes(combiner, main, self.lanes)
                self.assign_all(total, self.combine(combiner, total, main))
            known |= reduction_results(number, self.reduce_lanes(combiner, total, 1))
            held = kept
        strips = {x: self.memory[f"strip{k}"] for k, x in enumerate(stages.weights)}
        for place, point, given in vectors(low, high):
            for strip, value in zip(
                strips.values(), self.evaluate(strips, point, given), strict=True
            ):
                self.store(strip, place, splat(value, point.lanes))
        # A sum over the rows reads the columns that any of them sees.
        for x in (y.reduction.inputs[0] for y in stages.results if y.reduction.over == "row"):
            for first, stop in (self.low, low), (high, self.high):
                with self.loop("i", first, stop, self.lanes) as i:
                    self.store(strips[x], at + i, self._zeros(self.lanes))
        return strips

    def _clear(self, stage: Stage, lines: Expr) -> None:
        with self.loop("i", 0, (lines + self.mr) * self.width, self.nr) as i:
            self.store(self.memory[f"sums{stage.number}"], i, self._zeros(self.nr))

    def _accumulate(
        self,
        stage: Stage,
        line: Expr,
        a: tuple[Buffer, Expr, Size, Size],
        b: Buffer,
        first: Size,
        k: Expr,
    ) -> None:
        """Adds to `mr` lines of a result. `first` is the first line of `b` to use."""
        sums = self.memory[f"sums{stage.number}"]
        with self.loop("jr", 0, self._feature(stage)[0], self.nr) as jr:
            tile = self._product(stage, a, (b, first * self.width + jr, self.width), k)
            for r, total in enumerate(tile):
                at = self.let((line + r) * self.width + jr)
                self.store(sums, at, self.load(sums, at, self.nr) + total)

    def _over_columns(self, stage: Stage, strip: Buffer) -> None:
        self._clear(stage, self.rows)
        for first, count in self._column_blocks():
            lines = self._pack(stage, 1, _COLUMN, first, count)
            for ir, low, high in self._tiles(first, count):
                a = strip, ir * self.pitch + low, self.pitch, 1
                self._accumulate(stage, ir, a, lines, low - first, self.let(high - low))
        self._finish(stage, self.corner, _ROW, self.rows)

    def _over_rows(self, stage: Stage, strip: Buffer) -> None:
        lines = self._pack(stage, 1, _ROW, 0, self.rows)
        with self.loop("column", self.low, self.high, self.mr) as column:
            # The last tile overruns the columns that are seen, and must add nothing to those.
            with self.when(column + self.mr > self.high), self.loop("row", 0, self.rows) as row:
                self.store(strip, row * self.pitch + self.high, self._zeros(8))
            self._accumulate(stage, column, (strip, column, 1, self.pitch), lines, 0, self.rows)

    def _finish(self, stage: Stage, corner: Offsets, axis: int, lines: Expr) -> None:
        extent, along = self._feature(stage)
        stores = self.stages.stores[self.stages.results.index(stage)]
        with self.loop("line", 0, lines) as line, self.loop("k", 0, extent, self.lanes) as k:
            at = advance(advance(corner, self.strides[axis], line), along, k)
            point = Point(at, along, self.lanes, self.let(extent - k, "left"))
            total = self.load(self.memory[f"sums{stage.number}"], line * self.width + k, self.lanes)
            self.run_stores(stores, point, {stage.result: total})


def _values_to_keep(
    held: dict[Expr, Buffer], computed: tuple[Expr, ...], later: list[Expr]
) -> dict[Expr, Buffer]:
    """For each strip, the last value of a pass through which alone later passes use the strip."""

    def reached(roots: list[Expr], leaves: set[Expr]) -> list[Expr]:
        return scalar.postorder(roots, lambda x: () if x in leaves else x.args)

    def stands_for(x: Expr, old: Expr) -> bool:
        is_own = held.keys() & reached([x], {*held}) == {old}
        return is_own and x.dtype is old.dtype and old not in reached(later, {*held, x})

    values = reached([*computed], {*held})[::-1]
    return {next((x for x in values if stands_for(x, old)), old): y for old, y in held.items()}


def schedule(kernel: Kernel, target: Target) -> tuple[Attention, LaunchParams]:
    stages, (_, row, column, features) = stages_of(kernel.body), split_axes(kernel)
    mr, nr = _tile(stages.weights[0].dtype, target)

    def pitch(length: int) -> int:
        """An odd number of tiles, so that the lines spread over the cache's sets."""
        return round_up(length, 2 * nr) + nr

    height = tiling.even_block(row.extent, _STRIP_ROWS, mr)
    given = height, pitch(column.extent + 8), pitch(sizes.maximum(*(x.extent for x in features)))
    # The strips of one batch element add to the same sums over its rows.
    is_whole = any(x.reduction.over == "row" for x in stages.results)
    blocks = row.extent if is_whole else height, *(x.extent for x in (column, *features))
    tiles, work = Tiling((row, column, *features), blocks), attention.multiply_adds(kernel) // 4
    scratch = cast(Iterable[tuple[DType, int]], _scratch(stages, mr, given).values())
    return Attention(), tiling.launch_params(kernel, tiles, given, work, scratch)
