"""The limits of fusion: which groups the schedules can run, and run well."""

from math import prod
from typing import NamedTuple

from flowjit.ir import scalar
from flowjit.ir.contraction import is_contraction
from flowjit.ir.cost import expanded_size
from flowjit.ir.fusion.convert import reductions_by_pass, to_kernel
from flowjit.ir.fusion.group import FusionGroup, Step
from flowjit.ir.kernel import Memory

# Fusion walks a group at each step, and each pointer and scalar takes a register.
_MAX_NODES, _MAX_OPERANDS, _MAX_REDUCTIONS = 240, 24, 8
# A long chain repeats itself, so it compiles soonest as many launches of one short kernel. A kernel
# of this many statements computes for so long that a pass over memory adds little.
_MAX_EXPANDED_SIZE = 900
# One thread or block makes all the passes over a row, so the row should stay in the cache.
# Strided rows are processed a strip at a time, so they must be shorter.
_SHORT_ROW, _MAX_ROW, _MAX_COLUMN = 4096, 65536, 512
# The temporaries that one kernel reads are all in memory at once. Beyond a few, they must be small.
_FEW_TEMPORARIES, _MAX_TEMPORARY_BYTES = 4, 2**25


class Limits(NamedTuple):
    """The limits that differ between targets."""

    rows: int  # How many long rows it takes to keep the target busy.
    block_bytes: int  # The size to aim for when a tile loop computes a temporary in blocks.
    launch_points: int = 0  # A kernel of up to this many points costs little more than its launch.


# They do not depend on the number of threads, so results do not either.
CPU_LIMITS = Limits(rows=16, block_bytes=2**20)
# A launch takes a few microseconds, in which a GPU's memory moves about ten megabytes.
GPU_LIMITS = Limits(rows=256, block_bytes=2**26, launch_points=2**20)


def is_gemm(group: FusionGroup) -> bool:
    """Whether the group is a contraction, of any dtype. Fusion keeps its axes fit for a GEMM."""
    refs = [x.attr for x in scalar.walk(group.reductions) if x.op == "read"]
    if len(group.reductions) != 1 or len(refs) != 2:
        return group.sums_products
    strides = [[ref.stride(axis) for axis in group.parallel] for ref in refs]
    return is_contraction(group.sums_products, strides)


def _rows_fit(group: FusionGroup, limits: Limits) -> bool:
    """Whether the rows suit a kernel that passes over each of them more than once."""
    length = prod(group.extents[axis] for axis in group.reduced)
    for load in group.loads:
        if group.count(load.attr) == group.points and length > _MAX_COLUMN:
            innermost, _ = min(load.attr.address.terms, key=lambda term: abs(term[1]))
            if innermost not in group.reduced:
                return False
    if length > _SHORT_ROW and (length > _MAX_ROW or group.points // length < limits.rows):
        return False
    return len(group.reduced) < 3 or len(to_kernel(group).reduced) < 3


def is_too_large(group: FusionGroup, most_operands: int = _MAX_OPERANDS) -> bool:
    if len(group.nodes) > _MAX_NODES or len(group.refs) > most_operands:
        return True
    return expanded_size(group.nodes) > _MAX_EXPANDED_SIZE


def stored_temporaries(steps: list[Step], buffers: list[Memory]) -> dict[int, int]:
    """The size in bytes of each temporary that producer fusion cannot remove."""
    return {
        k: buffers[k].span.size * buffers[k].dtype.itemsize
        for step in steps
        if not isinstance(step, FusionGroup) or step.reductions
        for k in step.writes
        if buffers[k].role == "temporary"
    }


def needs_too_much_memory(group: FusionGroup, stored: dict[int, int]) -> bool:
    """Whether the group keeps too many temporaries alive, as a sum of a loop's results would."""
    sizes = [stored[k] for k in group.reads if k in stored]
    return sum(sizes) > max(_MAX_TEMPORARY_BYTES, _FEW_TEMPORARIES * max(sizes, default=0))


def is_feasible(group: FusionGroup, limits: Limits) -> bool:
    if is_too_large(group) or group.races_with(group):
        return False
    if not group.reductions:
        return not group.reduced
    if group.gathers or len(group.reductions) > _MAX_REDUCTIONS:
        return False
    along = [value for ref, value in group.stores.items() if group.along_row(ref)]
    if group.sums_products:
        return len(group.reductions) == 1 and not along
    # On a GPU several threads share a row, and one could overwrite what another has yet to read.
    per_row = {ref for ref in group.stores if not group.along_row(ref)}
    if any(x.op == "read" and x.attr in per_row for x in scalar.walk(along)):
        return False
    return (not along and len(reductions_by_pass(group)) == 1) or _rows_fit(group, limits)
