"""Hands values and memory to Python, NumPy and other libraries, and takes them back."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowjit.core import arguments, host
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Number, Tensor
from flowjit.ir.dtypes import BF16, F16

__all__ = ["from_dlpack", "from_numpy", "is_tensor"]


def is_tensor(obj: object) -> bool:
    """Whether `obj` is a flowjit Tensor."""
    return isinstance(obj, Tensor)


def from_numpy(ndarray: NDArray[Any]) -> Tensor:
    """A tensor that shares the array's memory. That of a read-only array cannot be written to."""
    if not isinstance(ndarray, np.ndarray) or isinstance(ndarray, np.ma.MaskedArray):
        raise arguments.wrong_type(
            "from_numpy", "its argument", "a NumPy array without a mask", ndarray
        )
    return host.share_array("from_numpy", ndarray)


def numpy(self: Tensor, *, force: bool = False) -> NDArray[Any]:
    """An array that shares this tensor's memory. bfloat16 becomes that of `ml_dtypes`."""
    return host.array_of(self)


def _as_array(self: Tensor, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
    return np.array(host.array_of(self), dtype, copy=copy)


def item(self: Tensor) -> Number:
    """The only element, as a Python number."""
    if self._layout.numel != 1:
        raise InvalidError(f"item: {arguments.describe(self)} is not a single number")
    return host.only_element(self)


def tolist(self: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    return host.array_of(self).tolist()


def _truth(self: Tensor) -> bool:
    if self._layout.numel != 1:
        raise InvalidError(
            f"the truth of {arguments.describe(self)} is ambiguous; use any() or all()"
        )
    return bool(host.only_element(self))


def _as_int(self: Tensor) -> int:
    return int(item(self))


def _as_float(self: Tensor) -> float:
    return float(item(self))


def _as_index(self: Tensor) -> int:
    if self._layout.numel != 1 or self._layout.dtype.is_floating_point:
        raise TypeError(f"{arguments.describe(self)} is not a single integer")
    return int(host.only_element(self))


# NumPy makes and consumes the capsules, and manages their lifetime. It lacks only bfloat16, which
# therefore crosses as float16, with the type code in the capsule changed on the way.
_CPU, _FLOAT, _BFLOAT = 1, 2, 4
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _type_code(capsule: Any) -> ctypes.c_uint8:
    name = _capsule_name(capsule)
    if name not in _CODE_OFFSETS:
        raise RuntimeError("from_dlpack: the capsule is not DLPack's, or has been consumed already")
    return ctypes.c_uint8.from_address(_capsule_pointer(capsule, name) + _CODE_OFFSETS[name])


def _export(
    self: Tensor,
    *,
    stream: Any = None,
    max_version: Any = None,
    dl_device: Any = None,
    copy: bool | None = None,
) -> Any:
    """A DLPack capsule. Negative strides, which PyTorch cannot take, are copied away."""
    seen = self._layout
    if min(seen.strides, default=0) < 0:
        if copy is False:
            raise BufferError("__dlpack__: a tensor with a negative stride must be copied")
        self = self.clone()
    array = host.array_of(self.view(F16) if seen.dtype is BF16 else self)
    capsule = array.__dlpack__(
        stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
    )
    if seen.dtype is BF16:
        _type_code(capsule).value = _BFLOAT
    return capsule


def _device_for_export(self: Tensor) -> tuple[int, int]:
    return _CPU, 0


class _Producer:
    def __init__(self, source: Any) -> None:
        self.source, self.is_bfloat16 = source, False

    def __dlpack__(self, **options: Any) -> Any:
        is_capsule = type(self.source).__name__ == "PyCapsule"
        capsule = self.source if is_capsule else self.source.__dlpack__(**options)
        code = _type_code(capsule)
        if code.value == _BFLOAT:
            code.value, self.is_bfloat16 = _FLOAT, True
        return capsule


def from_dlpack(ext_tensor: Any) -> Tensor:
    """A tensor that shares the memory of another library's array, or of a DLPack capsule."""
    if isinstance(ext_tensor, Tensor):
        return ext_tensor[...]
    if not hasattr(ext_tensor, "__dlpack__") and type(ext_tensor).__name__ != "PyCapsule":
        raise arguments.wrong_type("from_dlpack", "ext_tensor", "a DLPack producer", ext_tensor)
    producer = _Producer(ext_tensor)
    tensor = host.share_array("from_dlpack", np.from_dlpack(producer))
    return tensor.view(BF16) if producer.is_bfloat16 else tensor


def _restore(array: NDArray[Any]) -> Tensor:
    return host.from_data("unpickle", array)


def _reduce(self: Tensor) -> tuple[Any, ...]:
    """Pickles and copies go by value, never by address."""
    return _restore, (host.array_of(self),), self.__dict__ or None


class Methods:
    numpy, item, tolist, __array__ = numpy, item, tolist, _as_array
    __bool__, __int__, __float__, __index__ = _truth, _as_int, _as_float, _as_index
    __dlpack__, __dlpack_device__, __reduce__ = _export, _device_for_export, _reduce
