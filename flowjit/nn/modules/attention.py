"""`MultiheadAttention`: attention with several heads, and its input and output projections."""

from __future__ import annotations

from flowjit.core.device import DeviceLike
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ir.affine import same_shape
from flowjit.ir.dtypes import BOOL, DType
from flowjit.nn import functional as F
from flowjit.nn import init
from flowjit.nn.modules.linear import Linear
from flowjit.nn.modules.module import Module
from flowjit.nn.modules.utils import empty_parameter
from flowjit.ops.nn.attention import attend, attention_weights
from flowjit.ops.shape.cat_split import cat

__all__ = ["MultiheadAttention"]

_SEPARATE = "q_proj_weight", "k_proj_weight", "v_proj_weight"


def _mask(name: str, mask: Tensor, shapes: list[tuple[int, ...]], added: int) -> Tensor:
    """Checks a mask, pads it for the `added` keys, and inverts bools to mean "may attend"."""
    fits = any(same_shape(mask.shape, shape) for shape in shapes)
    if not fits or not (mask.dtype is BOOL or mask.is_floating_point()):
        raise InvalidError(
            f"MultiheadAttention: {name} must be bools or floats of shape "
            f"{' or '.join(str(list(x)) for x in shapes)}, not {mask.dtype.name} {list(mask.shape)}"
        )
    mask = F.pad(mask, (0, added)) if added else mask
    return ~mask if mask.dtype is BOOL else mask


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
        for name, tensor in self.named_parameters():
            if name.endswith("proj_weight"):
                init.xavier_uniform_(tensor)
            elif name.startswith("bias"):
                init.xavier_normal_(tensor)
            elif name.endswith("bias"):
                init.zeros_(tensor)

    def _heads(self, *inputs: Tensor) -> list[Tensor]:
        """The projected queries, keys and values, as (batch, head, length, features)."""
        joint, bias = self.in_proj_weight, self.in_proj_bias
        weights = [getattr(self, name) for name in _SEPARATE] if joint is None else joint.chunk(3)
        found = list(map(F.linear, inputs, weights, [None] * 3 if bias is None else bias.chunk(3)))
        for k, kv_bias in ((1, self.bias_k), (2, self.bias_v)):
            if kv_bias is not None:
                found[k] = cat([found[k], kv_bias.expand(found[k].shape[0], 1, -1)], 1)
            if self.add_zero_attn:
                found[k] = F.pad(found[k], (0, 0, 0, 1))
        return [x.unflatten(2, (self.num_heads, self.head_dim)).transpose(1, 2) for x in found]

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
        given, batched = (query, key, value), query.ndim == 3
        if is_causal and attn_mask is None:
            raise RuntimeError("MultiheadAttention: is_causal=True needs the causal attn_mask")
        seq_first = batched and not self.batch_first
        query, key, value = (
            x.transpose(0, 1) if seq_first else x if batched else x[None] for x in given
        )
        if {query.ndim, key.ndim, value.ndim} != {3} or (
            key.shape[:2] != value.shape[:2] or query.shape[0] != key.shape[0]
        ):
            shapes = [list(x.shape) for x in given]
            raise InvalidError(
                f"MultiheadAttention: query, key and value of shapes {shapes} differ"
            )
        (batch, length, _), keys = query.shape, key.shape[1]
        query, key, value = self._heads(query, key, value)
        masks, added = [], key.shape[2] - keys
        if attn_mask is not None:
            allowed = [(length, keys), (batch * self.num_heads, length, keys)]
            mask = _mask("attn_mask", attn_mask, allowed, added)
            masks.append(mask.unflatten(0, (batch, self.num_heads)) if mask.ndim == 3 else mask)
        if key_padding_mask is not None:
            mask = _mask(
                "key_padding_mask", key_padding_mask, [(batch,) * batched + (keys,)], added
            )
            masks.append(mask[..., None, None, :])
        scale, p = self.head_dim**-0.5, float(self.dropout) if self.training else 0.0
        if need_weights:
            weights = F.dropout(attention_weights(query, key, masks, scale).to(value.dtype), p)
            mixed = weights @ value
        else:
            mixed = attend(query, key, value, masks, p, False, scale)
        result = self.out_proj(
            (mixed.permute(2, 0, 1, 3) if seq_first else mixed.transpose(1, 2)).flatten(2)
        )
        if not need_weights:
            return result if batched else result[0], None
        if not batched:
            result, weights = result[0], weights[0]
        return result, weights.mean(-3) if average_attn_weights else weights
