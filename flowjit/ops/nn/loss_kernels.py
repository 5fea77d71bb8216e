"""The ops under `mse_loss`, `nll_loss` and `cross_entropy`. Each includes its `reduction`."""

from __future__ import annotations

from math import prod

from flowjit.core import promotion
from flowjit.core.op import Op, like_operands
from flowjit.core.pointwise import TypeRules, pointwise
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp
from flowjit.ir import build
from flowjit.ir.dtypes import FLOATS, I64
from flowjit.ir.graph import Graph, Shape, Value
from flowjit.ir.scalar import Expr, eq, ne, select
from flowjit.ops.index.gather import bounds_check
from flowjit.ops.reduce.common import sum_over, upcast
from flowjit.runtime.array import Layout, Strides


def _total(losses: Value) -> Value:
    return sum_over(losses, range(len(losses.shape)))


def _define_squared_error(input: Value, target: Value, reduction: str) -> Value:
    shape = promotion.common_shape("mse_loss", input.shape, target.shape)
    dtype = promotion.common_dtype(input, target)
    if not dtype.is_floating_point:
        raise RuntimeError(f"mse_loss: input must be a floating-point tensor, not {dtype.name}")
    pair = (upcast(promotion.convert(x, dtype)) for x in (input, target))
    losses = build.map_(lambda a, b: (a - b) * (a - b), *pair)
    if reduction != "none":
        count = build.size(prod(shape) if reduction == "mean" else 1, losses.dtype)
        losses = build.map_(Expr.__truediv__, _total(losses), count)
    return build.cast(losses, dtype)


def _strides_of_losses(shape: Shape, operands: list[Layout], reduction: str) -> Strides:
    return like_operands(shape, operands) if shape else ()


scaled_difference: Op = pointwise(
    "mse_loss",
    lambda given, a, b, factor: (a - b) * factor * given,
    TypeRules(FLOATS, precise_scalars=True),
    given=lambda grad, a, b, factor: scaled_difference.run((), grad, a, b, factor),
    a=lambda grad, given, factor: grad * (given * factor),
    b=lambda grad, given, factor: grad * (given * -factor),
)


def _error_gradient(grad: Tensor, x: Tensor, other: Tensor, reduction: str) -> Tensor:
    count = prod(promotion.common_shape("mse_loss", x._layout.shape, other._layout.shape))
    return scaled_difference.run(
        (), grad, x, other, 2 / (count or 1) if reduction == "mean" else 2.0
    )


squared_error = Op(
    "mse_loss",
    _define_squared_error,
    _strides_of_losses,
    vjp=Vjp(
        "input target reduction",
        input=lambda grad, input, target, reduction: _error_gradient(
            grad, input, target, reduction
        ),
        target=lambda grad, input, target, reduction: _error_gradient(
            grad, target, input, reduction
        ),
    ),
)


class _Targets:
    """The classes of a batch. An ignored sample is given class 0, and a loss of 0."""

    def __init__(self, target: Value, ignored: Value, classes: int) -> None:
        ignored = promotion.convert(ignored, I64)
        self.dim = 1 if target.shape else 0
        self.counted = build.map_(ne, target, ignored)
        self.index = build.map_(lambda t, k: select(eq(t, k), 0, t), target, ignored)
        self.checks = (bounds_check(self.index, classes, self.dim),)

    def negated(self, values: Value) -> Value:
        return build.map_(lambda counted, x: select(counted, -x, 0.0), self.counted, values)

    def averaged(self, total: Value) -> Value:
        count = build.cast(build.materialize(_total(self.counted)), total.dtype)
        return build.map_(Expr.__truediv__, total, count)


def _define_picked(logp: Value, target: Value, ignored: Value, reduction: str) -> Graph:
    targets = _Targets(target, ignored, logp.shape[1 if target.shape else 0])
    losses = targets.negated(build.gather(logp, targets.dim, targets.index))
    if reduction != "none":
        losses = _total(build.materialize(losses))
    return Graph(
        (targets.averaged(losses) if reduction == "mean" else losses,), checks=targets.checks
    )


def _define_spread(
    grad: Value, target: Value, ignored: Value, reduction: str, classes: int
) -> Graph:
    targets = _Targets(target, ignored, classes)
    values = targets.negated(targets.averaged(grad) if reduction == "mean" else grad)
    shape = (*target.shape[:1], classes, *target.shape[1:])
    zeros = build.broadcast(build.size(0, grad.dtype), shape)
    spread = build.scatter(zeros, targets.dim, targets.index, values, accumulate=False)
    return Graph((spread,), checks=targets.checks)


def _picked_gradient(
    grad: Tensor, logp_shape: Shape, target: Tensor, ignored: int, reduction: str
) -> Tensor:
    return spread_loss.run((reduction, logp_shape[int(len(logp_shape) > 1)]), grad, target, ignored)


# Minus the log-probability of each sample's class. It is linear, with `spread_loss` as transpose.
picked_loss = Op(
    "nll_loss",
    _define_picked,
    vjp=Vjp("logp target ignored reduction", logp=_picked_gradient),
)
spread_loss: Op = Op(
    "nll_loss",
    _define_spread,
    vjp=Vjp(
        "given target ignored reduction classes",
        given=lambda grad, target, ignored, reduction: picked_loss.run(
            (reduction,), grad, target, ignored
        ),
    ),
)
