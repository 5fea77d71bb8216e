"""PyTorch's dtypes, sizes and memory, as flowjit sees them."""

from collections.abc import Sequence
from typing import Any

import torch

from flowjit.core.tensor import Tensor, wrap
from flowjit.ir import affine, dtypes
from flowjit.ir.dtypes import DType
from flowjit.runtime.array import Layout
from flowjit.runtime.array import layout as make_layout
from flowjit.runtime.storage import ForeignStorage

_DTYPES = {getattr(torch, x.name): x for x in dtypes.ALL}
_UNKNOWN_SIZE = 8  # Stands for a size that depends on a tensor's values.


def dtype_of(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise NotImplementedError(f"flowjit has no {dtype}")
    return _DTYPES[dtype]


def hint(size: Any) -> Any:
    """The value that a symbolic size had when PyTorch traced it. Reading it adds no guard."""
    if not isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool):
        return size
    if (known := size.node.hint) is not None:
        return known
    expr = size.node.expr.xreplace(size.node.shape_env.backed_var_to_val)
    return size.node.pytype(expr.subs(dict.fromkeys(expr.free_symbols, _UNKNOWN_SIZE)))


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """The dimensions, outermost first. One of length 1 goes outside another with its stride."""
    return tuple(sorted(range(len(shape)), key=lambda d: (-strides[d], shape[d] == 1)))


def traced_order(x: torch.Tensor) -> tuple[int, ...]:
    """The `memory_order` of a fake tensor, at the sizes that it was traced with."""
    return memory_order([*map(hint, x.shape)], [*map(hint, x.stride())])


def is_dense(x: torch.Tensor) -> bool:
    """Whether a fake tensor's elements follow one another from the start of its memory."""
    order = traced_order(x)
    ordered = (tuple(hint(own[d]) for d in order) for own in (x.shape, x.stride()))
    return not hint(x.storage_offset()) and affine.is_row_major(*ordered)


def layout_of(x: torch.Tensor) -> Layout:
    return make_layout(dtype_of(x.dtype), tuple(x.shape), x.stride())


def borrowed(address: int, layout: Layout, owner: object = None) -> Tensor:
    """Unless `owner` does, the caller keeps the memory alive while the tensor is in use."""
    # An empty tensor may have the address 0, which here would mean a tensor without values.
    start = address if layout.numel else 256
    return wrap(ForeignStorage(owner, start, len(layout.span()) * layout.dtype.itemsize), layout)
