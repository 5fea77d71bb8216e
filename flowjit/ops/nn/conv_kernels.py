"""A convolution and its input and weight gradients, each as a contraction (an implicit GEMM).

The gradients of any of the three are the other two. The graphs' results have an extra dimension
for the groups.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from math import gcd, prod
from typing import Any, Literal, NamedTuple

from flowjit.core.custom_vjp import custom_vjp
from flowjit.core.op import Op
from flowjit.core.precision import as_factor, widened
from flowjit.core.tensor import Tensor, view_of
from flowjit.core.vjp import NOT_IMPLEMENTED, Vjp
from flowjit.ir import affine, build
from flowjit.ir.affine import Affine, Index
from flowjit.ir.dtypes import F32, DType
from flowjit.ir.graph import Empty, Shape, Value
from flowjit.ir.scalar import Expr
from flowjit.ir.sizes import example, has_symbols
from flowjit.ops.nn.spatial import Padding, bordered, is_channels_last, update_at, zeros_as
from flowjit.ops.nn.winograd import channels_last as winograd_2d
from flowjit.ops.nn.winograd.transforms import (
    winograd_conv,
    winograd_is_faster,
    winograd_transposed,
    winograd_weights,
)
from flowjit.ops.routines.rows import permuted
from flowjit.runtime.array import Layout

_MIN_CHANNELS_LAST = 16
# With fewer tiles, reading the transformed filters takes longer than Winograd's method saves.
_MIN_TILES = 24
Method = Literal["channels first", "channels last", "channels last, winograd"]


class Geometry(NamedTuple):
    strides: Shape
    padding: Padding
    dilation: Shape
    groups: int


def output_sizes(shape: Shape, taps: Shape, conv: Geometry) -> Shape:
    return tuple(
        (n + sum(pair) - dilation * (k - 1) - 1) // stride + 1
        for n, k, stride, pair, dilation in zip(shape[2:], taps[2:], *conv[:3], strict=True)
    )


def _padded(input: Value, padding: Padding) -> Value:
    """Zeroes the whole buffer first, which is faster than zeroing the ends of its short rows."""
    if not any(map(any, padding)):
        return input
    sizes = (n + sum(pair) for n, pair in zip(input.shape[2:], padding, strict=True))
    places = [Affine(before, ((d, 1),)) for d, (before, _) in enumerate(padding, 2)]
    return update_at(zeros_as(input, (*input.shape[:2], *sizes)), input, places)


def _grouped(group: int, member: int, size: int) -> Affine:
    return affine.weighted_sum([(affine.axis(group), size), (affine.axis(member), 1)])


def _windows(input: Value, domain: Shape, starts: Shape, strides: Shape, dilations: Shape) -> Value:
    """A sliding-window view, indexed by (batch, group, output, channel, position..., tap...)."""
    places = [
        Affine(start, ((4 + d, stride), (4 + len(starts) + d, dilation)))
        for d, (start, stride, dilation) in enumerate(zip(starts, strides, dilations, strict=True))
    ]
    index = affine.axis(0), _grouped(1, 3, domain[3]), *places
    return build.reindex(as_factor(input, "conv"), domain, index)


def _plain_windows(input: Value, shape: Shape, conv: Geometry, sizes: Shape) -> Value:
    domain = (input.shape[0], conv.groups, shape[0] // conv.groups, shape[1], *sizes, *shape[2:])
    source = _padded(input, conv.padding)
    return _windows(source, domain, (0,) * len(sizes), conv.strides, conv.dilation)


def _apply_filters(weight: Value, index: Index, windows: Value) -> Value:
    rank = len(windows.shape)
    summed = [3, *range(2 + rank // 2, rank)]
    filters = build.reindex(as_factor(weight, "conv"), windows.shape, index)
    return build.contract(filters, windows, summed)


def suits_channels_last(filters: Shape, conv: Geometry) -> bool:
    """Whether a group's outputs, or the channels of a depthwise convolution, fill the vectors."""
    is_depthwise = filters[:2] == (conv.groups, 1)
    return (
        len(filters) == 4
        and filters[0] // (1 if is_depthwise else conv.groups) >= _MIN_CHANNELS_LAST
    )


def _is_plain(conv: Geometry) -> bool:
    return {*conv.strides, *conv.dilation, conv.groups} == {1} and max(map(max, conv.padding)) < 3


def channels_last_method(
    dtype: DType, filters: Shape, conv: Geometry, has_many_pixels: bool
) -> Method:
    suits = (
        has_many_pixels and dtype is F32 and _is_plain(conv) and winograd_2d.suits_filters(filters)
    )
    return "channels last, winograd" if suits else "channels last"


def has_many_tiles(sizes: Shape) -> bool:
    """Whether one image repays Winograd's transforms, if they are made ahead for its filters."""
    return prod(winograd_2d.tiles_of(sizes)) >= _MIN_TILES


def _channels_last(input: Value, weight: Value, conv: Geometry, sizes: Shape) -> Value:
    """Indexed by (batch, row, column, group, output), and summed over the taps and the channels."""
    outputs, channels, *taps = weight.shape
    domain = (input.shape[0], *sizes, conv.groups, outputs // conv.groups, *taps, channels)
    places = [Affine(0, ((1 + d, conv.strides[d]), (5 + d, conv.dilation[d]))) for d in range(2)]
    source = bordered(permuted(input, [0, 2, 3, 1]), conv.padding)
    windows = build.reindex(source, domain, (affine.axis(0), *places, _grouped(3, 7, channels)))
    filters = permuted(weight, [2, 3, 1, 0])
    if taps != [1, 1]:
        filters = build.materialize(filters)
    is_shared = conv.groups == 1
    index = *map(affine.axis, (5, 6, 7)), affine.axis(4) if is_shared else _grouped(3, 4, domain[4])
    filters = build.reindex(filters, domain, index)
    # The first factor is the one that a schedule keeps for several results.
    first, second = (filters, windows) if domain[4] == 1 else (windows, filters)
    return build.contract(first, second, [5, 6, 7])


def _define_forward(input: Value, weight: Value, *rest: Any) -> Value:
    *bias, conv, method = rest
    sizes, last = output_sizes(input.shape, weight.shape, conv), method != "channels first"
    if method == "channels last, winograd":
        image = winograd_2d.convolve(permuted(input, [0, 2, 3, 1]), weight, conv.padding, sizes)
        grouped = (*image.shape[:3], 1, image.shape[3])
        result, channel = build.broadcast(image, grouped, (0, 1, 2, 4)), 3
    elif last:
        result, channel = _channels_last(input, weight, conv, sizes), 3
    else:
        windows, channel = _plain_windows(input, weight.shape, conv, sizes), 1
        taps = range(4 + len(sizes), len(windows.shape))
        index = _grouped(1, 2, windows.shape[2]), affine.axis(3), *map(affine.axis, taps)
        result = _apply_filters(weight, index, windows)
    if bias:
        index = (_grouped(channel, channel + 1, result.shape[channel + 1]),)
        added = build.reindex(widened(bias[0]), result.shape, index)
        result = build.map_(Expr.__add__, result, added)
    result = build.cast(result, input.dtype)
    return permuted(result, [0, 3, 4, 1, 2]) if last else result


def _define_weights(input: Value, grad: Value, conv: Geometry, shape: Shape) -> Value:
    windows, places = _plain_windows(input, shape, conv, grad.shape[2:]), range(4, 2 + len(shape))
    index = affine.axis(0), _grouped(1, 2, windows.shape[2]), *map(affine.axis, places)
    grads = build.reindex(as_factor(grad, "conv"), windows.shape, index)
    return build.cast(build.contract(grads, windows, [0, *places]), input.dtype)


class _Steps(NamedTuple):
    """Like a `range`, but its length may be symbolic."""

    start: int
    step: int
    length: int


class _Phase(NamedTuple):
    """One phase of a strided dimension: the input positions that the same filter taps reach."""

    places: _Steps
    taps: range  # In reverse order.
    padding: tuple[int, int]  # The padding of the gradient that these taps need.


def _phases(
    extent: int, taps: int, size: int, stride: int, before: int, dilation: int
) -> list[_Phase]:
    found, period = [], stride // gcd(stride, dilation)
    for first in range(min(period, taps)):
        start = (first * dilation - before) % stride
        places = _Steps(start, stride, (extent - start + stride - 1) // stride)
        backwards = range(first, taps, period)[::-1]
        earliest, latest = (
            (places.start + before - backwards[k] * dilation) // stride for k in (0, -1)
        )
        if places.length > 0:
            found.append(_Phase(places, backwards, (-earliest, latest + places.length - size)))
    return found


def _along(steps: Sequence[range | _Steps], first_axis: int) -> list[Affine]:
    return [Affine(x.start, ((axis, x.step),)) for axis, x in enumerate(steps, first_axis)]


def _reorder_weight(weight: Value, conv: Geometry, batch: int, on_cpu: bool) -> Value:
    """The weight as (group, channel, tap..., output), so that each tap is a long dense run."""
    outputs, channels, *taps = weight.shape
    shape, last = (conv.groups, channels, *taps, outputs // conv.groups), len(weight.shape)
    index = _grouped(0, last, shape[-1]), *map(affine.axis, range(1, last))
    reordered = build.reindex(weight, shape, index)
    # If there is only one GEMM, its packing does the transpose. On a GPU it always does.
    is_copied = on_cpu and batch * prod((*taps, *conv.strides)) > 1
    return build.materialize(reordered) if is_copied else reordered


def _transposed_patches(grad: Value, weight: Value, conv: Geometry, shape: Shape) -> Value:
    """For windows that do not overlap: one product gives them all, and a copy places them."""
    (outputs, channels, *taps), sizes, rank = weight.shape, grad.shape[2:], len(conv.strides)
    outer, last = (shape[0], conv.groups, channels), 3 + 2 * rank
    domain = (*outer, *taps, *sizes, outputs // conv.groups)
    output, axes = _grouped(1, last, domain[last]), affine.identity(last)
    filters = build.reindex(as_factor(weight, "conv"), domain, (output, *axes[2 : 3 + rank]))
    grads = build.reindex(as_factor(grad, "conv"), domain, (axes[0], output, *axes[3 + rank :]))
    # Stored densely, the channels and the taps merge into one side of the GEMM.
    patches = build.materialize(build.cast(build.contract(filters, grads, [last]), grad.dtype))
    places = [
        Affine(0, ((3 + d, conv.dilation[d]), (3 + rank + d, conv.strides[d]))) for d in range(rank)
    ]
    padded = (*outer, *(n + sum(pair) for n, pair in zip(shape[2:], conv.padding, strict=True)))
    is_covered = all(n == k * size for n, k, size in zip(padded[3:], taps, sizes, strict=True))
    old = Empty(grad.dtype, padded, ()) if is_covered else zeros_as(grad, padded)
    result = update_at(old, patches, places)
    if not any(map(any, conv.padding)):
        return result
    inside = (Affine(before, ((d, 1),)) for d, (before, _) in enumerate(conv.padding, 3))
    return build.reindex(result, (*outer, *shape[2:]), (*axes[:3], *inside))


def _define_transposed(
    grad: Value, weight: Value, conv: Geometry, shape: Shape, on_cpu: bool
) -> Value:
    """Splits a stride into phases. Each is a plain convolution, so no scatter is needed."""
    spans = zip(weight.shape[2:], conv.dilation, conv.strides, strict=True)
    # Each phase takes a launch on a GPU, and here each tap would be a phase.
    if not on_cpu and prod(weight.shape[2:]) > 1 and all((k - 1) * d < s for k, d, s in spans):
        return _transposed_patches(grad, weight, conv, shape)
    each = zip(shape[2:], weight.shape[2:], grad.shape[2:], *conv[:3], strict=True)
    phases = [_phases(n, k, size, s, pair[0], dilation) for n, k, size, s, pair, dilation in each]
    dilations = tuple(d // gcd(s, d) for s, d in zip(conv.strides, conv.dilation, strict=True))
    padding = [
        (max([0, *(x.padding[0] for x in found)]), max([0, *(x.padding[1] for x in found)]))
        for found in phases
    ]
    source, reordered = _padded(grad, padding), _reorder_weight(weight, conv, shape[0], on_cpu)
    outer, rank = (shape[0], *reordered.shape[:2]), len(dilations)
    result = zeros_as(grad, (*outer, *shape[2:]))
    if tuple(map(len, phases)) == conv.strides:
        result = Empty(grad.dtype, result.shape, ())
    for phase in product(*phases):
        places, taps, needed = zip(*phase, strict=True)
        domain = (*outer, reordered.shape[-1], *(x.length for x in places), *map(len, taps))
        starts = tuple(given[0] - pair[0] for given, pair in zip(padding, needed, strict=True))
        index = affine.axis(1), affine.axis(2), *_along(taps, 4 + rank), affine.axis(3)
        windows = _windows(source, domain, starts, (1,) * rank, dilations)
        part = build.cast(_apply_filters(reordered, index, windows), grad.dtype)
        result = part if part.shape == result.shape else update_at(result, part, _along(places, 3))
    return result


def _result_strides(shape: Shape, operands: Any, conv: Geometry, method: Method) -> Shape:
    last = method != "channels first"
    return affine.dense_strides(shape, [0, 3, 4, 1, 2]) if last else affine.row_major(shape)


forward = Op(
    "conv",
    _define_forward,
    _result_strides,
    channel_dims=(1, 2),
    listed_as="conv2d",
    vjp=NOT_IMPLEMENTED,
)
_transposed = Op("conv_transpose", _define_transposed, listed_as="conv2d", vjp=NOT_IMPLEMENTED)
_weights = Op("conv_weights", _define_weights, listed_as="conv2d", vjp=NOT_IMPLEMENTED)


def _ungrouped(result: Tensor, dim: int) -> Tensor:
    shape, strides = result._layout.shape, result._layout.strides
    merged = (*shape[:dim], shape[dim] * shape[dim + 1], *shape[dim + 2 :])
    return view_of(result, merged, strides[:dim] + strides[dim + 1 :])


@lru_cache(maxsize=1024)
def _suits_winograd(
    like: Layout, shape: Shape, filters: Shape, conv: Geometry, for_weights: bool = False
) -> bool:
    """Whether to use Winograd's algorithm. `shape` is that of the forward convolution's input."""
    if has_symbols(shape[2:]):
        # Each layer's threshold would double an exported program's cases, so the example decides.
        shape = tuple(map(example, shape))
    sizes = output_sizes(shape, filters, conv)
    on_cpu = like.dtype is F32 and like.device == "cpu"
    return _is_plain(conv) and on_cpu and winograd_is_faster(shape[0], filters, sizes, for_weights)


@custom_vjp(
    "conv",
    Vjp(
        "x weight bias conv",
        x=lambda grad, weight, conv, x_shape: conv_transpose(grad, weight, conv, x_shape),
        weight=lambda grad, x, conv, weight_shape: _weight_gradient(x, grad, conv, weight_shape),
        bias=lambda grad: grad.sum((0, *range(2, grad.ndim))),
    ),
)
def conv_forward(x: Tensor, weight: Tensor, bias: Tensor | None, conv: Geometry) -> Tensor:
    filters, added = weight._layout.shape, [] if bias is None else [bias]
    has_many_pixels = _suits_winograd(x._layout, x._layout.shape, filters, conv)
    if x.is_cpu and is_channels_last(x) and suits_channels_last(filters, conv):
        method = channels_last_method(x.dtype, filters, conv, has_many_pixels)
        return _ungrouped(forward.run((conv, method), x, weight, *added), 1)
    if has_many_pixels:
        result = winograd_conv.run((conv.padding,), x.contiguous(), weight.contiguous())
        return result if bias is None else result.add_(bias.view(-1, 1, 1))
    operands = x.contiguous(), weight.contiguous(), *added
    return _ungrouped(forward.run((conv, "channels first"), *operands), 1)


def _conv_forward_cropped(input: Tensor, weight: Tensor, conv: Geometry, shape: Shape) -> Tensor:
    """Crops to `shape`, since an output padding of a stride or more adds positions."""
    return conv_forward(input, weight, None, conv)[tuple(map(slice, shape))]


@custom_vjp(
    "conv_transpose",
    Vjp(
        "x weight conv shape",
        x=lambda grad, weight, conv, x_shape: _conv_forward_cropped(grad, weight, conv, x_shape),
        weight=lambda grad, x, conv, weight_shape: _weight_gradient(grad, x, conv, weight_shape),
    ),
)
def conv_transpose(x: Tensor, weight: Tensor, conv: Geometry, shape: Shape) -> Any:
    grad, filters = x.contiguous(), weight.contiguous()
    if _suits_winograd(x._layout, shape, weight._layout.shape, conv):
        return winograd_transposed.run((conv.padding,), grad, filters)
    return _ungrouped(_transposed.run((conv, shape, x.is_cpu), grad, filters), 1)


@custom_vjp(
    "conv",
    Vjp(
        "x y conv shape",
        x=lambda grad, y, conv, x_shape: conv_transpose(y, grad, conv, x_shape),
        y=lambda grad, x, conv, y_shape: _conv_forward_cropped(x, grad, conv, y_shape),
    ),
)
def _weight_gradient(x: Tensor, y: Tensor, conv: Geometry, shape: Shape) -> Any:
    """`x` has the shape of the convolution's input, and `y` that of its result."""
    operands = x.contiguous(), y.contiguous()
    if _suits_winograd(x._layout, x._layout.shape, shape, conv, for_weights=True):
        return winograd_weights.run((conv.padding,), *operands)
    return _ungrouped(_weights.run((conv, shape), *operands), 0)
