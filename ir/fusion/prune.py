"""Drops the stores to temporaries that nothing reads afterwards, and the kernels left empty."""

from flowjit.ir.fusion.draft import Draft, Piece
from flowjit.ir.kernel import Memory


def prune(pieces: list[Piece], buffers: list[Memory]) -> list[Piece]:
    needed = {k for k, memory in enumerate(buffers) if memory.role != "temporary"}
    kept = []
    for piece in reversed(pieces):
        if needed.isdisjoint(piece.writes):
            continue
        if isinstance(piece, Draft):
            piece = piece.keeping(lambda place: place.buffer in needed)
        needed.update(piece.reads)
        kept.append(piece)
    return kept[::-1]
