"""Computes temporaries where they are read, instead of storing them.

Needs drafts with one store each. A temporary is inlined into all of its readers or into none.
"""

from collections import defaultdict
from dataclasses import replace

from flowjit.ir import scalar
from flowjit.ir.cost import cost
from flowjit.ir.fusion.align import source_of
from flowjit.ir.fusion.group import FusionGroup, Piece, overwrites
from flowjit.ir.fusion.limits import Limits, is_feasible, keeps_too_much_alive, stored_temporaries
from flowjit.ir.kernel import Memory

# In units of `cost`: the work that storing an element and loading it again is worth, and
# the most that is repeated to avoid a temporary that dwarfs what it is made from.
_ROUND_TRIP, _MOST_REPEATED = 32, 256


def _inlined(writer: FusionGroup, reader: FusionGroup) -> FusionGroup | None:
    ((stored, _),) = writer.stores.items()
    while load := next(([x] for x in reader.loads if x.attr.buffer == stored.buffer), None):
        source = None if load[0].args else source_of(writer, stored, reader, load[0].attr)
        if source is None:
            return None
        (value,) = writer.over(source.extents, source.writer).stores.values()
        ref = load[0].attr._replace(address=load[0].attr.address.at(source.reader))
        known = {scalar.node("read", value.dtype, (), ref): value}
        reader = reader.over(source.extents, source.reader).rewritten(lambda x: known.get(x, x))  # noqa: B023
    return replace(reader, ops=reader.ops | writer.ops)


def _pays(writer: FusionGroup, readers: list[FusionGroup], may_repeat: bool) -> bool:
    ((stored, value),) = writer.stores.items()
    visits = [x.points for x in readers for load in x.loads if load.attr.buffer == stored.buffer]
    repeats = sum(visits) / writer.points - 1
    work = cost(writer.nodes)
    if repeats <= 0 or (not writer.loads and work <= 4):
        return True
    if not may_repeat or writer.gathers or max(visits) > writer.points:
        return False
    loaded = sum(writer.count(x.attr) * x.dtype.itemsize for x in writer.loads)
    share = loaded / (writer.points * value.dtype.itemsize)
    # Stored, it is written, which moves it twice, and read by each. Inlined, its sources are.
    saves_traffic = repeats * share <= repeats + 3
    return saves_traffic and repeats * work <= (_MOST_REPEATED if share < 0.25 else _ROUND_TRIP)


class _Inliner:
    def __init__(self, pieces: list[Piece], buffers: list[Memory], limits: Limits) -> None:
        self.pieces, self.buffers, self.limits = dict(enumerate(pieces)), buffers, limits
        self.stored = stored_temporaries(pieces, buffers)
        self.readers: dict[int, set[int]] = defaultdict(set)
        self.writers: dict[int, list[int]] = defaultdict(list)
        for number, piece in self.pieces.items():
            for buffer in piece.reads:
                self.readers[buffer].add(number)
            for buffer in piece.writes:
                self.writers[buffer].append(number)

    def _sources_last(self, number: int, until: int) -> bool:
        writer = self.pieces[number]
        return not any(
            number < other < until
            and other in self.pieces
            and overwrites(self.pieces[other], writer)
            for buffer in writer.reads
            for other in self.writers[buffer]
        )

    def attempt(self, number: int, may_repeat: bool) -> None:
        writer = self.pieces[number]
        if not isinstance(writer, FusionGroup) or writer.reductions:
            return
        ((buffer, _),) = writer.writes.items()
        numbers = sorted(self.readers[buffer] & self.pieces.keys())
        private = self.buffers[buffer].role == "temporary" and self.writers[buffer] == [number]
        if not private or not numbers or numbers[0] <= number:
            return
        readers = [x for x in map(self.pieces.get, numbers) if isinstance(x, FusionGroup)]
        # Tiles read each element of their operands many times.
        if len(readers) < len(numbers) or any(
            f.attr.contraction for x in readers for f in x.reductions
        ):
            return
        if not _pays(writer, readers, may_repeat) or not self._sources_last(number, numbers[-1]):
            return
        changed = [_inlined(writer, reader) for reader in readers]
        feasible = [x for x in changed if x is not None and is_feasible(x, self.limits)]
        if any(keeps_too_much_alive(x, self.stored) for x in feasible):
            return
        if len(feasible) == len(numbers):
            del self.pieces[number]
            self.pieces.update(zip(numbers, feasible, strict=True))
            for source in writer.reads:
                self.readers[source].update(numbers)


def fuse_producers(pieces: list[Piece], buffers: list[Memory], limits: Limits) -> list[Piece]:
    inliner = _Inliner(pieces, buffers, limits)
    # Going backward, readers that meet again further on have become one by their source's turn.
    for number in reversed(list(inliner.pieces)):
        inliner.attempt(number, may_repeat=False)
    # Going forward, the whole cost of a value is known before it is repeated.
    for number in list(inliner.pieces):
        inliner.attempt(number, may_repeat=True)
    return list(inliner.pieces.values())
