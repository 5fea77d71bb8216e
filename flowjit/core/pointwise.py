"""`@unary` and `@binary`, which make every form of a pointwise op from its scalar body."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol, TypeAlias, cast

import numpy as np

from flowjit.core import arguments, promotion
from flowjit.core.arguments import operand
from flowjit.core.host import from_data
from flowjit.core.op import Op, like_operands
from flowjit.core.registry import Examples, Samples, public, qualified_name, without_out
from flowjit.core.tensor import Operand, Tensor
from flowjit.core.vjp import NO_GRADIENT, OnComplex, Rule, Vjp
from flowjit.ir import build, scalar
from flowjit.ir.dtypes import ALL, BOOL, F32, HALVES, DType, compute_type
from flowjit.ir.graph import Check, Graph, Value
from flowjit.ir.scalar import Expr

Body: TypeAlias = Callable[..., Expr]
NumberOperand = Literal["neither", "other", "either"]  # Which operand may be a Python number.


@dataclass(frozen=True)
class TypeRules:
    """A pointwise op's type promotion, and the operands that it accepts."""

    dtypes: Sequence[DType] = ALL
    floating: bool = False  # Integers and bools become the default float.
    logical: bool = False  # The operands are converted to bool.
    exact_out: bool = False
    # Beside a half-precision tensor, numbers and 0-d tensors stay float32 instead of being rounded.
    precise_scalars: bool = False
    divides: bool = False  # The last operand may not be an integer zero.
    numbers: NumberOperand = "either"
    # Whether it takes complex operands too, and how its VJP rules then apply. See `Vjp`.
    on_complex: OnComplex = None
    # Raises if the operands, as given, do not suit the op.
    validate: Callable[..., None] | None = None


I: Any = 1j  # `Operand` leaves out `complex`, since most ops refuse it.  # noqa: E741
HOLOMORPHIC = TypeRules(floating=True, on_complex="conjugated")


@dataclass(eq=False, kw_only=True)
class PointwiseOp(Op):
    """An op that keeps its scalar body and type rules, so that `@flowjit.op` can inline it."""

    scalar_body: Body
    promotion: TypeRules


def _convert(operand: Value, dtype: DType, rules: TypeRules) -> Value:
    if rules.logical:
        return promotion.convert(operand, BOOL)
    precise = rules.precise_scalars and dtype in HALVES and operand.dtype is not dtype
    return promotion.convert(operand, F32 if precise and not operand.shape else dtype)


def _nonzero(op: str, divisor: Value) -> Check:
    message = f"{op}: ZeroDivisionError: an integer divisor is zero"
    return build.check(
        build.map_(lambda y: scalar.ne(y, 0), divisor), "DivisionByZeroError", message
    )


def pointwise(name: str, body: Body, rules: TypeRules, **gradients: Any) -> Op:
    """Makes the op. `gradients` has a VJP rule for each parameter of `body` that has one."""
    # `inspect.signature` would slow the import.
    names = list(body.__code__.co_varnames[: body.__code__.co_argcount]) if gradients else []
    vjp = Vjp(names, on_complex=rules.on_complex, **gradients) if gradients else NO_GRADIENT

    def define(*operands: Value) -> Graph:
        if rules.validate is not None:
            rules.validate(name, *operands)
        shape = promotion.common_shape(name, *(x.shape for x in operands))
        dtype = promotion.common_dtype(*operands)
        if rules.floating and not dtype.is_differentiable:
            dtype = promotion.default_float()
        promotion.require_dtype(name, dtype.real, rules.dtypes)

        def element(*args: Expr) -> Expr:
            result = body(*(scalar.cast(x, compute_type(x.dtype)) for x in args))
            keeps_type = result.dtype is BOOL or dtype.is_complex  # `abs` gives a real number.
            return result if keeps_type else scalar.cast(result, dtype)

        sources = [_convert(x, dtype, rules) for x in operands]
        checked = rules.divides and not dtype.is_floating_point and 0 not in shape
        checks = (_nonzero(name, sources[-1]),) if checked else ()
        return Graph((build.map_(element, *sources),), checks=checks)

    return PointwiseOp(
        name,
        define,
        like_operands,
        exact_out=rules.exact_out,
        takes_complex=rules.on_complex is not None,
        vjp=vjp,
        scalar_body=body,
        promotion=rules,
    )


def operands(
    op: str, input: object, other: object, numbers: NumberOperand = "either"
) -> tuple[Operand, Operand]:
    """Checks two operands. If both are numbers, the first becomes a tensor."""
    left = operand(op, "input", input, numbers == "either")
    right = operand(op, "other", other, numbers != "neither")
    if not isinstance(left, Tensor) and not isinstance(right, Tensor):
        return from_data(op, left), right
    return left, right


def _named(function: Any, name: str, documented: Body) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`{name[:-1]}`, in place." if name.endswith("_") else documented.__doc__
    function.__module__, function.__annotations__["return"] = documented.__module__, "Tensor"
    return function


class Unary(Protocol):
    op: Op

    def __call__(self, input: Tensor, *, out: Tensor | None = None) -> Tensor: ...


def unary(
    rules: TypeRules,
    forms: str = "function method in_place out",
    examples: Examples = lambda f, t: [f(t(37))],
    *,
    aliases: str = "",
    **gradients: Rule,
) -> Callable[[Body], Unary]:
    """Makes an op of a scalar body, and lists it. `forms` and `aliases` are as for `@composite`."""
    forms, takes_out = without_out(forms)

    def decorate(body: Body) -> Unary:
        name = qualified_name(forms, body.__name__)
        op = pointwise(name, body, rules, **gradients)

        def plain(input: Tensor) -> Any:
            is_tensor = isinstance(input, Tensor)
            return op.run((), input if is_tensor else arguments.tensor(name, "input", input))

        def with_out(input: Tensor, *, out: Tensor | None = None) -> Any:
            if out is None and isinstance(input, Tensor):
                return op.run((), input)
            return op.into(out, (), arguments.tensor(name, "input", input))

        def in_place(self: Tensor) -> Any:
            return op.writer.run((), self, self)

        function = _named(with_out if takes_out else plain, name, body)
        function.op = op
        writer = _named(in_place, f"{name}_", body)
        listed = public(forms, rules.dtypes, examples, aliases=aliases, in_place=writer)
        return cast(Unary, listed(function))

    return decorate


class Binary(Protocol):
    op: Op
    in_place: Callable[[Tensor, Operand], Tensor]

    def __call__(self, input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor: ...


def binary_examples(f: Callable[..., Tensor], t: Samples, rules: TypeRules) -> list[Tensor]:
    number = {"bool": True, "float": 1.25}.get(t.dtype.kind, 5)
    others: list[Operand] = [number] if rules.numbers != "neither" else []
    if rules.precise_scalars and t.dtype in HALVES:
        others.append(t(dtype=F32))
    results = [f(t(3, 37), other) for other in (t(37), *others)]
    return results + [f(other, t(37)) for other in others if rules.numbers == "either"]


def binary(
    rules: TypeRules,
    forms: str = "function method in_place",
    examples: Examples | None = None,
    *,
    name: str = "",
    aliases: str = "",
    operators: str = "",
    **gradients: Rule,
) -> Callable[[Body], Binary]:
    """Like `unary`, but always with `out=`. With empty `forms`, the op has no public name."""
    listing = (rules.dtypes, examples or partial(binary_examples, rules=rules)) if forms else ()

    def decorate(body: Body) -> Binary:
        op = pointwise(name or qualified_name(forms, body.__name__), body, rules, **gradients)

        def plain(input: Operand, other: Operand, *, out: Tensor | None = None) -> Any:
            if out is None and isinstance(input, Tensor) and isinstance(other, Tensor):
                return op.run((), input, other)
            return op.into(out, (), *operands(op.name, input, other, rules.numbers))

        def in_place(self: Tensor, other: Operand) -> Any:
            if isinstance(other, np.ndarray):
                other = from_data(op.name, other)
            return op.writer.run(
                (), self, self, operand(op.name, "other", other, rules.numbers != "neither")
            )

        function = _named(plain, op.name, body)
        function.op, function.in_place = op, _named(in_place, f"{op.name}_", body)
        listed = public(
            forms, *listing, aliases=aliases, operators=operators, op=op, in_place=function.in_place
        )
        return cast(Binary, listed(function))

    return decorate
