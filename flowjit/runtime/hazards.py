"""Finds the pairs of arguments that must not share memory for a program to be right."""

from collections.abc import Sequence
from typing import NamedTuple

from flowjit.ir.kernel import Kernel, Memory, Program, RoutineKernel, buffers_touched


class Hazard(NamedTuple):
    written: int  # Buffers of the program.
    read: int
    # They overlap if the first address less the second is in this range, unless it is `harmless`.
    least: int
    greatest: int
    harmless: int


def _is_elementwise(
    kernel: Kernel | RoutineKernel, buffers: Sequence[Memory], pair: tuple[int, int]
) -> bool:
    """Whether the kernel takes each element of one buffer just as it writes that of the other."""
    if isinstance(kernel, RoutineKernel) or kernel.body.reductions or kernel.body.indirect:
        return False
    walks = {
        (access.offset, buffers[access.buffer].dtype.itemsize, *(x.strides[k] for x in kernel.axes))
        for k, access in enumerate(kernel.accesses)
        if access.buffer is not None and access.buffer in pair
    }
    return len(walks) == 1


def find_hazards(program: Program) -> list[Hazard]:
    """Each input that is read once another has been written to, or while it is."""
    buffers = program.buffers
    inputs = {k for k, memory in enumerate(buffers) if memory.role == "input" and memory.span}
    hazards: dict[tuple[int, int], bool] = {}
    already: set[int] = set()
    for kernel in program.kernels:
        read, written = (inputs.intersection(side) for side in buffers_touched(kernel))
        for target in already | written:
            for source in read - {target}:
                pair = (target, source)
                harmless = target not in already and _is_elementwise(kernel, buffers, pair)
                hazards[pair] = harmless and hazards.get(pair, True)
        already |= written
    return [_hazard(buffers, *pair, harmless) for pair, harmless in sorted(hazards.items())]


def _hazard(buffers: Sequence[Memory], written: int, read: int, harmless_if_same: bool) -> Hazard:
    (low, high), (other_low, other_high) = (
        (x.span.start * x.dtype.itemsize, x.span.stop * x.dtype.itemsize)
        for x in (buffers[written], buffers[read])
    )
    return Hazard(
        written,
        read,
        other_low - high + 1,
        other_high - low - 1,
        0 if harmless_if_same else -(2**63),
    )
