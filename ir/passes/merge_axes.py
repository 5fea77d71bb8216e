"""Sorts each kernel's axes into memory order, and merges those that are contiguous (coalescing).

Needs any program. Guarantees that no axis has extent 1, that parallel axes come before reduction
axes, each kind outermost first, and that empty kernels are gone. An ordered body is not sorted,
and an attention kernel has only its batch merged.
"""

from collections.abc import Collection
from dataclasses import replace
from math import prod

from flowjit.ir.attention import split_axes
from flowjit.ir.contraction import is_contraction
from flowjit.ir.kernel import Axis, Kernel, Program, RoutineKernel


def merge_axes(program: Program) -> Program:
    kernels = tuple(
        kernel if isinstance(kernel, RoutineKernel) else merge_kernel_axes(kernel)
        for kernel in program.kernels
        if not _is_empty(kernel)
    )
    return Program(program.buffers, kernels)


def _is_empty(kernel: Kernel | RoutineKernel) -> bool:
    if isinstance(kernel, RoutineKernel):
        return kernel.batch == 0
    row_wise = kernel.body.row_wise
    return any(axis.extent == 0 and (row_wise or not axis.reduced) for axis in kernel.axes)


def leading_operand(kernel: Kernel) -> int:
    """The operand whose layout matters most: a reduction's largest input, else the last one."""

    def size(operand: int) -> int:
        return prod(axis.extent for axis in kernel.axes if axis.strides[operand])

    return max(kernel.body.reduction_operands, key=size, default=len(kernel.body.operands) - 1)


def merge_kernel_axes(kernel: Kernel) -> Kernel:
    if kernel.body.is_attention:
        batch, row, column, features = split_axes(kernel)
        batch = coalesce([x for x in batch if x.extent != 1], range(len(kernel.accesses)))
        return replace(kernel, axes=(*batch, row, column, *features))
    axes = [axis for axis in kernel.axes if axis.extent != 1]
    if kernel.accesses and not kernel.body.ordered:
        # Only a contraction's output has all of its parallel axes, so it gives their order.
        strides = [[axis.strides[k] for axis in axes] for k in kernel.body.reduction_operands]
        contracts = is_contraction(kernel.body.sums_products, strides)
        # Finding the leading operand compares sizes, so it is done only where the order needs it.
        needs_lead = not contracts or sum(axis.reduced for axis in axes) > 1
        lead = leading_operand(kernel) if needs_lead else -1
        parallel_lead = -1 if contracts else lead

        def rank(axis: Axis) -> tuple[bool, float]:
            stride = abs(axis.strides[lead if axis.reduced else parallel_lead])
            return axis.reduced, -(stride or float("inf"))

        axes.sort(key=rank)
    return replace(kernel, axes=tuple(coalesce(axes, range(len(kernel.accesses)))))


def coalesce(axes: list[Axis], operands: Collection[int]) -> list[Axis]:
    """Merges the neighbouring axes that act as one for these operands."""
    merged = axes[:1]
    for axis in axes[1:]:
        outer = merged[-1]
        continues = all(outer.strides[k] == axis.strides[k] * axis.extent for k in operands)
        if continues and outer.reduced == axis.reduced:
            merged[-1] = axis._replace(extent=outer.extent * axis.extent)
        else:
            merged.append(axis)
    return merged
