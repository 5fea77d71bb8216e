"""`flow.compile`: opens a trace around each call of a function."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, singledispatch, wraps
from inspect import isgeneratorfunction
from threading import get_ident
from typing import Any, TypeVar, cast, overload

from flowjit.compiler import reject_torch
from flowjit.compiler.tracer import Tracer, all_tracers, tracers
from flowjit.core import arguments
from flowjit.core.modes import active_modes
from flowjit.core.wrap_generator import wrap_generator
from flowjit.runtime.native.abi import FLUSHERS, TRACE
from flowjit.runtime.plan import Plan

F = TypeVar("F", bound=Callable[..., Any])


class _PerThread(threading.local):
    call: Plan | None = None


_per_thread = _PerThread()


def _call_while_busy(function: Callable[..., Any], args: Any, kwargs: Any, *rest: Any) -> Any:
    if get_ident() in tracers:
        return function(*args, **kwargs)
    call = _per_thread.call = _per_thread.call or Tracer(if_busy=None).call
    return call(function, args, kwargs, *rest)


def _first_call(*given: Any) -> Any:
    """From now on native code takes each call, and has a spare trace for when none is open."""
    global _call
    _call = Tracer(if_busy=_call_while_busy).call
    return _call(*given)


_call: Plan = _first_call


def traced(function: F, runs_user_code: bool = False) -> F:
    """Without `runs_user_code`, nothing can change shared memory meanwhile, so none is copied."""

    def compiled(*args: Any, **kwargs: Any) -> Any:
        return _call(function, args, kwargs, runs_user_code)

    return cast(F, compiled)


traced_user_code = partial(traced, runs_user_code=True)


@contextmanager
def untraced() -> Iterator[None]:
    """Inside, this thread's ops run as they would outside any compiled function."""
    tracer = tracers.get(get_ident())
    if tracer is None:
        yield
        return
    tracer.flush()
    own, _per_thread.call, tracer.runtime.state[TRACE] = _per_thread.call, None, 0
    del tracers[get_ident()]
    try:
        yield
    finally:
        tracers[get_ident()], _per_thread.call = tracer, own


@singledispatch
def wrap_compiled(model: Any) -> Any:
    """A kind of callable that must stay of its kind registers its own."""
    if isgeneratorfunction(model):
        return wraps(model, updated=())(wrap_generator(model, traced_user_code))
    return wraps(model, updated=())(traced_user_code(model))


@overload
def compile(model: F) -> F: ...
@overload
def compile() -> Callable[[F], F]: ...
def compile(model: Any = None) -> Any:
    """A function that does what `model` does, with its ops fused into few kernels.

    `model` still runs on every call. Its ops are traced, and run when it returns or when it
    reads a value. The backward of its results is fused too.

    >>> nearest = flow.compile(lambda a, b: (a[:, None] - b).abs().amin(1))
    >>> nearest(flow.tensor([1.0, 8.0]), flow.tensor([0.0, 5.0]))
    tensor([1., 3.])
    """
    if model is None:
        return compile
    if not callable(model):
        raise arguments.wrong_type("compile", "model", "a function", model)
    reject_torch.check_function(model)
    return wrap_compiled(model)


def flush_all() -> None:
    for tracer in list(tracers.values()):
        tracer.flush()


def _forget_other_threads() -> None:
    """They may have gone on since the flush before the fork, and have stopped at any point."""
    own = tracers.get(get_ident())
    # A thread may have held the lock of a trace that is closed, or that is this thread's.
    for tracer in list(all_tracers):
        if tracer.lock.acquire(blocking=False):
            tracer.lock.release()
        else:
            tracer.lock._at_fork_reinit()  # type: ignore[attr-defined]
            tracer.words[FLUSHERS] = 0
        if tracer is not own:
            active_modes.discard(tracer)
            tracer.runtime.state[TRACE] = 0
    for thread in tracers.keys() - {get_ident()}:
        tracers.pop(thread).flush()


os.register_at_fork(before=flush_all, after_in_child=_forget_other_threads)
