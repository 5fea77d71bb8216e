"""`igamma`, `zeta` and the orthogonal polynomials. They compute in float64 for every dtype."""

from __future__ import annotations

from math import factorial, inf, nan, pi
from typing import Any, NoReturn

from flowjit.core import promotion
from flowjit.core.composite import composite
from flowjit.core.custom_vjp import custom_vjp
from flowjit.core.op import Op
from flowjit.core.registry import Samples
from flowjit.core.tensor import Operand, Tensor
from flowjit.core.vjp import NO_GRADIENT, Vjp
from flowjit.ir import build
from flowjit.ir.dtypes import ALL, F64, FLOATS, DType
from flowjit.ir.graph import Graph, Value
from flowjit.ops.dtypes import result_type
from flowjit.ops.pointwise.bessel import without_gradient
from flowjit.ops.routines import series

# The Bernoulli numbers B2, B4, B6 and so on.
_BERNOULLI = (
    *(1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798),
    *(-174611 / 330, 854513 / 138),
)
_HIGHEST_DEGREE = 2**24  # Each degree takes a step, and a kernel cannot be interrupted.


def _in_float64(left: Operand, right: Operand) -> tuple[Tensor, Tensor, DType]:
    """The operands with one shape and device, and the dtype of the result."""
    dtype = result_type(left, right)
    promotion.require_dtype("special", dtype, ALL)
    dtype = dtype if dtype.is_floating_point else promotion.default_float()
    tensors = [x for x in (left, right) if isinstance(x, Tensor)]
    if not tensors:
        raise TypeError("one of the operands must be a Tensor")
    like = max(tensors, key=lambda x: not x.is_cpu)
    x, y = (
        (x if x.ndim else x.to(like.device)).to(dtype).double()
        if isinstance(x, Tensor)
        else like.new_full((), x, dtype=F64)
        for x in (left, right)
    )
    shape = promotion.common_shape("special", x.shape, y.shape)
    return x.expand(shape), y.expand(shape), dtype


def _no_gradient(grad: Tensor) -> NoReturn:
    raise NotImplementedError("igamma, igammac and zeta have no gradient for their first argument")


_gamma_series = Op(
    "igamma",
    lambda a, x: build.call(series.incomplete_gamma(), a.shape, (), a, x, ())[0],
    vjp=NO_GRADIENT,
)


def _deviance(a: Tensor, x: Tensor) -> Tensor:
    """x/a - 1 - log(x/a)"""
    excess = (x - a) / a
    return (excess - excess.log1p().where(excess > -0.5, (x / a).log())).clamp(min=0)


def _poisson_term(a: Tensor, x: Tensor) -> Tensor:
    """x^a e^-x / Γ(a + 1). For a large a, Stirling's series avoids the cancellation of logs."""
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI[:7], 1)]
    stirling = a.new_zeros(())
    for term in reversed(terms):
        stirling = stirling / (a * a) + term
    large = (-a * _deviance(a, x) - stirling / a).exp() / (2 * pi * a).sqrt()
    return large.where(a > 10, (a * x.log() - x - (a + 1).lgamma()).exp())


def _uniform_expansion(a: Tensor, x: Tensor, sign: int) -> Tensor:
    """The first terms of Temme's expansion for a large a."""
    eta = (2 * _deviance(a, x)).sqrt().copysign(x - a).clamp(-1, 1)
    rest = -1 / 3 + eta * (1 / 12 + eta * (-2 / 135 + eta / 864)) - (1 / 540 + eta / 288) / a
    weight = (-0.5 * a * eta * eta).exp() / (2 * pi * a).sqrt()
    return 0.5 * (-sign * eta * (a / 2).sqrt()).erfc() - sign * weight * rest


def _gamma_density(grad: Tensor, a: Tensor, x: Tensor, sign: int) -> Tensor:
    return sign * grad * ((a - 1).xlogy(x) - x - a.lgamma()).exp()


@custom_vjp("igamma", Vjp("a x sign", a=_no_gradient, x=_gamma_density))
def _incomplete_gamma(a: Tensor, x: Tensor, sign: int) -> Tensor:
    """The lower function if `sign` is 1, and the upper if it is -1."""
    tail = _poisson_term(a, x) * _gamma_series.run((), a, x)
    found = tail.where((x < a + 1) == (sign > 0), 1 - tail)
    found = found.where(a <= series.LARGEST_SHAPE, _uniform_expansion(a, x, sign))
    none, whole = (x == 0) | (a == inf), (a == 0) | (x == inf)
    undefined = ~((a >= 0) & (x >= 0)) | ((a == x) & none)
    found = found.masked_fill(none, sign < 0).masked_fill(whole, sign > 0)
    return found.masked_fill(undefined, nan)


def _regularised_gamma(input: Tensor, other: Tensor, sign: int) -> Tensor:
    promotion.require_dtype("igamma", result_type(input, other), FLOATS)
    a, x, dtype = _in_float64(input, other)
    return _incomplete_gamma(a, x, sign).to(dtype)


@composite(
    "function method in_place out",
    FLOATS,
    lambda f, t: [f(without_gradient(t), t(3, 37))],
    aliases="special.gammainc",
)
def igamma(input: Tensor, other: Tensor) -> Tensor:
    """The regularised lower incomplete gamma function. Only `other` has a gradient."""
    return _regularised_gamma(input, other, 1)


@composite("function method in_place out", aliases="special.gammaincc")
def igammac(input: Tensor, other: Tensor) -> Tensor:
    """`1 - igamma(input, other)`, computed without cancellation in the upper tail."""
    return _regularised_gamma(input, other, -1)


def _euler_maclaurin(s: Tensor, q: Tensor) -> Tensor:
    """The Hurwitz zeta function, for a positive q."""
    start = q + 12
    power = start.pow(-s)
    total, term = power * (start / (s - 1) + 0.5), power * s / start
    for k, number in enumerate(_BERNOULLI, 1):
        total = total + term * (number / factorial(2 * k))
        term = term * (s + (2 * k - 1)) / start * (s + 2 * k) / start
    steps = q.new_ones(12).cumsum(0) - 1
    first = (q.unsqueeze(-1) + steps).pow(-s.unsqueeze(-1)).sum(-1)
    return first + total.masked_fill(power == 0, 0)


@custom_vjp(
    "special.zeta", Vjp("s q", s=_no_gradient, q=lambda grad, s, q: -grad * s * _zeta(s + 1, q))
)
def _zeta(s: Tensor, q: Tensor) -> Tensor:
    # For a negative q, the negative terms are a difference of two more series.
    fraction = q - q.floor()
    negative = _euler_maclaurin(s, q.ceil() - q) - _euler_maclaurin(s, 1 - q)
    negative = (negative * (1 - 2 * (s % 2))).masked_fill(s != s.floor(), nan)
    found = _euler_maclaurin(s, q.where(q > 0, fraction)) + negative.where(q <= 0, 0)
    found = found.masked_fill((q <= 0) & (q == q.floor()), inf)
    return found.masked_fill(s < 1, nan).masked_fill(s == 1, inf)


@composite("special out")
def zeta(input: Operand, other: Operand) -> Tensor:
    """The Hurwitz zeta function, the sum of `(other + k) ** -input`. `input` has no gradient."""
    s, q, dtype = _in_float64(input, other)
    return _zeta(s, q).to(dtype)


def _define_polynomial(x: Value, n: Value, linear: Value, family: str) -> Graph:
    message = f"n must be at most {_HIGHEST_DEGREE}, not {{0}}"
    valid = build.map_(lambda degree: ~(degree > float(_HIGHEST_DEGREE)), n)
    results = build.call(series.polynomial(family), x.shape, (), x, n, linear, ())
    return Graph(results, checks=(build.check(valid, "InvalidError", message, n),))


_recur = Op("special.chebyshev_polynomial_t", _define_polynomial, vjp=NO_GRADIENT)


def _polynomial_examples(f: Any, t: Samples) -> list[Tensor]:
    x = without_gradient(t).double()
    return [
        f(without_gradient(t), 3),
        *(_recur.run((family,), x, x, x) for family in series.RECURRENCES),
    ]


def _list_polynomial(
    name: str, title: str, family: str, slope: int, intercept: int = 0, shifted: bool = False
) -> None:
    """`slope` and `intercept` give the polynomial of degree 1."""

    def polynomial(input: Operand, n: Operand) -> Tensor:
        x, degree, dtype = _in_float64(input, n)
        x = 2 * x - 1 if shifted else x
        return _recur.run((family,), x, degree, slope * x + intercept).to(dtype)

    polynomial.__doc__ = f"{title}, of degree `n`. It is 0 for a negative `n`, and has no gradient."
    listing = (ALL, _polynomial_examples) if f"special.{name}" == _recur.name else ()
    composite("special out", *listing, name=name)(polynomial)


for _letter, _linear in {"t": (1, 0), "u": (2, 0), "v": (2, -1), "w": (2, 1)}.items():
    _name, _title = f"chebyshev_polynomial_{_letter}", f"The Chebyshev polynomial {_letter.upper()}"
    _list_polynomial(_name, _title, "chebyshev", *_linear)
    _list_polynomial(
        f"shifted_{_name}", f"{_title} at `2 * input - 1`", "chebyshev", *_linear, True
    )
_list_polynomial("hermite_polynomial_h", "The physicists' Hermite polynomial", "hermite_h", 2)
_list_polynomial("hermite_polynomial_he", "The probabilists' Hermite polynomial", "hermite_he", 1)
_list_polynomial("laguerre_polynomial_l", "The Laguerre polynomial", "laguerre", -1, 1)
_list_polynomial("legendre_polynomial_p", "The Legendre polynomial", "legendre", 1)
