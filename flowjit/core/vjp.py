"""`Vjp`: an op's derivative, as the rules of its vector-Jacobian product.

A `Vjp` is data: the rules, and the names of the values that each needs. `make_node` in
`flowjit.core.autograd_graph` saves those values, and `flowjit.autograd.engine` calls the rules.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from inspect import signature
from typing import Any, Literal, NamedTuple

Rule = Callable[..., Any]
OnComplex = Literal["conjugated", "as_is"] | None

_MAX_SAVE_PLANS = 256  # A variadic op has one for each number of operands.


class Vjp:
    """A rule for each operand that has a gradient, or one `joint` rule for all of them. The op
    raises if an operand requires a gradient and has no rule.

    `parameters` names the op's operands and attributes, `results` its differentiable results, and
    `aux` any results after those. `*name` stands for any number of values, and comes last.

    A rule is written in ordinary ops, so it can be differentiated again. Its first parameter takes
    the result's gradient; with several results it takes a list, in which an unused one has None.
    Its other parameters say what to save: any of the names above, or an operand's name followed by
    `_shape` or `_strides`, or a variadic one's by `_shapes`. The engine sums each gradient to its
    operand's shape, and casts it.

    A joint rule returns a gradient for each operand, or for each of the variadic ones. It may also
    take `wanted`, which says which of them will be used. One that takes `node` unpacks the saved
    tensors itself. Where its signature cannot name what to save, `needs` does so for each operand.

    A complex operand raises unless `on_complex` says how the rules serve it. "conjugated" is for a
    holomorphic op, whose gradient is `conj(rule(conj(grad)))`. "as_is" is for rules that are right
    already, such as those that only move and add elements. A real operand gets the real part.

    The engine replays the ops of a rule, so a rule must have no other effect, and depend only on
    its arguments and on grad mode. Rules with `needs` or `node` may run a user's code, so they are
    never replayed.
    """

    def __init__(
        self,
        parameters: str | Sequence[str],
        joint: Rule | None = None,
        *,
        results: str = "result",
        aux: str = "",
        needs: Mapping[str, Sequence[str]] | None = None,
        on_complex: OnComplex = None,
        **rules: Rule,
    ) -> None:
        self.parameters = parameters.split() if isinstance(parameters, str) else list(parameters)
        self.joint, self.rules, self.needs = joint, rules, needs
        self.is_replayable, self.on_complex = needs is None, on_complex
        self.results = [*results.split(), *aux.split()]
        # How many results are differentiable, or None if all are.
        self.outputs = None if results[0] == "*" else len(results.split())
        # The position of the first operand for which a joint rule returns a gradient.
        self.first = len(self.parameters) - 1 if "*" in parameters else 0
        self._save_plans: dict[tuple[int, ...], SavePlan] = {}

    def with_target(self) -> Vjp:
        """The VJP of the op's in-place form, which takes the target as an extra first operand."""
        shifted = copy(self)
        shifted.parameters, shifted.first = ["_", *self.parameters], self.first + 1
        shifted._save_plans = {}
        return shifted

    def save_plan(self, op: str, requires_grad: tuple[int, ...]) -> SavePlan:
        """`requires_grad` has a flag for each operand. It raises if a flagged one has no rule."""
        plan = self._save_plans.get(requires_grad)
        if plan is None:
            if len(self._save_plans) >= _MAX_SAVE_PLANS:
                self._save_plans.clear()
            plan = self._new_save_plan(op, requires_grad[self.first :])
            self._save_plans[requires_grad] = plan
        return plan

    def _new_save_plan(self, op: str, flags: tuple[int, ...]) -> SavePlan:
        position = {name.lstrip("*"): k for k, name in enumerate(self.parameters)}
        named = zip(self.parameters[self.first :], flags, strict=False)
        active = [name for name, flag in named if flag or (name[0] == "*" and any(flags))]
        is_joint = self.joint is not None or self.needs is not None
        if not is_joint and not self.rules.keys() >= set(active):
            raise NotImplementedError(f"{op}: its gradient is not implemented")
        known = self.needs or {x: saved_names(self.joint or self.rules[x]) for x in active}
        needs = {name: known[name] for name in active}
        plan = SavePlan(self, [], [], [], [], [], [])
        if not is_joint:
            plan.operands.extend(position[name] for name in active)
            plan.rules.extend((self.rules[name], needs[name]) for name in active)
        elif active:
            plan.operands.extend(k if flag else None for k, flag in enumerate(flags, self.first))
        for need in dict.fromkeys(need for each in needs.values() for need in each):
            if need in position:
                plan.saved.append((need, position[need]))
            elif need in self.results:
                plan.results.append((need, self.results.index(need)))
            elif need in ("wanted", "node"):
                plan.extras.append(need)
            else:
                operand, _, part = need.rpartition("_")
                plan.sizes.append((need, position[operand], part))
        return plan


class SavePlan(NamedTuple):
    """What a call has to save, once it is known which operands require a gradient."""

    vjp: Vjp
    # For each edge of the node, the position of its operand. A joint rule has an edge for every
    # operand, with None here for those that require no gradient.
    operands: list[int | None]
    rules: list[tuple[Rule, Sequence[str]]]  # For each edge, its rule and what that needs.
    saved: list[tuple[str, int]]  # Operands and attributes, by position.
    sizes: list[tuple[str, int, str]]  # Operands of which only the shape or strides are saved.
    results: list[tuple[str, int]]
    extras: list[str]  # Which of `wanted` and `node` a joint rule takes.


def saved_names(rule: Rule) -> list[str]:
    return list(signature(rule).parameters)[1:]


def same(grad: Any) -> Any:
    """The identity rule, for an operand that is passed through to the result."""
    return grad


# For an op whose result is not differentiable, such as a comparison. It never requires a gradient.
NO_GRADIENT = Vjp("")
# For an op that has no rule, such as a kernel that only the bodies and rules of other ops call.
# It raises if it is called where a gradient would be needed.
NOT_IMPLEMENTED = Vjp("*operands")
