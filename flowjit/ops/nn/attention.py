"""Scaled dot-product attention."""

from __future__ import annotations

from functools import partial, reduce
from math import inf, prod
from typing import Any

from flowjit.core import promotion
from flowjit.core.composite import (
    composite,
    require_float,
    require_rank,
    require_same_dtype,
    upcast_half,
)
from flowjit.core.errors import InvalidError
from flowjit.core.generator import draw
from flowjit.core.grad_mode import mode
from flowjit.core.op import FILL, Op
from flowjit.core.registry import Samples
from flowjit.core.replay import replayed
from flowjit.core.tensor import Operand, Tensor, new_tensor, view_of
from flowjit.core.vjp import NOT_IMPLEMENTED, Vjp
from flowjit.ir import build
from flowjit.ir.attention import MIN_ROWS
from flowjit.ir.dtypes import BOOL, F32, FLOATS, HALVES, compute_type
from flowjit.ops.nn import attention_kernels as kernels
from flowjit.ops.nn.attention_kernels import NAME, Options
from flowjit.ops.nn.dropout import dropout
from flowjit.ops.reduce.softmax import softmax_backward
from flowjit.runtime.array import layout as make_layout

_weights = Op(
    NAME,
    kernels.define_weights,
    vjp=Vjp(
        "scores scale mask",
        scores=lambda grad, result, scale: softmax_backward(grad, result, -1, scale),
        mask=lambda grad, result: softmax_backward(grad, result, -1),
    ),
)


def _both(first: Tensor, second: Tensor) -> Tensor:
    promotion.common_shape(NAME, first.shape, second.shape)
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
    line = new_tensor(make_layout(BOOL, (queries + keys + 1,), None, query._layout.device), NAME)
    FILL.run((), line, False)
    FILL.run((), view_of(line, (queries + 1,), (1,)), True)
    return view_of(line, (queries, keys), (-1, 1), queries)


def _gradients(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Any,
    scale: float,
    seed: int,
    first: int,
    p: float,
    gain: float,
    options: Options,
    mixed: Tensor,
    shift: Tensor,
    factor: Tensor,
) -> list[Tensor | None]:
    drawn, others = (seed, first, p, gain), [None] * 6
    if not mode.enabled:
        rows = shift, factor, kernels.mean_gradient.run((), grad, mixed)
        operands = grad, *rows, query, key, value, mask, scale, *drawn
        return [*kernels.backward.run_all((options,), *operands), *others]
    # These ops can be differentiated again. They store all the weights.
    grad, query, key, value = map(upcast_half, (grad, query, key, value))
    masks = [mask] if isinstance(mask, Tensor) else []
    masks += [_causal_mask(query, key.shape[-2])] if options.is_causal else []
    given = grad @ value.mT
    weights = dropped = attention_weights(query, key, masks, scale).expand(given.shape)
    if options.drops:
        factors = kernels.dropout_factors.run((), given.detach(), *drawn)
        given, dropped = given * factors, weights * factors
    scores = softmax_backward(given, weights, -1, scale)
    return [scores @ key, scores.mT @ query, dropped.mT @ grad, *others]


for_inference = Op(NAME, kernels.define_inference, vjp=NOT_IMPLEMENTED)
for_training = Op(
    NAME,
    kernels.define_training,
    vjp=Vjp(
        "query key value mask scale seed first p gain options", _gradients, aux="mixed shift factor"
    ),
)


def _as_operand(masks: list[Tensor]) -> Operand:
    """The kernel casts the mask. A copy of an expanded one would be as large as the weights."""
    return masks[0].detach() if masks else 0


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    masks: list[Tensor],
    dropout_p: float,
    is_causal: bool,
    scale: float,
) -> Tensor:
    """Needs operands of one dtype, with at least two dimensions."""
    (*_, queries, depth), (*_, keys, features) = query._layout.shape, value._layout.shape
    if is_causal and masks:
        masks, is_causal = [*masks, _causal_mask(query, keys)], False
    masks = [reduce(_both, masks)] if masks else []
    shapes = [x._layout.shape for x in (query, key, value, *masks)]
    batch = build.broadcast_shapes(*(x[:-2] for x in shapes))
    fits = shapes[1][-2:] == (keys, depth) and batch is not None and 0 <= dropout_p <= 1
    for mask in masks:
        # A mask's gradient is as large as the weights.
        fits &= not (mask.requires_grad and mode.enabled)
        fits &= build.broadcast_shapes(mask.shape[-2:], (queries, keys)) == (queries, keys)
    if trains := mode.enabled and any(x.requires_grad for x in (query, key, value)):
        fits &= queries >= MIN_ROWS  # Fewer weights are cheaper to save than to compute again.
    if not fits or 0 in (*(batch or ()), queries, keys, depth, features):
        masks += [_causal_mask(query, keys)] if is_causal else []
        weights = dropout(attention_weights(query, key, masks, scale), dropout_p)
        return (weights @ upcast_half(value)).to(value.dtype)
    numbers = draw(None, prod(batch or ()) * queries * keys) if dropout_p else (0, 0)
    gain = 1 / (1 - dropout_p) if dropout_p < 1 else 0.0
    operands = query, key, value, _as_operand(masks), scale, *numbers, dropout_p, gain
    options = (Options(is_causal, dropout_p > 0),)
    return (
        for_training.run_all(options, *operands)[0]
        if trains
        else for_inference.run(options, *operands)
    )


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
    masks = [] if attn_mask is None else [attn_mask]
    scale = (shape[-1] or 1) ** -0.5 if scale is None else scale
    run = partial(attend, dropout_p=dropout_p, is_causal=is_causal, scale=scale)
    if not enable_gqa:
        return run(query, key, value, masks)
    heads, groups = shape[-3], key.shape[-3]
    if any(not x.shape[-3] or heads % x.shape[-3] for x in (key, value)):
        raise InvalidError(f"the heads of key and value must divide {heads}")
    if groups != value.shape[-3] or any(x.shape[-3:-2] not in ((), (1,), (heads,)) for x in masks):
        key, value = (x.repeat_interleave(heads // x.shape[-3], -3) for x in (key, value))
        return run(query, key, value, masks)

    def grouped(x: Tensor) -> Tensor:
        """The heads that share keys get a dimension, along which those are broadcast."""
        if x.ndim < 3 or x.shape[-3] != heads:
            return x if x.ndim < 3 else x.unsqueeze(-3)
        return x.unflatten(-3, (groups, heads // groups))

    key, value = key.unsqueeze(-3), value.unsqueeze(-3)
    return run(grouped(query), key, value, [*map(grouped, masks)]).flatten(-4, -3)


_without_dropout = replayed(_attention)


def _examples(f: Any, t: Samples) -> list[Tensor]:
    wide = compute_type(t.dtype)
    scores, results = t(5, 37, dtype=wide).detach(), [f(t(5, 3) / 4, t(9, 3), t(9, 4), t(5, 9))]
    softmax_backward(scores, scores, -1)
    kernels.dropout_factors.run((), scores, 1, 0, 0.5, 2.0)
    _causal_mask(scores, 9)
    added = [t(13, 9, dtype=BOOL).to(x) for x in dict.fromkeys([t.dtype, F32])]
    for mask in (None, t(13, 9, dtype=BOOL), *added, "causal"):
        given, is_causal = (t(2, 13, 3) / 4, t(2, 9, 3), t(2, 9, 4)), isinstance(mask, str)
        masks = [mask] if isinstance(mask, Tensor) else []
        results.append(f(*given, *masks, is_causal=is_causal))
        query, key, value = (x.detach() for x in given)
        attention_weights(query, key, masks, 0.5)
        operands = query, key, value, _as_operand(masks), 0.5, 1, 0, 0.5, 2.0
        for options in (Options(is_causal, False), Options(is_causal, True)):
            grad = for_inference.run((options,), *operands)
            _, mixed, *rows = for_training.run_all((options,), *operands)
            mean = kernels.mean_gradient.run((), grad, mixed)
            kernels.backward.run_all((options,), grad, *rows, mean, *operands)
    return results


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
