"""Special functions: erf and its relatives, sinc, lgamma, polygamma and Bessel functions."""

import math
from math import factorial, inf, nan, pi

from flowjit.ir.dtypes import F32
from flowjit.ir.formulas import basic, coefficients, trigonometric
from flowjit.ir.formulas.basic import clamp_max, copysign, exp, fitted, log, polynomial, sqrt
from flowjit.ir.formulas.exponential import log1p
from flowjit.ir.scalar import Expr, bitcast, const, eq, fma, select

_ROOT_HALF = math.sqrt(0.5)
_EULER = 0.5772156649015329
# The Bernoulli numbers B2, B4, B6 and so on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)


def erf(x: Expr) -> Expr:
    size = clamp_max(abs(x), 4.0 if x.dtype is F32 else 6.0)
    near = fma(size, fitted(size * size, coefficients.ERF_NEAR), size)
    far = 1.0 - exp(fitted(size - 1.0, coefficients.ERF_FAR))
    return copysign(select(size < 1.0, near, far), x)


def _exp_of_square(x: Expr, factor: float) -> Expr:
    """e^(factor x²), for a factor that is a power of two, corrected for the rounding of x²."""
    size = clamp_max(abs(x), 40.0)
    upper = bitcast(basic.bits_of(size) & -(2 ** (basic.FRACTION_BITS[x.dtype] // 2 + 1)), x.dtype)
    square = size * size
    rounding = (upper * upper - square) + (size - upper) * (size + upper)
    return exp(square * factor) * (1.0 + rounding * factor)


def scaled_tail(size: Expr) -> Expr:
    """erfc(x) e^x², for x of at least 0."""
    capped = clamp_max(size, 2.0**60)
    return 0.5 * fitted((capped - 3.0) / (capped + 3.0), coefficients.ERFCX) / (0.5 + size)


def erfc(x: Expr) -> Expr:
    tail = select(eq(x, 0.0), 1.0, scaled_tail(abs(x)) * _exp_of_square(x, -1.0))
    return select(x < 0.0, 2.0 - tail, tail)


def erfcx(x: Expr) -> Expr:
    tail = scaled_tail(abs(x))
    return select(x < 0.0, 2.0 * _exp_of_square(x, 1.0) - tail, tail)


def _normal_tail(x: Expr) -> tuple[Expr, Expr]:
    """The standard normal tail probability beyond |x|, with and without its factor e^(-x²/2)."""
    scaled = 0.5 * select(eq(x, 0.0), 1.0, scaled_tail(abs(x) * _ROOT_HALF))
    return scaled * _exp_of_square(x, -0.5), scaled


def ndtr(x: Expr) -> Expr:
    tail, _ = _normal_tail(x)
    return select(x < 0.0, tail, 1.0 - tail)


def log_ndtr(x: Expr) -> Expr:
    tail, scaled = _normal_tail(x)
    return select(x < 0.0, log(scaled) - 0.5 * x * x, log1p(-tail))


def _inverse_error(x: Expr, complement: Expr) -> Expr:
    """`complement` is 1 - x², which the caller can often compute more accurately."""
    w = -log(complement)
    middle = fitted(log(w) - 2.25, coefficients.ERFINV_MIDDLE)
    far = select(w < 18.0, middle, fitted(log(w) - 4.5, coefficients.ERFINV_FAR))
    far = select(eq(w, inf), inf, sqrt(w) * far)
    return select(w < 5.0, x * fitted(w - 2.5, coefficients.ERFINV_NEAR), copysign(far, x))


def erfinv(x: Expr) -> Expr:
    return _inverse_error(x, (1.0 - x) * (1.0 + x))


def ndtri(p: Expr) -> Expr:
    return _inverse_error(p + p - 1.0, 4.0 * p * (1.0 - p)) * math.sqrt(2)


def sinc(x: Expr) -> Expr:
    return select(abs(x) < 1e-9, 1.0, trigonometric.sin_pi(x) / pi / x)


def _series_terms(x: Expr) -> tuple[float, tuple[float, ...]]:
    """The least x at which the asymptotic series are accurate, and their Bernoulli numbers."""
    return (6.0, _BERNOULLI[:4]) if x.dtype is F32 else (10.0, _BERNOULLI)


def _positive_lgamma(x: Expr) -> Expr:
    start, numbers = _series_terms(x)
    # Γ(x + 1) = x Γ(x) brings a small x to within 1/2 of 2.
    whole = basic.round_even(x)
    t, product = x - whole, select(whole < 1.0, x * (x + 1.0), select(whole < 2.0, x, 1.0))
    for k in range(2, int(start)):
        product = product * select(whole > float(k), t + float(k), 1.0)
    logarithm = log(select(x < start, product, x))
    near = fma(t, fitted(t, coefficients.LGAMMA), select(whole < 2.0, -logarithm, logarithm))
    r = 1.0 / x
    series = polynomial(r * r, [b / (2 * k * (2 * k - 1)) for k, b in enumerate(numbers, 1)])
    far = fma(x - 0.5, logarithm - 1.0, fma(r, series, (math.log(2 * pi) - 1) / 2))
    return select(x < start, near + 0.0, far)


def lgamma(x: Expr) -> Expr:
    direct, sine = _positive_lgamma(abs(x)), trigonometric.sin_pi(x)
    reflected = select(eq(sine, 0.0), inf, -log(abs(x * sine) * (1 / pi)) - direct)
    return select(basic.is_infinite(x), inf, select(x < -1e-17, reflected, direct))


def _power(x: Expr, n: int) -> Expr:
    if n < 2:
        return x if n else const(x.dtype, 1)
    half = _power(x, n // 2)
    return half * half * x if n % 2 else half * half


def _positive_digamma(x: Expr, steps: int, numbers: tuple[float, ...]) -> Expr:
    """Subtracts from each term its value at 2, which avoids cancellation for x >= 2."""
    gap, total = clamp_max(x, 2.0**60) - 2.0, const(x.dtype, 0)
    for k in reversed(range(steps)):
        total = total + gap / ((clamp_max(x, 2.0**60) + float(k)) * (k + 2.0))
    r, terms = 1.0 / (x + float(steps)), [b / (2 * k) for k, b in enumerate(numbers, 1)]
    rest = r * fma(r, polynomial(r * r, terms), 0.5)
    at_two = 0.5 / (steps + 2) + sum(b / (steps + 2) ** (2 * k) for k, b in enumerate(terms, 1))
    return total + (log1p((x - 2.0) / (steps + 2.0)) + (1 - _EULER + at_two - rest))


def _positive_polygamma(n: int, x: Expr) -> Expr:
    """Polygamma times (-1)^(n + 1). The recurrence raises x until the series is accurate."""
    start, numbers = _series_terms(x)
    total = const(x.dtype, 0)
    steps = int(start) + 2 * n
    if n == 0:
        return -_positive_digamma(x, steps, numbers)
    for k in reversed(range(steps)):
        total = total + _power(1.0 / (x + float(k)), n + 1)
    y = x + float(steps)
    r = 1.0 / y
    terms = [b * factorial(2 * k + n - 1) / factorial(2 * k) for k, b in enumerate(numbers, 1)]
    rest = r * fma(r, polynomial(r * r, terms), factorial(n) / 2)
    tail = _power(r, n) * (rest + float(factorial(n - 1)))
    return fma(total, float(factorial(n)), tail)


def _cotangent_derivative(n: int) -> list[float]:
    """The nth derivative of cot, as a polynomial in cot."""
    terms = [0.0, 1.0]
    for _ in range(n):
        slope = [k * term for k, term in enumerate(terms)][1:]
        terms = [-a - b for a, b in zip([*slope, 0.0, 0.0], [0.0, 0.0, *slope], strict=True)]
    return terms


def polygamma(n: int, x: Expr) -> Expr:
    """The nth derivative of digamma."""
    negative = x < 0.0
    size = _positive_polygamma(n, select(negative, 1.0 - x, x))
    quadrant, rest = trigonometric.reduce_pi_times(x)
    cotangent = -trigonometric.tangent_of(quadrant + 1, rest)
    reflected = -size - pi ** (n + 1) * polynomial(cotangent, _cotangent_derivative(n))
    pole = nan if n == 0 else inf if n % 2 else -inf
    reflected = select(eq(x, basic.floor(x)), pole, reflected)
    at_zero = -1.0 / x if n == 0 else pole
    return select(negative, reflected, select(eq(x, 0.0), at_zero, size if n % 2 else -size))


def bessel_i(order: int, x: Expr, scaled: bool) -> Expr:
    """The modified function of the first kind, of order 0 or 1; if `scaled`, times e^-|x|."""
    size = abs(x)
    near = fitted(x * x, (coefficients.I0_NEAR, coefficients.I1_NEAR)[order])
    near = near * size if order else select(eq(x, 0.0), 1.0, near)
    far = fitted(16.0 / size - 1.0, (coefficients.I0_FAR, coefficients.I1_FAR)[order]) / sqrt(size)
    if scaled:
        result = select(size < 8.0, near * exp(-size), far)
    else:
        half = exp(size * 0.5)
        result = select(size < 8.0, near, select(eq(size, inf), inf, far * half * half))
    return copysign(result, x) if order else result
