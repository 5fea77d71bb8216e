"""What one kernel may be, if the schedules are to run it well."""

from math import prod
from typing import NamedTuple

from flowjit.ir import scalar
from flowjit.ir.fusion.convert import passes_of, to_kernel
from flowjit.ir.fusion.draft import Draft, Piece
from flowjit.ir.kernel import Memory

# Compile time grows faster than a kernel does, and its pointers and scalars want registers.
_MOST_NODES, _MOST_OPERANDS, _MOST_FOLDS = 240, 24, 8
# A row is passed over several times by one thread or block, so it should stay in the cache.
# Rows that run across memory are taken a strip at a time, and must be shorter.
_SHORT_ROW, _LONGEST_ROW, _LONGEST_COLUMN = 4096, 65536, 512
# The temporaries that one kernel reads are all in memory at once. Beyond a few, they must be small.
_FEW_TEMPORARIES, _MOST_TEMPORARY_BYTES = 4, 2**25


class Limits(NamedTuple):
    """What a target needs in order to be busy."""

    rows: int  # If they are long.
    block_bytes: int  # Of a temporary that is made and used a block at a time.


def is_product(draft: Draft) -> bool:
    """Whether it is a matrix product, or another reduction that tiles serve as well."""
    if any(fold.attr.contraction for fold in draft.folds):
        return True
    if len(draft.folds) != 1:
        return False
    places = [x.attr for x in scalar.walk(draft.folds) if x.op == "read"]
    return len(places) == 2 and all(
        any(not place.stride(axis) for axis in draft.parallel) for place in places
    )


def _rows_suit(draft: Draft, limits: Limits) -> bool:
    length = prod(draft.extents[axis] for axis in draft.reduced)
    for load in draft.loads:
        if draft.count(load.attr) == draft.points and length > _LONGEST_COLUMN:
            innermost, _ = min(load.attr.address.terms, key=lambda term: abs(term[1]))
            if innermost not in draft.reduced:
                return False
    enough = length <= _LONGEST_ROW and draft.points // length >= limits.rows
    if length > _SHORT_ROW and not enough:
        return False
    return len(draft.reduced) < 3 or sum(axis.reduced for axis in to_kernel(draft).axes) < 3


def is_too_large(draft: Draft) -> bool:
    operands = len(draft.stores) + sum(x.op == "read" for x in draft.nodes)
    return len(draft.nodes) > _MOST_NODES or operands > _MOST_OPERANDS


def stored_temporaries(pieces: list[Piece], buffers: list[Memory]) -> dict[int, int]:
    """The bytes of each temporary that cannot be computed where it is read."""
    return {
        k: len(buffers[k].span) * buffers[k].dtype.itemsize
        for piece in pieces
        if not isinstance(piece, Draft) or piece.folds
        for k in piece.writes
        if buffers[k].role == "temporary"
    }


def keeps_too_much_alive(draft: Draft, stored: dict[int, int]) -> bool:
    """As would a sum over all the turns of a loop, each of which stores its term."""
    sizes = [stored[k] for k in draft.reads if k in stored]
    return sum(sizes) > max(_MOST_TEMPORARY_BYTES, _FEW_TEMPORARIES * max(sizes, default=0))


def is_feasible(draft: Draft, limits: Limits) -> bool:
    if is_too_large(draft) or not draft.is_in_step():
        return False
    if not draft.folds:
        return not draft.reduced
    if draft.gathers or len(draft.folds) > _MOST_FOLDS:
        return False
    along = [value for place, value in draft.stores.items() if draft.along_row(place)]
    if any(fold.attr.contraction for fold in draft.folds):
        in_memory = sum(x.op == "read" for x in draft.nodes) == len(draft.loads)
        return len(draft.folds) == 1 and not along and in_memory
    # On a GPU, one thread of a row's team could store what another has yet to read.
    once = {place for place in draft.stores if not draft.along_row(place)}
    if any(x.op == "read" and x.attr in once for x in scalar.walk(along)):
        return False
    return (not along and len(passes_of(draft)) == 1) or _rows_suit(draft, limits)
