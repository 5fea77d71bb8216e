"""`grid_sample` and `affine_grid`, which make a spatial transformer."""

from __future__ import annotations

from itertools import product
from typing import Any

from flowjit.core.composite import (
    Ints,
    composite,
    require_choice,
    require_float,
    require_rank,
    require_same_dtype,
    require_shape,
    upcast_half,
)
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ops.creation import linspace
from flowjit.ops.nn.interpolate import cubic_far, cubic_near


def _inside(x: Tensor, extent: int, padding: str, align_corners: bool) -> Tensor:
    """Moves coordinates into the image. Those that end on its edge get no gradient."""
    if padding == "zeros":
        return x
    if padding == "reflection":
        low, span = (0.0, extent - 1) if align_corners else (-0.5, extent)
        distance = (x - low).abs()
        turns = (distance.detach() / (span or 1)).floor()
        rest = distance - turns * span
        x = rest.where(turns % 2 == 0, span - rest) + low
    return x.where((x > 0) & (x < extent - 1), x.detach().clamp(0, extent - 1))


def _taps(x: Tensor, extent: int, mode: str, padding: str, align_corners: bool) -> list[Any]:
    """Along one dimension: each neighbour's position, whether it exists, and its weight."""
    x = (x + 1) * ((extent - 1) / 2) if align_corners else (x + 1) * (extent / 2) - 0.5
    x = x if mode == "bicubic" else _inside(x, extent, padding, align_corners)
    first = x.detach().floor()
    share = x - first
    found: list[tuple[Tensor, Any]]
    if mode == "nearest":
        found = [(x.detach().round(), 1)]
    elif mode == "bilinear":
        found = [(first, 1 - share), (first + 1, share)]
    else:
        weights = (
            cubic_far(share + 1),
            cubic_near(share),
            cubic_near(1 - share),
            cubic_far(2 - share),
        )
        places = (_inside(first + k, extent, padding, align_corners) for k in range(-1, 3))
        found = list(zip(places, weights, strict=True))
    # A NaN fails both comparisons, so it never becomes an index.
    exist = [(place >= 0) & (place < extent) for place, _ in found]
    return [(at.where(ok, 0).long(), ok, w) for (at, w), ok in zip(found, exist, strict=True)]


@composite("functional replayed")
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Interpolates images or volumes at the (x, y) or (x, y, z) in `grid`, which span -1 to 1."""
    require_choice("mode", mode, "bilinear", "nearest", "bicubic")
    require_choice("padding_mode", padding_mode, "zeros", "border", "reflection")
    require_rank("input", input, 4, 4 if mode == "bicubic" else 5)
    require_rank("grid", grid, input.ndim, input.ndim)
    require_float("input", input)
    require_same_dtype(input=input, grid=grid)
    batch, channels, *sizes = input.shape
    require_shape("grid", grid, (batch, *grid.shape[1:-1], len(sizes)))
    if 0 in sizes:
        raise InvalidError(f"input of shape {list(input.shape)} has no pixels")
    planes, points = upcast_half(input).flatten(2), upcast_half(grid).flatten(1, -2)[:, None]
    along = [
        _taps(x, n, mode, padding_mode, bool(align_corners))
        for x, n in zip(points.unbind(-1)[::-1], sizes, strict=True)
    ]
    total = None
    for corner in product(*along):
        index, exists, weight = corner[0]
        for n, (place, ok, share) in zip(sizes[1:], corner[1:], strict=True):
            index, exists, weight = index * n + place, exists & ok, weight * share
        term = planes.gather(2, index.expand(-1, channels, -1)).where(exists, 0)
        term = term if mode == "nearest" else term * weight
        total = term if total is None else total + term
    assert total is not None
    if mode == "nearest" and grid.requires_grad:  # Its gradient is zero, rather than absent.
        total = total + points[..., :0].sum(-1)
    return total.view(batch, channels, *grid.shape[1:-1]).to(input.dtype)


@composite("functional replayed")
def affine_grid(theta: Tensor, size: Ints, align_corners: bool | None = None) -> Tensor:
    """The grid with which `grid_sample` applies a batch of affine maps, for a result of `size`."""
    if not theta.is_floating_point():
        raise InvalidError(f"theta must be a floating-point tensor, not {theta.dtype.name}")
    if len(size) not in (4, 5):
        raise NotImplementedError(f"size must have 4 or 5 entries, not {list(size)}")
    if min(size) < 1:
        raise InvalidError(f"size must be positive, not {list(size)}")
    batch, _, *extents = size
    rank, maps = len(extents), upcast_half(theta)
    require_shape("theta", theta, (batch, rank, rank + 1))
    columns = maps.reshape(batch, *[1] * rank, rank, rank + 1).unbind(-1)
    grid = columns[-1]
    for k, n in enumerate(reversed(extents)):
        end = float(n > 1) if align_corners else 1 - 1 / n
        steps = linspace(-end, end, n, dtype=maps.dtype, device=theta.device)
        grid = grid + columns[k] * steps.view(n, *[1] * (k + 1))
    return grid.to(theta.dtype)
