"""A compiled call in native code: opens the tracer, calls the function, and runs cached plans.

No Python code runs between taking a trace's ops and giving their results memory, or between finding
a trace empty and closing its tracer. So a signal handler never sees either job half done.
"""

from flowjit.runtime.native import abi
from flowjit.runtime.native import c_api as c
from flowjit.runtime.native.intrinsics import increase, native, peek, poke, stack_words, state
from flowjit.runtime.native.launch import storage_of, try_launch
from flowjit.runtime.native.trace import key_of, take_values

# A flush that raises has made progress, unless Python itself is out of stack or memory. So retry,
# but not for ever.
MAX_ERRORS = 16


@native
def attach_memory(values: int, key: int, made: int) -> int:
    """Gives each result that is still in use its memory."""
    words, last = c.PyBytes_AsString(key), c.PyBytes_Size(key) // 8 - 1
    first = peek(words, last)
    for k in range(last - first):
        lazy = peek(values, peek(words, first + k))
        result = c.PyTuple_GetItem(made, k) if last - first > 1 else made
        storage = storage_of(result)
        c.Py_IncRef(storage)
        poke(lazy, peek(state(), abi.OWNER_SLOT), storage)
        poke(lazy, abi.STORAGE_ADDRESS, peek(storage, abi.STORAGE_ADDRESS))
    return 0


@native
def call_predicate(context: int, position: int) -> int:
    outcome = c.PyObject_Vectorcall(peek(context, position), 0, 0, 0)
    c.Py_DecRef(outcome)
    return 1 if outcome == peek(context, abi.TRUE) else 0


@native
def run_taken(context: int, plan: int, taken: int, key: int) -> int:
    values = taken + peek(context, abi.TUPLE_ITEMS)
    trace = peek(context, abi.OWN_TRACE)
    made = try_launch(c.PyBytes_AsString(plan), values, trace + 8 * abi.FAILED_STATUS, 0)
    if made == 0:
        return poke(trace, abi.FAILED, taken)
    attach_memory(values, key, made)
    c.Py_DecRef(made)
    return taken


@native
def run_trace(context: int, trace: int) -> int:
    """Runs the cached plan and returns the values, to release. 0 leaves the trace to Python."""
    # Each tracer is one member of `active_modes`, so any further member is a dispatch mode.
    if c.PySet_Size(peek(context, abi.ACTIVE_MODES)) > c.PyDict_Size(peek(context, abi.TRACERS)):
        return 0
    was_collecting = c.PyGC_Disable() & 1
    key = key_of(trace)
    plan = c.PyDict_GetItem(peek(context, abi.KNOWN_PLANS), key) if key != 0 else 0
    # A plan that keeps the GIL needs no lock.
    needs_lock = peek(c.PyBytes_AsString(plan), abi.RELEASES_GIL) if plan != 0 else 0
    locked = call_predicate(context, abi.TRY_LOCK) if needs_lock != 0 else 0
    taken = take_values(trace, key) if plan != 0 and locked == needs_lock else c.Py_DecRef(key)
    if was_collecting != 0:
        c.PyGC_Enable()
    if taken == 0:
        c.PyErr_Clear()
    else:
        c.Py_IncRef(plan)  # Another thread may evict it while it runs.
        increase(trace, abi.FLUSHERS, 1)
        taken = run_taken(context, plan, taken, key)
        increase(trace, abi.FLUSHERS, -1)
        c.Py_DecRef(plan)
    if locked != 0:
        call_predicate(context, abi.UNLOCK)
    return taken


@native
def run_until_empty(context: int) -> int:
    """1 if every op of the trace has run, or 0 if Python must run the rest."""
    trace = peek(context, abi.OWN_TRACE)
    while peek(trace, abi.FLUSHERS) | peek(trace, abi.FAILED) | peek(trace, abi.HAS_SAVEPOINT) == 0:
        if peek(trace, abi.VALUES) == 0:
            return 1
        taken = run_trace(context, trace)
        if taken == 0:
            return 0
        c.Py_DecRef(taken)  # This can run finalisers, and so signal handlers, which may add ops.
    return 0


@native
def run_known(encoded: int, args: int, count: int) -> int:
    """`run_until_empty` as a `METH_FASTCALL` function, whose `self` is the context."""
    return c.PyLong_FromLongLong(run_until_empty(c.PyBytes_AsString(encoded)))


@native
def merge_errors(context: int, error: int) -> int:
    """An op's error replaces the function's own, which came later, unless that one is an exit."""
    newer = stack_words(3)
    c.PyErr_Fetch(newer, newer + 8, newer + 16)
    kind, exception = peek(error, 0), peek(context, abi.EXCEPTION)
    is_exit = kind != 0 and c.PyErr_GivenExceptionMatches(kind, exception) & 1 == 0
    for k in range(3):
        c.Py_DecRef(peek(newer if is_exit else error, k))
        poke(error, k, peek(error if is_exit else newer, k))
    return 0


@native
def finish(context: int, result: int) -> int:
    """Flushes, even if the function has raised. Returns `result`, or 0 with an error set."""
    error, errors = stack_words(3), 0
    c.PyErr_Fetch(error, error + 8, error + 16)
    while errors < MAX_ERRORS and run_until_empty(context) == 0:
        flushed = c.PyObject_Vectorcall(peek(context, abi.FLUSH), 0, 0, 0)
        c.Py_DecRef(flushed)
        if flushed == 0:
            merge_errors(context, error)
            result, errors = c.Py_DecRef(result), errors + 1
    if result == 0:
        c.PyErr_Restore(peek(error, 0), peek(error, 1), peek(error, 2))
    return result


@native
def after_call_without_ops(context: int, args: int, result: int) -> int:
    given = stack_words(3)
    poke(given, 0, peek(args, 1))
    poke(given, 1, peek(args, 2))
    poke(given, 2, result)
    outcome = c.PyObject_Vectorcall(peek(context, abi.IF_UNUSED), given, 3, 0)
    c.Py_DecRef(outcome)
    return result if outcome != 0 else c.Py_DecRef(result)


@native
def call_traced(encoded: int, args: int, count: int) -> int:
    """A `METH_FASTCALL` function, whose `self` is the context.

    It takes a function, its arguments, its keywords, and whether it may run user code.
    """
    context = c.PyBytes_AsString(encoded)
    trace, tracer = peek(context, abi.OWN_TRACE), peek(context, abi.TRACER)
    tracers, active_modes = peek(context, abi.TRACERS), peek(context, abi.ACTIVE_MODES)
    if c.PySet_Size(active_modes) != 0 and peek(context, abi.IF_BUSY) != peek(context, abi.NONE):
        return c.PyObject_Vectorcall(peek(context, abi.IF_BUSY), args, count, 0)
    thread = c.PyLong_FromUnsignedLong(c.PyThread_get_thread_ident())
    if thread == 0:
        return 0
    runs_user_code = peek(args, 3) == peek(context, abi.TRUE)
    c.PyDict_SetItem(tracers, thread, tracer)
    c.PySet_Add(active_modes, tracer)
    poke(trace, abi.THREAD, c.PyThread_get_thread_ident())
    poke(trace, abi.RUNS_USER_CODE, 1 if runs_user_code else 0)
    poke(trace, abi.USED, 0)
    poke(trace, abi.CALL, args)
    # Stubs may not bypass Python if there is a journal, or another tracer to check ops against.
    use_stubs = c.PyDict_Size(tracers) == 1 and c.PyDict_Size(peek(context, abi.JOURNALS)) == 0
    poke(state(), abi.TRACE, trace if use_stubs else 0)
    result = 0
    if c.PyErr_Occurred() == 0:  # The dict or the set may have had no memory to grow.
        result = finish(context, c.PyObject_Call(peek(args, 0), peek(args, 1), peek(args, 2)))
    poke(state(), abi.TRACE, 0)
    if c.PyDict_GetItem(tracers, thread) != 0:
        c.PyDict_DelItem(tracers, thread)
    c.PySet_Discard(active_modes, tracer)
    c.Py_DecRef(thread)
    if result != 0 and runs_user_code and peek(trace, abi.USED) == 0:
        return after_call_without_ops(context, args, result)
    return result
