"""The LU factorisation with partial pivoting: `lu`, `lu_factor`, `lu_unpack` and `lu_solve`."""

from __future__ import annotations

from typing import Any

from flowjit.core.composite import composite, require_rank
from flowjit.core.errors import InvalidError
from flowjit.core.op import Op
from flowjit.core.registry import Samples
from flowjit.core.return_types import Factors, FactorsAndInfo, Unpacked
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import NO_GRADIENT, Vjp
from flowjit.ir import build
from flowjit.ir.dtypes import I32
from flowjit.ir.graph import Graph, Value
from flowjit.ops.index.gather import gather_along, scatter_along
from flowjit.ops.linalg import checks
from flowjit.ops.linalg.checks import DTYPES, broadcast_system, require_matrices
from flowjit.ops.linalg.triangular import substitute
from flowjit.ops.routines import LARGEST_UNBLOCKED, lu_cholesky
from flowjit.ops.shape.cat_split import cat


def _define_order(pivots: Value, m: int) -> Graph:
    valid = build.map_(lambda row, last: (row > 0) & (row <= last), pivots, build.size(m, I32))
    message = "pivots must be from 1 to {0}, not {1}"
    check = build.check(valid, "InvalidError", message, build.size(m), pivots)
    return Graph((lu_cholesky.row_order(pivots, m),), checks=(check,))


_row_order = Op(
    "linalg.lu_factor",
    _define_order,
    vjp=NO_GRADIENT,
)


def _permute_rows(rows: Tensor, pivots: Tensor, back: bool = False) -> Tensor:
    order = _row_order.run((rows.shape[-2],), pivots).unsqueeze(-1).expand(rows.shape)
    if back:
        return scatter_along(rows.new_zeros(rows.shape), order, rows, rows.ndim - 2)
    return gather_along(rows, order, rows.ndim - 2, trusted=True)


def _lu_gradient(grad: Tensor, A: Tensor, result: Tensor) -> Tensor:
    (m, n), k = A.shape[-2:], min(A.shape[-2:])
    square, grad_lower = result[..., :k, :k], grad[..., :k, :k]
    grad_upper = grad_lower
    # In a rectangular matrix, the part outside the leading square solves a triangular system.
    if m < n:
        beyond = substitute(square.mT, grad[..., k:], upper=True, unit=True)
        grad_lower = grad_lower - beyond @ result[..., k:].mT
    elif m > n:
        beyond = substitute(square, grad[..., k:, :].mT, upper=True).mT
        grad_upper = grad_upper - result[..., k:, :].mT @ beyond
    lower = square.tril(-1) + checks.eye_like(square, k)
    middle = (lower.mT @ grad_lower).tril(-1) + (grad_upper @ square.triu().mT).triu()
    whole = substitute(square, substitute(square.mT, middle, True, True).mT, upper=True).mT
    whole = whole if m == n else cat([whole, beyond], -1 if m < n else -2)
    return _permute_rows(whole, _lu_ex.run_all((), A.detach())[1], back=True)


_lu, _lu_ex = checks.checked_and_ex("linalg.lu_factor", lu_cholesky.lu, Vjp("A", A=_lu_gradient))


def _factor(op: Op, A: Tensor, pivot: bool) -> Any:
    require_matrices("A", A, square=False)
    checks.require_real("A", A)
    if not pivot:
        raise NotImplementedError("pivot=False is not supported")
    return op.run_all((), A)


@composite("linalg out")
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> FactorsAndInfo:
    """`lu_factor`, with an int32 `info` for each matrix: 0, or its first zero pivot, from 1."""
    found = FactorsAndInfo(*_factor(_lu_ex, A, pivot))
    if check_errors:
        checks.require_success(found.info)
    return found


def _lu_examples(f: Any, t: Samples) -> list[Any]:
    found = [f(t.invertible(2, n)) for n in (0, 5, LARGEST_UNBLOCKED + 3)]
    return [*found, _permute_rows(*found[1])]


@composite("linalg out", DTYPES, _lu_examples)
def lu_factor(A: Tensor, *, pivot: bool = True) -> Factors:
    """The LU factorisation in LAPACK's form: L and U packed in one matrix, and 1-based pivots."""
    return Factors(*_factor(_lu, A, pivot))


def _check_pivots(LU: Tensor, pivots: Tensor) -> None:
    wanted = [*LU.shape[:-2], min(LU.shape[-2:])]
    if pivots.dtype is not I32 or list(pivots.shape) != wanted:
        found = f"{pivots.dtype.name} and {list(pivots.shape)}"
        raise InvalidError(f"pivots must be int32 and of shape {wanted}, not {found}")


@composite("function out")
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> Unpacked:
    """Unpacks the results of `linalg.lu_factor` into `P`, `L` and `U`."""
    require_matrices("LU_data", LU_data, square=False)
    m, k = LU_data.shape[-2], min(LU_data.shape[-2:])
    P, L, U = (LU_data.new_empty(0) for _ in range(3))
    if unpack_pivots:
        _check_pivots(LU_data, LU_pivots)
        P = _permute_rows(checks.eye_like(LU_data, m), LU_pivots).mT
    if unpack_data:
        L, U = LU_data[..., :k].tril(-1), LU_data[..., :k, :].triu()
        L.diagonal(0, -2, -1).fill_(1)
    return Unpacked(P, L, U)


@composite("linalg out")
def lu(A: Tensor, *, pivot: bool = True) -> Unpacked:
    """The LU decomposition with partial pivoting, `P @ L @ U = A`."""
    return lu_unpack(*lu_factor_ex(A, pivot=pivot)[:2])


@composite("linalg out", name="linalg.lu_solve")
def linalg_lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """`solve`, given the results of `lu_factor`. With `adjoint`, for the transpose."""
    require_matrices("LU", LU)
    checks.require_real("LU", LU)
    require_rank("B", B, 2)
    _check_pivots(LU, pivots)
    LU, B = broadcast_system(LU, B if left else B.mT)
    if adjoint == left:
        X = substitute(LU.mT, substitute(LU.mT, B, False), upper=True, unit=True)
        X = _permute_rows(X, pivots, back=True)
    else:
        X = substitute(LU, substitute(LU, _permute_rows(B, pivots), False, True), upper=True)
    return X if left else X.mT


@composite("function method out")
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """`linalg.lu_solve`, with the right-hand side first."""
    return linalg_lu_solve(LU_data, LU_pivots, input)


@composite("function method out", name="lu")
def _old_lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """`linalg.lu_factor`, or with `get_infos`, `linalg.lu_factor_ex`. Neither raises here."""
    found = lu_factor_ex(A, pivot=pivot)
    return found if get_infos else found[:2]
