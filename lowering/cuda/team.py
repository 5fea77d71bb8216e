"""Teams: the threads of a block that combine their states, by shuffles and shared memory.

The members of a team are the threads whose numbers differ only in some adjacent bits.
"""

from flowjit.ir import loops, scalar
from flowjit.ir.combiners import Combiner, State
from flowjit.ir.loop_builder import THREAD, LoopBuilder
from flowjit.ir.scalar import Expr, ne
from flowjit.lowering.cuda.grid import THREADS, WARP


class Team:
    """Every thread of the block must reach each call, since it holds shuffles and barriers."""

    def __init__(self, b: LoopBuilder, bits: Expr, combiner: Combiner, lanes: int = 1) -> None:
        self.b, self.bits, self.combiner = b, bits, combiner
        self.slots = [
            b.allocate("slots", x.dtype, THREADS * lanes, "shared") for x in combiner.identity
        ]

    def _take_in(self, variables: State, earlier: State) -> None:
        self.b.assign_all(variables, self.b.combine(self.combiner, earlier, variables))

    def _shuffled(self, value: Expr, distance: Expr) -> Expr:
        variable = self.b.declare("other", value.dtype, value.lanes)
        self.b.emit(loops.Shuffle(variable, value, distance))
        return variable

    def combine(self, total: State, prefix: State = ()) -> None:
        """Make `total` that of the team. `prefix` takes in the totals of the members before."""
        b, lanes = self.b, total[0].lanes
        with b.loop("bit", 0, WARP.bit_length() - 1) as bit:
            distance = b.let(scalar.index(1) << bit, "distance")
            with b.when(ne(self.bits & distance, 0)):
                other = tuple(self._shuffled(part, distance) for part in total)
                if prefix:
                    with b.when(ne(THREAD & distance, 0)):
                        self._take_in(prefix, other)
                self._take_in(total, other)
        warps = b.let(self.bits & -WARP, "warps")
        with b.when(ne(warps, 0)):
            for slots, part, identity in zip(
                self.slots, total, self.combiner.identity, strict=True
            ):
                b.store(slots, THREAD * lanes, part)
                b.assign(part, identity)
            b.emit(loops.Barrier())
            first, apart = b.let(THREAD & ~warps, "first"), b.let(warps & -warps, "apart")
            with b.loop("partner", first, first + warps + 1, apart) as partner:
                other = tuple(b.load(slots, partner * lanes, lanes) for slots in self.slots)
                if prefix:
                    with b.when(partner < THREAD):
                        self._take_in(prefix, other)
                self._take_in(total, other)
            b.emit(loops.Barrier())


def team_size(items: int, most: int = THREADS) -> int:
    """The least power of two that covers `items`."""
    return min(1 << (max(items, 1) - 1).bit_length(), most)
