"""Drops the stores to temporaries that nothing reads afterwards, and the kernels left empty."""

from flowjit.ir.fusion.group import FusionGroup, Piece
from flowjit.ir.kernel import Memory


def eliminate_dead_code(pieces: list[Piece], buffers: list[Memory]) -> list[Piece]:
    needed = {k for k, memory in enumerate(buffers) if memory.role != "temporary"}
    kept = []
    for piece in reversed(pieces):
        if needed.isdisjoint(piece.writes):
            continue
        if isinstance(piece, FusionGroup):
            piece = piece.keeping(lambda ref: ref.buffer in needed)
        needed.update(piece.reads)
        kept.append(piece)
    return kept[::-1]
