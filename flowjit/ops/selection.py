"""`combinations`, `nonzero_static` and `fill`."""

from __future__ import annotations

from flowjit.core import arguments
from flowjit.core.composite import composite, require_rank
from flowjit.core.tensor import Operand, Tensor
from flowjit.ir.dtypes import I64
from flowjit.ops.creation import arange
from flowjit.ops.shape.cat_split import cat, stack
from flowjit.ops.sort import searchsorted


@composite("function")
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each choice of `r` elements, in the order of `itertools.combinations`."""
    require_rank("input", input, 1, 1)
    arguments.require_range("r", r, 0)
    if not r:
        return input.new_empty(0)
    places = arange(len(input), device=input.device)
    chosen = places.unsqueeze(1)
    for _ in range(r - 1):
        rows, added = (places + with_replacement > chosen[:, -1:]).nonzero(as_tuple=True)
        chosen = cat([chosen[rows], added.unsqueeze(1)], 1)
    return input[chosen]


@composite("function method out")
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """`nonzero`, cut or padded to `size` rows. So its shape does not depend on the values."""
    arguments.require_range("size", size, 0)
    if not input.ndim or not input.numel():
        return input.new_full((size, input.ndim), fill_value, dtype=I64)
    counts = (input.reshape(-1) != 0).cumsum(0)
    flat = searchsorted(counts, arange(size, device=input.device), right=True)
    rest, columns = flat, []
    for length in reversed(input.shape):
        columns.append(rest % length)
        rest = rest // length
    return stack(columns[::-1], 1).masked_fill((flat == len(counts)).unsqueeze(1), fill_value)


@composite("function")
def fill(input: Tensor, value: Operand) -> Tensor:
    """`Tensor.fill_` on a copy."""
    return input.clone().fill_(value)
