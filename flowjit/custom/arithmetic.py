"""Arithmetic on terms: type promotion, and the inlined scalar bodies of built-in ops."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from flowjit.core.promotion import promote_types
from flowjit.custom.terms import Applied, Constant, Term, axes_of, current, user_error
from flowjit.ir import dtypes, scalar
from flowjit.ir.dtypes import BOOL, I64, DType
from flowjit.ir.scalar import Expr, Number
from flowjit.ops.pointwise import where

Operand: TypeAlias = Term | Number


def _applied(expr: Expr, function: Callable[..., Any], operands: Sequence[Term]) -> Term:
    made = Applied(expr, axes_of(operands), function, tuple(operands))
    return current().intern((function, expr, made.operands), made)


def fits(number: Number, dtype: DType) -> bool:
    low, high = dtypes.value_range(dtype)
    return low <= number <= high


def constant(number: Number, dtype: DType) -> Term:
    if type(number) is int and not fits(number, I64):
        raise user_error(f"an int of {number.bit_length()} bits does not fit in int64")
    with np.errstate(over="ignore"):
        value = np.array(number).astype(dtypes.to_numpy(dtype)).item()
    expr = scalar.const(dtype, value)
    return current().intern(expr, Constant(expr, frozenset(), value))


def converted(operand: Operand, dtype: DType) -> Term:
    if not isinstance(operand, Term):
        return constant(operand, dtype)
    if operand.dtype is dtype:
        return operand
    expr = scalar.cast(operand.expr, dtype)
    made = Applied(expr, operand.axes, lambda x: x.to(dtype), (operand,))
    return current().intern((operand, dtype), made)


def common_dtype(operands: Sequence[Operand], floating: bool = False) -> DType:
    """A Python number takes the dtype of the other operands, if it fits in that."""
    found = [x.dtype for x in operands if isinstance(x, Term)]
    if floating or any(type(x) is float for x in operands):
        return current().float_dtype
    dtype = reduce(promote_types, found, BOOL)
    if dtype.is_floating_point:
        return current().float_dtype
    integers = [x for x in operands if type(x) is int]
    return I64 if any(dtype is BOOL or not fits(x, dtype) for x in integers) else dtype


def _narrowed(result: Term, operands: Sequence[Operand]) -> Term:
    """Weakly typed operands are computed in int64. The result gets the dtype of the others."""
    weak = current().weak
    others = [x for x in operands if x not in weak]
    if result.dtype is not I64 or len(others) == len(operands):
        return result
    if any(isinstance(x, Term) and x.dtype is not BOOL for x in others):
        return converted(result, common_dtype(others))
    if isinstance(result, Applied) and all(
        x in weak or type(x) is Constant for x in result.operands
    ):
        weak.add(result)
    return result


def apply(function: Any, *operands: Operand, counts: bool = False) -> Term:
    """`function` is a built-in pointwise op. With `counts`, bools are promoted to int64."""
    body, rules = function.op.scalar_body, function.op.promotion
    dtype = common_dtype(operands, rules.floating)
    dtype = I64 if counts and dtype is BOOL else dtype
    if dtype not in rules.dtypes:
        raise user_error(f"{function.__name__} is not defined for {dtype.name}")
    terms = [converted(x, dtype) for x in operands]
    divisor = terms[-1]
    known_not_zero = isinstance(divisor, Constant) and divisor.value != 0
    if rules.divides and not dtype.is_floating_point and not known_not_zero:
        raise user_error("`//` and `%` on integers need a constant divisor that is not 0")
    return _narrowed(_applied(body(*(x.expr for x in terms)), function, terms), operands)


def select(condition: Operand, if_true: Operand, if_false: Operand) -> Term:
    given = common_dtype([condition])
    if given is not BOOL:
        raise user_error(
            f"the condition of where() must be a bool, such as `x > 0`, not {given.name}"
        )
    dtype = common_dtype([if_true, if_false])
    terms = [converted(condition, BOOL), converted(if_true, dtype), converted(if_false, dtype)]
    chosen = _applied(scalar.select(*(x.expr for x in terms)), where.where, terms)
    return _narrowed(chosen, [if_true, if_false])
