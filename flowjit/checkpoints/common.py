"""Limits, container types and checks that the checkpoint readers and the writer share."""

from __future__ import annotations

import struct
from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pickle import UnpicklingError
from typing import Any

from flowjit.checkpoints.placeholder import PlaceholderError
from flowjit.core.tensor import Size, Tensor
from flowjit.errors import CheckpointError
from flowjit.ops.interop import copy_pickle
from flowjit.ops.parameter import Parameter
from flowjit.runtime.array import LayoutError

MAX_DEPTH, MAX_ITEMS = 100, 2_000_000
# A subclass comes before its base.
SEQUENCES: dict[str, Any] = {"size": Size, "tuple": tuple, "list": list, "set": set}
MAPPINGS: dict[str, Any] = {"counter": Counter, "ordered": OrderedDict, "dict": dict}


@contextmanager
def as_checkpoint_errors() -> Iterator[None]:
    """Reports an error as a `CheckpointError`. Parsing a damaged file can raise nearly anything."""
    try:
        yield
    except CheckpointError:
        raise
    except (
        ArithmeticError, AttributeError, LayoutError, LookupError, PlaceholderError, RecursionError,
        TypeError, UnpicklingError, ValueError, struct.error,
    ) as error:  # fmt: skip
        raise CheckpointError(f"the file is inconsistent: {error!r:.300}") from error


class WalkLimits:
    """Stops a walk over containers that are cyclic, or that expand exponentially."""

    def __init__(self, error: type[Exception]) -> None:
        self.error, self.left = error, MAX_ITEMS

    def spend(self, depth: int) -> None:
        self.left -= 1
        if depth > MAX_DEPTH:
            raise self.error(f"containers are nested more than {MAX_DEPTH} deep")
        if self.left < 0:
            raise self.error(f"there are more than {MAX_ITEMS:,} items outside tensors")


def as_leaf(tensor: Tensor, requires_grad: bool, is_parameter: bool) -> Tensor:
    if requires_grad and not tensor.dtype.is_differentiable:
        raise CheckpointError(f"a tensor of {tensor.dtype.name} cannot require a gradient")
    if is_parameter:
        return Parameter(tensor, requires_grad)
    return tensor.detach().requires_grad_(requires_grad)


def is_data_attribute(owner: object, name: object, value: object) -> bool:
    """False for attributes that control flowjit or Python, as `__array_interface__` does."""
    if not isinstance(name, str):
        return False
    if name.startswith("__") and name.endswith("__"):  # Text, as in `__file__`, is harmless.
        return value is None or isinstance(value, str)
    return not (isinstance(owner, Tensor) and copy_pickle.is_internal(name))


def set_attributes(owner: object, attributes: Mapping[str, Any]) -> None:
    for name, value in attributes.items():
        if not is_data_attribute(owner, name, value):
            raise CheckpointError(f"a {type(owner).__name__} cannot have the attribute {name!r}")
        vars(owner)[name] = value
