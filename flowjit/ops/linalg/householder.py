"""Products of Householder reflections, as `geqrf` gives them."""

from __future__ import annotations

from flowjit.core.composite import composite, require_same_dtype
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ops.linalg.checks import require_matrices
from flowjit.ops.linalg.triangular import substitute


def _first_columns(A: Tensor, count: int) -> Tensor:
    """Those of the identity, for each matrix of `A`."""
    return A.new_ones(A.shape[-2], count).tril().triu().expand(*A.shape[:-1], count)


def _reflect(A: Tensor, tau: Tensor, B: Tensor, adjoint: bool = False) -> Tensor:
    """Q @ B. Q is I - V T Vᴴ, and T is the inverse of diag(1 / tau) plus the part of Vᴴ V above it.

    Scaling that by tau gives a unit triangle, so a tau of 0 needs no special case.
    """
    k = tau.shape[-1]
    V = A[..., :k].tril(-1) + _first_columns(A, k)
    scale = tau.unsqueeze(-1)
    triangle = (scale * (V.mH @ V)).triu(1)
    if adjoint:
        return B - V @ (scale.conj() * substitute(triangle.mH, V.mH @ B, False, True))
    return B - V @ substitute(triangle, scale * (V.mH @ B), True, True)


def _check(A: Tensor, tau: Tensor) -> None:
    require_matrices("input", A, square=False)
    require_same_dtype(input=A, tau=tau)
    if (
        tau.ndim != A.ndim - 1
        or tau.shape[:-1] != A.shape[:-2]
        or tau.shape[-1] > min(A.shape[-2:])
    ):
        raise InvalidError(
            f"tau of shape {list(tau.shape)} does not suit input of shape {list(A.shape)}"
        )


@composite("linalg out")
def householder_product(input: Tensor, tau: Tensor) -> Tensor:
    """The first columns of the product of the reflections that `geqrf` gives."""
    _check(input, tau)
    m, n = input.shape[-2:]
    if m < n:
        raise InvalidError(f"input must not be wider than it is high, as {list(input.shape)} is")
    return _reflect(input, tau, _first_columns(input, n))


@composite("function method out")
def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    """`linalg.householder_product`."""
    return householder_product(input, input2)


@composite("function method out")
def ormqr(
    input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    """`Q @ input3`, or `input3 @ Q`, where Q is the product of the reflections from `geqrf`."""
    _check(input, input2)
    require_matrices("input3", input3, square=False)
    require_same_dtype(input=input, input3=input3)
    if input3.shape[:-2] != input.shape[:-2] or input3.shape[-2 if left else -1] != input.shape[-2]:
        raise InvalidError(
            f"input3 of shape {list(input3.shape)} does not suit input of shape {list(input.shape)}"
        )
    if left:
        return _reflect(input, input2, input3, transpose)
    return _reflect(input, input2, input3.mH, not transpose).mH
