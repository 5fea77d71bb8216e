"""Moves values between tensors and Python's or NumPy's objects."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowjit.core import arguments, promotion
from flowjit.core.errors import InvalidError
from flowjit.core.interception import current, interceptors
from flowjit.core.tensor import Number, Tensor, new_tensor, wrap
from flowjit.ir import affine, dtypes
from flowjit.ir.dtypes import BF16, F64, DType
from flowjit.runtime.array import MAX_DIMENSIONS, META, ForeignStorage, layout

_BY_NUMPY = {dtypes.to_numpy(dtype): dtype for dtype in dtypes.ALL if dtype is not BF16}
_TYPE_STRINGS = {dtype: kind.str for kind, dtype in _BY_NUMPY.items()} | {BF16: "<u2"}
_C_TYPES: dict[DType, Any] = {
    dtypes.I32: ctypes.c_int32,
    dtypes.I64: ctypes.c_int64,
    dtypes.F32: ctypes.c_float,
    F64: ctypes.c_double,
}


def dtype_of(op: str, kind: np.dtype[Any]) -> DType:
    if kind in _BY_NUMPY:
        return _BY_NUMPY[kind]
    if kind.name == "bfloat16":
        return BF16
    if not kind.isnative:
        raise ValueError(
            f"{op}: the array's byte order ({kind.str}) is not this machine's; "
            "flowjit.tensor(array) makes a copy that is"
        )
    names = ", ".join(dtype.name for dtype in dtypes.ALL)
    raise TypeError(f"{op}: NumPy's {kind.name} is not supported; the dtypes are {names}")


def share_array(op: str, array: NDArray[Any]) -> Tensor:
    """A tensor over the memory of `array`."""
    dtype = dtype_of(op, array.dtype)
    size = dtype.itemsize
    if any(s % size for s, extent in zip(array.strides, array.shape, strict=True) if extent > 1):
        raise ValueError(
            f"{op}: the array's strides {array.strides} are not multiples of its {size}-byte "
            "elements; copy it first"
        )
    strides = tuple(stride // size for stride in array.strides) if array.size else None
    seen = layout(dtype, array.shape, strides, "cpu", array.flags.writeable)
    span, address = affine.span(seen.shape, seen.strides), array.ctypes.data
    return wrap(ForeignStorage(array, address + span.start * size, len(span) * size), seen, address)


class _Exported:
    """The base of an array over a tensor's memory, which it keeps alive."""

    def __init__(self, tensor: Tensor) -> None:
        seen, self.storage = tensor._layout, tensor._storage
        self.__array_interface__ = {
            "version": 3,
            "shape": seen.shape,
            "strides": tuple(stride * seen.dtype.itemsize for stride in seen.strides),
            "typestr": _TYPE_STRINGS[seen.dtype],
            "data": (tensor._address, not seen.writable),
        }


def raw_array(tensor: Tensor) -> NDArray[Any]:
    """An array over the tensor's memory, with bfloat16 as uint16."""
    return np.asarray(_Exported(tensor))


def readable(tensor: Tensor) -> Tensor:
    if interceptors and (interceptor := current()):
        return interceptor.readable(tensor)
    if tensor._layout.device == META:
        raise RuntimeError("a tensor from a dump has no values")
    return tensor


def array_of(tensor: Tensor) -> NDArray[Any]:
    array = raw_array(readable(tensor))
    return array.view(dtypes.to_numpy(BF16)) if tensor._layout.dtype is BF16 else array


def only_element(tensor: Tensor) -> Number:
    kind = _C_TYPES.get(tensor._layout.dtype)
    if kind is None:
        found: Number = array_of(tensor).item()
    else:
        holder = readable(tensor)
        found = kind.from_address(holder._address).value
    return found


def _holds_float64(data: Any) -> bool:
    """Whether float64 comes from a typed element, and not just from Python's floats."""
    if not isinstance(data, list | tuple):
        return getattr(data, "dtype", None) in (F64, np.float64)
    return not set(map(type, data)) <= {float, int, bool} and any(map(_holds_float64, data))


def _check_nesting(op: str, data: Any) -> None:
    """NumPy would take very long over a list that holds itself twice."""
    for _ in range(MAX_DIMENSIONS + 1):
        if not isinstance(data, list | tuple) or not data:
            return
        data = data[0]
    raise ValueError(f"{op}: data is nested more than {MAX_DIMENSIONS} deep")


def parse(op: str, data: Any) -> NDArray[Any]:
    """Numbers in nested sequences, as an array."""
    _check_nesting(op, data)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{op}: data is not rectangular: {error}") from None
    if array.dtype.kind in "OUS" and not isinstance(data, np.ndarray):
        for leaf in array.flat:
            if arguments.as_number(leaf) is None:
                raise arguments.wrong_type(op, "data", "made of real numbers", data)
    return array


def _from_python(op: str, array: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """Numbers that a user typed are checked as `fill_` checks them, but floats may overflow."""
    if dtype in dtypes.INTEGERS and array.size:
        for extreme in (array.min(), array.max()):
            arguments.element(op, extreme, dtype, "element")
        array = array.astype(np.int64)
    elif dtype in dtypes.HALVES:
        array = array.astype(np.float32)
    return array.astype(dtypes.to_numpy(dtype), copy=False)


def from_data(op: str, data: Any, dtype: DType | None = None) -> Tensor:
    """A new tensor that holds a copy of a number, nested sequences or an array."""
    if isinstance(data, np.ma.MaskedArray):
        raise TypeError(f"{op}: a masked array would lose its mask; pass array.filled(...)")
    array = parse(op, data)
    if isinstance(data, bool | int | float | list | tuple | range) and not isinstance(
        data, np.generic
    ):
        if array.dtype.kind == "c":
            raise arguments.wrong_type(op, "data", "made of real numbers", data)
        if dtype is None and array.dtype == np.float64 and not _holds_float64(data):
            dtype = promotion.default_float()
        dtype = dtype or (
            dtypes.I64 if array.dtype.kind in "O" or array.dtype == np.uint64 else None
        )
        with np.errstate(over="ignore"):
            array = _from_python(op, array, dtype or dtype_of(op, array.dtype.newbyteorder("=")))
    elif dtype is not None and array.dtype.kind == "u" and array.dtype.itemsize > 1:
        if array.size and array.max() >= 2**63 and not dtype.is_floating_point:
            raise InvalidError(f"{op}: element {array.max()} does not fit in {dtype.name}")
        array = array.astype(np.float64 if dtype.is_floating_point else np.int64)
    result = new_tensor(layout(dtype_of(op, array.dtype.newbyteorder("=")), array.shape), op)
    if result._layout.device != META:
        array_of(result)[...] = array
    return result if dtype is None else result.to(dtype)
