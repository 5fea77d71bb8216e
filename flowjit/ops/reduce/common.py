"""What reductions share: how one is defined over any set of dimensions, and how it is called."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from flowjit.core import arguments
from flowjit.core.errors import EmptyDimensionError, InvalidError
from flowjit.core.op import Op
from flowjit.core.registry import Samples
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import NO_GRADIENT, OnComplex, Rule, Vjp
from flowjit.ir import build, combiners
from flowjit.ir.dtypes import BOOL, I64, DType, compute_type
from flowjit.ir.graph import Shape, Value

Dims: TypeAlias = int | Sequence[int] | None


def broadcast_back(value: Value, shape: Shape, dims: Sequence[int]) -> Value:
    return build.broadcast(value, shape, build.kept_dims(len(shape), dims))


def reduction(
    name: str,
    reducer: Callable[..., Value],
    needs_elements: bool = False,
    gradient: Rule | None = None,
    more: str = "",
    on_complex: OnComplex = None,
) -> Callable[..., Tensor]:
    """Makes a reduction op, and returns the function that checks its arguments and runs it.

    `reducer` takes the input, the dimensions to drop and any further attributes, which `more` names
    for `gradient`. To the op and to `gradient`, empty `dims` mean all dimensions.
    """

    def define(input: Value, named: tuple[int, ...], keepdim: bool, *attributes: Any) -> Value:
        rank = len(input.shape)
        dims = sorted(arguments.dimensions(name, named, rank))[:rank] if named else range(rank)
        if needs_elements and any(input.shape[dim] == 0 for dim in dims):
            error = InvalidError if not named and name in ("amin", "amax") else EmptyDimensionError
            raise error(f"{name}: dim {list(dims)} of shape {list(input.shape)} holds no element")
        result = reducer(input, tuple(dims), *attributes)
        kept = tuple(1 if dim in dims else extent for dim, extent in enumerate(input.shape))
        return broadcast_back(result, kept, dims) if keepdim else result

    vjp = (
        Vjp(f"input dims keepdim {more}", input=gradient, on_complex=on_complex)
        if gradient
        else NO_GRADIENT
    )
    op = Op(name, define, exact_out=True, takes_complex=on_complex is not None, vjp=vjp)

    def run(input: Any, dim: Any, keepdim: Any, out: Tensor | None, *attributes: Any) -> Any:
        if not isinstance(input, Tensor):
            raise arguments.wrong_type(name, "input", "a Tensor", input)
        if type(dim) is int:
            dims: tuple[int, ...] = (dim,)
        else:
            dims = () if dim is None else arguments.integers(name, "dim", dim)
        if keepdim is not False:
            keepdim = arguments.flag(name, "keepdim", keepdim)
        if out is not None:
            return op.into(out, (dims, keepdim, *attributes), input)
        return op.run((dims, keepdim, *attributes), input)

    return run


def with_keepdim(reduced: Tensor, shape: Shape, dims: tuple[int, ...]) -> Tensor:
    """Reshapes a reduction's result, or its gradient, as if `keepdim` had been true."""
    if len(reduced._layout.shape) == len(shape):
        return reduced
    named = [dim % (len(shape) or 1) for dim in dims]
    return reduced.reshape([n if dims and dim not in named else 1 for dim, n in enumerate(shape)])


def upcast(value: Value) -> Value:
    return build.cast(value, compute_type(value.dtype))


def sum_over(value: Value, dims: Sequence[int]) -> Value:
    """The sum, in float32 for halves and in int64 for bools and integers."""
    wide = upcast(value) if value.dtype.is_differentiable else build.cast(value, I64)
    return build.reduce(combiners.sum_(wide.dtype), dims, wide)


def wanted_dtype(op: str, dtype: Any, out: Any) -> DType | None:
    if dtype is None:
        return out.dtype if isinstance(out, Tensor) else None
    return arguments.dtype(op, dtype, BOOL)


def examples(f: Any, t: Samples) -> list[Tensor]:
    return [f(t(5, 37), 1), f(t(5, 37), 0), f(t(5, 37))]


def dim_examples(f: Any, t: Samples) -> list[Tensor]:
    """For an op that needs a `dim`: along the dense dimension, and across it."""
    return [f(t(5, 37), 1), f(t(5, 37), 0)]
