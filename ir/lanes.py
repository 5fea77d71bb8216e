"""What differs between the lanes of a routine's vectorised loop, and which addresses are dense."""

from collections.abc import Collection
from functools import lru_cache

from flowjit.ir import loops
from flowjit.ir.scalar import Expr


def varying(block: loops.Block, seeds: set[Expr], loads_vary: bool) -> set[Expr]:
    """The variables that differ from lane to lane, given that `seeds` do."""
    found, size = set(seeds), -1
    assigned = [s for s in loops.statements(block) if isinstance(s, loops.Assign | loops.Load)]
    found.update(s.variable for s in assigned if loads_vary and isinstance(s, loops.Load))
    sources = [(s.variable, x) for s in assigned for x in loops.expressions(s)]
    while size != len(found):
        size = len(found)
        for variable, source in sources:
            if variable not in found and depends_on(source, found):
                found.add(variable)
    return found


@lru_cache(maxsize=8192)
def variables_in(expr: Expr) -> frozenset[Expr]:
    return frozenset([expr] * (expr.op == "var")).union(*map(variables_in, expr.args))


def depends_on(expr: Expr, variables: Collection[Expr]) -> bool:
    return any(map(variables.__contains__, variables_in(expr)))


def is_dense(at: Expr, counter: Expr, changing: Collection[Expr]) -> bool:
    """Whether the address `at` grows by one with `counter`, which is among `changing`."""
    moving = [x for x in at.args if depends_on(x, changing)]
    return at is counter or (
        at.op == "add" and len(moving) == 1 and is_dense(moving[0], counter, changing)
    )
