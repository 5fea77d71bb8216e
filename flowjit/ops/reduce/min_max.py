"""`min`, `max`, `amin`, `amax`, `argmin`, `argmax`, `cummin` and `cummax`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, overload

from flowjit.core import arguments
from flowjit.core.composite import axis, composite
from flowjit.core.op import Op
from flowjit.core.registry import public
from flowjit.core.return_types import MinAndMax, ValuesAndIndices
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import NO_GRADIENT
from flowjit.ir import affine, build, combiners
from flowjit.ir.dtypes import ALL, BOOL, I64, NUMBERS, U8, compute_type
from flowjit.ir.graph import Value
from flowjit.ir.scalar import Expr, cast
from flowjit.ops.index.gather import ensure_1d, gather_along
from flowjit.ops.reduce.common import Dims, dim_examples, examples, reduction, upcast, with_keepdim
from flowjit.ops.routines.sort_select import key_of


def _gradient(grad: Tensor, input: Tensor, result: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Ties share the gradient equally. No element equals a NaN result, so that gives 0 / 0."""
    is_extreme = input == with_keepdim(result, input.shape, dims)
    return with_keepdim(grad, input.shape, dims) / is_extreme.sum(dims, keepdim=True) * is_extreme


def _define_extreme(which: str, input: Value, dims: tuple[int, ...]) -> Value:
    wide = upcast(input)
    return build.cast(build.reduce(combiners.min_max(wide.dtype, which), dims, wide), input.dtype)


def _define_position(which: str, input: Value, dims: tuple[int, ...]) -> Value:
    if input.dtype is BOOL:
        raise RuntimeError(f"arg{which}: not defined for bool; convert the input with .byte()")
    wide = upcast(input)
    strides = dict(zip(dims, affine.row_major([input.shape[d] for d in dims]), strict=True))
    positions = build.iota(input.shape, [strides.get(d, 0) for d in range(len(input.shape))])
    return build.reduce(combiners.arg_min_max(wide.dtype, which), dims, wide, positions, pick=1)


_amin = reduction("amin", partial(_define_extreme, "min"), needs_elements=True, gradient=_gradient)
_amax = reduction("amax", partial(_define_extreme, "max"), needs_elements=True, gradient=_gradient)
_argmin = reduction("argmin", partial(_define_position, "min"), needs_elements=True)
_argmax = reduction("argmax", partial(_define_position, "max"), needs_elements=True)


@public("function method numpy_names", ALL, examples)
def amin(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The minimum over `dim`, or over all dimensions. Any NaN makes the result NaN.

    >>> flow.tensor([[4, 1], [2, 3]]).amin(dim=1)
    tensor([1, 2])
    """
    return _amin(input, dim, keepdim, out)


@public("function method numpy_names", ALL, examples)
def amax(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The maximum over `dim`, or over all dimensions. Any NaN makes the result NaN."""
    return _amax(input, dim, keepdim, out)


@public("function method numpy_names", NUMBERS, examples)
def argmin(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The index of the first minimum or NaN along `dim`, or in the flattened tensor."""
    if isinstance(dim, tuple | list):
        raise arguments.wrong_type("argmin", "dim", "an int", dim)
    return _argmin(input, dim, keepdim, out)


@public("function method numpy_names", NUMBERS, examples)
def argmax(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The index of the first maximum or NaN along `dim`, or in the flattened tensor."""
    if isinstance(dim, tuple | list):
        raise arguments.wrong_type("argmax", "dim", "an int", dim)
    return _argmax(input, dim, keepdim, out)


def select_along(
    input: Tensor, dim: int, find: Callable[[Tensor, int], Tensor], keepdim: bool = True
) -> ValuesAndIndices:
    """Gathers along `dim` at the indices that `find` gives. Only those elements get a gradient."""
    table, dim = ensure_1d(input), axis(input, dim)
    indices = find(table, dim)
    values = gather_along(table, indices, dim, trusted=True)
    if keepdim and input.ndim:
        return ValuesAndIndices(values, indices)
    return ValuesAndIndices(values.squeeze(dim), indices.squeeze(dim))


def _min_or_max(which: str, input: Tensor, dim: Any, keepdim: bool, other: Tensor | None) -> Any:
    if isinstance(dim, Tensor) or other is not None:
        return getattr(input, f"{which}imum")(dim if other is None else other)
    if dim is None:
        if keepdim:
            raise TypeError("keepdim needs a dim")
        return getattr(input, f"a{which}")()
    position_of = getattr(Tensor, f"arg{which}")
    return select_along(
        input,
        arguments.integer(which, "dim", dim),
        lambda x, at: position_of(x.view(U8) if x.dtype is BOOL else x, at, True),
        keepdim,
    )


@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@overload
def max(input: Tensor, other: Tensor = ...) -> Tensor: ...
@composite("function method out")  # type: ignore[misc]  # `other` may be passed as `dim`.
def max(
    input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None
) -> Any:
    """The maximum; with `dim`, the maxima and their first indices; with `other`, `maximum`.

    >>> values, indices = flow.tensor([[4, 1], [2, 3]]).max(dim=1)
    >>> values, indices
    (tensor([4, 3]), tensor([0, 1]))
    """
    return _min_or_max("max", input, dim, keepdim, other)


@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@overload
def min(input: Tensor, other: Tensor = ...) -> Tensor: ...
@composite("function method out")  # type: ignore[misc]  # `other` may be passed as `dim`.
def min(
    input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None
) -> Any:
    """The minimum; with `dim`, the minima and their first indices; with `other`, `minimum`."""
    return _min_or_max("min", input, dim, keepdim, other)


@composite("function method out")
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> MinAndMax:
    """`amin` and `amax`."""
    return MinAndMax(input.amin(dim, keepdim), input.amax(dim, keepdim))


def _key(which: str, x: Expr) -> Expr:
    if which == "max":
        return key_of(x)
    return key_of(-cast(x, compute_type(x.dtype))) if x.dtype.is_floating_point else ~key_of(x)


def _define_cumulative(which: str, input: Value, dim: int) -> Value:
    # The greatest key wins. Ties go to the last index.
    keys = build.map_(partial(_key, which), input)
    own = build.iota(input.shape, [int(d == dim) for d in range(len(input.shape))])
    if keys.dtype is I64 or input.shape[dim] > 2**32:
        pairs = build.cast(keys, I64), build.map_(Expr.__neg__, own)
        found = build.scan(combiners.arg_min_max(I64, "max"), dim, *pairs, pick=1)
        return replace(found, finish=-found.finish)  # type: ignore[attr-defined,call-arg]
    if dim == len(input.shape) - 1 and input.dtype.is_floating_point:
        keys = build.materialize(keys)  # A scan along a row would compute them one at a time.
    # With the key and the index packed in one int64, each step depends on one instruction.
    packed = build.map_(lambda key, i: (cast(key, I64) << 32) | i, keys, own)
    found = build.scan(combiners.min_max(I64, "max"), dim, packed)
    return replace(found, finish=found.finish & (2**32 - 1))  # type: ignore[attr-defined,call-arg]


_cummax = Op("cummax", partial(_define_cumulative, "max"), vjp=NO_GRADIENT)
_cummin = Op("cummin", partial(_define_cumulative, "min"), vjp=NO_GRADIENT)


@composite("function method out", ALL, dim_examples)
def cummax(input: Tensor, dim: int) -> ValuesAndIndices:
    """The cumulative maximum along `dim`, and its index. Ties give the last index."""
    return select_along(input, dim, lambda x, at: _cummax.run((at,), x))


@composite("function method out", ALL, dim_examples)
def cummin(input: Tensor, dim: int) -> ValuesAndIndices:
    """The cumulative minimum along `dim`, and its index. Ties give the last index."""
    return select_along(input, dim, lambda x, at: _cummin.run((at,), x))
