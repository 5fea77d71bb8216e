"""The base of the optimisers whose step is one plan over all the parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, ClassVar

from flowjit.core import arguments, host
from flowjit.core.basic_ops import moved
from flowjit.core.errors import InvalidError
from flowjit.core.grad_mode import enable_grad
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import F32, F64
from flowjit.ops.creation import full_like, zeros_like
from flowjit.ops.nn.optimizer_updates import SCALARS, UPDATES, Rule, Run
from flowjit.ops.shape.complex_views import as_reals
from flowjit.optim.optimizer import Closure, Group, Optimizer, require_not_negative
from flowjit.runtime.array import READ_ONLY, Layout
from flowjit.runtime.interrupts import interrupts_deferred

State = dict[str, Any]
# In PyTorch these options choose an implementation. They change no result, so they are ignored.
_HINTS = {"foreach": None, "differentiable": False}
_NO_STATE: State = {}


def _can_count(step: Layout, place: str) -> bool:
    is_writable_scalar = not step.shape and not step.flags & READ_ONLY
    return is_writable_scalar and step.dtype in (F32, F64) and step.device == place


class ElementwiseOptimizer(Optimizer):
    _identifying_setting: ClassVar[str]  # Only this optimiser's state dicts have that key.
    _not_negative: ClassVar[tuple[str, ...]] = "lr", "momentum", "weight_decay", "eps", "alpha"

    def __init__(self, params: Iterable[Any], hints: Group, **settings: Any) -> None:
        if unknown := hints.keys() - {*_HINTS, *settings}:
            raise TypeError(f"{type(self).__name__}: the keyword {min(unknown)!r} is not supported")
        super().__init__(params, settings | _HINTS | hints)

    def _check(self, group: Group) -> None:
        op = type(self).__name__
        require_not_negative(self, group, *self._not_negative)
        for name in ("differentiable", "capturable"):
            if group.get(name):
                raise NotImplementedError(f"{op}: {name}=True is not supported")

    def load_state_dict(self, state_dict: State) -> None:
        groups = state_dict.get("param_groups", ())  # A hook may be about to supply them.
        if any(self._identifying_setting not in group for group in groups):
            raise ValueError(
                f"load_state_dict: state_dict is not from {type(self).__name__}: its groups have "
                f"no {self._identifying_setting!r}"
            )
        super().load_state_dict(state_dict)

    def _rule(self, group: Group) -> tuple[Rule, Sequence[Any]]:
        """The update for the group's options, and the numbers that it takes."""
        raise NotImplementedError

    def _for_first_step(self, group: Group) -> Group:
        """The settings with which a parameter that has no state yet is updated."""
        return group

    def _initial(self, group: Group) -> dict[str, float]:
        """The pieces of state that do not start at zero."""
        return {}

    def _operands(
        self, groups: Iterable[Group], state_of: Callable[[Tensor], Any]
    ) -> tuple[tuple[Run, ...], list[Tensor], list[float]]:
        """The attributes, tensors and floats of `UPDATES`. None stands for any missing state."""
        runs: list[Run] = []
        tensors: list[Any] = []
        numbers: list[float] = []
        for group in groups:
            (rule, settings), before = self._rule(group), len(tensors)
            names = rule.state
            for parameter in group["params"]:
                if (grad := parameter._grad) is not None:
                    tensors.append(parameter)
                    tensors.append(grad)
                    state = state_of(parameter) or _NO_STATE
                    for name in names:
                        tensors.append(state.get(name))
            if len(tensors) > before:
                runs.append((rule, len(tensors)))
                numbers += -1.0 if group["maximize"] else 1.0, *map(float, settings)
        return tuple(runs), tensors, numbers

    def _fitted(self, name: str, value: Any, parameter: Tensor, initial: float = 0.0) -> Tensor:
        """A gradient or a piece of state, as the update takes it. It may be absent or loaded."""
        op, place = type(self).__name__, parameter._layout.device
        if name in SCALARS:
            if isinstance(value, Tensor) and _can_count(value._layout, place):
                return value
            steps = initial if value is None else float(value)
            return moved(op, host.from_float(op, steps, F32 if steps < 2**24 else F64), place)
        if value is None:
            each: Any = complex(initial, initial) if parameter.is_complex() else initial
            return full_like(parameter, each) if initial else zeros_like(parameter)
        given = arguments.tensor(op, name, value)
        if given.shape != parameter.shape:
            raise InvalidError(
                f"{op}: a parameter has shape {list(parameter.shape)}, but its {name} has shape "
                f"{list(given.shape)}"
            )
        fits = given.dtype is parameter.dtype and given._layout.device == place
        return given if fits else given.detach().to(place, parameter.dtype)

    def _step_with_new_state(self) -> None:
        """Allocates all the state first, so that running out of memory changes nothing."""
        states: dict[Tensor, State] = {}
        groups: list[Group] = []

        def prepare(parameter: Tensor, names: Sequence[str], initial: Group) -> bool:
            """Returns whether the parameter had no state. A group may list one twice."""
            old = states.get(parameter) or self.state.get(parameter, {})
            if names:
                states[parameter] = {
                    x: self._fitted(x, old.get(x), parameter, initial.get(x, 0.0)) for x in names
                }
            return all(old.get(name) is None for name in names)

        for group in self.param_groups:
            names, initial = self._rule(group)[0].state, self._initial(group)
            active = [
                (prepare(x, names, initial), x) for x in group["params"] if x._grad is not None
            ]
            for is_new, alike in groupby(active, lambda pair: pair[0]):
                settings = self._for_first_step(group) if is_new else group
                groups.append(settings | {"params": [x for _, x in alike]})
        runs, tensors, numbers = self._operands(groups, states.get)
        for (_, start), (rule, stop) in zip([(None, 0), *runs], runs, strict=False):
            for k in range(start, stop, 2 + len(rule.state)):
                tensors[k + 1] = self._fitted("gradient", tensors[k + 1], tensors[k])
        # As in PyTorch, the two parts of a complex number are updated as two parameters.
        tensors = as_reals(tensors)
        # A signal handler that saves or exits must find the parameters and the state in step.
        with interrupts_deferred():
            UPDATES.run(type(self).__name__, runs, *tensors, *numbers)
            for parameter, state in states.items():
                self.state.setdefault(parameter, {}).update(state)

    def step(self, closure: Closure | None = None) -> Any:
        """Updates each parameter that has a gradient. Returns the loss from `closure`."""
        loss = None if closure is None else enable_grad()(closure)()
        runs, tensors, numbers = self._operands(self.param_groups, self.state.get)
        # A list is known only if all its tensors are there, with layouts that suit each other.
        if tensors and UPDATES.run_if_known(runs, *tensors, *numbers) is NotImplemented:
            self._step_with_new_state()
        return loss
