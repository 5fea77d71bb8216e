"""Helpers for convolution and pooling: per-dimension arguments, padding and the memory format."""

from collections.abc import Sequence
from typing import Any

from flowjit.core import arguments
from flowjit.core.device import channels_last
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ir import affine, build
from flowjit.ir.affine import Affine
from flowjit.ir.graph import Empty, Shape, Update, Value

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


def zeros_as(like: Value, shape: Shape) -> Value:
    return build.broadcast(build.size(0, like.dtype), shape)


def update_at(old: Value, new: Value, places: Sequence[Affine]) -> Value:
    """`old`, with `new` written at these indices of its last dimensions."""
    index = (*affine.identity(len(old.shape) - len(places)), *places)
    return Update(old.dtype, old.shape, (old, new), index)


def bordered(image: Value, padding: Padding) -> Value:
    """Pads an image whose channels are last. Its rows are long enough to zero just their ends."""
    if not any(map(any, padding)):
        return image
    (batch, height, width, channels), ((top, bottom), (left, right)) = image.shape, padding
    shape = batch, height + (top + bottom), width + (left + right), channels
    result: Value = Empty(image.dtype, shape, ())

    def put(new: Value, row: int, column: int) -> Value:
        return update_at(
            result, new, [Affine(x, ((d, 1),)) for d, x in enumerate((row, column, 0), 1)]
        )

    for count, first in (top, 0), (bottom, height + top):
        result = put(zeros_as(image, (batch, count, *shape[2:])), first, 0)
    for count, first in (left, 0), (right, width + left):
        result = put(zeros_as(image, (batch, height, count, channels)), top, first)
    return put(image, top, left)
