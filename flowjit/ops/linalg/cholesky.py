"""The Cholesky factorisation, and solving and inverting with it."""

from __future__ import annotations

from typing import Any

from flowjit.core.composite import composite
from flowjit.core.errors import LinAlgError
from flowjit.core.registry import Samples
from flowjit.core.return_types import FactorAndInfo
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp
from flowjit.ir import build
from flowjit.ir.graph import Value
from flowjit.ops.linalg import checks
from flowjit.ops.linalg.checks import DTYPES, ORDERS, require_matrices
from flowjit.ops.linalg.real_form import complex_columns, complex_info, real_form
from flowjit.ops.linalg.triangular import substitute
from flowjit.ops.routines import LARGEST_IN_LANES, lu_cholesky, small_matrices
from flowjit.ops.value_checks import holds

_REASON = "The leading minor of order {0} is not positive, so the matrix is not positive-definite"


def _lower_factor(matrix: Value) -> tuple[Value, ...]:
    batch, n = matrix.shape[:-2], matrix.shape[-1]
    if 0 < n <= LARGEST_IN_LANES:
        return build.call(small_matrices.cholesky(matrix.dtype, n), batch, (), matrix, (n, n), ())
    upper, info = lu_cholesky.upper_cholesky(lu_cholesky.transposed(matrix))
    return lu_cholesky.transposed(upper), info


def _cholesky_gradient(grad: Tensor, result: Tensor) -> Tensor:
    lower = (result.mT @ grad).tril()
    half = substitute(result.mT, 0.5 * (lower + lower.tril(-1).mT), upper=True)
    return substitute(result.mT, half.mT, upper=True)


_VJP = Vjp("A", A=_cholesky_gradient)
_cholesky, _cholesky_ex = checks.checked_and_ex("linalg.cholesky", _lower_factor, _VJP, _REASON)


def _factor_and_info(A: Tensor, upper: bool) -> tuple[Tensor, Tensor]:
    A = A.mT if upper else A
    if A._layout.dtype.is_complex:
        diagonal = A.diagonal(0, -2, -1)
        hermitian = A.diagonal_scatter(diagonal.real.to(A.dtype), 0, -2, -1)
        lower, info = _cholesky_ex.run_all((), real_form(hermitian))
        lower, info = complex_columns(lower[..., ::2]), complex_info(info)
    else:
        lower, info = _cholesky_ex.run_all((), A)
    return lower.mT if upper else lower, info


def _cholesky_examples(f: Any, t: Samples) -> list[Any]:
    roots = [t.invertible(2, n) for n in ORDERS]
    return [g(x @ x.mT / x.shape[-1] ** 2) for x in roots for g in (f, cholesky_ex)]


@composite("linalg function method out", DTYPES, _cholesky_examples)
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """The Cholesky factor L with `L @ L.mH = input`, or `L.mH` if `upper`. Reads that triangle."""
    require_matrices("input", input)
    if input._layout.dtype.is_complex:
        return cholesky_ex(input, upper=upper, check_errors=True).L
    return _cholesky.run((), input.mT).mT if upper else _cholesky.run((), input)


@composite("linalg out")
def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> FactorAndInfo:
    """`cholesky`, with an int32 `info` for each matrix: 0, or the order of the failing minor."""
    require_matrices("input", input)
    factor, info = _factor_and_info(input, upper)
    if check_errors:
        checks.require_success(info, _REASON)
    return FactorAndInfo(factor, info)


@composite("function method out")
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """Solves `A @ X = input`, given the Cholesky factor `input2` of `A`."""
    require_matrices("input2", input2)
    lower = input2.mH if upper else input2
    return substitute(lower.mH, substitute(lower, input, upper=False), upper=True)


@composite("function method out")
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is `input`."""
    require_matrices("input", input)
    message = "a diagonal element is zero, so the matrix is singular"
    if not holds(input.diagonal(0, -2, -1) != 0, message, "LinAlgError"):
        raise LinAlgError(message)
    return cholesky_solve(checks.eye_like(input, input.shape[-1]), input, upper)
