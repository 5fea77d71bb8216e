"""What differs between the lanes of a routine's vectorised loop, and which addresses are dense."""

from collections.abc import Collection

from flowjit.ir import loops, scalar
from flowjit.ir.scalar import Expr


def varying(block: loops.Block, seeds: set[Expr], loads_vary: bool) -> set[Expr]:
    """The variables that differ from lane to lane, given that `seeds` do."""
    found, size = set(seeds), -1
    while size != len(found):
        size = len(found)
        for s in loops.statements(block):
            if isinstance(s, loops.Assign | loops.Load):
                from_memory = loads_vary and isinstance(s, loops.Load)
                if from_memory or any(depends_on(x, found) for x in loops.expressions(s)):
                    found.add(s.variable)
    return found


def depends_on(expr: Expr, variables: Collection[Expr]) -> bool:
    return any(x in variables for x in scalar.walk([expr]))


def is_dense(at: Expr, counter: Expr, changing: Collection[Expr]) -> bool:
    """Whether the address `at` grows by one with `counter`, which is among `changing`."""
    moving = [x for x in at.args if depends_on(x, changing)]
    return at is counter or (
        at.op == "add" and len(moving) == 1 and is_dense(moving[0], counter, changing)
    )
