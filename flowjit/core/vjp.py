"""An op's derivative, and the recording of a call that needs it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from inspect import signature
from itertools import compress
from typing import Any, NamedTuple

from flowjit.core import autograd_graph, windows
from flowjit.core.autograd_graph import Edge, Gradients, Node, SavedTensor, requires_grad
from flowjit.core.grad_mode import mode
from flowjit.core.tensor import Tensor
from flowjit.runtime.array import REQUIRES_GRAD, Layout

Rule = Callable[..., Tensor]


def zero(grad: Tensor) -> Tensor:
    """The rule for an operand on which the result does not depend, but for jumps."""
    return windows.zeros(grad, ()).expand(grad.shape)


def same(grad: Tensor) -> Tensor:
    return grad


def _save(value: Any, target: Tensor | None) -> Any:
    """What the op is about to overwrite is copied."""
    if type(value) is tuple:
        return tuple(_save(x, target) for x in value)
    if not isinstance(value, Tensor):
        return value
    return SavedTensor(
        value.clone() if target is not None and value._storage is target._storage else value
    )


class Vjp:
    """A rule for each operand that has a gradient, written in ordinary ops.

    `parameters` names the op's operands and then its attributes. A rule's own parameters say what
    it needs, and only that is kept: `grad`, `result`, any of those names, or an operand's name with
    `_shape` or `_strides`. Its result is summed to the operand's shape, and cast.
    """

    fresh = False

    def __init__(self, parameters: str | Sequence[str], **rules: Rule) -> None:
        self.parameters = parameters.split() if isinstance(parameters, str) else list(parameters)
        self.rules = rules
        self.needs = {name: list(signature(rule).parameters)[1:] for name, rule in rules.items()}

    def with_target(self) -> Vjp:
        """That of the in-place form, which has the target at the front."""
        return Vjp(["_", *self.parameters], **self.rules)

    def gradients(self, names: list[str], grad: Tensor, kept: dict[str, Any]) -> list[Tensor]:
        return [self.rules[x](grad, *map(kept.__getitem__, self.needs[x])) for x in names]

    def recipe(self, kinds: Sequence[object]) -> SavePlan:
        """For operands of these layouts, followed by anything else."""
        positions = {name: k for k, name in enumerate(self.parameters)}
        tracked = [isinstance(x, Layout) and x.flags & REQUIRES_GRAD for x in kinds]
        active = [name for name in self.rules if tracked[positions[name]]]
        needed = {need for name in active for need in self.needs[name]}
        measures = {name: name.rpartition("_") for name in needed - positions.keys() - {"result"}}
        return SavePlan(
            self,
            active,
            [positions[name] for name in active],
            [(name, positions[name]) for name in needed & positions.keys()],
            [(name, positions[operand], part) for name, (operand, _, part) in measures.items()],
            "result" in needed,
        )

    def record(
        self, op: str, run: Callable[[], Any], values: Sequence[Any], writes: bool = False
    ) -> Any:
        if not mode.enabled:
            return run()
        kinds = [x._layout if isinstance(x, Tensor) else None for x in values]
        return self.recipe(kinds).record(op, run, values, writes)


class FreshVjp(Vjp):
    """Each of its rules returns new memory, which a leaf may keep without a copy."""

    fresh = True


class SavePlan(NamedTuple):
    """What a derivative does, once it is known which operands require a gradient."""

    vjp: Vjp
    active: list[str]
    positions: list[int]  # Of the active operands.
    kept: list[tuple[str, int]]
    measured: list[tuple[str, int, str]]  # The operands of which only a part of the layout is kept.
    keeps_result: bool

    def record(self, op: str, run: Callable[[], Any], values: Sequence[Any], writes: bool) -> Any:
        """Calls `run`, which returns the results; or with `writes`, changes the first value."""
        target = values[0] if writes else None
        if target is not None:
            autograd_graph.check_write(op, target)
        edges = [autograd_graph.edge_of(values[k]) for k in self.positions]
        saved = {}
        for name, k in self.kept:
            saved[name] = _save(values[k], target)
        for name, k, part in self.measured:
            saved[name] = values[k].shape if part == "shape" else values[k].stride()
        mode.enabled = False
        try:
            returned = run()
        finally:
            mode.enabled = True
        result = target if writes else returned[0] if isinstance(returned, tuple) else returned
        assert result is not None
        if result._layout.dtype.kind != "float" or not (edges or requires_grad(target)):
            return returned
        if self.keeps_result:
            saved["result"] = SavedTensor(result, 0)
        node = Node(op, self.backward, edges, [result._layout])
        node.saved, node.fresh = saved, self.vjp.fresh
        if target is None:
            autograd_graph.attach(result, Edge(node, 0))
        else:
            autograd_graph.rebase_history(target, Edge(node, 0))
        return returned

    def backward(self, node: Node, grads: Any, wanted: Sequence[bool]) -> Gradients:
        kept = autograd_graph.unpacked(node, with_history=mode.enabled) if node.saved != {} else {}
        if all(wanted):
            return self.vjp.gradients(self.active, grads[0], kept)
        found = iter(self.vjp.gradients(list(compress(self.active, wanted)), grads[0], kept))
        return [next(found) if is_wanted else None for is_wanted in wanted]


# For ops whose result is not a float. In place, they wipe out their target's gradient.
NO_GRADIENT = Vjp("")
OVERWRITES = Vjp("target", target=zero)


def jointly(
    op: str,
    run: Callable[[], Sequence[Tensor]],
    inputs: Sequence[Tensor],
    rule: Callable[..., Gradients],
    keeps: bool = True,
) -> Sequence[Tensor]:
    """Calls `run`, for an op with any number of inputs and of results that have gradients.

    `rule` takes the list of the results' gradients, with None for the unused. With `keeps`, the
    inputs and the results follow. It returns a gradient for each input.
    """
    if not mode.enabled or not any(map(requires_grad, inputs)):
        return run()
    edges = [autograd_graph.edge_of(x) if requires_grad(x) else None for x in inputs]
    mode.enabled = False
    try:
        results = run()
    finally:
        mode.enabled = True

    def backward(node: Node, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
        return rule(grads, *(autograd_graph.unpacked(node, mode.enabled).values() if keeps else ()))

    node = Node(op, backward, edges, [x._layout for x in results])
    if keeps:
        kept = [*map(SavedTensor, inputs), *(SavedTensor(x, k) for k, x in enumerate(results))]
        node.saved = dict(enumerate(kept))
    for k, result in enumerate(results):
        autograd_graph.attach(result, Edge(node, k))
    return results
