"""`floor`, `ceil`, `trunc`, `frac` and `round`."""

from __future__ import annotations

from typing import Any

from flowjit.core.composite import composite, require_float
from flowjit.core.op import zero
from flowjit.core.pointwise import TypeRules, pointwise, unary
from flowjit.core.registry import Samples
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import same
from flowjit.ir.dtypes import FLOATS, NUMBERS
from flowjit.ir.formulas import basic
from flowjit.ir.scalar import Expr, apply

_ROUNDING = TypeRules(NUMBERS, exact_out=True)


@unary(_ROUNDING, x=zero)
def floor(x: Expr) -> Expr:
    """Rounds down to an integer."""
    return basic.floor(x) if x.dtype.is_floating_point else x


@unary(_ROUNDING, x=zero)
def ceil(x: Expr) -> Expr:
    """Rounds up to an integer."""
    return -basic.floor(-x) if x.dtype.is_floating_point else x


@unary(_ROUNDING, aliases="fix fix_", x=zero)
def trunc(x: Expr) -> Expr:
    """Rounds towards zero to an integer."""
    return apply("trunc", x) if x.dtype.is_floating_point else x


@unary(TypeRules(FLOATS, exact_out=True), x=same)
def frac(x: Expr) -> Expr:
    """`input - trunc(input)`."""
    return x - apply("trunc", x)


_to_integer = pointwise(
    "round", lambda x: basic.round_even(x) if x.dtype.is_floating_point else x, _ROUNDING, x=zero
)
_SCALED = TypeRules(FLOATS, precise_scalars=True)
_to_places = pointwise(
    "round", lambda x, scale: basic.round_even(x * scale) / scale, _SCALED, x=zero
)
_to_tens = pointwise("round", lambda x, scale: basic.round_even(x / scale) * scale, _SCALED, x=zero)


def _examples(f: Any, t: Samples) -> list[Tensor]:
    return [f(t(37), decimals=places) for places in ((0, 1, -1) if t.dtype in FLOATS else (0,))]


@composite("function method in_place special out", NUMBERS, _examples)
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Rounds to `decimals` decimal places, with ties to even."""
    if not decimals:
        return _to_integer.run((), input)
    require_float("input, with decimals,", input)
    op = _to_places if decimals > 0 else _to_tens
    return op.run((), input, float(f"1e{min(abs(decimals), 999)}"))
