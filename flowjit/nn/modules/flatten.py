"""`Flatten` and `Unflatten`."""

from typing import Any

from flowjit.core.tensor import Tensor
from flowjit.nn.modules.function_module import FunctionModule

__all__ = ["Flatten", "Unflatten"]


def _flatten(input: Tensor, start_dim: int = 1, end_dim: int = -1) -> Tensor:
    """Flattens a range of dimensions: by default, all but the batch."""
    return input.flatten(start_dim, end_dim)


def _unflatten(input: Tensor, dim: int, unflattened_size: Any) -> Tensor:
    """Divides a dimension into several."""
    return input.unflatten(dim, unflattened_size)


# fmt: off
class Flatten(FunctionModule, of=_flatten): ...
class Unflatten(FunctionModule, of=_unflatten): ...
# fmt: on
