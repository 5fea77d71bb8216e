"""The schedule for attention kernels, which holds the scores of one strip of rows and columns.

For each strip it runs the GEMM microkernel for the scores, passes over each row, and runs the
microkernel again for the results. A softmax is computed online (Milakov and Gimelshein, 2018). With
any other statistics a strip has whole rows, and the passes are the body's own. Columns that a
causal mask hides from a whole tile are skipped.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from math import inf
from operator import or_
from typing import NamedTuple, cast

from flowjit.ir import attention, scalar, sizes
from flowjit.ir.attention import Stage, Stages, split_axes, stages_of
from flowjit.ir.combiners import State
from flowjit.ir.dtypes import I64, DType
from flowjit.ir.kernel import Body, Kernel
from flowjit.ir.loop_builder import Size, ceil_div
from flowjit.ir.loops import Buffer, Function
from flowjit.ir.scalar import Expr, index, maximum, minimum, ne, select, splat
from flowjit.lowering.axes import round_up
from flowjit.lowering.body_builder import Known, Offsets, Point, advance, reduction_results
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

_STRIP_BYTES = 288 * 1024  # Of all the strips, which should stay in L2 beside the packed lines.


class _Sizes(NamedTuple):
    """The run-time arguments."""

    height: Size  # The rows of a strip.
    span: Size  # Its columns.
    pitch: Size  # Of its rows.
    width: Size  # The pitch of packed lines.


def _tile(dtype: DType, target: Target) -> tuple[int, int]:
    nr = 2 * target.lanes(dtype)
    return register_tiles(nr // 2, target)[nr], nr


def _strips(stages: Stages) -> int:
    return max(len(stages.scores), len(stages.weights))


def _scratch(
    stages: Stages, mr: int, columns: Size, given: _Sizes
) -> dict[str, tuple[DType, Size]]:
    """A tile may overrun the last row or column, so those buffers have `mr` lines to spare."""
    rows, width, dtype = given.height + mr, given.width, stages.weights[0].dtype
    lengths = {f"strip{k}": rows * given.pitch for k in range(_strips(stages))}
    lengths |= {"lines": _BLOCK * width, "panels": _BLOCK * width, "running": 2 * rows}
    lengths |= {f"rows{x.number}": rows * width for x, _ in _row_factors(stages)}
    for x in stages.results:
        lengths[f"sums{x.number}"] = (columns + mr if x.reduction.over == "row" else rows) * width
    return {name: (dtype, n) for name, n in lengths.items()} | {"ranges": (I64, 2 * rows)}


def _row_factors(stages: Stages) -> list[tuple[Stage, int]]:
    """The contractions that have a factor with a line for each row, and which factor that is."""
    over_rows = [(x, 1) for x in stages.results if x.reduction.over == "row"]
    return [*((x, 0) for x in stages.scores), *over_rows]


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
        self.height, self.span, self.pitch, self.width = given = _Sizes(
            *map(self.size, _Sizes._fields)
        )
        self.columns, self.softmax = self.extents[_COLUMN], attention.find_softmax(body)
        wanted = _scratch(self.stages, self.mr, self.columns, given)
        self.memory = {name: self.allocate(name, *x) for name, x in wanted.items()}
        self.wide = self.lanes * (1 if len(body.nodes) > 100 else 4)
        self.strips = {x: self.memory[f"strip{k}"] for k, x in enumerate(self.stages.weights)}
        self.scores = {x.result: self.memory[f"strip{k}"] for k, x in enumerate(self.stages.scores)}

    def build(self) -> Function:
        over_rows = [x for x in self.stages.results if x.reduction.over == "row"]
        over_columns = [x for x in self.stages.results if x not in over_rows]
        with self.tasks() as task:
            for stage in over_rows:
                self._clear(stage, self.columns)
            with self.loop("top", 0, task.counts[_ROW], self.height) as top:
                self.corner = self.move(task.offsets, self.strides[_ROW], top)
                self.rows = self.let(minimum(task.counts[_ROW] - top, self.height), "rows")
                self._find_ranges()
                for stage, side in _row_factors(self.stages):
                    self._pack(stage, side, _ROW, 0, self.rows)
                for stage in over_columns:
                    self._clear(stage, self.rows)
                self._start_softmax()
                with self.loop("left", self.low, self.high, self.span) as self.left:
                    self.right = self.let(minimum(self.left + self.span, self.high), "right")
                    self._strip()
                for stage in over_columns:
                    self._finish(stage, self.corner, _ROW, self.rows)
                self._finish_softmax()
            for stage in over_rows:
                self._finish(stage, task.offsets, _COLUMN, self.columns)
        return self.function()

    def _strip(self) -> None:
        for stage in self.stages.scores:
            self._scores(stage, self.scores[stage.result])
        with self.loop("row", 0, self.rows) as row:
            low, high = self._range(row, self.left, self.right)
            with self.when(low < high):
                (self._online_weights if self.softmax else self._weights)(row, low, high)
            self._zero_hidden(row, low, high)
        for stage in self.stages.results:
            multiply = self._over_rows if stage.reduction.over == "row" else self._over_columns
            multiply(stage, self.strips[stage.reduction.inputs[0]])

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

    def _range(self, row: Expr, first: Expr, stop: Expr) -> tuple[Expr, Expr]:
        """Which of these columns a row may see."""
        low, high = (self.load(self.memory["ranges"], 2 * row + k) for k in range(2))
        low = self.let(minimum(maximum(low, first), stop), "low")
        return low, self.let(maximum(minimum(high, stop), low), "high")

    def _place(self, row: Size, column: Expr) -> Expr:
        return row * self.pitch + (column - self.left)

    def _column_blocks(self) -> Iterator[tuple[Expr, Expr]]:
        """Loops over blocks of the strip's columns, and yields the first and their number."""
        with self.loop("block", self.left, self.right, _BLOCK) as first:
            yield first, self.let(minimum(self.right - first, _BLOCK), "count")

    def _tiles(self, first: Expr, count: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
        """Loops over the tiles of rows that see some of a block, and yields the columns seen."""
        with self.loop("ir", 0, self.rows, self.mr) as ir:
            low, high = self._range(ir, first, first + count)
            with self.when(low < high):
                yield ir, low, high

    def _pack(self, stage: Stage, side: int, axis: int, first: Size, count: Expr) -> Buffer:
        """Evaluates `count` lines of a factor along the feature, and pads them to whole tiles."""
        target = self.memory[f"rows{stage.number}" if axis == _ROW else "lines"]
        factor = stage.reduction.inputs[side]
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
        depth, rows = self._feature(stage)[0], self.memory[f"rows{stage.number}"]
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
                        self.store(strip, self._place(ir + r, jr), total)

    def _vectors(
        self, row: Expr, first: Expr, stop: Expr, held: dict[Expr, Buffer]
    ) -> Iterator[tuple[Expr, Point, dict[Expr, Expr]]]:
        """Loops over part of a row. Yields each place in the strips, and what is `held` there."""
        start = self.move(self._at(row, 0), self.strides[_COLUMN], first)
        at = self.let(self._place(row, first), "at")
        for i, point in self.vectors(start, self.let(stop - first), (self.wide, self.lanes)):
            place = self.let(at + i, "place")
            yield place, point, {x: self.load(y, place, point.lanes) for x, y in held.items()}

    def _pass(
        self,
        stage: Stage,
        part: tuple[Expr, Expr, Expr],
        known: Known,
        held: dict[Expr, Buffer],
        written: dict[Expr, Buffer],
    ) -> State:
        """Reduces part of a row, given as the row and its columns, and stores values on the way."""
        (row, low, high), combiner = part, stage.reduction.combiner
        total = self.start(combiner, self.lanes)
        with self.loop("chunk", low, high, _CHUNK) as chunk:
            main = self.start(combiner, self.wide)
            for place, point, given in self._vectors(
                row, chunk, minimum(chunk + _CHUNK, high), held
            ):
                given |= known
                roots = [*written, *stage.reduction.inputs]
                given |= zip(roots, self.evaluate(roots, point, given), strict=True)
                for x in (x for x in written if held.get(x) is not written[x]):
                    self.store(written[x], place, splat(given[x], point.lanes))
                into = main if point.count is None else total
                self.accumulate(stage.reduction, into, point, given, masked=True)
            main = self.reduce_lanes(combiner, main, self.lanes)
            self.assign_all(total, self.combine(combiner, total, main))
        return self.reduce_lanes(combiner, total, 1)

    def _weights(self, row: Expr, low: Expr, high: Expr) -> None:
        stages, known, held = self.stages, dict[Expr, Expr](), self.scores
        for k, stage in enumerate(stages.statistics):
            later = [x for y in stages.statistics[k + 1 :] for x in y.reduction.inputs]
            kept = _values_to_keep(held, stage.reduction.inputs, [*later, *stages.weights])
            found = self._pass(stage, (row, low, high), known, held, kept)
            known, held = known | reduction_results(stage.number, found), kept
        for place, point, given in self._vectors(row, low, high, held):
            values = self.evaluate(self.strips, point, known | given)
            for strip, value in zip(self.strips.values(), values, strict=True):
                self.store(strip, place, splat(value, point.lanes))
        self.run_stores(stages.row_stores, Point(self._at(row, 0)), known)

    def _start_softmax(self) -> None:
        if self.softmax:
            with self.loop("row", 0, self.rows) as row:
                for k, stage in enumerate(self.stages.statistics):
                    self.store(
                        self.memory["running"], 2 * row + k, *stage.reduction.combiner.identity
                    )

    def _running(self, row: Expr) -> dict[Expr, Expr]:
        """A row's maximum so far, and the sum of its powers."""
        statistics = enumerate(self.stages.statistics)
        return {x.result: self.load(self.memory["running"], 2 * row + k) for k, x in statistics}

    def _online_weights(self, row: Expr, low: Expr, high: Expr) -> None:
        """The weights are not normalised. A new maximum scales down what has been summed."""
        softmax = self.softmax
        assert softmax is not None
        (first, second), part = self.stages.statistics, (row, low, high)
        weights = {softmax.weights[x]: strip for x, strip in self.strips.items()}
        later = [softmax.power, *weights]
        kept = _values_to_keep(self.scores, (softmax.x,), later)
        old, total = self._running(row).values()
        found = self._pass(first, part, {}, self.scores, kept)
        (greatest,) = self.combine(first.reduction.combiner, (old,), found)
        (shift,) = self.compute([attention.finite_shift(greatest)])
        (added,) = self._pass(second, part, {softmax.greatest: shift}, kept, weights)
        total = self.variable(total, "total")
        with self.when(ne(greatest, old) & (old > -inf)):
            (scale,) = self.compute([scalar.apply("exp", old - shift)])
            self.assign(total, total * scale)
            for stage in self.stages.results:
                sums = self.memory[f"sums{stage.number}"]
                with self.loop("k", 0, self._feature(stage)[0], self.lanes) as k:
                    at = self.let(row * self.width + k)
                    self.store(sums, at, self.load(sums, at, self.lanes) * scale)
        self.store(self.memory["running"], 2 * row, greatest)
        self.store(self.memory["running"], 2 * row + 1, total + added)

    def _finish_softmax(self) -> None:
        if self.softmax and self.stages.row_stores:
            with self.loop("row", 0, self.rows) as row:
                self.run_stores(self.stages.row_stores, Point(self._at(row, 0)), self._running(row))

    def _zero_hidden(self, row: Expr, low: Expr, high: Expr) -> None:
        """A sum over the rows reads the columns that any of them sees, and its last tile more."""
        summed = (x.reduction for x in self.stages.results if x.reduction.over == "row")
        for strip in dict.fromkeys(self.strips[x.inputs[0]] for x in summed):
            for first, stop in (self.left, low), (high, self.right + self.mr):
                with self.loop("i", first, stop, self.lanes) as i:
                    self.store(strip, self._place(row, i), self._zeros(self.lanes))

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
        for first, count in self._column_blocks():
            lines = self._pack(stage, 1, _COLUMN, first, count)
            for ir, low, high in self._tiles(first, count):
                a = strip, self._place(ir, low), self.pitch, 1
                self._accumulate(stage, ir, a, lines, low - first, self.let(high - low))

    def _over_rows(self, stage: Stage, strip: Buffer) -> None:
        lines = self.memory[f"rows{stage.number}"]
        with self.loop("column", self.left, self.right, self.mr) as column:
            a = strip, self._place(0, column), 1, self.pitch
            self._accumulate(stage, column, a, lines, 0, self.rows)

    def _finish(self, stage: Stage, corner: Offsets, axis: int, lines: Expr) -> None:
        extent, along = self._feature(stage)
        stores = self.stages.stores[self.stages.results.index(stage)]
        with self.loop("line", 0, lines) as line:
            softmax, factors = self.softmax, list[Expr]()
            if softmax:
                factors += self.evaluate([softmax.factor], Point(corner), self._running(line))
            with self.loop("k", 0, extent, self.lanes) as k:
                at = advance(advance(corner, self.strides[axis], line), along, k)
                point = Point(at, along, self.lanes, self.let(extent - k, "left"))
                sums = self.memory[f"sums{stage.number}"]
                total = reduce(
                    Expr.__mul__, factors, self.load(sums, line * self.width + k, self.lanes)
                )
                self.run_stores(stores, point, {stage.result: self.let(total)})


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
    mr, nr = _tile(dtype := stages.weights[0].dtype, target)

    def pitch(length: int) -> int:
        """An odd number of tiles, so that the lines spread over the cache's sets."""
        return round_up(length, 2 * nr) + nr

    height = tiling.even_block(row.extent, _STRIP_ROWS, mr)
    span = column.extent
    if not stages.statistics or attention.find_softmax(kernel.body):
        most = _STRIP_BYTES // (_STRIP_ROWS * _strips(stages) * dtype.itemsize * nr) * nr
        span = tiling.even_block(span, most, nr)
    width = pitch(sizes.maximum(*(x.extent for x in features)))
    given = _Sizes(height, span, pitch(span + mr + nr // 2), width)
    # The strips of one batch element add to the same sums over its rows.
    is_whole = any(x.reduction.over == "row" for x in stages.results)
    blocks = row.extent if is_whole else height, *(x.extent for x in (column, *features))
    tiles, work = Tiling((row, column, *features), blocks), attention.multiply_adds(kernel) // 4
    scratch = cast(Iterable[tuple[DType, int]], _scratch(stages, mr, column.extent, given).values())
    return Attention(), tiling.launch_params(
        kernel, tiles, cast(Iterable[int], given), work, scratch
    )
