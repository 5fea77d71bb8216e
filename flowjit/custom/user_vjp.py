"""The gradients that a user supplies with an op."""

from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from typing import Any

from flowjit.core import arguments
from flowjit.core.errors import DefinitionError
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Rule
from flowjit.custom.autodiff import Derived
from flowjit.custom.reductions import line_of
from flowjit.custom.terms import Output, Trace


def check_rules(
    op: str, rules: Mapping[str, Rule], operands: Sequence[str], constants: Sequence[str]
) -> None:
    known = [*operands, *constants, "result"]
    for name, rule in rules.items():
        if not callable(rule):
            raise arguments.wrong_type(op, f"the gradient of {name!r}", "a function", rule)
        if name not in operands:
            raise DefinitionError(
                f"{op}: there is a gradient for {name!r}, but the op's arguments are "
                f"{', '.join(operands)}{line_of(rule)}"
            )
        parameters = signature(rule).parameters
        needs, in_order = (
            list(parameters),
            all(x.kind < x.VAR_POSITIONAL for x in parameters.values()),
        )
        if not needs or not in_order or needs[0] in known or not set(needs[1:]) <= set(known):
            raise DefinitionError(
                f"{op}: the gradient of `{name}` must take the result's gradient, and then any of "
                f"{', '.join(known)}; it takes ({', '.join(needs)}){line_of(rule)}"
            )


class Supplied(Derived):
    """The gradients of operands that have no rule are derived."""

    def __init__(
        self, trace: Trace, output: Output, rules: Mapping[str, Rule], constants: dict[str, Any]
    ) -> None:
        super().__init__(trace, output)
        self.constants = constants
        self.keys = {"result": "result"} | {x.name: str(k) for k, x in enumerate(trace.parameters)}
        self.given: dict[str, tuple[str, Callable[..., Any], list[str]]] = {}
        for name, rule in rules.items():
            wanted = list(signature(rule).parameters)[1:]
            self.given[self.keys[name]] = name, rule, wanted
            self.needs[self.keys[name]] = [self.keys[x] for x in wanted if x not in constants]

    def _by_rule(self, key: str, grad: Tensor, kept: dict[str, Any]) -> Tensor:
        name, rule, wanted = self.given[key]
        found = rule(
            grad,
            *(self.constants[x] if x in self.constants else kept[self.keys[x]] for x in wanted),
        )
        if not isinstance(found, Tensor):
            raise DefinitionError(
                f"{self.trace.name}: the gradient of `{name}` must be "
                f"{arguments.mismatch('a Tensor', found)}{line_of(rule)}"
            )
        return found

    def gradients(self, names: list[str], grad: Tensor, kept: dict[str, Any]) -> list[Tensor]:
        rest = [name for name in names if name not in self.given]
        for inner, line in self.trace.lost_rules.items() if rest else ():
            raise self.trace.mistake(
                f"a derived gradient would ignore the one that was supplied for {inner}; supply "
                f"one for this op too, or call {inner} outside it, under flowjit.compile",
                line,
            )
        derived = iter(super().gradients(rest, grad, kept) if rest else ())
        return [self._by_rule(x, grad, kept) if x in self.given else next(derived) for x in names]
