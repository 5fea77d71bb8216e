"""Linear maps, embeddings, dropout and attention."""

from __future__ import annotations

import math

from flowjit.core.composite import (
    Ints,
    composite,
    require_float,
    require_rank,
    require_same_dtype,
)
from flowjit.core.errors import InvalidError
from flowjit.core.grad_mode import no_grad
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import jointly
from flowjit.ir.dtypes import BOOL, F32, HALVES, I64
from flowjit.ops.index.gather import check_positions, read_at, write_at
from flowjit.ops.linalg.matmul import biased_product
from flowjit.ops.reduce.norm import vector_norm


@composite("functional out")
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    require_rank("weight", weight, 1, 2)
    if not input.ndim or input._layout.shape[-1] != weight._layout.shape[-1]:
        raise InvalidError(
            f"input of shape {list(input.shape)} does not suit weight of shape {list(weight.shape)}"
        )
    if bias is None:
        return input @ weight.t()
    require_same_dtype(input=input, weight=weight, bias=bias)
    result = biased_product(input, turned := weight.t(), bias)
    return input @ turned + bias if result is None else result


@composite("functional")
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` names. That at `padding_idx` gets no gradient."""
    if sparse:
        raise NotImplementedError("sparse=True: sparse tensors are out of scope")
    check_positions(input, "input")
    require_rank("weight", weight, 2, 2)
    if padding_idx is not None and not -len(weight) <= padding_idx < len(weight):
        raise InvalidError(f"padding_idx {padding_idx} is not one of {len(weight)} rows")
    index = input.reshape(-1)
    if max_norm is not None:
        with no_grad():
            rows = read_at(weight, index, 0)
            norms = vector_norm(rows, norm_type, 1, True)
            write_at(
                weight, index, rows * (max_norm / (norms + 1e-7)).where(norms > max_norm, 1), 0
            )
    rows = read_at(weight, index, 0)
    if rows.requires_grad and (scale_grad_by_freq or padding_idx is not None):
        counts = index.bincount()[index, None] if scale_grad_by_freq else 1
        padding = (index == (-1 if padding_idx is None else padding_idx % len(weight)))[:, None]
        found = rows
        (rows,) = jointly(
            "embedding",
            lambda: [found.detach()],
            [found],
            lambda grads: [(grads[0] / counts).masked_fill(padding, 0)],
            keeps=False,
        )
    return rows.view(*input.shape, weight.shape[1])


@composite("functional")
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last dimension, which is 1 at each element's class and otherwise 0."""
    if tensor.dtype is not I64:
        raise RuntimeError(f"tensor must be int64, not {tensor.dtype.name}")
    if num_classes == -1:
        num_classes = int(tensor.amax()) + 1
    result = tensor.new_zeros((*tensor.shape, num_classes))
    return write_at(result, tensor[..., None], 1, tensor.ndim)


@composite("functional out")
def normalize(input: Tensor, p: float = 2.0, dim: Ints | None = 1, eps: float = 1e-12) -> Tensor:
    """`input` over its `p`-norm along `dim`, or over `eps` if that is greater."""
    return input / vector_norm(input, p, dim, True).clamp(min=eps)


def _dropped(input: Tensor, shape: Ints, p: float, training: bool, inplace: bool) -> Tensor:
    if not 0 <= p <= 1:
        raise InvalidError(f"p must be from 0 to 1, not {p}")
    if not (training and p):
        return input
    require_float("input", input)
    kept = input.new_empty(shape, dtype=F32).uniform_() >= p
    factors = kept.to(input.dtype) * (1 / (1 - p) if p < 1 else 0)
    return input.mul_(factors) if inplace else input * factors


@composite("functional")
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zeroes each element with probability `p`, and scales the others to keep the mean."""
    return _dropped(input, input.shape, p, training, inplace)


@composite("functional")
def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels, of signals with or without a batch."""
    require_rank("input", input, 2, 3)
    return _dropped(input, (*input.shape[:-1], 1), p, training, inplace)


@composite("functional")
def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels, which are the second dimension."""
    require_rank("input", input, 2)
    return _dropped(input, (*input.shape[:2], *[1] * (input.ndim - 2)), p, training, inplace)


def attention_weights(query: Tensor, key: Tensor, masks: list[Tensor], scale: float) -> Tensor:
    """A bool mask holds where a query may look. One that may look nowhere has weights of zero."""
    scores = (query * scale) @ key.mT
    for mask in masks:
        scores = scores.where(mask, -math.inf) if mask.dtype is BOOL else scores + mask
    if not masks or not scores.numel():
        return scores.softmax(-1)
    blind = scores.detach().amax(-1, keepdim=True) == -math.inf
    # In place, a fill passes over the rows that it leaves alone. But backward needs the softmax.
    weights = scores.masked_fill_(blind, 0).softmax(-1)
    return (weights.masked_fill if weights.requires_grad else weights.masked_fill_)(blind, 0)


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
    """`softmax(query @ key.mT * scale) @ value`. A bool mask holds where a query may look."""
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
