"""`MultiheadAttention`: attention with several heads, and its input and output projections."""

from __future__ import annotations

from flowjit.core.device import DeviceLike
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import DType
from flowjit.nn import init
from flowjit.nn.modules.linear import Linear
from flowjit.nn.modules.module import Module
from flowjit.nn.modules.utils import empty_parameter
from flowjit.ops.nn.multi_head import multi_head_attention

__all__ = ["MultiheadAttention"]

_SEPARATE = "q_proj_weight", "k_proj_weight", "v_proj_weight"


class MultiheadAttention(Module):
    """Inputs are (length, batch, features), or with `batch_first` (batch, length, features)."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise InvalidError(
                f"MultiheadAttention: num_heads={num_heads} must divide embed_dim={embed_dim}"
            )
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if x is None else x for x in (kdim, vdim))
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        widths = embed_dim, self.kdim, self.vdim
        joint = len(set(widths)) == 1
        parameters = {
            "in_proj_weight": ((3 * embed_dim, embed_dim), joint),
            **{
                name: ((embed_dim, n), not joint) for name, n in zip(_SEPARATE, widths, strict=True)
            },
            "in_proj_bias": (3 * embed_dim, bias),
            **dict.fromkeys(("bias_k", "bias_v"), ((1, 1, embed_dim), add_bias_kv)),
        }
        for name, (shape, wanted) in parameters.items():
            self.register_parameter(name, empty_parameter(shape, device, dtype, wanted))
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        """It goes by name, so as to leave alone the parameters that a subclass has added."""
        for name in ("in_proj_weight", *_SEPARATE):
            if (tensor := getattr(self, name)) is not None:
                init.xavier_uniform_(tensor)
        for tensor in (self.in_proj_bias, self.out_proj.bias):
            if tensor is not None:
                init.zeros_(tensor)
        for tensor in (self.bias_k, self.bias_v):
            if tensor is not None:
                init.xavier_normal_(tensor)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Returns the output and the weights. `is_causal` is only a hint about `attn_mask`."""
        joint = self.in_proj_weight
        joined, weights = multi_head_attention(
            (query, key, value),
            [getattr(self, name) for name in _SEPARATE] if joint is None else joint.chunk(3),
            self.in_proj_bias,
            heads=self.num_heads,
            kv_biases=(self.bias_k, self.bias_v),
            add_zero_attn=self.add_zero_attn,
            dropout_p=float(self.dropout) if self.training else 0.0,
            batch_first=self.batch_first,
            key_padding_mask=key_padding_mask,
            attn_mask=attn_mask,
            is_causal=is_causal,
            need_weights=need_weights,
            average_weights=average_attn_weights,
        )
        return self.out_proj(joined), weights
