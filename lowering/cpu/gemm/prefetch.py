"""Prefetches a GEMM's next block into L2, a few lines at a time between the microkernel's steps.

Asking for a whole block at once would stall the core for as long as reading it does.
"""

from flowjit.ir.loop_builder import LoopBuilder, Size
from flowjit.ir.loops import Buffer
from flowjit.ir.scalar import index

STEPS = 8  # Of K, between two turns of a prefetcher.
_TURN_BYTES = 256


class Prefetcher:
    """Walks `runs` dense runs of `length` elements, which lie `pitch` apart."""

    def __init__(
        self, b: LoopBuilder, buffer: Buffer, start: Size, runs: Size, length: Size, pitch: Size
    ) -> None:
        self.b, self.buffer, self.length, self.pitch = b, buffer, b.let(index(length)), pitch
        self.at, self.runs = b.variable(index(start), "ahead"), b.variable(index(runs), "runs")
        self.stop = b.variable(self.at + self.length, "run_end")

    def turn(self) -> None:
        b, count = self.b, _TURN_BYTES // self.buffer.dtype.itemsize
        with b.when(self.runs > 0):
            b.prefetch(self.buffer, self.at, count, level=2)
            b.assign(self.at, self.at + count)
            with b.when(self.at >= self.stop):
                b.assign(self.stop, self.stop + self.pitch)
                b.assign(self.at, self.stop - self.length)
                b.assign(self.runs, self.runs - 1)
