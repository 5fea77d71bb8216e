"""Adam for embeddings, which leaves alone the rows that a step did not look up."""

from collections.abc import Iterable
from typing import Any

from flowjit.core.tensor import Tensor
from flowjit.ops.creation import zeros_like
from flowjit.optim.optimizer import ComposedOptimizer, Group, require_not_negative


class SparseAdam(ComposedOptimizer):
    """Updates the rows whose gradient is not all zero, and their moments. Gradients are dense."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "maximize": maximize})

    def _check(self, group: Group) -> None:
        require_not_negative(self, group, "lr", "eps")
        if len(betas := group["betas"]) != 2 or not all(0 <= x < 1 for x in betas):
            raise ValueError(f"SparseAdam: betas must be two numbers in [0, 1), not {betas}")

    def _update(self, x: Tensor, grad: Tensor, group: Group) -> None:
        state, (first, second) = self.state[x], group["betas"]
        if not state:
            state.update(step=0, exp_avg=zeros_like(x), exp_avg_sq=zeros_like(x))
        state["step"] += 1
        used = grad != 0
        used = used.any(tuple(range(1, x.ndim)), keepdim=True) if x.ndim > 1 else used
        grad = -grad if group["maximize"] else grad
        mean, square = state["exp_avg"], state["exp_avg_sq"]
        mean.copy_(mean.lerp(grad, 1 - first).where(used, mean))
        square.copy_(square.lerp(grad * grad, 1 - second).where(used, square))
        step = state["step"]
        rate = float(group["lr"]) * (1 - second**step) ** 0.5 / (1 - first**step)
        x.sub_((mean / (square.sqrt() + group["eps"])).where(used, 0), alpha=rate)
