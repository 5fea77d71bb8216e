"""Roots of unity, and a cache for the tables that are made of them."""

from collections.abc import Callable, Hashable
from math import pi

from flowjit.core.modes import current_mode, flush_for
from flowjit.core.op import Op, on_forget_plans
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import NO_GRADIENT
from flowjit.ir import build
from flowjit.ir.dtypes import F64
from flowjit.ir.graph import Value
from flowjit.ir.scalar import Expr, apply, cast, eq, select

MOST_BYTES, MOST_TABLES = 2**26, 256
_cache: dict[Hashable, Tensor] = {}  # From the least recently used.
on_forget_plans.append(_cache.clear)


def _root(power: Expr, part: Expr, order: Expr) -> Expr:
    """The angle is reduced in integers, so the error does not grow with it, and zeros are exact."""
    power = apply("rem", power, order)
    nearest = apply("quot", power * 8 + order, order * 2)  # In quarter turns.
    angle = cast(power * 4 - nearest * order, F64) / cast(order, F64) * (pi / 2)
    quarters = nearest + part  # -sin(x) is the cosine a quarter turn later.
    value = select(eq(quarters & 1, 0), apply("cos", angle), apply("sin", angle))
    return select(eq((quarters + 1) & 2, 0), value, 0.0 - value)


def _define_roots(powers: Value, order: Value) -> Value:
    shape = (*powers.shape, 2)
    return build.map_(_root, build.broadcast(powers, shape, [0]), build.iota(shape, [0, 1]), order)


_roots = Op("fft_roots", _define_roots, listed_as="fft.fftn", vjp=NO_GRADIENT)


def roots(powers: Tensor, order: int) -> Tensor:
    """exp(-2πi k / order) for each k of a vector, as pairs of float64."""
    return _roots.run((), powers, order)


def cached(make: Callable[..., Tensor], *arguments: Hashable) -> Tensor:
    """`make(*arguments)`, which nobody may write to.

    A dump or an exported program holds the ops that make it, since its tensors may have no values.
    There is no lock, which a fork could inherit: at worst two threads make the same table.
    """
    if current_mode() is not None:
        return make(*arguments)
    key = (make, *arguments)
    table = _cache.pop(key, None)
    if table is not None:
        _cache[key] = table
        return table
    table = make(*arguments)
    flush_for(table._storage)  # A compiled call might fail before it gives the table its values.
    if table._layout.nbytes <= MOST_BYTES:
        _cache[key] = table
        total = 0
        for count, (old, kept) in enumerate(reversed(_cache.copy().items())):
            total += kept._layout.nbytes
            if total > MOST_BYTES or count >= MOST_TABLES:
                _cache.pop(old, None)
    return table
