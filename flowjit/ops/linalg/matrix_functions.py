"""`matrix_power` and `matrix_exp`."""

from __future__ import annotations

from math import factorial

from flowjit.core.batching import physical
from flowjit.core.composite import composite
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import F32
from flowjit.ops.linalg.checks import eye_like, require_matrices
from flowjit.ops.linalg.inverse import inv
from flowjit.ops.linalg.norm import matrix_norm


@composite("function method linalg out")
def matrix_power(input: Tensor, n: int) -> Tensor:
    """The `n`th power of a square matrix. A negative `n` gives powers of the inverse."""
    require_matrices("input", input, floats=False)
    if not n:
        return input.clone().copy_(eye_like(input, input.shape[-1]))
    result = base = input if n > 0 else inv(input)
    for bit in bin(abs(n))[3:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@composite("function method linalg out")
def matrix_exp(input: Tensor) -> Tensor:
    """The matrix exponential, by scaling and squaring with a Taylor series."""
    require_matrices("input", input)
    if not input.numel():
        return input
    size = matrix_norm(input.detach(), 1, keepdim=True)
    halvings = size.log2().ceil().clamp(min=0).nan_to_num(0, 0)
    small, terms = input * (-halvings).exp2(), 12 if input.dtype.real is F32 else 18
    unit, square = eye_like(input, input.shape[-1]), small @ small
    cube, result = square @ small, unit / factorial(terms)
    for k in range(terms - 3, -1, -3):
        a, b, c = (1 / factorial(k + more) for more in range(3))
        result = (result @ cube).add(square, alpha=c).add(small, alpha=b).add(unit, alpha=a)
    for done in range(int(physical(halvings).amax())):
        result = (result @ result).where(halvings > done, result)
    return result
