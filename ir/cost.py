"""The cost model for scalar expressions, which fusion and the schedules use."""

from collections.abc import Iterable

from flowjit.ir.dtypes import F32
from flowjit.ir.scalar import Expr

_COSTS = {
    "exp": 18,
    "log": 30,
    "tanh": 40,
    "sin": 25,
    "cos": 25,
    "tan": 30,
    "pow": 130,
    "div": 8,
    "sqrt": 12,
    "const": 0,
    "scalar": 0,
}


def cost(nodes: Iterable[Expr]) -> int:
    """Roughly how many vector instructions these nodes take."""
    return sum(200 if is_serial(expr) else _COSTS.get(expr.op, 1) for expr in nodes)


def is_serial(expr: Expr) -> bool:
    """Whether this op has no vector form, and runs one element at a time."""
    return expr.op in ("quot", "rem") or (expr.op == "pow" and expr.dtype is not F32)
