"""The `Vjp` of a user's op: the rules given as `gradients=`, and derived ones for the rest."""

from collections.abc import Mapping, Sequence
from inspect import signature
from typing import Any

from flowjit.core import arguments
from flowjit.core.errors import DefinitionError
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Rule, Vjp, saved_names
from flowjit.custom.autodiff import derived_gradients
from flowjit.custom.reductions import line_of
from flowjit.custom.terms import Output, Trace


def check_rules(
    op: str, rules: Mapping[str, Rule], operands: Sequence[str], constants: Sequence[str]
) -> None:
    known = [*operands, *constants, "result"]
    for name, rule in rules.items():
        arguments.function(op, f"the gradient of {name!r}", rule)
        if name not in operands:
            raise DefinitionError(
                f"{op}: there is a gradient for {name!r}, but the op's arguments are "
                f"{', '.join(operands)}{line_of(rule)}"
            )
        parameters = signature(rule).parameters
        needs = list(parameters)
        in_order = all(x.kind < x.VAR_POSITIONAL for x in parameters.values())
        if not needs or not in_order or needs[0] in known or not set(needs[1:]) <= set(known):
            raise DefinitionError(
                f"{op}: the gradient of `{name}` must take the result's gradient, and then any of "
                f"{', '.join(known)}; it takes ({', '.join(needs)}){line_of(rule)}"
            )


def user_vjp(
    trace: Trace, output: Output, rules: Mapping[str, Rule], constants: dict[str, Any]
) -> Vjp:
    # Operands are named by position, since the user's names could clash with those of `Vjp`.
    names = [x.name for x in trace.parameters]
    keys = {"result": "result"} | {name: str(k) for k, name in enumerate(names)}
    operands = [keys[name] for name in names]
    takes = {name: saved_names(rule) for name, rule in rules.items()}

    def by_rule(name: str, grad: Tensor, saved: dict[str, Any]) -> Tensor:
        given = (constants[x] if x in constants else saved[keys[x]] for x in takes[name])
        found = rules[name](grad, *given)
        if not isinstance(found, Tensor):
            raise DefinitionError(
                f"{trace.name}: the gradient of `{name}` must be "
                f"{arguments.mismatch('a Tensor', found)}{line_of(rules[name])}"
            )
        return found

    def gradients(grad: Tensor, wanted: list[bool], **saved: Any) -> list[Tensor | None]:
        found: dict[int, Tensor] = {}
        if rest := [k for k, name in enumerate(names) if wanted[k] and name not in rules]:
            for inner, line in trace.inlined_with_rules.items():
                raise trace.error(
                    f"a derived gradient would ignore the one that was supplied for {inner}; "
                    f"supply one for this op too, or call {inner} outside it, under "
                    "flowjit.compile",
                    line,
                )
            derived = derived_gradients(trace, output, grad, [saved[x] for x in operands], rest)
            found.update(zip(rest, derived, strict=True))
        return [
            by_rule(name, grad, saved) if wanted[k] and name in rules else found.get(k)
            for k, name in enumerate(names)
        ]

    needs = {
        keys[name]: ["wanted", *(keys[x] for x in takes.get(name, names) if x not in constants)]
        for name in names
    }
    return Vjp(operands, gradients, needs=needs)
