"""`Transform`, and the transforms that are built from others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from flowjit.core.tensor import Tensor
from flowjit.distributions import constraints
from flowjit.distributions.distribution import Shape
from flowjit.distributions.utils import _sum_rightmost
from flowjit.ops.creation import zeros_like
from flowjit.ops.shape.cat_split import cat, stack


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor) or isinstance(second, Tensor):
        return first is second or bool((first == second).all())
    return bool(first == second)


class Transform:
    """A map with a log-determinant. A subclass defines `_call` and `_inverse`.

    With `cache_size=1` it remembers its last call, and inverts that result exactly.
    """

    bijective: Any = False
    domain: Any
    codomain: Any
    # The constructor's arguments, for `==`, `repr` and `with_cache`. None if they are not known.
    _arguments: tuple[str, ...] | None = None

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: cache_size must be 0 or 1, not {cache_size}")
        self._cache_size = cache_size
        self._cached_x_y: tuple[Any, Any] = None, None
        super().__init__()

    @property
    def event_dim(self) -> int:
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError(f"{self}: its domain and codomain differ in event_dim")
        return int(self.domain.event_dim)

    @property
    def inv(self) -> Transform:
        return _InverseTransform(self)

    @property
    def sign(self) -> Any:
        """The sign of the derivative, for a bijection of scalars."""
        raise NotImplementedError(f"{type(self).__name__} does not define sign")

    def with_cache(self, cache_size: int = 1) -> Transform:
        if cache_size == self._cache_size:
            return self
        kind: Any = type(self)
        if self._arguments is None and kind.__init__ is not Transform.__init__:
            raise NotImplementedError(f"{kind.__name__} does not define with_cache")
        new: Transform = kind(*self._values(), cache_size=cache_size)
        return new

    def _values(self) -> list[Any]:
        return [getattr(self, name) for name in self._arguments or ()]

    def __eq__(self, other: Any) -> bool:
        if self._arguments is None or type(self) is not type(other):
            return self is other
        return all(map(_same, self._values(), other._values()))

    def __hash__(self) -> int:
        return id(self) if self._arguments is None else hash(type(self))

    def __call__(self, x: Tensor) -> Tensor:
        if not self._cache_size:
            return self._call(x)
        if x is not self._cached_x_y[0]:
            self._cached_x_y = x, self._call(x)
        y: Tensor = self._cached_x_y[1]
        return y

    def _inv_call(self, y: Tensor) -> Tensor:
        if not self._cache_size:
            return self._inverse(y)
        if y is not self._cached_x_y[1]:
            self._cached_x_y = self._inverse(y), y
        x: Tensor = self._cached_x_y[0]
        return x

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _call")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """`log(abs(det(dy/dx)))` for each event, where `y` is the transform of `x`."""
        raise NotImplementedError(f"{type(self).__name__} does not define log_abs_det_jacobian")

    def forward_shape(self, shape: Shape) -> Shape:
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        return shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._values()))})"


class _InverseTransform(Transform):
    _arguments = ("inv",)

    def __init__(self, transform: Transform, cache_size: int | None = None) -> None:
        self._inv = transform if cache_size is None else transform.with_cache(cache_size)
        super().__init__(self._inv._cache_size)

    inv = property(lambda self: self._inv)
    domain = property(lambda self: self._inv.codomain)
    codomain = property(lambda self: self._inv.domain)
    bijective = property(lambda self: self._inv.bijective)
    sign = property(lambda self: self._inv.sign)

    def __call__(self, x: Tensor) -> Tensor:
        return self._inv._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._inv.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return self._inv.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._inv.forward_shape(shape)


def with_event_dim(constraint: Any, event_dim: int) -> Any:
    more = event_dim - constraint.event_dim
    return constraints.independent(constraint, more) if more else constraint


def _cached(parts: Sequence[Transform], cache_size: int) -> list[Transform]:
    return [x.with_cache(cache_size) if cache_size else x for x in parts]


def _domain_of(parts: Sequence[Transform]) -> Any:
    if not parts:
        return constraints.real
    dims = 0
    for part in reversed(parts):
        dims = part.domain.event_dim + max(dims - part.codomain.event_dim, 0)
    return with_event_dim(parts[0].domain, dims)


class ComposeTransform(Transform):
    """Applies each of `parts` in turn."""

    _arguments = ("parts",)

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = _cached(parts, cache_size)

    inv = property(lambda self: ComposeTransform([x.inv for x in reversed(self.parts)]))
    domain = property(lambda self: _domain_of(self.parts))
    codomain = property(lambda self: self.inv.domain)
    bijective = property(lambda self: all(x.bijective for x in self.parts))
    sign = property(lambda self: prod(x.sign for x in self.parts))

    def __call__(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms, dims = [], self.domain.event_dim
        for k, part in enumerate(self.parts, 1):
            after = y if k == len(self.parts) else part(x)
            dims -= part.domain.event_dim
            terms.append(_sum_rightmost(part.log_abs_det_jacobian(x, after), dims))
            x, dims = after, dims + part.codomain.event_dim
        return sum(terms[1:], terms[0]) if terms else zeros_like(x)

    def forward_shape(self, shape: Shape) -> Shape:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        for part in reversed(self.parts):
            shape = part.inverse_shape(shape)
        return shape


identity_transform = ComposeTransform([])


class IndependentTransform(Transform):
    """Takes more dimensions as part of each event, and sums the log-determinant over them."""

    _arguments = ("base_transform", "reinterpreted_batch_ndims")

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        (self.base_transform,) = _cached([base_transform], cache_size)
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.domain = constraints.independent(base_transform.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(base_transform.codomain, reinterpreted_batch_ndims)
        self.bijective = base_transform.bijective

    sign = property(lambda self: self.base_transform.sign)

    def _call(self, x: Tensor) -> Tensor:
        return self.base_transform(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.base_transform.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        each = self.base_transform.log_abs_det_jacobian(x, y)
        return _sum_rightmost(each, self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.base_transform.inverse_shape(shape)


class _Piecewise(Transform):
    """A transform for each piece of a tensor along `dim`."""

    _join: Callable[..., Tensor]

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = _cached(tseq, cache_size), dim
        self.bijective = all(x.bijective for x in tseq)

    def _split(self, x: Tensor) -> Sequence[Tensor]:
        raise NotImplementedError

    def _each(self, function: Callable[..., Tensor], *tensors: Tensor) -> list[Tensor]:
        return [function(*x) for x in zip(self.transforms, *map(self._split, tensors), strict=True)]

    def _call(self, x: Tensor) -> Tensor:
        return self._join(self._each(lambda part, piece: part(piece), x), self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._join(self._each(lambda part, piece: part.inv(piece), y), self.dim)


class StackTransform(_Piecewise):
    """Applies one transform to each position along `dim`."""

    _arguments, _join = ("transforms", "dim"), staticmethod(stack)
    domain = property(lambda self: constraints.stack([x.domain for x in self.transforms], self.dim))
    codomain = property(lambda x: constraints.stack([y.codomain for y in x.transforms], x.dim))

    def _split(self, x: Tensor) -> Sequence[Tensor]:
        return x.unbind(self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return stack(self._each(lambda t, a, b: t.log_abs_det_jacobian(a, b), x, y), self.dim)


class CatTransform(_Piecewise):
    """Splits along `dim` into pieces of `lengths`, and applies one transform to each."""

    _arguments, _join = ("transforms", "dim", "lengths"), staticmethod(cat)

    def __init__(
        self, tseq: Sequence[Transform], dim: int = 0, lengths: Any = None, cache_size: int = 0
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.lengths = [1] * len(tseq) if lengths is None else list(lengths)
        self.domain = constraints.cat([x.domain for x in tseq], dim, self.lengths)
        self.codomain = constraints.cat([x.codomain for x in tseq], dim, self.lengths)

    def _split(self, x: Tensor) -> Sequence[Tensor]:
        return x.split(self.lengths, self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        dims, dim = self.event_dim, self.dim % x.dim()
        terms = self._each(
            lambda t, a, b: _sum_rightmost(t.log_abs_det_jacobian(a, b), dims - t.event_dim), x, y
        )
        return cat(terms, dim) if dim < x.dim() - dims else sum(terms[1:], terms[0])
