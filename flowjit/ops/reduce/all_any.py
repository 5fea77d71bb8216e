"""`all` and `any`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from flowjit.core import arguments
from flowjit.core.registry import public
from flowjit.core.tensor import Tensor
from flowjit.ir import build, combiners
from flowjit.ir.dtypes import ALL, BOOL, U8
from flowjit.ir.graph import Value
from flowjit.ops.reduce.common import Dims, examples, reduction


def _truth_reduction(name: str, which: str) -> Callable[..., Tensor]:
    def reducer(input: Value, dims: tuple[int, ...]) -> Value:
        result = build.reduce(combiners.min_max(BOOL, which), dims, build.cast(input, BOOL))
        return build.cast(result, U8 if input.dtype is U8 else BOOL)

    reduce = reduction(name, reducer, on_complex="as_is")

    def run(input: Any, dim: Any, keepdim: Any, out: Tensor | None) -> Tensor:
        if isinstance(dim, tuple | list) and not dim:
            # For these two ops alone, PyTorch takes `dim=()` to mean no dimensions instead of all.
            return reduce(arguments.tensor(name, "input", input).unsqueeze(-1), -1, False, out)
        return reduce(input, dim, keepdim, out)

    return run


_all, _any = _truth_reduction("all", "min"), _truth_reduction("any", "max")


@public("function method numpy_names", ALL, examples)
def all(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """Whether every element over `dim`, or over all dimensions, is nonzero."""
    return _all(input, dim, keepdim, out)


@public("function method numpy_names", ALL, examples)
def any(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """Whether some element over `dim`, or over all dimensions, is nonzero."""
    return _any(input, dim, keepdim, out)
