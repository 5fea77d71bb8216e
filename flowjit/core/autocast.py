"""The state of `autocast`, which each thread has for itself. `flowjit.amp` applies it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from flowjit.core import function_modes
from flowjit.ir.dtypes import DType

# For each type of device on which it is enabled, the lower precision. It is never changed in place.
Regions = dict[str, DType]


class _State(threading.local):
    regions: Regions = {}  # noqa: RUF012


state = _State()


@contextmanager
def restored(regions: Regions) -> Iterator[None]:
    """Inside the block, autocast is as it was when `state.regions` had this value.

    That holds also in a backward pass, where ops otherwise do not see it.
    """
    before = state.regions, function_modes.state.is_inside_op
    try:
        state.regions, function_modes.state.is_inside_op = regions, False
        yield
    finally:
        state.regions, function_modes.state.is_inside_op = before
