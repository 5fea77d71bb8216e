"""The base of SGD, Adam and RMSprop. It fuses the update of each parameter into one kernel."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, ClassVar

from flowjit.compiler.compile import traced
from flowjit.core import host
from flowjit.core.grad_mode import enable_grad, no_grad
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import F32, F64
from flowjit.ops.creation import zeros_like
from flowjit.optim.optimizer import Closure, Group, Optimizer
from flowjit.runtime.interrupts import interrupts_deferred

State = dict[str, Any]
# In PyTorch these options choose an implementation. They change no result, so they are ignored.
_HINTS = {"foreach": None, "differentiable": False}


class ElementwiseOptimizer(Optimizer):
    _identifying_setting: ClassVar[str]  # Only this optimiser's state dicts have that key.
    _counts_steps: ClassVar[bool] = True

    def __init__(self, params: Iterable[Any], hints: Group, **settings: Any) -> None:
        if unknown := hints.keys() - {*_HINTS, *settings}:
            raise TypeError(f"{type(self).__name__}: the keyword {min(unknown)!r} is not supported")
        super().__init__(params, settings | _HINTS | hints)

    def _check(self, group: Group) -> None:
        op = type(self).__name__
        for name in ("lr", "momentum", "weight_decay", "eps", "alpha"):
            if not group.get(name, 0) >= 0:
                raise ValueError(f"{op}: {name} must not be negative, but is {group[name]}")
        for name in ("differentiable", "capturable"):
            if group.get(name):
                raise NotImplementedError(f"{op}: {name}=True is not supported")

    def load_state_dict(self, state_dict: State) -> None:
        if any(self._identifying_setting not in group for group in state_dict["param_groups"]):
            raise ValueError(
                f"load_state_dict: state_dict is not from {type(self).__name__}: its groups have "
                f"no {self._identifying_setting!r}"
            )
        super().load_state_dict(state_dict)

    def _buffers(self, group: Group) -> Iterable[str]:
        """The names of the state tensors of each parameter."""
        raise NotImplementedError

    def _update(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        raise NotImplementedError

    @traced
    def _fused_update(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        # Each parameter has a trace of its own, so those of one shape share a plan.
        grad = -grad if group["maximize"] else grad
        if decay := group["weight_decay"]:
            if group.get("decoupled_weight_decay"):
                parameter.mul_(1 - float(group["lr"]) * decay)
            else:
                grad = grad.add(parameter, alpha=decay)
        self._update(parameter, grad, state, group)
        if state:
            self.state.setdefault(parameter, {}).update(state)

    def _next_state(self, parameter: Tensor, group: Group, latest: dict[int, State]) -> State:
        """Allocates all the state for the update, so that running out of memory changes nothing.

        `latest` has the states that this step has made, since a group may list a parameter twice.
        """
        before = latest.get(id(parameter)) or self.state.get(parameter, {})
        state = latest[id(parameter)] = {**before}
        if self._counts_steps:
            # A new tensor each time: reading one that an op has written would flush the trace.
            step = float(state.get("step", 0)) + 1
            state["step"] = host.from_float("step", step, F32 if step <= 2**24 else F64)
        for name in self._buffers(group):
            if state.get(name) is None:
                state[name] = zeros_like(parameter)
        return state

    def step(self, closure: Closure | None = None) -> Any:
        """Updates each parameter that has a gradient. Returns the loss from `closure`."""
        loss = None if closure is None else enable_grad()(closure)()
        # A signal handler that saves or exits must find every parameter at the same step.
        with interrupts_deferred(), no_grad():
            latest: dict[int, State] = {}
            updates = [
                (parameter, parameter._grad, self._next_state(parameter, group, latest), group)
                for group in self.param_groups
                for parameter in group["params"]
                if parameter._grad is not None
            ]
            for update in updates:
                self._fused_update(*update)
        return loss
