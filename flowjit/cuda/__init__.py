"""NVIDIA GPUs, as in `torch.cuda`. All work goes to each device's default stream."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace

from flowjit._pickling import publish as _publish
from flowjit.core import arguments, generator
from flowjit.core.device import DeviceLike, place
from flowjit.core.errors import OutOfMemoryError
from flowjit.core.tensor import Tensor
from flowjit.cuda import amp
from flowjit.ir import dtypes
from flowjit.ops.dtypes import typed_constructor
from flowjit.runtime.cuda import driver, memory
from flowjit.runtime.cuda.driver import LEGACY_STREAM, NOT_READY, CudaError, Device

__all__ = [
    "BoolTensor",
    "ByteTensor",
    "DoubleTensor",
    "Event",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "OutOfMemoryError",
    "amp",
    "current_device",
    "device",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "get_rng_state_all",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "reset_peak_memory_stats",
    "set_device",
    "set_rng_state",
    "set_rng_state_all",
    "synchronize",
]

BoolTensor = typed_constructor("Bool", dtypes.BOOL, is_cuda=True)
ByteTensor = typed_constructor("Byte", dtypes.U8, is_cuda=True)
IntTensor = typed_constructor("Int", dtypes.I32, is_cuda=True)
LongTensor = typed_constructor("Long", dtypes.I64, is_cuda=True)
HalfTensor = typed_constructor("Half", dtypes.F16, is_cuda=True)
FloatTensor = typed_constructor("Float", dtypes.F32, is_cuda=True)
DoubleTensor = typed_constructor("Double", dtypes.F64, is_cuda=True)


def _device(op: str, device: DeviceLike) -> Device:
    name = place(op, "cuda" if device is None else device)
    if name == "cpu":
        raise ValueError(f"{op}: expects a CUDA device, not {device!r}")
    return driver.device(name)


def device_count() -> int:
    """The number of GPUs, which is 0 without the driver or the `cuda` extra."""
    try:
        return driver.device_count()
    except CudaError:
        return 0


def is_available() -> bool:
    """Whether there is a GPU to use. If not, `flowjit.zeros(1, device="cuda")` says why."""
    return device_count() > 0


def current_device() -> int:
    """The index of the GPU that plain `"cuda"` means in this thread."""
    return _device("cuda.current_device", None).index


def set_device(device: DeviceLike) -> None:
    """Chooses the GPU that plain `"cuda"` means in this thread."""
    driver.current.index = _device("cuda.set_device", device).index


@contextmanager
def device(device: DeviceLike) -> Iterator[None]:
    """Inside the block, plain `"cuda"` means this GPU."""
    before, driver.current.index = driver.current.index, _device("cuda.device", device).index
    try:
        yield
    finally:
        driver.current.index = before


def synchronize(device: DeviceLike = None) -> None:
    """Waits for all work on the device."""
    _device("cuda.synchronize", device).call("cuCtxSynchronize")


def get_device_name(device: DeviceLike = None) -> str:
    """The model of the GPU."""
    handle = _device("cuda.get_device_name", device).handle
    name: bytes = driver.call("cuDeviceGetName", 256, handle)
    return name.partition(b"\0")[0].decode()


def get_device_capability(device: DeviceLike = None) -> tuple[int, ...]:
    """The compute capability, as (major, minor)."""
    return _device("cuda.get_device_capability", device).capability


def mem_get_info(device: DeviceLike = None) -> tuple[int, ...]:
    """The free and the total bytes of the device."""
    return tuple(map(int, _device("cuda.mem_get_info", device).call("cuMemGetInfo")))


def get_device_properties(device: DeviceLike = None) -> SimpleNamespace:
    """Its `name`, `total_memory`, and `major` and `minor` compute capability."""
    (major, minor), total = get_device_capability(device), mem_get_info(device)[1]
    return SimpleNamespace(
        name=get_device_name(device), total_memory=total, major=major, minor=minor
    )


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether there is a GPU, since each that flowjit runs on has bfloat16."""
    return is_available()


def is_initialized() -> bool:
    """Whether a GPU has been used."""
    return bool(driver.devices)


def manual_seed(seed: int) -> None:
    """Seeds the generator, which all devices share. Without a GPU it does nothing."""
    arguments.integer("cuda.manual_seed", "seed", seed)
    if is_available():
        generator.manual_seed(seed)


manual_seed_all = manual_seed


def get_rng_state(device: DeviceLike = None) -> Tensor:
    """The state of the generator, which all devices share."""
    return generator.get_rng_state()


def set_rng_state(new_state: Tensor, device: DeviceLike = None) -> None:
    generator.set_rng_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    return [get_rng_state() for _ in range(device_count())]


def set_rng_state_all(new_states: list[Tensor]) -> None:
    for state in new_states:
        set_rng_state(state)


def memory_allocated(device: DeviceLike = None) -> int:
    """The bytes that tensors hold."""
    return memory.pool(_device("cuda.memory_allocated", device)).allocated_bytes()


def memory_reserved(device: DeviceLike = None) -> int:
    """The bytes that tensors hold, and those that are kept for later ones."""
    return memory.pool(_device("cuda.memory_reserved", device)).reserved_bytes()


def max_memory_allocated(device: DeviceLike = None) -> int:
    """The most that `memory_allocated` has been, with the temporaries of ops."""
    return memory.pool(_device("cuda.max_memory_allocated", device)).peak_allocated


def max_memory_reserved(device: DeviceLike = None) -> int:
    """The most that `memory_reserved` has been."""
    return memory.pool(_device("cuda.max_memory_reserved", device)).peak_reserved


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    """Starts both of those maxima again from the present figures."""
    memory.pool(_device("cuda.reset_peak_memory_stats", device)).reset_peaks()


def empty_cache() -> None:
    """Gives the memory that is kept for later tensors back to the driver."""
    for device in list(driver.devices.values()):
        memory.pool(device).empty()


class Event:
    """A point in the work of the current GPU, to wait for or to time."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        self._timed = arguments.flag("cuda.Event", "enable_timing", enable_timing)
        self._device, self._recorded = _device("cuda.Event", None), False
        flags = arguments.flag("cuda.Event", "blocking", blocking) | (not self._timed) << 1
        self._handle = self._device.call("cuEventCreate", flags)
        self._release = self._device.finalizer("cuEventDestroy", self._handle)

    def record(self) -> None:
        """Marks the end of the work that has been queued so far."""
        self._device.call("cuEventRecord", self._handle, LEGACY_STREAM)
        self._recorded = True

    def query(self) -> bool:
        """Whether that work is done."""
        try:
            self._device.call("cuEventQuery", self._handle)
        except CudaError as error:
            if error.code != NOT_READY:
                raise
            return False
        return True

    def synchronize(self) -> None:
        """Waits for that work."""
        self._device.call("cuEventSynchronize", self._handle)

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to `end_event`."""
        if not isinstance(end_event, Event):
            raise arguments.wrong_type("Event.elapsed_time", "end_event", "an Event", end_event)
        if not all(event._timed and event._recorded for event in (self, end_event)):
            raise ValueError(
                "Event.elapsed_time: both events need enable_timing=True, and record()"
            )
        if not (self.query() and end_event.query()):
            raise RuntimeError("Event.elapsed_time: the work is not done; call synchronize() first")
        return float(self._device.call("cuEventElapsedTime", self._handle, end_event._handle))


_publish(__name__)
