# Generated from the ops' definitions by `make stubs`. Do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"
from collections.abc import Sequence
from flowjit.core.composite import Ints, Tensors
from flowjit.core.errors import LinAlgError as LinAlgError
from flowjit.core.return_types import Eigen, FactorAndInfo, Factors, FactorsAndInfo, InverseAndInfo, LeastSquares, QAndR, ResultAndInfo, SignAndLogarithm, Singular, SymmetricFactors, SymmetricFactorsAndInfo, Unpacked
from flowjit.core.tensor import Operand, Tensor
from flowjit.ir.dtypes import DType
from typing import Any

def cholesky(input: Tensor, upper: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The Cholesky factor L with `L @ L.mH = input`, or `L.mH` if `upper`. Reads that triangle."""
def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False, out: Sequence[Tensor] | None = None) -> FactorAndInfo:
    """`cholesky`, with an int32 `info` for each matrix: 0, or the order of the failing minor."""
def cond(A: Tensor, p: Any = None, *, out: Tensor | None = None) -> Tensor:
    """The condition number in the `matrix_norm` of order `p`: by default 2."""
def cross(input: Tensor, other: Tensor, *, dim: int = -1, out: Tensor | None = None, axis: int = -1) -> Tensor:
    """The cross products of the vectors along `dim`."""
def det(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The determinant of each matrix in the last two dimensions."""
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """`diagonal`, by default of the last two dimensions."""
def eig(A: Tensor, *, out: Sequence[Tensor] | None = None) -> Eigen:
    """The complex eigenvalues of a square matrix, and its eigenvectors as columns of length 1."""
def eigh(A: Tensor, UPLO: str = 'L', *, out: Sequence[Tensor] | None = None) -> Eigen:
    """The eigenvalues of a Hermitian matrix in ascending order, and its eigenvectors as columns."""
def eigvals(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The complex eigenvalues of a square matrix, in no particular order."""
def eigvalsh(A: Tensor, UPLO: str = 'L', *, out: Tensor | None = None) -> Tensor:
    """The eigenvalues of a Hermitian matrix, in ascending order."""
def householder_product(input: Tensor, tau: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The first columns of the product of the reflections that `geqrf` gives."""
def inv(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of each matrix in the last two dimensions.

    Raises `LinAlgError` if elimination with row pivoting meets a pivot that is exactly zero."""
def inv_ex(A: Tensor, *, check_errors: bool = False, out: Any = None) -> InverseAndInfo:
    """`inv`, with an int32 `info` for each matrix: 0, or its first zero pivot, from 1."""
def ldl_factor(input: Tensor, *, hermitian: bool = False, out: Sequence[Tensor] | None = None) -> SymmetricFactors:
    """Bunch and Kaufman's factorisation in LAPACK's form. It reads the lower triangle."""
def ldl_factor_ex(input: Tensor, *, hermitian: bool = False, check_errors: bool = False, out: Sequence[Tensor] | None = None) -> SymmetricFactorsAndInfo:
    """`ldl_factor`, with an int32 `info` for each matrix: 0, or its first zero pivot, from 1."""
def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False, out: Tensor | None = None) -> Tensor:
    """`solve`, given the results of `ldl_factor`."""
def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None, out: Sequence[Tensor] | None = None) -> LeastSquares:
    """The minimum-norm least-squares solution of `A @ X = B`.

    It always uses `svd`. `driver` decides which other results are given, as it does in PyTorch."""
def lu(A: Tensor, *, pivot: bool = True, out: Sequence[Tensor] | None = None) -> Unpacked:
    """The LU decomposition with partial pivoting, `P @ L @ U = A`."""
def lu_factor(A: Tensor, *, pivot: bool = True, out: Sequence[Tensor] | None = None) -> Factors:
    """The LU factorisation in LAPACK's form: L and U packed in one matrix, and 1-based pivots."""
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False, out: Sequence[Tensor] | None = None) -> FactorsAndInfo:
    """`lu_factor`, with an int32 `info` for each matrix: 0, or its first zero pivot, from 1."""
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False, out: Tensor | None = None) -> Tensor:
    """`solve`, given the results of `lu_factor`. With `adjoint`, for the transpose."""
def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The matrix product over the last two dimensions. It accepts vectors, and broadcasts batches."""
def matrix_exp(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The matrix exponential, by scaling and squaring with a Taylor series."""
def matrix_norm(A: Tensor, ord: Any = 'fro', dim: Ints = (-2, -1), keepdim: bool = False, *, dtype: DType | None = None, out: Tensor | None = None, axis: Ints = (-2, -1), keepdims: bool = False) -> Tensor:
    """A norm of the matrices in `dim`. Those of `ord` 2, -2 and "nuc" call `svdvals`."""
def matrix_power(input: Tensor, n: int, *, out: Tensor | None = None) -> Tensor:
    """The `n`th power of a square matrix. A negative `n` gives powers of the inverse."""
def matrix_rank(A: Tensor, tol: Operand | None = None, hermitian: bool = False, *, atol: Operand | None = None, rtol: Operand | None = None, out: Tensor | None = None) -> Tensor:
    """The numerical rank: the number of singular values above the tolerance, as in `pinv`."""
def multi_dot(tensors: Tensors, *, out: Tensor | None = None) -> Tensor:
    """The product of matrices, in the cheapest order. The first and last may be vectors."""
def norm(A: Tensor, ord: Any = None, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None, out: Tensor | None = None, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    """`vector_norm` over one dimension, or `matrix_norm` over two."""
def pinv(A: Tensor, rcond: Operand | None = None, hermitian: bool = False, *, atol: Operand | None = None, rtol: Operand | None = None, out: Tensor | None = None) -> Tensor:
    """The pseudoinverse. Singular values up to `atol`, or `rtol` times the greatest, count as 0."""
def qr(A: Tensor, mode: str = 'reduced', *, out: Sequence[Tensor] | None = None) -> QAndR:
    """The QR decomposition `Q @ R = A`. With mode "r", `Q` is empty."""
def slogdet(A: Tensor, *, out: Sequence[Tensor] | None = None) -> SignAndLogarithm:
    """The sign of the determinant, and the logarithm of its absolute value."""
def solve(A: Tensor, B: Tensor, *, left: bool = True, out: Tensor | None = None) -> Tensor:
    """Solves `A @ X = B`, or `X @ A = B` if not `left`. `B` may be vectors.

    Raises `LinAlgError` if elimination with row pivoting meets a pivot that is exactly zero."""
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False, out: Sequence[Tensor] | None = None) -> ResultAndInfo:
    """`solve`, with an int32 `info` for each matrix: 0, or its first zero pivot, from 1."""
def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False, out: Tensor | None = None) -> Tensor:
    """Solves `A @ X = B`, or `X @ A = B` if not `left`. It reads only one triangle of `A`."""
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None, out: Sequence[Tensor] | None = None) -> Singular:
    """The singular value decomposition `U * S @ Vh = A`, with `S` in descending order."""
def svdvals(A: Tensor, *, driver: str | None = None, out: Tensor | None = None) -> Tensor:
    """The singular values, in descending order."""
def tensorinv(A: Tensor, ind: int = 2, *, out: Tensor | None = None) -> Tensor:
    """The inverse under `tensordot` over `ind` dimensions."""
def tensorsolve(A: Tensor, B: Tensor, dims: Ints | None = None, *, out: Tensor | None = None) -> Tensor:
    """Solves `tensordot(A, X, X.ndim) = B` for X, after moving `dims` of `A` to the end."""
def vander(x: Tensor, *, N: int | None = None, out: Tensor | None = None) -> Tensor:
    """The Vandermonde matrix, with a row of `N` increasing powers for each element."""
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1, out: Tensor | None = None, axis: int = -1) -> Tensor:
    """The inner products of the vectors along `dim`, with `x` conjugated. They broadcast."""
def vector_norm(x: Tensor, ord: float = 2, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None, out: Tensor | None = None, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    """The vector norm of order `ord` over `dim`, or over all dimensions. `ord` may be 0 or ±inf."""
