"""Transforms that crop, resize or flip an image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from PIL import Image, ImageOps

from flowjit.core import arguments
from flowjit.core.generator import chooser
from flowjit.vision.transforms._base import MOST_PIXELS, InterpolationMode, Transform
from flowjit.vision.transforms._resize import resize

Size = int | Sequence[int]
_TRIES = 10


class _ResizeBase(Transform):
    def __init__(self, interpolation: Any, antialias: bool | None) -> None:
        self.interpolation = self._interpolation(interpolation)
        if antialias is False:
            raise NotImplementedError(f"{self._name}: antialias=False is not supported")


class Resize(_ResizeBase):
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
        super().__init__(interpolation, antialias)

    def __call__(self, img: Image.Image) -> Image.Image:
        (width, height), sizes = self._image(img).size, self._sizes(self.size)
        if len(sizes) == 1:
            short, long = sizes[0], int(sizes[0] * max(width, height) / min(width, height))
            if self.max_size is not None and long > self.max_size:
                short, long = max(int(self.max_size * short / long), 1), self.max_size
            sizes = (long, short) if width <= height else (short, long)
        if math.prod(sizes) > MOST_PIXELS:
            raise ValueError(f"Resize: an image of size {img.size} would become {sizes[::-1]}")
        return resize(img, (0, 0, width, height), (sizes[0], sizes[1]), self.interpolation)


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


class RandomResizedCrop(_ResizeBase):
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
        super().__init__(interpolation, antialias)

    @staticmethod
    def get_params(
        img: Image.Image, scale: Sequence[float], ratio: Sequence[float]
    ) -> tuple[int, int, int, int]:
        """The top, left, height and width. After ten misses, the largest central crop."""
        choose, (full_width, full_height) = chooser(), img.size
        for _ in range(_TRIES):
            area = full_width * full_height * choose.uniform(*scale)
            aspect = math.exp(choose.uniform(*map(math.log, ratio)))
            width, height = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if 0 < width <= full_width and 0 < height <= full_height:
                top, left = (
                    choose.randint(0, full_height - height),
                    choose.randint(0, full_width - width),
                )
                return top, left, height, width
        width = min(full_width, max(round(full_height * ratio[1]), 1))
        height = min(full_height, max(round(full_width / ratio[0]), 1))
        return (full_height - height) // 2, (full_width - width) // 2, height, width

    def __call__(self, img: Image.Image) -> Image.Image:
        top, left, height, width = self.get_params(self._image(img), self.scale, self.ratio)
        return resize(img, (left, top, left + width, top + height), self.size, self.interpolation)


class RandomHorizontalFlip(Transform):
    """Flips an image left to right, with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = self._number("p", p, 0, 1)

    def __call__(self, img: Image.Image) -> Image.Image:
        self._image(img)
        return ImageOps.mirror(img) if chooser().random() < self.p else img
