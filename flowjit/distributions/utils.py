"""Helpers for writing a distribution, as in `torch.distributions.utils`."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any, Generic, TypeVar

from flowjit.core.grad_mode import enable_grad
from flowjit.core.tensor import Tensor
from flowjit.ops.creation import full
from flowjit.ops.dtypes import finfo
from flowjit.ops.random import randn
from flowjit.ops.shape.diagonal import tril_indices
from flowjit.ops.shape.reshape import broadcast_tensors

__all__ = [
    "broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits",
    "tril_matrix_to_vec", "vec_to_tril_matrix",
]  # fmt: skip

T = TypeVar("T")
euler_constant = 0.5772156649015329


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """Broadcasts tensors and numbers. A number takes the dtype and device of the first tensor."""
    for value in values:
        if not isinstance(value, Tensor | Real):
            raise ValueError(f"broadcast_all: needs tensors or numbers, not {type(value).__name__}")
    first = next((x for x in values if isinstance(x, Tensor)), None)
    # An integer dtype would truncate a number such as 0.5.
    dtype = first.dtype if first is not None and first.is_floating_point() else None
    options: Any = {"dtype": dtype, "device": None if first is None else first.device}
    tensors = [x if isinstance(x, Tensor) else full((), float(x), **options) for x in values]
    if all(x.shape == tensors[0].shape for x in tensors):
        return tuple(tensors)
    return tuple(broadcast_tensors(*tensors))


def _standard_normal(shape: Any, dtype: Any, device: Any) -> Tensor:
    return randn(shape, dtype=dtype, device=device)


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.sum(tuple(range(-dim, 0))) if dim else value


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """Probabilities from log-odds, or from unnormalised logarithms along the last dimension."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def clamp_probs(probs: Tensor) -> Tensor:
    """Keeps probabilities one `eps` away from 0 and 1."""
    eps = finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Log-odds, or else logarithms, of the clamped probabilities."""
    clamped = clamp_probs(probs)
    return clamped.log() - (-clamped).log1p() if is_binary else clamped.log()


class lazy_property(Generic[T]):
    """A property that is computed once. It keeps its gradient even if first read in `no_grad`."""

    def __init__(self, wrapped: Callable[[Any], T]) -> None:
        self.wrapped, self.__doc__ = wrapped, wrapped.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        with enable_grad():
            value = vars(instance)[self.wrapped.__name__] = self.wrapped(instance)
        return value


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """The elements on and below diagonal `diag`, row by row."""
    n = mat.shape[-1]
    if not -n <= diag < n:
        raise ValueError(f"tril_matrix_to_vec: diag must be from {-n} to {n - 1}, not {diag}")
    rows, columns = tril_indices(n, n, diag, device=mat.device)
    return mat.flatten(-2).index_select(-1, rows * n + columns)


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """The inverse of `tril_matrix_to_vec`, with zeros above diagonal `diag`."""
    length, n = vec.shape[-1], abs(diag)
    while (count := sum(max(min(row + diag + 1, n), 0) for row in range(n))) < length:
        n += 1
    if count != length:
        raise ValueError(f"vec_to_tril_matrix: {length} elements do not fill a triangle")
    rows, columns = tril_indices(n, n, diag, device=vec.device)
    flat = vec.new_zeros(*vec.shape[:-1], n * n).index_copy(-1, rows * n + columns, vec)
    return flat.unflatten(-1, (n, n))
