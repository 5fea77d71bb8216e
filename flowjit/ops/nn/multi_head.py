"""Multi-head attention, with its input projections, masks and added keys."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from flowjit.core import function_modes
from flowjit.core.composite import composite, require_shape, upcast_half
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ir.affine import same_shape
from flowjit.ir.dtypes import BOOL
from flowjit.ops.nn.attention import attend, attention_weights
from flowjit.ops.nn.dropout import dropout
from flowjit.ops.nn.linear import linear
from flowjit.ops.shape.cat_split import cat
from flowjit.ops.shape.repeat_pad import pad


def _mask(name: str, mask: Tensor, shapes: list[tuple[int, ...]], added: int) -> Tensor:
    """Checks a mask, pads it for the `added` keys, and inverts bools to mean "may attend"."""
    fits = any(same_shape(mask.shape, shape) for shape in shapes)
    if not fits or not (mask.dtype is BOOL or mask.is_floating_point()):
        raise InvalidError(
            f"MultiheadAttention: {name} must be bools or floats of shape "
            f"{' or '.join(str(list(x)) for x in shapes)}, not {mask.dtype.name} {list(mask.shape)}"
        )
    mask = pad(mask, (0, added)) if added else mask
    return ~mask if mask.dtype is BOOL else mask


def multi_head_attention(
    given: Sequence[Tensor],
    weights: Sequence[Tensor],
    bias: Tensor | None,
    *,
    heads: int,
    kv_biases: Sequence[Tensor | None],
    add_zero_attn: bool,
    dropout_p: float,
    batch_first: bool,
    key_padding_mask: Tensor | None,
    attn_mask: Tensor | None,
    is_causal: bool,
    need_weights: bool,
    average_weights: bool,
    static: Sequence[Tensor | None] = (None, None),
) -> tuple[Tensor, Tensor | None]:
    """The joined heads, before the output projection, and the attention weights if needed.

    `given` is the query, key and value, and `weights` their projections.
    """
    batched = given[0].ndim == 3
    if is_causal and attn_mask is None:
        raise RuntimeError("MultiheadAttention: is_causal=True needs the causal attn_mask")
    seq_first = batched and not batch_first
    query, key, value = (
        x.transpose(0, 1) if seq_first else x if batched else x[None] for x in given
    )
    if {query.ndim, key.ndim, value.ndim} != {3} or (
        key.shape[:2] != value.shape[:2] or query.shape[0] != key.shape[0]
    ):
        shapes = [list(x.shape) for x in given]
        raise InvalidError(f"MultiheadAttention: query, key and value of shapes {shapes} differ")
    (batch, length, _), keys = query.shape, (key if static[0] is None else static[0]).shape[1]
    biases = [None] * 3 if bias is None else bias.chunk(3)
    found = list(map(linear, (query, key, value), weights, biases))
    for k, (kv_bias, fixed) in enumerate(zip(kv_biases, static, strict=True), 1):
        if fixed is not None:
            found[k] = fixed.unflatten(0, (batch, heads)).transpose(1, 2).flatten(2)
        if kv_bias is not None:
            found[k] = cat([found[k], kv_bias.expand(batch, 1, -1)], 1)
        if add_zero_attn:
            found[k] = pad(found[k], (0, 0, 0, 1))
    size = weights[0].shape[0] // heads
    query, key, value = (x.unflatten(2, (heads, size)).transpose(1, 2) for x in found)
    masks, added, shares = [], key.shape[2] - keys, None
    if attn_mask is not None:
        mask = _mask("attn_mask", attn_mask, [(length, keys), (batch * heads, length, keys)], added)
        masks.append(mask.unflatten(0, (batch, heads)) if mask.ndim == 3 else mask)
    if key_padding_mask is not None:
        mask = _mask("key_padding_mask", key_padding_mask, [(batch,) * batched + (keys,)], added)
        masks.append(mask[..., None, None, :])
    if need_weights:
        shares = attention_weights(upcast_half(query) * size**-0.5, upcast_half(key), masks, 1.0)
        shares = dropout(shares.to(value.dtype), dropout_p)
        mixed = shares @ value
        shares = shares if batched else shares[0]
        shares = shares.mean(-3) if average_weights else shares
    else:
        mixed = attend(query, key, value, masks, dropout_p, False, size**-0.5)
    joined = (mixed.permute(2, 0, 1, 3) if seq_first else mixed.transpose(1, 2)).flatten(2)
    return joined if batched else joined[0], shares


# The layer calls it too, and autocast must not cast the float32 scores inside it.
function_modes.register("multi_head_attention_forward", multi_head_attention)


@composite("functional")
def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> Any:
    """`nn.MultiheadAttention` as a function, of inputs that are (length, batch, features)."""
    require_shape("query", query, (*query.shape[:-1], embed_dim_to_check))
    if num_heads < 1 or embed_dim_to_check % num_heads:
        raise InvalidError(f"num_heads={num_heads} must divide {embed_dim_to_check} features")
    weights: Any = q_proj_weight, k_proj_weight, v_proj_weight
    if not use_separate_proj_weight:
        weights = [None] if in_proj_weight is None else in_proj_weight.chunk(3)
    if any(x is None for x in weights):
        raise InvalidError(f"a weight is None, with {use_separate_proj_weight=}")
    joined, shares = multi_head_attention(
        (query, key, value),
        weights,
        in_proj_bias,
        heads=num_heads,
        kv_biases=(bias_k, bias_v),
        add_zero_attn=add_zero_attn,
        dropout_p=dropout_p if training else 0.0,
        batch_first=False,
        key_padding_mask=key_padding_mask,
        attn_mask=attn_mask,
        is_causal=is_causal,
        need_weights=need_weights,
        average_weights=average_attn_weights,
        static=(static_k, static_v),
    )
    return linear(joined, out_proj_weight, out_proj_bias), shares
