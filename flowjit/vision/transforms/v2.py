"""As in `torchvision.transforms.v2`, for one image at a time. An `Image` is a plain tensor."""

import sys as _sys
from typing import Any

from flowjit.core import arguments
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import DType
from flowjit.vision import transforms as _v1
from flowjit.vision.transforms import *  # noqa: F403
from flowjit.vision.transforms import functional as functional
from flowjit.vision.transforms._base import Transform

__all__ = ["Identity", "ToDtype", "ToImage", "ToPureTensor"]
__all__ += _v1.__all__

_sys.modules[f"{__name__}.functional"] = functional


class ToImage(Transform):
    """An image or an array as channels × height × width, with its own dtype and values."""

    def __call__(self, pic: Any) -> Tensor:
        if isinstance(pic, Tensor):
            return pic[None] if pic.dim() == 2 else pic
        return functional.pil_to_tensor(pic)


class ToDtype(Transform):
    """Converts a tensor, and leaves a Pillow image alone. With `scale`, white stays white."""

    def __init__(self, dtype: DType, scale: bool = False) -> None:
        if not isinstance(dtype, DType):
            raise arguments.wrong_type("ToDtype", "dtype", "a dtype", dtype)
        self.dtype, self.scale = dtype, scale

    def __call__(self, img: Any) -> Any:
        if not isinstance(img, Tensor):
            return self._image(img)
        return functional.convert_image_dtype(img, self.dtype) if self.scale else img.to(self.dtype)


class Identity(Transform):
    """Changes nothing."""

    def __call__(self, img: Any) -> Any:
        return img


class ToPureTensor(Identity):
    """Changes nothing, since the transforms here give plain tensors."""
