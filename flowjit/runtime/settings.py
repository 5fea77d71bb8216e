"""Settings from environment variables. None of them changes what an op computes."""

import os
from ctypes import c_char_p
from functools import cache
from pathlib import Path

from flowjit.lowering.target import CPU_NAMES, Target, find_target, missing_features
from flowjit.runtime import cpython
from flowjit.runtime.native.abi import MAX_THREADS
from flowjit.runtime.system import usable_cores

_getenv = cpython.c_function("getenv", c_char_p, c_char_p)

_threads: int | None = None  # From `set_num_threads`.
_processes_on_cores = 1


@cache
def _absolute_path(folder: str) -> Path:
    """Cached, so that a relative path does not move when the working directory changes."""
    return Path(folder).expanduser().absolute()


def cache_directory() -> Path:
    if chosen := os.environ.get("FLOWJIT_CACHE_DIR"):
        return _absolute_path(chosen)
    import platformdirs  # Imported late, since start-up time counts.

    return platformdirs.user_cache_path("flowjit")


def cache_limit() -> int:
    """In bytes."""
    text = os.environ.get("FLOWJIT_CACHE_LIMIT_MB", "").strip() or "1000"
    if not text.isdecimal() or not 0 < len(text.lstrip("0")) < 10:
        raise ValueError(f"FLOWJIT_CACHE_LIMIT_MB must be from 1 to 999999999, not {text!r}")
    return int(text) * 10**6


def may_compile() -> bool:
    # Each op asks at each new shape under a trace, and `os.environ` is slow to find nothing.
    setting = _getenv(b"FLOWJIT_NO_COMPILE")
    return not setting or setting.lower() in (b"0", b"false", b"no", b"off")


@cache
def cpu_target() -> Target:
    name = os.environ.get("FLOWJIT_CPU_TARGET") or "cpu"
    if name not in CPU_NAMES:
        raise ValueError(f"FLOWJIT_CPU_TARGET must be one of {', '.join(CPU_NAMES)}, not {name!r}")
    target = find_target(name)
    if lacks := ", ".join(missing_features(target)):
        raise RuntimeError(f"FLOWJIT_CPU_TARGET is {name}, but this processor lacks {lacks}")
    return target


def is_target_forced() -> bool:
    return bool(os.environ.get("FLOWJIT_CPU_TARGET"))


@cache
def _threads_from_environment() -> int | None:
    if text := os.environ.get("FLOWJIT_NUM_THREADS", "").strip():
        if not text.isdecimal() or int(text) < 1:
            raise ValueError(f"FLOWJIT_NUM_THREADS must be a positive integer, not {text!r}")
        return int(text)
    # OpenMP's variable may have a count for each nesting level. A bad value is ignored.
    first = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(first) if first.isdecimal() and int(first) > 0 else None


def threads() -> int:
    wanted = (
        _threads or _threads_from_environment() or max(_cores_at_start() // _processes_on_cores, 1)
    )
    return min(wanted, MAX_THREADS)


_cores_at_start = cache(usable_cores)


def share_cores(processes: int) -> None:
    """Splits the cores among this many processes, unless the number of threads has been set."""
    global _processes_on_cores
    _processes_on_cores = processes


def set_threads(count: int) -> None:
    global _threads
    _threads = count
