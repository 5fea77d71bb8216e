"""Kullback-Leibler divergences in closed form."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product
from math import inf
from typing import Any, TypeVar

import flowjit.nn.functional as F
from flowjit.core.tensor import Tensor
from flowjit.distributions._categorical import Categorical, OneHotCategorical
from flowjit.distributions._combined import Independent, TransformedDistribution
from flowjit.distributions._discrete import Bernoulli, Binomial, Geometric, Poisson
from flowjit.distributions._gamma import Beta, Dirichlet, Exponential, Gamma, log_beta
from flowjit.distributions._location_scale import (
    LOG_TAU,
    Cauchy,
    Gumbel,
    Laplace,
    Normal,
    Uniform,
)
from flowjit.distributions._multivariate import LowRankMultivariateNormal, VectorNormal
from flowjit.distributions._rare import ContinuousBernoulli, Wishart
from flowjit.distributions._transformed import HalfNormal, Pareto
from flowjit.distributions.distribution import Distribution, ExponentialFamily
from flowjit.distributions.utils import _sum_rightmost
from flowjit.ops.creation import as_tensor
from flowjit.ops.shape.reshape import broadcast_shapes

__all__ = ["kl_divergence", "register_kl"]

Rule = TypeVar("Rule", bound=Callable[..., Any])
_KL_REGISTRY: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Rule], Rule]:
    """Decorates the function that `kl_divergence` calls for these classes and their subclasses."""
    for kind in (type_p, type_q):
        if not (isinstance(kind, type) and issubclass(kind, Distribution)):
            raise TypeError(f"register_kl: needs subclasses of Distribution, not {kind!r}")

    def register(rule: Rule) -> Rule:
        _KL_REGISTRY[type_p, type_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """KL(p || q) for each element of the batch, by the rule for the most specific classes.

    >>> Normal = flow.distributions.Normal
    >>> flow.distributions.kl_divergence(Normal(0.0, 1.0), Normal(2.0, 1.0))
    tensor(2.)
    """
    for pair in product(type(p).__mro__, type(q).__mro__):
        if rule := _KL_REGISTRY.get(pair):
            return rule(p, q)
    raise _unknown(p, q)


def _unknown(p: object, q: object, why: str = "") -> NotImplementedError:
    names = f"{type(p).__name__} and {type(q).__name__}"
    return NotImplementedError(f"kl_divergence: there is no rule for {names}{why}")


def _each(firsts: list[type], seconds: list[type]) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _KL_REGISTRY.update(dict.fromkeys(product(firsts, seconds), rule))
        return rule

    return register


@_each([Beta, ContinuousBernoulli, Exponential, Gamma, Gumbel, Laplace, Normal], [Pareto])
@_each([Exponential, Gamma, Gumbel, Laplace, Normal, Pareto], [Beta, ContinuousBernoulli, Uniform])
@_each([Gumbel, Laplace, Normal], [Exponential, Gamma])
@_each([Poisson], [Bernoulli, Binomial])
def _outside_support(p: Distribution, q: Distribution) -> Tensor:
    return p.mean.new_full(broadcast_shapes(p.batch_shape, q.batch_shape), inf)


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio = (p.scale / q.scale).square()
    return 0.5 * (ratio + ((p.loc - q.loc) / q.scale).square() - 1 - ratio.log())


@register_kl(HalfNormal, HalfNormal)
def _half_normals(p: HalfNormal, q: HalfNormal) -> Tensor:
    return kl_divergence(p.base_dist, q.base_dist)


@_each([Beta, ContinuousBernoulli, Exponential, Gamma, Gumbel, Laplace, Pareto, Uniform], [Normal])
def _to_normal(p: Distribution, q: Normal) -> Tensor:
    spread = (p.variance + (p.mean - q.loc).square()) / q.variance
    return (spread + LOG_TAU) / 2 + q.scale.log() - p.entropy()


def _where_inside(p: Any, divergence: Tensor, low: Any, high: Any = inf) -> Tensor:
    """Infinite unless the support of `p` lies between `low` and `high`."""
    start, end = p.support.lower_bound, getattr(p.support, "upper_bound", inf)
    outside = as_tensor((start < low) | (end > high), device=divergence.device)
    return divergence.masked_fill(outside, inf)


@_each([Beta, ContinuousBernoulli, Exponential, Gamma, Pareto, Uniform], [Exponential])
def _to_exponential(p: Distribution, q: Exponential) -> Tensor:
    return _where_inside(p, q.rate * p.mean - q.rate.log() - p.entropy(), 0)


def _mean_log_between(low: Tensor, high: Tensor) -> Tensor:
    return (high.xlogy(high) - low.xlogy(low)) / (high - low) - 1


def _as_gamma(p: Any) -> Gamma:
    return p if isinstance(p, Gamma) else Gamma(1, p.rate, False)


def _mean_log(p: Distribution) -> Tensor:
    if isinstance(p, Beta):
        return p._dirichlet._mean_logarithm()[..., 0]
    if isinstance(p, Uniform):
        return _mean_log_between(p.low, p.high)
    if isinstance(p, Pareto):
        return p.scale.log() + 1 / p.alpha
    return _as_gamma(p).concentration.digamma() - _as_gamma(p).rate.log()


@_each([Beta, Exponential, Gamma, Pareto, Uniform], [Gamma])
def _to_gamma(p: Distribution, q: Gamma) -> Tensor:
    alpha = q.concentration
    cross = q.rate * p.mean - (alpha - 1) * _mean_log(p) + alpha.lgamma() - alpha * q.rate.log()
    return _where_inside(p, cross - p.entropy(), 0)


@_each([Pareto, Uniform], [Pareto])
def _to_pareto(p: Distribution, q: Pareto) -> Tensor:
    cross = (q.alpha + 1) * _mean_log(p) - q.alpha * q.scale.log() - q.alpha.log()
    return _where_inside(p, cross - p.entropy(), q.scale)


@_each([Beta, ContinuousBernoulli, Uniform], [Uniform])
def _to_uniform(p: Distribution, q: Uniform) -> Tensor:
    return _where_inside(p, q.entropy() - p.entropy(), q.low, q.high)


@register_kl(Uniform, Beta)
def _uniform_beta(p: Uniform, q: Beta) -> Tensor:
    powers = (q.concentration1 - 1) * _mean_log(p)
    powers = powers + (q.concentration0 - 1) * _mean_log_between(1 - p.high, 1 - p.low)
    return _where_inside(p, log_beta(q._dirichlet.concentration) - powers - p.entropy(), 0, 1)


def _log_moment_generating(p: Distribution, t: Tensor) -> Tensor:
    """`log(E[exp(t x)])`, for a negative `t`."""
    if isinstance(p, Normal):
        return p.loc * t + (p.scale * t).square() / 2
    if isinstance(p, Gumbel):
        return p.loc * t + (1 - p.scale * t).lgamma()
    if isinstance(p, Uniform):
        width = (p.high - p.low) * t
        return p.low * t + (width.expm1() / width).log()
    return -_as_gamma(p).concentration * (-t / _as_gamma(p).rate).log1p()


@_each([Exponential, Gamma, Gumbel, Normal, Uniform], [Gumbel])
def _to_gumbel(p: Distribution, q: Gumbel) -> Tensor:
    tail = (_log_moment_generating(p, -1 / q.scale) + q.loc / q.scale).exp()
    return q.scale.log() + (p.mean - q.loc) / q.scale + tail - p.entropy()


@_each([Laplace, Normal], [Laplace])
def _to_laplace(p: Laplace | Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / p.scale
    if isinstance(p, Laplace):
        distance = z.abs() + (-z.abs()).exp()
    else:
        distance = z * (z * 0.5**0.5).erf() + 2 * (-(z.square() + LOG_TAU) / 2).exp()
    return (2 * q.scale).log() + distance * p.scale / q.scale - p.entropy()


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    apart = (p.scale - q.scale).square() + (p.loc - q.loc).square()
    return (apart / (4 * p.scale * q.scale)).log1p()


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    return log_beta(b) - log_beta(a) + ((a - b) * p._mean_logarithm()).sum(-1)


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._dirichlet, q._dirichlet)


def _weighted(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """`p * log_ratio`, which is 0 where `p` is, and otherwise infinite where `q` is 0."""
    return (p * log_ratio.masked_fill(p == 0, 0)).masked_fill((q == 0) & (p != 0), inf)


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _categoricals(p: Categorical, q: Categorical) -> Tensor:
    # A probability that has only underflowed from a finite logit is not 0.
    chances = q.probs if q._given == "probs" else q.logits != -inf
    return _weighted(p.probs, chances, p.logits - q.logits).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _bernoullis(p: Any, q: Any) -> Tensor:
    ones, zeros = (F.logsigmoid(x * p.logits) - F.logsigmoid(x * q.logits) for x in (1, -1))
    given = q._given == "probs"
    chances = (q.probs, 1 - q.probs) if given else (q.logits != -inf, q.logits != inf)
    return _weighted(p.probs, chances[0], ones) + _weighted(1 - p.probs, chances[1], zeros)


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise _unknown(p, q, " with a greater total_count")
    return (p.total_count * _bernoullis(p, q)).masked_fill(p.total_count > q.total_count, inf)


@register_kl(Geometric, Geometric)
def _geometrics(p: Geometric, q: Geometric) -> Tensor:
    return _bernoullis(p, q) / p.probs


@_each([Bernoulli, Poisson], [Poisson])
def _to_poisson(p: Bernoulli | Poisson, q: Poisson) -> Tensor:
    own = p.rate.xlogy(p.rate) - p.rate if isinstance(p, Poisson) else -p.entropy()
    return own + q.rate - p.mean.xlogy(q.rate)


def _require_same_events(p: Distribution, q: Distribution) -> None:
    if p.event_shape != q.event_shape:
        shapes = f"{list(p.event_shape)} and {list(q.event_shape)}"
        raise ValueError(f"kl_divergence: the event shapes differ: {shapes}")


@register_kl(VectorNormal, VectorNormal)
def _vector_normals(p: VectorNormal, q: VectorNormal) -> Tensor:
    _require_same_events(p, q)
    root = p._factor if isinstance(p, LowRankMultivariateNormal) else p._tril
    # The trace of one covariance over the other adds up the distances of a root's columns.
    missing = max(len(q.batch_shape) - root.dim() + 2, 0)
    trace = q._mahalanobis(root[(None,) * missing].movedim(-1, 0)).sum(0)
    if isinstance(p, LowRankMultivariateNormal):
        trace = trace + (p._diag * q._precision_diagonal()).sum(-1)
    distance = trace + q._mahalanobis(p.loc - q.loc) - p.event_shape[0]
    return distance / 2 + q._half_log_det() - p._half_log_det()


@register_kl(Wishart, Wishart)
def _wisharts(p: Wishart, q: Wishart) -> Tensor:
    _require_same_events(p, q)
    return -q._log_density(p._mean_log_det(), p.mean) - p.entropy()


@_each([Beta, ContinuousBernoulli, Uniform], [ContinuousBernoulli])
def _to_continuous_bernoulli(p: Distribution, q: ContinuousBernoulli) -> Tensor:
    return _where_inside(p, q._log_integral() - q.logits * p.mean - p.entropy(), 0, 1)


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _unknown(p, q, " that reinterpret different dimensions")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise _unknown(p, q, " with different transforms or event shapes")
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(ExponentialFamily, ExponentialFamily)
def _bregman(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q) or not hasattr(p, "_natural_params"):
        raise _unknown(p, q)
    height: Tensor = q._log_normalizer(*q._natural_params)
    return height - p._tangent(q._natural_params)
