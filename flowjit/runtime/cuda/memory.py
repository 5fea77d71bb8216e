"""Pooled device memory. The driver's own allocation is slow, and its freeing waits for the GPU.

A freed block may be reused at once, because later kernels are queued behind the earlier ones.
"""

import gc
from collections import defaultdict
from contextlib import suppress
from functools import cache
from typing import Any

from flowjit.runtime.cuda.driver import OUT_OF_MEMORY, CudaError, Device
from flowjit.runtime.storage import ForeignStorage, Storage


def _rounded(size: int) -> int:
    """Up to one of eight sizes between powers of two."""
    unit = max(1 << max(size.bit_length() - 4, 0), 512)
    return -(-max(size, 1) // unit) * unit


def _wait_for(device: Device) -> None:
    """For destructors, which also run in forked children and after the driver has shut down."""
    with suppress(Exception):
        device.call("cuCtxSynchronize")


class DeviceStorage(Storage):
    __slots__ = ("exported", "pool")

    def __init__(self, pool: "Pool", address: int, nbytes: int) -> None:
        self.pool, self.address, self.nbytes = pool, address, nbytes
        self.exported = False

    def __del__(self) -> None:
        self.pool.give_back(self)


class Pool:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.free: defaultdict[int, list[int]] = defaultdict(list)
        self.blocks: dict[int, int] = {}  # The size of each, in use or free, by address.

    def _fresh(self, size: int) -> int | None:
        try:
            address = int(self.device.call("cuMemAlloc", size))
        except CudaError as error:
            if error.code != OUT_OF_MEMORY:
                raise
            return None
        self.blocks[address] = size
        return address

    def allocate(self, nbytes: int) -> DeviceStorage | None:
        size = _rounded(nbytes)
        try:
            address: int | None = self.free[size].pop()
        except IndexError:
            address = self._fresh(size)
        if address is None:
            gc.collect()
            self.empty()
            address = self._fresh(size)
        return None if address is None else DeviceStorage(self, address, nbytes)

    def give_back(self, storage: DeviceStorage) -> None:
        if storage.exported:
            # Its other users may still have work queued on streams of their own.
            _wait_for(self.device)
        self.free[self.blocks[storage.address]].append(storage.address)

    def empty(self) -> None:
        for addresses in list(self.free.values()):
            with suppress(IndexError):
                while True:
                    del self.blocks[address := addresses.pop()]
                    self.device.call("cuMemFree", address)

    def reserved_bytes(self) -> int:
        return sum(list(self.blocks.values()))

    def allocated_bytes(self) -> int:
        return self.reserved_bytes() - sum(size * len(x) for size, x in list(self.free.items()))

    def shortage(self) -> str:
        free, total = self.device.call("cuMemGetInfo")
        return (
            f"{self.device.name} has {free:,} of {total:,} bytes free, and tensors hold "
            f"{self.allocated_bytes():,}; delete some, or work in smaller batches"
        )


@cache
def pool(device: Device) -> Pool:
    return Pool(device)


class BorrowedStorage(ForeignStorage):
    """Another library's device memory, which it may reuse as soon as we let go."""

    __slots__ = ("device",)

    def __init__(self, owner: Any, address: int, nbytes: int, device: Device) -> None:
        super().__init__(owner, address, nbytes)
        self.device = device

    def __del__(self) -> None:
        _wait_for(self.device)
