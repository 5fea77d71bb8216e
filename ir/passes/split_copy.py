"""Splits off a kernel that copies one operand to a temporary, laid out in the order of the axes.

Needs an operand that is only read, and not at a computed position. A target applies it where a
copy can change the order more quickly than the kernel itself could read across it.
"""

from collections.abc import Callable
from dataclasses import replace
from math import prod

from flowjit.ir import affine
from flowjit.ir.dtypes import DType
from flowjit.ir.kernel import Access, Axis, Kernel, copy_body
from flowjit.ir.passes.merge_axes import merge_kernel_axes


def split_copy(
    kernel: Kernel, operand: int, temporary: Callable[[DType, int], int]
) -> tuple[Kernel, Kernel]:
    """The copy, and `kernel` reading that. What is broadcast stays so."""
    dtype = kernel.body.operands[operand]
    assert dtype is not None
    extents = [axis.extent if axis.strides[operand] else 1 for axis in kernel.axes]
    dense = affine.dense_strides(extents, range(len(extents)))
    copied, axes = [], []
    for axis, stride in zip(kernel.axes, dense, strict=True):
        strides = list(axis.strides)
        if strides[operand]:
            copied.append(Axis(axis.extent, False, (strides[operand], stride)))
            strides[operand] = stride
        axes.append(axis._replace(strides=tuple(strides)))
    accesses = list(kernel.accesses)
    accesses[operand] = Access(temporary(dtype, prod(extents)))
    ends = kernel.accesses[operand], accesses[operand]
    copy = Kernel(tuple(copied), ends, (), copy_body(dtype), ops=kernel.ops)
    return copy, merge_kernel_axes(replace(kernel, axes=tuple(axes), accesses=tuple(accesses)))
