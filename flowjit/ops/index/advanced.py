"""Advanced indexing: reads and writes the elements that index tensors or masks select."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from flowjit.core import promotion
from flowjit.core.errors import InvalidError
from flowjit.core.modes import active_modes, is_exporting
from flowjit.core.op import Op, writing
from flowjit.core.tensor import Operand, Tensor, allocated, view_of
from flowjit.core.transfer import only_element
from flowjit.core.vjp import NOT_IMPLEMENTED, Vjp
from flowjit.ir import affine, build, combiners
from flowjit.ir.dtypes import BOOL, I64, DType
from flowjit.ir.graph import Check, Graph, Shape, Value
from flowjit.ir.scalar import Expr, eq, select
from flowjit.ops.index.parse import ArrayIndex
from flowjit.runtime.array import layout

# The most dimensions for `mask_coordinates`. It always computes this many, so it has one kernel.
MOST_COORDINATES = 4


def _wrap_negative(positions: Value, extent: int, source_dim: int | None) -> tuple[Value, Check]:
    positions, size = promotion.convert(positions, I64), build.size(extent)
    fits = build.map_(lambda i, n: (i >= -n) & (i < n), positions, size)
    message = f"indexing: index {{0}} is out of bounds for dimension {source_dim} with size {{1}}"
    check = build.check(fits, "IndexError", message, positions, size)
    return build.map_(lambda i, n: select(i < 0, i + n, i), positions, size), check


def _broadcast_index(
    table: Value, positions: Value, dim: int, source_dim: int | None
) -> tuple[Value, tuple[Check, ...]]:
    """Broadcasts the indices to the result's shape. Also returns their bounds check, if any."""
    wrapped, check = _wrap_negative(positions, table.shape[dim], source_dim)
    shape = (*table.shape[:dim], *positions.shape, *table.shape[dim + 1 :])
    index = build.broadcast(wrapped, shape, range(dim, dim + len(positions.shape)))
    return index, () if source_dim is None else (check,)


def _define_take(table: Value, positions: Value, dim: int, source_dim: int | None) -> Graph:
    index, checks = _broadcast_index(table, positions, dim, source_dim)
    return Graph((build.gather(table, dim, index),), checks=checks)


def _define_put(
    table: Value, index: Value, values: Value, accumulate: bool, dim: int, source_dim: int | None
) -> Graph:
    index, checks = _broadcast_index(table, index, dim, source_dim)
    values = promotion.convert(values, table.dtype)
    values = promotion.broadcast_into("setitem", "value", values, index.shape)
    return writing(table, build.scatter(table, dim, index, values, accumulate), *checks)


def _define_offsets(
    positions: Value, extent: int, source_dim: int, stride: int, least: int
) -> Graph:
    wrapped, check = _wrap_negative(positions, extent, source_dim)
    sizes = build.size(stride), build.size(least)
    return Graph((build.map_(lambda i, s, low: i * s - low, wrapped, *sizes),), checks=(check,))


def _define_count(mask: Value) -> Value:
    ones = build.cast(build.cast(mask, BOOL), I64)
    return build.reduce(combiners.sum_(I64), range(len(mask.shape)), ones)


def _define_spread(
    values: Value, positions: Value, dim: int, source_dim: int | None, shape: Shape
) -> Graph:
    """The transpose of `_take`: it adds the values to a table of zeros."""
    zeros = build.broadcast(build.size(0, values.dtype), shape)
    index, checks = _broadcast_index(zeros, positions, dim, source_dim)
    return Graph((build.scatter(zeros, dim, index, values, True),), checks=checks)


def _take_gradient(
    grad: Tensor, table_shape: Shape, positions: Tensor, dim: int, source_dim: int | None
) -> Tensor:
    return _spread.run((dim, source_dim, tuple(table_shape)), grad, positions)


_take = Op(
    "getitem",
    _define_take,
    vjp=Vjp("table positions dim source_dim", table=_take_gradient, on_complex="as_is"),
)
_spread = Op(
    "getitem",
    _define_spread,
    listed_as="index_put_",
    vjp=Vjp(
        "values positions dim source_dim shape",
        on_complex="as_is",
        values=lambda grad, positions, dim, source_dim: take(grad, positions, dim, source_dim),
    ),
)
# The table spans the memory between the elements too. The caller has checked the real target.
_put = Op("setitem", _define_put, target_may_repeat=True, takes_complex=True, vjp=NOT_IMPLEMENTED)
_offsets = Op("getitem", _define_offsets, vjp=NOT_IMPLEMENTED)
_count = Op("getitem", _define_count, takes_complex=True, vjp=NOT_IMPLEMENTED)
_select_by_mask = Op(
    "getitem",
    lambda mask, values, capacity, address: build.compact(values, mask, capacity),
    placed_by_caller=True,
    vjp=NOT_IMPLEMENTED,
)
_mask_offsets = Op(
    "getitem",
    lambda mask, capacity, address, strides, least: build.compact(
        build.iota(mask.shape, strides, -least), mask, capacity
    ),
    placed_by_caller=True,
    vjp=NOT_IMPLEMENTED,
)


def _define_coordinates(mask: Value, capacity: Value, address: Value) -> Value:
    """The domain has one more axis, along which the value takes each coordinate in turn."""

    def pick(dim: Expr, *coordinates: Expr) -> Expr:
        picked = coordinates[0]
        for k, coordinate in enumerate(coordinates[1:], 1):
            picked = select(eq(dim, k), coordinate, picked)
        return picked

    rank = len(mask.shape)
    shape = (*mask.shape, rank)
    dims = [rank, *(min(k, rank - 1) for k in range(MOST_COORDINATES))]
    values = build.map_(pick, *(build.iota(shape, [*[0] * dim, 1]) for dim in dims))
    chosen = build.broadcast(build.cast(mask, BOOL), shape, range(rank))
    return build.compact(values, chosen, capacity)


_mask_coordinates = Op(
    "getitem", _define_coordinates, placed_by_caller=True, takes_complex=True, vjp=NOT_IMPLEMENTED
)


def _compact(
    op: Op, attributes: tuple[Any, ...], dtype: DType, mask: Tensor, *values: Tensor, each: int = 1
) -> Tensor:
    """Runs a compaction. It takes the output's address, so that one plan serves every count."""
    count = int(only_element(_count.run((), mask))) * each
    result = allocated(layout(dtype, (count,), (1,), mask._layout.device), "getitem")
    op.run(attributes, mask, *values, count, result._address)
    return result


def select_by_mask(tensor: Tensor, mask: Tensor) -> Tensor:
    """`tensor[mask]`, for a mask of the same shape."""
    # A compaction of its values would have no static size, or would run the examples together.
    # It also takes only real numbers.
    if tensor._layout.levels or tensor.is_complex() or (active_modes and is_exporting()):
        return take(*selection(tensor, [ArrayIndex(0, mask, 0)]))
    return _compact(_select_by_mask, (), tensor._layout.dtype, mask, tensor)


def mask_offsets(mask: Tensor, strides: tuple[int, ...], least: int = 0) -> Tensor:
    """The offsets, minus `least`, of the masked elements in a tensor with these strides."""
    return _compact(_mask_offsets, (strides, least), I64, mask)


def mask_positions(mask: Tensor) -> tuple[Tensor, ...]:
    """For each dimension, a vector of the masked elements' indices along it."""
    dims = range(mask.ndim)
    return tuple(mask_offsets(mask, tuple(int(d == k) for d in dims)) for k in dims)


def mask_coordinates(mask: Tensor) -> Tensor:
    """A row of indices for each nonzero element, from one compaction."""
    found = _compact(_mask_coordinates, (), I64, mask, each=mask.ndim)
    return found.view(found.shape[0] // mask.ndim, mask.ndim)


def take(table: Tensor, positions: Tensor, dim: int, source_dim: int | None) -> Tensor:
    return _take.run((dim, source_dim), table, positions)


class Selection(NamedTuple):
    """Indices along `dim` of `table`. They are bounds-checked unless `source_dim` is None."""

    table: Tensor
    positions: Tensor
    dim: int
    source_dim: int | None

    @property
    def shape(self) -> Shape:
        shape = self.table._layout.shape
        return (*shape[: self.dim], *self.positions._layout.shape, *shape[self.dim + 1 :])

    def put(self, values: Operand, accumulate: bool) -> None:
        _put.run((accumulate, self.dim, self.source_dim), self.table, self.positions, values)


def _as_positions(mask: ArrayIndex) -> list[ArrayIndex]:
    """Unlike offsets, those of a constant mask are constants even if the strides are dynamic."""
    found = mask_positions(mask.tensor)
    return [ArrayIndex(mask.dim + k, x, mask.source_dim + k) for k, x in enumerate(found)]


def selection(view: Tensor, arrays: Sequence[ArrayIndex]) -> Selection:
    """Merges the indexed dimensions into one flat dimension, of stride 1, over their memory."""
    if active_modes and is_exporting():
        arrays = [y for x in arrays for y in (_as_positions(x) if x.is_mask else [x])]
    if len(arrays) == 1 and not arrays[0].is_mask:
        return Selection(view, arrays[0].tensor, arrays[0].dim, arrays[0].source_dim)
    shape, strides = view._layout.shape, view._layout.strides
    parts, start, length = [], 0, 1
    for array in arrays:
        extents, steps = (sizes[array.dim : array.dims.stop] for sizes in (shape, strides))
        span = affine.span(extents, steps)
        start, length = start + span.start, length + max(span.size - 1, 0)
        if array.is_mask:
            parts.append(mask_offsets(array.tensor, steps, span.start))
        else:
            attributes = *extents, array.source_dim, *steps, span.start
            parts.append(_offsets.run(attributes, array.tensor))
    try:
        offsets = sum(parts[1:], parts[0])
    except InvalidError:
        shapes = ", ".join(str(list(part.shape)) for part in parts)
        raise IndexError(f"index arrays of shapes {shapes} do not broadcast together") from None
    indexed = [dim for array in arrays for dim in array.dims]
    at = indexed[0] if indexed[-1] - indexed[0] == len(indexed) - 1 else 0
    others = [(shape[d], strides[d]) for d in range(len(shape)) if d not in indexed]
    if any(shape[d] == 0 for d in indexed):  # The other indexed dimensions then span no memory.
        start = length = 0
    others.insert(at, (length, 1))
    table_shape, table_strides = zip(*others, strict=True)
    return Selection(view_of(view, table_shape, table_strides, start), offsets, at, None)
