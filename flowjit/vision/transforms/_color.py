"""Functions that change colours, on Pillow images and on tensors with 1 or 3 channels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from PIL import ImageEnhance, ImageOps

from flowjit.core import arguments
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import F32
from flowjit.ops.creation import arange, tensor
from flowjit.vision.transforms._base import extent_of, in_floats, nn_functional, sizes_of
from flowjit.vision.transforms._spatial import pad
from flowjit.vision.transforms._tensors import (
    convert_image_dtype,
    pil_to_tensor,
    to_pil_image,
    white,
)


def channels_of(op: str, img: Any) -> int:
    extent_of(op, img)
    if not isinstance(img, Tensor):
        if img.mode not in ("RGB", "L"):
            raise ValueError(f"{op}: the image's mode must be RGB or L, not {img.mode}")
        return len(img.mode)
    if img.dim() < 3 or img.shape[-3] not in (1, 3):
        raise TypeError(f"{op}: the image must have 1 or 3 channels, not shape {list(img.shape)}")
    return img.shape[-3]


def rgb_to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    """The luminance, in 1 channel or 3."""
    if num_output_channels not in (1, 3):
        raise ValueError(
            f"Grayscale: num_output_channels must be 1 or 3, not {num_output_channels}"
        )
    extent_of("Grayscale", img)
    if not isinstance(img, Tensor):
        return img.convert("L").convert("L" if num_output_channels == 1 else "RGB")
    if channels_of("Grayscale", img) == 3:
        red, green, blue = img.split(1, -3)
        img = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return img.repeat_interleave(num_output_channels, -3)


def _enhanced(op: str, img: Any, factor: float, kind: Any, without: Callable[[Tensor], Any]) -> Any:
    """Moves away from the image `without` the property. `kind` is Pillow's class for that."""
    channels_of(op, img)
    arguments.require_range(f"{op}: the factor", factor, 0)
    if not isinstance(img, Tensor):
        return kind(img).enhance(factor)
    mixed = float(factor) * img + (1.0 - factor) * without(img)
    return mixed.clamp(0, white(img.dtype)).to(img.dtype)


def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    """A factor of 0 gives black, and 1 changes nothing."""
    return _enhanced(
        "adjust_brightness", img, brightness_factor, ImageEnhance.Brightness, lambda x: 0
    )


def _mean_gray(img: Tensor) -> Tensor:
    gray: Tensor = rgb_to_grayscale(img)
    return (gray if gray.is_floating_point() else gray.float()).mean((-3, -2, -1), True)


def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    """A factor of 0 gives one grey, and 1 changes nothing."""
    return _enhanced("adjust_contrast", img, contrast_factor, ImageEnhance.Contrast, _mean_gray)


def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    """A factor of 0 gives greys, and 1 changes nothing."""
    return _enhanced(
        "adjust_saturation", img, saturation_factor, ImageEnhance.Color, rgb_to_grayscale
    )


def _convolved(img: Tensor, weights: Callable[[Tensor], Tensor]) -> Tensor:
    def each_channel(x: Tensor) -> Any:
        return nn_functional().conv2d(x.flatten(0, 1)[:, None], weights(x)[None, None])

    return in_floats(img, each_channel)


def _smoothed(img: Tensor) -> Tensor:
    result, weights = img.clone(), [[1, 1, 1], [1, 5, 1], [1, 1, 1]]
    if min(img.shape[-2:]) > 2:
        result[..., 1:-1, 1:-1] = _convolved(img, lambda x: x.new_tensor(weights) / 13)
    return result


def adjust_sharpness(img: Any, sharpness_factor: float) -> Any:
    """A factor of 0 blurs, 1 changes nothing and 2 sharpens."""
    return _enhanced("adjust_sharpness", img, sharpness_factor, ImageEnhance.Sharpness, _smoothed)


def adjust_hue(img: Any, hue_factor: float) -> Any:
    """Turns the hue by a fraction of a turn, from -0.5 to 0.5."""
    arguments.require_range("adjust_hue: hue_factor", hue_factor, -0.5, 0.5)
    if channels_of("adjust_hue", img) == 1:
        return img
    if not isinstance(img, Tensor):
        turned = [(hue + int(hue_factor * 255)) % 256 for hue in range(256)]
        return img.convert("HSV").point([*turned, *range(256), *range(256)]).convert("RGB")
    x = img if img.is_floating_point() else convert_image_dtype(img, F32)
    (red, green, blue), most = x.split(1, -3), x.amax(-3, True)
    chroma = most - x.amin(-3, True)
    unit = chroma.where(chroma > 0, 1)
    sixths = ((blue - red) / unit + 2).where(most == green, (red - green) / unit + 4)
    sixths = ((green - blue) / unit).where(most == red, sixths) + 6 * hue_factor
    phase = (sixths + tensor([5, 3, 1], device=x.device).view(3, 1, 1)) % 6
    return convert_image_dtype(most - chroma * phase.minimum(4 - phase).clamp(0, 1), img.dtype)


ADJUSTERS: dict[str, Callable[[Any, float], Any]] = {
    "brightness": adjust_brightness,
    "contrast": adjust_contrast,
    "saturation": adjust_saturation,
    "sharpness": adjust_sharpness,
    "hue": adjust_hue,
}


def adjust_gamma(img: Any, gamma: float, gain: float = 1) -> Any:
    """`gain * x ** gamma`, for values from 0 to 1."""
    channels = channels_of("adjust_gamma", img)
    arguments.require_range("adjust_gamma: gamma", gamma, 0)
    if not isinstance(img, Tensor):
        return img.point([int(255.999 * gain * (x / 255) ** gamma) for x in range(256)] * channels)
    x = img if img.is_floating_point() else convert_image_dtype(img, F32)
    return convert_image_dtype((gain * x**gamma).clamp(0, 1), img.dtype)


def invert(img: Any) -> Any:
    """The negative."""
    channels_of("invert", img)
    return white(img.dtype) - img if isinstance(img, Tensor) else ImageOps.invert(img)


def solarize(img: Any, threshold: Any) -> Any:
    """Inverts the values from `threshold` up."""
    channels_of("solarize", img)
    if isinstance(img, Tensor):
        return invert(img).where(img >= threshold, img)
    return ImageOps.solarize(img, threshold)


def autocontrast(img: Any) -> Any:
    """Stretches each channel over the whole range."""
    channels_of("autocontrast", img)
    if not isinstance(img, Tensor):
        return ImageOps.autocontrast(img)
    x, top = img if img.is_floating_point() else img.float(), white(img.dtype)
    low, high = x.amin((-2, -1), True), x.amax((-2, -1), True)
    return ((x - low) * (top / (high - low))).where(high > low, x).clamp(0, top).to(img.dtype)


def odd_sizes(op: str, kernel_size: int | Sequence[int]) -> tuple[int, int]:
    sizes = sizes_of(op, kernel_size)
    if not all(x % 2 for x in sizes):
        raise ValueError(f"{op}: kernel_size must be odd, not {kernel_size}")
    return sizes[0], sizes[-1]


def gaussian_blur(
    img: Any, kernel_size: int | Sequence[int], sigma: float | Sequence[float] | None = None
) -> Any:
    """Blurs, with the edges reflected. A pair has the value across first, and then that down."""
    extent_of("gaussian_blur", img)
    if not isinstance(img, Tensor):
        return to_pil_image(gaussian_blur(pil_to_tensor(img), kernel_size, sigma), img.mode)
    sizes = odd_sizes("gaussian_blur", kernel_size)
    given = [0.15 * n + 0.35 for n in sizes] if sigma is None else sigma
    sigmas = (given[0], given[-1]) if isinstance(given, Sequence) else (given, given)
    if not min(sigmas) > 0:
        raise ValueError(f"gaussian_blur: sigma must be positive, not {sigma}")

    def weights(x: Tensor) -> Tensor:
        def bell(n: int, width: float) -> Tensor:
            offsets = arange(n, dtype=x.dtype, device=x.device) - n // 2
            return ((offsets / width).square() / -2).softmax(0)

        across, down = map(bell, sizes, sigmas)
        return down.outer(across)

    return _convolved(pad(img, [n // 2 for n in sizes], padding_mode="reflect"), weights)
