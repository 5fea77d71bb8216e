"""The matrix inverse."""

from __future__ import annotations

from functools import partial
from typing import Any

from flowjit.core import arguments
from flowjit.core.composite import checked, composite, deliver_all
from flowjit.core.errors import InvalidError
from flowjit.core.op import deliver
from flowjit.core.registry import Samples, public
from flowjit.core.return_types import InverseAndInfo
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp
from flowjit.ir.dtypes import I32
from flowjit.ir.graph import Value
from flowjit.ops.linalg.checks import (
    DTYPES,
    ORDERS,
    checked_and_ex,
    require_matrices,
    require_success,
)
from flowjit.ops.linalg.real_form import complex_columns, complex_info, real_form
from flowjit.ops.routines import gauss_jordan


def _invert(A: Value) -> tuple[Value, ...]:
    if len(A.shape) < 2 or A.shape[-1] != A.shape[-2]:
        raise InvalidError(f"linalg.inv: A must be square matrices, not of shape {list(A.shape)}")
    if A.dtype not in DTYPES:
        raise RuntimeError(f"linalg.inv: A must be float32 or float64, not {A.dtype.name}")
    return gauss_jordan.invert(A)


_VJP = Vjp("A", A=lambda grad, result: -(result.mT @ grad @ result.mT))
_inv, _inv_ex = checked_and_ex("linalg.inv", _invert, _VJP)


def _inverse_and_info(A: Tensor) -> tuple[Tensor, ...]:
    if not A._layout.dtype.is_complex:
        return tuple(_inv_ex.run_all((), A))
    require_matrices("A", A)
    inverse, info = _inv_ex.run_all((), real_form(A))
    return complex_columns(inverse[..., ::2]), complex_info(info)


@partial(checked, name="linalg.inv")
def _complex_inverse(A: Tensor) -> Tensor:
    inverse, info = _inverse_and_info(A)
    require_success(info)
    return inverse


def _examples(f: Any, t: Samples) -> list[Any]:
    return [f(t.invertible(2, n)) for n in ORDERS]


@public("linalg", DTYPES, _examples)
def inv(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of each matrix in the last two dimensions.

    Raises `LinAlgError` if elimination with row pivoting meets a pivot that is exactly zero.

    >>> flow.linalg.inv(flow.tensor([[2.0, 1.0], [1.0, 1.0]]))
    tensor([[ 1., -1.],
            [-1.,  2.]])
    """
    if arguments.tensor("linalg.inv", "A", A)._layout.dtype.is_complex:
        result = _complex_inverse(A)
        return result if out is None else deliver("linalg.inv", result, out)
    return _inv.into(out, (), A)


@composite("linalg", DTYPES, _examples, name="linalg.inv_ex")
def inv_ex(A: Tensor, *, check_errors: bool = False, out: Any = None) -> InverseAndInfo:
    """`inv`, with an int32 `info` for each matrix: 0, or its first zero pivot, from 1."""
    op, results = "linalg.inv_ex", InverseAndInfo(*_inverse_and_info(A))
    if check_errors:
        require_success(results.info)
    if out is None:
        return results
    if not isinstance(out, tuple | list) or len(out) != 2:
        raise arguments.wrong_type(op, "out", "two tensors", out)
    if [arguments.tensor(op, "out", x).dtype for x in out] != [A.dtype, I32]:
        raise RuntimeError(f"{op}: out must be a {A.dtype.name} tensor and an int32 one")
    return InverseAndInfo(*deliver_all(op, results, out))


@composite("function method")
def inverse(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of each matrix. An alias of `linalg.inv`."""
    return inv(input, out=out)
