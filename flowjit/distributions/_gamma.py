"""The gamma distribution, its special cases, and ratios of its samples."""

from __future__ import annotations

from math import nan

from flowjit.core.tensor import Tensor
from flowjit.distributions import constraints
from flowjit.distributions.distribution import Distribution, ExponentialFamily, Parameter, Shape
from flowjit.ops.creation import arange, as_tensor, empty, zeros_like
from flowjit.ops.dtypes import finfo
from flowjit.ops.pointwise.where import where
from flowjit.ops.random import to_fill
from flowjit.ops.rejection_sampling import _sample_dirichlet, _standard_gamma
from flowjit.ops.shape.cat_split import stack
from flowjit.special import gammainc


def log_beta(concentration: Tensor) -> Tensor:
    """The logarithm of the multivariate beta function, along the last dimension."""
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


def _positive(samples: Tensor) -> Tensor:
    return samples.clamp(min=finfo(samples.dtype).tiny)


class Exponential(ExponentialFamily):
    """The exponential distribution with mean `1 / rate`."""

    arg_constraints = {"rate": constraints.positive}
    support, has_rsample = constraints.nonnegative, True
    rate: Tensor

    def __init__(self, rate: Parameter, validate_args: bool | None = None) -> None:
        self._broadcast(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate.reciprocal()

    @property
    def mode(self) -> Tensor:
        return zeros_like(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        shape, rate = self._extended_shape(sample_shape), self.rate
        return to_fill(empty(shape, dtype=rate.dtype, device=rate.device)).exponential_() / rate

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * self._checked(value)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * self._checked(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class Gamma(ExponentialFamily):
    """The gamma distribution with shape `concentration` and mean `concentration / rate`."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support, has_rsample = constraints.nonnegative, True
    concentration: Tensor
    rate: Tensor

    def __init__(
        self, concentration: Parameter, rate: Parameter, validate_args: bool | None = None
    ) -> None:
        self._broadcast(validate_args, concentration=concentration, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.concentration / self.rate.square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        alpha = self.concentration.expand(self._extended_shape(sample_shape))
        return _positive(_standard_gamma(alpha) / self.rate)

    def _converted(self, value: Parameter) -> Tensor:
        return self._checked(as_tensor(value, dtype=self.rate.dtype, device=self.rate.device))

    def log_prob(self, value: Parameter) -> Tensor:
        alpha, x = self.concentration, self._converted(value)
        return alpha.xlogy(self.rate) + (alpha - 1).xlogy(x) - self.rate * x - alpha.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        return gammainc(self.concentration, self.rate * self._checked(value))

    def entropy(self) -> Tensor:
        alpha = self.concentration
        return alpha - self.rate.log() + alpha.lgamma() + (1 - alpha) * alpha.digamma()


class Chi2(Gamma):
    """The chi-squared distribution with `df` degrees of freedom."""

    def __init__(self, df: Parameter, validate_args: bool | None = None) -> None:
        super().__init__(0.5 * df, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        return self.concentration * 2


class Dirichlet(ExponentialFamily):
    """Points of a simplex, with the concentrations along the last dimension."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support, has_rsample = constraints.simplex, True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if concentration.dim() < 1:
            raise ValueError("Dirichlet: concentration must have at least 1 dimension, not 0")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, True)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        first = arange(excess.shape[-1], device=excess.device) == 0
        return where(
            (self.concentration < 1).all(-1, True),
            first.to(excess.dtype),
            excess / excess.sum(-1, True),
        )

    @property
    def variance(self) -> Tensor:
        total = self.concentration.sum(-1, True)
        return self.concentration * (total - self.concentration) / (total.square() * (total + 1))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return _sample_dirichlet(self.concentration.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        alpha = self.concentration
        return (alpha - 1).xlogy(self._checked(value)).sum(-1) - log_beta(alpha)

    def _mean_logarithm(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, True).digamma()

    def entropy(self) -> Tensor:
        alpha = self.concentration
        return log_beta(alpha) - ((alpha - 1) * self._mean_logarithm()).sum(-1)


class Beta(ExponentialFamily):
    """The beta distribution, with mean `concentration1 / (concentration1 + concentration0)`."""

    arg_constraints = dict.fromkeys(["concentration1", "concentration0"], constraints.positive)
    support, has_rsample = constraints.unit_interval, True
    concentration1: Tensor
    concentration0: Tensor

    def __init__(
        self,
        concentration1: Parameter,
        concentration0: Parameter,
        validate_args: bool | None = None,
    ) -> None:
        self._broadcast(validate_args, concentration1=concentration1, concentration0=concentration0)

    @property
    def _dirichlet(self) -> Dirichlet:
        return Dirichlet(stack([self.concentration1, self.concentration0], -1), False)

    @property
    def mean(self) -> Tensor:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    @property
    def mode(self) -> Tensor:
        return self._dirichlet.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(stack([self._checked(value), 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()


class FisherSnedecor(Distribution):
    """The F-distribution with `df1` and `df2` degrees of freedom."""

    arg_constraints = {"df1": constraints.positive, "df2": constraints.positive}
    support, has_rsample = constraints.positive, True
    df1: Tensor
    df2: Tensor

    def __init__(self, df1: Parameter, df2: Parameter, validate_args: bool | None = None) -> None:
        self._broadcast(validate_args, df1=df1, df2=df2)

    @property
    def mean(self) -> Tensor:
        df2 = self.df2.where(self.df2 > 2, nan)
        return df2 / (df2 - 2)

    @property
    def mode(self) -> Tensor:
        return ((self.df1 - 2) / self.df1 * self.df2 / (self.df2 + 2)).where(self.df1 > 2, nan)

    @property
    def variance(self) -> Tensor:
        df1, df2 = self.df1, self.df2.where(self.df2 > 4, nan)
        return 2 * (df2 / (df2 - 2)).square() * (df1 + df2 - 2) / (df1 * (df2 - 4))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        top, bottom = (Gamma(x / 2, x, False).rsample(sample_shape) for x in (self.df1, self.df2))
        return _positive(top / bottom)

    def log_prob(self, value: Tensor) -> Tensor:
        a, b, ratio = self.df1 / 2, self.df2 / 2, self.df1 / self.df2
        powers = (a - 1) * self._checked(value).log() - (a + b) * (ratio * value).log1p()
        return powers + a * ratio.log() - log_beta(stack([a, b], -1))
