"""Builds the autograd graph: records ops, saves tensors, and keeps views and their bases in step.

A tensor that requires a gradient has the flag `REQUIRES_GRAD` in its layout. Plans are looked up by
layout, so ops on other tensors never come here. Once an op has been recorded here, native code
(`flowjit.runtime.native.recording`) records its later calls, except writes to views.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count, repeat
from threading import get_ident
from typing import Any
from weakref import ref

from flowjit.core import rollback
from flowjit.core.grad_mode import mode
from flowjit.core.modes import tracers
from flowjit.core.node import LEAF, Edge, Node, NodeTemplate, SavedTensor, SavedTuple, ViewGeometry
from flowjit.core.tensor import Size, Tensor, wrap
from flowjit.core.vjp import SavePlan, Vjp
from flowjit.runtime.array import REQUIRES_GRAD, Layout
from flowjit.runtime.native.object_abi import MIN_VIEWS_LIMIT

Gradients = Sequence[Tensor | None]
Clone = Callable[[Tensor], Tensor]  # It is an op, and ops import this module.

sequence_counter = count()

# The VJPs of a view and of a write through a view. Their rules are written in ops, which core may
# not call, so `flowjit.autograd.views` defines them and sets `joint`.
_GEOMETRIES = dict.fromkeys(["base", "view"], ("outer", "inner"))
AS_STRIDED = Vjp("base outer inner", needs=_GEOMETRIES, on_complex="as_is")
COPY_SLICES = Vjp("base view outer inner", needs=_GEOMETRIES, on_complex="as_is")
AS_STRIDED.is_replayable = COPY_SLICES.is_replayable = True
_VIEW_PLAN = AS_STRIDED.save_plan("as_strided", (True,))


def requires_grad(value: object) -> bool:
    return isinstance(value, Tensor) and bool(value._layout.flags & REQUIRES_GRAD)


def detached(tensor: Tensor) -> Tensor:
    return wrap(tensor._storage, tensor._layout.with_requires_grad(False), tensor._offset)


def _holds_tensor(value: object) -> bool:
    return type(value) is tuple and any(map(isinstance, value, repeat(Tensor)))


def make_template(
    label: str, plan: SavePlan, values: Sequence[Any], operands: int = 0
) -> NodeTemplate:
    """For calls on tensors like those in `values`. The first `operands` may be varying numbers."""
    template, varying = NodeTemplate(label, plan), {}
    constants, on_complex = template.constants, plan.vjp.on_complex
    for x in values if plan.operands and on_complex != "as_is" else ():
        if isinstance(x, Tensor) and x._layout.dtype.is_complex:
            if on_complex is None:
                raise NotImplementedError(f"{label}: it has no gradient for {x.dtype.name}")
            template.is_conjugated = True
    for name, position in plan.saved:
        value = values[position]
        if position < operands or isinstance(value, Tensor) or _holds_tensor(value):
            varying[name] = position
        else:
            constants[name] = value
    for name, position, part in plan.sizes:
        layout = values[position]._layout
        if part == "shapes":
            constants[name] = [x._layout.shape for x in values[position : operands or None]]
        else:
            constants[name] = Size(layout.shape) if part == "shape" else layout.strides
    template.saved_operands = tuple(varying.values())
    template.names = [*varying, *[name for name, _ in plan.results]]
    template.inputs = [None if k is None else values[k]._layout for k in plan.operands]
    return template


def make_node(template: NodeTemplate, values: Sequence[Any], to_save: Any = None) -> Node:
    """The node for a call of an op on `values`. The caller adds its results once the op has run.

    What the rules need is taken from `to_save`, by position, if that is given.
    """
    node = Node()
    node.template, node.outputs, node.traced = template, template.outputs, get_ident() in tracers
    node.edges = tuple([None if k is None else edge_of(values[k]) for k in template.operands])
    node.saved = tuple([save((to_save or values)[k]) for k in template.saved_operands])
    node.sequence = next(sequence_counter)  # Last, since `edge_of` may make nodes too.
    return node


def attach(tensor: Tensor, edge: Edge) -> Tensor:
    """Points `tensor` at `edge`, and moves any `retain_grad` registration there too."""
    if rollback.journals:
        rollback.remember(tensor)
    if tensor._edge is not None:
        old, output = tensor._edge
        if old.retains and old.template is not LEAF and output in old.retains:
            retain(edge, old.retains.pop(output))
    tensor._edge, tensor._layout = edge, tensor._layout.with_requires_grad(True)
    if tensor._base is not None:
        tensor._base_edge = tensor._base._edge
    return tensor


def retain(edge: Edge, tensor: ref[Tensor]) -> None:
    """Makes the gradient at `edge` go to the tensor's `grad`."""
    node, output = edge
    node.retains = {**(node.retains or {}), output: tensor}


def register_view(view: Tensor, parent: Tensor) -> None:
    """A base tracks its float views, since a write to one can make all of them require grad."""
    base = view._base = parent if parent._base is None else parent._base
    views = base._views
    if views is None:
        base._views = [ref(view)]
        return
    views.append(ref(view))
    if len(views) > (base._views_limit or MIN_VIEWS_LIMIT):
        views[:] = [weak for weak in views if weak() is not None]
        base._views_limit = 2 * len(views) + MIN_VIEWS_LIMIT


def geometries_of(base: Tensor, view: Tensor) -> tuple[ViewGeometry, ViewGeometry]:
    """Offsets count from the first element of `base`. Unless both tensors are complex and hold the
    same pairs, everything counts reals."""
    outer, inner, apart = base._layout, view._layout, view._offset - base._offset
    if inner.dtype is outer.dtype and not (inner.dtype.is_complex and apart % inner.dtype.itemsize):
        return (
            ViewGeometry(outer.shape, outer.strides, 0),
            ViewGeometry(inner.shape, inner.strides, apart // inner.dtype.itemsize),
        )
    return _in_reals(outer, 0), _in_reals(inner, apart // inner.dtype.real.itemsize)


def _in_reals(layout: Layout, offset: int) -> ViewGeometry:
    own, hidden = layout.lowered, len(layout.levels)
    return ViewGeometry(own.shape[hidden:], own.strides[hidden:], offset, layout.dtype.is_complex)


def view_template(
    label: str, view: Tensor, parent: Tensor, outer: ViewGeometry, inner: ViewGeometry
) -> NodeTemplate:
    """`inner` and `outer` are the geometries of `view` and `parent`."""
    template = make_template(label, _VIEW_PLAN, (parent, outer, inner))
    template.outputs = (view._layout.with_requires_grad(False),)
    return template


def attach_view(template: NodeTemplate, view: Tensor, parent: Tensor) -> Tensor:
    return attach(view, (make_node(template, [parent]), 0))


def edge_of(tensor: Tensor) -> Edge:
    """The edge of a tensor that requires a gradient. A view gets a new one after each write to its
    base."""
    base = tensor._base
    guard = tensor._alias_guard if base is None else base._alias_guard
    if guard is not None and guard.version != tensor._storage.version:
        raise guard.error("that has been changed")
    if base is not None and (tensor._edge is None or tensor._base_edge is not base._edge):
        geometries = geometries_of(base, tensor)
        attach_view(view_template("as_strided", tensor, base, *geometries), tensor, base)
    assert tensor._edge is not None
    return tensor._edge


def _live_views(base: Tensor) -> list[Tensor]:
    views = [view for weak in base._views or () if (view := weak()) is not None]
    return [view for view in views if view._base is base]


def make_leaf(tensor: Tensor, requires_grad: bool) -> None:
    """A leaf keeps the same node for life, since hooks and earlier graphs refer to it."""
    if rollback.journals:
        rollback.remember(tensor)
    tensor._base = tensor._edge = tensor._alias_guard = None
    tensor._layout = tensor._layout.with_requires_grad(False)
    if requires_grad:
        node, _ = edge = tensor._as_leaf = tensor._as_leaf or (make_node(LEAF, ()), 0)
        node.outputs, node.retains = (tensor._layout,), {0: ref(tensor)}
        attach(tensor, edge)
    elif tensor._as_leaf is not None:
        tensor._as_leaf[0].retains = None
    for view in _live_views(tensor) if tensor._views else ():
        view._layout = view._layout.with_requires_grad(requires_grad)
        view._edge = view._edge if requires_grad else None


def check_write(op: str, target: Tensor) -> None:
    """Raises if a recorded write to `target` could not be differentiated."""
    base = target if target._base is None else target._base
    if not requires_grad(base):
        return
    if base._alias_guard is not None:
        raise base._alias_guard.error(f"{op} would change it")
    if edge_of(base)[0].template is LEAF:
        which = "a leaf" if base is target else "a view of a leaf"
        raise RuntimeError(
            f"{op}: {which} tensor that requires grad cannot be changed in place; "
            "do it under flowjit.no_grad(), or on a clone()"
        )
    if not requires_grad(target):
        raise RuntimeError(f"{op}: a view that was made under no_grad can be changed only under it")


def rebase_history(target: Tensor, edge: Edge) -> None:
    """Records that `target` has been overwritten with the value at `edge`, and so has that part of
    its base."""
    base = target if target._base is None else target._base
    had_graph = requires_grad(base)
    if base is not target:
        values = base, attach(target, edge), *geometries_of(base, target)
        plan = COPY_SLICES.save_plan("copy_slices", (had_graph, True))
        node = make_node(make_template("copy_slices", plan, values), values)
        node.outputs, edge = (base._layout,), (node, 0)
    if not had_graph:
        rollback.remember(base)
        for view in _live_views(base):
            view._layout = view._layout.with_requires_grad(True)
    attach(base, edge)
    if base is not target:
        edge_of(target)  # Its gradient is part of its base's, whose hooks must see it.


def record(
    template: NodeTemplate, run: Callable[[], Any], values: Sequence[Any], clone: Clone | None
) -> Any:
    """Runs an op and adds it to the autograd graph.

    An op that overwrites `values[0]` passes `clone`, with which the old values are saved.
    """
    node = None
    if clone:
        check_write(template.label, values[0])
        old = {k: _copied_if_aliased(values[k], values[0], clone) for k in template.saved_operands}
        if template.operands or requires_grad(values[0]):
            node = make_node(template, values, old)
    elif template.operands:
        node = make_node(template, values)
    mode.enabled = False
    try:
        returned = run()
    finally:
        mode.enabled = True
    results = values[:1] if clone else [returned] if isinstance(returned, Tensor) else returned
    if node is None or not results or not results[0]._layout.dtype.is_differentiable:
        return returned
    outputs = results[: template.plan.vjp.outputs]
    node.outputs = tuple([x._layout for x in outputs])
    if template.saved_results:
        numbered = [(results[k], k if k < len(outputs) else None) for k in template.saved_results]
        node.saved = (*(node.saved or ()), *[save(*pair) for pair in numbered])
    for k, result in enumerate(outputs):
        (rebase_history if clone else attach)(result, (node, k))
    return returned


def _copied_if_aliased(value: Any, target: Tensor, clone: Clone) -> Any:
    """A saved tensor must keep its values when the op overwrites `target`."""
    if type(value) is tuple:
        return tuple(_copied_if_aliased(x, target, clone) for x in value)
    is_aliased = isinstance(value, Tensor) and value._storage is target._storage
    return clone(value) if is_aliased else value


def save(value: Any, output: int | None = None) -> Any:
    """What a node keeps of a value. For a result of that node, `output` is its number."""
    if not isinstance(value, Tensor):
        return SavedTuple(map(save, value)) if _holds_tensor(value) else value
    saved, layout = SavedTensor(), value._layout
    saved._storage, saved._offset = value._storage, value._offset
    saved._layout, saved.version = layout.with_requires_grad(False), value._storage.version
    saved.output = output
    if output is None and layout.flags & REQUIRES_GRAD:
        saved.edge = edge_of(value)
    return saved


def _unpack(saved: Any, node: Node, with_graph: bool) -> Any:
    if type(saved) is SavedTuple:
        return tuple([_unpack(x, node, with_graph) for x in saved])
    if type(saved) is not SavedTensor:
        return saved
    tensor = wrap(saved._storage, saved._layout, saved._offset)
    if tensor._storage.version != saved.version:
        raise RuntimeError(
            f"{node.name()}: a {tensor.dtype.name} tensor of shape {list(tensor.shape)} that "
            "the gradient needs was modified by an inplace operation; change a clone() instead"
        )
    edge = saved.edge if saved.output is None else (node, saved.output)
    return attach(tensor, edge) if with_graph and edge is not None else tensor


def unpack_saved(node: Node, with_graph: bool) -> tuple[Any, ...]:
    if (saved := node.saved) is None:
        raise RuntimeError(
            f"{node.name()}: trying to backward through the graph a second time, but its saved "
            "tensors have been freed; pass retain_graph=True the first time"
        )
    return tuple([_unpack(x, node, with_graph) for x in saved])


def free_saved(node: Node) -> None:
    """A node that saved no tensor may run again."""
    if not {SavedTensor, SavedTuple}.isdisjoint(map(type, node.saved or ())):
        node.saved = None
