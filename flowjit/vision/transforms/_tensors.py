"""Conversions between images, tensors and dtypes; `Normalize` and `RandomErasing`."""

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
from flowjit.ir.dtypes import F32, U8, DType, value_range
from flowjit.ops.creation import arange, tensor
from flowjit.ops.random import randn_like
from flowjit.vision.transforms._base import Transform

_TRIES, _WINDOW_STEP = 10, 56
_OTHER_MODES = {"RGB": ("YCbCr", "HSV"), "RGBA": ("CMYK", "RGBX")}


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


def to_tensor(pic: Image.Image | NDArray[Any]) -> Tensor:
    """An image as channels × height × width. Bytes become floats from 0 to 1."""
    return converted(pic, None)


def normalize(tensor: Tensor, mean: Any, std: Any, inplace: bool = False) -> Tensor:
    """`(x - mean) / std`, with an entry of each for each channel."""
    return Normalize(mean, std, inplace)(tensor)


def pil_to_tensor(pic: Image.Image | NDArray[Any]) -> Tensor:
    """An image as channels × height × width, with its own dtype and values."""
    return host.from_data("pil_to_tensor", np.ascontiguousarray(_pixels(pic).transpose(2, 0, 1)))


def to_pil_image(pic: Tensor | NDArray[Any], mode: str | None = None) -> Image.Image:
    """A tensor of channels × height × width, or an array of height × width × channels, as an image.

    Floats from 0 to 1 become bytes, unless `mode` is "F".
    """
    if not isinstance(pic, Tensor | np.ndarray):
        raise arguments.wrong_type("to_pil_image", "pic", "a Tensor or a NumPy array", pic)
    array = host.array_of(pic.detach().cpu()) if isinstance(pic, Tensor) else pic
    array = np.moveaxis(array, 0, -1) if isinstance(pic, Tensor) and pic.dim() == 3 else array
    if array.ndim not in (2, 3) or (array := np.atleast_3d(array)).shape[2] > 4:
        raise ValueError(f"to_pil_image: shape {list(pic.shape)} is not of up to 4 channels")
    if array.dtype.kind not in "biu" and mode != "F":
        array = (array * 255).astype(np.int64).astype(np.uint8)
    image = Image.fromarray(array[..., 0] if array.shape[2] == 1 else array)
    if mode is None or mode == image.mode:
        return image
    if array.dtype != np.uint8 or mode not in _OTHER_MODES.get(image.mode, ()):
        raise ValueError(f"to_pil_image: pixels that suit mode {image.mode} cannot be {mode}")
    return Image.frombytes(mode, image.size, image.tobytes())


def white(dtype: DType) -> int:
    """The greatest value of an image of this dtype."""
    return 1 if dtype.is_floating_point else int(value_range(dtype)[1])


def convert_image_dtype(image: Tensor, dtype: DType = F32) -> Tensor:
    """Converts, and scales so that white stays white."""
    old, new = white(arguments.tensor("convert_image_dtype", "image", image).dtype), white(dtype)
    if image.dtype is dtype or old == new:
        return image.to(dtype)
    if dtype.is_floating_point:
        return image.to(dtype) / old
    if not image.is_floating_point():
        return (
            (image // ((old + 1) // (new + 1))).to(dtype)
            if old > new
            else image.to(dtype) * ((new + 1) // (old + 1))
        )
    if dtype.itemsize >= image.dtype.itemsize:
        raise RuntimeError(
            f"convert_image_dtype: {image.dtype.name} is too narrow for {dtype.name}"
        )
    return (image * (new + 0.999)).clamp(max=new).to(dtype)


class PILToTensor(Transform):
    """An image as channels × height × width, with its own dtype and values."""

    def __call__(self, pic: Image.Image) -> Tensor:
        return pil_to_tensor(self._image(pic))


class ToPILImage(Transform):
    """A tensor or an array as a Pillow image. Floats from 0 to 1 become bytes."""

    def __init__(self, mode: str | None = None) -> None:
        self.mode = mode

    def __call__(self, pic: Tensor | NDArray[Any]) -> Image.Image:
        return to_pil_image(pic, self.mode)


class ConvertImageDtype(Transform):
    """Converts a tensor, and scales it so that white stays white."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype

    def __call__(self, image: Tensor) -> Tensor:
        return convert_image_dtype(image, self.dtype)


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
