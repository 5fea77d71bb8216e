"""Seeding, as in `torch.random`. One generator serves every device."""

from collections.abc import Iterator
from contextlib import contextmanager

from flowjit._pickling import publish as _publish
from flowjit.core.generator import get_rng_state, initial_seed, manual_seed, seed, set_rng_state

__all__ = ["fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


@contextmanager
def fork_rng(
    devices: object = None, enabled: bool = True, device_type: str = "cuda"
) -> Iterator[None]:
    """After the block, the generator is as it was before."""
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)


_publish(__name__)
