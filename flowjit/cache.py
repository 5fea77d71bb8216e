"""`flow.cache`: the kernel cache's folder and statistics."""

from pathlib import Path
from typing import NamedTuple

from flowjit.runtime import native_library, settings
from flowjit.runtime.cache import lookup
from flowjit.runtime.native import abi

__all__ = ["Stats", "directory", "stats"]


class Stats(NamedTuple):
    """Counts since this process began. The runtime's own native code counts as one kernel."""

    compiled: int  # Kernels that the cache lacked.
    loaded: int  # Kernels read from the cache.
    reused: int  # Launches of a kernel that the process had launched before.


def stats() -> Stats:
    """How many kernels this process has compiled, loaded from the cache, and reused."""
    launches = native_library.loaded.state[abi.LAUNCHES] if native_library.loaded else 0
    reused = max(0, launches - lookup.counts["variants"])
    return Stats(lookup.counts["compiled"], lookup.counts["loaded"], reused)


def directory() -> Path:
    """The folder that holds the cache: `FLOWJIT_CACHE_DIR`, or else the user's cache folder."""
    return settings.cache_directory()
