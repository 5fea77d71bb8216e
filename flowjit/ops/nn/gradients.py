"""Clears, scales and clamps all the gradients of a model, each as one plan."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import repeat
from math import inf
from typing import Any

from flowjit.core import promotion, rollback
from flowjit.core.basic_ops import moved
from flowjit.core.composite import composite
from flowjit.core.errors import InvalidError
from flowjit.core.op import FILL, Op, writing
from flowjit.core.registry import Samples
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import NO_GRADIENT
from flowjit.ir import build
from flowjit.ir.dtypes import FLOATS, compute_type
from flowjit.ir.graph import Graph, Value
from flowjit.ir.scalar import Expr, cast, minimum
from flowjit.ops.nn.foreach import Element, Foreach, OpList
from flowjit.ops.pointwise.arithmetic import mul
from flowjit.ops.pointwise.clamp import clamp_between
from flowjit.ops.reduce.common import upcast
from flowjit.ops.reduce.norm import norm_of
from flowjit.runtime.array import REQUIRES_GRAD
from flowjit.runtime.array import layout as make_layout
from flowjit.runtime.interrupts import interrupts_deferred

_CLIP = "clip_grad_norm_"


def _add_fills(ops: OpList, attributes: None) -> None:
    for k in ops.inputs:
        ops.add(FILL, (), k, len(ops.inputs))


_fill = Foreach(_add_fills)


def clear_gradients(tensors: Sequence[Tensor], set_to_none: bool) -> None:
    if rollback.journals:
        for tensor in tensors:
            rollback.remember(tensor)
    if set_to_none:
        # This loop runs no bytecode, so no signal handler can find it half done.
        any(map(setattr, tensors, repeat("_grad"), repeat(None)))
    elif grads := [grad for x in tensors if (grad := x._grad) is not None]:
        for grad in [x for x in grads if x._layout.flags & REQUIRES_GRAD]:
            grad.detach_()
        _fill.run("zero_grad", None, *grads, 0.0)


def _define_norm(target: Value, x: Value, order: float) -> Graph:
    """It has the kernels of `vector_norm`."""
    promotion.require_dtype(_CLIP, x.dtype, FLOATS)
    if 0 in x.shape and (order < 0 or order == inf):
        raise InvalidError(
            f"{_CLIP}: norm_type {order} needs an element, but a gradient has shape {list(x.shape)}"
        )
    norm = build.cast(norm_of(upcast(x), tuple(range(len(x.shape))), order), x.dtype)
    return writing(target, build.update(target, promotion.convert(norm, target.dtype)))


def _define_factor(target: Value, norm: Value, max_norm: Value) -> Graph:
    def factor(norm: Expr, limit: Expr) -> Expr:
        return cast(minimum(limit / (cast(norm, limit.dtype) + 1e-6), 1.0), norm.dtype)

    limit = promotion.convert(max_norm, compute_type(norm.dtype))
    return writing(target, build.update(target, build.map_(factor, norm, limit)))


_norm_into = Op(_CLIP, _define_norm, vjp=NO_GRADIENT)
_factor_into = Op(_CLIP, _define_factor, vjp=NO_GRADIENT)


def _add_scaling(ops: OpList, grads: range, norm: int, max_norm: int) -> None:
    factor = ops.new(ops.layout(norm))
    ops.add(_factor_into, (), factor, norm, max_norm)
    for k in grads:
        ops.add(mul.op.writer, (), k, k, factor)


def _add_clipping(ops: OpList, order: float) -> None:
    if not ops.on_one_device:
        return
    count = len(ops.inputs)
    dtype = reduce(promotion.promote_types, {x.dtype for x in ops.inputs.values()})
    norms = ops.new(make_layout(dtype, (count,), None, ops.device))
    total = ops.new(make_layout(dtype, (), None, ops.device), is_result=True)
    for k in range(count):
        ops.add(_norm_into, (order,), Element(norms, k), k)
    ops.add(_norm_into, (order,), total, norms)
    _add_scaling(ops, range(count), total, count)


_clip = Foreach(_add_clipping)
_scale = Foreach(lambda ops, count: _add_scaling(ops, range(count), count, count + 1))


def clip_by_norm(grads: Sequence[Tensor], max_norm: float, order: float) -> Tensor | None:
    """Returns the joint norm. If the tensors are on several devices, it does nothing."""
    norm: Tensor | None = _clip.run(_CLIP, order, *grads, max_norm)
    return norm


def scale_to_norm(grads: Sequence[Tensor], norm: Tensor, max_norm: float) -> None:
    places = dict.fromkeys(x._layout.device for x in grads)
    norms = {place: moved(_CLIP, norm, place) for place in places}
    with interrupts_deferred():
        for place, here in norms.items():
            own = [x for x in grads if x._layout.device == place]
            _scale.run(_CLIP, len(own), *own, here, max_norm)


def _add_clamps(ops: OpList, attributes: None) -> None:
    for k in ops.inputs:
        ops.add(clamp_between.writer, (), k, k, len(ops.inputs), len(ops.inputs) + 1)


_clamp = Foreach(_add_clamps)


def clamp_each(grads: Sequence[Tensor], limit: float) -> None:
    _clamp.run("clip_grad_value_", None, *grads, -limit, limit)


def _examples(f: Any, t: Samples) -> Any:
    return f((t.positions(37, below=37) + 1).to(t.dtype))


@composite("", FLOATS, _examples, name=_CLIP)
def _clip_in_each_way(input: Tensor) -> list[Any]:
    """Clips copies of `input` by each kind of norm. It is listed for `precompile`."""
    orders = (0.0, 1.0, 2.0, 3.0, inf, -inf)
    return [clip_by_norm([input.detach().clone()] * 2, 0.5, order) for order in orders]
