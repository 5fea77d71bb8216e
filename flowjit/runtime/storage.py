"""Storages: the blocks of memory that tensors are views of."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter, sub
from typing import TYPE_CHECKING, Any

from flowjit.runtime import cpython
from flowjit.runtime.native import abi

if TYPE_CHECKING:

    class Storage:
        address: int  # 0 while there is no memory: tensors over it then have no values.
        nbytes: int
        version: int  # Counts writes, so that backward notices a saved tensor that has changed.
        lent: int  # The number of loans: external references, such as NumPy arrays.
        alias_of: int  # The `id` of the storage whose memory this one is, if it is an `Alias`.

    class DeviceStorage(Storage):
        """A block from a GPU's memory pool."""

        exported: int  # Whether another library got it, and may have work queued when it is freed.

else:
    Storage = cpython.type_with_words("flowjit.runtime.Storage", abi.STORAGE_FIELDS)
    DeviceStorage = cpython.type_with_words(
        "flowjit.runtime.DeviceStorage", abi.DEVICE_STORAGE_FIELDS, Storage
    )


class ForeignStorage(Storage):
    """Memory that `owner` keeps alive. Two of these may overlap, so compare addresses."""

    __slots__ = ("owner",)

    def __init__(self, owner: Any, address: int, nbytes: int) -> None:
        self.owner, self.address, self.nbytes = owner, address, nbytes


class SharedStorage(ForeignStorage):
    """Another library's memory. Its owner counts as a loan in `lent` while others can reach it."""

    __slots__ = ("has_other_users",)

    def __init__(self, owner: Any, address: int, nbytes: int) -> None:
        self.owner, self.address, self.nbytes, self.has_other_users = owner, address, nbytes, True


class Alias(ForeignStorage):
    """The memory of another storage, with a separate version counter."""

    __slots__ = ()

    def __init__(self, other: Storage) -> None:
        super().__init__(original(other), other.address, other.nbytes)
        self.alias_of = id(self.owner)


class LazyStorage(ForeignStorage):
    """The storage of a traced op's result. It gets its memory when the trace runs."""

    __slots__ = ()


class SymbolicStorage(ForeignStorage):
    """The storage of a fake tensor whose size is symbolic, and so does not fit in a word."""

    __slots__ = ("nbytes",)


class Finalizer:
    """Calls `function(*args)` when it is freed. The function must not run Python code.

    A signal handler could run inside such code, and Python drops what a `__del__` raises. That
    would lose Ctrl-C, or the `sys.exit()` of a handler.
    """

    __slots__ = ("__del__",)
    __del__: Callable[[], object]

    def __new__(cls, function: Callable[..., object], *args: object) -> "Finalizer":
        call, made = partial(function, *args), object.__new__(cls)
        made.__del__ = call
        return made


def loan(storage: Storage) -> Finalizer:
    """Keeps a storage alive, and counts as one loan in its `lent` until the result is freed."""
    storage = original(storage)
    storage.lent += 1
    # A deferred `storage.lent -= 1`, built from C functions so that it runs no Python code.
    fewer = map(sub, map(attrgetter("lent"), [storage]), [1])
    return Finalizer(next, map(setattr, [storage], ["lent"], fewer))


def original(storage: Storage) -> Storage:
    found: Storage = storage.owner if type(storage) is Alias else storage
    return found
