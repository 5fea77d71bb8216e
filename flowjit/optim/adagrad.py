"""Adagrad."""

from collections.abc import Iterable, Sequence
from typing import Any

from flowjit.ops.nn.optimizer_updates import ADAGRAD, Rule
from flowjit.optim.elementwise import ElementwiseOptimizer
from flowjit.optim.optimizer import Group


class Adagrad(ElementwiseOptimizer):
    """Divides the gradient by the root of the sum of all its squares so far."""

    _identifying_setting = "lr_decay"
    _not_negative = "lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps"

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        super().__init__(
            params, hints, lr=lr, lr_decay=lr_decay, weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value, eps=eps, maximize=maximize,
            fused=None,
        )  # fmt: skip
        # PyTorch's has its state from the start, and so in the state dict before any step.
        for group in self.param_groups:
            initial = {"step": 0.0} | self._initial(group)
            for x in group["params"]:
                self.state[x] = {
                    name: self._fitted(name, None, x, v) for name, v in initial.items()
                }

    def _initial(self, group: Group) -> dict[str, float]:
        return {"sum": group["initial_accumulator_value"]}

    def _rule(self, group: Group) -> tuple[Rule, Sequence[Any]]:
        return ADAGRAD, (group["weight_decay"], group["eps"], group["lr"], group["lr_decay"])
