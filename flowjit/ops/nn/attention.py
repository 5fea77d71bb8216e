"""Scaled dot-product attention."""

from __future__ import annotations

from functools import reduce
from math import inf
from typing import Any

from flowjit.core import promotion
from flowjit.core.composite import composite, require_float, require_rank, require_same_dtype
from flowjit.core.errors import InvalidError
from flowjit.core.modes import varies
from flowjit.core.op import FILL, Op
from flowjit.core.registry import Samples
from flowjit.core.replay import replayed
from flowjit.core.tensor import Tensor, new_tensor, view_of
from flowjit.core.vjp import Vjp
from flowjit.ir import build, combiners
from flowjit.ir.dtypes import BOOL, F32, FLOATS, HALVES, compute_type
from flowjit.ir.formulas.basic import exp
from flowjit.ir.graph import Value
from flowjit.ir.scalar import Expr, eq, select
from flowjit.ops.nn.dropout import dropout
from flowjit.ops.reduce.common import broadcast_back, sum_over
from flowjit.ops.reduce.softmax import softmax_backward
from flowjit.ops.shape.cat_split import cat
from flowjit.runtime.array import layout as make_layout

_NAME = "scaled_dot_product_attention"
# Causal attention takes this many queries at a time, so as to skip the keys that none of them sees.
_QUERY_BLOCK = 128


def _masked(score: Expr, mask: Expr) -> Expr:
    return select(mask, score, -inf) if mask.dtype is BOOL else score + mask


def _define_weights(scores: Value, scale: Value, *masks: Value) -> Value:
    x = build.map_(Expr.__mul__, scores, promotion.convert(scale, scores.dtype))
    for mask in masks:
        promotion.common_shape(_NAME, x.shape, mask.shape)
        x = build.map_(_masked, x, mask if mask.dtype is BOOL else promotion.convert(mask, x.dtype))
    dims = [len(x.shape) - 1]
    greatest = build.reduce(combiners.min_max(x.dtype, "max"), dims, x)
    shift = build.map_(lambda m: select(eq(m, -inf), 0.0, m), greatest)
    weights = build.map_(lambda a, m: exp(a - m), x, broadcast_back(shift, x.shape, dims))
    factor = build.map_(lambda s: select(eq(s, 0.0), 0.0, 1.0 / s), sum_over(weights, dims))
    return build.map_(Expr.__mul__, weights, broadcast_back(factor, x.shape, dims))


_weights = Op(
    _NAME,
    _define_weights,
    vjp=Vjp(
        "scores scale mask",
        scores=lambda grad, result, scale: softmax_backward(grad, result, -1, scale),
        mask=lambda grad, result: softmax_backward(grad, result, -1),
    ),
)


def _both(first: Tensor, second: Tensor) -> Tensor:
    promotion.common_shape(_NAME, first.shape, second.shape)
    if second.dtype is BOOL:
        return first & second if first.dtype is BOOL else first.where(second, -inf)
    return second.where(first, -inf) if first.dtype is BOOL else first + second


def attention_weights(query: Tensor, key: Tensor, masks: list[Tensor], scale: float) -> Tensor:
    """The softmax of the scores. True in a mask means attend. A fully masked row gives zeros."""
    if query._layout.dtype in HALVES:
        query, key = query.float(), key.float()
    mask = [reduce(_both, masks)] if masks else []
    return _weights.run((), query @ key.transpose(-2, -1), scale, *mask)


def _causal_mask(query: Tensor, keys: int) -> Tensor:
    """The lower triangle, as a view in which each row starts one element before the last."""
    queries = query._layout.shape[-2]
    line = new_tensor(make_layout(BOOL, (queries + keys + 1,), None, query._layout.device), _NAME)
    FILL.run((), line, False)
    FILL.run((), view_of(line, (queries + 1,), (1,)), True)
    return view_of(line, (queries, keys), (-1, 1), queries)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    dtype, shape = query._layout.dtype, query._layout.shape
    require_float("query", query)
    if not dtype is key._layout.dtype is value._layout.dtype:
        require_same_dtype(query=query, key=key, value=value)
    for name, x in (("query", query), ("key", key), ("value", value)):
        require_rank(name, x, 2 + enable_gqa)
    if attn_mask is not None and attn_mask.dtype not in (BOOL, F32, dtype):
        raise RuntimeError(f"attn_mask is {attn_mask.dtype.name}, but query is {dtype.name}")
    if dtype in HALVES:
        query, key, value = query.float(), key.float(), value.float()
    if enable_gqa:
        if any(not x.shape[-3] or shape[-3] % x.shape[-3] for x in (key, value)):
            raise InvalidError(f"the heads of key and value must divide {shape[-3]}")
        if attn_mask is None and not is_causal and (groups := key.shape[-3]) == value.shape[-3]:
            # The heads of a group become more queries of one head, so nothing is copied.
            query = query.reshape(*shape[:-3], groups, shape[-3] // groups * shape[-2], shape[-1])
            result = _attention(query, key, value, None, dropout_p, False, scale, False)
            return result.view(*result.shape[:-3], *shape[-3:-1], value.shape[-1]).to(dtype)
        key, value = (x.repeat_interleave(shape[-3] // x.shape[-3], -3) for x in (key, value))
    factor = (shape[-1] or 1) ** -0.5 if scale is None else scale

    def attend(query: Tensor, key: Tensor, value: Tensor, masks: list[Tensor]) -> Tensor:
        weights = attention_weights(query, key, masks, factor)
        return (dropout(weights, dropout_p) if dropout_p else weights) @ value

    keys, masks = key._layout.shape[-2], [] if attn_mask is None else [attn_mask]
    if is_causal:
        masks.append(_causal_mask(query, keys))
    # Each number of blocks is a case of an exported program. Dropout draws block by block, though.
    may_split = is_causal and attn_mask is None and (dropout_p or not varies(shape[-2], keys))
    if may_split and shape[-2] > 2 * _QUERY_BLOCK and keys == value.shape[-2] and query.is_cpu:
        blocks, size = [], _QUERY_BLOCK * -(-shape[-2] // (8 * _QUERY_BLOCK))
        for k, block in enumerate(query.split(size, -2)):
            seen = min((k + 1) * size, keys)
            mask = masks[0][k * size : (k + 1) * size, :seen]
            blocks.append(attend(block, key.narrow(-2, 0, seen), value.narrow(-2, 0, seen), [mask]))
        result = cat(blocks, -2)
    else:
        result = attend(query, key, value, masks)
    return result.to(dtype) if dtype in HALVES else result


_without_dropout = replayed(_attention)


def _examples(f: Any, t: Samples) -> list[Tensor]:
    wide = compute_type(t.dtype)
    softmax_backward(t(5, 37, dtype=wide).detach(), t(5, 37, dtype=wide).detach(), -1)
    _causal_mask(t(5, 3), 9)
    masks = None, t(5, 9, dtype=BOOL), t(5, 9)
    return [f(t(2, 5, 3) / 4, t(2, 9, 3), t(2, 9, 4), mask) for mask in masks]


@composite("functional", FLOATS, _examples)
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
    run = _attention if dropout_p else _without_dropout
    return run(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
