"""`add`, `sub`, `mul`, `div`, `remainder`, `pow`, `neg`, `abs` and their operators."""

from __future__ import annotations

import builtins
from dataclasses import replace
from typing import Any

from flowjit.core import arguments, promotion
from flowjit.core.arguments import operand
from flowjit.core.composite import composite
from flowjit.core.errors import OP_ERRORS, set_op_name
from flowjit.core.host import from_data
from flowjit.core.modes import varies
from flowjit.core.op import Op, zero
from flowjit.core.pointwise import (
    HOLOMORPHIC,
    Binary,
    I,
    TypeRules,
    binary,
    binary_examples,
    operands,
    pointwise,
    unary,
)
from flowjit.core.registry import Samples, public
from flowjit.core.tensor import Number, Operand, Tensor
from flowjit.core.vjp import same
from flowjit.ir import scalar
from flowjit.ir.dtypes import ALL, BOOL, NUMBERS
from flowjit.ir.formulas import complex_math
from flowjit.ir.graph import Scalar, Value
from flowjit.ir.scalar import Expr, apply, cast, const, eq, ne, select


def _refuse_bool(op: str, *given: Value) -> None:
    if any(x.dtype is BOOL for x in given):
        raise RuntimeError(f"{op}: `-` is not defined for bool; use `~`, `^` or logical_not()")


def _times(x: Expr, y: Expr) -> Expr:
    return x & y if x.dtype is BOOL else x * y


def _check_alpha(op: str, x: Value, y: Value, alpha: Value) -> None:
    dtype = promotion.common_dtype(x, y)
    if op == "sub":
        _refuse_bool(op, x, y)
    if not promotion.can_cast(alpha.dtype, dtype) or (alpha.dtype is BOOL and dtype is not BOOL):
        raise RuntimeError(f"{op}: alpha must not be {alpha.dtype.kind} for {dtype.name} operands")


_SUBTRACTION = TypeRules(NUMBERS, validate=_refuse_bool, on_complex="as_is")
plain_add = binary(
    TypeRules(on_complex="as_is"),
    "",
    name="add",
    operators="__add__ __radd__ __iadd__",
    old=same,
    new=same,
)(scalar.accumulate)
plain_sub = binary(
    _SUBTRACTION,
    "",
    name="sub",
    operators="__sub__ __rsub__ __isub__",
    x=same,
    y=lambda grad: -grad,
)(lambda x, y: x - y)
_SCALED = TypeRules(validate=_check_alpha, on_complex="conjugated")
_add_scaled = pointwise(
    "add",
    lambda x, y, alpha: scalar.accumulate(x, _times(alpha, y)),
    _SCALED,
    x=same,
    y=lambda grad, alpha: grad * alpha,
)
_sub_scaled = pointwise(
    "sub", lambda x, y, alpha: x - alpha * y, _SCALED, x=same, y=lambda grad, alpha: grad * -alpha
)


def _scaled_operands(op: Op, input: Any, other: Any, alpha: Any) -> tuple[Operand, ...]:
    left, right = operands(op.name, input, other)
    factor = arguments.scalar(op.name, "alpha", alpha)
    dtype = promotion.result_type(left, right)
    if not isinstance(left, Tensor):
        left = from_data(op.name, left).to(dtype)
    if dtype is BOOL and arguments.number_type(factor) is int:
        return left, right, bool(factor)
    arguments.element(op.name, factor, dtype, "alpha")
    return left, right, factor


def _sum_examples(f: Any, t: Samples) -> list[Tensor]:
    number = True if t.dtype is BOOL else 3
    scaled = [f(t(37), other, alpha=number) for other in (t(37), number)]
    return scaled + binary_examples(f, t, TypeRules())


@public("function method", ALL, _sum_examples)
def add(input: Operand, other: Operand, *, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    """`input + alpha * other`."""
    if type(alpha) is int and alpha == 1:
        return plain_add(input, other, out=out)
    return _add_scaled.into(out, (), *_scaled_operands(_add_scaled, input, other, alpha))


@public("function method", NUMBERS, _sum_examples, aliases="subtract")
def sub(input: Operand, other: Operand, *, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    """`input - alpha * other`."""
    if type(alpha) is int and alpha == 1:
        return plain_sub(input, other, out=out)
    return _sub_scaled.into(out, (), *_scaled_operands(_sub_scaled, input, other, alpha))


@composite("function out")
def rsub(input: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
    """`other - alpha * input`."""
    return sub(other, input, alpha=alpha)


@public("method")
def add_(self: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
    if type(alpha) is int and alpha == 1:
        return plain_add.in_place(self, other)
    return _add_scaled.writer.run((), self, *_scaled_operands(_add_scaled, self, other, alpha))


@public("method", aliases="subtract_")
def sub_(self: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
    if type(alpha) is int and alpha == 1:
        return plain_sub.in_place(self, other)
    return _sub_scaled.writer.run((), self, *_scaled_operands(_sub_scaled, self, other, alpha))


@binary(
    TypeRules(precise_scalars=True, on_complex="conjugated"),
    aliases="multiply multiply_",
    operators="__mul__ __rmul__ __imul__",
    x=lambda grad, y: grad * y,
    y=lambda grad, x: grad * x,
)
def mul(x: Expr, y: Expr) -> Expr:
    """`input * other`."""
    return _times(x, y)


@binary(
    TypeRules(floating=True, precise_scalars=True, on_complex="conjugated"),
    operators="__truediv__ __rtruediv__ __itruediv__",
    x=lambda grad, y: grad / y,
    y=lambda grad, x, y: -grad * (x / y / y),
)
def true_divide(x: Expr, y: Expr) -> Expr:
    """`input / other`. Integers are promoted to the default floating-point dtype."""
    return x / y


def _integer_division(op: str, x: Expr, y: Expr) -> Expr:
    """`quot` or `rem`. It avoids dividing by 0 and -1, on which processors can trap."""
    if not x.dtype.is_signed:
        return apply(op, x, scalar.maximum(y, 1))
    result = apply(op, x, select(eq(y, 0) | eq(y, -1), 1, y))
    return select(eq(y, -1), -x, result) if op == "quot" else result


def _truncated_remainder(x: Expr, y: Expr) -> Expr:
    return apply("rem", x, y) if x.dtype.is_floating_point else _integer_division("rem", x, y)


def _rounded_up(rest: Expr, y: Expr) -> Expr:
    """Whether truncation rounded the quotient up, which it does if it is negative and inexact."""
    return ne(rest, 0) & ((rest < 0) ^ (y < 0))


_DIVISION = TypeRules(NUMBERS, divides=True)


@binary(
    replace(_DIVISION, precise_scalars=True),
    operators="__floordiv__ __rfloordiv__ __ifloordiv__",
    x=zero,
    y=zero,
)
def floor_divide(x: Expr, y: Expr) -> Expr:
    """`input // other`, rounded down."""
    rest = _truncated_remainder(x, y)
    step = cast(_rounded_up(rest, y), x.dtype)
    if not x.dtype.is_floating_point:
        return _integer_division("quot", x, y) - step
    # `x / y` could round up to the next integer. This quotient is almost an integer already.
    nearly = (x - rest) / y - step
    floor = apply("floor", nearly)
    nearest = select(nearly - floor > 0.5, floor + 1.0, floor)
    signed = select(eq(nearly, 0.0), apply("copysign", const(x.dtype, 0), x / y), nearest)
    return select(eq(y, 0.0), x / y, signed)


@binary(replace(_DIVISION, precise_scalars=True), "", name="div", x=zero, y=zero)
def _truncate_divide(x: Expr, y: Expr) -> Expr:
    return apply("trunc", x / y) if x.dtype.is_floating_point else _integer_division("quot", x, y)


def _division(rounding_mode: str | None) -> Binary:
    if rounding_mode not in (None, "floor", "trunc"):
        raise RuntimeError(
            f"div: rounding_mode must be None, 'floor' or 'trunc', not {rounding_mode!r}"
        )
    return {None: true_divide, "floor": floor_divide, "trunc": _truncate_divide}[rounding_mode]


def _division_examples(f: Any, t: Samples) -> list[Tensor]:
    modes = [None] if t.dtype is BOOL else [None, "floor", "trunc"]
    rules = TypeRules(precise_scalars=True)
    return [x for mode in modes for x in binary_examples(_division(mode), t, rules)]


@public("function method", ALL, _division_examples, aliases="divide")
def div(
    input: Operand, other: Operand, *, rounding_mode: str | None = None, out: Tensor | None = None
) -> Tensor:
    """`input / other`, exact or rounded by "floor" or "trunc"."""
    try:
        return _division(rounding_mode)(input, other, out=out)
    except OP_ERRORS as error:
        set_op_name(error, "div")
        raise


@public("method", aliases="divide_")
def div_(self: Tensor, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    try:
        return _division(rounding_mode).in_place(self, other)
    except OP_ERRORS as error:
        set_op_name(error, "div_")
        raise


@binary(
    _DIVISION, operators="__mod__ __rmod__ __imod__", x=same, y=lambda grad, x, y: -grad * (x // y)
)
def remainder(x: Expr, y: Expr) -> Expr:
    """`input % other`, with the sign of `other`."""
    rest = _truncated_remainder(x, y)
    return select(_rounded_up(rest, y), rest + y, rest)


@binary(
    replace(_DIVISION, numbers="other"), x=same, y=lambda grad, x, y: -grad * _truncate_divide(x, y)
)
def fmod(x: Expr, y: Expr) -> Expr:
    """The remainder with the sign of `input`."""
    return _truncated_remainder(x, y)


@unary(
    TypeRules(NUMBERS, exact_out=True, validate=_refuse_bool, on_complex="as_is"),
    aliases="negative negative_ __neg__",
    x=lambda grad: -grad,
)
def neg(x: Expr) -> Expr:
    """`-input`."""
    return -x


@unary(
    TypeRules(NUMBERS, exact_out=True, on_complex="as_is"),
    aliases="absolute absolute_ __abs__",
    x=lambda grad, x: grad * sgn(x) if x.is_complex() else grad * x.sign(),
)
def abs(x: Expr) -> Expr:
    """The absolute value."""
    return complex_math.modulus(x) if x.dtype.is_complex else builtins.abs(x)


@unary(TypeRules(exact_out=True), x=zero)
def sign(x: Expr) -> Expr:
    """The sign of each element: -1, 0 or 1. NaN gives 0."""
    return x if x.dtype is BOOL else cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


def _direction_gradient(grad: Tensor, z: Tensor, result: Tensor) -> Tensor:
    across: Tensor = result * (grad * result.conj()).imag * I
    return (across / z.abs().masked_fill(z == 0, 1)).masked_fill(z == 0, 0)


def _unit(z: Expr) -> Expr:
    size = complex_math.modulus(z)
    return select(eq(z, 0.0), 0.0, scalar.complex_(scalar.real(z) / size, scalar.imag(z) / size))


_direction = pointwise("sgn", _unit, TypeRules(on_complex="as_is"), z=_direction_gradient)


@composite("function method in_place")
def sgn(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`sign`, or for a complex number, that number over its absolute value. 0 gives 0."""
    return _direction.into(out, (), input) if input.is_complex() else sign(input, out=out)


@unary(HOLOMORPHIC, x=lambda grad, result: -grad * (result * result))
def reciprocal(x: Expr) -> Expr:
    """`1 / input`."""
    return 1.0 / x


def _refuse_bool_exponents(op: str, base: Value, exponent: Value) -> None:
    if base.dtype is BOOL and exponent.dtype is BOOL and not isinstance(exponent, Scalar):
        raise NotImplementedError(
            f"{op}: not defined for a bool base and a tensor of bool exponents"
        )


def _base_gradient(grad: Tensor, x: Tensor, y: Operand) -> Tensor:
    if isinstance(y, Tensor):
        return (grad * (y * x ** (y.to(grad.dtype) - 1))).masked_fill(y == 0, 0)
    return grad * (y * (x if y == 2 else x ** (y - 1))) if y else zero(grad)


def _exponent_gradient(grad: Tensor, x: Operand, y: Tensor, result: Tensor) -> Tensor:
    base = x.to(grad.dtype) if isinstance(x, Tensor) else from_data("pow", float(x), grad.dtype)
    is_flat = (y.real >= 0) & y.isreal() if y.is_complex() else y >= 0
    return grad * (result * base.log()).masked_fill((base == 0) & is_flat, 0)


_POWER = TypeRules(validate=_refuse_bool_exponents, on_complex="conjugated")


@binary(_POWER, "", name="pow", x=_base_gradient, y=_exponent_gradient)
def general_pow(x: Expr, y: Expr) -> Expr:
    if x.dtype is BOOL:
        return x | ~y
    if x.dtype.kind != "int":
        return apply("pow", x, y)
    # Only 1 and -1 have a reciprocal that does not truncate to 0.
    power = apply("pow", x, select(y < 0, y & 1, y))
    return select((y < 0) & ne(builtins.abs(x), 1), 0, power)


def _fixed_power(body: Any) -> Binary:
    """`pow` for one exponent. That is still an operand, because it takes part in promotion."""
    return binary(TypeRules(on_complex="conjugated"), "", name="pow", x=_base_gradient)(
        lambda x, y: body(x)
    )


_FIXED_POWERS: dict[Number, Binary] = {
    2: _fixed_power(lambda x: x * x),
    3: _fixed_power(lambda x: x * x * x),
    0.5: _fixed_power(lambda x: apply("sqrt", x)),
    -0.5: _fixed_power(lambda x: 1.0 / apply("sqrt", x)),
    -1: _fixed_power(lambda x: 1.0 / x),
    -2: _fixed_power(lambda x: 1.0 / (x * x)),
}


def _power(input: Operand, exponent: Operand) -> Binary:
    if isinstance(exponent, Tensor | complex) or not isinstance(input, Tensor):
        return general_pow
    is_int = type(exponent) is int or arguments.number_type(exponent) is int
    if is_int and exponent < 0 and not input.dtype.is_differentiable:
        raise RuntimeError(f"pow: integers cannot be raised to the negative power {exponent}")
    if is_int and input.dtype.kind in ("int", "uint"):
        arguments.element("pow", exponent, input.dtype, "exponent")
    return general_pow if varies(exponent) else _FIXED_POWERS.get(exponent, general_pow)


def _power_examples(f: Any, t: Samples) -> list[Tensor]:
    if t.dtype is BOOL:
        return [f(t(37), True)]
    fixed = _FIXED_POWERS if t.dtype.is_floating_point else (2, 3)
    return [f(t(37), exponent) for exponent in fixed] + binary_examples(f, t, TypeRules())


@public("function method replayed", ALL, _power_examples, operators="__pow__ __rpow__")
def pow(input: Operand, exponent: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input ** exponent`."""
    input, exponent = operands("pow", input, exponent)
    return _power(input, exponent)(input, exponent, out=out)


@public("method", aliases="__ipow__")
def pow_(self: Tensor, exponent: Operand) -> Tensor:
    exponent = operand("pow_", "exponent", exponent)
    return _power(self, exponent).in_place(self, exponent)


@composite("function method", ALL, lambda f, t: [f(t(37))])
def square(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`input ** 2`."""
    return _FIXED_POWERS[2](input, 2, out=out)


@composite("method")
def square_(self: Tensor) -> Tensor:
    return _FIXED_POWERS[2].in_place(self, 2)


@composite("function method", aliases="__pos__")
def positive(input: Tensor) -> Tensor:
    """`+input`."""
    if input._layout.dtype is BOOL:
        raise RuntimeError("`+` is not defined for bool")
    return input
