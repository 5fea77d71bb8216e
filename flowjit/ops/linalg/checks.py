"""Argument checks for the matrix ops, and the errors that they make from LAPACK-style `info`."""

from collections.abc import Callable

from flowjit.core import promotion
from flowjit.core.composite import require_rank, require_same_dtype
from flowjit.core.errors import InvalidError, LinAlgError
from flowjit.core.tensor import Tensor
from flowjit.ir import build
from flowjit.ir.dtypes import F32, F64
from flowjit.ir.graph import Value
from flowjit.ir.scalar import eq

DTYPES = (F32, F64)


def require_matrices(name: str, tensor: Tensor, square: bool = True) -> None:
    layout = tensor._layout
    require_rank(name, tensor, 2)
    if square and layout.shape[-1] != layout.shape[-2]:
        raise InvalidError(f"{name} must be square matrices, not of shape {list(layout.shape)}")
    if layout.dtype not in DTYPES:
        raise RuntimeError(f"{name} must be float32 or float64, not {layout.dtype.name}")


def broadcast_system(A: Tensor, B: Tensor) -> tuple[Tensor, Tensor]:
    """The two sides of `A @ X = B`, with their batches broadcast."""
    require_rank("B", B, 2)
    require_same_dtype(A=A, B=B)
    left, right = A._layout.shape, B._layout.shape
    if left[-2] != right[-2]:
        raise InvalidError(f"A of shape {list(left)} and B of shape {list(right)} make no system")
    if left[:-2] == right[:-2]:
        return A, B
    batch = promotion.common_shape("the batches", left[:-2], right[:-2])
    return A.expand(*batch, -1, -1), B.expand(*batch, -1, -1)


def info_is_zero(info: Value) -> tuple[Value]:
    return (build.map_(lambda x: eq(x, 0), info),)


def info_error(info: Tensor, reason: Callable[[int], str]) -> LinAlgError:
    for element, step in enumerate(info.reshape(-1).tolist()):
        if step:
            return LinAlgError(f"(Batch element {element}): " * bool(info.ndim) + reason(step))
    return LinAlgError("A cannot be factorised")


def singular_message(step: int) -> str:
    return f"The diagonal element {step} is zero, so the matrix is singular"


def eye_like(like: Tensor, n: int) -> Tensor:
    """An `n` by `n` identity for each matrix in the batch of `like`."""
    return like.new_ones(n).diag_embed().expand(*like.shape[:-2], n, n)
