"""Recovery when a fused plan cannot run: the trace's ops run one by one, as in eager mode.

By then Python has run past the op that fails, and may have replaced the program's state with
results that will never exist. So the tracer sets a savepoint at the first op that is expected to
fail, and recovery rolls the program's objects back to it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from flowjit.compiler.journal import Journal
from flowjit.compiler.trace_cache import CompiledTrace, attach_memory
from flowjit.core.tensor import no_memory
from flowjit.runtime.cache.lookup import NotCompiledError


class Savepoint(NamedTuple):
    """The op at `position` in the trace would raise an error of this kind in eager mode."""

    kind: type[Exception]
    position: int
    journal: Journal


def _run_one_by_one(work: CompiledTrace, values: tuple[Any, ...], end: int) -> BaseException | None:
    """Runs the ops before position `end`, and returns the first error.

    After an error, no tensor that is older than the failed op is written to. Later results are
    still computed where possible, since the program may hold nothing else.
    """
    tensors, live = work.input_tensors(values), set(work.live)
    last_uses = {at: step.position for step in work.steps for at, _ in step.operands}
    error, failed_at = None, end
    unwritten: set[int] = set()  # What an op that has not run would have written to.
    for step in [x for x in work.steps if x.position < end]:
        op = work.ops.get(step.position)
        inputs, written = (op.inputs, op.written) if op else ((), ())
        used, targets = ([step.operands[k][0] for k in ks] for ks in (inputs, written))
        runs = all(at in tensors and at not in unwritten for at in used)
        runs = runs and (error is None or all(at > failed_at for at in targets))
        try:
            if runs:
                work.run_step(step, values, tensors)
        except BaseException as raised:
            error, failed_at, runs = error or raised, min(failed_at, step.position), False
        unwritten.update(() if runs else targets)
        for at in [at for at in tensors if at in work.results]:
            is_dead = at not in live and last_uses.get(at, 0) <= step.position
            if is_dead or (at in unwritten and at > failed_at):
                del tensors[at]
    for position in live & tensors.keys():
        attach_memory(values[position], tensors[position])
    return error


def _eager_memory_error(work: CompiledTrace, position: int) -> MemoryError | None:
    """The error that eager mode would raise, which names only the op at `position`."""
    if op := work.ops.get(position):
        return no_memory(op.name, op.outputs, work.device)
    empty = work.results.get(position + 1)
    return None if empty is None else no_memory("empty", [empty], work.device)


def recover(
    work: CompiledTrace, values: tuple[Any, ...], error: BaseException, savepoints: list[Savepoint]
) -> None:
    """Call this if none of the trace has run. It raises, unless the ops fit in memory unfused."""
    savepoint = next((x for x in savepoints if isinstance(error, x.kind)), None)
    own_error = _run_one_by_one(work, values, savepoint.position if savepoint else len(values))
    if savepoint:
        savepoint.journal.undo()
    if isinstance(error, NotCompiledError):
        for op in work.ops.values():  # So that the next call checks their kernels again.
            op.op.forget()
    if not isinstance(error, MemoryError):
        raise error
    if own_error is not None:
        raise own_error from None
    if savepoint:
        raise _eager_memory_error(work, savepoint.position) or error from None
