"""The families that are transforms of simpler ones."""

from __future__ import annotations

from math import inf, log, nan, pi, sqrt
from typing import Any

from flowjit.core.tensor import Tensor
from flowjit.distributions import constraints
from flowjit.distributions import transforms as t
from flowjit.distributions._combined import TransformedDistribution
from flowjit.distributions._gamma import Exponential, Gamma
from flowjit.distributions._location_scale import Cauchy, Normal, Uniform
from flowjit.distributions.distribution import Parameter
from flowjit.distributions.utils import broadcast_all, euler_constant
from flowjit.ops.creation import full_like, ones_like, zeros_like


class LogNormal(TransformedDistribution):
    """The exponential of a normal sample with mean `loc` and standard deviation `scale`."""

    arg_constraints, support, has_rsample = Normal.arg_constraints, constraints.positive, True

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(Normal(self.loc, self.scale, False), t.ExpTransform(), validate_args)

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class LogisticNormal(TransformedDistribution):
    """Normal samples, taken into a simplex by `StickBreakingTransform`."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "scale": constraints.independent(constraints.positive, 1),
    }
    support, has_rsample = constraints.simplex, True

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        self.loc, self.scale = (x if x.dim() else x[None] for x in broadcast_all(loc, scale))
        base = Normal(self.loc, self.scale, False)
        super().__init__(base, t.StickBreakingTransform(), validate_args)


class _Folded(TransformedDistribution):
    arg_constraints = {"scale": constraints.positive}
    support, has_rsample = constraints.nonnegative, True
    _family: Any

    def __init__(self, scale: Parameter, validate_args: bool | None = None) -> None:
        (self.scale,) = broadcast_all(scale)
        super().__init__(self._family(0, self.scale, False), t.AbsTransform(), validate_args)

    @property
    def mode(self) -> Tensor:
        return zeros_like(self.scale)

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.base_dist.log_prob(self._checked(value)) + log(2)).where(value >= 0, -inf)

    def cdf(self, value: Tensor) -> Tensor:
        return 2 * self.base_dist.cdf(self._checked(value)) - 1

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf((value + 1) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - log(2)


class HalfNormal(_Folded):
    """The absolute value of a normal sample about 0."""

    _family = Normal

    @property
    def mean(self) -> Tensor:
        return self.scale * sqrt(2 / pi)

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * (1 - 2 / pi)


class HalfCauchy(_Folded):
    """The absolute value of a Cauchy sample about 0."""

    _family = Cauchy

    @property
    def mean(self) -> Tensor:
        return full_like(self.scale, inf)

    @property
    def variance(self) -> Tensor:
        return self.mean


class InverseGamma(TransformedDistribution):
    """The reciprocal of a gamma sample."""

    arg_constraints, support, has_rsample = Gamma.arg_constraints, constraints.positive, True

    def __init__(
        self, concentration: Parameter, rate: Parameter, validate_args: bool | None = None
    ) -> None:
        base = Gamma(concentration, rate, False)
        self.concentration, self.rate = base.concentration, base.rate
        super().__init__(base, t.PowerTransform(self.rate.new_full((), -1)), validate_args)

    @property
    def mean(self) -> Tensor:
        return (self.rate / (self.concentration - 1)).where(self.concentration > 1, inf)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        alpha = self.concentration
        return ((self.rate / (alpha - 1)).square() / (alpha - 2)).where(alpha > 2, inf)

    def entropy(self) -> Tensor:
        alpha = self.concentration
        return alpha + self.rate.log() + alpha.lgamma() - (1 + alpha) * alpha.digamma()


class Pareto(TransformedDistribution):
    """The distribution from `scale` up with the tail `(scale / x) ** alpha`."""

    arg_constraints = {"alpha": constraints.positive, "scale": constraints.positive}

    def __init__(
        self, scale: Parameter, alpha: Parameter, validate_args: bool | None = None
    ) -> None:
        self.scale, self.alpha = broadcast_all(scale, alpha)
        steps = [t.ExpTransform(), t.AffineTransform(0, self.scale)]
        super().__init__(Exponential(self.alpha, False), steps, validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> Any:
        return constraints.greater_than_eq(self.scale)

    @property
    def mean(self) -> Tensor:
        alpha = self.alpha.clamp(min=1)
        return self.scale * alpha / (alpha - 1)

    @property
    def mode(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        alpha = self.alpha.clamp(min=2)
        return (self.scale / (alpha - 1)).square() * alpha / (alpha - 2)

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha


class Weibull(TransformedDistribution):
    """The distribution with the tail `exp(-(x / scale) ** concentration)`."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive

    def __init__(
        self, scale: Parameter, concentration: Parameter, validate_args: bool | None = None
    ) -> None:
        self.scale, self.concentration = broadcast_all(scale, concentration)
        steps = [t.PowerTransform(1 / self.concentration), t.AffineTransform(0, self.scale)]
        super().__init__(Exponential(ones_like(self.scale), False), [*steps], validate_args)

    def _moment(self, n: int) -> Tensor:
        return self.scale**n * (1 + n / self.concentration).lgamma().exp()

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        return self.scale * (1 - 1 / self.concentration) ** (1 / self.concentration)

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self.mean.square()

    def entropy(self) -> Tensor:
        k = self.concentration
        return euler_constant * (1 - 1 / k) + (self.scale / k).log() + 1


class Kumaraswamy(TransformedDistribution):
    """The distribution on [0, 1] with the tail `(1 - x ** concentration1) ** concentration0`."""

    arg_constraints = dict.fromkeys(["concentration1", "concentration0"], constraints.positive)
    support, has_rsample = constraints.unit_interval, True

    def __init__(
        self,
        concentration1: Parameter,
        concentration0: Parameter,
        validate_args: bool | None = None,
    ) -> None:
        a, b = self.concentration1, self.concentration0 = broadcast_all(
            concentration1, concentration0
        )
        steps = [t.PowerTransform(1 / b), t.AffineTransform(1.0, -1.0), t.PowerTransform(1 / a)]
        super().__init__(Uniform(zeros_like(a), 1, False), [*steps], validate_args)

    def _moment(self, n: int) -> Tensor:
        first, b = 1 + n / self.concentration1, self.concentration0
        return b * (first.lgamma() + b.lgamma() - (first + b).lgamma()).exp()

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (((a - 1) / (a * b - 1)) ** (1 / a)).where((a >= 1) & (b >= 1), nan)

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self.mean.square()

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return 1 - 1 / b + (1 - 1 / a) * ((b + 1).digamma() + euler_constant) - (a * b).log()
