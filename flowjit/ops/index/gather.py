"""`gather`, `index_select`, `take` and `masked_select`, and the gather and scatter primitives."""

from __future__ import annotations

from typing import Any

from flowjit.core import arguments, promotion
from flowjit.core.basic_ops import zeros
from flowjit.core.composite import axis, composite, require_rank
from flowjit.core.errors import PositionError
from flowjit.core.op import Op, writing
from flowjit.core.registry import Samples
from flowjit.core.tensor import Operand, Tensor
from flowjit.core.vjp import Vjp
from flowjit.ir import build
from flowjit.ir.dtypes import ALL, HALVES, I32, I64
from flowjit.ir.graph import Check, Graph, Value
from flowjit.ops.pointwise.where import check_mask
from flowjit.ops.value_checks import holds


def bounds_check(index: Value, extent: int, dim: int) -> Check:
    size = build.size(extent)
    fits = build.map_(lambda i, n: (i >= 0) & (i < n), index, size)
    message = f"index {{0}} is out of bounds for dimension {dim} with size {{1}}"
    return build.check(fits, "PositionError", message, index, size)


def broadcast_index(
    table: Value, index: Value, dim: int, trusted: bool
) -> tuple[Value, tuple[Check, ...]]:
    """Broadcasts a 1-D index over the table's other dimensions, and makes its bounds check."""
    index = promotion.convert(index, I64)
    checks = () if trusted else (bounds_check(index, table.shape[dim], dim),)
    if len(index.shape) != len(table.shape):
        shape = (*table.shape[:dim], *index.shape, *table.shape[dim + 1 :])
        index = build.broadcast(index, shape, [dim])
    return index, checks


def _define_gather(table: Value, index: Value, dim: int, trusted: bool) -> Graph:
    positions, checks = broadcast_index(table, index, dim, trusted)
    return Graph((build.gather(table, dim, positions),), checks=checks)


def _define_scatter(
    table: Value, index: Value, values: Value, dim: int, accumulate: bool, trusted: bool
) -> Graph:
    positions, checks = broadcast_index(table, index, dim, trusted)
    values = promotion.convert(values, table.dtype)
    return writing(table, build.scatter(table, dim, positions, values, accumulate), *checks)


def gather_along(table: Tensor, index: Tensor, dim: int, trusted: bool = False) -> Tensor:
    """`index` matches `table` in every dimension but `dim`, or is one vector for all rows."""
    return _gather.run((dim, trusted), table, index)


def scatter_along(
    table: Tensor,
    index: Tensor,
    values: Operand,
    dim: int,
    accumulate: bool = False,
    trusted: bool = False,
) -> Tensor:
    """Writes to the elements that `gather_along` would read, and returns `table`."""
    if accumulate and table._layout.dtype in HALVES:  # Sums in 16 bits soon stop growing.
        more = values.float() if isinstance(values, Tensor) else values
        return table.copy_(scatter_along(table.float(), index, more, dim, True, trusted))
    return _scatter.run((dim, accumulate, trusted), table, index, values)


_gather = Op(
    "gather",
    _define_gather,
    vjp=Vjp(
        "table index dim",
        on_complex="as_is",
        table=lambda grad, table_shape, index, dim: scatter_along(
            zeros(grad, table_shape), index, grad, dim, accumulate=True
        ),
    ),
)
_scatter = Op(
    "scatter",
    _define_scatter,
    vjp=Vjp(
        "table index values dim accumulate",
        on_complex="as_is",
        table=lambda grad, index, dim, accumulate: (
            grad if accumulate else scatter_along(grad.clone(), index, 0, dim)
        ),
        values=lambda grad, index, dim: gather_along(grad, index, dim),
    ),
)


def ensure_1d(tensor: Tensor) -> Tensor:
    return tensor if tensor._layout.shape else tensor.view(1)


def check_index_dtype(index: Tensor, name: str = "index") -> None:
    if index._layout.dtype not in (I64, I32) and index._layout.numel:
        raise PositionError(f"{name} must be int64 or int32, not {index.dtype.name}")


def narrow_to_index(name: str, tensor: Tensor, index: Tensor, skipped_dim: int | None) -> Tensor:
    tensor, wanted = ensure_1d(tensor), ensure_1d(index)._layout.shape
    shape = tensor._layout.shape
    dims = [d for d in range(len(shape)) if d != skipped_dim]
    if len(shape) != len(wanted) or any(wanted[d] > shape[d] for d in dims):
        raise PositionError(
            f"index of shape {list(index.shape)} does not fit in {name} of shape {list(shape)}"
        )
    for dim in dims:
        tensor = tensor if shape[dim] == wanted[dim] else tensor.narrow(dim, 0, wanted[dim])
    return tensor


def _examples(f: Any, t: Samples) -> list[Tensor]:
    index = t.positions(2, 9, below=37)
    return [f(t(2, 37), 1, index), gather_along(t(2, 37), index, 1, trusted=True)]


@composite("function method out replayed", ALL, _examples)
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """Gathers along `dim`. For `dim=1`, `result[i, j] = input[i, index[i, j]]`.

    >>> flow.tensor([[1, 2], [3, 4]]).gather(1, flow.tensor([[1], [0]]))
    tensor([[2],
            [3]])
    """
    if sparse_grad:
        raise NotImplementedError("sparse_grad=True: sparse tensors are out of scope")
    check_index_dtype(index)
    dim = axis(input, dim)
    if not index._layout.numel:
        return input.reshape(-1)[:0].reshape(index.shape)
    result = gather_along(narrow_to_index("input", input, index, dim), ensure_1d(index), dim)
    return result if index.ndim else result.view(())


def index_vector(index: Tensor) -> Tensor:
    check_index_dtype(index)
    if index.ndim > 1:
        raise PositionError(f"index must be a vector, not {arguments.describe(index)}")
    return ensure_1d(index)


@composite("function method out")
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """Selects the slices along `dim` at the indices in `index`."""
    result = gather_along(ensure_1d(input), index_vector(index), axis(input, dim))
    return result if input.ndim else result.view(())


def unravel(input: Tensor, index: Tensor) -> tuple[Tensor, ...]:
    """Turns indices into the flattened `input` into one index vector for each dimension."""
    rest, found = index.long().reshape(-1), []
    if input.ndim > 1 and rest.numel():
        (low, high), count = rest.aminmax(), input.numel()
        if not holds(
            (low >= -count) & (high < count), "an index is out of bounds", "PositionError"
        ):
            end = int(high if low >= -count else low)
            raise PositionError(f"index {end} is out of bounds for {count} elements")
    for extent in input.shape[:0:-1]:
        found.append(rest % (extent or 1))
        rest = rest // (extent or 1)
    return rest, *reversed(found)


@composite("function method out")
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at these positions of the flattened `input`."""
    check_index_dtype(index)
    if not input.is_contiguous() and index.numel() < input.numel():  # Flattening would copy it all.
        return input[unravel(input, index)].view(index.shape)
    return input.reshape(-1)[index.long().reshape(-1)].view(index.shape)


@composite("function method out")
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, with the other dimensions broadcast. Without `dim`, both are flattened."""
    check_index_dtype(indices, "indices")
    if dim is None:
        return take(input, indices.reshape(-1))
    require_rank("indices", indices, input.ndim, input.ndim)
    if not input.ndim:
        return gather(input, dim, indices)
    dim = axis(input, dim)
    shapes = [(*x.shape[:dim], 1, *x.shape[dim + 1 :]) for x in (input, indices)]
    shape = list(promotion.common_shape("take_along_dim", *shapes))
    shape[dim] = -1
    indices = indices.where(indices >= 0, indices + input.shape[dim])
    return gather_along(input.expand(shape), indices.expand(shape), dim)


@composite("function method out")
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The elements where `mask` is true, as a 1-D tensor. `input` and `mask` broadcast together."""
    check_mask("masked_select", "mask", mask)
    shape = promotion.common_shape("masked_select", input.shape, mask.shape) or (1,)
    return input.expand(shape)[mask.expand(shape)]
