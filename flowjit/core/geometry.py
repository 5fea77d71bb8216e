"""`ViewGeometry`: where the elements of a view lie in memory."""

from typing import NamedTuple

from flowjit.core.tensor import Tensor
from flowjit.ir import affine
from flowjit.runtime.array import Shape, Strides


class ViewGeometry(NamedTuple):
    """The arguments of `as_strided` that select a view from a flat array."""

    shape: Shape
    strides: Strides
    offset: int

    def span(self) -> range:
        around = affine.span(self.shape, self.strides)
        return range(around.start + self.offset, around.stop + self.offset)

    def order(self) -> list[int]:
        """The dimensions, outermost first."""
        return sorted(range(len(self.shape)), key=lambda dim: -abs(self.strides[dim]))

    def is_dense(self) -> bool:
        order = self.order()
        return affine.is_row_major([self.shape[d] for d in order], [self.strides[d] for d in order])

    def may_overlap(self) -> bool:
        return affine.may_overlap(self.shape, self.strides)


def geometry_of(tensor: Tensor, origin: Tensor) -> ViewGeometry:
    """The geometry of `tensor`, with its offset counted from the first element of `origin`."""
    seen = tensor._layout
    return ViewGeometry(
        seen.shape, seen.strides, (tensor._offset - origin._offset) // seen.dtype.itemsize
    )
