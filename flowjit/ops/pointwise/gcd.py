"""`gcd` and `lcm`."""

from __future__ import annotations

from flowjit.core import promotion
from flowjit.core.composite import composite
from flowjit.core.op import Op
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import NO_GRADIENT
from flowjit.ir import build
from flowjit.ir.dtypes import INTEGERS
from flowjit.ir.graph import Value
from flowjit.ops.routines.rows import greatest_common_divisor


def _define_gcd(*pair: Value) -> Value:
    shape = promotion.common_shape("gcd", *(x.shape for x in pair))
    dtype = promotion.common_dtype(*pair)
    promotion.require_dtype("gcd", dtype, INTEGERS)
    left, right = (build.broadcast(promotion.convert(x, dtype), shape) for x in pair)
    return greatest_common_divisor(left, right)


_gcd = Op("gcd", _define_gcd, vjp=NO_GRADIENT)


@composite("function method in_place out", INTEGERS, lambda f, t: [f(t(37), t(37))])
def gcd(input: Tensor, other: Tensor) -> Tensor:
    """The greatest common divisor, and 0 for two zeros."""
    return _gcd.run((), input, other)


@composite("function method in_place out")
def lcm(input: Tensor, other: Tensor) -> Tensor:
    """The least common multiple, or 0 if either operand is 0."""
    divisor = gcd(input, other)
    return (input // divisor.masked_fill(divisor == 0, 1) * other).abs()
