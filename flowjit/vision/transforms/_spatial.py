"""Functions that move pixels, on Pillow images and on tensors of shape [..., height, width].

Colour photos are resized by a generated kernel, with Pillow's weights.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from flowjit.core import arguments, host
from flowjit.core.op import Op
from flowjit.core.specialization import PRECOMPILE_BY_SCRIPT
from flowjit.core.tensor import Tensor, allocated
from flowjit.core.vjp import NO_GRADIENT
from flowjit.ir.dtypes import I32, I64
from flowjit.ops.creation import arange, tensor
from flowjit.ops.routines.resize import resized
from flowjit.ops.shape.cat_split import cat, stack
from flowjit.runtime.array import layout
from flowjit.vision.transforms._base import (
    MAX_PIXELS,
    InterpolationMode,
    extent_of,
    filter_of,
    in_floats,
    interpolation_mode,
    nn_functional,
    sizes_of,
)

Size = int | Sequence[int]
Fill = float | Sequence[float] | None
Mode = InterpolationMode | int
Box = tuple[int, int, int, int]  # Left, top, right and bottom.

_NUMPY_PADDING = ("edge", "reflect", "symmetric")
_KERNEL_MODES = (InterpolationMode.BILINEAR, InterpolationMode.BICUBIC)
# Getting pixels from Pillow takes three copies. A strip of this many stays in the CPU's cache.
_STRIP_PIXELS = 1 << 15

_resize_op = Op("resize", resized, precompile=PRECOMPILE_BY_SCRIPT, vjp=NO_GRADIENT)


def _padded_size(extent: int) -> int:
    """Buckets sizes, to need few plans. An exact power of two would cause cache conflicts."""
    return max(1 << (extent - 1).bit_length(), 256) + 16


def _resize(
    image: Image.Image, box: Box, shape: tuple[int, int], mode: InterpolationMode
) -> Image.Image:
    """The part of `image` in `box`, at a new height and width. Pixels outside it are unused."""
    left, top, right, bottom = box
    height, width = bottom - top, right - left
    if image.mode != "RGB" or mode not in _KERNEL_MODES or shape == (height, width):
        return image.crop(box).resize(shape[::-1], filter_of(mode))
    canvas = allocated(layout(I32, (_padded_size(height), _padded_size(width))), "resize")
    pixels, rows = host.raw_array(canvas)[:height, :width], -(-_STRIP_PIXELS // width)
    for start in range(0, height, rows):
        strip = image.crop((left, top + start, right, min(top + start + rows, bottom)))
        data = np.frombuffer(strip.tobytes("raw", "RGBX"), np.int32)
        pixels[start : start + rows] = data.reshape(-1, width)
    extents = allocated(layout(I64, (2,)), "resize")
    host.raw_array(extents)[:] = height, width
    result = _resize_op.run((shape, mode is InterpolationMode.BICUBIC), canvas, extents)
    return Image.frombytes("RGB", shape[::-1], host.array_of(result).data, "raw", "RGBX")


def _resized_box(
    op: str, img: Any, box: Box, shape: tuple[int, int], mode: Mode, antialias: bool | None
) -> Any:
    mode, (left, top, right, bottom) = interpolation_mode(op, mode), box
    if not isinstance(img, Tensor):  # Pillow always antialiases.
        return _resize(img, box, shape, mode)
    if mode.value not in ("nearest", "nearest-exact", "bilinear", "bicubic"):
        raise NotImplementedError(f"{op}: a tensor cannot be resized by {mode.name}")
    part = crop(img, top, left, bottom - top, right - left)
    smooths = bool(antialias) and mode in _KERNEL_MODES
    if part.shape[-2:] == shape:
        return part
    interpolate = nn_functional().interpolate
    return in_floats(part, lambda x: interpolate(x, shape, mode=mode.value, antialias=smooths))


def resize_sizes(size: Size, max_size: int | None) -> tuple[int, ...]:
    """Checks both arguments, and returns `size` as one int or two."""
    sizes = sizes_of("Resize", size)
    if max_size is not None:
        arguments.at_least("Resize", "max_size", max_size, sizes[0] + 1)
        if len(sizes) == 2:
            raise ValueError(f"Resize: max_size goes with one size, not with {size}")
    return sizes


def resize(
    img: Any,
    size: Size,
    interpolation: Mode = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Any:
    """Resizes to a height and a width. One size sets the shorter side, and keeps the ratio."""
    (height, width), sizes = extent_of("Resize", img), resize_sizes(size, max_size)
    if len(sizes) == 1:
        short, long = sizes[0], int(sizes[0] * max(width, height) / min(width, height))
        if max_size is not None and long > max_size:
            short, long = max(int(max_size * short / long), 1), max_size
        sizes = (long, short) if width <= height else (short, long)
    if math.prod(sizes) > MAX_PIXELS:
        raise ValueError(f"Resize: an image of size {width, height} would become {sizes[::-1]}")
    box = 0, 0, width, height
    return _resized_box("Resize", img, box, (sizes[0], sizes[1]), interpolation, antialias)


def _check_crop(op: str, height: int, width: int, least: int) -> None:
    if min(height, width) < least:
        raise ValueError(f"{op}: height and width must be at least {least}, not {height, width}")


def resized_crop(
    img: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: Mode = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
) -> Any:
    """`crop`, and then `resize`."""
    extent_of("resized_crop", img)
    _check_crop("resized_crop", height, width, 1)
    if len(sizes := sizes_of("resized_crop", size)) == 1:
        return resize(crop(img, top, left, height, width), size, interpolation, None, antialias)
    box = left, top, left + width, top + height
    return _resized_box("resized_crop", img, box, (sizes[0], sizes[1]), interpolation, antialias)


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """A rectangle of the image. What lies outside the image is black."""
    full_height, full_width = extent_of("crop", img)
    _check_crop("crop", height, width, 0)
    if not isinstance(img, Tensor):
        return img.crop((left, top, left + width, top + height))
    borders = [
        max(x, 0) for x in (-left, -top, left + width - full_width, top + height - full_height)
    ]
    left, top = left + borders[0], top + borders[1]
    img = pad(img, borders) if any(borders) else img
    return img[..., top : top + height, left : left + width]


def center_crop(img: Any, output_size: Size) -> Any:
    """The middle of the image. One that is too small gets a black border."""
    sizes = sizes_of("CenterCrop", output_size)
    top, left = (
        round((old - new) / 2) if old >= new else -((new - old) // 2)
        for old, new in zip(extent_of("CenterCrop", img), (sizes[0], sizes[-1]), strict=True)
    )
    return crop(img, top, left, sizes[0], sizes[-1])


def hflip(img: Any) -> Any:
    """Flips left to right."""
    extent_of("hflip", img)
    return img.flip(-1) if isinstance(img, Tensor) else ImageOps.mirror(img)


def vflip(img: Any) -> Any:
    """Flips top to bottom."""
    extent_of("vflip", img)
    return img.flip(-2) if isinstance(img, Tensor) else ImageOps.flip(img)


def _colours(op: str, img: Any, fill: Fill) -> Any:
    """`fill`, as Pillow takes it or as a tensor that broadcasts to the image."""
    values = list(fill) if isinstance(fill, Sequence) else [fill or 0]
    channels = (1, *img.shape)[-3] if isinstance(img, Tensor) else len(img.getbands())
    if len(values) not in (1, channels):
        raise ValueError(f"{op}: fill is {fill}, but the image has {channels} channels")
    if isinstance(img, Tensor):
        return tensor(values, device=img.device).view(*[-1] * (img.dim() > 2), 1, 1)
    colours = tuple(x if img.mode == "F" else int(x) for x in values) * (channels // len(values))
    return colours if channels > 1 else colours[0]


def pad(img: Any, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> Any:
    """Adds a border: one width, those across and down, or left, top, right and bottom."""
    (height, width), widths = extent_of("pad", img), arguments.integers("pad", "padding", padding)
    if len(widths) not in (1, 2, 4):
        raise ValueError(f"pad: padding must be 1, 2 or 4 ints, not {padding}")
    if padding_mode not in ("constant", *_NUMPY_PADDING):
        raise ValueError(f"pad: padding_mode cannot be {padding_mode!r}")
    left, top, right, bottom = widths * (4 // len(widths))
    if min(widths) < 0:
        cut = [max(-x, 0) for x in (left, top, right, bottom)]
        part = crop(img, cut[1], cut[0], height - cut[1] - cut[3], width - cut[0] - cut[2])
        return pad(part, [max(x, 0) for x in widths], fill, padding_mode)
    mode: Any = padding_mode
    shape = top + height + bottom, left + width + right
    if mode == "constant" and not isinstance(img, Tensor):
        padded = img.crop((-left, -top, width + right, height + bottom))  # It keeps any palette.
        padded.paste(_colours("pad", img, fill), (0, 0, *padded.size))
        padded.paste(img, (left, top))
        return padded
    if mode == "constant":
        canvas = _colours("pad", img, fill).to(img.dtype).expand(*img.shape[:-2], *shape).clone()
        canvas[..., top : top + height, left : left + width] = img
        return canvas
    rows = np.pad(np.arange(height), (top, bottom), mode)
    columns = np.pad(np.arange(width), (left, right), mode)
    if isinstance(img, Tensor):
        picked = img.index_select(-2, tensor(rows, device=img.device))
        return picked.index_select(-1, tensor(columns, device=img.device))
    pixels = Image.fromarray(np.asarray(img)[rows][:, columns])
    padded = img.crop((0, 0, *shape[::-1]))
    padded.frombytes(pixels.tobytes())
    return padded


def _inverse_map(
    center: Sequence[float],
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: Sequence[float],
) -> list[float]:
    """The six coefficients that take a point of the result to its place in the image."""
    turn, across, down = map(math.radians, (angle, *shear))
    a, c = (f(turn - down) / math.cos(down) for f in (math.cos, math.sin))
    b, d = -a * math.tan(across) - math.sin(turn), -c * math.tan(across) + math.cos(turn)
    x, y = center[0] + translate[0], center[1] + translate[1]
    rows = (d / scale, -b / scale, center[0]), (-c / scale, a / scale, center[1])
    return [value for p, q, origin in rows for value in (p, q, origin - p * x - q * y)]


def _sampled(
    op: str,
    img: Tensor,
    matrix: Sequence[float],
    shape: Sequence[int],
    mode: InterpolationMode,
    fill: Fill,
) -> Tensor:
    if mode.value not in ("nearest", "bilinear"):
        raise ValueError(f"{op}: a tensor cannot be interpolated by {mode.name}")

    def sample(x: Tensor) -> Tensor:
        down, across = (arange(n, dtype=x.dtype, device=x.device) + 0.5 for n in shape)
        places = [
            (p * across + q * down[:, None] + origin) * (2 / extent) - 1
            for (p, q, origin), extent in zip((matrix[:3], matrix[3:]), x.shape[:1:-1], strict=True)
        ]
        grid = stack(places, -1).expand(len(x), -1, -1, -1)
        with_mask = cat([x, x.new_ones(len(x), 1, *x.shape[2:])], 1)
        found = nn_functional().grid_sample(with_mask, grid, mode.value, align_corners=False)
        pixels: Tensor = found[:, :-1]
        return (
            pixels
            if fill is None
            else _colours(op, x, fill).to(x.dtype).lerp(pixels, found[:, -1:])
        )

    return in_floats(img, sample)


def affine(
    img: Any,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: Mode = InterpolationMode.NEAREST,
    fill: Fill = None,
    center: Sequence[float] | None = None,
) -> Any:
    """Shears, scales and turns clockwise about `center`, and then shifts. Angles are in degrees."""
    (height, width), mode = extent_of("affine", img), interpolation_mode("affine", interpolation)
    if not scale > 0:
        raise ValueError(f"affine: scale must be positive, not {scale}")
    shears = (shear[0], shear[-1]) if isinstance(shear, Sequence) else (shear, 0.0)
    matrix = _inverse_map(center or (width / 2, height / 2), angle, translate, scale, shears)
    if isinstance(img, Tensor):
        return _sampled("affine", img, matrix, (height, width), mode, fill)
    colour = _colours("affine", img, fill)
    return img.transform(
        img.size, Image.Transform.AFFINE, matrix, filter_of(mode), fillcolor=colour
    )


def rotate(
    img: Any,
    angle: float,
    interpolation: Mode = InterpolationMode.NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = None,
) -> Any:
    """Turns anticlockwise by `angle` degrees. With `expand`, the result has room for it all."""
    (height, width), mode = extent_of("rotate", img), interpolation_mode("rotate", interpolation)
    if not isinstance(img, Tensor):
        return img.rotate(
            angle, filter_of(mode), expand, center, fillcolor=_colours("rotate", img, fill)
        )
    matrix = _inverse_map(center or (width / 2, height / 2), -angle, (0, 0), 1, (0, 0))
    shape = [height, width]
    if expand:
        for k, (p, q, origin) in enumerate((matrix[3:], matrix[:3])):
            corners = [round(p * x + q * y + origin, 4) for x in (0, width) for y in (0, height)]
            shape[k] = math.ceil(max(corners)) - math.floor(min(corners))
        for k in (0, 3):
            matrix[k + 2] -= (
                matrix[k] * (shape[1] - width) + matrix[k + 1] * (shape[0] - height)
            ) / 2
    return _sampled("rotate", img, matrix, shape, mode, fill)
