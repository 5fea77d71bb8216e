"""Runs backward: from the latest node to the earliest, with no recursion."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Collection, Sequence

from flowjit.core import arguments, promotion
from flowjit.core.grad_mode import mode, set_grad_enabled
from flowjit.core.history import Edge, Node, Saved, detached
from flowjit.core.recording import fusing
from flowjit.core.tensor import Tensor, new_tensor
from flowjit.ir.build import broadcast_shapes
from flowjit.runtime.array import Layout, layout


def _conformed(grad: Tensor, wanted: Layout, source: Node) -> Tensor:
    """`grad` summed over the dimensions that were broadcast, and in the right dtype and place."""
    shape = grad._layout.shape
    if shape != wanted.shape:
        if broadcast_shapes(shape, wanted.shape) != shape:
            raise RuntimeError(
                f"{source.name()} returned a gradient of shape {list(shape)} for a tensor of "
                f"shape {list(wanted.shape)}"
            )
        padded = (1,) * (len(shape) - len(wanted.shape)) + wanted.shape
        dims = [dim for dim, extent in enumerate(shape) if extent != padded[dim]]
        grad = (grad.sum(dims) if dims else grad).reshape(wanted.shape)
    if grad._layout.dtype is not wanted.dtype or grad._layout.device != wanted.device:
        grad = grad.to(wanted.device, wanted.dtype)
    return grad


def accumulate(tensor: Tensor, grad: Tensor) -> None:
    """Add to `tensor.grad`, which never shares memory with a gradient that backward passes on."""
    if tensor._grad is None:
        seen = tensor._layout
        strides = promotion.strides_like(seen.shape, [seen])
        tensor._grad = new_tensor(
            layout(seen.dtype, seen.shape, strides, seen.device), "backward"
        ).copy_(grad)
    elif mode.enabled:
        tensor._grad = tensor._grad + grad
    else:
        tensor._grad.add_(grad)


def _reachable(roots: Sequence[Edge]) -> list[Node]:
    """Earliest first, so each comes after all that it leads to."""
    found = {edge.node for edge in roots}
    pending = list(found)
    while pending:
        for edge in pending.pop().edges:
            if edge is not None and edge.node not in found:
                found.add(edge.node)
                pending.append(edge.node)
    return sorted(found, key=lambda node: node.sequence)


def _after_hooks(node: Node, grads: list[Tensor | None]) -> None:
    for output, hook in list(node.hooks.values()):
        grad = grads[output]
        if grad is None or (changed := hook(grad)) is None:
            continue
        if not isinstance(changed, Tensor) or (changed.shape, changed.dtype) != (
            grad.shape,
            grad.dtype,
        ):
            raise RuntimeError(
                f"a hook turned {arguments.describe(grad)} into {arguments.describe(changed)}"
            )
        grads[output] = changed


def run_backward(
    roots: Sequence[Edge],
    seeds: Sequence[Tensor],
    goals: Collection[Edge] | None,
    retain_graph: bool,
    create_graph: bool,
) -> dict[Edge, Tensor]:
    """The gradient at each goal that is reached. Without goals, it fills `.grad` instead."""
    useful = {edge.node for edge in goals or ()}
    waiting: Counter[Node] = Counter()
    for node in _reachable(roots):
        onward = [x.node for x in node.edges if x is not None and x.node in useful]
        waiting.update(onward)
        if onward or goals is None:
            useful.add(node)
    arrived: dict[Node, list[Tensor | None]] = {}
    found: dict[Edge, Tensor] = {}

    def send(edge: Edge, grad: Tensor, source: Node) -> None:
        slots = arrived.setdefault(edge.node, [None] * len(edge.node.outputs))
        grad, earlier = _conformed(grad, edge.node.outputs[edge.output], source), slots[edge.output]
        slots[edge.output] = grad if earlier is None else earlier + grad

    def visit(node: Node) -> list[Edge]:
        grads = arrived.pop(node, None) or [None] * len(node.outputs)
        _after_hooks(node, grads)
        for output, grad in enumerate(grads):
            if grad is not None and goals is not None and (node, output) in goals:
                found[Edge(node, output)] = grad if create_graph else detached(grad)
            keeper = node.keepers[output]() if goals is None and output in node.keepers else None
            if grad is not None and keeper is not None:
                accumulate(keeper, grad)
        wanted = [edge is not None and edge.node in useful for edge in node.edges]
        if node.backward is not None and any(wanted) and any(grad is not None for grad in grads):
            results = node.backward(node, grads, wanted)
            if node.saved and not retain_graph and _holds_tensors(node):
                node.saved = None
            for edge, grad, is_wanted in zip(node.edges, results, wanted, strict=True):
                if edge is not None and grad is not None and is_wanted:
                    send(edge, grad, node)
        return [edge for edge in node.edges if edge is not None and edge.node in useful]

    def turn(node: Node) -> tuple[bool, int, Node]:
        """Leaves go first, which frees their gradients early."""
        return node.backward is not None, -node.sequence, node

    def visit_while(recorded: bool) -> None:
        """Leaves go with the nodes before them."""
        while ready and (ready[0][2].backward is None or ready[0][2].recorded == recorded):
            for edge in visit(heapq.heappop(ready)[2]):
                waiting[edge.node] -= 1
                if not waiting[edge.node]:
                    heapq.heappush(ready, turn(edge.node))

    with set_grad_enabled(create_graph):
        for edge, seed in zip(roots, seeds, strict=True):
            if edge.node in useful:
                send(edge, seed, edge.node)
        ready = sorted(turn(node) for node in arrived if not waiting[node])
        while ready:
            visit_while(recorded=False)
            if ready:
                fusing(visit_while)(recorded=True)
    return found


def _holds_tensors(node: Node) -> bool:
    """A node that keeps only shapes and numbers may be run again."""
    kept = [
        x
        for value in (node.saved or {}).values()
        for x in (value if type(value) is tuple else [value])
    ]
    return any(isinstance(x, Saved) for x in kept)
