"""Adam and its variants."""

from collections.abc import Iterable, Sequence
from typing import Any

from flowjit.ops.nn.optimizer_updates import ADAM, ADAMAX, NADAM, RADAM, Rule
from flowjit.optim.elementwise import ElementwiseOptimizer, State
from flowjit.optim.optimizer import Group


class _WithBetas(ElementwiseOptimizer):
    _identifying_setting = "betas"

    def _check(self, group: Group) -> None:
        super()._check(group)
        if len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"]):
            raise ValueError(
                f"{type(self).__name__}: betas must be two values in [0, 1), not {group['betas']}"
            )


def _settings(group: Group) -> tuple[Any, ...]:
    rate, decay = float(group["lr"]), float(group["weight_decay"])
    beta1, beta2 = map(float, group["betas"])
    decays = (0, 1 - rate * decay) if group.get("decoupled_weight_decay") else (decay, 1)
    return *decays, 1 - beta1, beta2, 1 - beta2, group["eps"], rate, beta1, beta2


class Adam(_WithBetas):
    """Divides the running mean of the gradient by the root of the running mean of its square."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        **hints: Any,
    ) -> None:
        super().__init__(
            params, hints, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad,
            maximize=maximize, decoupled_weight_decay=decoupled_weight_decay, capturable=False,
            fused=None,
        )  # fmt: skip

    def _rule(self, group: Group) -> tuple[Rule, Sequence[Any]]:
        return ADAM[bool(group["amsgrad"])], _settings(group)


class AdamW(Adam):
    """Adam with decoupled weight decay, which does not enter the running means."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        given = params, lr, betas, eps, weight_decay, amsgrad
        super().__init__(*given, decoupled_weight_decay=True, **options)

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # The state may be Adam's.
            group["decoupled_weight_decay"] = True


class NAdam(_WithBetas):
    """Adam with Nesterov's momentum."""

    _identifying_setting = "momentum_decay"
    _not_negative = "lr", "eps", "weight_decay", "momentum_decay"

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        super().__init__(
            params, hints, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay,
            momentum_decay=momentum_decay, decoupled_weight_decay=decoupled_weight_decay,
            maximize=maximize, capturable=False,
        )  # fmt: skip

    def _initial(self, group: Group) -> dict[str, float]:
        return {"mu_product": 1.0}

    def _rule(self, group: Group) -> tuple[Rule, Sequence[Any]]:
        return NADAM, (*_settings(group), group["momentum_decay"])


class RAdam(_WithBetas):
    """Adam that starts as SGD with momentum, until its estimate of the variance is reliable."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        super().__init__(
            params, hints, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay,
            decoupled_weight_decay=decoupled_weight_decay, maximize=maximize, capturable=False,
        )  # fmt: skip

    def _rule(self, group: Group) -> tuple[Rule, Sequence[Any]]:
        return RADAM, _settings(group)


class Adamax(_WithBetas):
    """Adam with a decaying maximum of the gradient in place of its root mean square."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        super().__init__(
            params, hints, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay,
            maximize=maximize, capturable=False,
        )  # fmt: skip

    def _rule(self, group: Group) -> tuple[Rule, Sequence[Any]]:
        beta1, beta2 = map(float, group["betas"])
        return ADAMAX, (group["weight_decay"], 1 - beta1, beta2, group["eps"], group["lr"], beta1)
