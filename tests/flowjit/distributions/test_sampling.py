"""Samples follow their distributions, by SciPy's goodness-of-fit tests at a fixed seed."""

import numpy as np
import pytest
from scipy import special, stats

import flowjit as flow
from flowjit import distributions as D
from tests.support import some

COUNT = 100_000
LEAST_P_VALUE = 1e-3


def double(value):
    return flow.tensor(value, dtype=flow.float64)


CONTINUOUS = [
    *[(D.Gamma, (a, 2.0), stats.gamma(a, scale=0.5)) for a in (0.05, 0.7, 1.0, 30.0, 1e6)],
    *[(D.Beta, x, stats.beta(*x)) for x in ((0.02, 3.0), (0.5, 0.5), (40.0, 7.0))],
    *[(D.VonMises, (0.0, k), stats.vonmises(k)) for k in (1e-6, 1.5, 400.0)],
    (D.Normal, (1.0, 2.0), stats.norm(1, 2)),
    (D.Laplace, (1.0, 2.0), stats.laplace(1, 2)),
    (D.Cauchy, (1.0, 2.0), stats.cauchy(1, 2)),
    (D.Gumbel, (1.0, 2.0), stats.gumbel_r(1, 2)),
    (D.StudentT, (3.0, 1.0, 2.0), stats.t(3, 1, 2)),
    (D.Uniform, (1.0, 3.0), stats.uniform(1, 2)),
    (D.Exponential, (2.0,), stats.expon(scale=0.5)),
    (D.FisherSnedecor, (3.0, 7.0), stats.f(3, 7)),
    (D.LogNormal, (0.0, 2.0), stats.lognorm(2)),
    (D.HalfNormal, (2.0,), stats.halfnorm(scale=2)),
    (D.InverseGamma, (3.0, 2.0), stats.invgamma(3, scale=2)),
    (D.Pareto, (2.0, 3.0), stats.pareto(3, scale=2)),
    (D.Weibull, (2.0, 3.0), stats.weibull_min(3, scale=2)),
    (D.GeneralizedPareto, (1.0, 2.0, -0.3), stats.genpareto(-0.3, 1, 2)),
    (D.GeneralizedPareto, (1.0, 2.0, 0.0), stats.expon(1, 2)),
    (D.ContinuousBernoulli, (0.5,), stats.uniform()),
    (D.ContinuousBernoulli, (0.2,), stats.truncexpon(np.log(4), scale=1 / np.log(4))),
    (D.Kumaraswamy, (1.0, 3.0), stats.beta(1, 3)),
    (D.relaxed_bernoulli.LogitRelaxedBernoulli, (0.5, 0.5), stats.logistic(0, 2)),
]
DISCRETE = [
    *[(D.Poisson, (x,), stats.poisson(x)) for x in (0.2, 9.9, 10.0, 37.5, 1e6)],
    *[
        (D.Binomial, x, stats.binom(*x))
        for x in ((5, 0.3), (20, 0.5), (100, 0.93), (1000, 0.011), (10**6, 0.6))
    ],
    (D.NegativeBinomial, (2.5, 0.7), stats.nbinom(2.5, 0.3)),
    (D.Geometric, (0.2,), stats.geom(0.2, loc=-1)),
    (D.Bernoulli, (0.2,), stats.bernoulli(0.2)),
    (D.Categorical, ([1.0, 2.0, 1.0],), stats.binom(2, 0.5)),
]


@pytest.mark.parametrize(("family", "parameters", "reference"), some(CONTINUOUS, 8))
def test_continuous_samples_fit(family, parameters, reference):
    flow.manual_seed(0)
    samples = family(*map(double, parameters)).sample((COUNT,)).numpy()
    assert stats.kstest(samples, reference.cdf).pvalue > LEAST_P_VALUE


@pytest.mark.parametrize(("family", "parameters", "reference"), some(DISCRETE, 6))
def test_counts_fit(family, parameters, reference):
    flow.manual_seed(0)
    samples = family(*map(double, parameters)).sample((10 * COUNT,)).numpy()
    ends = np.unique(reference.ppf([1e-4, *np.linspace(0.01, 0.99, 99), 1 - 1e-4]))
    ends = ends[reference.sf(ends) > 0]
    expected = np.diff([0, *reference.cdf(ends), 1]) * len(samples)
    found = np.bincount(np.searchsorted(ends, samples), minlength=len(expected))
    assert stats.chisquare(found, expected).pvalue > LEAST_P_VALUE


@pytest.mark.mostly_interpreted(period=None)
@pytest.mark.slow(period=2)
def test_vectors_have_their_moments():
    flow.manual_seed(0)
    factor, weights = double([[1.0], [-2.0]]), double([0.2, 0.8])
    covariance = factor @ factor.T + weights.diag()
    two = D.Normal(double([[0.0, 1.0], [0.0, 1.0]]), 1e-9)
    for each, expected in [
        (D.MultivariateNormal(weights, covariance), covariance),
        (D.LowRankMultivariateNormal(weights, factor, weights), covariance),
        (D.Multinomial(10, weights), [[1.6, -1.6], [-1.6, 1.6]]),
        (D.MixtureSameFamily(D.Categorical(weights), two), [[0.16, 0], [0, 0.16]]),
    ]:
        samples = each.sample((20_000,)).numpy()
        np.testing.assert_allclose(samples.mean(0), each.mean.numpy(), atol=0.05)
        np.testing.assert_allclose(np.cov(samples.T), np.asarray(expected), 0.05, 0.01)


@pytest.mark.slow(period=2)
def test_random_matrices_have_their_marginals():
    flow.manual_seed(0)
    scale, vector = double([[2.0, -0.5], [-0.5, 1.0]]), double([1.0, 3.0])
    forms = vector @ D.Wishart(double(2.5), scale).sample((20_000,)) @ vector
    assert stats.kstest((forms / 8).numpy(), stats.chi2(2.5).cdf).pvalue > LEAST_P_VALUE
    factors = D.LKJCholesky(4, double(1.5)).sample((20_000,))
    for row, column in ((1, 0), (3, 0), (3, 2)):
        correlations = (factors[:, row] * factors[:, column]).sum(-1).numpy()
        assert stats.kstest(correlations, stats.beta(2.5, 2.5, -1, 2).cdf).pvalue > LEAST_P_VALUE


def test_a_gamma_samples_gradient_follows_its_quantile():
    flow.manual_seed(0)
    alpha = double([0.05, 0.7, 3.9, 4.0, 30.0, 1e4]).repeat(200).requires_grad_()
    samples = flow._standard_gamma(alpha)
    (found,) = flow.autograd.grad(samples.sum(), alpha)
    a, x = alpha.detach().numpy(), samples.detach().numpy()
    above, below = (
        special.gammaincinv(a * k, special.gammainc(a, x)) for k in (1 + 1e-6, 1 - 1e-6)
    )
    np.testing.assert_allclose(found.numpy(), (above - below) / (2e-6 * a), 1e-6)


@pytest.mark.slow(period=2)
def test_beta_samples_have_the_gradient_of_the_mean():
    flow.manual_seed(0)
    a, b = double(0.3).requires_grad_(), double(2.0).requires_grad_()
    found = flow.autograd.grad(D.Beta(a, b).rsample((COUNT,)).mean(), (a, b))
    np.testing.assert_allclose([x.item() for x in found], np.array([2, -0.3]) / 2.3**2, 0.02)


@pytest.mark.mostly_interpreted(period=None)
def test_the_edges_of_the_samplers():
    assert flow.poisson(flow.zeros(3)).tolist() == [0, 0, 0]
    assert flow.binomial(double([4, 4, 0]), double([0, 1, 0.5])).tolist() == [0, 4, 0]
    assert flow.poisson(flow.empty(0, 2)).shape == (0, 2)
    assert flow._standard_gamma(flow.full((9,), 1e-6)).min() > 0
    for bad in (-1.0, np.nan, np.inf):
        with pytest.raises(RuntimeError, match="poisson: input must be finite and not negative"):
            flow.poisson(flow.tensor([bad]))
    with pytest.raises(RuntimeError, match="binomial: prob must be from 0 to 1"):
        flow.binomial(flow.ones(1), flow.tensor([1.5]))
    with pytest.raises(RuntimeError, match=r"binomial: count must be whole numbers, .* 2\.5"):
        flow.binomial(double([7, 2.5]), double([0.5, 0.5]))


@pytest.mark.mostly_interpreted(period=None)
def test_quantiles_and_modes_that_pytorch_gets_wrong():
    each, shares = D.Kumaraswamy(double(2.0), double(3.0)), double([0.1, 0.7])
    np.testing.assert_allclose(each.cdf(each.icdf(shares)).numpy(), shares.numpy())
    assert each.mode.item() == pytest.approx(0.2**0.5)


@pytest.mark.slow(period=2)
def test_compile_and_vmap_draw_the_same_numbers():
    def draw(alpha):
        gamma = D.Gamma(alpha, 2.0)
        return gamma.log_prob(gamma.rsample()) + D.Poisson(alpha).sample()

    alpha, results = double([[0.5, 3.0, 20.0]] * 2).requires_grad_(), []
    for function in (draw, flow.compile(draw)):
        flow.manual_seed(0)
        results.append([y := function(alpha), *flow.autograd.grad(y.sum(), alpha)])
    flow.testing.assert_close(*results)
    same, different = (flow.vmap(draw, randomness=x)(alpha) for x in ("same", "different"))
    assert flow.equal(same[0], same[1])
    assert (different[0] != different[1]).all()


@pytest.mark.slow(period=4)
def test_an_exported_program_draws_the_same_numbers():
    def draw(x):
        return D.Gamma(x, 1.0).sample() + D.Binomial(9, logits=x).sample()

    x, results = flow.tensor([0.5, 2.0]), []
    for function in (draw, flow.export.export(draw, (x,)).module()):
        flow.manual_seed(0)
        results.append([function(x), function(x)])
    flow.testing.assert_close(*results)
