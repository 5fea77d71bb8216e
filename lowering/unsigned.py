"""Rewrites a function's uint16, uint32 and uint64 as the signed types with the same bits.

Most integer ops are the same for both. The others get formulas here, so neither back end needs to
know these types.
"""

from dataclasses import is_dataclass, replace
from typing import Any

from flowjit.ir import loops, scalar
from flowjit.ir.dtypes import BOOL, I64, U64, WIDE_UNSIGNED, DType, same_size_integer, value_range
from flowjit.ir.scalar import Expr, IRError, apply, cast, const, select


def _signed(dtype: DType) -> DType:
    return same_size_integer(dtype) if dtype in WIDE_UNSIGNED else dtype


def _sign_bit(dtype: DType) -> Expr:
    return const(dtype, value_range(dtype)[0])


def _compared(op: str, x: Expr, y: Expr) -> Expr:
    return apply(op, x ^ _sign_bit(x.dtype), y ^ _sign_bit(x.dtype))


def _shifted_right(x: Expr, count: scalar.Operand) -> Expr:
    return (x >> count) & ~((_sign_bit(x.dtype) >> count) << 1)


def _zero_extended(x: Expr) -> Expr:
    return x if x.dtype is I64 else cast(x, I64) & (2**x.dtype.bits - 1)


def _quotient(x: Expr, y: Expr) -> Expr:
    if x.dtype is not I64:
        return cast(apply("quot", _zero_extended(x), _zero_extended(y)), x.dtype)
    # Twice the quotient of half the dividend is right, or one too small.
    nearly = select(y < 0, 0, apply("quot", _shifted_right(x, 1), y) << 1)
    return nearly + cast(_compared("le", y, x - nearly * y), I64)


def _from_unsigned(x: Expr, dtype: DType) -> Expr:
    if dtype is BOOL or x.dtype is not I64 or not dtype.is_floating_point:
        return cast(_zero_extended(x), dtype)
    half = cast(_shifted_right(x, 1) | (x & 1), dtype)  # The last bit still breaks a tie.
    return select(x < 0, half + half, cast(x, dtype))


def _cast(x: Expr, source: DType, dtype: DType) -> Expr:
    if source in WIDE_UNSIGNED:
        return _from_unsigned(x, _signed(dtype))
    if dtype is U64 and source.is_floating_point:
        return select(x >= 2.0**63, cast(x - 2.0**63, I64) ^ _sign_bit(I64), cast(x, I64))
    return cast(cast(x, I64), _signed(dtype))


def _converted(x: Expr, args: tuple[Expr, ...]) -> Expr:
    """`args` are its operands, which have been converted."""
    own = x.args[0].dtype if x.args else x.dtype
    if own not in WIDE_UNSIGNED and x.dtype not in WIDE_UNSIGNED:
        return scalar.node(x.op, x.dtype, args, x.attr, x.lanes)
    match x.op:
        case "const":
            wraps = x.attr >= 2 ** (own.bits - 1)
            return scalar.node("const", _signed(own), (), x.attr - wraps * 2**own.bits, x.lanes)
        case "cast":
            return _cast(args[0], own, x.dtype)
        case "bitcast":
            return scalar.bitcast(args[0], _signed(x.dtype))
        case "lt" | "le":
            return _compared(x.op, *args)
        case "min" | "max":
            return select(_compared("lt", *args), *(args if x.op == "min" else args[::-1]))
        case "abs":
            return args[0]
        case "shr":
            return _shifted_right(*args)
        case "quot":
            return _quotient(*args)
        case "rem":
            return args[0] - _quotient(*args) * args[1]
    return scalar.node(x.op, _signed(x.dtype), args, x.attr, x.lanes)


def _retyped(part: Any, done: dict[Expr, Expr]) -> Any:
    if isinstance(part, Expr):
        for x in scalar.walk([part]):
            if x not in done:
                done[x] = _converted(x, tuple(done[operand] for operand in x.args))
        return done[part]
    if isinstance(part, loops.Buffer):
        return part._replace(dtype=_signed(part.dtype))
    if isinstance(part, tuple):
        return tuple(_retyped(x, done) for x in part)
    if isinstance(part, loops.Atomic) and part.buffer.dtype in WIDE_UNSIGNED:  # noqa: SIM102
        if part.op in ("min", "max"):
            raise IRError(f"an atomic {part.op} is not defined for {part.buffer.dtype.short}")
    if is_dataclass(part) and not isinstance(part, type):
        changes = {x: _retyped(getattr(part, x), done) for x in part.__dataclass_fields__}
        return replace(part, **changes)
    return part


def without_wide_unsigned(function: loops.Function) -> loops.Function:
    roots = [x for s in loops.statements(function.body) for x in loops.expressions(s)]
    typed: list[Any] = [*function.buffers, *function.scalars, *scalar.walk(roots)]
    if not any(x.dtype in WIDE_UNSIGNED for x in typed):
        return function
    # The values of uint64 now look like indices, but they must wrap around.
    return replace(_retyped(function, {}), wraps=True)  # type: ignore[no-any-return]
