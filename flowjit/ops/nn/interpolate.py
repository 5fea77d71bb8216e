"""`interpolate`, which resizes signals, images and volumes one dimension at a time."""

from __future__ import annotations

import math
from typing import Any

from flowjit.core import arguments
from flowjit.core.arguments import one_for_each
from flowjit.core.composite import composite, require_choice, require_float, require_rank
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import F32, F64, U8
from flowjit.ops.creation import arange
from flowjit.ops.index.gather import gather_along
from flowjit.ops.nn.pooling import adaptive_avg_pool
from flowjit.ops.nn.spatial import in_format_of

_RANKS = {"linear": 3, "bilinear": 4, "trilinear": 5, "bicubic": 4}


def cubic_near(distance: Tensor, slope: float = -0.75) -> Tensor:
    """Keys' cubic filter, for distances up to 1."""
    return ((slope + 2) * distance - (slope + 3)) * distance * distance + 1


def cubic_far(distance: Tensor, slope: float = -0.75) -> Tensor:
    """Keys' cubic filter, for distances from 1 to 2."""
    return (((distance - 5) * distance + 8) * distance - 4) * slope


def _weight(distance: Tensor, cubic: bool, antialias: bool) -> Tensor:
    """The linear or Keys cubic filter. Its slope at 1 is OpenCV's, or with `antialias` Pillow's."""
    if not cubic:
        return (1 - distance).clamp(min=0)
    slope = -0.5 if antialias else -0.75
    near, far = cubic_near(distance, slope), cubic_far(distance, slope)
    return near.where(distance <= 1, far).where(distance < 2, 0)


def _resample(
    x: Tensor, dim: int, centres: Tensor, step: float, cubic: bool, antialias: bool
) -> Tensor:
    extent, filter_scale = x.shape[dim], max(step, 1) if antialias else 1
    support = math.ceil((1 + cubic) * filter_scale)
    centres = (centres if cubic or antialias else centres.clamp(min=0))[:, None]
    positions = centres.floor() + arange(1 - support, support + 1, device=x.device)
    weights = _weight((positions - centres).abs() / filter_scale, cubic, antialias)
    if antialias:
        weights = weights.where((positions >= 0) & (positions < extent), 0)
        weights = weights / weights.sum(1, keepdim=True)
    index = positions.long().clamp(0, extent - 1).view(-1)
    taps = gather_along(x, index, dim).unflatten(dim, positions.shape)
    return (taps * weights.view(*positions.shape, *[1] * (x.ndim - dim - 1))).sum(dim + 1)


@composite("functional replayed")
def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the dimensions after the second, to `size` or by `scale_factor`."""
    require_choice("mode", mode, "nearest", "nearest-exact", "area", *_RANKS)
    require_rank("input", input, _RANKS.get(mode, 3), _RANKS.get(mode, 5))
    if (size is None) == (scale_factor is None) or (size is not None and recompute_scale_factor):
        raise ValueError("give either size, or scale_factor and perhaps recompute_scale_factor")
    if (align_corners is not None and mode not in _RANKS) or (antialias and mode[:2] != "bi"):
        raise ValueError(f"mode {mode!r} does not support this align_corners or antialias")
    extents, factors = input.shape[2:], None
    if size is None:
        listed = one_for_each("scale_factor", scale_factor, len(extents))
        factors = [arguments.number("interpolate", "scale_factor", x) for x in listed]
        # A whole factor keeps a dynamic size a polynomial, which can be seen to equal another.
        whole = [math.floor(x) if 0 < x < math.inf and x % 1 == 0 else x for x in factors]
        size = [math.floor(n * factor) for n, factor in zip(extents, whole, strict=True)]
    sizes = arguments.integers("interpolate", "size", one_for_each("size", size, len(extents)))
    if any(n < 1 for n in (*sizes, *extents)):
        raise InvalidError(f"sizes {list(extents)} cannot be resized to {list(sizes)}")
    if mode == "area":
        return adaptive_avg_pool(input, sizes)
    dtype, x = F64 if input.dtype is F64 else F32, input
    is_8_bit = input.dtype is U8 and mode in ("bilinear", "bicubic")
    if mode in _RANKS:
        if not is_8_bit:
            require_float("input", input)
        x = input.to(dtype)
    for dim, count in reversed(list(enumerate(sizes, 2))):
        extent = input.shape[dim]
        if factors is None or recompute_scale_factor:
            step = extent / count
        elif not mode.endswith("linear") or antialias or count != extent:
            step = 1 / factors[dim - 2]
        else:
            step = 1  # PyTorch ignores the factor if the size is unchanged.
        if mode not in _RANKS:  # In float32, so that the indices round as PyTorch's do.
            positions = (arange(count, dtype=F32, device=x.device) + (mode != "nearest") / 2) * step
            x = gather_along(x, positions.long().clamp(max=extent - 1), dim)
            continue
        numbers = arange(count, dtype=dtype, device=x.device)
        if align_corners:
            step = (extent - 1) / (count - 1) if count > 1 else 0
        aligned = align_corners and not antialias
        centres = numbers * step if aligned else (numbers + 0.5) * step - 0.5
        x = _resample(x, dim, centres, step, mode == "bicubic", antialias)
        if is_8_bit:  # As in Pillow and PyTorch, each pass is rounded to 8 bits.
            x = (x + 0.5).floor().clamp(0, 255)
    return in_format_of(input, x.to(input.dtype))


@composite("functional")
def upsample(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """The old name of `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


@composite("functional")
def upsample_nearest(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    """`interpolate` with `mode="nearest"`."""
    return interpolate(input, size, scale_factor)


@composite("functional")
def upsample_bilinear(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    """`interpolate` with `mode="bilinear"` and `align_corners=True`."""
    return interpolate(input, size, scale_factor, "bilinear", True)
