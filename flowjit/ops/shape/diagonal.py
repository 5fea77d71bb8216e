"""Diagonals and triangles of matrices: `triu`, `tril`, `diag`, `diag_embed` and `trace`."""

from __future__ import annotations

from typing import Any, Unpack

from flowjit.core import arguments
from flowjit.core.arguments import Options
from flowjit.core.composite import composite, require_rank
from flowjit.core.errors import InvalidError
from flowjit.core.op import Op
from flowjit.core.registry import public
from flowjit.core.tensor import Operand, Tensor
from flowjit.core.vjp import Vjp
from flowjit.ir import build
from flowjit.ir.dtypes import ALL, BOOL, I32, I64
from flowjit.ir.graph import Value
from flowjit.ir.scalar import const, select
from flowjit.ops.creation import allocate, finish
from flowjit.ops.shape.cat_split import stack

_FARTHEST = 2**62  # No matrix has a diagonal this far from the main one.


def _define_triangle(input: Value, least: Value, side: int) -> Value:
    heights = build.iota(input.shape, [*[0] * (len(input.shape) - 2), -side, side])
    zero = const(input.dtype, 0)
    return build.map_(lambda x, height, n: select(height >= n, x, zero), input, heights, least)


_VJP = Vjp(
    "input least side",
    input=lambda grad, least, side: _triangle.run((side,), grad, least),
    on_complex="as_is",
)
_triangle: Op = Op("triu", _define_triangle, vjp=_VJP)


def _keep(input: Tensor, diagonal: int, side: int) -> Tensor:
    require_rank("input", input, 2)
    return _triangle.run((side,), input, side * max(-_FARTHEST, min(diagonal, _FARTHEST)))


@composite(
    "function method in_place out",
    ALL,
    lambda f, t: [f(t(5, 37), 1), f(t(1, 37)), f(t(5, 1)), f(t(1, 1))],
)
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """The upper triangle of each matrix, from `diagonal` up. The main diagonal is 0."""
    return _keep(input, diagonal, 1)


@composite("function method in_place out")
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """The lower triangle of each matrix, from `diagonal` down. The main diagonal is 0."""
    return _keep(input, diagonal, -1)


def _indices(op: str, shape: Any, offset: int, side: int, options: Options) -> Tensor:
    shape, model = arguments.shape(op, shape), allocate(op, (), I64, options)
    if model.dtype not in (I64, I32):
        raise RuntimeError(f"dtype must be int64 or int32, not {model.dtype.name}")
    inside = _keep(model.new_ones((), dtype=BOOL).expand(shape), offset, side)
    return finish(op, stack(inside.nonzero(as_tuple=True)).to(model.dtype), options)


@composite("function out")
def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The row and column indices of a matrix's upper triangle, as a 2 by N tensor."""
    return _indices("triu_indices", (row, col), offset, 1, options)


@composite("function out")
def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The row and column indices of a matrix's lower triangle, as a 2 by N tensor."""
    return _indices("tril_indices", (row, col), offset, -1, options)


@composite("function method out")
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Diagonal matrices in `dim1` and `dim2`, filled from the last dimension of `input`."""
    require_rank("input", input, 1)
    shape = list(input.shape[:-1])
    for dim in sorted(arguments.dimensions("diag_embed", (dim1, dim2), input.ndim + 1)):
        shape.insert(dim, input.shape[-1] + abs(offset))
    result = input.new_zeros(shape)
    result.diagonal(offset, dim1, dim2).copy_(input)
    return result


@composite("function method out")
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """The matrix with a vector on that diagonal, or that diagonal of a matrix."""
    require_rank("input", input, 1, 2)
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal)


@composite("function method out")
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """The matrix with the flattened `input` on that diagonal."""
    return diag_embed(input.reshape(-1), offset)


@public("linalg numpy_names", name="diagonal")
def _linalg_diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """`diagonal`, by default of the last two dimensions."""
    return arguments.tensor("linalg.diagonal", "A", A).diagonal(offset, dim1, dim2)


@composite("function method out")
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    require_rank("input", input, 2, 2)
    return input.diagonal().sum()


@composite("method")
def fill_diagonal_(self: Tensor, fill_value: Operand, wrap: bool = False) -> Tensor:
    """Sets the main diagonal. With `wrap`, that of a tall matrix starts again after a gap."""
    if self.ndim < 2 or (self.ndim > 2 and any(n != self.shape[0] for n in self.shape)):
        raise InvalidError(f"shape {list(self.shape)} is neither a matrix nor a cube")
    for start in range(0, len(self), self.shape[1] + 1) if wrap else [0]:
        line = self[start:]
        while line.ndim > 1:
            line = line.diagonal()
        line.fill_(fill_value)
    return self
