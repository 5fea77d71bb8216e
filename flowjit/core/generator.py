"""`Generator` and seeding. A generator's state is its seed and a count of the numbers drawn."""

from __future__ import annotations

import os
import random
import struct
from math import prod
from threading import RLock
from typing import Any

import numpy as np

from flowjit.core import arguments, rollback
from flowjit.core import device as devices
from flowjit.core.batching import with_levels
from flowjit.core.errors import InvalidError
from flowjit.core.host import array_of, from_data
from flowjit.core.levels import running
from flowjit.core.modes import active_modes, current_mode, refuse_replay
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import U8
from flowjit.ir.sizes import example

# The saved state: a tag that ends in the format's version, then the seed and the count.
_STATE, _TAG = struct.Struct("<8sQQ"), b"philox\0\1"
_lock = RLock()  # Reentrant, since a signal handler may take it while its thread holds it.
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


class Generator:
    """A stream of random numbers. It gives the same numbers on every device."""

    def __init__(self, device: devices.DeviceLike = "cpu") -> None:
        self.device = devices.device("cpu" if device is None else device)
        self._seed = self._drawn = 0
        rollback.mark_new(self)

    def manual_seed(self, seed: Any) -> Generator:
        """Restarts the generator from `seed`."""
        number = arguments.integer("manual_seed", "seed", seed)
        if not -(2**63) <= number < 2**64:
            raise InvalidError(f"manual_seed: seed {arguments.describe(number)} is over 64 bits")
        rollback.remember(self)
        with _lock:
            self._seed, self._drawn = number % 2**64, 0
        return self

    def seed(self) -> int:
        """Restarts the generator from a seed that the operating system picks, and returns that."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        """The state as a tensor of bytes, which `set_state` restores."""
        with _lock:
            state = _STATE.pack(_TAG, self._seed, self._drawn)
        return from_data("get_state", np.frombuffer(state, np.uint8))

    def set_state(self, new_state: Tensor) -> Generator:
        state = arguments.tensor("set_state", "new_state", new_state)
        has_size = state.dtype is U8 and state.shape == (_STATE.size,)
        data = array_of(state).tobytes() if has_size else b""
        if not data.startswith(_TAG):
            raise InvalidError(
                f"set_state: {arguments.describe(state)} is not from flowjit's get_state"
            )
        rollback.remember(self)
        with _lock:
            _, self._seed, self._drawn = _STATE.unpack(data)
        return self


default_generator = Generator()
default_generator.seed()


def draw(generator: object, count: int) -> tuple[int, Any]:
    """Reserves `count` numbers. Returns the seed and the position of the first, as int64.

    Where the examples of `vmap` get different numbers, the position is a batched tensor.
    """
    if not running.levels or not (sizes := different_levels()):
        return _reserve(generator, count)
    shape = tuple(sizes.values())
    seed, first = _reserve(generator, count * prod(shape))
    positions = from_data("vmap", np.arange(prod(shape)).reshape(shape) * count + first)
    return seed, with_levels(positions, tuple(sizes))


def different_levels() -> dict[int, int]:
    """The size of each running level of `vmap` whose examples get different random numbers."""
    if any(x.randomness == "error" for x in running.levels):
        raise RuntimeError(
            "vmap: the function draws random numbers; pass randomness='different' or 'same'"
        )
    return dict(sorted((x.number, x.size) for x in running.levels if x.randomness == "different"))


def _reserve(generator: object, count: int) -> tuple[int, int]:
    source = default_generator if generator is None else generator
    if not isinstance(source, Generator):
        raise TypeError(f"generator must be a flowjit.Generator, not {arguments.describe(source)}")
    refuse_replay()  # It would repeat the numbers.
    if rollback.journals:
        rollback.remember(source)
    with _lock:
        first, source._drawn = source._drawn, (source._drawn + example(count)) % 2**64
        drawn = signed(source._seed), signed(first)
    if active_modes and (mode := current_mode()):
        mode.drew(source, count, drawn)
    return drawn


def chooser(generator: object = None) -> random.Random:
    """A `random.Random` for choices made in Python, such as a crop. It consumes one draw."""
    return random.Random(struct.pack("<qq", *_reserve(generator, 1)))


def manual_seed(seed: Any) -> Generator:
    """Restarts the default generator from `seed`, and returns that generator.

    >>> first, second = (flow.rand(3, generator=flow.manual_seed(7)) for _ in range(2))
    >>> flow.equal(first, second)
    True
    """
    return default_generator.manual_seed(seed)


seed, initial_seed = default_generator.seed, default_generator.initial_seed
get_rng_state, set_rng_state = default_generator.get_state, default_generator.set_state
