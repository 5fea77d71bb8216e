"""Learning rate schedulers, as in `torch.optim.lr_scheduler`."""

from __future__ import annotations

import copy
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from inspect import isroutine
from itertools import pairwise
from typing import Any, SupportsFloat

from flowjit._pickling import publish as _publish
from flowjit.core import arguments
from flowjit.core.rollback import Journaled
from flowjit.optim.optimizer import Optimizer
from flowjit.optim.resume import rates_of, resume, set_rate, starting

__all__ = [
    "ChainedScheduler", "ConstantLR", "CosineAnnealingLR", "CosineAnnealingWarmRestarts",
    "ExponentialLR", "LRScheduler", "LambdaLR", "LinearLR", "MultiStepLR", "MultiplicativeLR",
    "OneCycleLR", "PolynomialLR", "ReduceLROnPlateau", "SequentialLR", "StepLR",
]  # fmt: skip

Functions = Callable[[int], float] | Sequence[Callable[[int], float]]
PerGroup = float | Sequence[float]
_PHASE_KEYS = "end_step", "start_lr", "start_momentum", "end_lr", "end_momentum"


class LRScheduler(Journaled):
    """A subclass defines `get_lr`, which returns each group's learning rate at `last_epoch`."""

    _get_lr_called_within_step = True  # Schedulers written for PyTorch warn unless this holds.

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for group in optimizer.param_groups:
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(
                    f"{type(self).__name__}: last_epoch is {last_epoch}, but the optimiser has no "
                    "initial_lr; load its state first"
                )
        with starting(optimizer):
            groups = optimizer.param_groups
            self.base_lrs = [group.setdefault("initial_lr", float(group["lr"])) for group in groups]
            self.last_epoch = last_epoch
            self._start()

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise arguments.wrong_type(type(self).__name__, "optimizer", "an Optimizer", optimizer)
        self.optimizer = optimizer
        self._last_lr = self._rates()

    def _start(self) -> None:
        self._step_count = 0
        self.step()

    def _require(self, holds: bool, wanted: str, **given: Any) -> None:
        if not holds:
            listed = " and ".join(f"{name} is {value!r}" for name, value in given.items())
            raise ValueError(f"{type(self).__name__}: needs {wanted}, but {listed}")

    def _for_each_group(self, name: str, given: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        return arguments.one_for_each(f"{type(self).__name__}: {name}", given, count, "groups")

    def _rates(self) -> list[float]:
        return rates_of(self.optimizer.param_groups)

    def _set(self, rates: Sequence[float]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            set_rate(group, rate)
        self._last_lr = list(rates)

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr")

    def get_last_lr(self) -> list[float]:
        return self._last_lr

    def step(self, epoch: None = None) -> None:
        self._require(epoch is None, "step() without an epoch", epoch=epoch)
        self._step_count += 1
        self.last_epoch += 1
        self._set(self.get_lr())

    def state_dict(self) -> dict[str, Any]:
        return copy.deepcopy({name: x for name, x in vars(self).items() if name not in self._LINKS})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        kept = {name: x for name, x in state_dict.items() if name not in self._LINKS}
        vars(self).update(copy.deepcopy(kept))
        resume(self.optimizer, self._last_lr)

    # A state dict leaves these attributes out, since a program that resumes builds them again.
    _LINKS = ("optimizer", "_schedulers", "lr_lambdas")


class _Chainable(LRScheduler):
    """Computes each rate from the optimiser's current one, so that schedulers can be chained."""

    def _factor(self, epoch: int) -> float:
        """The rate at `epoch`, divided by the rate of the epoch before."""
        raise NotImplementedError

    def _advance(self, rates: list[float], epoch: int) -> list[float]:
        """The rates at `epoch`, from those of the epoch before."""
        return [rate * self._factor(epoch) for rate in rates]

    def get_lr(self) -> list[float]:
        rates = self._rates()
        advanced = self._advance(rates, self.last_epoch)
        if self._step_count > 1 or not self.last_epoch:
            return advanced
        # The constructor was given `last_epoch`. The loaded rates are already those of this epoch,
        # unless they were saved before the scheduler's step.
        earlier = reduce(self._advance, range(self.last_epoch), self.base_lrs)
        each = zip(rates, earlier, advanced, strict=True)
        return [new if math.isclose(rate, old) else rate for rate, old, new in each]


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


class _Combined(LRScheduler):
    def _combine(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        names = [type(x).__name__ for x in schedulers]
        self._require(bool(names), "a scheduler", schedulers=names)
        self._attach(optimizer or schedulers[0].optimizer)
        fitting = all(
            x.optimizer is self.optimizer and hasattr(x, "_step_count") for x in schedulers
        )
        self._require(fitting, "schedulers of one optimiser that take no metric", schedulers=names)
        self._schedulers, self._step_count = list(schedulers), 0

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [x.state_dict() for x in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for scheduler, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict(state_dict)


class ChainedScheduler(_Combined):
    """Steps each of the schedulers, at every step."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        self._combine(optimizer, schedulers)

    def _start(self) -> None:
        for scheduler in self._schedulers:
            scheduler.last_epoch = -1
            scheduler._start()
        self._last_lr = self._rates()

    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._rates()


class SequentialLR(_Combined):
    """At each milestone the next scheduler starts, from the initial rates."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        self._combine(optimizer, schedulers)
        between = len(milestones) == len(schedulers) - 1
        self._require(between, "a milestone between each two schedulers", milestones=milestones)
        self._milestones, self.last_epoch = list(milestones), -1
        with starting(self.optimizer):
            for _ in range(last_epoch + 2):
                self.step()

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        current = self._schedulers[bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in (0, *self._milestones):
            self._set([group["initial_lr"] for group in self.optimizer.param_groups])
            current.last_epoch = -1
            current._start()
        else:
            current.step()
        self._last_lr = self._rates()


_LRScheduler = LRScheduler  # Most programs that define their own still use this name.

_publish(__name__)
