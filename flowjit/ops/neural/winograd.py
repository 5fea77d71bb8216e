"""3x3 convolutions by Winograd's F(4, 3), down the columns: half of the multiplications.

Six rows of the input become six planes, each is convolved along its rows alone, and those give
four rows of the result. Rows stay whole, so every step is a contraction with long vectors.
"""

from __future__ import annotations

import numpy as np

from flowjit.core.op import Op
from flowjit.core.tensor import Tensor, view_of
from flowjit.ir import affine, build
from flowjit.ir.affine import Affine
from flowjit.ir.graph import Shape, Value
from flowjit.ops.exchange import from_numpy
from flowjit.ops.neural.margins import Padding, padded

_ROWS, _TAPS, _PLANES = 4, 3, 6
# These and infinity. They round less than the usual 0, ±1 and ±2.
_POINTS = np.array([0, 1, -1, 2, -0.5])
# Dividing by it last makes all coefficients exact, and so the sums of small whole numbers too.
_DENOMINATOR = 15.0
# With fewer channels, or rows saved, the transforms cost more than they save.
_LEAST_CHANNELS, _LEAST_SAVED = 64, 200


def _matrices() -> list[Tensor]:
    """For the input, the gradient, the result, the filters, and those turned half round."""
    others = [np.delete(_POINTS, k) for k in range(len(_POINTS))]
    inward = np.array([*([*np.poly(x)[::-1], 0] for x in others), np.poly(_POINTS)[::-1]])
    outward, taps = (
        np.vstack([np.vander(_POINTS, n, increasing=True), np.eye(n)[-1]]) for n in (_ROWS, _TAPS)
    )
    norms = [*(np.prod(point - x) for point, x in zip(_POINTS, others, strict=True)), 1]
    filters = np.einsum("ai,jk->ajik", taps * _DENOMINATOR / np.c_[norms], np.eye(_TAPS))
    found = inward, outward, outward.T, filters, filters[..., ::-1, ::-1]
    return [from_numpy(np.ascontiguousarray(x, np.float32)) for x in found]


_INWARD, _BACKWARD, _OUTWARD, _FILTERS, _TURNED = _matrices()


def pays(batch: int, filters: Shape, sizes: Shape) -> bool:
    """For a result of these `sizes`, at a stride and a dilation of 1."""
    if filters[2:] != (_TAPS, _TAPS) or min(filters[:2]) < _LEAST_CHANNELS:
        return False
    saved_rows = sizes[0] - _tiles(sizes[0]) * _PLANES // _TAPS
    return batch * saved_rows * sizes[1] >= _LEAST_SAVED


def _tiles(height: int) -> int:
    return -(-height // _ROWS)


def _planes(matrix: Value, input: Value, padding: Padding) -> Value:
    """Over (plane, batch, channel, tile, column)."""
    (above, below), sides = padding
    window = matrix.shape[1]
    height = input.shape[2] + above + below - (window - _ROWS)
    source = padded(input, [(above, below + -height % _ROWS), sides])
    domain = (_PLANES, *source.shape[:2], _tiles(height), source.shape[3], window)
    index = affine.axis(1), affine.axis(2), Affine(0, ((3, _ROWS), (5, 1))), affine.axis(4)
    rows = build.reindex(source, domain, index)
    return build.materialize(build.contract(build.place(matrix, domain, (0, 5)), rows, [5]))


def _shifted(planes: Value, domain: Shape, axes: Shape, tap: int) -> Value:
    *outer, column = map(affine.axis, axes)
    along = affine.weighted_sum([(column, 1), (affine.axis(tap), 1)])
    return build.reindex(planes, domain, (*outer, along))


def _define_forward(
    input: Value, weight: Value, inward: Value, filters: Value, outward: Value, padding: Padding
) -> Value:
    """Over (batch, output, tile, row, column)."""
    planes, (outputs, channels) = _planes(inward, input, padding), weight.shape[:2]
    domain: Shape = (_PLANES, _TAPS, *weight.shape)
    pair = build.place(filters, domain, (0, 1, 4, 5)), build.place(weight, domain, (2, 3, 4, 5))
    spread = build.materialize(build.contract(*pair, [4, 5]))

    batch, tiles, width = input.shape[0], planes.shape[3], planes.shape[4] - _TAPS + 1
    domain = (_PLANES, batch, outputs, tiles, width, _TAPS, channels)
    pair = build.place(spread, domain, (0, 5, 2, 6)), _shifted(planes, domain, (0, 1, 6, 3, 4), 5)
    sums = build.materialize(build.contract(*pair, [5, 6]))

    domain = (batch, outputs, tiles, _ROWS, width, _PLANES)
    pair = build.place(outward, domain, (3, 5)), build.place(sums, domain, (5, 0, 1, 2, 4))
    return build.contract(*pair, [5])


def _define_weights(
    input: Value, grad: Value, inward: Value, backward: Value, filters: Value, padding: Padding
) -> Value:
    planes, pulled = _planes(inward, input, padding), _planes(backward, grad, [(0, 0)] * 2)
    channels = grad.shape[1], input.shape[1]
    domain: Shape = (_PLANES, _TAPS, *channels, input.shape[0], *pulled.shape[3:])
    left = build.place(pulled, domain, (0, 4, 2, 5, 6))
    right = _shifted(planes, domain, (0, 4, 3, 5, 6), 1)
    spread = build.materialize(build.contract(left, right, [4, 5, 6]))

    domain = (*channels, _TAPS, _TAPS, _PLANES, _TAPS)
    pair = build.place(spread, domain, (4, 5, 0, 1)), build.place(filters, domain, (4, 5, 2, 3))
    return build.contract(*pair, [4, 5])


_forward = Op("winograd", _define_forward, listed_as="conv2d")
_weights = Op("winograd_weights", _define_weights, listed_as="conv2d")


def input_gradient(grad: Tensor, weight: Tensor, padding: Padding) -> Tensor:
    rest = tuple((_TAPS - 1 - before, _TAPS - 1 - after) for before, after in padding)
    # With the summed channels innermost, the filters' transform reads them in long runs.
    return convolved(grad, weight.movedim(0, -1).contiguous().movedim(-1, 1), rest, _TURNED)


def convolved(
    input: Tensor, weight: Tensor, padding: Padding, filters: Tensor = _FILTERS
) -> Tensor:
    tiles = _forward.run((padding,), input, weight, _INWARD, filters, _OUTWARD)
    shape, strides = tiles._layout.shape, tiles._layout.strides
    height = input.shape[2] + sum(padding[0]) - _TAPS + 1
    rows = view_of(tiles, (*shape[:2], height, shape[4]), strides[:2] + strides[3:])
    return rows / _DENOMINATOR


def weight_gradient(input: Tensor, grad: Tensor, padding: Padding) -> Tensor:
    scaled: Tensor = _weights.run((padding,), input, grad, _INWARD, _BACKWARD, _FILTERS)
    return scaled.div_(_DENOMINATOR)
