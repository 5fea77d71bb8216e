"""Helpers for native code that reads and makes Python objects.

A function that makes an object returns a new reference, or 0 with an exception set. The others
return borrowed references.
"""

from flowjit.runtime.native import abi
from flowjit.runtime.native import c_api as c
from flowjit.runtime.native import object_abi as o
from flowjit.runtime.native.intrinsics import native, peek, poke, stack_words, state
from flowjit.runtime.native.launch import array_over


@native
def list_item(listed: int, k: int) -> int:
    return peek(peek(listed, o.LIST_ITEMS), k)


@native
def shared(k: int) -> int:
    return list_item(peek(state(), abi.SHARED), k)


@native
def items(tupled: int) -> int:
    """The address of a tuple's first item."""
    return tupled + peek(state(), abi.ITEMS_OFFSET)


@native
def item(tupled: int, k: int) -> int:
    return peek(items(tupled), k)


@native
def number(tupled: int, k: int) -> int:
    return c.PyLong_AsLongLong(item(tupled, k))


@native
def field(owner: int, position: int) -> int:
    """The object at that word, or 0 if it is None or has never been set."""
    value = peek(owner, position)
    return 0 if value == shared(o.NONE) else value


@native
def held(value: int) -> int:
    c.Py_IncRef(value)
    return value


@native
def store(owner: int, position: int, value: int) -> int:
    """Replaces the object at that word. Steals the reference to `value`, and returns it."""
    old = peek(owner, position)
    poke(owner, position, value)
    c.Py_DecRef(old)
    return value


@native
def new_bool(flag: int) -> int:
    return held(shared(o.TRUE if flag != 0 else o.FALSE))


@native
def new_tuple(values: int, count: int) -> int:
    made = c.PyTuple_New(count)
    for k in range(count if made != 0 else 0):
        poke(items(made), k, held(peek(values, k)))
    return made


@native
def triple(words: int, first: int, second: int, third: int) -> int:
    poke(words, 0, first)
    poke(words, 1, second)
    poke(words, 2, third)
    return words


@native
def call(function: int, count: int, first: int, second: int, third: int) -> int:
    return c.PyObject_Vectorcall(function, triple(stack_words(3), first, second, third), count, 0)


@native
def forward(args: int, count: int, k: int) -> int:
    """Calls item `k` of the tuple that is the first argument, with the other arguments."""
    return c.PyObject_Vectorcall(item(peek(args, 0), k), args + 8, count - 1, 0)


@native
def attribute(owner: int, name: int) -> int:
    """Only for an attribute that its owner stores, and so keeps alive."""
    value = c.PyObject_GetAttr(owner, shared(name))
    c.Py_DecRef(value)
    return value


@native
def is_grad_enabled() -> int:
    return 1 if attribute(shared(o.GRAD_MODE), o.ENABLED) == shared(o.TRUE) else 0


@native
def has_this_thread(table: int) -> int:
    if c.PyDict_Size(table) == 0:
        return 0
    thread = c.PyLong_FromUnsignedLong(c.PyThread_get_thread_ident())
    found = c.PyDict_GetItem(table, thread) if thread != 0 else 0
    c.Py_DecRef(thread)
    return 1 if found != 0 else 0


@native
def is_watched() -> int:
    """Whether a journal or a dispatch mode must see what Python does."""
    return c.PyDict_Size(shared(o.JOURNALS)) + has_this_thread(shared(o.DISPATCH_MODES))


@native
def is_tensor(value: int) -> int:
    kind, tensor = peek(value, o.TYPE), shared(o.TENSOR_TYPE)
    return 1 if kind == tensor else c.PyType_IsSubtype(kind, tensor) & 1


@native
def layout_with(array: int, requires_grad: int) -> int:
    """A new reference to the array's layout, with or without `REQUIRES_GRAD`."""
    layout = peek(array, o.LAYOUT)
    if (c.PyLong_AsLongLong(attribute(layout, o.FLAGS)) & o.REQUIRES_GRAD != 0) == requires_grad:
        return held(layout)
    twin = attribute(layout, o.TWIN)
    return held(twin) if twin != shared(o.NONE) else call(shared(o.TWIN_OF), 1, layout, 0, 0)


@native
def alias(kind: int, array: int, requires_grad: int) -> int:
    """A new array of the shared type `kind`, over the same elements."""
    storage, offset = held(peek(array, o.STORAGE)), held(peek(array, o.OFFSET))
    layout = layout_with(array, requires_grad)
    if layout == 0:
        return c.Py_DecRef(storage) + c.Py_DecRef(offset)
    made = array_over(shared(kind), storage, layout, offset)
    c.Py_DecRef(layout)
    return made
