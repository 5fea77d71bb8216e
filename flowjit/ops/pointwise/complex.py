"""PyTorch's ops for complex tensors. Every tensor here is real, so they are trivial."""

from __future__ import annotations

from flowjit.core.composite import composite
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import BOOL


@composite("function property", aliases="conj resolve_conj resolve_neg")
def real(input: Tensor) -> Tensor:
    """`input` itself, since no tensor is complex."""
    return input


@composite("function method")
def isreal(input: Tensor) -> Tensor:
    """True for each element, since no tensor is complex."""
    return input.new_ones(input.shape, dtype=BOOL)


@composite("function")
def is_complex(input: Tensor) -> bool:
    """False, for any tensor."""
    return input.is_complex()
