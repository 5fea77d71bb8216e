"""Finds read-after-write hazards: pairs of a program's arguments that must not overlap."""

from collections.abc import Sequence
from typing import NamedTuple

from flowjit.ir.kernel import Kernel, Memory, Program, RoutineKernel, buffers_touched


class Hazard(NamedTuple):
    written: int  # Buffers of the program.
    read: int
    # They overlap if the written address minus the read one is in this range, and not `harmless`.
    least: int
    greatest: int
    harmless: int


def _is_elementwise(
    kernel: Kernel | RoutineKernel, buffers: Sequence[Memory], pair: tuple[int, int]
) -> bool:
    """Whether the kernel reads one buffer at the same index at which it writes the other."""
    if isinstance(kernel, RoutineKernel) or kernel.body.reductions or kernel.body.indirect:
        return False
    patterns = [
        (access.offset, buffers[access.buffer].dtype.itemsize, *(x.strides[k] for x in kernel.axes))
        for k, access in enumerate(kernel.accesses)
        if access.buffer is not None and access.buffer in pair
    ]
    return all(pattern == patterns[0] for pattern in patterns)


def find_hazards(program: Program) -> list[Hazard]:
    """A hazard for each input that is read while or after another input is written."""
    buffers = program.buffers
    inputs = {k for k, memory in enumerate(buffers) if memory.role == "input" and memory.span}
    hazards: dict[tuple[int, int], bool] = {}
    written_earlier: set[int] = set()
    for kernel in program.kernels:
        read, written = (inputs.intersection(side) for side in buffers_touched(kernel))
        for target in written_earlier | written:
            for source in read - {target}:
                pair = (target, source)
                harmless = target not in written_earlier and _is_elementwise(kernel, buffers, pair)
                hazards[pair] = harmless and hazards.get(pair, True)
        written_earlier |= written
    return [hazard_between(buffers, *pair, harmless) for pair, harmless in sorted(hazards.items())]


def hazard_between(
    buffers: Sequence[Memory], written: int, read: int, harmless_if_same: bool
) -> Hazard:
    (low, high), (other_low, other_high) = (
        (x.span.start * x.dtype.itemsize, x.span.stop * x.dtype.itemsize)
        for x in (buffers[written], buffers[read])
    )
    harmless = 0 if harmless_if_same else -(2**63)  # No two addresses are that far apart.
    return Hazard(written, read, other_low - high + 1, other_high - low - 1, harmless)
