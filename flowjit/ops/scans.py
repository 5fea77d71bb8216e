"""Running sums."""

from __future__ import annotations

from flowjit.core import arguments, promotion
from flowjit.core.derivative import Derivative
from flowjit.core.op import Op, deliver
from flowjit.core.registry import register
from flowjit.core.tensor import Tensor
from flowjit.ir import build, combiners
from flowjit.ir.dtypes import ALL, FLOATS, I64, NUMBERS, DType
from flowjit.ir.graph import Value
from flowjit.ops.reductions import wanted_dtype, widened

__all__ = ["cumsum"]


def _define_cumsum(input: Value, dim: int, dtype: DType) -> Value:
    promotion.require_dtype("cumsum", dtype, NUMBERS)
    wide = widened(promotion.convert(input, dtype))
    return build.cast(build.scan(combiners.total(wide.dtype), dim, wide), dtype)


def _cumsum_gradient(grad: Tensor, dim: int) -> Tensor:
    backwards = (*[slice(None)] * dim, slice(None, None, -1))
    return grad[backwards].cumsum(dim)[backwards]


_cumsum = Op(
    "cumsum",
    _define_cumsum,
    exact_out=True,
    derivative=Derivative("input dim", input=_cumsum_gradient),
)


@register(ALL, lambda f, t: [f(t(5, 37), 1), f(t(5, 37), 0)])
@arguments.numpy_names
def cumsum(
    input: Tensor, dim: int, *, dtype: DType | None = None, out: Tensor | None = None
) -> Tensor:
    """The running sum along `dim`. Bools and integers give int64."""
    seen = arguments.tensor("cumsum", "input", input)._layout
    dim = arguments.dimension("cumsum", dim, len(seen.shape))
    dtype = wanted_dtype("cumsum", dtype, out) or (seen.dtype if seen.dtype in FLOATS else I64)
    if seen.shape:
        return _cumsum.into(out, (dim, dtype), input)
    result = input.to(dtype, copy=True)
    return (
        result if out is None else deliver("cumsum", result, arguments.tensor("cumsum", "out", out))
    )


class Methods:
    cumsum = cumsum
