"""Distributions of counts."""

from __future__ import annotations

from math import nan
from typing import Any

import flowjit.nn.functional as F
from flowjit.core.tensor import Size, Tensor
from flowjit.distributions import constraints
from flowjit.distributions.distribution import (
    Distribution,
    ExponentialFamily,
    Parameter,
    Shape,
    open_uniform_like,
)
from flowjit.distributions.utils import lazy_property, logits_to_probs, probs_to_logits
from flowjit.ops.creation import arange, zeros_like
from flowjit.ops.dtypes import result_type
from flowjit.ops.rejection_sampling import _standard_gamma, binomial, poisson
from flowjit.ops.shape.reshape import broadcast_tensors


class ProbsOrLogits(Distribution):
    """Is given one of `probs` and `logits`, and computes the other when it is first read."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    _is_binary = True

    def _one_of(self, probs: Any, logits: Any) -> dict[str, Any]:
        if (probs is None) == (logits is None):
            raise ValueError(f"{type(self).__name__}: needs exactly one of probs and logits")
        self._given = "logits" if probs is None else "probs"
        return {self._given: logits if probs is None else probs}

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits, self._is_binary)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, self._is_binary)

    @property
    def _param(self) -> Tensor:
        return self.probs if self._given == "probs" else self.logits

    @property
    def param_shape(self) -> Size:
        return self._param.shape


def _log_chance(logits: Tensor, successes: Parameter, failures: Parameter) -> Tensor:
    """The log-probability of one sequence of trials."""
    return successes * F.logsigmoid(logits) + failures * F.logsigmoid(-logits)


def _cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    logits, target = broadcast_tensors(logits, target)
    return F.binary_cross_entropy_with_logits(logits, target.to(logits.dtype), reduction="none")


class _OneTrial(ProbsOrLogits):
    def __init__(
        self,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._broadcast(validate_args, **self._one_of(probs, logits))


class Bernoulli(_OneTrial, ExponentialFamily):
    """1 with probability `probs`, and otherwise 0."""

    support, has_enumerate_support = constraints.boolean, True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self.probs.dtype).where(self.probs != 0.5, nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        return -_cross_entropy(self.logits, self._checked(value))

    def entropy(self) -> Tensor:
        return _cross_entropy(self.logits, self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(arange(2, device=self._param.device).to(self._param), expand)


class Geometric(_OneTrial):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer

    def __init__(
        self,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        if self._validate_args and probs is not None:
            self._require("probs", self.probs, constraints.positive)

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        noise = open_uniform_like(self.probs, self._extended_shape(sample_shape))
        return (noise.log() / (-self.probs.detach()).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        failing = self.probs.masked_fill((self.probs == 1) & (self._checked(value) == 0), 0)
        return value * (-failing).log1p() + self.probs.log()

    def entropy(self) -> Tensor:
        return _cross_entropy(self.logits, self.probs) / self.probs


class Binomial(ProbsOrLogits):
    """The number of successes in `total_count` trials."""

    arg_constraints = {"total_count": constraints.nonnegative_integer} | _OneTrial.arg_constraints
    has_enumerate_support = True
    total_count: Tensor

    def __init__(
        self,
        total_count: Parameter = 1,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._broadcast(validate_args, **self._one_of(probs, logits), total_count=total_count)
        self.total_count = self.total_count.to(self._param.dtype)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> Any:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().clamp(max=self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return binomial(self.total_count, self.probs.expand(self._extended_shape(sample_shape)))

    def _log_mass(self, k: Tensor) -> Tensor:
        n = self.total_count
        ways = (n + 1).lgamma() - (k + 1).lgamma() - (n - k + 1).lgamma()
        return ways + _log_chance(self.logits, k, n - k)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_mass(self._checked(value).to(self.total_count.dtype))

    def _counts(self, most: int, expand: bool) -> Tensor:
        like = self.total_count
        return self._enumerated(arange(most + 1, dtype=like.dtype, device=like.device), expand)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        least, most = map(int, self.total_count.aminmax())
        if least != most:
            raise NotImplementedError(f"Binomial: total_count varies, from {least} to {most}")
        return self._counts(most, expand)

    def entropy(self) -> Tensor:
        log_mass = self._log_mass(self.enumerate_support(False))
        return -(log_mass.exp() * log_mass).sum(0)


class NegativeBinomial(ProbsOrLogits):
    """The number of successes before `total_count` failures."""

    arg_constraints = {
        "total_count": constraints.greater_than_eq(0),
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer
    total_count: Tensor

    def __init__(
        self,
        total_count: Parameter,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._broadcast(validate_args, **self._one_of(probs, logits), total_count=total_count)
        self.total_count = self.total_count.to(self._param.dtype)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / (-self.logits).sigmoid()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        counts = self.total_count.detach().expand(self._extended_shape(sample_shape))
        return poisson(_standard_gamma(counts) * self.logits.detach().exp())

    def log_prob(self, value: Tensor) -> Tensor:
        n, k = self.total_count, self._checked(value).to(self.total_count.dtype)
        ways = ((n + k).lgamma() - (k + 1).lgamma() - n.lgamma()).masked_fill(n + k == 0, 0)
        return ways + _log_chance(self.logits, k, n)


class Poisson(ExponentialFamily):
    """The Poisson distribution with mean `rate`."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate: Tensor

    def __init__(self, rate: Parameter, validate_args: bool | None = None) -> None:
        self._broadcast(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return poisson(self.rate.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        k = self._checked(value).to(result_type(value, self.rate))
        return k.xlogy(self.rate) - self.rate - (k + 1).lgamma()
