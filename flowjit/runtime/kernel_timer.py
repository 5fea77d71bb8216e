"""Times each kernel of a plan, for the profiler."""

import ctypes
from collections.abc import Sequence
from time import monotonic_ns

from flowjit.lowering.schedule import Launch
from flowjit.runtime.cuda import driver


class KernelTimer:
    """A plan that is made with a timer marks the time before each launch, and after the last."""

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


class CudaKernelTimer(KernelTimer):
    def __init__(self, device: driver.Device) -> None:
        super().__init__()
        self._device = device
        self._events: list[object] = []

    def mark(self) -> None:
        self._events.append(self._device.call("cuEventCreate", 0))
        self._device.call("cuEventRecord", self._events[-1], driver.LEGACY_STREAM)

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
