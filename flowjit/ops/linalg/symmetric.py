"""The LDL factorisation of real symmetric matrices. As in PyTorch, it has no gradient."""

from __future__ import annotations

from typing import Any

from flowjit.core.composite import composite, require_shape
from flowjit.core.errors import InvalidError
from flowjit.core.op import Op
from flowjit.core.registry import Samples
from flowjit.core.return_types import SymmetricFactors, SymmetricFactorsAndInfo
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import NOT_IMPLEMENTED
from flowjit.ir import build
from flowjit.ir.dtypes import I32, I64
from flowjit.ir.graph import Graph, Value
from flowjit.ops.linalg import checks
from flowjit.ops.linalg.checks import DTYPES, broadcast_system, require_matrices, require_real
from flowjit.ops.routines import bunch_kaufman
from flowjit.ops.value_checks import holds


def _define_factor(A: Value) -> Graph:
    row = A.shape[-1:]
    return Graph(build.call(bunch_kaufman.factor(A.dtype), A.shape[:-2], row, A, row, ()))


def _define_solve(LD: Value, pivots: Value, x: Value) -> Value:
    return build.call(bunch_kaufman.solve(x.dtype), x.shape[:-1], x.shape[-1:], LD, pivots, x)[0]


_factor = Op("linalg.ldl_factor", _define_factor, vjp=NOT_IMPLEMENTED)
_solve = Op("linalg.ldl_solve", _define_solve, listed_as="linalg.ldl_factor", vjp=NOT_IMPLEMENTED)


@composite("linalg out")
def ldl_factor_ex(
    input: Tensor, *, hermitian: bool = False, check_errors: bool = False
) -> SymmetricFactorsAndInfo:
    """`ldl_factor`, with an int32 `info` for each matrix: 0, or its first zero pivot, from 1."""
    require_matrices("input", input)
    require_real("input", input)
    found = SymmetricFactorsAndInfo(*_factor.run_all((), input.tril()))
    if check_errors:
        checks.require_success(found.info)
    return found


def _examples(f: Any, t: Samples) -> list[Any]:
    root = t(2, 5, 5, dtype=I64).tril().to(t.dtype)  # Integers, since there is no gradient.
    LD, pivots = f(root @ root.mT)
    return [LD, pivots, ldl_solve(LD, pivots, root[..., :3])]


@composite("linalg out", DTYPES, _examples)
def ldl_factor(input: Tensor, *, hermitian: bool = False) -> SymmetricFactors:
    """Bunch and Kaufman's factorisation in LAPACK's form. It reads the lower triangle."""
    return SymmetricFactors(*ldl_factor_ex(input, check_errors=True)[:2])


@composite("linalg out")
def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False) -> Tensor:
    """`solve`, given the results of `ldl_factor`."""
    require_matrices("LD", LD)
    require_real("LD", LD)
    require_shape("pivots", pivots, LD.shape[:-1])
    if pivots.dtype not in (I32, I64):
        raise InvalidError(f"pivots must be int32 or int64, not {pivots.dtype.name}")
    n, message = LD.shape[-1], "each pivot must be a row counted from 1, or the negative of one"
    if not holds((pivots.abs() > 0) & (pivots.abs() <= n), message):
        raise InvalidError(message)
    LD, B = broadcast_system(LD, B)
    shape = B.mT.shape
    each = LD.unsqueeze(-3).expand(*shape, n), pivots.int().unsqueeze(-2).expand(shape)
    return _solve.run((), *each, B.mT).mT
