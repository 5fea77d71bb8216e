"""Attention and its gradients, each as one kernel that never stores all the scores.

The backward pass computes the weights again, from two numbers that are saved for each row. One
logarithm would not do: beside a huge shift, as a mask may give, it would lose the row's sum.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any, NamedTuple

from flowjit.core import promotion
from flowjit.core.op import Op
from flowjit.core.precision import widened
from flowjit.core.vjp import NO_GRADIENT, NOT_IMPLEMENTED
from flowjit.ir import affine, build, combiners
from flowjit.ir.attention import finite_shift
from flowjit.ir.dtypes import BOOL, F32, DType
from flowjit.ir.formulas import philox
from flowjit.ir.formulas.basic import exp
from flowjit.ir.graph import Graph, Input, Shape, Value
from flowjit.ir.scalar import Expr, eq, select
from flowjit.ops.reduce.common import broadcast_back, sum_over

NAME = "scaled_dot_product_attention"
# The last dimensions of a contraction's domain.
_ROW, _COLUMN, _FEATURE = -3, -2, -1


class Options(NamedTuple):
    is_causal: bool
    drops: bool


def _masked(score: Expr, mask: Expr) -> Expr:
    return select(mask, score, -inf) if mask.dtype is BOOL else score + mask


def _logits(scores: Value, scale: Value, *masks: Value) -> Value:
    x = build.map_(Expr.__mul__, scores, promotion.convert(scale, scores.dtype))
    for mask in masks:
        promotion.common_shape(NAME, x.shape, mask.shape)
        x = build.map_(_masked, x, mask if mask.dtype is BOOL else build.cast(mask, x.dtype))
    return x


def _with_each_row(function: Callable[[Expr, Expr], Expr], x: Value, by_row: Value) -> Value:
    return build.map_(function, x, broadcast_back(by_row, x.shape, [len(x.shape) - 1]))


def _powers(x: Value, shift: Value) -> Value:
    return _with_each_row(lambda a, m: exp(a - m), x, shift)


def _softmax(x: Value) -> tuple[Value, Value, Value]:
    """The weights, and each row's shift and factor. A row that is masked everywhere gives zeros."""
    dims = [len(x.shape) - 1]
    shift = build.map_(finite_shift, build.reduce(combiners.min_max(x.dtype, "max"), dims, x))
    powers = _powers(x, shift)
    factor = build.map_(lambda s: select(eq(s, 0.0), 0.0, 1.0 / s), sum_over(powers, dims))
    return _with_each_row(Expr.__mul__, powers, factor), shift, factor


def define_weights(scores: Value, scale: Value, *masks: Value) -> Value:
    return _softmax(_logits(scores, scale, *masks))[0]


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
        self.logits = _logits(self.scores(query, key), scale, *masks)
        self.kept = _dropout(self.shape, self.logits.dtype, *drawn) if options.drops else None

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
        return build.contract(*factors, [len(self.shape) + 1 + over])


def _define_forward(query: Value, key: Value, value: Value, *rest: Any, saves: bool) -> Graph:
    """If it `saves`, it also gives the result unrounded, which the caller cannot write to, and each
    row's shift and factor."""
    own = _Attention(query, key, value, *rest)
    weights, shift, factor = _softmax(own.logits)
    mixed = own.mixed(own.dropped(weights), value, _COLUMN)
    saved = (build.map_(lambda x: x, mixed), shift, factor) if saves else ()
    return Graph((build.cast(mixed, value.dtype), *saved), single_kernel=True)


define_inference = partial(_define_forward, saves=False)
define_training = partial(_define_forward, saves=True)


def _define_mean(grad: Value, mixed: Value) -> Value:
    """The mean of a row's gradients, under its weights."""
    return sum_over(build.map_(Expr.__mul__, widened(grad), mixed), [len(grad.shape) - 1])


def _define_backward(
    grad: Value, shift: Value, factor: Value, mean: Value, query: Value, key: Value, *rest: Any
) -> Graph:
    own, (value, _, scale) = _Attention(query, key, *rest), rest[:3]
    weights = _with_each_row(Expr.__mul__, _powers(own.logits, shift), factor)
    centred = _with_each_row(Expr.__sub__, own.dropped(own.scores(grad, value)), mean)
    scale = promotion.convert(scale, weights.dtype)
    scores = build.map_(lambda y, g, k: y * g * k, weights, centred, scale)
    results = (
        own.mixed(scores, key, _COLUMN),
        own.mixed(scores, query, _ROW),
        own.mixed(own.dropped(weights), grad, _ROW),
    )
    return Graph(tuple(build.cast(x, query.dtype) for x in results), single_kernel=True)


mean_gradient = Op(NAME, _define_mean, vjp=NOT_IMPLEMENTED)
backward = Op(NAME, _define_backward, vjp=NOT_IMPLEMENTED)
dropout_factors = Op(
    NAME, lambda like, *drawn: _dropout(like.shape, like.dtype, *drawn), vjp=NO_GRADIENT
)
