"""The base class of transforms, with their `repr` and the checks of their arguments."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from importlib import import_module
from math import inf
from typing import Any

from PIL import Image

from flowjit.core import arguments
from flowjit.core.generator import chooser
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import value_range

MAX_PIXELS = 1 << 28  # In a result.


class InterpolationMode(enum.Enum):
    """Each is Pillow's filter of that name."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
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
        extent_of(self._name, given)
        return given

    def _interpolation(self, given: Any) -> InterpolationMode:
        return interpolation_mode(self._name, given)

    def _sizes(self, given: Any) -> tuple[int, ...]:
        return sizes_of(self._name, given)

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


class WithChance(Transform):
    """Applies a function with probability `p`."""

    _function: Callable[..., Any]

    def __init__(self, p: float = 0.5) -> None:
        self.p = self._number("p", p, 0, 1)

    def _apply(self, img: Any) -> Any:
        return self._function(img)

    def __call__(self, img: Any) -> Any:
        extent_of(self._name, img)
        return self._apply(img) if chooser().random() < self.p else img


def extent_of(op: str, img: object) -> tuple[int, int]:
    """The height and width of a Pillow image or a tensor."""
    if isinstance(img, Tensor) and img.dim() > 1:
        height, width = img.shape[-2:]
    elif isinstance(img, Image.Image):
        width, height = img.size
    else:
        wanted = "a Pillow image or a Tensor of at least 2 dimensions"
        raise arguments.wrong_type(op, "its input", wanted, img)
    if not width or not height:
        raise ValueError(f"{op}: the image is empty, of size {width, height}")
    return height, width


def interpolation_mode(op: str, given: Any) -> InterpolationMode:
    """Also accepts a mode's name, or Pillow's constant for it."""
    try:
        name = Image.Resampling(given).name.lower() if isinstance(given, int) else given
        return InterpolationMode(name)
    except ValueError:
        raise arguments.wrong_type(op, "interpolation", "an InterpolationMode", given) from None


def sizes_of(op: str, given: Any) -> tuple[int, ...]:
    sizes = arguments.integers(op, "size", given)
    if len(sizes) not in (1, 2) or min(sizes) < 1 or sizes[0] * sizes[-1] > MAX_PIXELS:
        raise ValueError(
            f"{op}: size must be one or two positive ints, for at most {MAX_PIXELS:,} pixels, "
            f"not {given}"
        )
    return sizes


def filter_of(mode: InterpolationMode) -> Image.Resampling:
    return Image.Resampling[mode.name.removesuffix("_EXACT")]


def nn_functional() -> Any:
    """Imported at its first use, since a loader's workers often transform only Pillow images."""
    return import_module("flowjit.nn.functional")


def in_floats(img: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Calls it on a float batch of shape [count, channels, height, width], and converts back."""
    batch = img.reshape(-1, *(1, *img.shape)[-3:])
    found = function(batch if img.is_floating_point() else batch.float())
    if not img.is_floating_point():
        found = found.round().clamp(*value_range(img.dtype)).to(img.dtype)
    return found.reshape(*img.shape[:-2], *found.shape[-2:])
