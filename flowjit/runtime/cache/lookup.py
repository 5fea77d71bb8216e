"""Finds a kernel variant's machine code: in this process, else on disk, else by compiling it."""

import logging  # noqa: F401  (Numba takes logging's lock, so our fork hook must run first.)
import os
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from typing import Literal, NamedTuple, TypeVar

from flowjit.lowering.numba.emit import emit
from flowjit.lowering.schedule import KernelVariant
from flowjit.lowering.target import Target, find_target, missing_features
from flowjit.runtime import object_code, settings
from flowjit.runtime.cache import eviction, keys, store, workers
from flowjit.runtime.cache.store import Entry
from flowjit.runtime.interrupts import interruptible, interrupts_deferred

T = TypeVar("T")

_importlib = import_module("importlib._bootstrap")  # No public function lists the modules' locks.

# Measuring the cache takes about as long as compiling a kernel, at 3,000 entries.
_WRITES_BETWEEN_TRIMS = 128

# Held while a plan is made, since the loader is not re-entrant.
lock = threading.RLock()
_release_after_fork: list[Callable[[], object]] = []


def _imports_under_way() -> set[str]:
    """Those of flowjit's modules. Many are imported at their first use, on whichever thread."""
    return {name for name in list(_importlib._module_locks) if name.startswith("flowjit.")}


@interrupts_deferred()
def _before_fork() -> None:
    """A child could never get a lock that another thread held: ours, Numba's or a module's.

    So this takes the first two, at a moment when no other thread is importing a part of flowjit.
    """
    awaited: set[str] = set()
    while True:
        lock.acquire()
        workers.join()
        if numba := workers.numba_lock():
            numba.acquire()
            _release_after_fork.append(numba.release)
        if not (names := _imports_under_way() - awaited):
            return
        _after_fork()  # An import may need those locks.
        awaited |= names
        for name in names:
            _importlib._lock_unlock_module(name)


def _after_fork() -> None:
    while _release_after_fork:
        _release_after_fork.pop()()
    lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)

# Counts "compiled", "loaded" and "unstored" entries, and "variants" in use.
counts: Counter[str] = Counter()
_by_variant: dict[KernelVariant, int] = {}
_by_key: dict[str, int] = {}
_prefetched: dict[KernelVariant, Entry | None] = {}  # None once it has been handed out.


class PrecompileHint(NamedTuple):
    """For a miss's error message: the op, and the `precompile` arguments that build its kernels."""

    op: str
    precompile: str
    # How far a lookup goes. A search generates the kernel's source, which takes a few milliseconds.
    effort: Literal["index", "search", "compile"] = "compile"


class NotCompiledError(RuntimeError):
    """The cache lacks a kernel, and compiling it is not allowed."""


def for_best_target(hint: PrecompileHint, make: Callable[[Target, PrecompileHint], T]) -> T:
    """Tries this processor's code in the cache, then each shipped level's, and then compiles."""
    own = settings.cpu_target()
    levels = [] if settings.is_target_forced() else _runnable_levels()
    for target in [own, *levels] if levels else []:
        with suppress(NotCompiledError):
            return make(target, hint._replace(effort="index" if target is own else "search"))
    return make(own, hint)


@cache
def _runnable_levels() -> list[Target]:
    return [
        target
        for target in map(find_target, store.shipped_levels())
        if not missing_features(target)
    ]


def target_to_precompile() -> Target:
    """The CPU that a miss's message names: the best level that has been shipped, or this one."""
    levels = [] if settings.is_target_forced() else _runnable_levels()
    return levels[0] if levels else settings.cpu_target()


def _not_compiled_error(key: str, target: Target, hint: PrecompileHint) -> NotCompiledError:
    target = target if target.is_gpu else target_to_precompile()
    folder, forced = settings.cache_directory(), f" --target {target.name}" * (target.name != "cpu")
    reason = (
        f"lacks a kernel that this call needs. Run: flowjit precompile {hint.precompile}{forced}"
    )
    try:
        store.check_trust()
        store.read_file(store.entry_path(key))
    except PermissionError as error:
        reason = f"cannot be used: {error.strerror}"
    except (OSError, store.DamagedEntryError):
        pass
    return NotCompiledError(f"{hint.op}: FLOWJIT_NO_COMPILE is set, and {folder} {reason}")


def _store(entry: Entry, limit: int) -> None:
    """A failed write only warns, since a program can run without the cache."""
    try:
        if counts["compiled"] % _WRITES_BETWEEN_TRIMS == 1:
            with suppress(OSError):  # Another user's files may be undeletable.
                eviction.trim(limit)
        store.write(entry)
    except OSError as error:
        counts["unstored"] += 1
        if counts["unstored"] == 1:
            place = settings.cache_directory()
            warnings.warn(f"flowjit cannot keep kernels in {place}: {error.strerror}", stacklevel=2)


def _stored(key: str, target: Target, hint: PrecompileHint) -> Entry | None:
    """The entry for `key`, or None if the cache has no valid one and it may be compiled."""
    if (entry := store.read(key)) is not None:
        counts["loaded"] += 1
        return entry
    if hint.effort != "compile":
        raise NotCompiledError
    if not settings.may_compile():
        raise _not_compiled_error(key, target, hint)
    return None


def _compile(builds: dict[str, workers.Job], target: Target, label: str) -> dict[str, Entry]:
    """Makes and stores the entry for each key. Call it under `interrupts_deferred`."""
    limit, order, entries = settings.cache_limit(), list(builds), {}

    def finished(number: int, code: bytes) -> None:
        key = order[number]
        entries[key] = Entry(key, label, target.name, keys.toolchain(target.is_gpu), code)
        counts["compiled"] += 1
        _store(entries[key], limit)

    workers.run_all(list(builds.values()), label, finished)
    return entries


def fetch(key: str, target: Target, hint: PrecompileHint, build: workers.Job) -> Entry:
    """The entry for `key`. `build` makes its code if the cache has no valid entry."""
    if (entry := _stored(key, target, hint)) is not None:
        return entry
    with interrupts_deferred():
        return _compile({key: build}, target, hint.op)[key]


def key_and_builder(variant: KernelVariant) -> tuple[str, partial[bytes]]:
    source = emit(variant.loops())
    key = keys.key(source, variant.target)
    return key, partial(object_code.compile_kernel, source, keys.symbol(key), variant.target)


def _entries_for(
    variants: Sequence[KernelVariant], hint: PrecompileHint
) -> dict[KernelVariant, Entry]:
    """The variants have one target. Call it under `interrupts_deferred`."""
    entries, builds, keyed = {}, {}, []
    for variant in variants:
        alias = keys.alias(variant.describe(), variant.target)
        if (entry := store.read_alias(alias)) is not None:
            counts["loaded"] += 1
            entries[variant] = entry
            continue
        if hint.effort == "index":
            raise NotCompiledError
        key, build = interruptible(partial(key_and_builder, variant))
        keyed.append((variant, alias, key))
        if (entry := _stored(key, variant.target, hint)) is not None:
            entries[variant] = entry
        else:
            builds[key] = build
    # The longest source goes first, so that the threads end together.
    ordered = sorted(builds.items(), key=lambda item: -len(item[1].args[0]))
    compiled = _compile(dict(ordered), variants[0].target, hint.op) if builds else {}
    for variant, alias, key in keyed:
        entries[variant] = entries.get(variant) or compiled[key]
        store.write_alias(alias, key)
    return entries


def prefetch(variants: Iterable[KernelVariant], hint: PrecompileHint) -> None:
    """Finds the entries that `entry_for` is about to be asked for, and compiles them together.

    The variants have one target. Call it under `interrupts_deferred`, which it lifts for Ctrl-C.
    """
    if new := [x for x in variants if x not in _prefetched]:
        _prefetched.update(_entries_for(new, hint))


def entry_for(variant: KernelVariant, hint: PrecompileHint) -> Entry:
    if (entry := _prefetched.get(variant)) is not None:
        _prefetched[variant] = None
        return entry
    with interrupts_deferred():
        return _entries_for([variant], hint)[variant]


def address_of(variant: KernelVariant, hint: PrecompileHint) -> int:
    if variant not in _by_variant:
        entry = entry_for(variant, hint)
        if entry.key not in _by_key:
            object_code.load(entry.code)
            _by_key[entry.key] = object_code.address_of(keys.symbol(entry.key))
        _by_variant[variant] = _by_key[entry.key]
        counts["variants"] += 1
    return _by_variant[variant]
