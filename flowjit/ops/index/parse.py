"""Parses an index expression. Basic indices become a view, and the advanced ones are returned."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from flowjit.core import arguments
from flowjit.core.basic_ops import moved
from flowjit.core.host import from_data, parse, share_array
from flowjit.core.modes import active_modes, is_exporting
from flowjit.core.tensor import Tensor, view_of
from flowjit.core.views import track_view, view_op
from flowjit.ir.dtypes import BOOL, U8, WIDE_UNSIGNED
from flowjit.ir.sizes import Symbolic, has_symbols
from flowjit.runtime.array import MAX_DIMENSIONS, LayoutError

_BASIC = frozenset([int, slice, type(None), type(...)])
_VALID = "integers, slices, None, ..., and arrays of integers or bools"
# From this length on, PyTorch too reads any list as one array.
_MIN_UNAMBIGUOUS_LIST = 32


class ArrayIndex(NamedTuple):
    """An index tensor for dimension `dim` of the view, or a mask that starts at that dimension."""

    dim: int
    tensor: Tensor
    source_dim: int  # The dimension of the user's tensor, for error messages.

    @property
    def is_mask(self) -> bool:
        return self.tensor._layout.dtype is BOOL

    @property
    def dims(self) -> range:
        return range(self.dim, self.dim + (len(self.tensor._layout.shape) if self.is_mask else 1))


def _index_error(text: str) -> IndexError:
    return IndexError(f"indexing: {text}")


def out_of_bounds(position: int, dim: int, extent: int) -> IndexError:
    shown = position if abs(position) < 2**256 else arguments.describe(position)
    return _index_error(f"index {shown} is out of bounds for dimension {dim} with size {extent}")


def _not_an_index(item: object) -> IndexError:
    return _index_error(f"{arguments.describe(item)} is not an index; use {_VALID}")


def _from_array(item: Any, place: str) -> Tensor:
    try:
        array = parse("index", item)
    except (TypeError, ValueError):
        raise _not_an_index(item) from None
    if array.size == 0 and not isinstance(item, np.ndarray):
        array = array.astype(np.int64)
    too_large = array.dtype == np.uint64 and array.max(initial=0) >= 2**63
    if array.dtype.kind not in "biu" or too_large:
        raise _not_an_index(item)
    if array.dtype.kind != "b" and array.dtype != np.uint8:
        array = array.astype(np.int64, order="C", copy=False)
    shared = array is item and place == "cpu"
    return share_array("index", array) if shared else from_data("index", array, place=place)


def _normalized(item: Any, place: str, keeps_tensor: bool) -> Any:
    if isinstance(item, Symbolic):
        if type(item.value) is not int:
            raise _not_an_index(item)
        return item
    foreign = hasattr(item, "__array__") and not isinstance(item, Tensor | np.generic)
    if foreign or isinstance(item, list | tuple | range | bool | np.bool_):
        item = _from_array(item, place)
    if not isinstance(item, Tensor):
        if not hasattr(item, "__index__"):
            raise _not_an_index(item)
        return item.__index__()
    dtype = item._layout.dtype
    if dtype is U8:
        raise _index_error("a uint8 index could be a mask or positions; use .bool() or .long()")
    if dtype.is_differentiable or dtype in WIDE_UNSIGNED:
        raise _not_an_index(item)
    if not item._layout.shape and dtype is not BOOL and not keeps_tensor:
        return item.item()
    return moved("index", item, place) if item.is_cpu else item


def _dimensions_used(item: Any) -> int:
    if isinstance(item, Tensor):
        return len(item._layout.shape) if item._layout.dtype is BOOL else 1
    return item is not None and item is not ...


def _symbolic_bounds(item: slice, extent: int) -> tuple[int, int, int]:
    """Does what `slice.indices` does, but by comparisons, which pin no size."""
    start, stop, step = (
        x if x is None or arguments.number_type(x) is int else operator.index(x)
        for x in (item.start, item.stop, item.step)
    )
    if (step := 1 if step is None else step) == 0:
        raise ValueError
    least, most = (0, extent) if step > 0 else (-1, extent - 1)

    def clamped(bound: int | None, default: int) -> int:
        if bound is None:
            return default
        return max(bound + extent, least) if bound < 0 else min(bound, most)

    start, stop = map(clamped, (start, stop), (least, most) if step > 0 else (most, least))
    distance = stop - start if step > 0 else start - stop
    return start, (distance - 1) // abs(step) + 1 if distance > 0 else 0, step


def _bounds(item: slice, extent: int) -> tuple[int, int, int]:
    """The first position, the number of positions, and the step."""
    try:
        if active_modes and has_symbols((extent, item.start, item.stop, item.step)):
            return _symbolic_bounds(item, extent)
        start, stop, step = item.indices(extent)
        return start, len(range(start, stop, step)), step
    except TypeError:
        raise TypeError(f"indexing: the bounds of {item} must be integers or None") from None
    except ValueError:
        raise ValueError(f"indexing: the step of {item} is zero") from None


def _too_many(items: tuple[Any, ...], rank: int) -> IndexError:
    used = sum(map(_dimensions_used, items))
    return _index_error(f"too many indices for a {rank}-d tensor: {used} were given")


def _refuse_ambiguous(index: list[Any]) -> None:
    """NumPy reads a list of lists as one array. PyTorch reads a short one as a tuple."""
    if len(index) >= _MIN_UNAMBIGUOUS_LIST:
        return
    for item in index:
        is_array = hasattr(item, "__array__") and not isinstance(item, np.generic)
        if is_array or isinstance(item, list | tuple | range):
            raise _index_error(
                f"a list that holds {arguments.describe(item)} is ambiguous. For an index into "
                "each dimension write a tuple, as in x[[0, 1], [1, 0]] or x[tuple(index)]; for one "
                "array of positions write a tensor, as in x[tensor([[0, 1], [1, 0]])]"
            )


def _is_single(item: Any) -> bool:
    """Whether it is no array. Beside one, a 0-d tensor would change the order of the dimensions."""
    if isinstance(item, Tensor):
        return not item._layout.shape and item._layout.dtype is not BOOL
    return type(item) in _BASIC or isinstance(item, Symbolic | np.integer)


def split(tensor: Tensor, index: Any) -> tuple[Tensor, list[ArrayIndex]]:
    """The view that the ints, slices, None and ... select, and the arrays that index it further."""
    if isinstance(index, list):
        _refuse_ambiguous(index)
    items = index if isinstance(index, tuple) else (index,)
    if len(items) > 2 * MAX_DIMENSIONS:
        raise _index_error(f"too many indices: {len(items)} were given")
    if not _BASIC.issuperset(map(type, items)):
        place = tensor._layout.device
        # An exported program learns a position only when it runs, so it gathers there.
        gathers = bool(active_modes) and is_exporting() and all(map(_is_single, items))
        items = tuple([x if type(x) in _BASIC else _normalized(x, place, gathers) for x in items])
        view, arrays = _apply(tensor, items)
        return track_view("getitem", view, tensor, lambda x: _apply(x, items)[0]), arrays
    return _getitem(tensor, items), []


@view_op
def _getitem(tensor: Tensor, items: tuple[Any, ...]) -> Tensor:
    return _apply(tensor, items)[0]


def _apply(tensor: Tensor, items: tuple[Any, ...]) -> tuple[Tensor, list[ArrayIndex]]:
    old_shape, old_strides = tensor._layout.shape, tensor._layout.strides
    shape: list[int] = []
    strides: list[int] = []
    arrays: list[ArrayIndex] = []
    rank, dim, offset = len(old_shape), 0, 0
    for item in items:
        kind = int if isinstance(item, Symbolic) else type(item)
        if kind is slice or kind is int:
            if dim >= rank:
                raise _too_many(items, rank)
            extent, stride = old_shape[dim], old_strides[dim]
            if kind is int:
                if not -extent <= item < extent:
                    raise out_of_bounds(item, dim, extent)
                offset += (item + extent if item < 0 else item) * stride
            else:
                start, length, step = _bounds(item, extent)
                shape.append(length)
                strides.append(stride * step if 0 < step <= extent or length > 1 else stride)
                offset += start * stride if start >= 0 else 0
            dim += 1
            continue
        if item is ...:
            if sum(other is ... for other in items) > 1:
                raise _index_error("an index can have only one ellipsis (...)")
            covered = rank - sum(map(_dimensions_used, items))
        else:
            covered = _dimensions_used(item)
            if item is not None:
                arrays.append(ArrayIndex(len(shape), item if covered else item.view(1), dim))
            if not covered:
                shape.append(1)
                strides.append(old_shape[dim] * old_strides[dim] if dim < rank else 1)
        if not 0 <= covered <= rank - dim:
            raise _too_many(items, rank)
        shape += old_shape[dim : dim + covered]
        strides += old_strides[dim : dim + covered]
        dim += covered
    whole = (*shape, *old_shape[dim:])
    for array in arrays:
        if not array.is_mask:
            continue
        if (under := whole[array.dim : array.dims.stop]) != array.tensor._layout.shape:
            raise _index_error(
                f"a mask of shape {list(array.tensor.shape)} does not match the sizes "
                f"{list(under)} from dimension {array.source_dim} on"
            )
    try:
        return view_of(tensor, whole, (*strides, *old_strides[dim:]), offset), arrays
    except LayoutError as error:
        raise error.of("indexing") from None


def as_index(arrays: list[ArrayIndex]) -> tuple[Any, ...]:
    """An index tuple that selects from the view the same elements as `arrays`."""
    items: list[Any] = []
    reached = 0
    for array in arrays:
        items += [*[slice(None)] * (array.dim - reached), array.tensor]
        reached = array.dims.stop
    return tuple(items)
