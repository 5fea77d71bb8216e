"""Pauses Python's garbage collector, for any number of threads at once."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

_lock = RLock()
os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]
_pauses, _was_enabled = 0, False


@contextmanager
def collector_paused() -> Iterator[bool]:
    """Yields whether the program has the collector enabled. Call it under `interrupts_deferred`."""
    global _pauses, _was_enabled
    with _lock:
        _was_enabled = _was_enabled if _pauses else gc.isenabled()
        _pauses += 1
        gc.disable()
    try:
        yield _was_enabled
    finally:
        with _lock:
            _pauses -= 1
            if _was_enabled and not _pauses:
                gc.enable()
