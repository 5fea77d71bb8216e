"""`det`, `slogdet` and `logdet`."""

from __future__ import annotations

from math import nan
from typing import Any

from flowjit.core.composite import composite
from flowjit.core.custom_vjp import custom_vjp
from flowjit.core.op import Op
from flowjit.core.registry import Samples
from flowjit.core.return_types import SignAndLogarithm
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import NOT_IMPLEMENTED, Vjp
from flowjit.ir import build
from flowjit.ir.graph import Value
from flowjit.ops.creation import arange
from flowjit.ops.dtypes import finfo
from flowjit.ops.linalg.checks import DTYPES, ORDERS, eye_like, require_matrices
from flowjit.ops.linalg.inverse import inv, inv_ex
from flowjit.ops.linalg.lu import linalg_lu_solve, lu_factor_ex
from flowjit.ops.routines import LARGEST_IN_LANES, small_matrices
from flowjit.ops.shape.cat_split import cat


def _define_small(A: Value, factors: bool) -> Value:
    routine = small_matrices.determinant(A.dtype, A.shape[-1])
    return build.call(routine, A.shape[:-2], (), A, (), A.shape[-1:])[factors]


_small = Op("linalg.det", _define_small, vjp=NOT_IMPLEMENTED)


def _signed_diagonal(LU: Tensor, pivots: Tensor) -> Tensor:
    diagonal = LU.diagonal(0, -2, -1)
    return diagonal.where(pivots == arange(1, LU.shape[-1] + 1, device=LU.device), -diagonal)


def _eliminate(A: Tensor) -> Tensor:
    """`_factors` by Gaussian elimination in ops. The real form of a matrix lacks their phases."""
    factors = []
    rows = arange(A.shape[-1], device=A.device).unsqueeze(-1)
    for k in range(A.shape[-1]):
        best = A[..., k : k + 1].abs().masked_fill(rows < k, -1).argmax(-2, True)
        A = A.take_along_dim(best.where(rows == k, rows.masked_fill(rows == best, k)), -2)
        row = A[..., k : k + 1, :]
        pivot = row[..., k : k + 1]
        factors.append(pivot.where(best == k, -pivot)[..., 0])
        A = A - A[..., k : k + 1] / pivot.masked_fill(pivot == 0, 1) * row
    return cat(factors, -1) if factors else A.new_empty(A.shape[:-1])


def _factors(A: Tensor) -> Tensor:
    if A._layout.dtype.is_complex:
        return _eliminate(A)
    if 0 < A.shape[-1] <= LARGEST_IN_LANES:
        return _small.run((True,), A)
    return _signed_diagonal(*lu_factor_ex(A)[:2])


def _det_gradient(grad: Tensor, A: Tensor, result: Tensor) -> Tensor:
    """The cofactor matrix, as the determinant times the transposed inverse.

    Both come from one factorisation, so a pivot that is only rounding error cancels out. A pivot
    that is exactly zero is replaced by one of that size.
    """
    if not A.numel():
        return A * 0
    if A.is_complex():
        return (grad * result.conj())[..., None, None] * inv(A).mH
    LU, pivots, _ = lu_factor_ex(A)
    sizes = LU.detach().abs()
    diagonal, scale = sizes.diagonal(0, -2, -1), sizes.amax((-2, -1)).unsqueeze(-1)
    smallest = diagonal.where(diagonal != 0, scale.masked_fill(scale == 0, 1)).amin(-1, True)
    LU = LU + ((diagonal == 0) * (smallest.clamp(max=1) * finfo(A.dtype).eps)).diag_embed()
    weights = grad * _signed_diagonal(LU, pivots).prod(-1)
    inverse = linalg_lu_solve(LU, pivots, eye_like(A, A.shape[-1]), adjoint=True)
    return inverse * weights[..., None, None]


@custom_vjp("linalg.det", Vjp("A", A=_det_gradient, on_complex="as_is"))
def _det(A: Tensor) -> Tensor:
    small = 0 < A._layout.shape[-1] <= LARGEST_IN_LANES and not A._layout.dtype.is_complex
    return _small.run((False,), A) if small else _factors(A).prod(-1) + 0.0


def _logarithm_gradient(grad: Tensor, A: Tensor) -> Tensor:
    return grad[..., None, None] * inv_ex(A).inverse.mH


def _phase_gradient(grad: Tensor, A: Tensor, result: Tensor) -> Tensor:
    return _logarithm_gradient(1j * (grad * result.conj()).imag, A)


@custom_vjp("linalg.slogdet", Vjp("A factors", A=_phase_gradient, on_complex="as_is"))
def _phase(A: Tensor, factors: Tensor) -> Tensor:
    return factors.sgn().prod(-1)


@custom_vjp("linalg.slogdet", Vjp("A factors", A=_logarithm_gradient, on_complex="as_is"))
def _log_abs_det(A: Tensor, factors: Tensor) -> Tensor:
    return factors.abs().log().sum(-1)


def _examples(f: Any, t: Samples) -> list[Tensor]:
    # The large matrix is scaled so that its determinant does not overflow.
    *small, large = (t.invertible(2, n) for n in ORDERS)
    return [f(x) for x in (*small, large / (2 * ORDERS[-1]))]


@composite("linalg function method out", DTYPES, _examples)
def det(A: Tensor) -> Tensor:
    """The determinant of each matrix in the last two dimensions."""
    require_matrices("A", A)
    return _det(A)


@composite("function method linalg out")
def slogdet(A: Tensor) -> SignAndLogarithm:
    """The sign of the determinant, and the logarithm of its absolute value."""
    require_matrices("A", A)
    factors = _factors(A.detach())
    sign = _phase(A, factors) if A.is_complex() else factors.sign().prod(-1) + 0.0
    return SignAndLogarithm(sign, _log_abs_det(A, factors))


@composite("function method out")
def logdet(input: Tensor) -> Tensor:
    """The logarithm of `det`: NaN if that is real and negative."""
    sign, logarithm = slogdet(input)
    return (
        logarithm + 1j * sign.angle() if sign.is_complex() else logarithm.masked_fill(sign < 0, nan)
    )
