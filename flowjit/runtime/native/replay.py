"""Replays in native code: the key of a call's arguments, and the loop over the logged steps."""

from flowjit.runtime.native import abi
from flowjit.runtime.native import c_api as c
from flowjit.runtime.native import object_abi as o
from flowjit.runtime.native.intrinsics import increase, native, peek, poke, stack_words, state
from flowjit.runtime.native.objects import (
    held,
    is_grad_enabled,
    is_watched,
    item,
    items,
    new_bool,
    new_tuple,
    number,
    shared,
    store,
    triple,
)


@native
def push(stack: int, value: int) -> int:
    """A stack is a count and then that many references. Steals the one to `value`."""
    if value == 0 or peek(stack, 0) >= o.MAX_KEY_LENGTH:
        return c.Py_DecRef(value)
    poke(stack, increase(stack, 0, 1), value)
    return 1


@native
def pop_all(stack: int, wanted: int) -> int:
    """Empties the stack, into a new tuple if that is `wanted`."""
    made = new_tuple(stack + 8, peek(stack, 0)) if wanted != 0 else 0
    for k in range(peek(stack, 0)):
        c.Py_DecRef(peek(stack, k + 1))
    return made


@native
def add_to_key(key: int, tensors: int, value: int) -> int:
    """Pushes onto both stacks what `value` contributes. 0 if a key cannot hold it."""
    kind = peek(value, o.TYPE)
    listed = c.PyDict_GetItem(shared(o.KEY_KINDS), kind)
    if listed == 0 and c.PyType_IsSubtype(kind, shared(o.TUPLE_TYPE)) & 1 == 0:
        return 0
    how = c.PyLong_AsLongLong(listed) if listed != 0 else o.TUPLE
    if how == o.BY_LAYOUT:
        return push(key, held(peek(value, o.LAYOUT))) & push(tensors, held(value))
    if how != o.BY_VALUE:
        push(key, held(kind))
    if how <= o.BY_TYPE_AND_VALUE:
        return push(key, held(value))
    if how == o.BY_BITS:
        return push(key, c.PyLong_FromLongLong(c.PyFloat_AsDouble(value)))
    count, parts = 3, value + 8 * o.SLICE_PARTS
    if how != o.SLICE:
        count = peek(value, o.LENGTH)
        parts = items(value) if how == o.TUPLE else peek(value, o.LIST_ITEMS)
    fits = push(key, c.PyLong_FromLongLong(count))
    for k in range(count):
        fits = add_to_key(key, tensors, peek(parts, k)) if fits != 0 else 0
    return fits


@native
def add_call_to_key(key: int, tensors: int, args: int, keywords: int) -> int:
    push(key, held(shared(o.GENERATION)))
    push(key, new_bool(is_grad_enabled()))
    fits = add_to_key(key, tensors, args)
    entry = triple(stack_words(3), 0, 0, 0)
    while fits != 0 and keywords != 0 and c.PyDict_Next(keywords, entry, entry + 8, entry + 16) & 1:
        fits = push(key, held(peek(entry, 1))) & add_to_key(key, tensors, peek(entry, 2))
    return fits


@native
def has_recurred(cache: int, key: int) -> int:
    """Counts a call. Returns whether the key has had enough, or one before the latest backward."""
    tag = (c.PyObject_Hash(key) + cache) | 1
    if peek(state(), abi.COUNTED_KEYS) >= abi.COUNT_ENTRIES // 2:
        for k in range(abi.COUNTED_KEYS, abi.CALL_COUNTS + 3 * abi.COUNT_ENTRIES):
            poke(state(), k, 0)
    at = tag >> 4
    entry = state() + 8 * (abi.CALL_COUNTS + 3 * (at & (abi.COUNT_ENTRIES - 1)))
    while peek(entry, 0) != 0 and peek(entry, 0) != tag:
        at += 1
        entry = state() + 8 * (abi.CALL_COUNTS + 3 * (at & (abi.COUNT_ENTRIES - 1)))
    passes = peek(state(), abi.BACKWARD_PASSES)
    if peek(entry, 0) == 0:
        triple(entry, tag, passes, 0)
        increase(state(), abi.COUNTED_KEYS, 1)
    has_enough = increase(entry, 2, 1) >= c.PyLong_AsLongLong(peek(cache, o.PATIENCE))
    return has_enough or peek(entry, 1) != passes


@native
def call_through(cache: int, args: int, keywords: int) -> int:
    """Calls the cache's entry for these arguments, with their tensors. `keywords` is a dict or 0.

    If there is none, it calls the cache's function, or its `miss` method once the key has recurred.
    """
    parts, found = stack_words(o.MAX_KEY_LENGTH + 1), stack_words(o.MAX_KEY_LENGTH + 1)
    poke(parts, 0, 0)
    poke(found, 0, 0)
    fits = add_call_to_key(parts, found, args, keywords) if is_watched() == 0 else 0
    key, tensors, result = pop_all(parts, fits), pop_all(found, fits), 0
    entry = held(c.PyDict_GetItemWithError(peek(cache, o.ENTRIES), key)) if key != 0 else 0
    is_missing = entry == 0 and key != 0 and c.PyErr_Occurred() == 0 and has_recurred(cache, key)
    if c.PyErr_Occurred() != 0:
        result = 0
    elif not is_missing and (entry == 0 or entry == shared(o.NONE)):
        result = c.PyObject_Call(peek(cache, o.FUNCTION), args, keywords)
    elif entry != 0:
        result = c.PyObject_Call(entry, tensors, 0)
    else:
        triple(triple(parts, cache, key, tensors) + 24, args, keywords, 0)
        result = c.PyObject_VectorcallMethod(shared(o.MISS), parts, 5 if keywords != 0 else 4, 0)
    return result + c.Py_DecRef(entry) + c.Py_DecRef(key) + c.Py_DecRef(tensors)


@native
def call_cached(unused: int, args: int, count: int) -> int:
    """Takes a cache, a tuple of arguments and a dict of keywords."""
    return call_through(peek(args, 0), peek(args, 1), peek(args, 2))


@native
def run_logged_step(step: int, values: int, position: int) -> int:
    """A step is a function, its operands' positions, and those of the values that it uses last.

    In place of a function, None makes a tuple of the operands.
    """
    function, operands, dying = item(step, 0), item(step, 1), item(step, 2)
    count = peek(operands, o.LENGTH)
    given = stack_words(count)
    for k in range(count):
        poke(given, k, peek(values, number(operands, k)))
    packs = function == shared(o.NONE)
    made = new_tuple(given, count) if packs else c.PyObject_Vectorcall(function, given, count, 0)
    poke(values, position, made)
    for k in range(peek(dying, o.LENGTH)):
        store(values, number(dying, k), 0)
    return made


@native
def replay(unused: int, args: int, count: int) -> int:
    """Its data are the steps, the constants, and the position of the result.

    The constants have the positions -1, -2 and so on. The arguments start at 0, and are followed
    by the result of each step.
    """
    data, inputs = peek(args, 0), count - 1
    steps, constants = item(data, 0), item(data, 1)
    before, end = peek(constants, o.LENGTH), inputs + peek(steps, o.LENGTH)
    values = stack_words(before + end) + 8 * before
    for k in range(-before, inputs):
        poke(values, k, item(constants, -1 - k) if k < 0 else peek(args, k + 1))
    at, made = inputs, 1
    while at < end and made != 0:
        made = run_logged_step(item(steps, at - inputs), values, at)
        at += 1
    result = held(peek(values, number(data, 2))) if made != 0 else 0
    for k in range(inputs, at):
        c.Py_DecRef(peek(values, k))
    return result
