"""Dead-code elimination (DCE) on loops: drops the assignments and loads that nothing uses.

Needs any function. Guarantees that every other statement stays. Schedules load every size and
stride that a body might need, and rely on this pass to remove the unused ones.
"""

from collections import defaultdict
from dataclasses import replace

from flowjit.ir import loops, scalar
from flowjit.ir.scalar import Expr


def variables_read(statement: loops.Statement) -> list[Expr]:
    return [expr for expr in scalar.walk(loops.expressions(statement)) if expr.op == "var"]


def eliminate_dead_code(function: loops.Function) -> loops.Function:
    sources: dict[Expr, list[Expr]] = defaultdict(list)
    pending: list[Expr] = []
    for statement in loops.statements(function.body):
        if isinstance(statement, loops.Assign | loops.Load):
            sources[statement.variable] += variables_read(statement)
        else:
            pending += variables_read(statement)
    live: set[Expr] = set()
    while pending:
        variable = pending.pop()
        if variable not in live:
            live.add(variable)
            pending += sources[variable]
    return replace(function, body=_without_dead(function.body, live))


def _without_dead(block: loops.Block, live: set[Expr]) -> loops.Block:
    kept: list[loops.Statement] = []
    for s in block:
        if isinstance(s, loops.For):
            kept.append(replace(s, body=_without_dead(s.body, live)))
        elif isinstance(s, loops.If):
            kept.append(
                loops.If(s.condition, _without_dead(s.then, live), _without_dead(s.otherwise, live))
            )
        elif not isinstance(s, loops.Assign | loops.Load) or s.variable in live:
            kept.append(s)
    return tuple(kept)
