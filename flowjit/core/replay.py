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
from flowjit.runtime.native import object_abi

_MAX_KEYS = 1024  # For each function.
# Logging costs as much as several calls, so a key must first show that it recurs: in a later
# training step, or in enough calls. That number grows with the keys that the function has had,
# since a program whose shapes keep changing may use each one once in each of its layers.
_FEWEST_CALLS, _MOST_CALLS, _KEYS_PER_CALL = 4, 32, 8
_REFUSED = -1, -1

_step = 0


def count_step() -> None:
    """Call this for each backward pass."""
    global _step
    _step += 1


class Cache:
    """What native code reads: `function`, and for each key a function of the tensors alone."""

    __slots__ = object_abi.CACHE_SLOTS

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.entries: dict[Key, native.Function] = {}

    def miss(self, key: Key, tensors: tuple[Tensor, ...], args: Any, kwargs: Any = None) -> Any:
        """Makes a call whose key has no entry. `tensors` are all those among its arguments."""
        raise NotImplementedError

    def add(self, key: Key, entry: native.Function) -> None:
        if len(self.entries) >= _MAX_KEYS:
            self.entries.clear()
        self.entries[key] = entry


class ReplayCache(Cache):
    __slots__ = ("_keys", "_seen")

    def __init__(self, function: Callable[..., Any], is_patient: bool = False) -> None:
        """One that `is_patient` asks for the most calls within a step from the start."""
        super().__init__(function)
        self._seen: dict[Key, tuple[int, int]] = {}  # The step of its first call, and its calls.
        self._keys = _MOST_CALLS * _KEYS_PER_CALL * is_patient

    def miss(self, key: Key, tensors: tuple[Tensor, ...], args: Any, kwargs: Any = None) -> Any:
        seen = self._seen.get(key)
        if seen is None:
            if len(self._seen) >= _MAX_KEYS:
                self._seen.clear()
            self._seen[key], self._keys = (_step, 1), self._keys + 1
        elif seen is not _REFUSED:
            step, calls = seen
            self._seen[key] = step, calls + 1
            enough = min(_FEWEST_CALLS + self._keys // _KEYS_PER_CALL, _MOST_CALLS)
            if step != _step or calls + 1 >= enough:
                if entry := make_replay(self.function, tensors, args, kwargs or {}):
                    self.add(key, entry)
                    return entry(*tensors)
                self._seen[key] = _REFUSED
        return self.function(*args, **kwargs) if kwargs else self.function(*args)


def replayed(function: F, op: str = "") -> F:
    """Replays the ops of `function`, which then skips its Python, argument checks included.

    The function may not draw random numbers, or catch its ops' errors. Those get the name `op`, if
    it is given. It stays in Python if it reads a tensor's values, uses a tensor that is not an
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
