"""`x[index]`, `x[index] = value` and `index_put`."""

from __future__ import annotations

import builtins
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from flowjit.core import arguments
from flowjit.core.autograd_graph import register_view
from flowjit.core.basic_ops import assign, zeros
from flowjit.core.composite import Tensors, composite
from flowjit.core.custom_vjp import custom_vjp
from flowjit.core.errors import InvalidError
from flowjit.core.host import from_data
from flowjit.core.modes import current_mode
from flowjit.core.op import FILL
from flowjit.core.promotion import can_cast
from flowjit.core.registry import Samples, public
from flowjit.core.replay import replayed
from flowjit.core.tensor import Operand, Tensor, view_of
from flowjit.core.vjp import Vjp
from flowjit.core.write_checks import check_writable, warn_if_real
from flowjit.ir.dtypes import ALL, BOOL, F32, HALVES, I32, I64, DType
from flowjit.ops.index import parse
from flowjit.ops.index.advanced import Selection, select_by_mask, selection, take
from flowjit.ops.index.parse import ArrayIndex
from flowjit.ops.pointwise.where import fill_value, masked_fill_in_place
from flowjit.runtime.array import REQUIRES_GRAD

Triples = Sequence[Sequence[int | None]]
_new = object.__new__


# These two take the index twice: parsed, and as a tuple with which their rules can index.
@custom_vjp(
    "getitem",
    Vjp(
        "table index arrays",
        on_complex="as_is",
        table=lambda grad, table_shape, index: _assign(zeros(grad, table_shape), index, grad, True),
    ),
)
def _take_at(table: Tensor, index: tuple[Any, ...], arrays: list[ArrayIndex]) -> Tensor:
    return _selected(table.detach(), arrays)


@custom_vjp(
    "setitem",
    Vjp(
        "table index values accumulate chosen",
        on_complex="as_is",
        table=lambda grad, index, accumulate: (
            grad if accumulate else _assign(grad.clone(), index, 0)
        ),
        values=lambda grad, index: grad[index],
    ),
    writes=True,
)
def _put_at(
    table: Tensor, index: Any, values: Operand, accumulate: bool, chosen: Selection
) -> None:
    chosen.put(values, accumulate)


def _example_indices(t: Samples) -> list[Any]:
    """An index of each kind, for a tensor of shape (5, 37)."""
    rows, columns = t.positions(5, below=5), t.positions(5, below=37)
    masks = [t(5, dtype=BOOL), t(5, 37, dtype=BOOL)]
    return [rows, rows.to(I32), (..., columns), (rows, columns), *masks]


def _read_examples(f: Any, t: Samples) -> list[Tensor]:
    return [t(5, 37).nonzero(), *(f(t(5, 37), index) for index in _example_indices(t))]


@public("method", ALL, _read_examples, name="__getitem__", listed_as="getitem")
def getitem(self: Tensor, index: Any) -> Tensor:
    """Ints, slices, None and ... give a view. Arrays of integers and masks give a copy."""
    layout = self._layout
    plain = layout.shape and not layout.flags & REQUIRES_GRAD
    if type(index) is int and plain and -(extent := layout.shape[0]) <= index < extent:
        # Data loaders do this for every sample.
        if layout.row is None:
            layout.row = layout.viewed(layout.shape[1:], layout.strides[1:])
        row = _new(Tensor)
        row._storage, row._layout = self._storage, layout.row
        position = index + extent if index < 0 else index
        row._offset = self._offset + position * layout.strides[0] * layout.dtype.itemsize
        if layout.dtype.is_differentiable:
            register_view(row, self)
        return row
    given = index._layout if isinstance(index, Tensor) else None
    # The commonest array indices need no parsing.
    if given is not None and given.shape and layout.shape and given.device == layout.device:
        if given.dtype is I64:
            return take(self, index, 0, 0)
        if given.dtype is BOOL and plain and given.shape == layout.shape:
            return select_by_mask(self, index)
    elif (
        type(index) is tuple and index and type(index[0]) is Tensor and _picks_elements(self, index)
    ):
        return _elements(self, *index)
    view, arrays = parse.split(self, index)
    if not arrays:
        return view
    if not arrays[0].tensor._layout.shape and (mode := current_mode()):
        mode.copied_for_view(result := _selected(view, arrays), self)
        return result
    if view._layout.flags & REQUIRES_GRAD and (len(arrays) > 1 or arrays[0].is_mask):
        return _take_at(view, parse.as_index(arrays), arrays)
    return _selected(view, arrays)


def _picks_elements(tensor: Tensor, index: tuple[Any, ...]) -> bool:
    """Whether there are positions for each dimension of a contiguous tensor, as in `x[i, j]`."""
    layout = tensor._layout
    for item in index:
        if type(item) is not Tensor or item._layout.dtype is not I64 or not item._layout.shape:
            return False
        if item._layout.device != layout.device:
            return False
    return len(index) == len(layout.shape) > 1 and layout.contiguous and layout.numel > 0


@replayed
def _elements(tensor: Tensor, *positions: Tensor) -> Tensor:
    arrays = [ArrayIndex(dim, x, dim) for dim, x in enumerate(positions)]
    return take(tensor.view(-1), selection(tensor, arrays).positions, 0, None)


def _selected(view: Tensor, arrays: list[ArrayIndex]) -> Tensor:
    if arrays[0].is_mask and len(arrays[0].tensor._layout.shape) == len(view._layout.shape):
        return select_by_mask(view, arrays[0].tensor)
    return take(*selection(view, arrays))


def _as_value(value: Any, dtype: DType, place: str) -> Operand:
    if isinstance(value, list | tuple | range | np.ndarray):
        return from_data("setitem", value, dtype, place)
    if isinstance(value, Tensor):
        if value._layout.dtype.is_complex:
            warn_if_real(dtype)
        return value
    if arguments.is_array(value):
        raise arguments.wrong_type("setitem", "value", "a Tensor or a number", value)
    # Unlike `fill_`, assignment lets a number overflow to infinity in a half.
    return fill_value("setitem", value, F32 if dtype in HALVES else dtype)


def _without_leading_ones(value: Any, rank: int) -> Any:
    if not isinstance(value, Tensor) or (surplus := len(value._layout.shape) - rank) <= 0:
        return value
    shape = value._layout.shape
    return value.view(shape[surplus:]) if shape[:surplus] == (1,) * surplus else value


def _assign(self: Tensor, index: Any, value: Any, accumulate: bool = False) -> Tensor:
    view, arrays = parse.split(self, index)
    layout = view._layout
    value = _as_value(value, layout.dtype, layout.device)
    check_writable("setitem", layout)
    single = not isinstance(value, Tensor) or value._layout.numel == 1
    if not arrays and not accumulate:
        if isinstance(value, Tensor):
            assign("setitem", view, _without_leading_ones(value, len(layout.shape)))
        else:
            FILL.run((), view, value)
    elif len(arrays) == 1 and arrays[0].is_mask and single and not accumulate:
        mask, after = arrays[0].tensor, len(layout.shape) - arrays[0].dims.stop
        mask = view_of(mask, mask._layout.shape + (1,) * after, mask._layout.strides + (0,) * after)
        masked_fill_in_place.run((), view, mask, _without_leading_ones(value, 0))
    elif not arrays:
        view.add_(_without_leading_ones(value, len(layout.shape)))
    else:
        chosen = selection(view, arrays)
        value = _without_leading_ones(value, len(chosen.shape))
        _put_at(view, parse.as_index(arrays), value, accumulate, chosen)
    return self


def _assignment_examples(f: Any, t: Samples) -> list[Tensor]:
    targets = []
    for index in [0, *_example_indices(t)]:
        for value in (1, t(), t(5, 37)[index]):
            targets.append(t(5, 37))
            f(targets[-1], index, value)
    return targets


@public("method", ALL, _assignment_examples, name="__setitem__", listed_as="setitem")
def setitem(self: Tensor, index: Any, value: Any) -> None:
    """Assigns `value`, broadcast and cast. It may overlap the target. An error writes nothing."""
    _assign(self, index, value)


def _accumulation_examples(f: Any, t: Samples) -> list[Tensor]:
    indices = [index if isinstance(index, tuple) else (index,) for index in _example_indices(t)]
    return [f(t(5, 37), x, t(), accumulate=True) for x in indices if x[0] is not ...]


@composite("function method", ALL, _accumulation_examples)
def index_put_(input: Tensor, indices: Tensors, values: Tensor, accumulate: bool = False) -> Tensor:
    """`input[indices] = values`, or with `accumulate`, `+=`. Duplicate indices all accumulate.

    As in those, `values` is cast to the dtype of `input`, but is not added to a lower kind.
    """
    if not indices:
        raise arguments.wrong_type("index_put_", "indices", "a tuple of tensors", indices)
    if accumulate and not can_cast(values.dtype, input.dtype):
        raise InvalidError(f"{values.dtype.name} values cannot be added to {input.dtype.name}")
    return _assign(input, indices, values.to(input.dtype), accumulate)


@composite("function method")
def index_put(input: Tensor, indices: Tensors, values: Tensor, accumulate: bool = False) -> Tensor:
    """`index_put_` on a copy."""
    return index_put_(input.clone(), indices, values, accumulate)


def _slices(op: str, input: Tensor, triples: Triples) -> tuple[Any, ...]:
    arguments.tensor(op, "input", input)
    if not isinstance(triples, tuple | list):
        raise arguments.wrong_type(op, "slice_tup_list", "a list of (start, stop, step)", triples)
    if any(not isinstance(triple, tuple | list) or len(triple) != 3 for triple in triples):
        raise InvalidError(f"{op}: each entry of {triples} must be (start, stop, step)")
    return tuple(builtins.slice(*triple) for triple in triples)


@public("function")
def slice(input: Tensor, slice_tup_list: Triples) -> Tensor:
    """A view that slices each leading dimension by a `(start, stop, step)` triple."""
    return getitem(input, _slices("slice", input, slice_tup_list))


@public("function")
def slice_update(input: Tensor, update: Tensor, slice_tup_list: Triples) -> Tensor:
    """Writes `update` to `slice(input, slice_tup_list)`, and returns `input`."""
    return _assign(input, _slices("slice_update", input, slice_tup_list), update)


@public("method", name="__iter__")
def _iterate(self: Tensor) -> Iterator[Tensor]:
    if not self._layout.shape:
        raise TypeError("iteration over a 0-d tensor")
    if self.requires_grad:
        return iter(self.unbind())
    return (getitem(self, k) for k in range(len(self)))


@public("method", name="__delitem__")
def _delete(self: Tensor, index: Any) -> None:
    raise TypeError("a tensor's elements cannot be deleted")


@public("method", name="__contains__")
def _contains(self: Tensor, element: Operand) -> bool:
    return bool(self.eq(element).any())
