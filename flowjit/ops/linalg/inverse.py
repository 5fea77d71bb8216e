"""The matrix inverse."""

from typing import Any

from flowjit.core import arguments
from flowjit.core.composite import deliver_all
from flowjit.core.errors import OP_ERRORS, InvalidError, LinAlgError, set_op_name
from flowjit.core.host import array_of
from flowjit.core.op import Op
from flowjit.core.registry import Samples, public
from flowjit.core.return_types import InverseAndInfo
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp
from flowjit.ir.dtypes import F32, F64, I32
from flowjit.ir.graph import Graph, Value
from flowjit.ops.linalg import checks
from flowjit.ops.routines import gauss_jordan, small_matrices


def _invert(op: str, matrix: Value) -> tuple[Value, Value]:
    if len(matrix.shape) < 2 or matrix.shape[-1] != matrix.shape[-2]:
        raise InvalidError(f"{op}: A must be square matrices, not of shape {list(matrix.shape)}")
    if matrix.dtype not in (F32, F64):
        raise RuntimeError(f"{op}: A must be float32 or float64, not {matrix.dtype.name}")
    return gauss_jordan.invert(matrix)


def _define_inv(matrix: Value) -> Graph:
    result, info = _invert("linalg.inv", matrix)
    return Graph((result,), checks=checks.info_is_zero(info))


def _singular(op: str, info: Tensor) -> LinAlgError:
    return LinAlgError(f"{op}: {checks.info_error(info, checks.singular_message)}")


def _explain(matrix: Tensor) -> Exception:
    return _singular("linalg.inv", inv_ex(matrix).info)


_VJP = Vjp("A", A=lambda grad, result: -(result.mT @ grad @ result.mT))
_inv = Op("linalg.inv", _define_inv, explain=_explain, exact_out=True, vjp=_VJP)
_inv_ex = Op("linalg.inv_ex", lambda matrix: Graph(_invert("linalg.inv_ex", matrix)), vjp=_VJP)


def _examples(f: Any, t: Samples) -> list[Any]:
    orders = (*range(small_matrices.LARGEST_IN_LANES + 2), gauss_jordan.LARGEST_UNBLOCKED + 3)
    return [f(t.invertible(2, order)) for order in orders]


@public("linalg", (F32, F64), _examples)
def inv(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of each matrix in the last two dimensions.

    Raises `LinAlgError` if elimination with row pivoting meets a pivot that is exactly zero.

    >>> flow.linalg.inv(flow.tensor([[2.0, 1.0], [1.0, 1.0]]))
    tensor([[ 1., -1.],
            [-1.,  2.]])
    """
    return _inv.into(out, (), arguments.tensor("linalg.inv", "A", A))


@public("linalg", (F32, F64), _examples)
def inv_ex(
    A: Tensor, *, check_errors: bool = False, out: tuple[Tensor, Tensor] | None = None
) -> InverseAndInfo:
    """The inverses, and for each an int32: 0, or the 1-based number of its first zero pivot."""
    op = "linalg.inv_ex"
    results = InverseAndInfo(*_inv_ex.run((), arguments.tensor(op, "A", A)))
    if arguments.flag(op, "check_errors", check_errors) and array_of(results.info).any():
        raise _singular(op, results.info)
    if out is None:
        return results
    if not isinstance(out, tuple | list) or len(out) != 2:
        raise arguments.wrong_type(op, "out", "two tensors", out)
    if [arguments.tensor(op, "out", x).dtype for x in out] != [A.dtype, I32]:
        raise RuntimeError(f"{op}: out must be a {A.dtype.name} tensor and an int32 one")
    return InverseAndInfo(*deliver_all(op, results, out))


@public("function method")
def inverse(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`linalg.inv`."""
    try:
        return inv(input, out=out)
    except OP_ERRORS as error:
        set_op_name(error, "inverse")
        raise
