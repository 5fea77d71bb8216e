"""Exponentials, logarithms and hyperbolic functions, from `exp` and `log`."""

import math
from math import inf, nan

from flowjit.ir.dtypes import F32
from flowjit.ir.formulas import basic, coefficients
from flowjit.ir.formulas.basic import copysign, exp, log, sqrt
from flowjit.ir.scalar import Expr, const, eq, fma, select

LOG_2 = math.log(2)


def expm1(x: Expr) -> Expr:
    near = fma(x * x, basic.fitted(x, coefficients.EXPM1), x)
    return copysign(select(abs(x) < 0.7, near, exp(x) - 1.0), x)


def exp2(x: Expr) -> Expr:
    x = select(x < -2000.0, -2000.0, basic.clamp_max(x, 2000.0))
    whole = basic.round_even(x)
    return basic.ldexp(exp((x - whole) * LOG_2), whole)


def log1p(x: Expr) -> Expr:
    """The second term corrects for the rounding error in 1 + x."""
    u = 1.0 + x
    corrected = log(u) + select((u > 0.0) & (u < inf), (x - (u - 1.0)) / u, 0.0)
    return select(eq(x, 0.0), x, corrected)


def _logarithm(x: Expr, of_e: float, of_two: tuple[float, float]) -> Expr:
    """The exponent's term is exact, so that powers of the base give integers."""
    fraction, exponent = basic.frexp(x)
    result = fma(exponent, of_two[0], fma(log(fraction), of_e, exponent * of_two[1]))
    return select((x > 0.0) & (x < inf), result, select(eq(x, 0.0), -inf, select(x < 0.0, nan, x)))


def log2(x: Expr) -> Expr:
    return _logarithm(x, 1 / LOG_2, (1.0, 0.0))


def log10(x: Expr) -> Expr:
    return _logarithm(x, math.log10(math.e), (0.301025390625, 4.605038981195214e-06))


def _half_exponentials(size: Expr, sign: float) -> Expr:
    """(e^x ± e^-x) / 2, which stays finite a little after e^x overflows."""
    large = size > (88.0 if size.dtype is F32 else 709.0)
    power = exp(select(large, size * 0.5, size))
    half = power * 0.5
    return select(large, half * power, half + (0.5 * sign) / power)


def sinh(x: Expr) -> Expr:
    size = abs(x)
    near = basic.odd_series(size, coefficients.SINH)
    return copysign(select(size < 1.0, near, _half_exponentials(size, -1.0)), x)


def cosh(x: Expr) -> Expr:
    return _half_exponentials(abs(x), 1.0)


def _log_of_double(x: Expr, excess: Expr) -> Expr:
    """log(1 + excess), or log(2 + 2x) where the two are the same and `excess` could overflow."""
    large = x > 2.0**28
    return log1p(select(large, x, excess)) + select(large, LOG_2, const(x.dtype, 0))


def asinh(x: Expr) -> Expr:
    size, square = abs(x), x * x
    return copysign(_log_of_double(size - 1.0, size + square / (1.0 + sqrt(1.0 + square))), x)


def acosh(x: Expr) -> Expr:
    t = x - 1.0
    return select(x < 1.0, nan, _log_of_double(t, t + sqrt(fma(t, t, t + t))))


def atanh(x: Expr) -> Expr:
    size = abs(x)
    return copysign(select(size > 1.0, nan, 0.5 * log1p((size + size) / (1.0 - size))), x)


def logaddexp(x: Expr, y: Expr, log_of_base: float = 1.0) -> Expr:
    gap = select(eq(x, y), 0.0, -abs(x - y))  # inf - inf would give NaN.
    return select(x < y, y, x) + log1p(exp(gap * log_of_base)) * (1 / log_of_base)
