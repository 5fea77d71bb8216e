"""LLVM values that know their IR type, and the builder with which intrinsics emit LLVM IR."""

from array import array
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

from llvmlite import ir

from flowjit.ir.dtypes import BOOL, F16, F32, F64, I32, I64, DType
from flowjit.lowering.target import Target

LLVMValue = Any

WORD = ir.IntType(64)
BYTES = ir.IntType(8).as_pointer()


class Typed(NamedTuple):
    """An intrinsic's argument. For a pointer or a type's name, `dtype` is that of the elements."""

    value: LLVMValue
    dtype: DType
    lanes: int = 1
    literal: int | None = None
    weak: bool = False  # A Python number, which takes the type of the other operands.

    @property
    def type(self) -> ir.Type:
        return llvm_type(self.dtype, self.lanes)


# An intrinsic's result type. It is the common type of all arguments ("same"), of the first, or of
# the rest ("choice"); a mask for that, or half of it; a named type, or a pointer to it; or fixed.
Result = Literal[
    "same", "first", "choice", "mask", "half", "named", "pointer", "bytes", "index", "none"
]


class Intrinsic(NamedTuple):
    result: Result
    build: Callable[..., LLVMValue]

    def __call__(self, *args: Any) -> Any:
        raise NotImplementedError("an intrinsic exists in compiled code only")


@cache  # llvmlite keeps the text of each instance.
def vector_of(element: ir.Type, lanes: int) -> ir.Type:
    return element if lanes == 1 else ir.VectorType(element, lanes)


@cache
def llvm_type(dtype: DType, lanes: int = 1) -> ir.Type:
    """Halves are integers, because Numba has no type for them and LLVM's casts are unsafe."""
    if dtype in (F32, F64):
        return vector_of(ir.FloatType() if dtype is F32 else ir.DoubleType(), lanes)
    return vector_of(ir.IntType(1 if dtype is BOOL else dtype.bits), lanes)


@cache
def _zeros(lanes: int) -> LLVMValue:
    return llvm_type(I32, lanes)(None)


def _suffix(kind: ir.Type) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{_suffix(kind.element)}"
    return "p0" if isinstance(kind, ir.PointerType) else str(kind.intrinsic_name)


def _is_exact(number: object, dtype: DType) -> bool:
    """Whether a literal is also a constant of this type, and so needs no instruction to cast it."""
    if type(number) is float:
        return dtype is F32 and number == array("f", [number])[0]
    return type(number) is int and dtype.kind == "int" and abs(number) < 2 ** (dtype.bits - 1)


def common_type(operands: Sequence[Typed]) -> tuple[DType, int]:
    dtype = next((x.dtype for x in operands if not x.weak), operands[-1].dtype)
    return dtype, max(x.lanes for x in operands)


class _Splat(ir.FormattedConstant):  # type: ignore[misc]
    """A constant vector of equal lanes. llvmlite would spell out each lane."""

    def __init__(self, kind: ir.VectorType, lane: LLVMValue) -> None:
        self.type, self.constant = kind, f"splat ({lane})"


class Code:
    """An LLVM builder, the target that it builds for, and the idioms that intrinsics share."""

    def __init__(self, builder: ir.IRBuilder, target: Target) -> None:
        self.b = builder
        self.target = target

    def call(self, name: str, result: ir.Type, *args: LLVMValue) -> LLVMValue:
        if name not in self.b.module.globals:
            ir.Function(self.b.module, ir.FunctionType(result, [arg.type for arg in args]), name)
        return self.b.call(self.b.module.globals[name], args)

    def llvm(
        self, name: str, over: Sequence[ir.Type], result: ir.Type, *args: LLVMValue
    ) -> LLVMValue:
        """Calls one of LLVM's own intrinsics, overloaded `over` these types."""
        return self.call(".".join(["llvm", name, *map(_suffix, over)]), result, *args)

    def shuffle(self, left: LLVMValue, right: LLVMValue, picks: Sequence[int]) -> LLVMValue:
        mask = vector_of(ir.IntType(32), len(picks))(list(picks))
        return self.b.shuffle_vector(left, right, mask)

    def splat(self, value: LLVMValue, lanes: int) -> LLVMValue:
        if lanes == 1 or isinstance(value.type, ir.VectorType):
            return value
        kind = vector_of(value.type, lanes)
        if isinstance(value, ir.Constant) and not self.target.is_gpu:  # NVVM lacks this syntax.
            return _Splat(kind, value)
        empty = kind(ir.Undefined)
        first = self.b.insert_element(empty, value, WORD(0))
        return self.b.shuffle_vector(first, empty, _zeros(lanes))

    def negate(self, value: LLVMValue) -> LLVMValue:
        return self.b.fneg(value)

    def half_to_float(self, bits: LLVMValue, lanes: int) -> LLVMValue:
        half = self.b.bitcast(bits, vector_of(ir.HalfType(), lanes))
        return self.b.fpext(half, llvm_type(F32, lanes))

    def float_to_half(self, value: LLVMValue, lanes: int) -> LLVMValue:
        # Otherwise LLVM may narrow what computes the value, and call a helper for a float64 in it.
        value = self.llvm("arithmetic.fence", [value.type], value.type, value)
        half = self.b.fptrunc(value, vector_of(ir.HalfType(), lanes))
        return self.b.bitcast(half, llvm_type(F16, lanes))

    def minimum(self, left: LLVMValue, right: LLVMValue) -> LLVMValue:
        return self.llvm("smin", [WORD], WORD, left, right)

    def first_lanes(self, count: LLVMValue, lanes: int, bits: int = 32) -> LLVMValue:
        """A mask of `count` lanes. Without mask registers, it is cheapest at the data's `bits`."""
        count = self.minimum(count, WORD(lanes))
        if self.target.vector_bytes == 64 and lanes >= 8:
            # It takes two shifts, since a shift by all 64 bits is undefined.
            some = self.b.lshr(count, WORD(1))
            ones = self.b.shl(self.b.shl(WORD(-1), some), self.b.sub(count, some))
            packed = self.b.trunc(self.b.not_(ones), ir.IntType(lanes))
            return self.b.bitcast(packed, llvm_type(BOOL, lanes))
        element = ir.IntType(bits)
        ramp = ir.VectorType(element, lanes)(list(range(lanes)))
        return self.b.icmp_signed("<", ramp, self.splat(self.b.trunc(count, element), lanes))

    def convert(self, x: Typed, dtype: DType) -> LLVMValue:
        """Emits `scalar.cast`. Of the half casts, only float16 to and from float32 reach here."""
        b, source, value, wanted = self.b, x.dtype, x.value, llvm_type(dtype, x.lanes)
        if source is dtype:
            return value
        if x.weak and isinstance(value, ir.Constant) and _is_exact(value.constant, dtype):
            return wanted(value.constant)
        if dtype is BOOL:
            compare = b.fcmp_unordered if source.kind == "float" else b.icmp_unsigned
            return compare("!=", value, value.type(None))
        if source.kind == dtype.kind == "float":
            if 2 in (source.itemsize, dtype.itemsize):
                return (self.half_to_float if dtype is F32 else self.float_to_half)(value, x.lanes)
            return b.fpext(value, wanted) if dtype is F64 else b.fptrunc(value, wanted)
        if dtype.kind == "float":
            return b.sitofp(value, wanted) if source.is_signed else b.uitofp(value, wanted)
        if source.kind == "float":
            wide = I64 if dtype.kind == "uint" or dtype is I64 else I32
            return self.convert(self._truncate(x, wide), dtype)
        if source is not BOOL and source.bits >= dtype.bits:
            return b.trunc(value, wanted)
        return b.sext(value, wanted) if source.is_signed else b.zext(value, wanted)

    def _truncate(self, x: Typed, dtype: DType) -> Typed:
        least, kind = -(2 ** (dtype.bits - 1)), x.value.type
        limit = self.splat(llvm_type(x.dtype)(-float(least)), x.lanes)
        in_range = self.b.fcmp_ordered("<", self.llvm("fabs", [kind], kind, x.value), limit)
        whole = self.b.fptosi(x.value, llvm_type(dtype, x.lanes))
        otherwise = self.splat(llvm_type(dtype)(least), x.lanes)
        return Typed(self.b.select(in_range, whole, otherwise), dtype, x.lanes)

    def broadcast(self, x: Typed, dtype: DType, lanes: int) -> LLVMValue:
        return self.splat(self.convert(x, dtype), lanes)

    def on_stack(self, kind: ir.Type) -> LLVMValue:
        here = self.b.block
        self.b.position_at_start(self.b.function.entry_basic_block)
        slot = self.b.alloca(kind)
        slot.align = 64
        self.b.position_at_end(here)
        return slot

    def choose(
        self,
        condition: LLVMValue,
        then: Callable[[], LLVMValue],
        otherwise: Callable[[], LLVMValue],
    ) -> LLVMValue:
        """Emits a branch, and returns the value of the side that was taken, if there is one."""
        arrivals = []
        with self.b.if_else(condition) as sides:
            for side, build in zip(sides, (then, otherwise), strict=True):
                with side:
                    arrivals.append((build(), self.b.block))
        if arrivals[0][0] is None:
            return None
        merged = self.b.phi(arrivals[0][0].type)
        for value, block in arrivals:
            merged.add_incoming(value, block)
        return merged
