"""Drops the stores to temporaries that nothing reads afterwards, and the kernels left empty."""

from flowjit.ir.fusion.group import FusionGroup, Step
from flowjit.ir.kernel import Memory


def eliminate_dead_code(steps: list[Step], buffers: list[Memory]) -> list[Step]:
    needed = {k for k, memory in enumerate(buffers) if memory.role != "temporary"}
    kept = []
    for step in reversed(steps):
        if needed.isdisjoint(step.writes):
            continue
        if isinstance(step, FusionGroup):
            step = step.filter_stores(lambda ref: ref.buffer in needed)
        needed.update(step.reads)
        kept.append(step)
    return kept[::-1]
