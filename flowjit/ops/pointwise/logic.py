"""Logic on truth values and on bits."""

from flowjit.core.pointwise import Rules, binary, unary
from flowjit.ir.dtypes import BOOL, INTEGERS
from flowjit.ir.scalar import Expr, select

__all__ = [
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
]

_LOGICAL = Rules(logical=True, numbers=0)
_BITWISE = Rules((BOOL, *INTEGERS))


@binary(_LOGICAL)
def logical_and(x: Expr, y: Expr) -> Expr:
    """Whether both elements are nonzero."""
    return x & y


@binary(_LOGICAL)
def logical_or(x: Expr, y: Expr) -> Expr:
    """Whether either element is nonzero."""
    return x | y


@binary(_LOGICAL)
def logical_xor(x: Expr, y: Expr) -> Expr:
    """Whether exactly one element is nonzero."""
    return x ^ y


@unary(_LOGICAL)
def logical_not(x: Expr) -> Expr:
    """Whether each element is zero."""
    return ~x


@binary(_BITWISE)
def bitwise_and(x: Expr, y: Expr) -> Expr:
    """`input & other`."""
    return x & y


@binary(_BITWISE)
def bitwise_or(x: Expr, y: Expr) -> Expr:
    """`input | other`."""
    return x | y


@binary(_BITWISE)
def bitwise_xor(x: Expr, y: Expr) -> Expr:
    """`input ^ other`."""
    return x ^ y


@unary(Rules((BOOL, *INTEGERS), exact_out=True))
def bitwise_not(x: Expr) -> Expr:
    """`~input`."""
    return ~x


def _in_range(count: Expr) -> Expr:
    return (count >= 0) & (count < count.dtype.bits)


@binary(Rules(INTEGERS))
def bitwise_left_shift(x: Expr, y: Expr) -> Expr:
    """`input << other`, and 0 if the count is out of range."""
    return select(_in_range(y), x << (y & (y.dtype.bits - 1)), 0)


@binary(Rules(INTEGERS))
def bitwise_right_shift(x: Expr, y: Expr) -> Expr:
    """`input >> other`. If the count is out of range, only the sign is left."""
    shifted = x >> select(_in_range(y), y, y.dtype.bits - 1)
    return shifted if x.dtype.is_signed else select(_in_range(y), shifted, 0)


class Methods:
    logical_and, logical_and_ = logical_and, logical_and.in_place
    logical_or, logical_or_ = logical_or, logical_or.in_place
    logical_xor, logical_xor_ = logical_xor, logical_xor.in_place
    logical_not, logical_not_ = logical_not, logical_not.in_place
    __and__, __rand__, __iand__ = bitwise_and.operator, bitwise_and.reflected, bitwise_and.in_place
    bitwise_and, bitwise_and_ = bitwise_and, bitwise_and.in_place
    __or__, __ror__, __ior__ = bitwise_or.operator, bitwise_or.reflected, bitwise_or.in_place
    bitwise_or, bitwise_or_ = bitwise_or, bitwise_or.in_place
    __xor__, __rxor__, __ixor__ = bitwise_xor.operator, bitwise_xor.reflected, bitwise_xor.in_place
    bitwise_xor, bitwise_xor_ = bitwise_xor, bitwise_xor.in_place
    __invert__, bitwise_not, bitwise_not_ = bitwise_not, bitwise_not, bitwise_not.in_place
    __lshift__, __rlshift__ = bitwise_left_shift.operator, bitwise_left_shift.reflected
    __ilshift__ = bitwise_left_shift_ = bitwise_left_shift.in_place
    __rshift__, __rrshift__ = bitwise_right_shift.operator, bitwise_right_shift.reflected
    __irshift__ = bitwise_right_shift_ = bitwise_right_shift.in_place
    bitwise_left_shift, bitwise_right_shift = bitwise_left_shift, bitwise_right_shift
