"""Encodes a scheduled program as a plan: a native function of the op's arguments.

`flowjit.runtime.native.abi` describes the encoding, and `native.launch` runs it.
"""

import ctypes
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from flowjit.ir import sizes
from flowjit.ir.dtypes import BOOL, F32, DType
from flowjit.ir.kernel import Kernel, Program, ScalarInput, buffers_of
from flowjit.ir.scalar import Number
from flowjit.lowering.schedule import Launch
from flowjit.runtime import native_library, settings, steps
from flowjit.runtime.array import Array, Layout
from flowjit.runtime.cache.lookup import PrecompileHint
from flowjit.runtime.hazards import Hazard
from flowjit.runtime.native import abi
from flowjit.runtime.steps import Argument, Arguments, Gpu
from flowjit.runtime.words import Encoded, address, packed
from flowjit.runtime.workspace import place_temporaries

Plan = Callable[..., Any]

# In units of `LaunchParams.work`. Releasing the GIL costs 0.1 µs, unless another thread takes it,
# which can then keep it for milliseconds.
_MIN_NOGIL_WORK = 48 * 1024


class Signature(NamedTuple):
    """What a plan returns, and the handlers that it calls with its arguments when it fails."""

    # A layout to allocate, or the position of an argument that is the address to write to.
    outputs: Sequence[Layout | int]
    returned_position: int  # The argument to return if nothing is allocated.
    result_type: type[Array]
    handlers: Sequence[Plan]  # By status, from `abi.OVERLAP` on.
    hazards: Sequence[Hazard]

    @property
    def objects(self) -> tuple[object, ...]:
        """What the plan's words point to."""
        return (*self.handlers, *(x for x in self.outputs if isinstance(x, Layout)))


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


def _float_bits(number: float) -> int:
    return array("q", array("d", [number]).tobytes())[0]


def _single_bits(number: float) -> int:
    return array("I", array("f", [number]).tobytes())[0]


_AS_WORD: dict[int, Callable[[Any], int]] = {
    abi.INTEGER: int,
    abi.TRUTH: bool,
    abi.REAL: _float_bits,
    abi.SINGLE: _single_bits,
}


class _Encoder:
    """Lays out a launch's table of values: the fetched arguments, outputs, workspace and zero."""

    def __init__(self, program: Program, signature: Signature, gpu: Gpu | None) -> None:
        self.program, self.signature, self.gpu = program, signature, gpu
        wanted = [(x.number, abi.ARRAY) for x in program.buffers if x.role == "input"]
        wanted += [(output, abi.INTEGER) for output in signature.outputs if isinstance(output, int)]
        wanted += [
            self._fetch(x, dtype)
            for kernel in program.kernels
            if isinstance(kernel, Kernel)
            for x, dtype in zip(kernel.scalars, kernel.body.scalars, strict=True)
            if isinstance(x, ScalarInput)
        ]
        self.fetches = {fetch: k for k, fetch in enumerate(dict.fromkeys(wanted))}
        allocated = [k for k, x in enumerate(signature.outputs) if isinstance(x, Layout)]
        self.allocated = {output: k for k, output in enumerate(allocated, len(self.fetches))}
        self.workspace = len(self.fetches) + len(allocated)
        self.placement = place_temporaries(program.buffers, list(map(buffers_of, program.steps)))

    def _kind(self, dtype: DType) -> int:
        if self.gpu and dtype in (BOOL, F32):
            return abi.TRUTH if dtype is BOOL else abi.SINGLE
        return abi.REAL if dtype.is_floating_point else abi.INTEGER

    def _fetch(self, scalar: ScalarInput, dtype: DType) -> tuple[int, int]:
        return scalar.position, self._kind(dtype)

    def _buffer(self, number: int) -> Argument:
        memory = self.program.buffers[number]
        if memory.role == "temporary":
            return self.workspace, self.placement.offsets[number]
        if memory.role == "input":
            return self.fetches[memory.number, abi.ARRAY], 0
        output = self.signature.outputs[memory.number]
        if isinstance(output, int):
            return self.fetches[output, abi.INTEGER], 0
        return self.allocated[memory.number], 0

    def _scalar(self, scalar: ScalarInput | Number, dtype: DType) -> Argument:
        if isinstance(scalar, ScalarInput):
            return self.fetches[self._fetch(scalar, dtype)], 0
        return self.workspace + 1, sizes.call(_AS_WORD[self._kind(dtype)], scalar)

    def encode(
        self, objects: Sequence[object], hint: PrecompileHint, timer: KernelTimer | None
    ) -> bytes:
        signature, threads, clock = self.signature, settings.threads(), 0
        arguments = [
            Arguments(self._buffer, self._scalar, (self.workspace, end))
            for end in self.placement.ends
        ]
        if isinstance(objects[0], sizes.Symbolic):
            found = steps.bind_each(self.program, arguments, threads, hint)
        else:
            found, launches = steps.encode_all(self.program, arguments, threads, hint, self.gpu)
            clock = timer.words_for(launches) if timer else 0
        code, counts, ends, scratch, widths, work = zip(*(found or [steps.NO_STEP]), strict=True)
        temporary_bytes = sizes.maximum(*ends)
        words = [0] * abi.PLAN_HEADER
        words[abi.HANDLERS], words[abi.FETCHES] = len(signature.handlers), len(self.fetches)
        words[abi.OVERLAPS], words[abi.OUTPUTS] = len(signature.hazards), len(self.allocated)
        words[abi.STEPS] = sizes.total(counts)
        workspace_bytes = temporary_bytes + sizes.maximum(*scratch)
        words[abi.WORKSPACE_BYTES] = sizes.minimum(workspace_bytes, 2**62)
        words[abi.SCRATCH_OFFSET] = temporary_bytes
        words[abi.MAX_ARGUMENTS] = sizes.maximum(*widths)
        words[abi.RELEASES_GIL] = sizes.minimum(sizes.total(work) // _MIN_NOGIL_WORK, 1)
        words[abi.CLOCK] = clock
        if self.gpu:
            words[abi.GPU], words[abi.RELEASES_GIL] = self.gpu.address, 1
            words[abi.IF_MISALIGNED] = id(other) if (other := self.gpu.if_misaligned) else 0
        words[abi.RESULT_TYPE] = id(signature.result_type)
        words[abi.RETURNED_POSITION] = signature.returned_position
        addresses = list(map(address, objects))
        words += addresses[: len(signature.handlers)]
        words += [word for fetch in self.fetches for word in fetch]
        for written, read, *differences in signature.hazards:
            words += self._buffer(written)[0], self._buffer(read)[0], *differences
        layouts = [x for x in signature.outputs if isinstance(x, Layout)]
        for layout, at in zip(layouts, addresses[len(signature.handlers) :], strict=False):
            words += layout.nbytes, at
        encoded: bytes = sizes.call(b"".join, (packed(words), *code))
        return encoded


def encode(
    program: Program,
    signature: Signature,
    objects: Sequence[object],
    hint: PrecompileHint,
    timer: KernelTimer | None = None,
    gpu: Gpu | None = None,
) -> bytes:
    """The plan's words. `objects` are the signature's, or symbols for them."""
    native_library.get(hint)
    return _Encoder(program, signature, gpu).encode(objects, hint, timer)


def plan_from(words: bytes, objects: object) -> Plan:
    assert native_library.loaded is not None
    return native_library.loaded.bind_plan(Encoded.of(words, objects))


def make_plan(
    program: Program, signature: Signature, hint: PrecompileHint, timer: KernelTimer | None = None
) -> Plan:
    objects = signature.objects
    return plan_from(encode(program, signature, objects, hint, timer), objects)
