"""Type promotion and broadcasting: PyTorch's rules for a result's dtype, shape and strides."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import reduce

from flowjit.core import arguments
from flowjit.core.device import channels_last, memory_format, preserve_format
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Operand, Tensor
from flowjit.ir import affine, build
from flowjit.ir.dtypes import (
    BOOL,
    C128,
    F32,
    F64,
    HALVES,
    I16,
    I64,
    U8,
    WIDE_UNSIGNED,
    DType,
    complex_type,
    compute_type,
)
from flowjit.ir.graph import Input, Scalar, Shape, Value
from flowjit.runtime.array import WRAPPED_NUMBER, Layout, Strides

CHANNELS_LAST = (0, 2, 3, 1)  # The dimensions of that memory format, outermost first.
_CATEGORIES = {"bool": 0, "uint": 1, "int": 1, "float": 2, "complex": 3}


class WrappedNumber(Input):
    """A Python `complex`. It is passed as a 0-d tensor, but promoted as a number."""


# A list, so that `set_default_dtype` can change it in place.
DEFAULT_FLOAT = [F32]
# An op's definition may run after its call, and must see the default that the call had.
default_at_call: ContextVar[DType | None] = ContextVar("default_at_call", default=None)


def default_float() -> DType:
    return default_at_call.get() or DEFAULT_FLOAT[0]


def can_cast(from_: DType, to: DType) -> bool:
    """Whether a result of the first dtype may be written to a tensor of the second."""
    for dtype in (from_, to):
        if not isinstance(dtype, DType):
            raise arguments.wrong_type("can_cast", "each argument", "a flowjit dtype", dtype)
    return _CATEGORIES[from_.kind] <= _CATEGORIES[to.kind]


def promote_types(type1: DType, type2: DType) -> DType:
    """The smallest dtype that is neither narrower nor of a lower kind than either."""
    for dtype in (type1, type2):
        if not isinstance(dtype, DType):
            raise arguments.wrong_type("promote_types", "each argument", "a flowjit dtype", dtype)
    low, high = sorted((type1, type2), key=lambda x: (_CATEGORIES[x.kind], x.itemsize))
    if high.is_complex and low.is_differentiable:
        return complex_type(promote_types(low.real, high.real))
    if low is not high and not high.is_differentiable and {low, high} & {*WIDE_UNSIGNED}:
        raise RuntimeError(
            f"promote_types: {type1.name} and {type2.name} have no common dtype; cast one of them"
        )
    same_category = _CATEGORIES[low.kind] == _CATEGORIES[high.kind]
    if low is not high and same_category and low.itemsize == high.itemsize:
        return F32 if low in HALVES else I16
    return high


def common_dtype(*operands: Value) -> DType:
    """PyTorch's priority: tensors, 0-d tensors, numbers. A later one wins only by a higher kind."""
    ranks: list[list[DType]] = [[], [], []]
    for x in operands:
        weak, dtype = isinstance(x, Scalar | WrappedNumber), x.dtype
        if weak and dtype.is_differentiable:
            dtype = complex_type(default_float()) if dtype.is_complex else default_float()
        ranks[2 if weak else 0 if x.shape else 1].append(dtype)
    found = [reduce(promote_types, rank) for rank in ranks if rank]
    highest = max(found, key=lambda dtype: _CATEGORIES[dtype.kind])
    if highest.is_complex:  # A float of higher priority still decides the precision.
        return complex_type(next(x for x in found if x.is_differentiable))
    return highest


def as_value(kind: Layout | type, position: int) -> Value:
    """The graph's value for an operand of this layout, or for a number of this type."""
    if isinstance(kind, Layout):
        is_number = kind.flags & WRAPPED_NUMBER and not kind.shape
        return (WrappedNumber if is_number else Input)(kind.dtype, kind.shape, (), position)
    plain = getattr(kind, "number_type", kind)  # A symbolic size has this attribute.
    return Scalar({bool: BOOL, int: I64, float: F64, complex: C128}[plain], (), (), position)


def result_type(*operands: Operand) -> DType:
    kinds = [x._layout if isinstance(x, Tensor) else type(x) for x in operands]
    return common_dtype(*map(as_value, kinds, range(len(kinds))))


def convert(operand: Value, dtype: DType) -> Value:
    """Casts `operand`. A tensor gets a separate cast kernel, which keeps the kernel count down."""
    if isinstance(operand, Scalar):
        return build.cast(replace(operand, dtype=compute_type(dtype.real)), dtype)
    if dtype.is_complex:  # No kernel for complex numbers is precompiled.
        return build.cast(operand, dtype)
    return operand if operand.dtype is dtype else build.materialize(build.cast(operand, dtype))


def require_dtype(op: str, dtype: DType, supported: Sequence[DType]) -> None:
    """An op that takes uint8 and int64 takes the unsigned types between them too."""
    is_implied = dtype in WIDE_UNSIGNED and U8 in supported and I64 in supported
    if dtype not in supported and not is_implied:
        names = ", ".join(x.name for x in supported)
        raise NotImplementedError(f"{op}: not defined for {dtype.name}; it takes {names}")


def common_shape(op: str, *shapes: Shape) -> Shape:
    shape = build.broadcast_shapes(*shapes)
    if shape is None:
        listed = " and ".join(str(list(x)) for x in shapes if x)
        raise InvalidError(f"{op}: shapes {listed} do not broadcast together")
    return shape


def broadcast_into(op: str, name: str, value: Value, shape: Shape) -> Value:
    if build.broadcast_shapes(value.shape, shape) != shape:
        raise InvalidError(
            f"{op}: {name} of shape {list(value.shape)} does not broadcast to {list(shape)}"
        )
    return build.broadcast(value, shape)


def strides_like(shape: Shape, operands: Sequence[Layout]) -> Strides:
    """Dense strides in the operands' `dimension_order`."""
    if all(x.contiguous for x in operands):
        return affine.row_major(shape)
    return affine.dense_strides(shape, dimension_order(shape, operands))


def dimension_order(shape: Shape, operands: Sequence[Layout]) -> list[int]:
    """The dimensions, outermost in memory first. Where operands disagree, the first one wins."""
    known_strides = []
    for x in operands:
        missing = len(shape) - len(x.shape)
        dims = enumerate(zip(x.shape, x.strides, strict=True), missing)
        known_strides.append({d: abs(s) for d, (extent, s) in dims if extent == shape[d] and s})

    def lies_outside(dim: int, other: int) -> bool | None:
        for strides in known_strides:
            if dim in strides and other in strides:
                if strides[dim] != strides[other]:
                    return strides[dim] > strides[other]
                if shape[dim] > shape[other]:
                    return True
        return None

    # An insertion sort, innermost first, which skips the pairs that no operand orders.
    order = list(reversed(range(len(shape))))
    for start in range(1, len(order)):
        moving = start
        for inner in reversed(range(start)):
            verdict = lies_outside(order[inner], order[moving])
            if verdict:
                order[inner], order[moving], moving = order[moving], order[inner], inner
            elif verdict is not None:
                break
    return order[::-1]


def strides_in(op: str, format: memory_format, shape: Shape, model: Sequence[Layout]) -> Strides:
    """The strides of a new tensor. `model` has the layout to preserve, if there is one."""
    if not isinstance(format, memory_format):
        raise arguments.wrong_type(op, "memory_format", "a flowjit.memory_format", format)
    if format is not channels_last:
        return strides_like(shape, model if format is preserve_format else [])
    if len(shape) != 4:
        raise InvalidError(f"{op}: channels_last needs 4 dimensions, not shape {list(shape)}")
    return affine.dense_strides(shape, CHANNELS_LAST)
