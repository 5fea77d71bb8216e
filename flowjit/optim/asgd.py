"""Averaged stochastic gradient descent."""

from collections.abc import Iterable, Sequence
from typing import Any

from flowjit.ops.nn.optimizer_updates import AVERAGED_SGD, Rule
from flowjit.optim.elementwise import ElementwiseOptimizer
from flowjit.optim.optimizer import Group


class ASGD(ElementwiseOptimizer):
    """SGD at a decaying rate. The state `ax` is the mean of each parameter from step `t0` on."""

    _identifying_setting = "lambd"
    _not_negative = "lr", "weight_decay"

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        super().__init__(
            params, hints, lr=lr, lambd=lambd, alpha=alpha, t0=t0, weight_decay=weight_decay,
            maximize=maximize, capturable=False,
        )  # fmt: skip

    def _initial(self, group: Group) -> dict[str, float]:
        return {"eta": float(group["lr"]), "mu": 1.0}

    def _rule(self, group: Group) -> tuple[Rule, Sequence[Any]]:
        return AVERAGED_SGD, [group[x] for x in ("weight_decay", "lr", "lambd", "alpha", "t0")]
