"""Powers, exponentials, norms and condition numbers of matrices."""

from __future__ import annotations

from math import factorial, inf, prod
from typing import Any

from flowjit.core import arguments
from flowjit.core.composite import Ints, composite, require_choice, require_rank
from flowjit.core.errors import InvalidError
from flowjit.core.registry import public
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import F32, DType
from flowjit.ops.linalg import blas
from flowjit.ops.linalg.checks import identities, require_matrices
from flowjit.ops.linalg.inverse import inv, inv_ex
from flowjit.ops.linalg.lapack import svdvals
from flowjit.ops.linalg.lu import solve
from flowjit.ops.reduce.norm import as_dtype, vector_norm


@composite("function method linalg out")
def matrix_power(input: Tensor, n: int) -> Tensor:
    """The product of `n` copies of a matrix, or for a negative `n` of its inverse."""
    require_rank("input", input, 2)
    if input.shape[-1] != input.shape[-2]:
        raise InvalidError(f"input must be square matrices, not of shape {list(input.shape)}")
    if not n:
        return input.clone().copy_(identities(input, input.shape[-1]))
    result = base = input if n > 0 else inv(input)
    for bit in bin(abs(n))[3:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@composite("function method linalg out")
def matrix_exp(input: Tensor) -> Tensor:
    """The exponential: a Taylor series of the matrix over a power of two, squared as often."""
    require_matrices("input", input)
    if not input.numel():
        return input
    size = matrix_norm(input.detach(), 1, keepdim=True)
    halvings = size.log2().ceil().clamp(min=0).nan_to_num(0, 0)
    small, terms = input * (-halvings).exp2(), 12 if input.dtype is F32 else 18
    unit, square = identities(input, input.shape[-1]), small @ small
    cube, result = square @ small, unit / factorial(terms)
    for k in range(terms - 3, -1, -3):
        a, b, c = (1 / factorial(k + more) for more in range(3))
        result = (result @ cube).add(square, alpha=c).add(small, alpha=b).add(unit, alpha=a)
    for done in range(int(halvings.amax())):
        result = (result @ result).where(halvings > done, result)
    return result


@composite("linalg out")
def matrix_norm(
    A: Tensor,
    ord: Any = "fro",
    dim: Ints = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """A norm of the matrices in `dim`. Those of `ord` 2, -2 and "nuc" call `svdvals`."""
    require_rank("A", A, 2)
    require_choice("ord", ord, "fro", "nuc", 1, -1, 2, -2, inf, -inf)
    if len(dim) != 2:
        raise InvalidError(f"dim must name two dimensions, not {list(dim)}")
    A, dims = as_dtype("A", A, dtype), arguments.dimensions("matrix_norm", dim, A.ndim)
    if ord == "fro":
        return vector_norm(A, 2, dims, keepdim)
    matrices = A.movedim(dims, (-2, -1))
    if ord in ("nuc", 2, -2):
        sizes = svdvals(matrices)
    else:
        sizes = vector_norm(matrices, 1, -2 if abs(ord) == 1 else -1)
    if ord == "nuc" or (ord > 0 and not sizes.shape[-1]):
        result = sizes.sum(-1)
    else:
        result = sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    return (
        result.view([1 if d in dims else n for d, n in enumerate(A.shape)]) if keepdim else result
    )


@composite("linalg out", name="linalg.norm")
def vector_or_matrix_norm(
    A: Tensor,
    ord: Any = None,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """`vector_norm` over one dimension, or `matrix_norm` over two."""
    count = A.ndim if dim is None else len(dim)
    if count not in (1, 2) and (dim is not None or ord is not None):
        raise InvalidError(
            f"needs 1 or 2 dimensions, but dim is {dim} and A has shape {list(A.shape)}"
        )
    if isinstance(ord, str) or (count == 2 and ord is not None):
        return matrix_norm(
            A, ord, tuple(range(count)) if dim is None else dim, keepdim, dtype=dtype
        )
    return vector_norm(A, 2 if ord is None else ord, dim, keepdim, dtype=dtype)


@composite("function method out")
def norm(
    input: Tensor,
    p: Any = "fro",
    dim: Ints | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`linalg.vector_norm`; or if `p` is "nuc", `linalg.matrix_norm`."""
    if p == "nuc":
        return vector_or_matrix_norm(input, p, dim, keepdim, dtype=dtype)
    return vector_norm(input, 2 if p in (None, "fro") else p, dim, keepdim, dtype=dtype)


@composite("linalg out")
def cond(A: Tensor, p: Any = None) -> Tensor:
    """The condition number in the `matrix_norm` of order `p`: by default 2."""
    require_matrices("A", A, square=p not in (None, 2, -2))
    if not A.numel():
        return A.sum((-2, -1))
    if p in (None, 2, -2):
        sizes = svdvals(A)
        return sizes[..., -1] / sizes[..., 0] if p == -2 else sizes[..., 0] / sizes[..., -1]
    inverse, info = inv_ex(A)
    return (matrix_norm(A, p) * matrix_norm(inverse, p)).masked_fill(info != 0, inf)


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
    if ind < 1:
        raise InvalidError(f"ind must be at least 1, not {ind}")
    return inv(_as_square(A, ind)).view((*A.shape[ind:], *A.shape[:ind]))


@composite("linalg out")
def tensorsolve(A: Tensor, B: Tensor, dims: Ints | None = None) -> Tensor:
    """The X with `tensordot(A, X, X.ndim) = B`, once `dims` of `A` are moved to the end."""
    A = A.movedim(dims, tuple(range(-len(dims), 0))) if dims else A
    return solve(_as_square(A, B.ndim), B.reshape(-1)).view(A.shape[B.ndim :])


@composite("linalg out")
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross products of the vectors along `dim`."""
    return blas.cross(input, other, dim)


@composite("linalg out")
def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """A row of `N` rising powers for each element."""
    x = x if x.ndim else x.view(1)
    if (count := x.shape[-1] if N is None else N) < 2:
        raise InvalidError(f"N must be at least 2, not {count}")
    return blas.powers(x, count)


@public("linalg numpy_names")
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """`diagonal`, by default of the last two dimensions."""
    return arguments.tensor("linalg.diagonal", "A", A).diagonal(offset, dim1, dim2)
