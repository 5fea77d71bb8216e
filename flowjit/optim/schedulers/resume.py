"""Lets schedulers be built after their optimiser's state is loaded, as well as before.

Building a scheduler starts its schedule, which changes the optimiser's settings. Only when the
scheduler's own state is loaded does it turn out that the run was being resumed. So the settings
from before are kept until then.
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
class _Start:
    """What building one or more schedulers in a row did to an optimiser's groups."""

    groups: list[Group]
    before: list[Group]
    after: list[Group]
    rates: list[float]  # As this module last saw them. Any others were set by the program.


_starts: WeakKeyDictionary[Optimizer, _Start] = WeakKeyDictionary()


def _standing_start(optimizer: Optimizer) -> _Start | None:
    """None if the optimiser has been loaded, or its rates changed, since the start."""
    start, groups = _starts.get(optimizer), optimizer.param_groups
    if start is None or list(map(id, start.groups)) != list(map(id, groups)):
        return None
    return start if start.rates == rates_of(groups) else None


@contextmanager
def starting(optimizer: Optimizer) -> Iterator[None]:
    """Goes around whatever a scheduler's constructor does to the optimiser."""
    earlier = _standing_start(optimizer)
    before = _settings(optimizer) if earlier is None else earlier.before
    yield
    after = _settings(optimizer)
    _starts[optimizer] = _Start(list(optimizer.param_groups), before, after, rates_of(after))


def resume(optimizer: Optimizer, saved_rates: Sequence[float]) -> None:
    """Takes back the start of a schedule, now that a state with these rates has been loaded."""
    start = _standing_start(optimizer)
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
        # The program may have changed any setting that the start left alone.
        changed = [x for x in settings if x != "lr" and before.get(x) is not after[x]]
        group.update({name: settings[name] for name in changed})
    start.rates = rates_of(start.groups)
