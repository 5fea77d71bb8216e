"""Logical ops, bitwise ops and shifts."""

from flowjit.core.pointwise import TypeRules, binary, unary
from flowjit.ir.dtypes import BOOL, INTEGERS
from flowjit.ir.scalar import Expr, select

_LOGICAL = TypeRules(logical=True, numbers="neither", on_complex="as_is")
_BITWISE = TypeRules((BOOL, *INTEGERS))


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


@binary(_BITWISE, operators="__and__ __rand__ __iand__")
def bitwise_and(x: Expr, y: Expr) -> Expr:
    """`input & other`."""
    return x & y


@binary(_BITWISE, operators="__or__ __ror__ __ior__")
def bitwise_or(x: Expr, y: Expr) -> Expr:
    """`input | other`."""
    return x | y


@binary(_BITWISE, operators="__xor__ __rxor__ __ixor__")
def bitwise_xor(x: Expr, y: Expr) -> Expr:
    """`input ^ other`."""
    return x ^ y


@unary(TypeRules((BOOL, *INTEGERS), exact_out=True), aliases="__invert__")
def bitwise_not(x: Expr) -> Expr:
    """`~input`."""
    return ~x


def _in_range(count: Expr) -> Expr:
    return (count >= 0) & (count < count.dtype.bits)


@binary(TypeRules(INTEGERS), operators="__lshift__ __rlshift__ __ilshift__")
def bitwise_left_shift(x: Expr, y: Expr) -> Expr:
    """`input << other`, and 0 if the count is out of range."""
    return select(_in_range(y), x << (y & (y.dtype.bits - 1)), 0)


@binary(TypeRules(INTEGERS), operators="__rshift__ __rrshift__ __irshift__")
def bitwise_right_shift(x: Expr, y: Expr) -> Expr:
    """`input >> other`. If the count is out of range, only the sign is left."""
    shifted = x >> select(_in_range(y), y, y.dtype.bits - 1)
    return shifted if x.dtype.is_signed else select(_in_range(y), shifted, 0)
