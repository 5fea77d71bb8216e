"""The continuous Bernoulli and generalised Pareto distributions, and those of random matrices."""

from __future__ import annotations

from math import inf, log, nan, pi
from typing import Any

from flowjit.core.tensor import Size, Tensor
from flowjit.distributions import constraints
from flowjit.distributions._discrete import ProbsOrLogits
from flowjit.distributions._multivariate import MultivariateNormal
from flowjit.distributions.distribution import (
    Distribution,
    ExponentialFamily,
    Parameter,
    Shape,
    normal_like,
    uniform_like,
)
from flowjit.distributions.utils import broadcast_all
from flowjit.ops.creation import arange
from flowjit.ops.rejection_sampling import _standard_gamma


class ContinuousBernoulli(ProbsOrLogits, ExponentialFamily):
    """The distribution on [0, 1] with density proportional to `exp(logits * x)`.

    Near `logits = 0` it uses power series. `lims`, where PyTorch does so, changes nothing.
    """

    support, has_rsample = constraints.unit_interval, True

    def __init__(
        self,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        self._broadcast(validate_args, **self._one_of(probs, logits))

    def _halves(self) -> tuple[Tensor, Tensor, Tensor]:
        """Where a series is needed; half of the logits there; and half of them elsewhere."""
        half = self.logits / 2
        is_small = half.abs() < (0.02 if half.element_size() == 8 else 0.2)
        return is_small, half.where(is_small, 0), half.masked_fill(is_small, 1)

    def _log_integral(self) -> Tensor:
        is_small, h, far = self._halves()
        series = h**2 / 6 - h**4 / 180 + h**6 / 2835
        closed = far.abs() + (-(-2 * far.abs()).expm1() / (2 * far.abs())).log()
        return self.logits / 2 + series.where(is_small, closed)

    @property
    def mean(self) -> Tensor:
        is_small, h, far = self._halves()
        series = h / 3 - h**3 / 45 + h**5 / 472.5
        return (1 + series.where(is_small, 1 / far.tanh() - 1 / far)) / 2

    @property
    def variance(self) -> Tensor:
        is_small, h, far = self._halves()
        series = 1 / 3 - h**2 / 15 + h**4 / 94.5 - h**6 / 675
        return series.where(is_small, far**-2 + 1 - far.tanh() ** -2) / 4

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(uniform_like(self.logits, self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return self.logits * self._checked(value) - self._log_integral()

    # Both are written in `exp(-abs(logits))`, which cannot overflow.
    def cdf(self, value: Tensor) -> Tensor:
        x, (is_flat, rate) = self._checked(value).clamp(0, 1), _apart_from_zero(self.logits)
        decay = -rate.abs()
        share = (decay * x).expm1() / decay.expm1() * (rate.relu() * (x - 1)).exp()
        return (x + self.logits * x * (x - 1) / 2).where(is_flat, share)

    def icdf(self, value: Tensor) -> Tensor:
        is_flat, rate = _apart_from_zero(self.logits)
        decay, falls = -rate.abs(), rate < 0
        from_mode = ((value.where(falls, 1 - value) * decay.expm1()).log1p() / decay).clamp(max=1)
        near = value - self.logits * value * (value - 1) / 2
        return near.where(is_flat, from_mode.where(falls, 1 - from_mode))

    def entropy(self) -> Tensor:
        return self._log_integral() - self.logits * self.mean


def _apart_from_zero(x: Tensor) -> tuple[Tensor, Tensor]:
    """Where `x` is so small that one more term of a series is exact, and `x` with 1 there."""
    is_tiny = x.abs() < (1e-8 if x.element_size() == 8 else 1e-4)
    return is_tiny, x.masked_fill(is_tiny, 1)


class GeneralizedPareto(Distribution):
    """The tail is `(1 + concentration * (x - loc) / scale) ** (-1 / concentration)`."""

    arg_constraints = {
        "loc": constraints.real,
        "scale": constraints.positive,
        "concentration": constraints.real,
    }
    has_rsample = True
    loc: Tensor
    scale: Tensor
    concentration: Tensor

    def __init__(
        self,
        loc: Parameter,
        scale: Parameter,
        concentration: Parameter,
        validate_args: bool | None = None,
    ) -> None:
        self._broadcast(validate_args, loc=loc, scale=scale, concentration=concentration)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> Any:
        end = (self.loc - self.scale / self.concentration).where(self.concentration < 0, inf)
        return constraints.interval(self.loc, end)

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale / (1 - self.concentration.where(self.concentration < 1, nan))

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        c = self.concentration.where(self.concentration < 0.5, nan)
        return (self.scale / (1 - c)).square() / (1 - 2 * c)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(uniform_like(self.loc, self._extended_shape(sample_shape)))

    def log_survival_function(self, value: Tensor) -> Tensor:
        z = (self._checked(value) - self.loc) / self.scale
        is_tiny, c = _apart_from_zero(self.concentration)
        return -(z - self.concentration * z * z / 2).where(is_tiny, (c * z).log1p() / c)

    def log_prob(self, value: Tensor) -> Tensor:
        return (1 + self.concentration) * self.log_survival_function(value) - self.scale.log()

    def log_cdf(self, value: Tensor) -> Tensor:
        return self.cdf(value).log()

    def cdf(self, value: Tensor) -> Tensor:
        return -self.log_survival_function(value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        depth, (is_tiny, c) = -(-value).log1p(), _apart_from_zero(self.concentration)
        near = depth + self.concentration * depth * depth / 2
        return self.loc + self.scale * near.where(is_tiny, (c * depth).expm1() / c)

    def entropy(self) -> Tensor:
        return self.scale.log() + self.concentration + 1


def _counting(like: Tensor, stop: int) -> Tensor:
    return arange(stop, dtype=like.dtype, device=like.device)


def _bartlett_factor(squares_df: Tensor) -> Tensor:
    """Normal samples below the diagonal, and on it chi samples with these degrees of freedom."""
    below = normal_like(squares_df, (*squares_df.shape, squares_df.shape[-1])).tril(-1)
    return below + (2 * _standard_gamma(squares_df / 2)).sqrt().diag_embed()


class Wishart(ExponentialFamily):
    """The sum of the outer products of `df` normal vectors with the given covariance."""

    support, has_rsample = constraints.positive_definite, True

    def __init__(
        self,
        df: Parameter,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        matrices = covariance_matrix, precision_matrix, scale_tril
        given = [x for x in matrices if x is not None]
        if len(given) != 1 or given[0].dim() < 2:
            raise ValueError("Wishart: needs exactly one matrix, or one batch of them")
        n = given[0].shape[-1]
        self.df = broadcast_all(df, given[0][..., 0, 0])[0].to(given[0].dtype)
        self._normal = MultivariateNormal(
            given[0].new_zeros(*self.df.shape, n), *matrices, validate_args
        )
        super().__init__(self.df.shape, (n, n), validate_args)

    arg_constraints = property(
        lambda self: {"df": constraints.greater_than(self._event_shape[0] - 1)},
        doc="`df` must exceed the order of the matrices less one.",
    )
    covariance_matrix = property(lambda self: self._normal.covariance_matrix)
    precision_matrix = property(lambda self: self._normal.precision_matrix)
    scale_tril = property(lambda self: self._normal.scale_tril)

    def _expanded_attributes(self, batch_shape: Size) -> dict[str, Any]:
        return super()._expanded_attributes(batch_shape) | {
            "_normal": self._normal.expand(batch_shape)
        }

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self._normal.covariance_matrix

    @property
    def mode(self) -> Tensor:
        excess = self.df[..., None, None] - self._event_shape[0] - 1
        return excess.where(excess > 0, nan) * self._normal.covariance_matrix

    @property
    def variance(self) -> Tensor:
        each = self._normal.variance
        return self.df[..., None, None] * (
            self._normal.covariance_matrix.square() + each[..., None] * each[..., None, :]
        )

    def _row_dfs(self) -> Tensor:
        return self.df[..., None] - _counting(self.df, self._event_shape[0])

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        dfs = self._row_dfs().expand(self._extended_shape(sample_shape)[:-1])
        root = self._normal.scale_tril @ _bartlett_factor(dfs)
        return root @ root.mT

    def _log_density(self, log_det: Tensor, value: Tensor) -> Tensor:
        n, trace = self._event_shape[0], (self._normal.precision_matrix * value).sum((-2, -1))
        scale = self.df * (n * log(2) / 2 + self._normal._half_log_det())
        return ((self.df - n - 1) * log_det - trace) / 2 - scale - (self.df / 2).mvlgamma(n)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_density(self._checked(value).slogdet()[1], value)

    def _mean_log_det(self) -> Tensor:
        return ((self._row_dfs() / 2).digamma() + log(2)).sum(-1) + 2 * self._normal._half_log_det()

    def entropy(self) -> Tensor:
        return -self._log_density(self._mean_log_det(), self.mean)


class LKJCholesky(Distribution):
    """The Cholesky factor of a correlation matrix, with density `det ** (concentration - 1)`."""

    arg_constraints, support = {"concentration": constraints.positive}, constraints.corr_cholesky

    def __init__(
        self, dim: int, concentration: Parameter = 1.0, validate_args: bool | None = None
    ) -> None:
        if dim < 2:
            raise ValueError(f"LKJCholesky: dim must be at least 2, not {dim}")
        self.dim, (self.concentration,) = dim, broadcast_all(concentration)
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    def _row_dfs(self) -> Tensor:
        """A Wishart matrix with these degrees of freedom has correlations of this distribution."""
        eta = self.concentration[..., None]
        return 2 * eta + (self.dim - 1) - _counting(eta, self.dim)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        root = _bartlett_factor(
            self._row_dfs().detach().expand(self._extended_shape(sample_shape)[:-1])
        )
        return root / root.norm(dim=-1, keepdim=True)

    def log_prob(self, value: Tensor) -> Tensor:
        dfs, diagonal = self._row_dfs(), self._checked(value).diagonal(0, -2, -1)
        rows = (dfs - 2) * diagonal.log() + (dfs[..., :1] / 2).lgamma() - (dfs / 2).lgamma()
        return rows[..., 1:].sum(-1) - self.dim * (self.dim - 1) / 4 * log(pi)
