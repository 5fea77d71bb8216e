"""Matrix norms and condition numbers. Vector norms are in `reduce/norm.py`."""

from __future__ import annotations

from math import inf
from typing import Any

from flowjit.core import arguments
from flowjit.core.composite import Ints, composite, require_choice, require_rank
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import DType
from flowjit.ops.linalg.checks import require_matrices
from flowjit.ops.linalg.inverse import inv_ex
from flowjit.ops.linalg.lapack import svdvals
from flowjit.ops.reduce.common import with_keepdim
from flowjit.ops.reduce.norm import cast_for_norm, vector_norm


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
    A, dims = cast_for_norm("A", A, dtype), arguments.dimensions("matrix_norm", dim, A.ndim)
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
    return with_keepdim(result, A.shape, dims) if keepdim else result


@composite("linalg out", name="linalg.norm")
def linalg_norm(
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
        dims = tuple(range(count)) if dim is None else dim
        return matrix_norm(A, ord, dims, keepdim, dtype=dtype)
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
        return linalg_norm(input, p, dim, keepdim, dtype=dtype)
    return vector_norm(input, 2 if p in (None, "fro") else p, dim, keepdim, dtype=dtype)


@composite("linalg out")
def cond(A: Tensor, p: Any = None) -> Tensor:
    """The condition number in the `matrix_norm` of order `p`: by default 2."""
    require_matrices("A", A, square=p not in (None, 2, -2))
    if not A.numel():
        return A.real.sum((-2, -1))
    if p in (None, 2, -2):
        sizes = svdvals(A)
        return sizes[..., -1] / sizes[..., 0] if p == -2 else sizes[..., 0] / sizes[..., -1]
    inverse, info = inv_ex(A)
    return (matrix_norm(A, p) * matrix_norm(inverse, p)).masked_fill(info != 0, inf)
