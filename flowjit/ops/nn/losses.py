"""Loss functions, `cosine_similarity` and `pairwise_distance`."""

from __future__ import annotations

import warnings
from math import inf

from flowjit.core import arguments, promotion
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
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp
from flowjit.ir.dtypes import I64, U8
from flowjit.ops.index.gather import gather_along
from flowjit.ops.nn.activations import logsigmoid
from flowjit.ops.pointwise.special import absorbing_product
from flowjit.ops.reduce.norm import vector_norm
from flowjit.ops.reduce.softmax import log_probabilities


def _reduce(losses: Tensor, reduction: str, weight: Tensor | None = None) -> Tensor:
    if weight is not None:
        losses = absorbing_product(losses, weight.expand(losses.shape))
    require_choice("reduction", reduction, "mean", "sum", "none")
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses


def _difference(input: Tensor, target: Tensor) -> Tensor:
    if input.shape != target.shape:
        text = f"input has shape {list(input.shape)} and target {list(target.shape)}"
        warnings.warn(f"a loss broadcasts, which is usually a mistake: {text}", stacklevel=4)
    return input - target


@composite("functional")
def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The mean squared error, or with another `reduction` the sum or each squared error."""
    errors = _difference(input, target)
    require_float("input", errors)
    return _reduce(upcast_half(errors).square(), reduction).to(errors.dtype)


@composite("functional")
def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The mean absolute error, or with another `reduction` the sum or each absolute error."""
    return _reduce(_difference(input, target).abs(), reduction)


def _smooth_l1(errors: Tensor, width: float) -> Tensor:
    require_float("input", errors)
    inside = errors.abs() < width
    near = errors.where(inside, 0)
    return (near * (0.5 / (width or 1)) * near).where(inside, errors.abs() - width / 2)


@composite("functional")
def smooth_l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """The smooth L1 loss: quadratic for absolute errors below `beta`, and linear above."""
    arguments.require_range("beta", beta, 0)
    return _reduce(_smooth_l1(_difference(input, target), beta), reduction)


@composite("functional")
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0
) -> Tensor:
    """The Huber loss, which is `delta` times `smooth_l1_loss` with `beta=delta`."""
    if delta <= 0:
        raise InvalidError(f"delta must be positive, not {delta}")
    return _reduce(_smooth_l1(_difference(input, target), delta) * delta, reduction)


def _class_weights(input: Tensor, weight: Tensor | None) -> tuple[int, Tensor | None]:
    """Returns the class dimension, and `weight` shaped to broadcast along it."""
    require_float("input", input)
    require_rank("input", input, 1)
    dim = int(input.ndim > 1)
    if weight is None:
        return dim, None
    require_same_dtype(input=input, weight=weight)
    require_shape("weight", weight, input.shape[dim : dim + 1])
    return dim, upcast_half(weight).view(-1, *[1] * (input.ndim - dim - 1))


def _nll(
    logp: Tensor, target: Tensor, weight: Tensor | None, ignored: int, reduction: str, smooth: float
) -> Tensor:
    dim = int(logp.ndim > 1)
    if target.dtype not in (I64, U8):
        raise RuntimeError(f"target must hold int64 classes, not {target.dtype.name}")
    if not dim and target.shape == (1,):  # As in PyTorch, one sample's class may be a vector.
        target = target[0]
    require_shape("target", target, (*logp.shape[:dim], *logp.shape[dim + 1 :]))
    counted = target.long() != ignored
    classes = target.long().where(counted, 0)
    logp = logp if weight is None else absorbing_product(logp, weight)
    picked = gather_along(logp, classes.unsqueeze(dim), dim).squeeze(dim)
    if smooth:
        spread = logp.mean(dim) * smooth
        picked = spread if smooth == 1 else picked * (1 - smooth) + spread
    losses = (-picked).where(counted, 0)
    if reduction != "mean":
        return _reduce(losses, reduction)
    shares = counted if weight is None else weight.view(-1)[classes].where(counted, 0)
    return losses.sum() / shares.sum()


@composite("functional")
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """The negative log-likelihood of the classes in `target`. `input` holds log-probabilities."""
    weight = _class_weights(input, weight)[1]
    return _nll(upcast_half(input), target, weight, ignore_index, reduction, 0).to(input.dtype)


@composite("functional")
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of `log_softmax`. `target` holds classes, or a probability for each class.

    >>> flow.nn.functional.cross_entropy(flow.zeros(1, 2), flow.tensor([1]))  # The log of 2.
    tensor(0.6931)
    """
    arguments.require_range("label_smoothing", label_smoothing, 0, 1)
    dim, weight = _class_weights(input, weight)
    logp = log_probabilities(upcast_half(input), dim)
    if target.shape != input.shape:
        losses = _nll(logp, target, weight, ignore_index, reduction, label_smoothing)
        return losses.to(input.dtype)
    require_float("a target with the shape of input", target)
    if ignore_index >= 0:
        raise InvalidError(f"ignore_index={ignore_index} needs a target of classes")
    shares = upcast_half(target) * (1 - label_smoothing) + label_smoothing / (input.shape[dim] or 1)
    losses = -absorbing_product(logp, shares if weight is None else shares * weight).sum(dim)
    return _reduce(losses, reduction).to(promotion.promote_types(input.dtype, target.dtype))


def _check_pair(input: Tensor, target: Tensor) -> None:
    require_float("input", input)
    require_float("target", target)
    require_shape("target", target, input.shape)


# PyTorch's limits, which keep a certain but wrong prediction finite.
_LEAST_LOGARITHM, _LEAST_VARIANCE = -100, 1e-12


@custom_vjp(
    "binary_cross_entropy",
    Vjp(
        "p target",
        p=lambda grad, p, target: grad * (p - target) / (p * (1 - p)).clamp(min=_LEAST_VARIANCE),
        target=lambda grad, p: absorbing_product(-grad, p.logit()),
    ),
)
def _binary_losses(p: Tensor, target: Tensor) -> Tensor:
    positive, negative = (x.clamp(min=_LEAST_LOGARITHM) for x in (p.log(), (-p).log1p()))
    return (target - 1) * negative - target * positive


@composite("functional")
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """The binary cross-entropy of probabilities. Their logarithms are clamped to at least -100."""
    _check_pair(input, target)
    for name, x in (("input", input), ("target", target)):
        if not ((x >= 0) & (x <= 1)).all():
            low, high = x.detach().aminmax()
            raise InvalidError(
                f"{name} must be from 0 to 1, not from {low.item()} to {high.item()}"
            )
    losses = _binary_losses(upcast_half(input), upcast_half(target))
    return _reduce(losses, reduction, weight).to(input.dtype)


@composite("functional")
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, in a numerically stable form."""
    _check_pair(input, target)
    x, wanted = upcast_half(input), upcast_half(target)
    pos = wanted if pos_weight is None else absorbing_product(wanted, pos_weight.expand(x.shape))
    losses = absorbing_product(wanted - 1, logsigmoid(-x)) - absorbing_product(pos, logsigmoid(x))
    return _reduce(losses, reduction, weight).to(input.dtype)


@composite("functional")
def kl_div(
    input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """The KL divergence, with `input` in log space. Use "batchmean" for the mean per sample."""
    require_float("input", input)
    require_float("target", target)
    if log_target:
        # Where both are minus infinity, their difference would be NaN.
        log_ratio = target - input.masked_fill((input == -inf) & (target == -inf), 0)
        losses = absorbing_product(target.exp(), log_ratio)
    else:
        losses = target.xlogy(target) - absorbing_product(target, input)
    if reduction == "batchmean":
        return losses.sum() / (len(input) if input.ndim else 1)
    return _reduce(losses, reduction)


@composite("functional")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine similarity of the vectors along `dim`. Norms are clamped to at least `eps`."""
    shape = promotion.common_shape("cosine_similarity", x1.shape, x2.shape)
    dtype = promotion.promote_types(x1.dtype, x2.dtype)
    pair = [upcast_half(x.to(dtype)).expand(shape) for x in (x1, x2)]
    left, right = (x / vector_norm(x, 2, dim, True).clamp(min=eps) for x in pair)
    return (left * right).sum(dim).to(dtype)


@composite("functional")
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""
    return vector_norm(x1 - x2 + eps, p, -1, keepdim)
