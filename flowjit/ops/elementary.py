"""Elementary functions. Integers and bools give the default float."""

from flowjit.core.pointwise import Rules, unary
from flowjit.ir.scalar import Expr, apply, select

__all__ = ["exp", "log", "rsqrt", "sigmoid", "sqrt", "tanh"]

_FLOATING = Rules(floating=True)


@unary(_FLOATING, x=lambda grad, result: grad * result)
def exp(x: Expr) -> Expr:
    """e to the power of each element."""
    return apply("exp", x)


@unary(_FLOATING, x=lambda grad, x: grad / x)
def log(x: Expr) -> Expr:
    """The natural logarithm."""
    return apply("log", x)


@unary(_FLOATING, x=lambda grad, result: grad * (1 - result * result))
def tanh(x: Expr) -> Expr:
    """The hyperbolic tangent."""
    return apply("tanh", x)


@unary(_FLOATING, x=lambda grad, result: grad * (1 - result) * result)
def sigmoid(x: Expr) -> Expr:
    """`1 / (1 + exp(-input))`."""
    # In this form nothing overflows, so results far below 1 keep their precision.
    small = apply("exp", -abs(x))
    return select(x < 0.0, small, 1.0) / (1.0 + small)


@unary(_FLOATING, x=lambda grad, result: grad / (2 * result))
def sqrt(x: Expr) -> Expr:
    """The square root."""
    return apply("sqrt", x)


@unary(_FLOATING, x=lambda grad, result: -0.5 * grad * result**3)
def rsqrt(x: Expr) -> Expr:
    """`1 / sqrt(input)`."""
    return 1.0 / apply("sqrt", x)


class Methods:
    exp, exp_ = exp, exp.in_place
    log, log_ = log, log.in_place
    tanh, tanh_ = tanh, tanh.in_place
    sigmoid, sigmoid_ = sigmoid, sigmoid.in_place
    sqrt, sqrt_ = sqrt, sqrt.in_place
    rsqrt, rsqrt_ = rsqrt, rsqrt.in_place
