"""The verifier for modules. Among other things, it proves that no view leaves its variable."""

from math import prod

from flowjit.ir import affine
from flowjit.ir import graph as g
from flowjit.ir import module as m
from flowjit.ir.dtypes import BOOL, I64
from flowjit.ir.module import Module, NumberInput, Variable, View
from flowjit.ir.module_printer import source_text
from flowjit.ir.scalar import IRError


def _is_dense(x: Variable) -> bool:
    if len(x.shape) != len(x.strides) or any(extent < 0 for extent in x.shape):
        return False
    if affine.is_row_major(x.shape, x.strides):
        return True
    span = affine.span(x.shape, x.strides)
    is_exact = span.start == 0 and span.stop == prod(x.shape)
    return is_exact and not affine.may_overlap(x.shape, x.strides)


def is_inside(x: View) -> bool:
    if len(x.shape) != len(x.strides) or any(extent < 0 for extent in x.shape):
        return False
    span, room = affine.span(x.shape, x.strides), prod(x.base.shape) * x.base.dtype.itemsize
    fits = x.offset + span.start >= 0 and (x.offset + span.stop) * x.dtype.itemsize <= room
    return not span or fits


def _call_problem(call: m.Call) -> str | None:
    graph = call.callee.graph
    if graph.checks or len(graph.outputs) != len(call.results):
        return "the callee has checks, or another number of outputs"
    for value, result in zip(graph.outputs, call.results, strict=True):
        fits = isinstance(value, g.Compact) or affine.same_shape(value.shape, result.shape)
        if value.dtype is not result.dtype or not fits:
            return "a result does not have the type of the callee's output"
    for value in (*graph.values, *(target for target, _ in graph.writes)):
        if not isinstance(value, g.Input | g.Scalar):
            continue
        if not 0 <= value.position < len(call.operands):
            return f"operand {value.position} is missing"
        given = call.operands[value.position]
        if isinstance(given, View):
            fits = given.dtype is value.dtype and affine.same_shape(given.shape, value.shape)
        if isinstance(value, g.Scalar) == isinstance(given, View) or (
            isinstance(given, View) and not fits
        ):
            return f"operand {value.position} does not have the type that the callee takes"
    return None


def _check_problem(check: m.Check) -> str | None:
    holds, *shown = check.operands or (None,)
    if not isinstance(holds, View) or holds.dtype is not BOOL:
        return "the condition is not a bool tensor"
    for x in shown:
        if isinstance(x, View) and not (x.dtype is I64 and affine.same_shape(x.shape, holds.shape)):
            return "a value for the message is not int64, or has another shape than the condition"
    return None


def _problem(statement: m.Statement, defined: set[Variable | NumberInput]) -> str | None:
    for x in () if isinstance(statement, m.Empty | m.Draw) else statement.operands:
        if isinstance(x, View | NumberInput) and getattr(x, "base", x) not in defined:
            return "an operand is not defined here"
        if isinstance(x, View) and not is_inside(x):
            return "a view leaves its variable"
    for result in m.results_of(statement):
        if result in defined or not _is_dense(result):
            return "a result is defined twice, or has gaps"
        defined.add(result)
    if isinstance(statement, m.Draw):
        defined.update((statement.seed, statement.first))
    if isinstance(statement, m.Check):
        return _check_problem(statement)
    return _call_problem(statement) if isinstance(statement, m.Call) else None


def verify_module(module: Module) -> None:
    """Needs a module without symbols. Its graphs are verified when they are lowered."""
    defined: set[Variable | NumberInput] = {*module.inputs, *module.parameters}
    if not all(_is_dense(x) for x in defined if isinstance(x, Variable)):
        raise IRError("an input or a parameter has gaps")
    for number, statement in enumerate(module.statements):
        if (problem := _problem(statement, defined)) is not None:
            raise IRError(f"statement {number} ({source_text(statement.source)}): {problem}")
    if not all(x.base in defined and is_inside(x) for x in module.outputs):
        raise IRError("an output is not defined, or leaves its variable")
