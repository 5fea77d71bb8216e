"""`DataParallel`, for one device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from flowjit.core.tensor import Tensor
from flowjit.nn.modules.module import Module

__all__ = ["DataParallel"]


def _moved(value: Any, device: Any) -> Any:
    if isinstance(value, Tensor):
        return value.to(device)
    if type(value) is dict:
        return {name: _moved(x, device) for name, x in value.items()}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))([_moved(x, device) for x in value])
    return value


class DataParallel(Module):
    """Calls `module` on its own device, and moves the inputs there if that is a GPU.

    To use several GPUs, use `DistributedDataParallel`.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.module, self.device_ids = module, list(device_ids or ())
        self.output_device, self.dim = output_device, dim

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        first = next(self.module.parameters(), None)
        if first is not None and first.is_cuda:
            inputs, kwargs = _moved((inputs, kwargs), first.device)
        return self.module(*inputs, **kwargs)
