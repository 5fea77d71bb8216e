"""The basic views: `view`, `reshape`, `permute`, `expand`, `narrow`, `as_strided` and others."""

from __future__ import annotations

from math import prod
from typing import Any

from flowjit.core import arguments
from flowjit.core.composite import axis, composite
from flowjit.core.errors import InvalidError, PositionError
from flowjit.core.registry import public
from flowjit.core.tensor import Tensor, view_of, wrap
from flowjit.core.views import memory_view_op, view_op
from flowjit.ir import affine
from flowjit.ir.dtypes import DType
from flowjit.runtime.array import REQUIRES_GRAD, Layout, Shape, Strides, batched
from flowjit.runtime.array import layout as make_layout


def _layout(op: str, input: Tensor) -> Layout:
    return arguments.tensor(op, "input", input)._layout


def _infer_size(op: str, sizes: Shape, layout: Layout) -> Shape:
    total, negative = prod(sizes), [size for size in sizes if size < 0]
    if not negative and total == layout.numel:
        return sizes
    if negative != [-1] or total == 0 or layout.numel % -total:
        raise InvalidError(f"{op}: shape {list(sizes)} is invalid for {layout.numel} elements")
    at = sizes.index(-1)
    return (*sizes[:at], layout.numel // -total, *sizes[at + 1 :])


def _view_strides(layout: Layout, shape: Shape) -> Strides | None:
    """Strides that visit the same elements in the same order, if there are any."""
    if layout.contiguous:
        return affine.row_major(shape)
    old = [pair for pair in zip(layout.shape, layout.strides, strict=True) if pair[0] != 1]
    strides, left, step = [], 1, 1
    # Going outwards, `left` elements of the old dimensions remain, and they lie `step` apart.
    for extent in reversed(shape):
        if left == 1 and extent != 1:
            left, step = old.pop()
        while left < extent or left % extent:
            outer, outer_step = old.pop()
            if outer_step != left * step:
                return None
            left *= outer
        strides.append(step)
        left, step = left // extent, step * extent
    return tuple(reversed(strides))


def _view_as_dtype(self: Tensor, dtype: DType) -> Tensor:
    layout = self._layout.physical
    old, new = layout.dtype.itemsize, dtype.itemsize
    shape, strides = layout.shape, layout.strides
    if old != new:
        counts = (*shape[-1:], *strides[:-1], self.storage_offset())
        if self._layout.strides[-1:] != (1,) or any(count * old % new for count in counts):
            raise InvalidError(
                f"view: {arguments.describe(self)} with strides {list(strides)} cannot be viewed "
                f"as {dtype.name}; its last dimension must be contiguous and hold whole elements"
            )
        shape = (*shape[:-1], shape[-1] * old // new)
        strides = (*(stride * old // new for stride in strides[:-1]), 1)
    viewed = make_layout(dtype, shape, strides, layout.device, layout.flags & ~REQUIRES_GRAD)
    return wrap(self._storage, batched(viewed, self._layout.levels), self._offset)


@public("method")
@view_op
def view(self: Tensor, *shape: Any, size: Any = None, dtype: DType | None = None) -> Tensor:
    """A view with another shape; or, given a dtype, one that reinterprets the same bytes."""
    if size is not None or dtype is not None:
        shape += tuple(x for x in (size, dtype) if x is not None)
    if len(shape) == 1 and isinstance(shape[0], DType):
        return _view_as_dtype(self, shape[0])
    layout = self._layout
    wanted = _infer_size("view", arguments.variadic_integers("view", "shape", shape), layout)
    strides = _view_strides(layout, wanted)
    if strides is None:
        raise InvalidError(
            f"view: shape {list(wanted)} is not compatible with shape {list(layout.shape)} and "
            f"strides {list(layout.strides)}; use reshape(), which copies"
        )
    return view_of(self, wanted, strides)


@public("function replayed")
def reshape(input: Tensor, shape: Any) -> Tensor:
    """The same elements in another shape: a view if there is one, and otherwise a copy.

    >>> flow.arange(4).reshape(-1, 2)
    tensor([[0, 1],
            [2, 3]])
    """
    return _reshape(input, shape)


def _reshape(input: Tensor, shape: Any) -> Tensor:
    layout = _layout("reshape", input)
    wanted = _infer_size("reshape", arguments.integers("reshape", "shape", shape), layout)
    fits = layout.contiguous or _view_strides(layout, wanted) is not None
    return view(input if fits else input.contiguous(), wanted)


@public("method replayed", name="reshape")
def _reshape_method(self: Tensor, *sizes: Any, shape: Any = None) -> Tensor:
    if shape is not None and sizes:
        raise TypeError("reshape: the shape is given twice")
    return _reshape(self, shape if shape is not None else sizes[0] if len(sizes) == 1 else sizes)


@composite("method replayed")
def view_as(self: Tensor, other: Tensor) -> Tensor:
    return view(self, other._layout.shape)


@composite("method replayed")
def reshape_as(self: Tensor, other: Tensor) -> Tensor:
    return _reshape(self, other._layout.shape)


@public("function method replayed")
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merges the dimensions from `start_dim` to `end_dim`."""
    shape = _layout("flatten", input).shape
    first = arguments.dimension("flatten", start_dim, len(shape), "start_dim")
    last = arguments.dimension("flatten", end_dim, len(shape), "end_dim")
    if first > last:
        raise InvalidError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    return _reshape(input, (*shape[:first], prod(shape[first : last + 1]), *shape[last + 1 :]))


def _pick_dims(input: Tensor, dims: Any) -> Tensor:
    shape, strides = input._layout.shape, input._layout.strides
    return view_of(input, tuple([shape[d] for d in dims]), tuple([strides[d] for d in dims]))


@public("function method numpy_names")
@view_op
def squeeze(input: Tensor, dim: Any = None) -> Tensor:
    """Drops the dimensions of length 1, or those of them that `dim` names."""
    shape = _layout("squeeze", input).shape
    named: Any = range(len(shape))
    if dim is not None:
        listed = arguments.integers("squeeze", "dim", dim)
        named = arguments.dimensions("squeeze", listed, len(shape))
    return _pick_dims(input, [d for d, extent in enumerate(shape) if extent != 1 or d not in named])


@public("function method numpy_names")
@view_op
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Adds a dimension of length 1."""
    layout = _layout("unsqueeze", input)
    shape, strides = layout.shape, layout.strides
    at = arguments.dimension("unsqueeze", dim, len(shape) + 1)
    stride = shape[at] * strides[at] if at < len(shape) else 1
    return view_of(input, (*shape[:at], 1, *shape[at:]), (*strides[:at], stride, *strides[at:]))


@public("function")
@view_op
def permute(input: Tensor, dims: Any) -> Tensor:
    """Puts the dimensions in the order `dims`."""
    rank, given = len(_layout("permute", input).shape), arguments.integers("permute", "dims", dims)
    if len(given) != rank:
        raise InvalidError(f"permute: dims {list(given)} must name all {rank} dimensions")
    return _pick_dims(input, arguments.dimensions("permute", given, rank))


@public("method", name="permute")
def _permute_method(self: Tensor, *order: Any, dims: Any = None) -> Tensor:
    if dims is not None and order:
        raise TypeError("permute: dims is given twice")
    return permute(self, dims if dims is not None else order[0] if len(order) == 1 else order)


@public("function method", aliases="swapdims")
@view_op
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swaps two dimensions."""
    layout = _layout("transpose", input)
    shape, strides = list(layout.shape), list(layout.strides)
    first = arguments.dimension("transpose", dim0, len(shape), "dim0")
    second = arguments.dimension("transpose", dim1, len(shape), "dim1")
    if shape:
        shape[first], shape[second] = shape[second], shape[first]
        strides[first], strides[second] = strides[second], strides[first]
    return view_of(input, tuple(shape), tuple(strides))


@public("property", name="T")
@view_op
def _reversed(self: Tensor) -> Tensor:
    """The dimensions in reverse order."""
    return view_of(self, self._layout.shape[::-1], self._layout.strides[::-1])


@public("function method replayed")
def t(input: Tensor) -> Tensor:
    """The transpose of a tensor of at most two dimensions."""
    if len(_layout("t", input).shape) > 2:
        raise InvalidError(f"t: input has more than 2 dimensions: {list(input.shape)}")
    return _reversed(input)


@public("property", name="mT")
def _matrices_transposed(self: Tensor) -> Tensor:
    """The last two dimensions swapped."""
    if self.ndim < 2:
        raise InvalidError(f"mT: needs at least 2 dimensions, not shape {list(self.shape)}")
    return transpose(self, -2, -1)


@public("method")
@view_op
def expand(self: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    """A view broadcast to a larger shape, using strides of 0. A size of -1 is left unchanged."""
    layout, wanted = self._layout, arguments.variadic_integers("expand", "size", sizes, size)
    added = len(wanted) - len(layout.shape)
    shape, strides = list(wanted), [0] * len(wanted)
    fits = added >= 0
    for dim, (extent, stride) in enumerate(zip(layout.shape, layout.strides, strict=True), added):
        if fits and wanted[dim] in (-1, extent):
            shape[dim], strides[dim] = extent, stride
        elif extent != 1:
            fits = False
    if not fits or arguments.has_negative(shape):
        raise InvalidError(f"expand: shape {list(layout.shape)} does not expand to {list(wanted)}")
    return view_of(self, tuple(shape), tuple(strides))


@composite("method replayed")
def expand_as(self: Tensor, other: Tensor) -> Tensor:
    return expand(self, other._layout.shape)


@composite("function method")
def broadcast_to(input: Tensor, size: Any) -> Tensor:
    """`input.expand(size)`."""
    return expand(input, size)


@public("function method")
@view_op
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`length` elements along `dim`, from `start` on."""
    shape, strides = _layout("narrow", input).shape, input._layout.strides
    if not shape:
        raise PositionError("narrow: input is a 0-d tensor")
    at = arguments.dimension("narrow", dim, len(shape))
    first = arguments.integer("narrow", "start", start)
    count = arguments.integer("narrow", "length", length)
    if abs(first) > (extent := shape[at]):
        raise IndexError(f"narrow: start {first} is out of range for a dimension of size {extent}")
    first += extent * (first < 0)
    if not 0 <= count <= extent - first:
        raise InvalidError(f"narrow: length {count} from {first} does not fit in size {extent}")
    return view_of(input, (*shape[:at], count, *shape[at + 1 :]), strides, first * strides[at])


@composite("function method replayed")
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """The slice at `index` along `dim`."""
    if not input.ndim:
        raise PositionError("input is a 0-d tensor")
    return input[(*[slice(None)] * axis(input, dim), index)]


@view_op
def reversed_view(input: Tensor, *dims: int) -> Tensor:
    """Like `flip`, but a view. `dims` are not checked."""
    shape, strides, start = input._layout.shape, list(input._layout.strides), 0
    for dim in dims if input._layout.numel and shape else ():
        start += (shape[dim] - 1) * strides[dim]
        strides[dim] = -strides[dim]
    return view_of(input, shape, tuple(strides), start)


@public("function method")
@view_op
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """The diagonal of two dimensions, `offset` above the main one, as the last dimension."""
    layout, above = _layout("diagonal", input), arguments.integer("diagonal", "offset", offset)
    dims = arguments.integers("diagonal", "dim1 and dim2", (dim1, dim2))
    down, across = arguments.dimensions("diagonal", dims, len(layout.shape))
    row, column = max(-above, 0), max(above, 0)
    length = max(min(layout.shape[down] - row, layout.shape[across] - column), 0)
    others = [d for d in range(len(layout.shape)) if d not in (down, across)]
    steps = layout.strides
    shape = (*(layout.shape[d] for d in others), length)
    strides = (*(steps[d] for d in others), steps[down] + steps[across])
    start = row * steps[down] + column * steps[across]
    return view_of(input, shape, strides, start if length else 0)


@public("function method")
@memory_view_op
def as_strided(input: Tensor, size: Any, stride: Any, storage_offset: int | None = None) -> Tensor:
    """A view with any size, strides and offset that stay within the storage of `input`."""
    itemsize = _layout("as_strided", input).dtype.itemsize
    shape = arguments.shape("as_strided", [size])
    strides = arguments.integers("as_strided", "stride", stride)
    start = own = input.storage_offset()
    if storage_offset is not None:
        start = arguments.integer("as_strided", "storage_offset", storage_offset)
    if len(shape) != len(strides):
        raise InvalidError(
            f"as_strided: size {list(shape)} and stride {list(strides)} differ in length"
        )
    whole, count = input._layout.physical, len(input._layout.levels)
    span = affine.span(whole.shape[:count] + shape, whole.strides[:count] + strides)
    room = input._storage.nbytes // itemsize
    outside = span.start < span.stop and (start + span.start < 0 or start + span.stop > room)
    if outside or any(abs(step) * itemsize >= 2**62 for step in (*strides, start)):
        raise InvalidError(
            f"as_strided: size {list(shape)}, stride {list(strides)} and storage_offset {start} "
            f"leave a storage of {room} elements"
        )
    return view_of(input, shape, strides, start - own)
