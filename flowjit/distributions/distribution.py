"""The base classes: shapes, validation and `expand`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from flowjit.core.grad_mode import no_grad
from flowjit.core.tensor import Size, Tensor
from flowjit.distributions import constraints
from flowjit.distributions.utils import _sum_rightmost, broadcast_all, lazy_property
from flowjit.func import vjp
from flowjit.ir.build import broadcast_shapes
from flowjit.ops.creation import as_tensor, ones_like
from flowjit.ops.dtypes import finfo
from flowjit.ops.random import rand, randn
from flowjit.ops.value_checks import holds

Shape = Sequence[int]
Parameter = Tensor | float


class Distribution:
    """A batch of distributions. A sample's shape is `sample_shape + batch_shape + event_shape`.

    >>> normal = flow.distributions.Normal(flow.zeros(3), 1.0)
    >>> normal.log_prob(normal.sample((2,))).shape == (2, 3)
    True
    """

    has_rsample: Any = False
    has_enumerate_support: Any = False
    arg_constraints: Any = {}
    support: Any = None
    _validate_args = __debug__

    def __init__(
        self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, constraint in self.arg_constraints.items() if self._validate_args else ():
            is_lazy = isinstance(getattr(type(self), name, None), lazy_property)
            if not constraints.is_dependent(constraint) and (name in vars(self) or not is_lazy):
                self._require(name, getattr(self, name), constraint)
        super().__init__()

    def _broadcast(self, validate_args: bool | None, **parameters: Parameter) -> None:
        """Initialises a distribution of scalars, with each parameter as an attribute."""
        tensors = broadcast_all(*parameters.values())
        vars(self).update(zip(parameters, tensors, strict=True))
        Distribution.__init__(self, tensors[0].shape, (), validate_args)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Sets whether parameters and values are checked. Each check waits for its tensor."""
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: needs True or False, not {value!r}")
        Distribution._validate_args = value

    def _require(self, name: str, value: Any, constraint: constraints.Constraint) -> None:
        tensor = value.detach() if isinstance(value, Tensor) else as_tensor(value)
        with no_grad():
            valid = constraint.check(tensor)
        kind = type(self).__name__
        if not holds(valid, f"{kind}: {name} must satisfy {type(constraint).__name__[1:]}"):
            found = "" if tensor._layout.levels else f", but is {tensor}"
            raise ValueError(f"{kind}: {name} must satisfy the constraint {constraint}{found}")

    def _validate_sample(self, value: Tensor) -> None:
        kind, event = type(self).__name__, self._event_shape
        if not isinstance(value, Tensor):
            raise ValueError(f"{kind}: value must be a Tensor, not {type(value).__name__}")
        fits = broadcast_shapes(value.shape, (*self._batch_shape, *event)) is not None
        if not fits or value.shape[value.dim() - len(event) :] != event:
            raise ValueError(
                f"{kind}: a value of shape {list(value.shape)} does not fit the batch shape "
                f"{list(self._batch_shape)} and the event shape {list(event)}"
            )
        if (support := self.support) is not None:
            self._require("value", value, support)

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        """The object that `expand` fills in. Only a subclass knows the attributes that it adds."""
        if _instance is None and type(self).__init__ is not cls.__init__:  # type: ignore[misc]
            raise NotImplementedError(f"{type(self).__name__} defines __init__ but not expand")
        return self.__new__(type(self)) if _instance is None else _instance

    def _expanded_attributes(self, batch_shape: Size) -> dict[str, Any]:
        """The attributes that `expand` replaces. By default they are the parameters."""
        found = {}
        for name, constraint in self.arg_constraints.items():
            if isinstance(value := vars(self).get(name), Tensor):
                event = value.shape[value.dim() - constraint.event_dim :]
                found[name] = value.expand(*batch_shape, *event) if batch_shape else value
        return found

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Self:
        """The same distributions with a larger batch shape. The parameters are not copied."""
        ours = next(x for x in type(self).__mro__ if x.__module__.startswith("flowjit."))
        new: Self = self._get_checked_instance(ours, _instance)
        shape = Size(batch_shape)
        if broadcast_shapes(self._batch_shape, shape) != shape:
            raise RuntimeError(
                f"expand: the batch shape {list(self._batch_shape)} cannot become {list(shape)}"
            )
        already = vars(new)
        already.update(vars(self) | self._expanded_attributes(shape) | already, _batch_shape=shape)
        return new

    @property
    def batch_shape(self) -> Size:
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        return self._event_shape

    def _undefined(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {name}")

    @property
    def mean(self) -> Tensor:
        raise self._undefined("mean")

    @property
    def mode(self) -> Tensor:
        raise self._undefined("mode")

    @property
    def variance(self) -> Tensor:
        raise self._undefined("variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """Samples that have no gradient."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """Samples through which gradients reach the parameters."""
        raise self._undefined("rsample")

    def sample_n(self, n: int) -> Tensor:
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the probability, of each event in `value`."""
        raise self._undefined("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        raise self._undefined("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        raise self._undefined("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible event, along a new first dimension."""
        raise self._undefined("enumerate_support")

    def _enumerated(self, events: Tensor, expand: bool) -> Tensor:
        events = events.reshape(len(events), *[1] * len(self._batch_shape), *self._event_shape)
        return events.expand(self._extended_shape([len(events)])) if expand else events

    def entropy(self) -> Tensor:
        raise self._undefined("entropy")

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    def __repr__(self) -> str:
        shown = {
            name: x for name in self.arg_constraints if (x := vars(self).get(name)) is not None
        }
        parts = (
            f"{name}: {x.shape if isinstance(x, Tensor) and x.numel() != 1 else x}"
            for name, x in shown.items()
        )
        return f"{type(self).__name__}({', '.join(parts)})"


class ExponentialFamily(Distribution):
    """A subclass that defines `_natural_params` and `_log_normalizer` gets its KL divergence.

    With `_mean_carrier_measure`, it gets its entropy too.
    """

    _natural_params: Any
    _log_normalizer: Any
    _mean_carrier_measure: Any

    def _tangent(self, at: Sequence[Any]) -> Tensor:
        """The log-normaliser's tangent plane at these distributions, evaluated at `at`."""
        own = tuple(self._natural_params)
        height, pull_back = vjp(self._log_normalizer, *own)
        total: Tensor = height
        for slope, start, end in zip(pull_back(ones_like(height)), own, at, strict=True):
            total = total + _sum_rightmost(slope * (end - start), start.dim() - height.dim())
        return total

    def entropy(self) -> Tensor:
        if not hasattr(self, "_mean_carrier_measure"):
            raise self._undefined("entropy")
        return self._tangent([0] * len(self._natural_params)).sub(self._mean_carrier_measure)


def uniform_like(like: Tensor, shape: Shape) -> Tensor:
    return rand(shape, dtype=like.dtype, device=like.device)


def open_uniform_like(like: Tensor, shape: Shape) -> Tensor:
    """Uniform in (0, 1): a zero becomes half of the step between `rand`'s values."""
    return uniform_like(like, shape).clamp(min=finfo(like.dtype).eps / 4)


def normal_like(like: Tensor, shape: Shape) -> Tensor:
    dtype = like.dtype if like.is_floating_point() else None
    return randn(shape, dtype=dtype, device=like.device)
