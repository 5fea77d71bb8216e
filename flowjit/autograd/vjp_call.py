"""Calls a node's VJP: its rules, and the sums and casts that fit each gradient to its operand."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from flowjit.core import native
from flowjit.core.autograd_graph import Gradients, detached, unpack_saved
from flowjit.core.batching import call_all_batched
from flowjit.core.grad_mode import mode
from flowjit.core.levels import UnbatchedWriteError
from flowjit.core.node import Node, NodeTemplate
from flowjit.core.replay import MOST_CALLS, ReplayCache
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Rule
from flowjit.ir.build import broadcast_shapes
from flowjit.runtime.array import Layout, Shape


@lru_cache(maxsize=1024)
def _summed_dims(shape: Shape, wanted: Shape) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """The leading dimensions that broadcasting added, and those that it stretched."""
    if broadcast_shapes(shape, wanted) != shape:
        return None
    added = len(shape) - len(wanted)
    stretched = (dim for dim, extent in enumerate(wanted, added) if extent != shape[dim])
    return tuple(range(added)), tuple(stretched)


def unbroadcast(grad: Tensor, wanted: Layout, source: NodeTemplate) -> Tensor:
    """Sums `grad` over the dimensions that were broadcast, and gives it the dtype and device."""
    shape = grad._layout.shape
    if shape != wanted.shape:
        if (dims := _summed_dims(shape, wanted.shape)) is None:
            raise RuntimeError(
                f"{source.name()} returned a gradient of shape {list(shape)} for a tensor of "
                f"shape {list(wanted.shape)}"
            )
        added, stretched = dims
        grad = grad.sum(added + stretched, not added)
        grad = grad.reshape(wanted.shape) if added and stretched else grad
    if grad._layout.dtype is not wanted.dtype or grad._layout.device != wanted.device:
        grad = grad.real.clone() if grad.is_complex() and not wanted.dtype.is_complex else grad
        grad = grad.to(wanted.device, wanted.dtype)
    return grad


def _call(rule: Rule, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return rule(*args, **kwargs)
    except UnbatchedWriteError as error:
        return call_all_batched(error, rule, args, kwargs)


def _call_rules(
    template: NodeTemplate,
    wanted: Sequence[bool],
    grads: Gradients,
    saved: Sequence[Any],
    node: Node | None = None,
) -> tuple[Tensor | None, ...]:
    """Returns an entry for each edge. It is None unless that is wanted."""
    plan, values = template.plan, template.constants | dict(zip(template.names, saved, strict=True))
    if template.is_conjugated:
        grads = [x if x is None else x.conj() for x in grads]
    grad, joint = grads[0] if plan.vjp.outputs == 1 else list(grads), plan.vjp.joint
    found: Any
    if joint is None:
        found = [
            _call(rule, grad, *map(values.__getitem__, needs)) if is_wanted else None
            for (rule, needs), is_wanted in zip(plan.rules, wanted, strict=True)
        ]
    else:
        values.update({name: node if name == "node" else list(wanted) for name in plan.extras})
        found = _call(joint, grad, **values)
        found = [found] if isinstance(found, Tensor) else found
    results: list[Tensor | None] = []
    for result, like, is_wanted in zip(found, template.inputs, wanted, strict=True):
        if result is not None and like is not None and is_wanted:
            result = unbroadcast(result, like, template)
            result = result.conj() if template.is_conjugated else result
            # A view would keep its base alive, and a leaf could then not take over their memory.
            results.append(result if result._base is None or mode.enabled else detached(result))
        else:
            results.append(None)
    return tuple(results)


def apply_vjp(node: Node, wanted: tuple[bool, ...], grads: Gradients) -> Gradients:
    template = node.template
    if "node" in template.plan.extras:
        return _call_rules(template, wanted, grads, (), node)
    saved = unpack_saved(node, with_graph=mode.enabled)
    if template.replays is None:
        if not (template.is_reused and template.plan.vjp.is_replayable):
            return _call_rules(template, wanted, grads, saved)
        template.replays = ReplayCache(partial(_call_rules, template), MOST_CALLS)
    found: Gradients = native.call_cached(template.replays, (wanted, grads, saved), {})
    return found
