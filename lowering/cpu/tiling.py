"""The loop nest that every CPU kernel starts with, and its run-time arguments.

A schedule has loops for a few axes, its tile. Each task is one block of those at one index of all
other axes, found from the task's number through a table. So rank, too, is a run-time argument.

    sizes := extra*, rank, (start, step) for each operand, (extent, block, strides) for each tile
             axis, then `rank` rows of (count, a step for each operand and each tile axis)
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from math import prod
from typing import NamedTuple

from flowjit.ir import scalar
from flowjit.ir.cost import cost, is_serial
from flowjit.ir.kernel import Axis, Body, Kernel
from flowjit.ir.loop_builder import BEGIN, END, SIZES, round_down
from flowjit.ir.scalar import Expr, index
from flowjit.lowering.body_builder import (
    BodyBuilder,
    Offsets,
    Point,
    Steps,
    advance,
    widest_itemsize,
)
from flowjit.lowering.target import Target

# The work of one task: about 2 µs, against 0.1 µs to claim it and find its place.
TASK_WORK = 16384
# The hardware's prefetchers stop at each page, and on Intel's servers fall short of the bandwidth.
_AHEAD_BYTES = 1024
_LONG_ROW = 1024
# For each thread: half of a Zen's L3. Past it, bypassing the cache saves a third of the time.
_CACHED_BYTES = 2**24
_UNROLLED = 4


class Tiling(NamedTuple):
    """A schedule's choice of axes. Each is one of the kernel's, or `unit_axis`."""

    axes: tuple[Axis, ...]
    blocks: tuple[int, ...]
    # Whether tasks follow the last operand's memory, and not the tile's own axes first.
    in_memory_order: bool = False


def unit_axis(kernel: Kernel) -> Axis:
    return Axis(1, False, (0,) * len(kernel.accesses))


def launch_sizes(kernel: Kernel, tile: Tiling, *extra: int) -> tuple[tuple[int, ...], int]:
    """The sizes and the number of tasks."""
    outer = list(kernel.axes)
    for axis in tile.axes:
        if axis.extent != 1:
            outer.remove(axis)
    rows = []
    for k, (axis, block) in reversed(list(enumerate(zip(tile.axes, tile.blocks, strict=True)))):
        if block < axis.extent:
            starts = [block * (k == other) for other in range(len(tile.axes))]
            rows.append([-(-axis.extent // block), *(s * block for s in axis.strides), *starts])
    rows += [[axis.extent, *axis.strides, *[0] * len(tile.axes)] for axis in reversed(outer)]
    if tile.in_memory_order:
        rows.sort(key=lambda row: abs(row[len(kernel.accesses)]))
    sizes = [*extra, len(rows)]
    for access in kernel.accesses:
        sizes += [access.offset, access.index_stride]
    for axis, block in zip(tile.axes, tile.blocks, strict=True):
        sizes += [axis.extent, block, *axis.strides]
    return (*sizes, *(size for row in rows for size in row)), prod(row[0] for row in rows)


def even_block(extent: int, limit: int, multiple: int = 1) -> int:
    """A block size of about `limit` at most that cuts `extent` into nearly equal parts."""
    parts = -(-extent // max(limit, 1))
    return max(extent, 1) if parts <= 1 else -(-extent // (parts * multiple)) * multiple


def element_work(body: Body) -> int:
    return max(1, cost(body.nodes) * widest_itemsize(body.nodes) // 24)


def total_work(kernel: Kernel) -> int:
    return prod(axis.extent for axis in kernel.axes) * element_work(kernel.body)


def fits(steps: Steps, axis: Axis) -> bool:
    pairs = zip(steps, axis.strides, strict=True)
    return axis.extent == 1 or all(step in (None, stride) for step, stride in pairs)


def _is_zen(target: Target) -> bool:
    return target.processor.startswith("znver")


def wants_nontemporal(kernel: Kernel, threads: int) -> int:
    """1 if the results would have left the cache before their next use, and are not read here."""
    stored = {store.operand for store in kernel.body.stores}
    buffers = [x.buffer for k, x in enumerate(kernel.accesses) if k not in stored]
    if kernel.body.ordered or any(kernel.accesses[k].buffer in buffers for k in stored):
        return 0
    each = sum(store.value.dtype.itemsize for store in kernel.body.stores if not store.per_row)
    return int(each * prod(axis.extent for axis in kernel.axes) >= threads * _CACHED_BYTES)


def vector_widths(body: Body, target: Target) -> tuple[int, int]:
    """The lanes of a main loop and of its tail. Vectors of several registers do the unrolling."""
    if any(map(is_serial, [*body.nodes, *body.merge_nodes])):
        return 1, 1
    native = target.vector_bytes // widest_itemsize(body.nodes)
    work = cost(body.nodes)
    pairs = any(len(reduction.combiner.identity) > 1 for reduction in body.reductions)
    # Two vectors hide each other's latency, unless their values are too many for the registers.
    registers = 1 if work > 4 * target.vector_registers else 2 if work > 16 or pairs else 4
    return min(native * registers, 64), native


class Task(NamedTuple):
    number: Expr
    offsets: Offsets
    counts: Offsets  # The extent of this block along each tile axis.
    firsts: Offsets  # And where it starts.


class TiledBuilder(BodyBuilder):
    def __init__(
        self, body: Body, target: Target, axes: Sequence[str], extra: Sequence[str] = ()
    ) -> None:
        super().__init__(body, target)
        self._axes = axes
        self._slots = count()
        operands = range(len(body.operands))
        self.extra = [self._size(name) for name in extra]
        self._rank = self._size("rank")
        self._starts = []
        for k in operands:
            self._starts.append(next(self._slots))
            self.index_steps[k] = self._size(f"position_step{k}")
        self.extents: list[Expr] = []
        self.blocks: list[Expr] = []
        self.strides: list[Offsets] = []
        for name in axes:
            self.extents.append(self._size(f"{name}_extent"))
            self.blocks.append(self._size(f"{name}_block"))
            self.strides.append(tuple(self._size(f"{name}_stride{k}") for k in operands))

    def _size(self, name: str) -> Expr:
        return self.load(SIZES, next(self._slots), name=name)

    def fix_strides(self, axis: int, steps: Steps) -> None:
        pairs = zip(steps, self.strides[axis], strict=True)
        self.strides[axis] = tuple(free if step is None else index(step) for step, free in pairs)

    @contextmanager
    def tasks(self) -> Iterator[Task]:
        table = next(self._slots)
        with self.loop("task", BEGIN, END, kind="parallel") as task:
            offsets = [self.load(SIZES, at, name=f"start{k}") for k, at in enumerate(self._starts)]
            firsts = [self.variable(index(0), f"first_{name}") for name in self._axes]
            width = 1 + len(offsets) + len(firsts)
            rest = self.variable(task, "rest")
            with self.loop("entry", table, table + self._rank * width, width) as entry:
                extent = self.load(SIZES, entry, name="extent")
                digit = self.let(scalar.apply("rem", rest, extent), "digit")
                self.assign(rest, scalar.apply("quot", rest, extent))
                for k, variable in enumerate(offsets + firsts, 1):
                    self.assign(variable, variable + digit * self.load(SIZES, entry + k))
            counts = tuple(
                self.let(scalar.minimum(self.blocks[k], self.extents[k] - firsts[k]), f"{name}s")
                for k, name in enumerate(self._axes)
            )
            yield Task(task, tuple(offsets), counts, tuple(firsts))

    def prefetch_distance(self, row_length: Expr) -> Expr | None:
        """Zero for short rows, past whose end there may lie nothing that is wanted."""
        if _is_zen(self.target):
            return None
        return self.let(scalar.select(row_length >= _LONG_ROW, index(_AHEAD_BYTES), 0), "ahead")

    def nontemporal(self, wanted: Expr) -> Expr | None:
        """`wanted` is from `wants_nontemporal`. One core of an Intel server gains nothing."""
        return self.let(wanted > 0, "nontemporal") if _is_zen(self.target) else None

    def vectors(
        self,
        offsets: Offsets,
        strides: Offsets,
        extent: Expr,
        widths: tuple[int, int],
        ahead: Expr | None = None,
    ) -> Iterator[tuple[Expr, Point]]:
        """Cover `extent` by a loop of whole vectors and one of masked ones, yielding in each."""
        wide, narrow = widths
        whole = self.let(round_down(extent, wide), "whole") if wide > 1 else extent
        with self.loop("i", 0, whole, wide) as i:
            yield i, Point(advance(offsets, strides, i), strides, wide, ahead=ahead)
        if wide > 1:
            with self.loop("i", whole, extent, narrow) as i:
                left = self.let(extent - i, "left")
                yield i, Point(advance(offsets, strides, i), strides, narrow, left)

    def unrolled(self, offsets: Offsets, strides: Offsets, extent: Expr) -> Iterator[Point]:
        """Cover `extent` an element at a time, for bodies so short that the loop itself counts."""
        whole = self.let(round_down(extent, _UNROLLED), "whole")
        for start, stop, step in ((index(0), whole, _UNROLLED), (whole, extent, 1)):
            with self.loop("i", start, stop, step) as i:
                for k in range(step):
                    yield Point(advance(offsets, strides, i + k), strides)
