"""The functions that a `@flowjit.op` definition may call. They take elements and Python numbers."""

from collections.abc import Callable
from typing import Any, TypeAlias

from flowjit._pickling import publish as _publish
from flowjit.core.errors import DefinitionError as DefinitionError
from flowjit.core.tensor import Tensor as _Tensor
from flowjit.custom import reductions as _reductions
from flowjit.custom.arithmetic import select as _select
from flowjit.custom.elements import Element as Element
from flowjit.custom.elements import ElementLike
from flowjit.custom.elements import call as _call
from flowjit.custom.elements import operand_of as _operand_of

_Over: TypeAlias = int | range | tuple[int | range | None, ...] | None


def _unary(op: Any) -> Callable[[ElementLike], Element]:
    def function(x: ElementLike) -> Element:
        return _call(op, x)

    function.__name__ = function.__qualname__ = op.__name__
    function.__doc__ = op.__doc__
    return function


abs, sign = _unary(_Tensor.abs), _unary(_Tensor.sign)
exp, log = _unary(_Tensor.exp), _unary(_Tensor.log)
sqrt, rsqrt = _unary(_Tensor.sqrt), _unary(_Tensor.rsqrt)
tanh, sigmoid = _unary(_Tensor.tanh), _unary(_Tensor.sigmoid)
isnan, isinf = _unary(_Tensor.isnan), _unary(_Tensor.isinf)
isfinite = _unary(_Tensor.isfinite)
sin, cos = _unary(_Tensor.sin), _unary(_Tensor.cos)
tan, asin = _unary(_Tensor.tan), _unary(_Tensor.asin)
acos, atan = _unary(_Tensor.acos), _unary(_Tensor.atan)
sinh, cosh = _unary(_Tensor.sinh), _unary(_Tensor.cosh)
expm1, log1p = _unary(_Tensor.expm1), _unary(_Tensor.log1p)
exp2, log2 = _unary(_Tensor.exp2), _unary(_Tensor.log2)
floor, ceil = _unary(_Tensor.floor), _unary(_Tensor.ceil)
trunc = _unary(_Tensor.trunc)
erf, erfc = _unary(_Tensor.erf), _unary(_Tensor.erfc)
lgamma = _unary(_Tensor.lgamma)


def minimum(x: ElementLike, y: ElementLike) -> Element:
    """The smaller of the two, or NaN if either is."""
    return _call(_Tensor.minimum, x, y)


def maximum(x: ElementLike, y: ElementLike) -> Element:
    """The larger of the two, or NaN if either is."""
    return _call(_Tensor.maximum, x, y)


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
