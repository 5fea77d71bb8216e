"""Finite differences and integrals of samples: `diff`, `gradient` and `trapezoid`."""

from __future__ import annotations

from typing import Any

from flowjit.core import arguments
from flowjit.core.composite import (
    Ints,
    as_float,
    axis,
    composite,
    require_choice,
    require_rank,
    require_shape,
)
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Operand, Tensor
from flowjit.ir.dtypes import BOOL
from flowjit.ops.shape.cat_split import cat


@composite("function method out")
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """The `n`th forward difference along `dim`. For bools, the difference is `!=`."""
    require_rank("input", input, 1)
    arguments.require_range("n", n, 0)
    dim, parts = axis(input, dim), [x for x in (prepend, input, append) if x is not None]
    result = cat(parts, dim) if len(parts) > 1 and n else input
    for _ in range(min(n, result.shape[dim])):
        later, earlier = (result.narrow(dim, start, result.shape[dim] - 1) for start in (1, 0))
        result = later != earlier if result.dtype is BOOL else later - earlier
    return result


def _areas(y: Tensor, x: Tensor | None, dx: float | None, dim: int) -> tuple[Tensor, int]:
    """Returns the area of each trapezoid, and the dimension along which they lie."""
    require_rank("y", y, 1)
    if BOOL in (y.dtype, x is not None and x.dtype):
        raise RuntimeError("not defined for bool")
    if x is not None and dx is not None:
        raise TypeError("give either x or dx")
    dim = axis(y, dim)
    widths: Operand = 1.0 if dx is None else dx
    if x is not None:
        if x.ndim == 1 and x.numel() != y.shape[dim]:
            raise InvalidError(
                f"x has {x.numel()} points, but y has {y.shape[dim]} along dim {dim}"
            )
        x = x.view(x.numel(), *[1] * (y.ndim - 1 - dim)) if x.ndim == 1 else x
        widths = x[(None,) * (y.ndim - x.ndim)].diff(dim=dim)
    before = [slice(None)] * dim
    return (y[(*before, slice(1, None))] + y[(*before, slice(-1))]) * (widths / 2), dim


@composite("function out", aliases="trapz")
def trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """Integrates `y` along `dim` by the trapezoidal rule, at points `x` or with spacing `dx`."""
    areas, dim = _areas(y, x, dx, dim)
    return areas.sum(dim)


@composite("function out")
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """The cumulative integral of `y` along `dim`, by the trapezoidal rule."""
    areas, dim = _areas(y, x, dx, dim)
    return areas.cumsum(dim)


def _slopes(y: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Differentiates along the last dimension, by fitting a parabola to each three samples."""
    if y.shape[-1] <= edge_order:
        raise InvalidError(f"{y.shape[-1]} samples are too few for edge_order {edge_order}")
    if isinstance(spacing, Tensor) and spacing.ndim:
        require_shape("spacing", spacing, y.shape[-1:])
        gaps = as_float(spacing).diff()
    else:
        gaps = y.new_ones(y.shape[-1] - 1) * arguments.number("gradient", "spacing", spacing)
    secants = y.diff() / gaps
    curvatures = secants.diff() / (gaps[:-1] + gaps[1:])
    first, last = secants[..., :1], secants[..., -1:]
    if edge_order == 2:
        first, last = first - curvatures[..., :1] * gaps[0], last + curvatures[..., -1:] * gaps[-1]
    return cat([first, secants[..., :-1] + curvatures * gaps[:-1], last], -1)


@composite("function")
def gradient(
    input: Tensor, *, spacing: Any = None, dim: Ints | None = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    """Estimates the derivative along each of `dim` by second-order central differences."""
    require_choice("edge_order", edge_order, 1, 2)
    if not input.dtype.is_signed:
        raise RuntimeError(f"not defined for {input.dtype.name}")
    dims = range(input.ndim) if dim is None else arguments.dimensions("gradient", dim, input.ndim)
    spacings = arguments.one_for_each("spacing", 1 if spacing is None else spacing, len(dims))
    return tuple(
        _slopes(as_float(input).movedim(d, -1), each, edge_order).movedim(-1, d)
        for d, each in zip(dims, spacings, strict=True)
    )
