"""`isclose`, `allclose` and `equal`."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from flowjit.core import promotion
from flowjit.core.composite import composite, require_same_dtype
from flowjit.core.errors import InvalidError
from flowjit.core.op import Op, like_operands
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import NO_GRADIENT
from flowjit.ir import build
from flowjit.ir.dtypes import ALL, compute_type
from flowjit.ir.formulas.basic import is_nan
from flowjit.ir.formulas.complex_math import modulus
from flowjit.ir.graph import Value
from flowjit.ir.scalar import Expr, cast, eq


def _define_isclose(input: Value, other: Value, rtol: Value, atol: Value, nans: Value) -> Value:
    promotion.common_shape("isclose", input.shape, other.shape)
    is_exact = not input.dtype.is_differentiable
    size: Callable[[Expr], Expr] = modulus if input.dtype.is_complex else abs
    wide = compute_type(promotion.default_float() if is_exact else input.dtype)

    def close(x: Expr, y: Expr, relative: Expr, absolute: Expr, equal_nan: Expr) -> Expr:
        a, b = cast(x, wide), cast(y, wide)
        same = eq(x, y) if is_exact else eq(a, b)
        near = (size(a - b) <= absolute + size(cast(relative, wide) * b)) & (size(a - b) < inf)
        if is_exact:  # Unequal integers may round to the same float.
            near = near & (absolute + relative > 0.0)
        return same | near | (equal_nan & is_nan(a) & is_nan(b))

    tolerances = (promotion.convert(x, wide.real) for x in (rtol, atol))
    return build.map_(close, input, other, *tolerances, nans)


_isclose = Op("isclose", _define_isclose, like_operands, takes_complex=True, vjp=NO_GRADIENT)


@composite("function method", ALL, lambda f, t: [f(t(37), t(37), 0.5)])
def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `abs(input - other) <= atol + rtol * abs(other)`, or the two are equal."""
    require_same_dtype(input=input, other=other)
    if not (rtol >= 0 and atol >= 0):
        raise InvalidError(f"rtol and atol must not be negative, but are {rtol} and {atol}")
    return _isclose.run((), input, other, rtol, atol, equal_nan)


@composite("function method")
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@composite("function method")
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes and all elements are equal."""
    return input.shape == other.shape and bool((input == other).all())
