"""The ways in which an op can be kept from going straight to its plan.

A thread's trace holds its ops back, to fuse them. What is then launched goes to the thread's
mode, if it has one, and is timed by any profile.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from threading import get_ident
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from flowjit.compiler.tracer import Tracer
    from flowjit.core.executable import Executable
    from flowjit.core.tensor import Operand, Tensor
    from flowjit.runtime.array import Layout
    from flowjit.runtime.storage import Storage


class DispatchMode(Protocol):
    def run(self, work: Executable, operands: tuple[Operand, ...]) -> Any:
        """Takes the place of a launch."""

    def allocate(self, layout: Layout, op: str) -> Tensor:
        """Takes the place of `allocated`."""

    def fake_tensor(self, layout: Layout) -> Tensor:
        """The copy of a fake tensor on another device."""

    def readable(self, tensor: Tensor) -> Tensor:
        """Python wants the values of `tensor`. Returns a tensor whose memory holds them."""


class Timer(Protocol):
    def run(self, work: Executable, operands: tuple[Operand, ...]) -> Any:
        """Takes the place of the plan."""


# By thread.
tracers: dict[int, Tracer] = {}
thread_modes: dict[int, DispatchMode] = {}
timers: list[Timer] = []
# Has a member for each of the above. Hot paths test only whether it is empty.
active_modes: set[object] = set()


def flush_for(storage: Storage, to_write: bool = False) -> None:
    """Runs every trace that writes to `storage`; or with `to_write`, that touches it."""
    if tracers:
        for tracer in list(tracers.values()):
            tracer.flush_for(storage, to_write)


def current_mode() -> DispatchMode | None:
    return thread_modes.get(get_ident())


@contextmanager
def dispatch_mode(mode: DispatchMode | None) -> Iterator[None]:
    def install(chosen: DispatchMode | None) -> None:
        if chosen is None:
            thread_modes.pop(get_ident(), None)
        else:
            thread_modes[get_ident()] = chosen

    previous, token = current_mode(), object()
    active_modes.add(token)
    install(mode)
    try:
        yield
    finally:
        install(previous)
        active_modes.discard(token)
