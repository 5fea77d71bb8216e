"""Arithmetic intrinsics, for scalars and vectors alike. None sets a fast-math flag."""

from collections.abc import Callable

from llvmlite import ir
from numba.core import cgutils

from flowjit.ir.dtypes import I8, I32, DType, same_size_integer
from flowjit.lowering.numba.values import (
    WORD,
    Code,
    Intrinsic,
    LLVMValue,
    Result,
    Typed,
    common_type,
    llvm_type,
)

Build = Callable[..., LLVMValue]


def uniform(build: Build, result: Result = "same") -> Intrinsic:
    """An intrinsic that broadcasts its operands to one type and calls `build(code, dtype, *xs)`."""

    def unified(code: Code, *operands: Typed) -> LLVMValue:
        dtype, lanes = common_type(operands)
        return build(code, dtype, *(code.broadcast(x, dtype, lanes) for x in operands))

    return Intrinsic(result, unified)


def _instruction(floating: str = "", signed: str = "", unsigned: str = "") -> Intrinsic:
    """Takes the name of a builder method, or of an `llvm.` intrinsic, for each kind of type."""

    def build(code: Code, dtype: DType, *values: LLVMValue) -> LLVMValue:
        name = {"float": floating, "int": signed}.get(dtype.kind, unsigned or signed)
        if name.startswith("llvm."):
            kind = values[0].type
            return code.llvm(name.removeprefix("llvm."), [kind], kind, *values)
        return getattr(code.b, name)(*values)

    return uniform(build)


def _comparison(symbol: str) -> Intrinsic:
    def build(code: Code, dtype: DType, left: LLVMValue, right: LLVMValue) -> LLVMValue:
        if dtype.kind == "float":
            compare = code.b.fcmp_unordered if symbol == "!=" else code.b.fcmp_ordered
        else:
            compare = code.b.icmp_signed if dtype.is_signed else code.b.icmp_unsigned
        return compare(symbol, left, right)

    return uniform(build, "mask")


def _extreme(symbol: str) -> Intrinsic:
    def build(code: Code, dtype: DType, kept: LLVMValue, new: LLVMValue) -> LLVMValue:
        b = code.b
        if dtype.kind != "float":
            compare = b.icmp_signed if dtype.is_signed else b.icmp_unsigned
            return b.select(compare(symbol, new, kept), new, kept)
        # The first select is one instruction, and it keeps a NaN in `kept`. Testing `new` for NaN
        # separately keeps that test out of an accumulator's dependency chain.
        better = b.select(b.fcmp_ordered(symbol, new, kept), new, kept)
        is_nan = b.fcmp_unordered("uno", new, new)
        if not isinstance(new.type, ir.VectorType) or code.target.is_gpu:
            return b.select(is_nan, new, better)
        # A mask of ones is a NaN, and "or" is cheaper than a blend.
        bits = llvm_type(same_size_integer(dtype), new.type.count)
        return b.bitcast(b.or_(b.bitcast(better, bits), b.sext(is_nan, bits)), new.type)

    return uniform(build)


def _neg(code: Code, dtype: DType, x: LLVMValue) -> LLVMValue:
    return code.negate(x) if dtype.kind == "float" else code.b.sub(x.type(None), x)


def absolute(code: Code, dtype: DType, x: LLVMValue) -> LLVMValue:
    if dtype.kind == "float":
        return code.llvm("fabs", [x.type], x.type, x)
    if not dtype.is_signed:
        return x
    return code.b.select(code.b.icmp_signed("<", x, x.type(None)), _neg(code, dtype, x), x)


def power(code: Code, dtype: DType, base: LLVMValue, exponent: LLVMValue) -> LLVMValue:
    b, kind = code.b, base.type
    if dtype.kind == "float":
        return code.llvm("pow", [kind], kind, base, exponent)
    product, square = code.on_stack(kind), code.on_stack(kind)
    b.store(kind(1), product)
    b.store(base, square)
    bits = b.zext(exponent, WORD)
    with cgutils.for_range(b, b.sub(WORD(64), b.ctlz(bits, ir.IntType(1)(0)))) as (bit, _):
        factor = b.select(b.trunc(b.lshr(bits, bit), ir.IntType(1)), b.load(square), kind(1))
        b.store(b.mul(b.load(product), factor), product)
        b.store(b.mul(b.load(square), b.load(square)), square)
    return b.load(product)


def _select(code: Code, condition: Typed, *choices: Typed) -> LLVMValue:
    dtype, lanes = common_type(choices)
    return code.b.select(condition.value, *(code.broadcast(x, dtype, lanes) for x in choices))


def _half(which: int) -> Intrinsic:
    def build(code: Code, x: Typed) -> LLVMValue:
        lanes = x.lanes // 2
        if lanes == 1:
            return code.b.extract_element(x.value, WORD(which))
        return code.shuffle(x.value, x.value, range(which * lanes, (which + 1) * lanes))

    return Intrinsic("half", build)


def _count_true(code: Code, mask: Typed) -> LLVMValue:
    return code.b.ctpop(code.b.zext(code.b.bitcast(mask.value, ir.IntType(mask.lanes)), WORD))


def _compress_by_table(code: Code, value: LLVMValue, mask: Typed) -> LLVMValue:
    """AVX2 has no compress instruction, but can permute eight words by a pattern from a table."""
    b, words = code.b, 8 // mask.lanes
    patterns = [
        int.from_bytes(bytes(k for k in range(8) if bits >> (k // words) & 1), "little")
        for bits in range(2**mask.lanes)
    ]
    name, array = f"compress_{mask.lanes}", ir.ArrayType(WORD, len(patterns))(patterns)
    table = b.module.globals.get(name) or cgutils.global_constant(b, name, array)
    bits = b.zext(b.bitcast(mask.value, ir.IntType(mask.lanes)), WORD)
    eight = llvm_type(I32, 8)
    pattern = b.zext(b.bitcast(b.load(b.gep(table, [WORD(0), bits])), llvm_type(I8, 8)), eight)
    packed = code.call("llvm.x86.avx2.permd", eight, b.bitcast(value, eight), pattern)
    return b.bitcast(packed, value.type)


def _compress(code: Code, x: Typed, mask: Typed) -> LLVMValue:
    narrow = x.dtype.itemsize < 4
    # Floats are compressed as integers: LLVM aborts on a fill of 0.0 if it has no instruction.
    kind = llvm_type(I32 if narrow else same_size_integer(x.dtype), x.lanes)
    value = code.b.zext(x.value, kind) if narrow else code.b.bitcast(x.value, kind)
    vector_bytes = code.target.vector_bytes
    if vector_bytes == x.lanes * max(x.dtype.itemsize, 4) == 32:
        packed = _compress_by_table(code, value, mask)
    else:
        # Zeros in the other lanes spare x86 a dependency on the register's old contents.
        rest = kind(None) if vector_bytes == 64 else kind(ir.Undefined)
        packed = code.llvm("experimental.vector.compress", [kind], kind, value, mask.value, rest)
    return code.b.trunc(packed, x.value.type) if narrow else code.b.bitcast(packed, x.value.type)


INTRINSICS = {
    "add": _instruction("fadd", "add"),
    "sub": _instruction("fsub", "sub"),
    "mul": _instruction("fmul", "mul"),
    "div": _instruction("fdiv"),
    "quot": _instruction("", "sdiv", "udiv"),
    "rem": _instruction("frem", "srem", "urem"),
    "fma": _instruction("llvm.fmuladd"),
    "sqrt": _instruction("llvm.sqrt"),
    "floor": _instruction("llvm.floor"),
    "trunc": _instruction("llvm.trunc"),
    "copysign": _instruction("llvm.copysign"),
    "bit_and": _instruction("", "and_"),
    "bit_or": _instruction("", "or_"),
    "bit_xor": _instruction("", "xor"),
    "shl": _instruction("", "shl"),
    "shr": _instruction("", "ashr", "lshr"),
    "neg": uniform(_neg),
    "absolute": uniform(absolute),
    "power": uniform(power),
    "bit_not": _instruction("", "not_"),
    "minimum": _extreme("<"),
    "maximum": _extreme(">"),
    "eq": _comparison("=="),
    "ne": _comparison("!="),
    "lt": _comparison("<"),
    "le": _comparison("<="),
    "select": Intrinsic("choice", _select),
    "cast": Intrinsic("named", lambda code, x, to: code.broadcast(x, to.dtype, to.lanes)),
    "bitcast": Intrinsic("named", lambda code, x, to: code.b.bitcast(x.value, to.type)),
    "ramp": Intrinsic("named", lambda code, to: to.type(list(range(to.lanes)))),
    "first_lanes": Intrinsic("named", lambda code, n, to: code.first_lanes(n.value, to.lanes)),
    "lower_half": _half(0),
    "upper_half": _half(1),
    "count_true": Intrinsic("index", _count_true),
    "compress": Intrinsic("same", _compress),
}
