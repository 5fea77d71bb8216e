"""Encodes a scheduled program as a plan: a native function of the op's arguments, for the CPU.

`flowjit.runtime.native.abi` describes the encoding, and `native.launch` runs it.
"""

import ctypes
import struct
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from flowjit.ir.dtypes import DType
from flowjit.ir.kernel import Kernel, Memory, Program, ScalarInput
from flowjit.ir.scalar import Number
from flowjit.lowering.schedule import Launch, LaunchParams
from flowjit.runtime import native_library, settings
from flowjit.runtime.array import Array, Layout
from flowjit.runtime.cache import lookup
from flowjit.runtime.cache.lookup import PrecompileHint
from flowjit.runtime.hazards import Hazard
from flowjit.runtime.interrupts import interrupts_deferred
from flowjit.runtime.loading import schedule_and_load
from flowjit.runtime.native import abi
from flowjit.runtime.workspace import place_temporaries

Plan = Callable[..., Any]

# In units of `LaunchParams.work`. Splitting a kernel over threads costs about 1 µs. Releasing the
# GIL costs 0.1 µs, unless another thread takes it, which can then keep it for milliseconds.
_MIN_PARALLEL_WORK = 48 * 1024
_MIN_NOGIL_WORK = 48 * 1024


class Signature(NamedTuple):
    """What a plan returns, and the handlers that it calls with its arguments when it fails."""

    # A layout to allocate, or the position of an argument that is the address to write to.
    outputs: Sequence[Layout | int]
    returned_position: int  # The argument to return if nothing is allocated.
    result_type: type[Array]
    handlers: Sequence[Plan]  # By status, from `abi.OVERLAP` on.
    hazards: Sequence[Hazard]


class KernelTimer:
    """For the profiler. A plan that has one marks the time before each launch, and at the end."""

    def __init__(self) -> None:
        self.launches: Sequence[Launch] = ()

    def words_for(self, launches: Sequence[Launch]) -> int:
        """The address at which native code writes the seconds and nanoseconds of each mark."""
        self.launches, self._words = launches, (ctypes.c_int64 * (2 * len(launches) + 2))()
        return ctypes.addressof(self._words)

    def take(self) -> list[int]:
        """The marks of the last run, by `time.monotonic_ns`. A run that failed has fewer."""
        pairs = zip(self._words[::2], self._words[1::2], strict=True)
        marks = [seconds * 10**9 + rest for seconds, rest in pairs if seconds or rest]
        ctypes.memset(self._words, 0, ctypes.sizeof(self._words))
        return marks


class Encoded(bytes):
    """Words for native code. `kept` keeps alive the objects whose addresses they contain."""

    kept: object

    @classmethod
    def of(cls, words: list[int], kept: object) -> "Encoded":
        encoded = cls(array("q", words))
        encoded.kept = kept
        return encoded


def _threads_for(params: LaunchParams, threads: int) -> int:
    if params.in_order or params.work < _MIN_PARALLEL_WORK:
        return 1
    return min(threads, params.tasks, 2 * params.work // _MIN_PARALLEL_WORK)


def _as_word(number: Number, dtype: DType) -> int:
    if dtype.is_floating_point:
        return int(struct.unpack("q", struct.pack("d", number))[0])
    return int(number)


class _Encoder:
    def __init__(
        self, buffers: Sequence[Memory], launches: Sequence[Launch], signature: Signature
    ) -> None:
        self.buffers, self.launches, self.signature = buffers, launches, signature
        wanted = [(x.number, abi.ARRAY) for x in buffers if x.role == "input"]
        wanted += [(output, abi.INTEGER) for output in signature.outputs if isinstance(output, int)]
        scalars = [pair for launch in launches for pair in launch.scalars]
        wanted += [self._fetch(x, dtype) for x, dtype in scalars if isinstance(x, ScalarInput)]
        self.fetches = {fetch: k for k, fetch in enumerate(dict.fromkeys(wanted))}
        self.allocated = [k for k, x in enumerate(signature.outputs) if isinstance(x, Layout)]
        self.workspace = len(self.fetches) + len(self.allocated)
        self.offsets, self.temporary_bytes = place_temporaries(buffers, launches)

    @staticmethod
    def _fetch(scalar: ScalarInput, dtype: DType) -> tuple[int, int]:
        return scalar.position, abi.REAL if dtype.is_floating_point else abi.INTEGER

    def _buffer(self, number: int) -> tuple[int, int]:
        """A buffer's address, as an index in the launch's table of values and an offset to add."""
        memory = self.buffers[number]
        if memory.role == "temporary":
            return self.workspace, self.offsets[number]
        if memory.role == "input":
            return self.fetches[memory.number, abi.ARRAY], 0
        output = self.signature.outputs[memory.number]
        if isinstance(output, int):
            return self.fetches[output, abi.INTEGER], 0
        return len(self.fetches) + self.allocated.index(memory.number), 0

    def _scalar(self, scalar: ScalarInput | Number, dtype: DType) -> tuple[int, int]:
        if isinstance(scalar, ScalarInput):
            return self.fetches[self._fetch(scalar, dtype)], 0
        return self.workspace + 1, _as_word(scalar, dtype)

    def _step(self, launch: Launch, threads: int, hint: PrecompileHint) -> list[int]:
        params, kernel = launch.params, launch.kernel
        starts = zip(map(self._buffer, launch.buffers), launch.shifts(self.buffers), strict=True)
        arguments = [
            *((value, offset + shift) for (value, offset), shift in starts),
            *(self._scalar(*x) for x in launch.scalars),
        ]
        step = [0] * abi.STEP_HEADER + [word for pair in arguments for word in pair]
        step += params.sizes
        step[abi.FUNCTION] = lookup.address_of(launch.variant, hint)
        step[abi.TASKS], step[abi.THREADS] = params.tasks, threads
        # A large grain gives better locality, and a small one better load balance.
        step[abi.GRAIN] = max(1, params.tasks // (16 * threads))
        step[abi.SCRATCH_BYTES] = params.scratch_bytes
        check = kernel.status if isinstance(kernel, Kernel) else 0
        step[abi.STATUS] = abi.FAILED_CHECK - 1 + check
        step[abi.ARGUMENTS], step[abi.STEP_WORDS] = len(arguments), len(step)
        return step

    def encode(self, threads: int, hint: PrecompileHint, clock: int) -> Encoded:
        signature = self.signature
        steps = [self._step(x, _threads_for(x.params, threads), hint) for x in self.launches]
        scratch = max((step[abi.SCRATCH_BYTES] * step[abi.THREADS] for step in steps), default=0)
        overlaps = [
            [self._buffer(written)[0], self._buffer(read)[0], *differences]
            for written, read, *differences in signature.hazards
        ]
        layouts = [x for x in signature.outputs if isinstance(x, Layout)]
        words = [0] * abi.PLAN_HEADER
        words[abi.HANDLERS], words[abi.FETCHES] = len(signature.handlers), len(self.fetches)
        words[abi.OVERLAPS], words[abi.OUTPUTS] = len(overlaps), len(layouts)
        words[abi.STEPS] = len(steps)
        words[abi.WORKSPACE_BYTES] = min(self.temporary_bytes + scratch, 2**62)
        words[abi.SCRATCH_OFFSET] = min(self.temporary_bytes, 2**62)
        words[abi.MAX_ARGUMENTS] = max((step[abi.ARGUMENTS] for step in steps), default=0)
        words[abi.RELEASES_GIL] = sum(x.params.work for x in self.launches) >= _MIN_NOGIL_WORK
        words[abi.CLOCK] = clock
        words[abi.RESULT_TYPE] = id(signature.result_type)
        words[abi.RETURNED_POSITION] = signature.returned_position
        words += map(id, signature.handlers)
        outputs = [(x.nbytes, id(x)) for x in layouts]
        for row in (*self.fetches, *overlaps, *outputs, *steps):
            words += row
        # Only a size that could never be allocated overflows a word.
        return Encoded.of([min(word, 2**63 - 1) for word in words], signature)


def make_plan(
    program: Program, signature: Signature, hint: PrecompileHint, timer: KernelTimer | None = None
) -> Plan:
    threads = settings.threads()
    # An op in a signal handler must not re-enter the loader.
    with interrupts_deferred(), lookup.lock:
        runtime = native_library.get(hint)
        buffers, launches = schedule_and_load(
            program, hint, lookup.address_of, None, threads=threads
        )
        encoder = _Encoder(buffers, launches, signature)
        clock = timer.words_for(launches) if timer else 0
        return runtime.bind_plan(encoder.encode(threads, hint, clock))
