"""Stochastic gradient descent."""

from collections.abc import Iterable, Sequence
from typing import Any

from flowjit.ops.nn.optimizer_updates import PLAIN_SGD, SGD_WITH_MOMENTUM, Rule
from flowjit.optim.elementwise import ElementwiseOptimizer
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

    _identifying_setting = "dampening"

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

    def _rule(self, group: Group) -> tuple[Rule, Sequence[Any]]:
        settings = group["weight_decay"], group["lr"]
        if not group["momentum"]:
            return PLAIN_SGD, settings
        more = group["momentum"], 1 - float(group["dampening"]), bool(group["nesterov"])
        return SGD_WITH_MOMENTUM, settings + more

    def _for_first_step(self, group: Group) -> Group:
        """The momentum starts as the whole gradient."""
        return group | {"dampening": 0}
