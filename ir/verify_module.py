"""Verifies a module at its sizes. Among other things, no view may leave its variable."""

from math import prod

from flowjit.ir import affine
from flowjit.ir import graph as g
from flowjit.ir import module as m
from flowjit.ir.kernel import RoutineKernel
from flowjit.ir.module import Module, Variable, View
from flowjit.ir.module_printer import source_text
from flowjit.ir.scalar import IRError
from flowjit.ir.verify_routine import verify_lengths


def is_dense(x: Variable) -> bool:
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


def _verify_graph_sizes(graph: g.Graph) -> None:
    """`verify_graph` takes these for granted."""
    runs = dict.fromkeys(x.call for x in graph.values if isinstance(x, g.Result))
    shapes = [x.shape for x in graph.values] + [x for run in runs for x in (run.batch, *run.shapes)]
    if any(extent < 0 for shape in shapes for extent in shape):
        raise IRError("a size is negative")
    for run in runs:
        scratch = RoutineKernel(run.routine, 1, run.sizes, (), ()).scratch
        verify_lengths(run.routine, run.lengths, [length for _, length in scratch])


def _fits_capacity(call: m.Call, value: g.Value, result: Variable) -> bool:
    """A compaction writes no more elements than its capacity, whatever its shape."""
    capacity = value.sources[-1] if isinstance(value, g.Compact) else None
    return isinstance(capacity, g.Scalar) and result.shape == (call.operands[capacity.position],)


def _verify_call(call: m.Call) -> None:
    graph = call.callee.graph
    made = zip(graph.outputs, call.results, strict=True)
    pairs: list[tuple[g.Value, Variable | View]] = [x for x in made if not _fits_capacity(call, *x)]
    for value in (*graph.values, *(target for target, _ in graph.writes)):
        if isinstance(value, g.Input) and isinstance(given := call.operands[value.position], View):
            pairs.append((value, given))
    if not all(affine.same_shape(value.shape, given.shape) for value, given in pairs):
        raise IRError("an operand or a result does not have the shape that the callee has")


def _verify_statement(s: m.Statement) -> None:
    views = list(m.views_of(s))
    if not all(map(is_inside, views)):
        raise IRError("a view leaves its variable")
    if not all(map(is_dense, m.results_of(s))):
        raise IRError("a result has gaps")
    if isinstance(s, m.Draw) and s.count < 0:
        raise IRError("a count is negative")
    if isinstance(s, m.Check) and not all(
        affine.same_shape(x.shape, views[0].shape) for x in views
    ):
        raise IRError("a value for the message has another shape than the condition")
    if isinstance(s, m.Call):
        _verify_call(s)


def _is_whole(x: View) -> bool:
    """A plan allocates an output by its shape, and then uses that memory as its variable."""
    if x == x.base.whole:
        return True
    is_exact = x.offset == 0 and prod(x.shape) == prod(x.base.shape)
    return is_exact and is_dense(Variable(x.dtype, x.shape, x.strides))


def verify_module(module: Module, to_link: bool = True) -> None:
    """Needs a module without symbols that `verify_structure` accepts, and verifies its sizes.

    The shapes and the indices within its graphs are verified when those are lowered. A module that
    is only shown, and not `to_link`, may return any view.
    """
    given = (x for x in (*module.inputs, *module.parameters) if isinstance(x, Variable))
    if not all(map(is_dense, given)):
        raise IRError("an input or a parameter has gaps")
    callees = set()
    for number, s in enumerate(module.statements):
        try:
            _verify_statement(s)
            if isinstance(s, m.Call) and s.callee not in callees:
                _verify_graph_sizes(s.callee.graph)
                callees.add(s.callee)
        except IRError as error:
            raise IRError(f"statement {number} ({source_text(s.source):.200}): {error}") from None
    if not all(map(_is_whole if to_link else is_inside, module.outputs)):
        raise IRError("an output does not cover its variable")
