"""Vector norms and distances: `vector_norm`, `dist`, `renorm` and `cdist`."""

from __future__ import annotations

from math import inf
from typing import Any, NoReturn

from flowjit.core import promotion
from flowjit.core.composite import (
    Ints,
    axis,
    composite,
    require_choice,
    require_float,
    require_rank,
    require_same_dtype,
)
from flowjit.core.errors import InvalidError
from flowjit.core.op import Op
from flowjit.core.registry import Samples
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp
from flowjit.ir import build, combiners
from flowjit.ir.dtypes import F32, F64, FLOATS, DType
from flowjit.ir.formulas.basic import sqrt
from flowjit.ir.graph import Value
from flowjit.ir.scalar import Expr, apply, cast, eq, ne, select
from flowjit.ops.reduce.common import reduction, sum_over, upcast, with_keepdim

_ORDERS = (0, 1, 2, 3, inf, -inf)  # Together, these orders need every kernel.


def norm_of(x: Value, dims: tuple[int, ...], p: float) -> Value:
    # A lone element is its own norm, and its power could overflow.
    if abs(p) == inf or (p and dims and all(x.shape[dim] == 1 for dim in dims)):
        which = combiners.min_max(x.dtype, "max" if p > 0 else "min")
        return build.reduce(which, dims, build.map_(abs, x))
    if p == 2:
        return build.map_(sqrt, sum_over(build.map_(lambda a: a * a, x), dims))
    if p in (0, 1):
        return sum_over(build.map_(lambda a: abs(a) if p else cast(ne(a, 0.0), a.dtype), x), dims)
    power, back = build.size(p, x.dtype), build.size(1 / p, x.dtype)
    summed = sum_over(build.map_(lambda a, n: apply("pow", abs(a), n), x, power), dims)
    return build.map_(lambda s, n: apply("pow", s, n), summed, back)


def _norm_gradient(grad: Tensor, input: Tensor, result: Tensor, dims: Ints, p: float) -> Tensor:
    grad, result = (with_keepdim(x, input.shape, dims) for x in (grad, result))
    if p == 2:
        return input * (grad / result.masked_fill(result == 0, inf))
    if p in (0, 1):
        return input.sign() * (grad * p)
    if abs(p) == inf:
        is_extreme = (input.abs() == result) | input.isnan()
        return input.sign() * is_extreme * (grad / is_extreme.sum(dims, keepdim=True))
    flat = (input == 0) | (result == 0)
    share = (input.abs() / result.masked_fill(result == 0, 1)).masked_fill(flat, 1)
    return (input.sign() * share ** (p - 1) * grad).masked_fill(flat, 0)


_norm = reduction(
    "linalg.vector_norm",
    lambda x, dims, p: build.cast(norm_of(upcast(x), dims, p), x.dtype),
    gradient=_norm_gradient,
    more="p",
)


def cast_for_norm(name: str, tensor: Tensor, dtype: DType | None) -> Tensor:
    if not tensor.is_complex():
        require_float(name, tensor)
    if dtype is not None and dtype.is_complex != tensor.is_complex():
        raise RuntimeError(f"dtype {dtype.name} and {name} must both be real or both be complex")
    if dtype is not None and promotion.promote_types(tensor.dtype, dtype) is not dtype:
        raise RuntimeError(f"dtype {dtype.name} cannot hold {name}, which is {tensor.dtype.name}")
    return tensor if dtype is None else tensor.to(dtype)


def _norm_examples(f: Any, t: Samples) -> list[Tensor]:
    return [f(t(5, 37), p, dim) for p in _ORDERS for dim in (0, 1, None)]


@composite("linalg out", FLOATS, _norm_examples)
def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """The vector norm of order `ord` over `dim`, or over all dimensions. `ord` may be 0 or ±inf."""
    needs_element = not x.numel() and (ord < 0 or ord == inf)
    if needs_element and any(not x.shape[axis(x, d)] for d in dim or range(x.ndim)):
        raise InvalidError(f"ord {ord} needs an element, but x has shape {list(x.shape)}")
    x = cast_for_norm("x", x, dtype)
    return _norm(x.abs() if x.is_complex() else x, dim, keepdim, None, float(ord))


@composite("function method out")
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm of `input - other`."""
    return vector_norm(input - other, p)


@composite("function method in_place out")
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scales down each slice along `dim` whose `p`-norm is over `maxnorm`."""
    require_rank("input", input, 2)
    if not (p > 0 and maxnorm >= 0):
        raise InvalidError(f"p must be positive and maxnorm not negative, not {p} and {maxnorm}")
    norms = vector_norm(input, p, [d for d in range(input.ndim) if d != axis(input, dim)], True)
    return input * (maxnorm / (norms + 1e-7)).where(norms > maxnorm, 1)


def _differences(points: Value, columns: Value) -> Value:
    """All pairwise differences, indexed by (..., point, coordinate, other point)."""
    *batch, n, depth = points.shape
    domain, outer, k = (*batch, n, depth, columns.shape[-1]), range(len(batch)), len(batch)
    left = build.broadcast(points, domain, [*outer, k, k + 1])
    return build.map_(Expr.__sub__, left, build.broadcast(columns, domain, [*outer, k + 1, k + 2]))


def _define_cdist_backward(
    points: Value, columns: Value, grad: Value, result: Value, p: float
) -> Value:
    """The gradient for `points`. It is one kernel, so the differences are never stored."""
    diffs, k = _differences(points, columns), len(points.shape) - 2

    def term(diff: Expr, weight: Expr, distance: Expr, power: Expr) -> Expr:
        if p == 2:
            return select(eq(distance, 0.0), 0.0, diff * weight / distance)
        if p == inf:
            weight = select(eq(abs(diff), distance), weight, 0.0)
        elif p != 1:
            weight = weight * apply("pow", abs(diff) / distance, power)
        return select(eq(diff, 0.0), 0.0, select(diff < 0.0, -weight, weight))

    pairs = (build.broadcast(x, diffs.shape, [*range(k), k, k + 2]) for x in (grad, result))
    return sum_over(build.map_(term, diffs, *pairs, build.size(p - 1, diffs.dtype)), [k + 2])


def _no_second_derivative(grad: Tensor) -> NoReturn:
    raise NotImplementedError("cdist: its second derivative is not implemented")


_cdist_backward = Op(
    "cdist",
    _define_cdist_backward,
    vjp=Vjp("points columns grad distances p", _no_second_derivative),
)


def _x1_gradient(grad: Tensor, points: Tensor, columns: Tensor, result: Tensor, p: float) -> Any:
    if not p:
        return points.new_zeros(points.shape)
    return _cdist_backward.run((p,), points, columns, grad, result)


def _x2_gradient(grad: Tensor, points: Tensor, columns: Tensor, result: Tensor, p: float) -> Any:
    """The distance is symmetric, so the two sets of points can swap roles."""
    grad, points, result = (x.mT.contiguous() for x in (grad, points, result))
    return _x1_gradient(grad, columns.mT, points, result, p).mT


_cdist = Op(
    "cdist",
    lambda points, columns, p: norm_of(_differences(points, columns), (len(points.shape) - 1,), p),
    vjp=Vjp("points columns p", points=_x1_gradient, columns=_x2_gradient),
)


def _distance_examples(f: Any, t: Samples) -> list[Tensor]:
    operands = [t(*shape).detach() for shape in ((5, 3), (3, 37), (5, 37), (5, 37))]
    for p in _ORDERS[1:-1]:
        _cdist_backward.run((p,), *operands)
    return [f(t(5, 3), t(37, 3) / 3, p) for p in _ORDERS[:-1]]


@composite("function out", (F32, F64), _distance_examples)
def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """The `p`-norm distance from each row of `x1` to each of `x2`. `compute_mode` is ignored."""
    modes = ("use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist")
    require_choice("compute_mode", compute_mode, f"{modes[0]}_if_necessary", *modes)
    require_rank("x1", x1, 2)
    require_rank("x2", x2, 2)
    require_same_dtype(x1=x1, x2=x2)
    promotion.require_dtype("cdist", x1.dtype, (F32, F64))
    if x1.shape[-1] != x2.shape[-1] or not p >= 0:
        raise InvalidError(
            f"shapes {list(x1.shape)} and {list(x2.shape)} differ in row length, or p={p} is < 0"
        )
    batch = promotion.common_shape("cdist", x1.shape[:-2], x2.shape[:-2])
    points, columns = (x.expand(*batch, -1, -1) for x in (x1, x2.mT.contiguous()))
    return _cdist.run((p if x1.shape[-1] else 1.0,), points, columns)
