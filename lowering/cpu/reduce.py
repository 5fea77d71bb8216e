"""Reductions: `InnerReduce` has its lanes along a reduction axis, `OuterReduce` across them.

Long reductions are cut into chunks whose size does not depend on the number of threads, so neither
do results.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

from flowjit.ir import combiners, scalar
from flowjit.ir.combiners import State
from flowjit.ir.cost import cost
from flowjit.ir.dtypes import BOOL, F32, I64
from flowjit.ir.kernel import Axis, Body, Kernel, Reduction, operands_read
from flowjit.ir.loop_builder import ceil_div, round_down
from flowjit.ir.loops import Buffer, Function
from flowjit.ir.passes.merge_axes import leading_operand
from flowjit.ir.passes.split_reduction import can_split
from flowjit.ir.scalar import Expr, IRError
from flowjit.lowering.body_builder import Point, Steps, advance, reduction_results, widest_itemsize
from flowjit.lowering.cpu import tiling
from flowjit.lowering.cpu.tiling import TiledBuilder, Tiling
from flowjit.lowering.schedule import LaunchParams, ScheduleContext, scratch_bytes
from flowjit.lowering.target import Target

# A lane adds at most some hundreds of terms in a row, which bounds the rounding error.
_ROW_CHUNK = 4096
_COLUMN_CHUNKS = (256, 2048)
# Below this length, combining the lanes of each row costs more than loading across rows.
_SHORT_ROW = 8
# The columns of a task. Longer runs stream better, so it takes more while enough tasks are left.
_STRIP, _WIDEST_STRIP, _ENOUGH_TASKS = 2048, 8192, 8
# The rows that `OuterReduce` reads side by side. Prefetchers follow about this many streams.
_STREAMS, _MOST_SWEEPS = 8, 512
# Four rows drew 45 GB/s from the memory of a Zen 2, where one drew 32.
_ABREAST = 4
_UNCACHED, _WIDE_ROW = 2**22, 256  # Elements.


def _worth_keeping(body: Body) -> Expr | None:
    """A costly value that both the last stage and the row-wise stores need."""
    final = set(scalar.walk(body.final_expressions(per_row=False))) if body.row_wise else set()
    shared = [x for x in scalar.walk(body.reductions[-1].inputs) if x in final and operands_read(x)]
    costs = {expr: cost(scalar.walk([expr])) for expr in shared}
    return max((x for x in shared if costs[x] > 16), key=costs.__getitem__, default=None)


@contextmanager
def _chunks(
    b: TiledBuilder, reduction: Reduction, total: State
) -> Iterator[tuple[Expr, Expr, State]]:
    """The start, the length and the state of each piece of a part.

    A body that cannot be split has rows of any length, so its sums are cut into chunks here.
    """
    columns = b.extents[2]
    if can_split(b.body) or reduction.combiner.name in ("min", "max"):
        yield scalar.index(0), columns, total
        return
    with b.loop("first", 0, columns, _ROW_CHUNK) as first:
        so_far = b.start(reduction.combiner, total[0].lanes)
        yield first, b.let(scalar.minimum(columns - first, _ROW_CHUNK), "length"), so_far
        b.assign_all(total, b.combine(reduction.combiner, total, so_far))


@dataclass(frozen=True)
class InnerReduce:
    """Each row is made of `part`s, which are covered by vectors. Its lanes are combined last."""

    steps: Steps

    def lower(self, body: Body, target: Target) -> Function:
        b = TiledBuilder(body, target, ["row", "part", "column"], extra=["uncached"])
        b.fix_strides(2, self.steps)
        nontemporal = b.nontemporal(*b.extra)
        wide, narrow = widths = tiling.vector_widths(body, target)
        kept, (_, parts, columns) = _worth_keeping(body), b.extents
        pitch, ahead = b.let(round_down(columns + 63, 64), "pitch"), b.prefetch_distance(columns)
        memo = b.allocate("kept", kept.dtype, parts * pitch) if kept is not None else None
        with b.tasks() as task, b.loop("row", 0, task.counts[0]) as row:
            start = b.move(task.offsets, b.strides[0], row)
            known: dict[Expr, Expr] = {}
            for number, reduction in enumerate(body.reductions):
                main, tail = b.start(reduction.combiner, wide), b.start(reduction.combiner, narrow)
                with b.loop("part", 0, parts) as part, _chunks(b, reduction, main) as chunk:
                    first, length, so_far = chunk
                    offsets = b.move(advance(start, b.strides[2], first), b.strides[1], part)
                    for i, point in b.vectors(offsets, b.strides[2], length, widths, ahead):
                        given = known
                        if memo and kept is not None and reduction is body.reductions[-1]:
                            given = known | {kept: b.evaluate([kept], point, known)[0]}
                            at = part * pitch + first + i
                            b.store(memo, at, scalar.splat(given[kept], point.lanes))
                        inputs = b.evaluate(reduction.inputs, point, given)
                        b.accumulate(
                            reduction, so_far if point.count is None else tail, inputs, point.count
                        )
                if wide > 1:
                    main = b.combine(
                        reduction.combiner, b.fold(reduction.combiner, main, narrow), tail
                    )
                known |= reduction_results(number, b.fold(reduction.combiner, main, 1))
            if body.row_wise:
                with b.loop("part", 0, parts) as part:
                    offsets = b.move(start, b.strides[1], part)
                    for i, point in b.vectors(offsets, b.strides[2], columns, widths, ahead):
                        given = known
                        if memo and kept is not None:
                            given = known | {kept: b.load(memo, part * pitch + i, point.lanes)}
                        b.epilogue(point._replace(nontemporal=nontemporal), given)
                b.row_epilogue(Point(start), known)
            else:
                b.epilogue(Point(start), known)
        return b.function()


def _counted(reduction: Reduction) -> Expr | None:
    """The mask whose true elements the stage counts, if that is all that it does."""
    value = reduction.inputs[0]
    counts = (
        reduction.combiner == combiners.sum_(I64)
        and not reduction.contraction
        and value.op == "cast"
    )
    return value.args[0] if counts and value.args[0].dtype is BOOL else None


@dataclass(frozen=True)
class InnerReduceUnrolled:
    """`InnerReduce` for one cheap stage, over several distant rows at once.

    Memory delivers more to several streams than to one, and the rows hide each other's latency.
    """

    steps: Steps

    def lower(self, body: Body, target: Target) -> Function:
        b = TiledBuilder(body, target, ["row", "part", "column"])
        b.fix_strides(2, self.steps)
        (reduction,), (_, parts, columns) = body.reductions, b.extents
        mask = _counted(reduction)
        nodes = body.nodes if mask is None else scalar.walk([mask])
        lanes, ahead = target.vector_bytes // widest_itemsize(nodes), b.prefetch_distance(columns)
        with b.tasks() as task:
            rows = task.counts[0]
            apart = b.let(ceil_div(rows, _ABREAST), "apart")
            with b.loop("row", 0, apart) as row:
                # Past the last row, that row is computed again and not stored.
                numbers = [row + k * apart for k in range(_ABREAST)]
                starts = [
                    b.move(task.offsets, b.strides[0], scalar.minimum(n, rows - 1)) for n in numbers
                ]
                states = [b.start(reduction.combiner, lanes if mask is None else 1) for _ in starts]
                with b.loop("part", 0, parts) as part:
                    zero = (scalar.index(0),) * len(body.operands)
                    within = b.move(zero, b.strides[1], part)
                    for _, point in b.vectors(within, b.strides[2], columns, (lanes, lanes), ahead):
                        for start, so_far in zip(starts, states, strict=True):
                            here = point._replace(offsets=advance(start, point.offsets, 1))
                            if mask is None:
                                b.accumulate(
                                    reduction,
                                    so_far,
                                    b.evaluate(reduction.inputs, here, {}),
                                    here.count,
                                )
                            else:
                                chosen = b.active(b.evaluate([mask], here, {})[0], here)
                                b.assign(so_far[0], so_far[0] + scalar.count_true(chosen))
                for number, start, so_far in zip(numbers, starts, states, strict=True):
                    with b.when(number < rows):
                        b.epilogue(
                            Point(start),
                            reduction_results(0, b.fold(reduction.combiner, so_far, 1)),
                        )
        return b.function()


class _Sweeps(NamedTuple):
    """One for each top in `range(0, tops, hop)`, over the rows in `range(top, top + span, gap)`."""

    tops: int
    hop: int
    span: int
    gap: int


def _sweeps(rows: int, width: int, elements: int, target: Target) -> _Sweeps:
    gap = -(-rows // _ABREAST)
    # A Zen 5 reads neighbouring rows 5 to 30% faster than rows that lie far apart.
    apart = elements >= _UNCACHED and width >= _WIDE_ROW and target.processor != "znver5"
    if apart and _STREAMS <= gap <= _MOST_SWEEPS:
        # Each row then follows one of the last sweep, so that the prefetchers never start again.
        return _Sweeps(gap, 1, rows, gap)
    # Sweeps are added to each other in turn, so a column that cannot be split has longer ones.
    height = max(_STREAMS, rows // _MOST_SWEEPS)
    return _Sweeps(max(rows, 1), height, height, 1)


@dataclass(frozen=True)
class OuterReduce:
    """Sweeps a strip of columns a few rows at a time, with the partial results in scratch."""

    steps: Steps

    def lower(self, body: Body, target: Target) -> Function:
        b = TiledBuilder(body, target, ["sheet", "row", "column"], extra=_Sweeps._fields)
        b.fix_strides(2, self.steps)
        widths, rows = tiling.vector_widths(body, target), b.extents[1]
        tops, hop, span, gap = b.extra
        length = round_down(b.blocks[2] + 63, 64)
        results = [
            [b.allocate("partial", part.dtype, length) for part in reduction.combiner.identity]
            for reduction in body.reductions
        ]

        def load(buffers: list[Buffer], i: Expr, lanes: int) -> tuple[Expr, ...]:
            return tuple(b.load(buffer, i, lanes) for buffer in buffers)

        def earlier(reductions: int, i: Expr, lanes: int) -> dict[Expr, Expr]:
            states = [reduction_results(k, load(results[k], i, lanes)) for k in range(reductions)]
            return {leaf: value for state in states for leaf, value in state.items()}

        with b.tasks() as task, b.loop("sheet", 0, task.counts[0]) as sheet:
            start, columns = b.move(task.offsets, b.strides[0], sheet), task.counts[2]
            for number, reduction in enumerate(body.reductions):
                with b.loop("top", 0, tops, hop) as top:
                    bottom = b.let(scalar.minimum(top + span, rows), "bottom")
                    for i, point in b.vectors(start, b.strides[2], columns, widths):
                        known = earlier(number, i, point.lanes)
                        so_far = b.start(reduction.combiner, point.lanes)
                        with b.loop("row", top, bottom, gap) as row:
                            here = point._replace(offsets=advance(point.offsets, b.strides[1], row))
                            b.accumulate(
                                reduction, so_far, b.evaluate(reduction.inputs, here, known), None
                            )
                        with b.when(top > 0):
                            above = load(results[number], i, point.lanes)
                            b.assign_all(so_far, b.combine(reduction.combiner, above, so_far))
                        for buffer, value in zip(results[number], so_far, strict=True):
                            b.store(buffer, i, value)
            with b.loop("row", 0, rows if body.row_wise else 1) as row:
                offsets = b.move(start, b.strides[1], row) if body.row_wise else start
                for i, point in b.vectors(offsets, b.strides[2], columns, widths):
                    b.epilogue(point, earlier(len(body.reductions), i, point.lanes))
            if any(store.per_row for store in body.stores):
                for i, point in b.vectors(start, b.strides[2], columns, widths):
                    b.row_epilogue(point, earlier(len(body.reductions), i, point.lanes))
        return b.function()


def _inner_variants(body: Body) -> list[InnerReduce | InnerReduceUnrolled]:
    along = range(len(body.operands)) if body.row_wise else body.reduction_operands
    dense = tuple(1 if dtype and k in along else None for k, dtype in enumerate(body.operands))
    simple = can_split(body) and len(body.reductions[0].combiner.identity) == 1
    fast = (
        InnerReduceUnrolled
        if simple and cost([*body.nodes, *body.merge_nodes]) <= 27
        else InnerReduce
    )
    return list(dict.fromkeys([fast(dense), InnerReduce((None,) * len(dense))]))


def _outer_variants(body: Body) -> list[OuterReduce]:
    dense = tuple(1 if dtype else None for dtype in body.operands)
    patterns: list[Steps] = [dense]
    if body.reductions[0].contraction:
        patterns = [(*dense[:k], 0, *dense[k + 1 :]) for k in body.reduction_operands]
    elif body.reductions[0].combiner.name.endswith("max") and body.operands[0] is F32:
        # Pooling halves its rows.
        patterns.append(
            tuple(x and 1 + (k in body.reduction_operands) for k, x in enumerate(dense))
        )
    return [OuterReduce(steps) for steps in [*patterns, (None,) * len(dense)]]


def variants(body: Body) -> list[InnerReduce | InnerReduceUnrolled | OuterReduce]:
    return [*_inner_variants(body), *_outer_variants(body)]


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
    operands, lead = kernel.body.reduction_operands, leading_operand(kernel)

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
        cut, limit = len(axes) - 1, min(max(tiling.TASK_WORK // parallel[-1].extent, least), most)
        if len(reduced) == 1 and axes[cut].extent <= limit:
            # A single strip would leave all threads but one idle.
            strips = prod(axis.extent for axis in parallel) // _STRIP
            if (
                strips > 1
                or tiling.total_work(kernel) < 4 * tiling.TASK_WORK
                or axes[cut].extent < 128
            ):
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
    return replace(kernel, axes=axes), cut, tiling.even_block(axes[cut].extent, limit, multiple)


def schedule(
    kernel: Kernel, context: ScheduleContext
) -> tuple[InnerReduce | InnerReduceUnrolled | OuterReduce, LaunchParams]:
    body, unit = kernel.body, tiling.unit_axis(kernel)
    parallel, reduced = _by_kind(kernel)
    if any(axis.extent == 0 for axis in reduced):
        reduced = [Axis(0, True, unit.strides)]
        kernel = replace(kernel, axes=(*parallel, *reduced))
    if len(reduced) > 2:
        raise IRError("a kernel of several stages has more than two reduction axes")
    length = prod(axis.extent for axis in reduced)
    task_elements = tiling.TASK_WORK // tiling.element_work(body)
    work = max(tiling.total_work(kernel), prod(axis.extent for axis in parallel))
    if not _wants_columns(kernel):
        rows, parts, columns = (unit, *parallel)[-1], *(unit, unit, *reduced)[-2:]
        # Combining the lanes costs about as much as 64 elements do.
        wanted = max(task_elements // (length + 64), rows.extent // 64)
        along = next(
            option for option in _inner_variants(body) if tiling.fits(option.steps, columns)
        )
        if steps := context.own_steps(kernel, columns):
            along = replace(_inner_variants(body)[0], steps=steps)
        height = tiling.even_block(
            rows.extent, wanted, _ABREAST if isinstance(along, InnerReduceUnrolled) else 1
        )
        tile = Tiling((rows, parts, columns), (height, parts.extent, columns.extent))
        kept = _worth_keeping(body)
        padded = parts.extent * -(-columns.extent // 64) * 64
        room = 0 if kept is None else scratch_bytes(padded * kept.dtype.itemsize)
        extra = [tiling.wants_nontemporal(kernel, context.threads)] * isinstance(along, InnerReduce)
        return along, LaunchParams(*tiling.launch_sizes(kernel, tile, *extra), work, room)
    sheets, columns, rows = *(unit, *parallel)[-2:], (unit, *reduced)[-1]
    if can_split(body):
        strip = prod(axis.extent for axis in parallel) // _ENOUGH_TASKS
        strip = max(_STRIP, min(_WIDEST_STRIP, strip))
    else:
        strip = max(64, min(_STRIP, 4 * task_elements // max(length, 1)))
    width = tiling.even_block(columns.extent, strip, 64)
    height = tiling.even_block(sheets.extent, task_elements // (max(width, 16) * max(length, 1)))
    tile = Tiling((sheets, rows, columns), (height, rows.extent, width))
    states = [
        part.dtype.itemsize for reduction in body.reductions for part in reduction.combiner.identity
    ]
    room = scratch_bytes(*(-(-width // 64) * 64 * itemsize for itemsize in states))
    across = next(option for option in _outer_variants(body) if tiling.fits(option.steps, columns))
    if steps := context.own_steps(kernel, columns):
        across = OuterReduce(steps)
    sweeps = _sweeps(length, width, prod(axis.extent for axis in kernel.axes), context.target)
    return across, LaunchParams(*tiling.launch_sizes(kernel, tile, *sweeps), work, room)
