"""Autograd's public functions and Tensor methods: `backward`, `grad`, `detach` and hooks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any
from weakref import ref

from flowjit.autograd import engine
from flowjit.autograd.accumulate import accumulate
from flowjit.core import arguments, autograd_graph, function_modes, rollback
from flowjit.core.autograd_graph import edge_of, requires_grad
from flowjit.core.basic_ops import filled, zeros
from flowjit.core.batching import hide, reveal
from flowjit.core.grad_mode import set_grad_enabled
from flowjit.core.levels import new_level
from flowjit.core.modes import flush_for
from flowjit.core.node import LEAF, Edge, Node, RemovableHandle
from flowjit.core.registry import add_methods, public
from flowjit.core.replay import replayed
from flowjit.core.tensor import Tensor, rebind, wrap
from flowjit.runtime.array import REQUIRES_GRAD
from flowjit.runtime.storage import Alias

Tensors = Tensor | Sequence[Tensor]
GradOutputs = Tensor | Sequence[Tensor | None] | None


def _differentiable_tensors(op: str, name: str, given: Any) -> list[Tensor]:
    if isinstance(given, Tensor) and given._layout.flags & REQUIRES_GRAD:
        return [given]
    tensors = [given] if arguments.is_array(given) else list(given)
    if not tensors:
        raise RuntimeError(f"{op}: {name} is empty")
    for number, tensor in enumerate(tensors):
        if not requires_grad(arguments.tensor(op, f"each of {name}", tensor)):
            raise RuntimeError(f"{op}: element {number} of {name} does not require grad")
    return tensors


@replayed
def _initial_gradient(op: str, output: Tensor, grad: Any) -> Tensor:
    if grad is None and output.numel() != 1:
        raise RuntimeError(
            f"{op}: grad can be implicitly created only for scalar outputs, not for "
            f"{arguments.describe(output)}"
        )
    if grad is None and output.is_complex():
        raise RuntimeError(
            f"{op}: grad can be implicitly created only for real scalar outputs, not for "
            f"{arguments.describe(output)}"
        )
    if grad is None:
        return filled(output, output._layout.shape, 1.0)
    given = arguments.tensor(op, "a gradient", grad)
    if given.shape != output.shape or given.is_complex() != output.is_complex():
        raise RuntimeError(
            f"{op}: {arguments.describe(grad)} cannot be the gradient of "
            f"{arguments.describe(output)}"
        )
    return given


def _initial_gradients(op: str, outputs: list[Tensor], given: Any) -> list[Tensor]:
    grads: list[Any] = [None] * len(outputs)
    if given is not None:
        grads = [given] if isinstance(given, Tensor) or arguments.is_array(given) else list(given)
    if len(grads) != len(outputs):
        raise RuntimeError(f"{op}: there are {len(grads)} gradients for {len(outputs)} outputs")
    return list(map(_initial_gradient, repeat(op), outputs, grads))


def _run(
    op: str,
    outputs: Tensors,
    grad_outputs: GradOutputs,
    targets: list[Edge] | None,
    retain_graph: bool | None,
    create_graph: bool,
) -> dict[Edge, Tensor]:
    roots = _differentiable_tensors(op, "the outputs", outputs)
    create = arguments.flag(op, "create_graph", create_graph)
    retain = create if retain_graph is None else arguments.flag(op, "retain_graph", retain_graph)
    edges, grads = list(map(edge_of, roots)), _initial_gradients(op, roots, grad_outputs)
    wanted = None if targets is None else set(targets)
    return engine.run_backward(edges, grads, wanted, retain, create)


def backward(
    tensors: Tensors,
    grad_tensors: GradOutputs = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Adds the gradient of `tensors` to the `.grad` of each leaf, or of each of `inputs`."""
    engine.accumulating(_backward, tensors, grad_tensors, retain_graph, create_graph, inputs)


def _backward(
    tensors: Tensors, grads: GradOutputs, retain: bool | None, create: bool, inputs: Tensors | None
) -> None:
    if inputs is None:
        _run("backward", tensors, grads, None, retain, create)
        return
    chosen = {edge_of(x): x for x in _differentiable_tensors("backward", "inputs", inputs)}
    found = _run("backward", tensors, grads, list(chosen), retain, create)
    with set_grad_enabled(create):
        for edge, gradient in found.items():
            accumulate(chosen[edge], gradient)


def _is_permuted(grad: Tensor) -> bool:
    return not grad._layout.contiguous and 0 not in grad._layout.strides


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: GradOutputs = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of `outputs` with respect to each of `inputs`. No `.grad` is changed.

    >>> x = flow.tensor(2.0, requires_grad=True)
    >>> flow.autograd.grad(x**3, x)
    (tensor(12.),)
    """
    if not only_inputs:
        raise NotImplementedError("autograd.grad: only_inputs=False is not supported; use backward")
    wanted = _differentiable_tensors("autograd.grad", "inputs", inputs)
    if is_grads_batched:
        given: Any = [grad_outputs] if isinstance(grad_outputs, Tensor) else grad_outputs or [None]
        first = arguments.tensor("autograd.grad", "each of batched grad_outputs", given[0])
        if any(not getattr(x, "ndim", 0) or len(x) != len(first) for x in given):
            raise RuntimeError("autograd.grad: batched grad_outputs need the same first dimension")
        with new_level(len(first), "error") as level:
            each = grad(
                *(outputs, wanted, [hide(x, level) for x in given], retain_graph, create_graph),
                allow_unused=allow_unused,
                materialize_grads=materialize_grads,
            )
            return tuple(x if x is None else reveal(x, level) for x in each)
    targets = list(map(edge_of, wanted))
    found = _run("autograd.grad", outputs, grad_outputs, targets, retain_graph, create_graph)
    for number, (target, tensor) in enumerate(zip(targets, wanted, strict=True)):
        if target not in found and materialize_grads:
            found[target] = zeros(tensor, tensor._layout.shape).requires_grad_(create_graph)
        elif target not in found and not allow_unused:
            raise RuntimeError(
                f"autograd.grad: element {number} of inputs has not been used in the graph; "
                "pass allow_unused=True to get None for it"
            )
        elif target in found and tensor._layout.contiguous and _is_permuted(found[target]):
            # PyTorch's rules often happen to keep this order, and programs then call `view(-1)`.
            with set_grad_enabled(create_graph):
                found[target] = found[target].contiguous()
    return tuple(map(found.get, targets))


@public("method", name="backward")
def _backward_method(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Adds the gradient of this tensor to the `.grad` of each leaf that it depends on.

    >>> x = flow.tensor([1.0, 3.0], requires_grad=True)
    >>> x.square().sum().backward()
    >>> x.grad
    tensor([2., 6.])
    """
    engine.accumulating(_backward, self, gradient, retain_graph, create_graph, inputs)


@public("function method")
def detach(input: Tensor) -> Tensor:
    """A tensor that shares this one's memory, and is not part of the autograd graph."""
    return autograd_graph.detached(arguments.tensor("detach", "input", input))


@public("method")
def detach_(self: Tensor) -> Tensor:
    autograd_graph.make_leaf(self, requires_grad=False)
    return self


@public("property")
def grad_fn(self: Tensor) -> Node | None:
    """The autograd node of the op that made this tensor, or None for a leaf."""
    node = edge_of(self)[0] if requires_grad(self) else None
    return node if node is not None and node.template is not LEAF else None


@public("method")
def requires_grad_(self: Tensor, requires_grad: bool = True) -> Tensor:
    """Sets whether backward computes a gradient for this leaf."""
    if arguments.flag("requires_grad_", "requires_grad", requires_grad) == self.requires_grad:
        return self
    if not self.dtype.is_differentiable:
        raise RuntimeError(
            f"requires_grad_: only floats and complex numbers can require a gradient, "
            f"not {self.dtype.name}"
        )
    if grad_fn(self) is not None:
        raise RuntimeError(
            "requires_grad_: only a leaf can stop requiring a gradient; use detach()"
        )
    autograd_graph.make_leaf(self, requires_grad=bool(requires_grad))
    return self


def _require_edge(op: str, tensor: Tensor) -> Edge:
    if not requires_grad(tensor):
        raise RuntimeError(f"{op}: the tensor does not require grad")
    return edge_of(tensor)


@public("method")
def retain_grad(self: Tensor) -> None:
    """Makes backward fill this tensor's `.grad`, although it is not a leaf."""
    autograd_graph.retain(_require_edge("retain_grad", self), ref(self))


@public("method")
def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Backward calls `hook` with this tensor's gradient. A tensor that it returns replaces that."""
    node, output = _require_edge("register_hook", self)
    if node.hooks is None:
        node.hooks = {}
    return RemovableHandle(node.hooks, (output, arguments.function("register_hook", "hook", hook)))


def add_post_accumulate_hook(
    tensor: Tensor, hook: Callable[[Tensor], object], last: bool
) -> RemovableHandle:
    """With `last`, the hook runs after users' hooks, which may change the gradient."""
    if tensor._post_accumulate_hooks is None:
        tensor._post_accumulate_hooks = {}
    return RemovableHandle(tensor._post_accumulate_hooks, (last, hook))


@public("method")
def register_post_accumulate_grad_hook(
    self: Tensor, hook: Callable[[Tensor], object]
) -> RemovableHandle:
    """Backward calls `hook` with this leaf, once it has added to its `.grad`."""
    op = "register_post_accumulate_grad_hook"
    if _require_edge(op, self)[0].template is not LEAF:
        raise RuntimeError(f"{op}: the tensor is not a leaf")
    return add_post_accumulate_hook(self, arguments.function(op, "hook", hook), last=False)


@public("property")
def is_leaf(self: Tensor) -> bool:
    return grad_fn(self) is None


def _set_requires_grad(self: Tensor, wanted: bool) -> None:
    requires_grad_(self, wanted)


def _get_grad(self: Tensor) -> Tensor | None:
    return self._grad


def _set_grad(self: Tensor, given: Tensor | None) -> None:
    if given is not None:
        arguments.tensor("grad", "the value", given)
        kinds = [(x.shape, x.dtype, x.device) for x in (self, given)]
        if kinds[0] != kinds[1] or given is self:
            raise RuntimeError(
                f"grad: {arguments.describe(given)} on {given.device} cannot be the gradient "
                f"of {arguments.describe(self)} on {self.device}"
            )
    rollback.remember(self)
    self._grad = given


def _delete_grad(self: Tensor) -> None:
    self.grad = None


def _get_data(self: Tensor) -> Tensor:
    """Like `detach()`, but backward does not notice writes to it."""
    if not self._storage.address:
        flush_for(self._storage)
    return wrap(Alias(self._storage), self._layout.with_requires_grad(False), self._offset)


def _set_data(self: Tensor, source: Tensor) -> None:
    differentiable = requires_grad(self)
    if differentiable and not arguments.tensor("data", "the value", source).dtype.is_differentiable:
        raise RuntimeError(f"data: a tensor that requires grad cannot become {source.dtype.name}")
    edge = edge_of(self) if differentiable else None
    rebind(self, arguments.tensor("data", "the value", source))
    if edge is not None:
        autograd_graph.attach(self, edge)
        if edge[0].template is LEAF:
            edge[0].outputs = (self._layout,)


# The ops of a backward pass are then inside an op, where autocast does not see them.
for _function in (backward, grad):
    function_modes.register(f"autograd.{_function.__name__}", _function)

add_methods(
    requires_grad=property(requires_grad, _set_requires_grad),
    grad=property(_get_grad, _set_grad, _delete_grad),
    data=property(_get_data, _set_data),
)
