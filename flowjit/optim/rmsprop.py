"""RMSprop."""

from collections.abc import Iterable, Sequence
from typing import Any

from flowjit.ops.nn.optimizer_updates import RMSPROP, Rule
from flowjit.optim.elementwise import ElementwiseOptimizer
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

    def _rule(self, group: Group) -> tuple[Rule, Sequence[Any]]:
        alpha, momentum = float(group["alpha"]), [group["momentum"]] * bool(group["momentum"])
        settings = group["weight_decay"], group["lr"], alpha, 1 - alpha, group["eps"], *momentum
        return RMSPROP[bool(group["centered"]), bool(momentum)], settings
