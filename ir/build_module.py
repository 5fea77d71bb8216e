"""Builder functions for the statements that a capture or a pass adds to a module."""

from collections.abc import Callable, Sequence

from flowjit.ir import affine, build
from flowjit.ir import graph as g
from flowjit.ir import module as m
from flowjit.ir.dtypes import DType
from flowjit.ir.graph import Graph, Shape, Value
from flowjit.ir.module import Callee, Operand, Source, Variable, View
from flowjit.ir.scalar import Number


def row_major(dtype: DType, shape: Shape, name: str = "") -> Variable:
    return Variable(dtype, shape, affine.row_major(shape), name)


def call(callee: Callee, operands: Sequence[Operand], source: Source) -> m.Call:
    """A call whose results are row-major."""
    results = tuple(row_major(x.dtype, x.shape) for x in callee.graph.outputs)
    return m.Call(callee, tuple(operands), results, source)


def callee(name: str, define: Callable[..., Value], views: Sequence[View]) -> Callee:
    """`define` takes a graph value for each view."""
    inputs = [g.Input(x.dtype, x.shape, (), k) for k, x in enumerate(views)]
    return Callee(name, Graph((define(*inputs),)))


def copy(view: View, source: Source) -> m.Call:
    return call(callee("copy", lambda x: build.map_(lambda y: y, x), [view]), [view], source)


def _number_in(value: Value) -> Number | None:
    return value.number if isinstance(value, g.Size) else None


def with_checks(unchecked: m.Call, checks: Sequence[g.Check]) -> list[m.Call | m.Check]:
    """The statements for a call whose op has these checks. They run before the call writes."""
    own, operands, source = unchecked.callee, unchecked.operands, unchecked.source
    needed = tuple({x: 0 for c in checks for x in c.sources if _number_in(x) is None})
    # A check on a routine's result comes after the call, so that the routine runs only once.
    is_late = not own.graph.writes and any(isinstance(x, g.Result) for x in g.topological(needed))
    if is_late:
        results = (*unchecked.results, *(row_major(x.dtype, x.shape) for x in needed))
        graph = Graph((*own.graph.outputs, *needed))
        first = m.Call(Callee(own.name, graph), operands, results, source)
    else:
        first = call(Callee(f"{own.name}.condition", Graph(needed)), operands, source)
    views = {x: y.whole for x, y in zip(needed, first.results[-len(needed) :], strict=True)}
    statements: list[m.Call | m.Check] = [first]
    for check in checks:
        shown = tuple(views.get(x) or _number_in(x) or 0 for x in check.sources)
        statements.append(m.Check(shown, check.error, check.message, source))
    has_effect = own.graph.outputs or own.graph.writes
    return statements if is_late or not has_effect else [*statements, unchecked]
