"""Tracers and dispatch modes: the two things that can come between an op and its plan.

An op first goes to its thread's tracer, which defers it so that it can be fused. A launch, of one
op or of a whole trace, then goes to the thread's dispatch mode, and last to the mode that is set
for all threads. Tensors and executables are typed as `Any`, since their modules import this one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import get_ident
from typing import Any, NamedTuple, Protocol

from flowjit.runtime.array import Layout
from flowjit.runtime.storage import Storage


class Tracer(Protocol):
    """What `core` needs of `flowjit.compiler.tracer.Tracer`."""

    words: Any  # Of its trace.

    def add(self, op: Any, operands: tuple[Any, ...]) -> Any: ...
    def empty(self, layout: Layout) -> Any: ...
    def flush_for(self, storage: Storage, to_write: bool) -> None: ...


class LibraryOp(NamedTuple):
    """A call of another library, such as LAPACK."""

    name: str
    library: str
    outputs: Sequence[Layout]
    run: Callable[..., list[Any]]


class DispatchMode(ABC):
    """Takes over each launch, as PyTorch's `TorchDispatchMode` does."""

    takes_traces = True  # If not, a compiled function launches its ops one by one.
    needs_devices = True  # Whether a tensor's device must exist.
    exports = False  # Whether it captures a program, for which values are not known yet.

    @abstractmethod
    def run(self, work: Any, operands: tuple[Any, ...]) -> Any:
        """A thread's mode can forward to `work.execute`; the global mode must call the plan."""

    def allocate(self, layout: Layout, op: str) -> Any:
        """The tensor to use as a new uninitialised one, or None to allocate it as usual."""
        return None

    def specialize(self, op: Any, key: tuple[Any, ...]) -> Any:
        """What to use for an op that has no specialization for this key, or None to make one."""
        return None

    def made_empty(self, tensor: Any, op: str) -> None:  # noqa: B027
        """Ops will give this new tensor its values. Python gives any other new tensor its own."""

    def drew(self, generator: Any, count: int, drawn: tuple[int, int]) -> None:  # noqa: B027
        """`count` random numbers have been reserved. `drawn` is the seed and their position."""

    def readable(self, tensor: Any) -> Any:
        """Python is about to read the values of `tensor`. Returns the tensor to read them from."""
        return tensor

    def varies(self, sizes: tuple[Any, ...]) -> bool:
        return False

    def copied_for_view(self, copy: Any, source: Any) -> None:  # noqa: B027
        """While exporting, `copy` was made where eager mode gives a view of `source`."""

    def transferred(self, source: Any, result: Any) -> None:  # noqa: B027
        """`result` is a new copy of `source` on another device."""

    def call_library(self, call: LibraryOp, operands: Sequence[Any]) -> list[Any]:
        """Takes over an op that has no kernel. Any trace that writes to its operands has run."""
        return call.run(*operands)

    def source(self, op: str) -> Any:
        """Where the op that is being traced comes from. It is passed to `run` with the trace."""
        return None


# No thread has this identifier. Only `run`, `call_library` and `source` are called on its mode.
ALL_THREADS = 0
tracers: dict[int, Tracer] = {}  # By thread.
dispatch_modes: dict[int, DispatchMode] = {}  # By thread.
# By thread, the `flowjit.core.replay_log.Log` that takes its ops, ahead of its tracer.
logs: dict[int, Any] = {}
# Has one member for each tracer and each mode, so that hot paths need only test if it is empty.
active_modes: set[object] = set()


class NotReplayable(BaseException):
    """Ends a log. The logged function's own `except Exception` must not catch this."""


def refuse_replay() -> None:
    """Call this before doing what a replay could not repeat."""
    if logs and get_ident() in logs:
        raise NotReplayable


def flush_for(storage: Storage, to_write: bool = False) -> None:
    """Runs every trace that writes to `storage`, and with `to_write` also those that read it."""
    if tracers:
        for tracer in list(tracers.values()):
            tracer.flush_for(storage, to_write)


def current_mode() -> DispatchMode | None:
    return dispatch_modes.get(get_ident())


def is_exporting() -> bool:
    """Whether `flowjit.export.export` is capturing this thread's calls."""
    mode = dispatch_modes.get(get_ident())
    return mode is not None and mode.exports


def varies(*sizes: Any) -> bool:
    """Whether any of these sizes, which may be nested, is dynamic in a program being exported.

    An op asks this before it takes a path that would need a case for each of many sizes. The answer
    is the same when the capture is checked at plain ints, so call it whatever their types are.
    """
    mode = dispatch_modes.get(get_ident()) if active_modes else None
    return mode is not None and mode.varies(sizes)


def nearest_mode() -> DispatchMode | None:
    """The thread's mode, or else the one for all threads."""
    return current_mode() or dispatch_modes.get(ALL_THREADS)


def call_library(call: LibraryOp, *operands: Any) -> list[Any]:
    if (mode := nearest_mode()) is None:
        return call.run(*operands)
    refuse_replay()
    for tensor in operands:
        flush_for(tensor._storage)
    return mode.call_library(call, operands)


@contextmanager
def dispatch_mode(mode: DispatchMode | None, all_threads: bool = False) -> Iterator[None]:
    """Inside the block, `mode` replaces the current one. None turns that one off."""
    thread = ALL_THREADS if all_threads else get_ident()

    def install(chosen: DispatchMode | None) -> None:
        if chosen is None:
            dispatch_modes.pop(thread, None)
        else:
            dispatch_modes[thread] = chosen

    previous, token = dispatch_modes.get(thread), object()
    active_modes.add(token)
    install(mode)
    try:
        yield
    finally:
        install(previous)
        active_modes.discard(token)
