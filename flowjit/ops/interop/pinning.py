"""Pinned memory, which only speeds up copies to a GPU. flowjit takes it as a hint."""

from __future__ import annotations

from flowjit.core.op import clone
from flowjit.core.registry import public
from flowjit.core.tensor import Tensor


@public("method")
def pin_memory(self: Tensor) -> Tensor:
    """A copy, in ordinary memory."""
    if not self.is_cpu:
        raise RuntimeError(f"pin_memory: the tensor must be on the CPU, not on {self.device}")
    return clone(self)


@public("method")
def is_pinned(self: Tensor) -> bool:
    return False
