"""Snapshots: copies of a tensor's memory at one moment.

A traced op reads a snapshot if NumPy or DLPack could change its input before the trace runs.
`flow.dump` uses snapshots to undo writes.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from sys import getrefcount
from typing import Any
from weakref import getweakrefcount

import numpy as np

from flowjit.core.tensor import Tensor
from flowjit.runtime import native_library, trace
from flowjit.runtime.cuda import driver, memory
from flowjit.runtime.storage import ForeignStorage, SharedStorage, Storage, original

_memcmp = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memcmp", ctypes.CDLL(None))
)


class Snapshot(ForeignStorage):
    """A copy of the bytes `part` of a tensor's storage."""

    __slots__ = ("__weakref__", "device", "part")
    part: range
    device: str

    @staticmethod
    def of(tensor: Tensor) -> Snapshot | None:
        """None if there is no memory. The copy uses no kernel, so it is never traced."""
        part = tensor._layout.byte_range(tensor._offset)
        size, device = tensor._storage.nbytes, tensor._layout.device
        if 2 * len(part) >= size:  # A full copy also serves the storage's other views.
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
        """Always False on a GPU, where copying again is cheaper than comparing."""
        own = self.address + part.start - self.part.start
        return self.device == "cpu" and not _memcmp(own, storage.address + part.start, len(part))

    def is_current(self, tensor: Tensor) -> bool:
        part = tensor._layout.byte_range(tensor._offset)
        return self.covers(tensor) and self._equals(tensor._storage, part)

    def restore(self, storage: Storage) -> None:
        """Unchanged memory is not written to, since it may be read-only."""
        if not self._equals(storage, self.part):
            self._copy(storage.address + self.part.start, self.address)


def _refcount(holder: object, name: str) -> int:
    return getrefcount(getattr(holder, name))


# The count for an object that nothing but one attribute refers to.
_ONE_REFERENCE = _refcount(ForeignStorage(object(), 0, 0), "owner")


def _is_sole_owner(storage: SharedStorage) -> bool:
    """Whether nothing else refers to the storage's NumPy array, or to any base of that array."""
    holder: Any = storage
    name = "owner"
    while type(getattr(holder, name)) is not bytes:
        if _refcount(holder, name) > _ONE_REFERENCE:
            return False
        holder, name = getattr(holder, name), "base"
        if not isinstance(holder, np.ndarray) or getweakrefcount(holder):
            return False
        if holder.flags.owndata:  # It may only be keeping the real owner alive.
            low, high = np.lib.array_utils.byte_bounds(holder)
            return bool(low <= storage.address < high)
    return True


def is_shared(storage: Storage) -> bool:
    """Whether its memory can be reached in any way but through tensors over this storage."""
    storage = original(storage)
    if type(storage) is SharedStorage and _is_sole_owner(storage):
        # Nothing can reach the array again, so the native stub may stop treating it as shared.
        storage.lent -= storage.has_other_users
        storage.has_other_users = False
    return storage.lent != 0
