"""`Variable`, which older programs put around tensors."""

from typing import Any

from flowjit.core import arguments
from flowjit.core.autograd_graph import detached
from flowjit.core.tensor import Tensor


class _AnyTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_AnyTensor):
    """A leaf that shares the memory of `data`. Every tensor counts as an instance."""

    def __new__(cls, data: Tensor, requires_grad: bool = False) -> Any:
        return detached(arguments.tensor("Variable", "data", data)).requires_grad_(requires_grad)
