"""Sorting, searching and the set functions."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

import flowjit as flow
from flowjit.array_api._axes import dim_of
from flowjit.array_api._dtypes import as_indices, promoted
from flowjit.core.composite import checked, require_rank
from flowjit.core.tensor import Operand, Tensor

__all__ = [
    *("argsort", "isin", "nonzero", "searchsorted", "sort", "unique_all", "unique_counts"),
    *("unique_inverse", "unique_values"),
]


@checked
def sort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The values in order along `axis`. The sort is always stable, and NaN is the greatest."""
    return x.sort(dim_of(axis, x), descending).values


@checked
def argsort(
    x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    """The indices that `sort` takes its values from."""
    return x.argsort(dim_of(axis, x), descending)


@checked
def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """The indices of the elements that are not zero: a vector for each axis."""
    require_rank("x", x, 1)
    return tuple(x.nonzero(as_tuple=True))


@checked
def searchsorted(
    x1: Tensor, x2: Operand, /, *, side: str = "left", sorter: Tensor | None = None
) -> Tensor:
    """Where each of `x2` belongs in the vector `x1`, which is sorted or else sorted by `sorter`."""
    require_rank("x1", x1, 1, 1)
    order = None if sorter is None else as_indices("sorter", sorter)
    table, values = promoted(x1, x2)
    found = flow.searchsorted(table, values, side=side, sorter=order)
    if side == "right" or not table.is_floating_point():
        return found
    # PyTorch puts a NaN at the very end, and so to the right of those in the table.
    first_nan = flow.searchsorted(table, inf, side="right", sorter=order)
    return first_nan.where(values.isnan(), found)


class UniqueAllResult(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _unique(x: Tensor, inverse: bool = False, counts: bool = False) -> list[Tensor]:
    """Complex numbers have no order, so they are sorted as pairs of reals."""
    keys = flow.view_as_real(x.reshape(-1)) if x.is_complex() else x
    found = keys.unique(True, inverse, counts, 0 if x.is_complex() else None)
    results = list(found) if inverse or counts else [found]
    if x.is_complex():
        results[0] = flow.view_as_complex(results[0])
    if inverse:
        results[1] = results[1].view(x.shape)
    return results


@checked
def unique_values(x: Tensor, /) -> Tensor:
    """The distinct elements, in order. No NaN equals another."""
    return _unique(x)[0]


@checked
def unique_counts(x: Tensor, /) -> UniqueCountsResult:
    """`unique_values`, and the `counts` of each."""
    return UniqueCountsResult(*_unique(x, counts=True))


@checked
def unique_inverse(x: Tensor, /) -> UniqueInverseResult:
    """`unique_values`, and the `inverse_indices` that rebuild `x` from them."""
    return UniqueInverseResult(*_unique(x, inverse=True))


@checked
def unique_all(x: Tensor, /) -> UniqueAllResult:
    """The distinct `values`, the `indices` where each first is, `inverse_indices` and `counts`."""
    values, inverse, counts = _unique(x, inverse=True, counts=True)
    firsts = inverse.reshape(-1).argsort()[counts.cumsum(0) - counts]
    return UniqueAllResult(values, firsts, inverse, counts)


@checked
def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` is among those of `x2`."""
    elements, table = promoted(x1, x2)
    if elements.is_complex():  # Equal numbers get equal integers, which have an order.
        numbers = _unique(flow.cat([elements.reshape(-1), table.reshape(-1)]), inverse=True)[1]
        count = elements.numel()
        elements, table = numbers[:count].view(elements.shape), numbers[count:]
    return flow.isin(elements, table, invert=invert)
