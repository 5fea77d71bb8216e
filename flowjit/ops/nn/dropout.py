"""Dropout, of single elements or of whole channels."""

from __future__ import annotations

from typing import Any

from flowjit.core import arguments, promotion
from flowjit.core.composite import Ints, composite, require_float, require_rank
from flowjit.core.op import Op, like_operands
from flowjit.core.registry import Samples
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp
from flowjit.ir import build
from flowjit.ir.dtypes import F32, FLOATS
from flowjit.ir.graph import Value
from flowjit.ir.scalar import select
from flowjit.ops.random import to_fill
from flowjit.ops.reduce.common import upcast

_SELU_LIMIT = -1.7580993408473766  # SELU at minus infinity.


def _define_scaled(input: Value, kept: Value, factor: Value) -> Value:
    wide = upcast(input)
    factor = promotion.convert(factor, wide.dtype)
    return build.cast(
        build.map_(lambda x, k, f: x * select(k, f, 0.0), wide, kept, factor), input.dtype
    )


_scaled: Op = Op(
    "dropout",
    _define_scaled,
    like_operands,
    vjp=Vjp(
        "input kept factor", input=lambda grad, kept, factor: _scaled.run((), grad, kept, factor)
    ),
)


def _dropout(input: Tensor, shape: Ints, p: float, training: bool, inplace: bool) -> Tensor:
    arguments.require_range("p", p, 0, 1)
    if not (training and p):
        return input
    require_float("input", input)
    kept = to_fill(input.new_empty(shape, dtype=F32)).uniform_() >= p
    operands = input, kept, 1 / (1 - p) if p < 1 else 0.0
    return _scaled.writer.run((), input, *operands) if inplace else _scaled.run((), *operands)


def _examples(f: Any, t: Samples) -> list[Tensor]:
    return [f(t(37), 1.0)]


@composite("functional", FLOATS, _examples)
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zeroes each element with probability `p`, and scales the others to keep the mean."""
    return _dropout(input, input._layout.shape, p, training, inplace)


@composite("functional")
def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels, for an input of shape (N, C, L) or (C, L)."""
    require_rank("input", input, 2, 3)
    return _dropout(input, (*input.shape[:-1], 1), p, training, inplace)


@composite("functional")
def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels, which are the second dimension."""
    require_rank("input", input, 2)
    return _dropout(input, (*input.shape[:2], *[1] * (input.ndim - 2)), p, training, inplace)


@composite("functional")
def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels, for an input of shape (N, C, D, H, W) or (C, D, H, W)."""
    require_rank("input", input, 4, 5)
    return _dropout(input, (*input.shape[:-3], 1, 1, 1), p, training, inplace)


def _alpha_dropout(input: Tensor, shape: Ints, p: float, training: bool, inplace: bool) -> Tensor:
    arguments.require_range("p", p, 0, 1)
    if not (training and p):
        return input
    require_float("input", input)
    dropped = to_fill(input.new_empty(shape, dtype=F32)).uniform_() < p
    scale = ((1 - p) * (1 + p * _SELU_LIMIT**2)) ** -0.5 if p < 1 else 0.0
    result = (input.masked_fill(dropped, _SELU_LIMIT) - p * _SELU_LIMIT) * scale
    return input.copy_(result) if inplace else result


@composite("functional")
def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """The dropout for SELU networks, which keeps a mean of 0 and a variance of 1."""
    return _alpha_dropout(input, input.shape, p, training, inplace)


@composite("functional")
def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels, which are the second dimension."""
    require_rank("input", input, 2 if training and p else 0)
    return _alpha_dropout(input, (*input.shape[:2], *[1] * (input.ndim - 2)), p, training, inplace)
