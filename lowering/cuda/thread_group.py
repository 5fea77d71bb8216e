"""Groups of threads in a block that combine their values, by warp shuffles and shared memory.

The members of a group are the threads whose numbers differ only in the group's `bits`.
"""

from collections.abc import Callable, Iterable

from flowjit.ir import loops, scalar
from flowjit.ir.combiners import Combiner, State
from flowjit.ir.dtypes import F32, F64, I32, I64
from flowjit.ir.loop_builder import THREAD, LoopBuilder
from flowjit.ir.scalar import Expr, bitcast, ne
from flowjit.lowering.cuda.grid import THREADS, WARP

# Floats use the slots of the integers of their size.
_SLOT_TYPES = {F32: I32, F64: I64}


class ThreadGroup:
    """Every thread of the block must reach each call, since it emits shuffles and barriers.

    The parts of a state pass through shared memory one at a time. So a group needs one array of
    slots for each dtype, at most 42 KiB in all, however many combiners and parts it serves.
    """

    def __init__(
        self, b: LoopBuilder, bits: Expr, combiners: Iterable[Combiner], lanes: int = 1
    ) -> None:
        self.b, self.bits = b, bits
        kinds = [_SLOT_TYPES.get(x.dtype, x.dtype) for each in combiners for x in each.identity]
        self.slots = {
            kind: b.allocate("slots", kind, THREADS * lanes, "shared")
            for kind in dict.fromkeys(kinds)
        }

    def _within_warp(self, value: Expr, distance: Expr) -> Expr:
        variable = self.b.declare("other", value.dtype, value.lanes)
        self.b.emit(loops.Shuffle(variable, value, distance))
        return variable

    def _across_warps(self, value: Expr, distance: Expr) -> Expr:
        b, slots = self.b, self.slots[_SLOT_TYPES.get(value.dtype, value.dtype)]
        b.store(slots, THREAD * value.lanes, bitcast(value, slots.dtype))
        b.emit(loops.Barrier())
        other = b.load(slots, (THREAD ^ distance) * value.lanes, value.lanes)
        b.emit(loops.Barrier())
        return b.let(bitcast(other, value.dtype), "other")

    def combine(self, combiner: Combiner, total: State, prefix: State = ()) -> None:
        """Makes `total` the whole group's, and adds the earlier members' totals to `prefix`."""
        b = self.b

        def butterflies(least: int, limit: int, exchange: Callable[[Expr, Expr], Expr]) -> None:
            with b.loop("bit", least.bit_length() - 1, limit.bit_length() - 1) as bit:
                distance = b.let(scalar.index(1) << bit, "distance")
                with b.when(ne(self.bits & distance, 0)):
                    other = tuple(exchange(part, distance) for part in total)
                    if prefix:
                        with b.when(ne(THREAD & distance, 0)):
                            b.assign_all(prefix, b.combine(combiner, other, prefix))
                    b.assign_all(total, b.combine(combiner, other, total))

        butterflies(1, WARP, self._within_warp)
        butterflies(WARP, THREADS, self._across_warps)


def group_size(items: int, most: int = THREADS) -> int:
    return min(1 << (max(items, 1) - 1).bit_length(), most)
