"""Solves linear systems: small ones in one kernel, and others by an LU factorisation."""

from __future__ import annotations

from math import prod
from typing import Any

from flowjit.core import arguments
from flowjit.core.composite import Ints, composite, require_rank
from flowjit.core.errors import InvalidError
from flowjit.core.registry import Samples
from flowjit.core.return_types import ResultAndInfo
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp
from flowjit.ir import build
from flowjit.ir.graph import Value
from flowjit.ops.linalg import checks
from flowjit.ops.linalg.checks import DTYPES, ORDERS, broadcast_system, require_matrices
from flowjit.ops.linalg.inverse import inv
from flowjit.ops.linalg.lu import linalg_lu_solve, lu_factor, lu_factor_ex
from flowjit.ops.linalg.real_form import complex_columns, complex_info, real_columns, real_form
from flowjit.ops.routines import LARGEST_IN_LANES, small_matrices
from flowjit.ops.shape.repeat_pad import constant_pad_nd


def _define_small(A: Value, B: Value) -> tuple[Value, ...]:
    batch, n = A.shape[:-2], A.shape[-1]
    rhs = B.shape[len(batch) :]
    return build.call(small_matrices.solver(A.dtype, n, (*rhs, 1)[1]), batch, (), A, B, rhs, ())


def _rhs_gradient(grad: Tensor, A: Tensor) -> Any:
    return _small_ex.run_all((), A.mT, grad)[0]


def _matrix_gradient(grad: Tensor, A: Tensor, result: Tensor) -> Tensor:
    left: Tensor = -_rhs_gradient(grad, A)
    return left @ result.mT if grad.ndim == A.ndim else left.unsqueeze(-1) * result.unsqueeze(-2)


_VJP = Vjp("A B", A=_matrix_gradient, B=_rhs_gradient)
_small, _small_ex = checks.checked_and_ex("linalg.solve", _define_small, _VJP)


def _solve(A: Tensor, B: Tensor, left: bool, checked: bool) -> tuple[Tensor, Any]:
    """Returns the solution and `info`. If `checked`, it raises instead, and `info` may be None."""
    require_matrices("A", A)
    shape = A._layout.shape
    vector, n = B.ndim == 1 or B._layout.shape == shape[:-1], shape[-1]
    if vector and not left:
        raise InvalidError(f"with left=False, B must be matrices, not of shape {list(B.shape)}")
    if not left:
        require_rank("B", B, 2)
        X, info = _solve(A.mT, B.mT, True, checked)
        return X.mT, info
    if A._layout.dtype.is_complex:
        B = broadcast_system(A, B.unsqueeze(-1) if vector else B)[1]
        # Without one more dimension, the matrices could be taken for a batch of vectors.
        X, info = _solve(real_form(A), real_columns(B).unsqueeze(0), True, False)
        X, info = complex_columns(X[0]), complex_info(info)
        if checked:
            checks.require_success(info)
        return X.squeeze(-1) if vector else X, info
    small = 0 < n <= LARGEST_IN_LANES
    if small and B.dtype is A.dtype and B._layout.shape in (shape[:-1], shape, (*shape[:-1], 1)):
        return (_small.run((), A, B), None) if checked else _small_ex.run_all((), A, B)
    B = broadcast_system(A, B.unsqueeze(-1) if vector else B)[1]
    count = B.shape[-1]
    if small and checked and 0 < count <= n and B.shape[:-2] == shape[:-2]:
        # There are kernels for 1 and for n columns, so pad with zeros.
        padded = B if count == 1 else constant_pad_nd(B, (0, n - count))
        X, info = _small.run((), A, padded)[..., :count].contiguous(), None
    else:
        LU, pivots, info = (*lu_factor(A), None) if checked else lu_factor_ex(A)
        X = linalg_lu_solve(LU, pivots, B)
    return X.squeeze(-1) if vector else X, info


def _solve_examples(f: Any, t: Samples) -> list[Any]:
    return [f(t.invertible(2, n), t(2, n, count)) for n in ORDERS for count in {1, n}]


@composite("linalg out", DTYPES, _solve_examples)
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """Solves `A @ X = B`, or `X @ A = B` if not `left`. `B` may be vectors.

    Raises `LinAlgError` if elimination with row pivoting meets a pivot that is exactly zero.

    >>> flow.linalg.solve(flow.tensor([[2.0, 0.0], [0.0, 4.0]]), flow.tensor([6.0, 8.0]))
    tensor([3., 2.])
    """
    return _solve(A, B, left, checked=True)[0]


@composite("linalg out")
def solve_ex(
    A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False
) -> ResultAndInfo:
    """`solve`, with an int32 `info` for each matrix: 0, or its first zero pivot, from 1."""
    found = ResultAndInfo(*_solve(A, B, left, checked=False))
    if check_errors:
        checks.require_success(found.info)
    return found


def _as_square(A: Tensor, rank: int) -> Tensor:
    rows, columns = prod(A.shape[:rank]), prod(A.shape[rank:])
    if rows != columns:
        raise InvalidError(
            f"A of shape {list(A.shape)} is not square if {rank} dimensions are its rows"
        )
    return A.reshape(rows, columns)


@composite("linalg out")
def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """The inverse under `tensordot` over `ind` dimensions."""
    arguments.require_range("ind", ind, 1)
    return inv(_as_square(A, ind)).view((*A.shape[ind:], *A.shape[:ind]))


@composite("linalg out")
def tensorsolve(A: Tensor, B: Tensor, dims: Ints | None = None) -> Tensor:
    """Solves `tensordot(A, X, X.ndim) = B` for X, after moving `dims` of `A` to the end."""
    A = A.movedim(dims, tuple(range(-len(dims), 0))) if dims else A
    return solve(_as_square(A, B.ndim), B.reshape(-1)).view(A.shape[B.ndim :])
