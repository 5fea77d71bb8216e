"""Horizontal fusion: merges small, independent groups that do the same work on other memory.

It saves launches, and no traffic. An optimiser's updates are such groups, and so are the counters
of a model's batch norms. Needs nothing. Guarantees that merged groups are within `limits`, and that
dependent steps keep their order.
"""

from collections.abc import Hashable

from flowjit.ir.fusion.convert import to_unmerged_kernel
from flowjit.ir.fusion.group import FusionGroup, Step, conflict
from flowjit.ir.fusion.limits import Limits, is_too_large
from flowjit.ir.kernel import Memory

# The most groups that wait for more of their kind. The bound keeps the pass linear.
_MAX_WAITING = 64
# A GPU keeps pointers in constant memory, so the limit is the registers for the loaded vectors.
# This is six tensors of SGD with momentum, which the assembler fits with no spills.
_MAX_OPERANDS = 32


def _kind(step: Step, limits: Limits) -> Hashable | None:
    """Only equal groups are merged, so that few kernel bodies arise, and no schedule changes."""
    if not isinstance(step, FusionGroup) or step.reductions or step.gathers:
        return None
    if step.points > limits.launch_points:
        return None
    kernel = to_unmerged_kernel(step)
    return kernel.body, kernel.axes


def fuse_horizontally(steps: list[Step], buffers: list[Memory], limits: Limits) -> list[Step]:
    """A small group waits until it is full, or until a step comes that depends on it."""
    if not limits.launch_points:
        return steps
    done: list[Step] = []
    waiting: dict[Hashable, FusionGroup] = {}  # They are independent of each other.
    for step in steps:
        done += [waiting.pop(kind) for kind, x in list(waiting.items()) if conflict(x, step)]
        if (kind := _kind(step, limits)) is None:
            done.append(step)
            continue
        assert isinstance(step, FusionGroup)
        if first := waiting.pop(kind, None):
            stores, ops = first.stores | step.stores, first.ops | step.ops
            merged = FusionGroup(step.extents, step.reduced, stores, ops)
            if is_too_large(merged, _MAX_OPERANDS):
                done.append(first)
            else:
                step = merged
        waiting[kind] = step
        if len(waiting) > _MAX_WAITING:
            done.append(waiting.pop(next(iter(waiting))))
    return [*done, *waiting.values()]
