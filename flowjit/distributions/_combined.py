"""Distributions that are built from others."""

from __future__ import annotations

from typing import Any

from flowjit.core.grad_mode import no_grad
from flowjit.core.tensor import Size, Tensor
from flowjit.distributions import constraints
from flowjit.distributions._categorical import Categorical
from flowjit.distributions.distribution import Distribution, Shape
from flowjit.distributions.transforms import ComposeTransform, Transform
from flowjit.distributions.utils import _sum_rightmost
from flowjit.ops.shape.reshape import broadcast_shapes


class Independent(Distribution):
    """Takes the last `reinterpreted_batch_ndims` batch dimensions as part of each event."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        batch, dims = base_distribution.batch_shape, reinterpreted_batch_ndims
        if not 0 <= dims <= len(batch):
            raise ValueError(
                f"Independent: reinterpreted_batch_ndims is {dims}, but the batch shape is "
                f"{list(batch)}"
            )
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, dims
        event = (*batch[len(batch) - dims :], *base_distribution.event_shape)
        super().__init__(batch[: len(batch) - dims], event, validate_args)

    def _expanded_attributes(self, batch_shape: Size) -> dict[str, Any]:
        moved = self._event_shape[: self.reinterpreted_batch_ndims]
        return {"base_dist": self.base_dist.expand((*batch_shape, *moved))}

    has_rsample = property(lambda self: self.base_dist.has_rsample)
    has_enumerate_support = property(
        lambda self: not self.reinterpreted_batch_ndims and self.base_dist.has_enumerate_support
    )

    @constraints.dependent_property
    def support(self) -> Any:
        own, dims = self.base_dist.support, self.reinterpreted_batch_ndims
        return constraints.independent(own, dims) if dims and own is not None else own

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            raise self._undefined("enumerate_support")
        return self.base_dist.enumerate_support(expand)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"


class MixtureSameFamily(Distribution):
    """A `Categorical` picks one of the components along the last batch dimension."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        mixture, components = mixture_distribution, component_distribution
        if not (isinstance(mixture, Categorical) and isinstance(components, Distribution)):
            raise ValueError(
                "MixtureSameFamily: needs a Categorical and a Distribution, not "
                f"{type(mixture).__name__} and {type(components).__name__}"
            )
        weights, batch = mixture.param_shape, components.batch_shape
        pairs = zip(weights[::-1], batch[::-1], strict=False)
        if weights[-1:] != batch[-1:] or any(a != b and 1 not in (a, b) for a, b in pairs):
            raise ValueError(
                f"MixtureSameFamily: weights of shape {list(weights)} do not fit components with "
                f"the batch shape {list(batch)}"
            )
        self.mixture_distribution, self.component_distribution = mixture, components
        shape = broadcast_shapes(weights, batch)[:-1]
        super().__init__(shape, components.event_shape, validate_args)

    def _expanded_attributes(self, batch_shape: Size) -> dict[str, Any]:
        mixture, components = self.mixture_distribution, self.component_distribution
        if mixture.batch_shape != batch_shape:
            mixture = mixture.expand(batch_shape)
        if components.batch_shape[:-1] != batch_shape:
            components = components.expand((*batch_shape, components.batch_shape[-1]))
        return {"mixture_distribution": mixture, "component_distribution": components}

    @constraints.dependent_property
    def support(self) -> Any:
        own = self.component_distribution.support
        return None if own is None else constraints.MixtureSameFamilyConstraint(own)

    def _beside_components(self, value: Tensor) -> Tensor:
        return value.unsqueeze(-1 - len(self._event_shape))

    def _average(self, values: Tensor) -> Tensor:
        dims, weights = len(self._event_shape), self.mixture_distribution.probs
        return (weights.reshape(*weights.shape, *[1] * dims) * values).sum(-1 - dims)

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        components = self.component_distribution
        offsets = components.mean - self._beside_components(self.mean)
        return self._average(components.variance + offsets.square())

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        # Each element of the batch picks its own component, even if the weights are shared.
        parts = self._expanded_attributes(self._batch_shape).values()
        picks, samples = (x.sample(sample_shape) for x in parts)
        dim = picks.dim()
        index = picks.reshape(*picks.shape, *[1] * (samples.dim() - dim))
        chosen: Tensor = samples.take_along_dim(index, dim)
        return chosen.squeeze(dim)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(self._beside_components(self._checked(value)))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        each = self.component_distribution.cdf(self._beside_components(value))
        return (each * self.mixture_distribution.probs).sum(-1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.mixture_distribution}, {self.component_distribution})"


class TransformedDistribution(Distribution):
    """The distribution of a sample of `base_distribution` after each of `transforms`."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | list[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else transforms
        is_list = isinstance(self.transforms, list)
        if not (is_list and all(isinstance(x, Transform) for x in self.transforms)):
            raise ValueError(
                f"{type(self).__name__}: transforms must be a Transform or a list of them, not "
                f"{transforms!r}"
            )
        base, whole = base_distribution, ComposeTransform(self.transforms)
        taken, own = whole.domain.event_dim, len(base.event_shape)
        if len(before := base._extended_shape()) < taken:
            raise ValueError(
                f"{type(self).__name__}: the transforms take events of {taken} dimensions, but the "
                f"base distribution has shape {list(before)}"
            )
        after = whole.forward_shape(before)
        if (needed := whole.inverse_shape(after)) != before:
            base = base.expand(needed[: len(needed) - own])
        self.base_dist = Independent(base, taken - own) if taken > own else base
        split = len(after) - whole.codomain.event_dim - max(own - taken, 0)
        super().__init__(after[:split], after[split:], validate_args)

    def _expanded_attributes(self, batch_shape: Size) -> dict[str, Any]:
        shape = ComposeTransform(self.transforms).inverse_shape((*batch_shape, *self._event_shape))
        base = self.base_dist.expand(shape[: len(shape) - len(self.base_dist.event_shape)])
        return super()._expanded_attributes(batch_shape) | {"base_dist": base}

    has_rsample = property(lambda self: self.base_dist.has_rsample)

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> Any:
        if not self.transforms:
            return self.base_dist.support
        last = self.transforms[-1].codomain
        more = len(self._event_shape) - last.event_dim
        return constraints.independent(last, more) if more > 0 else last

    def _forward(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with no_grad():
            return self._forward(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._forward(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, dims, stretches = self._checked(value), len(self._event_shape), []
        for transform in reversed(self.transforms):
            x = transform.inv(y)
            dims += transform.domain.event_dim - transform.codomain.event_dim
            stretch = transform.log_abs_det_jacobian(x, y)
            stretches.append(_sum_rightmost(stretch, dims - transform.domain.event_dim))
            y = x
        base = self.base_dist
        return _sum_rightmost(base.log_prob(y), dims - len(base.event_shape)) - sum(stretches)

    def _oriented(self, share: Tensor) -> Tensor:
        """A decreasing transform swaps the tails."""
        sign = ComposeTransform(self.transforms).sign
        return share if isinstance(sign, int) and sign == 1 else (share - 0.5).mul(sign) + 0.5

    def cdf(self, value: Tensor) -> Tensor:
        return self._oriented(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._forward(self.base_dist.icdf(self._oriented(value)))
