"""The schedulers that scale the learning rate by a factor."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from inspect import isroutine
from typing import Any, SupportsFloat

from flowjit.optim.optimizer import Optimizer
from flowjit.optim.scheduler import LRScheduler, PerGroup, _Chainable

Functions = Callable[[int], float] | Sequence[Callable[[int], float]]


class StepLR(_Chainable):
    """Multiplies by `gamma` every `step_size` epochs.

    >>> optimizer = flow.optim.SGD([flow.ones(1, requires_grad=True)], lr=1.0)
    >>> scheduler = flow.optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)
    >>> for epoch in range(4):
    ...     optimizer.step()
    ...     scheduler.step()
    >>> scheduler.get_last_lr()
    [0.25]
    """

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self._require(step_size > 0, "a positive step_size", step_size=step_size)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma if epoch and epoch % self.step_size == 0 else 1


class MultiStepLR(_Chainable):
    """Multiplies by `gamma` at each milestone."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** self.milestones[epoch]


class ExponentialLR(_Chainable):
    """Multiplies by `gamma` at every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma if epoch else 1


class ConstantLR(_Chainable):
    """Scales the rates by `factor` for the first `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < factor <= 1, "a factor above 0 and at most 1", factor=factor)
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor if not epoch else 1 / self.factor if epoch == self.total_iters else 1


class LinearLR(_Chainable):
    """Scales the rates by a factor that goes linearly from `start_factor` to `end_factor`."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < start_factor <= 1, "a factor above 0, up to 1", start_factor=start_factor)
        self._require(0 <= end_factor <= 1, "a factor from 0 to 1", end_factor=end_factor)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        if not 0 < epoch <= self.total_iters:
            return 1 if epoch else self.start_factor
        rise = (self.end_factor - self.start_factor) / self.total_iters
        return 1 + rise / (self.start_factor + (epoch - 1) * rise)


class PolynomialLR(_Chainable):
    """Scales the rates by `(1 - epoch / total_iters) ** power`, down to zero."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        left = self.total_iters - epoch
        return (left / (left + 1)) ** self.power if epoch and left >= 0 else 1


class _ByFunction(LRScheduler):
    def __init__(self, optimizer: Optimizer, lr_lambda: Functions, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._for_each_group("lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def _times(self, rates: list[float], epoch: int) -> list[float]:
        return [rate * f(epoch) for rate, f in zip(rates, self.lr_lambdas, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        """Saves the attributes of a callable object, but nothing for a plain function."""
        states = [None if isroutine(f) else dict(vars(f)) for f in self.lr_lambdas]
        return super().state_dict() | {"lr_lambdas": states}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for function, state in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True):
            if state:
                vars(function).update(state)
        super().load_state_dict(state_dict)


class LambdaLR(_ByFunction):
    """The initial rates, times a function of the epoch."""

    def get_lr(self) -> list[float]:
        return self._times(self.base_lrs, self.last_epoch)


class MultiplicativeLR(_ByFunction, _Chainable):
    """Multiplies by a function of the epoch, at every epoch."""

    def _advance(self, rates: list[float], epoch: int) -> list[float]:
        return self._times(rates, epoch) if epoch else rates


class ReduceLROnPlateau(LRScheduler):
    """Multiplies by `factor` after more than `patience` epochs without a new best."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: PerGroup = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        self._require(factor < 1, "a factor below 1", factor=factor)
        self._require(mode in ("min", "max"), "'min' or 'max'", mode=mode)
        known = threshold_mode in ("rel", "abs")
        self._require(known, "'rel' or 'abs'", threshold_mode=threshold_mode)
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode, self.eps = threshold, threshold_mode, eps
        self.min_lrs = self._for_each_group("min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, Sequence) else min_lr
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    def _is_better(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        target = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return value < target if self.mode == "min" else value > target

    def step(self, metrics: SupportsFloat) -> None:  # type: ignore[override]
        value, rates = float(metrics), self._rates()
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._is_better(value):
            self.best, self.num_bad_epochs = value, 0
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            given = self.min_lrs if self.default_min_lr is None else self.default_min_lr
            for k, least in enumerate(self._for_each_group("min_lr", given)):
                lowered = max(rates[k] * self.factor, least)
                rates[k] = lowered if rates[k] - lowered > self.eps else rates[k]
        self._set(rates)
