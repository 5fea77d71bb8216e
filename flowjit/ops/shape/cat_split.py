"""`cat` and `stack`, which join tensors; and `split`, `chunk` and `unbind`, which give views."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from itertools import accumulate, count, pairwise
from typing import Any

from flowjit.core import arguments, promotion
from flowjit.core.autograd_graph import Gradients, register_view
from flowjit.core.basic_ops import assign, zeros
from flowjit.core.composite import Tensors, axis, composite, require_rank
from flowjit.core.custom_vjp import custom_vjp
from flowjit.core.errors import InvalidError
from flowjit.core.modes import varies
from flowjit.core.op import Op
from flowjit.core.registry import public
from flowjit.core.tensor import Tensor, new_tensor, view_of, wrap
from flowjit.core.vjp import NOT_IMPLEMENTED, Vjp
from flowjit.ir import affine, build
from flowjit.ir.affine import Affine
from flowjit.ir.graph import Empty, Update, Value
from flowjit.ops.shape.copy import assign_each
from flowjit.ops.shape.reshape import atleast_1d, atleast_2d, atleast_3d, meshgrid
from flowjit.runtime.array import Shape
from flowjit.runtime.array import layout as make_layout

# A limit, since each piece is a Python object.
_MAX_PIECES = 10_000_000
# More parts are copied one by one, since each number of parts would need a plan of its own.
_MAX_PLANNED_PARTS = 8


def piece(whole: Tensor, dim: int, start: int, length: int | None) -> Tensor:
    """An unchecked view that autograd does not see. Without a length, `dim` is dropped."""
    shape, strides = whole._layout.shape, whole._layout.strides
    offset = start * strides[dim]
    if length is not None:
        return view_of(whole, (*shape[:dim], length, *shape[dim + 1 :]), strides, offset)
    strides = strides[:dim] + strides[dim + 1 :]
    return view_of(whole, shape[:dim] + shape[dim + 1 :], strides, offset)


def _joined_shape(op: str, dim: int, shapes: Sequence[Shape]) -> tuple[Shape, int, list[int]]:
    """The result's shape, `dim` as a position in it, and the length of each part along that."""
    model, stacks = shapes[0], op == "stack"
    dim = arguments.dimension(op, dim, len(model) + stacks)
    end = dim if stacks else dim + 1
    before, after = model[:dim], model[end:]
    for shape in shapes:
        if len(shape) != len(model) or shape[:dim] != before or shape[end:] != after:
            raise InvalidError(f"shapes {list(model)} and {list(shape)} do not fit along dim {dim}")
    lengths = [1] * len(shapes) if stacks else [shape[dim] for shape in shapes]
    return (*before, sum(lengths[1:], lengths[0]), *after), dim, lengths


def _define_joined(*operands: Any) -> Value:
    *parts, op, dim, dtype = operands
    shape, dim, lengths = _joined_shape(op, dim, [x.shape for x in parts])
    result: Value = Empty(dtype, shape, ())
    for x, start in zip(parts, accumulate([0, *lengths]), strict=False):
        index = [*affine.identity(len(x.shape))]
        if op == "stack":
            index.insert(dim, Affine(start, ()))
        else:
            index[dim] = Affine(start, index[dim].terms)
        result = Update(dtype, shape, (result, build.cast(x, dtype)), tuple(index))
    return result


_joined = Op("cat", _define_joined, takes_complex=True, listed_as="copy", vjp=NOT_IMPLEMENTED)


def _concatenate(op: str, dim: int, *tensors: Tensor) -> Tensor:
    if not tensors:
        raise InvalidError("tensors must not be empty")
    first, stacks, parts = tensors[0]._layout, op == "stack", []
    dtype = first.dtype
    for x in tensors:
        layout = x._layout
        if layout.dtype is not dtype:
            dtype = promotion.promote_types(dtype, layout.dtype)
        # `cat` ignores an empty vector whatever the other shapes, so a loop can start with one.
        if stacks or layout.shape != (0,):
            if layout.device != first.device:
                raise RuntimeError(f"the tensors are on both {first.device} and {layout.device}")
            parts.append(x)
    parts = parts or [tensors[0]]
    if len(parts) <= _MAX_PLANNED_PARTS:
        return _joined.run((op, dim, dtype), *parts)
    shape, dim, lengths = _joined_shape(op, dim, [x._layout.shape for x in parts])
    result = new_tensor(first.for_each_example(make_layout(dtype, shape, None, first.device)), op)
    if not varies(lengths) and len(set(lengths)) == 1:
        step = lengths[0] * result._layout.strides[dim]
        assign_each(op, piece(result, dim, 0, None if stacks else lengths[0]), step, parts)
    else:
        for x, start, length in zip(parts, accumulate([0, *lengths]), lengths, strict=False):
            assign(op, piece(result, dim, start, length), x)
    return result


def _cat_gradients(grad: Tensor, dim: int, tensors_shapes: list[Shape]) -> Gradients:
    lengths = [0 if shape == (0,) else shape[dim] for shape in tensors_shapes]
    pieces = zip(split(grad, lengths, dim), tensors_shapes, strict=True)
    return [zeros(grad, shape) if shape == (0,) else x for x, shape in pieces]


_cat = custom_vjp("cat", Vjp("dim *tensors", _cat_gradients, on_complex="as_is"))(
    partial(_concatenate, "cat")
)
_stack = custom_vjp(
    "stack", Vjp("dim *tensors", lambda grad, dim: unbind(grad, dim), on_complex="as_is")
)(partial(_concatenate, "stack"))


@composite("function out replayed", aliases="concat concatenate")
def cat(tensors: Tensors, dim: int = 0) -> Tensor:
    """Concatenates the tensors along `dim`.

    >>> flow.cat([flow.zeros(2), flow.ones(1)])
    tensor([0., 0., 1.])
    """
    all_empty = True
    for k, x in enumerate(tensors):
        if not (shape := x._layout.shape):
            raise InvalidError(f"tensors[{k}] is 0-d, so it has no dimension to join along")
        all_empty = all_empty and shape == (0,)
    return _cat(0 if all_empty else dim, *tensors)


@composite("function out replayed")
def stack(tensors: Tensors, dim: int = 0) -> Tensor:
    """Joins tensors of the same shape along a new dimension."""
    return _stack(dim, *tensors)


@composite("function out")
def hstack(tensors: Tensors) -> Tensor:
    """`cat` along the second dimension, or the only one."""
    return cat(list(map(atleast_1d, tensors)), int(any(x.ndim > 1 for x in tensors[:1])))


@composite("function out", aliases="row_stack")
def vstack(tensors: Tensors) -> Tensor:
    """`cat` along the first dimension. A vector is a row."""
    return cat(list(map(atleast_2d, tensors)))


@composite("function out")
def dstack(tensors: Tensors) -> Tensor:
    """`cat` along the third dimension."""
    return cat(list(map(atleast_3d, tensors)), 2)


@composite("function out")
def column_stack(tensors: Tensors) -> Tensor:
    """`cat` along the second dimension. A vector is a column."""
    return cat([x if x.ndim > 1 else x.reshape(x.numel(), 1) for x in tensors], 1)


@composite("function")
def block_diag(*tensors: Tensor) -> Tensor:
    """The block-diagonal matrix of these matrices."""
    blocks = list(map(atleast_2d, tensors))
    if not blocks:
        return Tensor(1, 0)
    for block in blocks:
        require_rank("each tensor", block, 0, 2)
    rows, columns = ([0, *accumulate(x.shape[dim] for x in blocks)] for dim in (0, 1))
    dtype = reduce(promotion.promote_types, [x.dtype for x in blocks])
    result: Tensor = blocks[0].new_zeros(rows[-1], columns[-1], dtype=dtype)
    for block, down, across in zip(blocks, pairwise(rows), pairwise(columns), strict=True):
        result[slice(*down), slice(*across)] = block
    return result


@composite("function")
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """The Cartesian product of vectors, with a row for each combination."""
    for line in tensors:
        require_rank("each tensor", line, 1, 1)
    return tensors[0] if len(tensors) == 1 else stack(meshgrid(*tensors), -1).flatten(0, -2)


def _split_views(input: Tensor, dim: int, lengths: Sequence[int | None]) -> tuple[Tensor, ...]:
    layout, offset = input._layout, input._offset
    step = layout.strides[dim] * layout.dtype.itemsize
    layouts = {n: piece(input, dim, 0, n)._layout for n in set(lengths)}
    pieces = []
    for n in lengths:
        pieces.append(view := wrap(input._storage, layouts[n], offset))
        offset += step if n is None else step * n
        if layout.dtype.is_differentiable:
            register_view(view, input)
    return tuple(pieces)


def _split_gradient(
    grads: Gradients, input_shape: Shape, dim: int, lengths: Sequence[int | None]
) -> Tensor:
    whole: list[Any] = list(grads)
    if missing := [k for k, x in enumerate(grads) if x is None]:
        blank = zeros(next(x for x in grads if x is not None), ())
        for k in missing:
            along = [] if lengths[k] is None else [lengths[k]]
            whole[k] = blank.expand((*input_shape[:dim], *along, *input_shape[dim + 1 :]))
    return (_stack if lengths[0] is None else _cat)(dim, *whole)


# The pieces share one node. With a node each, each would make a gradient of the whole input.
_SPLIT_VJP = Vjp("input dim lengths", input=_split_gradient, results="*pieces", on_complex="as_is")
_split = custom_vjp("split", _SPLIT_VJP)(_split_views)
_unbind = custom_vjp("unbind", _SPLIT_VJP)(_split_views)


def _extent(input: Tensor, dim: int) -> int:
    require_rank("input", input, 1)
    return input._layout.shape[axis(input, dim)]


def _check_count(pieces: int) -> int:
    if pieces > _MAX_PIECES:
        raise InvalidError(f"there would be {pieces} pieces; the limit is {_MAX_PIECES}")
    return pieces


def _numbers(op: str, name: str, given: Any) -> list[int]:
    if not isinstance(given, tuple | list):
        raise arguments.wrong_type(op, name, "an int or a list of them", given)
    return [arguments.integer(op, name, x) for x in given]


@composite("function method replayed")
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Each slice along `dim`, as a view."""
    if not input.ndim:
        raise IndexError("input is a 0-d tensor")
    return _unbind(input, axis(input, dim), [None] * _check_count(_extent(input, dim)))


@composite("function method replayed")
def split_with_sizes(input: Tensor, split_sizes: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Splits along `dim` into views of these sizes."""
    lengths, extent = _numbers("split", "the sizes", split_sizes), _extent(input, dim)
    if sum(lengths) != extent or arguments.has_negative(lengths):
        raise InvalidError(f"the sizes {lengths} do not divide up dim {dim}, of size {extent}")
    return _split(input, axis(input, dim), lengths)


@composite("function replayed")
def split(tensor: Tensor, split_size_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Splits along `dim` into views of one size (the last may be smaller), or of listed sizes."""
    if isinstance(split_size_or_sections, tuple | list):
        return split_with_sizes(tensor, split_size_or_sections, dim)
    size = arguments.integer("split", "the size", split_size_or_sections)
    extent = _extent(tensor, dim)
    if size < (extent > 0):
        raise InvalidError(f"dim {dim}, of size {extent}, cannot be cut into pieces of {size}")
    if varies(size) and size:  # Comparisons do not pin the number of pieces to a quotient.
        whole = next(k for k in count() if extent - k * size <= size)
        return _split(tensor, axis(tensor, dim), [*[size] * whole, extent - whole * size])
    whole, rest = divmod(extent, size or 1)
    lengths = [size] * _check_count(whole) + [rest] * (rest > 0 or not whole)
    return _split(tensor, axis(tensor, dim), lengths)


@public("method replayed", name="split")
def _split_method(self: Tensor, split_size: Any, dim: int = 0) -> tuple[Tensor, ...]:
    return split(self, split_size, dim)


@composite("function method replayed")
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """`split` into at most `chunks` views."""
    if chunks < 1:
        raise InvalidError(f"chunks must be at least 1, not {chunks}")
    size = (_extent(input, dim) + chunks - 1) // chunks
    return split(input, size or [0] * _check_count(chunks), dim)


@composite("function method")
def tensor_split(input: Tensor, indices_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Splits along `dim` into that many views of nearly equal size, or at the listed indices."""
    extent, given = _extent(input, dim), indices_or_sections
    if isinstance(given, Tensor):
        require_rank("indices_or_sections", given, 0, 1)
        given = given.tolist()
    if isinstance(given, tuple | list):
        ends = [0, *_numbers("tensor_split", "indices", given), extent]
        before = [slice(None)] * axis(input, dim)
        return tuple(input[(*before, slice(*span))] for span in pairwise(ends))
    parts = _check_count(arguments.at_least("tensor_split", "sections", given, 1))
    return split(input, [(extent + parts - 1 - k) // parts for k in range(parts)], dim)


def _split_evenly(input: Tensor, sections: Any, dim: int, least: int) -> tuple[Tensor, ...]:
    require_rank("input", input, least)
    if isinstance(sections, int) and (sections < 1 or input.shape[dim] % sections):
        raise InvalidError(f"dim {dim} of {list(input.shape)} is not divisible by {sections}")
    return tensor_split(input, sections, dim)


@composite("function method")
def hsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """`tensor_split` along the second dimension, or the only one. Sections must be equal."""
    return _split_evenly(input, indices_or_sections, int(input.ndim > 1), 1)


@composite("function method")
def vsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """`tensor_split` along the first dimension. Sections must be equal."""
    return _split_evenly(input, indices_or_sections, 0, 2)


@composite("function method")
def dsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """`tensor_split` along the third dimension. Sections must be equal."""
    return _split_evenly(input, indices_or_sections, 2, 3)
