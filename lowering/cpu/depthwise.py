"""The schedule for a window of weights that slides over one plane, as in a depthwise convolution.

No other output shares the plane, so a tile would have a single row, and staging would not pay.
"""

from dataclasses import dataclass

from flowjit.ir.kernel import Axis, Body, Kernel
from flowjit.ir.loops import Function
from flowjit.ir.scalar import Expr, minimum
from flowjit.lowering.body_builder import Point, Steps, advance, reduction_results
from flowjit.lowering.contraction import factors, is_tiled_contraction
from flowjit.lowering.cpu import tiling
from flowjit.lowering.cpu.gemm import microkernel
from flowjit.lowering.cpu.tiling import TiledBuilder, Tiling
from flowjit.lowering.schedule import LaunchParams
from flowjit.lowering.target import Target

_SHEET, _ROW, _COLUMN, _TAP_ROW, _TAP = range(5)
# Enough sums to hide their latency, and a divisor of the usual sides of small images.
_HEIGHT = 7
# They are added in one run, so this bounds the rounding error.
_MOST_TAPS = 1024


@dataclass(frozen=True)
class DepthwiseConv:
    """A vector in each of several rows shares each weight. `steps` are along the columns."""

    steps: Steps

    def lower(self, body: Body, target: Target) -> Function:
        b = TiledBuilder(body, target, ["sheet", "row", "column", "tap_row", "tap"])
        b.fix_strides(_COLUMN, self.steps)
        (reduction,), (weight, plane) = body.reductions, factors(body)
        lanes, down = target.vector_bytes // plane.dtype.itemsize, b.strides[_ROW]
        spill = b.allocate("tile", plane.dtype, _HEIGHT * lanes, "stack")

        def sum_up(point: Point, rows: Expr) -> None:
            sums = [b.start(reduction.combiner, lanes) for _ in range(_HEIGHT)]
            with b.loop("tap_row", 0, b.extents[_TAP_ROW]) as tap_row:
                line = b.move(point.offsets, b.strides[_TAP_ROW], tap_row)
                with b.loop("tap", 0, b.extents[_TAP]) as tap:
                    here = b.move(line, b.strides[_TAP], tap)
                    known = {weight: b.evaluate([weight], Point(here), {})[0]}
                    for r, so_far in enumerate(sums):
                        # Past the last row, that row is computed again and not stored.
                        at = point._replace(offsets=advance(here, down, minimum(rows - 1, r)))
                        b.accumulate(
                            reduction, so_far, b.evaluate(reduction.inputs, at, known), None
                        )
            microkernel.spill_tile(b, spill, [total for (total,) in sums], lanes)
            with b.loop("r", 0, rows) as row:
                at = point._replace(offsets=advance(point.offsets, down, row))
                b.epilogue(at, reduction_results(0, (b.load(spill, row * lanes, lanes),)))

        with b.tasks() as task, b.loop("sheet", 0, task.counts[_SHEET]) as sheet:
            with b.loop("top", 0, task.counts[_ROW], _HEIGHT) as top:
                start = b.move(advance(task.offsets, b.strides[_SHEET], sheet), down, top)
                rows = b.let(minimum(task.counts[_ROW] - top, _HEIGHT), "rows")
                for _, point in b.vectors(
                    start, b.strides[_COLUMN], task.counts[_COLUMN], (lanes, lanes)
                ):
                    sum_up(point, rows)
        return b.function()


def variants(body: Body) -> list[DepthwiseConv]:
    if not is_tiled_contraction(body):
        return []
    (weight, plane), plain = (x.attr for x in factors(body)), microkernel.plain_steps(body)
    return [
        DepthwiseConv(
            tuple({weight: 0, plane: stride}.get(k, step) for k, step in enumerate(plain))
        )
        for stride in (1, 2)
    ]


def schedule(kernel: Kernel) -> tuple[DepthwiseConv, LaunchParams] | None:
    parallel = [axis for axis in kernel.axes if not axis.reduced]
    taps = [axis for axis in kernel.axes if axis.reduced]
    if len(parallel) < 2 or len(taps) != 2 or not 0 < taps[0].extent * taps[1].extent <= _MOST_TAPS:
        return None
    sheets, rows, columns = (tiling.unit_axis(kernel), *parallel)[-3:]
    chosen = next((x for x in variants(kernel.body) if tiling.fits(x.steps, columns)), None)
    if chosen is None or rows.strides[factors(kernel.body)[0].attr]:
        return None
    wanted = 4 * tiling.TASK_WORK // (taps[0].extent * taps[1].extent * max(columns.extent, 16))
    height = tiling.even_block(rows.extent, wanted, _HEIGHT)
    axes: tuple[Axis, ...] = sheets, rows, columns, *taps
    blocks = (
        tiling.even_block(sheets.extent, wanted // height),
        height,
        *(x.extent for x in axes[2:]),
    )
    return chosen, LaunchParams(
        *tiling.launch_sizes(kernel, Tiling(axes, blocks)), tiling.total_work(kernel)
    )
