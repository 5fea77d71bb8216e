"""Makes plans for a GPU. A call queues its kernels, and waits only for a check's result.

They are encoded and launched as the CPU's are. This file adds the cases that need Python.
"""

import ctypes
import warnings
from collections.abc import Sequence
from time import monotonic_ns
from typing import Any

from flowjit.ir.kernel import Kernel, Program
from flowjit.lowering.schedule import Launch
from flowjit.runtime.cache.lookup import PrecompileHint
from flowjit.runtime.cuda import driver, memory
from flowjit.runtime.cuda.driver import Device
from flowjit.runtime.native import abi
from flowjit.runtime.plan import KernelTimer, Plan, Signature, encode, plan_from
from flowjit.runtime.steps import Gpu


class CudaKernelTimer(KernelTimer):
    """Native code records an event in place of each mark."""

    def __init__(self, device: Device) -> None:
        super().__init__()
        self._device = device
        self._releases: list[object] = []
        # For aligned arguments and for others: a count of the recorded events, and the events.
        self._tables: list[tuple[Sequence[Launch], Any]] = []

    def words_for(self, launches: Sequence[Launch]) -> int:
        words = (ctypes.c_int64 * (len(launches) + 2))()
        for k in range(1, len(words)):
            event = self._device.call("cuEventCreate", 0)
            self._releases.append(self._device.finalizer("cuEventDestroy", event))
            words[k] = int(event)
        self._tables.append((launches, words))
        return ctypes.addressof(words)

    def take(self) -> list[int]:
        """Waits for the GPU to reach the last mark."""
        for launches, words in self._tables:
            if events := words[1 : 1 + words[0]]:
                self.launches, words[0], call = launches, 0, self._device.call
                call("cuEventSynchronize", events[-1])
                now = monotonic_ns()
                return [
                    now - round(1e6 * call("cuEventElapsedTime", x, events[-1])) for x in events
                ]
        return []


class _Plans:
    """A program's plan for aligned arguments, which allow vector accesses, and that for others."""

    def __init__(
        self,
        program: Program,
        signature: Signature,
        hint: PrecompileHint,
        device: Device,
        timer: KernelTimer | None,
    ) -> None:
        self.program, self.hint, self.timer = program, hint, timer
        self.device, self.pool = device, memory.pool(device)
        self.signature = signature
        self._plans: dict[bool, Plan] = {}

    def get(self, aligned: bool) -> Plan:
        """Loading kernels takes device memory too, so this empties the pool if there is none."""
        for _ in range(2):
            try:
                return self._plans.get(aligned) or self._plans.setdefault(
                    aligned, self._new(aligned)
                )
            except driver.CudaError as error:
                if error.code != driver.OUT_OF_MEMORY:
                    raise
                self.pool.empty()
        self.signature.handlers[abi.OUT_OF_MEMORY - 1]()
        raise AssertionError("the handler for a lack of memory must raise")

    def _new(self, aligned: bool) -> Plan:
        handlers = list(self.signature.handlers)
        handlers[abi.OUT_OF_MEMORY - 1] = self._out_of_memory
        signature = self.signature._replace(handlers=handlers)
        other, objects = self._misaligned if aligned else None, signature.objects
        gpu = Gpu(self.device.target, self.device.function, self.pool.address, other)
        words = encode(self.program, signature, objects, self.hint, self.timer, gpu)
        return plan_from(words, (self, objects, gpu))

    def _misaligned(self, *args: Any) -> Any:
        return self.get(aligned=False)(*args)

    def _out_of_memory(self, *args: Any) -> Any:
        """No kernel has been launched yet, so the call can be made again."""
        handler = self.signature.handlers[abi.OUT_OF_MEMORY - 1]
        return (self.get(aligned=True) if self.pool.collect() else handler)(*args)


determinism = [False, False]  # Whether it is required, and whether a lack of it only warns.


def _races(program: Program) -> bool:
    """Whether the order of a scatter's writes to one element can change its result."""
    return any(
        x.mode == "set" or (x.mode in ("add", "mul") and x.value.dtype.is_floating_point)
        for kernel in program.kernels
        for x in (kernel.body.stores if isinstance(kernel, Kernel) else ())
        if x.index is not None
    )


def make_plan(
    program: Program,
    signature: Signature,
    hint: PrecompileHint,
    place: str,
    timer: KernelTimer | None = None,
) -> Plan:
    is_required, only_warns = determinism
    if is_required and _races(program):
        message = "on a GPU its writes at computed indices come in any order, so runs may differ"
        if not only_warns:
            raise RuntimeError(f"{hint[0]}: {message}; see use_deterministic_algorithms")
        warnings.warn(f"{hint[0]}: {message}", stacklevel=2)
    return _Plans(program, signature, hint, driver.device(place), timer).get(aligned=True)


def load_for(plan: Any, arrays: Sequence[Any]) -> None:
    """Loads any kernels that a GPU's plan still lacks for these arrays, and launches none."""
    if any(x._address & 15 for x in arrays):
        plans, *_ = plan.__self__.kept
        plans.get(aligned=False)
