"""The indices of nonzero elements. These ops synchronise, since values decide their sizes."""

from __future__ import annotations

from typing import Any

from flowjit.core.composite import Ints, composite
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ir import affine
from flowjit.ir.dtypes import INTEGERS
from flowjit.ops.index.advanced import MOST_COORDINATES, mask_coordinates, mask_positions
from flowjit.ops.index.gather import ensure_1d
from flowjit.ops.shape.cat_split import stack


@composite("function method out")
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The indices of the nonzero elements: one row each, or with `as_tuple` one vector per dim."""
    # This saves a GPU launches and waits. A CPU is better served by whole vectors of each index.
    if input.is_cuda and 0 < input.ndim <= MOST_COORDINATES:
        rows = mask_coordinates(input.detach())
        return rows.unbind(1) if as_tuple else rows
    found = mask_positions(ensure_1d(input.bool()))
    if as_tuple:
        return found
    return stack(found, 1) if input.ndim > 1 else found[0].unsqueeze(1)[:, : input.ndim]


@composite("function method out")
def argwhere(input: Tensor) -> Tensor:
    """The indices of the nonzero elements, one row each. The same as `nonzero`."""
    found: Tensor = nonzero(input)
    return found


@composite("function")
def unravel_index(indices: Tensor, shape: Ints) -> tuple[Tensor, ...]:
    """Converts flat indices to a tuple of coordinates in a tensor of this `shape`."""
    if indices.dtype not in INTEGERS or any(n < 1 for n in shape):
        raise InvalidError(f"{indices.dtype.name} indices do not suit the shape {list(shape)}")
    steps = affine.row_major(shape)
    return tuple(indices.long() // step % n for step, n in zip(steps, shape, strict=True))
