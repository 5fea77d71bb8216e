"""Transforms that change colours, and `RandAugment`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from typing import Any

from PIL import Image, ImageOps

from flowjit.core import arguments
from flowjit.core.generator import chooser
from flowjit.vision.transforms import _color
from flowjit.vision.transforms._base import (
    InterpolationMode,
    Transform,
    WithChance,
    filter_of,
)

Jitter = float | Sequence[float]


class ColorJitter(Transform):
    """Changes each property by a random factor, in random order. `hue` is a fraction of a turn.

    A number is the greatest change either way, and a pair is a range.
    """

    def __init__(
        self, brightness: Jitter = 0, contrast: Jitter = 0, saturation: Jitter = 0, hue: Jitter = 0
    ) -> None:
        self.brightness = self._factors("brightness", brightness)
        self.contrast = self._factors("contrast", contrast)
        self.saturation = self._factors("saturation", saturation)
        if not isinstance(hue, Sequence):
            hue = (-self._number("hue", hue, 0, 0.5), hue)
        turns = self._range("hue", hue, -0.5, 0.5)
        self.hue = None if turns == (0, 0) else turns

    def _factors(self, name: str, given: Jitter) -> tuple[float, float] | None:
        if not isinstance(given, Sequence):
            given = (max(1 - self._number(name, given), 0), 1 + given)
        factors = self._range(name, given)
        return None if factors == (1, 1) else factors

    def __call__(self, img: Any) -> Any:
        choose = chooser()
        _color.channels_of(self._name, img)
        for name in choose.sample(["brightness", "contrast", "saturation", "hue"], 4):
            if (limits := getattr(self, name)) is not None:
                img = _color.ADJUSTERS[name](img, choose.uniform(*limits))
        return img


class RandAugment(Transform):
    """Applies `num_ops` of 14 random changes, at ±`magnitude` out of `num_magnitude_bins - 1`."""

    # The effects at the greatest magnitude: the shear, the turn, the enhancement and the bits lost.
    _limits = 0.3, 30, 0.9, 4

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: InterpolationMode | int = InterpolationMode.NEAREST,
        fill: float | Sequence[float] | None = None,
    ) -> None:
        op = self._name
        self.num_ops = arguments.at_least(op, "num_ops", num_ops, 0, 1000)
        self.num_magnitude_bins = arguments.at_least(
            op, "num_magnitude_bins", num_magnitude_bins, 2
        )
        self.magnitude = arguments.at_least(op, "magnitude", magnitude, 0, num_magnitude_bins - 1)
        self.interpolation, self.fill = self._interpolation(interpolation), fill
        if self.interpolation.value not in ("nearest", "bilinear", "bicubic"):
            raise ValueError(f"{op}: interpolation cannot be {self.interpolation.name}")
        colours = fill if isinstance(fill, Sequence) else [fill or 0]
        self._fill = tuple(int(self._number("fill", x, 0, 255)) for x in colours)

    def _shift(self, extent: int) -> float:
        return 150 / 331 * extent

    def _magnitude(self, choose: Random) -> int:
        return self.magnitude

    def _changes(
        self, image: Image.Image, sign: int, magnitude: int
    ) -> dict[str, Callable[[], Any]]:
        shear, degrees, enhancement, bits = self._limits
        level, bands = magnitude / (self.num_magnitude_bins - 1), len(image.getbands())
        if len(self._fill) not in (1, bands):
            raise ValueError(
                f"{self._name}: fill is {self.fill}, but the image has {bands} colours"
            )
        signed, resample = sign * level, filter_of(self.interpolation)
        fill, factor = self._fill * (bands // len(self._fill)), 1 + enhancement * signed

        def mapped(*matrix: float) -> Image.Image:
            return image.transform(
                image.size, Image.Transform.AFFINE, matrix, resample, fillcolor=fill
            )

        return {
            "identity": lambda: image,
            "shear x": lambda: mapped(1, shear * signed, 0, 0, 1, 0),
            "shear y": lambda: mapped(1, 0, 0, shear * signed, 1, 0),
            "shift x": lambda: mapped(1, 0, -int(self._shift(image.width) * signed), 0, 1, 0),
            "shift y": lambda: mapped(1, 0, 0, 0, 1, -int(self._shift(image.height) * signed)),
            "rotate": lambda: image.rotate(degrees * signed, resample, fillcolor=fill),
            **{
                name: partial(f, image, factor)
                for name, f in _color.ADJUSTERS.items()
                if name != "hue"
            },
            "posterize": lambda: ImageOps.posterize(image, 8 - round(bits * level)),
            "solarize": lambda: ImageOps.solarize(image, -int(-255 * (1 - level) // 1)),
            "autocontrast": lambda: ImageOps.autocontrast(image),
            "equalize": lambda: ImageOps.equalize(image),
        }

    def __call__(self, img: Image.Image) -> Image.Image:
        choose, img = chooser(), self._image(img)
        _color.channels_of(self._name, img)
        for _ in range(self.num_ops):
            changes = self._changes(img, choose.choice((-1, 1)), self._magnitude(choose))
            img = choose.choice(list(changes.values()))()
        return img


class TrivialAugmentWide(RandAugment):
    """Applies one of `RandAugment`'s changes, at a random magnitude from a wider range."""

    _limits = 0.99, 135, 0.99, 6

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: InterpolationMode | int = InterpolationMode.NEAREST,
        fill: float | Sequence[float] | None = None,
    ) -> None:
        super().__init__(1, 0, num_magnitude_bins, interpolation, fill)

    def _shift(self, extent: int) -> float:
        return 32

    def _magnitude(self, choose: Random) -> int:
        return choose.randrange(self.num_magnitude_bins)


class Grayscale(Transform):
    """The luminance, in 1 channel or 3."""

    def __init__(self, num_output_channels: int = 1) -> None:
        self.num_output_channels = num_output_channels

    def __call__(self, img: Any) -> Any:
        return _color.rgb_to_grayscale(img, self.num_output_channels)


class RandomGrayscale(WithChance):
    """With probability `p`, the luminance in each channel."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def _apply(self, img: Any) -> Any:
        return _color.rgb_to_grayscale(img, _color.channels_of(self._name, img))


class RandomInvert(WithChance):
    """With probability `p`, the negative."""

    _function = staticmethod(_color.invert)


class RandomAutocontrast(WithChance):
    """With probability `p`, stretches each channel over the whole range."""

    _function = staticmethod(_color.autocontrast)


class RandomSolarize(WithChance):
    """With probability `p`, inverts the values from `threshold` up."""

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.threshold = threshold

    def _apply(self, img: Any) -> Any:
        return _color.solarize(img, self.threshold)


class RandomAdjustSharpness(WithChance):
    """With probability `p`, scales the sharpness."""

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.sharpness_factor = self._number("sharpness_factor", sharpness_factor)

    def _apply(self, img: Any) -> Any:
        return _color.adjust_sharpness(img, self.sharpness_factor)


class GaussianBlur(Transform):
    """Blurs with a standard deviation that is `sigma`, or is drawn from that range."""

    def __init__(self, kernel_size: int | Sequence[int], sigma: Jitter = (0.1, 2.0)) -> None:
        self.kernel_size = _color.odd_sizes(self._name, kernel_size)
        self.sigma = self._range(
            "sigma", sigma if isinstance(sigma, Sequence) else [sigma] * 2, 1e-9
        )

    def __call__(self, img: Any) -> Any:
        return _color.gaussian_blur(img, self.kernel_size, chooser().uniform(*self.sigma))
