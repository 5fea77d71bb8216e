"""Carries batches from a worker to its loader: small ones by socket, large ones in shared memory.

A segment of shared memory has no name. Its descriptor goes over the socket, so the system frees it
however the processes end. Segments are reused, since a new page costs a page fault.
"""

from __future__ import annotations

import errno
import io
import mmap
import os
import pickle
import socket
from collections import deque
from itertools import count
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowjit.core import arguments, host
from flowjit.core.tensor import Tensor, wrap
from flowjit.ir import dtypes
from flowjit.ops.interop import copy_pickle
from flowjit.ops.shape.cat_split import stack
from flowjit.runtime.array import layout
from flowjit.runtime.storage import Finalizer, ForeignStorage
from flowjit.runtime.system import anonymous_file

# Smaller buffers are quicker to copy. Copied labels also do not keep the images' segment alive.
_MIN_SHARED_BYTES = 1 << 15
# A loop holds one batch while it gets the next. If it holds more, later ones are copied out.
_MAX_LENT = 2
_ALIGNMENT = 64

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(before=_count_fork)


class _SharedMessage(NamedTuple):
    """A pickle and its buffers, which lie in a segment."""

    segment: int
    spans: list[slice]
    is_new: bool  # If so, its descriptor follows.


def _send_descriptor(connection: Connection, descriptor: int) -> None:
    """From Python 3.14, `send_handle` waits for a reply, which the worker's listener would take."""
    with socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as duplicate:
        socket.send_fds(duplicate, [b"\0"], [descriptor])


def _receive_descriptor(connection: Connection) -> int:
    with socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as duplicate:
        message, descriptors, _, _ = socket.recv_fds(duplicate, 1, 1)
    if not message:
        raise EOFError
    if not descriptors:
        raise OSError(errno.EMFILE, "DataLoader: too many open files to receive a batch")
    return descriptors[0]


def _storage_over(memory: Any) -> ForeignStorage:
    array = np.frombuffer(memory, np.uint8)
    return ForeignStorage(array, array.ctypes.data, array.nbytes)


def _tensor_over(memory: Any, dtype: str, shape: Any, strides: Any) -> Tensor:
    return wrap(_storage_over(memory), layout(dtypes.by_name(dtype), shape, strides))


def _rebuilt_in_place(memory: Any, description: list[Any]) -> Tensor:
    return copy_pickle.rebuilt(lambda place: _storage_over(memory), *description)


class _LazyStack:
    """Tensors that are stacked only as they are copied to a segment, one after another."""

    def __init__(self, rows: list[Tensor]) -> None:
        self.whole = layout(rows[0].dtype, (len(rows), *rows[0].shape))
        self.pieces = [host.raw_bytes(row).data for row in rows]


def lazy_stack(rows: list[Any]) -> Tensor | _LazyStack:
    """A `stack` that saves one of the two copies of a large batch."""
    plain = layout(rows[0].dtype, rows[0]._layout.shape)
    alike = all(isinstance(x, Tensor) and x._layout is plain for x in rows)
    is_large = len(rows) * rows[0].nbytes >= _MIN_SHARED_BYTES
    return _LazyStack(rows) if alike and is_large else stack(rows)


class _Pickler(pickle.Pickler):
    def __init__(self) -> None:
        self.stream = io.BytesIO()
        self.out_of_band: list[list[memoryview]] = []
        self.rows: list[_LazyStack] = []  # The stack whose empty buffer is pickled next, if any.
        out_of_band, rows = self.out_of_band, self.rows

        def is_in_band(buffer: pickle.PickleBuffer) -> bool:
            if not rows and buffer.raw().nbytes < _MIN_SHARED_BYTES:
                return True
            out_of_band.append(rows.pop().pieces if rows else [buffer.raw()])
            return False

        super().__init__(self.stream, 5, buffer_callback=is_in_band)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _LazyStack):
            self.rows.append(value)
            whole, buffer = value.whole, pickle.PickleBuffer(bytearray())
            return _tensor_over, (buffer, whole.dtype.name, whole.shape, whole.strides)
        if not isinstance(value, Tensor):
            return NotImplemented
        if not value.is_leaf:
            raise RuntimeError(
                f"DataLoader: {arguments.describe(value)} has a grad_fn, which cannot leave a "
                "worker; detach() it, or use num_workers=0"
            )
        if type(value) is not Tensor or value.is_cuda:
            return NotImplemented
        rebuild, (*description, content), state = value.__reduce__()
        if content.nbytes < _MIN_SHARED_BYTES:
            return rebuild, (*description, content), state
        return _rebuilt_in_place, (pickle.PickleBuffer(content), description), state


def serialize(message: Any) -> list[list[memoryview]]:
    """A pickle and its out-of-band buffers, each as a list of pieces to concatenate."""
    (pickler := _Pickler()).dump(message)
    return [[pickler.stream.getbuffer()], *pickler.out_of_band]


class Sender:
    """The worker's end of the connection. It creates the segments."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self.numbers = connection, count()
        self.segments: dict[int, mmap.mmap] = {}
        self.idle: list[int] = []

    def reclaim(self, returned: list[tuple[int, bool]]) -> None:
        for number, reusable in returned:
            if reusable:
                self.idle.append(number)
            else:
                del self.segments[number]

    def send(self, parts: list[list[memoryview]]) -> None:
        if len(parts) == 1 and parts[0][0].nbytes < _MIN_SHARED_BYTES:
            self.connection.send(parts[0][0].tobytes())
            return
        spans, size = [], 0
        for length in (sum(piece.nbytes for piece in part) for part in parts):
            spans.append(slice(size, size + length))
            size += length + -length % _ALIGNMENT
        number = self.idle.pop() if self.idle else next(self.numbers)
        descriptor = None
        if len(self.segments.get(number, b"")) < size:
            descriptor, size = anonymous_file("flowjit-batch"), size + size // 4
            os.ftruncate(descriptor, size)  # The room for growth costs nothing until it is used.
            self.segments[number] = mmap.mmap(descriptor, size)
        for span, part in zip(spans, parts, strict=True):
            self.segments[number].seek(span.start)
            for piece in part:
                self.segments[number].write(piece)
        self.connection.send(_SharedMessage(number, spans, descriptor is not None))
        if descriptor is not None:
            _send_descriptor(self.connection, descriptor)
            os.close(descriptor)


class Receiver:
    """The loader's end of the connection to one worker."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.segments: dict[int, mmap.mmap] = {}
        self.lent: set[int] = set()
        # Segments that nothing refers to now, each with the count of forks when it was lent.
        self.dropped: deque[tuple[int, int]] = deque()

    def returned(self) -> list[tuple[int, bool]]:
        """The freed segments, and if each is reusable. A child forked since may still read it."""
        found = []
        while self.dropped:
            number, forks = self.dropped.popleft()
            self.lent.discard(number)
            found.append((number, forks == _forks))
            if forks != _forks:
                del self.segments[number]
        return found

    def receive(self) -> list[Any]:
        """The arguments for `deserialize`."""
        message = self.connection.recv()
        if not isinstance(message, _SharedMessage):
            return [message]
        number = message.segment
        if message.is_new:
            descriptor = _receive_descriptor(self.connection)
            self.segments[number] = mmap.mmap(descriptor, 0)
            os.close(descriptor)
        memory = np.frombuffer(self.segments[number], np.uint8)
        kept = memory, Finalizer(self.dropped.append, (number, _forks))
        whole: NDArray[Any] = np.asarray(
            SimpleNamespace(__array_interface__=memory.__array_interface__, kept=kept)
        )
        parts = [whole[span] for span in message.spans]
        if len(self.lent.difference(x for x, _ in list(self.dropped))) >= _MAX_LENT:
            return [part.copy() for part in parts]
        self.lent.add(number)
        return parts


def deserialize(stream: Any, *buffers: Any) -> Any:
    return pickle.loads(stream, buffers=buffers)
