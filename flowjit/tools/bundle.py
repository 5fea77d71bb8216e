"""Bundles: a cache as one zip file, to take to another machine. `docs/cache.md` has the format."""

import json
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from flowjit.runtime import settings
from flowjit.runtime.atomic_write import replacing
from flowjit.runtime.cache import eviction, store
from flowjit.runtime.cache.store import Entry

FORMAT_VERSION = 1
_FORMAT, _MANIFEST = "flowjit cache bundle", "manifest.json"
_ADDED_BY_ARCHIVERS = re.compile(r"/$|^__MACOSX/|(^|/)\.DS_Store$")


class BundleError(ValueError):
    pass


def _member(key: str) -> str:
    return f"kernels/{key}.kernel"


def export(path: Path, targets: Sequence[str]) -> list[Entry]:
    store.check_trust()
    valid, errors = eviction.scan()
    if errors:
        raise BundleError(
            f"{len(errors)} of the cache's kernels cannot be read; see `flowjit cache verify`, and "
            "run `flowjit cache prune` and `flowjit precompile` again"
        )
    wanted = (x for x in valid.values() if not targets or x.target in targets)
    entries = {x.key: x for x in wanted if eviction.is_current(x)}
    absent = set(targets) - {x.target for x in entries.values()}
    if absent or not entries:
        name = min(absent, default="any target")
        raise BundleError(f"the cache has no kernels for {name}; run `flowjit precompile`")
    aliases = {x.stem: store.key_for(x.stem) for x in store.own_files(".alias")}
    manifest = {
        "format": _FORMAT,
        "version": FORMAT_VERSION,
        "kernels": list(entries),
        "aliases": {alias: key for alias, key in aliases.items() if key in entries},
    }
    with replacing(path) as new, ZipFile(new, "w", ZIP_DEFLATED) as archive:
        archive.writestr(_MANIFEST, json.dumps(manifest))
        for key, entry in entries.items():
            archive.writestr(_member(key), store.encode(entry))
    return list(entries.values())


def _read(archive: ZipFile, name: str) -> bytes:
    """Reads no more than the size in the zip directory, whatever the stream would inflate to."""
    info = archive.getinfo(name)
    if info.file_size > store.MAX_FILE_BYTES:
        raise BundleError(f"{name} has {info.file_size:,} bytes, over {store.MAX_FILE_BYTES:,}")
    if info.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise BundleError(f"{name} uses a compression method other than deflate")
    with archive.open(info) as member:
        return member.read(info.file_size + 1)


def _manifest(archive: ZipFile) -> tuple[list[str], dict[str, str]]:
    names = [name for name in archive.namelist() if not _ADDED_BY_ARCHIVERS.search(name)]
    found: Any = json.loads(_read(archive, _MANIFEST)) if _MANIFEST in names else None
    if not isinstance(found, dict) or found.get("format") != _FORMAT:
        raise BundleError(
            f"it is not from `flowjit cache export`, which puts {_MANIFEST} at the top"
        )
    if (version := found.get("version")) != FORMAT_VERSION:
        raise BundleError(
            f"it has format version {version!r:.20}, where this release reads {FORMAT_VERSION}"
        )
    keys, aliases = found.get("kernels"), found.get("aliases")
    if not isinstance(keys, list) or not isinstance(aliases, dict):
        raise BundleError("its manifest lacks the kernels or the aliases")
    if not all(map(store.is_key, [*keys, *aliases, *aliases.values()])):
        raise BundleError("its manifest has a name that is not a key")
    listed = {_MANIFEST, *map(_member, keys)}
    if unlisted := set(names) - listed:
        raise BundleError(f"it has {min(unlisted)[:100]!r}, which its manifest does not list")
    if lost := listed - set(names):
        raise BundleError(f"it lacks {min(lost)}")
    if len(names) != len(keys) + 1 or len(set(keys)) != len(keys):
        raise BundleError("it holds a file twice")
    return keys, aliases


@contextmanager
def _as_bundle_error(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError, OverflowError,
        store.DamagedEntryError,
    ) as error:  # fmt: skip
        hint = ", or has been cut short" * ("not a zip file" in str(error))
        raise BundleError(
            f"{path} cannot be imported: {error}{hint}. Nothing was changed."
        ) from None


def import_(path: Path) -> list[Entry]:
    """Checks the whole bundle, and only then writes to the cache."""
    settings.cache_limit()  # Raises now for a bad setting, which is not the bundle's fault.
    present = store.own_files()
    with _as_bundle_error(path), ZipFile(path) as archive:
        keys, aliases = _manifest(archive)
        links = [store.alias_file(*pair) for pair in aliases.items()]
        sizes = {store.entry_path(x): archive.getinfo(_member(x)).file_size for x in keys}
        sizes |= {name: len(data) for name, data in links}
        replaced = sum(x.stat().st_size for x in present if x in sizes)
        eviction.check_room(sum(sizes.values()) - replaced)
        entries = [store.decode(_read(archive, _member(key)), key) for key in keys]
    store.replace_all(chain(((store.entry_path(x.key), store.encode(x)) for x in entries), links))
    store.mark_shipped(x.target for x in entries if eviction.is_current(x))
    return entries
