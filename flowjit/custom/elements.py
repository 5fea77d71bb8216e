"""The symbolic scalars that a user's definition is traced with. Their operators build terms."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, TypeAlias

from flowjit.core import arguments
from flowjit.core.pointwise import PointwiseOp
from flowjit.core.registry import OPS
from flowjit.core.tensor import Tensor
from flowjit.custom.arithmetic import Operand, apply, converted
from flowjit.custom.terms import (
    Length,
    Read,
    Subscript,
    Term,
    Trace,
    counts_from_end,
    current,
    user_error,
    user_line,
)
from flowjit.ir import affine
from flowjit.ir.affine import Affine
from flowjit.ir.dtypes import I64, DType
from flowjit.ops.pointwise import arithmetic, comparison, exp_log, logic

ElementLike: TypeAlias = "Element | bool | int | float"
Operator: TypeAlias = "Callable[[Element, ElementLike], Element]"

ELEMENT = "<element of a definition>"
_MAX_SUBSCRIPT_COEFFICIENT = 2**31


def operand_of(value: object) -> Operand:
    trace = current()
    if isinstance(value, Element):
        if value._trace is not trace:
            raise trace.error("an element was kept from another run of a definition")
        return value._term()
    if (number := arguments.as_number(value)) is not None:
        return number
    advice = "; pass tensors as arguments of the op" if isinstance(value, Tensor) else ""
    raise trace.error(f"expected an element or a number, not {arguments.describe(value)}{advice}")


def call(function: Any, *given: object, counts: bool = False) -> Element:
    return Element(apply(function, *map(operand_of, given), counts=counts))


def _operators(function: Any, counts: bool = False) -> tuple[Operator, Operator]:
    return (
        lambda self, other: call(function, self, other, counts=counts),
        lambda self, other: call(function, other, self, counts=counts),
    )


def _unsupported(text: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise user_error(text)

    return refuse


class Element:
    """One number, whose value is not known while the definition runs."""

    __slots__ = ("_trace", "_value")
    __array_priority__ = 100  # Makes NumPy's scalars defer to this class's operators.

    def __init__(self, term: Term) -> None:
        self._trace, self._value = current(), term

    def _term(self) -> Term:
        return self._value

    @property
    def dtype(self) -> DType:
        """The dtype in which it is computed."""
        return self._term().dtype

    def __repr__(self) -> str:
        return ELEMENT

    __add__, __radd__ = _operators(arithmetic.plain_add, counts=True)
    __sub__, __rsub__ = _operators(arithmetic.plain_sub, counts=True)
    __mul__, __rmul__ = _operators(arithmetic.mul, counts=True)
    __truediv__, __rtruediv__ = _operators(arithmetic.true_divide)
    __floordiv__, __rfloordiv__ = _operators(arithmetic.floor_divide, counts=True)
    __mod__, __rmod__ = _operators(arithmetic.remainder, counts=True)
    __and__, __rand__ = _operators(logic.bitwise_and)
    __or__, __ror__ = _operators(logic.bitwise_or)
    __xor__, __rxor__ = _operators(logic.bitwise_xor)
    __lshift__, __rlshift__ = _operators(logic.bitwise_left_shift, counts=True)
    __rshift__, __rrshift__ = _operators(logic.bitwise_right_shift, counts=True)
    __lt__, __gt__ = _operators(comparison.lt)
    __le__, __ge__ = _operators(comparison.le)
    __eq__ = _operators(comparison.eq)[0]  # type: ignore[assignment]
    __ne__ = _operators(comparison.ne)[0]  # type: ignore[assignment]
    __rpow__ = _operators(arithmetic.general_pow, counts=True)[1]

    def __pow__(self, exponent: ElementLike) -> Element:
        known = arguments.as_number(exponent)
        if known in (2, 3, 4):
            base = self * 1.0 if type(known) is float and not self.dtype.is_floating_point else self
            square = base * base
            return square if known == 2 else square * (base if known == 3 else square)
        if known == 0.5:
            return call(exp_log.sqrt, self)
        if type(known) is int and known < 0 and not self.dtype.is_floating_point:
            raise user_error(f"integers cannot be raised to the negative power {known}")
        return call(arithmetic.general_pow, self, exponent, counts=True)

    def __neg__(self) -> Element:
        return call(arithmetic.neg, self, counts=True)

    def __pos__(self) -> Element:
        return self

    def __abs__(self) -> Element:
        return call(arithmetic.abs, self, counts=True)

    def __invert__(self) -> Element:
        return call(logic.bitwise_not, self)

    def __getattr__(self, name: str) -> Callable[..., Element]:
        function = OPS[name].function if name in OPS else None
        is_pointwise = isinstance(getattr(function, "op", None), PointwiseOp)
        if is_pointwise and not name.startswith("logical"):
            return partial(call, function, self)
        if name.startswith("_"):
            raise AttributeError(name)
        advice = "x.size(dim)" if name == "shape" else "operators and flowjit.language"
        raise user_error(
            f"an element has no `{name}`: it is a single number, not a tensor; use {advice}"
        )

    def long(self) -> Element:
        """As an int64. A float is rounded towards zero."""
        return Element(converted(operand_of(self), I64))

    def __getitem__(self, key: Any) -> Element:
        raise user_error("only the op's tensor arguments take subscripts, all in one [ ]")

    __bool__ = _unsupported(
        "`if`, `and`, `or`, `not`, min() and max() cannot see an element's value; use where(), "
        "`&`, `|`, `~`, minimum() and maximum() from flowjit.language"
    )
    __float__ = __int__ = __index__ = __round__ = __trunc__ = _unsupported(
        "an element is not a Python number, so `math`, range() and lists cannot use it; take "
        "functions from flowjit.language, or make a constant a keyword-only parameter"
    )
    __iter__ = __len__ = __matmul__ = _unsupported(
        "a definition handles single numbers; reduce with flowjit.language.sum(lambda k: x[k])"
    )
    __setitem__ = _unsupported("a definition cannot assign to elements; return the result")
    __array__ = _unsupported(
        "NumPy cannot work on an element; take functions from flowjit.language"
    )


def _as_affine(value: object) -> Affine | None:
    if isinstance(value, Position) and value._trace is current():
        return value._function
    number = arguments.as_number(value)
    return Affine(number) if type(number) is int else None


class Position(Element):
    """A subscript: an affine function of the lambdas' parameters."""

    __slots__ = ("_function",)

    def __init__(self, function: Affine) -> None:
        self._trace, self._function = current(), function

    def _term(self) -> Term:
        function = self._function
        axes = frozenset(axis for axis, _ in function.terms)
        return self._trace.leaf(function, Subscript(self._trace.next_arg(I64), axes, function))

    def _combine(self, weight: int, other: Any, other_weight: int, general: Operator) -> Element:
        """The weighted sum as a subscript if it can be one, and otherwise `general`'s result."""
        if (second := _as_affine(other)) is not None and self._trace is current():
            mixed = affine.weighted_sum([(self._function, weight), (second, other_weight)])
            numbers = (mixed.offset, *(factor for _, factor in mixed.terms))
            if max(map(abs, numbers)) <= _MAX_SUBSCRIPT_COEFFICIENT:
                return Position(mixed)
        return general(self, other)

    def __add__(self, other: ElementLike) -> Element:
        return self._combine(1, other, 1, Element.__add__)

    def __sub__(self, other: ElementLike) -> Element:
        return self._combine(1, other, -1, Element.__sub__)

    def __rsub__(self, other: ElementLike) -> Element:
        return self._combine(-1, other, 1, Element.__rsub__)

    def __mul__(self, other: ElementLike) -> Element:
        if type(factor := arguments.as_number(other)) is not int:
            return Element.__mul__(self, other)
        return self._combine(factor, other, 0, Element.__mul__)

    def __neg__(self) -> Element:
        return self * -1

    __radd__, __rmul__ = __add__, __mul__


class Argument(Element):
    """An argument of the op. Without subscripts, it means its element at the result's index."""

    __slots__ = ("_computed", "_is_weak", "_position")

    def __init__(self, trace: Trace, position: int, computed: DType, is_weak: bool) -> None:
        self._trace, self._position = trace, position
        self._computed, self._is_weak = computed, is_weak

    @property
    def dtype(self) -> DType:
        return self._computed

    def _term(self) -> Term:
        return self._read(())

    def _read(self, subscripts: tuple[Affine, ...]) -> Term:
        trace, position = self._trace, self._position
        name, dtype, _ = trace.parameters[position]
        depth = trace.subscript_counts.setdefault(position, len(subscripts))
        if depth != len(subscripts):
            raise trace.error(
                f"`{name}` has {len(subscripts)} subscripts here, but {depth} elsewhere"
            )
        axes = frozenset(axis for part in subscripts for axis, _ in part.terms)
        read = Read(trace.next_arg(dtype), axes, position, subscripts, user_line())
        term = converted(trace.leaf(("read", position, subscripts), read), self._computed)
        if self._is_weak:
            trace.weak.add(term)
        return term

    def _name_of_tensor(self) -> str:
        trace = current()
        if self._trace is not trace:
            raise trace.error("an argument was kept from another run of a definition")
        name, _, is_tensor = trace.parameters[self._position]
        if not is_tensor:
            raise trace.error(f"`{name}` is used as a tensor, but a number was passed for it")
        return name

    def __getitem__(self, key: Any) -> Element:
        name = self._name_of_tensor()
        subscripts = [_as_affine(part) for part in (key if type(key) is tuple else [key])]
        if None in subscripts:
            raise self._trace.error(
                f"a subscript of `{name}` must be made of the lambdas' parameters and ints, as "
                f"`2 * i - k + 1` is; index by slices or by values before the op is called"
            )
        if any(x and x.terms and x.offset == 0 and counts_from_end(x) for x in subscripts):
            raise self._trace.error(f"to read `{name}` backwards, write `{name}[-1 - i]`")
        return Element(self._read(tuple(x for x in subscripts if x is not None)))

    def size(self, dim: int) -> Element:
        """The length of one of the dimensions that this argument has subscripts for."""
        name, position = self._name_of_tensor(), self._position
        if type(dim) is not int:
            raise self._trace.error(f"{name}.size() takes an int, not {arguments.describe(dim)}")
        length = Length(self._trace.next_arg(I64), frozenset(), position, dim, user_line())
        return Element(self._trace.leaf(("size", position, dim), length))
