"""The activations that are written in other ops, and the in-place names of activations."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from flowjit.core import arguments
from flowjit.core.composite import composite, require_float, upcast_half
from flowjit.core.errors import InvalidError
from flowjit.core.registry import public
from flowjit.core.tensor import Number, Tensor
from flowjit.ir.dtypes import DType
from flowjit.ops.dtypes import finfo
from flowjit.ops.nn import activations
from flowjit.ops.random import rand_like
from flowjit.ops.reduce import softmax as along_dim


@composite("functional replayed")
def threshold(input: Tensor, threshold: Number, value: Number, inplace: bool = False) -> Tensor:
    """`input` where it is above `threshold`, and otherwise `value`."""
    below = input <= (threshold if input.is_floating_point() else int(threshold))
    return input.masked_fill_(below, value) if inplace else input.masked_fill(below, value)


@composite("functional replayed")
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input`, or 0 where it is within `lambd` of 0."""
    require_float("input", input)
    return input.masked_fill(input.abs() <= lambd, 0)


@composite("functional replayed")
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Moves each element towards 0 by `lambd`, but not past it."""
    require_float("input", input)
    arguments.require_range("lambd", lambd, 0, finfo(input.dtype).max)
    return (input - input.detach().sign() * lambd).masked_fill(input.abs() <= lambd, 0)


@composite("functional replayed")
def tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`."""
    return input - input.tanh()


def _default_dim(op: str, input: Tensor) -> int:
    dim = int(arguments.tensor(op, "input", input).ndim not in (0, 1, 3))
    warnings.warn(f"{op}: dim is not given, so it is {dim}", stacklevel=4)
    return dim


@public("functional numpy_names")
def softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """`flowjit.softmax`. Without `dim`, it warns and takes 0 or 1, as PyTorch does."""
    return along_dim.softmax(input, _default_dim("softmax", input) if dim is None else dim, dtype)


@public("functional numpy_names")
def log_softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """`flowjit.log_softmax`, with the `dim` of `softmax`."""
    dim = _default_dim("log_softmax", input) if dim is None else dim
    return along_dim.log_softmax(input, dim, dtype)


@composite("functional")
def softmin(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """`softmax(-input, dim)`."""
    return (-input).softmax(_default_dim("softmin", input) if dim is None else dim, dtype)


@composite("functional")
def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """`leaky_relu`, whose slopes are random in training, and otherwise their mean."""
    if not lower <= upper:
        raise InvalidError(f"lower {lower} is greater than upper {upper}")
    if not training:
        return activations.leaky_relu(input, (lower + upper) / 2, inplace)
    require_float("input", input)
    slopes = (rand_like(input) * (upper - lower) + lower).masked_fill(input > 0, 1)
    return input.mul_(slopes) if inplace else input * slopes


@composite("functional")
def gumbel_softmax(
    logits: Tensor, tau: Any = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """Samples a relaxed one-hot vector. With `hard` it is one-hot, but keeps the soft gradient."""
    require_float("logits", logits)
    wide = upcast_half(logits)
    noise = -(-rand_like(wide).clamp(min=finfo(wide.dtype).tiny).log()).log()
    soft: Tensor = ((wide + noise) / tau).softmax(dim).to(logits.dtype)
    if not hard:
        return soft
    chosen = soft.new_zeros(soft.shape).scatter(dim, soft.argmax(dim, keepdim=True), 1.0)
    return chosen + (soft - soft.detach())


def _in_place(activation: Callable[..., Tensor]) -> None:
    def function(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return activation(input, *args, **kwargs, inplace=True)

    function.__doc__ = f"`{activation.__name__}`, in place."
    composite("functional", name=f"{activation.__name__}_")(function)


for _name in ("celu", "elu", "hardtanh", "leaky_relu", "relu", "selu"):
    _in_place(getattr(activations, _name))
_in_place(rrelu)
_in_place(threshold)
