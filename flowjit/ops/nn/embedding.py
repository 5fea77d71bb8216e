"""Embedding lookups and one-hot encoding."""

from __future__ import annotations

from flowjit.core.composite import composite, require_rank
from flowjit.core.custom_vjp import custom_vjp
from flowjit.core.errors import InvalidError
from flowjit.core.grad_mode import no_grad
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp
from flowjit.ir.dtypes import I64
from flowjit.ops.index.gather import check_index_dtype, gather_along, scatter_along
from flowjit.ops.reduce.norm import vector_norm


@custom_vjp(
    "embedding",
    Vjp(
        "rows counts padding",
        rows=lambda grad, counts, padding: (grad / counts).masked_fill(padding, 0),
    ),
)
def _with_scaled_gradient(rows: Tensor, counts: Tensor | int, padding: Tensor) -> Tensor:
    """The same rows. Their gradient is divided by `counts`, and is zero at `padding`."""
    return rows.detach()


@composite("functional replayed")
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Looks up the rows of `weight` indexed by `input`. Row `padding_idx` gets no gradient."""
    if sparse:
        raise NotImplementedError("sparse=True: sparse tensors are out of scope")
    check_index_dtype(input, "input")
    require_rank("weight", weight, 2, 2)
    if padding_idx is not None and not -weight.shape[0] <= padding_idx < weight.shape[0]:
        raise InvalidError(f"padding_idx {padding_idx} is not one of {weight.shape[0]} rows")
    index = input if input.ndim == 1 else input.reshape(-1)
    if max_norm is not None:
        with no_grad():
            rows = gather_along(weight, index, 0)
            norms = vector_norm(rows, norm_type, 1, True)
            factors = (max_norm / (norms + 1e-7)).where(norms > max_norm, 1)
            scatter_along(weight, index, rows * factors, 0)
    rows = gather_along(weight, index, 0)
    if rows.requires_grad and (scale_grad_by_freq or padding_idx is not None):
        counts = index.bincount()[index, None] if scale_grad_by_freq else 1
        padding = (index == (-1 if padding_idx is None else padding_idx % weight.shape[0]))[:, None]
        rows = _with_scaled_gradient(rows, counts, padding)
    return rows if index is input else rows.view(*input._layout.shape, weight._layout.shape[1])


@composite("functional")
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """The one-hot encoding of class indices, along a new last dimension."""
    if tensor.dtype is not I64:
        raise RuntimeError(f"tensor must be int64, not {tensor.dtype.name}")
    if num_classes == -1:
        num_classes = int(tensor.amax()) + 1
    result = tensor.new_zeros((*tensor.shape, num_classes))
    return scatter_along(result, tensor[..., None], 1, tensor.ndim)
