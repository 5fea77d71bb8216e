"""The fully connected layer."""

from __future__ import annotations

from flowjit.core.composite import composite, require_rank, require_same_dtype
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ops.linalg.matmul import biased_product


@composite("functional out")
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    require_rank("weight", weight, 1, 2)
    if not input.ndim or input._layout.shape[-1] != weight._layout.shape[-1]:
        raise InvalidError(
            f"input of shape {list(input.shape)} does not suit weight of shape {list(weight.shape)}"
        )
    if bias is None:
        return input @ weight.t()
    require_same_dtype(input=input, weight=weight, bias=bias)
    result = biased_product(input, transposed := weight.t(), bias)
    return input @ transposed + bias if result is None else result
