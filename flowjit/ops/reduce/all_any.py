"""`all` and `any`."""

from __future__ import annotations

from typing import Any

from flowjit.core import arguments
from flowjit.core.op import Op
from flowjit.core.registry import public
from flowjit.core.tensor import Tensor
from flowjit.ir import build, combiners
from flowjit.ir.dtypes import ALL, BOOL, U8
from flowjit.ir.graph import Value
from flowjit.ops.reduce.common import Dims, Reducer, examples, reduction, run_reduction


def _reducer(which: str) -> Reducer:
    def reducer(input: Value, dims: tuple[int, ...]) -> Value:
        result = build.reduce(combiners.min_max(BOOL, which), dims, build.cast(input, BOOL))
        return build.cast(result, U8 if input.dtype is U8 else BOOL)

    return reducer


_all, _any = reduction("all", _reducer("min")), reduction("any", _reducer("max"))


def _run(op: Op, input: Any, dim: Any, keepdim: Any, out: Tensor | None) -> Tensor:
    if isinstance(dim, tuple | list) and not dim:
        # For these two ops alone, PyTorch takes `dim=()` to mean no dimensions instead of all.
        source = arguments.tensor(op.name, "input", input).unsqueeze(-1)
        return run_reduction(op, source, -1, False, out)
    return run_reduction(op, input, dim, keepdim, out)


@public("function method numpy_names", ALL, examples)
def all(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """Whether every element over `dim`, or over all dimensions, is nonzero."""
    return _run(_all, input, dim, keepdim, out)


@public("function method numpy_names", ALL, examples)
def any(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """Whether some element over `dim`, or over all dimensions, is nonzero."""
    return _run(_any, input, dim, keepdim, out)
