"""Trigonometric and hyperbolic functions. Integers and bools give the default float."""

from __future__ import annotations

from math import pi

from flowjit.core.composite import composite
from flowjit.core.op import zero
from flowjit.core.pointwise import HOLOMORPHIC, I, TypeRules, binary, unary
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import FLOATS
from flowjit.ir.formulas import basic, complex_math, exponential, trigonometric
from flowjit.ir.scalar import Expr, apply, cast, select


@unary(HOLOMORPHIC, x=lambda grad, x: grad * x.cos())
def sin(x: Expr) -> Expr:
    """The sine of an angle in radians."""
    return apply("sin", x)


@unary(HOLOMORPHIC, x=lambda grad, x: grad * -x.sin())
def cos(x: Expr) -> Expr:
    """The cosine of an angle in radians."""
    return apply("cos", x)


@unary(HOLOMORPHIC, x=lambda grad, result: grad * (1 + result * result))
def tan(x: Expr) -> Expr:
    """The tangent of an angle in radians."""
    return apply("tan", x)


@unary(HOLOMORPHIC, aliases="arcsin", x=lambda grad, x: grad * (1 - x * x).rsqrt())
def asin(x: Expr) -> Expr:
    """The inverse sine."""
    return complex_math.asin(x) if x.dtype.is_complex else trigonometric.asin(x)


@unary(HOLOMORPHIC, aliases="arccos", x=lambda grad, x: grad * -(1 - x * x).rsqrt())
def acos(x: Expr) -> Expr:
    """The inverse cosine."""
    return complex_math.acos(x) if x.dtype.is_complex else trigonometric.acos(x)


@unary(HOLOMORPHIC, aliases="arctan", x=lambda grad, x: grad / (1 + x * x))
def atan(x: Expr) -> Expr:
    """The inverse tangent."""
    return complex_math.atan(x) if x.dtype.is_complex else trigonometric.atan(x)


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


@unary(HOLOMORPHIC, x=lambda grad, x: grad * x.cosh())
def sinh(x: Expr) -> Expr:
    """The hyperbolic sine."""
    return complex_math.sinh(x) if x.dtype.is_complex else exponential.sinh(x)


@unary(HOLOMORPHIC, x=lambda grad, x: grad * x.sinh())
def cosh(x: Expr) -> Expr:
    """The hyperbolic cosine."""
    return complex_math.cosh(x) if x.dtype.is_complex else exponential.cosh(x)


@unary(HOLOMORPHIC, aliases="arcsinh", x=lambda grad, x: grad * (x * x + 1).rsqrt())
def asinh(x: Expr) -> Expr:
    """The inverse hyperbolic sine."""
    return complex_math.asinh(x) if x.dtype.is_complex else exponential.asinh(x)


def _acosh_gradient(grad: Tensor, x: Tensor) -> Tensor:
    """In the left half-plane, the root of the product is on the other branch."""
    return grad * ((x + 1).rsqrt() * (x - 1).rsqrt() if x.is_complex() else (x * x - 1).rsqrt())


@unary(HOLOMORPHIC, aliases="arccosh", x=_acosh_gradient)
def acosh(x: Expr) -> Expr:
    """The inverse hyperbolic cosine."""
    return complex_math.acosh(x) if x.dtype.is_complex else exponential.acosh(x)


@unary(HOLOMORPHIC, aliases="arctanh", x=lambda grad, x: grad / (1 - x * x))
def atanh(x: Expr) -> Expr:
    """The inverse hyperbolic tangent."""
    return complex_math.atanh(x) if x.dtype.is_complex else exponential.atanh(x)


def _angle_gradient(grad: Tensor, x: Tensor) -> Tensor:
    if not x.is_complex():
        return zero(grad)
    across: Tensor = grad * I
    return (across / x.conj().masked_fill(x == 0, 1)).masked_fill(x == 0, 0)


@unary(TypeRules(floating=True, on_complex="as_is"), "function method out", x=_angle_gradient)
def angle(x: Expr) -> Expr:
    """The angle of a complex number, in radians. A negative real number has π, and others 0."""
    if x.dtype.is_complex:
        return complex_math.phase(x)
    return select(basic.is_nan(x), x, cast(x < 0.0, x.dtype) * pi)


@composite("function method in_place out")
def deg2rad(input: Tensor) -> Tensor:
    """Converts degrees to radians."""
    return input * (pi / 180)


@composite("function method in_place out")
def rad2deg(input: Tensor) -> Tensor:
    """Converts radians to degrees."""
    return input * (180 / pi)
