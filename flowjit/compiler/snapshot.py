"""Copies of memory as it was at one moment, and when a traced read needs one."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from sys import getrefcount
from typing import Any
from weakref import getweakrefcount

import numpy as np

from flowjit.core.tensor import Tensor, wrap
from flowjit.runtime import native_library, trace
from flowjit.runtime.cuda import driver, memory
from flowjit.runtime.storage import ForeignStorage, SharedStorage, Storage, original

_memcmp = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memcmp", ctypes.CDLL(None))
)


class Snapshot(ForeignStorage):
    """Holds the bytes `part` of the storage of a tensor."""

    __slots__ = ("__weakref__", "device", "part")
    part: range
    device: str

    @staticmethod
    def of(tensor: Tensor) -> Snapshot | None:
        """None if there is no memory for it. It takes no kernel, and so is never traced."""
        part = tensor._layout.byte_range(tensor._offset)
        size, device = tensor._storage.nbytes, tensor._layout.device
        if 2 * len(part) >= size:  # It then serves the storage's other views too.
            part = range(size)
        allocate: Callable[[int], Storage | None]
        if device == "cpu":
            allocate = native_library.get(trace.HINT).allocate
        else:
            allocate = memory.pool(driver.device(device)).allocate
        if (block := allocate(len(part))) is None:
            return None
        made = Snapshot(block, block.address, len(part))
        made.part, made.device = part, device
        made._copy(made.address, tensor._storage.address + part.start)
        return made

    def _copy(self, target: int, source: int) -> None:
        if self.device == "cpu":
            ctypes.memmove(target, source, self.nbytes)
        elif self.nbytes:
            gpu = driver.device(self.device)
            gpu.call("cuMemcpyPeer", target, gpu.context, source, gpu.context, self.nbytes)

    def covers(self, tensor: Tensor) -> bool:
        wanted = tensor._layout.byte_range(tensor._offset)
        return self.part.start <= wanted.start and wanted.stop <= self.part.stop

    def _equals(self, storage: Storage, part: range) -> bool:
        """On a GPU, to copy again is cheaper than to find out."""
        own = self.address + part.start - self.part.start
        return self.device == "cpu" and not _memcmp(own, storage.address + part.start, len(part))

    def is_current(self, tensor: Tensor) -> bool:
        part = tensor._layout.byte_range(tensor._offset)
        return self.covers(tensor) and self._equals(tensor._storage, part)

    def in_place_of(self, tensor: Tensor) -> Tensor:
        return wrap(self, tensor._layout, tensor._offset - self.part.start)

    def restore(self, storage: Storage) -> None:
        """Memory that has not changed is not written to, since it may be read-only."""
        if not self._equals(storage, self.part):
            self._copy(storage.address + self.part.start, self.address)


def _references(holder: object, name: str) -> int:
    return getrefcount(getattr(holder, name))


# What that gives for an object that only one attribute refers to.
_ONE_REFERENCE = _references(ForeignStorage(object(), 0, 0), "owner")


def _is_sole_owner(storage: SharedStorage) -> bool:
    """Whether nothing else refers to the array under it, nor to any base of that array."""
    holder: Any = storage
    name = "owner"
    while type(getattr(holder, name)) is not bytes:
        if _references(holder, name) > _ONE_REFERENCE:
            return False
        holder, name = getattr(holder, name), "base"
        if not isinstance(holder, np.ndarray) or getweakrefcount(holder):
            return False
        if holder.flags.owndata:  # It may merely keep the real owner alive.
            low, high = np.lib.array_utils.byte_bounds(holder)
            return bool(low <= storage.address < high)
    return True


def is_shared(storage: Storage) -> bool:
    """Whether its memory can be reached other than by tensors over this storage."""
    storage = original(storage)
    if type(storage) is SharedStorage and _is_sole_owner(storage):
        # Nobody can get hold of the array again, so native code need not ask any more.
        storage.lent -= storage.has_other_users
        storage.has_other_users = False
    return storage.lent != 0
