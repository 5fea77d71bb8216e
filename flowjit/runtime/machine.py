"""Loads the runtime's native code, and presents it as Python functions and types."""

import ctypes
import os
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_int64, c_ssize_t, c_uint, c_void_p, py_object
from functools import partial
from typing import Any

from flowjit.lowering.target import Target
from flowjit.runtime import kernels, keys, objects, settings
from flowjit.runtime.array import Array, Storage
from flowjit.runtime.kernels import Need
from flowjit.runtime.native import abi
from flowjit.runtime.store import Entry

# From CPython's stable ABI.
_METH_O, _METH_FASTCALL = 0x8, 0x80
_TP_DEALLOC, _TP_MEMBERS = 52, 72
_T_LONGLONG, _READONLY = 17, 1
_DISALLOW_INSTANTIATION = 1 << 7


def _structure(*fields: Any) -> Any:
    named = [(f"field{k}", kind) for k, kind in enumerate(fields)]
    return type("Structure", (ctypes.Structure,), {"_fields_": named})


_MethodDef = _structure(c_char_p, c_void_p, c_int, c_char_p)
_MemberDef = _structure(c_char_p, c_int, c_ssize_t, c_int, c_char_p)
_TypeSlot = _structure(c_int, c_void_p)
_TypeSpec = _structure(c_char_p, c_int, c_int, c_uint, c_void_p)
_new_function = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_new_type = ctypes.PYFUNCTYPE(py_object, c_void_p)(("PyType_FromSpec", ctypes.pythonapi))


def _forever(thing: Any) -> Any:
    """Keep `thing` past the end of the interpreter, since C structures point into it."""
    ctypes.pythonapi.Py_IncRef(py_object(thing))
    return thing


def _native(name: str) -> int:
    return objects.address_of(f"flowjit_runtime_{name}")


def _slot_position(name: str) -> int:
    """Which word of an `Array` holds this slot."""
    probe, marker = Array.__new__(Array), object()
    setattr(probe, name, marker)
    return list((c_int64 * (Array.__basicsize__ // 8)).from_address(id(probe))).index(id(marker))


def _storage_type() -> Any:
    members = (_MemberDef * 4)(
        (b"address", _T_LONGLONG, 8 * abi.STORAGE_ADDRESS, _READONLY, None),
        (b"nbytes", _T_LONGLONG, 8 * abi.STORAGE_BYTES, _READONLY, None),
        (b"version", _T_LONGLONG, 8 * abi.STORAGE_VERSION, 0, None),
    )
    slots = (_TypeSlot * 3)(
        (_TP_DEALLOC, _native("free_storage")), (_TP_MEMBERS, ctypes.addressof(_forever(members)))
    )
    size, flags = 8 * abi.STORAGE_WORDS, _DISALLOW_INSTANTIATION
    spec = _TypeSpec(b"flowjit.runtime.Storage", size, 0, flags, ctypes.addressof(slots))
    return _forever(_new_type(ctypes.addressof(_forever(spec))))


def _pool_limit() -> int:
    return min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 8, 2**30)


class Machine:
    def __init__(self, code: bytes) -> None:
        objects.load(code)
        address = ctypes.PYFUNCTYPE(c_int64)(_native("state_address"))()
        self.state = (c_int64 * abi.STATE_WORDS).from_address(address)
        self.state[abi.STORAGE_TYPE] = id(_storage_type())
        self.state[abi.ADDRESS_SLOT] = _slot_position("_address")
        self.state[abi.LAYOUT_SLOT] = _slot_position("_layout")
        self.state[abi.STORAGE_SLOT] = _slot_position("_storage")
        self.state[abi.POOL_LIMIT] = _pool_limit()
        self._launch = _forever(_MethodDef(b"launch", _native("launch"), _METH_FASTCALL, None))
        allocate = _forever(_MethodDef(b"allocate", _native("allocate"), _METH_O, None))
        self.allocate: Callable[[int], Storage | None]
        self.allocate = _new_function(ctypes.addressof(allocate), None, None)
        os.register_at_fork(after_in_child=self._forget_workers)

    def _forget_workers(self) -> None:
        ctypes.memset(ctypes.byref(self.state, 8 * abi.BUSY), 0, 8 * (abi.STATE_WORDS - abi.BUSY))

    def launcher(self, plan: bytes) -> Callable[..., Any]:
        launcher: Callable[..., Any] = _new_function(ctypes.addressof(self._launch), plan, None)
        return launcher


def build_runtime(target: Target) -> bytes:
    from flowjit.runtime.native.build import build  # A warm process never imports Numba.

    return objects.checked(build(target), abi.C_FUNCTIONS)


def runtime_entry(target: Target, need: Need) -> Entry:
    return kernels.fetch(keys.runtime_key(target), target, need, partial(build_runtime, target))


started: Machine | None = None


def get(need: Need) -> Machine:
    global started
    if started is None:
        with kernels.lock:
            started = started or Machine(runtime_entry(settings.cpu_target(), need).code)
    return started
