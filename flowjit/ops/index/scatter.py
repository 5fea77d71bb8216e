"""`scatter`, `index_add`, `index_copy`, `masked_scatter`, `put`, `slice_scatter`, etc."""

from __future__ import annotations

from functools import wraps
from typing import Any

from flowjit.core import arguments, promotion
from flowjit.core.basic_ops import filled, zeros
from flowjit.core.composite import (
    axis,
    composite,
    require_choice,
    require_same_dtype,
    require_shape,
)
from flowjit.core.device import contiguous_format
from flowjit.core.errors import InvalidError, PositionError
from flowjit.core.modes import is_exporting
from flowjit.core.op import Op
from flowjit.core.registry import Samples
from flowjit.core.tensor import Number, Operand, Tensor, view_of
from flowjit.core.vjp import Vjp
from flowjit.core.write_checks import check_writable
from flowjit.ir import build
from flowjit.ir.dtypes import ALL, BOOL, HALVES, WIDE_UNSIGNED, compute_type, value_range
from flowjit.ir.graph import Graph, Value
from flowjit.ir.scalar import ScatterMode
from flowjit.ops.index.gather import (
    broadcast_index,
    check_index_dtype,
    ensure_1d,
    gather_along,
    index_vector,
    narrow_to_index,
    scatter_along,
    unravel,
)
from flowjit.ops.pointwise.where import check_mask, fill_value
from flowjit.ops.value_checks import holds


def _list_out_of_place(method: Any, dtypes: Any = (), examples: Any = None) -> None:
    body, name = method.__wrapped__, method.__name__.removesuffix("_")

    @wraps(body)
    def function(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        return body(input.clone(memory_format=contiguous_format), *args, **kwargs)

    composite("function method out", dtypes, examples, name=name)(function)


def _scatter_arguments(
    input: Tensor, dim: int, index: Tensor, src: Operand
) -> tuple[Tensor, Tensor, Operand, int]:
    """Checks the arguments of `scatter`, and converts them to those of `scatter_along`."""
    check_writable("scatter", input._layout)  # `scatter_along` sees only a part of it.
    check_index_dtype(index)
    dim = axis(input, dim)
    if isinstance(src, Tensor):
        require_same_dtype(input=input, src=src)
    else:
        src = fill_value("scatter", src, input.dtype)
    if not index.numel():
        src = src.reshape(-1)[:0] if isinstance(src, Tensor) else src
        nothing = ensure_1d(input)[(slice(0),) * (input.ndim or 1)]
        return nothing.view(0), index.view(0), src, 0
    src = narrow_to_index("src", src, index, None) if isinstance(src, Tensor) else src
    return narrow_to_index("input", input, index, dim), ensure_1d(index), src, dim


@composite("method")
def scatter_(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Operand | None = None,
    reduce: str | None = None,
) -> Tensor:
    """Writes each element of `src` to the position along `dim` that `index` gives for it."""
    require_choice("reduce", reduce, None, "add", "multiply")
    given = value if src is None else src
    if given is None or (src is not None and value is not None):
        raise TypeError("give either src or value")
    table, index, given, dim = _scatter_arguments(input, dim, index, given)
    if reduce == "multiply":
        factors = given if isinstance(given, Tensor) else filled(table, index.shape, given)
        table.copy_(_scatter_reduce(table.clone(), index, factors, dim, "prod", True))
    else:
        scatter_along(table, index, given, dim, accumulate=reduce == "add")
    return input


@composite("method")
def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Adds each element of `src` at the position along `dim` that `index` gives for it."""
    scatter_along(*_scatter_arguments(input, dim, index, src), accumulate=True)
    return input


def _define_reduce(table: Value, index: Value, values: Value, dim: int, op: ScatterMode) -> Graph:
    # A GPU's atomics would compare them as signed numbers.
    if table.dtype in WIDE_UNSIGNED and op in ("min", "max"):
        raise NotImplementedError(f"scatter_reduce: a{op} is not defined for {table.dtype.name}")
    positions, checks = broadcast_index(table, index, dim, trusted=False)
    wide, more = (promotion.convert(x, compute_type(table.dtype)) for x in (table, values))
    result = build.scatter(wide, dim, positions, more, True, op)
    return Graph((build.cast(result, table.dtype),), checks=checks)


def _gradient_per_tie(
    grad: Tensor, table: Tensor, index: Tensor, values: Tensor, dim: int, result: Tensor
) -> Tensor:
    """The gradient of an amax or amin, divided by the number of elements that tie for it."""
    reached = values == gather_along(result, index, dim)
    kept = (table == result).to(grad.dtype)
    return grad / scatter_along(kept, index, reached.to(grad.dtype), dim, accumulate=True)


def _table_gradient(
    grad: Tensor, table: Tensor, index: Tensor, values: Tensor, dim: int, op: str, result: Tensor
) -> Tensor:
    if op == "mul":
        return _reduce_op.run((dim, op), grad, index, values)
    return _gradient_per_tie(grad, table, index, values, dim, result) * (table == result)


def _values_gradient(
    grad: Tensor, table: Tensor, index: Tensor, values: Tensor, dim: int, op: str, result: Tensor
) -> Tensor:
    if op != "mul":
        each = gather_along(_gradient_per_tie(grad, table, index, values, dim, result), index, dim)
        return each * (values == gather_along(result, index, dim))
    # Avoid dividing by zero. A lone zero among the other factors stays, for the second derivative.
    is_zero = (values == 0).to(grad.dtype)
    count, lone = (
        gather_along(scatter_along(zeros(grad, grad.shape), index, x, dim, True), index, dim) - x
        for x in (is_zero, values.where(values == 0, 0))
    )
    factors = values.masked_fill(values == 0, 1)
    product = gather_along(_reduce_op.run((dim, op), grad * table, index, factors), index, dim)
    return product / factors * lone.where(count == 1, count == 0)


_reduce_op = Op(
    "scatter_reduce",
    _define_reduce,
    vjp=Vjp("table index values dim op", table=_table_gradient, values=_values_gradient),
)


def _scatter_reduce(
    table: Tensor, index: Tensor, values: Tensor, dim: int, reduce: str, include_self: bool
) -> Tensor:
    require_choice("reduce", reduce, "sum", "prod", "mean", "amax", "amin")
    if reduce == "mean" and table.dtype in HALVES:
        wide = _scatter_reduce(table.float(), index, values.float(), dim, reduce, include_self)
        return wide.to(table.dtype)
    if not include_self:
        least, greatest = value_range(table.dtype)
        identity = {"prod": 1, "amax": least, "amin": greatest}.get(reduce, 0)
        table = scatter_along(table.clone(), index, identity, dim)
    if op := {"prod": "mul", "amax": "max", "amin": "min"}.get(reduce):
        return _reduce_op.run((dim, op), table, index, values)
    sums = scatter_along(table.clone(), index, values, dim, accumulate=True)
    if reduce == "sum":
        return sums
    if table.dtype is BOOL:
        raise RuntimeError("reduce='mean' is not defined for bool")
    counts = filled(index.long(), table.shape, int(include_self))
    counts = scatter_along(counts, index, 1, dim, accumulate=True).clamp(min=1)
    return sums / counts if table.is_floating_point() else (sums // counts).to(table.dtype)


def _reduce_examples(f: Any, t: Samples) -> list[Tensor]:
    ways = ["sum", "prod", "amax", "amin"] + ["mean"] * (t.dtype is not BOOL)
    indices = t.positions(2, 9, below=37), t.positions(2, 1, below=3).expand(2, 9)
    return [
        f(t(*shape), dim, index, t(2, 9), way)
        for shape, dim, index in zip([(2, 37), (3, 9)], (1, 0), indices, strict=True)
        for way in ways
    ]


@composite("function method in_place out", ALL, _reduce_examples)
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter` that reduces the values at an index by "sum", "prod", "mean", "amax" or "amin"."""
    result = input.clone(memory_format=contiguous_format)
    table, index, values, dim = _scatter_arguments(result, dim, index, src)
    assert isinstance(values, Tensor)
    if not any(x for k, x in enumerate(index.stride()) if k != dim):  # It was expanded.
        index = view_of(index, index.shape[dim : dim + 1], (index.stride(dim),))
    table.copy_(_scatter_reduce(table.clone(), index, values, dim, reduce, include_self))
    return result


def _index_arguments(
    input: Tensor, dim: int, index: Tensor, source: Tensor
) -> tuple[Tensor, Tensor, Tensor, int]:
    """Checks the arguments of `index_copy`, and converts them to those of `scatter_along`."""
    require_same_dtype(input=input, source=source)
    dim, index = axis(input, dim), index_vector(index)
    table, values = ensure_1d(input), ensure_1d(source)
    wanted = [*table.shape[:dim], index.shape[0], *table.shape[dim + 1 :]]
    if list(values.shape) != wanted:
        raise PositionError(f"source must have shape {wanted}, not {list(source.shape)}")
    return table, index, values, dim


@composite("method")
def index_add_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1
) -> Tensor:
    """Adds `alpha` times the slices of `source` to the slices along `dim` that `index` lists."""
    factor = arguments.element("index_add", alpha, source.dtype, "alpha")
    scaled = source if factor == 1 else source * factor
    scatter_along(*_index_arguments(input, dim, index, scaled), accumulate=True)
    return input


@composite("method")
def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Writes the slices of `source` to the slices along `dim` that `index` lists."""
    scatter_along(*_index_arguments(input, dim, index, source))
    return input


@composite("method")
def index_fill_(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """Sets the slices along `dim` that `index` lists to `value`."""
    table, dim, index = ensure_1d(input), axis(input, dim), index_vector(index).long()
    mask = filled(index.bool(), (table.shape[dim],), False)
    mask[index] = True
    mask = mask.view(-1, *[1] * (table.ndim - dim - 1)) if mask.shape[0] else mask.any()
    table.masked_fill_(mask, value)
    return input


@composite("function method in_place out")
def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """`scatter_reduce`, for the slices along `dim` that `index` lists."""
    result = _scatter_reduce(*_index_arguments(input, dim, index, source), reduce, include_self)
    return result.view(input.shape)


@composite("method")
def masked_scatter_(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Copies the elements of `source`, in order, to the positions where `mask` is true."""
    require_same_dtype(input=input, source=source)
    check_mask("masked_scatter_", "mask", mask)
    mask = ensure_1d(mask.expand(input.shape))
    if is_exporting():
        # The count is not known yet, so each position looks up the element that it would get.
        holds(mask.sum() <= source.numel(), "mask names more elements than source has")
        if source.numel():
            ranks = (mask.reshape(-1).cumsum(0) - 1).clamp(min=0)
            ensure_1d(input).copy_(source.reshape(-1)[ranks].view(mask.shape).where(mask, input))
        return input
    if (count := int(mask.sum())) > source.numel():
        raise InvalidError(f"mask names {count} elements, but source has {source.numel()}")
    ensure_1d(input)[mask] = source.reshape(-1)[:count]
    return input


@composite("function method out")
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`masked_scatter_` on a copy. `input` and `mask` broadcast together."""
    shape = promotion.common_shape("masked_scatter", input.shape, mask.shape)
    return masked_scatter_(input.expand(shape).clone().contiguous(), mask, source)


@composite("method")
def put_(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """Writes `source` at these indices of the flattened `input`, or with `accumulate` adds it."""
    check_index_dtype(index)
    require_same_dtype(input=input, source=source)
    if index.numel() != source.numel():
        raise PositionError(f"index has {index.numel()} elements, but source {source.numel()}")
    table = input.view(-1) if input.is_contiguous() else input
    table.index_put_(unravel(table, index), source.reshape(-1), accumulate)
    return input


def _scatter_examples(f: Any, t: Samples) -> list[Tensor]:
    index = t.positions(2, 9, below=37)
    return [f(t(2, 37), 1, index, x, reduce=way) for x in (t(2, 9), 1) for way in (None, "add")]


_list_out_of_place(scatter_, ALL, _scatter_examples)
for _method in (scatter_add_, index_add_, index_copy_, index_fill_, put_):
    _list_out_of_place(_method)


def _replace(whole: Tensor, part: Tensor, src: Tensor) -> Tensor:
    require_shape("src", src, part.shape)
    part.copy_(src)
    return whole


@composite("function method out")
def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """A copy of `input` whose `diagonal` is `src`."""
    return _replace(result := input.clone(), result.diagonal(offset, dim1, dim2), src)


@composite("function method out")
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy of `input` whose `select` is `src`."""
    return _replace(result := input.clone(), result.select(dim, index), src)


@composite("function method out")
def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """A copy of `input` whose slice along `dim` is `src`."""
    index = (*[slice(None)] * axis(input, dim), slice(start, end, step))
    return _replace(result := input.clone(), result[index], src)
