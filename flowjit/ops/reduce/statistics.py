"""Variance, standard deviation, covariance and correlation."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

from flowjit.core import arguments, promotion
from flowjit.core.composite import as_float, composite, require_float, require_rank
from flowjit.core.errors import InvalidError
from flowjit.core.registry import Samples
from flowjit.core.tensor import Tensor
from flowjit.ir import affine, build
from flowjit.ir.dtypes import FLOATS, INTEGERS, DType
from flowjit.ir.formulas.basic import sqrt
from flowjit.ir.graph import Value
from flowjit.ir.scalar import Expr
from flowjit.ops.index.gather import ensure_1d
from flowjit.ops.pointwise.complex_parts import from_parts
from flowjit.ops.reduce.common import (
    broadcast_back,
    examples,
    reduction,
    sum_over,
    upcast,
    with_keepdim,
)
from flowjit.ops.value_checks import holds


def _define_variance(input: Value, dims: tuple[int, ...], correction: float, root: bool) -> Value:
    """Two passes, over the offsets from the first element, so that equal ones give exactly 0."""
    x, count = upcast(input), math.prod(input.shape[dim] for dim in dims)
    first = tuple(affine.ZERO if d in dims else affine.axis(d) for d in range(len(x.shape)))
    offsets = build.map_(Expr.__sub__, x, build.reindex(x, x.shape, first))
    mean = build.map_(Expr.__truediv__, sum_over(offsets, dims), build.size(count, x.dtype))
    mean = broadcast_back(build.materialize(mean), x.shape, dims)
    squares = sum_over(build.map_(lambda a, m: (a - m) * (a - m), offsets, mean), dims)
    dof = build.size(count - correction if count > correction else 0, x.dtype)
    result = build.map_(lambda s, n: sqrt(s / n) if root else s / n, squares, dof)
    return build.cast(result, input.dtype)


def _var_gradient(grad: Tensor, input: Tensor, dims: tuple[int, ...], correction: float) -> Tensor:
    count = math.prod([input.shape[dim] for dim in dims] if dims and input.ndim else input.shape)
    scale = with_keepdim(grad, input.shape, dims) * 2 / max(count - correction, 0)
    return scale * (input - input.mean(dims, keepdim=True))


def _std_gradient(
    grad: Tensor, input: Tensor, dims: tuple[int, ...], correction: float, result: Tensor
) -> Tensor:
    return _var_gradient((grad / (2 * result)).masked_fill(result == 0, 0), input, dims, correction)


def _variance_examples(f: Any, t: Samples) -> list[Tensor]:
    return [*examples(f, t), f(t(), correction=-1)]


_var = reduction("var", _define_variance, gradient=_var_gradient, more="correction")
_std = reduction("std", _define_variance, gradient=_std_gradient, more="correction")


def _complex_variance(input: Tensor, dim: Any, keepdim: bool, ddof: float, root: bool) -> Tensor:
    real, imag = (_var(x, dim, keepdim, None, ddof, False) for x in (input.real, input.imag))
    total = real + imag
    # The masks give a deviation of 0 a gradient of 0.
    return total.masked_fill(total == 0, 1).sqrt().masked_fill(total == 0, 0) if root else total


def _list_variance(name: str, what: str, reduce: Callable[..., Tensor]) -> None:
    def function(
        input: Tensor, dim: Any = None, unbiased: bool | None = None, keepdim: bool = False, *,
        correction: float | None = None,
    ) -> Tensor:  # fmt: skip
        require_float("input", input.real)
        if type(dim) is bool and unbiased is None:
            dim, unbiased = None, dim
        if unbiased is not None and correction is not None:
            raise TypeError("give either unbiased or correction")
        ddof = float(unbiased is not False) if correction is None else correction
        if input.is_complex():
            result = _complex_variance(input, dim, keepdim, ddof, name == "std")
        else:
            result = reduce(input, dim, keepdim, None, ddof, name == "std")
        if result.numel() and input.numel() // result.numel() <= ddof:
            warnings.warn(f"{name}: there are no degrees of freedom left", stacklevel=3)
        return result

    def with_mean(
        input: Tensor, dim: Any = None, unbiased: bool | None = None, keepdim: bool = False, *,
        correction: float | None = None,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        result = function(input, dim, unbiased, keepdim, correction=correction)
        return result, input.mean(None if type(dim) is bool else dim, keepdim)

    function.__doc__ = f"The {what} over `dim`. The divisor is N - `correction` (default 1)."
    with_mean.__doc__ = f"`{name}` and `mean`."
    composite("function method out", FLOATS, _variance_examples, name=name)(function)
    composite("function out", name=f"{name}_mean")(with_mean)


_list_variance("var", "variance", _var)
_list_variance("std", "standard deviation", _std)


def _weights(name: str, weights: Tensor, count: int, kinds: tuple[DType, ...]) -> Tensor:
    if weights.dtype not in kinds or ensure_1d(weights).shape != (count,):
        raise InvalidError(f"{name} cannot be {arguments.describe(weights)}, for {count} columns")
    if not holds(~(weights < 0), f"{name} must not be negative"):
        raise InvalidError(f"{name} must not be negative, but holds {weights.amin().item()}")
    return weights


@composite("function method out")
def cov(
    input: Tensor,
    *,
    correction: float = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """The covariance matrix of the rows, with optional frequency and reliability weights."""
    require_rank("input", input, 0, 2)
    promotion.require_dtype("cov", input.dtype.real, INTEGERS + FLOATS)
    x = as_float(input if input.ndim == 2 else input.reshape(1, -1))
    count = x.shape[1]
    weights = x.real.new_ones(count)
    if fweights is not None:
        weights = weights * _weights("fweights", fweights, count, INTEGERS)
    if aweights is not None:
        weights = weights * _weights("aweights", aweights, count, FLOATS).to(weights.dtype)
    plain, whole = fweights is None and aweights is None, weights.sum()
    if not plain and not holds(whole != 0, message := "the weights add up to zero"):
        raise InvalidError(message)
    ddof = correction if aweights is None else correction * (weights * aweights).sum() / whole
    centred = x - (x if plain else x * weights).sum(1, keepdim=True) / whole
    products = centred @ (centred if plain else centred * weights).H
    return (products / (whole - ddof).clamp(min=0)).squeeze()


@composite("function method out")
def corrcoef(input: Tensor) -> Tensor:
    """The matrix of Pearson correlation coefficients of the rows."""
    matrix = cov(input)
    if not matrix.ndim:
        return matrix / matrix
    deviations = matrix.diagonal().real.sqrt()
    ratios = matrix / deviations.unsqueeze(1) / deviations
    if ratios.is_complex():
        return from_parts(ratios.real.clamp(-1, 1), ratios.imag.clamp(-1, 1))
    return ratios.clamp(-1, 1)
