"""The backward engine. It walks the autograd graph from the latest node to the earliest, calls
each node's VJP, and accumulates gradients. It uses no recursion, so a graph may be of any depth.
"""

from __future__ import annotations

import heapq
import os
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from operator import itemgetter
from typing import Any

from flowjit.compiler.compile import traced_user_code
from flowjit.core import arguments, promotion, rollback
from flowjit.core.autograd_graph import Gradients, detached, unpack_saved
from flowjit.core.grad_mode import mode
from flowjit.core.node import LEAF, Edge, Node
from flowjit.core.tensor import Tensor, new_tensor
from flowjit.ir.build import broadcast_shapes
from flowjit.runtime.array import Layout, Shape, layout


@lru_cache(maxsize=1024)
def _summed_dims(shape: Shape, wanted: Shape) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """The leading dimensions that broadcasting added, and those that it stretched."""
    if broadcast_shapes(shape, wanted) != shape:
        return None
    added = len(shape) - len(wanted)
    stretched = (dim for dim, extent in enumerate(wanted, added) if extent != shape[dim])
    return tuple(range(added)), tuple(stretched)


def _unbroadcast(grad: Tensor, wanted: Layout, source: Node) -> Tensor:
    """Sums `grad` over the dimensions that were broadcast, and gives it the dtype and device."""
    shape = grad._layout.shape
    if shape != wanted.shape:
        if (dims := _summed_dims(shape, wanted.shape)) is None:
            raise RuntimeError(
                f"{source.name()} returned a gradient of shape {list(shape)} for a tensor of "
                f"shape {list(wanted.shape)}"
            )
        added, stretched = dims
        grad = grad.sum(added + stretched, not added)
        grad = grad.reshape(wanted.shape) if added and stretched else grad
    if grad._layout.dtype is not wanted.dtype or grad._layout.device != wanted.device:
        grad = grad.to(wanted.device, wanted.dtype)
    return grad


# Threads may share a parameter. The lock is reset in a forked child.
_accumulation_lock = threading.RLock()
os.register_at_fork(after_in_child=_accumulation_lock._at_fork_reinit)  # type: ignore[attr-defined]


def accumulate(tensor: Tensor, grad: Tensor, owned: bool = False) -> None:
    """Adds `grad` to `tensor.grad`. The first gradient is copied, unless it is `owned` (unshared).

    So `tensor.grad` never shares memory with a gradient that is passed to another node.
    """
    with _accumulation_lock:
        if rollback.journals:
            rollback.remember(tensor)
        if tensor._grad is None:
            like = tensor._layout
            strides = promotion.strides_like(like.shape, [like])
            wanted = layout(like.dtype, like.shape, strides, like.device)
            can_steal = owned and grad._layout is wanted and grad._base is None and not mode.enabled
            tensor._grad = grad if can_steal else new_tensor(wanted, "backward").copy_(grad)
        elif mode.enabled:
            tensor._grad = tensor._grad + grad
        else:
            tensor._grad.add_(grad)
    if tensor._post_accumulate_hooks:
        for _, hook in sorted(tensor._post_accumulate_hooks.values(), key=itemgetter(0)):
            hook(tensor)


class _BackwardState(threading.local):
    # Called when the running backward ends. None unless a backward that fills `.grad` is running.
    final_callbacks: list[Callable[[], None]] | None = None


state = _BackwardState()


@contextmanager
def accumulating_grads() -> Iterator[None]:
    """Runs the final callbacks on exit. A backward that a hook starts is part of the outer one."""
    if state.final_callbacks is not None:
        yield
        return
    callbacks = state.final_callbacks = []
    try:
        yield
    finally:
        state.final_callbacks = None
    for callback in callbacks:
        callback()


def _reachable(roots: Sequence[Edge]) -> list[Node]:
    """The nodes that `roots` lead to, earliest first, so each comes after its edges' nodes."""
    found = {edge.node for edge in roots}
    pending = list(found)
    while pending:
        for edge in pending.pop().edges:
            if edge is not None and edge.node not in found:
                found.add(edge.node)
                pending.append(edge.node)
    return sorted(found, key=lambda node: node.sequence)


def _run_hooks(node: Node, grads: list[Tensor | None]) -> None:
    for output, hook in list(node.hooks.values()):
        grad = grads[output]
        if grad is None or (changed := hook(grad)) is None:
            continue
        kind = (changed.shape, changed.dtype) if isinstance(changed, Tensor) else None
        if kind != (grad.shape, grad.dtype):
            raise RuntimeError(
                f"a hook turned {arguments.describe(grad)} into {arguments.describe(changed)}"
            )
        grads[output] = changed


def _apply_vjp(node: Node, grads: Gradients, wanted: list[bool]) -> Gradients:
    """Calls the node's rules. Returns an entry for each edge, which may be None if not wanted."""
    plan, values = node.plan, node.attributes
    if node.saved != {} and "node" not in plan.extras:
        values = values | unpack_saved(node, with_graph=mode.enabled)
    grad, joint = grads[0] if plan.vjp.outputs == 1 else grads, plan.vjp.joint
    if joint is None:
        return [
            rule(grad, *map(values.__getitem__, needs)) if is_wanted else None
            for (rule, needs), is_wanted in zip(plan.rules, wanted, strict=True)
        ]
    for name in plan.extras:
        values = values | {name: node if name == "node" else wanted}
    found: Any = joint(grad, **values)
    return [found] if isinstance(found, Tensor) else found


class _GraphTask:
    """One backward pass. A node is ready once all needed nodes that lead to it have run."""

    def __init__(
        self, roots: Sequence[Edge], targets: Collection[Edge] | None, retain: bool
    ) -> None:
        self.targets, self.retain = targets, retain
        # For each node that leads to a target, the number of gradients that it still waits for.
        self.dependencies = dependencies = {edge.node: 0 for edge in targets or ()}
        for node in _reachable(roots):
            if targets is None:
                dependencies[node] = 0
            for edge in node.edges:
                if edge is not None and edge.node in dependencies:
                    dependencies[edge.node] += 1
                    dependencies.setdefault(node, 0)
        self.input_buffers: dict[Node, list[Tensor | None]] = {}
        self.owned_grads: set[Node] = set()  # Leaves whose gradient nothing else refers to.
        self.found: dict[Edge, Tensor] = {}
        self.ready: list[tuple[bool, int, Node]] = []

    def send(self, edge: Edge, grad: Tensor, source: Node) -> None:
        node, output = edge
        wanted = node.outputs[output]
        if grad._layout is not wanted and grad._layout is not wanted.twin:
            grad = _unbroadcast(grad, wanted, source)
        slots = self.input_buffers.get(node)
        if slots is None:
            slots = self.input_buffers[node] = [None] * len(node.outputs)
        earlier = slots[output]
        if node.plan is LEAF and (source.plan.vjp.fresh or earlier is not None):
            self.owned_grads.add(node)
        slots[output] = grad if earlier is None else earlier + grad

    def make_ready(self, node: Node) -> None:
        """Leaves go first, which frees their gradients early."""
        heapq.heappush(self.ready, (node.plan is not LEAF, -node.sequence, node))

    def _store(self, node: Node, grads: list[Tensor | None]) -> None:
        for output, grad in enumerate(grads):
            if grad is None:
                continue
            if self.targets is not None:
                if (node, output) in self.targets:
                    self.found[Edge(node, output)] = grad if mode.enabled else detached(grad)
            elif output in node.retains and (tensor := node.retains[output]()) is not None:
                accumulate(tensor, grad, node in self.owned_grads)

    def _visit(self, node: Node) -> None:
        dependencies, grads = self.dependencies, self.input_buffers.pop(node, None)
        wanted = [edge is not None and edge.node in dependencies for edge in node.edges]
        results: Sequence[Tensor | None] = [None] * len(wanted)
        if grads is not None:
            if node.hooks:
                self.owned_grads.discard(node)
                _run_hooks(node, grads)
            if node.retains or self.targets:
                self._store(node, grads)
            if node.plan is not LEAF and True in wanted:
                results = _apply_vjp(node, grads, wanted)
                if node.saved and not self.retain:
                    node.saved = None  # A node that saved no tensor may run again.
        for edge, grad, is_wanted in zip(node.edges, results, wanted, strict=True):
            if edge is not None and is_wanted:
                if grad is not None:
                    self.send(edge, grad, node)
                dependencies[edge.node] -= 1
                if not dependencies[edge.node]:
                    self.make_ready(edge.node)

    def visit_while(self, traced: bool) -> None:
        """Runs ready nodes while the next is a leaf, or its `traced` flag has this value."""
        ready = self.ready
        while ready and (not ready[0][0] or ready[0][2].traced == traced):
            self._visit(heapq.heappop(ready)[2])

    # The trace can include user code: hooks, and the backward of a `Function`.
    visit_while_tracing = traced_user_code(visit_while)


def run_backward(
    roots: Sequence[Edge],
    grad_outputs: Sequence[Tensor],
    targets: Collection[Edge] | None,
    retain_graph: bool,
    create_graph: bool,
) -> dict[Edge, Tensor]:
    """Returns the gradient at each target that is reached. Without targets, it fills `.grad`."""
    # `flowjit.dump` must not free an earlier graph, which the program may still need.
    run = _GraphTask(roots, targets, retain_graph or rollback.is_dumping())
    # Not a `with` block: a signal handler could raise between `__enter__` and the body.
    was_enabled = mode.enabled
    try:
        mode.enabled = create_graph and not mode.inference
        for edge, grad in zip(roots, grad_outputs, strict=True):
            if edge.node in run.dependencies:
                run.send(edge, grad, edge.node)
        for node in run.input_buffers:
            if not run.dependencies[node]:
                run.make_ready(node)
        while run.ready:
            run.visit_while(traced=False)
            if run.ready:
                run.visit_while_tracing(traced=True)
    finally:
        mode.enabled = was_enabled
    return run.found
