"""The cache on disk. `docs/cache.md` describes its format.

Files are renamed into place, so that a reader sees a whole one or none.
"""

import hashlib
import json
import os
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from flowjit.runtime import settings

FORMAT_VERSION = 1
_MAGIC = b"FLOWJIT\0"
# The magic, the version, the SHA-256 of all that follows it, and the length of the description.
_HEAD = struct.Struct("<8sI32sI")
_CHECKED_FROM = _HEAD.size - 4
_KEY_PATTERN = "[0-9a-f]" * 64

_warned = False


class Entry(NamedTuple):
    key: str
    label: str  # The op that first needed it.
    target: str
    toolchain: str
    code: bytes


class DamagedEntryError(Exception):
    pass


class OtherVersionError(DamagedEntryError):
    """The file may be sound, but another release of flowjit wrote it."""


def _encode(entry: Entry) -> bytes:
    description = json.dumps({k: v for k, v in entry._asdict().items() if k != "code"}).encode()
    checked = struct.pack("<I", len(description)) + description + entry.code
    return _MAGIC + struct.pack("<I", FORMAT_VERSION) + hashlib.sha256(checked).digest() + checked


def read_file(path: Path) -> Entry:
    data = path.read_bytes()
    if len(data) < _HEAD.size or not data.startswith(_MAGIC):
        raise DamagedEntryError("not a flowjit cache entry")
    _, version, checksum, length = _HEAD.unpack_from(data)
    if hashlib.sha256(data[_CHECKED_FROM:]).digest() != checksum:
        raise DamagedEntryError("the checksum does not match")
    if version != FORMAT_VERSION:
        raise OtherVersionError(
            f"format version {version}, where this release reads {FORMAT_VERSION}"
        )
    end = _HEAD.size + length
    entry = Entry(**json.loads(data[_HEAD.size : end]), code=data[end:])
    if entry.key != path.stem:
        raise DamagedEntryError("it holds another kernel than its name says")
    return entry


def _entry_path(key: str) -> Path:
    return settings.cache_directory() / "kernels" / f"{key}.kernel"


def _alias_path(alias: str) -> Path:
    return settings.cache_directory() / "index" / f"{alias}.alias"


def read(key: str) -> Entry | None:
    """The entry, unless it is missing or damaged. Either way it is then compiled again."""
    try:
        return read_file(_entry_path(key))
    except (OSError, DamagedEntryError):
        return None


def read_alias(alias: str) -> Entry | None:
    try:
        named, key = _alias_path(alias).read_text("ascii").split()
    except (OSError, ValueError):
        return None
    return read(key) if named == alias and key.isalnum() else None


def make_folders() -> None:
    folder = settings.cache_directory()
    try:
        for path in (folder, folder / "kernels", folder / "index"):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        reason = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise OSError(error.errno, f"the cache {folder} cannot be made: {reason}") from None


def _replace(path: Path, data: bytes) -> None:
    make_folders()
    partial = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write(entry: Entry) -> None:
    _replace(_entry_path(entry.key), _encode(entry))


def write_or_warn(entry: Entry) -> None:
    """A program can go on without the cache, only more slowly the next time."""
    global _warned
    try:
        write(entry)
    except OSError as error:
        if not _warned:
            _warned = True
            place = settings.cache_directory()
            warnings.warn(f"flowjit cannot keep kernels in {place}: {error.strerror}", stacklevel=2)


def write_alias(alias: str, key: str) -> None:
    with suppress(OSError):  # An alias only saves time, and the cache may be read-only.
        _replace(_alias_path(alias), f"{alias} {key}\n".encode())


def entry_files() -> list[Path]:
    if settings.cache_directory().is_file():
        raise NotADirectoryError(f"the cache {settings.cache_directory()} is not a folder")
    return sorted(settings.cache_directory().glob(f"kernels/{_KEY_PATTERN}.kernel"))


def own_files() -> Iterator[Path]:
    """Every file that flowjit made in the folder, which may hold a user's files as well."""
    for pattern in (
        "kernels/{}.kernel",
        "index/{}.alias",
        "kernels/{}.*.partial",
        "index/{}.*.partial",
    ):
        yield from settings.cache_directory().glob(pattern.format(_KEY_PATTERN))
