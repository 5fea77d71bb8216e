"""Views built on those in `views.py`: `movedim`, `unflatten`, `unfold`, `meshgrid` and others."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

from flowjit.core import arguments, promotion
from flowjit.core.autograd_graph import attach, check_write, edge_of, requires_grad
from flowjit.core.composite import (
    Ints,
    axis,
    checked,
    composite,
    require_choice,
    require_rank,
    require_same_dtype,
)
from flowjit.core.decorators import F
from flowjit.core.errors import InvalidError
from flowjit.core.grad_mode import mode
from flowjit.core.registry import add_methods, in_place_form, public
from flowjit.core.tensor import Size, Tensor, view_of
from flowjit.core.views import view_op
from flowjit.ops.shape import views


@composite("function method replayed", aliases="moveaxis")
def movedim(input: Tensor, source: Ints, destination: Ints) -> Tensor:
    """Moves dimensions to other places. The rest keep their order."""
    if len(source) != len(destination):
        raise InvalidError(f"source {source} and destination {destination} differ in length")
    old, new = (arguments.dimensions("movedim", x, input.ndim) for x in (source, destination))
    order = [dim for dim in range(input.ndim) if dim not in old]
    for place, dim in sorted(zip(new, old, strict=True)):
        order.insert(place, dim)
    return input.permute(order[: input.ndim])


@composite("function method")
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """Swaps two dimensions. An alias of `transpose`."""
    return input.transpose(axis0, axis1)


@composite("function method")
def adjoint(input: Tensor) -> Tensor:
    """The conjugate, with the last two dimensions swapped."""
    return (input.transpose(-2, -1) if input.ndim else input).conj()


@public("property", name="H")
def _hermitian(self: Tensor) -> Tensor:
    """The conjugate transpose of a matrix."""
    if self.ndim not in (0, 2):
        raise InvalidError(f"H: needs a matrix, not shape {list(self.shape)}; use mH")
    return self.t().conj()


@composite("function method")
def ravel(input: Tensor) -> Tensor:
    """The elements as a contiguous vector."""
    return input.contiguous().view(-1)


@composite("function method replayed")
def unflatten(input: Tensor, dim: int, sizes: Ints) -> Tensor:
    """Divides `dim` into several. One of `sizes` may be -1."""
    require_rank("input", input, 1)
    dim, shape = axis(input, dim), input.shape
    if sizes.count(-1) == 1 and prod(sizes) < 0:
        sizes = tuple(shape[dim] // -prod(sizes) if n == -1 else n for n in sizes)
    if not sizes or arguments.has_negative(sizes) or prod(sizes) != shape[dim]:
        raise InvalidError(f"sizes {list(sizes)} do not multiply to the {shape[dim]} of dim {dim}")
    return input.view((*shape[:dim], *sizes, *shape[dim + 1 :]))


@view_op
def _unfold(input: Tensor, dim: int, size: int, step: int) -> Tensor:
    shape, strides = list(input._layout.shape), list(input._layout.strides)
    if not shape:
        return view_of(input, (size,), (1,))
    along, count = strides[dim], (shape[dim] - size) // step + 1
    shape[dim], strides[dim] = count, along * (step if count > 1 else min(step, shape[dim] + 1))
    return view_of(input, (*shape, size), (*strides, along))


@composite("method")
def unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of the sliding windows of `size` elements, `step` apart, in a new last dimension."""
    dim = axis(self, dimension, "dimension")
    extent = self.shape[dim] if self.ndim else 1
    if not 0 <= size <= extent or step < 1:
        raise InvalidError(f"size {size} and step {step} do not suit a dimension of size {extent}")
    return _unfold(self, dim, size, step)


def _listed(op: str, given: tuple[Any, ...]) -> list[Tensor]:
    tensors = given[0] if len(given) == 1 and isinstance(given[0], tuple | list) else given
    return [arguments.tensor(op, "each argument", x) for x in tensors]


def _at_least(rank: int) -> Callable[..., Any]:
    def raised(x: Tensor) -> Tensor:
        for dim in (0, 0, 2)[x.ndim : rank]:
            x = x.unsqueeze(dim)
        return x

    @public("function", name=f"atleast_{rank}d")
    def function(*tensors: Any) -> Any:
        results = tuple(map(raised, _listed(function.__name__, tensors)))
        return results[0] if len(tensors) == 1 and isinstance(tensors[0], Tensor) else results

    function.__doc__ = f"Each tensor, with dimensions of length 1 added until it has {rank}."
    return function


atleast_1d, atleast_2d, atleast_3d = _at_least(1), _at_least(2), _at_least(3)


@public("function")
def broadcast_shapes(*shapes: Any) -> Size:
    """The shape that these broadcast to."""
    given = [arguments.shape("broadcast_shapes", [x]) for x in shapes]
    return Size(promotion.common_shape("broadcast_shapes", *given))


@composite("function")
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Each tensor, expanded to the shape that they broadcast to."""
    shape = promotion.common_shape("broadcast_tensors", *(x.shape for x in tensors))
    return tuple(x.expand(shape) for x in tensors)


@composite("function")
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Coordinate grids from vectors. `indexing="xy"` swaps the first two dimensions."""
    require_choice("indexing", indexing, None, "ij", "xy")
    lines = _listed("meshgrid", tensors)
    if not lines:
        raise InvalidError("there must be at least one tensor")
    for line in lines:
        require_rank("each tensor", line, 0, 1)
        require_same_dtype(first=lines[0], another=line)
    shape = [x.numel() for x in lines]
    grids = [x.view(-1, *[1] * (len(lines) - 1 - k)).expand(shape) for k, x in enumerate(lines)]
    return tuple(x.transpose(0, 1) if indexing == "xy" and x.ndim > 1 else x for x in grids)


@composite("function")
def numel(input: Tensor) -> int:
    """The number of elements."""
    return input.numel()


@public("method")
def sum_to_size(self: Tensor, *size: Any) -> Tensor:
    """Sums the tensor down to `size`, which must broadcast to its shape."""
    wanted = arguments.shape("sum_to_size", size)
    added = self.ndim - len(wanted)
    if added < 0 or any(n not in (1, m) for n, m in zip(wanted, self.shape[added:], strict=True)):
        raise InvalidError(f"sum_to_size: {list(wanted)} does not expand to {list(self.shape)}")
    dims = [d for d, n in enumerate(self.shape) if d < added or wanted[d - added] != n]
    return self.sum(dims, keepdim=True).view(wanted) if dims or not wanted else self


def _in_place_view(function: F) -> F:
    name = function.__name__

    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if requires_grad(self):
            if not mode.enabled:
                raise RuntimeError(f"under no_grad, use {name}() for a tensor that requires grad")
            check_write(f"{name}_", self)
        view = function(self, *args, **kwargs)
        self._layout = view._layout
        return attach(self, edge_of(view)) if requires_grad(view) else self

    return in_place_form(checked(method, f"{name}_"), function)


add_methods(
    squeeze_=_in_place_view(views.squeeze),
    unsqueeze_=_in_place_view(views.unsqueeze),
    t_=_in_place_view(views.t),
    transpose_=_in_place_view(views.transpose),
    mH=property(adjoint),
)
