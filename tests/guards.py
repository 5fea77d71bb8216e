"""Runs each CPU kernel twice more, with a guard page before and then after each buffer.

Every input, output, temporary and scratch area has exactly the size that the program states. So a
vector tail or a packed edge that is out of bounds by one element crashes the process.
"""

import ctypes
import mmap
import struct
from functools import lru_cache

from flowjit.core.modes import DispatchMode, dispatch_mode
from flowjit.ir.kernel import ScalarInput
from flowjit.runtime import settings
from flowjit.runtime.cache import lookup
from flowjit.runtime.loading import schedule_and_load

_MOST_BYTES = 1 << 26
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_Kernel = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 5)


class Fenced:
    def __init__(self, size, at_end):
        room, page = size + -size % mmap.PAGESIZE, mmap.PAGESIZE
        self.memory = mmap.mmap(-1, room + 2 * page)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        assert _protect(start, page, 0) == _protect(start + page + room, page, 0) == 0
        self.address = start + page + (room - size) * at_end


def _word(number, dtype):
    if dtype.is_floating_point:
        return struct.unpack("Q", struct.pack("d", number))[0]
    return int(number) % 2**64


def _words(values):
    return (ctypes.c_uint64 * len(values))(*[value % 2**64 for value in values])


@lru_cache(maxsize=64)
def _scheduled(work, target, threads):
    with lookup.lock:
        hint = work.precompile_hint()
        return schedule_and_load(work.program(), hint, lookup.address_of, target, threads=threads)


class Guard(DispatchMode):
    """`shortfall` takes bytes from the end of each buffer, to test that an overrun is caught."""

    def __init__(self, shortfall=0):
        self.shortfall, self.launches = shortfall, 0

    def run(self, work, operands):
        usable = all(operands[k]._storage.address for k in work.inputs)
        fits = all(type(x) is not int or abs(x) <= 2**63 for x in operands)
        if work.device == "cpu" and usable and fits:
            buffers, launches = _scheduled(work, settings.cpu_target(), settings.threads())
            if sum(x.span.size * x.dtype.itemsize for x in buffers) < _MOST_BYTES:
                for at_end in (False, True):
                    self._shadow(work, operands, buffers, launches, at_end)
        return (work.plan or work.first_plan())(*operands)

    def _shadow(self, work, operands, buffers, launches, at_end):
        areas, bases = [], []
        for memory in buffers:
            first, size = (n * memory.dtype.itemsize for n in (memory.span.start, memory.span.size))
            size = max(size - self.shortfall, 0)
            areas.append(area := Fenced(size, at_end))
            bases.append(area.address - first)
            if memory.role == "input":
                ctypes.memmove(area.address, operands[memory.number]._address + first, size)
        for launch in launches:
            words = [
                bases[k] + n for k, n in zip(launch.buffers, launch.shifts(buffers), strict=True)
            ]
            words += [
                _word(operands[x.position] if isinstance(x, ScalarInput) else x, dtype)
                for x, dtype in launch.scalars
            ]
            params, scratch = launch.params, Fenced(launch.params.scratch_bytes, at_end)
            kernel = _Kernel(lookup.address_of(launch.variant, work.precompile_hint()))
            self.launches += 1
            if kernel(_words(words), _words(params.sizes), 0, params.tasks, scratch.address):
                return


def install(shortfall=0):
    guard = Guard(shortfall)
    guard.scope = dispatch_mode(guard, all_threads=True)
    guard.scope.__enter__()
    return guard
