"""Recognises the reductions that can be tiled, by which operands use which axes.

The output's innermost axis gives the columns, if the left operand is constant along it. An axis
along which the right one is constant gives the rows. Reductions without both, such as
matrix-vector products, are plain ones.
"""

from typing import NamedTuple

from flowjit.ir import scalar
from flowjit.ir.cost import cost
from flowjit.ir.dtypes import F32, F64
from flowjit.ir.kernel import Axis, Body, Kernel
from flowjit.ir.scalar import Expr


class Product(NamedTuple):
    sheets: list[Axis]
    rows: Axis
    columns: Axis
    depth: Axis
    swapped: bool  # Whether the stage's second operand is the left one.


def factors(body: Body) -> list[Expr]:
    """What the first stage reads."""
    return [expr for expr in scalar.walk(body.reductions[0].inputs) if expr.op == "read"]


def is_tileable(body: Body) -> bool:
    """Whether it combines a cheap function of two operands, as a sum of products does."""
    if len(body.reductions) != 1 or body.row_wise or None in body.operands or body.indirect:
        return False
    (reduction,), reads = body.reductions, factors(body)
    dtypes = {x.dtype for x in (*reads, *reduction.combiner.identity)}
    if len(reads) != 2 or len(reduction.combiner.identity) != 1 or dtypes not in ({F32}, {F64}):
        return False
    if reduction.contraction:
        return tuple(reads) == reduction.inputs
    return cost(scalar.walk([*reduction.inputs, *reduction.combiner.merge])) <= 16


def is_tiled_contraction(body: Body) -> bool:
    return is_tileable(body) and body.reductions[0].contraction


def find_product(kernel: Kernel) -> Product | None:
    if not is_tileable(kernel.body):
        return None
    parallel = [axis for axis in kernel.axes if not axis.reduced]
    reduced = [axis for axis in kernel.axes if axis.reduced]
    (depth, *others) = reduced or [Axis(1, False, (0,) * len(kernel.accesses))]
    if len(parallel) < 2 or others or depth.extent == 0:
        return None
    columns, (left, right) = parallel.pop(), (expr.attr for expr in factors(kernel.body))
    if swapped := bool(columns.strides[left]) and not kernel.body.reductions[0].contraction:
        left, right = right, left
    stored = {columns.strides[store.operand] for store in kernel.body.stores}
    candidates = [axis for axis in parallel if not axis.strides[right]]
    if columns.strides[left] or stored != {1} or not candidates:
        return None
    rows = max(reversed(candidates), key=lambda axis: axis.extent)
    parallel.remove(rows)
    return Product(parallel, rows, columns, depth, swapped)
