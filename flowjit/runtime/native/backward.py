"""The backward engine's loops in native code. `flowjit.autograd.engine` has the same in Python,
and runs each node that is not of the commonest kind."""

from flowjit.runtime.native import abi
from flowjit.runtime.native import c_api as c
from flowjit.runtime.native import object_abi as o
from flowjit.runtime.native.intrinsics import increase, native, peek, poke, stack_words, state
from flowjit.runtime.native.objects import (
    alias,
    attribute,
    call,
    field,
    held,
    is_grad_enabled,
    is_watched,
    item,
    items,
    list_item,
    new_bool,
    new_tuple,
    number,
    shared,
    store,
    triple,
)
from flowjit.runtime.native.recording import new_edge
from flowjit.runtime.native.replay import call_through

# The arguments of `run_nodes`.
ORDER, BUFFERS, TARGETS, RETAINS_GRAPH, TRACED, VISIT, SEND, ADD, ADD_IN_PLACE, TRY_LOCK, UNLOCK = (
    range(11)
)
# What became of a node.
FAILED, DONE, LEFT_TO_PYTHON = range(3)


@native
def next_node(node: int, k: int) -> int:
    """The node at its edge `k`, or 0."""
    edge = field(items(peek(node, o.EDGES)), k)
    return item(edge, 0) if edge != 0 else 0


@native
def edge_count(node: int) -> int:
    return peek(peek(node, o.EDGES), o.LENGTH)


@native
def is_leaf(node: int) -> int:
    return 1 if peek(node, o.TEMPLATE) == shared(o.LEAF) else 0


@native
def none_unless_failed() -> int:
    return 0 if c.PyErr_Occurred() != 0 else held(shared(o.NONE))


@native
def add_reachable(unused: int, args: int, count: int) -> int:
    """Takes a list of nodes and a set of the same ones, and adds to both all that they lead to."""
    nodes, seen, at = peek(args, 0), peek(args, 1), 0
    while at < peek(nodes, o.LENGTH):
        node = list_item(nodes, at)
        for k in range(edge_count(node)):
            other = next_node(node, k)
            is_new = other != 0 and c.PySet_Contains(seen, other) & 1 == 0
            if is_new and (c.PySet_Add(seen, other) | c.PyList_Append(nodes, other)) & 1:
                return 0
        at += 1
    return none_unless_failed()


@native
def add_buffer(buffers: int, node: int) -> int:
    count = peek(peek(node, o.OUTPUTS), o.LENGTH)
    grads = c.PyList_New(count)
    if grads != 0:
        for k in range(count):
            poke(peek(grads, o.LIST_ITEMS), k, held(shared(o.NONE)))
        c.PyDict_SetItem(buffers, node, grads)
    return c.Py_DecRef(grads)


@native
def add_in_order(unused: int, args: int, count: int) -> int:
    """Takes the arguments of the engine's `_add_in_order`."""
    nodes, unplaced, buffers, order = peek(args, 0), peek(args, 1), peek(args, 2), peek(args, 3)
    increase(state(), abi.BACKWARD_PASSES, 1)
    for at in range(peek(nodes, o.LENGTH)):
        node = list_item(nodes, at)
        is_needed = peek(args, 4) == shared(o.TRUE) or c.PyDict_GetItem(buffers, node) != 0
        for k in range(edge_count(node)):
            other = next_node(node, k)
            if other != 0 and c.PyDict_GetItem(buffers, other) != 0:
                is_needed = True
                if is_leaf(other) != 0 and c.PySet_Discard(unplaced, other) & 1:
                    c.PyList_Append(order, other)
        if is_needed:
            add_buffer(buffers, node)
        if is_needed and is_leaf(node) == 0:
            c.PyList_Append(order, node)
        if c.PyErr_Occurred() != 0:
            return 0
    return none_unless_failed()


@native
def is_unshared(grad: int) -> int:
    """Whether only its buffer can reach the gradient's memory, and the gradient fills that."""
    storage, layout = peek(grad, o.STORAGE), peek(grad, o.LAYOUT)
    is_lazy = peek(storage, o.TYPE) == shared(o.LAZY_STORAGE_TYPE)
    if not is_lazy and peek(storage, o.TYPE) != peek(state(), abi.STORAGE_TYPE):
        return 0
    holders = 2 if is_lazy and peek(storage, abi.STORAGE_ADDRESS) == 0 else 1  # With its trace.
    return (
        peek(grad, 0) == 1
        and peek(grad, o.TYPE) == shared(o.TENSOR_TYPE)
        and peek(storage, 0) == holders
        and peek(storage, abi.STORAGE_LENT) == 0
        and peek(storage, abi.STORAGE_BYTES) == c.PyLong_AsLongLong(attribute(layout, o.NBYTES))
        and attribute(layout, o.CONTIGUOUS) == shared(o.TRUE)
    )


@native
def add_to_grad(task: int, leaf: int, grad: int) -> int:
    """The addition may release the GIL, so it needs the lock that Python's `accumulate` takes."""
    locked = call(peek(task, TRY_LOCK), 1, shared(o.FALSE), 0, 0)
    c.Py_DecRef(locked)
    if locked != shared(o.TRUE):
        return LEFT_TO_PYTHON if locked != 0 else FAILED
    total, args, error = held(peek(leaf, o.GRAD)), stack_words(4), stack_words(3)
    poke(triple(args, shared(o.EMPTY_TUPLE), total, total), 3, grad)
    result = c.PyObject_Vectorcall(peek(task, ADD_IN_PLACE), args, 4, 0)
    c.PyErr_Fetch(error, error + 8, error + 16)
    c.Py_DecRef(call(peek(task, UNLOCK), 0, 0, 0, 0))
    c.PyErr_Restore(peek(error, 0), peek(error, 1), peek(error, 2))
    return c.Py_DecRef(total) + c.Py_DecRef(result) + (DONE if result != 0 else FAILED)


@native
def visit_leaf(task: int, node: int, grad: int) -> int:
    """Adds `grad` to the leaf's gradient, or makes it that gradient if no copy is needed."""
    retains = field(node, o.RETAINS)
    weak = c.PyDict_GetItem(retains, shared(o.ZERO)) if retains != 0 else 0
    if weak == 0 or grad == 0 or is_grad_enabled() != 0:
        return LEFT_TO_PYTHON
    leaf, outcome = call(weak, 0, 0, 0, 0), LEFT_TO_PYTHON
    if leaf == 0:
        return FAILED
    layout = peek(grad, o.LAYOUT)
    is_plain = leaf != shared(o.NONE) and field(leaf, o.GRAD_HOOKS) == 0
    if is_plain and field(leaf, o.GRAD) != 0:
        outcome = add_to_grad(task, leaf, grad)
    elif is_plain and is_unshared(grad) and attribute(peek(leaf, o.LAYOUT), o.TWIN) == layout:
        store(leaf, o.GRAD, held(grad))
        outcome = DONE
    c.Py_DecRef(leaf)
    return outcome


@native
def unpack(node: int, saved: int, with_graph: int) -> int:
    """A new reference to a saved value. It is 0 with no exception if Python must unpack it."""
    if peek(saved, o.TYPE) != shared(o.SAVED_TENSOR_TYPE):
        return 0 if peek(saved, o.TYPE) == shared(o.SAVED_TUPLE_TYPE) else held(saved)
    version = c.PyLong_AsLongLong(peek(saved, o.SAVED_VERSION))
    if version != peek(peek(saved, o.STORAGE), abi.STORAGE_VERSION):
        return 0
    edge, output = field(saved, o.SAVED_EDGE), field(saved, o.SAVED_OUTPUT)
    has_edge = with_graph if edge | output != 0 else 0
    tensor = alias(o.TENSOR_TYPE, saved, has_edge)
    if tensor == 0 or has_edge == 0:
        return tensor
    edge = held(edge) if output == 0 else new_edge(node, c.PyLong_AsLongLong(output))
    return tensor if store(tensor, o.EDGE, edge) != 0 else c.Py_DecRef(tensor)


@native
def vjp_arguments(task: int, node: int, grads: int, saved: int) -> int:
    """A new tuple: which edges are wanted, the gradients and the saved values. 0 as in `unpack`."""
    wanted, values = c.PyTuple_New(edge_count(node)), c.PyTuple_New(peek(saved, o.LENGTH))
    any_wanted, with_graph, made = 0, is_grad_enabled(), 0
    for k in range(edge_count(node) if wanted != 0 and values != 0 else 0):
        other = next_node(node, k)
        buffer = c.PyDict_GetItem(peek(task, BUFFERS), other) if other != 0 else 0
        poke(items(wanted), k, new_bool(buffer))
        any_wanted |= buffer
    at = 0
    while any_wanted != 0 and at < peek(saved, o.LENGTH):
        any_wanted = store(items(values), at, unpack(node, item(saved, at), with_graph))
        at += 1
    if any_wanted != 0:
        made = new_tuple(triple(stack_words(3), wanted, grads, values), 3)
    return made + c.Py_DecRef(wanted) + c.Py_DecRef(values)


@native
def is_alike(layout: int, other: int) -> int:
    """Whether a gradient with one layout suits a tensor with the other."""
    for name in range(o.SHAPE, o.DEVICE + 1 if layout != other else 0):
        if c.PyObject_RichCompareBool(attribute(layout, name), attribute(other, name), 2) & 3 != 1:
            return 0
    return 1


@native
def send(task: int, source: int, edge: int, grad: int) -> int:
    """Adds `grad` to the buffer at `edge`. 0 on failure."""
    node, output = item(edge, 0), number(edge, 1)
    buffer = c.PyDict_GetItem(peek(task, BUFFERS), node)
    if is_alike(peek(grad, o.LAYOUT), item(peek(node, o.OUTPUTS), output)) == 0:
        done = call(peek(task, SEND), 3, edge, grad, source)
        c.Py_DecRef(done)
        return done
    earlier = field(peek(buffer, o.LIST_ITEMS), output)
    add, attributes = peek(task, ADD), shared(o.EMPTY_TUPLE)
    total = call(add, 3, attributes, earlier, grad) if earlier != 0 else held(grad)
    return store(peek(buffer, o.LIST_ITEMS), output, total) if total != 0 else 0


@native
def visit_op(task: int, node: int, grads: int) -> int:
    replays, any_grad = field(peek(node, o.TEMPLATE), o.REPLAYS), 0
    for k in range(peek(grads, o.LENGTH)):
        any_grad |= field(peek(grads, o.LIST_ITEMS), k)
    if replays == 0 or any_grad == 0 or field(node, o.SAVED) == 0 or field(node, o.RETAINS) != 0:
        return LEFT_TO_PYTHON
    saved = held(peek(node, o.SAVED))  # Another thread's backward may free them.
    args = vjp_arguments(task, node, grads, saved)
    results = call_through(replays, args, 0) if args != 0 else 0
    frees = results != 0 and peek(task, RETAINS_GRAPH) == shared(o.FALSE)
    for k in range(peek(saved, o.LENGTH) if frees else 0):
        if peek(item(saved, k), o.TYPE) == shared(o.SAVED_TENSOR_TYPE):
            store(node, o.SAVED, 0)  # A node that saved no tensor may run again.
    c.Py_DecRef(saved)
    c.Py_DecRef(args)
    if results == 0:
        return FAILED if c.PyErr_Occurred() != 0 else LEFT_TO_PYTHON
    outcome = DONE
    for k in range(edge_count(node)):
        grad = field(items(results), k)
        if outcome and grad != 0 and send(task, node, item(peek(node, o.EDGES), k), grad) == 0:
            outcome = FAILED
    c.Py_DecRef(results)
    return outcome


@native
def visit(task: int, node: int) -> int:
    grads, targets = c.PyDict_GetItem(peek(task, BUFFERS), node), field(task, TARGETS)
    is_target = targets != 0 and c.PySet_Contains(targets, node) & 1 != 0
    outcome = LEFT_TO_PYTHON
    if not is_target and field(node, o.HOOKS) == 0 and is_watched() == 0:
        if is_leaf(node) != 0:
            outcome = visit_leaf(task, node, field(peek(grads, o.LIST_ITEMS), 0))
        else:
            outcome = visit_op(task, node, grads)
    if outcome == DONE:
        c.PyDict_DelItem(peek(task, BUFFERS), node)
    elif outcome == LEFT_TO_PYTHON:
        outcome = call(peek(task, VISIT), 1, node, 0, 0)
        c.Py_DecRef(outcome)
    return outcome


@native
def run_nodes(unused: int, task: int, count: int) -> int:
    """Takes nodes off the end of the order and runs them, while each is a leaf or its `traced` flag
    has the given value. Signal handlers run between nodes."""
    order = peek(task, ORDER)
    while peek(order, o.LENGTH) != 0:
        last = peek(order, o.LENGTH) - 1
        node = list_item(order, last)
        if is_leaf(node) == 0 and peek(node, o.TRACED) != peek(task, TRACED):
            break
        poke(order, o.LENGTH, last)  # This takes over the list's reference.
        outcome = visit(task, node)
        c.Py_DecRef(node)
        if outcome == FAILED or c.PyErr_CheckSignals() & 1:
            return 0
    return none_unless_failed()
