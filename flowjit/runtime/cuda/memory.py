"""The caching allocator for GPU memory. `cuMemAlloc` is slow, and `cuMemFree` waits for the GPU.

A freed block may be reused at once, because later kernels are queued behind the earlier ones.
"""

import gc
from collections import defaultdict
from contextlib import suppress
from functools import cache
from typing import Any

from flowjit.runtime.cuda.driver import OUT_OF_MEMORY, CudaError, Device
from flowjit.runtime.storage import Finalizer, ForeignStorage, Storage


def _size_class(size: int) -> int:
    """There are eight size classes between successive powers of two."""
    unit = max(1 << max(size.bit_length() - 4, 0), 512)
    return -(-max(size, 1) // unit) * unit


class DeviceStorage(Storage):
    __slots__ = ("pool", "release")

    def __init__(self, pool: "Pool", address: int, nbytes: int) -> None:
        self.pool, self.address, self.nbytes = pool, address, nbytes
        self.release = Finalizer(pool.free[pool.blocks[address]].append, address)

    def export(self) -> None:
        """Another library gets the block, and may still have work queued on it when it is freed."""
        self.release.call_instead(self.pool.exported.append, self.address)


class Pool:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.free: defaultdict[int, list[int]] = defaultdict(list)
        self.blocks: dict[int, int] = {}  # The size of each, in use or free, by address.
        # Freed blocks that are reusable after the next synchronisation.
        self.exported: list[int] = []
        self.peak_allocated = self.peak_reserved = self._reserved = 0

    def _new_block(self, size: int) -> int | None:
        try:
            address = int(self.device.call("cuMemAlloc", size))
        except CudaError as error:
            if error.code != OUT_OF_MEMORY:
                raise
            return None
        self.blocks[address] = size
        self._reserved += size
        self.peak_reserved = max(self.peak_reserved, self._reserved)
        return address

    def allocate(self, nbytes: int) -> DeviceStorage | None:
        size = _size_class(nbytes)
        if self.exported:
            self._reclaim_exported()
        try:
            address: int | None = self.free[size].pop()
        except IndexError:
            address = self._new_block(size)
        if address is None:
            gc.collect()
            self.empty()
            address = self._new_block(size)
        if address is None:
            return None
        storage = DeviceStorage(self, address, nbytes)
        self.peak_allocated = max(self.peak_allocated, self.allocated_bytes())
        return storage

    def _reclaim_exported(self) -> None:
        with self.device.launching:
            if count := len(self.exported):
                self.device.call("cuCtxSynchronize")
                addresses, self.exported[:count] = self.exported[:count], []
                for address in addresses:
                    self.free[self.blocks[address]].append(address)

    def empty(self) -> None:
        self._reclaim_exported()
        for addresses in list(self.free.values()):
            with suppress(IndexError):
                while True:
                    size = self.blocks.pop(address := addresses.pop())
                    self._reserved -= size
                    self.device.call("cuMemFree", address)

    def reserved_bytes(self) -> int:
        return self._reserved

    def allocated_bytes(self) -> int:
        self._reclaim_exported()
        return self.reserved_bytes() - sum(size * len(x) for size, x in list(self.free.items()))

    def reset_peaks(self) -> None:
        self.peak_allocated, self.peak_reserved = self.allocated_bytes(), self._reserved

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
