"""The graph that backward walks, and how tensors, their views and writes are tied into it.

A tensor that requires a gradient has the flag `REQUIRES_GRAD` in its layout, so ops on all others
find plans that know nothing of gradients.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, wraps
from itertools import count
from threading import get_ident
from typing import Any, NamedTuple, TypeVar, cast
from weakref import ref

from flowjit.core import rollback, windows
from flowjit.core.grad_mode import mode
from flowjit.core.modes import tracers
from flowjit.core.tensor import Tensor, fake_tensor, wrap
from flowjit.core.windows import ViewGeometry
from flowjit.ir.dtypes import FLOATS
from flowjit.runtime.array import REQUIRES_GRAD, Layout, LayoutError, layout

F = TypeVar("F", bound=Callable[..., Any])
Gradients = Sequence["Tensor | None"]
# Takes the node, a gradient for each of its outputs, and which of its edges want one.
Backward = Callable[["Node", Gradients, Sequence[bool]], Gradients]

_sequence = count()
_JUST_INT = frozenset([int])
_MOST_REMEMBERED = 1024


class Node:
    """One step of backward: a tensor's `grad_fn`. That of a leaf has no `backward`."""

    __slots__ = (
        "backward",
        "edges",
        "fresh",
        "hooks",
        "label",
        "outputs",
        "retains",
        "saved",
        "sequence",
        "traced",
    )

    def __init__(
        self,
        label: str,
        backward: Backward | None,
        edges: Sequence[Edge | None],
        outputs: Sequence[Layout],
    ) -> None:
        self.label, self.backward, self.edges, self.outputs = label, backward, edges, outputs
        self.sequence = next(_sequence)
        self.fresh = False  # Whether each gradient that it returns has new memory of its own.
        self.traced = get_ident() in tracers  # If so, its backward is fused too.
        self.saved: dict[Any, Any] | None = {}  # None once backward has let go of them.
        self.hooks: dict[object, tuple[int, Callable[[Tensor], Tensor | None]]] = {}
        self.retains: dict[int, ref[Tensor]] = {}  # By output: the tensor whose `grad` it adds to.

    def name(self) -> str:
        words = self.label.replace(".", "_").split("_")
        return "".join(word[:1].upper() + word[1:] for word in words) + "Backward"

    def __repr__(self) -> str:
        return f"<{self.name()}>"


class Edge(NamedTuple):
    node: Node
    output: int


class AliasGuard(NamedTuple):
    """Marks a result of a `Function` that shares memory in a way that no history describes."""

    function: str
    version: int

    def broken(self, how: str) -> RuntimeError:
        return RuntimeError(
            f"a result of {self.function} shares memory with an input or another result, and {how} "
            "in place, which would give a wrong gradient; return a clone() from forward"
        )


def requires_grad(value: object) -> bool:
    return isinstance(value, Tensor) and bool(value._layout.flags & REQUIRES_GRAD)


def detached(tensor: Tensor) -> Tensor:
    return wrap(tensor._storage, tensor._layout.with_requires_grad(False), tensor._offset)


def attach(tensor: Tensor, edge: Edge) -> Tensor:
    """Make `edge` the history of `tensor`. A retained gradient follows the tensor."""
    if rollback.journals:
        rollback.remember(tensor)
    old = tensor._edge
    if old is not None and old.node.backward and old.output in old.node.retains:
        edge.node.retains[edge.output] = old.node.retains.pop(old.output)
    tensor._edge, tensor._layout = edge, tensor._layout.with_requires_grad(True)
    if tensor._base is not None:
        tensor._base_edge = tensor._base._edge
    return tensor


def _live_views(base: Tensor) -> list[Tensor]:
    views = [view for weak in base._views or () if (view := weak()) is not None]
    return [view for view in views if view._base is base]


def make_leaf(tensor: Tensor, tracked: bool) -> None:
    """A leaf keeps one node for life, since hooks and earlier graphs refer to it."""
    if rollback.journals:
        rollback.remember(tensor)
    tensor._base = tensor._edge = tensor._alias_guard = None
    tensor._layout = tensor._layout.with_requires_grad(False)
    if tracked:
        edge = tensor._as_leaf = tensor._as_leaf or Edge(Node("accumulate", None, (), ()), 0)
        edge.node.outputs, edge.node.retains = [tensor._layout], {0: ref(tensor)}
        attach(tensor, edge)
    elif tensor._as_leaf is not None:
        tensor._as_leaf.node.retains = {}
    for view in _live_views(tensor):
        view._layout = view._layout.with_requires_grad(tracked)
        view._edge = view._edge if tracked else None


def _through(
    label: str, parent: Edge, outer: ViewGeometry, inner: ViewGeometry, seen: Layout
) -> Edge:
    def backward(node: Node, grads: Any, wanted: Any) -> Gradients:
        return [windows.as_strided_backward(grads[0], outer, inner)]

    return Edge(Node(label, backward, [parent], [seen]), 0)


def edge_of(tensor: Tensor) -> Edge:
    """The history of a tracked tensor. A view's is made again if its base has been written to."""
    base = tensor._base
    seal = tensor._alias_guard if base is None else base._alias_guard
    if seal is not None and seal.version != tensor._storage.version:
        raise seal.broken("that has been changed")
    if base is not None and (tensor._edge is None or tensor._base_edge is not base._edge):
        places = windows.in_memory(base, base), windows.in_memory(tensor, base)
        attach(tensor, _through("as_strided", edge_of(base), *places, tensor._layout))
    assert tensor._edge is not None
    return tensor._edge


def register_view(view: Tensor, parent: Tensor) -> None:
    """Views of floats are listed, since a write to one can make all of them need a gradient."""
    base = view._base = parent if parent._base is None else parent._base
    views = base._views
    if views is None:
        base._views = [ref(view)]
        return
    views.append(ref(view))
    if len(views) > base._views_limit:
        views[:] = [weak for weak in views if weak() is not None]
        base._views_limit = 2 * len(views) + Tensor._views_limit


def record_view(
    label: str, view: Tensor, parent: Tensor, repeat: Callable[[Tensor], Tensor] | None
) -> None:
    """`repeat` takes the same view of another tensor. Without it, the view is one of memory."""
    if not mode.enabled:
        return
    if repeat is None:
        places = windows.in_memory(parent, parent), windows.in_memory(view, parent)
    else:
        seen = parent._layout
        model = fake_tensor(layout(seen.dtype, seen.shape, None, seen.device))
        places = windows.in_memory(model, model), windows.in_memory(repeat(model), model)
    attach(view, _through(label, edge_of(parent), *places, view._layout))


def view_op(function: F, of_memory: bool = False) -> F:
    """For a function that may return a view of its first argument, made by `view_of`."""

    # For calls whose other arguments are plain ints: the view's layout, and how far on it starts.
    known: dict[tuple[Any, ...], tuple[Layout, int]] = {}

    def remembered(parent: Any, *rest: Any) -> Any:
        listed = len(rest) == 1 and type(rest[0]) in (tuple, list)
        numbers = rest[0] if listed else rest
        if of_memory or type(parent) is not Tensor or not _JUST_INT.issuperset(map(type, numbers)):
            return function(parent, *rest)
        found = known.get(key := (parent._layout, listed, *numbers))
        if found is not None:
            return wrap(parent._storage, found[0], parent._offset + found[1])
        if len(known) >= _MOST_REMEMBERED:
            known.clear()
        view = function(parent, *rest)
        known[key] = view._layout, view._offset - parent._offset
        return view

    @wraps(function)
    def noting(*args: Any, **kwargs: Any) -> Any:
        try:
            view = function(*args, **kwargs) if kwargs or not args else remembered(*args)
        except LayoutError as error:
            raise error.of(function.__name__.strip("_")) from None
        parent = args[0] if args else kwargs["input"]
        seen = parent._layout
        if seen.dtype in FLOATS and view._layout.dtype is seen.dtype and view._base is None:
            register_view(view, parent)
            if seen.flags & REQUIRES_GRAD:
                named = {name: x for name, x in kwargs.items() if name != "input"}
                repeat = None if of_memory else lambda x: function(x, *args[1:], **named)
                record_view(function.__name__.strip("_"), view, parent, repeat)
        return view

    return cast(F, noting)


memory_view_op = partial(view_op, of_memory=True)


def check_write(op: str, target: Tensor) -> None:
    """Raises if a recorded write to `target` could not be differentiated."""
    base = target if target._base is None else target._base
    if not requires_grad(base):
        return
    if base._alias_guard is not None:
        raise base._alias_guard.broken(f"{op} would change it")
    if edge_of(base).node.backward is None:
        which = "a leaf" if base is target else "a view of a leaf"
        raise RuntimeError(
            f"{op}: {which} tensor that requires grad cannot be changed in place; "
            "do it under flowjit.no_grad(), or on a clone()"
        )
    if not requires_grad(target):
        raise RuntimeError(f"{op}: a view that was made under no_grad can be changed only under it")


def rebase_history(target: Tensor, new: Edge) -> None:
    """`target` now holds the value that `new` stands for."""
    base = target._base
    if base is None:
        base, whole = target, new
    else:
        outer, inner = windows.in_memory(base, base), windows.in_memory(target, base)

        def backward(node: Node, grads: Any, wanted: Any) -> Gradients:
            return windows.copy_slices_backward(grads[0], outer, inner)

        before = edge_of(base) if requires_grad(base) else None
        whole = Edge(Node("copy_slices", backward, [before, new], [base._layout]), 0)
    if not requires_grad(base):
        rollback.remember(base)
        for view in _live_views(base):
            view._layout = view._layout.with_requires_grad(True)
    attach(base, whole)
    if base is not target:
        edge_of(target)  # Its gradient is part of its base's, whose hooks must see it.


class SavedTensor:
    """A tensor that backward needs. An output is kept without its node, which would be a cycle."""

    __slots__ = ("edge", "output", "tensor", "version")

    def __init__(self, tensor: Tensor, output: int | None = None) -> None:
        self.tensor, self.version, self.output = detached(tensor), tensor._storage.version, output
        self.edge = (
            edge_of(tensor) if output is None and tensor._layout.flags & REQUIRES_GRAD else None
        )

    def unpack(self, node: Node, with_history: bool) -> Tensor:
        tensor = self.tensor
        if tensor._storage.version != self.version:
            raise RuntimeError(
                f"{node.name()}: a {tensor.dtype.name} tensor of shape {list(tensor.shape)} that "
                "the gradient needs was modified by an inplace operation; change a clone() instead"
            )
        if not with_history:
            return tensor
        edge = self.edge if self.output is None else Edge(node, self.output)
        return detached(tensor) if edge is None else attach(detached(tensor), edge)


def unpacked(node: Node, with_history: bool = True) -> dict[Any, Any]:
    if node.saved is None:
        raise RuntimeError(
            f"{node.name()}: trying to backward through the graph a second time, but its saved "
            "tensors have been freed; pass retain_graph=True the first time"
        )
    return {name: _unpack(x, node, with_history) for name, x in node.saved.items()}


def _unpack(kept: Any, node: Node, with_history: bool) -> Any:
    if type(kept) is tuple:
        return tuple(_unpack(x, node, with_history) for x in kept)
    return kept.unpack(node, with_history) if isinstance(kept, SavedTensor) else kept
