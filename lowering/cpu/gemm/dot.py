"""The schedule for products of a few rows, whose factors are both dense along K.

Packing B would cost more than the arithmetic, so each result is a dot product in vectors along K.
A prologue, such as a cast or dequantising, runs in registers, and B is read from memory once.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product

from flowjit.ir import scalar, sizes
from flowjit.ir.contraction import MAX_PANEL_DEPTH, Contraction, gemm_factors, has_prologue
from flowjit.ir.kernel import Axis, Body, Kernel
from flowjit.ir.loop_builder import ceil_div
from flowjit.ir.loops import Function
from flowjit.ir.scalar import Expr, minimum
from flowjit.lowering.axes import StaticStrides, cdiv, round_up, total_extent
from flowjit.lowering.body_builder import Offsets, Point, advance, reduction_results
from flowjit.lowering.cpu import tiling
from flowjit.lowering.cpu.gemm.blocking import BATCH, M, N, depth_axes, strides_along_k
from flowjit.lowering.cpu.gemm.indirect import row_axes
from flowjit.lowering.cpu.tiling import TiledBuilder, Tiling
from flowjit.lowering.schedule import LaunchParams, ScheduleContext
from flowjit.lowering.target import Target

_MAX_ROWS, _HEIGHTS = 32, (1, 2, 4)
_TASKS_PER_THREAD = 4
_MAX_UNROLLED = 128  # Elements of K.


def _width(mr: int, body: Body, target: Target) -> int:
    """The sums, a vector of each column and a prologue's values stay in registers."""
    if mr < 4 or target.vector_registers == 32:
        return 4
    return 2 if has_prologue(body) else 3


@dataclass(frozen=True)
class DotProducts:
    """Computes `mr` rows by a few columns at once. Those lie far apart, so each is one stream."""

    mr: int
    strides: StaticStrides  # Along the innermost axis of K.
    # The two inner axes of K, if they are a short group that the code is specialised for.
    group: tuple[Axis, ...] = ()

    def lower(self, body: Body, target: Target) -> Function:
        outer = [f"k{level}" for level in range(depth_axes(body) - 1)]
        b = TiledBuilder(body, target, ["batch", "m", "n", *outer, "column"], self.strides)
        dtype, nr = gemm_factors(body)[0].dtype, _width(self.mr, body, target)
        lanes, pitch = target.lanes(dtype), b.size("pitch")
        results = b.allocate("results", dtype, (b.extents[M] + self.mr) * pitch)
        with b.tasks() as task, b.loop("batch", 0, task.counts[BATCH]) as batch:
            corner = b.move(task.offsets, b.strides[BATCH], batch)
            rows, columns = b.extents[M], task.counts[N]
            apart = b.let(ceil_div(columns, nr), "apart")
            with b.loop("j", 0, apart) as j, b.loop("i", 0, rows, self.mr) as i:
                # Past the last row or column, that one is computed again.
                down = [b.let(minimum(i + r, rows - 1)) for r in range(self.mr)]
                across = [b.let(minimum(j + c * apart, columns - 1)) for c in range(nr)]
                lefts = [b.move(corner, b.strides[M], x) for x in down]
                rights = [b.move(corner, b.strides[N], x) for x in across]
                for row, sums in zip(
                    down, _sums(b, self._points(b, lanes), lefts, rights), strict=True
                ):
                    for column, total in zip(across, sums, strict=True):
                        (total,) = b.reduce_lanes(body.reductions[0].combiner, (total,), 1)
                        b.store(results, row * pitch + column, total)
            with b.loop("i", 0, rows) as i, b.loop("j", 0, columns, lanes) as j:
                at = advance(advance(corner, b.strides[M], i), b.strides[N], j)
                total = b.load(results, i * pitch + j, lanes)
                point = Point(at, b.strides[N], lanes, b.let(columns - j, "left"))
                b.epilogue(point, reduction_results(0, (total,)))
        return b.function()

    def _points(self, b: TiledBuilder, lanes: int) -> Iterator[Point]:
        """Loops over K."""
        within = (scalar.index(0),) * len(b.body.operands)
        looped = slice(N + 1, -2 if self.group else -1)
        with ExitStack() as stack:
            for extent, strides in zip(b.extents[looped], b.strides[looped], strict=True):
                within = b.move(within, strides, stack.enter_context(b.loop("k", 0, extent)))
            if not self.group:
                yield from (x for _, x in b.vectors(within, b.extents[-1], (lanes, lanes)))
                return
            middle, inner = (tuple(map(scalar.index, x.strides)) for x in self.group)
            for j, i in product(range(0, self.group[1].extent, lanes), range(self.group[0].extent)):
                yield Point(advance(advance(within, middle, i), inner, j), inner, lanes)


def _sums(
    b: TiledBuilder, points: Iterator[Point], lefts: list[Offsets], rights: list[Offsets]
) -> list[list[Expr]]:
    """A vector of partial sums for each row and column."""
    (reduction,), (lhs, rhs) = b.body.reductions, gemm_factors(b.body)
    lanes = b.target.lanes(lhs.dtype)
    sums = [[b.start(reduction.combiner, lanes)[0] for _ in rights] for _ in lefts]

    def factor(expr: Expr, start: Offsets, point: Point) -> Expr:
        here = point._replace(offsets=advance(start, point.offsets, 1))
        (value,) = b.evaluate([expr], here, {})
        if point.count is None:
            return value
        # A prologue may make anything of the zeros past the end.
        return b.let(scalar.select(scalar.first_lanes(point.count, lanes), value, 0.0))

    for point in points:
        columns = [factor(rhs, start, point) for start in rights]
        for start, own in zip(lefts, sums, strict=True):
            row = factor(lhs, start, point)
            for column, total in zip(columns, own, strict=True):
                b.assign(total, reduction.accumulate((total,), (row, column))[0])
    return sums


def variants(body: Body) -> list[DotProducts]:
    if not body.sums_products or not gemm_factors(body):
        return []
    return [DotProducts(mr, strides_along_k(body)) for mr in _HEIGHTS]


def schedule(
    kernel: Kernel, found: Contraction, context: ScheduleContext
) -> tuple[DotProducts, LaunchParams] | None:
    body, unit, dtype = kernel.body, kernel.unit_axis, found.lhs.dtype
    levels, lanes = depth_axes(body), context.target.lanes(dtype)
    if not body.sums_products or not found.n or not 0 < len(found.k) <= levels:
        return None
    strides, found = strides_along_k(body), found._replace(n=found.n[-1:])
    is_dense = all(x in (None, y) for x, y in zip(strides, found.k[-1].strides, strict=True))
    batch, m, n = ([unit, *x][-1] for x in (found.batch, found.m, found.n))
    depth = total_extent(found.k)
    if not is_dense or not 4 * lanes <= depth <= MAX_PANEL_DEPTH * lanes:
        return None
    # Each result's lanes must be added up, which a short K does not amortise.
    if total_extent(row_axes(found)) > _MAX_ROWS or (m.extent > 4 and lanes * m.extent > depth):
        return None
    # Loading the columns costs about as much as another row.
    mr = min(_HEIGHTS, key=lambda x: cdiv(m.extent, x) * (x + 1))
    batches = total_extent(found.batch)
    work = batches * (m.extent + 3) * n.extent * depth // 4
    parts = sizes.minimum(_TASKS_PER_THREAD * context.threads, work // tiling.TASK_WORK)
    limit = cdiv(n.extent, cdiv(sizes.maximum(parts, 1), batches))
    width = tiling.even_block(n.extent, sizes.minimum(limit, 2048), 48)
    group = tiling.even_block(batch.extent, tiling.TASK_WORK // (work // batches))
    k, unrolled = [*[unit] * levels, *found.k][-levels:], tuple[Axis, ...]()
    if levels > 1 and len(found.k) > 1:
        k[:2] = sorted(k[:2], key=lambda axis: -axis.extent)
        if context.specialise and total_extent(k[1:]) <= _MAX_UNROLLED and not k[2].extent % lanes:
            unrolled = k[1]._replace(reduced=True), k[2]
    tiles = Tiling((batch, m, n, *k), (group, m.extent, width, *(x.extent for x in k)))
    pitch = round_up(width, lanes)
    scratch = [(dtype, (m.extent + mr) * pitch)]
    return DotProducts(mr, strides, unrolled), tiling.launch_params(
        kernel, tiles, [pitch], work, scratch
    )
