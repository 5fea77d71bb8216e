"""Probability distributions, as in `torch.distributions`."""

import sys as _sys

from flowjit._pickling import publish as _publish
from flowjit.distributions import (
    _categorical,
    _combined,
    _discrete,
    _gamma,
    _location_scale,
    _multivariate,
    _rare,
    _relaxed,
    _transformed,
    constraints,
    distribution,
    utils,
)
from flowjit.distributions._categorical import (
    Categorical,
    Multinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
)
from flowjit.distributions._combined import Independent, MixtureSameFamily, TransformedDistribution
from flowjit.distributions._discrete import (
    Bernoulli,
    Binomial,
    Geometric,
    NegativeBinomial,
    Poisson,
)
from flowjit.distributions._gamma import Beta, Chi2, Dirichlet, Exponential, FisherSnedecor, Gamma
from flowjit.distributions._location_scale import (
    Cauchy,
    Gumbel,
    Laplace,
    Normal,
    StudentT,
    Uniform,
    VonMises,
)
from flowjit.distributions._multivariate import LowRankMultivariateNormal, MultivariateNormal
from flowjit.distributions._rare import ContinuousBernoulli, GeneralizedPareto, LKJCholesky, Wishart
from flowjit.distributions._relaxed import ExpRelaxedCategorical as ExpRelaxedCategorical
from flowjit.distributions._relaxed import LogitRelaxedBernoulli as LogitRelaxedBernoulli
from flowjit.distributions._relaxed import RelaxedBernoulli, RelaxedOneHotCategorical
from flowjit.distributions._transformed import (
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    Kumaraswamy,
    LogisticNormal,
    LogNormal,
    Pareto,
    Weibull,
)
from flowjit.distributions.constraint_registry import biject_to, transform_to
from flowjit.distributions.distribution import Distribution, ExponentialFamily
from flowjit.distributions.kl import kl_divergence, register_kl
from flowjit.distributions.transforms import (
    AbsTransform,
    AffineTransform,
    CatTransform,
    ComposeTransform,
    CorrCholeskyTransform,
    CumulativeDistributionTransform,
    ExpTransform,
    IndependentTransform,
    LowerCholeskyTransform,
    PositiveDefiniteTransform,
    PowerTransform,
    ReshapeTransform,
    SigmoidTransform,
    SoftmaxTransform,
    SoftplusTransform,
    StackTransform,
    StickBreakingTransform,
    TanhTransform,
    Transform,
    identity_transform,
)

__all__ = [
    "AbsTransform", "AffineTransform", "Bernoulli", "Beta", "Binomial", "CatTransform",
    "Categorical", "Cauchy", "Chi2", "ComposeTransform", "ContinuousBernoulli",
    "CorrCholeskyTransform", "CumulativeDistributionTransform", "Dirichlet", "Distribution",
    "ExpTransform", "Exponential", "ExponentialFamily", "FisherSnedecor", "Gamma",
    "GeneralizedPareto", "Geometric", "Gumbel", "HalfCauchy", "HalfNormal", "Independent",
    "IndependentTransform", "InverseGamma", "Kumaraswamy", "LKJCholesky", "Laplace", "LogNormal",
    "LogisticNormal", "LowRankMultivariateNormal", "LowerCholeskyTransform", "MixtureSameFamily",
    "Multinomial", "MultivariateNormal", "NegativeBinomial", "Normal", "OneHotCategorical",
    "OneHotCategoricalStraightThrough", "Pareto", "Poisson", "PositiveDefiniteTransform",
    "PowerTransform", "RelaxedBernoulli", "RelaxedOneHotCategorical", "ReshapeTransform",
    "SigmoidTransform", "SoftmaxTransform", "SoftplusTransform", "StackTransform",
    "StickBreakingTransform", "StudentT", "TanhTransform", "Transform", "TransformedDistribution",
    "Uniform", "VonMises", "Weibull", "Wishart", "biject_to", "constraints", "identity_transform",
    "kl_divergence", "register_kl", "transform_to", "utils",
]  # fmt: skip

# PyTorch has a module for each family. Here each of those paths gives the file that has the family.
_PATHS = {
    _categorical: "categorical multinomial one_hot_categorical",
    _combined: "independent mixture_same_family transformed_distribution",
    _discrete: "bernoulli binomial geometric negative_binomial poisson",
    _gamma: "beta chi2 dirichlet exponential fishersnedecor gamma",
    _location_scale: "cauchy gumbel laplace normal studentT uniform von_mises",
    _multivariate: "lowrank_multivariate_normal multivariate_normal",
    _rare: "continuous_bernoulli generalized_pareto lkj_cholesky wishart",
    _relaxed: "relaxed_bernoulli relaxed_categorical",
    _transformed: "half_cauchy half_normal inverse_gamma kumaraswamy log_normal logistic_normal "
    "pareto weibull",
    distribution: "exp_family",
}
for _module, _names in _PATHS.items():
    for _name in _names.split():
        globals()[_name] = _sys.modules[f"{__name__}.{_name}"] = _module

_publish(__name__, "LogitRelaxedBernoulli", "ExpRelaxedCategorical")
