"""`lerp`, `addcmul` and `addcdiv`: the ops of three tensors that optimisers use."""

from __future__ import annotations

from typing import Any

from flowjit.core import arguments, promotion
from flowjit.core.composite import composite, require_same_dtype
from flowjit.core.pointwise import TypeRules, pointwise
from flowjit.core.registry import Samples
from flowjit.core.tensor import AnyNumber, Operand, Tensor
from flowjit.core.vjp import same
from flowjit.ir.dtypes import C128, F64, FLOATS, NUMBERS
from flowjit.ir.formulas.complex_math import modulus
from flowjit.ir.scalar import Expr, select


def interpolated(start: Expr, end: Expr, weight: Expr) -> Expr:
    """Interpolates from the nearer end, so that both ends are exact."""
    gap = end - start
    size = modulus(weight) if weight.dtype.is_complex else abs(weight)
    return select(size < 0.5, start + weight * gap, end - gap * (1.0 - weight))


_lerp = pointwise(
    "lerp",
    interpolated,
    TypeRules(FLOATS, precise_scalars=True, on_complex="conjugated"),
    start=lambda grad, weight: grad * (1 - weight),
    end=lambda grad, weight: grad * weight,
    weight=lambda grad, start, end: grad * (end - start),
)


def _check_lerp(input: Tensor, end: Tensor, weight: Operand) -> None:
    require_same_dtype(input=input, end=end)
    if not input.is_complex() and promotion.result_type(input, weight).is_complex:
        raise RuntimeError(f"weight must not be complex for {input.dtype.name} operands")
    if isinstance(weight, Tensor) and weight.ndim:
        require_same_dtype(input=input, weight=weight)


@composite(
    "function method out",
    FLOATS,
    lambda f, t: [f(t(37), t(37), weight) for weight in (0.25, t(37))],
)
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`input + weight * (end - input)`."""
    _check_lerp(input, end, weight)
    return _lerp.run((), input, end, weight)


@composite("method")
def lerp_(self: Tensor, end: Tensor, weight: Operand) -> Tensor:
    _check_lerp(self, end, weight)
    return _lerp.writer.run((), self, self, end, weight)


_addcmul = pointwise(
    "addcmul",
    lambda x, a, b, value: x + value * a * b,
    TypeRules(NUMBERS, precise_scalars=True, on_complex="conjugated"),
    x=same,
    a=lambda grad, b, value: grad * (b * value),
    b=lambda grad, a, value: grad * (a * value),
)
_addcdiv = pointwise(
    "addcdiv",
    lambda x, a, b, value: x + value * a / b,
    TypeRules(FLOATS, precise_scalars=True, on_complex="conjugated"),
    x=same,
    a=lambda grad, b, value: grad * (value / b),
    b=lambda grad, a, b, value: grad * (-value * a / (b * b)),
)


def _operands(op: str, value: AnyNumber, *tensors: Tensor) -> tuple[Operand, ...]:
    if any(x.is_complex() for x in tensors):
        return *tensors, arguments.element(op, value, C128)
    if any(x.is_floating_point() for x in tensors[op == "addcdiv" :]):
        return *tensors, arguments.element(op, value, F64)
    if op == "addcdiv":
        raise RuntimeError("tensor1 or tensor2 must be a floating-point tensor")
    return *tensors, arguments.element(op, value, promotion.result_type(*tensors, 1))


def _examples(f: Any, t: Samples) -> list[Tensor]:
    return [f(t(37), t(37), t(37), value=2)]


@composite("function method out", NUMBERS, _examples)
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: AnyNumber = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    return _addcmul.run((), *_operands("addcmul", value, input, tensor1, tensor2))


@composite("function method out", FLOATS, _examples)
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: AnyNumber = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    return _addcdiv.run((), *_operands("addcdiv", value, input, tensor1, tensor2))


@composite("method")
def addcmul_(self: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: AnyNumber = 1) -> Tensor:
    return _addcmul.writer.run((), self, *_operands("addcmul", value, self, tensor1, tensor2))


@composite("method")
def addcdiv_(self: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: AnyNumber = 1) -> Tensor:
    return _addcdiv.writer.run((), self, *_operands("addcdiv", value, self, tensor1, tensor2))
