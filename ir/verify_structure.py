"""Verifies all that does not depend on sizes, so a module may still have its symbols.

The builders guarantee most of this, so only a module from a file needs it. The passes, the printers
and the other verifiers rely on it.
"""

from collections.abc import Sequence
from weakref import WeakSet

from flowjit.ir import graph as g
from flowjit.ir import module as m
from flowjit.ir import scalar
from flowjit.ir.affine import Affine
from flowjit.ir.dtypes import BOOL, HALVES, I64
from flowjit.ir.module import Callee, Module, NumberInput, Variable, View
from flowjit.ir.module_printer import source_text
from flowjit.ir.scalar import IRError
from flowjit.ir.size_expr import SizeExpr
from flowjit.ir.verify import has_source_types
from flowjit.ir.verify_routine import verify_routine
from flowjit.ir.verify_scalar import verify_combiner, verify_function_of

_LEAVES = (g.Input, g.Scalar, g.Size, g.Empty, g.Iota)
_SOURCE_COUNTS: dict[type, tuple[int, ...]] = dict.fromkeys(_LEAVES, (0,)) | {
    g.Reindex: (1,), g.Materialize: (1,), g.Contract: (2,), g.Gather: (2,), g.Scatter: (3,),
    g.Update: (2, 3),
    g.Compact: (), g.Check: (),  # A module's sizes are known, and its checks are statements.
}  # fmt: skip


def _are_axes(axes: Sequence[int], rank: int) -> bool:
    return list(axes) == sorted(set(axes)) and all(0 <= axis < rank for axis in axes)


def _is_index(index: Sequence[Affine], domain: g.Value, rank: int) -> bool:
    axes = ([axis for axis, _ in part.terms] for part in index)
    return len(index) == rank and all(_are_axes(own, len(domain.shape)) for own in axes)


def _is_run(x: g.Result) -> bool:
    call, arrays = x.call, x.call.routine.arrays
    is_complete = len(call.shapes) == len(arrays) and len(call.sizes) == len(call.routine.sizes)
    return is_complete and x.array < len(arrays) and arrays[x.array].written


def _has_valid_attributes(x: g.Value) -> bool:
    ranks = [len(source.shape) for source in x.sources]
    match x:
        case g.Size():
            is_integer = isinstance(x.number, int | SizeExpr)
            return is_integer or x.dtype.is_floating_point
        case g.Iota():
            return x.dtype is I64 and _is_index([x.function], x, 1)
        case g.Reindex():
            return _is_index(x.index, x, ranks[0])
        case g.Update():
            return _is_index(x.index, x.sources[1], ranks[0])
        case g.Contract() if x.dtype in (BOOL, *HALVES):
            return False
        case g.Reduce() | g.Contract():
            return {*ranks} == {len(x.shape) + len(x.dims)} and _are_axes(x.dims, ranks[0])
        case g.Scan() | g.Gather() | g.Scatter():
            return bool(ranks) and x.dim < ranks[0]
        case g.Result():
            return _is_run(x)
    return True


def _verify_value(x: g.Value) -> None:
    if isinstance(x, g.Result):
        verify_routine(x.call.routine)
    if isinstance(x, g.Reduce | g.Scan):
        verify_combiner(x.combiner)
    if isinstance(x, g.Map | g.Reduce | g.Scan):
        given = (scalar.arg(k, source.dtype) for k, source in enumerate(x.sources))
        verify_function_of([x.body if isinstance(x, g.Map) else x.finish], given)
    name, count = type(x).__name__.lower(), len(x.sources)
    if count not in _SOURCE_COUNTS.get(type(x), [count]) or not _has_valid_attributes(x):
        raise IRError(f"{name} has the wrong number of sources, or an invalid attribute")
    if not has_source_types(x):
        raise IRError(f"{name} does not match the types of its sources")
    if any(isinstance(y, g.Empty) for y in x.sources[isinstance(x, g.Update) :]):
        raise IRError(f"{name} reads undefined elements")


def _verify_graph(graph: g.Graph) -> None:
    sources: dict[g.Call, tuple[g.Value, ...]] = {}
    for x in graph.values:
        _verify_value(x)
        if isinstance(x, g.Result) and sources.setdefault(x.call, x.sources) != x.sources:
            raise IRError("the results of one run of a routine have different sources")
    for target, new in graph.writes:
        if not isinstance(target, g.Input) or target.sources or target.dtype is not new.dtype:
            raise IRError("what is written to is not an input of that type")
    results = [*graph.outputs, *(new for _, new in graph.writes)]
    if graph.checks or not results or any(isinstance(x, g.Empty) for x in results):
        raise IRError("the graph has checks, or no defined result")


_verified: WeakSet[Callee] = WeakSet()


def _verify_call(call: m.Call) -> None:
    graph = call.callee.graph
    if call.callee not in _verified:
        _verify_graph(graph)
        _verified.add(call.callee)
    if [x.dtype for x in graph.outputs] != [x.dtype for x in call.results]:
        raise IRError("the results do not have the types of the callee's outputs")
    for x in (*graph.values, *(target for target, _ in graph.writes)):
        if isinstance(x, g.Input | g.Scalar):
            if x.position >= len(call.operands):
                raise IRError(f"operand {x.position} is missing")
            given = call.operands[x.position]
            own = (given.dtype, len(given.shape)) if isinstance(given, View) else None
            if own != ((x.dtype, len(x.shape)) if isinstance(x, g.Input) else None):
                raise IRError(f"operand {x.position} does not have the type that the callee takes")


def _verify_check(check: m.Check) -> None:
    holds, *shown = check.operands or (None,)
    if not isinstance(holds, View) or holds.dtype is not BOOL:
        raise IRError("the condition is not a bool tensor")
    if any(isinstance(x, NumberInput) or getattr(x, "dtype", I64) is not I64 for x in shown):
        raise IRError("a value for the message is not int64")


def _verify_uses(operands: Sequence[m.Operand], defined: set[Variable | NumberInput]) -> None:
    for x in operands:
        if isinstance(x, View | NumberInput) and getattr(x, "base", x) not in defined:
            raise IRError("an operand is not defined here")
        if isinstance(x, View) and (x.dtype is not x.base.dtype or len(x.shape) != len(x.strides)):
            raise IRError("a view lacks its variable's dtype, or a stride for each dimension")


def _define(values: Sequence[Variable | NumberInput], defined: set[Variable | NumberInput]) -> None:
    for x in values:
        if x in defined or (isinstance(x, Variable) and len(x.shape) != len(x.strides)):
            raise IRError("a variable is defined twice, or lacks a stride for each dimension")
        defined.add(x)


def verify_structure(module: Module) -> None:
    defined: set[Variable | NumberInput] = set()
    _define(given := (*module.inputs, *module.parameters), defined)
    for number, s in enumerate(module.statements):
        try:
            _verify_uses(() if isinstance(s, m.Empty | m.Draw) else s.operands, defined)
            _define((s.seed, s.first) if isinstance(s, m.Draw) else m.results_of(s), defined)
            if isinstance(s, m.Call):
                _verify_call(s)
            elif isinstance(s, m.Check):
                _verify_check(s)
        except IRError as error:
            raise IRError(f"statement {number} ({source_text(s.source):.200}): {error}") from None
    _verify_uses(module.outputs, defined)
    if len({x.base for x in module.outputs}.difference(given)) != len(module.outputs):
        raise IRError("an output does not have a variable of its own")
