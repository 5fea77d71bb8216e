"""Schedules for routines, such as LU and sort: a thread or a block for each batch element.

sizes := batch, each array's length, the threads of a block, the routine's own sizes
"""

from dataclasses import dataclass
from math import isqrt

from flowjit.ir import loops, scalar
from flowjit.ir.dtypes import I32, I64
from flowjit.ir.kernel import RoutineKernel
from flowjit.ir.loop_builder import BLOCK, BLOCKS, THREAD, LoopBuilder
from flowjit.ir.loops import Block, Buffer, Function, Routine
from flowjit.ir.scalar import Expr, eq, minimum
from flowjit.lowering.axes import cdiv
from flowjit.lowering.cuda import grid
from flowjit.lowering.cuda.grid import THREADS, WARP
from flowjit.lowering.cuda.thread_group import ThreadGroup, group_size
from flowjit.lowering.schedule import Launch, LaunchParams, ScheduleContext, scratch_bytes
from flowjit.lowering.target import Target

# The shared memory that a block gets without opting in to more.
_SHARED_BYTES = 48 * 1024


class _RoutineBuilder(LoopBuilder):
    def __init__(self, routine: Routine) -> None:
        super().__init__()
        self.routine = routine
        self.reserve_names(routine)
        self.batch = self.size("batch")
        self.lengths = [self.size("length") for _ in routine.arrays]
        self.threads = self.size("threads")

    def barrier(self) -> None:
        if self._blocks[-1][-1:] != [loops.Barrier()]:
            self.emit(loops.Barrier())

    def function(self, *extra: Buffer) -> Function:
        sizes = (*self._sizes, *self.routine.sizes)
        buffers = tuple(array.buffer for array in self.routine.arrays)
        # A routine from a file has bounds checks, which NVVM could drop if no index overflowed.
        return Function(buffers + extra, (), self.finish(), sizes, THREADS, 2, wraps=True)

    def distribute(self, block: Block) -> Block:
        """All threads run the scalar statements together, and share out the "vector" loops."""
        with self._nested() as distributed:
            for s in block:
                if isinstance(s, loops.For) and s.kind == "vector":
                    self._distribute_loop(s)
                elif isinstance(s, loops.Store):
                    self.barrier()
                    self.emit(loops.If(eq(THREAD, 0), (s,)))
                    self.barrier()
                else:
                    self.emit(loops.map_blocks(s, self.distribute))
        return tuple(distributed)

    def _distribute_loop(self, loop: loops.For) -> None:
        combines = [s for s in loop.body if isinstance(s, loops.Combine)]
        partials = {
            s: tuple(self.variable(x, "partial") for x in s.combiner.identity) for s in combines
        }
        self.barrier()
        with self._nested() as body:
            for s in loop.body:
                if isinstance(s, loops.Combine):
                    self.assign_all(partials[s], s.combiner.combine(partials[s], s.values))
                else:
                    self.emit(s)
        start = loop.start + THREAD
        self.emit(loops.For(loop.variable, start, loop.stop, self.threads, "thread", tuple(body)))
        self.barrier()
        for s, partial in partials.items():
            ThreadGroup(self, self.threads - 1, [s.combiner]).combine(s.combiner, partial)
            self.assign_all(s.variables, s.combiner.combine(s.variables, partial))


@dataclass(frozen=True)
class ThreadPerMatrix:
    """Runs a uniform routine in each of `threads` threads, on copies in shared memory.

    The block loads and stores the copies together, so that global accesses coalesce. The copies
    are interleaved, with padding that avoids bank conflicts both there and in the routine.
    """

    lengths: tuple[int, ...]
    threads: int

    def lower(self, routine: Routine, target: Target) -> Function:
        b, threads, pitch = _RoutineBuilder(routine), self.threads, self.threads + 1
        arrays = list(zip(routine.arrays, self.lengths, strict=True))
        owned = [(x.buffer, n) for x, n in arrays]
        owned += [(s.buffer, s.length.attr) for s in routine.allocations]
        copies = {x: b.allocate(f"{x.name}_copies", x.dtype, n * pitch, "shared") for x, n in owned}
        own = loops.relocated(routine.computation, lambda x, at: (copies[x], at * pitch + THREAD))
        with b.loop("first", BLOCK * threads, b.batch, BLOCKS * threads, "block") as first:
            present = b.let(minimum(b.batch - first, threads), "present")

            def move(buffer: Buffer, length: int, inward: bool) -> None:
                with b.loop("e", THREAD, present * length, max(threads, WARP), "thread") as e:
                    narrow = scalar.apply("quot", scalar.cast(e, I32), length)
                    owner = b.let(scalar.cast(narrow, I64), "owner")
                    copy = copies[buffer], (e - owner * length) * pitch + owner
                    places = copy, (buffer, first * length + e)
                    b.store(*places[not inward], b.load(*places[inward]))

            for array, length in arrays:
                if array.read:
                    move(array.buffer, length, inward=True)
            b.barrier()
            with b.when(THREAD < present):
                b.emit(*own)
            b.barrier()
            for array, length in arrays:
                if array.written:
                    move(array.buffer, length, inward=False)
            b.barrier()
        return b.function()


@dataclass(frozen=True)
class BlockPerMatrix:
    """Gives each batch element a block. Scratch is in shared memory, unless it is too large."""

    shared_scratch: bool

    def lower(self, routine: Routine, target: Target) -> Function:
        b = _RoutineBuilder(routine)
        lengths = {x.buffer: n for x, n in zip(routine.arrays, b.lengths, strict=True)}
        starts: dict[Buffer, Expr] = {}
        for s in routine.allocations:
            if self.shared_scratch:
                b.emit(s)
            else:
                starts[s.buffer] = b.let(BLOCK * s.length, "start")
        with b.loop("element", BLOCK, b.batch, BLOCKS, "block") as element:
            starts |= {buffer: b.let(element * n, "start") for buffer, n in lengths.items()}
            b.emit(*b.distribute(loops.shifted(routine.computation, starts)))
            b.barrier()
        return b.function(*(s.buffer for s in routine.allocations if not self.shared_scratch))


def variants(kernel: RoutineKernel) -> list[ThreadPerMatrix | BlockPerMatrix]:
    routine = kernel.routine
    if not routine.uniform:
        return [BlockPerMatrix(shared_scratch=True), BlockPerMatrix(shared_scratch=False)]
    arrays = zip((x.buffer.dtype for x in routine.arrays), kernel.lengths, strict=True)
    each = sum(dtype.itemsize * n for dtype, n in [*arrays, *kernel.scratch])
    # The largest float64 systems leave room for half a warp. The other half only helps to copy.
    threads = next(n for n in (128, 64, WARP, WARP // 2) if (n + 1) * each <= _SHARED_BYTES - 256)
    return [ThreadPerMatrix(kernel.lengths, threads)]


def _parallelism(kernel: RoutineKernel) -> int:
    """The longest "vector" loop whose end is known, or else the rows of a square array."""
    sizes = dict(zip(kernel.routine.sizes, kernel.sizes, strict=True))
    own = loops.statements(kernel.routine.body)
    stops = [s.stop for s in own if isinstance(s, loops.For) and s.kind == "vector"]
    known = [x.attr if x.op == "const" else sizes.get(x, 0) for x in stops]
    return int(max([isqrt(max(kernel.lengths)), *known]))


def schedule(kernel: RoutineKernel, context: ScheduleContext) -> Launch:
    def launch_params(threads: int, blocks: int) -> LaunchParams:
        sizes = (kernel.batch, *kernel.lengths, threads, *kernel.sizes)
        return grid.launch_params(sizes, blocks, context.target, threads)

    chosen = variants(kernel)[0]
    if isinstance(chosen, ThreadPerMatrix):
        params = launch_params(max(chosen.threads, WARP), cdiv(kernel.batch, chosen.threads))
        return context.launch(kernel, chosen, params)
    threads = max(group_size(_parallelism(kernel)), WARP)
    params, scratch = launch_params(threads, kernel.batch), kernel.scratch
    # The rest of the shared memory is for thread groups.
    if scratch_bytes(scratch) <= _SHARED_BYTES - 8192:
        return context.launch(kernel, chosen, params._replace(scratch_bytes=scratch_bytes(scratch)))
    params = params._replace(tasks=min(params.tasks, context.target.resident_threads // threads))
    extra = tuple(context.temporary(dtype, length * params.tasks) for dtype, length in scratch)
    launch = context.launch(kernel, BlockPerMatrix(shared_scratch=False), params)
    return launch._replace(extra_buffers=extra)
