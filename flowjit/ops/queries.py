"""Rarely asked questions about a tensor, and methods that older programs use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from flowjit.core import arguments, promotion
from flowjit.core.autograd_graph import edge_of
from flowjit.core.composite import composite
from flowjit.core.registry import public
from flowjit.core.tensor import Operand, Tensor


@public("property")
def retains_grad(self: Tensor) -> bool:
    """Whether `retain_grad` was called on this tensor, which is not a leaf."""
    if self.is_leaf:
        return False
    node, output = edge_of(self)
    return output in (node.retains or ())


def _list_false(name: str) -> None:
    def answer(self: Tensor) -> bool:
        return False

    answer.__doc__ = "False, for any tensor."
    public("property", name=name)(answer)


for _kind in "ipu maia meta mkldnn mps mtia nested sparse_csr vulkan xla xpu".split():
    _list_false(f"is_{_kind}")


@composite("function method")
def get_device(input: Tensor) -> int:
    """The index of the tensor's GPU, or -1 on the CPU."""
    return -1 if input.is_cpu else input.device.index or 0


@composite("function method")
def is_nonzero(input: Tensor) -> bool:
    """Whether the only element is not zero."""
    return bool(input)


@composite("function method")
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes are equal."""
    return input.shape == other.shape


@composite("function method")
def is_signed(input: Tensor) -> bool:
    """Whether the dtype has negative numbers."""
    return input.dtype.kind not in ("bool", "uint")


@composite("method")
def dim_order(self: Tensor) -> tuple[int, ...]:
    """The dimensions, from the outermost in memory to the innermost."""
    is_row_major = self.is_contiguous()
    if is_row_major != (self.ndim == 4 and self.permute(0, 2, 3, 1).is_contiguous()):
        return tuple(range(self.ndim)) if is_row_major else (0, 2, 3, 1)
    return tuple(promotion.dimension_order(self.shape, [self._layout]))


@composite("method")
def to_dense(self: Tensor) -> Tensor:
    """The tensor itself, since every tensor is dense."""
    return self


@public("method")
def __reversed__(self: Tensor) -> Tensor:
    return self.flip(0) if self.ndim else self


@public("method")
def __div__(self: Tensor, other: Operand) -> Tensor:
    return self / other


@public("method")
def __rdiv__(self: Tensor, other: Operand) -> Tensor:
    return other / arguments.tensor("__rdiv__", "self", self)


@public("method")
def apply_(self: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replaces each element by the result of a Python function of it."""
    if self.requires_grad:
        raise RuntimeError("apply_: a Python function has no gradient, so call detach() first")
    if not self.is_cpu:
        raise TypeError("apply_: runs only on the CPU; call .cpu() first")
    values = map(arguments.function("apply_", "callable", callable), self.reshape(-1).tolist())
    return self.copy_(self.new_tensor(list(values)).view(self.shape))
