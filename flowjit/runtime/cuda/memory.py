"""The Python side of a GPU's memory pool, `flowjit.runtime.native.cuda_pool`."""

import ctypes
import gc
from functools import cache
from typing import Any

from flowjit.runtime import native_library
from flowjit.runtime.cache.lookup import PrecompileHint
from flowjit.runtime.cuda.driver import Device, raise_failure
from flowjit.runtime.native import abi
from flowjit.runtime.storage import DeviceStorage, ForeignStorage

# There are eight size classes between successive powers of two.
_SIZE_BITS, _LEAST_BYTES = 4, 512


class Pool:
    def __init__(self, device: Device) -> None:
        self.device, self._words = device, device.words
        self.address = ctypes.addressof(device.words)
        self._words[abi.SIZE_BITS], self._words[abi.LEAST_BYTES] = _SIZE_BITS, _LEAST_BYTES
        library = native_library.get(PrecompileHint("cuda", "copy"))
        self._allocate, self._empty = map(library.function, ("allocate_on_gpu", "empty_gpu_pool"))

    def allocate(self, nbytes: int) -> DeviceStorage | None:
        made: DeviceStorage | int = self._allocate(self.address, min(nbytes, 2**62))
        if not isinstance(made, int):
            return made
        if made != abi.OUT_OF_MEMORY:
            raise_failure(made)
        return self.allocate(nbytes) if self.collect() else None

    def collect(self) -> bool:
        """Frees the tensors that only reference cycles hold. Returns whether there were any."""
        before = self.allocated_bytes()
        gc.collect()
        return self.allocated_bytes() < before

    def empty(self) -> None:
        if status := self._empty(self.address):
            raise_failure(status)

    def reserved_bytes(self) -> int:
        return int(self._words[abi.RESERVED])

    def allocated_bytes(self) -> int:
        return int(self._words[abi.ALLOCATED])

    @property
    def peak_reserved(self) -> int:
        return int(self._words[abi.PEAK_RESERVED])

    @property
    def peak_allocated(self) -> int:
        return int(self._words[abi.PEAK_ALLOCATED])

    def reset_peaks(self) -> None:
        self._words[abi.PEAK_ALLOCATED] = self.allocated_bytes()
        self._words[abi.PEAK_RESERVED] = self.reserved_bytes()

    def available_bytes(self, needed: int) -> int:
        """How much could be allocated. The driver is asked only if the pool has too little."""
        idle = self.reserved_bytes() - self.allocated_bytes()
        return idle if needed <= idle else idle + int(self.device.call("cuMemGetInfo")[0])

    def shortage(self) -> str:
        free, total = self.device.call("cuMemGetInfo")
        return (
            f"{self.device.name} has {free:,} of {total:,} bytes free, and tensors hold "
            f"{self.allocated_bytes():,}; delete some, or work in smaller batches"
        )


pool = cache(Pool)  # Each device has one.


class BorrowedStorage(ForeignStorage):
    """Another library's device memory, which that library may reuse as soon as we release it."""

    # A subclass's slots are cleared first, so this synchronises before the owner is released.
    __slots__ = ("wait",)

    def __init__(self, owner: Any, address: int, nbytes: int, device: Device) -> None:
        super().__init__(owner, address, nbytes)
        self.wait = device.finalizer("cuCtxSynchronize")
