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


def _define_backward(grad: Value, result: Value, scale: Value, dim: int) -> Value:
    g, y, dims = upcast(grad), upcast(result), [dim % len(result.shape)]
    summed = broadcast_back(sum_over(build.map_(Expr.__mul__, g, y), dims), y.shape, dims)
    factor = promotion.convert(scale, y.dtype)
    inner = build.map_(lambda g, y, s, k: y * (g - s) * k, g, y, summed, factor)
    return build.cast(inner, result.dtype)


def softmax_backward(grad: Tensor, result: Tensor, dim: int, scale: float = 1.0) -> Tensor:
    """The gradient of `softmax(scale * x, dim)`, which gave `result`."""
    return _backward.run((dim,), grad, result, scale)


def _second_derivative(grad: Tensor, given: Tensor, y: Tensor, scale: float, dim: int) -> Tensor:
    first, second = ((x * y).sum(dim, keepdim=True) for x in (given, grad))
    return (grad * (given - first) - given * second) * scale


_backward = Op(
    "softmax",
    _define_backward,
    vjp=Vjp(
        "given y scale dim",
        given=lambda grad, y, scale, dim: softmax_backward(grad, y, dim, scale),
        y=_second_derivative,
    ),
)


def _define_log_backward(grad: Value, result: Value, dim: int) -> Value:
    g, y = upcast(grad), upcast(result)
    summed = broadcast_back(sum_over(g, [dim]), y.shape, [dim])
    return build.cast(build.map_(lambda g, y, s: g - exp(y) * s, g, y, summed), result.dtype)


_log_backward = Op(
    "log_softmax",
    _define_log_backward,
    vjp=Vjp(
        "given y dim",
        given=lambda grad, y, dim: grad - (grad * y.exp()).sum(dim, keepdim=True),
        y=lambda grad, given, y, dim: grad * y.exp() * -given.sum(dim, keepdim=True),
    ),
)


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
            return _log_backward.run((dim,), grad, result)
        return softmax_backward(grad, result, dim)

    return Op(name, define, vjp=Vjp("input dim", input=gradient))


_softmax, _log_softmax = _softmax_op("softmax", False), _softmax_op("log_softmax", True)
_log_probabilities = _softmax_op("log_softmax", True, takes_limit=True)


def _run(op: Op, input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    layout = arguments.tensor(op.name, "input", input)._layout
    dim = arguments.dimension(op.name, dim, len(layout.shape))
    dtype = arguments.dtype(op.name, dtype, layout.dtype)
    result = op.run((dim, dtype), input if layout.shape else input.view(1))
    return result if layout.shape else result.view(())


def _examples(f: Any, t: Samples) -> list[Tensor]:
    softmax_backward(t(5, 37).detach(), t(5, 37).detach(), 1)
    return dim_examples(f, t)


@public("function method special numpy_names", FLOATS, _examples)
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
    _log_backward.run((1,), t(5, 37).detach(), t(5, 37).detach())
    return [run(t(5, 37), dim) for run in (f, log_probabilities) for dim in (1, 0)]


@public("function method special numpy_names", FLOATS, _log_examples)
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
