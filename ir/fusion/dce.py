"""Dead-code elimination (DCE) on fusion groups.

Needs any steps. Guarantees that each remaining step is a check, or writes an input, an output, or a
temporary that a later step reads. Within a group, it also drops the dead stores where it can.
"""

from flowjit.ir.fusion.group import FusionGroup, Step
from flowjit.ir.fusion.limits import Limits
from flowjit.ir.kernel import Memory


def eliminate_dead_code(steps: list[Step], buffers: list[Memory], limits: Limits) -> list[Step]:
    live = {k for k, memory in enumerate(buffers) if memory.role != "temporary"}
    kept = []
    for step in reversed(steps):
        if live.isdisjoint(step.writes) and not step.is_barrier:
            continue
        if isinstance(step, FusionGroup):
            step = step.filter_stores(lambda ref: ref.buffer in live)
        live.update(step.reads)
        kept.append(step)
    return kept[::-1]
