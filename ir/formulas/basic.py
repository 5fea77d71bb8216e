"""Polynomials, rounding, frexp and ldexp, and other helpers for floating-point formulas."""

import struct
from collections.abc import Mapping, Sequence
from math import inf

from flowjit.ir.dtypes import F32, F64, I32, DType, same_size_integer
from flowjit.ir.scalar import (
    Expr,
    Operand,
    apply,
    bitcast,
    cast,
    const,
    eq,
    fma,
    ne,
    select,
    unary,
    walk,
)

FRACTION_BITS = {F32: 23, F64: 52}
BIAS = {F32: 127, F64: 1023}

exp, log, sqrt, floor = map(unary, ("exp", "log", "sqrt", "floor"))


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = const(x.dtype, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def fitted(x: Expr, table: Mapping[DType, Sequence[float]]) -> Expr:
    return polynomial(x, table[x.dtype])


def odd_series(x: Expr, table: Mapping[DType, Sequence[float]]) -> Expr:
    """x + x³ P(x²)"""
    square = x * x
    return fma(x * square, fitted(square, table), x)


def rounded_to(dtype: DType, value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0]) if dtype is F32 else value


def high_and_low(dtype: DType, value: float, rest: float) -> tuple[float, float]:
    """A constant rounded to `dtype`, and its rounding error. `rest` is the error in `value`."""
    return rounded_to(dtype, value), value - rounded_to(dtype, value) + rest


def copysign(size: Operand, sign: Expr) -> Expr:
    return apply("copysign", size, sign)


def bits_of(x: Expr) -> Expr:
    return bitcast(x, same_size_integer(x.dtype))


def has_sign_bit(x: Expr) -> Expr:
    return bits_of(x) < 0


def is_nan(x: Expr) -> Expr:
    return ne(x, x)


def is_infinite(x: Expr) -> Expr:
    return eq(abs(x), inf)


def clamp_max(x: Expr, limit: float) -> Expr:
    """Keeps NaN."""
    return select(x > limit, limit, x)


def round_even(x: Expr) -> Expr:
    """Rounds half to even, by adding a number so large that the sum has no fraction bits."""
    size, shifter = abs(x), 2.0 ** FRACTION_BITS[x.dtype]
    return copysign(select(size < shifter, size + shifter - shifter, size), x)


def frexp(x: Expr, least: float = 0.5**0.5) -> tuple[Expr, Expr]:
    """m and e with m 2^e = x and `least` <= m < 2 `least`, for a finite x above zero."""
    width = FRACTION_BITS[x.dtype]
    subnormal = x < 2.0 ** (1 - BIAS[x.dtype])
    bits = bits_of(select(subnormal, x * 2.0**width, x))
    least_bits = int.from_bytes(struct.pack(">f" if x.dtype is F32 else ">d", least))
    exponent = (bits - least_bits) >> width
    whole = cast(cast(exponent, I32), x.dtype)
    return bitcast(bits - (exponent << width), x.dtype), select(subnormal, whole - width, whole)


def _power_of_two(n: Expr) -> Expr:
    """2^n, for an integer n in the range of normal exponents."""
    width = FRACTION_BITS[n.dtype]
    return bitcast(bits_of(n + (2.0**width + BIAS[n.dtype])) << width, n.dtype)


def ldexp(x: Expr, n: Expr) -> Expr:
    """x 2^n for an integer n, in three steps since 2^n may overflow when the result does not."""
    most = BIAS[x.dtype] - 1.0
    factors = []
    for _ in range(3):
        step = select(n < -most, -most, clamp_max(n, most))
        factors.append(_power_of_two(step))
        n = n - step
    # The factor nearest to 1 comes first, so that only the last product can be rounded.
    return x * factors[2] * factors[1] * factors[0]


def hypot(x: Expr, y: Expr) -> Expr:
    limit = BIAS[x.dtype] * 3 // 8
    size, factor = apply("max", abs(x), abs(y)), 2.0 ** (2 * limit)
    scale, back = (
        select(size > 2.0**limit, 1 / k, select(size < 2.0**-limit, const(x.dtype, k), 1.0))
        for k in (factor, 1 / factor)
    )
    a, b = x * scale, y * scale
    return select(is_infinite(x) | is_infinite(y), inf, sqrt(a * a + b * b) * back)


def round_to_tf32(x: Expr) -> Expr:
    """Keeps 10 bits of a float32's fraction. Ties go away from zero, as on NVIDIA's GPUs."""
    bits = select(ne(x, x), 0x7FC00000, (bitcast(x, I32) + 0x1000) & -0x2000)
    return bitcast(bits, F32)


def is_tf32(x: Expr) -> bool:
    """Whether `x` is the result of `round_to_tf32`."""
    return any(y.dtype is F32 and round_to_tf32(y) is x for y in walk([x]))
