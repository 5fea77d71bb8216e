"""Recognises the contractions that can be tiled, by which operands use which axes.

The output's innermost axis gives the columns, if the left operand is constant along it. An axis
along which the right one is constant gives the rows. Contractions without both, such as
matrix-vector products, are plain reductions.
"""

from flowjit.ir.dtypes import F32, F64
from flowjit.ir.kernel import Axis, Body, Kernel


def is_tileable(body: Body) -> bool:
    stage = body.stages[0]
    plain = all(expr.op == "read" and not expr.args for expr in stage.inputs)
    in_memory = None not in body.operands and not body.indirect
    return stage.contraction and plain and in_memory and stage.inputs[0].dtype in (F32, F64)


def find_axes(kernel: Kernel) -> tuple[list[Axis], Axis, Axis, Axis] | None:
    """The batch axes, the rows, the columns and the depth."""
    left, right = (expr.attr for expr in kernel.body.stages[0].inputs)
    parallel = [axis for axis in kernel.axes if not axis.reduced]
    reduced = [axis for axis in kernel.axes if axis.reduced]
    (depth, *others) = reduced or [Axis(1, False, (0,) * len(kernel.accesses))]
    if len(parallel) < 2 or others or depth.extent == 0:
        return None
    columns = parallel.pop()
    rest = [stride for k, stride in enumerate(columns.strides) if k not in (left, right)]
    candidates = [axis for axis in parallel if not axis.strides[right]]
    if columns.strides[left] or set(rest) != {1} or not candidates:
        return None
    rows = max(reversed(candidates), key=lambda axis: axis.extent)
    parallel.remove(rows)
    return parallel, rows, columns, depth
