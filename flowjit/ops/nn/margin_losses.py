"""Losses with a margin, for ranking, metric learning and classification."""

from __future__ import annotations

from functools import partial
from typing import Any

from flowjit.core.composite import (
    composite,
    require_choice,
    require_float,
    require_rank,
    require_shape,
)
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import I64
from flowjit.ops.creation import arange
from flowjit.ops.nn.activations import logsigmoid
from flowjit.ops.nn.distances import pairwise_distance
from flowjit.ops.nn.losses import chosen_reduction, reduce_losses
from flowjit.ops.value_checks import holds

_LEAST_SQUARE = 1e-12  # PyTorch adds this to each squared norm of a cosine.


def _require_one_rank(**tensors: Tensor) -> None:
    if len({x.ndim for x in tensors.values()}) > 1:
        listed = ", ".join(f"{name} has shape {list(x.shape)}" for name, x in tensors.items())
        raise InvalidError(f"the numbers of dimensions must be the same, but {listed}")


@composite("functional replayed")
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin - target * (input1 - input2))`, for a `target` of 1 or -1."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    _require_one_rank(input1=input1, input2=input2, target=target)
    return reduce_losses((margin - target * (input1 - input2)).clamp(min=0), reduction)


@composite("functional replayed")
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    """`input` where `target` is 1, and `max(0, margin - input)` where it is -1."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    apart = (margin - input).clamp(min=0).where(target != 1, 0)
    return reduce_losses(apart + input.where(target != -1, 0), reduction)


@composite("functional replayed")
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    """`1 - cosine` where `target` is 1, and `max(0, cosine - margin)` where it is -1."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    require_rank("target", target, 0, 1)
    for name, x in (("input1", input1), ("input2", input2)):
        require_rank(name, x, target.ndim + 1, target.ndim + 1)
    first, second = ((x * x).sum(-1) + _LEAST_SQUARE for x in (input1, input2))
    cosine = (input1 * input2).sum(-1) / (first * second).sqrt()
    apart = (cosine - margin).clamp(min=0).where(target == -1, 0)
    return reduce_losses((1 - cosine).where(target == 1, apart), reduction)


@composite("functional")
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Any = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin + distance(anchor, positive) - distance(anchor, negative))`."""
    if margin <= 0:
        raise InvalidError(f"margin must be positive, not {margin}")
    _require_one_rank(anchor=anchor, positive=positive, negative=negative)
    distance = pairwise_distance if distance_function is None else distance_function
    near, far = distance(anchor, positive), distance(anchor, negative)
    far = far.minimum(distance(positive, negative)) if swap else far
    return reduce_losses((margin + near - far).clamp(min=0), reduction)


@composite("functional replayed")
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss`, with the `p`-norm as its distance."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    distance, triplet = partial(pairwise_distance, p=p, eps=eps), (anchor, positive, negative)
    return triplet_margin_with_distance_loss(
        *triplet, distance_function=distance, margin=margin, swap=swap, reduction=reduction
    )


@composite("functional replayed")
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    """The logistic loss, `log(1 + exp(-target * input))`, for a `target` of 1 or -1."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    require_float("input", input)
    return reduce_losses(-logsigmoid(input * target.to(input.dtype).expand_as(input)), reduction)


@composite("functional replayed")
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    """The binary cross-entropy of logits, averaged over the classes in the last dimension."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    losses = -(target * logsigmoid(input) + (1 - target) * logsigmoid(-input))
    return reduce_losses((losses if weight is None else losses * weight).mean(-1), reduction)


def _scores(input: Tensor, target: Tensor) -> Tensor:
    """`input` as (samples, classes)."""
    require_float("input", input)
    require_rank("input", input, 0, 2)
    if input.shape[-1:] == (0,):
        raise InvalidError(f"input of shape {list(input.shape)} has no classes")
    if target.dtype is not I64:
        raise InvalidError(f"target must hold int64 classes, not {target.dtype.name}")
    return input if input.ndim == 2 else input.reshape(1, -1)


@composite("functional replayed")
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    """The hinge loss of each wrong class against the right one, averaged over all classes."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    require_choice("p", p, 1, 2)
    x = _scores(input, target)
    if target.ndim > 1 or target.numel() != x.shape[0]:
        raise InvalidError(f"target must hold {x.shape[0]} classes, not shape {list(target.shape)}")
    right = target.reshape(-1, 1)
    hinges = (margin - x.gather(1, right) + x).relu()
    hinges = hinges.where(arange(x.shape[1], device=x.device) != right, 0)
    losses = (hinges if p == 1 else hinges * hinges).mean(1)
    if weight is not None:
        require_shape("weight", weight, x.shape[1:])
        losses = losses * weight[right[:, 0]]
    return reduce_losses(losses if input.ndim == 2 else losses.view(target.shape), reduction)


@composite("functional")
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    """The hinge loss of each wrong class against each right one. A -1 ends a row of `target`."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    x = _scores(input, target)
    if input.ndim == 2 or target.ndim > 1 or target.numel() != input.numel():
        require_shape("target", target, input.shape)
    labels, classes = target.reshape(x.shape), x.shape[1]
    text = f"target must be -1 to {classes - 1}"
    if not holds((labels >= -1) & (labels < classes), text):
        raise InvalidError(f"{text}, not {int(labels.min())} to {int(labels.max())}")
    is_listed, labels = (labels < 0).cumsum(1) == 0, labels.clamp(min=0)
    is_wrong = labels.new_zeros(x.shape).scatter_add(1, labels, is_listed.long()) == 0
    hinges = (1 - x.gather(1, labels)[:, :, None] + x[:, None]).relu()
    losses = hinges.where(is_listed[:, :, None] & is_wrong[:, None], 0).sum((1, 2)) / classes
    return reduce_losses(losses if input.ndim == 2 else losses[0], reduction)
