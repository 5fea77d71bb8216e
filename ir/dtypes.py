"""Element types. These objects are also the public `flowjit.float32`, `flowjit.int64` and so on."""

from functools import cache
from typing import Any, Literal

import numpy as np

Kind = Literal["bool", "uint", "int", "float", "complex"]

# `flowjit run` makes it "torch", since programs compare and parse the names of types.
shown_package = ["flowjit"]


class DType:
    """The type of a tensor's elements. Each exists once, so compare them with `is` or `==`."""

    __slots__ = ("is_complex", "is_differentiable", "itemsize", "kind", "name", "real", "short")

    def __init__(
        self, name: str, short: str, kind: Kind, itemsize: int, real: "DType | None" = None
    ) -> None:
        self.name = name
        self.short = short
        self.kind = kind
        self.itemsize = itemsize
        self.real = real or self  # The type of each part of a complex number.
        self.is_complex = kind == "complex"
        self.is_differentiable = kind in ("float", "complex")

    @property
    def bits(self) -> int:
        return 8 * self.itemsize

    @property
    def is_floating_point(self) -> bool:
        return self.kind == "float"

    @property
    def is_signed(self) -> bool:
        return self.kind in ("int", "float", "complex")

    def to_real(self) -> "DType":
        return self.real

    def to_complex(self) -> "DType":
        return complex_type(self)

    def __repr__(self) -> str:
        return f"flowjit.{self.name}"

    def __str__(self) -> str:
        return f"{shown_package[0]}.{self.name}"

    def __reduce__(self) -> str:
        return self.name  # A pickle names the public constant, such as `flowjit.float32`.


BOOL = DType("bool", "bool", "bool", 1)
U8 = DType("uint8", "u8", "uint", 1)
I8 = DType("int8", "i8", "int", 1)
I16 = DType("int16", "i16", "int", 2)
I32 = DType("int32", "i32", "int", 4)
I64 = DType("int64", "i64", "int", 8)
F16 = DType("float16", "f16", "float", 2)
BF16 = DType("bfloat16", "bf16", "float", 2)
F32 = DType("float32", "f32", "float", 4)
F64 = DType("float64", "f64", "float", 8)
U16 = DType("uint16", "u16", "uint", 2)
U32 = DType("uint32", "u32", "uint", 4)
U64 = DType("uint64", "u64", "uint", 8)
C64 = DType("complex64", "c64", "complex", 8, F32)
C128 = DType("complex128", "c128", "complex", 16, F64)

# The types that most ops take, and that `precompile` knows.
ALL = (BOOL, U8, I8, I16, I32, I64, F16, BF16, F32, F64)
INTEGERS = (U8, I8, I16, I32, I64)
FLOATS = (F16, BF16, F32, F64)
NUMBERS = INTEGERS + FLOATS
# Storage formats: the IR can move, select and cast them, but does no arithmetic on them.
HALVES = (F16, BF16)
WIDE_UNSIGNED = (U16, U32, U64)
# Only an op's graph has these, until `split_complex` turns each into a pair of reals.
COMPLEX = (C64, C128)
KNOWN = ALL + WIDE_UNSIGNED + COMPLEX

_BY_NAME = {dtype.name: dtype for dtype in KNOWN}
_SIGNED_BY_SIZE = {1: I8, 2: I16, 4: I32, 8: I64}


def by_name(name: str) -> DType:
    return _BY_NAME[name]


def compute_type(dtype: DType) -> DType:
    return F32 if dtype in HALVES else dtype


def complex_type(dtype: DType) -> DType:
    """The least complex type that holds a floating-point or complex `dtype`."""
    return C128 if dtype.real is F64 else C64


def same_size_integer(dtype: DType) -> DType:
    return _SIGNED_BY_SIZE[dtype.itemsize]


def value_range(dtype: DType) -> tuple[int | float, int | float]:
    """The least and the greatest value, infinities included."""
    if dtype.kind == "float":
        return -float("inf"), float("inf")
    if dtype.kind == "bool":
        return False, True
    if dtype.kind == "uint":
        return 0, 2**dtype.bits - 1
    return -(2 ** (dtype.bits - 1)), 2 ** (dtype.bits - 1) - 1


@cache
def to_numpy(dtype: DType) -> np.dtype[Any]:
    if dtype is BF16:
        import ml_dtypes  # Only bfloat16 needs it, and start-up time counts.

        found: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return found
    return np.dtype(dtype.name)
