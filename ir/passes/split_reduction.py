"""Splits one reduction into kernels that reduce chunks and one that combines their results.

Needs a kernel with a single stage that is not row-wise. A target applies it for parallelism, to
keep long sums accurate, and to leave no more reduction axes than its schedules have loops for.
"""

from collections.abc import Callable
from dataclasses import replace
from math import prod

from flowjit.ir import affine, scalar
from flowjit.ir.dtypes import DType
from flowjit.ir.kernel import Access, Axis, Body, Kernel, Reduction, Store, read, state
from flowjit.ir.passes.merge_axes import merge_kernel_axes
from flowjit.ir.scalar import Expr


def can_split(body: Body) -> bool:
    return len(body.reductions) == 1 and not body.row_wise


def _used(op: str, roots: list[Expr]) -> list[int]:
    return sorted({expr.attr for expr in scalar.walk(roots) if expr.op == op})


def renumbered(body: Body) -> tuple[Body, list[int], list[int]]:
    """`body` without its unused operands and scalars, and the old numbers of those that stay."""
    roots = [*body.reductions[0].inputs, *body.final_expressions()]
    operands = _used("read", roots) + [store.operand for store in body.stores]
    scalars = _used("scalar", roots)

    def renumber(expr: Expr) -> Expr:
        numbers = {"read": operands, "scalar": scalars}.get(expr.op)
        if numbers is None:
            return expr
        return scalar.node(expr.op, expr.dtype, expr.args, numbers.index(expr.attr))

    reduction = replace(
        body.reductions[0], inputs=scalar.rewrite(body.reductions[0].inputs, renumber)
    )
    stores = tuple(
        Store(operands.index(store.operand), scalar.rewrite([store.value], renumber)[0])
        for store in body.stores
    )
    types = tuple(body.operands[k] for k in operands), tuple(body.scalars[k] for k in scalars)
    return Body(*types, (reduction,), stores, body.row_wise), operands, scalars


def _halves(body: Body) -> tuple[Body, Body]:
    """The two bodies, over the operands of `body` followed by one for each part of the state."""
    (reduction,) = body.reductions
    parts = [(len(body.operands) + k, x.dtype) for k, x in enumerate(reduction.combiner.identity)]
    wide = replace(body, operands=body.operands + tuple(dtype for _, dtype in parts))
    stores = tuple(Store(at, state(0, k, dtype)) for k, (at, dtype) in enumerate(parts))
    merge = Reduction(reduction.combiner, tuple(read(at, dtype) for at, dtype in parts))
    return replace(wide, stores=stores), replace(wide, reductions=(merge,))


def split_bodies(body: Body) -> tuple[Body, Body]:
    """The bodies of the kernels that `split_reduction` makes."""
    partial, final = _halves(body)
    return renumbered(partial)[0], renumbered(final)[0]


def derived_kernel(
    original: Kernel, body: Body, axes: list[Axis], accesses: list[Access]
) -> Kernel:
    body, operands, scalars = renumbered(body)
    kept = [axis._replace(strides=tuple(axis.strides[k] for k in operands)) for axis in axes]
    arguments = tuple(accesses[k] for k in operands), tuple(original.scalars[k] for k in scalars)
    return merge_kernel_axes(Kernel(tuple(kept), *arguments, body, ops=original.ops))


def split_reduction(
    kernel: Kernel, cut: int, chunk: int, temporary: Callable[[DType, int], int]
) -> list[Kernel]:
    """Reduce `chunk` steps of axis `cut`, and all later axes, into each partial result.

    `temporary(dtype, length)` adds a buffer to the program and returns its number.
    """
    partial, final = _halves(kernel.body)
    identity = kernel.body.reductions[0].combiner.identity
    axis = kernel.axes[cut]
    whole, rest = divmod(axis.extent, chunk)
    # Partial results lie with the parallel axes innermost, so the last kernel streams over them.
    extents = [*(outer.extent for outer in kernel.axes[:cut]), whole + bool(rest)]
    parallel = [k for k in range(cut) if not kernel.axes[k].reduced]
    strides = affine.dense_strides(extents, [*range(len(parallel), cut + 1), *parallel])
    buffers = [temporary(part.dtype, prod(extents)) for part in identity]

    def with_partials(axis: Axis, stride: int) -> Axis:
        return axis._replace(strides=axis.strides + (stride,) * len(buffers))

    outer = [
        with_partials(x, stride) for x, stride in zip(kernel.axes[:cut], strides, strict=False)
    ]
    inner = [with_partials(x, 0) for x in kernel.axes[cut:]]
    jump = with_partials(Axis(0, False, tuple(s * chunk for s in axis.strides)), strides[cut])
    accesses = [*kernel.accesses, *map(Access, buffers)]

    def chunks(first: int, count: int, length: int) -> Kernel:
        axes = [*(x._replace(reduced=False) for x in outer), jump._replace(extent=count)]
        axes += [inner[0]._replace(extent=length), *inner[1:]]
        starts = zip(accesses, jump.strides, strict=True)
        moved = [access._replace(offset=access.offset + first * s) for access, s in starts]
        return derived_kernel(kernel, partial, axes, moved)

    kernels = [chunks(0, whole, chunk), *([chunks(whole, 1, rest)] if rest else [])]
    # The final expressions vary along parallel axes only, so the old strides do no harm here.
    axes = [*outer, jump._replace(extent=extents[-1], reduced=True)]
    return [*kernels, derived_kernel(kernel, final, axes, accesses)]
