"""The schedulers that follow a cosine or a cycle."""

from __future__ import annotations

import math
from collections.abc import Callable
from inspect import isroutine
from itertools import pairwise
from typing import Any

from flowjit.optim.optimizer import Optimizer
from flowjit.optim.resume import starting
from flowjit.optim.scheduler import LRScheduler, PerGroup, _Chainable

_PHASE_KEYS = "end_step", "start_lr", "start_momentum", "end_lr", "end_momentum"


def _cosine_decay(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


class CosineAnnealingLR(_Chainable):
    """Falls to `eta_min` in `T_max` epochs. It starts from the current rates, so can be chained."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self._require(T_max > 0, "a positive T_max", T_max=T_max)
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _advance(self, rates: list[float], epoch: int) -> list[float]:
        if not epoch:
            return rates
        least = self.eta_min
        before, now = (_cosine_decay((epoch - k) / self.T_max) for k in (1, 0))
        if (epoch - 1 - self.T_max) % (2 * self.T_max) == 0:  # It rises from `eta_min`.
            pairs = zip(rates, self.base_lrs, strict=True)
            return [rate + (base - least) * now for rate, base in pairs]
        return [least + (rate - least) * now / before for rate in rates]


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


def _set_momentum(group: dict[str, Any], use_beta1: bool, momentum: float) -> None:
    if use_beta1:
        group["betas"] = momentum, group["betas"][1]
    else:
        group["momentum"] = momentum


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
            _set_momentum(group, self.use_beta1, between(group, "momentum"))
        return [between(group, "lr") for group in self.optimizer.param_groups]


class CyclicLR(LRScheduler):
    """Rises from `base_lr` to `max_lr` and back, in cycles. The momentum does the opposite."""

    _LINKS = (*LRScheduler._LINKS, "_scale_fn_custom")

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        known = scale_fn is not None or mode in ("triangular", "triangular2", "exp_range")
        self._require(known, "'triangular', 'triangular2' or 'exp_range'", mode=mode)
        self._require(step_size_up > 0, "a positive step_size_up", step_size_up=step_size_up)
        possible = not cycle_momentum or not {"momentum", "betas"}.isdisjoint(optimizer.defaults)
        self._require(possible, "an optimiser with momentum", cycle_momentum=cycle_momentum)
        down = step_size_up if step_size_down is None else step_size_down
        self.total_size = float(step_size_up + down)
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self._scale_fn_custom = mode, gamma, scale_fn
        built_in = "iterations" if mode == "exp_range" else "cycle"
        self.scale_mode = built_in if scale_fn is None else scale_mode
        self.cycle_momentum, self.use_beta1 = cycle_momentum, "betas" in optimizer.defaults
        self.max_lrs = self._for_each_group("max_lr", max_lr)
        self.base_momentums = self._for_each_group("base_momentum", base_momentum)
        self.max_momentums = self._for_each_group("max_momentum", max_momentum)
        lowest = self._for_each_group("base_lr", base_lr)
        with starting(optimizer):
            for k, group in enumerate(optimizer.param_groups if last_epoch == -1 else ()):
                group.setdefault("initial_lr", lowest[k])
                if cycle_momentum:
                    group["base_momentum"] = self.base_momentums[k]
                    group["max_momentum"] = self.max_momentums[k]
            self.base_lrs, self.last_epoch = lowest, last_epoch
            self._start()

    def scale_fn(self, x: float) -> float:
        """The height of a cycle, as a share of the full one."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        if self.mode == "exp_range":
            return float(self.gamma**x)
        return 1.0 if self.mode == "triangular" else float(0.5 ** (x - 1))

    def get_lr(self) -> list[float]:
        done, steps = divmod(self.last_epoch, self.total_size)
        phase, peak = steps / self.total_size, self.step_ratio
        share = phase / peak if phase <= peak else (1 - phase) / (1 - peak)
        share *= self.scale_fn(int(done) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        for k, group in enumerate(self.optimizer.param_groups if self.cycle_momentum else ()):
            high, low = self.max_momentums[k], self.base_momentums[k]
            _set_momentum(group, self.use_beta1, high - (high - low) * share)
        pairs = zip(self.base_lrs, self.max_lrs, strict=True)
        return [low + (high - low) * share for low, high in pairs]

    def state_dict(self) -> dict[str, Any]:
        """Saves the attributes of a callable object, but nothing for a plain function."""
        function = self._scale_fn_custom
        state = None if function is None or isroutine(function) else dict(vars(function))
        return super().state_dict() | {"_scale_fn_custom": state}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state := state_dict.get("_scale_fn_custom"):
            vars(self._scale_fn_custom).update(state)
        super().load_state_dict(state_dict)
