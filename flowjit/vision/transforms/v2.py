"""As in `torchvision.transforms.v2`, for one image at a time. An `Image` is a plain tensor."""

import sys as _sys
from typing import Any

from flowjit.core import arguments
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import DType
from flowjit.vision.transforms import functional as functional
from flowjit.vision.transforms._augment import (
    ColorJitter,
    GaussianBlur,
    Grayscale,
    RandAugment,
    RandomAdjustSharpness,
    RandomAutocontrast,
    RandomGrayscale,
    RandomInvert,
    RandomSolarize,
    TrivialAugmentWide,
)
from flowjit.vision.transforms._base import InterpolationMode, Transform
from flowjit.vision.transforms._container import (
    Compose,
    Lambda,
    RandomApply,
    RandomChoice,
    RandomOrder,
)
from flowjit.vision.transforms._geometry import (
    CenterCrop,
    Pad,
    RandomAffine,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomRotation,
    RandomVerticalFlip,
    Resize,
)
from flowjit.vision.transforms._tensors import (
    ConvertImageDtype,
    Normalize,
    PILToTensor,
    RandomErasing,
    ToPILImage,
    ToTensor,
)

__all__ = [
    "CenterCrop", "ColorJitter", "Compose", "ConvertImageDtype", "GaussianBlur", "Grayscale",
    "InterpolationMode", "Lambda", "Normalize", "PILToTensor", "Pad", "RandAugment",
    "RandomAdjustSharpness", "RandomAffine", "RandomApply", "RandomAutocontrast", "RandomChoice",
    "RandomCrop", "RandomErasing", "RandomGrayscale", "RandomHorizontalFlip", "RandomInvert",
    "RandomOrder", "RandomResizedCrop", "RandomRotation", "RandomSolarize", "RandomVerticalFlip",
    "Resize", "ToPILImage", "ToTensor", "TrivialAugmentWide",
]  # fmt: skip
__all__ += ["Identity", "ToDtype", "ToImage", "ToPureTensor"]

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
