"""Stream compaction: appends the elements under a mask to a list, as in `x[mask]` and `nonzero`.

A first kernel packs the mask into bits, and counts those of each chunk. In the second, a block adds
up the counts before its chunk. It packs each tile's elements in shared memory, so that both its
loads and its stores coalesce.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

from flowjit.ir import combiners, loops
from flowjit.ir.dtypes import BOOL, I16, I32, I64
from flowjit.ir.kernel import Body, Kernel, operands_read
from flowjit.ir.loop_builder import THREAD
from flowjit.ir.loops import Function
from flowjit.ir.passes.merge_axes import coalesce
from flowjit.ir.scalar import Expr, cast, const, eq, index, lanes_of, minimum, ne, splat
from flowjit.lowering.axes import cdiv, unit_strides
from flowjit.lowering.body_builder import Point
from flowjit.lowering.cuda import grid
from flowjit.lowering.cuda.grid import LEVELS, THREADS, WARP, FlatAxes, GridBuilder
from flowjit.lowering.cuda.thread_group import ThreadGroup
from flowjit.lowering.schedule import Launch, Schedule, ScheduleContext
from flowjit.lowering.target import Target

# Each thread has one word of a tile's bits.
_WORD_SHIFT = 4
_WORD = 1 << _WORD_SHIFT
_TILE = THREADS * _WORD


def _population_count(word: Expr) -> Expr:
    pairs = word - ((word >> 1) & 0x5555)
    fours = (pairs & 0x3333) + ((pairs >> 2) & 0x3333)
    eights = (fours + (fours >> 4)) & 0x0F0F
    return (eights + (eights >> 8)) & 0x1F


def _evaluated(body: Body, counting: bool) -> Expr:
    (store,) = body.stores
    assert store.mask is not None
    return store.mask if counting else store.value


class _CompactionBuilder(GridBuilder):
    def __init__(self, body: Body, target: Target, schedule: "StreamCompaction") -> None:
        super().__init__(body, target)
        self.dense, self.root = schedule.dense, _evaluated(body, schedule.counting)
        self.counts, self.bits = self.buffer("counts", I32), self.buffer("bits", I16)
        static = unit_strides(body, operands_read(self.root)) if self.dense else ()
        self.axes = FlatAxes(self, "item", 1 if self.dense else LEVELS, 1, static)
        self.chunks, self.chunk_length = self.size("chunks"), self.size("chunk_length")
        self.first_count, self.first_word = self.size("first_count"), self.size("first_word")
        sums = map(combiners.sum_, (I32, I64))
        self.group = ThreadGroup(self, index(THREADS - 1), sums)

    def tiles(self, chunk: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
        """The first element of a tile, its length, and where this thread's word is."""
        start = self.let(chunk * self.chunk_length, "start")
        stop = self.let(minimum(start + self.chunk_length, self.axes.total), "stop")
        with self.loop("first", start, stop, _TILE) as first:
            length = self.let(minimum(stop - first, _TILE), "length")
            yield first, length, self.first_word + (first >> _WORD_SHIFT) + THREAD

    def element(self, flat: Expr, lanes: int = 1) -> Expr:
        point = Point(self.axes.locate(self.let(flat), self.starts), self.axes.strides[0], lanes)
        return splat(self.evaluate([self.root], point, {})[0], lanes)

    def without_vectors(self) -> AbstractContextManager[None]:
        return self.otherwise() if self.dense else nullcontext()

    def count(self, chunk: Expr) -> None:
        flags = self.allocate("flags", BOOL, _TILE, "shared")
        total = self.variable(const(I32, 0), "total")
        for first, length, word_at in self.tiles(chunk):
            mask = self.variable(splat(const(BOOL, False), _WORD), "mask")
            if self.dense:
                with self.when(eq(length, _TILE)):
                    self.assign(mask, self.element(first + THREAD * _WORD, _WORD))
            with self.without_vectors():
                with self.loop("i", THREAD, _TILE, THREADS, "thread") as i:
                    flag = self.variable(const(BOOL, False), "flag")
                    with self.when(i < length):
                        self.assign(flag, self.element(first + i))
                    self.store(flags, i, flag)
                self.emit(loops.Barrier())
                self.assign(mask, self.load(flags, THREAD * _WORD, _WORD))
                self.emit(loops.Barrier())
            bits = (x << k for k, x in enumerate(lanes_of(self.let(cast(mask, I32)))))
            word = self.let(reduce(or_, map(self.let, bits)), "word")
            self.store(self.bits, word_at, cast(word, I16))
            self.assign(total, total + self.compute([_population_count(word)])[0])
        self.group.combine(combiners.sum_(I32), (total,))
        with self.when(eq(THREAD, 0)):
            self.store(self.counts, self.first_count + chunk, total)

    def _pack(self, first: Expr, length: Expr, ranks: loops.Buffer, packed: loops.Buffer) -> None:
        """Moves a tile's chosen elements to `packed`. It loads only the vectors that have some."""

        def move(places: list[Expr], lanes: int) -> None:
            loaded = []
            for i in map(self.let, places):
                entry, shift = self.load(ranks, i >> _WORD_SHIFT), cast(i & (_WORD - 1), I32)
                own = self.let((entry >> shift) & ((1 << lanes) - 1), "own")
                earlier = self.let(entry & ((const(I32, 1) << shift) - 1), "earlier")
                rank = (entry >> _WORD) + self.compute([_population_count(earlier)])[0]
                vector = self.variable(grid.zeros(packed.dtype, lanes), "vector")
                with self.when(ne(own, 0)):
                    self.assign(vector, self.element(first + i, lanes))
                loaded.append((own, self.variable(rank, "rank"), vector))
            for own, rank, vector in loaded:
                for k, value in enumerate(lanes_of(vector)):
                    with self.when(ne(own & (1 << k), 0)):
                        self.store(packed, cast(rank, I64), value)
                        self.assign(rank, rank + 1)

        if self.dense:
            lanes = grid.vector_lanes(self.body)
            with self.when(eq(length, _TILE)):
                move([(k * THREADS + THREAD) * lanes for k in range(_WORD // lanes)], lanes)
        with self.without_vectors(), self.loop("i", THREAD, length, THREADS, "thread") as i:
            move([i], 1)

    def write(self, chunk: Expr) -> None:
        (store,) = self.body.stores
        assert store.capacity is not None
        (capacity,) = self.evaluate([store.capacity], Point(self.starts), {})
        packed = self.allocate("packed", store.value.dtype, _TILE, "shared")
        # Each word, and above it the number of the tile's elements that come before its own.
        ranks = self.allocate("ranks", I32, THREADS, "shared")
        filled = self.variable(index(0), "filled")
        with self.loop("earlier", THREAD, self.first_count + chunk, THREADS, "thread") as earlier:
            self.assign(filled, filled + cast(self.load(self.counts, earlier), I64))
        self.group.combine(combiners.sum_(I64), (filled,))
        for first, length, word_at in self.tiles(chunk):
            word = self.let(cast(self.load(self.bits, word_at), I32) & ((1 << _WORD) - 1), "word")
            total = self.variable(self.compute([_population_count(word)])[0], "total")
            before = self.variable(const(I32, 0), "before")
            # Its barriers also keep these stores after the last tile's loads.
            self.group.combine(combiners.sum_(I32), (total,), (before,))
            self.store(ranks, THREAD, (before << _WORD) | word)
            self.emit(loops.Barrier())
            self._pack(first, length, ranks, packed)
            self.emit(loops.Barrier())
            # Each warp's stores begin at an aligned address.
            start, stop = (
                THREAD - (filled & (WARP - 1)),
                minimum(cast(total, I64), capacity - filled),
            )
            with self.loop("i", start, self.let(stop), THREADS, "thread") as i, self.when(i >= 0):
                self.store(self.buffers[store.operand], filled + i, self.load(packed, i))
            self.assign(filled, filled + cast(total, I64))


@dataclass(frozen=True)
class StreamCompaction:
    """It takes two more buffers, the counts and the bits. If `dense`, it loads vectors."""

    counting: bool
    dense: bool

    def lower(self, body: Body, target: Target) -> Function:
        b = _CompactionBuilder(body, target, self)
        with b.grid_stride("chunk", b.chunks) as chunk:
            (b.count if self.counting else b.write)(chunk)
        function = b.function(min_blocks=4)
        return replace(function, buffers=(*function.buffers, b.counts, b.bits))


def variants(body: Body) -> list[tuple[Body, Schedule]]:
    return [(body, StreamCompaction(x, dense)) for x in (True, False) for dense in (True, False)]


def _choose(
    kernel: Kernel, counting: bool, context: ScheduleContext
) -> tuple[StreamCompaction, list[int]]:
    """The variant and the sizes of its axes, which only the operands that it reads keep apart."""
    read = operands_read(_evaluated(kernel.body, counting))
    axes = [
        x._replace(strides=tuple(stride * (k in read) for k, stride in enumerate(x.strides)))
        for x in coalesce(list(kernel.axes), read)
    ]
    lanes = _WORD if counting else grid.vector_lanes(kernel.body)
    static, merged = unit_strides(kernel.body, read), replace(kernel, axes=tuple(axes))
    dense = len(axes) == 1 and grid.can_vectorize(merged, axes[0], lanes, static, context)
    if counting:  # A thread's word must come from one vector, or its loads would not coalesce.
        dense &= all(x.itemsize == 1 for k in read if (x := kernel.body.operands[k]))
    return StreamCompaction(counting, dense), grid.flat_sizes(kernel, axes, 1 if dense else LEVELS)


def schedule(kernel: Kernel, context: ScheduleContext) -> Iterator[Launch]:
    parts = list(grid.peel(kernel))
    tiles = cdiv(parts[0].points, _TILE)
    # Every block reads the earlier counts, so there are only as many chunks as fill the device.
    per_chunk = cdiv(tiles, context.target.resident_threads // THREADS)
    chunks, words = cdiv(tiles, per_chunk), tiles * THREADS
    extra = context.temporary(I32, chunks * len(parts)), context.temporary(I16, words * len(parts))
    for counting in (True, False):
        for number, part in enumerate(parts):
            chosen, flat = _choose(part, counting, context)
            sizes = [*grid.common_sizes(part), *flat, chunks, per_chunk * _TILE]
            sizes += [number * chunks, number * words]
            launch = context.launch(part, chosen, grid.launch_params(sizes, chunks, context.target))
            yield launch._replace(extra_buffers=extra)
