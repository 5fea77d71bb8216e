"""The tracer: appends a thread's ops to a trace, and flushes it as one fused program.

Native stubs (`flowjit.runtime.native.trace`) trace the common cases. This file handles the rest,
and decides when a trace must be flushed so that the program cannot tell that its ops were deferred.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, cast
from weakref import WeakSet, ref

from flowjit.compiler import recovery, reject_torch, trace_cache
from flowjit.compiler.journal import Journal
from flowjit.compiler.recovery import Savepoint
from flowjit.compiler.snapshot import Snapshot, is_shared
from flowjit.core import modes, rollback
from flowjit.core.modes import active_modes, current_mode, dispatch_modes, nearest_mode
from flowjit.core.op import Specialization
from flowjit.core.tensor import Tensor, has_values, wrap
from flowjit.core.transfer import readable
from flowjit.core.write_checks import overlap
from flowjit.ir.module import Source
from flowjit.runtime import native_library, settings, trace
from flowjit.runtime.array import Layout
from flowjit.runtime.cache.lookup import NotCompiledError
from flowjit.runtime.cuda import driver, memory
from flowjit.runtime.interrupts import interruptible, interrupts_deferred
from flowjit.runtime.native import abi
from flowjit.runtime.plan import Plan
from flowjit.runtime.storage import Storage, original

# In bytes. A copy this small costs no more than launching the op by itself.
_SMALL_COPY = 2**16
_MAX_SNAPSHOTS = 1024

all_tracers: WeakSet[Tracer] = WeakSet()
tracers = cast("dict[int, Tracer]", modes.tracers)  # The open ones, by thread.


@lru_cache(maxsize=4096)
def _empty_stub(layout: Layout) -> Plan:
    return trace.empty_stub(layout, Tensor, None)


class Tracer:
    """Owns one thread's trace. Any thread may flush it.

    `call` runs a function with this tracer open. If a tracer or a dispatch mode is active already,
    it hands the call to `if_busy`, unless that is None.
    """

    def __init__(self, if_busy: Plan | None) -> None:
        runtime, self.trace = native_library.get(trace.HINT), bytearray(8 * abi.TRACE_WORDS)
        self.words, self.runtime = memoryview(self.trace).cast("q"), runtime
        self.take, self.usage = runtime.bind_take(self.trace), runtime.bind_usage(self.trace)
        self.largest_result = runtime.bind_largest_result(self.trace)
        # Held for a whole flush, since the trace already looks empty while its kernels run.
        self.lock = threading.RLock()
        self.savepoints: list[Savepoint] = []
        # The latest snapshot of each shared storage. Only the trace keeps it alive.
        self.snapshots: dict[object, ref[Snapshot]] = {}
        # By position in the trace. Only a dump or a profile asks for them.
        self.sources: dict[int, Source] = {}
        context = trace.make_context(
            ctypes.addressof(ctypes.c_char.from_buffer(self.trace)),
            *(self, tracers, active_modes, rollback.journals, trace_cache.native_plans),
            *(partial(self.lock.acquire, False), self.lock.release, self._flush_in_python),
            *(reject_torch.check_call_without_ops, if_busy),
        )
        self.call, self._run_known_plans = runtime.bind_call(context), runtime.bind_flush(context)
        all_tracers.add(self)

    def flush(self) -> None:
        if not self._run_known_plans():
            self._flush_in_python()

    def _flush_in_python(self) -> None:
        """Signal handlers wait, since they would find results that have no values yet."""
        with interrupts_deferred(), self.lock:
            self.words[abi.FLUSHERS] += 1
            try:
                self._run_all()
            finally:
                self.words[abi.FLUSHERS] -= 1

    def _run_all(self) -> None:
        if self.words[abi.FAILED]:
            status, values = self.words[abi.FAILED_STATUS], self.take()
            if status < 0:  # Some of the kernels may have run, so they must not run again.
                driver.raise_failure(status)
            self._run(values, [])
        while self.words[abi.VALUES] or self.savepoints:
            savepoints, self.savepoints, self.words[abi.HAS_SAVEPOINT] = self.savepoints, [], 0
            for savepoint in savepoints:
                savepoint.journal.close()
            if self.words[abi.VALUES]:
                self._run(self.take(), savepoints)

    def _run(self, values: tuple[Any, ...], savepoints: list[Savepoint]) -> None:
        work = trace_cache.find(values)
        if self.sources:
            values = trace_cache.ValuesWithSources(values)
            values.sources, self.sources = self.sources, {}
        is_planned = False
        try:
            plan = None if dispatch_modes else work.plan or interruptible(work.first_plan)
            is_planned = True
            made = plan(*values) if plan else work.launch(values)
        except BaseException as error:
            if is_planned and not isinstance(error, MemoryError | NotCompiledError):
                raise  # The device has failed, and some of the kernels may have run.
            freed = isinstance(error, MemoryError) and self.runtime.release_reserve()
            # Try the fused plan again: the single ops may need kernels compiled.
            if freed and not savepoints:
                self._run(values, savepoints)
            else:
                recovery.recover(work, values, error, savepoints)
            return
        for k, position in enumerate(work.live):
            trace_cache.attach_memory(values[position], made[k] if len(work.live) > 1 else made)

    def flush_for(self, storage: Storage, to_write: bool) -> None:
        """Flushes if the trace writes to `storage`, and with `to_write` also if it reads it."""
        with self.lock:
            must_flush = self.usage(storage) >= (abi.READ if to_write else abi.WRITTEN)
        if must_flush:
            self.flush()

    def _add_savepoint(self, kind: type[Exception]) -> None:
        """The next op would fail in eager mode. If the trace fails too, it rolls back to here."""
        with interrupts_deferred(), self.lock:
            journal = Journal((ctypes.py_object * 3).from_address(self.words[abi.CALL]), False)
            journal.open()
            self.savepoints.append(Savepoint(kind, self.words[abi.VALUES], journal))
            self.words[abi.HAS_SAVEPOINT], self.runtime.state[abi.TRACE] = 1, 0

    def _has_savepoint(self, kind: type[Exception]) -> bool:
        """Under a dispatch mode none is needed, since the mode may run nothing."""
        return current_mode() is not None or any(x.kind is kind for x in self.savepoints)

    def _check_memory(self, device: str) -> None:
        """Too little memory is not an error yet, since fusion may never store the results."""
        needed = self.words[abi.NEEDED]
        if not self._has_savepoint(MemoryError):
            pool = None if device == "cpu" else memory.pool(driver.device(device))
            if pool and (room := pool.available_bytes(needed)) >= needed:
                self.words[abi.AVAILABLE] = room
                return
            self._add_savepoint(MemoryError)
        self.words[abi.AVAILABLE] = 2**62

    def _check_kernels(self, op: Specialization) -> None:
        """A missing eager kernel is not an error yet, as the cache may have the fused ones."""
        op.was_traced = True
        if not (op.plan or settings.may_compile() or self._has_savepoint(NotCompiledError)):
            try:
                op.first_plan()
            except NotCompiledError:
                self._add_savepoint(NotCompiledError)

    def empty(self, layout: Layout) -> Tensor:
        made: Tensor = self._call_stub(_empty_stub(layout), (), layout.device, "empty")
        return made

    def _call_stub(self, stub: Plan, operands: tuple[Any, ...], device: str, op: str) -> Any:
        """Returns the op's result, or the status with which the stub declined it."""
        source = mode.source(op) if dispatch_modes and (mode := nearest_mode()) else None
        while True:
            if source:
                self.sources[self.words[abi.VALUES]] = source
            if type(outcome := stub(*operands, self.trace)) is not int:
                return outcome
            if outcome == abi.MUST_FLUSH and self.words[abi.VALUES] + self.words[abi.FAILED]:
                self.flush()
            elif outcome == abi.MAY_NOT_FIT:
                self._check_memory(device)
            else:
                return outcome

    def _snapshot(self, tensor: Tensor) -> Tensor | None:
        """Reads of unchanged memory share a snapshot, so that they fuse as reads of one tensor."""
        readable(wrap(tensor._storage, tensor._layout.physical, tensor._offset))
        key = id(tensor._storage), tensor._layout.dtype
        found = self.snapshots[key]() if key in self.snapshots else None
        if found is None or not found.is_current(tensor):
            if (found := Snapshot.of(tensor)) is None:
                return None
            if len(self.snapshots) >= _MAX_SNAPSHOTS:
                self.snapshots.clear()
            self.snapshots[key] = ref(found)
        return wrap(found, tensor._layout, tensor._offset - found.part.start)

    def _copy_costs_too_much(self, op: Specialization, operands: Any, shared: list[int]) -> bool:
        """True for a lookup in a large table, for example, or a product with a large weight."""
        copied = sum(len(operands[k]._layout.byte_range(0)) for k in shared)
        rest = [*op.outputs, *(x for k, x in op.inputs.items() if k not in shared)]
        if copied <= max(_SMALL_COPY, 4 * sum(x.nbytes for x in rest)):
            return False
        # Running the op now may need a flush, which stores every result that is in use.
        others = [operands[k]._storage for k in op.inputs if k not in shared]
        return not any(map(self.usage, others)) or self.largest_result() <= copied

    def _with_snapshots(self, op: Specialization, operands: Any, shared: list[int]) -> Any:
        """The operands with snapshots for the shared ones, or None if the op should run now."""
        if self._copy_costs_too_much(op, operands, shared):
            return None
        found = {k: self._snapshot(operands[k]) for k in shared}
        if any(x is None for x in found.values()):
            return None
        return tuple(found.get(k, x) for k, x in enumerate(operands))

    def _lacks_values(self, tensor: Tensor) -> bool:
        storage = tensor._storage
        return not (storage.address or current_mode() or self.usage(storage) or has_values(tensor))

    def add(self, op: Specialization, operands: tuple[Any, ...]) -> Any:
        """Traces an op that its native stub could not trace alone, or else runs it now."""
        if not op.was_traced:
            self._check_kernels(op)
            if not op.checks:
                return op.stub(*operands)  # It comes back here if it needs to.
        storages = {k: original(operands[k]._storage) for k in op.inputs}
        for other in list(tracers.values()):
            for k, storage in storages.items() if other is not self else ():
                other.flush_for(storage, k in op.written)
        if any(self._lacks_values(operands[k]) for k in storages):
            return op.run_now(operands)
        shared = [k for k, x in storages.items() if x.lent and is_shared(x)]
        writes_shared = any(k in shared for k in op.written)
        if writes_shared:
            (target,) = op.written
            others = [operands[k] for k, x in storages.items() if x is not storages[target]]
            if any(overlap(operands[target], x) for x in others):
                return op.run_now(operands)
            if self.usage(storages[target]) == abi.ALIASED:
                self.flush()
        # If an index were changed after its check, the kernel would go out of bounds.
        elif shared := [k for k in shared if self.words[abi.RUNS_USER_CODE] or k in op.checked]:
            if (copied := self._with_snapshots(op, operands, shared)) is None:
                return op.run_now(operands)
            operands = copied
        if op.checks:
            for k in op.checked:
                self.flush_for(storages[k], to_write=False)
            op.op.checker.specialize(op.key).launch(operands)
        for journal in rollback.open_journals() if op.written else ():
            journal.remember_version(operands[op.written[0]]._storage)
        outcome = self._call_stub(op.stub, operands, op.device, op.name)
        if type(outcome) is int:
            overlaps = outcome == abi.OVERLAP
            return op.overlapped(*operands) if overlaps else op.run_now(operands)
        if writes_shared:
            self.flush()
        return outcome


@contextmanager
def dispatch_in_python() -> Iterator[None]:
    """Inside the block no thread uses native stubs or replays, so a mode sees every op's caller.

    Native code leaves ops to Python while any journal is open. This journal belongs to no thread,
    so it stays empty.
    """
    journal = Journal((), for_dump=False)
    try:
        rollback.journals[journal] = modes.ALL_THREADS
        for tracer in list(tracers.values()):
            tracer.runtime.state[abi.TRACE] = 0
        yield
    finally:
        journal.close()
