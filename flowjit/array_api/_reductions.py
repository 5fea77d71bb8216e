"""Reductions, cumulative sums and products, and differences."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import flowjit as flow
from flowjit.array_api._axes import dim_of, dims_of
from flowjit.array_api._dtypes import as_floating, promoted
from flowjit.core.composite import Ints, checked
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import I64, U8, U64, DType

__all__ = [
    *("all", "any", "argmax", "argmin", "count_nonzero", "cumulative_prod", "cumulative_sum"),
    *("diff", "max", "mean", "min", "prod", "std", "sum", "var"),
]

Reducer = Callable[[Tensor, tuple[int, ...], bool], Tensor]


def reduced(reducer: Reducer, x: Tensor, axis: Sequence[int] | None, keepdims: bool) -> Tensor:
    """To PyTorch, an empty tuple of axes means all of them. To the standard, it means none."""
    dims = dims_of(axis, x.ndim)
    return reducer(x, dims, keepdims) if dims else reducer(x.unsqueeze(0), (0,), False)


def _total_dtype(x: Tensor, dtype: DType | None) -> DType:
    return dtype or (
        x.dtype if x.dtype.is_differentiable else U64 if x.dtype.kind == "uint" else I64
    )


@checked
def sum(
    x: Tensor, /, *, axis: Ints | None = None, dtype: DType | None = None, keepdims: bool = False
) -> Tensor:
    """The sum. Integers are summed in int64 or uint64, unless `dtype` says otherwise."""
    wide = _total_dtype(x, dtype)
    return reduced(lambda x, dims, keep: x.sum(dims, keep, dtype=wide), x, axis, keepdims)


@checked
def prod(
    x: Tensor, /, *, axis: Ints | None = None, dtype: DType | None = None, keepdims: bool = False
) -> Tensor:
    """The product, in the dtype that `sum` would have."""
    wide = _total_dtype(x, dtype)

    def reducer(x: Tensor, dims: tuple[int, ...], keepdims: bool) -> Tensor:
        for dim in sorted(dims, reverse=True):  # PyTorch's takes only one.
            x = x.prod(dim, keepdims, dtype=wide)
        return x

    return reduced(reducer, x, axis, keepdims)


@checked
def max(x: Tensor, /, *, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    """The greatest value, or NaN if there is one."""
    return reduced(flow.amax, x, axis, keepdims)


@checked
def min(x: Tensor, /, *, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    """The least value, or NaN if there is one."""
    return reduced(flow.amin, x, axis, keepdims)


@checked
def mean(x: Tensor, /, *, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    """The arithmetic mean."""
    return reduced(flow.mean, as_floating(x), axis, keepdims)


def _spread(op: Callable[..., Tensor], correction: float) -> Reducer:
    def reducer(x: Tensor, dims: tuple[int, ...], keepdims: bool) -> Tensor:
        count = math.prod(x.shape[dim] for dim in dims)
        if count <= correction or not count:
            return x.real.sum(dims, keepdims) * math.nan
        return op(x, dims, correction=correction, keepdim=keepdims)

    return reducer


@checked
def var(
    x: Tensor, /, *, axis: Ints | None = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """The variance, whose divisor is the count less `correction`. It is NaN unless that is > 0."""
    return reduced(_spread(flow.var, correction), as_floating(x), axis, keepdims)


@checked
def std(
    x: Tensor, /, *, axis: Ints | None = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """The square root of `var`."""
    return reduced(_spread(flow.std, correction), as_floating(x), axis, keepdims)


@checked
def all(x: Tensor, /, *, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    """Whether no element is zero."""
    return reduced(flow.all, x, axis, keepdims).bool()


@checked
def any(x: Tensor, /, *, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    """Whether some element is not zero."""
    return reduced(flow.any, x, axis, keepdims).bool()


@checked
def count_nonzero(x: Tensor, /, *, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    """How many elements are not zero."""
    return reduced(flow.sum, x.bool(), axis, keepdims)


def _position(op: Callable[..., Tensor], x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    ordered = x.to(U8) if x.dtype.kind == "bool" else x
    return op(ordered, None if axis is None else dim_of(axis, x), keepdims)


@checked
def argmax(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first index of the greatest value along `axis`, or in the flattened array."""
    return _position(flow.argmax, x, axis, keepdims)


@checked
def argmin(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first index of the least value along `axis`, or in the flattened array."""
    return _position(flow.argmin, x, axis, keepdims)


def _scan(
    op: Callable[..., Tensor], x: Tensor, axis: int | None, dtype: DType | None, first: int | None
) -> Tensor:
    x = flow.atleast_1d(x)
    dim = dim_of(axis, x)
    result = op(x, dim, dtype=_total_dtype(x, dtype))
    if first is None:
        return result
    return flow.cat([result.new_full((*x.shape[:dim], 1, *x.shape[dim + 1 :]), first), result], dim)


@checked
def cumulative_sum(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running sums along `axis`. With `include_initial`, they start with a 0."""
    return _scan(flow.cumsum, x, axis, dtype, 0 if include_initial else None)


@checked
def cumulative_prod(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running products along `axis`. With `include_initial`, they start with a 1."""
    return _scan(flow.cumprod, x, axis, dtype, 1 if include_initial else None)


@checked
def diff(
    x: Tensor,
    /,
    n: int = 1,  # The standard has it only as a keyword, but scikit-learn's `roc_curve` does not.
    *,
    axis: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """The `n`-th differences along `axis`, after joining `prepend` and `append` to `x`."""
    dim = dim_of(axis, x)
    parts = promoted(*(part for part in (prepend, x, append) if part is not None))
    return (flow.cat(parts, dim) if n and len(parts) > 1 else x).diff(n, dim)
