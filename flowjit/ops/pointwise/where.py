"""`where` and `masked_fill`."""

from __future__ import annotations

from math import inf
from typing import Any, overload

from flowjit.core import arguments, promotion
from flowjit.core.arguments import operand
from flowjit.core.errors import InvalidError
from flowjit.core.modes import active_modes, is_exporting
from flowjit.core.op import Op, like_operands, writing
from flowjit.core.registry import Samples, public
from flowjit.core.tensor import Operand, Tensor
from flowjit.core.vjp import Vjp
from flowjit.ir import build
from flowjit.ir.dtypes import ALL, BOOL, DType, value_range
from flowjit.ir.graph import Graph, Value
from flowjit.ir.scalar import select
from flowjit.ops.value_checks import holds


def check_mask(op: str, name: str, mask: Value | Tensor) -> None:
    if mask.dtype is not BOOL:
        raise RuntimeError(f"{op}: {name} must be a bool tensor, not {mask.dtype.name}")


def _define_where(condition: Value, input: Value, other: Value) -> Value:
    check_mask("where", "condition", condition)
    promotion.common_shape("where", condition.shape, input.shape, other.shape)
    dtype = promotion.common_dtype(input, other)
    return build.map_(select, condition, *(promotion.convert(x, dtype) for x in (input, other)))


_where = Op(
    "where",
    _define_where,
    like_operands,
    exact_out=True,
    vjp=Vjp(
        "mask input other",
        on_complex="as_is",
        input=lambda grad, mask: grad.where(mask, 0),
        other=lambda grad, mask: grad.masked_fill(mask, 0),
    ),
)


def _where_examples(f: Any, t: Samples) -> list[Tensor]:
    choices = (t(37), {"bool": True, "float": 1.5}.get(t.dtype.kind, 3))
    return [f(t(3, 37, dtype=BOOL), input, other) for input in choices for other in choices]


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(
    condition: Tensor, input: Operand, other: Operand, *, out: Tensor | None = None
) -> Tensor: ...
@public("function", ALL, _where_examples)
def where(
    condition: Tensor,
    input: Operand | None = None,
    other: Operand | None = None,
    *,
    out: Tensor | None = None,
) -> Any:
    """`input` where `condition` is true, else `other`. With neither, the true elements' indices.

    >>> x = flow.tensor([-2, 5])
    >>> flow.where(x > 0, x, 0)
    tensor([0, 5])
    """
    arguments.tensor("where", "condition", condition)
    if input is None and other is None and out is None:
        return condition.nonzero(as_tuple=True)
    input, other = operand("where", "input", input), operand("where", "other", other)
    for number, partner in ((input, other), (other, input)):
        is_int = isinstance(number, int) and not isinstance(number, bool)
        if is_int and isinstance(partner, Tensor) and partner.dtype.kind in ("int", "uint"):
            arguments.element("where", number, partner.dtype)
    return _where.into(out, (), condition, input, other)


@public("method", name="where")
def _where_method(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    return where(condition, self, other)


def _define_fill(input: Value, mask: Value, value: Value) -> Value:
    check_mask("masked_fill", "mask", mask)
    promotion.common_shape("masked_fill", input.shape, mask.shape)
    return build.map_(select, mask, promotion.convert(value, input.dtype), input)


def _define_fill_in_place(target: Value, mask: Value, value: Value) -> Graph:
    check_mask("masked_fill_", "mask", mask)
    mask = promotion.broadcast_into("masked_fill_", "mask", mask, target.shape)
    return writing(target, build.update(target, promotion.convert(value, target.dtype), mask))


# The rules select instead of multiplying, so a NaN gradient at a filled element does not spread.
_FILL_VJP = Vjp(
    "input mask value",
    on_complex="as_is",
    input=lambda grad, mask: grad.masked_fill(mask, 0),
    value=lambda grad, mask: grad.where(mask, 0),
)
_fill = Op("masked_fill", _define_fill, vjp=_FILL_VJP)
masked_fill_in_place = Op("masked_fill_", _define_fill_in_place, vjp=_FILL_VJP)


def _check_fits_later(op: str, value: Tensor, dtype: DType) -> None:
    """Makes an exported program check a 0-d tensor as `arguments.element` does."""
    if dtype is BOOL or value.dtype is BOOL:
        return
    if value.is_complex() and not dtype.is_complex:
        holds(value.imag == 0, f"{op}: a complex value cannot be converted to {dtype.name}")
    if value.is_complex() or dtype.is_complex:
        for part in (value.real, value.imag) if value.is_complex() else (value,):
            _check_fits_later(op, part, dtype.real)
        return
    if dtype.is_floating_point:
        size = value.double().abs()
        fits = ~((size > arguments.LARGEST_FINITE[dtype]) & (size < inf))
    else:
        (low, high), is_float = value_range(dtype), value.is_floating_point()
        wide = value.double() if is_float else value.long()
        # The nearest float to the greatest int64 is too great.
        below = wide < 2.0**63 if is_float and dtype.itemsize == 8 else wide <= high
        fits = below & (wide >= (low if low or is_float else -high))
    holds(fits, f"{op}: value cannot be converted to {dtype.name} without overflow")


def fill_value(op: str, value: object, dtype: DType) -> Operand:
    """Checks that `value` is a number that `dtype` can hold, or a 0-d tensor of one."""
    if not isinstance(value, Tensor):
        return arguments.element(op, value, dtype)
    if value.ndim:
        raise InvalidError(f"{op}: value must be a number or 0-d, not {arguments.describe(value)}")
    if value.dtype is not dtype and active_modes and is_exporting():
        _check_fits_later(op, value, dtype)
    elif value.dtype is not dtype:
        arguments.element(op, value, dtype)
    return value


def _fill_examples(f: Any, t: Samples) -> list[Tensor]:
    return [f(t(3, 37), t(37, dtype=BOOL), value) for value in (1, t())]


@public("function method", ALL, _fill_examples)
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """A copy of `input` with `value` where `mask` is true. The two tensors broadcast together."""
    dtype = arguments.tensor("masked_fill", "input", input).dtype
    arguments.tensor("masked_fill", "mask", mask)
    return _fill.run((), input, mask, fill_value("masked_fill", value, dtype))


@public("function method", ALL, _fill_examples)
def masked_fill_(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """Writes `value` to `input` where `mask` is true. `mask` broadcasts to the shape of `input`.

    >>> x = flow.tensor([1.0, float("nan"), 3.0])
    >>> x.masked_fill_(x.isnan(), 0)
    tensor([1., 0., 3.])
    """
    if not isinstance(input, Tensor) or not isinstance(mask, Tensor):
        arguments.tensor("masked_fill_", "input", input)
        arguments.tensor("masked_fill_", "mask", mask)
    value = fill_value("masked_fill_", value, input._layout.dtype)
    return masked_fill_in_place.run((), input, mask, value)
