"""`softmax`, `log_softmax` and `logsumexp`."""

from __future__ import annotations

from math import inf, nan
from typing import Any

from flowjit.core import arguments, promotion
from flowjit.core.composite import Ints, as_float, composite
from flowjit.core.op import Op
from flowjit.core.registry import Samples, public
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp
from flowjit.ir import build, combiners
from flowjit.ir.dtypes import FLOATS, DType
from flowjit.ir.formulas.basic import exp, is_infinite, log
from flowjit.ir.graph import Value
from flowjit.ir.scalar import Expr, apply, eq, select
from flowjit.ops.reduce.common import (
    broadcast_back,
    dim_examples,
    reduction,
    sum_over,
    upcast,
    with_keepdim,
)


def _shift_to_limit(x: Expr, greatest: Expr) -> Expr:
    return select(eq(x, inf), 0.0, x - greatest)


def _sum_at_limit(summed: Expr, greatest: Expr) -> Expr:
    """With several infinite logits the probabilities are undefined, so the sum is NaN."""
    return select(eq(greatest, inf) & (summed > 1.0), nan, summed)


def _softmax_op(name: str, logarithmic: bool, takes_limit: bool = False) -> Op:
    def define(input: Value, dim: int, dtype: DType) -> Value:
        promotion.require_dtype(name, dtype, FLOATS)
        x, dims = upcast(promotion.convert(input, dtype)), [dim]
        greatest = build.reduce(combiners.min_max(x.dtype, "max"), dims, x)
        greatest = broadcast_back(greatest, x.shape, dims)
        shifted = build.map_(_shift_to_limit if takes_limit else Expr.__sub__, x, greatest)
        weights = build.map_(lambda a: apply("exp", a), shifted)
        summed = broadcast_back(sum_over(weights, dims), x.shape, dims)
        if takes_limit:
            summed = build.map_(_sum_at_limit, summed, greatest)
        if logarithmic:
            return build.cast(build.map_(lambda a, s: a - apply("log", s), shifted, summed), dtype)
        return build.cast(build.map_(lambda w, s: w * (1.0 / s), weights, summed), dtype)

    def gradient(grad: Tensor, result: Tensor, dim: int) -> Tensor:
        if logarithmic:
            return grad - result.exp() * grad.sum(dim, keepdim=True)
        return result * (grad - (grad * result).sum(dim, keepdim=True))

    return Op(name, define, vjp=Vjp("input dim", input=gradient))


_softmax, _log_softmax = _softmax_op("softmax", False), _softmax_op("log_softmax", True)
_log_probabilities = _softmax_op("log_softmax", True, takes_limit=True)


def _run(op: Op, input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    layout = arguments.tensor(op.name, "input", input)._layout
    dim = arguments.dimension(op.name, dim, len(layout.shape))
    dtype = arguments.dtype(op.name, dtype, layout.dtype)
    result = op.run((dim, dtype), input if layout.shape else input.view(1))
    return result if layout.shape else result.view(())


@public("function method special functional numpy_names", FLOATS, dim_examples)
def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """`exp(input)`, scaled so that it sums to 1 along `dim`.

    >>> flow.tensor([1.0, 1.0, -float("inf")]).softmax(dim=0)
    tensor([0.5000, 0.5000, 0.0000])
    """
    return _run(_softmax, input, dim, dtype)


def log_probabilities(logits: Tensor, dim: int) -> Tensor:
    """`log_softmax`, except that a single infinite logit gives probability 1 instead of NaN."""
    return _run(_log_probabilities, logits, dim, None)


def _log_examples(f: Any, t: Samples) -> list[Tensor]:
    return [run(t(5, 37), dim) for run in (f, log_probabilities) for dim in (1, 0)]


@public("function method special functional numpy_names", FLOATS, _log_examples)
def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """`log(softmax(input, dim))`, computed without underflow."""
    return _run(_log_softmax, input, dim, dtype)


def _define_logsumexp(input: Value, dims: tuple[int, ...]) -> Value:
    x = upcast(input)
    greatest = build.reduce(combiners.min_max(x.dtype, "max"), dims, x)
    # As separate kernels, each of the two reductions can be split across threads.
    shift = build.materialize(build.map_(lambda m: select(is_infinite(m), 0.0, m), greatest))
    weights = build.map_(lambda a, m: exp(a - m), x, broadcast_back(shift, x.shape, dims))
    summed = sum_over(weights, dims)
    return build.cast(build.map_(lambda s, m: log(s) + m, summed, shift), input.dtype)


def _logsumexp_gradient(grad: Tensor, input: Tensor, result: Tensor, dims: Ints) -> Tensor:
    grad, result = with_keepdim(grad, input.shape, dims), with_keepdim(result, input.shape, dims)
    return grad * (input - result).exp()


_logsumexp = reduction("logsumexp", _define_logsumexp, gradient=_logsumexp_gradient)


@composite(
    "function method special out", FLOATS, lambda f, t: [f(t(5, 37), dim) for dim in (0, 1, (0, 1))]
)
def logsumexp(input: Tensor, dim: Ints, keepdim: bool = False) -> Tensor:
    """`log(exp(input).sum(dim))`, computed without overflow."""
    return _logsumexp(as_float(input), dim, keepdim, None)
