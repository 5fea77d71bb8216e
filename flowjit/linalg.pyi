# Generated from the ops' definitions by `make stubs`. Do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"
from collections.abc import Sequence
from flowjit.core.composite import Ints, Tensors
from flowjit.core.errors import LinAlgError as LinAlgError
from flowjit.core.return_types import Eigen, FactorAndInfo, Factors, FactorsAndInfo, InverseAndInfo, LeastSquares, QAndR, ResultAndInfo, SignAndLogarithm, Singular, Unpacked
from flowjit.core.tensor import Operand, Tensor
from flowjit.ir.dtypes import DType
from typing import Any

def cholesky(input: Tensor, upper: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The triangular L with `L @ L.mT = input`, or its transpose. It reads only that triangle."""
def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False, out: Sequence[Tensor] | None = None) -> FactorAndInfo:
    """`cholesky`, and for each matrix an int32: 0, or the order of the minor at which it failed."""
def cond(A: Tensor, p: Any = None, *, out: Tensor | None = None) -> Tensor:
    """The condition number in the `matrix_norm` of order `p`: by default 2."""
def cross(input: Tensor, other: Tensor, *, dim: int = -1, out: Tensor | None = None, axis: int = -1) -> Tensor:
    """The cross products of the vectors along `dim`."""
def det(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The determinant of each matrix in the last two dimensions."""
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """`diagonal`, by default of the last two dimensions."""
def eigh(A: Tensor, UPLO: str = 'L', *, out: Sequence[Tensor] | None = None) -> Eigen:
    """The rising eigenvalues of a symmetric matrix, and its eigenvectors as columns."""
def eigvalsh(A: Tensor, UPLO: str = 'L', *, out: Tensor | None = None) -> Tensor:
    """The eigenvalues of `eigh`."""
def inv(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of each matrix in the last two dimensions.

    Raises `LinAlgError` if elimination with row pivoting meets a pivot that is exactly zero."""
def inv_ex(A: Tensor, *, check_errors: bool = False, out: Any = None) -> InverseAndInfo:
    """The inverses, and for each an int32: 0, or the 1-based number of its first zero pivot."""
def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None, out: Sequence[Tensor] | None = None) -> LeastSquares:
    """The least X among those that bring `A @ X` closest to `B`.

    It always uses `svd`. `driver` decides which other results are given, as it does in PyTorch."""
def lu(A: Tensor, *, pivot: bool = True, out: Sequence[Tensor] | None = None) -> Unpacked:
    """The permutation, lower and upper triangle with `P @ L @ U = A`."""
def lu_factor(A: Tensor, *, pivot: bool = True, out: Sequence[Tensor] | None = None) -> Factors:
    """L without its ones and U in one matrix; and the row, from 1, that each was swapped with."""
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False, out: Sequence[Tensor] | None = None) -> FactorsAndInfo:
    """`lu_factor`, and for each matrix an int32: 0, or the number of its first zero pivot."""
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False, out: Tensor | None = None) -> Tensor:
    """`solve`, given the results of `lu_factor`. With `adjoint`, for the transpose."""
def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The matrix product over the last two dimensions. Vectors count, and batches broadcast."""
def matrix_exp(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The exponential: a Taylor series of the matrix over a power of two, squared as often."""
def matrix_norm(A: Tensor, ord: Any = 'fro', dim: Ints = (-2, -1), keepdim: bool = False, *, dtype: DType | None = None, out: Tensor | None = None, axis: Ints = (-2, -1), keepdims: bool = False) -> Tensor:
    """A norm of the matrices in `dim`. Those of `ord` 2, -2 and "nuc" call `svdvals`."""
def matrix_power(input: Tensor, n: int, *, out: Tensor | None = None) -> Tensor:
    """The product of `n` copies of a matrix, or for a negative `n` of its inverse."""
def matrix_rank(A: Tensor, tol: Operand | None = None, hermitian: bool = False, *, atol: Operand | None = None, rtol: Operand | None = None, out: Tensor | None = None) -> Tensor:
    """The number of singular values that `pinv` counts."""
def multi_dot(tensors: Tensors, *, out: Tensor | None = None) -> Tensor:
    """The product of matrices, in the cheapest order. The first and last may be vectors."""
def norm(A: Tensor, ord: Any = None, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None, out: Tensor | None = None, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    """`vector_norm` over one dimension, or `matrix_norm` over two."""
def pinv(A: Tensor, rcond: Operand | None = None, hermitian: bool = False, *, atol: Operand | None = None, rtol: Operand | None = None, out: Tensor | None = None) -> Tensor:
    """The pseudoinverse. Singular values up to `atol`, or `rtol` times the greatest, count as 0."""
def qr(A: Tensor, mode: str = 'reduced', *, out: Sequence[Tensor] | None = None) -> QAndR:
    """The orthonormal columns and upper triangle with `Q @ R = A`. Mode "r" leaves out `Q`."""
def slogdet(A: Tensor, *, out: Sequence[Tensor] | None = None) -> SignAndLogarithm:
    """The sign of `det`, and the logarithm of its size."""
def solve(A: Tensor, B: Tensor, *, left: bool = True, out: Tensor | None = None) -> Tensor:
    """The X with `A @ X = B`, or unless `left` with `X @ A = B`. `B` may be vectors.

    Raises `LinAlgError` if elimination with row pivoting meets a pivot that is exactly zero."""
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False, out: Sequence[Tensor] | None = None) -> ResultAndInfo:
    """`solve`, and for each matrix an int32: 0, or the number of its first zero pivot."""
def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False, out: Tensor | None = None) -> Tensor:
    """The X with `A @ X = B`, or unless `left` with `X @ A = B`. It reads one triangle of `A`."""
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None, out: Sequence[Tensor] | None = None) -> Singular:
    """The factors with `U * S @ Vh = A`. The singular values `S` fall."""
def svdvals(A: Tensor, *, driver: str | None = None, out: Tensor | None = None) -> Tensor:
    """The singular values of `svd`."""
def tensorinv(A: Tensor, ind: int = 2, *, out: Tensor | None = None) -> Tensor:
    """The inverse under `tensordot` over `ind` dimensions."""
def tensorsolve(A: Tensor, B: Tensor, dims: Ints | None = None, *, out: Tensor | None = None) -> Tensor:
    """The X with `tensordot(A, X, X.ndim) = B`, once `dims` of `A` are moved to the end."""
def vander(x: Tensor, *, N: int | None = None, out: Tensor | None = None) -> Tensor:
    """A row of `N` rising powers for each element."""
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1, out: Tensor | None = None, axis: int = -1) -> Tensor:
    """The inner products of the vectors along `dim`. The two broadcast together."""
def vector_norm(x: Tensor, ord: float = 2, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None, out: Tensor | None = None, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over `dim`, or all dimensions; or the limit of that."""
