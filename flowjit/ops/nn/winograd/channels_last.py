"""With channels last, Winograd's method along both axes: F(4, 3) down, and F(2, 3) across.

A tile of 4 × 2 results takes 24 products for each pair of channels, where direct sums take 72.
F(2, 3) mixes only the inputs of a result's own window, so the repair's tests hold as they are.
"""

from collections.abc import Callable, Sequence
from itertools import product

from flowjit.core.errors import InvalidError
from flowjit.ir import affine, build
from flowjit.ir.dtypes import F32, I64
from flowjit.ir.graph import Shape, Value
from flowjit.ir.loop_builder import RoutineBuilder
from flowjit.ir.scalar import Expr, apply
from flowjit.ops.nn.spatial import Padding, bordered
from flowjit.ops.nn.winograd.common import CHANNEL_RUN, PLANES, ROWS, TAPS
from flowjit.ops.nn.winograd.output_repair import repaired_outputs
from flowjit.ops.nn.winograd.transforms import DENOMINATOR, MIN_CHANNELS, combination, matrix
from flowjit.ops.routines.rows import permuted

_COLUMNS, _SPAN = 2, 4  # Of a tile's results, and of its inputs.
_POSITIONS = PLANES * _SPAN
_ACROSS: dict[str, list[list[float]]] = {
    "input": [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
    "filters": [[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]],
    "output": [[1, 1, 1, 0], [0, 1, -1, -1]],
}


def suits_filters(filters: Shape) -> bool:
    is_wide = min(filters[:2]) >= MIN_CHANNELS and not filters[1] % CHANNEL_RUN
    return filters[2:] == (TAPS, TAPS) and is_wide


def tiles_of(sizes: Shape) -> tuple[int, int]:
    return (sizes[0] + (ROWS - 1)) // ROWS, (sizes[1] + (_COLUMNS - 1)) // _COLUMNS


def _transformed(b: RoutineBuilder, name: str, load: Callable[[int, int], Expr]) -> list[Expr]:
    """Multiplies a tile by the named matrices of both axes. The results are in row-major order."""

    def times(rows: Sequence[Sequence[float]], line: Sequence[Expr]) -> list[Expr]:
        return [b.let(combination(row, line)) for row in rows]

    down, across = matrix(name), _ACROSS[name]
    columns = [
        times(down, [load(i, j) for i in range(len(down[0]))]) for j in range(len(across[0]))
    ]
    return [x for row in zip(*columns, strict=True) for x in times(across, row)]


@RoutineBuilder.define("winograd_filters")
def _filter_transform(b: RoutineBuilder) -> None:
    channels = b.size("channels")
    taps, planes = b.array("taps", F32, "in"), b.array("planes", F32, "out")
    with b.loop("c", 0, channels, kind="vector") as c:
        found = _transformed(b, "filters", lambda i, j: b.load(taps, (i * TAPS + j) * channels + c))
        for k, value in enumerate(found):
            b.store(planes, k * channels + c, value)


@RoutineBuilder.define("winograd_{name}")
def _image_transform(b: RoutineBuilder, name: str) -> None:
    """A batch element is a row of tiles. Its planes are (position, tile, channel)."""
    down, across, channels = map(b.size, ("down", "across", "channels"))
    is_input = name == "input"
    image = b.array("image", F32, "in" if is_input else "out", shared=True)
    planes = b.array("planes", F32, "out" if is_input else "in")
    number, border = b.load(b.array("number", I64, "in"), 0), (TAPS - 1) * is_input
    pitch = b.let((across * _COLUMNS + border) * channels, "pitch")
    top = b.let((number * ROWS + apply("quot", number, down) * border) * pitch, "top")
    plane = b.let(across * channels, "plane")
    with b.loop("tile", 0, across) as tile, b.loop("c", 0, channels, kind="vector") as c:
        pixel, at = top + tile * _COLUMNS * channels + c, tile * channels + c
        if is_input:
            found = _transformed(
                b, name, lambda i, j: b.load(image, pixel + i * pitch + j * channels)
            )
            for k, value in enumerate(found):
                b.store(planes, at + k * plane, value)
        else:
            found = _transformed(b, name, lambda i, j: b.load(planes, at + (i * _SPAN + j) * plane))
            for (i, j), value in zip(product(range(ROWS), range(_COLUMNS)), found, strict=True):
                b.store(image, pixel + i * pitch + j * channels, value / DENOMINATOR)


def convolve(image: Value, weight: Value, padding: Padding, sizes: Shape) -> Value:
    """`image` and the result are (batch, row, column, channel), and the latter has `sizes`."""
    (batch, *_, channels), outputs, (down, across) = image.shape, weight.shape[0], tiles_of(sizes)
    if weight.shape[1:] != (channels, TAPS, TAPS) or channels % CHANNEL_RUN:
        raise InvalidError(f"Winograd's method cannot take filters of shape {list(weight.shape)}")
    whole = down * ROWS, across * _COLUMNS
    extents = zip(padding, whole, sizes, strict=True)
    source = bordered(image, [(before, after + (n - size)) for (before, after), n, size in extents])
    rows = (batch * down,)
    number = build.iota(rows, [1])
    shape: Shape = _POSITIONS, across, channels
    transform = _image_transform("input")
    (planes,) = build.call(transform, rows, (down, across, channels), source, shape, number)

    filters = build.materialize(permuted(weight, (0, 2, 3, 1)))
    shape = _POSITIONS, channels
    (weights,) = build.call(_filter_transform(), (outputs,), (channels,), filters, shape)

    domain = (*rows, _POSITIONS, across, outputs, channels)
    factors = (
        build.broadcast(planes, domain, (0, 1, 2, 4)),
        build.broadcast(weights, domain, (3, 1, 4)),
    )
    sums = build.contract(*factors, [4])

    shape, transform = (batch, *whole, outputs), _image_transform("output")
    (result,) = build.call(transform, rows, (down, across, outputs), shape, sums, number)
    result = repaired_outputs(result, source, filters, 0, channels, sizes)
    return build.reindex(result, (batch, *sizes, outputs), affine.identity(4))
