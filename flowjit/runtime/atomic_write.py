"""Atomic writes of users' files, such as checkpoints, which keep the old file's permissions.

The kernel cache has a plainer writer, `cache.store.replace_all`. Its files have fixed permissions,
and need no `fsync` because each has a checksum.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, NamedTuple

_ACL = "system.posix_acl_access"
_LABELS = ("user.", "security.selinux", "system.nfs4_acl")
_CHUNK_BYTES = 1 << 19


class _Permissions(NamedTuple):
    status: os.stat_result
    attributes: dict[str, bytes]


def _attribute_names(file: Path | int) -> list[str]:
    try:
        return os.listxattr(file)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return []


def _permissions(path: Path) -> _Permissions:
    attributes = {}
    for name in _attribute_names(path):
        if name == _ACL:
            attributes[name] = os.getxattr(path, name)
        elif name.startswith(_LABELS):
            with suppress(PermissionError):  # Reading `user.` attributes needs read access.
                attributes[name] = os.getxattr(path, name)
    return _Permissions(path.stat(), attributes)


def _permissions_if_writable(path: Path) -> _Permissions | None:
    """Raises if the file is not writable, which a rename would not check. None if it is missing."""
    try:
        found = _permissions(path)
        # The system would let root write to it, but a read-only file should be safe from root too.
        if not found.status.st_mode & 0o222:
            raise PermissionError(errno.EACCES, "the file is read-only")
        os.close(os.open(path, os.O_WRONLY))
    except FileNotFoundError:
        return None
    return found


def _apply_permissions(new: int, old: os.stat_result, attributes: dict[str, bytes]) -> None:
    """Copies the old file's permissions, and never gives anyone access that they did not have."""
    # Only root can change a file's owner, and other users can set only a group of their own.
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(OSError):
            os.fchown(new, owner, group)
    mode, has_group = stat.S_IMODE(old.st_mode) & 0o777, os.fstat(new).st_gid == old.st_gid
    if _ACL in _attribute_names(new):  # Inherited from the folder.
        os.removexattr(new, _ACL)
    for name, value in attributes.items():
        if name != _ACL:
            with suppress(PermissionError):
                os.setxattr(new, name, value)
        elif has_group:
            os.setxattr(new, name, value)
    if not has_group:  # The group has changed, so group and others get only what both had before.
        common = mode & (mode >> 3) & 0o7
        mode = mode & 0o700 | common << 3 | common
    if stat.S_IMODE(os.fstat(new).st_mode) != mode:
        os.fchmod(new, mode)


@contextmanager
def _private_path(parent: Path | None) -> Iterator[Path]:
    """A path in a temporary folder that nobody else can enter, whatever the file's own mode."""
    with TemporaryDirectory(".partial", ".", parent) as folder:
        # The umask may have removed the owner's own permissions.
        if (mode := stat.S_IMODE(os.stat(folder).st_mode)) & 0o700 != 0o700:
            os.chmod(folder, mode | 0o700)
        yield Path(folder, "new")


@contextmanager
def copying_to(file: IO[bytes]) -> Iterator[Path]:
    with _private_path(None) as path:
        yield path
        with path.open("rb") as written:
            while data := written.read(_CHUNK_BYTES):
                while data:  # An unbuffered file may take only a part, which `shutil` ignores.
                    count = file.write(data)
                    data = data[len(data) if count is None else count :]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to. However this ends, `path` is either unchanged or complete."""
    if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
        with path.open("wb") as stream, copying_to(stream) as unfinished:
            yield unfinished
        return
    real = Path(os.path.realpath(path))
    try:
        permissions = _permissions_if_writable(real)
        with _private_path(real.parent) as unfinished:
            if permissions is None:  # A sample file shows what the umask and the folder's ACL give.
                (sample := unfinished.with_name("sample")).touch()
                permissions = _permissions(sample)
            yield unfinished
            with unfinished.open("rb") as file:
                _apply_permissions(file.fileno(), *permissions)
                os.fsync(file.fileno())
            unfinished.replace(real)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
