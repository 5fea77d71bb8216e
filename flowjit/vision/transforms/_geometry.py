"""Transforms that crop, resize, flip, pad or turn an image or a tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from flowjit.core.generator import chooser
from flowjit.vision.transforms import _spatial
from flowjit.vision.transforms._base import InterpolationMode, Transform, WithChance, extent_of
from flowjit.vision.transforms._spatial import Fill, Mode, Size

_TRIES = 10


class Resize(Transform):
    """Resizes to a height and a width. One size sets the shorter side, and keeps the ratio."""

    antialias: bool | None = True  # An instance stores only another value.

    def __init__(
        self,
        size: Size,
        interpolation: InterpolationMode | int = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        _spatial.resize_sizes(size, max_size)
        self.size, self.max_size = size, max_size
        self.interpolation = self._interpolation(interpolation)
        if antialias is not True:
            self.antialias = antialias

    def __call__(self, img: Any) -> Any:
        return _spatial.resize(img, self.size, self.interpolation, self.max_size, self.antialias)


class CenterCrop(Transform):
    """Crops the middle of an image. One that is too small gets a black border."""

    def __init__(self, size: Size) -> None:
        sizes = self._sizes(size)
        self.size = sizes[0], sizes[-1]

    def __call__(self, img: Any) -> Any:
        return _spatial.center_crop(img, self.size)


class RandomResizedCrop(Transform):
    """Resizes a random crop, with a fraction `scale` of the area and `ratio` width / height."""

    antialias: bool | None = True  # An instance stores only another value.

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
        self.interpolation = self._interpolation(interpolation)
        if antialias is not True:
            self.antialias = antialias

    @staticmethod
    def get_params(
        img: Any, scale: Sequence[float], ratio: Sequence[float]
    ) -> tuple[int, int, int, int]:
        """The top, left, height and width. After ten failed tries, the largest central crop."""
        choose, (full_height, full_width) = chooser(), extent_of("RandomResizedCrop", img)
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

    def __call__(self, img: Any) -> Any:
        extent_of(self._name, img)
        part = self.get_params(img, self.scale, self.ratio)
        return _spatial.resized_crop(img, *part, self.size, self.interpolation, self.antialias)


class RandomHorizontalFlip(WithChance):
    """Flips an image left to right, with probability `p`."""

    _function = staticmethod(_spatial.hflip)


class RandomVerticalFlip(WithChance):
    """Flips an image top to bottom, with probability `p`."""

    _function = staticmethod(_spatial.vflip)


class Pad(Transform):
    """Adds a border: one width, those across and down, or left, top, right and bottom."""

    def __init__(self, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> None:
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def __call__(self, img: Any) -> Any:
        return _spatial.pad(img, self.padding, self.fill, self.padding_mode)


class RandomCrop(Transform):
    """Crops at a random place, after any `padding`."""

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        sizes = self._sizes(size)
        self.size, self.padding, self.pad_if_needed = (sizes[0], sizes[-1]), padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    @staticmethod
    def get_params(img: Any, output_size: Sequence[int]) -> tuple[int, int, int, int]:
        """The top, left, height and width."""
        choose, full, (height, width) = chooser(), extent_of("RandomCrop", img), output_size
        if height > full[0] or width > full[1]:
            raise ValueError(f"RandomCrop: size {height, width} does not fit in the image's {full}")
        return (
            choose.randint(0, full[0] - height),
            choose.randint(0, full[1] - width),
            height,
            width,
        )

    def __call__(self, img: Any) -> Any:
        if self.padding is not None:
            img = _spatial.pad(img, self.padding, self.fill, self.padding_mode)
        missing = [
            max(x - y, 0) for x, y in zip(self.size, extent_of(self._name, img), strict=True)
        ]
        if self.pad_if_needed and any(missing):
            img = _spatial.pad(img, missing[::-1], self.fill, self.padding_mode)
        return _spatial.crop(img, *self.get_params(img, self.size))


class _Turning(Transform):
    def _angles(self, name: str, given: Any) -> tuple[float, float]:
        """A number is the greatest angle either way."""
        pair = given if isinstance(given, Sequence) else (-self._number(name, given), given)
        return self._range(name, pair, -math.inf)


class RandomRotation(_Turning):
    """Turns by a random angle in the range `degrees`."""

    def __init__(
        self,
        degrees: float | Sequence[float],
        interpolation: Mode = InterpolationMode.NEAREST,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
    ) -> None:
        self.degrees = self._angles("degrees", degrees)
        self.interpolation = self._interpolation(interpolation)
        self.expand, self.center, self.fill = expand, center, fill

    @staticmethod
    def get_params(degrees: Sequence[float]) -> float:
        return chooser().uniform(*degrees)

    def __call__(self, img: Any) -> Any:
        angle = self.get_params(self.degrees)
        return _spatial.rotate(
            img, angle, self.interpolation, self.expand, self.center, self.fill or 0
        )


class RandomAffine(_Turning):
    """Turns, shifts, scales and shears at random. `translate` is a share of each side."""

    def __init__(
        self,
        degrees: float | Sequence[float],
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: float | Sequence[float] | None = None,
        interpolation: Mode = InterpolationMode.NEAREST,
        fill: Fill = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        self.degrees = self._angles("degrees", degrees)
        self.translate = translate and [self._number("translate", x, 0, 1) for x in translate]
        self.scale = scale and self._range("scale", scale, 1e-9)
        ranges = (
            (shear[:2], shear[2:]) if isinstance(shear, Sequence) and len(shear) == 4 else [shear]
        )
        self.shear = shear and [x for pair in ranges for x in self._angles("shear", pair)]
        self.interpolation = self._interpolation(interpolation)
        self.fill = fill
        self.center = center

    @staticmethod
    def get_params(
        degrees: Sequence[float],
        translate: Any,
        scale_ranges: Any,
        shears: Any,
        img_size: Sequence[int],
    ) -> tuple[float, list[int], float, list[float]]:
        """The angle, shift, scale and shears, for an image of that width and height."""
        uniform, shears = chooser().uniform, [*(shears or ()), 0, 0, 0, 0]
        pairs = zip(translate or (0, 0), img_size, strict=True)
        shift = [round(uniform(-share, share) * extent) for share, extent in pairs]
        scale = uniform(*scale_ranges or (1, 1))
        return uniform(*degrees), shift, scale, [uniform(*shears[:2]), uniform(*shears[2:4])]

    def __call__(self, img: Any) -> Any:
        size = extent_of(self._name, img)[::-1]
        chosen = self.get_params(self.degrees, self.translate, self.scale, self.shear, size)
        return _spatial.affine(img, *chosen, self.interpolation, self.fill or 0, self.center)
