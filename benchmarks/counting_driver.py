"""Stands in for the CUDA driver. It counts launches, and compiles and runs no kernel.

Device addresses are only numbers, and every value that is read from the device is zero.
"""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace
from typing import Any
from unittest import mock

from flowjit.core.op import forget_plans
from flowjit.lowering.numba import machine_code
from flowjit.lowering.schedule import KernelVariant
from flowjit.runtime import object_code, settings
from flowjit.runtime.cache import lookup
from flowjit.runtime.cuda import driver
from flowjit.runtime.native import abi

_PREFIX = "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_"
# Native code calls these in place of the driver's functions, so that no Python is in the timings.
_FUNCTIONS = """
@counting_driver_launches = global i64 0
@counting_driver_next = global i64 1099511627776

define i32 @counting_driver_nothing() {
  ret i32 0
}

define i32 @counting_driver_launch() {
  %1 = atomicrmw add ptr @counting_driver_launches, i64 1 monotonic
  ret i32 0
}

define i64 @counting_driver_count() {
  %1 = load i64, ptr @counting_driver_launches
  ret i64 %1
}

define i32 @counting_driver_allocate(ptr %address, i64 %size) {
  %last = or i64 %size, 255
  %aligned = add i64 %last, 1
  %start = atomicrmw add ptr @counting_driver_next, i64 %aligned monotonic
  store i64 %start, ptr %address
  ret i32 0
}
"""
_loaded: dict[str, int] = {}


def _function(name: str) -> int:
    if not _loaded:
        object_code.load(machine_code.object_code([_FUNCTIONS], settings.cpu_target()))
        for own in ("nothing", "launch", "count", "allocate"):
            _loaded[own] = object_code.address_of(f"counting_driver_{own}")
    return _loaded[name]


def launches() -> int:
    """How often `cuLaunchKernel` has been called."""
    return ctypes.CFUNCTYPE(ctypes.c_int64)(_function("count"))()


class _Bindings:
    """One GPU, as `cuda.bindings.driver` would show it."""

    CUdevice_attribute = SimpleNamespace(**{f"{_PREFIX}MAJOR": 0, f"{_PREFIX}MINOR": 1})

    def __init__(self, capability: Sequence[int]) -> None:
        self._capability, self._handles = capability, count(1)

    def _nothing(self, *args: Any) -> tuple[int]:
        return (0,)

    def _handle(self, *args: Any) -> tuple[int, int]:
        return 0, next(self._handles)

    cuInit = cuCtxPushCurrent = cuCtxPopCurrent = cuCtxSynchronize = cuMemcpyHtoD = _nothing
    cuEventSynchronize = cuEventDestroy = _nothing
    cuDeviceGet = cuDevicePrimaryCtxRetain = cuEventCreate = _handle

    def cuDriverGetVersion(self) -> tuple[int, int]:
        return 0, 13000

    def cuDeviceGetCount(self) -> tuple[int, int]:
        return 0, 1

    def cuDeviceGetAttribute(self, kind: int, device: int) -> tuple[int, int]:
        return 0, self._capability[kind]

    def cuMemGetInfo(self) -> tuple[int, int, int]:
        return 0, 80 * 2**30, 80 * 2**30

    def cuMemcpyDtoH(self, target: int, source: int, size: int) -> tuple[int]:
        ctypes.memset(target, 0, size)
        return (0,)

    def cuEventElapsedTime(self, start: int, end: int) -> tuple[int, float]:
        return 0, 0.0

    def cuGetProcAddress(self, name: bytes, version: int, flags: int) -> tuple[int, int, int]:
        own = {abi.LAUNCH: "launch", abi.ALLOCATE: "allocate"}
        return 0, _function(own.get(abi.DRIVER_NAMES.index(name.decode()), "nothing")), 0


@contextmanager
def counting(capability: Sequence[int] = (9, 0)) -> Iterator[dict[KernelVariant, int]]:
    """Inside the block, "cuda" is the counting driver. Its tensors must not be used afterwards.

    It gives the kernels that a real GPU would have loaded.
    """
    prefetch, variants = lookup.prefetch, dict[KernelVariant, int]()

    def function(device: driver.Device, variant: KernelVariant, hint: Any) -> int:
        return variants.setdefault(variant, len(variants) + 1)

    def prefetch_for_cpu(variants: Any, hint: Any) -> None:
        prefetch([x for x in variants if not x.target.is_gpu], hint)

    def reset() -> None:
        forget_plans()
        driver.api.cache_clear()

    with (
        mock.patch.multiple(driver, _bindings=lambda: _Bindings(capability), devices={}),
        mock.patch.object(driver.Device, "function", function),
        mock.patch.object(lookup, "prefetch", prefetch_for_cpu),
    ):
        reset()
        try:
            yield variants
        finally:
            reset()
