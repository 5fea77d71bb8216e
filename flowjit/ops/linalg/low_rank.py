"""Truncated decompositions by random projection, after Halko, Martinsson and Tropp."""

from __future__ import annotations

from flowjit.core.composite import composite
from flowjit.core.tensor import Tensor
from flowjit.ops.linalg.checks import require_matrices
from flowjit.ops.linalg.lapack import linalg_qr, linalg_svd
from flowjit.ops.random import randn


@composite("function")
def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`U`, `S` and `V` for about the `q` largest singular values of `A - M`."""
    require_matrices("A", A, square=False)
    A = A if M is None else A - M.expand(A.shape)
    if A.shape[-2] < A.shape[-1]:
        V, S, U = svd_lowrank(A.mH, q, niter)
        return U, S, V
    probes = randn(A.shape[-1], 6 if q is None else q, dtype=A.dtype, device=A.device)
    basis = linalg_qr(A @ probes).Q
    for _ in range(2 if niter is None else niter):
        basis = linalg_qr(A @ linalg_qr(A.mH @ basis).Q).Q
    U, S, Vh = linalg_svd(basis.mH @ A, False)
    return basis @ U, S, Vh.mH


@composite("function")
def pca_lowrank(
    A: Tensor, q: int | None = None, center: bool = True, niter: int = 2
) -> tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of the rows of `A`, less their mean. The columns of `V` are the components."""
    require_matrices("A", A, square=False)
    most = min(A.shape[-2:])
    if not (0 <= (q := min(6, most) if q is None else q) <= most and niter >= 0):
        raise ValueError(
            f"pca_lowrank: q must be from 0 to {most} and niter at least 0, not {q} and {niter}"
        )
    return svd_lowrank(A, q, niter, A.mean(-2, True) if center else None)
