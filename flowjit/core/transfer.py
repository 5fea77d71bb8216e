"""Reads a tensor's memory, and copies it from one device to another. Nothing here runs an op."""

import ctypes
from typing import Any, cast

import numpy as np

from flowjit.core.errors import no_values
from flowjit.core.modes import active_modes, current_mode, flush_for
from flowjit.core.tensor import Number, Tensor, allocated, fake_tensor, has_values, wrap
from flowjit.ir import dtypes
from flowjit.ir.dtypes import DType
from flowjit.runtime.array import WRAPPED_NUMBER, batched
from flowjit.runtime.array import layout as make_layout
from flowjit.runtime.cuda import driver
from flowjit.runtime.storage import ForeignStorage

C_TYPES: dict[DType, Any] = {
    dtypes.I32: ctypes.c_int32,
    dtypes.I64: ctypes.c_int64,
    dtypes.F32: ctypes.c_float,
    dtypes.F64: ctypes.c_double,
}


def unreadable_batch() -> RuntimeError:
    return RuntimeError(
        "inside vmap, Python cannot read a batched tensor, as item(), bool() and numpy() do, and "
        "as an op does whose result's shape depends on values; use flowjit.where for a condition"
    )


def readable(tensor: Tensor) -> Tensor:
    """A tensor whose memory holds the values of `tensor`, once queued kernels have run."""
    if tensor._layout.levels:
        raise unreadable_batch()
    if active_modes:
        flush_for(tensor._storage)
        if mode := current_mode():
            tensor = mode.readable(tensor)
    if not tensor._storage.address:
        raise no_values("reading")
    return tensor


def copy_to_device(op: str, tensor: Tensor, place: str) -> Tensor:
    """`tensor` if it is on that device, and otherwise a copy of its bytes. It must be dense."""
    if tensor._layout.device == place:
        return tensor
    if levels := tensor._layout.levels:
        whole = wrap(tensor._storage, tensor._layout.physical, tensor._offset)
        result = copy_to_device(op, whole, place)
        return wrap(result._storage, batched(result._layout, levels), result._offset)
    result = _transfer(op, tensor, place)
    if active_modes and (mode := current_mode()):
        mode.transferred(tensor, result)
    return result


def _transfer(op: str, tensor: Tensor, place: str) -> Tensor:
    layout = tensor._layout
    wanted = make_layout(
        layout.dtype, layout.shape, layout.strides, place, layout.flags & WRAPPED_NUMBER
    )
    if not has_values(tensor) and current_mode():
        return fake_tensor(wanted)
    source, size = readable(tensor), tensor.nbytes
    if place == "cpu":  # NumPy allocates, so that a dispatch mode cannot make it a fake tensor.
        memory = np.empty(size, np.uint8)
        result = wrap(ForeignStorage(memory, memory.ctypes.data, size), wanted)
    else:
        result = allocated(wanted, op)
    if not size or not has_values(result):
        return result
    if place == "cpu":
        driver.device(layout.device).call("cuMemcpyDtoH", result._address, source._address, size)
    elif layout.device == "cpu":
        driver.device(place).call("cuMemcpyHtoD", result._address, source._address, size)
    else:
        to, of = driver.device(place), driver.device(layout.device)
        to.call("cuMemcpyPeer", result._address, to.context, source._address, of.context, size)
    return result


def only_element(tensor: Tensor) -> Number:
    holder, dtype = readable(tensor), tensor._layout.dtype
    if holder._layout.device != "cpu":
        holder = copy_to_device("cpu", holder, "cpu")
    if dtype in C_TYPES:
        element: Number = C_TYPES[dtype].from_address(holder._address).value
        return element
    content = ctypes.string_at(holder._address, dtype.itemsize)
    return cast(Number, np.frombuffer(content, dtypes.to_numpy(dtype)).item())
