"""Special functions, such as `erf` and `lgamma`. Integers and bools give the default float."""

from __future__ import annotations

import math
from functools import cache
from math import inf, nan, pi
from typing import Any

from flowjit.core import arguments
from flowjit.core.basic_ops import filled
from flowjit.core.composite import as_float, composite
from flowjit.core.op import Op
from flowjit.core.pointwise import (
    HOLOMORPHIC,
    Binary,
    TypeRules,
    binary,
    binary_examples,
    pointwise,
    unary,
)
from flowjit.core.registry import Samples, public
from flowjit.core.tensor import Operand, Tensor
from flowjit.ir.dtypes import ALL
from flowjit.ir.formulas import exponential, special
from flowjit.ir.formulas.basic import is_nan, log
from flowjit.ir.scalar import Expr, apply, eq, select

_FLOATING = TypeRules(floating=True)
_ERF_SLOPE = 2 / math.sqrt(pi)
_ROOT_TAU = math.sqrt(2 * pi)
_HIGHEST_POLYGAMMA = 5


@unary(_FLOATING, aliases="special.erf", x=lambda grad, x: grad * _ERF_SLOPE * (-x * x).exp())
def erf(x: Expr) -> Expr:
    """The error function."""
    return special.erf(x)


@unary(_FLOATING, aliases="special.erfc", x=lambda grad, x: grad * -_ERF_SLOPE * (-x * x).exp())
def erfc(x: Expr) -> Expr:
    """`1 - erf(input)`, computed without cancellation."""
    return special.erfc(x)


@unary(_FLOATING, "special out", x=lambda grad, x, result: grad * (2 * x * result - _ERF_SLOPE))
def erfcx(x: Expr) -> Expr:
    """`erfc(input) * exp(input ** 2)`, computed without underflow."""
    return special.erfcx(x)


@unary(
    _FLOATING,
    aliases="special.erfinv",
    x=lambda grad, result: grad / _ERF_SLOPE * (result * result).exp(),
)
def erfinv(x: Expr) -> Expr:
    """The inverse of `erf`."""
    return special.erfinv(x)


@unary(_FLOATING, "special out", x=lambda grad, x: grad / _ROOT_TAU * (-0.5 * x * x).exp())
def ndtr(x: Expr) -> Expr:
    """The cumulative distribution function of the standard normal distribution."""
    return special.ndtr(x)


@unary(
    _FLOATING, "special out", x=lambda grad, x: grad * (2 / _ROOT_TAU) / erfcx(x * -math.sqrt(0.5))
)
def log_ndtr(x: Expr) -> Expr:
    """`log(ndtr(input))`, computed without underflow."""
    return special.log_ndtr(x)


@unary(
    _FLOATING,
    "special out",
    x=lambda grad, result: grad * _ROOT_TAU * (0.5 * result * result).exp(),
)
def ndtri(x: Expr) -> Expr:
    """The inverse of `ndtr`."""
    return special.ndtri(x)


@unary(_FLOATING, aliases="special.gammaln", x=lambda grad, x: grad * x.digamma())
def lgamma(x: Expr) -> Expr:
    """The logarithm of the absolute value of the gamma function."""
    return special.lgamma(x)


@unary(_FLOATING, aliases="special.psi special.digamma", x=lambda grad, x: grad * x.polygamma(1))
def digamma(x: Expr) -> Expr:
    """The derivative of `lgamma`."""
    return special.polygamma(0, x)


@cache
def _polygamma(n: int) -> Op:
    return pointwise(
        "polygamma",
        lambda x: special.polygamma(n, x),
        _FLOATING,
        x=lambda grad, x: grad * _polygamma(n + 1).run((), x),
    )


@composite(
    "function special out", ALL, lambda f, t: [f(n, t(37)) for n in range(_HIGHEST_POLYGAMMA + 1)]
)
def polygamma(n: int, input: Tensor) -> Tensor:
    """The `n`th derivative of `digamma`."""
    arguments.require_range("n", n, 0, _HIGHEST_POLYGAMMA)
    return _polygamma(n).run((), input)


@public("method", name="polygamma")
def _polygamma_method(self: Tensor, n: int) -> Tensor:
    return polygamma(n, self)


@composite("function method out", aliases="special.multigammaln")
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
    arguments.require_range("p", p, 1)
    x = as_float(input)
    halves = (filled(x, (p,), 1.0).cumsum(0) - 1) / 2
    return lgamma(x.unsqueeze(-1) - halves).sum(-1) + p * (p - 1) * math.log(pi) / 4


def _safe_divide(value: Tensor, x: Tensor, at_zero: float) -> Tensor:
    return (value / x.masked_fill(x == 0, 1)).masked_fill(x == 0, at_zero)


@unary(_FLOATING, aliases="special.i0", x=lambda grad, x: grad * i1(x))
def i0(x: Expr) -> Expr:
    """The modified Bessel function of the first kind and order 0."""
    return special.bessel_i(0, x, scaled=False)


@unary(_FLOATING, "special out", x=lambda grad, x, result: grad * (i1e(x) - x.sign() * result))
def i0e(x: Expr) -> Expr:
    """`i0(input) * exp(-abs(input))`, computed without overflow."""
    return special.bessel_i(0, x, scaled=True)


@unary(
    _FLOATING,
    "special out",
    x=lambda grad, x, result: grad * (i0(x) - _safe_divide(result, x, 0.5)),
)
def i1(x: Expr) -> Expr:
    """The modified Bessel function of the first kind and order 1."""
    return special.bessel_i(1, x, scaled=False)


@unary(
    _FLOATING,
    "special out",
    x=lambda grad, x, result: grad * (i0e(x) - result * x.sign() - _safe_divide(result, x, 0.5)),
)
def i1e(x: Expr) -> Expr:
    """`i1(input) * exp(-abs(input))`, computed without overflow."""
    return special.bessel_i(1, x, scaled=True)


@unary(
    HOLOMORPHIC,
    aliases="special.sinc",
    x=lambda grad, x, result: grad * _safe_divide((x * pi).cos() - result, x, 0),
)
def sinc(x: Expr) -> Expr:
    """`sin(π input) / (π input)`, and 1 at 0."""
    if x.dtype.is_complex:
        return select(eq(x, 0.0), 1.0, apply("sin", x * pi) / (x * pi))
    return special.sinc(x)


def _odds_gradient(grad: Tensor, x: Tensor) -> Tensor:
    return (grad / (x * (1 - x))).masked_fill((x < 0) | (x > 1), nan)


def _log_odds(x: Expr) -> Expr:
    """Near x = 1/2 the odds are close to 1, so `log1p` of their excess is more accurate."""
    rest = 1.0 - x
    return select(x < 0.25, log(x / rest), exponential.log1p((x + x - 1.0) / rest))


_logit = pointwise("logit", _log_odds, _FLOATING, x=_odds_gradient)


@composite("function method in_place special out", ALL, lambda f, t: [f(t(37) / 5)])
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`. With `eps`, `input` is first clamped to [eps, 1 - eps]."""
    if eps is not None and eps >= 0:
        input = as_float(input)
        input = input.clamp(max=1 - eps).masked_fill(input < eps, eps)
    return _logit.run((), input)


def _factor_gradient(f: Binary, lowest: float, grad: Tensor, x: Tensor, y: Operand) -> Tensor:
    """The gradient of `x` in `f(x, y)`, whose logarithm is minus infinity at `lowest`."""
    other = y if isinstance(y, Tensor) else filled(grad, (), y)
    return f(grad, other).masked_fill((x == 0) & (other <= lowest), 0)


def _xlogy_examples(f: Any, t: Samples) -> list[Tensor]:
    return [*binary_examples(f, t, _FLOATING), absorbing_product(t(3, 37), t(37))]


@binary(
    _FLOATING,
    examples=_xlogy_examples,
    aliases="special.xlogy",
    x=lambda grad, x, y: _factor_gradient(xlogy, 0, grad, x, y),
    y=lambda grad, x, y: grad * x / y,
)
def xlogy(x: Expr, y: Expr) -> Expr:
    """`input * log(other)`, but 0 where `input` is 0 and `other` is not NaN."""
    return select(eq(x, 0.0) & ~is_nan(y), 0.0, x * log(y))


@binary(
    _FLOATING,
    "",
    name="xlogy",
    x=lambda grad, y: absorbing_product(grad, y),
    y=lambda grad, x: absorbing_product(grad, x),
)
def absorbing_product(x: Expr, y: Expr) -> Expr:
    """`input * other`, with 0 times infinity as 0. It is `xlogy` for an already computed log."""
    return select(is_nan(x * y) & ~is_nan(x) & ~is_nan(y), 0.0, x * y)


@binary(
    _FLOATING,
    "special",
    x=lambda grad, x, y: _factor_gradient(xlog1py, -1, grad, x, y),
    y=lambda grad, x, y: grad * x / (y + 1),
)
def xlog1py(x: Expr, y: Expr) -> Expr:
    """`input * log1p(other)`, but 0 where `input` is 0 and `other` is not NaN."""
    return select(eq(x, 0.0) & ~is_nan(y), 0.0, x * exponential.log1p(y))


@unary(_FLOATING, "special out", x=lambda grad, x: grad * -(1 + x.log()))
def entr(x: Expr) -> Expr:
    """`-input * log(input)`; 0 at 0, and minus infinity below."""
    return select(x < 0.0, -inf, select(eq(x, 0.0), 0.0, -x * log(x)))
