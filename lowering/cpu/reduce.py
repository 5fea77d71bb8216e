"""Schedules for reductions: `Rows` has its lanes along a reduction axis, `Columns` across them.

Long reductions are cut into chunks whose size does not depend on the number of threads, so neither
do results.
"""

from dataclasses import dataclass, replace
from math import prod

from flowjit.ir import scalar
from flowjit.ir.kernel import Axis, Body, Kernel, operands_read
from flowjit.ir.loop_builder import round_down
from flowjit.ir.loops import Buffer, Function
from flowjit.ir.passes.merge_axes import leading_operand
from flowjit.ir.passes.split_reduction import can_split
from flowjit.ir.scalar import Expr, IRError
from flowjit.lowering import elementary
from flowjit.lowering.body_builder import Point, advance, stage_results
from flowjit.lowering.cpu import nest
from flowjit.lowering.cpu.nest import NestBuilder, Steps, Tile
from flowjit.lowering.schedule import Binding, scratch_bytes
from flowjit.lowering.target import Target

# No lane adds more than 256 terms in a row within a chunk, which bounds the rounding error.
_ROW_CHUNK = 16384
_COLUMN_CHUNKS = (256, 2048)
# Below this length, combining the lanes of each row costs more than loading across rows.
_SHORT_ROW = 8
# Partial results of this many columns stay in L1.
_STRIP = 2048
# The rows that `Columns` reads side by side. Prefetchers follow about this many streams.
_STREAMS = 8


def _worth_keeping(body: Body) -> Expr | None:
    """A costly value that both the last stage and the row-wise stores need."""
    final = set(scalar.walk(body.final_expressions())) if body.row_wise else set()
    shared = [expr for expr in body.stages[-1].inputs if expr in final]
    return next((expr for expr in shared if elementary.cost(scalar.walk([expr])) > 16), None)


@dataclass(frozen=True)
class Rows:
    """Each row is made of `part`s, which are covered by vectors. Its lanes are combined last."""

    steps: Steps

    def lower(self, body: Body, target: Target) -> Function:
        b = NestBuilder(body, target, ["row", "part", "column"])
        b.fix_strides(2, self.steps)
        wide, narrow = widths = nest.vector_widths(body, target)
        kept, (_, parts, columns) = _worth_keeping(body), b.extents
        pitch = b.let(round_down(columns + 63, 64), "pitch")
        memo = b.allocate("kept", kept.dtype, parts * pitch) if kept is not None else None
        with b.tasks() as task, b.loop("row", 0, task.counts[0]) as row:
            start = b.move(task.offsets, b.strides[0], row)
            known: dict[Expr, Expr] = {}
            for number, stage in enumerate(body.stages):
                main, tail = b.start(stage.combiner, wide), b.start(stage.combiner, narrow)
                with b.loop("part", 0, parts) as part:
                    offsets = b.move(start, b.strides[1], part)
                    for i, point in b.vectors(offsets, b.strides[2], columns, widths):
                        inputs = b.evaluate(stage.inputs, point, known)
                        b.accumulate(
                            stage, main if point.count is None else tail, inputs, point.count
                        )
                        if memo and kept is not None and stage is body.stages[-1]:
                            value = scalar.splat(inputs[stage.inputs.index(kept)], point.lanes)
                            b.store(memo, part * pitch + i, value)
                if wide > 1:
                    main = b.combine(stage.combiner, b.fold(stage.combiner, main, narrow), tail)
                known |= stage_results(number, b.fold(stage.combiner, main, 1))
            if body.row_wise:
                with b.loop("part", 0, parts) as part:
                    offsets = b.move(start, b.strides[1], part)
                    for i, point in b.vectors(offsets, b.strides[2], columns, widths):
                        if memo and kept is not None:
                            known[kept] = b.load(memo, part * pitch + i, point.lanes)
                        b.conclude(point, known)
            else:
                b.conclude(Point(start), known)
        return b.function()


@dataclass(frozen=True)
class Columns:
    """Sweeps a strip of columns a few rows at a time, with the partial results in scratch."""

    steps: Steps

    def lower(self, body: Body, target: Target) -> Function:
        b = NestBuilder(body, target, ["sheet", "row", "column"], extra=["sweep"])
        b.fix_strides(2, self.steps)
        widths, (sweep,), rows = nest.vector_widths(body, target), b.extra, b.extents[1]
        length = round_down(b.blocks[2] + 63, 64)
        results = [
            [b.allocate("partial", part.dtype, length) for part in stage.combiner.identity]
            for stage in body.stages
        ]

        def load(buffers: list[Buffer], i: Expr, lanes: int) -> tuple[Expr, ...]:
            return tuple(b.load(buffer, i, lanes) for buffer in buffers)

        def earlier(stages: int, i: Expr, lanes: int) -> dict[Expr, Expr]:
            states = [stage_results(k, load(results[k], i, lanes)) for k in range(stages)]
            return {leaf: value for state in states for leaf, value in state.items()}

        with b.tasks() as task, b.loop("sheet", 0, task.counts[0]) as sheet:
            start, columns = b.move(task.offsets, b.strides[0], sheet), task.counts[2]
            for number, stage in enumerate(body.stages):
                with b.loop("top", 0, scalar.maximum(rows, 1), sweep) as top:
                    bottom = b.let(scalar.minimum(top + sweep, rows), "bottom")
                    for i, point in b.vectors(start, b.strides[2], columns, widths):
                        known = earlier(number, i, point.lanes)
                        so_far = b.start(stage.combiner, point.lanes)
                        with b.loop("row", top, bottom) as row:
                            here = point._replace(offsets=advance(point.offsets, b.strides[1], row))
                            b.accumulate(stage, so_far, b.evaluate(stage.inputs, here, known), None)
                        with b.when(top > 0):
                            above = load(results[number], i, point.lanes)
                            b.assign_all(so_far, stage.combiner.combine(above, so_far))
                        for buffer, value in zip(results[number], so_far, strict=True):
                            b.store(buffer, i, value)
            with b.loop("row", 0, rows if body.row_wise else 1) as row:
                offsets = b.move(start, b.strides[1], row) if body.row_wise else start
                for i, point in b.vectors(offsets, b.strides[2], columns, widths):
                    b.conclude(point, earlier(len(body.stages), i, point.lanes))
        return b.function()


def _stage_operands(body: Body) -> list[int]:
    read = operands_read(*(expr for stage in body.stages for expr in stage.inputs))
    return sorted(k for k in read if body.operands[k] is not None)


def _row_menu(body: Body) -> list[Rows]:
    along = range(len(body.operands)) if body.row_wise else _stage_operands(body)
    dense = tuple(1 if dtype and k in along else None for k, dtype in enumerate(body.operands))
    return [Rows(steps) for steps in dict.fromkeys([dense, (None,) * len(dense)])]


def _column_menu(body: Body) -> list[Columns]:
    dense = tuple(1 if dtype else None for dtype in body.operands)
    patterns: list[Steps] = [dense]
    if body.stages[0].contraction:
        patterns = [(*dense[:k], 0, *dense[k + 1 :]) for k in _stage_operands(body)]
    return [Columns(steps) for steps in [*patterns, (None,) * len(dense)]]


def menu(body: Body) -> list[Rows | Columns]:
    return [*_row_menu(body), *_column_menu(body)]


def _by_kind(kernel: Kernel) -> tuple[list[Axis], list[Axis]]:
    return [x for x in kernel.axes if not x.reduced], [x for x in kernel.axes if x.reduced]


def _wants_columns(kernel: Kernel) -> bool:
    parallel, reduced = _by_kind(kernel)
    if not parallel or not reduced:
        return bool(parallel)
    if len(reduced) > 1 and not can_split(kernel.body):
        return False
    across, along = parallel[-1], reduced[-1]
    if along.extent < _SHORT_ROW and across.extent > 2 * along.extent:
        return True
    operands, lead = _stage_operands(kernel.body), leading_operand(kernel)

    def sparseness(axis: Axis) -> tuple[int, float]:
        strided = sum(abs(axis.strides[k]) > 1 for k in operands)
        return strided, abs(axis.strides[lead]) or float("inf")

    return sparseness(across) < sparseness(along)


def where_to_cut(kernel: Kernel) -> tuple[Kernel, int, int] | None:
    """The arguments of `split_reduction`, unless `schedule` can take `kernel` as it is."""
    parallel, reduced = _by_kind(kernel)
    if not can_split(kernel.body) or not reduced or any(x.extent == 0 for x in reduced):
        return None
    columns = _wants_columns(kernel)
    inner = [] if columns else [reduced.pop()]
    # The longest axis gets the loop, which leaves the fewest partial results.
    axes = (*parallel, *sorted(reduced, key=lambda axis: axis.extent), *inner)
    if columns:
        least, most = _COLUMN_CHUNKS
        cut, limit = len(axes) - 1, min(max(_ROW_CHUNK // parallel[-1].extent, least), most)
        if len(reduced) == 1 and axes[cut].extent <= limit:
            # A single strip would leave all threads but one idle.
            strips = prod(axis.extent for axis in parallel) // _STRIP
            if strips > 1 or nest.total_work(kernel) < 4 * nest.TASK_WORK or axes[cut].extent < 128:
                return None
            limit = -(-axes[cut].extent // 2)
    elif inner[0].extent > _ROW_CHUNK or not reduced:
        cut, limit = len(axes) - 1, _ROW_CHUNK
    else:
        # Short parts go through the tail's single vector, so they count as a whole main one.
        cut, limit = len(axes) - 2, _ROW_CHUNK // max(inner[0].extent, 64)
    if cut == len(parallel) and axes[cut].extent <= limit:
        return None
    multiple = _STREAMS if columns else 64 if cut == len(axes) - 1 else 1
    return replace(kernel, axes=axes), cut, nest.even_block(axes[cut].extent, limit, multiple)


def schedule(kernel: Kernel) -> tuple[Rows | Columns, Binding]:
    body, unit = kernel.body, nest.unit_axis(kernel)
    parallel, reduced = _by_kind(kernel)
    if any(axis.extent == 0 for axis in reduced):
        reduced = [Axis(0, True, unit.strides)]
        kernel = replace(kernel, axes=(*parallel, *reduced))
    if len(reduced) > 2:
        raise IRError("a kernel of several stages has more than two reduction axes")
    length = prod(axis.extent for axis in reduced)
    task_elements = nest.TASK_WORK // nest.element_work(body)
    work = max(nest.total_work(kernel), prod(axis.extent for axis in parallel))
    if not _wants_columns(kernel):
        rows, parts, columns = (unit, *parallel)[-1], *(unit, unit, *reduced)[-2:]
        # Combining the lanes costs about as much as 64 elements do.
        height = nest.even_block(rows.extent, task_elements // (length + 64))
        tile = Tile((rows, parts, columns), (height, parts.extent, columns.extent))
        kept = _worth_keeping(body)
        padded = parts.extent * -(-columns.extent // 64) * 64
        room = 0 if kept is None else scratch_bytes(padded * kept.dtype.itemsize)
        along = next(option for option in _row_menu(body) if nest.fits(option.steps, columns))
        return along, Binding(*nest.bind_nest(kernel, tile), work, room)
    sheets, columns, rows = *(unit, *parallel)[-2:], (unit, *reduced)[-1]
    strip = _STRIP if can_split(body) else max(64, min(_STRIP, 4 * task_elements // max(length, 1)))
    width = nest.even_block(columns.extent, strip, 64)
    height = nest.even_block(sheets.extent, task_elements // (max(width, 16) * max(length, 1)))
    tile = Tile((sheets, rows, columns), (height, rows.extent, width))
    states = [part.dtype.itemsize for stage in body.stages for part in stage.combiner.identity]
    room = scratch_bytes(*(-(-width // 64) * 64 * itemsize for itemsize in states))
    across = next(option for option in _column_menu(body) if nest.fits(option.steps, columns))
    return across, Binding(*nest.bind_nest(kernel, tile, _STREAMS), work, room)
