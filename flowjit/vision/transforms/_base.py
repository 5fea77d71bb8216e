"""The base class of transforms, with their `repr` and the checks of their arguments."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from math import inf
from typing import Any

from PIL import Image

from flowjit.core import arguments

MAX_PIXELS = 1 << 28  # In a result.


class InterpolationMode(enum.Enum):
    """Each is Pillow's filter of that name."""

    NEAREST = "nearest"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


class Transform:
    def __repr__(self) -> str:
        shown = (f"{name}={x!r}" for name, x in vars(self).items() if not name.startswith("_"))
        return f"{self._name}({', '.join(shown)})"

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _image(self, given: object) -> Image.Image:
        if not isinstance(given, Image.Image):
            wanted = "a Pillow image (so it goes before ToTensor)"
            raise arguments.wrong_type(self._name, "its input", wanted, given)
        if not given.width or not given.height:
            raise ValueError(f"{self._name}: the image is empty, of size {given.size}")
        return given

    def _interpolation(self, given: Any, antialias: bool | None = True) -> InterpolationMode:
        """Also accepts a mode's name, or Pillow's constant for it."""
        if antialias is False:
            raise NotImplementedError(f"{self._name}: antialias=False is not supported")
        try:
            name = Image.Resampling(given).name.lower() if isinstance(given, int) else given
            return InterpolationMode(name)
        except ValueError:
            wanted = "an InterpolationMode"
            raise arguments.wrong_type(self._name, "interpolation", wanted, given) from None

    def _sizes(self, given: Any) -> tuple[int, ...]:
        sizes = arguments.integers(self._name, "size", given)
        if len(sizes) not in (1, 2) or min(sizes) < 1 or sizes[0] * sizes[-1] > MAX_PIXELS:
            raise ValueError(
                f"{self._name}: size must be one or two positive ints, for at most "
                f"{MAX_PIXELS:,} pixels, not {given}"
            )
        return sizes

    def _number(self, name: str, given: Any, least: float = 0, most: float = inf) -> float:
        found = arguments.number(self._name, name, given)
        if not least <= found <= most or found == inf:
            raise ValueError(f"{self._name}: {name} must be from {least} to {most}, not {given}")
        return found

    def _range(
        self, name: str, given: Any, least: float = 0, most: float = inf
    ) -> tuple[float, float]:
        if not isinstance(given, Sequence) or len(given) != 2:
            raise arguments.wrong_type(self._name, name, "a pair of numbers", given)
        low, high = (self._number(name, x, least, most) for x in given)
        if low > high:
            raise ValueError(f"{self._name}: {name} must have its least value first, not {given}")
        return low, high


def filter_of(mode: InterpolationMode) -> Image.Resampling:
    return Image.Resampling[mode.name]
