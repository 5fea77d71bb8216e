"""The schedule for attention kernels, in linear memory, as in FlashAttention (Dao et al., 2022).

A block takes 64 lines of the scores and sweeps along them, a tile at a time. For each tile it runs
the GEMM microkernel for the scores, turns them into weights in shared memory, and runs the
microkernel again for the results. A softmax is computed online. Any other statistic takes a sweep
of its own, which computes the scores again. Results that sum over the rows come from a second
launch, whose lines are the columns.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from operator import or_
from typing import Literal

from flowjit.ir import attention, loops
from flowjit.ir.attention import MIN_ROWS, Softmax, Stage, finite_shift, split_axes, stages_of
from flowjit.ir.combiners import Combiner, State
from flowjit.ir.dtypes import F32, HALVES
from flowjit.ir.formulas.basic import exp, is_tf32, round_to_tf32
from flowjit.ir.kernel import Body, Kernel
from flowjit.ir.loop_builder import THREAD
from flowjit.ir.loops import Function
from flowjit.ir.passes.split_attention import split_attention
from flowjit.ir.scalar import Expr, eq, index, minimum
from flowjit.lowering.axes import cdiv, total_extent
from flowjit.lowering.body_builder import Known, Offsets, Point, advance, reduction_results
from flowjit.lowering.cuda import grid
from flowjit.lowering.cuda.gemm.microkernel import (
    FALSE,
    SIDE,
    TRUE,
    Format,
    Microkernel,
    Slice,
    format_for,
    half_source,
    microkernel,
    staging_bytes,
)
from flowjit.lowering.cuda.gemm.pack import Packer, has_aligned_vectors, may_vectorize
from flowjit.lowering.cuda.grid import LEVELS, FlatAxes, GridBuilder
from flowjit.lowering.schedule import Launch, Schedule, ScheduleContext
from flowjit.lowering.target import Target

Over = Literal["column", "row"]
_MAX_TILES = 2  # Of scores or weights in shared memory, and of results in registers.
_MEMBERS = 4  # The threads that share a line when they compute its weights.
_WIDTHS = 64, 128  # The features of the results that one block computes.


def _results(body: Body, over: Over) -> list[Stage]:
    return [x for x in stages_of(body).results if x.reduction.over == over]


def _weights(body: Body, over: Over) -> list[Expr]:
    return list(dict.fromkeys(x.reduction.inputs[0] for x in _results(body, over)))


def _score_format(stage: Stage) -> Format:
    return format_for(stage.reduction, stage.reduction.inputs)


def _result_format(body: Body) -> Format:
    """If values and results are halves, the weights get float16's precision, as TF32."""
    stages = stages_of(body)
    from_halves = all(half_source(x.reduction.inputs[1]) for x in stages.results)
    to_halves = all(any(x.value.dtype in HALVES for x in own) for own in stages.stores)
    is_exact = all(is_tf32(y) for x in stages.results for y in x.reduction.inputs)
    return Format(F32, is_exact or (from_halves and to_halves))


def _packed(body: Body) -> list[tuple[Stage, Format, Expr]]:
    """The factors that come from global memory."""
    stages = stages_of(body)
    scores = [(x, _score_format(x), y) for x in stages.scores for y in x.reduction.inputs]
    return scores + [(x, _result_format(body), x.reduction.inputs[1]) for x in stages.results]


@dataclass(frozen=True)
class Attention:
    over: Over
    width: int
    vectorized: bool

    def lower(self, body: Body, target: Target) -> Function:
        return _AttentionBuilder(body, target, self).build()


class _AttentionBuilder(GridBuilder):
    def __init__(self, body: Body, target: Target, options: Attention) -> None:
        super().__init__(body, target)
        self.options, self.stages = options, stages_of(body)
        self.batches = FlatAxes(self, "batch", LEVELS)
        self.lines, self.down = self.size("lines"), self.per_operand("line_stride")
        self.length, self.along = self.size("length"), self.per_operand("stride")
        self.feature_axes = [
            (self.size("features"), self.per_operand("feature_stride"))
            for _ in range(self.stages.contractions)
        ]
        self.format = format = _result_format(body)
        self.weights, self.pitch = _weights(body, options.over), format.pitch(SIDE)
        # A tile has a row for each step along the lines, as a slice of A has.
        self.tile_length = SIDE * self.pitch
        self.tiles_end = max(len(self.stages.scores), len(self.weights)) * self.tile_length
        slices = [2 * _score_format(x).slice_bytes(SIDE) for x in self.stages.scores]
        size = 4 * self.tiles_end + max(format.slice_bytes(options.width), *slices)
        size = max(size, staging_bytes(format, F32, options.width))
        self.memory = self.allocate("memory", F32, size // 4, "shared")
        self.factors = self.allocate("factors", F32, SIDE, "shared")
        self.line, self.member = self.let(THREAD >> 2, "line"), self.let(THREAD & 3, "member")

    def build(self) -> Function:
        body, options = self.body, self.options
        tasks, widths, heights = self.size("tasks"), *map(self.divisor, ("widths", "heights"))
        with self.grid_stride("task", tasks) as task:
            rest, part = self.divide(task, widths)
            batch, top = self.divide(rest, heights)
            self.first = self.let(part * options.width, "first")
            self.count = self.let(minimum(self.lines - top * SIDE, SIDE), "count")
            self.corner = self.move(self.batches.locate(batch, self.starts), self.down, top * SIDE)
            self.own = self.move(self.corner, self.down, minimum(self.line, self.count - 1))
            self.sums = {
                x: microkernel(self, self.format, x.reduction, SIDE, options.width)
                for x in _results(body, options.over)
            }
            softmax = attention.find_softmax(body)
            known = self._online_softmax(softmax) if softmax else self._separate_sweeps()
            if options.over == "column":
                with self.when(eq(self.member, 0) & eq(part, 0) & (self.line < self.count)):
                    self.run_stores(self.stages.row_stores, Point(self.own), known)
            for stage, sums in self.sums.items():
                self._finish(stage, sums)
        return self.function(min_blocks=1)

    def _sweep(self) -> Iterator[Expr]:
        """Loops over the tiles that a mask does not hide, with their scores in shared memory."""
        visible = attention.visibility(self.body)
        with self.loop("left", 0, self.length, SIDE) as left:
            self.steps = self.let(minimum(self.length - left, SIDE), "steps")
            with nullcontext() if visible is None else self.when(self._any(visible, left)):
                for number, stage in enumerate(self.stages.scores):
                    self._scores(stage, left).spill(
                        self.memory, number * self.tile_length, self.pitch
                    )
                self.emit(loops.Barrier())
                yield left

    def _any(self, condition: Expr, left: Expr) -> Expr:
        """It is linear, so it holds at a corner of the tile if it holds anywhere."""
        corners = product((index(0), self.count - 1), (left, left + self.steps - 1))
        offsets = (advance(advance(self.corner, self.down, i), self.along, j) for i, j in corners)
        return reduce(or_, [self.evaluate([condition], Point(x), {})[0] for x in offsets])

    def _scores(self, stage: Stage, left: Expr) -> Microkernel:
        format, (depth, deeper) = _score_format(stage), self.feature_axes[stage.feature]
        factors = stage.reduction.inputs[:: -1 if self.options.over == "column" else 1]
        packers = [Packer(self, format, x, SIDE, TRUE, self.options.vectorized) for x in factors]
        sides = (left, self.along, self.steps), (index(0), self.down, self.count)
        buffer, size = self.view("slices", self.memory, format.dtype), format.dtype.itemsize
        starts = (
            index((4 * self.tiles_end + k * format.slice_bytes(SIDE)) // size) for k in (0, 1)
        )
        slices = [x.slice(buffer, start) for x, start in zip(packers, starts, strict=True)]

        def fetch(first: Expr) -> None:
            for packer, (start, strides, count) in zip(packers, sides, strict=True):
                corner = advance(advance(self.corner, strides, start), deeper, first)
                packer.fetch(partial(_locate, corner, strides, count - 1, deeper), depth - first)

        fetch(index(0))
        sums = microkernel(self, format, stage.reduction, SIDE, SIDE)
        with self.loop("k0", 0, depth, format.depth) as k0:
            self._store_slices(packers, slices)
            fetch(k0 + format.depth)
            sums.multiply(*slices)
        return sums

    def _store_slices(self, packers: list[Packer], slices: list[Slice]) -> None:
        self.emit(loops.Barrier())
        for packer, target in zip(packers, slices, strict=True):
            packer.store(target)
        self.emit(loops.Barrier())

    def _place(self, tile: int, step: Expr) -> Expr:
        return step * self.pitch + self.line + tile * self.tile_length

    def _points(self, left: Expr, known: Known) -> Iterator[tuple[Expr, Point, dict[Expr, Expr]]]:
        """Loops over the thread's part of its line in this tile. Yields what is known there."""
        with self.loop("j", self.member, self.steps, _MEMBERS, "thread") as j:
            scores = enumerate(self.stages.scores)
            given = {x.result: self.load(self.memory, self._place(k, j)) for k, x in scores}
            yield j, Point(self.move(self.own, self.along, left + j)), {**known, **given}

    def _over_members(self, combiner: Combiner, state: State) -> State:
        for distance in map(index, (1, 2)):
            other = tuple(self.declare("other", x.dtype) for x in state)
            self.emit(*(loops.Shuffle(x, y, distance) for x, y in zip(other, state, strict=True)))
            state = self.combine(combiner, state, other)
        return state

    def _separate_sweeps(self) -> Known:
        known: dict[Expr, Expr] = {}
        for stage in self.stages.statistics:
            combiner = stage.reduction.combiner
            total = self.start(combiner, 1)
            for left in self._sweep():
                # A sum for each tile bounds the rounding error.
                part = self.start(combiner, 1)
                for _, point, given in self._points(left, known):
                    self.accumulate(stage.reduction, part, point, given)
                self.assign_all(total, self.combine(combiner, total, part))
            known |= reduction_results(stage.number, self._over_members(combiner, total))
        for left in self._sweep():
            for j, point, given in self._points(left, known):
                self._set_weights(j, self.evaluate(self.weights, point, given))
            self._add_to_results(left)
        return known

    def _online_softmax(self, softmax: Softmax) -> Known:
        largest, adding = (x.reduction.combiner for x in self.stages.statistics)
        (greatest,), (total,) = self.start(largest, 1), self.start(adding, 1)
        for left in self._sweep():
            before = self.variable(greatest, "before")
            for _, point, given in self._points(left, {}):
                self.accumulate(self.stages.statistics[0].reduction, (greatest,), point, given)
            self.assign_all((greatest,), self._over_members(largest, (greatest,)))
            shift, part = self.let(finite_shift(greatest), "shift"), self.start(adding, 1)[0]
            for j, point, given in self._points(left, {}):
                (x,) = self.evaluate([softmax.x], point, given)
                (given[softmax.power],) = self.compute([exp(x - shift)])
                self.assign(part, part + given[softmax.power])
                weights = map(softmax.weights.__getitem__, self.weights)
                self._set_weights(j, self.evaluate(weights, point, given))
            (correction,) = self.compute([exp(before - shift)])
            self.assign(total, total * correction + part)
            self._scale_results(correction)
            self._add_to_results(left)
        known = {softmax.greatest: greatest, softmax.total: self._over_members(adding, (total,))[0]}
        self._scale_results(self.evaluate([softmax.factor], Point(self.own), known)[0])
        return known

    def _set_weights(self, step: Expr, weights: State) -> None:
        for k, x in enumerate(weights):
            (value,) = self.compute([round_to_tf32(x)]) if self.format.on_tensor_cores else (x,)
            self.store(self.memory, self._place(k, step), value)

    def _scale_results(self, factor: Expr) -> None:
        with self.when(eq(self.member, 0)):
            self.store(self.factors, self.line, factor)
        self.emit(loops.Barrier())
        for sums in self.sums.values():
            sums.scale(lambda row: self.load(self.factors, row, row.lanes))

    def _add_to_results(self, left: Expr) -> None:
        format, options = self.format, self.options
        past_end = self.steps + ((self.member - self.steps) & (_MEMBERS - 1))
        with self.loop("j", past_end, SIDE, _MEMBERS, "thread") as j:
            for k in range(len(self.weights)):
                self.store(self.memory, self._place(k, j), 0)
        for stage, sums in self.sums.items():
            (weights, values), (extent, across) = (
                stage.reduction.inputs,
                self.feature_axes[stage.feature],
            )
            tile = self.weights.index(weights) * self.tile_length
            with self.when(self.first < extent):
                packer = Packer(self, format, values, options.width, FALSE, options.vectorized)
                target = packer.slice(self.memory, index(self.tiles_end))
                corner = self.move(advance(self.corner, self.along, left), across, self.first)
                last = self.let(packer.last_line(extent - self.first), "last")
                packer.fetch(partial(_locate, corner, across, last, self.along), self.steps)
                with self.loop("k0", 0, self.steps, format.depth) as k0:
                    self._store_slices([packer], [target])
                    ahead = advance(corner, self.along, k0 + format.depth)
                    locate = partial(_locate, ahead, across, last, self.along)
                    packer.fetch(locate, self.steps - (k0 + format.depth))
                    sums.multiply(Slice(self.memory, k0 * self.pitch + tile, SIDE), target)

    def _finish(self, stage: Stage, sums: Microkernel) -> None:
        extent, across = self.feature_axes[stage.feature]
        stores = self.stages.stores[self.stages.results.index(stage)]
        feature = self.let(self.first + sums.own_column, "feature")
        corner = self.move(self.corner, across, feature)
        apart = tuple(self.let(x * sums.row_step) for x in self.down)
        for row, values, count in sums.results(self.memory, self.count):
            with self.when(feature < extent):
                point = Point(advance(corner, self.down, row), apart, values.lanes, count)
                self.run_stores(stores, point, {stage.result: values})


def _locate(
    corner: Offsets, strides: Offsets, last: Expr, deeper: Offsets, line: Expr, k: Expr
) -> Offsets:
    return advance(advance(corner, deeper, k), strides, minimum(line, last))


def _sweeps(body: Body) -> list[Over]:
    """What each launch sums over. There is none if the schedule cannot take the body."""
    stages, overs = stages_of(body), list[Over](("column", "row"))
    counts = len(stages.scores), *(len(_results(body, x)) for x in overs)
    is_float32 = all(x.result.dtype is F32 for x in (*stages.scores, *stages.results))
    if max(counts) > _MAX_TILES or not is_float32 or (stages.statistics and counts[2]):
        return []
    return [x for x in overs if _results(body, x)]


def _may_vectorize(body: Body) -> bool:
    return all(may_vectorize(body, format, factor) for _, format, factor in _packed(body))


def variants(body: Body) -> list[tuple[Body, Schedule]]:
    options = product(_sweeps(body), _WIDTHS, (False, True)[: 1 + _may_vectorize(body)])
    return [(body, Attention(*x)) for x in options]


def schedule(kernel: Kernel, context: ScheduleContext) -> Iterator[Launch | Kernel]:
    body, (batch, row, column, features) = kernel.body, split_axes(kernel)
    is_large = row.extent >= MIN_ROWS and column.extent >= MIN_ROWS
    has_features = all(x.extent for x in features)
    if not (_sweeps(body) and is_large and has_features) or len(batch) > LEVELS:
        yield from split_attention(kernel, context.temporary)
        return
    vectorized = (
        context.aligned
        and _may_vectorize(body)
        and all(
            has_aligned_vectors(kernel, factor, features[stage.feature], format.lanes)
            for stage, format, factor in _packed(body)
        )
    )
    for over in _sweeps(body):
        lines, along = (row, column) if over == "column" else (column, row)
        most = max(features[x.feature].extent for x in _results(body, over))
        width = _WIDTHS[most > _WIDTHS[0]]
        widths, heights = cdiv(most, width), cdiv(lines.extent, SIDE)
        tasks = total_extent(batch) * heights * widths
        sizes = [*grid.common_sizes(kernel), *grid.flat_sizes(kernel, batch, LEVELS)]
        sizes += [n for x in (lines, along, *features) for n in (x.extent, *x.strides)]
        sizes += [tasks, *grid.divisor(widths), *grid.divisor(heights)]
        params = grid.launch_params(sizes, tasks, context.target)
        yield context.launch(kernel, Attention(over, width, vectorized), params)
