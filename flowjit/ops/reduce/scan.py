"""Scans such as `cumsum` and `cumprod`; and `diff`, `trapezoid` and `gradient`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from math import inf
from typing import Any

from flowjit.core import arguments, promotion
from flowjit.core.basic_ops import filled
from flowjit.core.composite import Ints, as_float, axis, composite, require_choice, require_rank
from flowjit.core.errors import InvalidError
from flowjit.core.op import Op, deliver
from flowjit.core.registry import Samples, public
from flowjit.core.tensor import Operand, Tensor
from flowjit.core.vjp import Rule, Vjp
from flowjit.ir import build, combiners
from flowjit.ir.combiners import Combiner
from flowjit.ir.dtypes import ALL, BOOL, FLOATS, I64, NUMBERS, DType, compute_type
from flowjit.ir.formulas.exponential import logaddexp
from flowjit.ir.graph import Value
from flowjit.ir.scalar import const
from flowjit.ops.reduce.common import dim_examples, upcast, wanted_dtype
from flowjit.ops.routines import rows
from flowjit.ops.shape.cat_split import cat
from flowjit.ops.shape.views import reversed_view


def _scan(name: str, combiner: Callable[[DType], Combiner], gradient: Rule) -> Op:
    def define(input: Value, dim: int, dtype: DType) -> Value:
        promotion.require_dtype(name, dtype, FLOATS if name == "logcumsumexp" else NUMBERS)
        wide = upcast(promotion.convert(input, dtype))
        return build.cast(build.scan(combiner(wide.dtype), dim, wide), dtype)

    return Op(name, define, exact_out=True, vjp=Vjp("input dim", input=gradient))


def shift_right(tensor: Tensor, dim: int, first: float) -> Tensor:
    """Shifts by one along `dim`, and puts `first` in front."""
    start = filled(tensor, (*tensor.shape[:dim], 1, *tensor.shape[dim + 1 :]), first)
    return cat([start, tensor], dim).narrow(dim, 0, tensor.shape[dim])


def _recur_backwards(factors: Tensor, terms: Tensor, dim: int) -> Tensor:
    wide = compute_type(terms.dtype)
    return _recurrence.into(None, (dim,), factors.to(wide), terms.to(wide))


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


_cumsum = _scan("cumsum", combiners.sum_, _cumsum_gradient)
_cumprod = _scan("cumprod", combiners.product, _cumprod_gradient)
_logcumsumexp = _scan("logcumsumexp", _logaddexp_combiner, _logcumsumexp_gradient)


def _run(op: Op, input: Tensor, dim: int, dtype: DType | None, out: Tensor | None) -> Tensor:
    layout = arguments.tensor(op.name, "input", input)._layout
    dim = arguments.dimension(op.name, dim, len(layout.shape))
    dtype = wanted_dtype(op.name, dtype, out) or (layout.dtype if layout.dtype in FLOATS else I64)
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
    """`log(cumsum(exp(input), dim))`, without the overflow."""
    promotion.require_dtype("logcumsumexp", input.dtype, FLOATS)
    return _run(_logcumsumexp, input, dim, None, None)


@composite("function method out")
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """Each element less the one before it along `dim`, `n` times over. Bools give `!=`."""
    require_rank("input", input, 1)
    arguments.at_least("diff", "n", n, 0)
    dim, parts = axis(input, dim), [x for x in (prepend, input, append) if x is not None]
    result = cat(parts, dim) if len(parts) > 1 and n else input
    for _ in range(min(n, result.shape[dim])):
        later, earlier = (result.narrow(dim, start, result.shape[dim] - 1) for start in (1, 0))
        result = later != earlier if result.dtype is BOOL else later - earlier
    return result


def _areas(y: Tensor, x: Tensor | None, dx: float | None, dim: int) -> tuple[Tensor, int]:
    """Returns the area of each trapezoid, and the dimension along which they lie."""
    require_rank("y", y, 1)
    if BOOL in (y.dtype, x is not None and x.dtype):
        raise RuntimeError("not defined for bool")
    if x is not None and dx is not None:
        raise TypeError("give either x or dx")
    dim = axis(y, dim) - y.ndim
    widths: Operand = 1.0 if dx is None else dx
    if x is not None:
        if x.ndim == 1 and len(x) != y.shape[dim]:
            raise InvalidError(f"x has {len(x)} points, but y has {y.shape[dim]} along dim {dim}")
        x = x.view(len(x), *[1] * (-1 - dim)) if x.ndim == 1 else x
        widths = x[(None,) * (y.ndim - x.ndim)].diff(dim=dim)
    after = [slice(None)] * (-1 - dim)
    return (y[(..., slice(1, None), *after)] + y[(..., slice(-1), *after)]) * (widths / 2), dim


@composite("function out", aliases="trapz")
def trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """The integral of the straight lines between samples, at the points `x` or `dx` apart."""
    areas, dim = _areas(y, x, dx, dim)
    return areas.sum(dim)


@composite("function out")
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """`trapezoid` up to each sample but the first."""
    areas, dim = _areas(y, x, dx, dim)
    return areas.cumsum(dim)


def _slopes(y: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Differentiates along the last dimension, by fitting a parabola to each three samples."""
    if y.shape[-1] <= edge_order:
        raise InvalidError(f"{y.shape[-1]} samples are too few for edge_order {edge_order}")
    if isinstance(spacing, Tensor) and spacing.ndim:
        if spacing.shape != y.shape[-1:]:
            raise InvalidError(f"spacing needs shape [{y.shape[-1]}], not {list(spacing.shape)}")
        gaps = as_float(spacing).diff()
    else:
        gaps = y.new_ones(y.shape[-1] - 1) * arguments.number("gradient", "spacing", spacing)
    secants = y.diff() / gaps
    curvatures = secants.diff() / (gaps[:-1] + gaps[1:])
    first, last = secants[..., :1], secants[..., -1:]
    if edge_order == 2:
        first, last = first - curvatures[..., :1] * gaps[0], last + curvatures[..., -1:] * gaps[-1]
    return cat([first, secants[..., :-1] + curvatures * gaps[:-1], last], -1)


@composite("function")
def gradient(
    input: Tensor, *, spacing: Any = None, dim: Ints | None = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    """The derivative along each of `dim`, for samples at some points or a distance apart."""
    require_choice("edge_order", edge_order, 1, 2)
    if not input.dtype.is_signed:
        raise RuntimeError(f"not defined for {input.dtype.name}")
    dims = range(input.ndim) if dim is None else arguments.dimensions("gradient", dim, input.ndim)
    spacing = 1 if spacing is None else spacing
    spacings = spacing if isinstance(spacing, tuple | list) else [spacing] * len(dims)
    if len(spacings) != len(dims):
        raise InvalidError(f"spacing has {len(spacings)} entries, for {len(dims)} dimensions")
    return tuple(
        _slopes(as_float(input).movedim(d, -1), each, edge_order).movedim(-1, d)
        for d, each in zip(dims, spacings, strict=True)
    )
