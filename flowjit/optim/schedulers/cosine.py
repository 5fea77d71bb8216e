"""Cosine annealing, with and without warm restarts, and the one-cycle schedule."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from flowjit.optim.optimizer import Optimizer
from flowjit.optim.schedulers.base import LRScheduler
from flowjit.optim.schedulers.resume import starting

PerGroup = float | Sequence[float]
_PHASE_KEYS = "end_step", "start_lr", "start_momentum", "end_lr", "end_momentum"


def _cosine_decay(progress: float) -> float:
    """Half a cosine, from 1 to 0."""
    return (1 + math.cos(math.pi * progress)) / 2


class CosineAnnealingLR(LRScheduler):
    """Falls to `eta_min` in `T_max` epochs. It starts from the current rates, so can be chained."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self._require(T_max > 0, "a positive T_max", T_max=T_max)
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self._step_count == 1:
            return self._rates()
        least = self.eta_min
        before, now = (_cosine_decay((self.last_epoch - k) / self.T_max) for k in (1, 0))
        if (self.last_epoch - 1 - self.T_max) % (2 * self.T_max) == 0:  # It rises from `eta_min`.
            pairs = zip(self._rates(), self.base_lrs, strict=True)
            return [rate + (base - least) * now for rate, base in pairs]
        return [least + (rate - least) * now / before for rate in self._rates()]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Falls towards `eta_min` in `T_0` epochs. Each restart lasts `T_mult` times as long."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        whole = all(isinstance(x, int) and x > 0 for x in (T_0, T_mult))
        self._require(whole, "positive integers", T_0=T_0, T_mult=T_mult)
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self.T_i, self.T_cur = T_0, 0.0
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        share = _cosine_decay(self.T_cur / self.T_i)
        return [self.eta_min + (base - self.eta_min) * share for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Goes on to the next epoch, or to `epoch`, which may have a fraction."""
        epoch = self.last_epoch + 1 if epoch is None else epoch
        self._require(0 <= epoch < math.inf, "an epoch from 0 on", epoch=epoch)
        self.T_i, self.T_cur = self.T_0, epoch % self.T_0 if self.T_mult == 1 else epoch
        while self.T_cur >= self.T_i:
            self.T_i, self.T_cur = self.T_i * self.T_mult, self.T_cur - self.T_i
        self.last_epoch = math.floor(epoch)
        self._set(self.get_lr())


class OneCycleLR(LRScheduler):
    """Rises to `max_lr` and falls far below the start. The momentum does the opposite."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        total = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        self._require(total > 0, "total_steps, or epochs and steps_per_epoch", total_steps=total)
        self._require(0 <= pct_start <= 1, "a share from 0 to 1", pct_start=pct_start)
        known = anneal_strategy in ("cos", "linear")
        self._require(known, "'cos' or 'linear'", anneal_strategy=anneal_strategy)
        possible = not cycle_momentum or not {"momentum", "betas"}.isdisjoint(optimizer.defaults)
        self._require(possible, "an optimiser with momentum", cycle_momentum=cycle_momentum)
        self.total_steps, self.cycle_momentum = total, cycle_momentum
        self._anneal_func_type, self.use_beta1 = anneal_strategy, "betas" in optimizer.defaults
        # Each turning point is a step, with the group's keys for the rate and the momentum there.
        turns = [
            (0.0, "initial_lr", "max_momentum"),
            (pct_start * total - 1, "max_lr", "base_momentum"),
            *[(2 * pct_start * total - 2, "initial_lr", "max_momentum")] * three_phase,
            (total - 1.0, "min_lr", "max_momentum"),
        ]
        self._schedule_phases: list[dict[str, Any]] = [
            dict(zip(_PHASE_KEYS, (end, *earlier, *later), strict=True))
            for (_, *earlier), (end, *later) in pairwise(turns)
        ]
        given = {"max_lr": max_lr, "base_momentum": base_momentum, "max_momentum": max_momentum}
        with starting(optimizer):
            for k, group in enumerate(optimizer.param_groups if last_epoch == -1 else ()):
                for name in given if cycle_momentum else ["max_lr"]:
                    group[name] = self._for_each_group(name, given[name])[k]
                group["initial_lr"] = group["max_lr"] / div_factor
                group["min_lr"] = group["initial_lr"] / final_div_factor
            super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, start = self.last_epoch, 0.0
        self._require(step <= self.total_steps, f"at most {self.total_steps} steps", step=step)
        for phase in self._schedule_phases:
            end = phase["end_step"]
            if step <= end or phase is self._schedule_phases[-1]:
                break
            start = end
        progress = (step - start) / (end - start) if end != start else 1
        share = _cosine_decay(progress) if self._anneal_func_type == "cos" else 1 - progress

        def between(group: dict[str, float], name: str) -> float:
            first, last = (group[phase[f"{side}_{name}"]] for side in ("start", "end"))
            return last + (first - last) * share

        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            if self.use_beta1:
                group["betas"] = between(group, "momentum"), group["betas"][1]
            else:
                group["momentum"] = between(group, "momentum")
        return [between(group, "lr") for group in self.optimizer.param_groups]
