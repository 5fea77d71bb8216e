"""Scans: `cumsum`, `cumprod` and `logcumsumexp`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from math import inf
from typing import Any

from flowjit.core import arguments, promotion
from flowjit.core.basic_ops import filled
from flowjit.core.composite import composite
from flowjit.core.op import Op, deliver
from flowjit.core.registry import Samples, public
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import OnComplex, Rule, Vjp
from flowjit.ir import build, combiners
from flowjit.ir.combiners import Combiner
from flowjit.ir.dtypes import ALL, FLOATS, I64, NUMBERS, DType, compute_type
from flowjit.ir.formulas.exponential import logaddexp
from flowjit.ir.graph import Value
from flowjit.ir.scalar import const
from flowjit.ops.reduce.common import dim_examples, upcast, wanted_dtype
from flowjit.ops.routines import rows
from flowjit.ops.shape.cat_split import cat
from flowjit.ops.shape.views import reversed_view


def _scan(
    name: str, combiner: Callable[[DType], Combiner], gradient: Rule, on_complex: OnComplex = None
) -> Op:
    def define(input: Value, dim: int, dtype: DType) -> Value:
        promotion.require_dtype(name, dtype.real, FLOATS if name == "logcumsumexp" else NUMBERS)
        wide = upcast(promotion.convert(input, dtype))
        return build.cast(build.scan(combiner(wide.dtype), dim, wide), dtype)

    return Op(
        name, define, exact_out=True, vjp=Vjp("input dim", input=gradient, on_complex=on_complex)
    )


def shift_right(tensor: Tensor, dim: int, first: float) -> Tensor:
    start = filled(tensor, (*tensor.shape[:dim], 1, *tensor.shape[dim + 1 :]), first)
    return cat([start, tensor], dim).narrow(dim, 0, tensor.shape[dim])


def _recur_by_doubling(factors: Tensor, terms: Tensor, dim: int) -> Tensor:
    """`_recur_backwards` in log n steps of ordinary ops, since a routine takes only reals."""
    count, reach = terms.shape[dim], 1
    # Each is the product of the `reach` factors after its term.
    products = factors.narrow(dim, min(count, 1), max(count - 1, 0))
    while (rest := count - reach) > 0:
        later = terms.narrow(dim, 0, rest) + products * terms.narrow(dim, reach, rest)
        terms = cat([later, terms.narrow(dim, rest, reach)], dim)
        if rest > reach:
            left, right = (products.narrow(dim, start, rest - reach) for start in (0, reach))
            products = left * right
        reach *= 2
    return terms


def _recur_backwards(factors: Tensor, terms: Tensor, dim: int) -> Tensor:
    if terms.is_complex() or factors.is_complex():
        return _recur_by_doubling(factors, terms, dim)
    wide = compute_type(terms.dtype)
    return _recurrence.run((dim,), factors.to(wide), terms.to(wide))


def _recur_forwards(grad: Tensor, factors: Tensor, dim: int) -> Tensor:
    """s[i] = grad[i] + factors[i] s[i - 1], which is the transpose of `_recur_backwards`."""
    moved = shift_right(reversed_view(factors, dim), dim, 0)
    return reversed_view(_recur_backwards(moved, reversed_view(grad, dim), dim), dim)


_recurrence = Op(
    "cumprod",
    rows.recur_backwards,
    vjp=Vjp(
        "factors terms dim",
        factors=lambda grad, factors, dim, result: (
            shift_right(_recur_forwards(grad, factors, dim), dim, 0) * result
        ),
        terms=_recur_forwards,
    ),
)


def _cumsum_gradient(grad: Tensor, dim: int) -> Tensor:
    return reversed_view(reversed_view(grad, dim).cumsum(dim), dim)


def _cumprod_gradient(grad: Tensor, input: Tensor, result: Tensor, dim: int) -> Tensor:
    """This form does not divide by the input, so zeros need no special case."""
    return shift_right(result, dim, 1) * _recur_backwards(input, grad, dim)


def _logcumsumexp_gradient(grad: Tensor, input: Tensor, result: Tensor, dim: int) -> Tensor:
    level = result.masked_fill(result == -inf, 0)
    factors = (shift_right(result, dim, -inf) - level).exp()
    return (input - level).exp() * _recur_backwards(factors, grad, dim)


@cache
def _logaddexp_combiner(dtype: DType) -> Combiner:
    return combiners.define("logsum", (const(dtype, -inf),), lambda a, b: (logaddexp(a[0], b[0]),))


_cumsum = _scan("cumsum", combiners.sum_, _cumsum_gradient, "as_is")
_cumprod = _scan("cumprod", combiners.product, _cumprod_gradient, "conjugated")
_logcumsumexp = _scan("logcumsumexp", _logaddexp_combiner, _logcumsumexp_gradient)


def _run(op: Op, input: Tensor, dim: int, dtype: DType | None, out: Tensor | None) -> Tensor:
    layout = arguments.tensor(op.name, "input", input)._layout
    dim = arguments.dimension(op.name, dim, len(layout.shape))
    dtype = wanted_dtype(op.name, dtype, out) or (
        layout.dtype if layout.dtype.is_differentiable else I64
    )
    if layout.shape:
        return op.into(out, (dim, dtype), input)
    result = input.to(dtype, copy=True)
    if out is None:
        return result
    return deliver(op.name, result, arguments.tensor(op.name, "out", out))


@public("function method in_place numpy_names", ALL, dim_examples)
def cumsum(
    input: Tensor, dim: int, *, dtype: DType | None = None, out: Tensor | None = None
) -> Tensor:
    """The running sum along `dim`. Bools and integers give int64.

    >>> flow.tensor([1, 2, 3]).cumsum(0)
    tensor([1, 3, 6])
    """
    return _run(_cumsum, input, dim, dtype, out)


def _product_examples(f: Any, t: Samples) -> list[Tensor]:
    for_gradients = [_recur_backwards(t(5, 6), t(5, 6), 1)] if t.dtype in FLOATS else []
    return [f(t(5, 6), 1), f(t(5, 37), 0), *for_gradients]


@public("function method in_place numpy_names", ALL, _product_examples)
def cumprod(
    input: Tensor, dim: int, *, dtype: DType | None = None, out: Tensor | None = None
) -> Tensor:
    """The running product along `dim`. Bools and integers give int64."""
    return _run(_cumprod, input, dim, dtype, out)


@composite("function method out", FLOATS, dim_examples)
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """`log(cumsum(exp(input), dim))`, computed without overflow."""
    promotion.require_dtype("logcumsumexp", input.dtype, FLOATS)
    return _run(_logcumsumexp, input, dim, None, None)
