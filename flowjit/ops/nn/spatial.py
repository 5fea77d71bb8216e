"""Helpers for convolution and pooling: per-dimension arguments, and the memory format."""

from collections.abc import Sequence
from typing import Any

from flowjit.core import arguments
from flowjit.core.device import channels_last
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ir.graph import Shape

Padding = Sequence[tuple[int, int]]  # Before and after each dimension but the first two.


def per_dimension(op: str, name: str, given: Any, rank: int, least: int) -> Shape:
    """Expands one int, or checks `rank` of them, for an argument such as `stride`."""
    values = arguments.integers(op, name, given)
    if len(values) not in (1, rank) or min(values) < least:
        raise InvalidError(f"{op}: {name} must be 1 or {rank} ints >= {least}, not {given}")
    return values * (rank // len(values))


def is_channels_last(tensor: Tensor) -> bool:
    strides = tensor._layout.strides
    return len(strides) == 4 and 0 < strides[1] < strides[3] <= strides[2] <= strides[0]


def in_format_of(input: Tensor, result: Tensor) -> Tensor:
    """Makes `result` dense, in channels-last order if `input` is."""
    last = is_channels_last(input) and result.ndim == 4
    return result.contiguous(memory_format=channels_last) if last else result.contiguous()
