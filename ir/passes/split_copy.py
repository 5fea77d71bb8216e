"""Splits off a kernel that transposes one operand into a temporary, in the order of the axes.

Needs an operand that is only read, and not gathered. Guarantees that the kernel then reads it
densely. A target applies it where a transposing copy is faster than the kernel's strided reads.
"""

from dataclasses import replace
from math import prod

from flowjit.ir import affine
from flowjit.ir.kernel import Access, Axis, Kernel, copy_body
from flowjit.ir.passes.merge_axes import merge_kernel_axes
from flowjit.ir.passes.split_reduction import NewTemporary


def split_copy(kernel: Kernel, operand: int, temporary: NewTemporary) -> tuple[Kernel, Kernel]:
    """Returns the copy, and `kernel` changed to read it. Broadcast axes are not expanded."""
    dtype = kernel.body.operands[operand]
    assert dtype is not None
    extents = [axis.extent if axis.strides[operand] else 1 for axis in kernel.axes]
    copied, axes = [], []
    for axis, stride in zip(kernel.axes, affine.row_major(extents), strict=True):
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
