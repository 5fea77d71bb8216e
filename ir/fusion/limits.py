"""What one kernel may be, if the schedules are to run it well."""

from math import prod
from typing import NamedTuple

from flowjit.ir import scalar
from flowjit.ir.fusion.convert import reductions_by_pass, to_kernel
from flowjit.ir.fusion.group import FusionGroup, Step
from flowjit.ir.kernel import Memory

# Compile time grows faster than a kernel does, and its pointers and scalars want registers.
_MOST_NODES, _MOST_OPERANDS, _MOST_REDUCTIONS = 240, 24, 8
# A row is passed over several times by one thread or block, so it should stay in the cache.
# Rows that run across memory are taken a strip at a time, and must be shorter.
_SHORT_ROW, _LONGEST_ROW, _LONGEST_COLUMN = 4096, 65536, 512
# The temporaries that one kernel reads are all in memory at once. Beyond a few, they must be small.
_FEW_TEMPORARIES, _MOST_TEMPORARY_BYTES = 4, 2**25


class Limits(NamedTuple):
    """What a target needs in order to be busy."""

    rows: int  # If they are long.
    block_bytes: int  # Of a temporary that is made and used a block at a time.


def is_product(group: FusionGroup) -> bool:
    """Whether it is a matrix product, or another reduction that tiles serve as well."""
    if any(result.attr.contraction for result in group.reductions):
        return True
    if len(group.reductions) != 1:
        return False
    refs = [x.attr for x in scalar.walk(group.reductions) if x.op == "read"]
    return len(refs) == 2 and all(
        any(not ref.stride(axis) for axis in group.parallel) for ref in refs
    )


def _suits_multiple_passes(group: FusionGroup, limits: Limits) -> bool:
    length = prod(group.extents[axis] for axis in group.reduced)
    for load in group.loads:
        if group.count(load.attr) == group.points and length > _LONGEST_COLUMN:
            innermost, _ = min(load.attr.address.terms, key=lambda term: abs(term[1]))
            if innermost not in group.reduced:
                return False
    enough = length <= _LONGEST_ROW and group.points // length >= limits.rows
    if length > _SHORT_ROW and not enough:
        return False
    return len(group.reduced) < 3 or sum(axis.reduced for axis in to_kernel(group).axes) < 3


def is_too_large(group: FusionGroup) -> bool:
    operands = len(group.stores) + sum(x.op == "read" for x in group.nodes)
    return len(group.nodes) > _MOST_NODES or operands > _MOST_OPERANDS


def stored_temporaries(steps: list[Step], buffers: list[Memory]) -> dict[int, int]:
    """The bytes of each temporary that cannot be computed where it is read."""
    return {
        k: len(buffers[k].span) * buffers[k].dtype.itemsize
        for step in steps
        if not isinstance(step, FusionGroup) or step.reductions
        for k in step.writes
        if buffers[k].role == "temporary"
    }


def needs_too_much_memory(group: FusionGroup, stored: dict[int, int]) -> bool:
    """As would a sum over all the turns of a loop, each of which stores its term."""
    sizes = [stored[k] for k in group.reads if k in stored]
    return sum(sizes) > max(_MOST_TEMPORARY_BYTES, _FEW_TEMPORARIES * max(sizes, default=0))


def is_feasible(group: FusionGroup, limits: Limits) -> bool:
    if is_too_large(group) or not group.is_parallel():
        return False
    if not group.reductions:
        return not group.reduced
    if group.gathers or len(group.reductions) > _MOST_REDUCTIONS:
        return False
    along = [value for ref, value in group.stores.items() if group.along_row(ref)]
    if any(result.attr.contraction for result in group.reductions):
        in_memory = sum(x.op == "read" for x in group.nodes) == len(group.loads)
        return len(group.reductions) == 1 and not along and in_memory
    # On a GPU, one thread of a row's team could store what another has yet to read.
    per_row = {ref for ref in group.stores if not group.along_row(ref)}
    if any(x.op == "read" and x.attr in per_row for x in scalar.walk(along)):
        return False
    return (not along and len(reductions_by_pass(group)) == 1) or _suits_multiple_passes(
        group, limits
    )
