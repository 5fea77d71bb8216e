"""`biject_to` and `transform_to`, which give a map from unconstrained numbers into a constraint."""

from __future__ import annotations

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from flowjit.distributions import constraints as c
from flowjit.distributions import transforms as t

__all__ = ["ConstraintRegistry", "biject_to", "transform_to"]


class ConstraintRegistry:
    """Call it with a constraint to get its transform."""

    def __init__(self) -> None:
        self._registry: dict[type, Callable[[Any], t.Transform]] = {}

    def register(self, constraint: Any, factory: Any = None) -> Any:
        """Sets the function from a constraint of this class to its transform. It can decorate."""
        if factory is None:
            return lambda function: self.register(constraint, function)
        kind = type(constraint) if isinstance(constraint, c.Constraint) else constraint
        if not (isinstance(kind, type) and issubclass(kind, c.Constraint)):
            raise TypeError(f"register: needs a Constraint or its class, not {constraint!r}")
        self._registry[kind] = factory
        return factory

    def __reduce_ex__(self, protocol: Any) -> Any:
        """The two built-in registries are pickled by name."""
        for name in ("biject_to", "transform_to"):
            if globals()[name] is self:
                return resolve_name, (f"{__package__}:{name}",)
        return super().__reduce_ex__(protocol)

    def __call__(self, constraint: c.Constraint) -> t.Transform:
        if type(constraint) not in self._registry:
            raise NotImplementedError(f"no transform is registered for {constraint!r}")
        return self._registry[type(constraint)](constraint)


def _stretched(first: t.Transform, loc: Any, scale: Any) -> t.Transform:
    return t.ComposeTransform([first, t.AffineTransform(loc, scale)])


def _into_interval(x: Any) -> t.Transform:
    return _stretched(t.SigmoidTransform(), x.lower_bound, x.upper_bound - x.lower_bound)


def _registry() -> ConstraintRegistry:
    to = ConstraintRegistry()
    to.register(c.real, lambda x: t.identity_transform)
    for kind in (c.greater_than, c.greater_than_eq):
        to.register(kind, lambda x: _stretched(t.ExpTransform(), x.lower_bound, 1))
    to.register(c.less_than, lambda x: _stretched(t.ExpTransform(), x.upper_bound, -1))
    to.register(c.interval, _into_interval)
    to.register(c.half_open_interval, _into_interval)
    to.register(c.corr_cholesky, lambda x: t.CorrCholeskyTransform())
    to.register(
        c.independent,
        lambda x: t.IndependentTransform(to(x.base_constraint), x.reinterpreted_batch_ndims),
    )
    to.register(c.MixtureSameFamilyConstraint, lambda x: to(x.base_constraint))
    to.register(c.cat, lambda x: t.CatTransform([*map(to, x.cseq)], x.dim, x.lengths))
    to.register(c.stack, lambda x: t.StackTransform([*map(to, x.cseq)], x.dim))
    return to


biject_to, transform_to = _registry(), _registry()
biject_to.register(c.simplex, lambda x: t.StickBreakingTransform())
transform_to.register(c.simplex, lambda x: t.SoftmaxTransform())
transform_to.register(c.lower_cholesky, lambda x: t.LowerCholeskyTransform())
transform_to.register(c.positive_definite, lambda x: t.PositiveDefiniteTransform())
transform_to.register(c.positive_semidefinite, lambda x: t.PositiveDefiniteTransform())
