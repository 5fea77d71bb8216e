"""Adadelta."""

from collections.abc import Iterable, Sequence
from typing import Any

from flowjit.ops.nn.optimizer_updates import ADADELTA, Rule
from flowjit.optim.elementwise import ElementwiseOptimizer
from flowjit.optim.optimizer import Group


class Adadelta(ElementwiseOptimizer):
    """Scales the gradient by the root mean square of earlier steps over that of the gradients."""

    _identifying_setting = "rho"

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        super().__init__(
            params, hints, lr=lr, rho=rho, eps=eps, weight_decay=weight_decay, maximize=maximize,
            capturable=False,
        )  # fmt: skip

    def _check(self, group: Group) -> None:
        super()._check(group)
        if not 0 <= group["rho"] <= 1:
            raise ValueError(f"Adadelta: rho must be from 0 to 1, not {group['rho']}")

    def _rule(self, group: Group) -> tuple[Rule, Sequence[Any]]:
        rho = group["rho"]
        return ADADELTA, (group["weight_decay"], group["lr"], rho, 1 - rho, group["eps"])
