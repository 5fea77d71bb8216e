"""`flowjit.distributions` against `torch.distributions`: values, gradients, shapes and errors."""

import pickle
from importlib import import_module

import numpy as np
import pytest
import torch

import flowjit as flow
from tests.support import some

pytestmark = pytest.mark.mostly_interpreted(period=64)


def spd(x):
    return x @ x.mT + x.new_ones(3).diag()


# Each takes the package and a function that gives positive float64 parameters of a shape.
FAMILIES = {
    **{
        name: lambda D, p, name=name: getattr(D, name)(p(2, 3), p(3))
        for name in "Normal Laplace Cauchy Gumbel VonMises Gamma Beta LogNormal LogisticNormal "
        "InverseGamma Weibull".split()
    },
    **{
        name: lambda D, p, name=name: getattr(D, name)(p(2, 3))
        for name in "Exponential Chi2 Dirichlet Poisson HalfNormal HalfCauchy Categorical "
        "OneHotCategorical OneHotCategoricalStraightThrough".split()
    },
    "ContinuousBernoulli": lambda D, p: D.ContinuousBernoulli(p(2, 3) / 3),
    "GeneralizedPareto": lambda D, p: D.GeneralizedPareto(p(2, 3), p(3), p(3) / 4 - 0.3),
    "Wishart": lambda D, p: D.Wishart(p(2) + 5, spd(p(3, 3))),
    "one Wishart": lambda D, p: D.Wishart(p() + 5, precision_matrix=spd(p(3, 3))),
    "LKJCholesky": lambda D, p: D.LKJCholesky(3, p(2)),
    "Kumaraswamy": lambda D, p: D.Kumaraswamy(p(2, 3), p(3)),
    "Pareto": lambda D, p: D.Pareto(p(2, 3), p(3) + 2),
    "FisherSnedecor": lambda D, p: D.FisherSnedecor(p(2, 3) + 2, p(3) + 4),
    "StudentT": lambda D, p: D.StudentT(p(2, 3) + 2, p(3), 2.0),
    "Uniform": lambda D, p: D.Uniform(p(2, 3) / 10, p(3) / 10 + 0.5),
    "Bernoulli": lambda D, p: D.Bernoulli(p(2, 3) / 3),
    "Bernoulli of logits": lambda D, p: D.Bernoulli(logits=p(2, 3) - 1),
    "Geometric": lambda D, p: D.Geometric(p(2, 3) / 3),
    "Binomial": lambda D, p: D.Binomial(7, logits=p(2, 3) - 1),
    "NegativeBinomial": lambda D, p: D.NegativeBinomial(p(3), p(2, 3) / 3),
    "Categorical of logits": lambda D, p: D.Categorical(logits=p(2, 4)),
    "Multinomial": lambda D, p: D.Multinomial(5, logits=p(2, 4)),
    "RelaxedBernoulli": lambda D, p: D.RelaxedBernoulli(p() + 1, p(2, 3) / 3),
    "RelaxedOneHotCategorical": lambda D, p: D.RelaxedOneHotCategorical(p(), logits=p(2, 3)),
    "covariance": lambda D, p: D.MultivariateNormal(p(2, 3), spd(p(3, 3))),
    "precision": lambda D, p: D.MultivariateNormal(p(3), precision_matrix=spd(p(2, 3, 3))),
    "scale_tril": lambda D, p: D.MultivariateNormal(p(4, 1, 3), scale_tril=p(2, 3, 3).tril()),
    "low rank": lambda D, p: D.LowRankMultivariateNormal(p(3), p(2, 3, 2), p(3)),
    "Independent": lambda D, p: D.Independent(D.Normal(p(2, 3), p(3)), 1),
    "mixture": lambda D, p: D.MixtureSameFamily(D.Categorical(p(2, 3)), D.Normal(p(2, 3), p(3))),
    "mixture of vectors": lambda D, p: D.MixtureSameFamily(
        D.Categorical(p(2, 4)), D.Independent(D.Normal(p(2, 4, 3), p(3)), 1)
    ),
    "squashed": lambda D, p: D.TransformedDistribution(
        D.Normal(p(3), 0.5), [D.TanhTransform(), D.AffineTransform(p(2, 3), p(3), event_dim=1)]
    ),
}


def built(library, make, seed=0):
    """What `make` gives, and its parameters."""
    rng, leaves = np.random.default_rng(seed), []

    def parameter(*shape):
        leaves.append(library.tensor(np.asarray(rng.uniform(0.6, 2.5, shape)), requires_grad=True))
        return leaves[-1]

    return make(library.distributions, parameter), leaves


def assert_close(actual, expected, what, rtol=1e-9):
    assert (actual.shape, str(actual.dtype)[8:]) == (expected.shape, str(expected.dtype)[6:]), what
    found, wanted = actual.detach().numpy(), expected.detach().numpy()
    np.testing.assert_allclose(found, wanted, rtol, rtol, err_msg=what)


def assert_same_with_gradients(actual, ours, expected, theirs, what, rtol=1e-9):
    assert_close(actual, expected, what, rtol)
    if not (expected.requires_grad and expected.isfinite().all()):
        return
    options = {"retain_graph": True, "allow_unused": True, "materialize_grads": True}
    wanted = torch.autograd.grad(expected.sin().sum(), theirs, **options)
    found = flow.autograd.grad(actual.sin().sum(), ours, **options)
    for pair in zip(found, wanted, strict=True):
        assert_close(*pair, f"the gradient of {what}", 100 * rtol)


@pytest.fixture(autouse=True)
def in_float64():
    """Some of PyTorch's families make constants of the default dtype."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.filterwarnings("ignore:Singular sample")
@pytest.mark.parametrize("name", some(FAMILIES, 12))
def test_a_family_agrees(name):
    (ours, leaves), (theirs, their_leaves) = (built(x, FAMILIES[name]) for x in (flow, torch))
    torch.manual_seed(0)
    value = theirs.sample((2,)).numpy()
    calls = {
        "log_prob": lambda d, lib: d.log_prob(lib.tensor(value)),
        "expanded": lambda d, lib: d.expand((1, 2, *d.batch_shape)).log_prob(lib.tensor(value)),
        "cdf": lambda d, lib: d.cdf(lib.tensor(value)),
        "icdf": lambda d, lib: d.icdf(lib.tensor([0.1, 0.4, 0.8], dtype=lib.float64)),
        "entropy": lambda d, lib: d.entropy(),
        "support": lambda d, lib: d.enumerate_support(),
        **{x: lambda d, lib, x=x: getattr(d, x) for x in ("mean", "mode", "variance", "stddev")},
    }
    # PyTorch's Bessel functions are polynomials of single precision.
    rtol = 1e-6 if name == "VonMises" else 1e-9
    for what, call in calls.items():
        if (name, what) in (
            ("Kumaraswamy", "mode"),
            ("Kumaraswamy", "icdf"),
            ("InverseGamma", "icdf"),
        ):
            continue  # PyTorch's are wrong. The tests against SciPy and the CDF have these.
        try:
            expected = call(theirs, torch)
        except NotImplementedError:
            with pytest.raises(NotImplementedError):
                call(ours, flow)
            continue
        actual = call(ours, flow)
        if what == "mode":
            assert_close(actual.to(flow.float64), expected.double(), what)
        elif what == "cdf" and "Gamma" in type(theirs).__name__ + type(theirs).__base__.__name__:
            assert_close(actual, expected, what, 1e-8)  # Neither has a gradient for the shape.
        else:
            assert_same_with_gradients(actual, leaves, expected, their_leaves, what, rtol)
    for attribute in ("batch_shape", "event_shape", "has_rsample", "has_enumerate_support"):
        assert getattr(ours, attribute) == getattr(theirs, attribute), attribute
    sample = ours.expand((5, *ours.batch_shape)).sample((2,))
    assert sample.shape == (2, 5, *value.shape[1:])
    assert sample.numpy().dtype == value.dtype
    assert ours.support.check(sample).all()
    if ours.has_rsample:
        assert ours.rsample().requires_grad


def _pairs_with_a_rule():
    made = {name: built(torch, make)[0] for name, make in FAMILIES.items()}
    listed = {*torch.distributions.kl._KL_REGISTRY}
    pairs = [(a, b) for a in made for b in made if (type(made[a]), type(made[b])) in listed]
    fitting = [(a, b) for a, b in pairs if made[a].event_shape == made[b].event_shape]
    same = [(a, b) for a, b in fitting if a == b or not a.startswith(("Categorical", "squashed"))]
    return [
        *(x for x in same if x != ("squashed", "squashed")),
        ("LogNormal", "LogNormal"),
    ]


@pytest.mark.parametrize(("first", "second"), some(_pairs_with_a_rule(), 16))
def test_a_divergence_agrees(first, second):
    def make(D, p):
        return D.kl_divergence(FAMILIES[first](D, p), FAMILIES[second](D, p))

    assert_same_with_gradients(*built(flow, make), *built(torch, make), "the divergence")


def test_the_divergence_of_wisharts():
    """PyTorch's has no gradient for the first distribution, so differences check that."""

    def make(D, p):
        return D.kl_divergence(*(FAMILIES["one Wishart"](D, p) for _ in "pq"))

    (found, leaves), (expected, _) = built(flow, make), built(torch, make)
    assert_close(found, expected, "the divergence")

    def of_df(df):
        given = iter([df, *leaves[1:]])
        return make(flow.distributions, lambda *shape: next(given))

    assert flow.autograd.gradcheck(of_df, leaves[0])


TRANSFORMS = {
    **{
        name: lambda D, p, name=name: getattr(D, f"{name}Transform")()
        for name in "Exp Sigmoid Softplus Tanh Abs Softmax StickBreaking LowerCholesky "
        "PositiveDefinite CorrCholesky".split()
    },
    "Power": lambda D, p: D.PowerTransform(p(3)),
    "Affine": lambda D, p: D.AffineTransform(1.5, -2.0, event_dim=2),
    "Reshape": lambda D, p: D.ReshapeTransform((3, 3), (9,)),
    "CDF": lambda D, p: D.CumulativeDistributionTransform(D.Normal(p(3), 2.0)),
    "Independent": lambda D, p: D.IndependentTransform(D.ExpTransform(), 1),
    "Compose": lambda D, p: D.ComposeTransform([D.ExpTransform().inv, D.StickBreakingTransform()]),
    "Cat": lambda D, p: D.CatTransform([D.ExpTransform(), D.TanhTransform()], -1, [1, 2]),
    "Stack": lambda D, p: D.StackTransform([D.ExpTransform(), D.TanhTransform()], 0),
    "interval": lambda D, p: D.biject_to(D.constraints.interval(-1.0, p(3))),
    "less_than": lambda D, p: D.transform_to(D.constraints.less_than(p(3))),
}


@pytest.mark.parametrize("name", some(TRANSFORMS, 6))
def test_a_transform_agrees(name):
    def make(D, p):
        transform, x = TRANSFORMS[name](D, p), p(2, 3, 3)
        y = transform(x)
        assert transform.forward_shape(x.shape) == y.shape
        assert transform.inverse_shape(y.shape) == x.shape
        assert transform.codomain.check(y).all()
        found = [y, transform.inv(y * 1)]
        return [*found, transform.log_abs_det_jacobian(x, y)] if transform.bijective else found

    (actual, ours), (expected, theirs) = built(flow, make), built(torch, make)
    for k, pair in enumerate(zip(actual, expected, strict=True)):
        assert_same_with_gradients(pair[0], ours, pair[1], theirs, f"result {k}")


@pytest.mark.parametrize("library", [torch, flow])
@pytest.mark.parametrize(
    ("error", "call"),
    [
        (ValueError, lambda D, t: D.Normal(0.0, -1.0)),
        (ValueError, lambda D, t: D.Normal(t([np.nan]), 1.0)),
        (ValueError, lambda D, t: D.Normal([0.0], 1.0)),
        (ValueError, lambda D, t: D.Normal(t([0.0, 1.0]), 1.0).log_prob(t([1.0, 2.0, 3.0]))),
        (ValueError, lambda D, t: D.Normal(0.0, 1.0).log_prob(1.0)),
        (ValueError, lambda D, t: D.Uniform(1.0, 0.0)),
        (ValueError, lambda D, t: D.Categorical(t([0.5, 0.5])).log_prob(t(2))),
        (ValueError, lambda D, t: D.Categorical(t([-0.5, 1.0]))),
        (ValueError, lambda D, t: D.Categorical(t(1.0))),
        (ValueError, lambda D, t: D.Bernoulli(0.5, 0.5)),
        (ValueError, lambda D, t: D.Geometric(0.0)),
        (ValueError, lambda D, t: D.MultivariateNormal(t([0.0, 0]), t([[1.0, 2], [2, 1]]))),
        (ValueError, lambda D, t: D.Independent(D.Normal(0.0, 1.0), 1)),
        (RuntimeError, lambda D, t: D.Normal(t([0.0, 1.0]), 1.0).expand((3,))),
        (NotImplementedError, lambda D, t: D.Poisson(1.0).rsample()),
        (NotImplementedError, lambda D, t: D.kl_divergence(D.Normal(0, 1), D.Poisson(1.0))),
    ],
)
def test_bad_arguments_raise(library, error, call, monkeypatch):
    # `torch.compile` turns the checks off for the whole process.
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
    with pytest.raises(error):
        call(library.distributions, library.tensor)


@pytest.mark.parametrize("name", some(FAMILIES, 4))
def test_under_compile(name):
    def make(D, p):
        return FAMILIES[name](D, p).log_prob(value)

    value = built(flow, FAMILIES[name])[0].sample()
    results = [built(flow, x) for x in (make, flow.compile(make))]
    flow.testing.assert_close(*([y, *flow.autograd.grad(y.sum(), x)] for y, x in results))


def test_a_subclass_as_soft_actor_critic_writes_it():
    def make(D, p):
        class Squashed(D.TransformedDistribution):
            def __init__(self, loc, scale):
                self.loc, self.base_dist = loc, D.Normal(loc, scale)
                super().__init__(self.base_dist, [D.TanhTransform(cache_size=1)])

        squashed = Squashed(p(3), p(3))
        with pytest.raises(NotImplementedError):
            squashed.expand((2, 3))
        return squashed.log_prob(squashed.transforms[0](p(3) * 20))  # Its tanh rounds to 1.

    assert_same_with_gradients(*built(flow, make), *built(torch, make), "log_prob")


def test_an_exponential_family_gets_entropy_and_divergence():
    def make(D, p):
        class Waiting(D.ExponentialFamily):
            arg_constraints, _mean_carrier_measure = {}, 0

            def __init__(self, rate):
                self.rate = rate
                super().__init__(rate.shape)

            _natural_params = property(lambda self: (-self.rate,))

            def _log_normalizer(self, x):
                return -(-x).log()

        return Waiting(p(3)).entropy() + D.kl_divergence(Waiting(p(3)), Waiting(p(3)))

    assert_close(built(flow, make)[0], built(torch, make)[0], "the sum")


def test_each_family_has_pytorchs_path_and_pickles():
    for name in flow.distributions.__all__:
        if isinstance(kind := getattr(torch.distributions, name), type):
            module = import_module(kind.__module__.replace("torch", "flowjit"))
            assert getattr(module, name) is getattr(flow.distributions, name)
    copy = pickle.loads(pickle.dumps(flow.distributions.LogNormal(1.0, 2.0)))
    assert (copy.loc.item(), copy.scale.item()) == (1, 2)


def test_a_steep_continuous_bernoulli_does_not_overflow():
    """PyTorch clamps such logits. At a rate of 100, the distance from the mode is exponential."""
    steep = flow.distributions.ContinuousBernoulli(logits=flow.tensor([100.0, -100.0]))
    medians = np.array([1 - np.log(2) / 100, np.log(2) / 100], np.float32)
    np.testing.assert_allclose(steep.icdf(flow.tensor(0.5)).numpy(), medians, rtol=1e-5)
    np.testing.assert_allclose(steep.cdf(flow.tensor(medians)).numpy(), 0.5, rtol=1e-4)
    assert steep.icdf(flow.tensor([0.0, 1.0])).tolist() == [0, 1]
