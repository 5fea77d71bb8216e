"""Gives a temporary of its own to each value that is overwritten before the program ends.

After this a chain of in-place ops looks like any other chain, and only its last write is one.
"""

from dataclasses import replace

from flowjit.ir.fusion.group import FusionGroup, MemRef, Piece, contains
from flowjit.ir.kernel import Memory


def _moved(ref: MemRef, old: int, new: int, start: int) -> MemRef:
    if ref.buffer != old:
        return ref
    return MemRef(new, ref.address._replace(offset=ref.address.offset - start))


def rename_overwritten(pieces: list[Piece], buffers: list[Memory]) -> list[Piece]:
    """Needs drafts with one store each."""
    pieces = list(pieces)
    # By buffer: the last writer, if it filled a range, and then all that have read there since.
    histories: dict[int, list[int]] = {}
    for number, piece in enumerate(pieces):
        for buffer, span in piece.reads.items():
            if history := histories.get(buffer):
                inside = contains(pieces[history[0]].writes[buffer], span)
                histories[buffer] = [*history, number] if inside else []
        fills = isinstance(piece, FusionGroup) and all(map(piece.fills, piece.stores))
        for buffer, span in piece.writes.items():
            history = histories.get(buffer)
            if fills and history and contains(span, pieces[history[0]].writes[buffer]):
                _rename(pieces, buffers, buffer, *history)
            histories[buffer] = [number] if fills else []
    return pieces


def _rename(
    pieces: list[Piece], buffers: list[Memory], old: int, writer: int, *readers: int
) -> None:
    span, new = pieces[writer].writes[old], len(buffers)
    buffers.append(Memory("temporary", new, buffers[old].dtype, range(len(span))))
    for number in (writer, *readers):
        group = pieces[number]
        assert isinstance(group, FusionGroup)
        moved = group.relocated(lambda ref: _moved(ref, old, new, span.start))
        refs, values = (moved, group) if number == writer else (group, moved)
        stores = dict(zip(refs.stores, values.stores.values(), strict=True))
        pieces[number] = replace(group, stores=stores)
