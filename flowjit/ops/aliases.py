"""PyTorch's other names for ops, and the ops that leave real, dense tensors as they are."""

from __future__ import annotations

from flowjit.core.composite import checked, composite
from flowjit.core.device import strided
from flowjit.core.tensor import Number, Operand, Tensor, attribute
from flowjit.ir.dtypes import BOOL
from flowjit.ops.linalg import blas
from flowjit.ops.pointwise import arithmetic, clamp, comparison, rounding, trigonometry
from flowjit.ops.reduce import calculus
from flowjit.ops.shape import cat_split, reshape, views

__all__ = [
    "absolute", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "clip",
    "concat", "concatenate", "conj", "divide", "fix", "ger", "greater", "greater_equal",
    "is_complex", "isreal", "less", "less_equal", "moveaxis", "multiply", "negative", "not_equal",
    "positive", "real", "resolve_conj", "resolve_neg", "row_stack", "rsub", "sgn", "subtract",
    "swapdims", "trapz", "vdot",
]  # fmt: skip

absolute, negative, sgn = arithmetic.abs, arithmetic.neg, arithmetic.sign
subtract, multiply, divide = arithmetic.sub, arithmetic.mul, arithmetic.div
arcsin, arccos, arctan = trigonometry.asin, trigonometry.acos, trigonometry.atan
arcsinh, arccosh, arctanh = trigonometry.asinh, trigonometry.acosh, trigonometry.atanh
arctan2, clip, fix, ger = trigonometry.atan2, clamp.clamp, rounding.trunc, blas.outer
greater, greater_equal, not_equal = comparison.gt, comparison.ge, comparison.ne
less, less_equal = comparison.lt, comparison.le
concat, concatenate, row_stack = cat_split.cat, cat_split.cat, cat_split.vstack
moveaxis, swapdims, trapz = reshape.movedim, views.transpose, calculus.trapezoid


@composite
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """`dot`."""
    return blas.dot(input, other)


@composite
def rsub(input: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
    """`other - alpha * input`."""
    return arithmetic.sub(other, input, alpha=alpha)


@checked
def positive(input: Tensor) -> Tensor:
    """`+input`."""
    return +input


@checked
def real(input: Tensor) -> Tensor:
    """`input` itself, since no tensor is complex."""
    return input


conj = resolve_conj = resolve_neg = real


@checked
def isreal(input: Tensor) -> Tensor:
    """True for each element, since no tensor is complex."""
    return input.new_ones(input.shape, dtype=BOOL)


@checked
def is_complex(input: Tensor) -> bool:
    """False, for any tensor."""
    return input.is_complex()


class Methods:
    absolute, absolute_, sgn, sgn_ = absolute, absolute.in_place, sgn, sgn.in_place
    negative, negative_, fix, fix_ = negative, negative.in_place, fix, fix.in_place
    subtract, subtract_, divide, divide_ = subtract, arithmetic.sub_, divide, arithmetic.div_
    multiply, multiply_, clip, clip_ = multiply, multiply.in_place, clip, clamp.clamp_
    arcsin, arccos, arctan, arctan2 = arcsin, arccos, arctan, arctan2
    arcsinh, arccosh, arctanh = arcsinh, arccosh, arctanh
    greater, greater_equal, not_equal = greater, greater_equal, not_equal
    less, less_equal, moveaxis, swapdims = less, less_equal, moveaxis, swapdims
    ger, vdot, positive, isreal = ger, vdot, positive, isreal
    conj, resolve_conj, resolve_neg, real = conj, resolve_conj, resolve_neg, attribute(real)
    layout = attribute(lambda self: strided)
    is_sparse = is_quantized = attribute(lambda self: False)
