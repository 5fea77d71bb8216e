"""DLPack's C structures, and the capsules that carry them between libraries."""

import ctypes
import sys
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint64, c_void_p, py_object
from typing import Any

import numpy as np

from flowjit.ir import dtypes
from flowjit.runtime.array import MAX_DIMENSIONS, READ_ONLY, Layout, LayoutError, layout
from flowjit.runtime.cpython import c_function, immortal
from flowjit.runtime.storage import Finalizer

VERSION = (1, 0)
CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
IS_READ_ONLY, IS_COPIED = 1, 2

_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
BFLOAT = 4
_DTYPES = {f"{x.name}8" if x is dtypes.BOOL else x.name: x for x in dtypes.KNOWN}

_name = c_function("PyCapsule_GetName", c_char_p, py_object)
_pointer = c_function("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
_rename = c_function("PyCapsule_SetName", c_int32, py_object, c_char_p)
_Deleter = ctypes.PYFUNCTYPE(None, c_void_p)


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Unversioned(ctypes.Structure):
    """A `DLManagedTensor`, from before DLPack 1."""

    _fields_ = (("tensor", DLTensor), ("context", c_void_p), ("deleter", c_void_p))


class Versioned(ctypes.Structure):
    """A `DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", DLTensor),
    )


Managed = Unversioned | Versioned
# A capsule keeps only a pointer to its name, and may outlive this module.
_USED = immortal({Unversioned: b"used_dltensor", Versioned: b"used_dltensor_versioned"})


def contents(op: str, capsule: Any) -> Managed:
    """The producer's own structure, which a consumer must not change."""
    if (name := _name(capsule)) == b"dltensor":
        return Unversioned.from_address(_pointer(capsule, name))
    if name != b"dltensor_versioned":
        raise RuntimeError(f"{op}: the capsule is not DLPack's, or has been consumed already")
    found = Versioned.from_address(_pointer(capsule, name))
    if found.major != VERSION[0]:  # Its fields may be laid out differently.
        raise BufferError(f"{op}: the capsule uses DLPack {found.major}, not DLPack {VERSION[0]}")
    return found


def _is_writable(op: str, managed: Managed) -> bool:
    """An unversioned capsule has no read-only flag, and JAX exports immutable arrays in those.

    NumPy (and so flowjit) and PyTorch export only writable memory that way. Their capsules are
    recognised by their deleters.
    """
    if isinstance(managed, Versioned):
        return not managed.flags & IS_READ_ONLY
    libraries = filter(None, map(sys.modules.get, ("numpy", "torch")))
    samples = [library.empty(1, device="cpu").__dlpack__() for library in libraries]
    return any(contents(op, sample).deleter == managed.deleter for sample in samples)


def layout_of(op: str, managed: Managed, place: str) -> Layout:
    tensor = managed.tensor
    kind = f"{_KINDS.get(tensor.code, f'code {tensor.code} of ')}{tensor.bits}"
    kind += "" if tensor.lanes == 1 else f"x{tensor.lanes}"
    if kind not in _DTYPES:
        names = ", ".join(dtype.name for dtype in dtypes.KNOWN)
        raise TypeError(f"{op}: the dtype {kind} is not supported; the dtypes are {names}")
    if not 0 <= tensor.ndim <= MAX_DIMENSIONS:
        raise BufferError(f"{op}: a tensor has 0 to {MAX_DIMENSIONS} dimensions, not {tensor.ndim}")
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.shape else ()
    if len(shape) != tensor.ndim or min(shape, default=0) < 0 or (all(shape) and not tensor.data):
        raise BufferError(f"{op}: the capsule has shape {list(shape)} at address {tensor.data:#x}")
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None
    try:
        flags = 0 if _is_writable(op, managed) else READ_ONLY
        return layout(_DTYPES[kind], shape, strides, place, flags)
    except LayoutError as error:
        raise error.of(op) from None


def consume(capsule: Any, managed: Managed) -> object:
    """Takes over the capsule's memory, which goes back to its producer when the result is freed."""
    _rename(capsule, _USED[type(managed)])
    address = ctypes.addressof(managed)
    release = Finalizer(_Deleter(managed.deleter), address) if managed.deleter else None
    # The garbage collector runs all finalizers in a cycle first, while others may still use the
    # tensor. It does not look into NumPy arrays, so a finalizer in one waits for the last
    # reference.
    return np.array(release, object)
