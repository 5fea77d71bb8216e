"""Turns the standard's axes into dimensions."""

from collections.abc import Sequence

from flowjit.core.errors import DimensionError, InvalidError
from flowjit.core.tensor import Tensor


def dims_of(axes: Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """Wraps negative axes; None means all. Unlike in PyTorch, a 0-d array has no axis 0."""
    if axes is None:
        return tuple(range(rank))
    for axis in axes:
        if not -rank <= axis < rank:
            raise DimensionError(f"axis {axis} is out of range for {rank} dimensions")
    dims = tuple(axis % rank for axis in axes)
    if len(set(dims)) < len(dims):
        raise InvalidError(f"axes {list(axes)} name a dimension more than once")
    return dims


def dim_of(axis: int | None, x: Tensor) -> int:
    """Wraps a negative axis. Only a vector's may be None."""
    if axis is None and x.ndim != 1:
        raise InvalidError(f"axis must be given for shape {list(x.shape)}, which is no vector's")
    return dims_of([axis or 0], x.ndim)[0]
