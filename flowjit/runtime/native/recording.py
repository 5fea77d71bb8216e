"""A whole call of a compiled function, in the common case.

That is when no other record, interceptor or profile is open, and the record's plan is known and
too short to release the GIL. No Python code then runs during the flush, so it needs no lock.
"""

from flowjit.runtime.native import abi
from flowjit.runtime.native.launch import bytes_of, call_object, clear_error
from flowjit.runtime.native.memory import decref, incref
from flowjit.runtime.native.system import c_function, native, peek, poke, stack_words, state
from flowjit.runtime.native.tape import (
    emptied,
    key_of,
    pause_collector,
    resume_collector,
    this_thread,
)

set_size, set_add, set_discard = map(c_function, ["PySet_Size", "PySet_Add", "PySet_Discard"])
look_up, put, remove = map(c_function, ["PyDict_GetItem", "PyDict_SetItem", "PyDict_DelItem"])
call_with, item_of = map(c_function, ["PyObject_Call", "PyTuple_GetItem"])
hold_error, restore_error = map(c_function, ["PyErr_Fetch", "PyErr_Restore"])
new_unsigned, size_of = map(c_function, ["PyLong_FromUnsignedLong", "PyBytes_Size"])


@native
def hand_over(tape: int, made: int, first: int, count: int) -> int:
    """Gives each result that is still in use its memory. Their positions start at `first`."""
    for k in range(count):
        pending = peek(tape, abi.OBJECTS + peek(tape, abi.STEP_LIST + first + k))
        storage = peek(item_of(made, k) if count > 1 else made, peek(state(), abi.STORAGE_SLOT))
        incref(storage)
        poke(pending, peek(state(), abi.OWNER_SLOT), storage)
        poke(pending, abi.STORAGE_ADDRESS, peek(storage, abi.STORAGE_ADDRESS))
    return 0


@native
def flush_quickly(tape: int, plans: int) -> int:
    """What the tape held, for the caller to release; or 0 if the tape is as it was."""
    key = key_of(tape)
    plan = look_up(plans, key) if key != 0 else 0
    values, length = peek(tape, abi.VALUES), peek(tape, abi.WORDS)
    made = call_object(plan, tape + 8 * abi.OBJECTS, values, 0) if plan != 0 else 0
    if made == 0:
        clear_error()  # Python will run it again, and meet the error itself.
        return decref(key)
    hand_over(tape, made, length, size_of(key) // 8 - length - 1)
    decref(made)
    return emptied(tape, key)


@native
def close_slowly(close: int, result: int) -> int:
    """An error in `close` takes the place of the result, or of the function's own error."""
    error = stack_words(3)
    hold_error(error, error + 8, error + 16)
    closed = call_object(close, 0, 0, 0)
    if closed == 0:
        for k in range(3):
            decref(peek(error, k))
        return decref(result)
    decref(closed)
    restore_error(peek(error, 0), peek(error, 1), peek(error, 2))
    return result


@native
def call_recorded(encoded: int, args: int, count: int) -> int:
    """A `METH_FASTCALL` function of a function, its arguments and its keywords."""
    scene = bytes_of(encoded)
    tape, record = peek(scene, abi.SPARE_TAPE), peek(scene, abi.SPARE_RECORD)
    records, diverted = peek(scene, abi.RECORDS), peek(scene, abi.DIVERTED)
    thread = new_unsigned(this_thread()) if set_size(diverted) == 0 else 0
    if thread == 0:
        return call_object(peek(scene, abi.IN_GENERAL), args, count, 0)
    put(records, thread, record)
    set_add(diverted, record)
    poke(tape, abi.THREAD, this_thread())
    poke(state(), abi.TAPE, tape)
    result, taken = call_with(peek(args, 0), peek(args, 1), peek(args, 2)), 0
    alone = peek(state(), abi.TAPE) == tape and set_size(diverted) == 1
    quick = result != 0 and alone and peek(tape, abi.FLUSHERS) == 0
    if quick and peek(tape, abi.VALUES) != 0:
        was_collecting = pause_collector() & 1
        taken = flush_quickly(tape, peek(scene, abi.QUICK_PLANS))
        quick = taken != 0
        if was_collecting != 0:
            resume_collector()
    if quick:
        poke(state(), abi.TAPE, 0)
        remove(records, thread)
        set_discard(diverted, record)
    decref(thread)
    decref(taken)
    return result if quick else close_slowly(peek(scene, abi.CLOSE), result)
