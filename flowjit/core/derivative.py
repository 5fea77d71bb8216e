"""An op's derivative, and the recording of a call that needs it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from inspect import signature
from itertools import compress
from typing import Any

from flowjit.core import history, windows
from flowjit.core.grad_mode import mode
from flowjit.core.history import Edge, Gradients, Node, Saved, is_tracked
from flowjit.core.tensor import Tensor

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
    return Saved(
        value.clone() if target is not None and value._storage is target._storage else value
    )


class Derivative:
    """A rule for each operand that has a gradient, written in ordinary ops.

    `parameters` names the op's operands and then its attributes. A rule's own parameters say what
    it needs, and only that is kept: `grad`, `result`, any of those names, or an operand's name with
    `_shape`. Its result is summed to the operand's shape, and cast.
    """

    def __init__(self, parameters: str | Sequence[str], **rules: Rule) -> None:
        self.parameters = parameters.split() if isinstance(parameters, str) else list(parameters)
        self.rules = rules
        self.needs = {name: list(signature(rule).parameters)[1:] for name, rule in rules.items()}

    def with_target(self) -> Derivative:
        """That of the in-place form, which has the target at the front."""
        return Derivative(["_", *self.parameters], **self.rules)

    def gradients(self, names: list[str], grad: Tensor, kept: dict[str, Any]) -> list[Tensor]:
        return [self.rules[x](grad, *map(kept.__getitem__, self.needs[x])) for x in names]

    def _keep(
        self, arguments: dict[str, Any], names: set[str], target: Tensor | None
    ) -> dict[str, Any]:
        return {
            name: _save(arguments[name], target)
            if name in arguments
            else arguments[name.removesuffix("_shape")].shape
            for name in names - {"result"}
        }

    def record(
        self, op: str, run: Callable[[], Any], values: Sequence[Any], writes: bool = False
    ) -> Any:
        """Calls `run`, which returns the results; or with `writes`, changes the first value."""
        if not mode.enabled:
            return run()
        target = values[0] if writes else None
        if target is not None:
            history.check_write(op, target)
        arguments = dict(zip(self.parameters, values, strict=False))
        active = [name for name in self.rules if is_tracked(arguments[name])]
        edges = [history.edge_of(arguments[name]) for name in active]
        needed = {need for name in active for need in self.needs[name]}
        saved = self._keep(arguments, needed, target)
        mode.enabled = False
        try:
            returned = run()
        finally:
            mode.enabled = True
        result = (
            target
            if target is not None
            else returned[0]
            if isinstance(returned, tuple)
            else returned
        )
        if not result._layout.dtype.is_floating_point or not (active or is_tracked(target)):
            return returned

        def backward(node: Node, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
            assert grads[0] is not None
            names = list(compress(active, wanted))
            found = iter(self.gradients(names, grads[0], history.unpacked(node)))
            return [next(found) if is_wanted else None for is_wanted in wanted]

        node = Node(op, backward, edges, [result._layout])
        node.saved = saved | ({"result": Saved(result, 0)} if "result" in needed else {})
        if target is None:
            history.attach(result, Edge(node, 0))
        else:
            history.note_write(target, Edge(node, 0))
        return returned


# For ops whose result is not a float. In place, they wipe out their target's gradient.
NO_GRADIENT = Derivative("")
OVERWRITES = Derivative("target", target=zero)
