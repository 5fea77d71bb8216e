"""SGD, Adam and RMSprop. The ops of an update are fused, so each parameter takes one kernel."""

from __future__ import annotations

import math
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
# PyTorch's choices of an implementation. They do not change results, and here there is only one.
_HINTS = {"foreach": None, "differentiable": False}


class _Elementwise(Optimizer):
    _own_setting: ClassVar[str]  # It tells this kind's saved state from that of the others.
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
        if any(self._own_setting not in group for group in state_dict["param_groups"]):
            raise ValueError(
                f"load_state_dict: state_dict is not from {type(self).__name__}: its groups have "
                f"no {self._own_setting!r}"
            )
        super().load_state_dict(state_dict)

    def _buffers(self, group: Group) -> Iterable[str]:
        """The names of the tensors that it keeps for each parameter."""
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
        """It takes all the memory that the update needs, before anything has changed.

        `latest` has the states that this step has made, since a group may list a parameter twice.
        """
        before = latest.get(id(parameter)) or self.state.get(parameter, {})
        state = latest[id(parameter)] = {**before}
        if self._counts_steps:
            # A new tensor each time, since reading one that an op had changed would end the fusion.
            step = float(state.get("step", 0)) + 1
            state["step"] = host.from_float("step", step, F32 if step <= 2**24 else F64)
        for name in self._buffers(group):
            if state.get(name) is None:
                state[name] = zeros_like(parameter)
        return state

    def step(self, closure: Closure | None = None) -> Any:
        """Updates each parameter that has a gradient. Returns what `closure` does."""
        loss = None if closure is None else enable_grad()(closure)()
        # A handler that saves, or exits, finds every parameter at the same step.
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


class SGD(_Elementwise):
    """Gradient descent, with momentum if asked for.

    >>> weight = flow.tensor([4.0], requires_grad=True)
    >>> optimizer = flow.optim.SGD([weight], lr=0.25)
    >>> weight.square().sum().backward()
    >>> optimizer.step()
    >>> weight.tolist()
    [2.0]
    """

    _own_setting, _counts_steps = "dampening", False

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        super().__init__(
            params, hints, lr=lr, momentum=momentum, dampening=dampening,
            weight_decay=weight_decay, nesterov=nesterov, maximize=maximize, fused=None,
        )  # fmt: skip

    def _check(self, group: Group) -> None:
        super()._check(group)
        if group["nesterov"] and (group["dampening"] or not group["momentum"]):
            raise ValueError(
                "SGD: nesterov needs a momentum and no dampening, but they are "
                f"{group['momentum']} and {group['dampening']}"
            )

    def _buffers(self, group: Group) -> Iterable[str]:
        return ["momentum_buffer"] if group["momentum"] else []

    def _update(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        if momentum := group["momentum"]:
            velocity = state["momentum_buffer"]
            if self.state.get(parameter, {}).get("momentum_buffer") is None:
                velocity.copy_(grad)
            else:
                velocity.mul_(momentum).add_(grad, alpha=1 - group["dampening"])
            grad = grad.add(velocity, alpha=momentum) if group["nesterov"] else velocity
        parameter.add_(grad, alpha=-float(group["lr"]))


class Adam(_Elementwise):
    """Steps by the running mean of the gradient, over the root of that of its square."""

    _own_setting = "betas"

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        **hints: Any,
    ) -> None:
        super().__init__(
            params, hints, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad,
            maximize=maximize, decoupled_weight_decay=decoupled_weight_decay, capturable=False,
            fused=None,
        )  # fmt: skip

    def _check(self, group: Group) -> None:
        super()._check(group)
        if len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"]):
            raise ValueError(
                f"{type(self).__name__}: betas must be two from 0 up to 1, not {group['betas']}"
            )

    def _buffers(self, group: Group) -> Iterable[str]:
        return ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * bool(group["amsgrad"])]

    def _update(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        step, (first, second) = float(state["step"]), map(float, group["betas"])
        mean, square = state["exp_avg"].lerp_(grad, 1 - first), state["exp_avg_sq"]
        square.mul_(second).addcmul_(grad, grad, value=1 - second)
        if group["amsgrad"]:
            greatest = state["max_exp_avg_sq"]
            square = greatest.copy_(greatest.maximum(square))
        size = square.sqrt() / math.sqrt(1 - second**step) + group["eps"]
        parameter.addcdiv_(mean, size, value=-float(group["lr"]) / (1 - first**step))


class AdamW(Adam):
    """Adam, with a weight decay that does not pass through the running means."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        given = params, lr, betas, eps, weight_decay, amsgrad
        super().__init__(*given, decoupled_weight_decay=True, **options)

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # The state may be Adam's.
            group["decoupled_weight_decay"] = True


class RMSprop(_Elementwise):
    """Steps by the gradient, over the root of the running mean of its square."""

    _own_setting = "alpha"

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        super().__init__(
            params, hints, lr=lr, alpha=alpha, eps=eps, weight_decay=weight_decay,
            momentum=momentum, centered=centered, maximize=maximize, capturable=False,
        )  # fmt: skip

    def _buffers(self, group: Group) -> Iterable[str]:
        optional = {"grad_avg": group["centered"], "momentum_buffer": group["momentum"]}
        return ["square_avg", *(name for name, is_wanted in optional.items() if is_wanted)]

    def _update(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        alpha, rate = group["alpha"], float(group["lr"])
        square = state["square_avg"]
        square.mul_(alpha).addcmul_(grad, grad, value=1 - alpha)
        if group["centered"]:
            mean = state["grad_avg"].lerp_(grad, 1 - alpha)
            square = square.addcmul(mean, mean, value=-1)
        size = square.sqrt() + group["eps"]
        if group["momentum"]:
            velocity = state["momentum_buffer"]
            parameter.add_(velocity.mul_(group["momentum"]).addcdiv_(grad, size), alpha=-rate)
        else:
            parameter.addcdiv_(grad, size, value=-rate)
