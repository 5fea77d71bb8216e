"""`sort`, `topk`, `median`, `quantile` and `searchsorted`. Sorts are stable; NaN is greatest."""

from __future__ import annotations

from math import nan
from typing import Any

from flowjit.core import arguments, promotion
from flowjit.core.basic_ops import filled
from flowjit.core.composite import (
    axis,
    composite,
    require_choice,
    require_float,
    require_rank,
    require_same_dtype,
    require_shape,
)
from flowjit.core.custom_vjp import custom_vjp
from flowjit.core.errors import EmptyDimensionError, InvalidError
from flowjit.core.op import Op
from flowjit.core.registry import Samples
from flowjit.core.return_types import ValuesAndIndices
from flowjit.core.tensor import Operand, Tensor
from flowjit.core.vjp import NO_GRADIENT, Vjp
from flowjit.ir import affine, build
from flowjit.ir.dtypes import ALL, BOOL, I64, compute_type
from flowjit.ir.graph import Value
from flowjit.ops.index.gather import ensure_1d, gather, gather_along
from flowjit.ops.reduce.min_max import select_along
from flowjit.ops.routines import binary_search, parallel_sort, rows, sort_select
from flowjit.ops.value_checks import holds


def _define_argsort(input: Value, dim: int, count: int, descending: bool, on_gpu: bool) -> Value:
    """The first `count` indices. The CPU's routines for long rows would use one thread of a GPU."""
    values, n = rows.to_last(input, dim), input.shape[dim]
    keys = sort_select.keys_of(values, descending)
    if on_gpu and n > sort_select.LONGEST_COMPARED:
        # Chunks take one more launch, as does moving the indices from the last dimension.
        order = parallel_sort.argsort(values, descending, max(count, 1), dim == len(keys.shape) - 1)
    elif 0 < count <= n // 8 and count <= sort_select.MOST_INSERTED:
        order = sort_select.topk_by_insertion(keys, count)
    elif 0 < count <= n // 8:
        order = sort_select.topk_by_selection(keys, count)
    else:
        order = sort_select.argsort(keys)
    if order.shape[-1] != count:
        order = build.reindex(order, (*keys.shape[:-1], count), affine.identity(len(keys.shape)))
    return rows.from_last(order, dim)


def _define_kth_index(input: Value, ranks: Value, dim: int) -> Value:
    keys = sort_select.keys_of(rows.to_last(input, dim), descending=False)
    return rows.from_last(sort_select.kth_index(keys, rows.to_last(ranks, dim)), dim)


_argsort_op = Op("sort", _define_argsort, vjp=NO_GRADIENT)
_kth_index_op = Op("kthvalue", _define_kth_index, listed_as="sort", vjp=NO_GRADIENT)


def _argsort(x: Tensor, dim: int, descending: bool = False, count: int | None = None) -> Tensor:
    count = x.shape[dim] if count is None else count
    return _argsort_op.run((dim, count, descending, x.is_cuda), x)


def _kth_index(x: Tensor, dim: int, ranks: Tensor | int) -> Tensor:
    if not x.shape[dim]:
        raise EmptyDimensionError(f"dim {dim} of shape {list(x.shape)} holds no element")
    if not isinstance(ranks, Tensor):
        ranks = x.new_full((*x.shape[:dim], 1, *x.shape[dim + 1 :]), ranks, dtype=int)
    if x.is_cuda or x.shape[dim] <= sort_select.LONGEST_COMPARED:
        return gather_along(_argsort(x, dim), ranks, dim, trusted=True)
    return _kth_index_op.run((dim,), x, ranks)


def _sort_examples(f: Any, t: Samples) -> list[Any]:
    long = sort_select.LONGEST_COMPARED + 3
    lines = [(t(2, 37), 1), (t(37, 2), 0), (t(long), 0), (t(long, 2), 0)]
    # A GPU merges the tiles of a long row, and selects from its chunks.
    merged = [f(t(parallel_sort.TILE + 1)), topk(t(2 * parallel_sort.SHORTEST_CHUNK + 1), 3)]
    few = [topk(x, 2, dim) for x, dim in lines]
    many = sort_select.MOST_INSERTED + 1
    few += [topk(x, many, 0) for x in (t(8 * many), t(8 * many, 2))]
    return [f(*line) for line in lines] + merged + few + [kthvalue(x, 3, dim) for x, dim in lines]


@composite("function method out", ALL, _sort_examples)
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False
) -> ValuesAndIndices:
    """The sorted elements along `dim`, and their original indices. The sort is always stable.

    >>> flow.tensor([30, 10, 20]).sort().indices
    tensor([1, 2, 0])
    """
    return select_along(input, dim, lambda x, at: _argsort(x, at, descending))


@composite("function method out")
def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = False
) -> Tensor:
    """The indices of `sort`."""
    return _argsort(ensure_1d(input), axis(input, dim), descending).view(input.shape)


@composite("function method out")
def msort(input: Tensor) -> Tensor:
    """The values of `sort` along the first dimension."""
    return sort(input, 0).values


def _check_count(input: Tensor, k: int, dim: int, least: int) -> None:
    extent = ensure_1d(input).shape[axis(input, dim)]
    if not least <= k <= extent:
        error = InvalidError if extent or not least else EmptyDimensionError
        raise error(f"k must be from {least} to the {extent} elements of dim {dim}, not {k}")


@composite("function method out")
def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> ValuesAndIndices:
    """The `k` largest or smallest elements along `dim`, always sorted, and their indices.

    >>> flow.tensor([30, 10, 20]).topk(2).values
    tensor([30, 20])
    """
    _check_count(input, k, dim, 0)
    return select_along(input, dim, lambda x, at: _argsort(x, at, largest, k if input.ndim else 1))


@composite("function method out")
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The `k`th smallest element along `dim`, counted from 1, and its index."""
    _check_count(input, k, dim, 1)
    return select_along(input, dim, lambda x, at: _kth_index(x, at, k - 1), keepdim)


@custom_vjp(
    "median", Vjp("input found tied", input=lambda grad, tied: (grad / tied.sum()).where(tied, 0))
)
def _shared_by_ties(input: Tensor, found: Tensor, tied: Tensor) -> Tensor:
    """`found`, whose gradient is shared by the elements of `input` that equal it."""
    return found.clone()


def _median(input: Tensor, dim: int | None, keepdim: bool, skips_nan: bool) -> Any:
    def find(x: Tensor, at: int) -> Tensor:
        if not x.is_floating_point():
            return _kth_index(x, at, (x.shape[at] - 1) // 2)
        numbers = x.shape[at] - x.isnan().sum(at, keepdim=True)
        middle = (numbers - 1).clamp(min=0) >> 1
        ranks = middle if skips_nan else middle.where(numbers == x.shape[at], numbers)
        return _kth_index(x, at, ranks)

    if dim is not None:
        return select_along(input, dim, find, keepdim)
    if not input.numel():
        require_float("an input without elements", input)
        return input.sum() + nan
    found = select_along(input.detach().reshape(-1), 0, find, keepdim=False).values
    if not input.requires_grad:
        return found
    return _shared_by_ties(input, found, (input == found) | (input.isnan() & found.isnan()))


@composite("function method out")
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower median; or with `dim`, the medians and their indices. Any NaN gives NaN."""
    return _median(input, dim, keepdim, skips_nan=False)


@composite("function method out")
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """`median` of the elements that are not NaN."""
    return _median(input, dim, keepdim, skips_nan=True)


def _quantile(
    input: Tensor, q: Operand, dim: int | None, keepdim: bool, how: str, skips_nan: bool
) -> Tensor:
    require_float("input", input)
    require_choice("interpolation", how, "linear", "lower", "higher", "midpoint", "nearest")
    if not input.numel():
        raise InvalidError(f"input of shape {list(input.shape)} holds no element")
    quantiles = q if isinstance(q, Tensor) else filled(input, (), q)
    require_same_dtype(input=input, q=quantiles)
    require_rank("q", quantiles, 0, 1)
    message = "q must be from 0 to 1"
    if not (holds((q >= 0) & (q <= 1), message) if isinstance(q, Tensor) else 0 <= q <= 1):
        raise InvalidError(f"{message}, but is {quantiles.tolist()}")
    dims = range(input.ndim) if dim is None else [axis(input, dim)]
    lines = input.reshape(-1) if dim is None else ensure_1d(input).movedim(dim, -1)
    ordered, last = sort(lines).values, lines.shape[-1] - 1
    missing = lines.isnan().sum(-1, keepdim=True)
    # Beyond 2^24, float32 cannot tell neighbouring ranks apart.
    precise = quantiles.double() if last >= 2**24 else quantiles
    ranks = precise.reshape(-1) * (last - missing).clamp(min=0)
    ranks = ranks if skips_nan else ranks.masked_fill(missing > 0, last)
    if rounding := {"lower": Tensor.floor, "higher": Tensor.ceil, "nearest": Tensor.round}.get(how):
        ranks = rounding(ranks)
    low, high = (gather(ordered, -1, x.long().clamp(max=last)) for x in (ranks, ranks.ceil()))
    if how in ("linear", "midpoint"):
        low = low.lerp(high, ranks.frac().to(low.dtype) if how == "linear" else 0.5)
    shape = [1 if d in dims else n for d, n in enumerate(input.shape) if keepdim or d not in dims]
    return low.movedim(-1, 0).reshape([*quantiles.shape, *shape])


@composite("function method out")
def quantile(
    input: Tensor,
    q: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The `q`th quantile over `dim`. If `q` is a vector, it gives the result's first dimension."""
    return _quantile(input, q, dim, keepdim, interpolation, skips_nan=False)


@composite("function method out")
def nanquantile(
    input: Tensor,
    q: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """`quantile` of the elements that are not NaN."""
    return _quantile(input, q, dim, keepdim, interpolation, skips_nan=True)


def _define_search(table: Value, values: Value, right: bool) -> Value:
    dtype = promotion.common_dtype(table, values)
    table, values = (promotion.convert(x, dtype) for x in (table, values))
    table, values = (promotion.convert(x, compute_type(dtype)) for x in (table, values))
    n, flag = table.shape[-1], build.size(right, BOOL)
    return binary_search.search(table, values, build.size(0), build.size(n), flag, n)


_search = Op("searchsorted", _define_search, vjp=NO_GRADIENT)


def _search_examples(f: Any, t: Samples) -> list[Tensor]:
    return [f(t(n), values) for n in (0, 37) for values in (t(5, 9), t())]


@composite("function out", ALL, _search_examples)
def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Each value's insertion index in its sorted row: before equal ones, or after if `right`."""
    require_choice("side", side, None, "right", *["left"] * (not right))
    require_rank("sorted_sequence", sorted_sequence, 1)
    shape, given = sorted_sequence.shape, input.shape if isinstance(input, Tensor) else ()
    if len(shape) > 1 and (len(given), given[:-1]) != (len(shape), shape[:-1]):
        raise InvalidError(
            f"sorted_sequence of shape {list(shape)} has no row for each of input, {list(given)}"
        )
    if sorter is not None:
        require_shape("sorter", sorter, shape)
        sorted_sequence = gather(sorted_sequence, -1, sorter)
    if not isinstance(input, Tensor):
        wide = sorted_sequence.new_full((), input, dtype=arguments.number_type(input))
        dtype = I64 if wide.dtype is I64 else promotion.result_type(sorted_sequence, input)
        input = wide.to(dtype)
    found = _search.run((right or side == "right",), sorted_sequence, input)
    return found.int() if out_int32 else found


@composite("function out")
def bucketize(
    input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """`searchsorted` in one vector of `boundaries`."""
    require_rank("boundaries", boundaries, 1, 1)
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)
