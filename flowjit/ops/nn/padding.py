"""Zero padding and strided updates of graph values, for convolutions. `pad` is in `shape/`."""

from __future__ import annotations

from collections.abc import Sequence

from flowjit.ir import affine, build
from flowjit.ir.affine import Affine
from flowjit.ir.graph import Shape, Update, Value

Padding = Sequence[tuple[int, int]]  # Before and after each dimension but the first two.


def zeros(like: Value, shape: Shape) -> Value:
    return build.broadcast(build.size(0, like.dtype), shape)


def update_at(old: Value, new: Value, places: Sequence[Affine]) -> Value:
    """`old`, with `new` written at these indices of its last dimensions."""
    index = (*affine.identity(len(old.shape) - len(places)), *places)
    return Update(old.dtype, old.shape, (old, new), index)


def padded(input: Value, padding: Padding) -> Value:
    """Zeroes the whole buffer first, which is faster than zeroing the ends of its short rows."""
    if not any(map(any, padding)):
        return input
    sizes = (n + sum(pair) for n, pair in zip(input.shape[2:], padding, strict=True))
    places = [Affine(before, ((d, 1),)) for d, (before, _) in enumerate(padding, 2)]
    return update_at(zeros(input, (*input.shape[:2], *sizes)), input, places)
