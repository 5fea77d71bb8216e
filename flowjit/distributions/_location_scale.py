"""The families that shift and stretch one standard distribution."""

from __future__ import annotations

from math import inf, log, nan, pi, sqrt
from typing import Any

from flowjit.core.tensor import Tensor
from flowjit.distributions import constraints
from flowjit.distributions.distribution import (
    Distribution,
    ExponentialFamily,
    Parameter,
    Shape,
    normal_like,
    open_uniform_like,
    uniform_like,
)
from flowjit.distributions.utils import euler_constant
from flowjit.ops.creation import full_like
from flowjit.ops.rejection_sampling import _standard_gamma, von_mises
from flowjit.special import i0e, i1e, ndtr, ndtri

LOG_TAU = log(2 * pi)


class _LocationScale(Distribution):
    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support, has_rsample = constraints.real, True
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        self._broadcast(validate_args, loc=loc, scale=scale)

    def _standardized(self, value: Tensor) -> Tensor:
        return (self._checked(value) - self.loc) / self.scale

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(open_uniform_like(self.loc, self._extended_shape(sample_shape)))


class Normal(_LocationScale, ExponentialFamily):
    """The normal distribution with mean `loc` and standard deviation `scale`."""

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.loc + normal_like(self.loc, self._extended_shape(sample_shape)) * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return self._standardized(value).square() * -0.5 - self.scale.log() - LOG_TAU / 2

    def cdf(self, value: Tensor) -> Tensor:
        return ndtr(self._standardized(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * ndtri(value)

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + LOG_TAU) / 2


class Laplace(_LocationScale):
    """The distribution with density proportional to `exp(-abs(x - loc) / scale)`."""

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardized(value).abs() - (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        z = self._standardized(value)
        return 0.5 - 0.5 * z.sign() * (-z.abs()).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        lower = value < 0.5
        depth = (2 * value.where(lower, 1 - value)).log()
        return self.loc + self.scale * depth.where(lower, -depth)

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()


class Cauchy(_LocationScale):
    """The Cauchy distribution with median `loc` and half-width `scale`."""

    @property
    def mean(self) -> Tensor:
        return full_like(self.loc, nan)

    @property
    def variance(self) -> Tensor:
        return full_like(self.loc, inf)

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardized(value).square().log1p() - (pi * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._standardized(value).atan() / pi + 0.5

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (pi * (value - 0.5)).tan()

    def entropy(self) -> Tensor:
        return (4 * pi * self.scale).log()


class Gumbel(_LocationScale):
    """The distribution with CDF `exp(-exp(-(x - loc) / scale))`."""

    @property
    def mean(self) -> Tensor:
        return self.loc + euler_constant * self.scale

    @property
    def variance(self) -> Tensor:
        return (self.scale * (pi / sqrt(6))).square()

    def log_prob(self, value: Tensor) -> Tensor:
        z = -self._standardized(value)
        return z - z.exp() - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return (-(-self._standardized(value)).exp()).exp()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (-value.log()).log()

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + euler_constant)


class StudentT(_LocationScale):
    """Student's t-distribution with `df` degrees of freedom."""

    arg_constraints = {"df": constraints.positive, **_LocationScale.arg_constraints}
    df: Tensor

    def __init__(
        self,
        df: Parameter,
        loc: Parameter = 0.0,
        scale: Parameter = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        self._broadcast(validate_args, df=df, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc.where(self.df > 1, nan)

    @property
    def variance(self) -> Tensor:
        df = self.df.where(self.df > 2, 3)  # The other branch must not give a NaN gradient.
        return (self.scale.square() * df / (df - 2)).where(self.df > 2, inf).where(self.df > 1, nan)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        half = (self.df / 2).expand(self._extended_shape(sample_shape))
        spread = half.sqrt() * _standard_gamma(half).rsqrt()
        return self.loc + self.scale * normal_like(half, half.shape) * spread

    def _log_normalizer(self) -> Tensor:
        half = self.df / 2
        return self.scale.log() + (pi * self.df).log() / 2 + half.lgamma() - (half + 0.5).lgamma()

    def log_prob(self, value: Tensor) -> Tensor:
        decay = (self._standardized(value).square() / self.df).log1p()
        return -0.5 * (self.df + 1) * decay - self._log_normalizer()

    def entropy(self) -> Tensor:
        half = self.df / 2
        return self._log_normalizer() + (half + 0.5) * ((half + 0.5).digamma() - half.digamma())


class Uniform(Distribution):
    """The uniform distribution on [low, high)."""

    has_rsample = True
    low: Tensor
    high: Tensor

    def __init__(self, low: Parameter, high: Parameter, validate_args: bool | None = None) -> None:
        self._broadcast(validate_args, low=low, high=high)

    @property
    def arg_constraints(self) -> Any:
        """`low` must be below `high`."""
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> Any:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return self.high * nan

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(uniform_like(self.low, self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        inside = (self._checked(value) >= self.low) & (value < self.high)
        return inside.to(self.low.dtype).log() - self.entropy()

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._checked(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()


class VonMises(Distribution):
    """Angles with density proportional to `exp(concentration * cos(x - loc))`."""

    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real
    loc: Tensor
    concentration: Tensor

    def __init__(
        self, loc: Parameter, concentration: Parameter, validate_args: bool | None = None
    ) -> None:
        self._broadcast(validate_args, loc=loc, concentration=concentration)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        """The circular variance."""
        return 1 - i1e(self.concentration) / i0e(self.concentration)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        angles = von_mises(self.concentration.expand(self._extended_shape(sample_shape)))
        return ((angles + self.loc.detach() + pi) % (2 * pi) - pi).to(self.loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        exponent = self.concentration * ((self._checked(value) - self.loc).cos() - 1)
        return exponent - i0e(self.concentration).log() - LOG_TAU
