"""Schedules for reductions, such as sum, argmax and softmax.

`InnerReduce` vectorises along a reduction axis, and `OuterReduce` along a parallel one. A long
reduction is split into chunks whose size does not depend on the number of threads, so the results
do not either.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from flowjit.ir import combiners, scalar
from flowjit.ir.combiners import State
from flowjit.ir.cost import cost
from flowjit.ir.dtypes import BOOL, F32, I64
from flowjit.ir.kernel import Axis, Body, Kernel, Reduction, operands_read
from flowjit.ir.loop_builder import ceil_div, round_down
from flowjit.ir.loops import Buffer
from flowjit.ir.passes.merge_axes import leading_operand
from flowjit.ir.passes.split_reduction import can_split, with_two_reduction_axes
from flowjit.ir.scalar import Expr
from flowjit.ir.sizes import maximum, minimum
from flowjit.lowering.axes import cdiv, round_up, total_extent, unit_strides
from flowjit.lowering.body_builder import Point, advance, reduction_results
from flowjit.lowering.cpu import tiling
from flowjit.lowering.cpu.tiling import TiledBuilder, TiledSchedule, Tiling, widest_itemsize
from flowjit.lowering.schedule import LaunchParams, Schedule, ScheduleContext
from flowjit.lowering.target import Target

# A lane adds at most a few hundred terms one after another, which bounds the rounding error.
_ROW_CHUNK = 4096
_COLUMN_CHUNKS = (256, 2048)
_ENOUGH_ROWS = 256  # To keep the threads busy without cutting any.
# Below this length, combining the lanes of each row costs more than loading across rows.
_SHORT_ROW = 8
# The columns of a task. Wider strips stream better, so they grow while enough tasks remain.
_STRIP, _WIDEST_STRIP, _ENOUGH_TASKS = 2048, 8192, 8
# The rows that `OuterReduce` reads side by side. Prefetchers follow about this many streams.
_STREAMS, _MAX_GROUPS = 8, 512
# On a Zen 2, reading four distant rows at once reached 45 GB/s, and reading one reached 32.
_INTERLEAVED = 4
_UNCACHED, _WIDE_ROW = 2**22, 256  # Elements.


def _value_to_cache(body: Body) -> Expr | None:
    """A costly value that the last reduction and the row-wise stores both need, as in softmax."""
    final = set(scalar.walk(body.final_expressions(per_row=False))) if body.row_wise else set()
    shared = [x for x in scalar.walk(body.reductions[-1].inputs) if x in final and operands_read(x)]
    costs = {expr: cost(scalar.walk([expr])) for expr in shared}
    return max((x for x in shared if costs[x] > 16), key=costs.__getitem__, default=None)


def _never_rounds(reduction: Reduction) -> bool:
    return all(x.op in ("arg", "min", "max") for x in scalar.walk(reduction.combiner.merge))


@contextmanager
def _chunks(
    b: TiledBuilder, reduction: Reduction, total: State
) -> Iterator[tuple[Expr, Expr, State]]:
    """Yields the start, the length and the accumulator of each chunk of a row.

    A body that cannot be split has rows of any length, so its sums are cut into chunks here.
    """
    columns = b.extents[2]
    if can_split(b.body) or _never_rounds(reduction):
        yield scalar.index(0), columns, total
        return
    with b.loop("first", 0, columns, _ROW_CHUNK) as first:
        so_far = b.start(reduction.combiner, total[0].lanes)
        yield first, b.let(scalar.minimum(columns - first, _ROW_CHUNK), "length"), so_far
        b.assign_all(total, b.combine(reduction.combiner, total, so_far))


class InnerReduce(TiledSchedule):
    """Reduces each row in vectors, and combines the lanes last. A row may have several parts."""

    axes = ("row", "part", "column")

    def build(self, b: TiledBuilder, body: Body) -> None:
        nontemporal = b.nontemporal()
        wide, narrow = widths = tiling.vector_widths(body, b.target)
        kept, (_, parts, columns) = _value_to_cache(body), b.extents
        pitch, ahead = b.let(round_down(columns + 63, 64), "pitch"), b.prefetch_distance(columns)
        memo = b.allocate("kept", kept.dtype, parts * pitch) if kept is not None else None
        with b.tasks() as task, b.loop("row", 0, task.counts[0]) as row:
            start = b.move(task.offsets, b.strides[0], row)
            known: dict[Expr, Expr] = {}
            for number, reduction in enumerate(body.reductions):
                combiner = reduction.combiner
                main, tail = b.start(combiner, wide), b.start(combiner, narrow)
                with b.loop("part", 0, parts) as part, _chunks(b, reduction, main) as chunk:
                    first, length, so_far = chunk
                    offsets = b.move(advance(start, b.strides[2], first), b.strides[1], part)
                    for i, point in b.vectors(offsets, length, widths, ahead):
                        given = known
                        if memo and kept is not None and reduction is body.reductions[-1]:
                            given = known | {kept: b.evaluate([kept], point, known)[0]}
                            at = part * pitch + first + i
                            b.store(memo, at, scalar.splat(given[kept], point.lanes))
                        into = so_far if point.count is None else tail
                        b.accumulate(reduction, into, point, given, masked=True)
                if wide > 1:
                    main = b.combine(combiner, b.reduce_lanes(combiner, main, narrow), tail)
                known |= reduction_results(number, b.reduce_lanes(combiner, main, 1))
            if body.row_wise:
                with b.loop("part", 0, parts) as part:
                    offsets = b.move(start, b.strides[1], part)
                    for i, point in b.vectors(offsets, columns, widths, ahead):
                        given = known
                        if memo and kept is not None:
                            given = known | {kept: b.load(memo, part * pitch + i, point.lanes)}
                        b.epilogue(point._replace(nontemporal=nontemporal), given)
                b.row_epilogue(Point(start), known)
            else:
                b.epilogue(Point(start), known)


def _counted_mask(reduction: Reduction) -> Expr | None:
    value = reduction.inputs[0]
    if reduction.contraction or reduction.combiner.merge != combiners.sum_(I64).merge:
        return None
    return value.args[0] if value.op == "cast" and value.args[0].dtype is BOOL else None


class InnerReduceUnrolled(TiledSchedule):
    """`InnerReduce` for one cheap reduction, over several distant rows at once.

    Several streams get more memory bandwidth than one, and the rows hide each other's latency.
    """

    axes = ("row", "part", "column")

    def build(self, b: TiledBuilder, body: Body) -> None:
        (reduction,), (_, parts, columns) = body.reductions, b.extents
        mask = _counted_mask(reduction)
        nodes = body.nodes if mask is None else scalar.walk([mask])
        lanes, ahead = b.target.vector_bytes // widest_itemsize(nodes), b.prefetch_distance(columns)
        with b.tasks() as task:
            rows = task.counts[0]
            apart = b.let(ceil_div(rows, _INTERLEAVED), "apart")
            with b.loop("row", 0, apart) as row:
                # Past the last row, that row is computed again and not stored.
                numbers = [row + k * apart for k in range(_INTERLEAVED)]
                starts = [
                    b.move(task.offsets, b.strides[0], scalar.minimum(n, rows - 1)) for n in numbers
                ]
                states = [b.start(reduction.combiner, lanes if mask is None else 1) for _ in starts]
                with b.loop("part", 0, parts) as part:
                    zero = (scalar.index(0),) * len(body.operands)
                    within = b.move(zero, b.strides[1], part)
                    for _, point in b.vectors(within, columns, (lanes, lanes), ahead):
                        for start, so_far in zip(starts, states, strict=True):
                            here = point._replace(offsets=advance(start, point.offsets, 1))
                            if mask is None:
                                b.accumulate(reduction, so_far, here, {}, masked=True)
                            else:
                                chosen = b.active(b.evaluate([mask], here, {})[0], here)
                                b.assign(so_far[0], so_far[0] + scalar.count_true(chosen))
                for number, start, so_far in zip(numbers, starts, states, strict=True):
                    with b.when(number < rows):
                        total = b.reduce_lanes(reduction.combiner, so_far, 1)
                        b.epilogue(Point(start), reduction_results(0, total))


class _RowGroups(NamedTuple):
    """Each top in `range(0, tops, hop)` starts a group, the rows `range(top, top + span, gap)`."""

    tops: int
    hop: int
    span: int
    gap: int


def _row_groups(rows: int, width: int, elements: int, target: Target) -> _RowGroups:
    gap = cdiv(rows, _INTERLEAVED)
    apart = target.interleaves_rows and elements >= _UNCACHED and width >= _WIDE_ROW
    if apart and _STREAMS <= gap <= _MAX_GROUPS:
        # Each row then follows a row of the previous group, so the prefetchers never restart.
        return _RowGroups(gap, 1, rows, gap)
    # The groups are added one after another, so a column that cannot be split gets larger ones.
    height = maximum(_STREAMS, rows // _MAX_GROUPS)
    return _RowGroups(max(rows, 1), height, height, 1)


class OuterReduce(TiledSchedule):
    """Reduces a strip of columns a few rows at a time, with the partial results in scratch."""

    axes = ("batch", "row", "column")

    def build(self, b: TiledBuilder, body: Body) -> None:
        widths, rows = tiling.vector_widths(body, b.target), b.extents[1]
        tops, hop, span, gap = map(b.size, _RowGroups._fields)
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

        with b.tasks() as task, b.loop("batch", 0, task.counts[0]) as batch:
            start, columns = b.move(task.offsets, b.strides[0], batch), task.counts[2]
            for number, reduction in enumerate(body.reductions):
                with b.loop("top", 0, tops, hop) as top:
                    bottom = b.let(scalar.minimum(top + span, rows), "bottom")
                    for i, point in b.vectors(start, columns, widths):
                        known = earlier(number, i, point.lanes)
                        so_far = b.start(reduction.combiner, point.lanes)
                        with b.loop("row", top, bottom, gap) as row:
                            b.accumulate(reduction, so_far, point.moved(b.strides[1], row), known)
                        with b.when(top > 0):
                            above = load(results[number], i, point.lanes)
                            b.assign_all(so_far, b.combine(reduction.combiner, above, so_far))
                        for buffer, value in zip(results[number], so_far, strict=True):
                            b.store(buffer, i, value)
            with b.loop("row", 0, rows if body.row_wise else 1) as row:
                offsets = b.move(start, b.strides[1], row) if body.row_wise else start
                for i, point in b.vectors(offsets, columns, widths):
                    b.epilogue(point, earlier(len(body.reductions), i, point.lanes))
            if any(store.per_row for store in body.stores):
                for i, point in b.vectors(start, columns, widths):
                    b.row_epilogue(point, earlier(len(body.reductions), i, point.lanes))


def _inner_variants(body: Body) -> list[TiledSchedule]:
    dense = unit_strides(body, None if body.row_wise else body.reduction_operands)
    simple = can_split(body) and len(body.reductions[0].combiner.identity) == 1
    # The epilogue runs only once for each row, so it matters only for the size of the code.
    each = [*scalar.walk(body.reductions[0].inputs), *body.merge_nodes]
    cheap = cost(each) <= 27 and cost(body.nodes) <= 100
    fast = InnerReduceUnrolled(dense) if simple and cheap else InnerReduce(dense)
    return list(dict.fromkeys([fast, InnerReduce((None,) * len(dense))]))


def _outer_variants(body: Body) -> list[OuterReduce]:
    dense, inputs = unit_strides(body), body.reduction_operands
    patterns = [dense]
    if body.sums_products:
        patterns = [(*dense[:k], 0, *dense[k + 1 :]) for k in inputs]
    elif body.reductions[0].combiner.pools and body.operands[0] is F32:
        # Most pooling has a stride of 2.
        patterns.append(tuple(2 if k in inputs else x for k, x in enumerate(dense)))
    return [OuterReduce(strides) for strides in [*patterns, (None,) * len(dense)]]


def variants(body: Body) -> list[TiledSchedule]:
    return [*_inner_variants(body), *_outer_variants(body)]


def _is_outer(kernel: Kernel) -> bool:
    parallel, reduced = kernel.parallel, kernel.reduced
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


def _has_many_rows(kernel: Kernel) -> bool:
    return total_extent(kernel.parallel) >= _ENOUGH_ROWS


def where_to_split(kernel: Kernel) -> tuple[Kernel, int, int] | None:
    """The arguments of `split_reduction`, unless `schedule` can take `kernel` as it is."""
    parallel, reduced = kernel.parallel, kernel.reduced
    if not can_split(kernel.body) or not reduced or not total_extent(reduced):
        return None
    outer = _is_outer(kernel)
    inner = [] if outer else [reduced.pop()]
    # The longest axis gets the loop, which leaves the fewest partial results.
    axes = (*parallel, *sorted(reduced, key=lambda axis: axis.extent), *inner)
    if outer:
        least, most = _COLUMN_CHUNKS
        cut, limit = (
            len(axes) - 1,
            minimum(maximum(tiling.TASK_WORK // parallel[-1].extent, least), most),
        )
        if len(reduced) == 1 and axes[cut].extent <= limit:
            # A single strip would leave all threads but one idle.
            strips = total_extent(parallel) // _STRIP
            small = tiling.total_work(kernel) < 4 * tiling.TASK_WORK or axes[cut].extent < 128
            if strips > 1 or small:
                return None
            limit = cdiv(axes[cut].extent, 2)
    elif not reduced and _never_rounds(*kernel.body.reductions) and _has_many_rows(kernel):
        return None
    elif inner[0].extent > _ROW_CHUNK or not reduced:
        cut, limit = len(axes) - 1, _ROW_CHUNK
    else:
        # A short part runs in the tail loop's one vector, so it counts as a whole wide vector.
        cut, limit = len(axes) - 2, _ROW_CHUNK // max(inner[0].extent, 64)
    if cut == len(parallel) and axes[cut].extent <= limit:
        return None
    multiple = _STREAMS if outer else 64 if cut == len(axes) - 1 else 1
    return replace(kernel, axes=axes), cut, tiling.even_block(axes[cut].extent, limit, multiple)


def _schedule_inner(kernel: Kernel, context: ScheduleContext) -> tuple[Schedule, LaunchParams]:
    body, unit, parallel, reduced = kernel.body, kernel.unit_axis, kernel.parallel, kernel.reduced
    rows, parts, columns = (unit, *parallel)[-1], *(unit, unit, *reduced)[-2:]
    chosen = tiling.choose(_inner_variants(body), kernel, columns, context)
    unrolled = isinstance(chosen, InnerReduceUnrolled)
    # Combining the lanes costs about as much as 64 elements do.
    wanted = maximum(tiling.task_elements(body) // (total_extent(reduced) + 64), rows.extent // 64)
    height = tiling.even_block(rows.extent, wanted, _INTERLEAVED if unrolled else 1)
    tiles = Tiling((rows, parts, columns), (height, parts.extent, columns.extent), always_cut=1)
    kept = _value_to_cache(body)
    scratch = [] if kept is None else [(kept.dtype, parts.extent * round_up(columns.extent, 64))]
    extra = [] if unrolled else [tiling.wants_nontemporal(kernel, context)]
    return chosen, tiling.launch_params(kernel, tiles, extra, scratch=scratch)


def _schedule_outer(kernel: Kernel, context: ScheduleContext) -> tuple[Schedule, LaunchParams]:
    body, unit, parallel, reduced = kernel.body, kernel.unit_axis, kernel.parallel, kernel.reduced
    batch, columns, rows = *(unit, *parallel)[-2:], (unit, *reduced)[-1]
    length, elements = total_extent(reduced), tiling.task_elements(body)
    if can_split(body):
        strip = maximum(_STRIP, minimum(_WIDEST_STRIP, total_extent(parallel) // _ENOUGH_TASKS))
    else:
        strip = maximum(64, minimum(_STRIP, 4 * elements // max(length, 1)))
    width = tiling.even_block(columns.extent, strip, 64)
    height = tiling.even_block(batch.extent, elements // (maximum(width, 16) * max(length, 1)))
    tiles = Tiling((batch, rows, columns), (height, rows.extent, width))
    scratch = [(x.dtype, round_up(width, 64)) for r in body.reductions for x in r.combiner.identity]
    chosen = tiling.choose(_outer_variants(body), kernel, columns, context)
    groups = _row_groups(length, width, kernel.points, context.target)
    return chosen, tiling.launch_params(kernel, tiles, groups, scratch=scratch)


def schedule(kernel: Kernel, context: ScheduleContext) -> tuple[Schedule, LaunchParams]:
    kernel = with_two_reduction_axes(kernel)
    return (_schedule_outer if _is_outer(kernel) else _schedule_inner)(kernel, context)
