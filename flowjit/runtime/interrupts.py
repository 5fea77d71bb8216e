"""Defers Python's signal handlers, including Ctrl-C's, until a critical section ends.

A handler runs in the main thread between any two bytecodes, where it may raise or read tensors.
Blocking the signal would not stop that, since another thread would then receive it.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from contextlib import ContextDecorator
from importlib import import_module
from itertools import compress
from types import FrameType
from typing import Self, TypeVar

T = TypeVar("T")
Handler = Callable[[int, FrameType | None], object]

# The wrappers in `signal` convert to enums, which would take ten times as long as all the rest.
_signal = import_module("_signal")
_NUMBERS = sorted(_signal.valid_signals())
_sigaction = ctypes.PyDLL(None).sigaction
_Action = ctypes.c_char * 256  # Room for any system's `struct sigaction`.

_arrived: dict[int, tuple[Handler, FrameType | None]] = {}
_deferring_thread: int | None = None
_depth = 0  # How many blocks that thread is in, apart from those that `interruptible` has lifted.


class _DeferredHandler:
    """Replaces a handler. If an exception leaves it installed, it passes signals straight on."""

    def __init__(self, handler: Handler) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        stops_work = not _depth and self.handler is _signal.default_int_handler
        if _deferring_thread is None or stops_work:
            self.handler(number, frame)
        else:
            _arrived[number] = self.handler, frame


def _replace(number: int, handler: Handler) -> None:
    """Changes Python's handler, but not what `faulthandler` or `siginterrupt` told the system."""
    action = _Action()
    _sigaction(number, None, action)
    _signal.signal(number, handler)
    _sigaction(number, action, None)


def _deliver() -> None:
    """Each handler runs, even if one before it raises."""
    if _arrived:
        try:
            handler, frame = _arrived.pop(number := next(iter(_arrived)))
            handler(number, frame)
        finally:
            _deliver()


class interrupts_deferred(ContextDecorator):
    """Handlers run when the outermost of these blocks ends. Other threads never run any."""

    def __init__(self) -> None:
        self.numbers: list[int] | None = None
        self.outer_depth: int | None = None

    def _recreate_cm(self) -> Self:
        return type(self)()

    def __enter__(self) -> None:
        global _deferring_thread, _depth
        thread = threading.get_ident()
        if thread == _deferring_thread:
            self.outer_depth, _depth = _depth, _depth + 1
        if _deferring_thread is not None or thread != threading.main_thread().ident:
            return
        self.numbers = list(compress(_NUMBERS, map(callable, map(_signal.getsignal, _NUMBERS))))
        try:
            _deferring_thread, _depth = thread, 1
            for number in self.numbers:
                handler = _signal.getsignal(number)
                if callable(handler) and type(handler) is not _DeferredHandler:
                    _replace(number, _DeferredHandler(handler))
        except BaseException:  # From a handler that had not been replaced yet.
            self.__exit__()
            raise

    def _restore_handlers(self) -> None:
        global _deferring_thread
        for number in self.numbers or ():
            if type(wrapper := _signal.getsignal(number)) is _DeferredHandler:
                _replace(number, wrapper.handler)
        _deferring_thread = None

    def __exit__(self, *error: object) -> None:
        global _depth
        if self.outer_depth is not None:
            _depth = self.outer_depth
        if self.numbers is None:
            return
        try:
            self._restore_handlers()
        except BaseException:  # From a handler that had been put back already.
            self._restore_handlers()
            raise
        finally:
            _deliver()


def interruptible(work: Callable[[], T]) -> T:
    """Calls `work`, which may be left half done, from within a block that defers interrupts.

    Unless another block encloses that one, Ctrl-C raises KeyboardInterrupt in `work`. Other
    handlers still wait, since they might use tensors.
    """
    global _depth
    if threading.get_ident() != _deferring_thread:
        return work()
    depth = _depth
    try:
        _depth -= 1
        if not _depth and _arrived.get(_signal.SIGINT, [None])[0] is _signal.default_int_handler:
            del _arrived[_signal.SIGINT]
            raise KeyboardInterrupt
        return work()
    finally:
        _depth = depth


def _after_fork() -> None:
    """The child has none of its parent's signals, and no thread but the one that forked."""
    global _deferring_thread
    _arrived.clear()
    if _deferring_thread != threading.get_ident():
        _deferring_thread = None


os.register_at_fork(after_in_child=_after_fork)
