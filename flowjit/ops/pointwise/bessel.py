"""The Bessel and Airy functions of `special`. As in PyTorch, they have no gradients."""

from __future__ import annotations

from math import inf, pi, sqrt

from flowjit.core.pointwise import TypeRules, unary
from flowjit.core.registry import Samples
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import I64
from flowjit.ir.formulas import special
from flowjit.ir.formulas.basic import copysign, exp, fitted, is_infinite, log
from flowjit.ir.formulas.exponential import LOG_2
from flowjit.ir.scalar import Expr, apply, eq, select
from flowjit.ops.pointwise import bessel_coefficients as tables


def without_gradient(t: Samples) -> Tensor:
    """An example for an operand that has no gradient."""
    return t(37, dtype=I64).to(t.dtype)


_special = unary(TypeRules(floating=True), "special out", lambda f, t: [f(without_gradient(t))])


def _near_j(order: int, x: Expr) -> Expr:
    near = fitted(x * x / 32.0 - 1.0, (tables.J0_NEAR, tables.J1_NEAR)[order])
    return near * x if order else select(eq(x, 0.0), 1.0, near)


def _far(order: int, x: Expr) -> tuple[Expr, Expr]:
    """J and Y, for x of at least 8. Subtracting the phase from a large x would round it."""
    t, sine, cosine = 128.0 / (x * x) - 1.0, apply("sin", x), apply("cos", x)
    real, imaginary = (sine - cosine, -sine - cosine) if order else (sine + cosine, sine - cosine)
    p, q = fitted(t, (tables.P0, tables.P1)[order]), fitted(t, (tables.Q0, tables.Q1)[order]) / x
    scale = sqrt(2 / pi) / apply("sqrt", x)
    return scale * (p * real - q * imaginary), scale * (p * imaginary + q * real)


def _j(order: int, size: Expr) -> Expr:
    return select(size < 8.0, _near_j(order, size), _far(order, size)[0])


def _y(order: int, x: Expr) -> Expr:
    regular = fitted(x * x / 32.0 - 1.0, (tables.Y0_NEAR, tables.Y1_NEAR)[order])
    singular = log(x) * _near_j(order, x)
    near = (singular - 1.0 / x) * (2 / pi) + x * regular if order else singular * (2 / pi) + regular
    return select(eq(x, 0.0), -inf, select(x < 8.0, near, _far(order, x)[1]))


def _k(order: int, x: Expr, scaled: bool) -> Expr:
    regular = fitted(x * x, (tables.K0_NEAR, tables.K1_NEAR)[order])
    # Halving would round a subnormal, and subtracting log 2 would cancel near 2.
    is_small = x < 1.0
    of_half = log(select(is_small, x, x * 0.5))
    singular = select(is_small, of_half - LOG_2, of_half) * special.bessel_i(order, x, scaled=False)
    near = regular / x + singular if order else regular - singular
    far = fitted(4.0 / x - 1.0, (tables.K0_FAR, tables.K1_FAR)[order]) / apply("sqrt", x)
    near, far = (near * exp(x), far) if scaled else (near, far * exp(-x))
    return select(eq(x, 0.0), inf, select(x < 2.0, near, far))


@_special
def bessel_j0(x: Expr) -> Expr:
    """The Bessel function of the first kind and order 0."""
    return _j(0, abs(x))


@_special
def bessel_j1(x: Expr) -> Expr:
    """The Bessel function of the first kind and order 1."""
    return _j(1, abs(x)) * copysign(1.0, x)


@_special
def bessel_y0(x: Expr) -> Expr:
    """The Bessel function of the second kind and order 0."""
    return _y(0, x)


@_special
def bessel_y1(x: Expr) -> Expr:
    """The Bessel function of the second kind and order 1."""
    return _y(1, x)


@_special
def modified_bessel_i0(x: Expr) -> Expr:
    """`i0`, without a gradient."""
    return special.bessel_i(0, x, scaled=False)


@_special
def modified_bessel_i1(x: Expr) -> Expr:
    """`i1`, without a gradient."""
    return special.bessel_i(1, x, scaled=False)


@_special
def modified_bessel_k0(x: Expr) -> Expr:
    """The modified Bessel function of the second kind and order 0."""
    return _k(0, x, scaled=False)


@_special
def modified_bessel_k1(x: Expr) -> Expr:
    """The modified Bessel function of the second kind and order 1."""
    return _k(1, x, scaled=False)


@_special
def scaled_modified_bessel_k0(x: Expr) -> Expr:
    """`modified_bessel_k0(input) * exp(input)`, computed without underflow."""
    return _k(0, x, scaled=True)


@_special
def scaled_modified_bessel_k1(x: Expr) -> Expr:
    """`modified_bessel_k1(input) * exp(input)`, computed without underflow."""
    return _k(1, x, scaled=True)


@_special
def spherical_bessel_j0(x: Expr) -> Expr:
    """`sin(input) / input`, and 1 at 0."""
    return select(is_infinite(x), 0.0, select(eq(x, 0.0), 1.0, apply("sin", x) / x))


@_special
def airy_ai(x: Expr) -> Expr:
    """The Airy function Ai."""
    root = apply("sqrt", abs(x))
    z = abs(x) * root / 1.5
    decaying = exp(-z) * fitted(3.6 / z - 1.0, tables.AI_FAR)
    t = 180.0 / (z * z) - 1.0
    p, q = fitted(t, tables.AI_P), fitted(t, tables.AI_Q) / z
    waves = (p + q) * apply("cos", z) + (p - q) * apply("sin", z)
    near = select(x < -2.0, fitted(x + 4.0, tables.AI_MIDDLE), fitted(x, tables.AI_NEAR))
    far = select(x < 0.0, waves, decaying) / apply("sqrt", root)
    return select((x > -6.0) & (x < 2.0), near, far)
