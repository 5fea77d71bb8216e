"""Moves a dimension of a tensor into and out of a level of `vmap`. Nothing here copies."""

from collections.abc import Callable
from typing import Any

from flowjit.core.autograd_graph import requires_grad
from flowjit.core.custom_vjp import custom_vjp
from flowjit.core.errors import InvalidError
from flowjit.core.levels import Level, UnbatchedWriteError
from flowjit.core.node import AliasGuard
from flowjit.core.tensor import Tensor, wrap
from flowjit.core.trees import leaves
from flowjit.core.vjp import Vjp, same
from flowjit.ir.dtypes import BOOL, I64
from flowjit.runtime.array import REQUIRES_GRAD, Batch, Shape, Strides, batched, layout


def _with_batch(tensor: Tensor, batch: Batch, shape: Shape, strides: Strides) -> Tensor:
    own, levels = tensor._layout, tuple(sorted(batch))
    shape, strides = ((*(batch[k][i] for k in levels), *x) for i, x in enumerate((shape, strides)))
    physical = layout(own.dtype, shape, strides, own.device, own.flags & ~REQUIRES_GRAD)
    return wrap(tensor._storage, batched(physical, levels), tensor._offset)


def _guarded(alias: Tensor) -> Tensor:
    """Refuses writes, which the autograd graph of the aliased tensor would not record."""
    if requires_grad(alias):
        alias._alias_guard = AliasGuard("vmap", alias._storage.version)
    return alias


def _revealed(grad: Tensor, level: Level) -> Tensor:
    return reveal(grad, level)


def _inverse(rule: Callable[..., Tensor]) -> Vjp:
    return Vjp("tensor level", tensor=rule, on_complex="as_is")


@custom_vjp("vmap", _inverse(_revealed))
def _hide(tensor: Tensor, level: Level) -> Tensor:
    own = tensor._layout
    batch = own.batch | {level.number: (own.shape[0], own.strides[0])}
    return _with_batch(tensor, batch, own.shape[1:], own.strides[1:])


def hide(tensor: Tensor, level: Level) -> Tensor:
    """Makes the first dimension the level's."""
    return _guarded(_hide(tensor, level))


@custom_vjp("vmap", _inverse(lambda grad, level: _hide(grad, level)))
def reveal(tensor: Tensor, level: Level) -> Tensor:
    """Makes the level's dimension the first. A tensor that lacks it repeats along it."""
    own, batch = tensor._layout, tensor._layout.batch
    size, stride = batch.pop(level.number, (level.size, 0))
    return _with_batch(tensor, batch, (size, *own.shape), (stride, *own.strides))


@custom_vjp("vmap", Vjp("tensor sizes", tensor=same, on_complex="as_is"))
def _repeated(tensor: Tensor, sizes: tuple[tuple[int, int], ...]) -> Tensor:
    own = tensor._layout
    batch = {level: (size, 0) for level, size in sizes} | own.batch
    return _with_batch(tensor, batch, own.shape, own.strides)


def physical(tensor: Tensor) -> Tensor:
    """The tensor with all its hidden dimensions in front. Autograd does not see this."""
    own = tensor._layout.physical.with_requires_grad(False)
    return wrap(tensor._storage, own, tensor._offset)


def with_levels(tensor: Tensor, levels: tuple[int, ...]) -> Tensor:
    """The inverse of `physical`."""
    return wrap(tensor._storage, batched(tensor._layout, levels), tensor._offset)


def call_all_batched(
    error: UnbatchedWriteError, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]
) -> Any:
    """Calls a pure function again with its tensors batched, or else raises `error`.

    One that writes some arguments to a copy of another needs this if only the former are batched.
    Indices and masks after the first argument stay as they are, since a shape may depend on them.
    """
    layouts = [x._layout for x in leaves((args, kwargs)) if isinstance(x, Tensor)]
    sizes = {level: size for x in layouts for level, (size, _) in x.batch.items()}

    def repeated(x: Any) -> Any:
        if type(x) in (tuple, list):
            return type(x)(map(repeated, x))
        if not isinstance(x, Tensor) or len(x._layout.levels) == len(sizes):
            return x
        is_index = x.dtype in (BOOL, I64) and not (args and x is args[0])
        return x if is_index else _repeated(x, tuple(sorted(sizes.items())))

    try:
        return function(*map(repeated, args), **{name: repeated(x) for name, x in kwargs.items()})
    except InvalidError:  # It writes to an argument, as batch norm does to its statistics.
        raise error from None
