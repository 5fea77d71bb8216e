"""Schedules for routines, such as LU and sort: one matrix at a time, or one in each lane.

sizes := batch, batch elements in a task, each array's length, the routine's own sizes
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass

from flowjit.ir import loops, scalar
from flowjit.ir.kernel import RoutineKernel
from flowjit.ir.loop_builder import BEGIN, END, SIZES, LoopBuilder
from flowjit.ir.loops import Buffer, Function, Routine
from flowjit.ir.scalar import Expr, index
from flowjit.ir.sizes import call, maximum
from flowjit.lowering.axes import cdiv, round_up
from flowjit.lowering.cpu import tiling, vectorize
from flowjit.lowering.schedule import LaunchParams, Schedule, scratch_bytes
from flowjit.lowering.target import Target


def _lanes(routine: Routine, target: Target) -> int:
    return target.lanes(routine.arrays[0].buffer.dtype)


class _RoutineBuilder(LoopBuilder):
    def __init__(self, routine: Routine) -> None:
        super().__init__()
        self.routine = routine
        self.reserve_names(routine)
        self.batch = self.load(SIZES, 0, name="batch")
        self.group = self.load(SIZES, 1, name="group")
        for k, size in enumerate(routine.sizes, 2 + len(routine.arrays)):
            self.emit(loops.Load(size, SIZES, index(k), index(1)))

    def elements(self, step: int) -> AbstractContextManager[Expr]:
        stop = scalar.minimum(END * self.group, self.batch)
        return self.loop("element", BEGIN * self.group, stop, step, "parallel")

    def function(self) -> Function:
        buffers = tuple(array.buffer for array in self.routine.arrays)
        # LLVM could drop a bounds check if it assumed that the index had not overflowed.
        return Function(buffers, (), self.finish(), wraps=self.routine.can_fail)


@dataclass(frozen=True)
class PerMatrix:
    """Takes batch elements in turn, and vectorises the routine's own "vector" loops."""

    def lower(self, routine: Routine, target: Target) -> Function:
        b = _RoutineBuilder(routine)
        lengths = [b.load(SIZES, 2 + k, name="length") for k in range(len(routine.arrays))]
        b.emit(*routine.allocations)
        with b.elements(1) as element:
            arrays = zip(routine.arrays, lengths, strict=True)
            starts = {array.buffer: b.let(element * length, "start") for array, length in arrays}
            body = loops.shifted(routine.computation, starts)
            b.emit(*vectorize.along_loops(body, _lanes(routine, target)))
        return b.function()


@dataclass(frozen=True)
class BatchVectorized:
    """Runs a uniform routine on one batch element in each lane. `lengths` are the arrays'."""

    lengths: tuple[int, ...]

    def lower(self, routine: Routine, target: Target) -> Function:
        b, lanes = _RoutineBuilder(routine), _lanes(routine, target)
        arrays = list(zip(routine.arrays, self.lengths, strict=True))
        packed = {
            x: b.allocate(f"{x.name}_lanes", x.dtype, round_up(n, lanes) * lanes, "stack")
            for (x, *_), n in arrays
        }
        b.emit(*(loops.Allocate(s.buffer, s.length * lanes) for s in routine.allocations))
        with b.elements(lanes) as element:
            present = b.let(b.batch - element, "present")

            def move(buffer: Buffer, length: int, inward: bool) -> None:
                if length == 1 and inward:
                    b.store(packed[buffer], 0, b.load(buffer, element, lanes, count=present))
                elif length == 1:
                    b.store(buffer, element, b.load(packed[buffer], 0, lanes), count=present)
                else:
                    with b.loop("j", 0, length, lanes) as j:
                        own = packed[buffer], j * lanes, lanes
                        tiles = own, (buffer, element * length + j, length)
                        b.transpose(tiles[not inward], tiles[inward], lanes, present, length - j)

            for array, length in arrays:
                if array.read:
                    move(array.buffer, length, inward=True)
            b.emit(*vectorize.across_batch(routine.computation, lanes, packed))
            for array, length in arrays:
                if array.written:
                    move(array.buffer, length, inward=False)
        return b.function()


def variants(kernel: RoutineKernel) -> list[Schedule]:
    return [BatchVectorized(kernel.lengths) if kernel.routine.uniform else PerMatrix()]


def schedule(kernel: RoutineKernel, target: Target) -> tuple[Schedule, LaunchParams]:
    routine = kernel.routine
    # Routines do more than stream over their arrays. This estimate suits the factorisations.
    work = call(int, maximum(*kernel.lengths) ** 1.5) + 16
    if any(array.shared for array in routine.arrays):
        # The lengths then say nothing of the work, so each batch element becomes a task.
        work = max(work, tiling.TASK_WORK)
    lanes = _lanes(routine, target) if routine.uniform else 1
    group = max(tiling.TASK_WORK // (4 * work * lanes), 1) * lanes
    scratch = 0 if routine.uniform else scratch_bytes(kernel.scratch)
    sizes = (kernel.batch, group, *kernel.lengths, *kernel.sizes)
    params = LaunchParams(sizes, cdiv(kernel.batch, group), 4 * work * kernel.batch, scratch)
    return variants(kernel)[0], params
