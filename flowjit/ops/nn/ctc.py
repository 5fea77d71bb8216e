"""The connectionist temporal classification loss, by the forward-backward algorithm.

A path's states are the target's labels, with a blank before, between and after them.
"""

from __future__ import annotations

from math import inf
from typing import Any

from flowjit.core import arguments
from flowjit.core.composite import (
    composite,
    require_float,
    require_rank,
    upcast_half,
)
from flowjit.core.custom_vjp import custom_vjp
from flowjit.core.errors import InvalidError
from flowjit.core.op import clone
from flowjit.core.replay import replayed
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp
from flowjit.ir.dtypes import I64
from flowjit.ops.creation import arange, tensor
from flowjit.ops.nn.losses import reduce_losses
from flowjit.ops.shape.cat_split import stack
from flowjit.ops.shape.repeat_pad import constant_pad_nd
from flowjit.ops.value_checks import holds


@replayed
def _advanced(scores: Tensor, skip_costs: Tensor) -> Tensor:
    """A path stays in its state, takes the next, or skips a blank between different labels."""
    wide = constant_pad_nd(scores, (2, 0), -inf)
    return scores.logaddexp(wide[:, 1:-1]).logaddexp(wide[:, :-2] + skip_costs)


def _arrivals(emissions: Tensor, labels: Tensor) -> Tensor:
    """The log-probability of reaching each state at each step, before that step's emission."""
    repeats = labels == constant_pad_nd(labels, (2, 0), -1)[:, :-2]
    zeros = emissions.new_zeros(labels.shape)
    skip_costs = zeros.masked_fill(repeats, -inf)
    scores, found = zeros.masked_fill(arange(labels.shape[1], device=labels.device) > 0, -inf), []
    for emitted in emissions.unbind():
        found.append(_advanced(scores, skip_costs))
        scores = found[-1] + emitted
    return stack(found)


def _emissions(log_probs: Tensor, labels: Tensor) -> Tensor:
    return log_probs.gather(2, labels.expand(log_probs.shape[0], -1, -1))


def _refuse(grad: Tensor) -> Tensor:
    raise NotImplementedError("ctc_loss: its second derivative is not implemented")


@custom_vjp("ctc_loss", Vjp("log_probs", log_probs=_refuse))
def _gradient(
    log_probs: Tensor, labels: Tensor, steps: Tensor, states: Tensor, alphas: Tensor, losses: Tensor
) -> Tensor:
    """For log-probabilities that come from a `log_softmax`, as in PyTorch."""
    times = arange(log_probs.shape[0], device=steps.device)[:, None, None]
    places = arange(labels.shape[1], device=steps.device)
    # The backward recursion is the forward one, on each sequence and target reversed.
    in_time, in_target = times < steps[:, None], places < states[:, None]
    back_times = (steps[:, None] - 1 - times).where(in_time, times).expand(alphas.shape)
    back_places = (states[:, None] - 1 - places).where(in_target, places)

    def reverse(x: Tensor) -> Tensor:
        return x.gather(0, back_times).gather(2, back_places.expand(alphas.shape))

    emissions = reverse(_emissions(log_probs, labels))
    betas = reverse(_arrivals(emissions, labels.gather(1, back_places)))
    shares = (alphas + betas + losses[:, None]).exp().where(in_target, 0)
    used = shares.new_zeros(log_probs.shape).scatter_add(2, labels.expand(alphas.shape), shares)
    return (log_probs.exp() - used).where(in_time, 0)


def _backward(
    grad: Tensor,
    log_probs: Tensor,
    labels: Tensor,
    steps: Tensor,
    states: Tensor,
    zero_infinity: bool,
    alphas: Tensor,
    losses: Tensor,
) -> Tensor:
    found = _gradient(log_probs, labels, steps, states, alphas, losses) * grad[:, None]
    return found.masked_fill((losses == inf)[:, None], 0) if zero_infinity else found


@custom_vjp(
    "ctc_loss",
    Vjp("log_probs labels steps states zero_infinity", log_probs=_backward, aux="alphas losses"),
)
def _losses(
    log_probs: Tensor, labels: Tensor, steps: Tensor, states: Tensor, zero_infinity: bool
) -> tuple[Tensor, ...]:
    emissions = _emissions(log_probs, labels)
    alphas = _arrivals(emissions, labels) + emissions
    places = arange(labels.shape[1], device=labels.device)
    last = alphas.gather(0, (steps - 1).clamp(min=0)[None, :, None].expand(1, *labels.shape))[0]
    last = last.where(steps[:, None] > 0, last.new_zeros(last.shape).masked_fill(places > 0, -inf))
    is_end = (places < states[:, None]) & (places >= states[:, None] - 2)
    losses = -last.where(is_end, -inf).logsumexp(1)
    return losses.masked_fill(losses == inf, 0) if zero_infinity else clone(losses), alphas, losses


def _lengths(name: str, given: Any, like: Tensor, most: int) -> Tensor:
    if not isinstance(given, Tensor):
        given = tensor(arguments.integers("ctc_loss", name, given), dtype=I64, device=like.device)
    if given.is_floating_point() or given.numel() != like.shape[1]:
        raise InvalidError(f"{name} must be {like.shape[1]} ints, not {arguments.describe(given)}")
    lengths: Tensor = given.to(like.device, I64).reshape(-1)
    if not holds((lengths >= 0) & (lengths <= most), text := f"{name} must be from 0 to {most}"):
        raise InvalidError(f"{text}, not {lengths.tolist()}")
    return lengths


@composite("functional")
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The CTC loss of (time, batch, classes). `targets` are padded rows, or joined end to end."""
    require_rank("log_probs", log_probs, 2, 3)
    require_rank("targets", targets, 1, 2)
    require_float("log_probs", log_probs)
    x = log_probs if log_probs.ndim == 3 else log_probs[:, None]
    if not x.numel() or not 0 <= blank < x.shape[2]:
        raise InvalidError(f"log_probs of shape {list(log_probs.shape)} has no class {blank}")
    steps = _lengths("input_lengths", input_lengths, x, x.shape[0])
    counts = _lengths("target_lengths", target_lengths, x, targets.shape[-1])
    targets = targets.to(x.device, I64)
    if targets.shape[0] != (x.shape[1] if targets.ndim == 2 else int(counts.sum())):
        raise InvalidError(f"targets of shape {list(targets.shape)} do not suit target_lengths")
    places = arange(targets.shape[1] if targets.ndim == 2 else int(counts.max()), device=x.device)
    is_given = places < counts[:, None]
    if targets.ndim == 1:
        targets = targets[((counts.cumsum(0) - counts)[:, None] + places).where(is_given, 0)]
    pairs = constant_pad_nd(targets.where(is_given, blank)[..., None], (1, 0), blank)
    labels = constant_pad_nd(pairs.flatten(1), (0, 1), blank)
    losses = _losses(upcast_half(x), labels, steps, 2 * counts + 1, zero_infinity)[0]
    if reduction == "mean":
        losses = losses / counts.clamp(min=1)
    return reduce_losses(losses if log_probs.ndim == 3 else losses[0], reduction).to(x.dtype)
