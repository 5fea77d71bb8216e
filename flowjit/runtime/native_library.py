"""Loads the runtime's native code from the cache, and exposes it as Python functions and types."""

import ctypes
import os
from collections.abc import Callable
from ctypes import c_int64
from functools import partial
from typing import Any

from flowjit.lowering.target import Target, find_target
from flowjit.runtime import cpython, object_code, system
from flowjit.runtime.array import Array
from flowjit.runtime.cache import keys, lookup, workers
from flowjit.runtime.cache.lookup import PrecompileHint
from flowjit.runtime.cache.store import Entry
from flowjit.runtime.interrupts import interrupts_deferred
from flowjit.runtime.native import abi
from flowjit.runtime.storage import DeviceStorage, LazyStorage, Storage

_munmap = cpython.c_function("munmap", ctypes.c_int, c_int64, c_int64)


def _native(name: str) -> int:
    return object_code.address_of(f"flowjit_runtime_{name}")


def _binder(name: str, convention: int = cpython.METH_FASTCALL) -> cpython.Binder:
    """Binds that function to a `self`. It is native too, since each new plan needs it."""
    bind = cpython.definition("bind", _native("bind"), cpython.METH_O)
    return cpython.builtin(bind, cpython.definition(name, _native(name), convention))


class NativeLibrary:
    def __init__(self, entry: Entry) -> None:
        object_code.load(entry.code)
        self.target = find_target(entry.target)
        address = ctypes.PYFUNCTYPE(c_int64)(_native("state_address"))()
        self.state = (c_int64 * abi.STATE_WORDS).from_address(address)
        for word, base, destructor in (
            (abi.STORAGE_TYPE, Storage, "free_storage"),
            (abi.DEVICE_STORAGE_TYPE, DeviceStorage, "free_device_storage"),
        ):
            name = f"flowjit.runtime.Pooled{base.__name__}"
            self.state[word] = id(cpython.type_with_destructor(name, base, _native(destructor)))
        self.state[abi.OFFSET_SLOT] = cpython.slot_position(Array, "_offset")
        self.state[abi.LAYOUT_SLOT] = cpython.slot_position(Array, "_layout")
        self.state[abi.STORAGE_SLOT] = cpython.slot_position(Array, "_storage")
        self.state[abi.OWNER_SLOT] = cpython.slot_position(LazyStorage, "owner")
        self.state[abi.POOL_LIMIT] = system.usable_memory() // 4
        self.allocate: Callable[[int], Storage | None] = _binder("allocate", cpython.METH_O)(None)
        # These take the encoded words of a plan, a stub or a context, and return a function.
        self.bind_plan, self.bind_stub = _binder("launch"), _binder("stub")
        self.bind_call, self.bind_flush = _binder("call_traced"), _binder("run_known")
        self.evaluate, self.first_fit = self.function("evaluate"), self.function("first_fit")
        # These take a trace.
        self.bind_take, self.bind_usage = _binder("take"), _binder("usage", cpython.METH_O)
        self.bind_largest_result = _binder("largest_result")
        os.register_at_fork(after_in_child=self._forget_workers)

    def function(self, name: str) -> Callable[..., Any]:
        """A `METH_FASTCALL` function that has no use for its `self`."""
        return _binder(name)(None)

    def release_reserve(self) -> bool:
        """Unmaps the emergency reserve (`abi.RESERVE_BYTES`). Returns False if there was none."""
        address, self.state[abi.RESERVE] = self.state[abi.RESERVE], 0
        if address:
            _munmap(address, abi.RESERVE_BYTES)
        return bool(address)

    def use_openmp(self, library: ctypes.CDLL) -> None:
        """Runs kernels on that library's OpenMP threads. A forked child goes back to its own."""
        for word, name in (
            (abi.OPENMP_THREAD, "omp_get_thread_num"),
            (abi.OPENMP_PARALLEL, "GOMP_parallel"),
        ):
            self.state[word] = ctypes.cast(library[name], ctypes.c_void_p).value or 0

    def _forget_workers(self) -> None:
        ctypes.memset(ctypes.byref(self.state, 8 * abi.BUSY), 0, 8 * (abi.STATE_WORDS - abi.BUSY))


def build_runtime(target: Target) -> bytes:
    from flowjit.runtime.native.build import build  # A warm process never imports Numba.

    return build(target, workers.side_by_side)


def runtime_entry(target: Target, hint: PrecompileHint) -> Entry:
    return lookup.fetch(keys.runtime_key(target), target, hint, partial(build_runtime, target))


loaded: NativeLibrary | None = None
_callbacks: list[Callable[[NativeLibrary], None]] = []


def when_loaded(callback: Callable[[NativeLibrary], None]) -> None:
    _callbacks.append(callback)
    if loaded is not None:
        callback(loaded)


def get(hint: PrecompileHint) -> NativeLibrary:
    global loaded
    if loaded is None:
        with interrupts_deferred(), lookup.lock:
            if loaded is None:
                library = NativeLibrary(lookup.for_best_target(hint, runtime_entry))
                for callback in _callbacks:
                    callback(library)
                loaded = library
    return loaded
