"""`ReduceLROnPlateau`, which lowers the learning rate when a metric stops improving."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import SupportsFloat

from flowjit.optim.optimizer import Optimizer
from flowjit.optim.schedulers.base import LRScheduler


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
        min_lr: float | Sequence[float] = 0,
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
        self.best = inf if mode == "min" else -inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    def _is_better(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return value < bar if self.mode == "min" else value > bar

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
