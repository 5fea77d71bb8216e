"""`make_grid` and `save_image`, as in `torchvision.utils`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from flowjit.core import arguments
from flowjit.core.tensor import Tensor
from flowjit.ops.shape.cat_split import stack
from flowjit.vision.transforms.functional import to_pil_image

__all__ = ["make_grid", "save_image"]


def _stretched(images: Tensor, value_range: tuple[float, float] | None, each: bool) -> Tensor:
    if value_range is not None:
        low, high = value_range
        return (images.clamp(low, high) - low) / max(high - low, 1e-5)
    dims = tuple(range(each, 4))
    raised = images - images.amin(dims, True)
    return raised / raised.amax(dims, True).clamp(min=1e-5)


def make_grid(
    tensor: Tensor | Sequence[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """A batch of images as one, with `nrow` in each row. Grey images get three channels.

    `normalize` maps `value_range`, or else the least and greatest values, to 0 and 1.
    """
    given = stack(tensor) if isinstance(tensor, list | tuple) else tensor
    images = arguments.tensor("make_grid", "tensor", given).detach()
    if not 2 <= images.dim() <= 4 or not images.numel():
        raise ValueError(f"make_grid: shape {list(images.shape)} is not that of images")
    images = images[(None,) * (4 - images.dim())]
    images = images.repeat(1, 3 if images.shape[1] == 1 else 1, 1, 1)
    images = _stretched(images, value_range, scale_each) if normalize else images
    count, channels, height, width = images.shape
    if count == 1:
        return images[0]
    columns = min(arguments.at_least("make_grid", "nrow", nrow, 1), count)
    rows, gap = -(-count // columns), arguments.at_least("make_grid", "padding", padding, 0)
    cells = images.new_full((rows * columns, channels, height + gap, width + gap), pad_value)
    cells[:count, :, gap:, gap:] = images
    down, across = rows * (height + gap), columns * (width + gap)
    grid = images.new_full((channels, down + gap, across + gap), pad_value)
    tiled = cells.unflatten(0, (rows, columns)).permute(2, 0, 3, 1, 4)
    grid[:, :down, :across] = tiled.reshape(channels, down, across)
    return grid


def save_image(
    tensor: Tensor | Sequence[Tensor], fp: Any, format: str | None = None, **kwargs: Any
) -> None:
    """Writes `make_grid(tensor, **kwargs)`, whose values go from 0 to 1, to a path or a file."""
    pixels = (make_grid(tensor, **kwargs) * 255 + 0.5).clamp(0, 255).byte()
    to_pil_image(pixels).save(fp, format)
