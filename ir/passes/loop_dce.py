"""Dead-code elimination (DCE) on loops: drops the assignments and loads that nothing uses.

Needs any function. Guarantees that every other statement stays. Schedules load every size and
stride that a body might need, and rely on this pass to remove the unused ones.
"""

from collections import defaultdict
from dataclasses import replace

from flowjit.ir import loops, scalar
from flowjit.ir.scalar import Expr


def _variables_read(statement: loops.Statement) -> list[Expr]:
    return [expr for expr in scalar.walk(loops.expressions(statement)) if expr.op == "var"]


def eliminate_dead_code(function: loops.Function) -> loops.Function:
    sources: dict[Expr, list[Expr]] = defaultdict(list)
    pending: list[Expr] = []
    for statement in loops.statements(function.body):
        if isinstance(statement, loops.Assign | loops.Load):
            sources[statement.variable] += _variables_read(statement)
        else:
            pending += _variables_read(statement)
    live: set[Expr] = set()
    while pending:
        variable = pending.pop()
        if variable not in live:
            live.add(variable)
            pending += sources[variable]

    def is_dead(s: loops.Statement) -> bool:
        return isinstance(s, loops.Assign | loops.Load) and s.variable not in live

    def sweep(block: loops.Block) -> loops.Block:
        return tuple(loops.map_blocks(s, sweep) for s in block if not is_dead(s))

    return replace(function, body=sweep(function.body))
