"""Winograd's transforms, and the convolution and its two gradients, which are built on them.

The input transform turns six rows into six planes. Each plane is convolved along its rows alone,
and the output transform turns the six results into a tile of four rows. Rows stay whole, so every
step works on long vectors.
"""

from collections.abc import Sequence
from functools import reduce
from math import prod

import numpy as np

from flowjit.core.op import Op
from flowjit.core.vjp import NOT_IMPLEMENTED
from flowjit.ir import affine, build
from flowjit.ir.dtypes import F32
from flowjit.ir.graph import Shape, Value
from flowjit.ir.loop_builder import RoutineBuilder
from flowjit.ir.loops import Buffer
from flowjit.ir.scalar import Expr, fma, select
from flowjit.ops.nn.spatial import Padding
from flowjit.ops.nn.winograd.common import PLANES, ROWS, TAPS
from flowjit.ops.nn.winograd.output_repair import repaired_outputs
from flowjit.ops.nn.winograd.weight_repair import repaired_weight_gradient
from flowjit.ops.routines.rows import permuted

# The interpolation points, besides infinity. They give less error than the usual 0, ±1 and ±2.
_POINTS = np.array([0, 1, -1, 2, -0.5])
# Dividing by this last keeps all coefficients exact, so results on small integers are exact too.
DENOMINATOR = 15.0
_RESULTS = ("output", "weight_grad")
# With fewer channels, or rows saved, the transforms cost more than they save.
MIN_CHANNELS, _MIN_SAVED = 64, 200
# In narrower images a trained network's channels have so few large values that most weight
# gradients need repair. At a width of 7 that took nine times as long as the direct method.
_MIN_WIDTH_FOR_WEIGHTS = 12

# Where a transform finds its rows, in elements: the first row of the first tile, the distance
# between tiles, and the distance between the rows of a tile.
_Rows = tuple[int, int, int]


def winograd_is_faster(batch: int, filters: Shape, sizes: Shape, for_weights: bool) -> bool:
    """Whether Winograd beats a direct sum, for a result of `sizes` at stride and dilation 1."""
    if filters[2:] != (TAPS, TAPS) or min(filters[:2]) < MIN_CHANNELS:
        return False
    saved_rows = sizes[0] - _tiles(sizes[0]) * PLANES // TAPS
    wide_enough = not for_weights or sizes[1] >= _MIN_WIDTH_FOR_WEIGHTS
    return wide_enough and batch * saved_rows * sizes[1] >= _MIN_SAVED


def _tiles(height: int) -> int:
    return -(-height // ROWS)


def matrix(name: str) -> list[list[float]]:
    """The matrix that transforms the named operand into planes, or planes into the named result."""
    others = [np.delete(_POINTS, k) for k in range(len(_POINTS))]
    b_transposed = np.array([*([*np.poly(x)[::-1], 0] for x in others), np.poly(_POINTS)[::-1]])
    a, g = (
        np.vstack([np.vander(_POINTS, n, increasing=True), np.eye(n)[-1]]) for n in (ROWS, TAPS)
    )
    norms = [*(np.prod(point - x) for point, x in zip(_POINTS, others, strict=True)), 1]
    filters = g * DENOMINATOR / np.c_[norms]
    operands = {"input": b_transposed, "grad": a, "filters": filters}
    results = dict(zip(_RESULTS, (a.T, filters.T), strict=True))
    rows: list[list[float]] = (operands | results)[name].astype(np.float32).tolist()
    return rows


def combination(coefficients: Sequence[float], rows: Sequence[Expr]) -> Expr:
    (scale, first), *rest = [(c, x) for c, x in zip(coefficients, rows, strict=True) if c]
    return reduce(lambda total, term: fma(term[0], term[1], total), rest, first * scale)


def _multiply(b: RoutineBuilder, name: str, source: Buffer, target: Buffer) -> None:
    """Multiplies each tile of rows by the named matrix. `_sizes` gives the sizes that it declares.

    Rows past the end of the source count as zeros, and those past the end of the target are
    dropped, so the height need not be a whole number of tiles.
    """
    factors, tiles, width = matrix(name), b.size("tiles"), b.size("width")

    def rows_of(side: str, tile: Expr, count: int) -> list[tuple[Expr, Expr]]:
        start, tile_step, row_step, length = (
            b.size(f"{side}_{size}") for size in ("start", "tile_step", "row_step", "length")
        )
        starts = [start + tile * tile_step + k * row_step for k in range(count)]
        return [(b.let(select(x < length, x, 0), "row"), b.let(x < length)) for x in starts]

    with b.loop("tile", 0, tiles) as tile:
        reads = rows_of("source", tile, len(factors[0]))
        writes = rows_of("target", tile, len(factors))
        with b.loop("j", 0, width, kind="vector") as j:
            rows = [b.let(select(exists, b.load(source, at + j), 0.0)) for at, exists in reads]
            for coefficients, (at, exists) in zip(factors, writes, strict=True):
                value = combination(coefficients, rows)
                with b.when(exists):
                    b.store(target, at + j, value / DENOMINATOR if name in _RESULTS else value)


def _sizes(source: Shape, reads: _Rows, target: Shape, writes: _Rows, tiles: int) -> Shape:
    return tiles, target[-1], *reads, prod(source), *writes, prod(target)


@RoutineBuilder.define("winograd_{name}")
def _transform(b: RoutineBuilder, name: str) -> None:
    source = b.array("source", F32, "in")
    _multiply(b, name, source, b.array("target", F32, "out"))


@RoutineBuilder.define("winograd_input")
def _input_transform(b: RoutineBuilder) -> None:
    """Pads each image first, so that the padded copy is still in the cache when it is read."""
    rows, columns, corner, pitch, length = map(
        b.size, ("rows", "columns", "corner", "pitch", "length")
    )
    image = b.array("image", F32, "in")
    padded, planes = (b.array(x, F32, "out") for x in ("padded", "planes"))
    with b.loop("k", 0, length, kind="vector") as k:
        b.store(padded, k, 0.0)
    with b.loop("i", 0, rows) as i, b.loop("j", 0, columns, kind="vector") as j:
        b.store(padded, corner + i * pitch + j, b.load(image, i * columns + j))
    _multiply(b, "input", padded, planes)


def _transformed(
    name: str, source: Value, reads: _Rows, shape: Shape, writes: _Rows, tiles: int, batched: int
) -> Value:
    """The first `batched` dimensions are kept, and the result has `shape` after them."""
    sizes = _sizes(source.shape[batched:], reads, shape, writes, tiles)
    return build.call(_transform(name), source.shape[:batched], sizes, source, shape)[0]


def _in_image(width: int) -> _Rows:
    return 0, ROWS * width, width


def _in_planes(tiles: int, width: int) -> _Rows:
    return 0, width, tiles * width


def _padded_and_planes(input: Value, padding: Padding) -> tuple[Value, ...]:
    """The input padded to whole tiles, and its planes: (batch, channel, plane, tile, column)."""
    (above, below), (left, right) = padding
    rows, columns = input.shape[2:]
    tiles, pitch = _tiles(above + rows + below - TAPS + 1), left + columns + right
    padded, planes = (tiles * ROWS + TAPS - 1, pitch), (PLANES, tiles, pitch)
    sizes = rows, columns, above * pitch + left, pitch, prod(padded)
    more = _sizes(padded, _in_image(pitch), planes, _in_planes(tiles, pitch), tiles)
    return build.call(_input_transform(), input.shape[:2], sizes + more, input, padded, planes)


def _shifted(planes: Value, domain: Shape, axes: Shape, tap: int) -> Value:
    *outer, column = map(affine.axis, axes)
    along = affine.weighted_sum([(column, 1), (affine.axis(tap), 1)])
    return build.reindex(planes, domain, (*outer, along))


def _define_forward(input: Value, weight: Value, padding: Padding, flipped: bool) -> Value:
    """The convolution, or if `flipped` its input gradient.

    For that, the filters are rotated by 180° and their input and output channels are swapped.
    """
    if flipped:
        padding = [(TAPS - 1 - before, TAPS - 1 - after) for before, after in padding]
    source, planes = _padded_and_planes(input, padding)
    height = input.shape[2] + sum(padding[0]) - TAPS + 1
    batch, tiles, width = input.shape[0], planes.shape[3], planes.shape[4] - TAPS + 1
    # With the summed channels innermost, every kernel reads the filters contiguously.
    filters = build.materialize(permuted(weight, (1, 2, 3, 0) if flipped else (0, 2, 3, 1)))
    outputs, channels = filters.shape[0], filters.shape[3]
    first, step = ((TAPS * TAPS - 1) * channels, -channels) if flipped else (0, channels)
    target: tuple[Shape, _Rows] = (PLANES, TAPS, channels), _in_planes(TAPS, channels)
    weight_planes = _transformed("filters", filters, (first, step, TAPS * step), *target, TAPS, 1)

    domain = (batch, outputs, PLANES, tiles, width, TAPS, channels)
    left = build.broadcast(weight_planes, domain, (1, 2, 5, 6))
    sums = build.contract(left, _shifted(planes, domain, (0, 6, 2, 3, 4), 5), [5, 6])

    target = (height, width), _in_image(width)
    result = _transformed("output", sums, _in_planes(tiles, width), *target, tiles, 2)
    return repaired_outputs(result, source, filters, first, step)


def _define_weights(input: Value, grad: Value, padding: Padding) -> Value:
    source, planes = _padded_and_planes(input, padding)
    (batch, outputs, _, width), channels, tiles = grad.shape, input.shape[1], planes.shape[3]
    target = (PLANES, tiles, width), _in_planes(tiles, width)
    grad_planes = _transformed("grad", grad, _in_image(width), *target, tiles, 2)

    domain = (outputs, PLANES, TAPS, channels, batch, tiles, width)
    left = build.broadcast(grad_planes, domain, (4, 0, 1, 5, 6))
    weight_planes = build.contract(left, _shifted(planes, domain, (4, 3, 1, 5, 6), 2), [4, 5, 6])

    rows = _in_planes(TAPS, channels)
    result = _transformed("weight_grad", weight_planes, rows, (TAPS, TAPS, channels), rows, TAPS, 1)
    return permuted(repaired_weight_gradient(result, input, source, grad), (0, 3, 1, 2))


winograd_conv = Op(
    "winograd",
    lambda x, weight, padding: _define_forward(x, weight, padding, flipped=False),
    channel_dims=(1,),
    listed_as="conv2d",
    vjp=NOT_IMPLEMENTED,
)
winograd_transposed = Op(
    "winograd",
    lambda grad, weight, padding: _define_forward(grad, weight, padding, flipped=True),
    listed_as="conv2d",
    vjp=NOT_IMPLEMENTED,
)
winograd_weights = Op("winograd_weights", _define_weights, listed_as="conv2d", vjp=NOT_IMPLEMENTED)
