"""Ops that move pixels between the plane and the channels: `unfold`, `fold` and the shuffles."""

from __future__ import annotations

from math import prod
from typing import Any

from flowjit.core.composite import Ints, composite, require_rank
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ops.nn.pooling import Windows, padded, unfolded
from flowjit.ops.nn.spatial import in_format_of, per_dimension
from flowjit.ops.shape.repeat_pad import constant_pad_nd


def _patches(sizes: Any, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    named = {"kernel_size": kernel_size, "stride": stride, "dilation": dilation, "padding": padding}
    settings = (per_dimension("unfold", *x, 2, int(x[0] != "padding")) for x in named.items())
    found = [
        Windows(k, step, gap, pad, pad, (n + 2 * pad - gap * (k - 1) - 1) // step + 1)
        for n, k, step, gap, pad in zip(sizes, *settings, strict=True)
    ]
    if any(x.count < 1 for x in found):
        raise InvalidError(f"an image of size {list(sizes)} holds no patch, with {named}")
    return found


@composite("functional out replayed")
def unfold(
    input: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Tensor:
    """im2col: each patch of an image becomes a column, indexed by channel and then position."""
    require_rank("input", input, 3, 4)
    if 0 in input.shape[-3:]:
        raise InvalidError(f"only the batch may be empty, but input has shape {list(input.shape)}")
    geometry = _patches(input.shape[-2:], kernel_size, dilation, padding, stride)
    windows = unfolded(padded(input, geometry, 0), geometry).movedim((-2, -1), (-4, -3))
    return windows.contiguous().flatten(-2).flatten(-4, -2)


@composite("functional out replayed")
def fold(
    input: Tensor,
    output_size: Ints,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
) -> Tensor:
    """col2im: adds each column to the patch of an image that `unfold` would take it from."""
    require_rank("input", input, 2, 3)
    sizes = per_dimension("fold", "output_size", output_size, 2, 0)
    geometry = _patches(sizes, kernel_size, dilation, padding, stride)
    taps, counts = [x.size for x in geometry], [x.count for x in geometry]
    channels, rest = divmod(input.shape[-2], prod(taps))
    if rest or not channels or input.shape[-1] != prod(counts):
        raise InvalidError(f"input of shape {list(input.shape)} is not {counts} patches of {taps}")
    x = input.unflatten(-1, counts).unflatten(-3, (channels, *taps))
    # First the columns, then the rows. Each pass has its taps before its windows, at -3 and -1.
    for extent, along in zip(sizes[::-1], geometry[::-1], strict=True):
        parts = x.unbind(-3)
        total = x.new_zeros((*parts[0].shape[:-1], extent + 2 * along.before))
        for k, part in enumerate(parts):
            total[..., k * along.dilation :: along.stride][..., : along.count].add_(part)
        x = constant_pad_nd(total, (-along.before,) * 2).transpose(-1, -2)
    return x.contiguous()


def _check_factor(name: str, factor: int, input: Tensor, dims: Any, power: int = 1) -> None:
    if factor < 1 or any(input.shape[dim] % factor**power for dim in dims):
        raise InvalidError(f"{name}={factor} does not suit input of shape {list(input.shape)}")


@composite("functional out replayed")
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Turns each group of `upscale_factor ** 2` channels into a square of pixels."""
    require_rank("input", input, 3)
    _check_factor("upscale_factor", r := upscale_factor, input, [-3], 2)
    x = input.unflatten(-3, (input.shape[-3] // r**2, r, r)).movedim((-4, -3), (-3, -1))
    return in_format_of(input, x.contiguous().flatten(-2).flatten(-3, -2))


@composite("functional out replayed")
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Undoes `pixel_shuffle`."""
    require_rank("input", input, 3)
    _check_factor("downscale_factor", r := downscale_factor, input, [-2, -1])
    *outer, height, width = input.shape
    x = input.reshape(*outer, height // r, r, width // r, r).movedim((-3, -1), (-4, -3))
    return in_format_of(input, x.contiguous().flatten(-5, -3))


@composite("functional out replayed", aliases="functional.native_channel_shuffle")
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleaves the channels of `groups` equal groups."""
    require_rank("input", input, 3)
    _check_factor("groups", groups, input, [1])
    x = input.unflatten(1, (groups, input.shape[1] // groups)).transpose(1, 2)
    return in_format_of(input, x.flatten(1, 2))
