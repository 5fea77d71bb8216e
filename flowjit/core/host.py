"""Converts between tensors and host data: Python numbers, nested lists and NumPy arrays."""

from __future__ import annotations

import ctypes
from functools import reduce
from operator import getitem
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from flowjit.core import arguments, promotion
from flowjit.core.basic_ops import moved
from flowjit.core.errors import InvalidError
from flowjit.core.modes import active_modes, flush_for, tracers, varies
from flowjit.core.op import FILL, as_dtype
from flowjit.core.tensor import Tensor, allocated, has_values, new_tensor, view_of, wrap
from flowjit.core.transfer import C_TYPES, readable
from flowjit.ir import dtypes
from flowjit.ir.dtypes import BF16, DType
from flowjit.ir.sizes import example
from flowjit.runtime.array import MAX_DIMENSIONS, READ_ONLY, Layout, Shape, Strides
from flowjit.runtime.array import layout as make_layout
from flowjit.runtime.cuda import driver
from flowjit.runtime.cuda.memory import BorrowedStorage
from flowjit.runtime.storage import ForeignStorage, SharedStorage, loan, original

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BY_NUMPY = {dtypes.to_numpy(dtype): dtype for dtype in dtypes.KNOWN if dtype is not BF16}
_TYPE_STRINGS = {dtype: kind.str for kind, dtype in _BY_NUMPY.items()} | {BF16: "<u2"}

# NumPy's C interface has an array's address right after the object's header. `array.ctypes.data`
# takes as long as a small exported program does.
_DATA_OFFSET, _word_at = object.__basicsize__, ctypes.c_uint64.from_address
_MAX_ARRAY_LAYOUTS = 256
_array_layouts: dict[tuple[object, ...], Layout] = {}  # Of contiguous arrays.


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
    names = ", ".join(dtype.name for dtype in dtypes.KNOWN)
    raise TypeError(f"{op}: NumPy's {kind.name} is not supported; the dtypes are {names}")


def element_strides(op: str, shape: Shape, strides: Strides, dtype: DType) -> Strides:
    size = dtype.itemsize
    if any(s % size for s, extent in zip(strides, shape, strict=True) if extent > 1):
        raise ValueError(
            f"{op}: the array's strides {strides} are not multiples of its {size}-byte "
            "elements; copy it first"
        )
    return tuple([stride // size for stride in strides])


def share_array(op: str, array: NDArray[Any]) -> Tensor:
    flags, address = array.flags, _word_at(id(array) + _DATA_OFFSET).value
    key = array.dtype, array.shape, flags.writeable
    if flags.c_contiguous and address and not tracers and (layout := _array_layouts.get(key)):
        storage = SharedStorage(array, address, layout.nbytes)
        storage.lent = 1
        return wrap(storage, layout)
    dtype = dtype_of(op, array.dtype)
    strides = None if flags.c_contiguous else element_strides(op, array.shape, array.strides, dtype)
    layout = make_layout(dtype, array.shape, strides, "cpu", 0 if flags.writeable else READ_ONLY)
    if flags.c_contiguous:
        if len(_array_layouts) >= _MAX_ARRAY_LAYOUTS:
            _array_layouts.clear()
        _array_layouts[key] = layout
    return share_memory(op, array, address, layout)


def share_memory(op: str, owner: object, address: int, layout: Layout) -> Tensor:
    """A tensor whose first element is at `address`, in memory that `owner` keeps alive."""
    span, size = layout.span(), layout.dtype.itemsize
    # An empty array may have the address 0, which here would mean a tensor without values.
    extent = address + span.start * size or 256, len(span) * size
    if layout.device == "cpu":
        storage: ForeignStorage = SharedStorage(owner, *extent)
    elif address % size:
        raise ValueError(f"{op}: GPU memory at {address:#x} is not aligned for {layout.dtype.name}")
    else:
        storage = BorrowedStorage(owner, *extent, driver.device(layout.device))
    storage.lent = 1
    flush_for(storage, to_write=True)
    return wrap(storage, layout, -span.start * size)


def array_interface(tensor: Tensor) -> dict[str, Any]:
    layout = tensor._layout
    return {
        "version": 3,
        "shape": layout.shape,
        "strides": tuple([stride * layout.dtype.itemsize for stride in layout.strides]),
        "typestr": _TYPE_STRINGS[layout.dtype],
        "data": (tensor._address, bool(layout.flags & READ_ONLY)),
    }


def raw_array(tensor: Tensor, lent: bool = False) -> NDArray[Any]:
    """An array over the tensor's memory, which it keeps alive, with bfloat16 as uint16.

    Pass `lent` if the user gets the array, since it can then be read or written at any time.
    """
    if lent:
        flush_for(tensor._storage, to_write=True)
    storage = loan(tensor._storage) if lent else tensor._storage
    return np.asarray(SimpleNamespace(__array_interface__=array_interface(tensor), storage=storage))


def raw_bytes(contiguous: Tensor) -> NDArray[np.uint8]:
    """A flat array over the bytes of a contiguous tensor on the CPU, once they are computed."""
    return raw_array(readable(contiguous)).reshape(-1).view(np.uint8)


def copy_of(dense: Tensor) -> Tensor:
    """A copy, on the CPU, of a tensor that has no gaps. It runs no op, and no mode sees it."""
    layout = dense._layout
    memory = np.empty(layout.nbytes + 64, np.uint8)
    start = memory.ctypes.data + -memory.ctypes.data % 64
    if layout.device == "cpu":
        ctypes.memmove(start, dense._address, layout.nbytes)
    elif layout.nbytes:
        driver.device(layout.device).call("cuMemcpyDtoH", start, dense._address, layout.nbytes)
    plain = make_layout(layout.dtype, layout.shape, layout.strides)
    return wrap(ForeignStorage(memory, start, layout.nbytes), plain)


def raw_values(tensor: Tensor) -> NDArray[Any]:
    """`raw_array` to read from, which for a tensor on a GPU is a copy. It runs no op."""
    layout = tensor._layout
    if layout.device == "cpu":
        return raw_array(tensor)
    span, size = layout.span(), layout.dtype.itemsize
    flat = make_layout(layout.dtype, (len(span),), None, layout.device)
    memory = copy_of(wrap(tensor._storage, flat, tensor._offset + span.start * size))._storage
    plain = make_layout(layout.dtype, layout.shape, layout.strides)
    return raw_array(wrap(memory, plain, -span.start * size))


def expose(tensor: Tensor) -> Tensor:
    """Call this before handing out a tensor's address. It marks the memory as shared forever."""
    tensor = readable(tensor)
    flush_for(tensor._storage, to_write=True)
    original(tensor._storage).lent += 1
    return tensor


def array_of(tensor: Tensor, lent: bool = False) -> NDArray[Any]:
    """The tensor's own memory if that is on the CPU, and otherwise a copy."""
    array = raw_array(moved("cpu", readable(tensor), "cpu"), lent)
    return array.view(dtypes.to_numpy(BF16)) if tensor._layout.dtype is BF16 else array


def from_float(op: str, value: float, dtype: DType) -> Tensor:
    """`from_data` for one float32 or float64 on the CPU, in a tenth of the time."""
    result = allocated(make_layout(dtype, ()), op)
    if address := result._storage.address:
        C_TYPES[dtype].from_address(address).value = value
    return result


def _check_nesting(op: str, data: Any) -> None:
    """NumPy would take very long to reject a list that contains itself twice."""
    for _ in range(MAX_DIMENSIONS + 1):
        if not isinstance(data, list | tuple) or not data:
            return
        data = data[0]
    raise ValueError(f"{op}: data is nested more than {MAX_DIMENSIONS} deep")


def _without_tensors(data: Any, kinds: set[Any], depth: int = 0) -> Any:
    """Replaces the tensors in `data` by arrays. Adds each leaf's dtype or type to `kinds`."""
    if isinstance(data, Tensor):
        array = array_of(data)
        kinds.add(array.dtype)
        # PyTorch takes a tensor of one element as a number.
        return array.reshape(()) if array.size == 1 and depth else array
    if not isinstance(data, list | tuple) or depth > MAX_DIMENSIONS:
        kinds.add(data.dtype if isinstance(data, np.generic | np.ndarray) else type(data))
        return data
    if (found := set(map(type, data))) <= {float, int, bool, complex}:
        kinds |= found
        return data
    return [_without_tensors(item, kinds, depth + 1) for item in data]


def _parse(op: str, data: Any) -> tuple[NDArray[Any], set[Any]]:
    _check_nesting(op, data)
    kinds: set[Any] = set()
    plain = _without_tensors(data, kinds)
    try:
        array = np.asarray(plain)
    except ValueError as error:
        raise ValueError(f"{op}: data is not rectangular: {error}") from None
    if isinstance(data, np.ndarray):
        return array, kinds
    if array.dtype == np.float64 and int in kinds and np.abs(array).max() >= 2**53:
        array = np.asarray(plain, object)  # The ints would lose digits.
    if array.dtype.kind in "OUS" and any(arguments.as_operand(x) is None for x in array.flat):
        raise arguments.wrong_type(op, "data", "made of numbers", data)
    return array, kinds


def parse(op: str, data: Any) -> NDArray[Any]:
    """Converts nested sequences of numbers to an array."""
    return _parse(op, data)[0]


def _infer_dtype(op: str, array: NDArray[Any], kinds: set[Any]) -> DType:
    """Python's floats count as the default float, and its ints as int64."""
    default = promotion.default_float()
    plain = {float: default, int: dtypes.I64, range: dtypes.I64, bool: dtypes.BOOL}
    plain[complex] = dtypes.complex_type(default)
    found = [
        plain.get(kind)
        or dtype_of(op, (kind if isinstance(kind, np.dtype) else array.dtype).newbyteorder("="))
        for kind in kinds
    ]
    return reduce(promotion.promote_types, found) if found else default


def _cast_literals(op: str, array: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """Python numbers are checked as `fill_` checks them, except that floats may overflow."""
    if array.dtype.kind == "c" and not dtype.is_complex:
        raise TypeError(f"{op}: data has complex numbers, which {dtype.name} cannot hold")
    if dtype.kind in ("int", "uint") and array.size:
        for extreme in (array.min(), array.max()):
            arguments.element(op, extreme, dtype, "element")
        if array.dtype == object and dtype is dtypes.U64:
            array = array % 2**64
        array = array.astype(np.uint64 if dtype is dtypes.U64 else np.int64)
    elif dtype in dtypes.HALVES:
        array = array.astype(np.float32)
    return array.astype(dtypes.to_numpy(dtype), copy=False)


def _examples(data: Any) -> Any:
    return list(map(_examples, data)) if isinstance(data, list | tuple) else example(data)


def _from_sizes(op: str, data: Any, dtype: DType | None, place: str) -> Tensor:
    """An exported program fills in each element when it runs, as some are its dynamic sizes."""
    array, kinds = _parse(op, _examples(data))
    dtype = dtype or _infer_dtype(op, array, kinds)
    result = new_tensor(make_layout(dtype, array.shape, None, place), op)
    for offset, index in enumerate(np.ndindex(array.shape)):
        value = arguments.element(op, reduce(getitem, index, data), dtype, "element")
        FILL.run((), view_of(result, (), (), offset), value)
    return result


def is_masked(data: object) -> bool:
    """Naming `np.ma` imports it, which takes milliseconds, so only a subclass is asked about."""
    is_subclass = isinstance(data, np.ndarray) and type(data) is not np.ndarray
    return is_subclass and isinstance(data, np.ma.MaskedArray)


def from_data(op: str, data: Any, dtype: DType | None = None, place: str = "cpu") -> Tensor:
    """A new tensor that holds a copy of a number, nested sequences or an array."""
    if is_masked(data):
        raise TypeError(f"{op}: a masked array would lose its mask; pass array.filled(...)")
    if active_modes and varies(data):
        return _from_sizes(op, data, dtype, place)
    array, kinds = _parse(op, data)
    if isinstance(data, bool | int | float | complex | list | tuple | range):
        with np.errstate(over="ignore"):
            array = _cast_literals(op, array, dtype or _infer_dtype(op, array, kinds))
    elif (
        dtype is not None and array.dtype.kind == "u" and dtype in dtypes.ALL and array.itemsize > 1
    ):
        # NumPy casts, since no kernel for these types is precompiled.
        if array.size and array.max() >= 2**63 and not dtype.is_floating_point:
            raise InvalidError(f"{op}: element {array.max()} does not fit in {dtype.name}")
        array = array.astype(np.float64 if dtype.is_floating_point else np.int64)
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    if place != "cpu":
        result = moved(op, share_array(op, array.astype(native, order="C", copy=False)), place)
    else:
        result = allocated(make_layout(dtype_of(op, native), array.shape), op)
        if has_values(result):
            raw_array(result).view(native)[...] = array
    return result if dtype is None else as_dtype(result, dtype)


def promoted_with_array(op: str, tensor: Tensor, array: NDArray[Any]) -> tuple[Tensor, Tensor]:
    """An operator's operands in NumPy's common dtype, since PyTorch leaves such a call to NumPy."""
    other = from_data(op, array)
    pair = tensor.dtype, other.dtype
    if BF16 in pair:  # NumPy has no rules for it.
        return tensor, other
    common = dtype_of(op, np.result_type(*map(dtypes.to_numpy, pair)))
    if not any(x.is_differentiable for x in pair):
        if op == "true_divide":
            common = dtypes.F64
        elif common is dtypes.F64:  # It would round uint64 and int64, so the op is left to refuse.
            return tensor, other
    return as_dtype(tensor, common), as_dtype(other, common)
