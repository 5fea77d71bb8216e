"""Vector math: expands exp, log, tanh, sin, cos, tan, pow and half casts into plain arithmetic.

The polynomials are Chebyshev fits on the reduced ranges, with coefficients in ascending order.
"""

from collections.abc import Callable, Iterable
from math import inf, log, nan
from typing import NamedTuple

from flowjit.ir import scalar
from flowjit.ir.cost import is_serial
from flowjit.ir.dtypes import F32, F64, HALVES, same_size_integer
from flowjit.ir.formulas import trigonometric
from flowjit.ir.formulas.basic import BIAS, FRACTION_BITS, frexp, has_sign_bit, polynomial
from flowjit.ir.scalar import Expr, bitcast, cast, const, eq, fma, ne, select
from flowjit.lowering.half_casts import converted
from flowjit.lowering.target import Target

# `select(condition, rare, usual)`, which may skip computing `rare` if no lane needs it.
RareBranch = Callable[[Expr, tuple[Expr, ...], tuple[Expr, ...]], tuple[Expr, ...]]


class _Format(NamedTuple):
    log2_parts: tuple[float, float]  # The first is short enough for an exponent to scale exactly.
    exp_range: tuple[float, float]  # Beyond it, exp is 0 or infinite.
    exp: tuple[float, ...]  # e^r = 1 + r + r² P(r), for |r| <= log(2) / 2
    log: tuple[float, ...]  # log((1 + s) / (1 - s)) = 2s + s³ P(s²), for |s| <= 3 - √8
    tanh: tuple[float, ...]  # tanh(x) = x + x³ P(x²), for |x| < 0.625


# fmt: off
_FORMATS = {
    F32: _Format(
        (0.693115234375, 3.1946184945309415e-05), (-104.0, 89.0),
        exp=(0.5, 0.166665767, 0.0416665542, 0.00836323288, 0.00139262508),
        log=(0.66666685, 0.399887784, 0.295800462),
        tanh=(-0.333333289, 0.133327697, -0.0538509096, 0.020997179, -0.00609671417),
    ),
    F64: _Format(
        (0.6931471805592082, 7.371002565167799e-13), (-746.0, 710.0),
        exp=(
            0.5000000000000001, 0.16666666666666669, 0.041666666666623824, 0.008333333333330039,
            0.0013888888917367081, 0.00019841269863171557, 2.4801521057868204e-05,
            2.7557268276905696e-06, 2.7620201591031547e-07, 2.5100472505694996e-08,
        ),
        log=(
            0.666666666666667, 0.3999999999989945, 0.28571428626001427, 0.22222211130560726,
            0.18182889433757515, 0.15331711346672997, 0.14616576421644387,
        ),
        tanh=(
            -0.3333333333333332, 0.13333333333326658, -0.05396825396139557, 0.021869488260559115,
            -0.008863229830925709, 0.0035920589774734554, -0.001455309297534642,
            0.0005874372860094381, -0.00023077616269519857, 7.959955735264808e-05,
            -1.724487449484433e-05,
        ),
    ),
}
# fmt: on


def _split_power(x: Expr, bias: int) -> tuple[Expr, Expr]:
    """For e^x = 2^n e^r: an integer that has `n + bias` in its low bits, and e^r."""
    # Adding this rounds to an integer.
    form, shifter = _FORMATS[x.dtype], 1.5 * 2.0 ** FRACTION_BITS[x.dtype] + bias
    shifted = fma(x, 1 / log(2), shifter)
    n = shifted - shifter
    r = fma(n, -form.log2_parts[1], fma(n, -form.log2_parts[0], x))
    return bitcast(shifted, same_size_integer(x.dtype)), polynomial(r, (1.0, 1.0, *form.exp))


def _exp(x: Expr) -> Expr:
    form, fraction_bits = _FORMATS[x.dtype], FRACTION_BITS[x.dtype]
    low, high = form.exp_range
    underflows = x < low
    x = select(x > high, high, x)
    x = select(x < low, low, x)
    exponent, rest = _split_power(x, 2 * BIAS[x.dtype])
    # 2^n may be out of range where the result is not, so it is applied in two halves.
    halves = exponent >> 1, exponent - (exponent >> 1)
    first, second = (bitcast(half << fraction_bits, x.dtype) for half in halves)
    # Underflow is slow on Intel, and a masked softmax would cause many.
    return rest * first * select(underflows, 0.0, second)


def _log(x: Expr) -> Expr:
    form = _FORMATS[x.dtype]
    fraction, n = frexp(x)
    f = fraction - 1.0
    s = f / (f + 2.0)
    # 2s is f - s f. Keeping the exact f apart from the small terms saves a rounding.
    small = fma(s, fma(s * s, polynomial(s * s, form.log), -f), n * form.log2_parts[1])
    result = fma(n, form.log2_parts[0], f + small)
    special = select(eq(x, 0.0), -inf, select(x < 0.0, nan, x))
    return select((x > 0.0) & (x < inf), result, special)


def _tanh(x: Expr) -> Expr:
    size = abs(x)
    square = size * size
    near_zero = fma(size * square, polynomial(square, _FORMATS[x.dtype].tanh), size)
    # From 20 on the result is 1, and the cap keeps the power in range.
    capped = select(size > 20.0, 20.0, size)
    exponent, rest = _split_power(capped + capped, BIAS[x.dtype])
    far = 1.0 - 2.0 / fma(rest, bitcast(exponent << FRACTION_BITS[x.dtype], x.dtype), 1.0)
    return scalar.apply("copysign", select(size < 0.625, near_zero, far), x)


def _trigonometric(op: str, x: Expr, target: Target, rare_branch: RareBranch) -> Expr:
    size = abs(x)
    reduced: tuple[Expr, ...] = trigonometric.reduce_payne_hanek(size)
    if target.fuses_multiply_add:
        large = size > trigonometric.CODY_WAITE_LIMIT[x.dtype]
        reduced = rare_branch(large, reduced, trigonometric.reduce_cody_waite(size))
    quadrant, rest = reduced
    if op == "cos":
        return trigonometric.sine_of(quadrant + 1, rest)
    result = (trigonometric.sine_of if op == "sin" else trigonometric.tangent_of)(quadrant, rest)
    return select(has_sign_bit(x), -result, result)


def _float32_power(x: Expr, y: Expr) -> Expr:
    """Through float64, whose spare bits absorb the error that the exponent multiplies."""
    size = cast(_exp(cast(y, F64) * _log(cast(abs(x), F64))), F32)
    fractional = ne(scalar.apply("trunc", y), y)
    odd = ~fractional & ne(scalar.apply("trunc", y * 0.5) * 2.0, y)
    result = select(odd, scalar.apply("copysign", size, x), size)
    result = select(fractional & (x < 0.0) & (x > -inf), nan, result)
    return select(eq(y, 0.0) | eq(x, 1.0) | (eq(x, -1.0) & eq(abs(y), inf)), 1.0, result)


_FUNCTIONS = {"exp": _exp, "log": _log, "tanh": _tanh}


def expand(roots: Iterable[Expr], target: Target, rare_branch: RareBranch) -> tuple[Expr, ...]:
    def rule(expr: Expr) -> Expr:
        if expr.op in _FUNCTIONS:
            return _FUNCTIONS[expr.op](*expr.args)
        if expr.op in ("sin", "cos", "tan"):
            return _trigonometric(expr.op, expr.args[0], target, rare_branch)
        # Most GPUs are very slow at float64, and their library has a float32 power.
        if expr.op == "pow" and not is_serial(expr) and not target.is_gpu:
            return _float32_power(*expr.args)
        if expr.op == "cast":
            return converted(expr.args[0], expr.dtype, target.converts_float16)
        if expr.op == "const" and expr.dtype in HALVES:
            return converted(const(F32, expr.attr), expr.dtype, target.converts_float16)
        return expr

    return scalar.rewrite(roots, rule)
