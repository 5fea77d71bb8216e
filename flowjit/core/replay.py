"""Replays: a function's ops are logged once for each key, and native code then calls them.

The key holds grad mode, the layouts of the tensor arguments and the values of the others. So the
function must depend on nothing else, and have no effect but its result.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from flowjit.core import native
from flowjit.core.decorators import F
from flowjit.core.errors import OP_ERRORS, set_op_name
from flowjit.core.replay_log import Key, make_replay
from flowjit.core.tensor import Tensor
from flowjit.runtime import cpython
from flowjit.runtime.native import object_abi

_MAX_KEYS = 1024  # For each function.
# Logging costs as much as several calls, so a key must first show that it recurs: in a later
# training step, or in enough calls. That number grows with each log, since a program whose shapes
# keep changing may use each one just once in each of its layers.
FEWEST_CALLS, MOST_CALLS = 4, 32


class ReplayCache:
    """For each key of `function`, a function of the tensors alone, or None if there can be none.

    Native code calls `miss` for a key that has no entry, once it has had `patience` calls.
    """

    __slots__ = (*object_abi.CACHE_SLOTS, "valid_for", "turned_away")

    def __init__(self, function: Callable[..., Any], patience: int = FEWEST_CALLS) -> None:
        self.function, self.patience, self.turned_away = function, patience, 0
        self.valid_for: object = None  # The generation, with which each key starts.
        self.entries: dict[Key, native.Function | None] = {}

    def miss(self, key: Key, tensors: tuple[Tensor, ...], args: Any, kwargs: Any = None) -> Any:
        """Makes the call, and adds an entry. `tensors` are all those among its arguments."""
        if key[0] is not self.valid_for:  # Plans have been forgotten since.
            self.valid_for = key[0]
            self.entries.clear()
        if len(self.entries) >= _MAX_KEYS:
            # Not at once, or a program that cycles through more keys would log at every call.
            self.turned_away += 1
            if self.turned_away >= MOST_CALLS * _MAX_KEYS:
                self.entries.clear()
                self.turned_away = 0
            return self.function(*args, **(kwargs or {}))
        return self.add(key, tensors, args, kwargs or {})

    def add(self, key: Key, tensors: tuple[Tensor, ...], args: Any, kwargs: Any) -> Any:
        entry = self.entries[key] = make_replay(self.function, tensors, args, kwargs)
        if len(self.entries) % FEWEST_CALLS == 0:
            self.patience = min(self.patience + 1, MOST_CALLS)
        return entry(*tensors) if entry else self.function(*args, **kwargs)


cpython.check_slots(ReplayCache, object_abi.CACHE_SLOTS)


def replayed(function: F, op: str = "") -> F:
    """Replays the ops of `function`, which then skips its Python, argument checks included.

    The function may not catch its ops' errors, which get the name `op` if that is given. It stays
    in Python if it reads a tensor's values, draws random numbers, uses a tensor that is not an
    argument, or writes to an argument.
    """
    cache = ReplayCache(function)

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return native.call_cached(cache, args, kwargs)
        except OP_ERRORS as error:
            if op:
                set_op_name(error, op)
            raise

    return cast(F, wrapper)
