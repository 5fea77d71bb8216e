"""`LRScheduler`, the base class, and the schedulers that combine others."""

from __future__ import annotations

import copy
import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import reduce
from typing import Any

from flowjit.core import arguments
from flowjit.core.rollback import Journaled
from flowjit.optim.optimizer import Optimizer
from flowjit.optim.resume import rates_of, resume, set_rate, starting

PerGroup = float | Sequence[float]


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
    _LINKS: tuple[str, ...] = ("optimizer", "_schedulers", "lr_lambdas")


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
