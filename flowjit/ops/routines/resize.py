"""Resizes an 8-bit image, horizontally and then vertically, with Pillow's weights and rounding.

A pixel is an int32 whose three low bytes are its colours. The image lies in the corner of a larger
canvas and its size is passed as data, so that random crops of any size share a few plans.
"""

from typing import NamedTuple

from flowjit.ir import build
from flowjit.ir.dtypes import F64, I32, I64
from flowjit.ir.graph import Value
from flowjit.ir.loop_builder import RoutineBuilder
from flowjit.ir.loops import Buffer
from flowjit.ir.scalar import Expr, cast, const, index, maximum, minimum, select

_FRACTION_BITS = 22  # With this many in a weight, sums of bytes times weights fit in 32 bits.
_BAND = 16  # Rows that are resized side by side, in the lanes of a vector.
_SHIFTS = (0, 8, 16)


def _weight(distance: Expr, cubic: bool) -> Expr:
    x = abs(distance)
    if not cubic:
        return maximum(1.0 - x, 0.0)
    near, far = (1.5 * x - 2.5) * x * x + 1.0, (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5
    return select(x < 1.0, near, select(x < 2.0, far, 0.0))


class _Taps(NamedTuple):
    firsts: Buffer  # For each output position, the first input position that it reads.
    offsets: Buffer  # Where each position's weights start, with one more entry for the end.
    weights: Buffer


def _taps(b: RoutineBuilder, old: Expr, most: Expr, new: Expr, cubic: bool) -> _Taps:
    """Computes the filter taps. A position has at most 4 max(old / new, 1) + 2 weights."""
    taps = _Taps(
        b.allocate("firsts", I64, new),
        b.allocate("offsets", I64, new + 1),
        b.allocate("weights", I32, most * 4 + new * 6),
    )
    step = b.let(cast(old, F64) / cast(new, F64), "step")
    filter_scale = b.let(maximum(step, 1.0), "filter_scale")
    support = b.let(filter_scale * (1.0 + cubic), "support")
    inverse_scale = b.let(1.0 / filter_scale, "inverse_scale")
    offset = b.variable(index(0), "offset")
    b.store(taps.offsets, 0, offset)
    with b.loop("x", 0, new) as x:
        centre = b.let((cast(x, F64) + 0.5) * step, "centre")
        first = b.let(maximum(cast(centre - support + 0.5, I64), 0), "first")
        stop = b.let(minimum(cast(centre + support + 0.5, I64), old), "stop")
        total = b.variable(const(F64, 0), "total")
        with b.loop("k", first, stop) as k:
            b.assign(total, total + _weight((cast(k, F64) - centre + 0.5) * inverse_scale, cubic))
        with b.loop("k", first, stop) as k:
            share = b.let(_weight((cast(k, F64) - centre + 0.5) * inverse_scale, cubic) / total)
            half = select(share < 0.0, const(F64, -0.5), 0.5)
            b.store(taps.weights, offset + k - first, cast(share * 2.0**_FRACTION_BITS + half, I32))
        b.assign(offset, offset + stop - first)
        b.store(taps.firsts, x, first)
        b.store(taps.offsets, x + 1, offset)
    return taps


def _resample_lines(
    b: RoutineBuilder, taps: _Taps, source: Buffer, target: Buffer, count: Expr, length: Expr
) -> None:
    """Each of `count` lines of `target` is a weighted sum of lines of `source`."""
    with b.loop("line", 0, count) as line:
        start, stop = (b.load(taps.offsets, line + k) for k in (0, 1))
        shift = b.let(b.load(taps.firsts, line) - start, "shift")
        with b.loop("i", 0, length, kind="vector") as i:
            sums = [b.variable(const(I32, 1 << (_FRACTION_BITS - 1)), "sum") for _ in _SHIFTS]
            with b.loop("k", start, stop) as k:
                pixel = b.load(source, (k + shift) * length + i, name="pixel")
                weight = b.load(taps.weights, k, name="weight")
                for total, bits in zip(sums, _SHIFTS, strict=True):
                    b.assign(total, total + ((pixel >> bits) & 255) * weight)
            red, green, blue = (
                minimum(maximum(total >> _FRACTION_BITS, 0), 255) << bits
                for total, bits in zip(sums, _SHIFTS, strict=True)
            )
            b.store(target, line * length + i, red | green | blue)


@RoutineBuilder.define("resize_{kind}")
def _resizer(b: RoutineBuilder, kind: str) -> None:
    most_rows, pitch, new_rows, new_columns = map(
        b.size, ("most_rows", "pitch", "new_rows", "new_columns")
    )
    canvas = b.array("canvas", I32, "in")
    extents = b.array("extents", I64, "in")
    result = b.array("result", I32, "out")
    rows = b.let(minimum(maximum(b.load(extents, 0), 1), most_rows), "rows")
    columns = b.let(minimum(maximum(b.load(extents, 1), 1), pitch), "columns")
    across = _taps(b, columns, pitch, new_columns, kind == "cubic")
    down = _taps(b, rows, most_rows, new_rows, kind == "cubic")
    wide = b.allocate("wide", I32, pitch * _BAND)
    narrow = b.allocate("narrow", I32, new_columns * _BAND)
    intermediate = b.allocate("intermediate", I32, (most_rows + _BAND) * new_columns)
    with b.loop("top", 0, rows, _BAND) as top:
        starts = [b.let(minimum(top + k, rows - 1) * pitch, "start") for k in range(_BAND)]
        with b.loop("x", 0, columns) as x:
            for k in range(_BAND):
                b.store(wide, x * _BAND + k, b.load(canvas, starts[k] + x))
        _resample_lines(b, across, wide, narrow, new_columns, index(_BAND))
        with b.loop("x", 0, new_columns) as x:
            for k in range(_BAND):
                b.store(intermediate, (top + k) * new_columns + x, b.load(narrow, x * _BAND + k))
    _resample_lines(b, down, intermediate, result, new_rows, new_columns)


def resized(canvas: Value, extents: Value, shape: tuple[int, int], cubic: bool) -> Value:
    """`extents` holds the image's height and width."""
    routine = _resizer("cubic" if cubic else "linear")
    return build.call(routine, (), (*canvas.shape, *shape), canvas, extents, shape)[0]
