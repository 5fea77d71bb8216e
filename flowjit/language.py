"""The functions that a `@flowjit.op` definition may call. They take elements and Python numbers."""

from collections.abc import Callable
from typing import Any, TypeAlias

from flowjit._pickling import publish as _publish
from flowjit.core.errors import DefinitionError as DefinitionError
from flowjit.custom import reductions as _reductions
from flowjit.custom.arithmetic import select as _select
from flowjit.custom.elements import Element as Element
from flowjit.custom.elements import ElementLike
from flowjit.custom.elements import call as _call
from flowjit.custom.elements import operand_of as _operand_of
from flowjit.ops.pointwise import activations as _activations
from flowjit.ops.pointwise import arithmetic as _arithmetic
from flowjit.ops.pointwise import comparison as _comparison
from flowjit.ops.pointwise import exp_log as _exp_log
from flowjit.ops.pointwise import rounding as _rounding
from flowjit.ops.pointwise import special as _special
from flowjit.ops.pointwise import trigonometry as _trigonometry

_Over: TypeAlias = int | range | tuple[int | range | None, ...] | None


def _unary(op: Any) -> Callable[[ElementLike], Element]:
    def function(x: ElementLike) -> Element:
        return _call(op, x)

    function.__name__ = function.__qualname__ = op.__name__
    function.__doc__ = op.__doc__
    return function


abs, sign = _unary(_arithmetic.abs), _unary(_arithmetic.sign)
exp, log = _unary(_exp_log.exp), _unary(_exp_log.log)
sqrt, rsqrt = _unary(_exp_log.sqrt), _unary(_exp_log.rsqrt)
tanh, sigmoid = _unary(_trigonometry.tanh), _unary(_activations.sigmoid)
isnan, isinf = _unary(_comparison.isnan), _unary(_comparison.isinf)
isfinite = _unary(_comparison.isfinite)
sin, cos = _unary(_trigonometry.sin), _unary(_trigonometry.cos)
tan, asin = _unary(_trigonometry.tan), _unary(_trigonometry.asin)
acos, atan = _unary(_trigonometry.acos), _unary(_trigonometry.atan)
sinh, cosh = _unary(_trigonometry.sinh), _unary(_trigonometry.cosh)
expm1, log1p = _unary(_exp_log.expm1), _unary(_exp_log.log1p)
exp2, log2 = _unary(_exp_log.exp2), _unary(_exp_log.log2)
floor, ceil = _unary(_rounding.floor), _unary(_rounding.ceil)
trunc = _unary(_rounding.trunc)
erf, erfc = _unary(_special.erf), _unary(_special.erfc)
lgamma = _unary(_special.lgamma)


def minimum(x: ElementLike, y: ElementLike) -> Element:
    """The smaller of the two, or NaN if either is."""
    return _call(_comparison.minimum, x, y)


def maximum(x: ElementLike, y: ElementLike) -> Element:
    """The larger of the two, or NaN if either is."""
    return _call(_comparison.maximum, x, y)


def where(condition: ElementLike, if_true: ElementLike, if_false: ElementLike) -> Element:
    """One of two values. Both are computed, but only the chosen one passes a gradient back."""
    return Element(_select(*map(_operand_of, (condition, if_true, if_false))))


def sum(term: Callable[..., ElementLike], *, over: _Over = None) -> Element:
    """The sum of `term` over its subscripts, as in `sum(lambda k: x[k] * y[k])`.

    Without `over`, a subscript takes every value from 0 on that keeps its reads in bounds.
    """
    return _reductions.builtin_reduction("sum", term, over)


def mean(term: Callable[..., ElementLike], *, over: _Over = None) -> Element:
    """The mean of `term` over its subscripts."""
    return _reductions.builtin_reduction("mean", term, over)


def min(term: Callable[..., ElementLike], *, over: _Over = None) -> Element:
    """The least value of `term` over its subscripts, or NaN if there is one."""
    return _reductions.builtin_reduction("min", term, over)


def max(term: Callable[..., ElementLike], *, over: _Over = None) -> Element:
    """The greatest value of `term` over its subscripts, or NaN if there is one."""
    return _reductions.builtin_reduction("max", term, over)


def reduce(
    term: Callable[..., Any],
    merge: Callable[[Any, Any], Any],
    identity: Any = None,
    *,
    over: _Over = None,
) -> Any:
    """Combines the states that `term` gives, each an element or a tuple of them, with `merge`.

    States are merged in any order and grouping. Merging with `identity` must change nothing. It
    makes the kernel a little faster, and is the result if there are no elements.
    """
    return _reductions.custom_reduction(term, merge, identity, over)


_TYPING = ("Any", "Callable", "ElementLike", "TypeAlias")
__all__ = [name for name in dir() if name[0] != "_" and name not in _TYPING]
_publish(__name__)
