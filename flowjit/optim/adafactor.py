"""Adafactor, of Shazeer and Stern (2018)."""

from collections.abc import Iterable
from math import sqrt
from typing import Any

from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import F32
from flowjit.ops.creation import tensor
from flowjit.ops.dtypes import finfo
from flowjit.optim.optimizer import ComposedOptimizer, Group, require_not_negative


def _root_mean_square(x: Tensor) -> Tensor:
    return x.norm() / sqrt(x.numel())


class Adafactor(ComposedOptimizer):
    """Keeps the running mean of a matrix's squared gradient only for each row and each column."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "beta2_decay": beta2_decay, "eps": eps, "d": d, "foreach": foreach}
        super().__init__(params, settings | {"weight_decay": weight_decay, "maximize": maximize})

    def _check(self, group: Group) -> None:
        require_not_negative(self, group, "lr", "weight_decay")
        for name, is_valid, wanted in [
            ("beta2_decay", group["beta2_decay"] <= 0, "at most 0"),
            ("eps", all(x is None or x >= 0 for x in group["eps"]), "at least 0"),
            ("d", group["d"] >= 1, "at least 1"),
        ]:
            if not is_valid:
                raise ValueError(f"Adafactor: {name} must be {wanted}, not {group[name]}")

    def _update(self, x: Tensor, grad: Tensor, group: Group) -> None:
        state, squares, rate = self.state[x], grad.square(), float(group["lr"])
        seen = {"variance": squares}
        if x.dim() > 1:
            seen = {"row_var": squares.mean(-1, True), "col_var": squares.mean(-2, True)}
        steps = float(state.get("step", 0)) + 1
        for name, new in seen.items():
            if name not in state:
                state[name] = new.new_zeros(new.shape)
            state[name].lerp_(new, steps ** group["beta2_decay"])
        state["step"] = tensor(steps, dtype=F32)
        least, least_size = group["eps"]
        least, variance = finfo(x.dtype).eps if least is None else least, state.get("variance")
        if variance is None:
            rows = state["row_var"]
            variance = rows * state["col_var"] / rows.mean(-2, True).clamp(min=least)
        update = grad * variance.clamp(min=least**2).rsqrt()
        size = _root_mean_square(x).clamp(min=least_size) * min(rate, steps**-0.5)
        size = size / (_root_mean_square(update) / group["d"]).clamp(min=1)
        x.mul_(1 - rate * group["weight_decay"])
        x.add_(update * size, alpha=1 if group["maximize"] else -1)
