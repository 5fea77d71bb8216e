"""The `Embedding` layer. PyTorch defines it in a file of this name."""

from __future__ import annotations

from typing import Any, Self

from flowjit.core.composite import require_rank
from flowjit.core.device import DeviceLike
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import DType
from flowjit.nn import functional as F
from flowjit.nn import init
from flowjit.nn.modules.module import Module
from flowjit.nn.modules.utils import empty_parameter, non_defaults, require_counts
from flowjit.ops.parameter import Parameter

__all__ = ["Embedding"]


class Embedding(Module):
    """A lookup table that maps each index to a row of `weight`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        require_counts(self, num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise InvalidError(
                f"Embedding: padding_idx {padding_idx} is not one of {num_embeddings} rows"
            )
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.weight = empty_parameter((num_embeddings, embedding_dim), device, dtype)
        self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, *args: Any, **kwargs: Any
    ) -> Self:
        require_rank("Embedding.from_pretrained: embeddings", embeddings, 2, 2)
        made = cls(len(embeddings), 0, *args, **kwargs)
        made.weight, made.embedding_dim = Parameter(embeddings, not freeze), embeddings.shape[1]
        return made

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx] = 0

    def forward(self, input: Tensor) -> Tensor:
        settings = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return F.embedding(input, self.weight, self.padding_idx, *settings)

    def extra_repr(self) -> str:
        settings = non_defaults(self, padding_idx=None, max_norm=None, norm_type=2)
        flags = non_defaults(self, scale_grad_by_freq=False, sparse=False)
        return f"{self.num_embeddings}, {self.embedding_dim}{settings}{flags}"
