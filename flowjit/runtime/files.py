"""Writes a file that users keep."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

_ACL = "system.posix_acl_access"


def _writable_status(path: Path) -> os.stat_result | None:
    """A rename asks only for the folder's permission, so this asks for the file's."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    # The system would let root write to it, but whoever made it read-only meant root too.
    if not status.st_mode & 0o222:
        raise PermissionError(errno.EACCES, "the file is read-only")
    os.close(os.open(path, os.O_WRONLY))
    return status


def _attribute_names(file: Path | int) -> list[str]:
    try:
        return os.listxattr(file) if hasattr(os, "listxattr") else []
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return []


def _take_permissions(new: int, path: Path, old: os.stat_result) -> None:
    """Gives nobody an access to `new`, even for a moment, that the old file did not give them."""
    # Only root can give a file away, and others can choose only among their own groups.
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(OSError):
            os.fchown(new, owner, group)
    mode, has_group = stat.S_IMODE(old.st_mode) & 0o777, os.fstat(new).st_gid == old.st_gid
    if _ACL in _attribute_names(new):  # It is the folder's default.
        os.removexattr(new, _ACL)
    for name in _attribute_names(path):
        if name == _ACL and has_group:
            os.setxattr(new, name, os.getxattr(path, name))
        elif name.startswith("user.") or name in ("security.selinux", "system.nfs4_acl"):
            with suppress(PermissionError):
                os.setxattr(new, name, os.getxattr(path, name))
    if not has_group:  # People move between the group and the others, so they get what both had.
        common = mode & (mode >> 3) & 0o7
        mode = mode & 0o700 | common << 3 | common
    if stat.S_IMODE(os.fstat(new).st_mode) != mode:
        os.fchmod(new, mode)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Whenever this stops, `path` holds either what it did or all that was written."""
    if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
        with path.open("wb") as file:
            yield file
        return
    real = Path(os.path.realpath(path))
    unfinished = real.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        old = _writable_status(real)
        opener = partial(os.open, mode=0o666 if old is None else 0o600)
        with open(unfinished, "xb", opener=opener) as file:
            if old is not None:
                _take_permissions(file.fileno(), real, old)
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(real)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if os.path.lexists(unfinished):
            unfinished.unlink()
