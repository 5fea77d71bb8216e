"""`clamp` and `nan_to_num`."""

from __future__ import annotations

from itertools import product
from typing import Any

from flowjit.core import arguments, promotion
from flowjit.core.composite import composite
from flowjit.core.op import Op
from flowjit.core.pointwise import TypeRules, pointwise
from flowjit.core.registry import Samples
from flowjit.core.tensor import Operand, Tensor
from flowjit.ir.dtypes import ALL, BOOL, FLOATS
from flowjit.ir.formulas.basic import is_nan
from flowjit.ir.scalar import Expr, eq, maximum, minimum, select
from flowjit.ops.pointwise.complex_parts import from_parts

_clamp_min = pointwise(
    "clamp",
    lambda x, low: maximum(x, low),
    TypeRules(),
    x=lambda grad, x, low: grad.where(x >= low, 0),
    low=lambda grad, x, low: grad.where(x < low, 0),
)
_clamp_max = pointwise(
    "clamp",
    lambda x, high: minimum(x, high),
    TypeRules(),
    x=lambda grad, x, high: grad.where(x <= high, 0),
    high=lambda grad, x, high: grad.where(x > high, 0),
)
clamp_between = pointwise(
    "clamp",
    lambda x, low, high: minimum(maximum(x, low), high),
    TypeRules(),
    x=lambda grad, x, low, high: grad.where((x >= low) & (x <= high), 0),
    low=lambda grad, x, low, high: grad.where((x < low) & (low <= high), 0),
    high=lambda grad, x, low, high: grad.where((x > high) | (high < low), 0),
)


def _choose_op(
    input: Tensor, low: Operand | None, high: Operand | None
) -> tuple[Op, list[Operand]]:
    limits = [x for x in (low, high) if x is not None]
    if not limits:
        raise RuntimeError("at least one of min and max must not be None")
    if input._layout.dtype.kind != "float":
        for name, limit in (("min", low), ("max", high)):
            if limit is not None and arguments.number_type(limit) is int:
                arguments.element("clamp", limit, promotion.result_type(input, limit), name)
    return _clamp_max if low is None else _clamp_min if high is None else clamp_between, limits


def _examples(f: Any, t: Samples) -> list[Tensor]:
    limits = [None, True if t.dtype is BOOL else 2, t(37)]
    return [f(t(37), low, high) for low, high in list(product(limits, limits))[1:]]


@composite("function method out", ALL, _examples, aliases="clip")
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Clamps each element to the range from `min` to `max`, in that order. NaN propagates."""
    op, limits = _choose_op(input, min, max)
    return op.run((), input, *limits)


@composite("method", aliases="clip_")
def clamp_(self: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    op, limits = _choose_op(self, min, max)
    return op.writer.run((), self, self, *limits)


@composite("function method out")
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """`clamp` with a lower limit."""
    return clamp(input, min)


@composite("function method out")
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """`clamp` with an upper limit."""
    return clamp(input, None, max)


@composite("method")
def clamp_min_(self: Tensor, min: Operand) -> Tensor:
    return clamp_(self, min)


@composite("method")
def clamp_max_(self: Tensor, max: Operand) -> Tensor:
    return clamp_(self, None, max)


def _replaced(x: Expr, nan: Expr, high: Expr, low: Expr) -> Expr:
    infinity = float("inf")
    return select(is_nan(x), nan, select(eq(x, infinity), high, select(eq(x, -infinity), low, x)))


_nan_to_num = pointwise("nan_to_num", _replaced, TypeRules(), x=lambda grad, x: grad * x.isfinite())


@composite("function method in_place out", FLOATS, lambda f, t: [f(t(37))])
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replaces NaN and the infinities: by default with 0 and the most extreme finite numbers."""
    if input.is_complex():
        return from_parts(*(nan_to_num(x, nan, posinf, neginf) for x in (input.real, input.imag)))
    if not input.is_floating_point():
        return input
    largest = arguments.LARGEST_FINITE[input.dtype]
    pairs = (nan, 0.0), (posinf, largest), (neginf, -largest)
    return _nan_to_num.run((), input, *(default if x is None else x for x, default in pairs))
