"""The backward engine. It walks the autograd graph from the latest node to the earliest, calls
each node's VJP, and accumulates gradients. It uses no recursion, so a graph may be of any depth.

Once the runtime is loaded, `flowjit.runtime.native.backward` runs the loops, over the same lists.
It leaves to `_GraphTask.visit` the nodes with hooks, a `Function`, a target or an error.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from threading import get_ident
from types import NoneType
from typing import Any

from flowjit.autograd import anomaly_mode
from flowjit.autograd.accumulate import accumulate, is_unshared, lock
from flowjit.autograd.vjp_call import apply_vjp, unbroadcast
from flowjit.compiler.compile import traced_user_code
from flowjit.core import arguments, levels, native, rollback
from flowjit.core.autograd_graph import detached, free_saved
from flowjit.core.batching import reveal
from flowjit.core.grad_mode import mode
from flowjit.core.modes import tracers
from flowjit.core.node import LEAF, Edge, Node
from flowjit.core.tensor import Tensor
from flowjit.ops.pointwise.arithmetic import plain_add

Buffers = dict[Node, list[Tensor | None]]


class _BackwardState(threading.local):
    # Called when the running backward ends. None unless a backward that fills `.grad` is running.
    final_callbacks: list[Callable[[], None]] | None = None


state = _BackwardState()


def accumulating(function: Callable[..., None], *args: Any) -> None:
    """Calls it, then the final callbacks. A backward inside a hook is part of the outer one."""
    if levels.running.levels:
        raise RuntimeError("backward: it cannot be called inside vmap; use flowjit.func.grad")
    if state.final_callbacks is not None:
        return function(*args)
    callbacks: list[Callable[[], None]] = []
    try:
        state.final_callbacks = callbacks
        function(*args)
    finally:
        state.final_callbacks = None
    for callback in callbacks:
        callback()


def _add_reachable(nodes: list[Node], seen: set[Node]) -> None:
    for node in nodes:
        for other, _ in filter(None, node.edges):
            if other not in seen:
                seen.add(other)
                nodes.append(other)


def reachable(roots: Sequence[Node]) -> list[Node]:
    nodes = list(dict.fromkeys(roots))
    native.functions.get("add_reachable", _add_reachable)(nodes, set(nodes))
    return nodes


def _add_in_order(
    nodes: list[Node], unplaced: set[Node], buffers: Buffers, order: list[Node], needs_all: bool
) -> None:
    """Gives a buffer to each node that leads to one that has one, and appends it to `order`.

    `nodes` come earliest first. A leaf is taken from `unplaced` and put just before its earliest
    user, which frees its gradient early.
    """
    for node in nodes:
        needed = [other for other, _ in filter(None, node.edges) if other in buffers]
        for other in needed:
            if other.template is LEAF and other in unplaced:
                unplaced.remove(other)
                order.append(other)
        if needs_all or needed or node in buffers:
            buffers[node] = [None] * len(node.outputs)
            if node.template is not LEAF:
                order.append(node)


def _run_hooks(hooks: dict[object, Any], grads: list[Tensor | None]) -> None:
    for output, hook in list(hooks.values()):
        grad = grads[output]
        if grad is None or (changed := hook(grad)) is None:
            continue
        kind = (changed.shape, changed.dtype) if isinstance(changed, Tensor) else None
        if kind != (grad.shape, grad.dtype):
            raise RuntimeError(
                f"a hook turned {arguments.describe(grad)} into {arguments.describe(changed)}"
            )
        grads[output] = changed


class _GraphTask:
    """One backward pass. It takes the nodes that lead to a target off the end of `order`."""

    def __init__(
        self, roots: Sequence[Edge], targets: Collection[Edge] | None, retain: bool
    ) -> None:
        self.targets, self.retain = targets, retain
        self.target_nodes = None if targets is None else {node for node, _ in targets}
        self.found: dict[Edge, Tensor] = {}
        self.order: list[Node] = []
        # For each node that is still to run, the sum of the gradients at each of its outputs.
        self.buffers: Buffers = {node: [] for node in self.target_nodes or ()}
        starts = list(dict.fromkeys([node for node, _ in roots]))
        nodes, seen, loops = starts.copy(), set(starts), native.functions
        loops.get("add_reachable", _add_reachable)(nodes, seen)
        nodes.sort(key=attrgetter("sequence"))
        add_in_order = loops.get("add_in_order", _add_in_order)
        add_in_order(nodes, seen, self.buffers, self.order, targets is None)
        self.order += [x for x in starts if x.template is LEAF and x in seen and x in self.buffers]

    def send(self, edge: Edge, grad: Tensor, source: Node) -> None:
        node, output = edge
        grad, grads = unbroadcast(grad, node.outputs[output], source.template), self.buffers[node]
        for number in set(grad._layout.levels).difference(node.outputs[output].levels):
            # All the examples of a `vmap` that has returned have used this tensor.
            if (level := levels.alive.get(number)) and not level.is_open:
                grad = reveal(grad, level).sum(0)
        earlier = grads[output]
        grads[output] = grad if earlier is None else plain_add.op.run((), earlier, grad)

    def _store(self, node: Node, grads: list[Tensor | None]) -> None:
        if self.targets is not None:
            for output, grad in enumerate(grads):
                if grad is not None and (node, output) in self.targets:
                    self.found[node, output] = grad if mode.enabled else detached(grad)
        elif node.retains:
            unshared = node.template is LEAF and is_unshared(grads)
            for output, grad in enumerate(grads):
                weak = node.retains.get(output) if node.retains else None
                if grad is not None and weak is not None and (tensor := weak()) is not None:
                    accumulate(tensor, grad, unshared)

    def visit(self, node: Node) -> None:
        buffers = self.buffers
        grads = buffers.pop(node)
        if {*map(type, grads)} == {NoneType}:
            return
        if node.hooks:
            _run_hooks(node.hooks, grads)
        self._store(node, grads)
        wanted = tuple([edge is not None and edge[0] in buffers for edge in node.edges])
        if True in wanted:
            results = apply_vjp(node, wanted, grads)
            if anomaly_mode.checks_nan[0]:
                anomaly_mode.check(node, results)
            if not self.retain:
                free_saved(node)
            for edge, grad in zip(node.edges, results, strict=True):
                if edge is not None and grad is not None:
                    self.send(edge, grad, node)

    def visit_while(self, traced: bool) -> None:
        """Runs nodes while the next is a leaf, or its `traced` flag has this value."""
        order = self.order
        run_nodes = native.functions.get("run_nodes")
        needs_python = anomaly_mode.checks_nan[0] or (levels.alive and levels.any_closed())
        if run_nodes and not needs_python:
            given = order, self.buffers, self.target_nodes, self.retain, traced
            adds = plain_add.op.run, plain_add.op.writer.run, lock.acquire, lock.release
            run_nodes(*given, self.visit, self.send, *adds)
            return
        while order and (order[-1].template is LEAF or order[-1].traced == traced):
            self.visit(order.pop())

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
    run = _GraphTask(roots, targets, bool(retain_graph) or rollback.is_dumping())
    # Not a `with` block: a signal handler could raise between `__enter__` and the body.
    was_enabled = mode.enabled
    try:
        mode.enabled = create_graph and not mode.inference
        for edge, grad in zip(roots, grad_outputs, strict=True):
            if edge[0] in run.buffers:
                run.send(edge, grad, edge[0])
        while run.order:
            traced = run.order[-1].template is not LEAF and run.order[-1].traced
            if traced and get_ident() not in tracers:
                run.visit_while_tracing(traced)
            else:
                run.visit_while(traced)
    finally:
        mode.enabled = was_enabled
    return run.found
