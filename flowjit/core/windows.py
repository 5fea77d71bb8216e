"""The gradients of views and of writes through them, from their strides alone.

They are made of ordinary ops, so they can be differentiated again.
"""

from math import prod
from typing import NamedTuple

from flowjit.core.tensor import Tensor, new_tensor
from flowjit.ir import affine
from flowjit.ir.dtypes import I64
from flowjit.runtime.array import Shape, Strides, layout


class ViewGeometry(NamedTuple):
    """Elements of a flat array."""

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

    def of(self, flat: Tensor, first: int) -> Tensor:
        return flat.as_strided(self.shape, self.strides, self.offset - first)


def in_memory(tensor: Tensor, origin: Tensor) -> ViewGeometry:
    seen = tensor._layout
    return ViewGeometry(
        seen.shape, seen.strides, (tensor._offset - origin._offset) // seen.dtype.itemsize
    )


def filled(like: Tensor, shape: Shape, value: float) -> Tensor:
    seen = like._layout
    return new_tensor(layout(seen.dtype, shape, None, seen.device), "backward").fill_(value)


def zeros(like: Tensor, shape: Shape) -> Tensor:
    return filled(like, shape, 0.0)


def _added_up(values: Tensor, window: ViewGeometry, span: range) -> Tensor:
    """A flat array over `span`, in which each element is the sum of the values that lie there."""
    flat = zeros(values, (len(span),))
    if not window.may_overlap():
        window.of(flat, span.start).copy_(values)
        return flat
    ones = new_tensor(layout(I64, (len(span),), None, values._layout.device), "backward").fill_(1)
    return flat.index_put_((window.of(ones.cumsum(0) - 1, span.start),), values, accumulate=True)


def as_strided_backward(grad: Tensor, outer: ViewGeometry, inner: ViewGeometry) -> Tensor:
    """The gradient of the tensor at `outer`, given that of its view at `inner`."""
    if not prod(inner.shape) or not prod(outer.shape):
        return zeros(grad, outer.shape)
    repeated = [d for d, n in enumerate(inner.shape) if n > 1 and not inner.strides[d]]
    if repeated:
        grad = grad.sum(repeated, keepdim=True)
        inner = inner._replace(shape=grad._layout.shape)
    if inner.span() == outer.span() and inner.is_dense() and outer.is_dense():
        order = outer.order()
        as_stored = grad.permute(inner.order()).reshape([outer.shape[d] for d in order])
        return as_stored.permute(sorted(range(len(order)), key=order.__getitem__))
    spans = inner.span(), outer.span()
    span = range(min(x.start for x in spans), max(x.stop for x in spans))
    result = outer.of(_added_up(grad, inner, span), span.start)
    if not outer.may_overlap():
        return result
    # Elements that are one memory location share its gradient.
    ones = filled(grad, (), 1.0).expand(outer.shape)
    return result / outer.of(_added_up(ones, outer, span), span.start)


def copy_slices_backward(
    grad: Tensor, outer: ViewGeometry, inner: ViewGeometry
) -> tuple[Tensor, Tensor]:
    """The gradient of the tensor at `outer` with zeros at `inner`, and what was there."""
    if not prod(inner.shape):
        return grad, zeros(grad, inner.shape)
    spans = inner.span(), outer.span()
    span = range(min(x.start for x in spans), max(x.stop for x in spans))
    flat = _added_up(grad, outer, span)
    inside = inner.of(flat, span.start).clone()
    inner.of(flat, span.start).zero_()
    if outer.may_overlap():
        return as_strided_backward(
            flat, outer, ViewGeometry((len(span),), (1,), span.start)
        ), inside
    return outer.of(flat, span.start), inside
