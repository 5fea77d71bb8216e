"""`flow.compile`: opens a record around each call of a function."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, singledispatch, wraps
from inspect import isgeneratorfunction
from threading import get_ident
from typing import Any, TypeVar, cast, overload

from flowjit.compiler import foreign
from flowjit.compiler.tracer import Tracer, all_records
from flowjit.core import arguments
from flowjit.core.modes import active_modes, records
from flowjit.core.stepping import around_each_step
from flowjit.runtime.native.abi import FLUSHERS, TAPE
from flowjit.runtime.plan import Plan

F = TypeVar("F", bound=Callable[..., Any])


class _Own(threading.local):
    call: Plan | None = None


_own = _Own()


def _call_in_general(function: Callable[..., Any], args: Any, kwargs: Any, *rest: Any) -> Any:
    if get_ident() in records:
        return function(*args, **kwargs)
    call = _own.call = _own.call or Tracer(if_busy=None).call
    return call(function, args, kwargs, *rest)


def _first_call(*given: Any) -> Any:
    """From now on native code takes each call, and has a spare record for when none is open."""
    global _call
    _call = Tracer(if_busy=_call_in_general).call
    return _call(*given)


_call: Plan = _first_call


def fusing(function: F, runs_user_code: bool = False) -> F:
    """Without `runs_user_code`, nothing can change shared memory meanwhile, so none is copied."""

    def compiled(*args: Any, **kwargs: Any) -> Any:
        return _call(function, args, kwargs, runs_user_code)

    return cast(F, compiled)


fusing_user_code = partial(fusing, runs_user_code=True)


@contextmanager
def unrecorded() -> Iterator[None]:
    """Inside, this thread's ops run as they would outside any compiled function."""
    record = records.get(get_ident())
    if record is None:
        yield
        return
    record.flush()
    own, _own.call, record.state[TAPE] = _own.call, None, 0
    del records[get_ident()]
    try:
        yield
    finally:
        records[get_ident()], _own.call = record, own


@singledispatch
def compiled_form(model: Any) -> Any:
    """A kind of callable that must stay of its kind registers its own."""
    if isgeneratorfunction(model):
        return wraps(model, updated=())(around_each_step(model, fusing_user_code))
    return wraps(model, updated=())(fusing_user_code(model))


@overload
def compile(model: F) -> F: ...
@overload
def compile() -> Callable[[F], F]: ...
def compile(model: Any = None) -> Any:
    """A function that does what `model` does, with its ops fused into few kernels.

    `model` still runs on every call. Its ops are recorded, and run when it returns or when it
    reads a value. The backward of its results is fused too.

    >>> nearest = flow.compile(lambda a, b: (a[:, None] - b).abs().amin(1))
    >>> nearest(flow.tensor([1.0, 8.0]), flow.tensor([0.0, 5.0]))
    tensor([1., 3.])
    """
    if model is None:
        return compile
    if not callable(model):
        raise arguments.wrong_type("compile", "model", "a function", model)
    foreign.refuse_function(model)
    return compiled_form(model)


def flush_all() -> None:
    for record in list(records.values()):
        record.flush()


def _forget_other_threads() -> None:
    """They may have gone on since the flush before the fork, and have stopped at any point."""
    own = records.get(get_ident())
    # A thread may have held the lock of a record that is closed, or that is this thread's.
    for record in list(all_records):
        if record.lock.acquire(blocking=False):
            record.lock.release()
        else:
            record.lock._at_fork_reinit()  # type: ignore[attr-defined]
            record.words[FLUSHERS] = 0
        if record is not own:
            active_modes.discard(record)
            record.state[TAPE] = 0
    for thread in records.keys() - {get_ident()}:
        records.pop(thread).flush()


os.register_at_fork(before=flush_all, after_in_child=_forget_other_threads)
