"""The Concrete, or Gumbel-softmax, relaxations of Maddison et al. and Jang et al. (2017)."""

from __future__ import annotations

from math import lgamma

import flowjit.nn.functional as F
from flowjit.core.tensor import Tensor
from flowjit.distributions import constraints
from flowjit.distributions._categorical import OverCategories
from flowjit.distributions._combined import TransformedDistribution
from flowjit.distributions._discrete import ProbsOrLogits
from flowjit.distributions.distribution import Parameter, Shape, open_uniform_like
from flowjit.distributions.transforms import ExpTransform, SigmoidTransform
from flowjit.ops.creation import full


class LogitRelaxedBernoulli(ProbsOrLogits):
    """The logit of a sample of `RelaxedBernoulli`."""

    support, has_rsample = constraints.real, True

    def __init__(
        self,
        temperature: Parameter,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._broadcast(validate_args, **self._one_of(probs, logits))
        self.temperature = _as_tensor(temperature, self._param)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = open_uniform_like(self.logits, self._extended_shape(sample_shape)).logit()
        return (self.logits + noise) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        noise = self._checked(value) * self.temperature - self.logits
        return self.temperature.log() + F.logsigmoid(noise) + F.logsigmoid(-noise)


class ExpRelaxedCategorical(OverCategories):
    """The logarithm of a sample of `RelaxedOneHotCategorical`."""

    support, has_rsample = constraints.real_vector, True

    def __init__(
        self,
        temperature: Parameter,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature = _as_tensor(temperature, self._param)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = open_uniform_like(self.logits, self._extended_shape(sample_shape))
        return ((self.logits - (-noise.log()).log()) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        n, scores = self._num_events, self.logits - self._checked(value) * self.temperature
        return scores.log_softmax(-1).sum(-1) + (n - 1) * self.temperature.log() + lgamma(n)


def _as_tensor(value: Parameter, like: Tensor) -> Tensor:
    if isinstance(value, Tensor):
        return value
    return full((), value, dtype=like.dtype, device=like.device)


class _Relaxed(TransformedDistribution):
    has_rsample = True
    temperature = property(lambda self: self.base_dist.temperature)
    probs = property(lambda self: self.base_dist.probs)
    logits = property(lambda self: self.base_dist.logits)


class RelaxedBernoulli(_Relaxed):
    """Samples in (0, 1) that approach those of `Bernoulli` as `temperature` falls."""

    support = constraints.unit_interval

    def __init__(
        self,
        temperature: Parameter,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = LogitRelaxedBernoulli(temperature, probs, logits, validate_args)
        super().__init__(base, SigmoidTransform(), validate_args)


class RelaxedOneHotCategorical(_Relaxed):
    """Points of a simplex that approach one-hot vectors as `temperature` falls."""

    support = constraints.simplex

    def __init__(
        self,
        temperature: Parameter,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = ExpRelaxedCategorical(temperature, probs, logits, validate_args)
        super().__init__(base, ExpTransform(), validate_args)
