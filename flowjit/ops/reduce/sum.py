"""Reductions over any set of dimensions."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, TypeAlias

from flowjit.core import arguments, promotion
from flowjit.core.errors import EmptyDimensionError, InvalidError
from flowjit.core.op import Op
from flowjit.core.registry import Samples, public
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import NO_GRADIENT, Rule, Vjp
from flowjit.ir import affine, build, combiners
from flowjit.ir.dtypes import ALL, BOOL, FLOATS, I64, NUMBERS, U8, DType, compute_type
from flowjit.ir.graph import Shape, Value

Dims: TypeAlias = int | Sequence[int] | None
# Takes the input, the dimensions to drop and any further attributes.
Reducer: TypeAlias = Callable[..., Value]


def restore(value: Value, shape: Shape, dims: Sequence[int]) -> Value:
    """The result of a reduction over `dims`, repeated along them to `shape`."""
    return build.broadcast(value, shape, build.kept_dims(len(shape), dims))


def reduction(
    name: str,
    reducer: Reducer,
    needs_elements: bool = False,
    gradient: Rule | None = None,
    more: str = "",
) -> Op:
    """An op whose attributes are the dimensions (all if there are none), `keepdim` and `more`."""

    def define(input: Value, named: tuple[int, ...], keepdim: bool, *attributes: Any) -> Value:
        rank = len(input.shape)
        dims = sorted(arguments.dimensions(name, named, rank))[:rank] if named else range(rank)
        if needs_elements and builtins.any(input.shape[dim] == 0 for dim in dims):
            error = InvalidError if not named and name in ("amin", "amax") else EmptyDimensionError
            raise error(f"{name}: dim {list(dims)} of shape {list(input.shape)} holds no element")
        result = reducer(input, tuple(dims), *attributes)
        kept = tuple(1 if dim in dims else extent for dim, extent in enumerate(input.shape))
        return restore(result, kept, dims) if keepdim else result

    parameters = f"input dims keepdim {more}"
    vjp = Vjp(parameters, input=gradient) if gradient else NO_GRADIENT
    return Op(name, define, exact_out=True, vjp=vjp)


def with_dims(reduced: Tensor, shape: Shape, dims: tuple[int, ...]) -> Tensor:
    """A reduction's result, or its gradient, as it is with `keepdim`."""
    if len(reduced._layout.shape) == len(shape):
        return reduced
    named = [dim % (len(shape) or 1) for dim in dims]
    return reduced.reshape([n if dims and dim not in named else 1 for dim, n in enumerate(shape)])


def sum_gradient(grad: Tensor, input_shape: Shape, dims: tuple[int, ...]) -> Tensor:
    return with_dims(grad, input_shape, dims).expand(input_shape)


def _mean_gradient(grad: Tensor, input_shape: Shape, dims: tuple[int, ...]) -> Tensor:
    return sum_gradient(grad / (prod(input_shape) // (grad.numel() or 1)), input_shape, dims)


def _extreme_gradient(grad: Tensor, input: Tensor, result: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Ties share it. Nothing equals a NaN result, so there it is 0 / 0."""
    reached = input == with_dims(result, input.shape, dims)
    return with_dims(grad, input.shape, dims) / reached.sum(dims, keepdim=True) * reached


def reduce_with(
    op: Op,
    input: Any,
    dim: Any,
    keepdim: Any,
    out: Tensor | None,
    *more: Any,
) -> Tensor:
    """Runs a `reduction`."""
    if not isinstance(input, Tensor):
        raise arguments.wrong_type(op.name, "input", "a Tensor", input)
    dims = (
        (dim,)
        if type(dim) is int
        else ()
        if dim is None
        else arguments.integers(op.name, "dim", dim)
    )
    if keepdim is not False:
        keepdim = arguments.flag(op.name, "keepdim", keepdim)
    if out is not None:
        return op.into(out, (dims, keepdim, *more), input)
    result: Tensor = op.run((dims, keepdim, *more), input)
    return result


def widened(value: Value) -> Value:
    return build.cast(value, compute_type(value.dtype))


def _extreme(which: str) -> Reducer:
    def reducer(input: Value, dims: tuple[int, ...]) -> Value:
        wide = widened(input)
        return build.cast(
            build.reduce(combiners.min_max(wide.dtype, which), dims, wide), input.dtype
        )

    return reducer


def _position_of(which: str) -> Reducer:
    def reducer(input: Value, dims: tuple[int, ...]) -> Value:
        if input.dtype is BOOL:
            raise RuntimeError(f"arg{which}: not defined for bool; convert the input with .byte()")
        wide = widened(input)
        strides = dict(zip(dims, affine.row_major([input.shape[d] for d in dims]), strict=True))
        positions = build.iota(input.shape, [strides.get(d, 0) for d in range(len(input.shape))])
        return build.reduce(combiners.arg_min_max(wide.dtype, which), dims, wide, positions, pick=1)

    return reducer


def total(value: Value, dims: Sequence[int]) -> Value:
    """The sum, in float32 for halves and in int64 for bools and integers."""
    wide = widened(value) if value.dtype.is_floating_point else build.cast(value, I64)
    return build.reduce(combiners.sum_(wide.dtype), dims, wide)


def _define_sum(input: Value, dims: tuple[int, ...], dtype: DType | None) -> Value:
    if dtype is None or (dtype is I64 and not input.dtype.is_floating_point):
        dtype = input.dtype if input.dtype.is_floating_point else I64
    else:
        input = promotion.convert(input, dtype)
    result = total(input, dims)
    return build.cast(
        result if dtype is I64 or dtype in FLOATS else build.materialize(result), dtype
    )


def _define_mean(input: Value, dims: tuple[int, ...], dtype: DType | None) -> Value:
    dtype = dtype or input.dtype
    if not dtype.is_floating_point:
        raise RuntimeError(f"mean: needs a floating-point input or dtype=, not {dtype.name}")
    summed = total(
        input if input.dtype is dtype else promotion.convert(input, compute_type(dtype)), dims
    )
    count = build.size(float(prod(input.shape[dim] for dim in dims)), summed.dtype)
    return build.cast(build.map_(lambda x, n: x / n, summed, count), dtype)


def _truth(which: str) -> Reducer:
    def reducer(input: Value, dims: tuple[int, ...]) -> Value:
        result = build.reduce(combiners.min_max(BOOL, which), dims, build.cast(input, BOOL))
        return build.cast(result, U8 if input.dtype is U8 else BOOL)

    return reducer


_amin = reduction("amin", _extreme("min"), needs_elements=True, gradient=_extreme_gradient)
_amax = reduction("amax", _extreme("max"), needs_elements=True, gradient=_extreme_gradient)
_argmin = reduction("argmin", _position_of("min"), needs_elements=True)
_argmax = reduction("argmax", _position_of("max"), needs_elements=True)
_sum = reduction("sum", _define_sum, gradient=sum_gradient)
_mean = reduction("mean", _define_mean, gradient=_mean_gradient)
_all, _any = reduction("all", _truth("min")), reduction("any", _truth("max"))


def examples(f: Any, t: Samples) -> list[Tensor]:
    return [f(t(5, 37), 1), f(t(5, 37), 0), f(t(5, 37))]


@public("function method numpy_names", ALL, examples)
def amin(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The least element over `dim`, or over all dimensions. Any NaN makes the result NaN.

    >>> flow.tensor([[4, 1], [2, 3]]).amin(dim=1)
    tensor([1, 2])
    """
    return reduce_with(_amin, input, dim, keepdim, out)


@public("function method numpy_names", ALL, examples)
def amax(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The greatest element over `dim`, or over all dimensions. Any NaN makes the result NaN."""
    return reduce_with(_amax, input, dim, keepdim, out)


def _one_dim(op: Op, dim: Any) -> None:
    if isinstance(dim, tuple | list):
        raise arguments.wrong_type(op.name, "dim", "an int", dim)


@public("function method numpy_names", NUMBERS, examples)
def argmin(
    input: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The position of the first NaN or least element, along `dim` or flattened."""
    _one_dim(_argmin, dim)
    return reduce_with(_argmin, input, dim, keepdim, out)


@public("function method numpy_names", NUMBERS, examples)
def argmax(
    input: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The position of the first NaN or greatest element, along `dim` or flattened."""
    _one_dim(_argmax, dim)
    return reduce_with(_argmax, input, dim, keepdim, out)


def wanted_dtype(op: str, dtype: Any, out: Any) -> DType | None:
    if dtype is None:
        return out.dtype if isinstance(out, Tensor) else None
    return arguments.dtype(op, dtype, BOOL)


@public("function method numpy_names", ALL, examples)
def sum(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The sum over `dim`, or over all dimensions. Bools and integers give int64.

    >>> flow.ones(2, 3).sum(dim=0)
    tensor([2., 2., 2.])
    """
    return reduce_with(_sum, input, dim, keepdim, out, wanted_dtype("sum", dtype, out))


@public("function method numpy_names", FLOATS, examples)
def mean(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The mean over `dim`, or over all dimensions."""
    return reduce_with(_mean, input, dim, keepdim, out, wanted_dtype("mean", dtype, out))


def _reduce_truth(op: Op, input: Any, dim: Any, keepdim: Any, out: Tensor | None) -> Tensor:
    if isinstance(dim, tuple | list) and not dim:
        # For these two ops alone, PyTorch reads no dimensions as none instead of all.
        source = arguments.tensor(op.name, "input", input).unsqueeze(-1)
        return reduce_with(op, source, -1, False, out)
    return reduce_with(op, input, dim, keepdim, out)


@public("function method numpy_names", ALL, examples)
def all(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Whether every element over `dim`, or over all dimensions, is nonzero."""
    return _reduce_truth(_all, input, dim, keepdim, out)


@public("function method numpy_names", ALL, examples)
def any(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Whether some element over `dim`, or over all dimensions, is nonzero."""
    return _reduce_truth(_any, input, dim, keepdim, out)
