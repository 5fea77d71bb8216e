"""`sum`, `mean`, `prod`, `count_nonzero`, `nansum` and `nanmean`."""

from __future__ import annotations

import math

from flowjit.core import promotion
from flowjit.core.composite import Ints, composite, require_float
from flowjit.core.registry import public
from flowjit.core.tensor import Tensor
from flowjit.ir import build, combiners
from flowjit.ir.dtypes import ALL, BOOL, FLOATS, I64, DType, compute_type
from flowjit.ir.formulas.basic import is_nan
from flowjit.ir.graph import Shape, Value
from flowjit.ir.scalar import Expr, select
from flowjit.ops.reduce.common import (
    Dims,
    examples,
    reduction,
    sum_over,
    upcast,
    wanted_dtype,
    with_keepdim,
)
from flowjit.ops.reduce.scan import shift_right
from flowjit.ops.shape.views import reversed_view


def _sum_gradient(grad: Tensor, input_shape: Shape, dims: tuple[int, ...]) -> Tensor:
    return with_keepdim(grad, input_shape, dims).expand(input_shape)


def _mean_gradient(grad: Tensor, input_shape: Shape, dims: tuple[int, ...]) -> Tensor:
    return _sum_gradient(grad / (math.prod(input_shape) // (grad.numel() or 1)), input_shape, dims)


def _define_sum(input: Value, dims: tuple[int, ...], dtype: DType | None) -> Value:
    if dtype is None or (dtype is I64 and not input.dtype.is_differentiable):
        dtype = input.dtype if input.dtype.is_differentiable else I64
    else:
        input = promotion.convert(input, dtype)
    result = sum_over(input, dims)
    is_narrowed = dtype is not I64 and not dtype.is_differentiable
    return build.cast(build.materialize(result) if is_narrowed else result, dtype)


def _define_mean(input: Value, dims: tuple[int, ...], dtype: DType | None) -> Value:
    dtype = dtype or input.dtype
    if not dtype.is_differentiable:
        raise RuntimeError(f"mean: needs a floating-point input or dtype=, not {dtype.name}")
    terms = input if input.dtype is dtype else promotion.convert(input, compute_type(dtype))
    summed = sum_over(terms, dims)
    count = build.size(math.prod(input.shape[dim] for dim in dims), summed.dtype)
    return build.cast(build.map_(lambda x, n: x / n, summed, count), dtype)


_sum = reduction("sum", _define_sum, gradient=_sum_gradient, on_complex="as_is")
_mean = reduction("mean", _define_mean, gradient=_mean_gradient, on_complex="as_is")


@public("function method numpy_names", ALL, examples)
def sum(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The sum over `dim`, or over all dimensions. Bools and integers give int64.

    >>> flow.ones(2, 3).sum(dim=0)
    tensor([2., 2., 2.])
    """
    return _sum(input, dim, keepdim, out, wanted_dtype("sum", dtype, out))


@public("function method numpy_names", FLOATS, examples)
def mean(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The mean over `dim`, or over all dimensions."""
    return _mean(input, dim, keepdim, out, wanted_dtype("mean", dtype, out))


def _define_prod(input: Value, dims: tuple[int, ...]) -> Value:
    wide = upcast(input) if input.dtype.is_differentiable else build.cast(input, I64)
    result = build.reduce(combiners.product(wide.dtype), dims, wide)
    return build.cast(result, input.dtype) if input.dtype.is_differentiable else result


def _prod_gradient(grad: Tensor, input: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Multiplies the prefix and suffix products. Dividing by the input would fail at a zero."""
    dim = dims[0] % input.ndim if dims and input.ndim > 1 else 0
    lines = input if dims and input.ndim else input.reshape(-1)
    before = shift_right(lines.cumprod(dim), dim, 1)
    after = shift_right(reversed_view(lines, dim).cumprod(dim), dim, 1)
    others = (before * reversed_view(after, dim)).reshape(input.shape)
    return with_keepdim(grad, input.shape, dims) * others


_prod = reduction("prod", _define_prod, gradient=_prod_gradient, on_complex="conjugated")


@composite("function method out", ALL, lambda f, t: [f(t(5, 6), 1), f(t(5, 37), 0), f(t(2, 3))])
def prod(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The product along `dim`, or of all elements. Bools and integers give int64."""
    return _prod(input.to(dtype=dtype), dim, keepdim, None).to(dtype=dtype)


_count_nonzero = reduction(
    "count_nonzero", lambda x, dims: sum_over(build.cast(x, BOOL), dims), on_complex="as_is"
)


@composite("function method out", ALL, examples)
def count_nonzero(input: Tensor, dim: Ints | None = None) -> Tensor:
    """The number of nonzero elements over `dim`, or over all dimensions."""
    return _count_nonzero(input, dim, False, None)


def _define_nansum(input: Value, dims: tuple[int, ...], averaged: bool) -> Value:
    x = upcast(input)
    result = sum_over(build.map_(lambda a: select(is_nan(a), 0.0, a), x), dims)
    if averaged:
        counts = build.materialize(sum_over(build.map_(lambda a: ~is_nan(a), x), dims))
        result = build.map_(Expr.__truediv__, result, build.cast(counts, x.dtype))
    return build.cast(result, input.dtype)


def _nansum_gradient(grad: Tensor, input: Tensor, dims: tuple[int, ...], averaged: bool) -> Tensor:
    present = ~input.isnan()
    spread = _sum_gradient(grad, input.shape, dims)
    return (spread / present.sum(dims, keepdim=True) if averaged else spread) * present


_nansum = reduction(
    "nansum", _define_nansum, gradient=_nansum_gradient, more="averaged", on_complex="as_is"
)
_nanmean = reduction(
    "nanmean", _define_nansum, gradient=_nansum_gradient, more="averaged", on_complex="as_is"
)


@composite("function method out", FLOATS, examples)
def nansum(
    input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """`sum` of the elements that are not NaN."""
    if not (input.dtype.is_differentiable and (dtype or input.dtype).is_differentiable):
        return input.nan_to_num(0.0, math.inf, -math.inf).sum(dim, keepdim, dtype=dtype)
    return _nansum(input.to(dtype=dtype), dim, keepdim, None, False)


@composite("function method out", FLOATS, examples)
def nanmean(
    input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """`mean` of the elements that are not NaN."""
    require_float("input", input.real)
    require_float("dtype", (input := input.to(dtype=dtype)).real)
    return _nanmean(input, dim, keepdim, None, True)
