"""Invertible maps with their log-determinants, as in `torch.distributions.transforms`."""

from __future__ import annotations

from math import isqrt, log, prod
from typing import Any

import flowjit.nn.functional as F
from flowjit.core.tensor import Size, Tensor
from flowjit.distributions import constraints
from flowjit.distributions._transform import (
    CatTransform,
    ComposeTransform,
    IndependentTransform,
    StackTransform,
    Transform,
    identity_transform,
    with_event_dim,
)
from flowjit.distributions.distribution import Distribution, Parameter, Shape
from flowjit.distributions.utils import (
    _sum_rightmost,
    broadcast_all,
    tril_matrix_to_vec,
    vec_to_tril_matrix,
)
from flowjit.linalg import cholesky
from flowjit.ops.creation import arange, eye
from flowjit.ops.dtypes import finfo
from flowjit.ops.shape.reshape import broadcast_shapes

__all__ = [
    "AbsTransform", "AffineTransform", "CatTransform", "ComposeTransform", "CorrCholeskyTransform",
    "CumulativeDistributionTransform", "ExpTransform", "IndependentTransform",
    "LowerCholeskyTransform", "PositiveDefiniteTransform", "PowerTransform", "ReshapeTransform",
    "SigmoidTransform", "SoftmaxTransform", "SoftplusTransform", "StackTransform",
    "StickBreakingTransform", "TanhTransform", "Transform", "identity_transform",
]  # fmt: skip


class _Increasing(Transform):
    domain: Any = constraints.real
    bijective, sign = True, 1


class ExpTransform(_Increasing):
    """`exp(x)`."""

    codomain, _arguments = constraints.positive, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


def _inside_unit_interval(y: Tensor) -> Tensor:
    limits = finfo(y.dtype)
    return y.clamp(limits.tiny, 1 - limits.eps)


class SigmoidTransform(_Increasing):
    """`sigmoid(x)`, kept away from 0 and 1."""

    codomain, _arguments = constraints.unit_interval, ()

    def _call(self, x: Tensor) -> Tensor:
        return _inside_unit_interval(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _inside_unit_interval(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x) + F.logsigmoid(-x)


class SoftplusTransform(_Increasing):
    """`log(1 + exp(x))`."""

    codomain, _arguments = constraints.positive, ()

    def _call(self, x: Tensor) -> Tensor:
        return F.softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x)


class TanhTransform(_Increasing):
    """`tanh(x)`. A result that rounds to 1 or -1 can be inverted only with `cache_size=1`."""

    codomain, _arguments = constraints.interval(-1.0, 1.0), ()

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return 2 * (log(2) - x + F.logsigmoid(2 * x))


class CumulativeDistributionTransform(_Increasing):
    """The CDF of `distribution`."""

    codomain, _arguments = constraints.unit_interval, ("distribution",)

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution, self.domain = distribution, distribution.support

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)


class AbsTransform(Transform):
    """`abs(x)`."""

    domain, codomain, _arguments = constraints.real, constraints.positive, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class _Broadcasting(Transform):
    bijective = True

    def forward_shape(self, shape: Shape) -> Shape:
        shapes = (x.shape for x in self._values() if isinstance(x, Tensor))
        return broadcast_shapes(tuple(shape), *shapes)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.forward_shape(shape)


class PowerTransform(_Broadcasting):
    """`x ** exponent`."""

    domain = codomain = constraints.positive
    _arguments = ("exponent",)

    def __init__(self, exponent: Parameter, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    sign = property(lambda self: self.exponent.sign())

    def _call(self, x: Tensor) -> Tensor:
        return x.pow(self.exponent)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.pow(1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()


class AffineTransform(_Broadcasting):
    """`loc + scale * x`."""

    _arguments = ("loc", "scale", "event_dim")

    def __init__(
        self, loc: Parameter, scale: Parameter, event_dim: int = 0, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = with_event_dim(constraints.real, event_dim)

    @property
    def sign(self) -> Any:
        scale = self.scale
        return scale.sign() if isinstance(scale, Tensor) else int(scale > 0) - int(scale < 0)

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        each = broadcast_all(x, self.scale)[1].abs().log()
        return _sum_rightmost(each, self.event_dim)


class ReshapeTransform(Transform):
    """Reshapes the last dimensions from `in_shape` to `out_shape`."""

    bijective, _arguments = True, ("in_shape", "out_shape")

    def __init__(self, in_shape: Shape, out_shape: Shape, cache_size: int = 0) -> None:
        if prod(in_shape) != prod(out_shape):
            raise ValueError(f"ReshapeTransform: {in_shape} and {out_shape} differ in size")
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        self.domain = constraints.independent(constraints.real, len(in_shape))
        self.codomain = constraints.independent(constraints.real, len(out_shape))

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(x.shape[: x.dim() - len(self.in_shape)])

    def _replaced(self, shape: Shape, old: Shape, new: Shape) -> Shape:
        if tuple(shape[len(shape) - len(old) :]) != old:
            raise ValueError(f"ReshapeTransform: {list(shape)} does not end in {list(old)}")
        return Size((*shape[: len(shape) - len(old)], *new))

    def forward_shape(self, shape: Shape) -> Shape:
        return self._replaced(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._replaced(shape, self.out_shape, self.in_shape)


class SoftmaxTransform(Transform):
    """`softmax(x, -1)`. It is not bijective."""

    domain, codomain, _arguments = constraints.real_vector, constraints.simplex, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


def _log_pieces_left(x: Tensor) -> Tensor:
    """With these offsets, zeros break the stick into equal pieces."""
    return arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()


class StickBreakingTransform(Transform):
    """A bijection from n numbers to a simplex of n + 1."""

    domain, codomain = constraints.real_vector, constraints.simplex
    bijective, _arguments = True, ()

    def _call(self, x: Tensor) -> Tensor:
        shares = _inside_unit_interval((x - _log_pieces_left(x)).sigmoid())
        return F.pad(shares, (0, 1), value=1) * F.pad((1 - shares).cumprod(-1), (1, 0), value=1)

    def _inverse(self, y: Tensor) -> Tensor:
        left = y.flip(-1).cumsum(-1).flip(-1)[..., 1:].clamp(min=finfo(y.dtype).tiny)
        return y[..., :-1].log() - left.log() + _log_pieces_left(left)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (F.logsigmoid(_log_pieces_left(x) - x) + y[..., :-1].log()).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        return Size((*shape[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Shape) -> Shape:
        return Size((*shape[:-1], shape[-1] - 1))


class LowerCholeskyTransform(Transform):
    """The lower triangle, with the exponential of the diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky
    _arguments = ()

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()


class PositiveDefiniteTransform(Transform):
    """`L @ L.mT`, where `L` is from `LowerCholeskyTransform`."""

    domain, codomain = LowerCholeskyTransform.domain, constraints.positive_definite
    _arguments = ()

    def _call(self, x: Tensor) -> Tensor:
        tril = LowerCholeskyTransform()(x)
        return tril @ tril.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return LowerCholeskyTransform().inv(cholesky(y))


class CorrCholeskyTransform(Transform):
    """A bijection from n (n - 1) / 2 numbers to the Cholesky factor of a correlation matrix."""

    domain, codomain = constraints.real_vector, constraints.corr_cholesky
    bijective, _arguments = True, ()

    def _call(self, x: Tensor) -> Tensor:
        eps = finfo(x.dtype).eps
        shares = vec_to_tril_matrix(x.tanh().clamp(eps - 1, 1 - eps), -1)
        left = F.pad((1 - shares.square()).sqrt().cumprod(-1)[..., :-1], (1, 0), value=1)
        return (shares + eye(left.shape[-1], dtype=x.dtype, device=x.device)) * left

    def _squares_left(self, y: Tensor) -> Tensor:
        return tril_matrix_to_vec(y.square().flip(-1).cumsum(-1).flip(-1), -1)

    def _inverse(self, y: Tensor) -> Tensor:
        return (tril_matrix_to_vec(y, -1) * self._squares_left(y).rsqrt()).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        of_tanh = TanhTransform().log_abs_det_jacobian(x, x)
        return (of_tanh + self._squares_left(y).log() / 2).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        n = isqrt(2 * shape[-1]) + 1
        if n * (n - 1) != 2 * shape[-1]:
            raise ValueError(f"CorrCholeskyTransform: {shape[-1]} elements do not fill a triangle")
        return Size((*shape[:-1], n, n))

    def inverse_shape(self, shape: Shape) -> Shape:
        return Size((*shape[:-2], shape[-1] * (shape[-1] - 1) // 2))
