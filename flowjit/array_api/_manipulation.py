"""The functions that rearrange, join and index arrays."""

from __future__ import annotations

from typing import Any

import flowjit as flow
from flowjit.array_api._axes import dim_of, dims_of
from flowjit.array_api._dtypes import as_indices, promoted
from flowjit.core import arguments
from flowjit.core.composite import Ints, Tensors, checked, require_rank
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor

__all__ = [
    *("broadcast_arrays", "broadcast_shapes", "broadcast_to", "concat", "expand_dims", "flip"),
    *("moveaxis", "permute_dims", "repeat", "reshape", "roll", "squeeze", "stack", "take"),
    *("take_along_axis", "tile", "unstack"),
]


@checked
def broadcast_arrays(*arrays: Tensor) -> tuple[Tensor, ...]:
    """Views of the arrays, all of one shape."""
    return tuple(flow.broadcast_tensors(*arrays))


@checked
def broadcast_shapes(*shapes: Ints) -> tuple[int, ...]:
    """The shape that these shapes broadcast to."""
    return tuple(flow.broadcast_shapes(*shapes))


@checked
def broadcast_to(x: Tensor, /, shape: Ints) -> Tensor:
    """A view of `x` that is repeated to fill `shape`."""
    return x.expand(arguments.shape("broadcast_to", [shape]))


@checked
def concat(arrays: Tensors, /, *, axis: int | None = 0) -> Tensor:
    """Joins the arrays along `axis`. With None, they are flattened first."""
    if not arrays:
        raise InvalidError("arrays is empty")
    if axis is None:
        return flow.cat([x.reshape(-1) for x in promoted(*arrays)])
    for x in arrays:  # PyTorch would pass over an empty vector.
        require_rank("each array", x, arrays[0].ndim, arrays[0].ndim)
    return flow.cat(promoted(*arrays), dim_of(axis, arrays[0]))


@checked
def stack(arrays: Tensors, /, *, axis: int = 0) -> Tensor:
    """Joins arrays of one shape along a new axis."""
    if not arrays:
        raise InvalidError("arrays is empty")
    return flow.stack(promoted(*arrays), axis)


@checked
def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Views of the slices along `axis`."""
    return x.unbind(dim_of(axis, x))


@checked
def expand_dims(x: Tensor, /, axis: Ints = (0,)) -> Tensor:
    """A view with an axis of size 1 at each of these positions of the result."""
    for dim in sorted(dims_of(axis, x.ndim + len(axis))):
        x = x.unsqueeze(dim)
    return x


@checked
def squeeze(x: Tensor, /, axis: Ints) -> Tensor:
    """A view without these axes, each of which must have size 1."""
    dims = dims_of(axis, x.ndim)
    if any(x.shape[dim] != 1 for dim in dims):
        raise InvalidError(f"axis {list(axis)} of shape {list(x.shape)} must have size 1")
    return x.squeeze(dims)


@checked
def flip(x: Tensor, /, *, axis: Ints | None = None) -> Tensor:
    """A copy with these axes, or all, in reverse."""
    return x.flip(dims_of(axis, x.ndim))


@checked
def moveaxis(x: Tensor, source: Ints, destination: Ints, /) -> Tensor:
    """A view with axes moved to other places. The rest keep their order."""
    return x.movedim(dims_of(source, x.ndim), dims_of(destination, x.ndim))


@checked
def permute_dims(x: Tensor, /, axes: Ints) -> Tensor:
    """A view with the axes in this order."""
    return x.permute(axes)


@checked
def reshape(x: Tensor, /, shape: Ints, *, copy: bool | None = None) -> Tensor:
    """`x` in another shape. `copy=True` always copies, and `copy=False` raises if it must."""
    if copy is None:
        return x.reshape(shape)
    return (x.clone(memory_format=flow.contiguous_format) if copy else x).view(shape)


@checked
def repeat(x: Tensor, repeats: Any, /, *, axis: int | None = None) -> Tensor:
    """Repeats each slice along `axis`, or each element of the flattened array."""
    counts = as_indices("repeats", repeats) if isinstance(repeats, Tensor) else None
    return x.repeat_interleave(
        arguments.integer("repeat", "repeats", repeats) if counts is None else counts,
        None if axis is None else dim_of(axis, x),
    )


@checked
def roll(x: Tensor, /, shift: Ints, *, axis: Ints | None = None) -> Tensor:
    """Shifts the elements cyclically along each axis, or along the flattened array."""
    if axis is None:
        return x.roll(shift)
    shifts = shift * len(axis) if len(shift) == 1 else shift
    if len(shifts) != len(axis):
        raise InvalidError(f"shift {list(shift)} must have an entry for each of axis {list(axis)}")
    return x.roll(shifts, [dim_of(one, x) for one in axis]) if axis else x.clone()


@checked
def tile(x: Tensor, repetitions: Ints, /) -> Tensor:
    """Copies of the whole array, side by side."""
    return x.tile(repetitions)


@checked
def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    """The slices along `axis` at `indices`. A negative index counts from the end."""
    before = [slice(None)] * dim_of(axis, x)
    taken = x[*before, as_indices("indices", indices)]
    return taken if indices.ndim else taken.clone()  # A 0-d index gives a view.


@checked
def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    """The elements of each line along `axis` that the same line of `indices` names."""
    return x.take_along_dim(as_indices("indices", indices), dim_of(axis, x))
