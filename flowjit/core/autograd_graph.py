"""Builds the autograd graph: records ops, saves tensors, and keeps views and their bases in step.

A tensor that requires a gradient has the flag `REQUIRES_GRAD` in its layout. Plans are looked up by
layout, so ops on other tensors never come here.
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
from flowjit.core.node import LEAF, Edge, Node, ViewGeometry
from flowjit.core.tensor import Size, Tensor, wrap
from flowjit.core.vjp import SavePlan, Vjp
from flowjit.runtime.array import REQUIRES_GRAD

Gradients = Sequence[Tensor | None]
Clone = Callable[[Tensor], Tensor]  # It is an op, and ops import this module.

_sequence = count()

# The VJPs of a view and of a write through a view. Their rules are written in ops, which core may
# not call, so `flowjit.autograd.views` defines them and sets `joint`.
_GEOMETRIES = dict.fromkeys(["base", "view"], ("outer", "inner"))
AS_STRIDED = Vjp("base outer inner", needs=_GEOMETRIES)
COPY_SLICES = Vjp("base view outer inner", needs=_GEOMETRIES)
_VIEW_PLAN = AS_STRIDED.save_plan("as_strided", (True,))


def requires_grad(value: object) -> bool:
    return isinstance(value, Tensor) and bool(value._layout.flags & REQUIRES_GRAD)


def detached(tensor: Tensor) -> Tensor:
    return wrap(tensor._storage, tensor._layout.with_requires_grad(False), tensor._offset)


def make_node(label: str, plan: SavePlan, values: Sequence[Any], to_save: Any = None) -> Node:
    """The node for a call of an op on `values`. The caller sets its outputs once the op has run.

    What the rules need is taken from `to_save`, by position, if that is given.
    """
    node = Node()
    node.label, node.plan, node.traced = label, plan, get_ident() in tracers
    node.edges, node.outputs, node.hooks, node.retains = [], [], {}, {}
    node.saved, node.attributes = {}, {}
    for position in plan.operands:
        node.edges.append(None if position is None else edge_of(values[position]))
    for name, position in plan.saved:
        value = (to_save or values)[position]
        if isinstance(value, Tensor):
            node.saved[name] = SavedTensor(value)
        elif type(value) is tuple and any(map(isinstance, value, repeat(Tensor))):
            node.saved[name] = SavedTuple(value)
        else:
            node.attributes[name] = value
    for name, position, part in plan.sizes:
        layout = values[position]._layout
        if part == "shapes":
            node.attributes[name] = [x._layout.shape for x in values[position:]]
        else:
            node.attributes[name] = Size(layout.shape) if part == "shape" else layout.strides
    node.sequence = next(_sequence)  # Last, since `edge_of` may make nodes too.
    return node


def attach(tensor: Tensor, edge: Edge) -> Tensor:
    """Points `tensor` at `edge`, and moves any `retain_grad` registration there too."""
    if rollback.journals:
        rollback.remember(tensor)
    old = tensor._edge
    if old is not None and old.node.plan is not LEAF and old.output in old.node.retains:
        edge.node.retains[edge.output] = old.node.retains.pop(old.output)
    tensor._edge, tensor._layout = edge, tensor._layout.with_requires_grad(True)
    if tensor._base is not None:
        tensor._base_edge = tensor._base._edge
    return tensor


def geometry_of(tensor: Tensor, origin: Tensor) -> ViewGeometry:
    """The geometry of `tensor`, with its offset counted from the first element of `origin`."""
    layout = tensor._layout
    return ViewGeometry(
        layout.shape, layout.strides, (tensor._offset - origin._offset) // layout.dtype.itemsize
    )


def attach_view(
    label: str, view: Tensor, parent: Tensor, outer: ViewGeometry, inner: ViewGeometry
) -> None:
    """Records that `view` is a view of `parent`. `inner` and `outer` are their geometries."""
    node = make_node(label, _VIEW_PLAN, (parent, outer, inner))
    node.outputs.append(view._layout)
    attach(view, Edge(node, 0))


def edge_of(tensor: Tensor) -> Edge:
    """The edge of a tensor that requires a gradient. A view gets a new one after each write to its
    base."""
    base = tensor._base
    guard = tensor._alias_guard if base is None else base._alias_guard
    if guard is not None and guard.version != tensor._storage.version:
        raise guard.error("that has been changed")
    if base is not None and (tensor._edge is None or tensor._base_edge is not base._edge):
        attach_view("as_strided", tensor, base, geometry_of(base, base), geometry_of(tensor, base))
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
        edge = tensor._as_leaf = tensor._as_leaf or Edge(make_node("accumulate", LEAF, ()), 0)
        edge.node.outputs, edge.node.retains = [tensor._layout], {0: ref(tensor)}
        attach(tensor, edge)
    elif tensor._as_leaf is not None:
        tensor._as_leaf.node.retains = {}
    for view in _live_views(tensor):
        view._layout = view._layout.with_requires_grad(requires_grad)
        view._edge = view._edge if requires_grad else None


def check_write(op: str, target: Tensor) -> None:
    """Raises if a recorded write to `target` could not be differentiated."""
    base = target if target._base is None else target._base
    if not requires_grad(base):
        return
    if base._alias_guard is not None:
        raise base._alias_guard.error(f"{op} would change it")
    if edge_of(base).node.plan is LEAF:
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
        values = base, attach(target, edge), geometry_of(base, base), geometry_of(target, base)
        plan = COPY_SLICES.save_plan("copy_slices", (had_graph, True))
        node = make_node("copy_slices", plan, values)
        node.outputs.append(base._layout)
        edge = Edge(node, 0)
    if not had_graph:
        rollback.remember(base)
        for view in _live_views(base):
            view._layout = view._layout.with_requires_grad(True)
    attach(base, edge)
    if base is not target:
        edge_of(target)  # Its gradient is part of its base's, whose hooks must see it.


def record(
    name: str, plan: SavePlan, run: Callable[[], Any], values: Sequence[Any], clone: Clone | None
) -> Any:
    """Runs an op and adds it to the autograd graph.

    An op that overwrites `values[0]` passes `clone`, with which the old values are saved.
    """
    node = None
    if clone:
        check_write(name, values[0])
        old = {k: _copied_if_aliased(values[k], values[0], clone) for _, k in plan.saved}
        if plan.operands or requires_grad(values[0]):
            node = make_node(name, plan, values, old)
    elif plan.operands:
        node = make_node(name, plan, values)
    mode.enabled = False
    try:
        returned = run()
    finally:
        mode.enabled = True
    results = values[:1] if clone else [returned] if isinstance(returned, Tensor) else returned
    if node is None or not results or results[0]._layout.dtype.kind != "float":
        return returned
    outputs = results[: plan.vjp.outputs]
    for need, k in plan.results:
        assert node.saved is not None
        node.saved[need] = SavedTensor(results[k], k if k < len(outputs) else None)
    for k, result in enumerate(outputs):
        node.outputs.append(result._layout)
        (rebase_history if clone else attach)(result, Edge(node, k))
    return returned


def _copied_if_aliased(value: Any, target: Tensor, clone: Clone) -> Any:
    """A saved tensor must keep its values when the op overwrites `target`."""
    if type(value) is tuple:
        return tuple(_copied_if_aliased(x, target, clone) for x in value)
    is_aliased = isinstance(value, Tensor) and value._storage is target._storage
    return clone(value) if is_aliased else value


class SavedTensor:
    """A tensor that a rule needs, and its version.

    For a result of the node itself, only the number of the `output` is kept. Its edge would make a
    reference cycle.
    """

    __slots__ = ("edge", "output", "tensor", "version")

    def __init__(self, tensor: Tensor, output: int | None = None) -> None:
        self.tensor, self.version, self.output = detached(tensor), tensor._storage.version, output
        has_edge = output is None and tensor._layout.flags & REQUIRES_GRAD
        self.edge = edge_of(tensor) if has_edge else None

    def unpack(self, node: Node, with_graph: bool) -> Tensor:
        tensor = self.tensor
        if tensor._storage.version != self.version:
            raise RuntimeError(
                f"{node.name()}: a {tensor.dtype.name} tensor of shape {list(tensor.shape)} that "
                "the gradient needs was modified by an inplace operation; change a clone() instead"
            )
        if not with_graph:
            return tensor
        edge = self.edge if self.output is None else Edge(node, self.output)
        return detached(tensor) if edge is None else attach(detached(tensor), edge)


class SavedTuple:
    def __init__(self, items: tuple[Any, ...]) -> None:
        self.items = [SavedTensor(x) if isinstance(x, Tensor) else x for x in items]

    def unpack(self, node: Node, with_graph: bool) -> tuple[Any, ...]:
        return tuple(
            x.unpack(node, with_graph) if type(x) is SavedTensor else x for x in self.items
        )


def unpack_saved(node: Node, with_graph: bool) -> dict[Any, Any]:
    if node.saved is None:
        raise RuntimeError(
            f"{node.name()}: trying to backward through the graph a second time, but its saved "
            "tensors have been freed; pass retain_graph=True the first time"
        )
    return {name: x.unpack(node, with_graph) for name, x in node.saved.items()}
