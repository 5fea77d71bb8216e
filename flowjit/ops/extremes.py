"""The least and greatest elements, with their positions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from flowjit.core import arguments
from flowjit.core.composite import axis, composite
from flowjit.core.derivative import NO_GRADIENT
from flowjit.core.op import Op
from flowjit.core.registry import register
from flowjit.core.tensor import Tensor
from flowjit.ir import build, combiners
from flowjit.ir.dtypes import ALL, BOOL, U8
from flowjit.ir.graph import Value
from flowjit.ops.gathering import read_at, with_a_dimension
from flowjit.ops.reductions import widened

__all__ = ["aminmax", "cummax", "cummin", "max", "min"]


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


class MinAndMax(NamedTuple):
    min: Tensor
    max: Tensor


def picked(
    input: Tensor, dim: int, find: Callable[[Tensor, int], Tensor], keepdim: bool = True
) -> ValuesAndIndices:
    """The elements at the positions along `dim` that `find` gives. Only they get a gradient."""
    table, dim = with_a_dimension(input), axis(input, dim)
    indices = find(table, dim)
    values = read_at(table, indices, dim, trusted=True)
    if keepdim and input.ndim:
        return ValuesAndIndices(values, indices)
    return ValuesAndIndices(values.squeeze(dim), indices.squeeze(dim))


def _extreme(which: str, input: Tensor, dim: Any, keepdim: bool, other: Tensor | None) -> Any:
    if isinstance(dim, Tensor) or other is not None:
        return getattr(input, f"{which}imum")(dim if other is None else other)
    if dim is None:
        if keepdim:
            raise TypeError("keepdim needs a dim")
        return getattr(input, f"a{which}")()
    position_of = getattr(Tensor, f"arg{which}")
    return picked(
        input,
        arguments.integer(which, "dim", dim),
        lambda x, at: position_of(x.view(U8) if x.dtype is BOOL else x, at, True),
        keepdim,
    )


@composite
def max(
    input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None
) -> Any:
    """The greatest element; or those along `dim` and their first positions; or `maximum`."""
    return _extreme("max", input, dim, keepdim, other)


@composite
def min(
    input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None
) -> Any:
    """The least element; or those along `dim` and their first positions; or `minimum`."""
    return _extreme("min", input, dim, keepdim, other)


@composite
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> MinAndMax:
    """`amin` and `amax`."""
    return MinAndMax(input.amin(dim, keepdim), input.amax(dim, keepdim))


def _running(which: str) -> Op:
    def define(input: Value, dim: int) -> Value:
        wide = widened(input)
        # The last of equal elements counts, so positions are negated.
        back = build.iota(input.shape, [-(d == dim) for d in range(len(input.shape))])
        found = build.scan(combiners.first_extreme(wide.dtype, which), dim, wide, back, pick=1)
        return replace(found, finish=-found.finish)  # type: ignore[attr-defined,call-arg]

    return Op(f"cum{which}", define, derivative=NO_GRADIENT)


_cummax, _cummin = _running("max"), _running("min")


@register(ALL, lambda f, t: [f(t(5, 37), 1), f(t(5, 37), 0)])
@composite
def cummax(input: Tensor, dim: int) -> ValuesAndIndices:
    """The greatest element so far along `dim`, and its last position."""
    return picked(input, dim, lambda x, at: _cummax.run((at,), x))


@register(ALL, lambda f, t: [f(t(5, 37), 1), f(t(5, 37), 0)])
@composite
def cummin(input: Tensor, dim: int) -> ValuesAndIndices:
    """The least element so far along `dim`, and its last position."""
    return picked(input, dim, lambda x, at: _cummin.run((at,), x))


class Methods:
    max, min, aminmax, cummax, cummin = max, min, aminmax, cummax, cummin
