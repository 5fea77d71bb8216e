"""Constant folding: takes out of a module what depends only on its constant parameters.

The passes compute nothing. Each part that they take out is a module of its own, and the caller says
which parameters hold its outputs.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from math import prod

from flowjit.ir import build, build_module
from flowjit.ir import graph as g
from flowjit.ir import module as m
from flowjit.ir.graph import Graph, Value
from flowjit.ir.module import Callee, Module, NumberInput, Variable, View
from flowjit.ir.scalar import postorder

# Returns a parameter for each output of a module that has no inputs.
Evaluate = Callable[[Module], Sequence[Variable]]
# Whether a result of this many bytes is worth keeping, if it comes from that many of parameters.
Policy = Callable[[int, int], bool]

# These are in memory whenever the op runs. Anything else would be fused into its readers.
_STORED = (g.Materialize, g.Result, g.Reduce, g.Contract, g.Scan)


def _bytes(x: Variable) -> int:
    return prod(x.shape) * x.dtype.itemsize


def _targets(statement: m.Statement) -> list[Variable]:
    written = statement.written if isinstance(statement, m.Call) else []
    return [*m.results_of(statement), *(x.base for x in written)]


def _constant_statements(
    module: Module, frozen: Collection[Variable], worthwhile: Policy
) -> set[m.Statement]:
    """The statements that can run ahead of all the others, with the same effect."""
    varying = {x.base for x in module.outputs}
    while True:
        count, found = len(varying), set[m.Statement]()
        # The parameters that each constant comes from.
        origins = {x: {x} for x in module.parameters if x in frozen}
        seen: set[Variable] = set()  # By a statement that is not constant.
        for s in module.statements:
            bases, targets = [x.base for x in m.views_of(s)], _targets(s)
            is_open = varying.isdisjoint(targets) and seen.isdisjoint(targets)
            if is_open and all(x in origins for x in bases) and _is_static(s):
                found.add(s)
                used = {x for base in bases for x in origins[base]}
                origins |= dict.fromkeys(targets, used)
            else:
                seen.update(bases)
                varying.update(targets)
                for x in targets:
                    origins.pop(x, None)
        for s in reversed([x for x in module.statements if x in found]):
            for x in _targets(s):
                size = sum(map(_bytes, origins.get(x, ())))
                if x in varying or (x in seen and not worthwhile(_bytes(x), size)):
                    varying.update(_targets(s))
                    seen.update(view.base for view in m.views_of(s))
        if len(varying) == count:
            return found


def _is_static(s: m.Statement) -> bool:
    if isinstance(s, m.Call) and any(isinstance(x, NumberInput) for x in s.operands):
        return False
    return isinstance(s, m.Call | m.Empty) and not m.has_symbols(s)


def _zeroed(s: m.Statement) -> m.Statement:
    """Fills an empty variable with zeros, so that no stray memory ends up in a constant."""
    if not isinstance(s, m.Empty):
        return s
    zeros = build.broadcast(build.size(0, s.result.dtype), s.result.shape)
    return m.Call(Callee("zeros", Graph((zeros,))), (), (s.result,), s.source)


def fold_constants(
    module: Module, frozen: Collection[Variable], worthwhile: Policy, evaluate: Evaluate
) -> Module:
    """Folds whole statements. No call of any case may write to a parameter that is `frozen`."""
    constant = _constant_statements(module, frozen, worthwhile)
    rest = [s for s in module.statements if s not in constant]
    wanted = {x.base for s in rest for x in m.views_of(s)}
    writers: dict[Variable, list[int]] = {}
    for number, s in enumerate(module.statements):
        for x in _targets(s) if s in constant else ():
            writers.setdefault(x, []).append(number)
    by_last_writer: dict[int, list[Variable]] = {}
    for x in (x for x in writers if x in wanted):
        by_last_writer.setdefault(writers[x][-1], []).append(x)

    def needed_by(number: int) -> list[int]:
        s = module.statements[number]
        used = [*(x.base for x in m.views_of(s)), *_targets(s)]
        return [k for x in used for k in writers.get(x, ()) if k < number]

    folded: dict[Variable, Variable] = {}
    for last, results in by_last_writer.items():
        statements = [module.statements[k] for k in sorted(postorder([last], needed_by))]
        part = Module("constants", (), module.parameters, (*map(_zeroed, statements),), ())
        part = m.without_dead_code(replace(part, outputs=tuple(x.whole for x in results)))
        folded.update(zip(results, evaluate(part), strict=True))
    parameters = (*module.parameters, *folded)
    return m.without_dead_code(
        m.renamed(replace(module, parameters=parameters, statements=tuple(rest)), folded)
    )


def constant_values(graph: Graph, positions: Collection[int]) -> set[Value]:
    """The values that depend on no symbol, and on no operand but these."""
    found: set[Value] = set()
    for x in graph.values:
        is_known = not isinstance(x, g.Input | g.Scalar) or x.position in positions
        if is_known and found.issuperset(x.sources) and not m.has_own_symbols(x):
            found.add(x)
    return found


def _outlined(graph: Graph, constant: frozenset[int], count: int) -> tuple[Graph, Graph] | None:
    """The graph's stored values that depend only on these positions, and a graph of the rest.

    The rest takes those values from position `count` on.
    """
    constants = constant_values(graph, constant)
    kept = {*graph.outputs, *(new for _, new in graph.writes)}

    def is_cut(x: Value) -> bool:
        return x in constants and isinstance(x, _STORED) and x not in kept

    reached = postorder(
        list(dict.fromkeys(x for x in graph.values if x in kept)),
        lambda x: () if is_cut(x) else x.sources,
    )
    cut = [x for x in reached if is_cut(x)]
    # A routine's results must all come from one run of it.
    calls = {x.call for x in reached if isinstance(x, g.Result) and not is_cut(x)}
    if not cut or any(isinstance(x, g.Result) and x.call in calls for x in cut):
        return None
    new: dict[Value, Value] = {
        x: g.Input(x.dtype, x.shape, (), k) for k, x in enumerate(cut, count)
    }
    return Graph(tuple(cut)), g.rewritten(graph, lambda old, rebuilt: new.get(old, rebuilt))


def constant_positions(call: m.Call, frozen: Collection[Variable]) -> frozenset[int]:
    def is_constant(x: m.Operand) -> bool:
        is_known = x.base in frozen if isinstance(x, View) else not isinstance(x, NumberInput)
        return is_known and not m.has_symbols(x)

    return frozenset(k for k, x in enumerate(call.operands) if is_constant(x))


def outline_constants(module: Module, frozen: Collection[Variable]) -> Module:
    """Moves the constant part of each op, such as a transform of its weights, into its own call."""
    known: dict[object, tuple[Callee, Callee] | None] = {}
    statements: list[m.Statement] = []
    for s in module.statements:
        if isinstance(s, m.Call) and not s.callee.graph.single_kernel:
            constant, own = constant_positions(s, frozen), s.callee
            if (key := (own, constant, len(s.operands))) not in known:
                parts = _outlined(own.graph, constant, len(s.operands))
                known[key] = parts and (Callee(own.name, parts[0]), replace(own, graph=parts[1]))
            if callees := known[key]:
                given = [x if k in constant else 0 for k, x in enumerate(s.operands)]
                statements.append(first := build_module.call(callees[0], given, s.source))
                operands = (*s.operands, *(x.whole for x in first.results))
                s = replace(s, callee=callees[1], operands=operands)
        statements.append(s)
    return replace(module, statements=tuple(statements))
