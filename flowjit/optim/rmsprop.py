"""RMSprop."""

from collections.abc import Iterable
from typing import Any

from flowjit.core.tensor import Tensor
from flowjit.optim.elementwise import ElementwiseOptimizer, State
from flowjit.optim.optimizer import Group


class RMSprop(ElementwiseOptimizer):
    """Divides the gradient by the root of the running mean of its square."""

    _identifying_setting = "alpha"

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
        denom = square.sqrt() + group["eps"]
        if group["momentum"]:
            velocity = state["momentum_buffer"]
            parameter.add_(velocity.mul_(group["momentum"]).addcdiv_(grad, denom), alpha=-rate)
        else:
            parameter.addcdiv_(grad, denom, value=-rate)
