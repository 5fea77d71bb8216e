"""Softmax and its logarithm."""

from __future__ import annotations

from flowjit.core import arguments, promotion
from flowjit.core.derivative import Derivative
from flowjit.core.op import Op
from flowjit.core.registry import register
from flowjit.core.tensor import Tensor
from flowjit.ir import build, combiners
from flowjit.ir.dtypes import FLOATS, DType
from flowjit.ir.graph import Value
from flowjit.ir.scalar import apply
from flowjit.ops.reductions import restore, total, widened

__all__ = ["log_softmax", "softmax"]


def _normaliser(name: str, logarithmic: bool) -> Op:
    def define(input: Value, dim: int, dtype: DType) -> Value:
        promotion.require_dtype(name, dtype, FLOATS)
        x, dims = widened(promotion.convert(input, dtype)), [dim]
        greatest = build.reduce(combiners.extreme(x.dtype, "max"), dims, x)
        shifted = build.map_(lambda a, b: a - b, x, restore(greatest, x.shape, dims))
        weights = build.map_(lambda a: apply("exp", a), shifted)
        summed = restore(total(weights, dims), x.shape, dims)
        if logarithmic:
            return build.cast(build.map_(lambda a, s: a - apply("log", s), shifted, summed), dtype)
        return build.cast(build.map_(lambda w, s: w * (1.0 / s), weights, summed), dtype)

    def gradient(grad: Tensor, result: Tensor, dim: int) -> Tensor:
        if logarithmic:
            return grad - result.exp() * grad.sum(dim, keepdim=True)
        return result * (grad - (grad * result).sum(dim, keepdim=True))

    return Op(name, define, derivative=Derivative("input dim", input=gradient))


_softmax, _log_softmax = _normaliser("softmax", False), _normaliser("log_softmax", True)


def _normalise(op: Op, input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    seen = arguments.tensor(op.name, "input", input)._layout
    attributes = (
        arguments.dimension(op.name, dim, len(seen.shape)),
        arguments.dtype(op.name, dtype, seen.dtype),
    )
    result: Tensor = (
        op.run(attributes, input) if seen.shape else op.run(attributes, input.view(1)).view(())
    )
    return result


@register(FLOATS, lambda f, t: [f(t(5, 37), 1), f(t(5, 37), 0)])
@arguments.numpy_names
def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """`exp(input)`, scaled so that it sums to 1 along `dim`."""
    return _normalise(_softmax, input, dim, dtype)


@register(FLOATS, lambda f, t: [f(t(5, 37), 1), f(t(5, 37), 0)])
@arguments.numpy_names
def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """`log(softmax(input, dim))`, without the underflow."""
    return _normalise(_log_softmax, input, dim, dtype)


class Methods:
    softmax, log_softmax = softmax, log_softmax
