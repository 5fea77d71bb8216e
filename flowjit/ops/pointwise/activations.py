"""The activations that are also Tensor methods. The others are in `nn/activations.py`."""

from __future__ import annotations

from typing import Any

from flowjit.core.op import Op, zero
from flowjit.core.pointwise import HOLOMORPHIC, TypeRules, pointwise, unary
from flowjit.core.registry import Examples, Samples
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import FLOATS, NUMBERS
from flowjit.ir.scalar import Expr, apply, maximum, real, select

_GRADIENT = TypeRules(FLOATS, precise_scalars=True, on_complex="conjugated")

_relu_backward: Op = pointwise(
    "relu",
    lambda given, x: select(x <= 0.0, 0.0, given),
    TypeRules(FLOATS),
    given=lambda grad, x: _relu_backward.run((), grad, x),
    x=zero,
)
# Its derivatives are itself, so it serves for all higher derivatives of tanh and sigmoid.
_product: Op = pointwise(
    "tanh",
    lambda a, b, c, factor: a * b * (c * factor),
    _GRADIENT,
    a=lambda grad, b, c, factor: _product.run((), grad, b, c, factor),
    b=lambda grad, a, c, factor: _product.run((), grad, a, c, factor),
    c=lambda grad, a, b, factor: _product.run((), grad, a, b, factor),
)
_tanh_backward: Op = pointwise(
    "tanh",
    lambda given, y: given * (1.0 - y * y),
    _GRADIENT,
    given=lambda grad, y: _tanh_backward.run((), grad, y),
    y=lambda grad, given, y: _product.run((), grad, given, y, -2.0),
)
_sigmoid_backward: Op = pointwise(
    "sigmoid",
    lambda given, y: given * (1.0 - y) * y,
    _GRADIENT,
    given=lambda grad, y: _sigmoid_backward.run((), grad, y),
    y=lambda grad, given, y: _product.run((), grad, given, y - 0.5, -2.0),
)


def _examples(backward: Op) -> Examples:
    def examples(f: Any, t: Samples) -> list[Tensor]:
        if t.dtype in FLOATS:
            backward.run((), x := t(37).detach(), x)
            if backward is not _relu_backward:
                _product.run((), x, x, x, -2.0)
        return [f(t(37))]

    return examples


@unary(
    TypeRules(NUMBERS),
    "function method in_place",
    _examples(_relu_backward),
    x=lambda grad, result: _relu_backward.run((), grad, result),
)
def relu(x: Expr) -> Expr:
    """`input`, or 0 where it is negative."""
    return maximum(x, 0)


@unary(
    HOLOMORPHIC,
    examples=_examples(_sigmoid_backward),
    aliases="special.expit functional.sigmoid",
    x=lambda grad, result: _sigmoid_backward.run((), grad, result),
)
def sigmoid(x: Expr) -> Expr:
    """`1 / (1 + exp(-input))`."""
    # In this form nothing overflows, so results far below 1 keep their precision.
    is_low = (real(x) if x.dtype.is_complex else x) < 0.0
    small = apply("exp", select(is_low, x, -x) if x.dtype.is_complex else -abs(x))
    return select(is_low, small, 1.0) / (1.0 + small)


@unary(
    HOLOMORPHIC,
    examples=_examples(_tanh_backward),
    aliases="functional.tanh",
    x=lambda grad, result: _tanh_backward.run((), grad, result),
)
def tanh(x: Expr) -> Expr:
    """The hyperbolic tangent."""
    return apply("tanh", x)
