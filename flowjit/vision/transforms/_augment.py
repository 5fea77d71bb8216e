"""Random augmentations: `ColorJitter` and `RandAugment`. Pillow computes each one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from PIL import Image, ImageEnhance, ImageOps

from flowjit.core import arguments
from flowjit.core.generator import chooser
from flowjit.vision.transforms._base import InterpolationMode, Transform, filter_of

Jitter = float | Sequence[float]

_ENHANCERS: dict[str, Any] = {
    "brightness": ImageEnhance.Brightness,
    "contrast": ImageEnhance.Contrast,
    "saturation": ImageEnhance.Color,
    "sharpness": ImageEnhance.Sharpness,
}
# RandAugment's effects at its greatest magnitude. A shift is a fraction of the image's side.
_MAX_SHEAR, _MAX_SHIFT, _MAX_DEGREES, _MAX_ENHANCEMENT, _MAX_BITS = 0.3, 150 / 331, 30, 0.9, 4


def _adjusted(image: Image.Image, name: str, amount: float) -> Any:
    """`amount` is a factor, or for the hue a fraction of a turn."""
    if name != "hue":
        return _ENHANCERS[name](image).enhance(amount)
    if image.mode == "L":
        return image
    turned = [(hue + int(amount * 255)) % 256 for hue in range(256)]
    return image.convert("HSV").point([*turned, *range(256), *range(256)]).convert("RGB")


class _ColorTransform(Transform):
    def _image(self, given: object) -> Image.Image:
        image = super()._image(given)
        if image.mode not in ("RGB", "L"):
            raise ValueError(f"{self._name}: the image's mode must be RGB or L, not {image.mode}")
        return image


class ColorJitter(_ColorTransform):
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

    def __call__(self, img: Image.Image) -> Image.Image:
        choose, img = chooser(), self._image(img)
        for name in choose.sample(["brightness", "contrast", "saturation", "hue"], 4):
            if (limits := getattr(self, name)) is not None:
                img = _adjusted(img, name, choose.uniform(*limits))
        return img


class RandAugment(_ColorTransform):
    """Applies `num_ops` of 14 random changes, at ±`magnitude` out of `num_magnitude_bins - 1`."""

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: InterpolationMode | int = InterpolationMode.NEAREST,
        fill: float | Sequence[float] | None = None,
    ) -> None:
        op = "RandAugment"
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

    def _changes(self, image: Image.Image, sign: int) -> dict[str, Callable[[], Any]]:
        level, bands = self.magnitude / (self.num_magnitude_bins - 1), len(image.getbands())
        if len(self._fill) not in (1, bands):
            raise ValueError(f"RandAugment: fill is {self.fill}, but the image has {bands} colours")
        signed, resample = sign * level, filter_of(self.interpolation)
        fill, factor = self._fill * (bands // len(self._fill)), 1 + _MAX_ENHANCEMENT * signed

        def mapped(*matrix: float) -> Image.Image:
            return image.transform(
                image.size, Image.Transform.AFFINE, matrix, resample, fillcolor=fill
            )

        return {
            "identity": lambda: image,
            "shear x": lambda: mapped(1, _MAX_SHEAR * signed, 0, 0, 1, 0),
            "shear y": lambda: mapped(1, 0, 0, _MAX_SHEAR * signed, 1, 0),
            "shift x": lambda: mapped(1, 0, -int(_MAX_SHIFT * image.width * signed), 0, 1, 0),
            "shift y": lambda: mapped(1, 0, 0, 0, 1, -int(_MAX_SHIFT * image.height * signed)),
            "rotate": lambda: image.rotate(_MAX_DEGREES * signed, resample, fillcolor=fill),
            **{name: partial(_adjusted, image, name, factor) for name in _ENHANCERS},
            "posterize": lambda: ImageOps.posterize(image, 8 - round(_MAX_BITS * level)),
            "solarize": lambda: ImageOps.solarize(image, -int(-255 * (1 - level) // 1)),
            "autocontrast": lambda: ImageOps.autocontrast(image),
            "equalize": lambda: ImageOps.equalize(image),
        }

    def __call__(self, img: Image.Image) -> Image.Image:
        choose, img = chooser(), self._image(img)
        for _ in range(self.num_ops):
            img = choose.choice(list(self._changes(img, choose.choice((-1, 1))).values()))()
        return img
