"""Distances between vectors."""

from __future__ import annotations

from flowjit.core import arguments, promotion
from flowjit.core.composite import composite, require_float, require_rank, upcast_half
from flowjit.core.tensor import Tensor
from flowjit.ops.reduce.norm import vector_norm
from flowjit.ops.shape.diagonal import triu_indices


@composite("functional replayed")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine similarity of the vectors along `dim`. Norms are clamped to at least `eps`."""
    shape = promotion.common_shape("cosine_similarity", x1.shape, x2.shape)
    dtype = promotion.promote_types(x1.dtype, x2.dtype)
    if dtype.is_complex:
        raise RuntimeError(f"not defined for {dtype.name}")
    pair = [upcast_half(x.to(dtype)).expand(shape) for x in (x1, x2)]
    left, right = (x / vector_norm(x, 2, dim, True).clamp(min=eps) for x in pair)
    return (left * right).sum(dim).to(dtype)


@composite("functional")
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""
    return vector_norm(x1 - x2 + eps, p, -1, keepdim)


@composite("functional")
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The `p`-norm distance of each pair of rows, in the order of a matrix's upper triangle."""
    require_rank("input", input, 2, 2)
    require_float("input", input)
    arguments.require_range("p", p, 0)
    first, second = triu_indices(len(input), len(input), 1, device=input.device)
    differences = input.index_select(0, first) - input.index_select(0, second)
    return vector_norm(differences, p, 1) if input.shape[1] else differences.sum(1)
