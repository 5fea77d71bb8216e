"""Trace stubs: native functions that append an op to a trace, at no more than a launch's cost.

A trace is a `bytearray` that `abi` describes. It holds a reference to each of its values: an op, a
number, a private copy of an input array as it was first seen, or the storage of a result. The
garbage collector is paused while a trace changes, since a finalizer could call an op.
"""

from mmap import MAP_ANONYMOUS, MAP_PRIVATE, PROT_READ, PROT_WRITE

from flowjit.runtime.native import abi
from flowjit.runtime.native import c_api as c
from flowjit.runtime.native.intrinsics import increase, native, peek, poke, state
from flowjit.runtime.native.launch import array_over, offset_of, storage_of
from flowjit.runtime.native.memory_pool import HUGE_PAGE, class_bytes, size_class


@native
def identity_of(storage: int) -> int:
    """The storage that an alias refers to, or else `storage` itself."""
    original = peek(storage, abi.STORAGE_ALIAS_OF)
    return storage if original == 0 else original


@native
def identity_under(array: int) -> int:
    return identity_of(storage_of(array))


@native
def bucket_of(identity: int) -> int:
    return abi.BUCKETS + ((identity >> 4) & (abi.MAX_VALUES - 1))


@native
def latest_in_bucket(trace: int, identity: int) -> int:
    """Its position, or -1. Buckets are never cleared, so one may name a value of an older trace."""
    position = peek(trace, bucket_of(identity))
    if position < 0 or position >= peek(trace, abi.VALUES):
        return -1
    other = peek(trace, abi.IDENTITIES + position)
    return position if other != 0 and bucket_of(other) == bucket_of(identity) else -1


@native
def position_of(trace: int, identity: int) -> int:
    """The position of the value with this storage, or -1."""
    position = latest_in_bucket(trace, identity)
    while position >= 0 and peek(trace, abi.IDENTITIES + position) != identity:
        position = peek(trace, abi.EARLIER + position)
    return position


@native
def append(trace: int, value: int, identity: int, dtype: int, usage: int) -> int:
    """Adds a value, and returns its position. Steals the reference to `value`."""
    position = peek(trace, abi.VALUES)
    if identity != 0:
        poke(trace, abi.EARLIER + position, latest_in_bucket(trace, identity))
        poke(trace, bucket_of(identity), position)
    increase(trace, abi.VALUES, 1)
    poke(trace, abi.OBJECTS + position, value)
    poke(trace, abi.IDENTITIES + position, identity)
    poke(trace, abi.ORIGINS + position, 0)
    poke(trace, abi.DTYPES + position, dtype)
    poke(trace, abi.USAGES + position, usage)
    return position


@native
def write_pair(trace: int, first: int, second: int) -> int:
    end = abi.STEP_LIST + increase(trace, abi.WORDS, 2)
    poke(trace, end - 2, first)
    poke(trace, end - 1, second)
    return 0


@native
def references_to(value: int) -> int:
    return peek(value, 0)


@native
def pooled_size(storage: int) -> int:
    size = peek(storage, abi.STORAGE_BYTES)
    return class_bytes(size_class(size if size < abi.MAX_COUNTED_BYTES else abi.MAX_COUNTED_BYTES))


@native
def bytes_in_use(trace: int, position: int) -> int:
    """The size of that value, if it is a result that the program still refers to, or else 0."""
    storage = peek(trace, abi.OBJECTS + position)
    is_result = peek(trace, abi.USAGES + position) == abi.PRODUCED
    return pooled_size(storage) if is_result and references_to(storage) > 1 else 0


@native
def largest_in_use(trace: int) -> int:
    largest = 0
    for position in range(peek(trace, abi.VALUES)):
        size = bytes_in_use(trace, position)
        largest = size if size > largest else largest
    return largest


@native
def map_pages(size: int) -> int:
    """The address of `size` new bytes, or 0 if there is no memory."""
    address = c.mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
    return 0 if address == -1 else address


@native
def has_room(needed: int) -> int:
    """Whether `needed` bytes could be allocated and aligned on the CPU. No page is touched."""
    size = needed - peek(state(), abi.POOLED_BYTES)
    if size <= 0:
        return 1
    size += 2 * HUGE_PAGE
    address = map_pages(size)
    return 0 if address == 0 else c.munmap(address, size) + 1


@native
def check_memory(trace: int, stub: int) -> int:
    """Returns a status if the trace alone keeps too much input alive, or if memory may be short.

    Inputs that this trace produced earlier, such as those saved for backward, do not count. They
    all existed at its last flush, so they cannot pile up.
    """
    held, needed = 0, class_bytes(size_class(peek(stub, abi.RESULT_BYTES)))
    for position in range(peek(trace, abi.VALUES)):
        value, storage = peek(trace, abi.OBJECTS + position), peek(trace, abi.IDENTITIES + position)
        if peek(trace, abi.USAGES + position) == abi.PRODUCED:
            needed += bytes_in_use(trace, position)
        elif storage != 0 and peek(storage, abi.STORAGE_TRACE) != trace:
            is_dropped = references_to(storage) == 1 and references_to(storage_of(value)) == 1
            held += pooled_size(storage) if is_dropped else 0
    # A flush stores every result in use, even a large broadcast that fusion would avoid.
    if held > abi.MAX_HELD and held > 2 * largest_in_use(trace):
        return abi.MUST_FLUSH
    if peek(state(), abi.RESERVE) == 0:
        poke(state(), abi.RESERVE, map_pages(abi.RESERVE_BYTES))
    on_cpu = abi.ASSUMED_FREE if peek(state(), abi.RESERVE) != 0 else 0
    granted = on_cpu if peek(stub, abi.ON_CPU) != 0 else abi.ASSUMED_FREE_ON_GPU
    if needed > granted and needed > peek(trace, abi.AVAILABLE):
        # Probing for more than is needed lets the next few ops skip the probe.
        if peek(stub, abi.ON_CPU) != 0 and has_room(4 * needed) != 0:
            poke(trace, abi.AVAILABLE, 4 * needed)
        elif peek(stub, abi.ON_CPU) == 0 or has_room(needed) == 0:
            poke(trace, abi.NEEDED, needed)
            return abi.MAY_NOT_FIT
    poke(trace, abi.UNCHECKED_BYTES, 0)
    return 0


@native
def needs_python(trace: int, identity: int, known: int, is_written: int) -> int:
    """Whether an operand has no values, or has memory that others may use before the flush."""
    if known < 0 and peek(identity, abi.STORAGE_ADDRESS) == 0:
        return 1
    matters = is_written != 0 or peek(trace, abi.RUNS_USER_CODE) != 0
    return peek(identity, abi.STORAGE_LENT) if matters else 0


@native
def check_step(trace: int, stub: int, args: int, from_python: int) -> int:
    """0 if the op can be appended to the trace as it is, or else a status."""
    operands, target = peek(stub, abi.OPERANDS), peek(stub, abi.TARGET)
    values = peek(trace, abi.VALUES)
    if values + operands + peek(stub, abi.RESULTS) >= abi.MAX_VALUES:
        return abi.MUST_FLUSH
    if peek(trace, abi.WORDS) + 2 * operands >= abi.MAX_WORDS - 2:
        return abi.MUST_FLUSH
    if values != 0 and peek(trace, abi.DEVICE) != peek(stub, abi.STUB_DEVICE):
        return abi.MUST_FLUSH
    for k in range(operands):
        row = stub + 8 * (abi.STUB_HEADER + 4 * k)
        dtype, operand = peek(row, 0), peek(args, k)
        if dtype == abi.AN_INT and c.PyLong_AsLongLong(operand) == -1 and c.PyErr_Occurred() != 0:
            c.PyErr_Clear()
            return abi.DECLINED
        if dtype > abi.AN_INT:
            identity = identity_under(operand)
            known = position_of(trace, identity)
            if known >= 0 and peek(trace, abi.DTYPES + known) != dtype:
                return abi.MUST_FLUSH
            is_written = 1 if k == target else 0
            if from_python == 0 and needs_python(trace, identity, known, is_written) != 0:
                return abi.DECLINED
            for j in range(k):
                other = peek(stub, abi.STUB_HEADER + 4 * j)
                has_other_dtype = other > abi.AN_INT and other != dtype
                if has_other_dtype and identity_under(peek(args, j)) == identity:
                    return abi.DECLINED
            if target >= 0 and identity_under(peek(args, target)) == identity:
                apart = offset_of(peek(args, target)) - offset_of(operand)
                if peek(row, 1) <= apart <= peek(row, 2) and apart != peek(row, 3):
                    return abi.OVERLAP
    unchecked = peek(trace, abi.UNCHECKED_BYTES) + peek(stub, abi.RESULT_BYTES)
    if unchecked > abi.CHECK_INTERVAL or peek(state(), abi.RESERVE) == 0:
        return check_memory(trace, stub)
    return 0


@native
def write_operand(trace: int, stub: int, k: int, operand: int) -> int:
    """Appends operand `k` to the step. Returns nonzero if there is no memory."""
    dtype = peek(stub, abi.STUB_HEADER + 4 * k)
    if dtype <= abi.AN_INT:
        c.Py_IncRef(operand)
        return write_pair(trace, append(trace, operand, 0, 0, abi.UNTOUCHED), 0)
    storage = storage_of(operand)
    position = position_of(trace, identity_of(storage))
    if position < 0:
        offset = peek(operand, peek(state(), abi.OFFSET_SLOT))
        c.Py_IncRef(storage)
        c.Py_IncRef(offset)
        layout = peek(operand, peek(state(), abi.LAYOUT_SLOT))
        copy = array_over(peek(stub, abi.ARRAY_TYPE), storage, layout, offset)
        if copy == 0:
            return 1
        position = append(trace, copy, identity_of(storage), dtype, abi.READ)
        poke(trace, abi.ORIGINS + position, c.PyLong_AsLongLong(offset))
        increase(trace, abi.UNCHECKED_BYTES, pooled_size(storage))
    if k == peek(stub, abi.TARGET):
        increase(storage, abi.STORAGE_VERSION, 1)
        if peek(trace, abi.USAGES + position) == abi.READ:
            poke(trace, abi.USAGES + position, abi.WRITTEN)
    return write_pair(trace, position, offset_of(operand) - peek(trace, abi.ORIGINS + position))


@native
def write_result(trace: int, stub: int, row: int) -> int:
    """A new array, or 0 if there is no memory."""
    storage = c.PyType_GenericAlloc(peek(stub, abi.LAZY_STORAGE_TYPE), 0)
    if storage == 0:
        return 0
    c.PyObject_GC_UnTrack(storage)  # It will refer only to another storage, so it is in no cycle.
    poke(storage, abi.STORAGE_BYTES, peek(row, 0))
    poke(storage, abi.STORAGE_TRACE, trace)
    c.Py_IncRef(storage)
    append(trace, storage, storage, peek(row, 2), abi.PRODUCED)
    return array_over(peek(stub, abi.ARRAY_TYPE), storage, peek(row, 1), c.PyLong_FromLongLong(0))


@native
def write_step(trace: int, stub: int, args: int) -> int:
    """Appends the op. Returns what the op returns, or 0 if there is no memory."""
    operands, count = peek(stub, abi.OPERANDS), peek(stub, abi.RESULTS)
    step, target = peek(stub, abi.STEP), peek(stub, abi.TARGET)
    c.Py_IncRef(step)
    poke(trace, abi.DEVICE, peek(stub, abi.STUB_DEVICE))
    poke(trace, abi.USED, 1)
    increase(trace, abi.UNCHECKED_BYTES, peek(stub, abi.RESULT_BYTES))
    write_pair(trace, -1 - append(trace, step, 0, 0, abi.UNTOUCHED), step)
    rows = stub + 8 * (abi.STUB_HEADER + 4 * operands)
    if count == 0:
        returned = peek(args, target)
        c.Py_IncRef(returned)
    else:
        returned = c.PyTuple_New(count) if count > 1 else write_result(trace, stub, rows)
    if returned == 0:
        return 0
    for k in range(count if count > 1 else 0):
        array = write_result(trace, stub, rows + 24 * k)
        if array == 0:
            return c.Py_DecRef(returned)
        c.PyTuple_SetItem(returned, k, array)
    for k in range(operands):
        if write_operand(trace, stub, k, peek(args, k)) != 0:
            return c.Py_DecRef(returned)
    return returned


@native
def write_whole_step(trace: int, stub: int, args: int) -> int:
    """If `write_step` fails, this removes the part of the step that it wrote."""
    values, words = peek(trace, abi.VALUES), peek(trace, abi.WORDS)
    returned = write_step(trace, stub, args)
    if returned == 0:
        for position in range(peek(trace, abi.VALUES) - 1, values - 1, -1):
            identity = peek(trace, abi.IDENTITIES + position)
            if identity != 0:
                poke(trace, bucket_of(identity), peek(trace, abi.EARLIER + position))
            c.Py_DecRef(peek(trace, abi.OBJECTS + position))
        poke(trace, abi.VALUES, values)
        poke(trace, abi.WORDS, words)
    return returned


@native
def stub(encoded: int, args: int, count: int) -> int:
    """A `METH_FASTCALL` function of an op's operands, whose `self` is the stub's words.

    The tracer passes its trace after the operands, and gets a status as an int if the op is not
    traced. An op's own call uses the open trace, and falls back on Python in any case but the
    plainest.
    """
    stub = c.PyBytes_AsString(encoded)
    operands = peek(stub, abi.OPERANDS)
    if count > operands:
        trace = c.PyByteArray_AsString(peek(args, operands))
        status = check_step(trace, stub, args, 1)
        if status != 0:
            return c.PyLong_FromLongLong(status)
    else:
        trace = peek(state(), abi.TRACE)
        is_ours = trace != 0 and peek(trace, abi.THREAD) == c.PyThread_get_thread_ident()
        if not is_ours or check_step(trace, stub, args, 0) != 0:
            return c.PyObject_Vectorcall(peek(stub, abi.FALLBACK), args, count, 0)
    was_collecting = c.PyGC_Disable() & 1
    returned = write_whole_step(trace, stub, args)
    if was_collecting != 0:
        c.PyGC_Enable()
    return returned


@native
def largest_result(holder: int, args: int, count: int) -> int:
    """The bytes of the largest result in use on the trace that is its `self`."""
    return c.PyLong_FromLongLong(largest_in_use(c.PyByteArray_AsString(holder)))


@native
def key_of(trace: int) -> int:
    """The trace's cache key: its steps, each live result's position, and the steps' length."""
    end = length = peek(trace, abi.WORDS)
    for position in range(peek(trace, abi.VALUES)):
        references = references_to(peek(trace, abi.OBJECTS + position))
        if peek(trace, abi.USAGES + position) == abi.PRODUCED and references > 1:
            poke(trace, abi.STEP_LIST + end, position)
            end += 1
    poke(trace, abi.STEP_LIST + end, length)
    return c.PyBytes_FromStringAndSize(trace + 8 * abi.STEP_LIST, 8 * (end + 1))


@native
def take_values(trace: int, key: int) -> int:
    """Empties the trace into a new tuple of its values and `key`. Steals the reference to `key`."""
    values = peek(trace, abi.VALUES)
    taken = c.PyTuple_New(values + 1) if key != 0 else 0
    if taken == 0:
        return c.Py_DecRef(key)
    for position in range(values):
        c.PyTuple_SetItem(taken, position, peek(trace, abi.OBJECTS + position))
    c.PyTuple_SetItem(taken, values, key)
    poke(trace, abi.VALUES, 0)
    poke(trace, abi.WORDS, 0)
    poke(trace, abi.UNCHECKED_BYTES, 0)
    poke(trace, abi.AVAILABLE, 0)
    return taken


@native
def take(holder: int, args: int, count: int) -> int:
    """Empties the trace that is its `self`, and returns the values and then their key.

    If a cached plan has failed, its values are older than the trace's, so they are returned
    instead.
    """
    trace = c.PyByteArray_AsString(holder)
    failed = peek(trace, abi.FAILED)
    if failed != 0:
        poke(trace, abi.FAILED, 0)
        return failed
    was_collecting = c.PyGC_Disable() & 1
    taken = take_values(trace, key_of(trace))
    if was_collecting != 0:
        c.PyGC_Enable()
    return taken


@native
def usage(holder: int, storage: int) -> int:
    """A `METH_O` function: how the trace that is its `self` uses `storage`."""
    trace, identity = c.PyByteArray_AsString(holder), identity_of(storage)
    if peek(trace, abi.THREAD) == c.PyThread_get_thread_ident():
        poke(trace, abi.USED, 1)
    if peek(trace, abi.FAILED) != 0:
        return c.PyLong_FromLongLong(abi.WRITTEN)
    known = position_of(trace, identity)
    found = abi.UNTOUCHED if known < 0 else peek(trace, abi.USAGES + known)
    if found <= abi.READ and peek(identity, abi.STORAGE_LENT) != 0:
        start = peek(identity, abi.STORAGE_ADDRESS)
        for position in range(peek(trace, abi.VALUES)):
            other = peek(trace, abi.IDENTITIES + position)
            if other != 0 and other != identity:
                apart = peek(other, abi.STORAGE_ADDRESS) - start
                if -peek(other, abi.STORAGE_BYTES) < apart < peek(identity, abi.STORAGE_BYTES):
                    found = abi.ALIASED
    return c.PyLong_FromLongLong(found)
