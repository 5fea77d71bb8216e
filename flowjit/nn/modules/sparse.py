"""`Embedding` and `EmbeddingBag`. PyTorch defines them in a file of this name."""

from __future__ import annotations

from typing import Any, Self

from flowjit.core.composite import require_rank, require_shape
from flowjit.core.device import DeviceLike
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import DType
from flowjit.nn import functional as F
from flowjit.nn import init
from flowjit.nn.modules.module import Module
from flowjit.nn.modules.utils import empty_parameter, non_defaults, require_counts
from flowjit.ops.parameter import Parameter

__all__ = ["Embedding", "EmbeddingBag"]


class _Table(Module):
    def _create(
        self,
        shape: tuple[int, int],
        padding_idx: int | None,
        weight: Any,
        device: Any,
        dtype: Any,
        freeze: bool = False,
    ) -> None:
        op, (rows, columns) = type(self).__name__, shape
        require_counts(self, num_embeddings=rows, embedding_dim=columns)
        if padding_idx is not None and not -rows <= padding_idx < rows:
            raise InvalidError(f"{op}: padding_idx {padding_idx} is not one of {rows} rows")
        self.num_embeddings, self.embedding_dim = shape
        self.padding_idx = None if padding_idx is None else padding_idx % rows
        if weight is None:
            self.weight = empty_parameter(shape, device, dtype).requires_grad_(not freeze)
            self.reset_parameters()
        else:
            require_shape(f"{op}: _weight", weight, shape)
            self.weight = Parameter(weight, not freeze)

    @classmethod
    def _sizes_and_weight(cls, embeddings: Tensor) -> dict[str, Any]:
        require_rank(f"{cls.__name__}.from_pretrained: embeddings", embeddings, 2, 2)
        rows, columns = embeddings.shape
        return {"num_embeddings": rows, "embedding_dim": columns, "_weight": embeddings}

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx] = 0


class Embedding(_Table):
    """A lookup table that maps each index to a row of `weight`. Its gradient is always dense."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self._create((num_embeddings, embedding_dim), padding_idx, _weight, device, dtype, _freeze)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        return cls(
            **cls._sizes_and_weight(embeddings),
            _freeze=freeze,
            padding_idx=padding_idx,
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            sparse=sparse,
        )

    def forward(self, input: Tensor) -> Tensor:
        settings = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return F.embedding(input, self.weight, self.padding_idx, *settings)

    def extra_repr(self) -> str:
        settings = non_defaults(self, padding_idx=None, max_norm=None, norm_type=2)
        flags = non_defaults(self, scale_grad_by_freq=False, sparse=False)
        return f"{self.num_embeddings}, {self.embedding_dim}{settings}{flags}"


class EmbeddingBag(_Table):
    """The sum, mean or maximum of each bag's embeddings. Its gradient is always dense."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.mode, self.include_last_offset = mode, include_last_offset
        self._create((num_embeddings, embedding_dim), padding_idx, _weight, device, dtype)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        made = cls(
            **cls._sizes_and_weight(embeddings),
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            mode=mode,
            sparse=sparse,
            include_last_offset=include_last_offset,
            padding_idx=padding_idx,
        )
        made.weight.requires_grad_(not freeze)
        return made

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        settings = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        rest = per_sample_weights, self.include_last_offset, self.padding_idx
        return F.embedding_bag(input, self.weight, offsets, *settings, *rest)

    def extra_repr(self) -> str:
        text = non_defaults(self, max_norm=None, norm_type=2, scale_grad_by_freq=False)
        text += f", mode={self.mode!r}{non_defaults(self, padding_idx=None)}"
        return f"{self.num_embeddings}, {self.embedding_dim}{text}"
