"""Resilient backpropagation."""

from collections.abc import Iterable, Sequence
from typing import Any

from flowjit.ops.nn.optimizer_updates import RPROP, Rule
from flowjit.optim.elementwise import ElementwiseOptimizer
from flowjit.optim.optimizer import Group


class Rprop(ElementwiseOptimizer):
    """Steps against the gradient's sign, by a size that grows while that sign stays the same."""

    _identifying_setting = "etas"

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        super().__init__(
            params, hints, lr=lr, etas=etas, step_sizes=step_sizes, maximize=maximize,
            capturable=False,
        )  # fmt: skip

    def _check(self, group: Group) -> None:
        super()._check(group)
        if not 0 < group["etas"][0] < 1 < group["etas"][1]:
            raise ValueError(f"Rprop: etas must be in (0, 1) and above 1, not {group['etas']}")

    def _initial(self, group: Group) -> dict[str, float]:
        return {"step_size": float(group["lr"])}

    def _rule(self, group: Group) -> tuple[Rule, Sequence[Any]]:
        return RPROP, (0, *group["etas"], *group["step_sizes"])
