"""`ToTensor`, and the transforms that take tensors: `Normalize` and `RandomErasing`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from flowjit.compiler.compile import traced
from flowjit.core import arguments, host, promotion
from flowjit.core.generator import chooser
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import U8, DType
from flowjit.ops.creation import arange, tensor
from flowjit.ops.random import randn_like
from flowjit.vision.transforms._base import Transform

_TRIES, _WINDOW_STEP = 10, 56


class _TensorTransform(Transform):
    def _tensor(self, given: object) -> Tensor:
        if not isinstance(given, Tensor):
            wanted = "a Tensor (so it goes after ToTensor)"
            raise arguments.wrong_type(self._name, "its input", wanted, given)
        if given.ndim < 3:
            raise ValueError(
                f"{self._name}: its input must have shape [..., channels, height, width], not "
                f"{list(given.shape)}"
            )
        return given

    def _for_channels(self, name: str, values: Any, image: Tensor) -> Tensor:
        column = tensor(values, dtype=image.dtype, device=image.device).view(-1, 1, 1)
        if len(column) not in (1, image.shape[-3]):
            raise ValueError(
                f"{self._name}: {name} has {len(column)} entries, but the image has "
                f"{image.shape[-3]} channels"
            )
        return column


class Normalize(_TensorTransform):
    """`(x - mean) / std`, with an entry of each for each channel."""

    def __init__(self, mean: Any, std: Any, inplace: bool = False) -> None:
        self.mean, self.std, self.inplace = mean, std, inplace
        host.parse("Normalize", mean)
        if not host.parse("Normalize", std).all():
            raise ValueError(f"Normalize: std must not be zero, but is {std}")

    def __call__(self, tensor: Tensor) -> Tensor:
        if not self._tensor(tensor).is_floating_point():
            raise arguments.wrong_type("Normalize", "its input", "of floats", tensor)
        mean, std = (self._for_channels(x, getattr(self, x), tensor) for x in ("mean", "std"))
        return _normalize(tensor, mean, std, self.inplace)


@traced
def _normalize(x: Tensor, mean: Tensor, std: Tensor, in_place: bool) -> Tensor:
    return x.sub_(mean).div_(std) if in_place else (x - mean) / std


def _pixels(picture: object) -> NDArray[Any]:
    """Height × width × channels."""
    if isinstance(picture, Image.Image):
        array = np.asarray(picture.convert("L") if picture.mode == "1" else picture)
        array = array.astype(np.int32) if picture.mode.startswith("I;16") else array
    elif isinstance(picture, np.ndarray) and picture.ndim in (2, 3):
        array = picture
    else:
        wanted = "a Pillow image, or a NumPy array of 2 or 3 dimensions"
        raise arguments.wrong_type("ToTensor", "its input", wanted, picture)
    return array if array.ndim == 3 else array[:, :, None]


@traced
def _to_chw(pixels: Tensor, dtype: DType, then: Normalize | None) -> Tensor:
    x = pixels.permute(2, 0, 1)
    x = x.contiguous().to(dtype) / 255 if x.dtype is U8 else x.contiguous().clone()
    return x if then is None else then(x)


def converted(picture: object, then: Normalize | None) -> Tensor:
    """Converts pixels to a channels-first tensor and applies `then`, all in one kernel."""
    return _to_chw(host.share_array("ToTensor", _pixels(picture)), promotion.default_float(), then)


class ToTensor(Transform):
    """An image as channels × height × width. Bytes become floats from 0 to 1."""

    def __call__(self, pic: Image.Image | NDArray[Any]) -> Tensor:
        return converted(pic, None)


def _window(start: int, length: int, extent: int, like: Tensor) -> tuple[slice, Tensor]:
    """A slice that covers a span, with its length rounded up, and a mask of the span in it.

    A slice of each new length would need plans of its own, which take longer than the work.
    """
    size = min(length + -length % _WINDOW_STEP, extent)
    first = min(start, extent - size)
    places = arange(size, device=like.device) + (first - start)
    return slice(first, first + size), (places >= 0) & (places < length)


class RandomErasing(_TensorTransform):
    """With probability `p`, fills a random rectangle with `value`, or if "random" with noise.

    The rectangle has a fraction `scale` of the area, and a `ratio` of height to width.
    """

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0,
        inplace: bool = False,
    ) -> None:
        self.p, self.value, self.inplace = self._number("p", p, 0, 1), value, inplace
        self.scale = self._range("scale", scale, 0, 1)
        self.ratio = self._range("ratio", ratio, 1e-9)
        if not isinstance(value, str):
            host.parse("RandomErasing", value)
        elif value != "random":
            raise ValueError(f"RandomErasing: value must be numbers or 'random', not {value!r}")

    def _erased(self, x: Tensor, top: int, left: int, height: int, width: int) -> Tensor:
        result = x if self.inplace else x.clone()
        rows, in_rows = _window(top, height, x.shape[-2], x)
        columns, in_columns = _window(left, width, x.shape[-1], x)
        window = result[..., rows, columns]
        if isinstance(self.value, str):
            fill = randn_like(window[(0,) * (x.ndim - 3)])
        else:
            fill = self._for_channels("value", self.value, x)
        window.copy_(fill.where(in_rows[:, None] & in_columns, window))
        return result

    def __call__(self, img: Tensor) -> Tensor:
        choose, (*_, full_height, full_width) = chooser(), self._tensor(img).shape
        for _ in range(_TRIES if choose.random() < self.p else 0):
            area = full_height * full_width * choose.uniform(*self.scale)
            aspect = math.exp(choose.uniform(*map(math.log, self.ratio)))
            height, width = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if height < full_height and width < full_width:
                top = choose.randint(0, full_height - height)
                left = choose.randint(0, full_width - width)
                return self._erased(img, top, left, height, width)
        return img
