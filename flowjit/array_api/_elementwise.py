"""The elementwise functions. Most are the op of the same name, after the standard's promotion."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import flowjit as flow
from flowjit.array_api._dtypes import as_floating, common_dtype, floating, is_integral, promoted
from flowjit.array_api._sorting import nonzero
from flowjit.core.composite import checked
from flowjit.core.tensor import Operand, Tensor

__all__ = [
    *("abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and"),
    *("bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor"),
    *("ceil", "clip", "conj", "copysign", "cos", "cosh", "divide", "equal", "exp", "expm1"),
    *("floor", "floor_divide", "greater", "greater_equal", "hypot", "imag", "isfinite", "isinf"),
    *("isnan", "less", "less_equal", "log", "log10", "log1p", "log2", "logaddexp", "logical_and"),
    *("logical_not", "logical_or", "logical_xor", "maximum", "minimum", "multiply", "negative"),
    *("nextafter", "not_equal", "positive", "pow", "real", "reciprocal", "remainder", "round"),
    *("sign", "signbit", "sin", "sinh", "sqrt", "square", "subtract", "tan", "tanh", "trunc"),
    *("where",),
]


class _Unary(Protocol):
    def __call__(self, x: Tensor, /) -> Tensor: ...


class _Binary(Protocol):
    def __call__(self, x1: Tensor | complex, x2: Tensor | complex, /) -> Tensor: ...


def _named(function: Any, name: str, op: str) -> Any:
    function.__doc__ = f"As `flowjit.{op}`."
    return checked(function, name)


def _unary(name: str, op: str = "", floats: bool = False) -> _Unary:
    """`op` names the op if its name differs. With `floats`, integers become float64 first."""
    run: Callable[..., Tensor] = getattr(flow, op or name)

    def function(x: Tensor, /) -> Tensor:
        return run(as_floating(x) if floats else x)

    return _named(function, name, op or name)  # type: ignore[no-any-return]


def _binary(name: str, op: str = "", floats: bool = False) -> _Binary:
    run: Callable[..., Tensor] = getattr(flow, op or name)

    def function(x1: Operand, x2: Operand, /) -> Tensor:
        dtype = common_dtype(x1, x2)
        return run(*promoted(x1, x2, dtype=floating(dtype) if floats else dtype))

    return _named(function, name, op or name)  # type: ignore[no-any-return]


abs = _unary("abs")
acos = _unary("acos", floats=True)
acosh = _unary("acosh", floats=True)
asin = _unary("asin", floats=True)
asinh = _unary("asinh", floats=True)
atan = _unary("atan", floats=True)
atanh = _unary("atanh", floats=True)
bitwise_invert = _unary("bitwise_invert", "bitwise_not")
ceil = _unary("ceil")
cos = _unary("cos", floats=True)
cosh = _unary("cosh", floats=True)
exp = _unary("exp", floats=True)
expm1 = _unary("expm1", floats=True)
floor = _unary("floor")
imag = _unary("imag")
isfinite = _unary("isfinite")
isinf = _unary("isinf")
isnan = _unary("isnan")
log = _unary("log", floats=True)
log10 = _unary("log10", floats=True)
log1p = _unary("log1p", floats=True)
log2 = _unary("log2", floats=True)
logical_not = _unary("logical_not")
negative = _unary("negative")
real = _unary("real")
reciprocal = _unary("reciprocal", floats=True)
signbit = _unary("signbit")
sin = _unary("sin", floats=True)
sinh = _unary("sinh", floats=True)
sqrt = _unary("sqrt", floats=True)
square = _unary("square")
tan = _unary("tan", floats=True)
tanh = _unary("tanh", floats=True)
trunc = _unary("trunc")

add = _binary("add")
atan2 = _binary("atan2", floats=True)
bitwise_and = _binary("bitwise_and")
bitwise_left_shift = _binary("bitwise_left_shift")
bitwise_or = _binary("bitwise_or")
bitwise_right_shift = _binary("bitwise_right_shift")
bitwise_xor = _binary("bitwise_xor")
copysign = _binary("copysign", floats=True)
divide = _binary("divide", floats=True)
equal = _binary("equal", "eq")
floor_divide = _binary("floor_divide")
greater = _binary("greater")
greater_equal = _binary("greater_equal")
hypot = _binary("hypot", floats=True)
less = _binary("less")
less_equal = _binary("less_equal")
logaddexp = _binary("logaddexp", floats=True)
logical_and = _binary("logical_and")
logical_or = _binary("logical_or")
logical_xor = _binary("logical_xor")
maximum = _binary("maximum")
minimum = _binary("minimum")
multiply = _binary("multiply")
nextafter = _binary("nextafter", floats=True)
not_equal = _binary("not_equal")
pow = _binary("pow")
subtract = _binary("subtract")


@checked
def conj(x: Tensor, /) -> Tensor:
    """The complex conjugate, or a copy of a real array."""
    return x.conj() if x.is_complex() else x.clone()


@checked
def positive(x: Tensor, /) -> Tensor:
    """A copy of `x`."""
    return x.positive().clone()


@checked
def remainder(x1: Operand, x2: Operand, /) -> Tensor:
    """The remainder of `floor_divide`. It has the sign of `x2`, even if it is zero."""
    a, b = promoted(x1, x2)
    rest = a % b
    # `copysign` would have no gradient at zero.
    return flow.where(b < 0, -(0.0 - rest), rest + 0.0) if rest.is_floating_point() else rest


@checked
def round(x: Tensor, /) -> Tensor:
    """Rounds to the nearest integer, and a tie to the even one. Complex parts round separately."""
    return flow.complex(x.real.round(), x.imag.round()) if x.is_complex() else x.round()


@checked
def sign(x: Tensor, /) -> Tensor:
    """`x / abs(x)`, or 0 for 0. The sign of NaN is NaN."""
    return x.where(x.isnan(), x.sign()) if x.is_floating_point() else x.sgn()


@checked
def clip(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`x` limited to the range from `min` to `max`, in the dtype of `x`."""
    result = x
    for name, bound, limit in (("min", min, maximum), ("max", max, minimum)):
        if bound is None:
            continue
        if not flow.can_cast(wide := common_dtype(x, bound), x.dtype):
            raise TypeError(f"{name} would make x {wide.name}, but it is {x.dtype.name}")
        if not _is_beyond(x, name, bound):
            result = limit(result, bound)
    return result.to(x.dtype, copy=result is x)


def _is_beyond(x: Tensor, name: str, bound: Operand) -> bool:
    """Whether it is an int that limits nothing, since `x` could not hold it."""
    if type(bound) is not int or not is_integral(x.dtype):
        return False
    limits = flow.iinfo(x.dtype)
    return bound < limits.min if name == "min" else bound > limits.max


@checked
def where(condition: Tensor, x1: Operand | None = None, x2: Operand | None = None, /) -> Any:
    """`x1` where `condition` is true, and `x2` elsewhere. With neither, it is `nonzero`."""
    if x1 is None and x2 is None:  # The standard lacks this form, but `roc_curve` uses it.
        return nonzero(condition)
    if x1 is None or x2 is None:
        raise TypeError("give both x1 and x2, or neither")
    if not isinstance(x1, Tensor) and not isinstance(x2, Tensor):
        x1 = condition.new_full((), x1, dtype=common_dtype(x1, x2))
    return flow.where(condition.bool(), *promoted(x1, x2))
