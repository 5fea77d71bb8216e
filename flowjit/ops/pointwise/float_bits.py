"""Ops on the parts of a float: `signbit`, `copysign`, `nextafter`, `ldexp` and `frexp`."""

from __future__ import annotations

from flowjit.core import promotion
from flowjit.core.composite import composite, require_same_dtype
from flowjit.core.op import Op, like_operands, zero
from flowjit.core.pointwise import TypeRules, binary, unary
from flowjit.core.return_types import MantissaAndExponent
from flowjit.core.tensor import Operand, Tensor
from flowjit.core.vjp import Vjp, same
from flowjit.ir import build
from flowjit.ir.dtypes import BOOL, F32, F64, FLOATS, I32, compute_type
from flowjit.ir.formulas import basic, complex_math, exponential
from flowjit.ir.graph import Graph, Value
from flowjit.ir.scalar import Expr, bitcast, cast, const, eq, ne, select


@unary(TypeRules(exact_out=True), "function method out")
def signbit(x: Expr) -> Expr:
    """Whether the sign bit is set, as it is for -0.0."""
    if x.dtype.is_floating_point:
        return basic.has_sign_bit(x)
    return x < 0 if x.dtype.is_signed else const(BOOL, False)


@binary(
    TypeRules(floating=True, numbers="other"),
    x=lambda grad, x, result: grad * (result.sign() * x.sign()),
    y=zero,
)
def copysign(x: Expr, y: Expr) -> Expr:
    """The magnitude of `input` with the sign of `other`."""
    return basic.copysign(x, y)


@binary(TypeRules((F32, F64), numbers="neither"), x=same, y=zero)
def nextafter(x: Expr, y: Expr) -> Expr:
    """The next representable value after `input` in the direction of `other`."""
    bits = basic.bits_of(x)
    moved = bitcast(select((x < y) ^ (x < 0.0), bits + 1, bits - 1), x.dtype)
    least = basic.copysign(bitcast(const(bits.dtype, 1), x.dtype), y)
    return select((x < y) | (y < x), select(eq(x, 0.0), least, moved), select(eq(x, y), y, x + y))


@binary(
    TypeRules(floating=True, numbers="neither", on_complex="conjugated"),
    x=lambda grad, n: grad.ldexp(n),
    n=lambda grad, result: grad * result * exponential.LOG_2,
)
def ldexp(x: Expr, n: Expr) -> Expr:
    """`input * 2 ** other`."""
    if x.dtype.is_complex:
        return x * complex_math.exp2(n)
    whole = basic.round_even(n)
    part = select(eq(n, whole), 1.0, basic.exp((n - whole) * exponential.LOG_2))
    return select(basic.is_infinite(n), x * basic.exp(n), basic.ldexp(x * part, whole))


def _define_frexp(input: Value) -> Graph:
    promotion.require_dtype("frexp", input.dtype, FLOATS)

    def parts(x: Expr) -> tuple[Expr, Expr]:
        (mantissa, exponent), plain = basic.frexp(abs(x), 0.5), ne(x, 0.0) & (abs(x) < float("inf"))
        return (
            cast(select(plain, basic.copysign(mantissa, x), x), input.dtype),
            cast(select(plain, exponent, 0.0), I32),
        )

    wide = build.cast(input, compute_type(input.dtype))
    return Graph((build.map_(lambda x: parts(x)[0], wide), build.map_(lambda x: parts(x)[1], wide)))


_frexp = Op(
    "frexp",
    _define_frexp,
    like_operands,
    vjp=Vjp("x", x=lambda grad, x: grad.ldexp(-x.frexp().exponent)),
)


@composite("function method out", FLOATS, lambda f, t: [f(t(37))])
def frexp(input: Tensor) -> MantissaAndExponent:
    """Splits each element into a mantissa, of magnitude in [0.5, 1), and a base-2 exponent."""
    return MantissaAndExponent(*_frexp.run_all((), input))


@composite("function method out")
def float_power(input: Operand, exponent: Operand) -> Tensor:
    """`input ** exponent`, in float64 or complex128."""
    if not isinstance(input, Tensor) and not isinstance(exponent, Tensor):
        raise TypeError("input or exponent must be a Tensor")
    wide = promotion.promote_types(promotion.result_type(input, exponent), F64)
    base, power = (x.to(wide) if isinstance(x, Tensor) else x * 1.0 for x in (input, exponent))
    result: Tensor = base**power
    return result


@composite("function method in_place out")
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 where `input` is negative, `values` where it is zero, and 1 where it is positive."""
    require_same_dtype(input=input, values=values)
    return values.where(input == 0, (input > 0).to(input.dtype))
