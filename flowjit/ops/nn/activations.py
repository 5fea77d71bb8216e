"""Activations such as GELU, SiLU and ELU. Each is one kernel, and so is its gradient."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from flowjit.core import arguments
from flowjit.core.composite import (
    axis,
    composite,
    require_choice,
    require_float,
    require_same_dtype,
)
from flowjit.core.errors import InvalidError
from flowjit.core.op import Op, zero
from flowjit.core.pointwise import TypeRules, pointwise
from flowjit.core.registry import Examples, Samples
from flowjit.core.tensor import Number, Tensor
from flowjit.ir.dtypes import FLOATS, NUMBERS, U8
from flowjit.ir.formulas.basic import exp
from flowjit.ir.formulas.exponential import expm1, log1p
from flowjit.ir.formulas.special import scaled_tail
from flowjit.ir.scalar import Expr, apply, maximum, minimum, select

Formula = Callable[[Expr, Expr, Expr], Expr]
_RULES = TypeRules(FLOATS, precise_scalars=True)


def _activation(
    name: str, value: Formula, slope: Formula, second_derivative: Callable[..., Any] | None = None
) -> Callable[..., Tensor]:
    """Makes an activation from scalar formulas, each of which takes `x` and two constants.

    `second_derivative` is written in ops instead, and may be left out if it is zero.
    """
    backward: Any = pointwise(
        name,
        lambda given, x, a, b: given * slope(x, a, b),
        _RULES,
        given=lambda grad, x, a, b: backward.run((), grad, x, a, b),
        x=lambda grad, given, x, a, b: (
            grad * given * (second_derivative(x, a, b) if second_derivative else 0)
        ),
    )
    op = pointwise(name, value, _RULES, x=lambda grad, x, a, b: backward.run((), grad, x, a, b))

    def run(input: Tensor, inplace: bool = False, a: float = 0.0, b: float = 0.0) -> Any:
        require_float("input", input)
        return op.writer.run((), input, input, a, b) if inplace else op.run((), input, a, b)

    def examples(t: Samples) -> list[Tensor]:
        backward.run((), t(37).detach(), t(37).detach(), 0.5, 4.0)
        return [run(t(37) / 3, False, 0.5, 4.0)]

    vars(run)["examples"] = examples
    return run


def _examples(*kernels: Any) -> Examples:
    return lambda _, t: [x for run in kernels for x in run.examples(t)]


def logistic(x: Expr) -> Expr:
    return 1.0 / (1.0 + exp(-x))


def _logistic_slope(x: Tensor) -> Tensor:
    return x.sigmoid() * (-x).sigmoid()


def _softplus_of(x: Expr) -> Expr:
    return maximum(x, 0.0) + log1p(exp(-abs(x)))


_leaky = _activation(
    "leaky_relu", lambda x, a, b: select(x > 0.0, x, x * a), lambda x, a, b: select(x > 0.0, 1.0, a)
)
_elu = _activation(
    "elu",  # Below zero it is `a * expm1(x / b)`.
    lambda x, a, b: select(x > 0.0, x, a * expm1(x / b)),
    lambda x, a, b: select(x > 0.0, 1.0, a / b * exp(x / b)),
    lambda x, a, b: (a / b**2 * (x.clamp(max=0) / b).exp()).where(x < 0, 0),
)
_softplus = _activation(
    "softplus",
    lambda x, a, b: select(x * a > b, x, _softplus_of(x * a) / a),
    lambda x, a, b: select(x * a > b, 1.0, logistic(x * a)),
    lambda x, a, b: (a * _logistic_slope(x * a)).where(x * a < b, 0),
)
_silu = _activation(
    "silu",
    lambda x, a, b: x / (1.0 + exp(-x)),
    lambda x, a, b: logistic(x) * (1.0 + x * (1.0 - logistic(x))),
    lambda x, a, b: _logistic_slope(x) * (2 - x * (x / 2).tanh()),
)
_hardswish = _activation(
    "hardswish",
    lambda x, a, b: x * minimum(maximum(x + 3.0, 0.0), 6.0) / 6.0,
    lambda x, a, b: select(x <= -3.0, 0.0, select(x < 3.0, x / 3.0 + 0.5, 1.0)),
    lambda x, a, b: (x.abs() < 3).to(x.dtype) / 3,
)
_PDF_AT_ZERO = 1 / math.sqrt(2 * math.pi)


def _normal(x: Expr) -> tuple[Expr, Expr]:
    """The standard normal CDF and PDF, from one exponential.

    `ndtr` also corrects for the rounding of x², which matters less than the rounding of x itself.
    """
    bell = exp(-0.5 * x * x)
    tail = 0.5 * scaled_tail(abs(x) * math.sqrt(0.5)) * bell
    return select(x < 0.0, tail, 1.0 - tail), _PDF_AT_ZERO * bell


_gelu = _activation(
    "gelu",
    lambda x, a, b: x * _normal(x)[0],
    lambda x, a, b: _normal(x)[0] + x * _normal(x)[1],
    lambda x, a, b: _PDF_AT_ZERO * (-0.5 * x * x).exp() * (2 - x * x),
)
# `(1 + tanh(u)) / 2` is the logistic function of `2u`, which is cheaper and does not cancel.
_LINEAR, _CUBIC = 4 * _PDF_AT_ZERO, 4 * _PDF_AT_ZERO * 0.044715


def _inner(x: Any) -> Any:
    return x * (_LINEAR + _CUBIC * x * x)


def _inner_slope(x: Any) -> Any:
    return _LINEAR + 3 * _CUBIC * x * x


def _tanh_gelu_slope(x: Expr, a: Expr, b: Expr) -> Expr:
    share = logistic(_inner(x))
    steepness: Expr = _inner_slope(x)
    return share + share * (1.0 - share) * x * steepness


def _tanh_gelu_second(x: Tensor, a: float, b: float) -> Any:
    rest = 6 * _CUBIC * x - (_inner(x) / 2).tanh() * _inner_slope(x) ** 2
    return _logistic_slope(_inner(x)) * (2 * _inner_slope(x) + x * rest)


_tanh_gelu = _activation(
    "gelu", lambda x, a, b: x / (1.0 + exp(-_inner(x))), _tanh_gelu_slope, _tanh_gelu_second
)


def _mish_slope(x: Expr, a: Expr, b: Expr) -> Expr:
    gate = apply("tanh", _softplus_of(x))
    return gate + x * logistic(x) * (1.0 - gate * gate)


def _mish_second(x: Tensor, a: float, b: float) -> Any:
    gate, share = softplus(x).tanh(), x.sigmoid()
    return (1 - gate * gate) * share * (2 + x * (1 - share - 2 * gate * share))


_mish = _activation(
    "mish", lambda x, a, b: x * apply("tanh", _softplus_of(x)), _mish_slope, _mish_second
)


@composite("functional replayed", FLOATS, _examples(_leaky))
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input`, times `negative_slope` where it is negative."""
    return _leaky(input, inplace, negative_slope)


@composite("functional replayed", FLOATS, _examples(_elu))
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input`, or `alpha * expm1(input)` where it is negative."""
    return _elu(input, inplace, alpha, 1.0)


@composite("functional replayed")
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input`, or `alpha * expm1(input / alpha)` where it is negative."""
    if not alpha:
        raise InvalidError("alpha must not be 0")
    return _elu(input, inplace, alpha, alpha)


@composite("functional replayed")
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """The scaled ELU, whose constants preserve a mean of 0 and a variance of 1."""
    return _elu(input, inplace, 1.6732632423543772, 1.0).mul_(1.0507009873554805)


@composite("functional replayed", FLOATS, _examples(_softplus))
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or `input` where the exponent is over `threshold`."""
    return _softplus(input, False, beta, threshold)


@composite("functional replayed")
def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(input))`, computed without underflow."""
    return _softplus(input, False, -1.0, math.inf)


@composite("functional replayed", FLOATS, _examples(_silu))
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    return _silu(input, inplace)


@composite("functional replayed", FLOATS, _examples(_mish))
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
    return _mish(input, inplace)


@composite("functional replayed", FLOATS, _examples(_hardswish))
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
    return _hardswish(input, inplace)


@composite("functional replayed", FLOATS, _examples(_gelu, _tanh_gelu))
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """GELU: `input` times the standard normal CDF, or its "tanh" approximation."""
    require_choice("approximate", approximate, "none", "tanh")
    return _gelu(input) if approximate == "none" else _tanh_gelu(input)


_hardtanh_backward: Op = pointwise(
    "hardtanh",
    lambda given, y, low, high: select((y <= low) | (y >= high), 0.0, given),
    TypeRules(FLOATS),
    given=lambda grad, y, low, high: _hardtanh_backward.run((), grad, y, low, high),
    y=zero,
)
_hardtanh = pointwise(
    "hardtanh",
    lambda x, low, high: minimum(maximum(x, low), high),
    TypeRules(NUMBERS),
    x=lambda grad, result, low, high: _hardtanh_backward.run((), grad, result, low, high),
)


def _hardtanh_examples(f: Any, t: Samples) -> list[Tensor]:
    if t.dtype in FLOATS:
        _hardtanh_backward.run((), t(37).detach(), t(37).detach(), 0.5, 4.5)
    return [f(t(37), 0.5, 4.5)]


@composite("functional replayed", NUMBERS, _hardtanh_examples)
def hardtanh(
    input: Tensor, min_val: Number = -1.0, max_val: Number = 1.0, inplace: bool = False
) -> Any:
    """`clamp`, with no gradient at the limits themselves."""
    if min_val > max_val:
        raise InvalidError(f"min_val {min_val} is greater than max_val {max_val}")
    if min_val < 0 and input.dtype is U8:
        raise InvalidError(f"min_val {min_val} is negative, but input is uint8")
    limits = [arguments.element("hardtanh", x, input.dtype) for x in (min_val, max_val)]
    if inplace:
        return _hardtanh.writer.run((), input, input, *limits)
    return _hardtanh.run((), input, *limits)


@composite("functional replayed")
def relu6(input: Tensor, inplace: bool = False) -> Any:
    """`hardtanh` from 0 to 6."""
    return hardtanh(input, 0, 6, inplace)


@composite("functional replayed")
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`relu6(input + 3) / 6`."""
    result: Tensor = relu6(input + 3) / 6
    return input.copy_(result) if inplace else result


@composite("functional replayed")
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input`, or 0 where it is negative."""
    return input.relu_() if inplace else input.relu()


@composite("functional replayed")
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu`, with one slope or one for each channel."""
    require_same_dtype(input=input, weight=weight)
    if weight.ndim > 1 or weight.numel() not in (1, *input.shape[1:2]):
        raise InvalidError(
            f"weight of shape {list(weight.shape)} does not suit {list(input.shape)}"
        )
    slopes = weight.reshape(()) if weight.numel() == 1 else weight.view(-1, *[1] * (input.ndim - 2))
    return input.where(input > 0, input * slopes)


@composite("functional replayed")
def softsign(input: Tensor) -> Tensor:
    """`input / (1 + abs(input))`."""
    return input / (input.abs() + 1)


@composite("functional replayed")
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The gated linear unit: the first half along `dim`, times the sigmoid of the second half."""
    if not input.ndim or input.shape[axis(input, dim)] % 2:
        raise InvalidError(f"dim {dim} of shape {list(input.shape)} cannot be halved")
    values, gates = input.tensor_split(2, dim)
    return values * gates.sigmoid()
