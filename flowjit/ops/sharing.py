"""Shares memory with other libraries, by DLPack and by the CUDA array interface.

NumPy makes and consumes the capsules, and manages their lifetime. It knows neither GPUs nor
bfloat16, so those cross it as CPU memory and float16, with the capsule changed on the way. It never
reads the memory.
"""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowjit.core import arguments, host
from flowjit.core.tensor import Tensor
from flowjit.core.transfer import settled
from flowjit.ir.dtypes import BF16, F16
from flowjit.runtime.cuda import driver
from flowjit.runtime.cuda.driver import LEGACY_STREAM
from flowjit.runtime.cuda.memory import DeviceStorage
from flowjit.runtime.storage import ForeignStorage

__all__ = ["from_dlpack"]

_CPU, _CUDA, _CUDA_MANAGED = 1, 2, 13
_FLOAT, _BFLOAT = 2, 4
_IS_COPIED = 2
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Head(ctypes.Structure):
    """The start of a `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


class _Envelope(ctypes.Structure):
    """The start of a `DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("head", _Head),
    )


def _envelope(capsule: Any) -> _Envelope | None:
    """The first kind of capsule has none."""
    if (name := _capsule_name(capsule)) == b"dltensor":
        return None
    if name != b"dltensor_versioned":
        raise RuntimeError("from_dlpack: the capsule is not DLPack's, or has been consumed already")
    found = _Envelope.from_address(_capsule_pointer(capsule, name))
    if found.major != 1:  # Its fields may then lie elsewhere.
        raise BufferError(f"from_dlpack: the capsule is of DLPack {found.major}, and not of 1")
    return found


def _head(capsule: Any) -> _Head:
    found = _envelope(capsule)
    return found.head if found else _Head.from_address(_capsule_pointer(capsule, b"dltensor"))


def _lent(tensor: Tensor) -> Tensor:
    tensor = settled(tensor)
    if tensor.requires_grad:
        raise BufferError("a tensor that requires grad cannot be shared; use detach()")
    storage = tensor._storage
    while isinstance(storage, ForeignStorage):
        storage = storage.owner
    if isinstance(storage, DeviceStorage):
        storage.exported = True
    return tensor


def _dlpack_device(self: Tensor) -> tuple[int, int]:
    return (_CUDA, self.device.index or 0) if self.is_cuda else (_CPU, 0)


def _dlpack(
    self: Tensor,
    *,
    stream: int | None = None,
    max_version: Any = None,
    dl_device: Any = None,
    copy: bool | None = None,
) -> Any:
    """A DLPack capsule. Negative strides, which PyTorch cannot take, are copied away."""
    wanted = _dlpack_device(self) if dl_device is None else tuple(dl_device)
    must_copy = wanted != _dlpack_device(self) or min(self._layout.strides, default=0) < 0
    if wanted[0] not in (_CPU, _CUDA) or (must_copy and copy is False):
        raise BufferError(
            f"__dlpack__: {arguments.describe(self)} cannot be shared with device {wanted} as it is"
        )
    if stream is not None and (
        wanted[0] == _CPU or type(stream) is not int or stream == 0 or stream < -1
    ):
        raise ValueError(f"__dlpack__: stream cannot be {stream!r} for device {wanted}")
    if must_copy or copy:
        self = self.to(f"cuda:{wanted[1]}" if wanted[0] == _CUDA else "cpu", copy=True)
    self = _lent(self)
    capsule = host.raw_array(self.view(F16) if self.dtype is BF16 else self, lent=True).__dlpack__(
        max_version=max_version
    )
    if (must_copy or copy) and (envelope := _envelope(capsule)):
        envelope.flags |= _IS_COPIED
    head = _head(capsule)
    head.device_type, head.device_id = wanted
    if self.dtype is BF16:
        head.type_code = _BFLOAT
    if self.is_cuda and stream not in (None, -1):
        driver.device(self._layout.device).order(LEGACY_STREAM, stream)
    return capsule


class _Producer:
    def __init__(self, source: Any) -> None:
        self.source, self.place, self.is_bfloat16 = source, "cpu", False
        self.capsule: Any = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source
        if hasattr(capsule, "__dlpack__"):
            if capsule.__dlpack_device__()[0] in (_CUDA, _CUDA_MANAGED):
                options["stream"] = LEGACY_STREAM
            capsule = capsule.__dlpack__(**options)
        head = _head(capsule)
        self.capsule, self.original = capsule, bytes(head)
        self.is_versioned = _envelope(capsule) is not None
        if head.device_type in (_CUDA, _CUDA_MANAGED):
            self.place = driver.device(f"cuda:{head.device_id}").name
            head.device_type, head.device_id = _CPU, 0
        if head.type_code == _BFLOAT:
            head.type_code, self.is_bfloat16 = _FLOAT, True
        return capsule

    def consume(self) -> NDArray[Any]:
        try:
            array = np.from_dlpack(self)
        except BaseException:
            if self.capsule is not None:
                # Its owner may offer it to another library.
                ctypes.memmove(
                    ctypes.addressof(_head(self.capsule)), self.original, len(self.original)
                )
            raise
        if self.is_versioned:
            return array
        # The first kind of capsule cannot say, and NumPy alone takes that for read-only.
        described = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        return np.asarray(SimpleNamespace(__array_interface__=described, owner=array))


def from_dlpack(ext_tensor: Any) -> Tensor:
    """A tensor that shares the memory of another library's array, or of a DLPack capsule."""
    if isinstance(ext_tensor, Tensor):
        return ext_tensor.detach()
    if not hasattr(ext_tensor, "__dlpack__") and type(ext_tensor).__name__ != "PyCapsule":
        raise arguments.wrong_type("from_dlpack", "ext_tensor", "a DLPack producer", ext_tensor)
    producer = _Producer(ext_tensor)
    array = producer.consume()
    tensor = host.share_array("from_dlpack", array, producer.place)
    return tensor.view(BF16) if producer.is_bfloat16 else tensor


def _cuda_array_interface(self: Tensor) -> dict[str, Any]:
    """Version 3. A consumer has to wait for the stream that it names."""
    if not self.is_cuda:
        raise AttributeError("a tensor on the CPU has no __cuda_array_interface__; use .cuda()")
    described = host.array_interface(host.expose(_lent(self)))
    return described | {
        "typestr": "<V2" if self.dtype is BF16 else described["typestr"],
        "data": (self._address if self.numel() else 0, described["data"][1]),
        "strides": None if self._layout.contiguous else described["strides"],
        "stream": LEGACY_STREAM,
    }


def from_cuda_array(op: str, source: Any) -> Tensor:
    """A tensor over the memory of an object that has a `__cuda_array_interface__`."""
    given = source.__cuda_array_interface__
    if missing := {"shape", "typestr", "data"} - given.keys():
        raise ValueError(f"{op}: the __cuda_array_interface__ lacks {sorted(missing)}")
    if given.get("mask") is not None or given.get("stream") == 0:
        raise ValueError(f"{op}: a CUDA array must have no mask, and a stream other than 0")
    address, index = given["data"][0], 0
    if address:
        kind = driver.api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        index = driver.call("cuPointerGetAttribute", kind, address)
    device, is_bfloat16 = driver.device(f"cuda:{index}"), given["typestr"] == "<V2"
    described = {
        "version": 3,
        "shape": tuple(given["shape"]),
        "strides": given.get("strides") and tuple(given["strides"]),
        "typestr": "<f2" if is_bfloat16 else given["typestr"],
        # NumPy would replace the null address of an empty array by memory of its own.
        "data": (address or 256, given["data"][1]),
    }
    array = np.asarray(SimpleNamespace(__array_interface__=described, owner=source))
    device.order(given.get("stream") or LEGACY_STREAM, LEGACY_STREAM)
    tensor = host.share_array(op, array, device.name)
    return tensor.view(BF16) if is_bfloat16 else tensor


class Methods:
    __dlpack__, __dlpack_device__ = _dlpack, _dlpack_device
    __cuda_array_interface__ = property(_cuda_array_interface)
