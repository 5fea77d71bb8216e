"""Choices among the categories along the last dimension."""

from __future__ import annotations

from math import lgamma, nan
from typing import Any

from flowjit.core.tensor import Size, Tensor
from flowjit.distributions import constraints
from flowjit.distributions._discrete import Binomial, ProbsOrLogits
from flowjit.distributions.distribution import Shape
from flowjit.ir.dtypes import I64
from flowjit.ops.creation import arange, ones_like
from flowjit.ops.dtypes import finfo
from flowjit.ops.pointwise.special import absorbing_product
from flowjit.ops.random import multinomial
from flowjit.ops.shape.reshape import broadcast_tensors


class OverCategories(ProbsOrLogits):
    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _is_binary = False
    _has_vector_events = True

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        ((name, given),) = self._one_of(probs, logits).items()
        if not isinstance(given, Tensor) or given.dim() < 1:
            raise ValueError(f"{type(self).__name__}: {name} must have a dimension, not {given!r}")
        vars(self)[name] = given.log_softmax(-1) if probs is None else given / given.sum(-1, True)
        self._num_events = given.shape[-1]
        event = given.shape[-1:] if self._has_vector_events else ()
        super().__init__(given.shape[:-1], event, validate_args)

    def _indices(self, sample_shape: Shape) -> Tensor:
        rows, count = self.probs.reshape(-1, self._num_events), Size(sample_shape).numel()
        shape = (*sample_shape, *self._batch_shape)
        if not count:
            return rows.new_empty(shape, dtype=I64)
        return multinomial(rows, count, True).T.reshape(shape)

    def _categories(self) -> Tensor:
        return arange(self._num_events, device=self._param.device)

    def _one_hot(self, indices: Tensor) -> Tensor:
        return (indices.unsqueeze(-1) == self._categories()).to(self._param.dtype)

    def _picked(self, indices: Tensor) -> Tensor:
        indices, logits = broadcast_tensors(indices.long().unsqueeze(-1), self.logits)
        return logits.gather(-1, indices[..., :1]).squeeze(-1)

    def _choice_entropy(self) -> Tensor:
        return -(self.logits.clamp(min=finfo(self.logits.dtype).min) * self.probs).sum(-1)


class Categorical(OverCategories):
    """An index, with probability proportional to `probs` or to `exp(logits)`."""

    has_enumerate_support, _has_vector_events = True, False

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> Any:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        return self._param.new_full(self._batch_shape, nan)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    @property
    def variance(self) -> Tensor:
        return self.mean

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._indices(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._picked(self._checked(value))

    def entropy(self) -> Tensor:
        return self._choice_entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(self._categories(), expand)


class OneHotCategorical(OverCategories):
    """`Categorical`, with each index as a one-hot vector."""

    support, has_enumerate_support = constraints.one_hot, True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._one_hot(self.probs.argmax(-1))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._one_hot(self._indices(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._picked(self._checked(value).argmax(-1))

    def entropy(self) -> Tensor:
        return self._choice_entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(self._one_hot(self._categories()), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """`OneHotCategorical`, whose `rsample` has the gradient of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(OverCategories):
    """How often each category comes in `total_count` draws. `log_prob` takes any total."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError(f"Multinomial: total_count must be an int, not {total_count}")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> Any:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        draws = self._indices((self.total_count, *sample_shape)).movedim(0, -1)
        counts = draws.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add(-1, draws, ones_like(draws)).to(self._param.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        counts = self._checked(value).to(self.logits.dtype)
        ways = (counts.sum(-1) + 1).lgamma() - (counts + 1).lgamma().sum(-1)
        return ways + absorbing_product(counts, self.logits).sum(-1)

    def entropy(self) -> Tensor:
        n, each = self.total_count, Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(False)
        log_factorials = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return n * self._choice_entropy() - lgamma(n + 1) + log_factorials
