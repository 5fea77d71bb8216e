"""Normal distributions of vectors."""

from __future__ import annotations

from typing import Any

from flowjit.core.tensor import Size, Tensor
from flowjit.distributions import constraints
from flowjit.distributions._location_scale import LOG_TAU
from flowjit.distributions.distribution import Distribution, Shape, normal_like
from flowjit.distributions.utils import lazy_property
from flowjit.linalg import cholesky, solve_triangular
from flowjit.ops.creation import eye
from flowjit.ops.linalg.cholesky import cholesky_inverse
from flowjit.ops.shape.reshape import broadcast_shapes


def _identity_like(matrix: Tensor) -> Tensor:
    return eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)


def _half_log_det(tril: Tensor) -> Tensor:
    return tril.diagonal(0, -2, -1).log().sum(-1)


def _times(matrix: Tensor, vectors: Tensor) -> Tensor:
    return (vectors.unsqueeze(-2) @ matrix.mT).squeeze(-2)


def _solved_square(tril: Tensor, vectors: Tensor) -> Tensor:
    """The squared length of `inverse(tril) @ vector`. Each matrix is solved once."""
    batch = broadcast_shapes(tril.shape[:-2], vectors.shape[:-1])
    own = batch[len(batch) - tril.dim() + 2 :]
    samples = Size(batch[: len(batch) - len(own)]).numel()
    columns = vectors.expand(*batch, -1).reshape(samples, *own, vectors.shape[-1]).movedim(0, -1)
    solved = solve_triangular(tril, columns, upper=False)
    return solved.square().sum(-2).movedim(-1, 0).reshape(batch)


class VectorNormal(Distribution):
    """A subclass keeps its factors unexpanded, so that a batch that shares them is cheap."""

    support, has_rsample = constraints.real_vector, True
    loc: Tensor
    _tril: Any

    def _start(self, loc: Tensor, validate_args: bool | None, **given: Tensor) -> None:
        kind, batches = type(self).__name__, []
        for name, x in ({"loc": loc} | given).items():
            dims = self.arg_constraints[name].event_dim
            if x.dim() < dims or x.shape[-dims] != loc.shape[-1]:
                raise ValueError(
                    f"{kind}: {name} of shape {list(x.shape)} needs at least {dims} dimensions, "
                    f"and a size that fits loc of shape {list(loc.shape)}"
                )
            batches.append(x.shape[:-dims])
        vars(self).update(given, loc=loc)
        super().__init__(broadcast_shapes(*batches), loc.shape[-1:], validate_args)
        vars(self).update(self._expanded_attributes(self._batch_shape))

    def _expanded_attributes(self, batch_shape: Size) -> dict[str, Any]:
        names = vars(self).keys() & {"covariance_matrix", "precision_matrix", "scale_tril"}
        matrices = {name: vars(self)[name].expand(*batch_shape, -1, -1) for name in names}
        return super()._expanded_attributes(batch_shape) | matrices

    def _mahalanobis(self, offset: Tensor) -> Tensor:
        raise NotImplementedError

    def _half_log_det(self) -> Tensor:
        raise NotImplementedError

    def _precision_diagonal(self) -> Tensor:
        return self.precision_matrix.diagonal(0, -2, -1)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @lazy_property
    def scale_tril(self) -> Tensor:
        tril: Tensor = self._tril
        return tril.expand(*self._batch_shape, -1, -1)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        tril: Tensor = self._tril
        return (tril @ tril.mT).expand(*self._batch_shape, -1, -1)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        return cholesky_inverse(self._tril).expand(*self._batch_shape, -1, -1)

    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._mahalanobis(self._checked(value) - self.loc)
        return -0.5 * (distance + self._event_shape[0] * LOG_TAU) - self._half_log_det()

    def entropy(self) -> Tensor:
        total = self._event_shape[0] * (1 + LOG_TAU) / 2 + self._half_log_det()
        return total.expand(self._batch_shape)


class MultivariateNormal(VectorNormal):
    """Takes a covariance matrix, its inverse, or its lower Cholesky factor."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        matrices = covariance_matrix, precision_matrix, scale_tril
        names = [*self.arg_constraints][1:]
        given = {name: x for name, x in zip(names, matrices, strict=True) if x is not None}
        if len(given) != 1:
            raise ValueError(f"MultivariateNormal: needs exactly one of {names}, not {[*given]}")
        self._start(loc, validate_args, **given)
        if precision_matrix is not None:
            # Reversing the rows and columns gives an upper factor, whose inverse is the transpose.
            root = cholesky(precision_matrix.flip(-2, -1)).flip(-2, -1).mT
            self._tril = solve_triangular(root, _identity_like(root), upper=False)
        else:
            self._tril = scale_tril if covariance_matrix is None else cholesky(covariance_matrix)

    def _mahalanobis(self, offset: Tensor) -> Tensor:
        return _solved_square(self._tril, offset)

    def _half_log_det(self) -> Tensor:
        return _half_log_det(self._tril)

    @property
    def variance(self) -> Tensor:
        tril: Tensor = self._tril
        return tril.square().sum(-1).expand(self._extended_shape())

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = normal_like(self.loc, self._extended_shape(sample_shape))
        return self.loc + _times(self._tril, noise)


class LowRankMultivariateNormal(VectorNormal):
    """Its covariance is `cov_factor @ cov_factor.mT + diag(cov_diag)`."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    cov_factor: Tensor
    cov_diag: Tensor

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        self._start(loc, validate_args, cov_factor=cov_factor, cov_diag=cov_diag)
        self._factor, self._diag = cov_factor, cov_diag
        # By Woodbury's identity, only this matrix of the rank's size needs to be factorised.
        self._weighted = cov_factor.mT / cov_diag.unsqueeze(-2)
        self._capacitance_tril = cholesky(self._weighted @ cov_factor + _identity_like(cov_factor))

    @lazy_property
    def _tril(self) -> Tensor:
        return cholesky(self._factor @ self._factor.mT + self._diag.diag_embed())

    def _mahalanobis(self, offset: Tensor) -> Tensor:
        explained = _solved_square(self._capacitance_tril, _times(self._weighted, offset))
        return (offset.square() / self._diag).sum(-1) - explained

    def _half_log_det(self) -> Tensor:
        return _half_log_det(self._capacitance_tril) + self._diag.log().sum(-1) / 2

    def _precision_diagonal(self) -> Tensor:
        solved = solve_triangular(self._capacitance_tril, self._weighted, upper=False)
        return 1 / self._diag - solved.square().sum(-2)

    @property
    def variance(self) -> Tensor:
        return (self._factor.square().sum(-1) + self._diag).expand(self._extended_shape())

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        shared = _times(self._factor, normal_like(self.loc, (*shape[:-1], self._factor.shape[-1])))
        return self.loc + shared + self._diag.sqrt() * normal_like(self.loc, shape)
