"""`unique`, `mode`, `isin`, `bincount` and `histc`.

Most of these synchronise, because the size of the result depends on the values.
"""

from __future__ import annotations

from math import isfinite
from typing import Any

from flowjit.core import arguments, promotion
from flowjit.core.basic_ops import filled
from flowjit.core.composite import composite, require_float, require_rank, require_shape
from flowjit.core.errors import EmptyDimensionError, InvalidError
from flowjit.core.return_types import ValuesAndIndices
from flowjit.core.tensor import Operand, Tensor
from flowjit.ir.dtypes import F32, HALVES, I64, INTEGERS
from flowjit.ops.creation import arange
from flowjit.ops.index.advanced import mask_positions
from flowjit.ops.index.gather import gather_along, scatter_along
from flowjit.ops.reduce.min_max import select_along
from flowjit.ops.shape.cat_split import cat
from flowjit.ops.sort import searchsorted


def _run_starts(lines: Tensor) -> Tensor:
    starts = lines.new_ones(len(lines), dtype=bool)
    differs = lines[1:] != lines[:-1]
    starts[1:] = differs if lines.ndim == 1 else differs.flatten(1).any(1)
    return starts


def _lexical_order(lines: Tensor) -> Tensor:
    if lines.ndim == 1:
        return lines.argsort()
    order = arange(len(lines), device=lines.device)
    for column in lines.flatten(1).unbind(1)[::-1]:
        order = order[column[order].argsort()]
    return order


def _unique(input: Tensor, inverse: bool, counts: bool, dim: int | None, sorts: bool) -> Any:
    if dim is not None:
        require_rank("input, with a dim,", input, 1)
    lines = input.detach().reshape(-1) if dim is None else input.detach().movedim(dim, 0)
    if sorts:
        order = _lexical_order(lines)
        lines = gather_along(lines, order, 0, trusted=True)
    starts = _run_starts(lines)
    (firsts,) = mask_positions(starts)
    values = gather_along(lines, firsts, 0, trusted=True)
    results = [values if dim is None else values.movedim(0, dim).contiguous()]
    if inverse:
        groups = starts.cumsum(0) - 1
        groups = scatter_along(groups.clone(), order, groups, 0) if sorts else groups
        results.append(groups.view(input.shape) if dim is None else groups)
    if counts:
        results.append(cat([firsts, filled(firsts, (1,), len(lines))]).diff())
    return tuple(results) if len(results) > 1 else results[0]


@composite("function method")
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, always in order. No NaN equals another."""
    return _unique(input, return_inverse, return_counts, dim, sorts=True)


@composite("function method")
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """The first of each run of equal elements, or of equal slices along `dim`."""
    return _unique(input, return_inverse, return_counts, dim, sorts=False)


def _mode_index(x: Tensor, dim: int) -> Tensor:
    if not x.shape[dim]:
        raise EmptyDimensionError(f"dim {dim} of shape {list(x.shape)} holds no element")
    ordered, order = x.detach().movedim(dim, -1).sort()
    # The count of equal elements so far is greatest at the end of the first longest run.
    own = arange(ordered.shape[-1], device=x.device)
    before = (own - searchsorted(ordered, ordered)).clamp(min=0)
    return order.gather(-1, before.argmax(-1, True)).movedim(-1, dim)


@composite("function method out")
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The most frequent value along `dim`, and its last index. Ties give the smallest value."""
    return select_along(input, dim, _mode_index, keepdim)


@composite("function out")
def isin(
    elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """Whether each of `elements` is one of `test_elements`."""
    if not isinstance(test_elements, Tensor):
        found = arguments.tensor("isin", "elements", elements) == test_elements
    elif not isinstance(elements, Tensor):
        found = (test_elements == elements).any()
    elif not test_elements.numel():
        found = elements.new_zeros(elements.shape, dtype=bool)
    else:
        table = test_elements.detach().reshape(-1).sort().values
        found = table.take(searchsorted(table, elements).clamp(max=table.numel() - 1)) == elements
    return ~found if invert else found


@composite("function method")
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """Counts the occurrences of each non-negative integer, or sums their `weights`."""
    require_rank("input", input, 1, 1)
    if weights is not None:
        require_shape("weights", weights, input.shape)
    arguments.require_range("minlength", minlength, 0)
    if not len(input):
        return input.new_zeros(minlength, dtype=I64)
    promotion.require_dtype("bincount", input.dtype, INTEGERS)
    if (least := int(input.amin())) < 0:
        raise InvalidError(f"input must not be negative, but holds {least}")
    added = 1 if weights is None else weights if weights.dtype is F32 else weights.double()
    length = max(int(input.amax()) + 1, minlength)
    counts = input.new_zeros(length, dtype=added.dtype if isinstance(added, Tensor) else I64)
    return scatter_along(counts, input, added, 0, accumulate=True, trusted=True)


@composite("function method out")
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """A histogram of `bins` equal bins from `min` to `max`, by default the range of `input`."""
    require_float("input", input)
    flat, low, high = input.detach().reshape(-1), min, max
    if low == high and flat.numel():
        low, high = float(flat.amin()), float(flat.amax())
    low, high = (low - 1, high + 1) if low == high else (low, high)
    if bins < 1 or not (low < high and isfinite(high - low)):
        raise InvalidError(f"the range from {low} to {high} cannot be cut into {bins} bins")
    if flat.dtype in HALVES or (high - low) * bins > arguments.LARGEST_FINITE[flat.dtype]:
        scaled = (flat.double() - low) / ((high - low) / bins)
    else:
        scaled = (flat - low) * bins / (high - low)  # In PyTorch's order, so bin edges agree.
    places = scaled.long().clamp(max=bins - 1)
    places = places.where((flat >= low) & (flat <= high), bins)
    return scatter_along(filled(places, (bins + 1,), 0), places, 1, 0, True)[:bins].to(input.dtype)
