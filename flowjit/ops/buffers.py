"""`asarray` and `frombuffer`, which share memory where they can."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowjit.core import arguments
from flowjit.core import device as devices
from flowjit.core.composite import composite
from flowjit.core.promotion import default_float
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import DType, to_numpy
from flowjit.ops.creation import as_tensor
from flowjit.ops.interop.dlpack import from_dlpack


@composite("function")
def frombuffer(
    buffer: Any, *, dtype: DType, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A vector over the bytes of `buffer`. They are copied if read-only or not aligned."""
    array = np.frombuffer(buffer, to_numpy(dtype), count, offset)
    if not array.size:
        raise ValueError(f"frombuffer: count {count} and offset {offset} leave no element")
    return as_tensor(array if array.flags.writeable else array.copy()).requires_grad_(requires_grad)


@composite("function")
def asarray(
    obj: Any,
    *,
    dtype: DType | None = None,
    device: Any = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """A tensor from any array, buffer or list. With `copy=False`, it raises if it must copy."""
    if isinstance(obj, bytes | bytearray | memoryview):
        obj = np.frombuffer(obj, to_numpy(dtype or default_float()))
    elif arguments.array_library(obj) not in (None, "numpy"):
        obj = from_dlpack(obj)
    result = as_tensor(obj, dtype, None if device is None else devices.device(device))
    address = obj.ctypes.data if isinstance(obj, np.ndarray) else None
    is_shared = result is obj or (address is not None and result.data_ptr() == address)
    if copy is False and not is_shared and result.numel():
        raise ValueError(f"asarray: copy=False, but {arguments.describe(obj)} must be copied")
    result = result.clone() if copy and is_shared else result
    if requires_grad is False:
        return result.detach() if result.requires_grad else result
    return result.requires_grad_() if requires_grad else result
