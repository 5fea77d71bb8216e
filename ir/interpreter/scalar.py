"""Evaluates scalar expressions over NumPy arrays."""

import operator
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from flowjit.ir import scalar
from flowjit.ir.combiners import Combiner
from flowjit.ir.dtypes import BOOL, HALVES, U64, DType, to_numpy
from flowjit.ir.scalar import Expr

Array = Any


def _mul_high(left: Array, right: Array) -> Array:
    unsigned = (np.asarray(x).astype(np.uint64).astype(object) for x in (left, right))
    return np.asarray(np.multiply(*unsigned) >> 64).astype(np.uint64).astype(np.int64)


def _fma(left: Array, right: Array, addend: Array) -> Array:
    """The caller rounds the result."""
    wide = np.float64 if left.dtype == np.float32 else np.longdouble
    return wide(left) * wide(right) + wide(addend)


def _select(condition: Array, left: Array, right: Array) -> Array:
    if type(condition) is np.bool_ and type(left) is type(right) is not np.ndarray:
        return left if condition else right
    return np.where(condition, left, right)


# On NumPy's scalars, which routines mostly have, an operator is ten times as fast as its ufunc.
_OPERATORS = "add sub mul neg xor eq ne lt le".split()
_SAME_IN_NUMPY = "abs sqrt floor trunc copysign exp log tanh sin cos tan".split()
FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY},
    **{name: getattr(operator, name) for name in _OPERATORS},
    "mul_high": _mul_high,
    "div": operator.truediv,
    "quot": lambda left, right: (left - np.fmod(left, right)) // right,
    "rem": np.fmod,
    # Given 0.0 and -0.0, the machine code returns the left operand.
    "min": lambda left, right: _select(left == right, left, np.minimum(left, right)),
    "max": lambda left, right: _select(left == right, left, np.maximum(left, right)),
    "fma": _fma,
    "pow": np.power,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "select": _select,
    "count_true": np.count_nonzero,
    "compress": lambda vector, mask: vector[np.argsort(~mask, kind="stable")],
}


def cast(value: Array, dtype: DType) -> Array:
    value = np.asarray(value)
    if dtype in HALVES or value.dtype.type.__name__ in ("float16", "bfloat16"):
        value = value.astype(np.float32)
    if value.dtype.kind == "f" and dtype.kind in ("int", "uint"):
        wide = np.int64 if dtype.bits == 64 or dtype.kind == "uint" else np.int32
        least = np.iinfo(wide).min
        is_high = (value >= 2.0**63) & (dtype is U64)
        value = np.where(is_high, value - 2.0**63, value)
        value = np.where(np.abs(value) < -float(least), value, float(least)).astype(wide)
        value = np.where(is_high, value ^ least, value)
    return value != 0 if dtype is BOOL else value.astype(to_numpy(dtype))


def _operation(expr: Expr) -> Callable[..., Array] | None:
    """What computes `expr` from its operands, or None for a leaf that is not a constant."""
    match expr.op:
        case "const":
            value = np.asarray(expr.attr).astype(to_numpy(expr.dtype))[()]
            return lambda: value
        case "cast":
            return partial(cast, dtype=expr.dtype)
        case "bitcast":
            return lambda value: np.asarray(value).view(to_numpy(expr.dtype))
        case "splat":
            return partial(np.full, expr.lanes)
        case "ramp":
            return partial(np.arange, expr.lanes)
        case "first_lanes":
            return lambda count: np.arange(expr.lanes) < count
        case "half":
            return lambda vector: np.split(vector, 2)[expr.attr].squeeze()
    return FUNCTIONS.get(expr.op)


@lru_cache(maxsize=4096)
def _steps(roots: tuple[Expr, ...]) -> list[tuple[Expr, Callable[..., Array] | None, Any]]:
    """A loop evaluates the same expressions many times, so each is analysed once."""
    return [(expr, _operation(expr), to_numpy(expr.dtype)) for expr in scalar.walk(roots)]


def values_of(roots: tuple[Expr, ...], leaf: Callable[..., Array]) -> dict[Expr, Array]:
    """Those of `roots` and all their operands. The caller must silence NumPy's warnings."""
    values: dict[Expr, Array] = {}
    for expr, operation, dtype in _steps(roots):
        args = map(values.__getitem__, expr.args)
        value = leaf(expr, *args) if operation is None else operation(*args)
        is_typed = type(value) is dtype.type
        values[expr] = value if is_typed else np.asarray(value).astype(dtype, copy=False)[()]
    return values


def evaluate(roots: Iterable[Expr], leaf: Callable[..., Array]) -> list[Array]:
    """`leaf(expr, *operands)` supplies the value of each leaf that is not a constant."""
    roots = tuple(roots)
    with np.errstate(all="ignore"):
        values = values_of(roots, leaf)
    return [np.asarray(values[root]) for root in roots]


def call(roots: Iterable[Expr], args: list[Array]) -> list[Array]:
    return evaluate(roots, lambda expr: args[expr.attr])


def after_identity(combiner: Combiner, parts: list[Array]) -> list[Array]:
    """Machine code starts from the identity, which turns a sum of -0.0 into 0.0."""
    merged = call(combiner.merge, [*call(combiner.identity, []), *parts])
    return [np.broadcast_to(part, parts[0].shape) for part in merged]


def reduce(combiner: Combiner, parts: list[Array], dims: Iterable[int]) -> list[Array]:
    """Combines tuples of elements along `dims`, pairwise."""
    dims = list(dims)
    kept = [extent for dim, extent in enumerate(parts[0].shape) if dim not in dims]
    length = int(np.prod([parts[0].shape[dim] for dim in dims]))
    rows = [np.moveaxis(part, dims, range(len(dims))).reshape(length, *kept) for part in parts]
    identity = [np.full((1, *kept), part) for part in call(combiner.identity, [])]
    while len(rows[0]) != 1:
        if len(rows[0]) % 2 or not len(rows[0]):
            rows = [np.concatenate(pair) for pair in zip(rows, identity, strict=True)]
        else:
            rows = call(combiner.merge, [row[0::2] for row in rows] + [row[1::2] for row in rows])
    return [row[0, ...] for row in after_identity(combiner, rows)]


def scan(combiner: Combiner, parts: list[Array], dim: int) -> list[Array]:
    """An inclusive scan of tuples of elements along `dim`, by recursive doubling."""
    rows, shift = [np.moveaxis(part, dim, 0) for part in parts], 1
    while shift < len(rows[0]):
        later = call(combiner.merge, [row[:-shift] for row in rows] + [row[shift:] for row in rows])
        rows = [np.concatenate([row[:shift], rest]) for row, rest in zip(rows, later, strict=True)]
        shift *= 2
    return [np.moveaxis(row, 0, dim) for row in after_identity(combiner, rows)]
