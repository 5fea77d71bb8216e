"""The transforms as functions, as in `torchvision.transforms.functional`."""

from typing import Any

from flowjit._pickling import publish as _publish
from flowjit.core.tensor import Tensor
from flowjit.vision.transforms._base import InterpolationMode, extent_of
from flowjit.vision.transforms._color import (
    adjust_brightness,
    adjust_contrast,
    adjust_gamma,
    adjust_hue,
    adjust_saturation,
    adjust_sharpness,
    autocontrast,
    gaussian_blur,
    invert,
    rgb_to_grayscale,
    solarize,
)
from flowjit.vision.transforms._spatial import (
    affine,
    center_crop,
    crop,
    hflip,
    pad,
    resize,
    resized_crop,
    rotate,
    vflip,
)
from flowjit.vision.transforms._tensors import (
    convert_image_dtype,
    normalize,
    pil_to_tensor,
    to_pil_image,
    to_tensor,
)

__all__ = [
    "InterpolationMode", "adjust_brightness", "adjust_contrast", "adjust_gamma", "adjust_hue",
    "adjust_saturation", "adjust_sharpness", "affine", "autocontrast", "center_crop",
    "convert_image_dtype", "crop", "gaussian_blur", "hflip", "invert", "normalize", "pad",
    "pil_to_tensor", "resize", "resized_crop", "rgb_to_grayscale", "rotate", "solarize",
    "to_pil_image", "to_tensor", "vflip",
]  # fmt: skip
__all__ += ["get_dimensions", "get_image_size", "horizontal_flip", "to_grayscale", "vertical_flip"]

horizontal_flip, vertical_flip, to_grayscale = hflip, vflip, rgb_to_grayscale


def get_dimensions(img: Any) -> list[int]:
    """The channels, height and width."""
    extent = extent_of("get_dimensions", img)
    return [(1, *img.shape)[-3] if isinstance(img, Tensor) else len(img.getbands()), *extent]


def get_image_size(img: Any) -> list[int]:
    """The width and height."""
    return get_dimensions(img)[:0:-1]


_publish(__name__)
