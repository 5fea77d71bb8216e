"""Stochastic gradient descent."""

from collections.abc import Iterable
from typing import Any

from flowjit.core.tensor import Tensor
from flowjit.optim.elementwise import ElementwiseOptimizer, State
from flowjit.optim.optimizer import Group


class SGD(ElementwiseOptimizer):
    """Stochastic gradient descent, with optional momentum.

    >>> weight = flow.tensor([4.0], requires_grad=True)
    >>> optimizer = flow.optim.SGD([weight], lr=0.25)
    >>> weight.square().sum().backward()
    >>> optimizer.step()
    >>> weight.tolist()
    [2.0]
    """

    _identifying_setting, _counts_steps = "dampening", False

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
