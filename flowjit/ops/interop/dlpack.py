"""Shares memory with other libraries, by DLPack and by the CUDA array interface."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowjit.core import arguments, host
from flowjit.core.device import DeviceLike, place
from flowjit.core.registry import public
from flowjit.core.tensor import Tensor
from flowjit.core.transfer import readable
from flowjit.ir.dtypes import BF16, F16
from flowjit.runtime import dlpack
from flowjit.runtime.array import READ_ONLY
from flowjit.runtime.array import layout as make_layout
from flowjit.runtime.cuda import driver
from flowjit.runtime.cuda.driver import LEGACY_STREAM
from flowjit.runtime.dlpack import CPU, CUDA
from flowjit.runtime.storage import DeviceStorage, ForeignStorage

_ON_HOST, _ON_GPU = (CPU, dlpack.CUDA_HOST), (CUDA, dlpack.CUDA_MANAGED)


def _prepare_export(tensor: Tensor) -> Tensor:
    tensor = readable(tensor)
    if tensor.requires_grad:
        raise BufferError("a tensor that requires grad cannot be shared; use detach()")
    storage = tensor._storage
    while isinstance(storage, ForeignStorage):
        storage = storage.owner
    if isinstance(storage, DeviceStorage):
        storage.exported = True
    return tensor


@public("method", name="__dlpack_device__")
def _dlpack_device(self: Tensor) -> tuple[int, int]:
    return (CUDA, self.device.index or 0) if self.is_cuda else (CPU, 0)


def _copy_flag(op: str, copy: Any) -> bool | None:
    return None if copy is None else arguments.flag(op, "copy", copy)


@public("method", name="__dlpack__")
def _dlpack(
    self: Tensor,
    *,
    stream: int | None = None,
    max_version: Any = None,
    dl_device: Any = None,
    copy: bool | None = None,
) -> Any:
    """A DLPack capsule.

    It holds a copy if a stride is negative, which PyTorch cannot take, or if the memory is
    read-only and the consumer's version cannot say so.
    """
    copy, layout = _copy_flag("__dlpack__", copy), self._layout
    wanted = _dlpack_device(self) if dl_device is None else tuple(dl_device)
    must_copy = (
        wanted != _dlpack_device(self)
        or min(layout.strides, default=0) < 0
        or (layout.flags & READ_ONLY and (max_version is None or max_version[0] < 1))
    )
    if (wanted != (CPU, 0) and wanted[0] != CUDA) or (must_copy and copy is False):
        raise BufferError(
            f"__dlpack__: {arguments.describe(self)} cannot be shared with device {wanted} as it is"
        )
    is_stream = type(stream) is int and (stream > 0 or stream == -1)
    if stream is not None and (wanted[0] == CPU or not is_stream):
        raise ValueError(f"__dlpack__: stream cannot be {stream!r} for device {wanted}")
    if must_copy or copy:
        self = self.to(f"cuda:{wanted[1]}" if wanted[0] == CUDA else "cpu", copy=True)
    self = _prepare_export(self)
    # NumPy makes the capsule, because a deleter must be C code that any thread may call. It never
    # reads the memory. It knows neither GPUs nor bfloat16, so those are filled in afterwards.
    # The array stays out of any variable, since a debugger that printed GPU memory would crash.
    exported = self.view(F16) if self.dtype is BF16 else self
    capsule = host.raw_array(exported, lent=True).__dlpack__(max_version=max_version)
    managed = dlpack.contents("__dlpack__", capsule)
    if (must_copy or copy) and isinstance(managed, dlpack.Versioned):
        managed.flags |= dlpack.IS_COPIED
    managed.tensor.device_type, managed.tensor.device_id = wanted
    if self.dtype is BF16:
        managed.tensor.code = dlpack.BFLOAT
    if self.is_cuda and stream not in (None, -1):
        driver.device(self._layout.device).order(LEGACY_STREAM, stream)
    return capsule


def _capsule_of(producer: Any, wanted: str | None, copy: bool | None) -> Any:
    # PyTorch negates lazily, as for `x.conj().imag`, and would export the memory without the sign.
    if arguments.array_library(producer) == "torch" and producer.is_neg():
        raise BufferError("from_dlpack: the tensor has its negative bit set; call .resolve_neg()")
    kind = producer.__dlpack_device__()[0]
    stream = {"stream": LEGACY_STREAM} if kind in _ON_GPU else {}
    options: dict[str, Any] = {"copy": False} if copy is False else {}
    if wanted and kind not in (*_ON_HOST, *_ON_GPU):
        options["dl_device"] = (CPU, 0)  # Only the producer can read that device.
    try:
        return producer.__dlpack__(**stream, max_version=dlpack.VERSION, **options)
    except TypeError:  # The specification's way to detect an older producer.
        return producer.__dlpack__(**stream)


def _from_capsule(capsule: Any) -> Tensor:
    if type(capsule).__name__ != "PyCapsule":
        raise arguments.wrong_type("from_dlpack", "ext_tensor", "a DLPack producer", capsule)
    managed = dlpack.contents("from_dlpack", capsule)
    given = managed.tensor
    if given.device_type not in (*_ON_HOST, *_ON_GPU):
        raise BufferError(
            f"from_dlpack: DLPack's device type {given.device_type} is neither the CPU nor CUDA; "
            "device='cpu' asks the producer for a copy"
        )
    where = "cpu" if given.device_type in _ON_HOST else f"cuda:{given.device_id}"
    layout = dlpack.layout_of("from_dlpack", managed, place("from_dlpack", where))
    address = given.data + given.byte_offset
    return host.share_memory("from_dlpack", dlpack.consume(capsule, managed), address, layout)


@public("function")
def from_dlpack(ext_tensor: Any, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of another library's array, or of a DLPack capsule.

    It is a copy if `copy` is true, or if `device` is another one; `copy=False` then raises. Memory
    that its library holds to be immutable, as JAX does, gives a tensor that refuses writes.
    """
    copy = _copy_flag("from_dlpack", copy)
    wanted = None if device is None else place("from_dlpack", device)
    if isinstance(ext_tensor, Tensor):
        shared = ext_tensor.detach()
    elif hasattr(ext_tensor, "__dlpack__"):
        shared = _from_capsule(_capsule_of(ext_tensor, wanted, copy))
    else:
        shared = _from_capsule(ext_tensor)
    if copy is False and wanted not in (None, shared._layout.device):
        raise ValueError(
            f"from_dlpack: the data is on {shared.device}, so device={wanted!r} needs a copy, "
            "but copy is False"
        )
    return shared.to(wanted, copy=bool(copy))


@public("property", name="__cuda_array_interface__")
def _cuda_array_interface(self: Tensor) -> dict[str, Any]:
    """The CUDA array interface, version 3. A consumer must synchronise with its `stream`."""
    if not self.is_cuda:
        raise AttributeError("a tensor on the CPU has no __cuda_array_interface__; use .cuda()")
    described = host.array_interface(host.expose(_prepare_export(self)))
    return described | {
        "typestr": "<V2" if self.dtype is BF16 else described["typestr"],
        "data": (self._address if self.numel() else 0, described["data"][1]),
        "strides": None if self._layout.contiguous else described["strides"],
        "stream": LEGACY_STREAM,
    }


def from_cuda_array(op: str, source: Any) -> Tensor:
    given = source.__cuda_array_interface__
    if missing := {"shape", "typestr", "data"} - given.keys():
        raise ValueError(f"{op}: the __cuda_array_interface__ lacks {sorted(missing)}")
    if given.get("mask") is not None or given.get("stream") == 0:
        raise ValueError(f"{op}: a CUDA array must have no mask, and a stream other than 0")
    (address, read_only), index = given["data"], 0
    if address:
        kind = driver.api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        index = driver.call("cuPointerGetAttribute", kind, address)
    device, shape = driver.device(f"cuda:{index}"), tuple(given["shape"])
    dtype = BF16 if given["typestr"] == "<V2" else host.dtype_of(op, np.dtype(given["typestr"]))
    if min(shape, default=0) < 0 or (all(shape) and not address):
        raise ValueError(f"{op}: the CUDA array has shape {list(shape)} at address {address}")
    strides = given.get("strides")
    strides = host.element_strides(op, shape, strides, dtype) if strides else None
    layout = make_layout(dtype, shape, strides, device.name, READ_ONLY if read_only else 0)
    device.order(given.get("stream") or LEGACY_STREAM, LEGACY_STREAM)
    return host.share_memory(op, source, address, layout)
