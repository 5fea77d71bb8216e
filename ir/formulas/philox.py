"""Random numbers as a function of a seed and a counter: Philox4x32-10, of Salmon et al. (2011).

A word is 32 bits, held in an int64 so that a product keeps its upper half.
"""

from flowjit.ir.dtypes import BF16, F16, F32, F64, I32, I64, DType, compute_type
from flowjit.ir.formulas import trigonometric
from flowjit.ir.formulas.basic import log, sqrt
from flowjit.ir.scalar import Expr, cast, const

Words = tuple[Expr, Expr, Expr, Expr]

_MASK = 2**32 - 1
_DIGITS = {BF16: 8, F16: 11, F32: 24}


def _halves(number: Expr) -> tuple[Expr, Expr]:
    return number & _MASK, (number >> 32) & _MASK


def words(seed: Expr, counter: Expr) -> Words:
    (a, b), c, d, keys = _halves(counter), const(I64, 0), const(I64, 0), _halves(seed)
    for done in range(10):
        first, second = (keys[0] + done * 0x9E3779B9) & _MASK, (keys[1] + done * 0xBB67AE85) & _MASK
        (low_a, high_a), (low_c, high_c) = _halves(a * 0xD2511F53), _halves(c * 0xCD9E8D57)
        a, b, c, d = high_c ^ b ^ first, low_c, high_a ^ d ^ second, low_a
    return a, b, c, d


def _leading(word: Expr, bits: int, dtype: DType) -> Expr:
    """The top `bits` as a fraction. Every processor has a vector conversion from int32."""
    return cast(cast(word >> (32 - bits), I32), dtype) * 2.0**-bits


def uniform(first: Expr, second: Expr, dtype: DType) -> Expr:
    """Uniform in [0, 1), in steps that `dtype` holds exactly. It has the compute type."""
    if dtype is F64:
        return _leading(first, 26, F64) + _leading(second, 27, F64) * 2.0**-26
    return _leading(first, _DIGITS[dtype], F32)


def uniform_nonzero(first: Expr, second: Expr, dtype: DType) -> Expr:
    """Uniform in (0, 1], with two words of resolution near 0 so that tails are accurate."""
    wide = compute_type(dtype)
    return _leading(first, 31, wide) + (_leading(second, 31, wide) + 2.0**-32) * 2.0**-31


def normal(bits: Words, dtype: DType) -> Expr:
    """A standard normal number, by the Box-Muller transform."""
    radius = sqrt(-2.0 * log(uniform_nonzero(*bits[:2], dtype)))
    angle = 2.0 * uniform(*bits[2:], compute_type(dtype))
    return radius * trigonometric.sin_pi(angle)


def bounded(bits: Words, span: Expr) -> Expr:
    """A uniform integer in [0, span): the unsigned `span` times a 96-bit fraction, floored."""
    (low, high), carried = _halves(span), const(I64, 0)
    for word in bits[:3]:
        rest, over = _halves(carried)
        carried = word * high + over + _halves(word * low + rest)[1]
    return carried
