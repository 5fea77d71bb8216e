"""The symbolic sizes that a model's own code sees while it is exported."""

from __future__ import annotations

import builtins
import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from flowjit.compiler.sources import is_users, user_line
from flowjit.core.tensor import Tensor
from flowjit.ir import size_expr, sizes
from flowjit.ir.sizes import ShapeEnv, Symbolic, Terms

# flowjit compares a size with a number this large only to see that it can be addressed.
_ADDRESSABLE = 2**61


class Refused(BaseException):
    """The function did what no program can. Its own `except Exception` must not catch this."""

    def __init__(self, reason: str, line: tuple[str, int] | None = None) -> None:
        super().__init__(reason)
        self.line = line or user_line()


def _is_called_by_flowjit() -> bool:
    """Of the function that calls this."""
    module = str(sys._getframe(2).f_globals.get("__name__"))
    return module.startswith("flowjit.") and not is_users(module)


def _plain(number: Any) -> Any:
    """NumPy's narrower numbers round and wrap, which no size expression does."""
    return number.item() if type(number) in (np.int64, np.float64) else number


def _comparison(compare: Callable[[Any, Any], bool]) -> Any:
    guarded = getattr(Symbolic, f"__{compare.__name__}__")

    def method(self: _Size, other: Any) -> Any:
        if type(other) is not int:
            other = _plain(other)
        if type(other) is float and not math.isfinite(other):
            return compare(self.value, other)
        if type(other) in (int, float) and abs(other) >= _ADDRESSABLE and _is_called_by_flowjit():
            return compare(self.value, other)
        if type(other) is float and type(self.value) is int:
            if not other.is_integer() and compare in (operator.eq, operator.ne):
                return compare is operator.ne
            other = (math.ceil if compare in (operator.lt, operator.ge) else math.floor)(other)
        return guarded(self, other)

    return method


def _arithmetic(name: str, divides: bool = False) -> tuple[Any, Any]:
    forward, reflected = getattr(Symbolic, f"__{name}__"), getattr(Symbolic, f"__r{name}__")

    def method(self: _Size, other: Any) -> Any:
        if divides and isinstance(other, Symbolic) and not other:
            raise ZeroDivisionError("division by zero")
        return forward(self, other if type(other) is int else _plain(other))

    def reflected_method(self: _Size, other: Any) -> Any:
        if divides and not self:
            raise ZeroDivisionError("division by zero")
        return reflected(self, other if type(other) is int else _plain(other))

    return method, reflected_method


def _unless_zero(number: Any) -> Any:
    """A root, a power or a logarithm differs at 0, so that gets a case of its own."""
    return number if number else sizes.example(number)


class _Size(Symbolic):
    __slots__ = ()
    env: CaptureEnv
    number_type: type
    __array_priority__ = 100  # So that a NumPy number leaves its operators to this class.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(size, int)` true, as it is in eager mode."""
        return self.number_type

    def pinned(self) -> Any:
        if not self.env.guard(self).is_pinned:
            self.env.conversions[id(self)] = self, user_line()
        return super().pinned()

    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = (
        _comparison(getattr(operator, name)) for name in ("lt", "le", "gt", "ge", "eq", "ne")
    )
    __add__, __radd__ = _arithmetic("add")
    __sub__, __rsub__ = _arithmetic("sub")
    __mul__, __rmul__ = _arithmetic("mul")
    __truediv__, __rtruediv__ = _arithmetic("truediv", divides=True)
    __floordiv__, __rfloordiv__ = _arithmetic("floordiv", divides=True)
    __mod__, __rmod__ = _arithmetic("mod", divides=True)

    def __pow__(self, other: Any) -> Any:
        if type(other := _plain(other)) is int and other >= 0:
            is_product = type(self.value) is int and other <= 8
            return math.prod([self] * other) if is_product else Symbolic.__pow__(self, other)
        if not isinstance(other, int | float):
            return NotImplemented
        if isinstance(self, SymInt) and isinstance(other, SymInt):
            return self ** other.pinned()  # Its sign decides whether the power is an int.
        if not self:
            return self.value**other
        is_real = type(other) is int or self > 0
        return Symbolic.__pow__(self, other) if is_real else self.pinned() ** other

    def __rpow__(self, other: Any) -> Any:
        if not isinstance(other := _plain(other), int | float):
            return NotImplemented
        is_real = other > 0 and float in (type(other), type(self.value))
        return Symbolic.__rpow__(self, other) if is_real else other ** self.pinned()

    def __pos__(self) -> Any:
        return self

    def __hash__(self) -> int:
        """A lookup that misses would log no guard, and a cache would keep the symbol."""
        if not _is_called_by_flowjit():
            raise Refused("uses a size that may vary as the key of a dict, a set or a cache")
        return object.__hash__(self)

    def __repr__(self) -> str:
        """The example's value could choose a layer by its name, and no guard would know."""
        return repr(size_expr.Converter(self.env, self.env.names)(self))

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.pinned(), dtype)

    def __deepcopy__(self, memo: Any = None) -> Any:
        """A copy would log its guards in a copy of the environment."""
        return self

    __copy__ = __deepcopy__


class SymInt(_Size):
    __slots__ = ()
    number_type = int

    def __and__(self, other: Any) -> Any:
        is_low_bits = type(other) is int and other >= 0 and not other & (other + 1)
        return self % (other + 1) if is_low_bits else Symbolic.__and__(self, other)

    def __lshift__(self, other: Any) -> Any:
        return self * (1 << other) if isinstance(other, int) else NotImplemented

    def __rshift__(self, other: Any) -> Any:
        return self // (1 << other) if isinstance(other, int) else NotImplemented

    def __round__(self, digits: Any = None) -> Any:
        return self if digits is None else round(self.pinned(), digits)

    __floor__ = __ceil__ = __trunc__ = __round__


class SymFloat(_Size):
    __slots__ = ()
    number_type = float

    def __floor__(self) -> Any:
        return sizes.call(math.floor, self)

    def __ceil__(self) -> Any:
        return sizes.call(math.ceil, self)

    def __trunc__(self) -> Any:
        return sizes.call(int, self)

    def __round__(self, digits: Any = None) -> Any:
        return round(self.pinned(), digits)


def _size(env: ShapeEnv, terms: Terms, value: Any) -> Symbolic:
    kinds: dict[type, type[Symbolic]] = {int: SymInt, float: SymFloat}
    return kinds.get(type(value), Symbolic)(env, terms, value)


class CaptureEnv(ShapeEnv):
    """`names` are those of the symbols. Each of its sizes has a size expression."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self.size_type, self.names = _size, names
        # By `id`, each size that was turned into a plain number, with the user's line that did so.
        self.conversions: dict[int, tuple[Symbolic, tuple[str, int]]] = {}

    def atom(self, function: Callable[..., Any] | None, arguments: Any, value: Any) -> Any:
        if function is None or size_expr.operation_of(function, value):
            return super().atom(function, arguments, value)
        sizes.pin_all(arguments)
        return value


def _len(x: Any, /) -> int:
    is_sized = isinstance(x, Tensor) and x._layout.shape
    return x._layout.shape[0] if is_sized else builtins.len(x)


def _symbolic_form(function: Callable[..., float]) -> Callable[..., float]:
    def call(*given: Any) -> Any:
        if not sizes.has_symbols(given):
            return function(*given)
        first, *rest = map(_plain, given)
        if function is math.log and len(rest) == 1:
            return call(first) / call(*rest)
        if first < 0:  # Only a whole power of it is real.
            rest = list(map(sizes.pinned, rest))
        return sizes.call(function, _unless_zero(first), *rest)

    return call


_MATH = {x: _symbolic_form(x) for x in (math.sqrt, math.log, math.pow)}
_symbolic_math = ModuleType("math")
vars(_symbolic_math).update(vars(math), **{old.__name__: new for old, new in _MATH.items()})
_REPLACEMENTS = {id(old): new for old, new in (*_MATH.items(), (math, _symbolic_math))}


@contextmanager
def symbolic_builtins(reached: Iterable[Any]) -> Iterator[None]:
    """`len` and `math` can give only plain numbers, so the model's files get their own for now."""
    namespaces = {id(x.__globals__): x.__globals__ for x in reached if type(x) is FunctionType}
    changes: list[tuple[dict[str, Any], str, Any, Any]] = []
    for own in (x for x in namespaces.values() if is_users(str(x.get("__name__")))):
        found = [(name, x) for name, x in own.copy().items() if id(x) in _REPLACEMENTS]
        changes += [(own, name, x, _REPLACEMENTS[id(x)]) for name, x in found]
        changes += [(own, "len", None, _len)] * ("len" not in own)
    try:
        for own, name, _, new in changes:
            own[name] = new
        yield
    finally:
        for own, name, old, new in changes:
            if own.get(name) is new:
                own.pop(name) if old is None else own.update({name: old})
