"""`flow.compile`: traces each call of a function, and runs the trace as fused kernels."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, singledispatch, wraps
from threading import get_ident
from typing import Any, cast, overload

from flowjit.compiler import reject_torch
from flowjit.compiler.tracer import Tracer, all_tracers, tracers
from flowjit.core import arguments
from flowjit.core.decorators import F, decorate_body
from flowjit.core.modes import active_modes, current_mode, refuse_replay
from flowjit.runtime.native.abi import FLUSHERS, TRACE
from flowjit.runtime.plan import Plan

_HINTS = {"backend", "dynamic", "fullgraph", "mode", "name", "options", "recompile_limit"}


class _PerThread(threading.local):
    call: Plan | None = None


_per_thread = _PerThread()


def _call_while_busy(function: Callable[..., Any], args: Any, kwargs: Any, *rest: Any) -> Any:
    """Used while a tracer or a mode is active. A nested call joins its thread's open trace."""
    refuse_replay()  # It would not fuse the ops.
    if get_ident() in tracers or ((mode := current_mode()) and not mode.takes_traces):
        return function(*args, **kwargs)
    call = _per_thread.call = _per_thread.call or Tracer(if_busy=None).call
    return call(function, args, kwargs, *rest)


def _first_call(*given: Any) -> Any:
    """Creates the shared tracer, which native code uses whenever nothing else is active."""
    global _call
    _call = Tracer(if_busy=_call_while_busy).call
    return _call(*given)


_call: Plan = _first_call


def traced(function: F, runs_user_code: bool = False) -> F:
    """Traces each call. Shared memory is snapshotted only if user code could change it."""

    def compiled(*args: Any, **kwargs: Any) -> Any:
        return _call(function, args, kwargs, runs_user_code)

    return cast(F, compiled)


traced_user_code = partial(traced, runs_user_code=True)


@contextmanager
def untraced() -> Iterator[None]:
    """Inside the block, this thread's ops run eagerly, even within a compiled function."""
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
    """A type that must stay the same type when compiled, such as Module, registers a wrapper."""
    return wraps(model, updated=())(decorate_body(model, traced_user_code))


@overload
def compile(model: F, **hints: Any) -> F: ...
@overload
def compile(**hints: Any) -> Callable[[F], F]: ...
def compile(model: Any = None, *, disable: bool = False, **hints: Any) -> Any:
    """Returns a function that does what `model` does, with its ops fused into a few kernels.

    `model` still runs on every call. Its ops are traced, and the trace runs when `model` returns or
    reads a value. The backward pass of its results is fused too. PyTorch's options, such as `mode`,
    are accepted as hints, and change nothing.

    >>> nearest = flow.compile(lambda a, b: (a[:, None] - b).abs().amin(1))
    >>> nearest(flow.tensor([1.0, 8.0]), flow.tensor([0.0, 5.0]))
    tensor([1., 3.])
    """
    if unknown := hints.keys() - _HINTS:
        raise TypeError(f"compile: the keyword {min(unknown)!r} is not supported")
    if not isinstance(hints.get("backend", ""), str):
        raise TypeError("compile: backend must be a name, since there is no FX graph to give it")
    if model is None:
        return partial(compile, disable=disable)
    if disable:
        return model
    reject_torch.check_function(arguments.function("compile", "model", model))
    return wrap_compiled(model)


def flush_all() -> None:
    for tracer in list(tracers.values()):
        tracer.flush()


def _forget_other_threads() -> None:
    """In a forked child. Other threads may have traced more ops since the flush before the fork."""
    own = tracers.get(get_ident())
    # Another thread may have held the lock of any tracer, even a closed one or this thread's.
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
