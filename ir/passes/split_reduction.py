"""Splits one reduction into kernels that reduce chunks, and one that combines their results.

Needs a kernel that `can_split`. Guarantees that the last kernel alone writes the original's
outputs. A target applies it for parallelism, to keep long sums accurate, and to leave no more
reduction axes than its schedules have loops for.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain, repeat
from math import prod

from flowjit.ir import affine, scalar
from flowjit.ir.dtypes import DType
from flowjit.ir.kernel import (
    Access,
    Axis,
    Body,
    Kernel,
    Reduction,
    Store,
    operands_read,
    read,
    state,
)
from flowjit.ir.passes.merge_axes import merge_kernel_axes
from flowjit.ir.scalar import Expr, IRError

# Adds a temporary of a dtype and a length to the program, and returns its buffer number.
NewTemporary = Callable[[DType, int], int]


def can_split(body: Body) -> bool:
    return len(body.reductions) == 1 and not body.row_wise


def with_two_reduction_axes(kernel: Kernel) -> Kernel:
    """Checks that there are at most two reduction axes. If any is empty, it replaces them all."""
    parallel, reduced = kernel.parallel, kernel.reduced
    if any(axis.extent == 0 for axis in reduced):
        return replace(kernel, axes=(*parallel, Axis(0, True, kernel.unit_axis.strides)))
    if len(reduced) > 2:
        raise IRError("a kernel with several reductions has more than two reduction axes")
    return kernel


def renumbered(body: Body) -> tuple[Body, list[int], list[int]]:
    """`body` without its unused operands and scalars, and the old numbers of those that stay."""
    operands = sorted(operands_read(*body.nodes)) + [store.operand for store in body.stores]
    scalars = sorted({expr.attr for expr in body.nodes if expr.op == "scalar"})

    def renumber(expr: Expr) -> Expr:
        numbers = {"read": operands, "scalar": scalars}.get(expr.op)
        if numbers is None:
            return expr
        return scalar.node(expr.op, expr.dtype, expr.args, numbers.index(expr.attr))

    reductions = (replace(x, inputs=scalar.rewrite(x.inputs, renumber)) for x in body.reductions)
    stores = []
    for x in body.stores:
        assert x.expressions() == [x.value], "only plain stores are renumbered"
        (value,) = scalar.rewrite([x.value], renumber)
        stores.append(replace(x, operand=operands.index(x.operand), value=value))
    types = tuple(body.operands[k] for k in operands), tuple(body.scalars[k] for k in scalars)
    return Body(*types, tuple(reductions), tuple(stores), body.row_wise), operands, scalars


def part_of(whole: Kernel, body: Body, axes: list[Axis], accesses: list[Access]) -> Kernel:
    """A kernel for part of the work of `whole`, with only the operands that `body` uses."""
    body, operands, scalars = renumbered(body)
    kept = tuple(x._replace(strides=tuple(x.strides[k] for k in operands)) for x in axes)
    used = tuple(accesses[k] for k in operands), tuple(whole.scalars[k] for k in scalars)
    return merge_kernel_axes(Kernel(kept, *used, body, ops=whole.ops))


def split_bodies(body: Body) -> tuple[Body, Body]:
    """The partial and final bodies. Their operands are those of `body`, and then the state."""
    (reduction,) = body.reductions
    parts = [(len(body.operands) + k, x.dtype) for k, x in enumerate(reduction.combiner.identity)]
    wide = replace(body, operands=body.operands + tuple(dtype for _, dtype in parts))
    stores = tuple(Store(at, state(0, k, dtype)) for k, (at, dtype) in enumerate(parts))
    merge = Reduction(reduction.combiner, tuple(read(at, dtype) for at, dtype in parts))
    return replace(wide, stores=stores), replace(wide, reductions=(merge,))


class Chunks:
    """A kernel with its axis `cut` divided into chunks, and temporaries for `count` chunks' states.

    The bodies that its methods take have the kernel's operands, then `copies` sets of temporaries.
    """

    def __init__(
        self, kernel: Kernel, cut: int, chunk: int, count: int, copies: int, temporary: NewTemporary
    ) -> None:
        identity = kernel.body.reductions[0].combiner.identity
        extents = [*(axis.extent for axis in kernel.axes[:cut]), count]
        # The parallel axes are innermost in the temporaries, so `across` reads them contiguously.
        parallel = [k for k in range(cut) if not kernel.axes[k].reduced]
        strides = affine.dense_strides(extents, [*range(len(parallel), cut + 1), *parallel])
        buffers = [temporary(part.dtype, prod(extents)) for part in identity * copies]
        chunks = Axis(count, False, tuple(s * chunk for s in kernel.axes[cut].strides))
        axes = [*kernel.axes[:cut], chunks, *kernel.axes[cut:]]
        pairs = zip(axes, chain(strides, repeat(0)), strict=False)
        axes = [x._replace(strides=x.strides + (stride,) * len(buffers)) for x, stride in pairs]
        self.outer, self.chunks, self.inner = axes[:cut], axes[cut], axes[cut + 1 :]
        self.kernel, self.accesses = kernel, [*kernel.accesses, *map(Access, buffers)]

    def within(self, body: Body, first: int, count: int, length: int, lag: int = 0) -> Kernel:
        """Runs `body` on `count` chunks from `first`, each with the state `lag` chunks back."""
        axes = [axis._replace(reduced=False) for axis in self.outer]
        axes += [self.chunks._replace(extent=count), self.inner[0]._replace(extent=length)]
        accesses = []
        for k, (access, stride) in enumerate(zip(self.accesses, self.chunks.strides, strict=True)):
            start = first if k < len(self.kernel.accesses) else first - lag
            accesses.append(access._replace(offset=access.offset + start * stride))
        return part_of(self.kernel, body, axes + self.inner[1:], accesses)

    def across(self, body: Body) -> Kernel:
        """Runs `body` over the chunks' states. It may use other operands on parallel axes only."""
        axes = [*self.outer, self.chunks._replace(reduced=True)]
        return part_of(self.kernel, body, axes, self.accesses)


def split_reduction(kernel: Kernel, cut: int, chunk: int, temporary: NewTemporary) -> list[Kernel]:
    """Reduces `chunk` steps of axis `cut`, and all later axes, into each partial result."""
    partial, final = split_bodies(kernel.body)
    whole, rest = divmod(kernel.axes[cut].extent, chunk)
    chunks = Chunks(kernel, cut, chunk, whole + bool(rest), 1, temporary)
    tail = [chunks.within(partial, whole, 1, rest)] if rest else []
    return [chunks.within(partial, 0, whole, chunk), *tail, chunks.across(final)]
