"""Gradient clipping, by norm and by value."""

from __future__ import annotations

from collections.abc import Iterable

from flowjit.core.grad_mode import no_grad
from flowjit.core.tensor import Tensor
from flowjit.ops.creation import zeros
from flowjit.ops.reduce.norm import vector_norm
from flowjit.ops.shape.cat_split import stack

Parameters = Tensor | Iterable[Tensor]


def _gradients(parameters: Parameters) -> list[Tensor]:
    listed = [parameters] if isinstance(parameters, Tensor) else parameters
    return [x.grad for x in listed if x.grad is not None]


@no_grad()
def clip_grad_norm_(
    parameters: Parameters,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales the gradients so that their joint norm is at most `max_norm`. Returns the old one."""
    grads, order = _gradients(parameters), float(norm_type)
    if not grads:
        return zeros(())
    norm = vector_norm(stack([vector_norm(x, order).to(grads[0].device) for x in grads]), order)
    if error_if_nonfinite and not norm.isfinite():
        raise RuntimeError(f"clip_grad_norm_: the norm of the gradients is {norm.item()}")
    factor = (float(max_norm) / (norm + 1e-6)).clamp(max=1)
    for grad in grads:
        grad.mul_(factor.to(grad.device))
    return norm


@no_grad()
def clip_grad_value_(
    parameters: Parameters, clip_value: float, foreach: bool | None = None
) -> None:
    """Clamps each element of the gradients to within `clip_value` of zero."""
    for grad in _gradients(parameters):
        grad.clamp_(-float(clip_value), float(clip_value))
