"""The standard's linear algebra. A matrix is the last two axes, and the others are a batch."""

from __future__ import annotations

from typing import Any

import flowjit as flow
from flowjit._pickling import publish as _publish
from flowjit.array_api import _reductions
from flowjit.array_api._axes import dims_of
from flowjit.array_api._dtypes import as_floating, common_dtype, floating, promoted
from flowjit.core import arguments
from flowjit.core.composite import Ints, checked, require_choice, require_rank
from flowjit.core.errors import InvalidError
from flowjit.core.errors import LinAlgError as LinAlgError
from flowjit.core.tensor import Number, Operand, Tensor
from flowjit.ir.dtypes import DType

__all__ = [
    *("cholesky", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv"),
    *("matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "outer"),
    *("pinv", "qr", "slogdet", "solve", "svd", "svdvals", "tensordot", "trace", "vecdot"),
    *("vector_norm",),
]


@checked
def matmul(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The matrix product. A vector is a row on the left, and a column on the right."""
    return flow.matmul(*promoted(x1, x2))


@checked
def matrix_transpose(x: Tensor, /) -> Tensor:
    """A view with the last two axes swapped."""
    return x.mT


def _paired(x1: Tensor, x2: Tensor, axes1: Ints, axes2: Ints) -> tuple[Tensor, Tensor]:
    """Promotes the arrays. PyTorch would broadcast the axes that are multiplied together."""
    sizes = [[x.shape[d] for d in dims_of(axes, x.ndim)] for x, axes in ((x1, axes1), (x2, axes2))]
    if sizes[0] != sizes[1]:
        raise InvalidError(
            f"axes {list(axes1)} of shape {list(x1.shape)} do not match axes {list(axes2)} of "
            f"shape {list(x2.shape)}"
        )
    a, b = promoted(x1, x2)
    return a, b


@checked
def tensordot(x1: Tensor, x2: Tensor, /, *, axes: Any = 2) -> Tensor:
    """Contracts the last `axes` axes of `x1` with the first of `x2`, or two lists of axes."""
    if not isinstance(axes, tuple | list):
        count = arguments.at_least("tensordot", "axes", axes, 0, min(x1.ndim, x2.ndim))
        axes = [*range(-count, 0)], [*range(count)]
    pair = arguments.one_for_each("axes", axes, 2, "arrays")
    first, second = (list(arguments.integers("tensordot", "axes", x)) for x in pair)
    return flow.tensordot(*_paired(x1, x2, first, second), (first, second))


def _vectors(x1: Tensor, x2: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    a, b = _paired(x1, x2, [axis], [axis])
    return a.movedim(axis, -1), b.movedim(axis, -1)


@checked
def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The dot products along `axis`, with `x1` conjugated."""
    a, b = _vectors(x1, x2, axis)
    return (a.conj().unsqueeze(-2) @ b.unsqueeze(-1))[..., 0, 0]


@checked
def cross(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The cross products along `axis`, which must have size 3."""
    return flow.linalg.cross(*flow.broadcast_tensors(*_vectors(x1, x2, axis))).movedim(-1, axis)


@checked
def outer(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The outer product of two vectors."""
    return flow.outer(*promoted(x1, x2))


@checked
def diagonal(x: Tensor, /, *, offset: int = 0) -> Tensor:
    """A view of each matrix's diagonal that is `offset` above the main one."""
    require_rank("x", x, 2)
    return x.diagonal(offset, -2, -1)


@checked
def trace(x: Tensor, /, *, offset: int = 0, dtype: DType | None = None) -> Tensor:
    """The `sum` of that `diagonal`."""
    return _reductions.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


@checked
def cholesky(x: Tensor, /, *, upper: bool = False) -> Tensor:
    """The triangular factor of a positive-definite matrix."""
    return flow.linalg.cholesky(as_floating(x), upper=upper)


@checked
def det(x: Tensor, /) -> Tensor:
    """The determinant."""
    return flow.linalg.det(as_floating(x))


@checked
def slogdet(x: Tensor, /) -> Any:
    """The determinant's `sign`, and `logabsdet`, the logarithm of its magnitude."""
    return flow.linalg.slogdet(as_floating(x))


@checked
def eig(x: Tensor, /) -> Any:
    """The complex `eigenvalues`, and the `eigenvectors` as columns."""
    return flow.linalg.eig(as_floating(x))


@checked
def eigvals(x: Tensor, /) -> Tensor:
    """The complex eigenvalues."""
    return flow.linalg.eigvals(as_floating(x))


@checked
def eigh(x: Tensor, /) -> Any:
    """The ascending `eigenvalues` of a Hermitian matrix, and the `eigenvectors` as columns."""
    return flow.linalg.eigh(as_floating(x))


@checked
def eigvalsh(x: Tensor, /) -> Tensor:
    """The ascending eigenvalues of a Hermitian matrix."""
    return flow.linalg.eigvalsh(as_floating(x))


@checked
def inv(x: Tensor, /) -> Tensor:
    """The inverse. A singular matrix raises `LinAlgError`."""
    return flow.linalg.inv(as_floating(x))


@checked
def matrix_power(x: Tensor, n: int, /) -> Tensor:
    """The `n`-th power of a square matrix, or of its inverse if `n` is negative."""
    return flow.linalg.matrix_power(as_floating(x) if n < 0 else x, n)


@checked
def matrix_rank(x: Tensor, /, *, rtol: Operand | None = None) -> Tensor:
    """How many singular values exceed `rtol` times the greatest."""
    return flow.linalg.matrix_rank(as_floating(x), rtol=rtol)


@checked
def pinv(x: Tensor, /, *, rtol: Operand | None = None) -> Tensor:
    """The pseudo-inverse, from the singular values that `matrix_rank` counts."""
    return flow.linalg.pinv(as_floating(x), rtol=rtol)


@checked
def qr(x: Tensor, /, *, mode: str = "reduced") -> Any:
    """The orthonormal `Q` and upper-triangular `R`. With "complete", `Q` is square."""
    require_choice("mode", mode, "reduced", "complete")
    return flow.linalg.qr(as_floating(x), mode)


@checked
def svd(x: Tensor, /, *, full_matrices: bool = True) -> Any:
    """The singular value decomposition: `U`, `S` and `Vh`."""
    return flow.linalg.svd(as_floating(x), full_matrices)


@checked
def svdvals(x: Tensor, /) -> Tensor:
    """The singular values, in descending order."""
    return flow.linalg.svdvals(as_floating(x))


@checked
def solve(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The solution of `x1 @ x = x2`. Only a one-dimensional `x2` is a vector."""
    require_rank("x2", x2, 1)
    a, b = promoted(x1, x2, dtype=floating(common_dtype(x1, x2)))
    if b.ndim == a.ndim - 1 > 1:  # PyTorch could take it for a batch of vectors.
        b = b.unsqueeze(0)
    return flow.linalg.solve(a, b)


@checked
def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    """The norm of order "fro", "nuc", ±1, ±2 or ±inf."""
    return flow.linalg.matrix_norm(as_floating(x), "fro" if ord is None else ord, keepdim=keepdims)


@checked
def vector_norm(
    x: Tensor, /, *, axis: Ints | None = None, keepdims: bool = False, ord: Number = 2
) -> Tensor:
    """The norm of order `ord` over these axes, or over all."""
    return _reductions.reduced(
        lambda x, dims, keep: flow.linalg.vector_norm(x, ord, dims, keep),
        as_floating(x),
        axis,
        keepdims,
    )


_publish(__name__)
