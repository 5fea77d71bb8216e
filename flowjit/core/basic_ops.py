"""The fills, assignments and moves between devices that core needs. The public ops use them too.

`clone` and `as_dtype` are in `flowjit.core.op`, since running an op can need them.
"""

from collections.abc import Sequence

from flowjit.core import arguments
from flowjit.core.autograd_graph import detached
from flowjit.core.custom_vjp import custom_vjp
from flowjit.core.op import FILL, WRITE, clone
from flowjit.core.tensor import Tensor, new_tensor
from flowjit.core.transfer import copy_to_device
from flowjit.core.vjp import Vjp, same
from flowjit.runtime.array import REQUIRES_GRAD, Shape
from flowjit.runtime.array import layout as make_layout


def filled(like: Tensor, shape: Shape, value: float) -> Tensor:
    layout = like._layout
    wanted = layout.for_each_example(make_layout(layout.dtype, shape, None, layout.device))
    result = new_tensor(wanted, "backward")
    return FILL.run((), result, arguments.element("fill_", value, layout.dtype))


def zeros(like: Tensor, shape: Shape) -> Tensor:
    return filled(like, shape, 0.0)


def or_zeros(grads: Sequence[Tensor | None], likes: Sequence[Tensor]) -> list[Tensor]:
    """The gradients, with zeros like the matching tensor in place of each None."""
    pairs = zip(grads, likes, strict=True)
    return [zeros(like, like.shape) if x is None else x for x, like in pairs]


def moved(op: str, tensor: Tensor, place: str) -> Tensor:
    """`tensor` if it is already on `place`, and otherwise a copy with the same dimension order."""
    layout = tensor._layout
    if layout.device == place:
        return tensor
    if layout.flags & REQUIRES_GRAD:
        return _moved_with_gradient(tensor, op, place)
    is_dense = layout.span() == range(layout.physical.numel) and not layout.repeats_memory()
    return copy_to_device(op, tensor if is_dense else clone(tensor), place)


@custom_vjp("to", Vjp("tensor op place", tensor=same, on_complex="as_is"))
def _moved_with_gradient(tensor: Tensor, op: str, place: str) -> Tensor:
    return moved(op, detached(tensor), place)


def assign(op: str, target: Tensor, source: Tensor) -> Tensor:
    """Overwrites `target` with `source`, which is broadcast, cast and moved as needed."""
    aliased = source._storage is target._storage and source._offset == target._offset
    # `x[i] += y` ends by assigning a view to itself. That matters only to autograd.
    if not aliased or source._layout is not target._layout or source._layout.flags & REQUIRES_GRAD:
        WRITE.run((op,), target, moved(op, source, target._layout.device))
    return target
