"""Cache eviction: keeps the cache under its size limit, and deletes entries that are unusable."""

import os
import time
from contextlib import suppress
from pathlib import Path

from flowjit.runtime import settings
from flowjit.runtime.cache import keys, store
from flowjit.runtime.cache.store import Entry

# A partial file this old was left by a writer that died.
_ABANDONED_SECONDS = 3600
# Trimming goes down to this share of the limit, so that it is not needed again at once.
_LOW_WATER = 0.9


def is_current(entry: Entry) -> bool:
    """Whether this process's toolchain made it."""
    return entry.toolchain == keys.toolchain(entry.target.startswith("cuda"))


def _read_without_touching(path: Path) -> Entry:
    """Restores the access time, since listing an entry must not count as using it."""
    before = path.stat()
    entry = store.read_file(path)
    with suppress(OSError):
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    return entry


def scan() -> tuple[dict[Path, Entry], dict[Path, Exception]]:
    entries: dict[Path, Entry] = {}
    errors: dict[Path, Exception] = {}
    for path in store.own_files(".kernel"):
        try:
            entries[path] = _read_without_touching(path)
        except FileNotFoundError:
            continue
        except (OSError, store.DamagedEntryError) as error:
            errors[path] = error
    return entries, errors


def _by_last_use() -> list[tuple[float, int, Path]]:
    """Each file's last use, size and path. Another process may be deleting files meanwhile."""
    found = []
    for path in store.own_files():
        with suppress(FileNotFoundError):
            stat = path.stat()
            found.append((max(stat.st_atime, stat.st_mtime), stat.st_size, path))
    return sorted(found)


def size() -> int:
    return sum(length for _, length, _ in _by_last_use())


def trim(limit: int) -> None:
    """Deletes the least recently used files, if the cache has more than `limit` bytes."""
    files = [found for found in _by_last_use() if found[2].suffix != ".level"]
    total, now = sum(length for _, length, _ in files), time.time()
    excess = total - _LOW_WATER * limit if total > limit else 0
    for used, length, path in files:
        is_due = now - used > _ABANDONED_SECONDS if path.suffix == ".partial" else excess > 0
        if is_due:
            path.unlink(missing_ok=True)
            excess -= length


def check_room(added: int = 0) -> None:
    """Precompiled and imported kernels must fit the limit, or the next compile would evict them."""
    if (total := size() + added) > (limit := settings.cache_limit()):
        raise RuntimeError(
            f"the cache needs {total / 1e6:.1f} MB for this, and its limit is {limit // 10**6} MB; "
            "raise FLOWJIT_CACHE_LIMIT_MB, or run `flowjit cache prune`"
        )


def prune(limit: int) -> None:
    """Trims, and also deletes damaged entries, those of other toolchains, and dangling aliases."""
    store.check_trust()
    entries, errors = scan()
    stale = [path for path, entry in entries.items() if not is_current(entry)]
    damaged = [path for path, error in errors.items() if isinstance(error, store.DamagedEntryError)]
    for path in [*stale, *damaged]:
        path.unlink(missing_ok=True)
    trim(limit)
    for path in store.own_files(".alias"):
        key = store.key_for(path.stem)
        if os.access(path, os.R_OK) and not (key and store.entry_path(key).exists()):
            path.unlink(missing_ok=True)
