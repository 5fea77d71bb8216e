"""The file that `load` is reading, with its options. Tensors are read or mapped from it."""

from __future__ import annotations

import mmap
import os
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from tempfile import NamedTemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowjit.core import host
from flowjit.core.tensor import Tensor, allocated, has_values, wrap
from flowjit.errors import CheckpointError
from flowjit.ir.dtypes import BOOL
from flowjit.runtime.array import Layout
from flowjit.runtime.storage import ForeignStorage

# Small enough to stay in the cache between its checksum and its copy.
CHUNK_BYTES = 1 << 19


class Options(NamedTuple):
    # Applies `map_location` to a tensor on the CPU, given the device that it was saved from.
    relocate: Callable[[Tensor, str], Tensor]
    mmap: bool
    encoding: str
    errors: str


class Source:
    """`file` must be seekable, and for `mmap` have a descriptor. `path` is None if unknown."""

    def __init__(self, file: IO[bytes], options: Options, path: str | None = None) -> None:
        self.file, self.options, self.path = file, options, path
        self.size = file.seek(0, os.SEEK_END)

    @cached_property
    def _mapped(self) -> NDArray[np.uint8]:
        """The file, mapped copy-on-write, so that writes never reach it."""
        return np.frombuffer(mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_COPY), np.uint8)

    def require(self, stop: int) -> None:
        if stop > self.size:
            raise CheckpointError(f"the file is truncated: it has {self.size:,} of {stop:,} bytes")

    def read(self, offset: int, size: int) -> bytes:
        self.require(offset + size)
        self.file.seek(offset)
        if len(data := self.file.read(size)) != size:
            raise CheckpointError("the file was truncated while it was read")
        return data

    def chunks(self, offset: int, size: int) -> Iterator[bytes]:
        for start in range(0, size, CHUNK_BYTES):
            yield self.read(offset + start, min(CHUNK_BYTES, size - start))

    def tensor(
        self, wanted: Layout, offset: int | None, verified: Iterable[bytes] | None = None
    ) -> Tensor:
        """The tensor at `offset`, which is None if its bytes are compressed.

        If they have a checksum, `verified` gives them and raises at the end if it is wrong.
        """
        size = wanted.nbytes
        if offset is not None:
            self.require(offset + size)
            aligned = offset % wanted.dtype.itemsize == 0
            if self.options.mmap and size and aligned and wanted.dtype is not BOOL:
                deque(verified or (), maxlen=0)
                return tensor_over(self._mapped[offset : offset + size], wanted)
            verified = self.chunks(offset, size) if verified is None else verified
        result = allocated(wanted, "load")
        if has_values(result) and verified is not None:
            _normalize_bools(_fill_bytes(host.raw_array(result), verified), wanted)
        return result


@contextmanager
def copied(file: IO[bytes], options: Options) -> Iterator[Source]:
    """The rest of `file`, in a temporary file that only this user can read."""
    with NamedTemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        copy.flush()
        yield Source(copy, options, copy.name)


def _fill_bytes(array: NDArray[Any], chunks: Iterable[bytes]) -> NDArray[np.uint8]:
    memory, done = array.reshape(-1).view(np.uint8), 0
    for chunk in chunks:
        memory[done : done + len(chunk)] = np.frombuffer(chunk, np.uint8)
        done += len(chunk)
    if done != len(memory):
        raise CheckpointError(f"the file is truncated: a tensor has {done} of {len(memory)} bytes")
    return memory


def _normalize_bools(memory: NDArray[np.uint8], wanted: Layout) -> None:
    if wanted.dtype is BOOL:  # Kernels assume 0 or 1, but a file may hold any byte.
        np.minimum(memory, 1, out=memory)


def tensor_over(memory: NDArray[np.uint8], wanted: Layout) -> Tensor:
    """A tensor that takes over `memory`, which nothing else may use."""
    if not memory.size:
        return allocated(wanted, "load")
    _normalize_bools(memory, wanted)
    return wrap(ForeignStorage(memory, memory.ctypes.data, memory.size), wanted)


def view_in(memory: Tensor, shape: Any, strides: Any, offset: Any) -> Tensor:
    """`as_strided`, with an offset that counts from the start of `memory`."""
    try:
        return memory.as_strided(shape, strides, memory.storage_offset() + offset)
    except RuntimeError as error:
        raise CheckpointError(f"the file is inconsistent: {error}") from None
