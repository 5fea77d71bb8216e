"""What the readers and the writer share: their error, their limits, and the making of tensors."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable
from pickle import UnpicklingError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowjit.core import host
from flowjit.core.parameter import Parameter
from flowjit.core.tensor import Size, Tensor

MAX_DEPTH, MAX_ITEMS = 100, 2_000_000
# A subclass comes before its base.
SEQUENCES: dict[str, Any] = {"size": Size, "tuple": tuple, "list": list, "set": set}
MAPPINGS: dict[str, Any] = {"counter": Counter, "ordered": OrderedDict, "dict": dict}

# Takes a tensor on the CPU and the device that it was saved from, and puts it where it belongs.
Placer = Callable[[Tensor, str], Tensor]


class CheckpointError(RuntimeError, UnpicklingError):
    """A file is damaged, foreign, or holds more than data."""


class Budget:
    """Ends a walk over containers that hold themselves, or each other many times over."""

    def __init__(self, error: type[Exception]) -> None:
        self.error, self.left = error, MAX_ITEMS

    def spend(self, depth: int) -> None:
        self.left -= 1
        if depth > MAX_DEPTH:
            raise self.error(f"containers are nested more than {MAX_DEPTH} deep")
        if self.left < 0:
            raise self.error(f"there are more than {MAX_ITEMS:,} items outside tensors")


def tensor_from(array: NDArray[Any]) -> Tensor:
    # Kernels count on a bool being 0 or 1, which a file need not respect.
    values = np.asarray(array.view(np.uint8) != 0) if array.dtype == np.bool_ else array
    return host.from_data("load", values)


def as_leaf(tensor: Tensor, requires_grad: bool, is_parameter: bool) -> Tensor:
    if is_parameter:
        return Parameter(tensor, requires_grad)
    return tensor.detach().requires_grad_(requires_grad)
