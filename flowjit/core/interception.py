"""Lets one thread do something else with ops than run them, such as write them down."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from threading import get_ident
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from flowjit.core.op import Instance
    from flowjit.core.tensor import Operand, Tensor
    from flowjit.runtime.array import Layout


class Interceptor(Protocol):
    def run(self, instance: Instance, operands: tuple[Operand, ...]) -> Any:
        """Takes the place of a launch."""

    def allocate(self, layout: Layout, op: str) -> Tensor:
        """Takes the place of `new_tensor`."""

    def stand_in(self, layout: Layout) -> Tensor:
        """The copy of a stand-in on another device."""

    def readable(self, tensor: Tensor) -> Tensor:
        """Python wants the values of `tensor`. Returns a tensor whose memory holds them."""


# By thread. Hot paths test only whether it is empty.
interceptors: dict[int, Interceptor] = {}


def current() -> Interceptor | None:
    return interceptors.get(get_ident())


@contextmanager
def intercepting(interceptor: Interceptor | None) -> Iterator[None]:
    def install(chosen: Interceptor | None) -> None:
        if chosen is None:
            interceptors.pop(get_ident(), None)
        else:
            interceptors[get_ident()] = chosen

    previous = current()
    install(interceptor)
    try:
        yield
    finally:
        install(previous)
