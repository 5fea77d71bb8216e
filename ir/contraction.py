"""Recognises contractions, and sorts their axes into the batch, M, N and K of a GEMM.

    C[batch, m, n] = the reduction over k of f(A[batch, m, k], B[batch, k, n])

In a sum of products, A and B may be expressions, the prologues, such as a cast to the dtype of the
sum or a weight that is dequantised.
The kernel's structure decides, never its op, so matmul, einsum, convolution and min-plus products
are all found alike. The GEMM schedule takes those contractions whose body has `gemm_factors`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from flowjit.ir import scalar
from flowjit.ir.cost import cost
from flowjit.ir.dtypes import F32, F64
from flowjit.ir.kernel import Axis, Body, Kernel, operands_read
from flowjit.ir.scalar import Expr

# A packed panel of B is summed in one run, so this bounds the rounding error.
MAX_PANEL_DEPTH = 8192


class Contraction(NamedTuple):
    """A kernel's axes by role, each list outermost first. `lhs` is A's element, `rhs` B's."""

    lhs: Expr
    rhs: Expr
    parallel: list[Axis]
    m: list[Axis]  # The longest axis along which B is constant, if there is one.
    n: list[Axis]  # The other parallel axes along which A is constant.
    k: list[Axis]  # The reduction axes.

    @property
    def batch(self) -> list[Axis]:
        """The other parallel axes, including any that a schedule has dropped from `n`."""
        return [axis for axis in self.parallel if axis not in self.m + self.n]


def is_contraction(sums_products: bool, strides: Sequence[Sequence[int]]) -> bool:
    """Whether a reduction is a sum of products, or has several inputs and reuses each of them.

    `strides` has a row for each input. An input is reused along an axis where its stride is 0.
    """
    return sums_products or (len(strides) > 1 and all(0 in row for row in strides))


def gemm_factors(body: Body) -> list[Expr]:
    """The factors of a sum of float products, or the two reads that a cheap function reduces."""
    if len(body.reductions) != 1 or body.row_wise or body.indirect:
        return []
    (reduction,) = body.reductions
    combiner = reduction.combiner
    if reduction.contraction:
        left, right = map(operands_read, reduction.inputs)
        are_apart = left and right and left.isdisjoint(right)
        return [*reduction.inputs] if are_apart and combiner.identity[0].dtype in (F32, F64) else []
    reads = [expr for expr in scalar.walk(reduction.inputs) if expr.op == "read"]
    dtypes = {x.dtype for x in (*reads, *combiner.identity)}
    if len(reads) != 2 or len(combiner.identity) != 1 or dtypes not in ({F32}, {F64}):
        return []
    is_cheap = cost(scalar.walk([*reduction.inputs, *combiner.merge])) <= 16
    return reads if is_cheap and None not in body.operands else []


def has_prologue(body: Body) -> bool:
    return any(x.op != "read" for x in gemm_factors(body))


def varies(factor: Expr, axis: Axis) -> bool:
    return any(axis.strides[k] for k in operands_read(factor))


def find_contraction(kernel: Kernel) -> Contraction | None:
    """The roles of the axes, if the kernel is a contraction whose body has `gemm_factors`."""
    factors, parallel = gemm_factors(kernel.body), kernel.parallel
    if not factors or not parallel:
        return None
    (lhs, rhs), sums_products = factors, kernel.body.sums_products
    if not is_contraction(sums_products, [[varies(y, x) for x in parallel] for y in factors]):
        return None
    # The op that builds a sum of products orders its factors. Otherwise, N is the innermost axis.
    if not sums_products and varies(lhs, parallel[-1]):
        lhs, rhs = rhs, lhs
    # An axis along which both are constant belongs to N, unless M would then have none.
    candidates = [x for x in parallel if varies(lhs, x) and not varies(rhs, x)]
    candidates = candidates or [x for x in parallel[:-1] if not varies(rhs, x)]
    m = sorted(candidates, key=lambda axis: axis.extent)[-1:]
    n = [axis for axis in parallel if not varies(lhs, axis) and axis not in m]
    return Contraction(lhs, rhs, parallel, m, n, kernel.reduced)
