"""Gradient clipping, by norm and by value."""

from __future__ import annotations

from collections.abc import Iterable

from flowjit.core import arguments
from flowjit.core.grad_mode import no_grad
from flowjit.core.tensor import Tensor
from flowjit.ops.creation import zeros
from flowjit.ops.nn.gradients import clamp_each, clip_by_norm, scale_to_norm
from flowjit.ops.reduce.norm import vector_norm
from flowjit.ops.shape.cat_split import stack
from flowjit.ops.shape.complex_views import as_reals

Parameters = Tensor | Iterable[Tensor]


def _gradients(op: str, parameters: Parameters) -> list[Tensor]:
    listed = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    try:
        return [grad for x in listed if (grad := x._grad) is not None]
    except AttributeError:
        for x in listed:
            arguments.tensor(op, "each of parameters", x)
        raise


def clip_grad_norm_(
    parameters: Parameters,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales the gradients so that their joint norm is at most `max_norm`. Returns the old one."""
    grads, order = _gradients("clip_grad_norm_", parameters), float(norm_type)
    if not grads:
        return zeros(())
    dtypes = {x._layout.dtype for x in grads}
    is_one_plan = not (error_if_nonfinite or any(x.is_complex for x in dtypes))
    if is_one_plan and (norm := clip_by_norm(grads, float(max_norm), order)) is not None:
        return norm
    norm = get_total_norm(grads, order, error_if_nonfinite)
    scale_to_norm(as_reals(grads), norm, float(max_norm))
    return norm


def clip_grad_value_(
    parameters: Parameters, clip_value: float, foreach: bool | None = None
) -> None:
    """Clamps each element of the gradients to within `clip_value` of zero."""
    if grads := _gradients("clip_grad_value_", parameters):
        clamp_each(grads, float(clip_value))


def get_total_norm(
    tensors: Parameters,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all the tensors together, as if they were one vector."""
    listed, order = [tensors] if isinstance(tensors, Tensor) else list(tensors), float(norm_type)
    if not listed:
        return zeros(())
    with no_grad():
        norm = vector_norm(
            stack([vector_norm(x, order).to(listed[0].device) for x in listed]), order
        )
    if error_if_nonfinite and not norm.isfinite():
        raise RuntimeError(f"clip_grad_norm_: the norm of the gradients is {norm.item()}")
    return norm


def clip_grads_with_norm_(
    parameters: Parameters, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """`clip_grad_norm_`, for gradients whose norm is known."""
    if grads := _gradients("clip_grads_with_norm_", parameters):
        scale_to_norm(as_reals(grads), total_norm.detach(), float(max_norm))
