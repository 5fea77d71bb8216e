"""Dispatch in native code: finding an op's plan, counting writes, and taking views.

Each function takes a tuple of its data first, to which `flowjit.core.native` binds it.
"""

from flowjit.runtime.native import abi
from flowjit.runtime.native import c_api as c
from flowjit.runtime.native import object_abi as o
from flowjit.runtime.native.intrinsics import increase, native, peek, poke, stack_words, state
from flowjit.runtime.native.launch import array_over, new_array, offset_of
from flowjit.runtime.native.objects import (
    call,
    field,
    forward,
    held,
    is_grad_enabled,
    is_tensor,
    item,
    items,
    number,
    shared,
    store,
)
from flowjit.runtime.native.trace import identity_under, position_of


@native
def run_op(unused: int, args: int, count: int) -> int:
    """`Op.run`. Its data are the op's plans, its stubs, and a function from a key to a plan."""
    if count < 2:
        return forward(args, count, 2)  # Python reports the missing attributes.
    key = c.PyTuple_New(count - 1)
    if key == 0:
        return 0
    poke(items(key), 0, held(peek(args, 1)))
    for k in range(2, count):
        operand = peek(args, k)
        # A tensor has no layout if a subclass has skipped `Tensor.__init__`.
        layout = peek(operand, o.LAYOUT) if is_tensor(operand) != 0 else 0
        poke(items(key), k - 1, held(layout if layout != 0 else peek(operand, o.TYPE)))
    table = item(peek(args, 0), 1 if c.PySet_Size(shared(o.ACTIVE_MODES)) != 0 else 0)
    plan = held(c.PyDict_GetItemWithError(table, key))  # An attribute's hash may run Python code.
    if plan == 0 and c.PyErr_Occurred() == 0:
        plan = call(item(peek(args, 0), 2), 1, key, 0, 0)
    c.Py_DecRef(key)
    result = c.PyObject_Vectorcall(plan, args + 16, count - 2, 0) if plan != 0 else 0
    c.Py_DecRef(plan)
    return result


@native
def call_writing(unused: int, args: int, count: int) -> int:
    """Calls the plan or stub of an op that writes, unless autograd must record the write.

    Its data are that function, the one that records, whether an operand requires a gradient, and
    the positions of the operands whose versions go up: none for a stub, which sees to that itself.
    """
    data, base = peek(args, 0), field(peek(args, 1), o.BASE) if is_tensor(peek(args, 1)) else 0
    has_graph = number(data, 2) != 0 or (base != 0 and field(base, o.EDGE) != 0)
    if has_graph and is_grad_enabled() != 0:
        return forward(args, count, 1)
    positions = item(data, 3)
    written = peek(positions, o.LENGTH)
    storages = stack_words(written)
    for k in range(written):
        poke(storages, k, held(peek(peek(args, 1 + number(positions, k)), o.STORAGE)))
        increase(peek(storages, k), abi.STORAGE_VERSION, 1)
    result = forward(args, count, 0)
    error = c.PyErr_Occurred() if result == 0 else 0
    failed = c.PyErr_GivenExceptionMatches(error, shared(o.EXCEPTION)) & 1 if error != 0 else 0
    for k in range(written):
        # An op that fails has written nothing.
        increase(peek(storages, k), abi.STORAGE_VERSION, -failed)
        c.Py_DecRef(peek(storages, k))
    return result


@native
def call_checking(unused: int, args: int, count: int) -> int:
    """Runs an op's checks now and traces the rest, if what they read is final and not shared.

    Its data are the stub, the plan of the checks, the function that takes any other case, and the
    positions of the operands that the checks read.
    """
    trace, positions = peek(state(), abi.TRACE), item(peek(args, 0), 3)
    is_plain = trace != 0 and peek(trace, abi.THREAD) == c.PyThread_get_thread_ident()
    is_plain = is_plain and peek(trace, abi.FLUSHERS) | peek(trace, abi.FAILED) == 0
    for k in range(peek(positions, o.LENGTH) if is_plain else 0):
        storage = identity_under(peek(args, 1 + number(positions, k)))
        known = position_of(trace, storage)
        is_pending = known >= 0 and peek(trace, abi.USAGES + known) != abi.READ
        if is_pending or peek(storage, abi.STORAGE_ADDRESS) == 0 or peek(storage, abi.STORAGE_LENT):
            is_plain = False
    if not is_plain or c.PyDict_Size(shared(o.DISPATCH_MODES)) != 0:
        return forward(args, count, 2)
    passed = forward(args, count, 1)
    c.Py_DecRef(passed)
    return forward(args, count, 0) if passed != 0 else 0


@native
def link_to_base(view: int, base: int, register: int) -> int:
    """Does what the function `register` does, unless dead views are to be dropped. 0 on failure."""
    weak = c.PyWeakref_NewRef(view, 0)
    if weak == 0:
        return 0
    views, limit = field(base, o.VIEWS), field(base, o.VIEWS_LIMIT)
    if views == 0:
        views = store(base, o.VIEWS, c.PyList_New(0))
    most = c.PyLong_AsLongLong(limit) if limit != 0 else o.MIN_VIEWS_LIMIT
    done = 0
    if views != 0 and peek(views, o.LENGTH) >= most:
        done = call(register, 2, view, base, 0)
        c.Py_DecRef(done)
    elif views != 0 and c.PyList_Append(views, weak) & 1 == 0:
        done = store(view, o.BASE, held(base))
    c.Py_DecRef(weak)
    return done


@native
def take_view(unused: int, args: int, count: int) -> int:
    """A view of its argument. Its data are the view's layout, its offset from the argument, and
    `register_view` or None."""
    data, parent = peek(args, 0), peek(args, 1)
    offset = c.PyLong_FromLongLong(offset_of(parent) + number(data, 1))
    if offset == 0:
        return 0
    view = array_over(shared(o.TENSOR_TYPE), held(peek(parent, o.STORAGE)), item(data, 0), offset)
    if view == 0 or field(items(data), 2) == 0:
        return view
    base = held(field(parent, o.BASE) if field(parent, o.BASE) != 0 else parent)
    done = link_to_base(view, base, item(data, 2))
    c.Py_DecRef(base)
    return view if done != 0 else c.Py_DecRef(view)


@native
def new_empty(unused: int, args: int, count: int) -> int:
    """An uninitialised tensor. Its data are the layout, the size in bytes, a function that
    allocates in Python, a stub that falls back on that, and the GPU's words or 0."""
    data = peek(args, 0)
    if c.PySet_Size(shared(o.ACTIVE_MODES)) != 0:
        return forward(args, count, 3)
    gpu = number(data, 4)
    made = new_array(shared(o.TENSOR_TYPE), gpu, number(data, 1), item(data, 0), stack_words(1))
    if made != 0:
        return made
    c.PyErr_Clear()
    return forward(args, count, 2)
