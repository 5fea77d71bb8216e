"""Casts to and from `float16` and `bfloat16`, in integer arithmetic where the CPU lacks them."""

from flowjit.ir import scalar
from flowjit.ir.dtypes import BF16, F16, F32, I16, I32, DType
from flowjit.ir.scalar import Expr, bitcast, cast, const, ne, select


def _from_bfloat16(x: Expr) -> Expr:
    return bitcast(cast(bitcast(x, I16), I32) << 16, F32)


def _to_bfloat16(x: Expr) -> Expr:
    bits = bitcast(x, I32)
    to_nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return bitcast(cast(select(ne(x, x), 0x7FC0, to_nearest_even), I16), BF16)


def _from_float16(x: Expr) -> Expr:
    bits = cast(bitcast(x, I16), I32)
    size = bits & 0x7FFF
    normal = (size << 13) + select(size >= 0x7C00, const(I32, 224 << 23), 112 << 23)
    subnormal = bitcast(cast(size, F32) * 2.0**-24, I32)
    return bitcast(select(size < 0x400, subnormal, normal) | (bits & -(2**31)), F32)


def _to_float16(x: Expr) -> Expr:
    bits = bitcast(x, I32)
    size = bits & 0x7FFFFFFF
    normal = (size + (0xFFF - (112 << 23)) + ((size >> 13) & 1)) >> 13
    # At 0.5, float32 has the spacing of float16's subnormals, so the addition does the rounding.
    subnormal = bitcast(abs(x) + 0.5, I32) - (126 << 23)
    finite = select(abs(x) < 2.0**-14, subnormal, scalar.minimum(normal, 0x7C00))
    return bitcast(cast(select(ne(x, x), 0x7E00, finite) | ((bits >> 16) & 0x8000), I16), F16)


def converted(x: Expr, dtype: DType, converts_float16: bool) -> Expr:
    """Casts `x`, avoiding LLVM's own half casts: they call helpers that the process may lack."""
    if x.dtype is BF16:
        x = _from_bfloat16(x)
    elif x.dtype is F16:
        x = cast(x, F32) if converts_float16 else _from_float16(x)
    if dtype is BF16:
        return _to_bfloat16(cast(x, F32))
    if dtype is F16:
        return cast(cast(x, F32), F16) if converts_float16 else _to_float16(cast(x, F32))
    return cast(x, dtype)
