"""The gradients of views and of writes through views, computed from their geometries alone.

They are written in ordinary ops, so they can be differentiated again.
"""

from math import prod

from flowjit.core.autograd_graph import AS_STRIDED, COPY_SLICES
from flowjit.core.basic_ops import filled, zeros
from flowjit.core.node import ViewGeometry
from flowjit.core.tensor import Tensor
from flowjit.ops.creation import arange


def _view(flat: Tensor, span: range, at: ViewGeometry) -> Tensor:
    return flat.as_strided(at.shape, at.strides, at.offset - span.start)


def _scatter_add(values: Tensor, span: range, at: ViewGeometry) -> Tensor:
    """A flat array over `span`, in which each element is the sum of the values that lie there."""
    flat = zeros(values, (len(span),))
    if not at.may_overlap():
        _view(flat, span, at).copy_(values)
        return flat
    positions = _view(arange(len(span), device=values.device), span, at)
    return flat.index_put_((positions,), values, accumulate=True)


def as_strided_backward(grad: Tensor, outer: ViewGeometry, inner: ViewGeometry) -> Tensor:
    """The gradient of the tensor at `outer`, given the gradient of its view at `inner`."""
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
    result = _view(_scatter_add(grad, span, inner), span, outer)
    if not outer.may_overlap():
        return result
    # Elements that are one memory location share its gradient.
    ones = filled(grad, (), 1.0).expand(outer.shape)
    return result / _view(_scatter_add(ones, span, outer), span, outer)


def copy_slices_backward(
    grad: Tensor, outer: ViewGeometry, inner: ViewGeometry
) -> tuple[Tensor, Tensor]:
    """For a write to the view at `inner` of the tensor at `outer`: the gradient of that tensor's
    old value, which is zero inside the view, and the gradient of the value that was written."""
    if not prod(inner.shape):
        return grad, zeros(grad, inner.shape)
    spans = inner.span(), outer.span()
    span = range(min(x.start for x in spans), max(x.stop for x in spans))
    flat = _scatter_add(grad, span, outer)
    inside = _view(flat, span, inner).clone()
    _view(flat, span, inner).zero_()
    if outer.may_overlap():
        whole = ViewGeometry((len(span),), (1,), span.start)
        return as_strided_backward(flat, outer, whole), inside
    return _view(flat, span, outer), inside


AS_STRIDED.joint, COPY_SLICES.joint = as_strided_backward, copy_slices_backward
