"""Scalar expressions and sizes, as `arith` and `math` ops. `ir/scalar.py` says what each means."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

from flowjit.ir.dtypes import BOOL, F32, F64, HALVES, I32, I64, U8, U64, DType
from flowjit.ir.mlir.builder import INDEX, Builder, Scalar, element_type, names
from flowjit.ir.mlir.polynomial import Polynomial, Size
from flowjit.ir.scalar import COMPARISONS, Expr, IRError, walk
from flowjit.ir.size_expr import SizeExpr, is_float

_MATH = "fma sqrt floor ceil trunc copysign exp log tanh sin cos tan".split()
_FLOAT = {
    **{op: f"arith.{op}f" for op in ("add", "sub", "mul", "div", "rem", "neg")},
    **{op: f"math.{op}" for op in _MATH},
    "abs": "math.absf",
    "pow": "math.powf",
    "min": "arith.minimumf",
    "max": "arith.maximumf",
    "eq": "arith.cmpf oeq,",
    "ne": "arith.cmpf une,",
    "lt": "arith.cmpf olt,",
    "le": "arith.cmpf ole,",
}
# "{}" is "s" for a signed type, and "u" for an unsigned one or bool.
_INTEGER = {
    **{op: f"arith.{op}i" for op in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{op: f"arith.{op}{{}}i" for op in ("rem", "min", "max", "shr")},
    "quot": "arith.div{}i",
    "floordiv": "arith.floordiv{}i",
    "ceildiv": "arith.ceildiv{}i",
    "abs": "math.absi",
    "pow": "math.ipowi",
    "eq": "arith.cmpi eq,",
    "ne": "arith.cmpi ne,",
    "lt": "arith.cmpi {}lt,",
    "le": "arith.cmpi {}le,",
}


def apply(b: Builder, op: str, *args: Scalar, hint: str = "") -> Scalar:
    last = args[-1]
    dtype = last.dtype
    if op == "select":
        text = "arith.select"
    elif dtype.kind == "float":
        text = _FLOAT[op]
    elif op == "neg":
        return apply(b, "sub", b.constant(0, dtype), last, hint=hint)
    elif op == "not":
        return apply(b, "xor", last, b.constant(-1, dtype), hint=hint)
    elif op == "mul_high":
        kinds = [last, last]
        return b.define(kinds, f"arith.mului_extended {names(args)} : {last.type}")[1]
    elif op == "abs" and dtype.kind == "uint":
        return last
    elif op == "pow" and dtype.kind == "uint":
        if dtype is U64:
            raise NotImplementedError("MLIR has no power of uint64")
        wide = I32 if dtype is U8 else I64  # `math.ipowi` would take a large exponent for negative.
        return cast(b, apply(b, op, *(cast(b, x, wide) for x in args)), dtype)
    else:
        text = _INTEGER[op].format("s" if dtype.is_signed else "u")
    kind = Scalar("", BOOL if op in COMPARISONS else dtype)
    return b.pure(kind, f"{text} {names(args)} : {last.type}", hint)


def _convert(b: Builder, op: str, x: Scalar, dtype: DType) -> Scalar:
    if x.type == element_type(dtype):
        return Scalar(x.name, dtype)
    return b.pure(Scalar("", dtype), f"arith.{op} {x.name} : {x.type} to {element_type(dtype)}")


def cast(b: Builder, x: Scalar, dtype: DType) -> Scalar:
    source = x.dtype
    if source is dtype:
        return x
    if (source in HALVES or dtype in HALVES) and F32 not in (source, dtype):
        return cast(b, cast(b, x, F32), dtype)
    if INDEX in (source, dtype):
        if I64 in (source, dtype):
            return _convert(b, "index_cast", x, dtype)
        return cast(b, cast(b, x, I64), dtype)
    if dtype is BOOL:
        return apply(b, "ne", x, b.constant(0, source))
    sign = "s" if source.is_signed else "u"
    is_wider = source is BOOL or dtype.bits > source.bits
    if dtype.kind == "float":
        widening = "extf" if is_wider else "truncf"
        return _convert(b, widening if source.kind == "float" else f"{sign}itofp", x, dtype)
    if source.kind != "float":
        return _convert(b, f"ext{sign}i" if is_wider else "trunci", x, dtype)
    if dtype is U64:
        top = b.constant(2.0**63, source)
        high = apply(b, "xor", cast(b, apply(b, "sub", x, top), I64), b.constant(-(2**63), I64))
        return cast(b, apply(b, "select", apply(b, "le", top, x), high, cast(b, x, I64)), U64)
    # Out of range, `fptosi` gives poison, and flowjit the least integer.
    wide = I64 if dtype is I64 or dtype.kind == "uint" else I32
    limit = 2 ** (wide.bits - 1)
    fits = apply(b, "lt", apply(b, "abs", x), b.constant(float(limit), source))
    whole = apply(b, "select", fits, _convert(b, "fptosi", x, wide), b.constant(-limit, wide))
    return cast(b, whole, dtype)


def bitcast(b: Builder, x: Scalar, dtype: DType) -> Scalar:
    return _convert(b, "bitcast", x, dtype)


def evaluate(
    b: Builder, roots: Sequence[Expr], leaf: Callable[[Expr], Scalar], hint: str = ""
) -> list[Scalar]:
    """`leaf` gives the value of each `arg` or `var`. The roots are named after `hint`."""
    values: dict[Expr, Scalar] = {}
    for expr in walk(roots):
        args = [values[x] for x in expr.args]
        if expr.lanes != 1:
            raise IRError("MLIR: a graph or a routine has a vector")
        if expr.op == "const":
            values[expr] = b.constant(expr.attr, expr.dtype)
        elif expr.op in ("cast", "bitcast"):
            values[expr] = (cast if expr.op == "cast" else bitcast)(b, args[0], expr.dtype)
        elif args:
            values[expr] = apply(b, expr.op, *args, hint=hint if expr in roots else "")
        else:
            values[expr] = leaf(expr)
    return [values[x] for x in roots]


def call(b: Builder, roots: Sequence[Expr], args: Sequence[Scalar]) -> list[Scalar]:
    return evaluate(b, roots, lambda x: args[x.attr])


def number(b: Builder, size: Size, dtype: DType = INDEX) -> Scalar:
    """A constant, or a function of the symbols, which is computed outside all loops."""
    if not isinstance(size, Polynomial | SizeExpr):
        return b.constant(size, dtype)
    with b.outside():
        found = _polynomial(b, size) if isinstance(size, Polynomial) else _function(b, size)
        return cast(b, found, dtype)


def _polynomial(b: Builder, size: Polynomial) -> Scalar:
    total = None
    for monomial, factor in sorted(size.terms, key=lambda x: x[1] < 0):
        scale = factor if total is None else abs(factor)
        parts = [_function(b, x.size) for x in monomial]
        parts += [b.constant(scale)] if scale != 1 or not parts else []
        term = reduce(partial(apply, b, "mul"), parts)
        total = term if total is None else apply(b, "add" if factor > 0 else "sub", total, term)
    assert total is not None
    return total


def _function(b: Builder, size: SizeExpr) -> Scalar:
    """As Python defines it, in an index or a float64."""
    op = size.op
    if op == "symbol":
        return b.symbols[size.args[0]]
    dtype = F64 if is_float(size) or any(map(is_float, size.args)) else INDEX
    args = [number(b, x, dtype) for x in size.args]
    if op in ("floordiv", "mod"):
        if dtype is F64:
            raise NotImplementedError(f"MLIR: cannot print the {op} of floats in the size {size}")
        quotient = apply(b, "floordiv", *args)
        if op == "floordiv":
            return quotient
        return apply(b, "sub", args[0], apply(b, "mul", quotient, args[1]))
    if op in ("min", "max"):
        found = reduce(partial(apply, b, op), args)
    elif op in ("int", "float") or (op in ("floor", "ceil") and dtype is INDEX):
        found = args[0]
    elif op == "log" and len(args) == 2:
        found = apply(b, "div", *(apply(b, op, x) for x in args))
    else:
        found = apply(b, "div" if op == "truediv" else op, *args)
    return cast(b, found, F64 if is_float(size) else INDEX)
