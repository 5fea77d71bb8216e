"""Convolutions in 1 to 3 dimensions and their transposes: arguments, dtypes and memory formats."""

from __future__ import annotations

from functools import lru_cache
from operator import add
from typing import Any

from flowjit.core import arguments, promotion
from flowjit.core.composite import Ints, composite, require_rank, require_same_dtype, require_shape
from flowjit.core.device import channels_last, contiguous_format
from flowjit.core.errors import InvalidError
from flowjit.core.registry import Samples
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import F32, FLOATS, HALVES, I64, compute_type
from flowjit.ir.graph import Shape
from flowjit.ops.nn.conv_kernels import (
    Geometry,
    conv_forward,
    conv_transpose,
    forward,
    output_sizes,
)
from flowjit.ops.nn.spatial import is_channels_last, per_dimension
from flowjit.ops.nn.winograd.transforms import winograd_conv, winograd_weights

_DTYPES = (*FLOATS, I64)


def padding_for(op: str, padding: Any, taps: Shape, strides: Shape, dilations: Shape) -> Any:
    if not isinstance(padding, str):
        return tuple((x, x) for x in per_dimension(op, "padding", padding, len(taps), 0))
    if padding not in ("same", "valid") or (padding == "same" and max(strides) > 1):
        raise InvalidError(f"{op}: padding cannot be {padding!r}, with stride {list(strides)}")
    totals = [d * (k - 1) * (padding == "same") for k, d in zip(taps, dilations, strict=True)]
    return tuple((total // 2, total - total // 2) for total in totals)


@lru_cache(maxsize=1024)
def _geometry(rank: int, shape: Shape, filters: Shape, settings: Any) -> tuple[Geometry, Shape]:
    """The geometry, and the result's shape without the batch."""
    stride, padding, dilation, groups, output_padding = settings
    strides = per_dimension("conv", "stride", stride, rank, 1)
    dilations = per_dimension("conv", "dilation", dilation, rank, 1)
    (first, second, *taps), batched = filters, (1, *shape[-rank - 1 :])
    pads = padding_for("conv", padding, tuple(taps), strides, dilations)
    conv = Geometry(strides, pads, dilations, groups)
    transposed = output_padding is not None
    inputs, outputs = (first, second * groups) if transposed else (second * groups, first)
    if groups < 1 or first % groups or 0 in filters or batched[1] != inputs:
        raise InvalidError(
            f"weight of shape {list(filters)} and groups={groups} do not suit input of shape "
            f"{list(shape)}"
        )
    if not transposed:
        sizes = output_sizes(batched, filters, conv)
    else:
        added = per_dimension("conv", "output_padding", output_padding, rank, 0)
        if any(x >= max(s, d) for x, s, d in zip(added, strides, dilations, strict=True)):
            raise InvalidError(f"output_padding {list(added)} must be below the stride or dilation")
        sizes = tuple(map(add, transposed_output_sizes(batched[2:], filters[2:], *conv[:3]), added))
    if any(n < 1 for n in sizes) or 0 in batched[2:]:
        raise InvalidError(
            f"input of shape {list(shape)} is too small for a kernel of size {taps}, with "
            f"padding {padding} and dilation {dilation}"
        )
    return conv, (outputs, *sizes)


def _convolve(rank: int, input: Tensor, weight: Tensor, bias: Any, *settings: Any) -> Tensor:
    """The last of `settings` is the output padding of a transposed convolution, or else None."""
    require_rank("input", input, rank + 1, rank + 2)
    require_rank("weight", weight, rank + 2, rank + 2)
    require_same_dtype(input=input, weight=weight, bias=weight if bias is None else bias)
    dtype, has_batch = input._layout.dtype, input.ndim == rank + 2
    promotion.require_dtype("conv", dtype, _DTYPES)
    conv, shape = _geometry(rank, input._layout.shape, weight._layout.shape, settings)
    if bias is not None:
        require_shape("bias", bias, shape[:1])
    # A GPU multiplies halves on tensor cores, but the CPU's im2col packs only wider types.
    x, wide = input if has_batch else input[None], compute_type(dtype) if input.is_cpu else dtype
    if wide is not dtype:
        x, weight, bias = x.to(wide), weight.to(wide), None if bias is None else bias.to(wide)
    if settings[-1] is None:
        result = conv_forward(x, weight, bias, conv)
    else:
        result = conv_transpose(x, weight, conv, (x._layout.shape[0], *shape))
        result = result if bias is None else result + bias.view(-1, *[1] * rank)
    last = is_channels_last(input) or (is_channels_last(weight) and input.ndim == 4)
    if last or wide is not dtype:
        result = result.to(dtype, memory_format=channels_last if last else contiguous_format)
    return result if has_batch else result[0]


def transposed_output_sizes(
    sizes: Shape, taps: Shape, strides: Shape, padding: Any, dilations: Shape
) -> Shape:
    """The sizes of a transposed convolution's result, before its output padding."""
    each = zip(sizes, taps, strides, padding, dilations, strict=True)
    return tuple((n - 1) * s - sum(pair) + d * (k - 1) + 1 for n, k, s, pair, d in each)


def _conv(rank: int, dtypes: Any = (), examples: Any = None) -> Any:
    def function(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Any = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> Tensor:
        """Convolves `input` with the filters in `weight`. As in PyTorch, they are not flipped."""
        if not isinstance(padding, str):
            padding = arguments.integers("conv", "padding", padding)
        return _convolve(rank, input, weight, bias, stride, padding, dilation, groups, None)

    return composite("functional out replayed", dtypes, examples, name=f"conv{rank}d")(function)


def _conv_transpose(rank: int) -> Any:
    def function(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        dilation: Ints = 1,
    ) -> Tensor:
        """A transposed convolution: the input gradient of the convolution with these arguments."""
        settings = stride, padding, dilation, groups, output_padding
        return _convolve(rank, input, weight, bias, *settings)

    return composite("functional out replayed", name=f"conv_transpose{rank}d")(function)


def _examples(f: Any, t: Samples) -> list[Tensor]:
    results = [f(t(2, 2, 4, 5), t(3, 2, 2, 3), bias, padding=1) for bias in (None, t(3))]
    image = t(1, 4, 5, 2).permute(0, 3, 1, 2)  # Its channels are last.
    results += [f(image, t(16, 2, 2, 3), bias, padding=1) for bias in (None, t(16))]
    if t.dtype in (F32, *HALVES) and t.device == "cpu":
        x, weight = (t(2, 2, *sizes, dtype=F32).detach() for sizes in ((7, 5), (3, 3)))
        padding = (1, 1), (1, 1)
        result = winograd_conv.run((padding,), x, weight).add_(x[0, :, :1, :1])
        winograd_weights.run((padding,), x, result)
        image, weight = t(1, 5, 3, 16, dtype=F32).detach(), t(2, 16, 3, 3, dtype=F32).detach()
        attributes = Geometry((1, 1), padding, (1, 1), 1), "channels last, winograd"
        for bias in [], [image[0, 0, 0, :2]]:
            forward.run(attributes, image.permute(0, 3, 1, 2), weight, *bias)
    return results


conv1d, conv2d = _conv(1), _conv(2, _DTYPES, _examples)
conv_transpose1d, conv_transpose2d = _conv_transpose(1), _conv_transpose(2)
conv3d, conv_transpose3d = _conv(3), _conv_transpose(3)


@composite("functional replayed")
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Any:
    """`conv1d` of (time, batch, channels), with a weight of (taps, inputs, outputs)."""
    require_rank("input", input, 3, 3)
    require_rank("weight", weight, 3, 3)
    result = conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, 1, pad)
    return result.permute(2, 0, 1).contiguous()
