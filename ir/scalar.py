"""The scalar language shared by all three levels: typed, pure expressions.

The leaves depend on the level: `arg` in a map or a combiner; `read`, `scalar` and `state` in a
kernel; `var` in loops, where an expression may also be a vector (`lanes` > 1). Expressions are
interned, so `is` and `==` both mean "the same expression"; `eq` and `ne` compare values.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, Literal, NoReturn, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from flowjit.ir.dtypes import BOOL, HALVES, I64, DType, complex_type, compute_type

T = TypeVar("T")
Number: TypeAlias = bool | int | float
Operand: TypeAlias = "Expr | Number"
ScatterMode: TypeAlias = Literal["set", "add", "mul", "min", "max"]

_FLOAT = ("float",)
_INTEGER = ("uint", "int")
_NUMBER = ("uint", "int", "float")
_BITS = ("bool", "uint", "int")
_ANY = ("bool", "uint", "int", "float")

# The ops whose operands share one type, and the kinds of type that each accepts.
OPS: dict[str, tuple[str, ...]] = {
    "add": _NUMBER,  # Integers wrap around.
    "sub": _NUMBER,
    "mul": _NUMBER,
    "mul_high": ("int",),  # Only for int64: the upper half of the unsigned product.
    "neg": _NUMBER,
    "abs": _NUMBER,  # Clears the sign bit of a NaN too.
    "div": _FLOAT,
    "quot": _INTEGER,  # Rounds toward zero. Undefined for 0, and for the minimum over -1.
    "rem": _NUMBER,  # Has the dividend's sign. Undefined where `quot` is.
    "min": _ANY,  # NaN if either operand is. For -0.0 and 0.0, either one.
    "max": _ANY,
    "fma": _FLOAT,  # a * b + c, rounded once where the target can.
    "sqrt": _FLOAT,
    "floor": _FLOAT,
    "trunc": _FLOAT,
    "copysign": _FLOAT,
    "exp": _FLOAT,
    "log": _FLOAT,
    "tanh": _FLOAT,
    "sin": _FLOAT,
    "cos": _FLOAT,
    "tan": _FLOAT,
    "pow": _NUMBER,  # Undefined for a negative integer exponent.
    "and": _BITS,
    "or": _BITS,
    "xor": _BITS,
    "not": _BITS,
    "shl": _INTEGER,  # Undefined unless 0 <= count < bits.
    "shr": _INTEGER,  # Keeps the sign of a signed type.
    "eq": _ANY,
    "ne": _ANY,  # True for NaN; the other comparisons are false.
    "lt": _ANY,
    "le": _ANY,
}
# These take complex operands too, in a graph.
COMPLEX_OPS = frozenset("add sub mul neg div fma sqrt exp log tanh sin cos tan pow eq ne".split())
COMPARISONS = ("eq", "ne", "lt", "le")


class IRError(TypeError):
    """The IR is malformed."""


def unary(op: str) -> Callable[[Expr], Expr]:
    return lambda x: apply(op, x)


def _binary(op: str) -> Callable[[Operand, Operand], Expr]:
    return lambda left, right: apply(op, left, right)


def _reflected(op: str) -> Callable[[Operand, Operand], Expr]:
    return lambda right, left: apply(op, left, right)


class Expr:
    """One node of an expression. Build them with the operators and this module's functions."""

    __slots__ = ("__weakref__", "args", "attr", "dtype", "lanes", "op")
    op: str
    dtype: DType
    lanes: int
    args: tuple[Expr, ...]
    attr: Any

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("expressions are immutable")

    def __bool__(self) -> NoReturn:
        raise IRError("an IR expression has no truth value; use select()")

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("div"), _reflected("div")
    __lt__, __gt__ = _binary("lt"), _reflected("lt")
    __le__, __ge__ = _binary("le"), _reflected("le")
    __and__ = _binary("and")
    __or__ = _binary("or")
    __xor__ = _binary("xor")
    __lshift__ = _binary("shl")
    __rshift__ = _binary("shr")
    __neg__ = unary("neg")
    __abs__ = unary("abs")
    __invert__ = unary("not")


_interned: WeakValueDictionary[Hashable, Expr] = WeakValueDictionary()


def node(
    op: str, dtype: DType, args: tuple[Expr, ...] = (), attr: Hashable = None, lanes: int = 1
) -> Expr:
    """The interned expression with these fields. Types are not checked."""
    # 0.0 equals -0.0 and NaN does not equal itself, so floats are keyed by their text.
    key = (op, dtype, lanes, args, repr(attr) if type(attr) is float else attr)
    found = _interned.get(key)
    if found is not None:
        return found
    made = Expr()
    for name, value in zip(("op", "dtype", "lanes", "args", "attr"), (*key[:4], attr), strict=True):
        object.__setattr__(made, name, value)
    return _interned.setdefault(key, made)


def const(dtype: DType, value: Number) -> Expr:
    if dtype.is_complex:
        return complex_(const(dtype.real, value), const(dtype.real, 0))
    if dtype.kind == "float":
        return node("const", dtype, attr=float(value))
    if isinstance(value, float):
        raise IRError(f"{value} is not a constant of type {dtype.short}")
    return node("const", dtype, attr=bool(value) if dtype is BOOL else int(value))


def index(value: Expr | int) -> Expr:
    return value if isinstance(value, Expr) else const(I64, value)


def arg(position: int, dtype: DType) -> Expr:
    return node("arg", dtype, attr=position)


def is_const(expr: Expr, value: Number) -> bool:
    return expr.op == "const" and expr.attr == value


def splat(value: Expr, lanes: int) -> Expr:
    if value.lanes == lanes:
        return value
    if value.lanes != 1:
        raise IRError(f"cannot mix vectors of {value.lanes} and {lanes} lanes")
    return node("splat", value.dtype, (value,), lanes=lanes)


def _unify(op: str, operands: tuple[Operand, ...], lanes: int = 1) -> tuple[Expr, ...]:
    typed = [operand for operand in operands if isinstance(operand, Expr)]
    if not typed:
        raise IRError(f"{op} needs at least one typed operand")
    dtype = typed[0].dtype
    for operand in typed:
        if operand.dtype is not dtype:
            raise IRError(f"{op} mixes {dtype.short} and {operand.dtype.short}; cast one of them")
        lanes = max(lanes, operand.lanes)
    return tuple(splat(x if isinstance(x, Expr) else const(dtype, x), lanes) for x in operands)


def _fold_index(op: str, left: Expr, right: Expr) -> Expr | None:
    """Keeps the index arithmetic in dumps free of `* 1` and `+ 0`."""
    if left.op == right.op == "const":
        a, b = left.attr, right.attr
        exact = {"add": a + b, "sub": a - b, "mul": a * b}[op]
        return index(exact) if abs(exact) < 2**63 else None
    neutral = 1 if op == "mul" else 0
    if is_const(right, neutral):
        return left
    if op != "sub" and is_const(left, neutral):
        return right
    if op == "mul" and (is_const(left, 0) or is_const(right, 0)):
        return index(0)
    return None


def apply(op: str, *operands: Operand) -> Expr:
    """Applies one of `OPS`. A Python number takes the type of the other operands."""
    args = _unify(op, operands)
    dtype = args[0].dtype
    is_defined = op in COMPLEX_OPS if dtype.is_complex else dtype.kind in OPS[op]
    if not is_defined or dtype in HALVES:
        raise IRError(f"{op} is not defined for {dtype.short}")
    if dtype is I64 and op in ("add", "sub", "mul"):
        folded = _fold_index(op, *args)
        if folded is not None:
            return folded
    return node(op, BOOL if op in COMPARISONS else dtype, args, lanes=args[0].lanes)


eq = _binary("eq")
ne = _binary("ne")
minimum = _binary("min")
maximum = _binary("max")


def fma(left: Operand, right: Operand, addend: Operand) -> Expr:
    return apply("fma", left, right, addend)


def accumulate(old: Expr, new: Expr, mode: str = "add") -> Expr:
    """A scatter's op in any type: logical for bool, and through float32 for the 16-bit floats."""
    if old.dtype is BOOL:
        return old | new if mode in ("add", "max") else old & new
    wide = compute_type(old.dtype)
    return cast(apply(mode, cast(old, wide), cast(new, wide)), old.dtype)


def select(condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
    if condition.dtype is not BOOL:
        raise IRError(f"select needs a bool condition, not {condition.dtype.short}")
    choices = _unify("select", (if_true, if_false), condition.lanes)
    lanes = choices[0].lanes
    return node("select", choices[0].dtype, (splat(condition, lanes), *choices), lanes=lanes)


def cast(value: Expr, dtype: DType) -> Expr:
    """Converts as PyTorch does on x86.

    Floats truncate to int64 or int32, giving the minimum when out of range, and wrap from there
    to a narrower type. float16 and bfloat16 go through float32 in both directions.
    """
    return value if value.dtype is dtype else node("cast", dtype, (value,), lanes=value.lanes)


def bitcast(value: Expr, dtype: DType) -> Expr:
    if value.dtype is dtype:
        return value
    if dtype.itemsize != value.dtype.itemsize or BOOL in (dtype, value.dtype):
        raise IRError(f"cannot reinterpret {value.dtype.short} as {dtype.short}")
    return node("bitcast", dtype, (value,), lanes=value.lanes)


def complex_(real_part: Expr, imag_part: Expr) -> Expr:
    return node("complex", complex_type(real_part.dtype), _unify("complex", (real_part, imag_part)))


def real(z: Expr) -> Expr:
    return z.args[0] if z.op == "complex" else node("real", z.dtype.real, (z,))


def imag(z: Expr) -> Expr:
    return z.args[1] if z.op == "complex" else node("imag", z.dtype.real, (z,))


def ramp(lanes: int) -> Expr:
    """The vector 0, 1, ..., lanes - 1."""
    return node("ramp", I64, lanes=lanes) if lanes > 1 else index(0)


def first_lanes(count: Expr, lanes: int) -> Expr:
    return node("first_lanes", BOOL, (count,), lanes=lanes) if lanes > 1 else count > 0


def half(vector: Expr, which: int) -> Expr:
    """The lower (0) or upper (1) half of the lanes."""
    return node("half", vector.dtype, (vector,), which, vector.lanes // 2)


def lanes_of(vector: Expr) -> list[Expr]:
    if vector.lanes == 1:
        return [vector]
    return lanes_of(half(vector, 0)) + lanes_of(half(vector, 1))


def count_true(mask: Expr) -> Expr:
    return node("count_true", I64, (mask,)) if mask.lanes > 1 else cast(mask, I64)


def compress(vector: Expr, mask: Expr) -> Expr:
    """The lanes where `mask` holds, moved to the front. The others are undefined."""
    return node("compress", vector.dtype, (vector, mask), lanes=vector.lanes)


def postorder(roots: Sequence[T], operands: Callable[[T], Sequence[T]]) -> list[T]:
    """Each node of a DAG once, after its operands. It does not recurse, as a DAG may be deep."""
    order: dict[T, None] = {}
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        top, expanded = stack.pop()
        if expanded:
            order[top] = None
        elif top not in order:
            stack.append((top, True))
            stack.extend((operand, False) for operand in reversed(operands(top)))
    return list(order)


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Each node under `roots` once, operands first."""
    return _cached_walk(tuple(roots)).copy()


@lru_cache(maxsize=1024)  # An op has the same bodies at every shape. This saves 10% of planning.
def _cached_walk(roots: tuple[Expr, ...]) -> list[Expr]:
    return postorder(roots, attrgetter("args"))


def rebuild(expr: Expr, args: tuple[Expr, ...]) -> Expr:
    """`expr` over new operands, which may have become vectors."""
    if args == expr.args:
        return expr
    if expr.op in OPS:
        return apply(expr.op, *args)
    if expr.op == "select":
        return select(*args)
    lanes = args[0].lanes if expr.op in ("cast", "bitcast") else expr.lanes
    return node(expr.op, expr.dtype, args, expr.attr, lanes)


def rewrite(roots: Iterable[Expr], rule: Callable[[Expr], Expr]) -> tuple[Expr, ...]:
    """Applies `rule` to each node, after rebuilding the node over its rewritten operands."""
    roots = tuple(roots)
    done: dict[Expr, Expr] = {}
    for expr in walk(roots):
        done[expr] = rule(rebuild(expr, tuple(done[operand] for operand in expr.args)))
    return tuple(done[root] for root in roots)


def substitute(roots: Iterable[Expr], args: tuple[Expr, ...]) -> tuple[Expr, ...]:
    return rewrite(roots, lambda expr: args[expr.attr] if expr.op == "arg" else expr)
