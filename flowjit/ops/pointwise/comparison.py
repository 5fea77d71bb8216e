"""Comparisons, `minimum` and `maximum`, and `isnan`, `isinf` and `isfinite`."""

from math import inf
from typing import Any

from flowjit.core.pointwise import Binary, TypeRules, binary, unary
from flowjit.core.tensor import Tensor
from flowjit.ir import scalar
from flowjit.ir.dtypes import BOOL
from flowjit.ir.formulas.basic import is_infinite, is_nan
from flowjit.ir.scalar import Expr, const, select

_COMPARISON = TypeRules(numbers="other")
_EQUALITY = TypeRules(numbers="other", on_complex="as_is")
_CLASSIFICATION = TypeRules(on_complex="as_is")


@binary(_EQUALITY, operators="__eq__")
def eq(x: Expr, y: Expr) -> Expr:
    """`input == other`."""
    return scalar.eq(x, y)


@binary(_EQUALITY, aliases="not_equal", operators="__ne__")
def ne(x: Expr, y: Expr) -> Expr:
    """`input != other`."""
    return scalar.ne(x, y)


@binary(_COMPARISON, aliases="less", operators="__lt__")
def lt(x: Expr, y: Expr) -> Expr:
    """`input < other`."""
    return x < y


@binary(_COMPARISON, aliases="less_equal", operators="__le__")
def le(x: Expr, y: Expr) -> Expr:
    """`input <= other`."""
    return x <= y


@binary(_COMPARISON, aliases="greater", operators="__gt__")
def gt(x: Expr, y: Expr) -> Expr:
    """`input > other`."""
    return x > y


@binary(_COMPARISON, aliases="greater_equal", operators="__ge__")
def ge(x: Expr, y: Expr) -> Expr:
    """`input >= other`."""
    return x >= y


def _split_at_ties(loses: Binary) -> dict[str, Any]:
    """Equal operands get half the gradient each."""

    def rule(grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return (grad / 2).where(x == y, grad).masked_fill(loses(x, y), 0)

    return {"x": rule, "y": lambda grad, x, y: rule(grad, y, x)}


@binary(TypeRules(numbers="neither"), "function method", **_split_at_ties(gt))
def minimum(x: Expr, y: Expr) -> Expr:
    """The elementwise minimum. NaN propagates."""
    return scalar.minimum(x, y)


@binary(TypeRules(numbers="neither"), "function method", **_split_at_ties(lt))
def maximum(x: Expr, y: Expr) -> Expr:
    """The elementwise maximum. NaN propagates."""
    return scalar.maximum(x, y)


def _first_at_ties(wins: Binary) -> dict[str, Any]:
    """The rules for `fmin` or `fmax`. The operand that was chosen gets all of the gradient."""
    return {
        "x": lambda grad, x, y: grad.where(wins(x, y) | y.isnan(), 0),
        "y": lambda grad, x, y: grad.masked_fill(wins(x, y) | y.isnan(), 0),
    }


@binary(TypeRules(numbers="neither"), "function method", **_first_at_ties(ge))
def fmax(x: Expr, y: Expr) -> Expr:
    """The elementwise maximum. If just one operand is NaN, the result is the other."""
    return select((x >= y) | is_nan(y), x, y)


@binary(TypeRules(numbers="neither"), "function method", **_first_at_ties(le))
def fmin(x: Expr, y: Expr) -> Expr:
    """The elementwise minimum. If just one operand is NaN, the result is the other."""
    return select((x <= y) | is_nan(y), x, y)


@unary(_CLASSIFICATION, "function method")
def isnan(x: Expr) -> Expr:
    """Whether each element is NaN.

    >>> flow.isnan(flow.tensor([1.0, float("nan")]))
    tensor([False,  True])
    """
    return scalar.ne(x, x) if x.dtype.is_differentiable else const(BOOL, False)


@unary(_CLASSIFICATION, "function method")
def isinf(x: Expr) -> Expr:
    """Whether each element is infinite, of either sign."""
    if x.dtype.is_complex:
        return is_infinite(scalar.real(x)) | is_infinite(scalar.imag(x))
    return scalar.eq(abs(x), inf) if x.dtype.is_floating_point else const(BOOL, False)


@unary(_CLASSIFICATION, "function method")
def isfinite(x: Expr) -> Expr:
    """Whether each element is neither infinite nor NaN."""
    if x.dtype.is_complex:
        return (abs(scalar.real(x)) < inf) & (abs(scalar.imag(x)) < inf)
    return abs(x) < inf if x.dtype.is_floating_point else const(BOOL, True)


@unary(TypeRules(exact_out=True), "function method out")
def isposinf(x: Expr) -> Expr:
    """Whether each element is positive infinity."""
    return scalar.eq(x, inf) if x.dtype.is_floating_point else const(BOOL, False)


@unary(TypeRules(exact_out=True), "function method out")
def isneginf(x: Expr) -> Expr:
    """Whether each element is negative infinity."""
    return scalar.eq(x, -inf) if x.dtype.is_floating_point else const(BOOL, False)
