"""Finds the machine code of a unit: in this process, else in the cache, else by compiling it."""

import os
import threading
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from flowjit.lowering.numba.emit import emit
from flowjit.lowering.schedule import Unit
from flowjit.lowering.target import Target
from flowjit.runtime import keys, objects, settings, store
from flowjit.runtime.store import Entry

# Held while a plan is made, since neither Numba nor the loader may be entered twice.
lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

# Entries "compiled" and "loaded", "units" in use, and "launches" on GPUs.
counts: Counter[str] = Counter()
_by_unit: dict[Unit, int] = {}
_by_key: dict[str, int] = {}


class Need(NamedTuple):
    """Who wants a kernel: the op, and the arguments with which `precompile` would make it."""

    op: str
    precompile: str


class NotCompiledError(RuntimeError):
    """`FLOWJIT_NO_COMPILE` is set, and the cache lacks a kernel."""


def fetch(key: str, target: Target, need: Need, build: Callable[[], bytes]) -> Entry:
    """The entry for `key`, which `build` makes if the cache has no sound one."""
    if (entry := store.read(key)) is not None:
        counts["loaded"] += 1
        return entry
    if not settings.may_compile():
        forced = "" if target.name == "cpu" else f" --target {target.name}"
        raise NotCompiledError(
            f"{need.op}: FLOWJIT_NO_COMPILE is set, and {settings.cache_directory()} lacks "
            f"a kernel that this call needs. Run: flowjit precompile {need.precompile}{forced}"
        )
    entry = Entry(key, need.op, target.name, keys.toolchain(target.is_gpu), build())
    counts["compiled"] += 1
    store.write_or_warn(entry)
    return entry


def entry_for(unit: Unit, need: Need) -> Entry:
    alias = keys.alias(unit.describe(), unit.target)
    if (entry := store.read_alias(alias)) is not None:
        counts["loaded"] += 1
        return entry
    source = emit(unit.loops())
    key = keys.key(source, unit.target)
    build = partial(objects.compile_kernel, source, keys.symbol(key), unit.target)
    entry = fetch(key, unit.target, need, build)
    store.write_alias(alias, key)
    return entry


def address_of(unit: Unit, need: Need) -> int:
    if unit not in _by_unit:
        entry = entry_for(unit, need)
        if entry.key not in _by_key:
            objects.load(entry.code)
            _by_key[entry.key] = objects.address_of(keys.symbol(entry.key))
        _by_unit[unit] = _by_key[entry.key]
        counts["units"] += 1
    return _by_unit[unit]
