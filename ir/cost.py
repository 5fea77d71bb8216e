"""The cost model for scalar expressions, which fusion and the schedules use."""

from collections.abc import Iterable

from flowjit.ir.dtypes import F32, F64, HALVES
from flowjit.ir.scalar import Expr

_COSTS = {
    "exp": 18,
    "log": 30,
    "tanh": 32,
    "sin": 25,
    "cos": 25,
    "tan": 30,
    "pow": 130,
    "div": 8,
    "sqrt": 12,
    "const": 0,
    "scalar": 0,
}
# The statements that an op expands to, with those of its rare branches: in float32 and in float64.
_SIZES = {
    "exp": (25, 30),
    "log": (32, 37),
    "tanh": (32, 43),
    "sin": (130, 275),
    "cos": (130, 275),
    "tan": (130, 275),
    "pow": (100, 1),
}
_HALF_CAST_SIZE = 10


def cost(nodes: Iterable[Expr]) -> int:
    """Roughly how many vector instructions these nodes take."""
    return sum(200 if is_serial(expr) else _COSTS.get(expr.op, 1) for expr in nodes)


def expanded_size(nodes: Iterable[Expr]) -> int:
    """Roughly how many statements these nodes become, and so how long they take to compile."""

    def size(expr: Expr) -> int:
        if expr.op == "cast" and (expr.dtype in HALVES or expr.args[0].dtype in HALVES):
            return _HALF_CAST_SIZE
        return _SIZES[expr.op][expr.dtype is F64] if expr.op in _SIZES else 1

    return sum(map(size, nodes))


def is_serial(expr: Expr) -> bool:
    """Whether this op has no vector form, and runs one element at a time."""
    return expr.op in ("quot", "rem") or (expr.op == "pow" and expr.dtype is not F32)
