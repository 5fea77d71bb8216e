"""Loss functions. Those with a margin, and CTC, have their own files."""

from __future__ import annotations

import warnings
from math import inf, log, tau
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
from flowjit.core.tensor import Operand, Tensor
from flowjit.core.vjp import Vjp
from flowjit.ir.dtypes import FLOATS, I64, U8, compute_type
from flowjit.ops.nn.activations import logsigmoid
from flowjit.ops.nn.linear import linear
from flowjit.ops.nn.loss_kernels import picked_loss, scaled_difference, spread_loss, squared_error
from flowjit.ops.pointwise.special import absorbing_product
from flowjit.ops.reduce.softmax import log_probabilities
from flowjit.ops.value_checks import holds

_REDUCTIONS = ("mean", "sum", "none")


def chosen_reduction(size_average: Any, reduce: Any, reduction: str) -> str:
    """The two flags are the old way to choose. As in PyTorch, they win if either is given."""
    if size_average is None and reduce is None:
        return reduction
    for name, flag in (("size_average", size_average), ("reduce", reduce)):
        if isinstance(flag, str):
            raise TypeError(f"{name} must be a bool: write reduction={flag!r}")
    if reduce is not None and not reduce:
        return "none"
    return "mean" if size_average is None or size_average else "sum"


def reduce_losses(losses: Tensor, reduction: str, weight: Tensor | None = None) -> Tensor:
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
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    """The mean squared error, or with another `reduction` the sum or each squared error."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    _warn_of_broadcast(input, target, 4)
    require_choice("reduction", reduction, *_REDUCTIONS)
    return squared_error.run((reduction,), input, target)


@composite("functional")
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    """The mean absolute error, or with another `reduction` the sum or each absolute error."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    return reduce_losses(_difference(input, target).abs(), reduction)


def _smooth_l1(errors: Tensor, width: float) -> Tensor:
    require_float("input", errors)
    inside = errors.abs() < width
    near = errors.where(inside, 0)
    return (near * (0.5 / (width or 1)) * near).where(inside, errors.abs() - width / 2)


@composite("functional")
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """The smooth L1 loss: quadratic for absolute errors below `beta`, and linear above."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    arguments.require_range("beta", beta, 0)
    return reduce_losses(_smooth_l1(_difference(input, target), beta), reduction)


@composite("functional")
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0
) -> Tensor:
    """The Huber loss, which is `delta` times `smooth_l1_loss` with `beta=delta`."""
    if delta <= 0:
        raise InvalidError(f"delta must be positive, not {delta}")
    return reduce_losses(_smooth_l1(_difference(input, target), delta) * delta, reduction)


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
        return reduce_losses(losses, reduction)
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
    size_average: Any = None,
    ignore_index: int = -100,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    """The negative log-likelihood of the classes in `target`. `input` holds log-probabilities."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    weight = _class_weights(input, weight)[1]
    return as_dtype(
        _nll(upcast_half(input), target, weight, ignore_index, reduction, 0), input.dtype
    )


@composite("functional replayed")
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Any = None,
    ignore_index: int = -100,
    reduce: Any = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of `log_softmax`. `target` holds classes, or a probability for each class.

    >>> flow.nn.functional.cross_entropy(flow.zeros(1, 2), flow.tensor([1]))  # The log of 2.
    tensor(0.6931)
    """
    reduction = chosen_reduction(size_average, reduce, reduction)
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
    return reduce_losses(losses, reduction).to(promotion.promote_types(input.dtype, target.dtype))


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
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    """The binary cross-entropy of probabilities. Their logarithms are clamped to at least -100."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    _check_pair(input, target)
    for name, x in (("input", input), ("target", target)):
        if not holds((x >= 0) & (x <= 1), f"{name} must be from 0 to 1"):
            low, high = x.detach().aminmax()
            raise InvalidError(
                f"{name} must be from 0 to 1, not from {low.item()} to {high.item()}"
            )
    losses = _binary_losses(upcast_half(input), upcast_half(target))
    return reduce_losses(losses, reduction, weight).to(input.dtype)


@composite("functional replayed")
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, in a numerically stable form."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    _check_pair(input, target)
    x, wanted = upcast_half(input), upcast_half(target)
    pos = wanted if pos_weight is None else absorbing_product(wanted, pos_weight.expand(x.shape))
    losses = absorbing_product(wanted - 1, logsigmoid(-x)) - absorbing_product(pos, logsigmoid(x))
    return reduce_losses(losses, reduction, weight).to(input.dtype)


@composite("functional replayed")
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """The KL divergence, with `input` in log space. Use "batchmean" for the mean per sample."""
    reduction = chosen_reduction(size_average, reduce, reduction)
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
    return reduce_losses(losses, reduction)


@composite("functional replayed")
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: Any = None,
    eps: float = 1e-8,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    """The Poisson negative log-likelihood. `full` adds Stirling's estimate of `log(target!)`."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        counts = target.where(target > 1, 1)
        stirling = counts * counts.log() - counts + 0.5 * (tau * counts).log()
        losses = losses + stirling.where(target > 1, 0)
    return reduce_losses(losses, reduction)


@composite("functional")
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Operand,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """The Gaussian negative log-likelihood, for the means in `input` and the variances in `var`."""
    var = var if isinstance(var, Tensor) else input.new_full(input.shape, var)
    if not holds(~(var < 0), "var must not be negative"):
        raise InvalidError(f"var must not be negative, but has {var.min().item()}")
    wide = var[..., None] if input.ndim and var.shape == input.shape[:-1] else var
    unequal = [n for n, m in zip(wide.shape, input.shape, strict=False) if n != m]
    if wide.ndim != input.ndim or unequal not in ([], [1]):
        raise InvalidError(f"var of shape {list(var.shape)} does not suit {list(input.shape)}")
    # The gradient passes through the clamp as if it were not there.
    wide = wide.where(wide >= eps, wide - wide.detach() + eps)
    losses = 0.5 * (wide.log() + (input - target).square() / wide)
    return reduce_losses(losses + 0.5 * log(tau) if full else losses, reduction)


@composite("functional")
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
) -> Tensor:
    """`cross_entropy` of `linear`. It stores all the logits, whatever chunks `options` asks for."""
    require_rank("linear_weight", linear_weight, 2)
    require_rank("input", input, 1 if linear_weight.ndim == 2 else 2, 2)
    if linear_bias is not None:
        require_shape("linear_bias", linear_bias, linear_weight.shape[:-1])
    bias = None if linear_bias is None else linear_bias.flatten()
    logits = linear(input, linear_weight.flatten(0, -2), bias)
    return cross_entropy(
        logits.unflatten(-1, linear_weight.shape[:-1]),
        target,
        weight,
        ignore_index=-100 if ignore_index is None else ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
    )
