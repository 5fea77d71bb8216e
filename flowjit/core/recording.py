"""`flow.compile`: holds a thread's ops back on a tape, and runs them as one fused program.

This file decides when a record must run, so that nobody can tell that its ops had waited.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, singledispatch, wraps
from inspect import isgeneratorfunction
from itertools import starmap
from threading import get_ident
from typing import Any, TypeVar, cast, overload
from weakref import WeakSet

from flowjit.core import arguments, fused
from flowjit.core.instance import Instance, overlap
from flowjit.core.interception import diverted, interceptors, records, timers
from flowjit.core.stepping import around_each_step
from flowjit.core.tensor import Tensor
from flowjit.ir.graph import Input
from flowjit.runtime import machine, tape
from flowjit.runtime.array import Layout
from flowjit.runtime.native import abi
from flowjit.runtime.native.abi import FLUSHERS, TAPE, VALUES
from flowjit.runtime.plan import Plan
from flowjit.runtime.storage import Storage, original

F = TypeVar("F", bound=Callable[..., Any])

_all_records: WeakSet[Record] = WeakSet()


@lru_cache(maxsize=4096)
def _blank_note(layout: Layout) -> Plan:
    return tape.make_note(layout, layout.device, (), [layout], None, {}, Tensor, None)


class Record:
    """A thread's tape. Any thread may flush it."""

    def __init__(self) -> None:
        runtime, self.tape = machine.get(tape.NEED), bytearray(8 * abi.TAPE_WORDS)
        self.words, self.state = (
            memoryview(self.tape).cast("q"),
            memoryview(runtime.state).cast("B").cast("q"),
        )
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.tape))
        self.take, self.standing = runtime.taker(self.tape), runtime.inquirer(self.tape)
        # Held until a flush is over, since the tape is empty from its start.
        self.lock = threading.RLock()
        # The `id` of each storage that was lent during this call, whose user may write at any time.
        self.shared: set[int] = set()
        _all_records.add(self)

    def flush(self) -> None:
        with self.lock:
            self.words[FLUSHERS] += 1
            try:
                while self.words[VALUES]:
                    self._run(self.take())
            finally:
                self.words[FLUSHERS] -= 1

    def _run(self, values: tuple[Any, ...], interrupted: bool = False) -> None:
        """The program believes that these ops have run, so Ctrl-C waits for them, once."""
        try:
            work = fused.by_key.get(values[-1]) or fused.add(values)
            plan = None if interceptors or timers else work.plan or work.first_plan()
        except KeyboardInterrupt:
            if not interrupted:
                self._run(values, interrupted=True)
            raise
        made: list[Any] = []
        live = work.live
        try:
            # Python handles a signal as soon as a call returns, before its result is assigned.
            made.extend(starmap(plan, [values]) if plan else [work.launch(values)])
        finally:
            for k, position in enumerate(live if made else ()):
                pending = values[position]
                pending.owner = storage = (made[0][k] if len(live) > 1 else made[0])._storage
                pending.address = storage.address

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self.state[TAPE] = 0
            self.shared.clear()
            records.pop(get_ident(), None)
            diverted.discard(self)

    def settle(self, storage: Storage, to_write: bool) -> None:
        with self.lock:
            if self.standing(storage) >= (abi.READ if to_write else abi.WRITTEN):
                self.flush()

    def beware_of(self, storage: Storage) -> None:
        self.shared.add(id(original(storage)))
        self.state[TAPE] = 0

    def blank(self, layout: Layout) -> Tensor:
        made: Tensor = self._noted(_blank_note(layout), ())
        return made

    def _noted(self, note: Plan, operands: tuple[Any, ...]) -> Any:
        outcome = note(*operands, self.tape)
        if type(outcome) is int and outcome == abi.NO_ROOM:
            self.flush()
            return note(*operands, self.tape)
        return outcome

    def add(self, instance: Instance, operands: tuple[Any, ...]) -> Any:
        """Records an op in the cases that native code leaves."""
        storages = {k: original(operands[k]._storage) for k in instance.inputs}
        for other in list(records.values()):
            for k, storage in storages.items() if other is not self else ():
                other.settle(storage, k in instance.written)
        urgent = any(x.lent and id(x) in self.shared for x in storages.values())
        if instance.graph.checks:
            checked = [x.position for x in instance.checked if isinstance(x, Input)]
            for k in checked:
                self.settle(storages[k], to_write=False)
            instance.op.checker.instance(instance.key).launch(operands)
            # Were its user to change an index that has been checked, the kernel would stray.
            urgent = urgent or any(storages[k].lent for k in checked)
        for k in instance.written:
            if storages[k].lent:
                others = [operands[j] for j, x in storages.items() if x is not storages[k]]
                if any(overlap(operands[k], x) for x in others):
                    return instance.run_now(operands)
                if self.standing(storages[k]) == abi.ENTANGLED:
                    self.flush()
                urgent = True
        outcome = self._noted(instance.note, operands)
        if type(outcome) is int:
            overlaps = outcome == abi.OVERLAP
            return instance.overlapped(*operands) if overlaps else instance.run_now(operands)
        if urgent:
            self.flush()
        return outcome


class _Own(threading.local):
    record: Record | None = None


_own = _Own()


def _call_in_general(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    thread = get_ident()
    if thread in records:
        return function(*args, **kwargs)
    record = _own.record = _own.record or Record()
    record.words[abi.THREAD] = ctypes.c_int64(thread).value
    try:
        records[thread] = record
        diverted.add(record)
        record.state[TAPE] = record.address
        if len(records) > 1:
            record.state[TAPE] = 0  # Each op must now be checked against the other records.
        return function(*args, **kwargs)
    finally:
        record.close()


def _first_call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """From now on native code takes each call, and has a spare record for when none is open."""
    global _call
    spare = Record()
    scene = spare, records, diverted, fused.quick_plans, _call_in_general, spare.close
    _call = tape.make_caller(spare.address, *scene)
    return _call(function, args, kwargs)


_call: Plan = _first_call


def fusing(function: F) -> F:
    def compiled(*args: Any, **kwargs: Any) -> Any:
        return _call(function, args, kwargs)

    return cast(F, compiled)


@contextmanager
def unrecorded() -> Iterator[None]:
    """Inside, this thread's ops run as they would outside any compiled function."""
    record = records.get(get_ident())
    if record is None:
        yield
        return
    record.flush()
    own, _own.record, record.state[TAPE] = _own.record, None, 0
    del records[get_ident()]
    try:
        yield
    finally:
        records[get_ident()], _own.record = record, own


@singledispatch
def compiled_form(model: Any) -> Any:
    """A kind of callable that must stay of its kind registers its own."""
    compiled = around_each_step(model, fusing) if isgeneratorfunction(model) else fusing(model)
    return wraps(model, updated=())(compiled)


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
    return compiled_form(model)


def flush_all() -> None:
    for record in list(records.values()):
        record.flush()


def _forget_other_threads() -> None:
    """They may have gone on since the flush before the fork, and have stopped at any point."""
    own = records.get(get_ident())
    # A thread may have held the lock of a record that is closed, or that is this thread's.
    for record in list(_all_records):
        if record.lock.acquire(blocking=False):
            record.lock.release()
        else:
            record.lock, record.words[FLUSHERS] = threading.RLock(), 0
        if record is not own:
            diverted.discard(record)
            record.state[TAPE] = 0
    for thread in records.keys() - {get_ident()}:
        records.pop(thread).flush()


os.register_at_fork(before=flush_all, after_in_child=_forget_other_threads)
