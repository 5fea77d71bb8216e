"""Attention and its gradients, each as one kernel that never stores all the scores.

The backward pass computes the weights again, so only the operands are saved.
"""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

from flowjit.core import promotion
from flowjit.core.op import Op
from flowjit.core.vjp import NO_GRADIENT, NOT_IMPLEMENTED
from flowjit.ir import affine, build, combiners
from flowjit.ir.dtypes import BOOL, F32, DType
from flowjit.ir.formulas import philox
from flowjit.ir.formulas.basic import exp
from flowjit.ir.graph import Graph, Input, Shape, Value
from flowjit.ir.scalar import Expr, eq, select
from flowjit.ops.linalg.matmul import widened
from flowjit.ops.reduce.common import broadcast_back, sum_over

NAME = "scaled_dot_product_attention"
# The last dimensions of a contraction's domain.
_ROW, _COLUMN, _FEATURE = -3, -2, -1


class Options(NamedTuple):
    is_causal: bool
    drops: bool


def _masked(score: Expr, mask: Expr) -> Expr:
    return select(mask, score, -inf) if mask.dtype is BOOL else score + mask


def define_weights(scores: Value, scale: Value, *masks: Value) -> Value:
    """A row that is masked everywhere gives zeros."""
    x = build.map_(Expr.__mul__, scores, promotion.convert(scale, scores.dtype))
    for mask in masks:
        promotion.common_shape(NAME, x.shape, mask.shape)
        x = build.map_(_masked, x, mask if mask.dtype is BOOL else promotion.convert(mask, x.dtype))
    dims = [len(x.shape) - 1]
    greatest = build.reduce(combiners.min_max(x.dtype, "max"), dims, x)
    shift = build.map_(lambda m: select(eq(m, -inf), 0.0, m), greatest)
    weights = build.map_(lambda a, m: exp(a - m), x, broadcast_back(shift, x.shape, dims))
    factor = build.map_(lambda s: select(eq(s, 0.0), 0.0, 1.0 / s), sum_over(weights, dims))
    return build.map_(Expr.__mul__, weights, broadcast_back(factor, x.shape, dims))


def _dropout(shape: Shape, dtype: DType, seed: Value, first: Value, p: Value, gain: Value) -> Value:
    """The factor for each weight, from the numbers that `dropout` would draw."""

    def factor(i: Expr, key: Expr, start: Expr, least: Expr, scale: Expr) -> Expr:
        return select(least <= philox.uniform(*philox.words(key, start + i)[:2], F32), scale, 0.0)

    numbers = promotion.convert(p, F32), promotion.convert(gain, dtype)
    return build.map_(factor, build.iota(shape, affine.row_major(shape)), seed, first, *numbers)


class _Attention:
    """`mask` is a tensor, or else any number. `drawn` are the arguments of `_dropout`."""

    def __init__(
        self, query: Value, key: Value, value: Value, mask: Value, scale: Value, *rest: Any
    ) -> None:
        *drawn, options = rest
        masks: list[Value] = [mask] if isinstance(mask, Input) else []
        batches = (x.shape[:-2] for x in (query, key, value, *masks))
        self.shape = (*promotion.common_shape(NAME, *batches), query.shape[-2], key.shape[-2])
        if options.is_causal:
            batch = [0] * (len(self.shape) - 2)
            row, column = (build.iota(self.shape, [*batch, *x]) for x in ((1, 0), (0, 1)))
            masks.append(build.map_(Expr.__le__, column, row))
        self.weights = define_weights(self.scores(query, key), scale, *masks)
        self.kept = _dropout(self.shape, self.weights.dtype, *drawn) if options.drops else None

    def dropped(self, x: Value) -> Value:
        return x if self.kept is None else build.map_(Expr.__mul__, x, self.kept)

    def _placed(self, x: Value, features: int, *dims: int) -> Value:
        """`x`, whose last dimensions are these, over a contraction's domain."""
        rank = len(self.shape) + 1
        leading = range(rank - 1 - len(x.shape), rank - 3)
        return build.broadcast(
            widened(x), (*self.shape, features), [*leading, *(rank + k for k in dims)]
        )

    def scores(self, rows: Value, columns: Value) -> Value:
        n = rows.shape[-1]
        factors = self._placed(rows, n, _ROW, _FEATURE), self._placed(columns, n, _COLUMN, _FEATURE)
        return build.contract(*factors, [len(self.shape)])

    def mixed(self, weights: Value, values: Value, over: int) -> Value:
        n = values.shape[-1]
        factors = self._placed(weights, n, _ROW, _COLUMN), self._placed(values, n, over, _FEATURE)
        return build.cast(build.contract(*factors, [len(self.shape) + 1 + over]), values.dtype)


def define_forward(query: Value, key: Value, value: Value, *rest: Any) -> Graph:
    own = _Attention(query, key, value, *rest)
    return Graph((own.mixed(own.dropped(own.weights), value, _COLUMN),), single_kernel=True)


def _define_backward(
    grad: Value, query: Value, key: Value, value: Value, mask: Value, scale: Value, *rest: Any
) -> Graph:
    own = _Attention(query, key, value, mask, scale, *rest)
    weights, given, last = own.weights, own.dropped(own.scores(grad, value)), [len(own.shape) - 1]
    mean = broadcast_back(sum_over(build.map_(Expr.__mul__, weights, given), last), own.shape, last)
    factor = promotion.convert(scale, weights.dtype)
    scores = build.map_(lambda y, g, m, k: y * (g - m) * k, weights, given, mean, factor)
    results = (
        own.mixed(scores, key, _COLUMN),
        own.mixed(scores, query, _ROW),
        own.mixed(own.dropped(weights), grad, _ROW),
    )
    return Graph(results, single_kernel=True)


backward = Op(NAME, _define_backward, vjp=NOT_IMPLEMENTED)
dropout_factors = Op(
    NAME, lambda like, *drawn: _dropout(like.shape, like.dtype, *drawn), vjp=NO_GRADIENT
)
