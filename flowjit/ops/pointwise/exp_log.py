"""Exponentials, logarithms and square roots. Integers and bools give the default float."""

import math

from flowjit.core.pointwise import HOLOMORPHIC, TypeRules, binary, unary
from flowjit.ir.dtypes import FLOATS
from flowjit.ir.formulas import complex_math, exponential
from flowjit.ir.formulas.exponential import LOG_2
from flowjit.ir.scalar import Expr, apply


@unary(HOLOMORPHIC, x=lambda grad, result: grad * result)
def exp(x: Expr) -> Expr:
    """e to the power of each element."""
    return apply("exp", x)


@unary(HOLOMORPHIC, x=lambda grad, x: grad / x)
def log(x: Expr) -> Expr:
    """The natural logarithm."""
    return apply("log", x)


@unary(HOLOMORPHIC, aliases="special.exp2", x=lambda grad, result: grad * result * LOG_2)
def exp2(x: Expr) -> Expr:
    """2 to the power of each element."""
    return complex_math.exp2(x) if x.dtype.is_complex else exponential.exp2(x)


@unary(HOLOMORPHIC, aliases="special.expm1", x=lambda grad, result: grad * (result + 1))
def expm1(x: Expr) -> Expr:
    """`exp(input) - 1`, accurate near 0."""
    return complex_math.expm1(x) if x.dtype.is_complex else exponential.expm1(x)


@unary(HOLOMORPHIC, aliases="special.log1p", x=lambda grad, x: grad / (x + 1))
def log1p(x: Expr) -> Expr:
    """`log(1 + input)`, accurate near 0."""
    return complex_math.log1p(x) if x.dtype.is_complex else exponential.log1p(x)


@unary(HOLOMORPHIC, x=lambda grad, x: grad / (x * LOG_2))
def log2(x: Expr) -> Expr:
    """The logarithm to base 2."""
    return complex_math.log2(x) if x.dtype.is_complex else exponential.log2(x)


@unary(HOLOMORPHIC, x=lambda grad, x: grad / (x * math.log(10)))
def log10(x: Expr) -> Expr:
    """The logarithm to base 10."""
    return complex_math.log10(x) if x.dtype.is_complex else exponential.log10(x)


@binary(
    TypeRules(FLOATS, numbers="neither"),
    "function method",
    x=lambda grad, x, y: grad * (x - y).sigmoid(),
    y=lambda grad, x, y: grad * (y - x).sigmoid(),
)
def logaddexp(x: Expr, y: Expr) -> Expr:
    """`log(exp(input) + exp(other))`, computed without overflow."""
    return exponential.logaddexp(x, y)


@binary(
    TypeRules(FLOATS, numbers="neither"),
    "function method",
    x=lambda grad, x, y: grad * ((x - y) * LOG_2).sigmoid(),
    y=lambda grad, x, y: grad * ((y - x) * LOG_2).sigmoid(),
)
def logaddexp2(x: Expr, y: Expr) -> Expr:
    """`log2(2 ** input + 2 ** other)`, computed without overflow."""
    return exponential.logaddexp(x, y, LOG_2)


@unary(HOLOMORPHIC, x=lambda grad, result: grad / (2 * result))
def sqrt(x: Expr) -> Expr:
    """The square root."""
    return apply("sqrt", x)


@unary(HOLOMORPHIC, x=lambda grad, result: -0.5 * grad * result**3)
def rsqrt(x: Expr) -> Expr:
    """`1 / sqrt(input)`."""
    return 1.0 / apply("sqrt", x)
