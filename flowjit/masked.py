"""Reductions and normalisations under a mask, as in `torch.masked`.

Only the elements where `mask` is true take part. It must broadcast to the shape of `input`.
"""

from __future__ import annotations

from math import inf, nan

from flowjit.core import arguments
from flowjit.core.composite import Ints, as_float, checked
from flowjit.core.errors import DimensionError, InvalidError
from flowjit.core.tensor import Number, Tensor
from flowjit.ir.dtypes import BOOL, F32, F64, HALVES, I64, DType, value_range
from flowjit.ops.reduce.norm import vector_norm
from flowjit.ops.value_checks import holds

__all__ = [
    *("amax", "amin", "argmax", "argmin", "cumprod", "cumsum", "log_softmax", "logaddexp"),
    *("logsumexp", "mean", "median", "norm", "normalize", "prod", "softmax", "softmin", "std"),
    *("sum", "var"),
]


def _expanded(input: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return input.new_ones((), dtype=BOOL).expand(input.shape)
    if mask.ndim > input.ndim:
        raise DimensionError(
            f"mask of shape {list(mask.shape)} has more dimensions than input {list(input.shape)}"
        )
    return mask.bool().expand(input.shape)


def _filled(input: Tensor, mask: Tensor | None, identity: Number) -> Tensor:
    """For integers, an infinite `identity` stands for the end of their range."""
    if mask is None:
        return input
    if abs(identity) == inf and not input.is_floating_point():
        identity = identity > 0 if input.dtype is BOOL else value_range(input.dtype)[identity > 0]
    return input.masked_fill(~_expanded(input, mask), identity)


def _dims(input: Tensor, dim: tuple[int, ...] | None) -> tuple[int, ...]:
    return arguments.dimensions("masked", dim, input.ndim) if dim else tuple(range(input.ndim))


@checked
def sum(
    input: Tensor,
    dim: Ints | None = None,
    *,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The sum, and 0 where there are no elements."""
    return _filled(input, mask, 0).sum(_dims(input, dim), bool(keepdim), dtype=dtype)


@checked
def prod(
    input: Tensor,
    dim: Ints | None = None,
    *,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The product, and 1 where there are no elements."""
    result = _filled(input, mask, 1).to(
        dtype or (input.dtype if input.dtype.is_differentiable else I64)
    )
    for each in sorted(_dims(input, dim), reverse=True):
        result = result.prod(each, bool(keepdim), dtype=dtype)
    return result


@checked
def cumsum(
    input: Tensor, dim: int, *, dtype: DType | None = None, mask: Tensor | None = None
) -> Tensor:
    """The running sum, by default in the dtype of `input`."""
    return _filled(input, mask, 0).cumsum(dim, dtype=dtype or input.dtype)


@checked
def cumprod(
    input: Tensor, dim: int, *, dtype: DType | None = None, mask: Tensor | None = None
) -> Tensor:
    """The running product, by default in the dtype of `input`."""
    return _filled(input, mask, 1).cumprod(dim, dtype=dtype or input.dtype)


@checked
def amax(
    input: Tensor,
    dim: Ints | None = None,
    *,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The maximum, and the least value of the dtype where there are no elements."""
    return (
        _filled(input, mask, -inf).amax(_dims(input, dim), bool(keepdim)).to(dtype or input.dtype)
    )


@checked
def amin(
    input: Tensor,
    dim: Ints | None = None,
    *,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The minimum, and the greatest value of the dtype where there are no elements."""
    return _filled(input, mask, inf).amin(_dims(input, dim), bool(keepdim)).to(dtype or input.dtype)


@checked
def argmax(
    input: Tensor,
    dim: int | None = None,
    *,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The position of the maximum. As in PyTorch, it is by default in the dtype of `input`."""
    return _filled(input, mask, -inf).argmax(dim, bool(keepdim)).to(dtype or input.dtype)


@checked
def argmin(
    input: Tensor,
    dim: int | None = None,
    *,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The position of the minimum. As in PyTorch, it is by default in the dtype of `input`."""
    return _filled(input, mask, inf).argmin(dim, bool(keepdim)).to(dtype or input.dtype)


@checked
def mean(
    input: Tensor,
    dim: Ints | None = None,
    *,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The mean, and NaN where there are no elements."""
    if not (dtype := dtype or input.dtype).is_differentiable:
        raise ValueError(f"mean: input or dtype must be floating-point, not {dtype.name}")
    count = _expanded(input, mask).sum(_dims(input, dim), bool(keepdim))
    wide = F32 if dtype in HALVES else dtype
    return (sum(input, dim, keepdim=keepdim, dtype=wide, mask=mask) / count).to(dtype)


@checked
def median(
    input: Tensor,
    dim: int = -1,
    *,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The lower median. Where there are no elements it is NaN, or for integers an error."""
    if input.is_floating_point():
        found: Tensor = _filled(input, mask, nan).nanmedian(dim, bool(keepdim))[0]
        return found.to(dtype or input.dtype)
    count = _expanded(input, mask).sum(dim, True)
    if not holds(count > 0, message := "median: mask leaves no element of some row of integers"):
        raise ValueError(message)
    found = _filled(input, mask, inf).sort(dim)[0].gather(dim, (count - 1) // 2)
    return (found if keepdim else found.squeeze(dim)).to(dtype or input.dtype)


@checked
def logsumexp(
    input: Tensor,
    dim: Ints | None = None,
    *,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The logarithm of the sum of the exponentials."""
    return (
        _filled(as_float(input), mask, -inf)
        .logsumexp(_dims(input, dim) or 0, bool(keepdim))
        .to(dtype or input.dtype)
    )


@checked
def logaddexp(
    input: Tensor,
    other: Tensor,
    *,
    dtype: DType | None = None,
    input_mask: Tensor | None = None,
    other_mask: Tensor | None = None,
) -> Tensor:
    """`logaddexp`, with minus infinity for the elements that each mask leaves out."""
    found = _filled(input, input_mask, -inf).logaddexp(_filled(other, other_mask, -inf))
    return found.to(dtype or input.dtype)


@checked
def norm(
    input: Tensor,
    ord: float | None = 2.0,
    dim: Ints | None = None,
    *,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The vector norm of order `ord`."""
    ord = 2.0 if ord is None else ord
    filled = _filled(input, mask, inf if ord < 0 else 0)
    return vector_norm(filled, ord, _dims(input, dim), bool(keepdim), dtype=dtype)


def _variance(
    input: Tensor,
    dim: Ints,
    unbiased: bool | None,
    correction: float | None,
    keepdim: bool | None,
    dtype: DType | None,
    mask: Tensor | None,
) -> Tensor:
    if unbiased is not None and correction is not None:
        raise InvalidError("give either unbiased or correction, but not both")
    if correction is None:
        correction = 0 if unbiased is False else 1
    if input.is_complex():
        raise NotImplementedError(f"input must be real, not {input.dtype.name}")
    x, dims = input.to(F64 if (dtype or input.dtype) is F64 else F32), _dims(input, dim)
    deviations = _filled(x - mean(x, dim, keepdim=True, mask=mask), mask, 0)
    count = _expanded(input, mask).sum(dims, bool(keepdim)).to(x.dtype)
    return deviations.square().sum(dims, bool(keepdim)) / (count - correction).clamp(min=0)


def _float_dtype(input: Tensor, dtype: DType | None) -> DType:
    return found if (found := dtype or input.dtype).is_floating_point else F32


@checked
def var(
    input: Tensor,
    dim: Ints | None = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The variance, with the count less `correction` as its divisor."""
    found = _variance(input, dim, unbiased, correction, keepdim, dtype, mask)
    return found.to(_float_dtype(input, dtype))


@checked
def std(
    input: Tensor,
    dim: Ints | None = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The square root of `var`."""
    found = _variance(input, dim, unbiased, correction, keepdim, dtype, mask)
    return found.sqrt().to(_float_dtype(input, dtype))


@checked
def softmax(
    input: Tensor, dim: int, *, dtype: DType | None = None, mask: Tensor | None = None
) -> Tensor:
    """`softmax`, with 0 for the elements that are left out."""
    return _filled(input, mask, -inf).softmax(dim, dtype=dtype)


@checked
def log_softmax(
    input: Tensor, dim: int, *, dtype: DType | None = None, mask: Tensor | None = None
) -> Tensor:
    """`log_softmax`, with minus infinity for the elements that are left out."""
    return _filled(input, mask, -inf).log_softmax(dim, dtype=dtype)


@checked
def softmin(
    input: Tensor, dim: int, *, dtype: DType | None = None, mask: Tensor | None = None
) -> Tensor:
    """`softmax` of the negated input."""
    return softmax(-input, dim, dtype=dtype, mask=mask)


@checked
def normalize(
    input: Tensor,
    ord: float,
    dim: int,
    *,
    eps: float = 0.0,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """Divides by the greater of `norm` and `eps`. The elements that are left out become 0."""
    length = norm(input, ord, dim, keepdim=True, dtype=dtype, mask=mask)
    return _filled(input, mask, 0) / length.clamp(min=eps)
