"""Traces a user's definition for one combination of dtypes."""

from collections.abc import Callable, Iterator, Sequence
from traceback import walk_tb
from typing import Any

from flowjit.core import arguments, promotion
from flowjit.core.errors import DefinitionError
from flowjit.custom.arithmetic import common_dtype, converted
from flowjit.custom.domain import solving_order
from flowjit.custom.elements import ELEMENT, Argument, Element, operand_of
from flowjit.custom.reductions import call_with_subscripts, line_of
from flowjit.custom.terms import (
    Length,
    Line,
    Output,
    Parameter,
    Trace,
    active_trace,
    first_user_line,
)
from flowjit.ir.dtypes import BOOL, I64, DType, compute_type
from flowjit.ir.graph import Scalar, Value


def float_type(operands: Sequence[Value]) -> DType:
    dtype = promotion.common_dtype(*operands)
    return dtype if dtype.is_floating_point else promotion.default_float()


def _is_weak(operand: Value, operands: Sequence[Value]) -> bool:
    """Whether it is an integer that promotion ignores: a number, or 0-d beside larger tensors."""

    def rank(x: Value) -> int:
        return 0 if isinstance(x, Scalar) else 2 if x.shape else 1

    if operand.dtype is BOOL or any(x.dtype.is_floating_point for x in operands):
        return False
    return any(rank(x) > rank(operand) for x in operands if x.dtype is not BOOL)


def _computed_type(operand: Value, operands: Sequence[Value]) -> DType:
    """Floats are promoted together, and so are integers. Bools stay masks."""
    if operand.dtype.is_floating_point:
        return compute_type(float_type(operands))
    if _is_weak(operand, operands):
        return I64
    integers = [x for x in operands if not x.dtype.is_floating_point]
    # Mixed with floats, a count or a position must not wrap to the width of a narrow tensor.
    keeps_own = operand.dtype is BOOL or len(integers) < len(operands)
    return operand.dtype if keeps_own else promotion.common_dtype(*integers)


def _outputs(trace: Trace, returned: Any, axes: tuple[int, ...], line: Line) -> Iterator[Output]:
    if callable(returned):
        more, inner = call_with_subscripts(returned)
        yield from _outputs(trace, inner, axes + more, line_of(returned))
    elif isinstance(returned, Element) or arguments.as_number(returned) is not None:
        operand = operand_of(returned)
        term = converted(operand, common_dtype([operand]))
        for axis in term.axes.difference(axes):
            raise trace.error(f"`{trace.axes[axis].name}` is used outside its lambda", line)
        yield Output(term, axes)
    elif type(returned) is tuple and returned and not any(type(x) is tuple for x in returned):
        for part in returned:
            yield from _outputs(trace, part, axes, line)
    else:
        raise trace.error(
            "a definition must return an element, a lambda of the result's subscripts, or a tuple "
            f"of those, not {arguments.describe(returned)}",
            line,
        )


def _advice(message: str) -> str:
    """A hint to append to an error that Python or a tensor op raised inside a definition."""
    if ELEMENT in message or "Position" in message:
        return "; pass tensors as arguments of the op, and take functions from flowjit.language"
    if "'function'" in message:
        return "; an op that returns a lambda must be given subscripts, as in `op(x)(i, j)`"
    if message.startswith(("min()", "max()")):
        return "; for the lesser or greater of two elements, use minimum() or maximum()"
    return ""


def trace_definition(
    name: str,
    function: Callable[..., Any],
    operands: dict[str, Value],
    constants: dict[str, Any],
) -> Trace:
    values = list(operands.values())
    types = [_computed_type(x, values) for x in values]
    parameters = [
        Parameter(key, dtype, False) if isinstance(x, Scalar) else Parameter(key, x.dtype, True)
        for (key, x), dtype in zip(operands.items(), types, strict=True)
    ]
    trace = Trace(name, parameters, compute_type(float_type(values)))
    token = active_trace.set(trace)
    try:
        given = (Argument(trace, k, types[k], _is_weak(x, values)) for k, x in enumerate(values))
        returned = function(*given, **constants)
        trace.outputs += _outputs(trace, returned, (), line_of(function))
    except DefinitionError:
        raise
    except (TypeError, IndexError) as error:
        line = first_user_line(reversed(list(walk_tb(error.__traceback__))))
        raise trace.error(f"{error}{_advice(str(error))}", line) from error
    finally:
        active_trace.reset(token)
    solving_order(trace)
    for leaf in (x for x in trace.leaves if isinstance(x, Length)):
        if not -(depth := trace.subscript_counts.get(leaf.position, 0)) <= leaf.dim < depth:
            raise trace.error(
                f"size({leaf.dim}) counts among the {depth} dimensions that "
                f"`{parameters[leaf.position].name}` has subscripts for",
                leaf.line,
            )
    return trace
