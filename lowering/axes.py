"""Helpers for the axes, extents and strides of a kernel, which all schedules use."""

from collections.abc import Container, Iterable
from dataclasses import replace
from math import prod

from flowjit.ir.kernel import Axis, Body, Kernel
from flowjit.ir.scalar import IRError

# Each operand's stride along the vectorised axis, or None where it is a run-time argument.
StaticStrides = tuple[int | None, ...]


def cdiv(size: int, divisor: int) -> int:
    """Division that rounds up."""
    return -(-size // divisor)


def round_up(size: int, multiple: int) -> int:
    return cdiv(size, multiple) * multiple


def total_extent(axes: Iterable[Axis]) -> int:
    return prod(axis.extent for axis in axes)


def with_two_reduction_axes(kernel: Kernel) -> Kernel:
    """Checks that there are at most two reduction axes. If any is empty, it replaces them all."""
    parallel, reduced = kernel.parallel, kernel.reduced
    if not total_extent(reduced):
        return replace(kernel, axes=(*parallel, Axis(0, True, kernel.unit_axis.strides)))
    if len(reduced) > 2:
        raise IRError("a kernel with several reductions has more than two reduction axes")
    return kernel


def dense_strides(body: Body, only: Container[int] | None = None) -> StaticStrides:
    """A stride of 1 for all operands that are in memory, or `only` for some of them."""
    dense = [k for k, dtype in enumerate(body.operands) if dtype and (only is None or k in only)]
    return tuple(1 if k in dense else None for k in range(len(body.operands)))


def output_strides(body: Body) -> StaticStrides:
    """A stride of 1 for the operands that are stored, and any for the rest."""
    return dense_strides(body, body.stored_operands)
