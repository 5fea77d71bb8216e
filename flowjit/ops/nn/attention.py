"""Scaled dot-product attention."""

from __future__ import annotations

import math

from flowjit.core.composite import composite, require_float, require_rank, require_same_dtype
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import BOOL, F32, HALVES
from flowjit.ops.nn.dropout import dropout


def attention_weights(query: Tensor, key: Tensor, masks: list[Tensor], scale: float) -> Tensor:
    """The softmax of the scores. True in a mask means attend. A fully masked row gives zeros."""
    scores = (query * scale) @ key.mT
    for mask in masks:
        scores = scores.where(mask, -math.inf) if mask.dtype is BOOL else scores + mask
    if not masks or not scores.numel():
        return scores.softmax(-1)
    fully_masked = scores.detach().amax(-1, keepdim=True) == -math.inf
    # An in-place fill skips unmasked rows, so it is faster. But backward needs the softmax intact.
    weights = scores.masked_fill_(fully_masked, 0).softmax(-1)
    return (weights.masked_fill if weights.requires_grad else weights.masked_fill_)(fully_masked, 0)


@composite("functional")
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale) @ value`. In a bool mask, True means attend."""
    require_float("query", query)
    require_same_dtype(query=query, key=key, value=value)
    for name, x in (("query", query), ("key", key), ("value", value)):
        require_rank(name, x, 2 + enable_gqa)
    if attn_mask is not None and attn_mask.dtype not in (BOOL, F32, query.dtype):
        raise RuntimeError(f"attn_mask is {attn_mask.dtype.name}, but query is {query.dtype.name}")
    dtype, masks = query.dtype, [] if attn_mask is None else [attn_mask]
    if dtype in HALVES:
        query, key, value = query.float(), key.float(), value.float()
    if enable_gqa:
        if any(not x.shape[-3] or query.shape[-3] % x.shape[-3] for x in (key, value)):
            raise InvalidError(f"the heads of key and value must divide {query.shape[-3]}")
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    if is_causal:
        masks.append(query.new_ones(query.shape[-2], key.shape[-2], dtype=BOOL).tril())
    scale = (query.shape[-1] or 1) ** -0.5 if scale is None else scale
    return (dropout(attention_weights(query, key, masks, scale), dropout_p) @ value).to(dtype)
