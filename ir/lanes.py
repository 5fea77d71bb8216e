"""What differs between the lanes of a routine's vectorised loop, and which addresses are dense."""

from collections.abc import Collection
from functools import lru_cache

from flowjit.ir import loops
from flowjit.ir.scalar import Expr, index, is_const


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


def stride_of(at: Expr, counter: Expr, changing: Collection[Expr]) -> Expr | None:
    """How much the address `at` grows with `counter`, which is among `changing`, if evenly."""
    if at is counter:
        return index(1)
    moving = [x for x in at.args if depends_on(x, changing)]
    if at.op not in ("add", "sub", "mul") or len(moving) != 1:
        return None
    stride, (left, right) = stride_of(moving[0], counter, changing), at.args
    if stride is None:
        return None
    if at.op == "mul":
        return stride * (right if left is moving[0] else left)
    return stride * -1 if at.op == "sub" and right is moving[0] else stride


def is_dense(at: Expr, counter: Expr, changing: Collection[Expr]) -> bool:
    """Whether the address `at` grows by one with `counter`."""
    stride = stride_of(at, counter, changing)
    return stride is not None and is_const(stride, 1)
