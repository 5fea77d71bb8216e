"""`histogram` and `histogramdd`. Like `unique`, they read values to check the range."""

from __future__ import annotations

from math import isfinite, prod
from typing import Any

from flowjit.core import arguments
from flowjit.core.composite import (
    composite,
    require_float,
    require_rank,
    require_same_dtype,
    require_shape,
)
from flowjit.core.errors import InvalidError
from flowjit.core.return_types import Histogram, HistogramDD
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import I64
from flowjit.ops.creation import linspace
from flowjit.ops.index.gather import scatter_along
from flowjit.ops.sort import searchsorted


def _edges(column: Tensor, bins: Any, ends: Any) -> Tensor:
    if isinstance(bins, Tensor):
        require_same_dtype(input=column, bins=bins)
        require_rank("bins", bins, 1, 1)
        if ends is not None:
            raise TypeError("range cannot be given with the edges of the bins")
        arguments.require_range("the number of bins", len(bins) - 1, 1)
        return bins.detach().clone()
    count = arguments.at_least("histogram", "bins", bins, 1)
    ends = ends or (column.aminmax() if len(column) else (0, 1))
    low, high = (arguments.number("histogram", "range", x) for x in ends)
    if not (isfinite(low) and isfinite(high) and low <= high):
        raise InvalidError(f"the range from {low} to {high} must be finite and ascending")
    low, high = (low - 0.5, high + 0.5) if low == high else (low, high)
    return linspace(low, high, count + 1, dtype=column.dtype, device=column.device)


def _count(
    input: Tensor, bins: list[Any], ends: Any, weight: Tensor | None, density: bool
) -> HistogramDD:
    """`input` has the coordinates of each point along its last dimension."""
    require_float("input", input)
    points = input.detach().reshape(prod(input.shape[:-1]), len(bins))
    if ends is not None and (not isinstance(ends, tuple | list) or len(ends) != 2 * len(bins)):
        raise InvalidError(f"range must hold {2 * len(bins)} numbers, not {ends!r}")
    edges, places = [], points.new_zeros(len(points), dtype=I64)
    for k, column in enumerate(points.unbind(1)):
        edges.append(own := _edges(column, bins[k], ends and ends[2 * k : 2 * k + 2]))
        # Each dimension gets one more bin, for the points that are outside.
        place = searchsorted(own[1:-1], column, right=True)
        inside = (column >= own[0]) & (column <= own[-1])
        places = places * len(own) + place.where(inside, len(own) - 1)
    if weight is not None:
        require_same_dtype(input=input, weight=weight)
        require_shape("weight", weight, input.shape[:-1])
    shape = [len(x) for x in edges]
    added = 1 if weight is None else weight.detach().reshape(-1).double()
    totals = points.new_zeros(prod(shape), dtype=I64 if weight is None else float)
    totals = scatter_along(totals, places, added, 0, accumulate=True)
    totals = totals.view(shape)[(slice(-1),) * len(shape)]
    if density:
        totals = totals.double() / totals.sum()
        for k, own in enumerate(edges):
            totals = totals / own.diff().view(-1, *[1] * (len(edges) - 1 - k))
    return HistogramDD(totals.to(input.dtype).contiguous(), tuple(edges))


@composite("function method out")
def histogram(
    input: Tensor,
    bins: Any = 100,
    *,
    range: Any = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """The count, or the sum of `weight`, in each bin. `bins` is their number or their edges."""
    if weight is not None:
        require_shape("weight", weight, input.shape)
    totals, edges = _count(input.unsqueeze(-1), [bins], range, weight, density)
    return Histogram(totals, edges[0])


@composite("function")
def histogramdd(
    input: Tensor,
    bins: Any,
    *,
    range: Any = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> HistogramDD:
    """`histogram` of points whose coordinates lie along the last dimension."""
    require_rank("input", input, 2)
    each = arguments.one_for_each("bins", bins, input.shape[-1])
    return _count(input, each, range, weight, density)
