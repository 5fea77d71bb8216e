"""BLAS-style products: `mm`, `dot`, `addmm`, `outer`, `tensordot`, `kron`, `cross`, etc."""

from __future__ import annotations

from math import inf, prod
from typing import Any

from flowjit.core import arguments, promotion
from flowjit.core.composite import Tensors, axis, composite, require_rank, require_same_dtype
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Number, Tensor
from flowjit.ir.build import kept_dims
from flowjit.ir.dtypes import BOOL, HALVES
from flowjit.ops.linalg.matmul import biased_product
from flowjit.ops.shape.cat_split import cat, stack


def _product(left: Tensor, right: Tensor, ranks: tuple[int, int]) -> Tensor:
    if (left.ndim, right.ndim) != ranks or left.shape[:-2] != right.shape[:-2]:
        raise InvalidError(
            f"needs {ranks[0]} and {ranks[1]} dimensions and equal batches, not shapes "
            f"{list(left.shape)} and {list(right.shape)}"
        )
    return left @ right


@composite("function method out replayed")
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    return _product(input, mat2, (2, 2))


@composite("function method out replayed")
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The batched matrix product of two 3-D tensors. It does not broadcast."""
    return _product(input, mat2, (3, 3))


@composite("function method out replayed")
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    return _product(input, vec, (2, 1))


@composite("function method out replayed")
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors."""
    return _product(input, tensor, (1, 1))


@composite("function method out replayed")
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """The dot product of two vectors. The first is conjugated."""
    return dot(input.conj(), other)


@composite("function method out replayed", aliases="ger")
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The outer product of two vectors."""
    require_rank("input", input, 1, 1)
    require_rank("vec2", vec2, 1, 1)
    return input.unsqueeze(1) * vec2.contiguous()


def _wide(input: Tensor, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Upcasts half factors, so that their product is not rounded to 16 bits before it is scaled."""
    require_same_dtype(input=input, left=left, right=right)
    return (left.float(), right.float()) if input.dtype in HALVES else (left, right)


def _scale(x: Tensor, factor: Number) -> Tensor:
    """`x * factor`. As in BLAS, a factor of 0 gives 0 even for a NaN."""
    if not factor:
        return x.masked_fill(x.new_ones((), dtype=BOOL), 0)
    return x if factor == 1 else x * factor


def _scale_and_add(input: Tensor, product: Tensor, beta: Number, alpha: Number) -> Tensor:
    beta, alpha = (arguments.element("beta and alpha", x, product.dtype) for x in (beta, alpha))
    scaled = _scale(input.to(product.dtype).expand(product.shape), beta)
    if alpha in (0, 1):
        return (scaled + _scale(product, alpha)).to(input.dtype)
    return scaled.add(product, alpha=alpha).to(input.dtype)


@composite("function method in_place out replayed")
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * mm(mat1, mat2)`."""
    plain = beta == alpha == 1 and mat1.ndim == 2
    if plain and (result := biased_product(mat1, mat2, input)) is not None:
        return result
    return _scale_and_add(input, _product(*_wide(input, mat1, mat2), (2, 2)), beta, alpha)


@composite("function method in_place out replayed")
def addmv(
    input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * mv(mat, vec)`."""
    return _scale_and_add(input, _product(*_wide(input, mat, vec), (2, 1)), beta, alpha)


@composite("function method in_place out replayed")
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`."""
    return _scale_and_add(input, _product(*_wide(input, batch1, batch2), (3, 3)), beta, alpha)


@composite("function method in_place out replayed")
def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2).sum(0)`."""
    require_rank("batch1", batch1, 3, 3)
    require_rank("batch2", batch2, 3, 3)
    product = _contract(*_wide(input, batch1, batch2), (0, 2), (0, 1))
    return _scale_and_add(input, product, beta, alpha)


@composite("function method in_place out replayed")
def addr(
    input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`."""
    product = outer(vec1, vec2)
    dtype = promotion.promote_types(input.dtype, product.dtype)
    if not alpha and dtype.is_floating_point:  # Unlike `addmm`, it propagates NaN at alpha=0.
        product, alpha = product * 0, 1
    return _scale_and_add(input.to(dtype), product.to(dtype), beta, alpha)


def _contract(a: Tensor, b: Tensor, a_dims: tuple[int, ...], b_dims: tuple[int, ...]) -> Tensor:
    sizes = [[x.shape[d] for d in dims] for x, dims in ((a, a_dims), (b, b_dims))]
    if sizes[0] != sizes[1]:
        raise InvalidError(f"the summed dimensions have the sizes {sizes[0]} and {sizes[1]}")
    rows, columns = kept_dims(a.ndim, a_dims), kept_dims(b.ndim, b_dims)
    down, across, depth = [a.shape[d] for d in rows], [b.shape[d] for d in columns], prod(sizes[0])
    left = a.permute([*rows, *a_dims]).reshape(prod(down), depth)
    right = b.permute([*b_dims, *columns]).reshape(depth, prod(across))
    return (left @ right).view([*down, *across])


@composite("function out replayed")
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """Contracts the last `dims` dimensions of `a` with the first of `b`, or two lists of dims."""
    dims = dims.tolist() if isinstance(dims, Tensor) else dims
    if not isinstance(dims, tuple | list):
        count = arguments.at_least("tensordot", "dims", dims, 0, min(a.ndim, b.ndim))
        dims = list(range(-count, 0)), list(range(count))
    lists = [arguments.integers("tensordot", "dims", x) for x in dims]
    if len(lists) != 2 or len(lists[0]) != len(lists[1]):
        raise InvalidError(f"dims must be two lists of one length, not {dims}")
    a_dims = arguments.dimensions("tensordot", lists[0], a.ndim)
    b_dims = arguments.dimensions("tensordot", lists[1], b.ndim)
    for i, j in zip(a_dims, b_dims, strict=True):
        if a.shape[i] != b.shape[j] and 1 in (a.shape[i], b.shape[j]):
            a, b = a.sum(i, True, dtype=a.dtype), b.sum(j, True, dtype=b.dtype)
    return _contract(a, b, a_dims, b_dims)


@composite("function method out replayed")
def inner(input: Tensor, other: Tensor) -> Tensor:
    """The inner product over the last dimension of each operand."""
    if not input.ndim or not other.ndim:
        return input * other
    return _contract(input, other, (input.ndim - 1,), (other.ndim - 1,))


@composite("linalg out replayed")
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The inner products of the vectors along `dim`, with `x` conjugated. They broadcast."""
    require_same_dtype(x=x, y=y)
    return (x.conj() * y).sum(dim)


@composite("function method out replayed")
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block of `other` for each element of `input`."""
    rank = max(input.ndim, other.ndim)
    blocks, inside = ([1] * (rank - x.ndim) + list(x.shape) for x in (input, other))
    left = input.view([x for n in blocks for x in (n, 1)])
    right = other.view([x for n in inside for x in (1, n)])
    return (left * right).reshape([m * n for m, n in zip(blocks, inside, strict=True)])


@composite("function method out replayed")
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross products of the vectors along `dim`: by default the first of size 3."""
    require_same_dtype(input=input, other=other)
    require_rank("other", other, max(input.ndim, 1), input.ndim)
    dim = (input.shape.index(3) if 3 in input.shape else 0) if dim is None else axis(input, dim)
    if (input.shape[dim], other.shape[dim]) != (3, 3):
        raise InvalidError(f"dim {dim} of {list(input.shape)} and {list(other.shape)} must be 3")
    a, b = input.unbind(dim), other.unbind(dim)
    return stack([a[k - 2] * b[k - 1] - a[k - 1] * b[k - 2] for k in range(3)], dim)


@composite("linalg out replayed", name="cross")
def _linalg_cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross products of the vectors along `dim`."""
    return cross(input, other, dim)


def _powers(x: Tensor, count: int) -> Tensor:
    factors = x.unsqueeze(-1).expand(*x.shape, max(count - 1, 0))
    return cat([x.new_ones(*x.shape, min(count, 1)), factors], -1).cumprod(-1)


@composite("function out replayed")
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """The Vandermonde matrix: a row of `N` powers for each element."""
    require_rank("x", x, 1, 1)
    powers = _powers(x, x.shape[0] if N is None else arguments.at_least("vander", "N", N, 0))
    return powers if increasing else powers.flip(1)


@composite("linalg out replayed", name="vander")
def _linalg_vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """The Vandermonde matrix, with a row of `N` increasing powers for each element."""
    x = x if x.ndim else x.view(1)
    return _powers(x, arguments.at_least("vander", "N", x.shape[-1] if N is None else N, 2))


@composite("linalg out replayed")
def multi_dot(tensors: Tensors) -> Tensor:
    """The product of matrices, in the cheapest order. The first and last may be vectors."""
    if len(tensors) < 2:
        raise InvalidError(f"needs at least 2 tensors, not {len(tensors)}")
    last = len(tensors) - 1
    for k, x in enumerate(tensors):
        require_rank(f"tensors[{k}]", x, 1 if k in (0, last) else 2, 2)
    sizes = [prod(tensors[0].shape[:-1]), *map(len, tensors[1:]), prod(tensors[-1].shape[1:])]
    # Matrix-chain ordering. For tensors i to j: the least cost, and where the left factor ends.
    best = {(k, k): (0.0, k) for k in range(last + 1)}
    for length in range(1, last + 1):
        for i, j in enumerate(range(length, last + 1)):
            best[i, j] = inf, i
            for k in range(i, j):
                cost = best[i, k][0] + best[k + 1, j][0] + sizes[i] * sizes[k + 1] * sizes[j + 1]
                best[i, j] = min(best[i, j], (cost, k))

    def product(i: int, j: int) -> Tensor:
        return tensors[i] if i == j else product(i, best[i, j][1]) @ product(best[i, j][1] + 1, j)

    return product(0, last)
