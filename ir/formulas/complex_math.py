"""Arithmetic and elementary functions of complex numbers, from those of their parts.

The branch cuts are C99's, and the sign of a zero picks the side of a cut.
"""

from collections.abc import Callable
from math import inf, log, pi

from flowjit.ir.dtypes import F32
from flowjit.ir.formulas import basic, exponential, trigonometric
from flowjit.ir.formulas.basic import copysign, hypot
from flowjit.ir.formulas.exponential import LOG_2
from flowjit.ir.scalar import Expr, apply, complex_, const, eq, imag, ne, real, select


def conj(z: Expr) -> Expr:
    return complex_(real(z), -imag(z))


def modulus(z: Expr) -> Expr:
    return hypot(real(z), imag(z))


def phase(z: Expr) -> Expr:
    return trigonometric.atan2(imag(z), real(z))


def scaled(z: Expr, factor: Expr | float) -> Expr:
    return complex_(real(z) * factor, imag(z) * factor)


def _times_i(z: Expr) -> Expr:
    return complex_(-imag(z), real(z))


def _over_i(z: Expr) -> Expr:
    return complex_(imag(z), -real(z))


def _mul(z: Expr, w: Expr) -> Expr:
    a, b, c, d = real(z), imag(z), real(w), imag(w)
    return complex_(a * c - b * d, a * d + b * c)


def _div(z: Expr, w: Expr) -> Expr:
    """Smith's method, which never squares the divisor."""
    a, b, c, d = real(z), imag(z), real(w), imag(w)
    is_wide = abs(c) >= abs(d)
    large, small = select(is_wide, c, d), select(is_wide, d, c)
    ratio = select(eq(large, 0.0) & is_wide, 0.0, small / large)
    divisor = select(eq(large, 0.0) & is_wide, 0.0, large + small * ratio)
    x = select(is_wide, a + b * ratio, a * ratio + b)
    y = select(is_wide, b - a * ratio, b * ratio - a)
    return complex_(x / divisor, y / divisor)


def _sqrt(z: Expr) -> Expr:
    x, y = real(z), imag(z)
    # The scaling keeps the sum from overflowing, and subnormal numbers from losing digits.
    is_large = apply("max", abs(x), abs(y)) > 1.0
    scale = select(is_large, const(x.dtype, 0.125), 2.0**59)
    back = select(is_large, const(x.dtype, 2.0), 2.0**-30)
    root = basic.sqrt(abs(x * scale) + hypot(x * scale, y * scale)) * back
    other = select(eq(root, 0.0), 0.0, abs(y) / (root + root))
    other = select(basic.is_infinite(y), inf, other)
    return complex_(select(x < 0.0, other, root), copysign(select(x < 0.0, root, other), y))


def _times(size: Expr, factor: Expr) -> Expr:
    """A factor of exactly zero wins over an infinite size."""
    return select(eq(factor, 0.0), factor * copysign(1.0, size), size * factor)


def _exp(z: Expr) -> Expr:
    x, y = real(z), imag(z)
    is_large = x > (88.0 if x.dtype is F32 else 709.0)  # A part may be finite though e^x is not.
    size = basic.exp(select(is_large, x * 0.5, x))
    rest = select(is_large, size, 1.0)
    parts = (_times(rest, _times(size, apply(op, y))) for op in ("cos", "sin"))
    return select(eq(x, -inf) & ~(abs(y) < inf), 0.0, complex_(*parts))


def _log_modulus(x: Expr, y: Expr, x_less_one: Expr) -> Expr:
    size = hypot(x, y)
    near = 0.5 * exponential.log1p(x_less_one * (x + 1.0) + y * y)
    halved = basic.log(select(size < inf, size, hypot(x * 0.5, y * 0.5)))
    return select((size > 0.7) & (size < 1.5), near, select(size < inf, halved, halved + LOG_2))


def _log(z: Expr) -> Expr:
    x, y = abs(real(z)), abs(imag(z))
    large, small = select(x < y, y, x), select(x < y, x, y)
    return complex_(_log_modulus(large, small, large - 1.0), phase(z))


def log1p(z: Expr) -> Expr:
    x, y = real(z), imag(z)
    return complex_(_log_modulus(x + 1.0, y, x), trigonometric.atan2(y, x + 1.0))


def log2(z: Expr) -> Expr:
    return scaled(_log(z), 1 / LOG_2)


def log10(z: Expr) -> Expr:
    return scaled(_log(z), 1 / log(10))


def exp2(z: Expr) -> Expr:
    size, angle = exponential.exp2(real(z)), imag(z) * LOG_2
    return complex_(_times(size, apply("cos", angle)), _times(size, apply("sin", angle)))


def expm1(z: Expr) -> Expr:
    x, y = real(z), imag(z)
    half = apply("sin", y * 0.5)
    return complex_(exponential.expm1(x) * apply("cos", y) - 2.0 * half * half, imag(_exp(z)))


def _pow(z: Expr, w: Expr) -> Expr:
    vanishes = eq(z, 0.0) & (real(w) > 0.0)
    return select(eq(w, 0.0), 1.0, select(vanishes, 0.0, _exp(w * _log(z))))


def sinh(z: Expr) -> Expr:
    x, y = real(z), imag(z)
    return complex_(
        _times(exponential.sinh(x), apply("cos", y)), _times(exponential.cosh(x), apply("sin", y))
    )


def cosh(z: Expr) -> Expr:
    x, y = real(z), imag(z)
    return complex_(
        _times(exponential.cosh(x), apply("cos", y)), _times(exponential.sinh(x), apply("sin", y))
    )


def _tanh(z: Expr) -> Expr:
    """Kahan's formula."""
    x, y = real(z), imag(z)
    tangent, s = apply("tan", y), exponential.sinh(x)
    secant2 = 1.0 + tangent * tangent
    divisor = 1.0 + secant2 * s * s
    near = complex_(secant2 * basic.sqrt(1.0 + s * s) * s / divisor, tangent / divisor)
    far = complex_(copysign(1.0, x), 4.0 * tangent / secant2 * basic.exp(-2.0 * abs(x)))
    return select(abs(x) > 20.0, far, near)


def _roots(z: Expr) -> tuple[Expr, Expr, Expr, Expr]:
    """The parts of sqrt(1 - z) and sqrt(1 + z), from which Kahan builds the inverse functions."""
    x, y = real(z), imag(z)
    below, above = _sqrt(complex_(1.0 - x, -y)), _sqrt(complex_(1.0 + x, y))
    return real(below), imag(below), real(above), imag(above)


def _asinh_of_cross(a: Expr, b: Expr, c: Expr, d: Expr) -> Expr:
    """asinh(ab - cd), which is finite even where its argument overflows."""
    half = 0.5 * a * b - 0.5 * c * d
    is_large = abs(half) > 2.0**30
    rest = copysign(select(is_large, LOG_2, const(a.dtype, 0)), half)
    return exponential.asinh(select(is_large, half, a * b - c * d)) + rest


def asin(z: Expr) -> Expr:
    a, b, c, d = _roots(z)
    return complex_(trigonometric.atan2(real(z), a * c - b * d), _asinh_of_cross(a, d, b, c))


def acos(z: Expr) -> Expr:
    a, b, c, d = _roots(z)
    return complex_(2.0 * trigonometric.atan2(a, c), _asinh_of_cross(c, b, d, a))


def asinh(z: Expr) -> Expr:
    return _over_i(asin(_times_i(z)))


def acosh(z: Expr) -> Expr:
    angle = acos(z)
    return complex_(abs(imag(angle)), copysign(real(angle), imag(z)))


def atanh(z: Expr) -> Expr:
    x, y = abs(real(z)), imag(z)
    gap = hypot(1.0 - x, y)
    ratio = 4.0 * (x / gap) / gap
    at_pole = 0.5 * (LOG_2 - basic.log(gap))  # Where the ratio overflows.
    size = select(ratio < inf, 0.25 * exponential.log1p(ratio), at_pole)
    angle = 0.5 * trigonometric.atan2(y + y, (1.0 - x) * (1.0 + x) - y * y)
    is_far = gap > 2.0**60
    size = select(is_far, select(gap < inf, x / gap / gap, 0.0), size)
    return complex_(copysign(size, real(z)), select(is_far, copysign(pi / 2, y), angle))


def atan(z: Expr) -> Expr:
    return _over_i(atanh(_times_i(z)))


def _by_parts(op: str) -> Callable[..., Expr]:
    return lambda *z: complex_(apply(op, *map(real, z)), apply(op, *map(imag, z)))


# The scalar ops that take complex operands. `split_complex` replaces each by its formula.
PRIMITIVES: dict[str, Callable[..., Expr]] = {
    "add": _by_parts("add"),
    "sub": _by_parts("sub"),
    "neg": _by_parts("neg"),
    "mul": _mul,
    "div": _div,
    "fma": lambda z, w, addend: z * w + addend,
    "sqrt": _sqrt,
    "exp": _exp,
    "log": _log,
    "pow": _pow,
    "sin": lambda z: _over_i(sinh(_times_i(z))),
    "cos": lambda z: cosh(_times_i(z)),
    "tan": lambda z: _over_i(_tanh(_times_i(z))),
    "tanh": _tanh,
    "eq": lambda z, w: eq(real(z), real(w)) & eq(imag(z), imag(w)),
    "ne": lambda z, w: ne(real(z), real(w)) | ne(imag(z), imag(w)),
}
