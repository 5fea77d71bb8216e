"""Transforms that crop, resize or flip an image.

Colour photos are resized by a generated kernel, with Pillow's weights.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from flowjit.core import arguments, host
from flowjit.core.generator import chooser
from flowjit.core.op import Op
from flowjit.core.specialization import PRECOMPILE_BY_SCRIPT
from flowjit.core.tensor import allocated
from flowjit.core.vjp import NO_GRADIENT
from flowjit.ir.dtypes import I32, I64
from flowjit.ops.routines.resize import resized
from flowjit.runtime.array import layout
from flowjit.vision.transforms._base import MAX_PIXELS, InterpolationMode, Transform, filter_of

Size = int | Sequence[int]
Box = tuple[int, int, int, int]  # Left, top, right and bottom.

_TRIES = 10
_KERNEL_MODES = (InterpolationMode.BILINEAR, InterpolationMode.BICUBIC)
# Getting pixels from Pillow takes three copies. A strip of this many stays in the CPU's cache.
_STRIP_PIXELS = 1 << 15

_resize_op = Op("resize", resized, precompile=PRECOMPILE_BY_SCRIPT, vjp=NO_GRADIENT)


def _padded_size(extent: int) -> int:
    """Buckets sizes, to need few plans. An exact power of two would cause cache conflicts."""
    return max(1 << (extent - 1).bit_length(), 256) + 16


def _resize(
    image: Image.Image, box: Box, shape: tuple[int, int], mode: InterpolationMode
) -> Image.Image:
    """The part of `image` in `box`, at a new height and width. Pixels outside it are unused."""
    left, top, right, bottom = box
    height, width = bottom - top, right - left
    if image.mode != "RGB" or mode not in _KERNEL_MODES or shape == (height, width):
        return image.crop(box).resize(shape[::-1], filter_of(mode))
    canvas = allocated(layout(I32, (_padded_size(height), _padded_size(width))), "resize")
    pixels, rows = host.raw_array(canvas)[:height, :width], -(-_STRIP_PIXELS // width)
    for start in range(0, height, rows):
        strip = image.crop((left, top + start, right, min(top + start + rows, bottom)))
        data = np.frombuffer(strip.tobytes("raw", "RGBX"), np.int32)
        pixels[start : start + rows] = data.reshape(-1, width)
    extents = allocated(layout(I64, (2,)), "resize")
    host.raw_array(extents)[:] = height, width
    result = _resize_op.run((shape, mode is InterpolationMode.BICUBIC), canvas, extents)
    return Image.frombytes("RGB", shape[::-1], host.array_of(result).data, "raw", "RGBX")


class Resize(Transform):
    """Resizes to a height and a width. One size sets the shorter side, and keeps the ratio."""

    def __init__(
        self,
        size: Size,
        interpolation: InterpolationMode | int = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        self.size, self.max_size, sizes = size, max_size, self._sizes(size)
        if max_size is not None:
            arguments.at_least("Resize", "max_size", max_size, sizes[0] + 1)
            if len(sizes) == 2:
                raise ValueError(f"Resize: max_size goes with one size, not with {size}")
        self.interpolation = self._interpolation(interpolation, antialias)

    def __call__(self, img: Image.Image) -> Image.Image:
        (width, height), sizes = self._image(img).size, self._sizes(self.size)
        if len(sizes) == 1:
            short, long = sizes[0], int(sizes[0] * max(width, height) / min(width, height))
            if self.max_size is not None and long > self.max_size:
                short, long = max(int(self.max_size * short / long), 1), self.max_size
            sizes = (long, short) if width <= height else (short, long)
        if math.prod(sizes) > MAX_PIXELS:
            raise ValueError(f"Resize: an image of size {img.size} would become {sizes[::-1]}")
        return _resize(img, (0, 0, width, height), (sizes[0], sizes[1]), self.interpolation)


class CenterCrop(Transform):
    """Crops the middle of an image. One that is too small gets a black border."""

    def __init__(self, size: Size) -> None:
        sizes = self._sizes(size)
        self.size = sizes[0], sizes[-1]

    def __call__(self, img: Image.Image) -> Image.Image:
        top, left = (
            round((old - new) / 2) if old >= new else -((new - old) // 2)
            for old, new in zip(self._image(img).size[::-1], self.size, strict=True)
        )
        return img.crop((left, top, left + self.size[1], top + self.size[0]))


class RandomResizedCrop(Transform):
    """Resizes a random crop, with a fraction `scale` of the area and `ratio` width / height."""

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: InterpolationMode | int = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        sizes = self._sizes(size)
        self.size = sizes[0], sizes[-1]
        self.scale, self.ratio = self._range("scale", scale), self._range("ratio", ratio, 1e-9)
        self.interpolation = self._interpolation(interpolation, antialias)

    @staticmethod
    def get_params(
        img: Image.Image, scale: Sequence[float], ratio: Sequence[float]
    ) -> tuple[int, int, int, int]:
        """The top, left, height and width. After ten failed tries, the largest central crop."""
        choose, (full_width, full_height) = chooser(), img.size
        for _ in range(_TRIES):
            area = full_width * full_height * choose.uniform(*scale)
            aspect = math.exp(choose.uniform(*map(math.log, ratio)))
            width, height = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if 0 < width <= full_width and 0 < height <= full_height:
                top = choose.randint(0, full_height - height)
                left = choose.randint(0, full_width - width)
                return top, left, height, width
        width = min(full_width, max(round(full_height * ratio[1]), 1))
        height = min(full_height, max(round(full_width / ratio[0]), 1))
        return (full_height - height) // 2, (full_width - width) // 2, height, width

    def __call__(self, img: Image.Image) -> Image.Image:
        top, left, height, width = self.get_params(self._image(img), self.scale, self.ratio)
        return _resize(img, (left, top, left + width, top + height), self.size, self.interpolation)


class RandomHorizontalFlip(Transform):
    """Flips an image left to right, with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = self._number("p", p, 0, 1)

    def __call__(self, img: Image.Image) -> Image.Image:
        self._image(img)
        return ImageOps.mirror(img) if chooser().random() < self.p else img
