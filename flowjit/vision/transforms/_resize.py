"""Crops and resizes. Colour photos go through a generated kernel, with Pillow's weights."""

from __future__ import annotations

import numpy as np
from PIL import Image

from flowjit.compiler.trace_cache import PRECOMPILE_BY_SCRIPT
from flowjit.core import host
from flowjit.core.op import Op
from flowjit.core.tensor import allocated
from flowjit.core.vjp import NO_GRADIENT
from flowjit.ir.dtypes import I32, I64
from flowjit.ops.routines.resize import resized
from flowjit.runtime.array import layout
from flowjit.vision.transforms._base import InterpolationMode, filter_of

Box = tuple[int, int, int, int]  # Left, top, right and bottom.

_GENERATED = (InterpolationMode.BILINEAR, InterpolationMode.BICUBIC)
# Pillow hands pixels over in three copies. Strips of this many stay in the cache meanwhile.
_STRIP_PIXELS = 1 << 15

_resize = Op("resize", resized, precompile=PRECOMPILE_BY_SCRIPT, vjp=NO_GRADIENT)


def _padded_size(extent: int) -> int:
    """Rounds up to few sizes, and so few plans. A power of two would cause cache conflicts."""
    return max(1 << (extent - 1).bit_length(), 256) + 16


def resize(
    image: Image.Image, box: Box, shape: tuple[int, int], mode: InterpolationMode
) -> Image.Image:
    """The part of `image` in `box`, at a new height and width. Nothing outside the box counts."""
    left, top, right, bottom = box
    height, width = bottom - top, right - left
    if image.mode != "RGB" or mode not in _GENERATED or shape == (height, width):
        return image.crop(box).resize(shape[::-1], filter_of(mode))
    canvas = allocated(layout(I32, (_padded_size(height), _padded_size(width))), "resize")
    pixels, rows = host.raw_array(canvas)[:height, :width], -(-_STRIP_PIXELS // width)
    for start in range(0, height, rows):
        strip = image.crop((left, top + start, right, min(top + start + rows, bottom)))
        data = np.frombuffer(strip.tobytes("raw", "RGBX"), np.int32)
        pixels[start : start + rows] = data.reshape(-1, width)
    extents = allocated(layout(I64, (2,)), "resize")
    host.raw_array(extents)[:] = height, width
    result = _resize.run((shape, mode is InterpolationMode.BICUBIC), canvas, extents)
    return Image.frombytes("RGB", shape[::-1], host.array_of(result).data, "raw", "RGBX")
