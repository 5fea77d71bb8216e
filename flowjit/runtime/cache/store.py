"""Reads and writes the cache's files. `docs/cache.md` describes their format.

Files are renamed into place, so a reader sees a whole file or none.
"""

import errno
import hashlib
import json
import os
import re
import stat
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from flowjit.lowering.target import LEVEL_NAMES
from flowjit.runtime import settings

FORMAT_VERSION = 1
_MAGIC = b"FLOWJIT\0"
# The magic, the version, the SHA-256 of all that follows it, and the length of the description.
_HEAD = struct.Struct("<8sI32sI")
_CHECKED_FROM = _HEAD.size - 4
# The largest kernels have a few hundred kilobytes.
MAX_FILE_BYTES = 1 << 26
_KEY = "[0-9a-f]{64}"
_OWN_NAME = re.compile(rf"{_KEY}\.(kernel|alias|[0-9]+-[0-9]+\.partial)")
_ALIAS_TEXT = re.compile(f"({_KEY}) ({_KEY})\n".encode())
_FOLDERS = ("kernels", "index")


class Entry(NamedTuple):
    key: str
    label: str  # The op that first needed it.
    target: str
    toolchain: str
    code: bytes


class DamagedEntryError(Exception):
    pass


def encode(entry: Entry) -> bytes:
    description = json.dumps({k: v for k, v in entry._asdict().items() if k != "code"}).encode()
    checked = struct.pack("<I", len(description)) + description + entry.code
    return _MAGIC + struct.pack("<I", FORMAT_VERSION) + hashlib.sha256(checked).digest() + checked


def decode(data: bytes, key: str) -> Entry:
    if len(data) < _HEAD.size or not data.startswith(_MAGIC):
        raise DamagedEntryError("not a flowjit cache entry")
    _, version, checksum, length = _HEAD.unpack_from(data)
    if hashlib.sha256(data[_CHECKED_FROM:]).digest() != checksum:
        raise DamagedEntryError("the checksum does not match")
    if version != FORMAT_VERSION:
        raise DamagedEntryError(
            f"format version {version}, where this release reads {FORMAT_VERSION}"
        )
    end = _HEAD.size + length
    try:
        entry = Entry(**json.loads(data[_HEAD.size : end]), code=data[end:])
    except (ValueError, TypeError, RecursionError):
        raise DamagedEntryError("its description cannot be read") from None
    if not entry.code or not all(isinstance(field, str) for field in entry[:-1]):
        raise DamagedEntryError("its description is invalid, or it has no code")
    if entry.key != key:
        raise DamagedEntryError("its key does not match its file name")
    return entry


def _check_private(path: Path, mode: int) -> None:
    if mode & stat.S_IWOTH:
        reason = f"any user can write to {path}, and its kernels are code; run chmod o-w on it"
        raise PermissionError(errno.EPERM, reason)


def check_trust() -> None:
    """Raises if any user could have put code in the cache."""
    for name in ("", *_FOLDERS):
        with suppress(FileNotFoundError, NotADirectoryError):
            path = settings.cache_directory() / name
            _check_private(path, path.stat().st_mode)


def _contents(path: Path) -> bytes:
    found = path.stat()
    _check_private(path, found.st_mode)
    if not stat.S_ISREG(found.st_mode) or found.st_size > MAX_FILE_BYTES:
        raise DamagedEntryError("it is not a regular file, or is too large")
    return path.read_bytes()


def read_file(path: Path) -> Entry:
    return decode(_contents(path), path.stem)


def entry_path(key: str) -> Path:
    return settings.cache_directory() / "kernels" / f"{key}.kernel"


def alias_path(alias: str) -> Path:
    return settings.cache_directory() / "index" / f"{alias}.alias"


def _level_path(name: str) -> Path:
    return settings.cache_directory() / "index" / f"{name.removeprefix('cpu:')}.level"


def read(key: str) -> Entry | None:
    """The entry, or None if it is missing, damaged or untrusted. It is then compiled again."""
    try:
        check_trust()
        return read_file(entry_path(key))
    except (OSError, DamagedEntryError):
        return None


def key_for(alias: str) -> str | None:
    with suppress(OSError, DamagedEntryError):
        found = _ALIAS_TEXT.fullmatch(_contents(alias_path(alias)))
        return found[2].decode() if found and found[1].decode() == alias else None
    return None


def read_alias(alias: str) -> Entry | None:
    return read(key) if (key := key_for(alias)) else None


def shipped_levels() -> list[str]:
    """The portable targets, such as x86-64-v3, that were precompiled or imported, best first."""
    return [name for name in reversed(LEVEL_NAMES) if os.path.exists(_level_path(name))]


def make_folders() -> None:
    folder = settings.cache_directory()
    check_trust()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in _FOLDERS:  # A group can share these, if the cache's own folder allows it.
            (folder / name).mkdir(mode=0o775, exist_ok=True)
    except OSError as error:
        reason = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise OSError(error.errno, f"the cache {folder} cannot be made: {reason}") from None


def replace_all(files: Iterable[tuple[Path, bytes]]) -> None:
    """Writes every file before it renames any into place, so that a full disk changes nothing."""
    make_folders()
    moves: dict[Path, Path] = {}
    try:
        for path, data in files:
            # The random part is for containers that share a volume and have equal process IDs.
            partial = path.with_suffix(f".{os.getpid()}-{int.from_bytes(os.urandom(8))}.partial")
            moves[partial] = path
            with open(partial, "xb", opener=lambda name, how: os.open(name, how, 0o644)) as file:
                file.write(data)
        for partial, path in moves.items():
            partial.replace(path)
    except BaseException:
        for partial in moves:
            partial.unlink(missing_ok=True)
        raise


def write(entry: Entry) -> None:
    replace_all([(entry_path(entry.key), encode(entry))])


def alias_file(alias: str, key: str) -> tuple[Path, bytes]:
    return alias_path(alias), f"{alias} {key}\n".encode()


def write_alias(alias: str, key: str) -> None:
    with suppress(OSError):  # An alias only saves time, and the cache may be read-only.
        replace_all([alias_file(alias, key)])


def mark_shipped(names: Iterable[str]) -> None:
    for name in set(names).intersection(LEVEL_NAMES).difference(shipped_levels()):
        _level_path(name).touch(0o644)


def is_key(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(_KEY, text) is not None


def own_files(suffix: str = "") -> list[Path]:
    """The files that flowjit made in the folder, which may hold a user's files as well."""
    folder, found = settings.cache_directory(), list(map(_level_path, shipped_levels()))
    if folder.is_file():
        raise NotADirectoryError(f"the cache {folder} is not a folder")
    for name in _FOLDERS:
        with suppress(FileNotFoundError):  # Unlike `glob`, this raises for an unreadable folder.
            found += [x for x in (folder / name).iterdir() if _OWN_NAME.fullmatch(x.name)]
    return sorted(x for x in found if x.name.endswith(suffix))
