"""Helpers for the axes, extents and strides of a kernel, which all schedules use."""

from collections.abc import Container, Iterable
from math import prod

from flowjit.ir.kernel import Axis, Body, Kernel

# Each operand's stride along the vectorised axis, or None where it is a run-time argument.
StaticStrides = tuple[int | None, ...]


def cdiv(size: int, divisor: int) -> int:
    return -(-size // divisor)


def round_up(size: int, multiple: int) -> int:
    return cdiv(size, multiple) * multiple


def total_extent(axes: Iterable[Axis]) -> int:
    return prod(axis.extent for axis in axes)


def dense_rows(kernel: Kernel, operand: int, min_side: int) -> Axis | None:
    """The axis along which the operand is dense, if it has a large stride along the innermost."""
    *outer, columns = kernel.axes or [kernel.unit_axis]
    if min(columns.extent, abs(columns.strides[operand])) < min_side:
        return None
    return next((x for x in outer if x.strides[operand] == 1 and x.extent >= min_side), None)


def unit_strides(body: Body, only: Container[int] | None = None) -> StaticStrides:
    """A stride of 1 for all operands that are in memory, or `only` for some of them."""
    dense = [k for k, dtype in enumerate(body.operands) if dtype and (only is None or k in only)]
    return tuple(1 if k in dense else None for k in range(len(body.operands)))


def output_strides(body: Body) -> StaticStrides:
    return unit_strides(body, body.stored_operands)
