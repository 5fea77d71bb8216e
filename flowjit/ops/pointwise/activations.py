"""The activations that are also Tensor methods. The others are in `nn/activations.py`."""

from __future__ import annotations

from typing import Any

from flowjit.core.op import Op, zero
from flowjit.core.pointwise import TypeRules, pointwise, unary
from flowjit.core.registry import Samples
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import FLOATS, NUMBERS
from flowjit.ir.scalar import Expr, apply, maximum, select

_relu_backward: Op = pointwise(
    "relu",
    lambda given, x: select(x <= 0.0, 0.0, given),
    TypeRules(FLOATS),
    given=lambda grad, x: _relu_backward.run((), grad, x),
    x=zero,
)


def _relu_examples(f: Any, t: Samples) -> list[Tensor]:
    if t.dtype in FLOATS:
        _relu_backward.run((), t(37).detach(), t(37).detach())
    return [f(t(37))]


@unary(
    TypeRules(NUMBERS),
    "function method in_place",
    _relu_examples,
    x=lambda grad, result: _relu_backward.run((), grad, result),
)
def relu(x: Expr) -> Expr:
    """`input`, or 0 where it is negative."""
    return maximum(x, 0)


@unary(
    TypeRules(floating=True),
    aliases="special.expit functional.sigmoid",
    x=lambda grad, result: grad * (1 - result) * result,
)
def sigmoid(x: Expr) -> Expr:
    """`1 / (1 + exp(-input))`."""
    # In this form nothing overflows, so results far below 1 keep their precision.
    small = apply("exp", -abs(x))
    return select(x < 0.0, small, 1.0) / (1.0 + small)
