"""Opens a record around a call, and runs the records whose plans are known.

No Python code runs between taking a tape's ops and giving their results memory, or between finding
a tape empty and closing its record. So a signal handler never meets either job half done.
"""

from flowjit.runtime.native import abi
from flowjit.runtime.native.launch import (
    attempt,
    bytes_of,
    call_object,
    clear_error,
    new_integer,
    pause_collector,
    resume_collector,
)
from flowjit.runtime.native.memory import decref, incref
from flowjit.runtime.native.system import (
    c_function,
    increase,
    native,
    peek,
    poke,
    stack_words,
    state,
)
from flowjit.runtime.native.trace import (
    emptied,
    key_of,
    this_thread,
)

set_size, set_add, set_discard = map(c_function, ["PySet_Size", "PySet_Add", "PySet_Discard"])
look_up, put, remove = map(c_function, ["PyDict_GetItem", "PyDict_SetItem", "PyDict_DelItem"])
call_with, item_of = map(c_function, ["PyObject_Call", "PyTuple_GetItem"])
hold_error, restore_error = map(c_function, ["PyErr_Fetch", "PyErr_Restore"])
new_unsigned, size_of = map(c_function, ["PyLong_FromUnsignedLong", "PyBytes_Size"])
dict_size, error_matches = map(c_function, ["PyDict_Size", "PyErr_GivenExceptionMatches"])

# A flush that raises has made progress, unless Python itself is out of stack or memory.
MOST_ERRORS = 16


@native
def hand_over(values: int, key: int, made: int) -> int:
    """Gives each result that is still in use its memory."""
    words, last = bytes_of(key), size_of(key) // 8 - 1
    first = peek(words, last)
    for k in range(last - first):
        pending = peek(values, peek(words, first + k))
        result = item_of(made, k) if last - first > 1 else made
        storage = peek(result, peek(state(), abi.STORAGE_SLOT))
        incref(storage)
        poke(pending, peek(state(), abi.OWNER_SLOT), storage)
        poke(pending, abi.STORAGE_ADDRESS, peek(storage, abi.STORAGE_ADDRESS))
    return 0


@native
def call_for_truth(scene: int, position: int) -> int:
    outcome = call_object(peek(scene, position), 0, 0, 0)
    decref(outcome)
    return 1 if outcome == peek(scene, abi.TRUE) else 0


@native
def run_taken(scene: int, plan: int, taken: int, key: int) -> int:
    values = taken + peek(scene, abi.TUPLE_ITEMS)
    made = attempt(bytes_of(plan), values, stack_words(1), 0)
    if made == 0:
        return poke(peek(scene, abi.OWN_TAPE), abi.FAILED, taken)
    hand_over(values, key, made)
    decref(made)
    return taken


@native
def run_tape(scene: int, tape: int) -> int:
    """What the tape held, for the caller to release; or 0 if Python has to run it."""
    # Each record is one member of that set. Any other is an interceptor or a profile.
    if set_size(peek(scene, abi.DIVERTED)) > dict_size(peek(scene, abi.RECORDS)):
        return 0
    was_collecting = pause_collector() & 1
    key = key_of(tape)
    plan = look_up(peek(scene, abi.KNOWN_PLANS), key) if key != 0 else 0
    # A plan that keeps the GIL needs no lock.
    needs_lock = peek(bytes_of(plan), abi.RELEASES_GIL) if plan != 0 else 0
    locked = call_for_truth(scene, abi.TRY_LOCK) if needs_lock != 0 else 0
    taken = emptied(tape, key) if plan != 0 and locked == needs_lock else decref(key)
    if was_collecting != 0:
        resume_collector()
    if taken == 0:
        clear_error()
    else:
        incref(plan)  # Another thread may evict it while it runs.
        increase(tape, abi.FLUSHERS, 1)
        taken = run_taken(scene, plan, taken, key)
        increase(tape, abi.FLUSHERS, -1)
        decref(plan)
    if locked != 0:
        call_for_truth(scene, abi.UNLOCK)
    return taken


@native
def run_until_empty(scene: int) -> int:
    """1 if every op of the record has run, or 0 if the rest is for Python."""
    tape = peek(scene, abi.OWN_TAPE)
    while peek(tape, abi.FLUSHERS) | peek(tape, abi.FAILED) | peek(tape, abi.AT_RISK) == 0:
        if peek(tape, abi.VALUES) == 0:
            return 1
        taken = run_tape(scene, tape)
        if taken == 0:
            return 0
        decref(taken)  # This can run finalisers, and so signal handlers, which may add ops.
    return 0


@native
def run_known(encoded: int, args: int, count: int) -> int:
    """`run_until_empty` as a `METH_FASTCALL` function, whose `self` is the scene."""
    return new_integer(run_until_empty(bytes_of(encoded)))


@native
def keep_graver_error(scene: int, error: int) -> int:
    """An op's error came before the function's own, but must not hide a request to exit."""
    newer = stack_words(3)
    hold_error(newer, newer + 8, newer + 16)
    kind = peek(error, 0)
    is_exit = kind != 0 and error_matches(kind, peek(scene, abi.EXCEPTION)) & 1 == 0
    for k in range(3):
        decref(peek(newer if is_exit else error, k))
        poke(error, k, peek(error if is_exit else newer, k))
    return 0


@native
def finish(scene: int, result: int) -> int:
    """Runs all ops, even if the function has raised. An error takes the place of the result."""
    error, errors = stack_words(3), 0
    hold_error(error, error + 8, error + 16)
    while errors < MOST_ERRORS and run_until_empty(scene) == 0:
        flushed = call_object(peek(scene, abi.FLUSH), 0, 0, 0)
        decref(flushed)
        if flushed == 0:
            keep_graver_error(scene, error)
            result, errors = decref(result), errors + 1
    if result == 0:
        restore_error(peek(error, 0), peek(error, 1), peek(error, 2))
    return result


@native
def after_idle_call(scene: int, args: int, result: int) -> int:
    given = stack_words(3)
    poke(given, 0, peek(args, 1))
    poke(given, 1, peek(args, 2))
    poke(given, 2, result)
    outcome = call_object(peek(scene, abi.IF_UNUSED), given, 3, 0)
    decref(outcome)
    return result if outcome != 0 else decref(result)


@native
def call_recorded(encoded: int, args: int, count: int) -> int:
    """A `METH_FASTCALL` function, whose `self` is the scene.

    It takes a function, its arguments, its keywords, and whether it may run users' code.
    """
    scene = bytes_of(encoded)
    tape, record = peek(scene, abi.OWN_TAPE), peek(scene, abi.RECORD)
    records, active_modes = peek(scene, abi.RECORDS), peek(scene, abi.DIVERTED)
    if set_size(active_modes) != 0 and peek(scene, abi.IF_BUSY) != peek(scene, abi.NONE):
        return call_object(peek(scene, abi.IF_BUSY), args, count, 0)
    thread = new_unsigned(this_thread())
    if thread == 0:
        return 0
    runs_user_code = peek(args, 3) == peek(scene, abi.TRUE)
    put(records, thread, record)
    set_add(active_modes, record)
    poke(tape, abi.THREAD, this_thread())
    poke(tape, abi.RUNS_USER_CODE, 1 if runs_user_code else 0)
    poke(tape, abi.USED, 0)
    poke(tape, abi.CALL, args)
    # Python must see each op if there are other records to check it against, or a journal.
    is_plain = dict_size(records) == 1 and dict_size(peek(scene, abi.JOURNALS)) == 0
    poke(state(), abi.TAPE, tape if is_plain else 0)
    result = finish(scene, call_with(peek(args, 0), peek(args, 1), peek(args, 2)))
    poke(state(), abi.TAPE, 0)
    if look_up(records, thread) != 0:
        remove(records, thread)
    set_discard(active_modes, record)
    decref(thread)
    if result != 0 and runs_user_code and peek(tape, abi.USED) == 0:
        return after_idle_call(scene, args, result)
    return result
