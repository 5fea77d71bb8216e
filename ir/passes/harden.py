"""Hardening: defines what the IR leaves undefined, so that a module from a file is safe to run.

Needs a verified module without symbols. The verifiers prove only affine accesses. This pass clamps
the indices of gathers and scatters, gives every integer division, shift and power a result, and
makes routines check their bounds. None of that changes the results of a module that ops built.
"""

from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

from flowjit.ir import build, loops, scalar
from flowjit.ir import graph as g
from flowjit.ir import module as m
from flowjit.ir.combiners import Combiner
from flowjit.ir.dtypes import value_range
from flowjit.ir.graph import Graph, Value
from flowjit.ir.module import Callee, Module
from flowjit.ir.passes.check_bounds import check_bounds
from flowjit.ir.scalar import Expr, eq, select
from flowjit.ir.sizes import pinned


def _defined(x: Expr) -> Expr:
    if x.op not in ("quot", "rem", "shl", "shr", "pow") or x.dtype.is_floating_point:
        return x
    left, right = x.args
    if x.op in ("shl", "shr"):
        is_safe = right.op == "const" and 0 <= right.attr < x.dtype.bits
        return x if is_safe else scalar.apply(x.op, left, right & (x.dtype.bits - 1))
    if right.op == "const" and right.attr > 0:
        return x
    if x.op == "pow":
        return scalar.apply("pow", left, scalar.maximum(right, 0))
    traps = eq(right, 0)
    if x.dtype.is_signed:
        traps |= eq(right, -1) & eq(left, value_range(x.dtype)[0])
    return scalar.apply(x.op, left, select(traps, 1, right))


@lru_cache(maxsize=4096)
def _expr(root: Expr) -> Expr:
    return scalar.rewrite([root], _defined)[0]


def _fields(node: Any) -> Any:
    """A value or a statement with its expressions hardened. It stays the same object if it can."""

    def hardened(x: Any) -> Any:
        if isinstance(x, Combiner | loops.Statement):
            return _fields(x)
        if type(x) is tuple and x and isinstance(x[0], Expr | loops.Statement):
            return x if (parts := tuple(map(hardened, x))) == x else parts
        return _expr(x) if isinstance(x, Expr) else x

    changed = {name: new for name, x in vars(node).items() if (new := hardened(x)) is not x}
    return replace(node, **changed) if changed else node


@lru_cache(maxsize=256)
def _routine(routine: loops.Routine, lengths: tuple[int, ...] | None) -> loops.Routine:
    combines = any(isinstance(s, loops.Combine) for s in loops.statements(routine.body))
    if combines or any(_defined(x) is not x for x in routine.nodes):
        routine = replace(routine, body=tuple(map(_fields, routine.body)))
    return check_bounds(routine, lengths)


def _run(call: g.Call) -> g.Call:
    lengths = tuple(map(prod, call.shapes))
    if call.routine.uniform:  # Its code is for exact lengths anyway, and they prove most accesses.
        return replace(call, routine=_routine(call.routine, tuple(map(pinned, lengths))))
    return replace(call, routine=_routine(call.routine, None), sizes=(*call.sizes, *lengths))


def _clamped(x: g.Gather | g.Scatter) -> Value:
    table, indices, *values = x.sources
    if (extent := table.shape[x.dim]) == 0:  # No index is valid, so a check has ended the run.
        return table if values else build.broadcast(build.size(0, x.dtype), x.shape)
    # LLVM assumes that arithmetic on iotas does not overflow, and could drop a constant bound.
    least, greatest = build.size(0), build.size(extent - 1)
    indices = build.map_(_clamp, indices, least, greatest)
    return replace(x, sources=(table, indices, *values))


def _clamp(x: Expr, least: Expr, greatest: Expr) -> Expr:
    return scalar.minimum(scalar.maximum(x, least), greatest)


def _graph(graph: Graph) -> Graph | None:
    """The hardened graph, or None if it needs no change."""
    runs: dict[g.Call, g.Call] = {}

    def rule(_: Value, x: Value) -> Value:
        if isinstance(x, g.Result):
            return replace(x, call=runs.get(x.call) or runs.setdefault(x.call, _run(x.call)))
        if isinstance(x, g.Gather | g.Scatter):
            return _clamped(x)
        return _fields(x) if isinstance(x, g.Map | g.Reduce | g.Scan) else x

    result = g.rewritten(graph, rule)
    return None if result == graph else result


# A callee without symbols serves every size, and keeps its kernels.
_callees: WeakKeyDictionary[Callee, Callee | None] = WeakKeyDictionary()


def _statement(s: m.Statement) -> m.Statement:
    if not isinstance(s, m.Call):
        return s
    if s.callee not in _callees:
        graph = _graph(s.callee.graph)
        _callees[s.callee] = replace(s.callee, graph=graph) if graph else None
    return replace(s, callee=callee) if (callee := _callees[s.callee]) else s


def harden(module: Module) -> Module:
    return replace(module, statements=tuple(map(_statement, module.statements)))
