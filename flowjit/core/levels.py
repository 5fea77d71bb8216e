"""The levels of `vmap`. Each running call has one, which names a hidden dimension of its tensors.

A level's number is part of a layout, and so of the keys of plans. So numbers are used again, but
only once no autograd graph can lead to a tensor of the earlier call.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Literal
from weakref import WeakValueDictionary

Randomness = Literal["error", "same", "different"]


class Level:
    """The autograd nodes at the call's boundary keep it alive."""

    def __init__(self, number: int, size: int, randomness: Randomness) -> None:
        self.number, self.size, self.randomness = number, size, randomness
        self.is_open = True


class _Running(threading.local):
    levels: tuple[Level, ...] = ()


running = _Running()
alive: WeakValueDictionary[int, Level] = WeakValueDictionary()


@contextmanager
def new_level(size: int, randomness: Randomness) -> Iterator[Level]:
    candidates = (Level(number, size, randomness) for number in count())
    level = next(x for x in candidates if alive.setdefault(x.number, x) is x)
    outer = running.levels
    try:
        running.levels = (*outer, level)
        yield level
    finally:
        running.levels, level.is_open = outer, False


def any_closed() -> bool:
    """Whether a backward pass could enter a call that has returned."""
    return any(not x.is_open for x in alive.values())


class UnbatchedWriteError(RuntimeError):
    """A tensor that is the same for all examples cannot take a value for each."""
