"""The CUDA driver, through `cuda.bindings`.

All work goes to the legacy default stream of each device's primary context. Other libraries share
that context, and the work on their default streams is ordered with ours.
"""

import ctypes
import operator
import os
import threading
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any, NoReturn

from flowjit.lowering.schedule import KernelVariant
from flowjit.lowering.target import Target, gpu_target
from flowjit.runtime.cache import keys, lookup
from flowjit.runtime.cache.lookup import PrecompileHint
from flowjit.runtime.cpython import immortal
from flowjit.runtime.native import abi
from flowjit.runtime.object_code import NEEDS_EXTRA
from flowjit.runtime.storage import Finalizer

LEGACY_STREAM, OUT_OF_MEMORY, NOT_READY = abi.LEGACY_STREAM, abi.CUDA_OUT_OF_MEMORY, 600
_DISABLE_TIMING = 2
_MIN_VERSION = 13000
# Native code calls the functions as this version declares them. In 13.0, `cuCtxSynchronize` has
# gained a parameter.
_ABI_VERSION, _FOR_LEGACY_STREAM = 12000, 1

_started_in: int | None = None


class CudaError(RuntimeError):
    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


def _bindings() -> Any:
    try:
        return import_module("cuda.bindings.driver")
    except ImportError:
        raise CudaError(NEEDS_EXTRA) from None


@cache
def api() -> Any:
    global _started_in
    driver = _bindings()
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError:
        raise CudaError(
            "CUDA needs NVIDIA's driver (libcuda.so.1), which is not installed"
        ) from None
    if status:
        raise CudaError(
            f"CUDA cannot start ({status.name}); check nvidia-smi and CUDA_VISIBLE_DEVICES"
        )
    version = driver.cuDriverGetVersion()[1]
    if version < _MIN_VERSION:
        raise CudaError(
            f"the NVIDIA driver supports CUDA {version // 1000}; update it to one for CUDA 13"
        )
    _started_in = os.getpid()
    return driver


def call(name: str, *args: Any) -> Any:
    """Calls the driver and raises if it fails. Returns its one result, or else a list of them."""
    status, *results = getattr(api(), name)(*args)
    if status:
        raise failure(name, status)
    return results[0] if len(results) == 1 else results


def failure(name: str, status: Any) -> CudaError:
    if _started_in != os.getpid():
        return CudaError("CUDA cannot be used in a forked process; use the 'spawn' start method")
    return CudaError(
        f"CUDA's {name} failed with {status.name}, perhaps for an earlier kernel", int(status)
    )


def raise_failure(status: int) -> NoReturn:
    """For the negative status with which native code reports that the driver has failed."""
    code, function = divmod(-status, abi.DRIVER_FUNCTIONS)
    raise failure(abi.DRIVER_NAMES[function], api().CUresult(code))


def _address_of(name: str) -> int:
    address, _ = call("cuGetProcAddress", name.encode(), _ABI_VERSION, _FOR_LEGACY_STREAM)
    if not address:
        raise CudaError(f"the NVIDIA driver has no {name}")
    return int(address)


class Device:
    """One GPU. Inside its `with` block, its context is the current one."""

    def __init__(self, index: int) -> None:
        self.index, self.name = index, f"cuda:{index}"
        self.handle = call("cuDeviceGet", index)
        kinds = api().CUdevice_attribute
        prefix = "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_"
        parts = (getattr(kinds, prefix + x) for x in ("MAJOR", "MINOR"))
        self.capability = tuple(int(call("cuDeviceGetAttribute", x, self.handle)) for x in parts)
        self.target: Target = gpu_target(*self.capability)
        self.context = call("cuDevicePrimaryCtxRetain", self.handle)
        self._push: Callable[..., Any] = api().cuCtxPushCurrent
        self._pop: Callable[..., Any] = api().cuCtxPopCurrent
        self._functions: dict[KernelVariant, int] = {}
        # For native code. Plans and blocks of memory point to them, even as Python shuts down.
        self.words = immortal((ctypes.c_int64 * abi.DEVICE_WORDS)())
        self.words[: abi.DRIVER_FUNCTIONS] = list(map(_address_of, abi.DRIVER_NAMES))
        self.words[abi.CONTEXT], self.words[abi.ON_FAILURE] = int(self.context), id(raise_failure)

    def __enter__(self) -> None:
        # Popping it again leaves the current device as other libraries had set it.
        (status,) = self._push(self.context)
        if status:
            raise failure("cuCtxPushCurrent", status)

    def __exit__(self, *error: object) -> None:
        self._pop()

    def call(self, name: str, *args: Any) -> Any:
        with self:
            return call(name, *args)

    def finalizer(self, name: str, *args: Any) -> Finalizer:
        """Calls the driver when it is freed. That fails harmlessly after a fork or at exit."""
        work = partial(getattr(api(), name), *args)
        steps: list[Any] = [partial(self._push, self.context), work, self._pop]
        return Finalizer(list, map(operator.call, steps))

    def function(self, variant: KernelVariant, hint: PrecompileHint) -> int:
        with lookup.lock:
            if variant not in self._functions:
                entry = lookup.entry_for(variant, hint)
                module = self.call("cuModuleLoadData", entry.code)
                name = keys.symbol(entry.key).encode()
                self._functions[variant] = int(self.call("cuModuleGetFunction", module, name))
                lookup.counts["variants"] += 1
            return self._functions[variant]

    def order(self, first: int, then: int) -> None:
        """Makes stream `then` wait for the work that is queued on stream `first` so far."""
        if first != then:
            with self:
                event = call("cuEventCreate", _DISABLE_TIMING)
                try:
                    call("cuEventRecord", event, first)
                    call("cuStreamWaitEvent", then, event, 0)
                finally:
                    call("cuEventDestroy", event)


devices: dict[str, Device] = {}


def device_count() -> int:
    return int(call("cuDeviceGetCount"))


class _Current(threading.local):
    index: int | None = None  # Until the thread chooses one.


current = _Current()
local_rank = 0  # In a job, each rank on a machine starts on a GPU of its own.


def current_index() -> int:
    """The GPU that plain "cuda" means in this thread."""
    if current.index is not None:
        return current.index
    return local_rank and local_rank % max(device_count(), 1)


def device(name: str) -> Device:
    """The device called "cuda:N"."""
    if name not in devices:
        index = int(name.partition(":")[2])
        if index >= (count := device_count()):
            raise CudaError(f"there is no device {name}; this machine has {count}")
        devices.setdefault(name, Device(index))
    return devices[name]
