"""`DataParallel`, for one device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from flowjit.core.tensor import Tensor
from flowjit.core.trees import tree_map
from flowjit.nn.modules.module import Module

__all__ = ["DataParallel"]


def moved_to(device: Any, tree: Any) -> Any:
    return tree_map(lambda x: x.to(device) if isinstance(x, Tensor) else x, tree)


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
            inputs, kwargs = moved_to(first.device, (inputs, kwargs))
        return self.module(*inputs, **kwargs)
