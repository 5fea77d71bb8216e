"""Dropout, of single elements or of whole channels."""

from __future__ import annotations

from flowjit.core.composite import Ints, composite, require_float, require_rank
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import F32


def _dropout(input: Tensor, shape: Ints, p: float, training: bool, inplace: bool) -> Tensor:
    if not 0 <= p <= 1:
        raise InvalidError(f"p must be from 0 to 1, not {p}")
    if not (training and p):
        return input
    require_float("input", input)
    kept = input.new_empty(shape, dtype=F32).uniform_() >= p
    factors = kept.to(input.dtype) * (1 / (1 - p) if p < 1 else 0)
    return input.mul_(factors) if inplace else input * factors


@composite("functional")
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zeroes each element with probability `p`, and scales the others to keep the mean."""
    return _dropout(input, input.shape, p, training, inplace)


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
