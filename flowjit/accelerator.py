"""As in `torch.accelerator`. The only accelerator is a CUDA device."""

from flowjit._pickling import publish as _publish
from flowjit.core.device import device
from flowjit.cuda import current_device as current_device_index
from flowjit.cuda import device_count, is_available, synchronize
from flowjit.cuda import set_device as set_device_index

__all__ = [
    "current_accelerator",
    "current_device_index",
    "device_count",
    "is_available",
    "set_device_index",
    "synchronize",
]


def current_accelerator(check_available: bool = False) -> device | None:
    return device("cuda") if is_available() else None


_publish(__name__)
