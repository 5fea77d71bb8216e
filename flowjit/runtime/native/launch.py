"""The launch path: runs a plan as a `METH_FASTCALL` function, whose `self` is the plan's words.

It reads the arguments, allocates the results and runs the kernels, or queues them on a GPU. If it
fails, it calls the plan's Python handler for that status with the same arguments, and returns what
the handler does.
"""

from time import CLOCK_MONOTONIC

from flowjit.runtime.native import abi
from flowjit.runtime.native import c_api as c
from flowjit.runtime.native.cuda import queue_steps
from flowjit.runtime.native.cuda_pool import (
    new_device_storage,
    return_device_block,
    take_device_block,
    take_refusal,
)
from flowjit.runtime.native.intrinsics import (
    increase,
    native,
    peek,
    poke,
    see_new_code,
    stack_words,
    state,
    to_single,
)
from flowjit.runtime.native.memory_pool import (
    class_to_borrow,
    new_storage,
    return_block,
    take_block,
)
from flowjit.runtime.native.thread_pool import run_step


@native
def storage_of(array: int) -> int:
    return peek(array, peek(state(), abi.STORAGE_SLOT))


@native
def offset_of(array: int) -> int:
    return c.PyLong_AsLongLong(peek(array, peek(state(), abi.OFFSET_SLOT)))


@native
def fetch_arguments(plan: int, table: int, args: int, values: int) -> int:
    """Stores each argument's address or value in `values`, and tests overlap. Returns a status."""
    fetches, low_bits = peek(plan, abi.FETCHES), 0
    for k in range(fetches):
        argument, kind = peek(args, peek(table, 2 * k)), peek(table, 2 * k + 1)
        if kind == abi.ARRAY:
            start = peek(storage_of(argument), abi.STORAGE_ADDRESS)
            if start == 0:
                return abi.NO_VALUES
            poke(values, k, start + offset_of(argument))
            low_bits |= peek(values, k) & 15
        else:
            is_real = kind >= abi.REAL
            word = c.PyFloat_AsDouble(argument) if is_real else c.PyLong_AsLongLong(argument)
            if kind == abi.SINGLE:
                word = to_single(word)
            poke(values, k, 1 if kind == abi.TRUTH and word != 0 else word)
            if c.PyErr_Occurred() != 0:
                return abi.NUMBER_TOO_LARGE
    for k in range(2 * fetches, 2 * fetches + 5 * peek(plan, abi.OVERLAPS), 5):
        apart = peek(values, peek(table, k)) - peek(values, peek(table, k + 1))
        if peek(table, k + 2) <= apart <= peek(table, k + 3) and apart != peek(table, k + 4):
            return abi.OVERLAP
    return abi.MISALIGNED if low_bits != 0 and peek(plan, abi.IF_MISALIGNED) != 0 else 0


@native
def array_over(kind: int, storage: int, layout: int, offset: int) -> int:
    """A new array, or 0 if there is no memory. Steals the references to `storage` and `offset`."""
    array = c.PyType_GenericAlloc(kind, 0)
    if array == 0:
        c.Py_DecRef(offset)
        return c.Py_DecRef(storage)
    c.Py_IncRef(layout)
    poke(array, peek(state(), abi.STORAGE_SLOT), storage)
    poke(array, peek(state(), abi.LAYOUT_SLOT), layout)
    poke(array, peek(state(), abi.OFFSET_SLOT), offset)
    return array


@native
def new_array(kind: int, gpu: int, size: int, layout: int, address_to: int) -> int:
    storage = new_storage(size) if gpu == 0 else new_device_storage(gpu, size)
    if storage == 0:
        return 0
    poke(address_to, 0, peek(storage, abi.STORAGE_ADDRESS))
    return array_over(kind, storage, layout, c.PyLong_FromLongLong(0))


@native
def new_results(plan: int, table: int, values: int) -> int:
    """One array, or a tuple of them. 0 if there is no memory."""
    count, kind, gpu = peek(plan, abi.OUTPUTS), peek(plan, abi.RESULT_TYPE), peek(plan, abi.GPU)
    if count == 1:
        return new_array(kind, gpu, peek(table, 0), peek(table, 1), values)
    results = c.PyTuple_New(count)
    if results == 0:
        return 0
    for k in range(count):
        array = new_array(kind, gpu, peek(table, 2 * k), peek(table, 2 * k + 1), values + 8 * k)
        if array == 0:
            return c.Py_DecRef(results)
        c.PyTuple_SetItem(results, k, array)
    return results


@native
def run_steps(plan: int, step: int, values: int, scratch: int) -> int:
    see_new_code()  # Another Python thread may have loaded these kernels.
    arguments = stack_words(peek(plan, abi.MAX_ARGUMENTS))
    clock = peek(plan, abi.CLOCK)
    if clock != 0:
        c.clock_gettime(CLOCK_MONOTONIC, clock)
    for number in range(peek(plan, abi.STEPS)):
        for k in range(peek(step, abi.ARGUMENTS)):
            at = abi.STEP_HEADER + 2 * k
            poke(arguments, k, peek(values, peek(step, at)) + peek(step, at + 1))
        if run_step(step, arguments, scratch) != 0:
            return peek(step, abi.STATUS)
        if clock != 0:
            c.clock_gettime(CLOCK_MONOTONIC, clock + 16 * (number + 1))
        step += 8 * peek(step, abi.STEP_WORDS)
    return 0


@native
def run_in_workspace(plan: int, steps: int, values: int, workspace_at: int) -> int:
    size = peek(plan, abi.WORKSPACE_BYTES)
    number = class_to_borrow(size) if size != 0 else 0
    workspace = take_block(size, number) if size != 0 else 0
    if size != 0 and workspace == 0:
        return abi.OUT_OF_MEMORY
    poke(values, workspace_at, workspace)
    poke(values, workspace_at + 1, 0)
    increase(state(), abi.LAUNCHES, peek(plan, abi.STEPS))
    thread_state = c.PyEval_SaveThread() if peek(plan, abi.RELEASES_GIL) != 0 else 0
    status = run_steps(plan, steps, values, workspace + peek(plan, abi.SCRATCH_OFFSET))
    if thread_state != 0:
        c.PyEval_RestoreThread(thread_state)
    if size != 0:
        return_block(workspace, size, number)
    return status


@native
def queue_in_workspace(plan: int, steps: int, values: int, workspace_at: int) -> int:
    """The driver may wait, for a check or for room in its queue, so the GIL is always released."""
    device, size = peek(plan, abi.GPU), peek(plan, abi.WORKSPACE_BYTES)
    block = take_device_block(device, size) if size != 0 else 0
    if size != 0 and block == 0:
        return take_refusal(device)
    poke(values, workspace_at, peek(block, abi.BLOCK_ADDRESS) if size != 0 else 0)
    poke(values, workspace_at + 1, 0)
    increase(state(), abi.LAUNCHES, peek(plan, abi.STEPS))
    thread_state = c.PyEval_SaveThread()
    status = queue_steps(plan, steps, values)
    c.PyEval_RestoreThread(thread_state)
    if size != 0:
        return_device_block(block, 0)
    return status


@native
def run_holding_inputs(plan: int, table: int, args: int, steps: int, values: int) -> int:
    """While the GIL is released, another thread may replace an argument's storage, by `.data =`."""
    fetches = peek(plan, abi.FETCHES)
    count = fetches if peek(plan, abi.RELEASES_GIL) != 0 else 0
    held = stack_words(count)
    for k in range(count):
        argument, is_array = peek(args, peek(table, 2 * k)), peek(table, 2 * k + 1) == abi.ARRAY
        poke(held, k, storage_of(argument) if is_array else 0)
        c.Py_IncRef(peek(held, k))
    workspace_at = fetches + peek(plan, abi.OUTPUTS)
    if peek(plan, abi.GPU) == 0:
        status = run_in_workspace(plan, steps, values, workspace_at)
    else:
        status = queue_in_workspace(plan, steps, values, workspace_at)
    for k in range(count):
        c.Py_DecRef(peek(held, k))
    return status


@native
def try_launch(plan: int, args: int, status_to: int, may_collect: int) -> int:
    """Returns the result, or else 0 with a status in `status_to`.

    Allocating the results may start a garbage collection, whose finalizers could free an argument's
    memory. So the arguments' addresses are fetched only afterwards.
    """
    fetches, outputs = peek(plan, abi.FETCHES), peek(plan, abi.OUTPUTS)
    values = stack_words(fetches + outputs + 2)
    table = plan + 8 * (abi.PLAN_HEADER + peek(plan, abi.HANDLERS))
    wanted = table + 8 * (2 * fetches + 5 * peek(plan, abi.OVERLAPS))
    if outputs == 0:
        result = peek(args, peek(plan, abi.RETURNED_POSITION))
        c.Py_IncRef(result)
    else:
        was_collecting = 0 if may_collect != 0 else c.PyGC_Disable() & 1
        result = new_results(plan, wanted, values + 8 * fetches)
        if was_collecting != 0:
            c.PyGC_Enable()
    refusal = take_refusal(peek(plan, abi.GPU)) if result == 0 else 0
    if result == 0:
        c.PyErr_Clear()  # A bad argument is reported in preference to the lack of memory.
    status = fetch_arguments(plan, table, args, values)
    if status == 0 and result == 0:
        status = refusal
    elif status == 0:
        status = run_holding_inputs(plan, table, args, wanted + 16 * outputs, values)
    if status == 0:
        return result
    c.Py_DecRef(result)
    c.PyErr_Clear()
    poke(status_to, 0, status)
    return 0


@native
def call_handler(plan: int, status: int, args: int, count: int) -> int:
    if status > 0:
        at = abi.IF_MISALIGNED if status == abi.MISALIGNED else abi.PLAN_HEADER + status - 1
        return c.PyObject_Vectorcall(peek(plan, at), args, count, 0)
    boxed, raises = stack_words(1), peek(peek(plan, abi.GPU), abi.ON_FAILURE)
    poke(boxed, 0, c.PyLong_FromLongLong(status))
    result = c.PyObject_Vectorcall(raises, boxed, 1, 0) if peek(boxed, 0) != 0 else 0
    c.Py_DecRef(peek(boxed, 0))
    return result


@native
def launch(encoded: int, args: int, count: int) -> int:
    plan, status = c.PyBytes_AsString(encoded), stack_words(1)
    result = try_launch(plan, args, status, 1)
    return result if result != 0 else call_handler(plan, peek(status, 0), args, count)


@native
def bind(definition: int, words: int) -> int:
    """A `METH_O` function that makes a built-in. Its `self` is the address of a `PyMethodDef`."""
    return c.PyCFunction_NewEx(c.PyLong_AsLongLong(definition), words, 0)
