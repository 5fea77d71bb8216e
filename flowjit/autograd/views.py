"""The gradients of views and of writes through views, computed from their geometries alone.

They are written in ordinary ops, so they can be differentiated again.
"""

from math import prod

from flowjit.core.autograd_graph import AS_STRIDED, COPY_SLICES
from flowjit.core.basic_ops import filled, zeros
from flowjit.core.custom_vjp import custom_vjp
from flowjit.core.node import ViewGeometry
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp
from flowjit.ops.creation import arange
from flowjit.ops.shape.complex_views import pairs_as_complex, view_as_real

Span = tuple[int, int]  # The first memory location, and the one after the last.


def _view(flat: Tensor, span: Span, at: ViewGeometry) -> Tensor:
    """`flat` is a contiguous vector over `span`."""
    return flat.as_strided(at.shape, at.strides, flat.storage_offset() + at.offset - span[0])


def _covering(one: ViewGeometry, other: ViewGeometry) -> Span:
    spans = one.span(), other.span()
    return min(x.start for x in spans), max(x.stop for x in spans)


@custom_vjp(
    "as_strided_scatter",
    Vjp(
        "values span at",
        values=lambda grad, span, at: _view(grad.contiguous(), span, at),
        on_complex="as_is",
    ),
)
def _scatter_add(values: Tensor, span: Span, at: ViewGeometry) -> Tensor:
    """A flat array over `span`, in which each element is the sum of the values that lie there."""
    flat = zeros(values, (span[1] - span[0],))
    if not at.may_overlap():
        _view(flat, span, at).copy_(values)
        return flat
    positions = _view(arange(flat.numel(), device=values.device), span, at)
    return flat.index_put_((positions,), values, accumulate=True)


def _permuted(tensor: Tensor, order: list[int]) -> Tensor:
    return tensor if order == sorted(order) else tensor.permute(order)


def _inverse_view(grad: Tensor, outer: ViewGeometry, inner: ViewGeometry) -> Tensor:
    """For a dense view of all of a dense tensor. It takes as few views as it can, since each is a
    node under `create_graph`."""
    inner_order, outer_order = inner.order(), outer.order()
    back = sorted(range(len(outer_order)), key=outer_order.__getitem__)
    stored = [outer.shape[d] for d in outer_order]
    if [inner.shape[d] for d in inner_order] == stored:
        return _permuted(grad, [inner_order[d] for d in back])
    return _permuted(_permuted(grad, inner_order).reshape(stored), back)


def _as_reals(grad: Tensor, at: ViewGeometry) -> tuple[Tensor, ViewGeometry]:
    return view_as_real(grad) if at.in_pairs else grad, at._replace(in_pairs=False)


def _from_reals(grad: Tensor, at: ViewGeometry) -> Tensor:
    return pairs_as_complex(grad) if at.in_pairs else grad


def _zeros_from(grad: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Under `create_graph` they stay in the graph, so an empty batch has a second derivative."""
    return grad.flatten()[:0].sum().expand(shape) if grad.requires_grad else zeros(grad, shape)


def as_strided_backward(grad: Tensor, outer: ViewGeometry, inner: ViewGeometry) -> Tensor:
    """The gradient of the tensor at `outer`, given the gradient of its view at `inner`."""
    if outer.in_pairs or inner.in_pairs:
        grad, inner = _as_reals(grad, inner)
        return _from_reals(as_strided_backward(grad, outer._replace(in_pairs=False), inner), outer)
    if not prod(inner.shape) or not prod(outer.shape):
        return _zeros_from(grad, outer.shape)
    repeated = [d for d, n in enumerate(inner.shape) if n > 1 and not inner.strides[d]]
    if repeated:
        grad = grad.sum(repeated, keepdim=True)
        inner = inner._replace(shape=grad._layout.shape)
    if inner.span() == outer.span() and inner.is_dense() and outer.is_dense():
        return _inverse_view(grad, outer, inner)
    span = _covering(inner, outer)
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
    if outer.in_pairs or inner.in_pairs:
        old, new = copy_slices_backward(*_as_reals(grad, outer), inner._replace(in_pairs=False))
        return _from_reals(old, outer), _from_reals(new, inner)
    if not prod(inner.shape):
        return grad, _zeros_from(grad, inner.shape)
    span = _covering(inner, outer)
    flat = _scatter_add(grad, span, outer)
    inside = _view(flat, span, inner).clone()
    _view(flat, span, inner).zero_()
    if outer.may_overlap():
        whole = ViewGeometry((flat.numel(),), (1,), span[0])
        return as_strided_backward(flat, outer, whole), inside
    return _view(flat, span, outer), inside


AS_STRIDED.joint, COPY_SLICES.joint = as_strided_backward, copy_slices_backward
