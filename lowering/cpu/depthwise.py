"""The schedule for depthwise convolution: a window of weights that slides over a single plane.

No other output channel reads the plane, so a GEMM would have M = 1, and packing would not pay.
The vectors lie along a row of the plane, or with channels last, along the channels.
"""

from flowjit.ir.contraction import Contraction, gemm_factors, has_prologue
from flowjit.ir.kernel import Axis, Body, Kernel
from flowjit.ir.scalar import Expr, minimum
from flowjit.lowering.axes import output_strides, total_extent
from flowjit.lowering.body_builder import Point, advance, reduction_results
from flowjit.lowering.cpu import tiling
from flowjit.lowering.cpu.tiling import TiledBuilder, TiledSchedule, Tiling
from flowjit.lowering.schedule import LaunchParams

_BATCH, _ROW, _COLUMN, _TAP_ROW, _TAP = range(5)
# Enough sums to hide their latency, and a divisor of the usual sides of small images.
_HEIGHT = 7
# The taps are added one after another, so this bounds the rounding error.
_MAX_TAPS = 1024


class DepthwiseConv(TiledSchedule):
    """Loads each weight once for a vector of outputs in each of several rows."""

    axes = ("batch", "row", "column", "tap_row", "tap")

    def build(self, b: TiledBuilder, body: Body) -> None:
        (reduction,), (weight, plane) = body.reductions, gemm_factors(body)
        lanes, down = b.target.lanes(plane.dtype), b.strides[_ROW]
        # Along the channels, two vectors share the work on their addresses.
        wide = lanes * (1 + (self.strides[weight.attr] == 1))
        spill = b.allocate("tile", plane.dtype, _HEIGHT * wide, "stack")

        def convolve(point: Point, rows: Expr) -> None:
            lanes = point.lanes
            sums = [b.start(reduction.combiner, lanes) for _ in range(_HEIGHT)]
            with b.loop("tap_row", 0, b.extents[_TAP_ROW]) as tap_row:
                line = b.move(point.offsets, b.strides[_TAP_ROW], tap_row)
                with b.loop("tap", 0, b.extents[_TAP]) as tap:
                    here = point._replace(offsets=b.move(line, b.strides[_TAP], tap))
                    known = {weight: b.evaluate([weight], here, {})[0]}
                    for r, so_far in enumerate(sums):
                        # Past the last row, that row is computed again and not stored.
                        at = here.moved(down, minimum(rows - 1, r))
                        b.accumulate(reduction, so_far, at, known)
            b.store_tile(spill, [total for (total,) in sums], lanes)
            with b.loop("r", 0, rows) as row:
                total = b.load(spill, row * lanes, lanes)
                b.epilogue(point.moved(down, row), reduction_results(0, (total,)))

        with b.tasks() as task, b.loop("batch", 0, task.counts[_BATCH]) as batch:
            with b.loop("top", 0, task.counts[_ROW], _HEIGHT) as top:
                start = b.move(advance(task.offsets, b.strides[_BATCH], batch), down, top)
                rows = b.let(minimum(task.counts[_ROW] - top, _HEIGHT), "rows")
                for _, point in b.vectors(start, task.counts[_COLUMN], (wide, lanes)):
                    convolve(point, rows)


def variants(body: Body) -> list[DepthwiseConv]:
    factors = gemm_factors(body)
    if not factors or not body.sums_products or has_prologue(body):
        return []
    (weight, plane), plain = (x.attr for x in factors), output_strides(body)
    return [
        DepthwiseConv(tuple({weight: a, plane: b}.get(k, x) for k, x in enumerate(plain)))
        for a, b in ((0, 1), (0, 2), (1, 1))
    ]


def schedule(kernel: Kernel, found: Contraction) -> tuple[DepthwiseConv, LaunchParams] | None:
    batch, rows, columns = (kernel.unit_axis, kernel.unit_axis, *found.parallel)[-3:]
    taps = total_extent(found.k)
    # A weight serves all the rows.
    if rows not in found.n or len(found.k) != 2 or not 0 < taps <= _MAX_TAPS:
        return None
    chosen = next((x for x in variants(kernel.body) if x.fits(columns)), None)
    if chosen is None:
        return None
    wanted = 4 * tiling.TASK_WORK // (taps * max(columns.extent, 16))
    height = tiling.even_block(rows.extent, wanted, _HEIGHT)
    group = tiling.even_block(batch.extent, wanted // height)
    whole: list[Axis] = [columns, *found.k]
    tiles = Tiling((batch, rows, *whole), (group, height, *(axis.extent for axis in whole)))
    return chosen, tiling.launch_params(kernel, tiles)
