"""The reductions in a user's definition, and the lambdas that introduce subscripts."""

from collections.abc import Callable, Sequence
from inspect import Parameter, signature
from math import isinf
from typing import Any, Literal

from flowjit.core import arguments
from flowjit.custom import combiner_checks
from flowjit.custom.arithmetic import Operand, common_dtype, constant, converted, fits
from flowjit.custom.elements import Element, Position, operand_of
from flowjit.custom.terms import (
    MAX_AXES,
    Axis,
    Count,
    Line,
    Merge,
    Reduced,
    Reduction,
    State,
    current,
    over_leaves,
    user_error,
    user_line,
)
from flowjit.ir import affine, combiners, dtypes, scalar
from flowjit.ir.combiners import Combiner
from flowjit.ir.dtypes import BOOL, I64, DType
from flowjit.ir.scalar import Expr

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_MAX_RANGE = 2**40


def line_of(function: Callable[..., Any]) -> Line:
    code = getattr(function, "__code__", None)
    return Line(code.co_filename, code.co_firstlineno) if code else user_line()


def _ranges(over: Any, count: int) -> Sequence[range | None]:
    given = over if type(over) is tuple else (over,) * count
    ranges = [range(x) if type(x) is int and x >= 0 else x for x in given]
    if len(ranges) != count or not all(
        x is None
        or (type(x) is range and x.step == 1 and max(abs(x.start), abs(x.stop)) <= _MAX_RANGE)
        for x in ranges
    ):
        raise user_error(
            f"over= must be a length or a range() of step 1, or a tuple with one for each of the "
            f"{count} subscripts, not {arguments.describe(over)}"
        )
    return ranges


def call_with_subscripts(function: Any, over: Any = None) -> tuple[tuple[int, ...], Any]:
    """Calls `function` with a new subscript for each of its parameters that has no default."""
    trace = current()
    if not callable(function):
        raise trace.error(
            "a reduction takes a function of its subscripts, such as `lambda k: x[k]`; for the "
            "lesser or greater of two elements, use minimum() or maximum()"
        )
    parameters = signature(function).parameters.values()
    names = [x.name for x in parameters if x.kind in _POSITIONAL and x.default is x.empty]
    line, first = line_of(function), len(trace.axes)
    if not names or first + len(names) > MAX_AXES:
        raise trace.error(
            f"a lambda needs a named parameter for each subscript, and a definition may have "
            f"{MAX_AXES} of them",
            line,
        )
    trace.axes += map(Axis, names, [line] * len(names), _ranges(over, len(names)))
    axes = tuple(range(first, len(trace.axes)))
    return axes, function(*(Position(affine.axis(axis)) for axis in axes))


def _results(reduction: Reduction) -> list[Element]:
    trace, results = current(), []
    for number, term in enumerate(reduction.terms):
        part = Reduced(trace.next_arg(term.dtype), reduction.outer_axes, reduction, number)
        results.append(Element(trace.leaf((reduction, number), part)))
    return results


def builtin_reduction(
    kind: Literal["sum", "min", "max", "mean"], function: Any, over: Any
) -> Element:
    axes, returned = call_with_subscripts(function, over)
    operand = operand_of(returned)
    dtype = common_dtype([operand], floating=kind == "mean")
    if kind == "min" or kind == "max":
        term, combiner = converted(operand, dtype), combiners.min_max(dtype, kind)
        return _results(Reduction(kind, axes, (term,), combiner, True, user_line()))[0]
    term = converted(operand, dtype if dtype.is_floating_point else I64)
    reduction = Reduction("sum", axes, (term,), combiners.sum_(term.dtype), False, user_line())
    (total,) = _results(reduction)
    if kind == "sum":
        return total
    count = Count(current().next_arg(I64), frozenset(), axes)
    return total / Element(current().leaf(("count", axes), count))


def _parts(state: Any) -> list[Operand]:
    return [operand_of(part) for part in (state if isinstance(state, tuple | list) else [state])]


def _traced_merge(merge: Any, types: list[DType], is_tuple: bool) -> Merge:
    """Traces `merge`. The state's dtypes are widened until it returns the same that it takes."""
    trace, line, size = current(), line_of(merge), len(types)
    states = tuple(
        trace.leaf(object(), State(trace.next_arg(dtype), frozenset())) for dtype in types * 2
    )
    left, right = (tuple(map(Element, half)) for half in (states[:size], states[size:]))
    try:
        signature(merge).bind(left, right)
    except (TypeError, ValueError):
        raise trace.error(
            "merge must be a function of two states, such as flowjit.language.maximum", line
        ) from None
    merged = _parts(merge(left, right) if is_tuple else merge(left[0], right[0]))
    if len(merged) != size:
        raise trace.error(f"merge returns {len(merged)} values, but a state has {size}", line)
    wider = [common_dtype(pair) for pair in zip(states, merged, strict=False)]
    if wider != types:
        return _traced_merge(merge, wider, is_tuple)
    terms = tuple(map(converted, merged, types))
    if not set(trace.leaves_of(*terms)) <= set(states):
        raise trace.error(
            "merge may use only its two states and constants; put any other value in the state",
            line,
        )
    return Merge(states, terms)


def _identity(given: Any, types: Sequence[DType]) -> tuple[Expr, ...]:
    parts = [
        arguments.as_number(x) for x in (given if isinstance(given, tuple | list) else [given])
    ]
    found = []
    for part, dtype in zip(parts, types, strict=False):
        if part is not None and not dtype.is_floating_point:
            part = dtypes.value_range(dtype)[part > 0] if isinf(part) else part
            part = int(part) if fits(part, dtype) and part == int(part) else None
        found += [] if part is None else [constant(part, dtype).expr]
    if not len(found) == len(parts) == len(types):
        raise user_error(
            f"identity must have a number for each part of the state "
            f"({', '.join(x.name for x in types)}), not {arguments.describe(given)}"
        )
    return tuple(found)


def _with_flag(combiner: Combiner) -> Combiner:
    """Adds a flag that says whether a state holds any element, so that no identity is needed."""

    def merge(left: combiners.State, right: combiners.State) -> combiners.State:
        (*a, a_holds), (*b, b_holds) = left, right
        parts = zip(a, b, combiner.combine(tuple(a), tuple(b)), strict=True)
        chosen = (scalar.select(b_holds, scalar.select(a_holds, z, y), x) for x, y, z in parts)
        return (*chosen, a_holds | b_holds)

    return combiners.define("custom", (*combiner.identity, scalar.const(BOOL, False)), merge)


def custom_reduction(function: Any, merge: Any, identity: Any, over: Any) -> Any:
    trace = current()
    axes, returned = call_with_subscripts(function, over)
    parts, is_tuple = _parts(returned), isinstance(returned, tuple | list)
    if not parts or not callable(merge):
        raise trace.error("reduce() needs a state of at least one part, and a function to merge")
    traced = _traced_merge(merge, [common_dtype([part]) for part in parts], is_tuple)
    types = [term.dtype for term in traced.merged]
    terms = tuple(map(converted, parts, types))
    combiner = Combiner(
        "custom",
        _identity([0] * len(types) if identity is None else identity, types),
        over_leaves(traced.merged, traced.states),
    )
    has_identity = identity is not None
    if message := combiner_checks.find_violation(combiner, terms, axes, trace, has_identity):
        raise trace.error(message, line_of(merge))
    combiner = combiner if has_identity else _with_flag(combiner)
    reduction = Reduction("reduce", axes, terms, combiner, not has_identity, user_line(), traced)
    results = _results(reduction)
    return tuple(results) if is_tuple else results[0]
