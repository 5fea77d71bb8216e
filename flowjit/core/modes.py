"""The ways in which an op can be kept from going straight to its plan.

A thread's record holds its ops back, to fuse them. What is then launched goes to the thread's
interceptor, if it has one, and is timed by any profile.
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
    def run(self, instance: Executable, operands: tuple[Operand, ...]) -> Any:
        """Takes the place of a launch."""

    def allocate(self, layout: Layout, op: str) -> Tensor:
        """Takes the place of `allocated`."""

    def stand_in(self, layout: Layout) -> Tensor:
        """The copy of a stand-in on another device."""

    def readable(self, tensor: Tensor) -> Tensor:
        """Python wants the values of `tensor`. Returns a tensor whose memory holds them."""


class Timer(Protocol):
    def run(self, work: Executable, operands: tuple[Operand, ...]) -> Any:
        """Takes the place of the plan."""


# By thread.
records: dict[int, Tracer] = {}
interceptors: dict[int, DispatchMode] = {}
timers: list[Timer] = []
# Has a member for each of the above. Hot paths test only whether it is empty.
active_modes: set[object] = set()


def flush_for(storage: Storage, to_write: bool = False) -> None:
    """Runs every record that writes to `storage`; or with `to_write`, that touches it."""
    if records:
        for record in list(records.values()):
            record.flush_for(storage, to_write)


def current() -> DispatchMode | None:
    return interceptors.get(get_ident())


@contextmanager
def intercepting(interceptor: DispatchMode | None) -> Iterator[None]:
    def install(chosen: DispatchMode | None) -> None:
        if chosen is None:
            interceptors.pop(get_ident(), None)
        else:
            interceptors[get_ident()] = chosen

    previous, token = current(), object()
    active_modes.add(token)
    install(interceptor)
    try:
        yield
    finally:
        install(previous)
        active_modes.discard(token)
