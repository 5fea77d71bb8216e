"""Linear algebra, as in `torch.linalg`."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from flowjit._pickling import publish as _publish
from flowjit.core.errors import LinAlgError
from flowjit.ops.linalg.blas import multi_dot, vecdot
from flowjit.ops.linalg.determinants import det, slogdet
from flowjit.ops.linalg.inverse import inv, inv_ex
from flowjit.ops.linalg.lapack import eigh, eigvalsh, lstsq, matrix_rank, pinv, svdvals
from flowjit.ops.linalg.lapack import orthogonal_factors as qr
from flowjit.ops.linalg.lapack import singular_value_decomposition as svd
from flowjit.ops.linalg.lu import lu, lu_factor, lu_factor_ex, solve, solve_ex
from flowjit.ops.linalg.lu import solve_factored as lu_solve
from flowjit.ops.linalg.matmul import matmul
from flowjit.ops.linalg.matrix_functions import (
    cond,
    cross,
    diagonal,
    matrix_exp,
    matrix_norm,
    matrix_power,
    tensorinv,
    tensorsolve,
    vander,
)
from flowjit.ops.linalg.matrix_functions import vector_or_matrix_norm as norm
from flowjit.ops.linalg.triangular import cholesky, cholesky_ex, solve_triangular
from flowjit.ops.reduce.norm import vector_norm
from flowjit.ops.unsupported import missing as _missing

__all__ = [
    "LinAlgError", "cholesky", "cholesky_ex", "cond", "cross", "det", "diagonal", "eigh",
    "eigvalsh", "inv", "inv_ex", "lstsq", "lu", "lu_factor", "lu_factor_ex", "lu_solve", "matmul",
    "matrix_exp", "matrix_norm", "matrix_power", "matrix_rank", "multi_dot", "norm", "pinv", "qr",
    "slogdet", "solve", "solve_ex", "solve_triangular", "svd", "svdvals", "tensorinv",
    "tensorsolve", "vander", "vecdot", "vector_norm",
]  # fmt: skip

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise _missing(__name__, name)


_publish(__name__)
