"""Embedding lookups and one-hot encoding."""

from __future__ import annotations

from flowjit.core import arguments
from flowjit.core.composite import (
    composite,
    require_choice,
    require_float,
    require_rank,
    require_same_dtype,
    require_shape,
    upcast_half,
)
from flowjit.core.custom_vjp import custom_vjp
from flowjit.core.errors import InvalidError
from flowjit.core.grad_mode import no_grad
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp
from flowjit.ir.dtypes import I64
from flowjit.ops.creation import arange
from flowjit.ops.index.gather import check_index_dtype, gather_along, scatter_along
from flowjit.ops.reduce.norm import vector_norm
from flowjit.ops.shape.repeat_pad import constant_pad_nd
from flowjit.ops.value_checks import holds


@custom_vjp(
    "embedding",
    Vjp(
        "rows counts padding",
        rows=lambda grad, counts, padding: (grad / counts).masked_fill(padding, 0),
    ),
)
def _with_scaled_gradient(rows: Tensor, counts: Tensor | int, padding: Tensor) -> Tensor:
    """The same rows. Their gradient is divided by `counts`, and is zero at `padding`."""
    return rows.detach()


@composite("functional replayed")
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Looks up the rows of `weight` indexed by `input`. Row `padding_idx` gets no gradient.

    The gradient is dense, whatever `sparse` is.
    """
    check_index_dtype(input, "input")
    require_rank("weight", weight, 2, 2)
    if padding_idx is not None and not -weight.shape[0] <= padding_idx < weight.shape[0]:
        raise InvalidError(f"padding_idx {padding_idx} is not one of {weight.shape[0]} rows")
    index = input if input.ndim == 1 else input.reshape(-1)
    if max_norm is not None:
        with no_grad():
            rows = gather_along(weight, index, 0)
            norms = vector_norm(rows, norm_type, 1, True)
            factors = (max_norm / (norms + 1e-7)).where(norms > max_norm, 1)
            scatter_along(weight, index, rows * factors, 0)
    rows = gather_along(weight, index, 0)
    if rows.requires_grad and (scale_grad_by_freq or padding_idx is not None):
        counts = index.bincount()[index, None] if scale_grad_by_freq else 1
        padding = (index == (-1 if padding_idx is None else padding_idx % weight.shape[0]))[:, None]
        rows = _with_scaled_gradient(rows, counts, padding)
    return rows if index is input else rows.view(*input._layout.shape, weight._layout.shape[1])


@composite("functional")
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """The one-hot encoding of class indices, along a new last dimension."""
    if tensor.dtype is not I64:
        raise RuntimeError(f"tensor must be int64, not {tensor.dtype.name}")
    if num_classes == -1:
        num_classes = int(tensor.amax()) + 1
    result = tensor.new_zeros((*tensor.shape, num_classes))
    return scatter_along(result, tensor[..., None], 1, tensor.ndim)


def _bags(input: Tensor, offsets: Tensor | None, include_last: bool) -> tuple[Tensor, int]:
    """The bag of each index, and the number of bags. Indices after the last bag get that number."""
    if input.ndim == 2:
        if offsets is not None:
            raise InvalidError("offsets must be None, since each row of a 2-d input is a bag")
        rows = arange(input.shape[0], device=input.device)
        return rows[:, None].expand(input.shape).reshape(-1), input.shape[0]
    if offsets is None or offsets.ndim != 1 or offsets.shape[0] < include_last:
        raise InvalidError(f"a 1-d input needs 1-d offsets, not {arguments.describe(offsets)}")
    check_index_dtype(offsets, "offsets")
    length, starts = input.shape[0], offsets.long()
    ends = constant_pad_nd(starts, (0, 1), length)[1:]
    text = f"offsets must rise from 0 to at most {length}"
    if not holds((starts <= ends) & (starts[:1] == 0), text):
        raise InvalidError(f"{text}, not {offsets.tolist()}")
    marks = starts.new_zeros(length + 1).index_add(0, starts[1:], starts.new_ones(starts[1:].shape))
    return marks[:-1].cumsum(0), offsets.shape[0] - include_last


@composite("functional")
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The sum, mean or maximum of each bag's embeddings. A bag is a row, or starts at an offset."""
    require_rank("input", input, 1, 2)
    require_float("weight", weight)
    require_choice("mode", mode, "sum", "mean", "max")
    if mode == "max" and scale_grad_by_freq:
        raise InvalidError("scale_grad_by_freq does not suit mode='max'")
    if per_sample_weights is not None:
        require_shape("per_sample_weights", per_sample_weights, input.shape)
        require_same_dtype(weight=weight, per_sample_weights=per_sample_weights)
        if mode != "sum":
            raise NotImplementedError(f"per_sample_weights needs mode='sum', not {mode!r}")
    (bags, count), index = _bags(input, offsets, include_last_offset), input.reshape(-1)
    rows = upcast_half(
        embedding(index, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq)
    )
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(-1, 1)
    if padding_idx is not None:  # One more bag takes what is left out.
        bags = bags.masked_fill(index == padding_idx % weight.shape[0], count)
    result = rows.new_zeros((count + 1, weight.shape[1]))
    if mode == "max":
        # Only the first of equal maxima gets the gradient. An empty bag reads a row of zeros.
        spread, length = bags[:, None].expand(rows.shape), index.shape[0]
        best = result.scatter_reduce(0, spread, rows.detach(), "amax", include_self=False)
        places = arange(length, device=rows.device)[:, None]
        places = places.where((rows == best[bags]) | rows.isnan(), length)
        firsts = places.new_full(result.shape, length).scatter_reduce(0, spread, places, "amin")
        result = constant_pad_nd(rows, (0, 0, 0, 1)).gather(0, firsts)
    else:
        result = result.index_add(0, bags, rows)
    if mode == "mean":
        sizes = bags.new_zeros(count + 1).index_add(0, bags, bags.new_ones(bags.shape))
        result = result / sizes.clamp(min=1)[:, None]
    return result[:count].to(weight.dtype, copy=True)
