"""Plans for a GPU. A call queues its kernels and returns, and waits only for a check's result."""

import ctypes
from collections.abc import Sequence
from time import monotonic_ns
from typing import Any

from flowjit.ir.dtypes import BOOL, F32, F64, DType
from flowjit.ir.kernel import Kernel, Memory, Program, ScalarInput
from flowjit.lowering.schedule import Launch
from flowjit.runtime.array import Layout
from flowjit.runtime.cache import lookup
from flowjit.runtime.cache.lookup import PrecompileHint
from flowjit.runtime.cuda import driver, memory
from flowjit.runtime.cuda.driver import LEGACY_STREAM, Device
from flowjit.runtime.loading import schedule_and_load
from flowjit.runtime.native import abi
from flowjit.runtime.plan import KernelTimer, Signature
from flowjit.runtime.workspace import place_temporaries

_STATUS_BYTES = 64


def _slot(words: Any, number: int, dtype: DType) -> Any:
    """One word of the parameters, as `dtype`. The driver reads only the low bytes of an integer."""
    kinds: dict[DType, Any] = {F32: ctypes.c_float, F64: ctypes.c_double, BOOL: ctypes.c_bool}
    return kinds.get(dtype, ctypes.c_int64).from_buffer(words, 8 * number)


class _Step:
    """One launch. Its parameters are the buffers, a status word if it checks, scalars and sizes."""

    def __init__(
        self, launch: Launch, buffers: Sequence[Memory], device: Device, hint: PrecompileHint
    ) -> None:
        kernel, params = launch.kernel, launch.params
        self.function = device.function(launch.variant, hint)
        self.shape = (params.tasks, 1, 1, params.threads, 1, 1, params.scratch_bytes)
        self.status = kernel.status if isinstance(kernel, Kernel) else 0
        # The status word's address comes after those of the program's buffers.
        starts = list(zip(launch.buffers, launch.shifts(buffers), strict=True))
        self.buffers = list(enumerate(starts + [(-1, 0)] * bool(self.status)))
        first = len(self.buffers)
        leading = first + len(launch.scalars)
        self.words = (ctypes.c_int64 * (leading + len(params.sizes)))(*[0] * leading, *params.sizes)
        start = ctypes.addressof(self.words)
        addresses = range(start, start + 8 * len(self.words), 8)
        self.pointers = (ctypes.c_void_p * len(addresses))(*addresses)
        self.parameters = ctypes.addressof(self.pointers)
        self.passed = []
        for number, (source, dtype) in enumerate(launch.scalars, first):
            if isinstance(source, ScalarInput):
                self.passed.append((_slot(self.words, number, dtype), source.position))
            else:
                _slot(self.words, number, dtype).value = source


class _Schedule:
    def __init__(
        self, program: Program, device: Device, aligned: bool, hint: PrecompileHint
    ) -> None:
        buffers, self.launches = schedule_and_load(
            program, hint, device.function, device.target, aligned=aligned
        )
        self.steps = [_Step(launch, buffers, device, hint) for launch in self.launches]
        placement = place_temporaries(buffers, [launch.buffers for launch in self.launches])
        self.offsets, self.status_offset = placement.offsets, placement.total
        self.checks = any(step.status for step in self.steps)
        self.workspace_bytes = self.status_offset + _STATUS_BYTES * self.checks
        slots = [pair for step in self.steps for pair in step.passed]
        self.integers = sorted({at for slot, at in slots if isinstance(slot, ctypes.c_int64)})


class CudaKernelTimer(KernelTimer):
    def __init__(self, device: Device) -> None:
        super().__init__()
        self._device = device
        self._events: list[object] = []

    def mark(self) -> None:
        self._events.append(self._device.call("cuEventCreate", 0))
        self._device.call("cuEventRecord", self._events[-1], LEGACY_STREAM)

    def take(self) -> list[int]:
        """Waits for the GPU to reach the last mark."""
        events, self._events, call = self._events, [], self._device.call
        if events:
            call("cuEventSynchronize", events[-1])
        now = monotonic_ns()
        marks = [now - round(1e6 * call("cuEventElapsedTime", x, events[-1])) for x in events]
        for event in events:
            call("cuEventDestroy", event)
        return marks


class CudaPlan:
    def __init__(
        self,
        program: Program,
        signature: Signature,
        hint: PrecompileHint,
        place: str,
        timer: CudaKernelTimer | None = None,
    ) -> None:
        self.timer = timer
        self.program, self.signature, self.hint = program, signature, hint
        self.device = driver.device(place)
        self.pool, self.launch = memory.pool(self.device), driver.api().cuLaunchKernel
        self.inputs = [(k, x.number) for k, x in enumerate(program.buffers) if x.role == "input"]
        self.outputs = [
            (k, signature.outputs[x.number])
            for k, x in enumerate(program.buffers)
            if x.role == "output"
        ]
        # Vector accesses need aligned addresses, which are known only at the call.
        self.schedules: dict[bool, _Schedule] = {}

    def _load(self, aligned: bool) -> _Schedule | None:
        """Loading kernels takes device memory too, so this empties the pool if there is none."""
        for _ in range(2):
            try:
                self.schedules[aligned] = _Schedule(self.program, self.device, aligned, self.hint)
                return self.schedules[aligned]
            except driver.CudaError as error:
                if error.code != driver.OUT_OF_MEMORY:
                    raise
                self.pool.empty()
        return None

    def load(self, args: Sequence[Any]) -> None:
        """Loads the kernels that a call with these arguments needs, and launches none."""
        aligned = not any(args[position]._address & 15 for _, position in self.inputs)
        if not (self.schedules.get(aligned) or self._load(aligned)):
            self.signature.handlers[abi.OUT_OF_MEMORY - 1](*args)

    def __call__(self, *args: Any) -> Any:
        # Another thread or a finalizer may replace an argument's memory, so each is held here.
        addresses, held, bits = {}, {}, 0
        for buffer, position in self.inputs:
            held[buffer] = storage = args[position]._storage
            if not (start := storage.address):
                return self.signature.handlers[abi.NO_VALUES - 1](*args)
            addresses[buffer] = address = start + args[position]._offset
            bits |= address
        aligned = not bits & 15
        schedule = self.schedules.get(aligned) or self._load(aligned)
        if schedule is None:
            return self.signature.handlers[abi.OUT_OF_MEMORY - 1](*args)
        results: list[Any] = []
        status = _check_arguments(schedule, self.signature, addresses, args)
        status = status or self._run(schedule, addresses, args, results)
        if status:
            results.clear()
            return self.signature.handlers[status - 1](*args)
        if len(results) > 1:
            return tuple(results)
        return results[0] if results else args[self.signature.returned_position]

    def _run(
        self, schedule: _Schedule, addresses: dict[int, int], args: Any, results: list[Any]
    ) -> int:
        for buffer, output in self.outputs:
            if not isinstance(output, Layout):
                addresses[buffer] = args[output]
                continue
            storage = self.pool.allocate(output.nbytes)
            if storage is None:
                return abi.OUT_OF_MEMORY
            result = object.__new__(self.signature.result_type)
            result._storage, result._layout, result._offset = storage, output, 0
            addresses[buffer] = storage.address
            results.append(result)
        if schedule.workspace_bytes or schedule.offsets:
            workspace = self.pool.allocate(min(schedule.workspace_bytes, 2**62))
            if workspace is None:
                return abi.OUT_OF_MEMORY
            addresses.update((k, workspace.address + at) for k, at in schedule.offsets.items())
            addresses[-1] = workspace.address + schedule.status_offset
        with self.device:
            lookup.counts["launches"] += len(schedule.steps)
            if schedule.checks:
                driver.call("cuMemsetD32Async", addresses[-1], 0, 1, LEGACY_STREAM)
            if self.timer:
                self.timer.launches = schedule.launches
                self.timer.mark()
            for step in schedule.steps:
                with self.device.launching:
                    for number, (buffer, shift) in step.buffers:
                        step.words[number] = addresses[buffer] + shift
                    for slot, position in step.passed:
                        slot.value = args[position]
                    (status,) = self.launch(
                        step.function, *step.shape, LEGACY_STREAM, step.parameters, 0
                    )
                if status:
                    raise driver.failure("cuLaunchKernel", status)
                if self.timer:
                    self.timer.mark()
                if step.status and _is_set(addresses[-1]):
                    return abi.FAILED_CHECK - 1 + step.status
        return 0


def _check_arguments(
    schedule: _Schedule, signature: Signature, addresses: dict[int, int], args: Any
) -> int:
    for position in schedule.integers:
        if type(args[position]) is int and not -(2**63) <= args[position] < 2**63:
            return abi.NUMBER_TOO_LARGE
    for written, read, least, greatest, harmless in signature.hazards:
        apart = addresses[written] - addresses[read]
        if least <= apart <= greatest and apart != harmless:
            return abi.OVERLAP
    return 0


def _is_set(address: int) -> bool:
    word = ctypes.c_int32()
    driver.call("cuMemcpyDtoH", ctypes.addressof(word), address, 4)
    return bool(word.value)
