"""Loss functions, `cosine_similarity` and `pairwise_distance`."""

from __future__ import annotations

import warnings
from math import inf
from typing import Any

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
from flowjit.core.op import as_dtype
from flowjit.core.registry import Samples
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp
from flowjit.ir.dtypes import FLOATS, I64, U8, compute_type
from flowjit.ops.nn.activations import logsigmoid
from flowjit.ops.nn.loss_kernels import picked_loss, scaled_difference, spread_loss, squared_error
from flowjit.ops.pointwise.special import absorbing_product
from flowjit.ops.reduce.norm import vector_norm
from flowjit.ops.reduce.softmax import log_probabilities
from flowjit.ops.value_checks import holds

_REDUCTIONS = ("mean", "sum", "none")


def _reduce(losses: Tensor, reduction: str, weight: Tensor | None = None) -> Tensor:
    if weight is not None:
        losses = absorbing_product(losses, weight.expand(losses.shape))
    require_choice("reduction", reduction, *_REDUCTIONS)
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses


def _warn_of_broadcast(input: Tensor, target: Tensor, depth: int) -> None:
    if input._layout.shape != target._layout.shape:
        text = f"input has shape {list(input.shape)} and target {list(target.shape)}"
        warnings.warn(f"a loss broadcasts, which is usually a mistake: {text}", stacklevel=depth)


def _difference(input: Tensor, target: Tensor) -> Tensor:
    _warn_of_broadcast(input, target, 5)
    return input - target


def _mse_examples(f: Any, t: Samples) -> list[Tensor]:
    scaled_difference.run((), t().detach(), t(37).detach(), t(37).detach(), 2.0)
    return [f(t(5, 37), t(5, 37), reduction=x) for x in _REDUCTIONS]


@composite("functional", FLOATS, _mse_examples)
def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The mean squared error, or with another `reduction` the sum or each squared error."""
    _warn_of_broadcast(input, target, 4)
    require_choice("reduction", reduction, *_REDUCTIONS)
    return squared_error.run((reduction,), input, target)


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
    shape, dtype = logp._layout.shape, target._layout.dtype
    dim = int(len(shape) > 1)
    if dtype not in (I64, U8):
        raise RuntimeError(f"target must hold int64 classes, not {dtype.name}")
    if not dim and target.shape == (1,):  # As in PyTorch, one sample's class may be a vector.
        target = target[0]
    require_shape("target", target, shape[:dim] + shape[dim + 1 :])
    require_choice("reduction", reduction, *_REDUCTIONS)
    target = target if dtype is I64 else target.long()
    if weight is None and not smooth:
        return picked_loss.run((reduction,), logp, target, ignored)
    logp, counted = logp if weight is None else absorbing_product(logp, weight), target != ignored
    losses = picked_loss.run(("none",), logp, target, ignored)
    if smooth:
        spread = (logp.mean(dim) * -smooth).where(counted, 0)
        losses = spread if smooth == 1 else losses * (1 - smooth) + spread
    if reduction != "mean":
        return _reduce(losses, reduction)
    if weight is None:
        return losses.sum() / counted.sum()
    return losses.sum() / weight.view(-1)[target.where(counted, 0)].where(counted, 0).sum()


def _nll_examples(f: Any, t: Samples) -> list[Tensor]:
    target, wide = t.positions(5, below=37), compute_type(t.dtype)
    for reduction in _REDUCTIONS:
        grad = t(*[5] * (reduction == "none"), dtype=wide).detach()
        spread_loss.run((reduction, 37), grad, target, -100)
    return [f(t(5, 37), target, reduction=x) for x in _REDUCTIONS]


@composite("functional replayed", FLOATS, _nll_examples)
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
    return as_dtype(
        _nll(upcast_half(input), target, weight, ignore_index, reduction, 0), input.dtype
    )


@composite("functional replayed")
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
    if target._layout.shape != input._layout.shape:
        losses = _nll(logp, target, weight, ignore_index, reduction, label_smoothing)
        return as_dtype(losses, input._layout.dtype)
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
        if not holds((x >= 0) & (x <= 1), f"{name} must be from 0 to 1"):
            low, high = x.detach().aminmax()
            raise InvalidError(
                f"{name} must be from 0 to 1, not from {low.item()} to {high.item()}"
            )
    losses = _binary_losses(upcast_half(input), upcast_half(target))
    return _reduce(losses, reduction, weight).to(input.dtype)


@composite("functional replayed")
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


@composite("functional replayed")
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
        return losses.sum() / (input.shape[0] if input.ndim else 1)
    return _reduce(losses, reduction)


@composite("functional replayed")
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
