"""Trigonometric and hyperbolic functions. Integers and bools give the default float."""

from __future__ import annotations

from math import pi

from flowjit.core.composite import composite
from flowjit.core.op import zero
from flowjit.core.pointwise import TypeRules, binary, unary
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import FLOATS
from flowjit.ir.formulas import basic, exponential, trigonometric
from flowjit.ir.scalar import Expr, apply, cast, select

_FLOATING = TypeRules(floating=True)


@unary(_FLOATING, x=lambda grad, x: grad * x.cos())
def sin(x: Expr) -> Expr:
    """The sine of an angle in radians."""
    return apply("sin", x)


@unary(_FLOATING, x=lambda grad, x: grad * -x.sin())
def cos(x: Expr) -> Expr:
    """The cosine of an angle in radians."""
    return apply("cos", x)


@unary(_FLOATING, x=lambda grad, result: grad * (1 + result * result))
def tan(x: Expr) -> Expr:
    """The tangent of an angle in radians."""
    return apply("tan", x)


@unary(_FLOATING, aliases="arcsin", x=lambda grad, x: grad * (1 - x * x).rsqrt())
def asin(x: Expr) -> Expr:
    """The inverse sine."""
    return trigonometric.asin(x)


@unary(_FLOATING, aliases="arccos", x=lambda grad, x: grad * -(1 - x * x).rsqrt())
def acos(x: Expr) -> Expr:
    """The inverse cosine."""
    return trigonometric.acos(x)


@unary(_FLOATING, aliases="arctan", x=lambda grad, x: grad / (1 + x * x))
def atan(x: Expr) -> Expr:
    """The inverse tangent."""
    return trigonometric.atan(x)


def _over_squares(value: Tensor, x: Tensor, y: Tensor) -> Tensor:
    squares = x * x + y * y
    return value * squares.reciprocal().masked_fill(squares == 0, 0)


@binary(
    TypeRules(floating=True, numbers="neither"),
    aliases="arctan2",
    y=lambda grad, x, y: _over_squares(grad * x, x, y),
    x=lambda grad, x, y: _over_squares(-grad * y, x, y),
)
def atan2(y: Expr, x: Expr) -> Expr:
    """The arctangent of `input / other`, in the quadrant of the point (`other`, `input`)."""
    return trigonometric.atan2(y, x)


@binary(
    TypeRules(FLOATS, numbers="neither"),
    x=lambda grad, x, result: grad * (x / result),
    y=lambda grad, y, result: grad * (y / result),
)
def hypot(x: Expr, y: Expr) -> Expr:
    """`sqrt(input ** 2 + other ** 2)`, computed without overflow."""
    return basic.hypot(x, y)


@unary(_FLOATING, x=lambda grad, x: grad * x.cosh())
def sinh(x: Expr) -> Expr:
    """The hyperbolic sine."""
    return exponential.sinh(x)


@unary(_FLOATING, x=lambda grad, x: grad * x.sinh())
def cosh(x: Expr) -> Expr:
    """The hyperbolic cosine."""
    return exponential.cosh(x)


@unary(_FLOATING, aliases="arcsinh", x=lambda grad, x: grad * (x * x + 1).rsqrt())
def asinh(x: Expr) -> Expr:
    """The inverse hyperbolic sine."""
    return exponential.asinh(x)


@unary(_FLOATING, aliases="arccosh", x=lambda grad, x: grad * (x * x - 1).rsqrt())
def acosh(x: Expr) -> Expr:
    """The inverse hyperbolic cosine."""
    return exponential.acosh(x)


@unary(_FLOATING, aliases="arctanh", x=lambda grad, x: grad / (1 - x * x))
def atanh(x: Expr) -> Expr:
    """The inverse hyperbolic tangent."""
    return exponential.atanh(x)


@unary(_FLOATING, "function method out", x=zero)
def angle(x: Expr) -> Expr:
    """π for negative numbers, and 0 for others."""
    return select(basic.is_nan(x), x, cast(x < 0.0, x.dtype) * pi)


@composite("function method in_place out")
def deg2rad(input: Tensor) -> Tensor:
    """Converts degrees to radians."""
    return input * (pi / 180)


@composite("function method in_place out")
def rad2deg(input: Tensor) -> Tensor:
    """Converts radians to degrees."""
    return input * (180 / pi)
