"""Resumes a run whose schedulers are built after the optimiser's state is loaded.

A scheduler's constructor takes an initial step, which would alter the loaded rates. Unless it is
given `last_epoch`, it cannot know that the run is resumed until its own state is loaded. So
`starting` keeps the optimiser's settings from before the initial step, and `resume` puts them back.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from flowjit.core.tensor import Tensor
from flowjit.optim.optimizer import Group, Optimizer


def rates_of(groups: Sequence[Group]) -> list[float]:
    return [float(group["lr"]) for group in groups]


def set_rate(group: Group, rate: float) -> None:
    if isinstance(group["lr"], Tensor):
        group["lr"].fill_(rate)
    else:
        group["lr"] = rate


def _settings(optimizer: Optimizer) -> list[Group]:
    return [group | {"lr": float(group["lr"])} for group in optimizer.param_groups]


@dataclass
class _InitialStep:
    """What building one or more schedulers in a row did to an optimiser's groups."""

    groups: list[Group]
    before: list[Group]
    after: list[Group]
    rates: list[float]  # The last known rates. If they differ now, the program set them.


_initial_steps: WeakKeyDictionary[Optimizer, _InitialStep] = WeakKeyDictionary()


def _undoable_step(optimizer: Optimizer) -> _InitialStep | None:
    """The last initial step, or None if the optimiser was loaded or its rates changed since."""
    start, groups = _initial_steps.get(optimizer), optimizer.param_groups
    if start is None or list(map(id, start.groups)) != list(map(id, groups)):
        return None
    return start if start.rates == rates_of(groups) else None


@contextmanager
def starting(optimizer: Optimizer) -> Iterator[None]:
    """Records what a scheduler's constructor does to the optimiser inside this block."""
    earlier = _undoable_step(optimizer)
    before = _settings(optimizer) if earlier is None else earlier.before
    yield
    after = _settings(optimizer)
    _initial_steps[optimizer] = _InitialStep(
        list(optimizer.param_groups), before, after, rates_of(after)
    )


def resume(optimizer: Optimizer, saved_rates: Sequence[float]) -> None:
    """Undoes the initial step, now that a scheduler has loaded a state with these rates."""
    start = _undoable_step(optimizer)
    if start is None or len(saved_rates) != len(start.groups):
        return
    if list(saved_rates) == rates_of(start.after):
        wanted = start.after
    elif all("initial_lr" in group for group in start.before):
        # The optimiser was loaded, and it has the effect of every scheduler, not only this one.
        wanted = start.before
    else:
        wanted = [{"lr": float(rate)} for rate in saved_rates]
    each = zip(start.groups, wanted, start.before, start.after, strict=True)
    for group, settings, before, after in each:
        set_rate(group, settings["lr"])
        # The program may have changed any setting that the initial step left alone.
        changed = [x for x in settings if x != "lr" and before.get(x) is not after[x]]
        group.update({name: settings[name] for name in changed})
    start.rates = rates_of(start.groups)
