"""Records an op for autograd in native code, as `flowjit.core.autograd_graph.record` would."""

from flowjit.runtime.native import abi
from flowjit.runtime.native import c_api as c
from flowjit.runtime.native import object_abi as o
from flowjit.runtime.native.intrinsics import native, peek, poke, stack_words
from flowjit.runtime.native.objects import (
    alias,
    call,
    field,
    forward,
    has_this_thread,
    held,
    is_grad_enabled,
    is_tensor,
    is_watched,
    item,
    items,
    layout_with,
    list_item,
    new_bool,
    number,
    shared,
    store,
)


@native
def edge_of(tensor: int) -> int:
    """A new reference to its edge. Python takes the cases of a guard and of a stale view."""
    base, edge = field(tensor, o.BASE), field(tensor, o.EDGE)
    is_stale = base != 0 and field(tensor, o.BASE_EDGE) != field(base, o.EDGE)
    if edge == 0 or is_stale or field(base if base != 0 else tensor, o.ALIAS_GUARD) != 0:
        return call(shared(o.EDGE_OF), 1, tensor, 0, 0)
    return held(edge)


@native
def new_edge(node: int, output: int) -> int:
    edge = c.PyTuple_New(2)
    if edge == 0 or store(items(edge), 1, c.PyLong_FromLongLong(output)) == 0:
        return c.Py_DecRef(edge)
    poke(items(edge), 0, held(node))
    return edge


@native
def save(value: int, output: int) -> int:
    """A `SavedTensor`, or else the number itself. `output` is its number as a result, or 0."""
    if is_tensor(value) == 0:
        return held(value)
    saved = alias(o.SAVED_TENSOR_TYPE, value, 0)
    if saved == 0:
        return 0
    poke(saved, o.SAVED_OUTPUT, held(output))
    version = peek(peek(saved, o.STORAGE), abi.STORAGE_VERSION)
    done = store(saved, o.SAVED_VERSION, c.PyLong_FromLongLong(version))
    requires_grad = peek(saved, o.LAYOUT) != peek(value, o.LAYOUT)
    if done != 0 and requires_grad and output == 0:
        done = store(saved, o.SAVED_EDGE, edge_of(value))
    return saved if done != 0 else c.Py_DecRef(saved)


@native
def fill_node(node: int, template: int, args: int) -> int:
    """Sets all but the saved results. 0 on failure."""
    poke(node, o.TEMPLATE, held(template))
    poke(node, o.OUTPUTS, held(peek(template, o.TEMPLATE_OUTPUTS)))
    poke(node, o.TRACED, new_bool(has_this_thread(shared(o.TRACERS))))
    operands, positions = peek(template, o.OPERANDS), peek(template, o.SAVED_OPERANDS)
    count = peek(positions, o.LENGTH) + peek(peek(template, o.SAVED_RESULTS), o.LENGTH)
    edges = store(node, o.EDGES, c.PyTuple_New(peek(operands, o.LENGTH)))
    saved = store(node, o.SAVED, c.PyTuple_New(count))
    if edges == 0 or saved == 0:
        return 0
    for k in range(peek(operands, o.LENGTH)):
        has_edge = field(items(operands), k) != 0
        edge = edge_of(peek(args, number(operands, k))) if has_edge else held(shared(o.NONE))
        if store(items(edges), k, edge) == 0:
            return 0
    for k in range(peek(positions, o.LENGTH)):
        if store(items(saved), k, save(peek(args, number(positions, k)), 0)) == 0:
            return 0
    # Last, since `edge_of` may make nodes too.
    return store(node, o.SEQUENCE, c.PyIter_Next(shared(o.SEQUENCE_COUNTER)))


@native
def result_at(returned: int, k: int) -> int:
    if is_tensor(returned) != 0:
        return returned
    is_tuple = c.PyType_IsSubtype(peek(returned, o.TYPE), shared(o.TUPLE_TYPE)) & 1
    return item(returned, k) if is_tuple != 0 else list_item(returned, k)


@native
def attach_results(node: int, returned: int) -> int:
    """Saves the results that the rules need, and makes `node` their grad_fn. 0 on failure."""
    template, outputs = peek(node, o.TEMPLATE), peek(peek(node, o.OUTPUTS), o.LENGTH)
    wanted = peek(template, o.SAVED_RESULTS)
    first = peek(peek(template, o.SAVED_OPERANDS), o.LENGTH)
    for k in range(peek(wanted, o.LENGTH)):
        output = item(wanted, k) if number(wanted, k) < outputs else 0
        saved = save(result_at(returned, number(wanted, k)), output)
        if store(items(peek(node, o.SAVED)), first + k, saved) == 0:
            return 0
    for k in range(outputs):
        result = result_at(returned, k)
        layout = layout_with(result, 1)
        if layout == 0 or store(result, o.EDGE, new_edge(node, k)) == 0:
            return c.Py_DecRef(layout)
        store(result, o.LAYOUT, layout)
        if field(result, o.BASE) != 0:
            store(result, o.BASE_EDGE, held(peek(field(result, o.BASE), o.EDGE)))
    return 1


@native
def run_with_node(args: int, count: int, template: int, writes: int) -> int:
    node = c.PyType_GenericAlloc(shared(o.NODE_TYPE), 0)
    returned = forward(args, count, 0) if node != 0 and fill_node(node, template, args + 8) else 0
    # A plan's handler may have run the op anew, and so recorded it.
    needs_node = returned != 0 and (writes != 0 or field(result_at(returned, 0), o.EDGE) == 0)
    if needs_node and attach_results(node, returned) == 0:
        returned = c.Py_DecRef(returned)
    c.Py_DecRef(node)
    return returned


@native
def call_recording(unused: int, args: int, count: int) -> int:
    """Calls an op that makes new tensors, and gives them a node if grad mode is on.

    Its data are the op, and the node's template. While there is none, a third item takes the call.
    """
    template = field(items(peek(args, 0)), 1)
    if is_grad_enabled() == 0:
        return forward(args, count, 0)
    return run_with_node(args, count, template, 0) if template != 0 else forward(args, count, 2)


@native
def record_write(unused: int, args: int, count: int) -> int:
    """Calls an op that overwrites its first argument, and gives that a new node.

    Its data are the op, the node's template, and what takes any case but the plainest: a target
    that is no view and no leaf, whose old values are not saved, and whose views need no new flag.
    """
    template, target = item(peek(args, 0), 1), peek(args, 1)
    edge, saved = field(target, o.EDGE), peek(template, o.SAVED_OPERANDS)
    is_special = is_watched() | field(target, o.BASE) | field(target, o.ALIAS_GUARD)
    if edge != 0:
        old = item(edge, 0)
        is_special |= field(old, o.RETAINS) | (peek(old, o.TEMPLATE) == shared(o.LEAF))
    else:
        is_special |= field(target, o.VIEWS)
    for k in range(peek(saved, o.LENGTH)):
        value = peek(args, 1 + number(saved, k))
        is_special |= is_tensor(value) and peek(value, o.STORAGE) == peek(target, o.STORAGE)
    return forward(args, count, 2) if is_special else run_with_node(args, count, template, 1)


@native
def call_without_grad(unused: int, args: int, count: int) -> int:
    """Turns grad mode off, calls the one item of its data, and turns grad mode on."""
    mode, name, error = shared(o.GRAD_MODE), shared(o.ENABLED), stack_words(3)
    if c.PyObject_SetAttr(mode, name, shared(o.FALSE)) & 1:
        return 0
    result = forward(args, count, 0)
    c.PyErr_Fetch(error, error + 8, error + 16)
    c.PyObject_SetAttr(mode, name, shared(o.TRUE))  # It has the attribute now, so this cannot fail.
    c.PyErr_Restore(peek(error, 0), peek(error, 1), peek(error, 2))
    return result
