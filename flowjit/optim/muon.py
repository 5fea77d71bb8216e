"""Muon, of Jordan et al. (2024)."""

from collections.abc import Iterable
from typing import Any

from flowjit.core.tensor import Tensor
from flowjit.ops.creation import zeros_like
from flowjit.optim.optimizer import ComposedOptimizer, Group, require_not_negative


def _orthogonalized(matrix: Tensor, group: Group) -> Tensor:
    """A Newton-Schulz iteration in bfloat16, which brings the singular values close to 1."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if is_tall else matrix).bfloat16()
    x = x / x.norm().clamp(min=group["eps"])
    linear, cubic, quintic = group["ns_coefficients"]
    for _ in range(group["ns_steps"]):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x.T if is_tall else x


class Muon(ComposedOptimizer):
    """SGD with momentum whose step is made nearly orthogonal. It takes only matrices."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        settings = {
            "lr": lr, "weight_decay": weight_decay, "momentum": momentum, "nesterov": nesterov,
            "ns_coefficients": ns_coefficients, "eps": eps, "ns_steps": ns_steps,
            "adjust_lr_fn": adjust_lr_fn,
        }  # fmt: skip
        super().__init__(params, settings)

    def _check(self, group: Group) -> None:
        require_not_negative(self, group, "lr", "weight_decay", "momentum")
        if (name := group["adjust_lr_fn"]) not in (None, "original", "match_rms_adamw"):
            raise ValueError(f"Muon: adjust_lr_fn is {name!r}, not 'original' or 'match_rms_adamw'")
        for x in group["params"]:
            if x.dim() != 2:
                raise ValueError(f"Muon: a parameter must be a matrix, not shape {list(x.shape)}")

    def _update(self, x: Tensor, grad: Tensor, group: Group) -> None:
        state, rate, (rows, columns) = self.state[x], float(group["lr"]), x.shape
        if "momentum_buffer" not in state:
            state["momentum_buffer"] = zeros_like(grad)
        mean = state["momentum_buffer"].lerp_(grad, 1 - group["momentum"])
        direction = grad.lerp(mean, group["momentum"]) if group["nesterov"] else mean
        like_adamw = group["adjust_lr_fn"] == "match_rms_adamw"
        scale = 0.2 * max(rows, columns) ** 0.5 if like_adamw else max(1, rows / columns) ** 0.5
        update = _orthogonalized(direction, group)
        x.mul_(1 - rate * group["weight_decay"]).add_(update, alpha=-rate * scale)
