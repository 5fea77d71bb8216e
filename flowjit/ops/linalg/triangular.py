"""Solves triangular systems, by forward and back substitution."""

from __future__ import annotations

from typing import Any

from flowjit.core.composite import composite, require_rank
from flowjit.core.op import Op
from flowjit.core.registry import Samples
from flowjit.core.return_types import SolutionAndCoefficients
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp
from flowjit.ops.linalg.checks import DTYPES, broadcast_system, require_matrices
from flowjit.ops.linalg.real_form import complex_columns, real_columns, real_form
from flowjit.ops.routines import LARGEST_UNBLOCKED, lu_cholesky


def substitute(A: Tensor, B: Tensor, upper: bool, unit: bool = False) -> Tensor:
    A, B = broadcast_system(A, B)
    if not A._layout.dtype.is_complex:
        return _substitute.run((upper, unit), A, B)
    # The real form is triangular only if the diagonal is real, so divide the rows by theirs.
    rest = A.triu(1) if upper else A.tril(-1)
    if not unit:
        diagonal = A.diagonal(0, -2, -1).unsqueeze(-1)
        rest, B = rest / diagonal, B / diagonal
    return complex_columns(_substitute.run((upper, True), real_form(rest), real_columns(B)))


def _rhs_gradient(grad: Tensor, A: Tensor, upper: bool, unit: bool) -> Tensor:
    return substitute(A.mT, grad, not upper, unit)


def _triangle_gradient(grad: Tensor, A: Tensor, result: Tensor, upper: bool, unit: bool) -> Tensor:
    whole = -(_rhs_gradient(grad, A, upper, unit) @ result.mT)
    return whole.triu(int(unit)) if upper else whole.tril(-unit)


_VJP = Vjp("A B upper unit", A=_triangle_gradient, B=_rhs_gradient)
_substitute = Op("linalg.solve_triangular", lu_cholesky.substitute, vjp=_VJP)


def _examples(f: Any, t: Samples) -> list[Tensor]:
    sizes = [(5, 1), (5, 3), (LARGEST_UNBLOCKED + 3, 2)]
    pairs = [(t.invertible(2, n), t(2, n, k)) for n, k in sizes]
    return [f(root @ root.mT, B, upper=x) for root, B in pairs for x in (False, True)]


@composite("linalg out", DTYPES, _examples)
def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """Solves `A @ X = B`, or `X @ A = B` if not `left`. It reads only one triangle of `A`."""
    require_matrices("A", A)
    require_rank("B", B, 2)
    if left:
        return substitute(A, B, upper, unitriangular)
    return substitute(A.mT, B.mT, not upper, unitriangular).mT


@composite("function method out")
def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> SolutionAndCoefficients:
    """`linalg.solve_triangular`, and a copy of `A`."""
    require_matrices("A", A)
    solution = substitute(A.mT if transpose else A, input, upper != transpose, unitriangular)
    return SolutionAndCoefficients(solution, broadcast_system(A, input)[0].clone())
