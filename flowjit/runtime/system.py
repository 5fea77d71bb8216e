"""Cores, memory limits, shared files and ELF symbols on Linux."""

import ctypes
import math
import os
import struct
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import llvmlite.binding as llvm

_MFD_CLOEXEC = 1
_ELF_SYMBOL = struct.Struct("<IBBHQQ")
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For cgroups v2 and then v1: the controller's folder, and the files that hold the limit.
_QUOTA_FILES = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}
_MEMORY_FILES = {"": ("memory.max",), "memory": ("memory.limit_in_bytes",)}


def allowed_cores() -> set[int]:
    return os.sched_getaffinity(0)


def _group_limits(files: Mapping[str, tuple[str, ...]]) -> list[list[int]]:
    """The limits in these files, for this process's cgroups and their parents."""
    found = []
    with suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            for controller in files.keys() & controllers.split(","):
                for group in (Path(own), *Path(own).parents):
                    folder = _GROUPS / controller / group.relative_to("/")
                    # "max" or a negative number means no limit.
                    with suppress(OSError, ValueError):
                        words = " ".join((folder / x).read_text() for x in files[controller])
                        found.append(list(map(int, words.split())))
    return [numbers for numbers in found if min(numbers, default=0) > 0]


def usable_cores() -> int:
    """Respects the cgroup's CPU quota, since exceeding it gets every thread throttled."""
    quotas = [math.ceil(quota / period) for quota, period in _group_limits(_QUOTA_FILES)]
    return min([len(allowed_cores()), *quotas])


def usable_memory() -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(limit for (limit,) in _group_limits(_MEMORY_FILES))])


def anonymous_file(label: str) -> int:
    """A descriptor for shared memory, which the system frees however its processes end."""
    # A Python that was built for an old C library, as conda's are, lacks `os.memfd_create`.
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(label.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return descriptor


def undefined_symbols(code: bytes) -> set[str]:
    """The symbols that an object imports."""
    parsed = llvm.ObjectFileRef.from_data(code)
    tables = {s.name(): s.data() for s in parsed.sections() if s.name() in (b".symtab", b".strtab")}
    names = {
        tables[b".strtab"][name:].partition(b"\0")[0].decode()
        for name, _, _, section, _, _ in _ELF_SYMBOL.iter_unpack(tables[b".symtab"])
        if section == 0
    }
    return names - {""}
