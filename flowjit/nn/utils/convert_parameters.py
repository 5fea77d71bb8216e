"""Converts between a model's parameters and one flat vector."""

from __future__ import annotations

from collections.abc import Iterable

from flowjit.core.composite import checked, require_shape
from flowjit.core.tensor import Tensor
from flowjit.ops.shape.cat_split import cat


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    return cat([x.reshape(-1) for x in parameters])


@checked
def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Makes each parameter a view of its part of `vec`."""
    listed = list(parameters)
    sizes = [x.numel() for x in listed]
    require_shape("vec", vec, (sum(sizes),))
    for parameter, part in zip(listed, vec.detach().split(sizes), strict=True):
        parameter.data = part.view(parameter.shape)
