"""`eig`, `eigh`, `svd`, `qr`, `pinv` and `lstsq` by NumPy's LAPACK, with gradients in ops."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flowjit.core.basic_ops import or_zeros
from flowjit.core.batching import physical, with_levels
from flowjit.core.composite import composite, require_choice
from flowjit.core.custom_vjp import custom_vjp
from flowjit.core.errors import InvalidError, LinAlgError
from flowjit.core.host import array_of, from_data
from flowjit.core.modes import LibraryOp, call_library
from flowjit.core.return_types import (
    Eigen,
    LeastSquares,
    QAndR,
    Reflections,
    Singular,
    SingularColumns,
)
from flowjit.core.tensor import Operand, Tensor
from flowjit.core.vjp import NOT_IMPLEMENTED, Vjp
from flowjit.ir.dtypes import DType, complex_type
from flowjit.ops.dtypes import finfo
from flowjit.ops.linalg.checks import broadcast_system, eye_like, require_matrices
from flowjit.ops.linalg.solve import solve
from flowjit.ops.linalg.triangular import substitute
from flowjit.ops.shape.cat_split import cat
from flowjit.runtime.array import Shape, layout


def _run_lapack(function: Callable[[Any], Any], A: Tensor) -> list[Tensor]:
    array = array_of(A)
    # LAPACK may never return if given a NaN or an infinity.
    if not np.isfinite(array).all():
        raise LinAlgError("A holds a NaN or an infinity")
    try:
        with np.errstate(all="ignore"):
            found = function(array)
    except np.linalg.LinAlgError as error:
        raise LinAlgError(str(error)) from None
    arrays = found if isinstance(found, tuple) else [found]
    return [from_data("linalg", x) for x in arrays]


def _call_lapack(
    name: str,
    function: Callable[[Any], Any],
    A: Tensor,
    *shapes: Shape,
    vectors: DType | None = None,
) -> list[Tensor]:
    """`shapes` are those of the results for one matrix, so that a dump needs no values.

    Those that are matrices have the dtype of `A`. The others have `vectors`, or else are real.
    """
    if not A.is_cpu:
        raise NotImplementedError(
            f"runs only on the CPU, but A is on {A.device}; call .cpu() first"
        )
    if levels := A._layout.levels:
        found = _call_lapack(name, function, physical(A), *shapes, vectors=vectors)
        return [with_levels(x, levels) for x in found]
    dtypes = {1: vectors or A.dtype.real, 2: A.dtype}
    outputs = [layout(dtypes[len(shape)], (*A.shape[:-2], *shape)) for shape in shapes]
    return call_library(LibraryOp(name, "LAPACK", outputs, partial(_run_lapack, function)), A)


def _over_gaps(matrix: Tensor, values: Tensor) -> Tensor:
    """Divides by the differences between the values. The diagonal becomes 0."""
    diagonal = values.new_ones(values.shape[-1], dtype=bool).diag_embed()
    gaps = (values.unsqueeze(-2) - values.unsqueeze(-1)).masked_fill(diagonal, 1)
    return (matrix / gaps).masked_fill(diagonal, 0)


def _eigh_gradient(grads: Any, A: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
    middle = or_zeros(grads, (values, vectors))[0].diag_embed().to(A.dtype)
    if grads[1] is not None:
        rotated = vectors.mH @ grads[1]
        middle = middle + 0.5 * _over_gaps(rotated - rotated.mH, values)
    return vectors @ middle @ vectors.mH


def _lower_triangle(A: Tensor, UPLO: str) -> Tensor:
    require_matrices("A", A)
    require_choice("UPLO", UPLO.upper(), "L", "U")
    return (A if UPLO.upper() == "L" else A.mH).detach().tril()


@custom_vjp(
    "linalg.eigh", Vjp("A UPLO", A=_eigh_gradient, results="values vectors", on_complex="as_is")
)
def _eigh(A: Tensor, UPLO: str) -> list[Tensor]:
    lower = _lower_triangle(A, UPLO)
    return _call_lapack("linalg.eigh", np.linalg.eigh, lower, A.shape[-1:], A.shape[-2:])


@composite("linalg out", library_call=True)
def eigh(A: Tensor, UPLO: str = "L") -> Eigen:
    """The eigenvalues of a Hermitian matrix in ascending order, and its eigenvectors as columns."""
    return Eigen(*_eigh(A, UPLO))


@composite("linalg out", library_call=True)
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of a Hermitian matrix, in ascending order."""
    if A.requires_grad:
        return _eigh(A, UPLO)[0]
    lower = _lower_triangle(A, UPLO)
    return _call_lapack("linalg.eigvalsh", np.linalg.eigvalsh, lower, A.shape[-1:])[0]


def _eig_gradient(grads: Any, values: Tensor, vectors: Tensor) -> Tensor:
    middle = or_zeros(grads, (values, vectors))[0].diag_embed()
    if grads[1] is not None:
        # The vectors have length 1, so a gradient along one of them has no effect.
        rotated = vectors.mH @ grads[1]
        rotated = rotated - vectors.mH @ vectors * rotated.diagonal(0, -2, -1).real.unsqueeze(-2)
        middle = middle + _over_gaps(rotated, values.conj())
    return solve(vectors.mH, middle @ vectors.mH)


def _general(function: Callable[[Any], Any], is_real: bool, A: Any) -> Any:
    """LAPACK's routine for real matrices gives exact conjugate pairs, and exactly real values."""
    found = function(A.real if is_real else A)
    return tuple(x.astype(A.dtype) for x in (found if isinstance(found, tuple) else [found]))


def _call_general(name: str, A: Tensor, *shapes: Shape) -> list[Tensor]:
    function = partial(_general, getattr(np.linalg, name), not A.is_complex())
    dtype = complex_type(A.dtype)
    return _call_lapack(f"linalg.{name}", function, A.to(dtype), *shapes, vectors=dtype)


@custom_vjp("linalg.eig", Vjp("A", A=_eig_gradient, results="values vectors", on_complex="as_is"))
def _eig(A: Tensor) -> list[Tensor]:
    return _call_general("eig", A, A.shape[-1:], A.shape[-2:])


@composite("linalg out", library_call=True)
def eig(A: Tensor) -> Eigen:
    """The complex eigenvalues of a square matrix, and its eigenvectors as columns of length 1."""
    require_matrices("A", A)
    return Eigen(*_eig(A))


@composite("linalg out", library_call=True)
def eigvals(A: Tensor) -> Tensor:
    """The complex eigenvalues of a square matrix, in no particular order."""
    require_matrices("A", A)
    return _eig(A)[0] if A.requires_grad else _call_general("eigvals", A, A.shape[-1:])[0]


def _svd_gradient(grads: Any, A: Tensor, U: Tensor, S: Tensor, Vh: Tensor) -> Tensor:
    k = S.shape[-1]
    grad_u, grad_s, grad_vh = or_zeros(grads, (U, S, Vh))
    U, grad_u, Vh, grad_vh = U[..., :k], grad_u[..., :k], Vh[..., :k, :], grad_vh[..., :k, :]
    if grads[0] is None and grads[2] is None:
        return U * grad_s.unsqueeze(-2) @ Vh
    left, right, across, down = U.mH @ grad_u, Vh @ grad_vh.mH, S.unsqueeze(-2), S.unsqueeze(-1)
    middle = _over_gaps((left - left.mH) * across + down * (right - right.mH), S * S)
    if A.is_complex():  # The phases of a pair of singular vectors turn together.
        grad_s = grad_s + 1j * left.diagonal(0, -2, -1).imag / S
    result = U @ (middle + grad_s.diag_embed()) @ Vh
    if A.shape[-2] > k and grads[0] is not None:
        result = result + (grad_u - U @ left) / across @ Vh
    if A.shape[-1] > k and grads[2] is not None:
        result = result + U @ ((grad_vh - right.mH @ Vh) / down)
    return result


@custom_vjp(
    "linalg.svd", Vjp("A full_matrices", A=_svd_gradient, results="U S Vh", on_complex="as_is")
)
def _svd(A: Tensor, full_matrices: bool) -> list[Tensor]:
    (m, n), k = A.shape[-2:], min(A.shape[-2:])
    shapes = ((m, m), (k,), (n, n)) if full_matrices else ((m, k), (k,), (k, n))
    return _call_lapack("linalg.svd", lambda x: np.linalg.svd(x, full_matrices), A, *shapes)


@composite("linalg out", library_call=True, name="linalg.svd")
def linalg_svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> Singular:
    """The singular value decomposition `U * S @ Vh = A`, with `S` in descending order."""
    require_matrices("A", A, square=False)
    require_choice("driver", driver, None)
    return Singular(*_svd(A, full_matrices))


@composite("linalg out", library_call=True)
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values, in descending order."""
    require_matrices("A", A, square=False)
    require_choice("driver", driver, None)
    if A.requires_grad:
        return linalg_svd(A, False).S
    return _call_lapack("linalg.svdvals", np.linalg.svdvals, A, (min(A.shape[-2:]),))[0]


def _qr_gradient(grads: Any, A: Tensor, Q: Tensor, R: Tensor) -> Tensor:
    m, n = A.shape[-2:]
    if Q.shape[-2:] != (m, min(m, n)):
        raise RuntimeError("linalg.qr: there is no gradient for this mode and shape; use 'reduced'")
    grad_q, grad_r = or_zeros(grads, (Q, R))
    if m < n:
        beyond = Q @ grad_r[..., m:]
        grad_q, grad_r, R = grad_q + A[..., m:] @ grad_r[..., m:].mH, grad_r[..., :m], R[..., :m]
    upper = (grad_r @ R.mH - Q.mH @ grad_q).triu()
    hermitian = upper + upper.mH - upper.diagonal(0, -2, -1).real.diag_embed()
    result = substitute(R, (grad_q + Q @ hermitian).mH, upper=True).mH
    return cat([result, beyond], -1) if m < n else result


@custom_vjp("linalg.qr", Vjp("A mode", A=_qr_gradient, results="Q R", on_complex="as_is"))
def _qr(A: Tensor, mode: Any) -> list[Tensor]:
    m, n = A.shape[-2:]
    k = m if mode == "complete" else min(m, n)
    shapes = [(k, n)] if mode == "r" else [(m, k), (k, n)]
    found = _call_lapack("linalg.qr", lambda x: np.linalg.qr(x, mode), A, *shapes)
    return [A.new_empty(0), *found] if mode == "r" else found


@composite("linalg out", library_call=True, name="linalg.qr")
def linalg_qr(A: Tensor, mode: str = "reduced") -> QAndR:
    """The QR decomposition `Q @ R = A`. With mode "r", `Q` is empty."""
    require_matrices("A", A, square=False)
    require_choice("mode", mode, "reduced", "complete", "r")
    return QAndR(*_qr(A, mode))


def _reflections(A: Any) -> tuple[Any, Any]:
    transposed, tau = np.linalg.qr(A, "raw")
    return transposed.swapaxes(-2, -1), tau


@custom_vjp("geqrf", NOT_IMPLEMENTED)
def _geqrf(A: Tensor) -> list[Tensor]:
    return _call_lapack(
        "geqrf", _reflections, A, A.shape[-2:], (min(A.shape[-2:]),), vectors=A.dtype
    )


@composite("function method out", library_call=True)
def geqrf(input: Tensor) -> Reflections:
    """The QR decomposition in LAPACK's form: R, with Householder vectors below it, and scales."""
    require_matrices("input", input, square=False)
    return Reflections(*_geqrf(input))


def _above_tolerance(A: Tensor, S: Tensor, atol: Operand | None, rtol: Operand | None) -> Tensor:
    if not S.numel():  # As in PyTorch, the tolerances then do not broadcast.
        return S > 0
    absolute, relative = (
        x.to(S.dtype).unsqueeze(-1) if isinstance(x, Tensor) else S.new_full((), x or 0)
        for x in (atol, rtol)
    )
    if rtol is None:
        relative = (absolute <= 0) * S.new_full((), finfo(S.dtype).eps * max(A.shape[-2:]))
    return S > absolute.maximum(relative * S.amax(-1, True))


def _pseudoinverse_gradient(grad: Tensor, A: Tensor, P: Tensor) -> Tensor:
    """Valid for perturbations that keep the rank. No intermediate is larger than `A`."""
    if A.shape[-2] < A.shape[-1]:
        return _pseudoinverse_gradient(grad.mH, A.mH, P.mH).mH
    inner, outer = grad @ P.mH, grad.mH @ (P @ P.mH)
    free = eye_like(inner, A.shape[-1]) - P @ A
    return outer - A @ (P @ outer) + P.mH @ (inner.mH @ free - inner)


@custom_vjp(
    "linalg.pinv", Vjp("A U S Vh kept", A=_pseudoinverse_gradient, results="P", on_complex="as_is")
)
def _pinv(A: Tensor, U: Tensor, S: Tensor, Vh: Tensor, kept: Tensor) -> Tensor:
    """The pseudoinverse from the detached factors of `A`, and a mask of the values that count."""
    return Vh.mH * S.reciprocal().where(kept, 0).unsqueeze(-2) @ U.mH


@composite("linalg out", library_call=True)
def pinv(
    A: Tensor,
    rcond: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Tensor:
    """The pseudoinverse. Singular values up to `atol`, or `rtol` times the greatest, count as 0."""
    require_matrices("A", A, square=hermitian)
    if rcond is not None and (atol is not None or rtol is not None):
        raise TypeError("give either rcond, or atol and rtol")
    if hermitian:
        S, U = _eigh(A.detach(), "L")
    U, S, Vh = (U, S, U.mH) if hermitian else _svd(A.detach(), False)
    return _pinv(A, U, S, Vh, _above_tolerance(A, S.abs(), atol, rtol if rcond is None else rcond))


@composite("function method out")
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """The Moore-Penrose pseudoinverse. See `linalg.pinv`."""
    return pinv(input, rcond)


@composite("linalg out", library_call=True)
def matrix_rank(
    A: Tensor,
    tol: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Tensor:
    """The numerical rank: the number of singular values above the tolerance, as in `pinv`."""
    if tol is not None and (atol is not None or rtol is not None):
        raise TypeError("give either tol, or atol and rtol")
    S = eigvalsh(A.detach()).abs() if hermitian else svdvals(A.detach())
    return _above_tolerance(A, S, *((atol, rtol) if tol is None else (tol, 0))).sum(-1)


@composite("linalg out", library_call=True)
def lstsq(
    A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> LeastSquares:
    """The minimum-norm least-squares solution of `A @ X = B`.

    It always uses `svd`. `driver` decides which other results are given, as it does in PyTorch.
    """
    require_matrices("A", A, square=False)
    require_choice("driver", driver, None, "gels", "gelsy", "gelsd", "gelss")
    if B.ndim not in (A.ndim, A.ndim - 1):
        raise InvalidError(
            f"A of shape {list(A.shape)} and B of shape {list(B.shape)} are incompatible"
        )
    vector = B.ndim == 1 or B.shape == A.shape[:-1]
    sides = broadcast_system(A, B.unsqueeze(-1) if vector else B)[1]
    U, S, Vh = linalg_svd(A.detach(), False)
    kept = _above_tolerance(A, S, None, 0 if driver == "gels" else rcond)
    X, (m, n) = _pinv(A, U, S, Vh, kept) @ sides, A.shape[-2:]
    batch = X.shape[:-2]
    fitted = driver not in (None, "gelsy") and m > n and bool(kept.all())
    return LeastSquares(
        X.squeeze(-1) if vector else X,
        (A @ X - sides).abs().square().sum(-2) if fitted else S.new_empty(0),
        A.new_empty(0, dtype=int) if driver == "gels" else kept.sum(-1).expand(batch).clone(),
        S.expand(*batch, -1).clone() if driver in ("gelsd", "gelss") else S.new_empty(0),
    )


@composite("function method out")
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> SingularColumns:
    """`linalg.svd`, with the transpose of `Vh`. Without `compute_uv`, `U` and `V` are zeros."""
    if compute_uv:
        U, S, Vh = linalg_svd(input, not some)
        return SingularColumns(U, S, Vh.mH)
    S = svdvals(input)
    U, V = (input.new_zeros(*input.shape[:-2], n, n) for n in input.shape[-2:])
    return SingularColumns(U, S, V)


@composite("function method out")
def qr(input: Tensor, some: bool = True) -> QAndR:
    """The QR decomposition: reduced if `some`, and otherwise complete. See `linalg.qr`."""
    return linalg_qr(input, "reduced" if some else "complete")
