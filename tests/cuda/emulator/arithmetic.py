"""What PTX's arithmetic instructions compute, on NumPy arrays with an element for each thread.

The approximate instructions give correctly rounded results, which is within their error bounds.
"""

import ctypes
import ctypes.util
import operator
from fractions import Fraction
from functools import cache

import ml_dtypes
import numpy as np

TYPES = {
    **{f"{kind}{n}": np.dtype(f"uint{n}") for kind in "bu" for n in (8, 16, 32, 64)},
    **{f"s{n}": np.dtype(f"int{n}") for n in (8, 16, 32, 64)},
    **{f"f{n}": np.dtype(f"float{n}") for n in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "pred": np.dtype(bool),
}
U32, U64 = TYPES["u32"], TYPES["u64"]
_DIRECTIONS = {"rz", "rm", "rp"}
_TO_INTEGER = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_COMPARISONS = {
    **{name: getattr(operator, name) for name in ("eq", "lt", "le", "gt", "ge")},
    **{"lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge},
    "ne": lambda a, b: (a < b) | (a > b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}


def unsigned(dtype):
    return TYPES[f"u{8 * dtype.itemsize}"]


def _is_float(dtype):
    return dtype.kind not in "iub"


@cache
def _fma(dtype):
    """NumPy has none, so this calls the C library's."""
    if dtype.itemsize == 2:
        return lambda a, b, c: (a.astype(np.float64) * b.astype(np.float64) + c).astype(dtype)
    import numba  # Only now, since a test checks that a warm process never imports it.

    function = ctypes.CDLL(ctypes.util.find_library("m"))["fma" + "f" * (dtype.itemsize == 4)]
    function.restype = kind = np.ctypeslib.as_ctypes_type(dtype)
    function.argtypes = [kind] * 3
    signature = f"{dtype}({dtype}, {dtype}, {dtype})"
    return numba.vectorize([signature])(lambda a, b, c: function(a, b, c))


def _directed(nearest, exact, direction):
    """Moves a result that was rounded to the nearest, if it lies on the wrong side of the truth."""

    def compute(*operands):
        operands = np.broadcast_arrays(*operands)
        result = np.array(nearest(*operands))
        for k in np.flatnonzero(np.all([np.isfinite(x) for x in operands], 0)):
            truth, found = exact(*(Fraction(x[k].item()) for x in operands)), result[k].item()
            goes_up = direction == "rp" or (direction == "rz" and truth < 0)
            if found < truth if goes_up else found > truth:
                result[k] = np.nextafter(
                    result[k], result.dtype.type(np.inf if goes_up else -np.inf)
                )
        return result

    return compute


def _flushed(x):
    return np.where(abs(x) < np.finfo(x.dtype).tiny, x * 0, x) if x.dtype.kind == "f" else x


def _high_product(a, b):
    if a.dtype.itemsize < 8:
        wide = np.int64 if a.dtype.kind == "i" else np.uint64
        return (a.astype(wide) * b.astype(wide) >> 8 * a.dtype.itemsize).astype(a.dtype)
    (a0, a1), (b0, b1) = ((x.view(U64) & 0xFFFFFFFF, x.view(U64) >> 32) for x in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 32)
    high = (a1 * b1 + (middle >> 32) + ((a0 * b1 + (middle & 0xFFFFFFFF)) >> 32)).view(a.dtype)
    return high - b * (a < 0) - a * (b < 0)


def _remainder(a, b):
    """A GPU does not trap at a divisor of zero, and its result is unspecified."""
    return np.fmod(a, np.where((b == 0) | ((b < 0) & (b + 1 == 0)), 1, b).astype(b.dtype))


def _shift(x, count, left):
    """A count past the width shifts everything out."""
    bits = 8 * x.dtype.itemsize
    some = np.minimum(count, bits - 1).astype(x.dtype)
    rest = (count >= bits).astype(x.dtype)
    return x << some << rest if left else x >> some >> rest


def _low_ones(dtype, count):
    return ~_shift(~np.zeros(1, unsigned(dtype)), count & 255, left=True)


def _insert_bits(field, base, position, length):
    mask = _shift(_low_ones(base.dtype, length), position & 255, left=True)
    return base & ~mask | _shift(field, position & 255, left=True) & mask


def _extract_bits(x, position, length):
    mask = _low_ones(x.dtype, length).view(x.dtype)
    field = _shift(x, position & 255, left=False) & mask
    top = mask ^ (mask.view(unsigned(x.dtype)) >> 1).view(x.dtype)
    return (field ^ top) - top if x.dtype.kind == "i" else field


def _permute_bytes(low, high, selector):
    both, result = high.astype(U64) << 32 | low, 0
    for k in range(4):
        nibble = selector.astype(U64) >> 4 * k
        byte = both >> (nibble & 7) * 8 & 255
        result = result | np.where(nibble & 8, (byte >> 7) * 255, byte) << 8 * k
    return result.astype(U32)


def _funnel_shift(modifiers):
    def shift(low, high, count):
        count = np.minimum(count, 32) if "clamp" in modifiers else count & 31
        both = high.astype(U64) << 32 | low
        return (both << count >> 32 if "l" in modifiers else both >> count).astype(U32)

    return shift


def _leading_zeros(x):
    for step in (1, 2, 4, 8, 16, 32)[: 6 if x.dtype.itemsize == 8 else 5]:
        x = x | x >> step
    return np.bitwise_count(~x).astype(U32)


def _to_integer(x, dtype, rounding):
    """It saturates. NaN gives 0, or with 64 bits on either side, the top bit alone."""
    limits, whole = np.iinfo(dtype), rounding(x.astype(np.float64))
    top_bit = np.array([1 << limits.bits - 1], unsigned(dtype)).view(dtype)
    result = np.where((whole > limits.min) & (whole < limits.max), whole, 0).astype(dtype)
    result[whole <= limits.min], result[whole >= limits.max] = limits.min, limits.max
    result[whole != whole] = top_bit[0] if 8 in (x.dtype.itemsize, dtype.itemsize) else 0
    return result


def _conversion(modifiers, target, source):
    rounding = next((_TO_INTEGER[x] for x in modifiers if x in _TO_INTEGER), None)
    if not _is_float(target):
        if _is_float(source):
            return lambda x: _to_integer(x, target, rounding)
        if "sat" in modifiers:
            raise NotImplementedError("a saturating conversion of integers")
    if "sat" in modifiers:
        return lambda x: np.fmin(np.fmax(x, 0), 1).astype(target)
    return lambda x: (rounding(x) if rounding else x).astype(target)


def _comparison(modifiers):
    kind = modifiers[0]
    if {"and", "or", "xor"} & {*modifiers}:
        raise NotImplementedError("a comparison that is combined with a predicate")
    if kind in _COMPARISONS:
        return _COMPARISONS[kind]
    return lambda a, b: _COMPARISONS[kind.removesuffix("u")](a, b) | _COMPARISONS["nan"](a, b)


def _in_float64(function):
    return lambda x: function(x.astype(np.float64)).astype(x.dtype)


_ANY_TYPE = {
    "abs": np.abs, "add": operator.add, "and": operator.and_, "max": np.fmax, "min": np.fmin,
    "neg": operator.neg, "not": operator.invert, "or": operator.or_, "sub": operator.sub,
    "xor": operator.xor,
}  # fmt: skip
_FLOAT = {
    "copysign": lambda sign, x: np.copysign(x, sign),
    "div": operator.truediv,
    "ex2": _in_float64(np.exp2),
    "lg2": _in_float64(np.log2),
    "mul": operator.mul,
    "rcp": np.reciprocal,
    "rsqrt": _in_float64(lambda x: 1 / np.sqrt(x)),
    "sqrt": np.sqrt,
}
_EXACT = {
    "add": operator.add, "cvt": operator.pos, "fma": lambda a, b, c: a * b + c,
    "mul": operator.mul, "sub": operator.sub,
}  # fmt: skip


def _integer_product(name, modifiers, dtype):
    wide = np.dtype(f"{dtype.kind}{2 * dtype.itemsize}") if "wide" in modifiers else dtype
    product = _high_product if "hi" in modifiers else lambda a, b: a.astype(wide) * b.astype(wide)
    if name == "mul":
        return product, [dtype] * 2
    return lambda a, b, c: product(a, b) + c, [dtype, dtype, wide]


def _unrounded(name, modifiers, count):
    *others, dtype = (TYPES[x] for x in modifiers if x in TYPES)
    same = [dtype] * count
    if name == "cvt":
        return _conversion(modifiers, others[0], dtype), same
    if name == "setp":
        return _comparison(modifiers), same
    if name == "selp":
        return lambda a, b, chosen: np.where(chosen, a, b), [dtype, dtype, TYPES["pred"]]
    if name in _ANY_TYPE and not {"cc", "sat", "NaN"} & {*modifiers}:
        return _ANY_TYPE[name], same
    if _is_float(dtype):
        return (_fma(dtype) if name == "fma" else _FLOAT[name]), same
    if name in ("mul", "mad") and "cc" not in modifiers:
        return _integer_product(name, modifiers, dtype)
    return {
        "bfe": (_extract_bits, [dtype, U32, U32]),
        "bfi": (_insert_bits, [dtype, dtype, U32, U32]),
        "clz": (_leading_zeros, same),
        "div": (lambda a, b: (a - _remainder(a, b)) // b, same),
        "popc": (lambda x: np.bitwise_count(x).astype(U32), same),
        "prmt": (_permute_bytes, same),
        "rem": (_remainder, same),
        "shf": (_funnel_shift(modifiers), same),
        "shl": (lambda x, n: _shift(x, n, left=True), [dtype, U32]),
        "shr": (lambda x, n: _shift(x, n, left=False), [dtype, U32]),
    }[name]


def semantics(name, modifiers, count):
    """The function of an instruction with `count` sources, and the type of each of those."""
    function, types = _unrounded(name, modifiers, count)
    for direction in _DIRECTIONS.intersection(modifiers):
        function = _directed(function, _EXACT[name], direction)
    if "ftz" in modifiers:
        return lambda *operands: _flushed(function(*map(_flushed, operands))), types
    return function, types
