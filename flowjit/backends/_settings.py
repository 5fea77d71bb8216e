"""Settings of the whole library: the default device, determinism, and hints."""

from flowjit.core import arguments
from flowjit.core import device as devices
from flowjit.core.op import forget_plans
from flowjit.runtime.cuda import plan


def set_default_device(device: devices.DeviceLike) -> None:
    """Sets the device of this thread's new tensors, where a call names none."""
    devices.set_default(None if device is None else devices.device(device))


def get_default_device() -> devices.device:
    """The device of new tensors. It starts as the CPU."""
    return devices.device(devices.place("get_default_device", devices.default.chosen))


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Makes an op raise, or only warn, if its result could differ between runs.

    None can on the CPU. On a GPU, those can that write or add floats at computed indices.
    """
    given = {"mode": mode, "warn_only": warn_only}.items()
    plan.determinism[:] = [arguments.flag("use_deterministic_algorithms", *x) for x in given]
    forget_plans()


def are_deterministic_algorithms_enabled() -> bool:
    return plan.determinism[0]


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    return plan.determinism[1]


def get_num_interop_threads() -> int:
    """Always 1: ops run one after another, each on all the threads."""
    return 1


def set_num_interop_threads(threads: int, /) -> None:
    """A hint, which changes nothing."""
    arguments.at_least("set_num_interop_threads", "its argument", threads, 1)


def set_flush_denormal(mode: bool, /) -> bool:
    """Returns False, as PyTorch does where subnormal numbers cannot be flushed."""
    return False
