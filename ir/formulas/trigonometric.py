"""The trigonometric functions and their inverses.

Range reduction first turns an angle into a quadrant and a remainder of at most π/4.
"""

from functools import cache
from math import inf, nan, pi

from flowjit.ir.dtypes import F32, F64, I32, I64, same_size_integer
from flowjit.ir.formulas import basic, coefficients
from flowjit.ir.formulas.basic import BIAS, FRACTION_BITS, bits_of, copysign, odd_series
from flowjit.ir.scalar import Expr, cast, const, eq, fma, ne, select

Reduced = tuple[Expr, Expr]  # The quadrant, in the two lowest bits, and the remainder.

_HALF_PI_REST = 6.123233995736766e-17
_HALF_PI_PARTS = {
    F32: (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15),
    F64: (pi / 2, _HALF_PI_REST, -1.4973849048591698e-33),
}
CODY_WAITE_LIMIT = {F32: 2.0**16, F64: 2.0**30}
# Products of two limbs, and a few of those added up, fit in an int64.
_LIMB = 27
_MASK = 2**_LIMB - 1


def reduce_cody_waite(x: Expr) -> Reduced:
    """Range reduction for angles up to `CODY_WAITE_LIMIT`. It needs a hardware FMA."""
    shifter = 1.5 * 2.0 ** FRACTION_BITS[x.dtype]
    shifted = fma(x, 2 / pi, shifter)
    quadrant, rest = shifted - shifter, x
    for part in _HALF_PI_PARTS[x.dtype]:
        rest = fma(quadrant, -part, rest)
    return bits_of(shifted), rest


@cache
def _two_over_pi(bits: int) -> int:
    """2/π 2^bits, by Machin's formula."""
    one = 1 << (bits + 32)

    def arccot(n: int) -> int:
        return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(bits // 4))

    return (one << bits) // (8 * arccot(5) - 2 * arccot(239))


def _window(start: Expr, last_start: int, lead: int, count: int) -> list[Expr]:
    """`count` limbs of 2/π, from bit `start` on, with the binary point after `lead` bits."""
    levels = (last_start // _LIMB).bit_length()
    length = 2**levels + count
    digits = _two_over_pi(length * _LIMB - lead)
    limbs = [const(I64, digits >> (_LIMB * k) & _MASK) for k in reversed(range(length))]
    skipped = (start * (2**20 // _LIMB + 1)) >> 20
    for level in reversed(range(levels)):
        step, taken = 2**level, ne(skipped & 2**level, 0)
        limbs = [select(taken, limbs[k + step], limbs[k]) for k in range(count + step)]
    shift = _LIMB - (start - skipped * _LIMB)
    return [(((limbs[k] << _LIMB) | limbs[k + 1]) >> shift) & _MASK for k in range(count)]


def reduce_payne_hanek(x: Expr) -> Reduced:
    """Range reduction for any angle of at least 0.

    Only a window of the digits of 2/π matters: earlier ones add multiples of 2π.
    """
    dtype, width = x.dtype, FRACTION_BITS[x.dtype]
    small, count = x < pi / 4, 4 if dtype is F32 else 7
    bits = cast(bits_of(select(small | ~(x < inf), 1.0, x)), I64)
    whole = (bits & (2**width - 1)) | 2**width
    window = _window((bits >> width) - (BIAS[dtype] - 1), BIAS[dtype] + 1, width + 3, count)
    factors = [whole] if dtype is F32 else [whole & _MASK, whole >> _LIMB]
    product, carry = [], const(I64, 0)
    for k in reversed(range(count)):
        for factor, limb in zip(factors, window[k:], strict=False):
            carry = carry + factor * limb
        product.append(carry & _MASK)
        carry = carry >> _LIMB
    top = product.pop()
    # Past the middle of a quadrant, the remainder is measured back from the next one.
    back = (top >> (_LIMB - 3)) & 1
    limbs = [(top ^ -back) & (_MASK >> 2), *((limb ^ -back) & _MASK for limb in product[::-1])]
    fraction = const(dtype, 0)
    for k in reversed(range(0, count - 1, 2)):
        pair = cast((limbs[k] << _LIMB) | limbs[k + 1], dtype)
        fraction = fraction + pair * 2.0 ** (2 - _LIMB * (k + 2))
    high, low = basic.high_and_low(dtype, pi / 2, _HALF_PI_REST)
    rest = fma(fraction, high, fraction * low)
    rest = select(x < inf, select(small, x, select(eq(back, 1), -rest, rest)), nan)
    quadrant = select(small, 0, (top >> (_LIMB - 2)) + back)
    return cast(quadrant, same_size_integer(dtype)), rest


def sine_of(quadrant: Expr, rest: Expr) -> Expr:
    square = rest * rest
    cosine = fma(square, fma(square, basic.fitted(square, coefficients.COS), -0.5), 1.0)
    size = select(eq(quadrant & 1, 0), odd_series(rest, coefficients.SIN), cosine)
    return select(eq(quadrant & 2, 0), size, -size)


def tangent_of(quadrant: Expr, rest: Expr) -> Expr:
    near = odd_series(rest, coefficients.TAN)
    return select(eq(quadrant & 1, 0), near, -1.0 / near)


def reduce_pi_times(x: Expr) -> Reduced:
    """Range reduction for the angle πx. It is exact, so the sine is zero at each integer x."""
    x = x - 2.0 * basic.round_even(x * 0.5)
    quadrant = basic.round_even(x + x)
    return cast(cast(quadrant, I32), same_size_integer(x.dtype)), (x - quadrant * 0.5) * pi


def sin_pi(x: Expr) -> Expr:
    return sine_of(*reduce_pi_times(x))


def _quadrants_minus(count: int, angle: Expr) -> Expr:
    """`count` π/2 - `angle`"""
    high, low = basic.high_and_low(angle.dtype, count * pi / 2, count * _HALF_PI_REST)
    return high - (angle - low)


def _small_arcsine(x: Expr) -> tuple[Expr, Expr]:
    """Returns whether |x| > 1/2, and acos(|x|) if it is or asin(|x|) if it is not."""
    size = abs(x)
    large = size > 0.5
    square = select(large, 0.5 - 0.5 * size, size * size)
    sine = select(large, basic.sqrt(square), size)
    angle = fma(sine * square, basic.fitted(square, coefficients.ASIN), sine)
    return large, select(large, angle + angle, angle)


def asin(x: Expr) -> Expr:
    large, angle = _small_arcsine(x)
    return copysign(select(large, _quadrants_minus(1, angle), angle), x)


def acos(x: Expr) -> Expr:
    large, angle = _small_arcsine(x)
    outer = select(x < 0.0, _quadrants_minus(2, angle), angle)
    return select(large, outer, _quadrants_minus(1, copysign(angle, x)))


def atan(x: Expr) -> Expr:
    size = abs(x)
    angle = odd_series(select(size > 1.0, 1.0 / size, size), coefficients.ATAN)
    return copysign(select(size > 1.0, _quadrants_minus(1, angle), angle), x)


def atan2(y: Expr, x: Expr) -> Expr:
    steep = abs(y) > abs(x)
    low, high = select(steep, abs(x), abs(y)), select(steep, abs(y), abs(x))
    # 0 / 0 and inf / inf would give NaN.
    ratio = select(eq(low, high), cast(ne(low, 0.0), x.dtype), low / high)
    angle = odd_series(ratio, coefficients.ATAN)
    angle = select(steep, _quadrants_minus(1, angle), angle)
    return copysign(select(basic.has_sign_bit(x), _quadrants_minus(2, angle), angle), y)
