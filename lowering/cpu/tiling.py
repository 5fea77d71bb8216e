"""Tiling: the loop over tasks that every CPU kernel starts with, and its run-time arguments.

A schedule has loops for a few axes, the tiled axes. A task is one block of those, at one index of
all other axes. A table turns the task's number into offsets, so rank is a run-time argument too.

    sizes := rank, (start, index stride) for each operand, (extent, block, strides) for each tiled
             axis, the schedule's own, then `rank` rows of (count, a step for each operand and for
             each tiled axis)
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from math import prod
from typing import ClassVar, NamedTuple, TypeVar

from flowjit.ir import scalar, sizes
from flowjit.ir.cost import cost, is_serial
from flowjit.ir.dtypes import DType
from flowjit.ir.kernel import Axis, Body, Kernel
from flowjit.ir.loop_builder import BEGIN, END, SIZES, Size, round_down
from flowjit.ir.loops import Buffer, Function
from flowjit.ir.scalar import Expr, index, minimum
from flowjit.lowering.axes import StaticStrides, cdiv, total_extent
from flowjit.lowering.body_builder import BodyBuilder, Offsets, Point, advance, with_static
from flowjit.lowering.schedule import LaunchParams, ScheduleContext, scratch_bytes
from flowjit.lowering.target import Target

# The work of one task: about 2 µs, against 0.1 µs to claim it and find its offsets.
TASK_WORK = 16384
_LONG_ROW = 1024
# From this cost on, the tail loop covers the whole row. Its tests are nothing beside the body, and
# a second copy of the body would double the time to compile it.
_LONG_BODY = 1000
_UNROLL = 4

S = TypeVar("S", bound="TiledSchedule")


class Tiling(NamedTuple):
    """The tiled axes and a task's block along each. Each is one of the kernel's, or `unit_axis`."""

    axes: tuple[Axis, ...]
    blocks: tuple[int, ...]
    # Whether tasks are numbered in the last operand's memory order, rather than tiled axes first.
    in_memory_order: bool = False
    # This many leading axes are cut even into a single block, so that no guard has to tell.
    always_cut: int = 0


def launch_params(
    kernel: Kernel,
    tile: Tiling,
    extra: Iterable[int] = (),
    work: int | None = None,
    scratch: Iterable[tuple[DType, int]] = (),
) -> LaunchParams:
    """`extra` are the schedule's own sizes. By default, `work` is the kernel's `total_work`."""
    outer = list(kernel.axes)
    for axis in tile.axes:
        if axis.extent != 1:
            outer.remove(axis)
    rows = []
    for k, (axis, block) in reversed(list(enumerate(zip(tile.axes, tile.blocks, strict=True)))):
        if axis.extent != 1 and (k < tile.always_cut or block < axis.extent):
            starts = [block * (k == other) for other in range(len(tile.axes))]
            rows.append([cdiv(axis.extent, block), *(s * block for s in axis.strides), *starts])
    rows += [[axis.extent, *axis.strides, *[0] * len(tile.axes)] for axis in reversed(outer)]
    if tile.in_memory_order:
        rows.sort(key=lambda row: abs(row[len(kernel.accesses)]))
    words = [len(rows)]
    for access in kernel.accesses:
        words += [access.offset, access.index_stride]
    for axis, block in zip(tile.axes, tile.blocks, strict=True):
        words += [axis.extent, block, *axis.strides]
    words += [*extra, *(size for row in rows for size in row)]
    work = total_work(kernel) if work is None else work
    return LaunchParams(tuple(words), prod(row[0] for row in rows), work, scratch_bytes(scratch))


def even_block(extent: int, limit: int, multiple: int = 1) -> int:
    """A block size of about `limit` at most that cuts `extent` into nearly equal parts."""
    extent = sizes.maximum(extent, 1)
    parts = cdiv(extent, sizes.maximum(limit, 1))
    return sizes.minimum(extent, cdiv(extent, parts * multiple) * multiple)


def widest_itemsize(nodes: Iterable[Expr]) -> int:
    dtypes = [expr.dtype for expr in nodes if expr.op not in ("const", "state")]
    return max([dtype.itemsize for dtype in dtypes], default=1)


def _element_work(body: Body) -> int:
    return max(1, cost(body.nodes) * widest_itemsize(body.nodes) // 24)


def total_work(kernel: Kernel) -> int:
    """An empty reduction still writes its results."""
    return kernel.points * _element_work(kernel.body) or total_extent(kernel.parallel)


def task_elements(body: Body) -> int:
    return TASK_WORK // _element_work(body)


def wants_nontemporal(kernel: Kernel, context: ScheduleContext) -> int:
    """1 if the results would leave the cache before their next use, and are not read here."""
    stored, limit = kernel.body.stored_operands, context.target.nontemporal_bytes
    read = [x.buffer for k, x in enumerate(kernel.accesses) if k not in stored]
    in_place = any(kernel.accesses[k].buffer in read for k in stored)
    if limit is None or kernel.body.ordered or in_place:
        return 0
    each = sum(store.value.dtype.itemsize for store in kernel.body.stores if not store.per_row)
    return int(each * kernel.points >= context.threads * limit)


def vector_widths(body: Body, target: Target) -> tuple[int, int]:
    """The lanes of a main loop and of its tail. A multi-register vector unrolls the loop."""
    if any(map(is_serial, [*body.nodes, *body.merge_nodes])):
        return 1, 1
    lanes = target.vector_bytes // widest_itemsize(body.nodes)
    work = cost(body.nodes)
    pairs = any(len(reduction.combiner.identity) > 1 for reduction in body.reductions)
    # Two vectors hide each other's latency, unless their values are too many for the registers.
    registers = 1 if work > 4 * target.vector_registers else 2 if work > 16 or pairs else 4
    return min(lanes * registers, 64), lanes


class Task(NamedTuple):
    number: Expr
    offsets: Offsets
    counts: Offsets  # The block's extent along each tiled axis.
    firsts: Offsets  # The block's first index along each.


class TiledBuilder(BodyBuilder):
    """`axes` names the tiled axes. `static` gives the strides along the one called "column"."""

    def __init__(
        self, body: Body, target: Target, axes: Sequence[str], static: StaticStrides = ()
    ) -> None:
        super().__init__(body, target)
        self._axes = axes
        self._slots = count()
        self._rank = self.size("rank")
        self._starts = []
        for k in range(len(body.operands)):
            self._starts.append(next(self._slots))
            self.index_strides[k] = self.size(f"index_stride{k}")
        self.extents: list[Expr] = []
        self.blocks: list[Expr] = []
        self.strides: list[Offsets] = []
        for name in axes:
            self.extents.append(self.size(f"{name}_extent"))
            self.blocks.append(self.size(f"{name}_block"))
            self.strides.append(self.per_operand(f"{name}_stride"))
        if static:
            self.fix_strides(axes.index("column"), static)

    def size(self, name: str) -> Expr:
        """A CPU function loads its sizes from a buffer, instead of taking them as parameters."""
        return self.load(SIZES, next(self._slots), name=name)

    def fix_strides(self, axis: int, static: StaticStrides) -> None:
        self.strides[axis] = with_static(self.strides[axis], static)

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
                self.let(minimum(self.blocks[k], self.extents[k] - firsts[k]), f"{name}_count")
                for k, name in enumerate(self._axes)
            )
            yield Task(task, tuple(offsets), counts, tuple(firsts))

    def prefetch_distance(self, row_length: Expr) -> Expr | None:
        """It is 0 for short rows, since the memory after them may not be needed."""
        if not self.target.prefetch_bytes:
            return None
        distance = scalar.select(row_length >= _LONG_ROW, index(self.target.prefetch_bytes), 0)
        return self.let(distance, "ahead")

    def nontemporal(self) -> Expr | None:
        """Declares the run-time size that `wants_nontemporal` gives, and returns it as a flag."""
        wanted, used = self.size("uncached") > 0, self.target.nontemporal_bytes is not None
        return self.let(wanted, "nontemporal") if used else None

    def vectors(
        self, offsets: Offsets, extent: Expr, widths: tuple[int, int], prefetch: Expr | None = None
    ) -> Iterator[tuple[Expr, Point]]:
        """Covers columns with a loop of whole vectors and a masked tail loop. Yields in each."""
        strides = self.strides[self._axes.index("column")]
        wide, narrow = widths
        if wide > 1 and not self.body.reductions and cost(self.body.nodes) > _LONG_BODY:
            whole = index(0)
        else:
            whole = self.let(round_down(extent, wide), "whole") if wide > 1 else extent
            with self.loop("i", 0, whole, wide) as i:
                yield i, Point(advance(offsets, strides, i), strides, wide, prefetch=prefetch)
        if wide > 1:
            with self.loop("i", whole, extent, narrow) as i:
                left = self.let(extent - i, "left")
                yield i, Point(advance(offsets, strides, i), strides, narrow, left)

    def unrolled(self, offsets: Offsets, strides: Offsets, extent: Expr) -> Iterator[Point]:
        """Emits an unrolled scalar loop, for bodies so short that the loop's overhead matters."""
        whole = self.let(round_down(extent, _UNROLL), "whole")
        for start, stop, step in ((index(0), whole, _UNROLL), (whole, extent, 1)):
            with self.loop("i", start, stop, step) as i:
                for k in range(step):
                    yield Point(advance(offsets, strides, i + k), strides)

    def store_tile(self, buffer: Buffer, rows: list[Expr], pitch: int, at: Size = 0) -> None:
        for r, row in enumerate(rows):
            self.store(buffer, at + r * pitch, row)


@dataclass(frozen=True)
class TiledSchedule:
    """A schedule with loops for `axes`, whose code is specialised for strides along "column"."""

    axes: ClassVar[tuple[str, ...]] = ("row", "column")
    strides: StaticStrides

    def lower(self, body: Body, target: Target) -> Function:
        b = TiledBuilder(body, target, self.axes, self.strides)
        self.build(b, body)
        return b.function()

    def build(self, b: TiledBuilder, body: Body) -> None:
        raise NotImplementedError

    def fits(self, columns: Axis) -> bool:
        pairs = zip(self.strides, columns.strides, strict=True)
        return columns.extent == 1 or all(known in (None, stride) for known, stride in pairs)


def choose(options: Sequence[S], kernel: Kernel, columns: Axis, context: ScheduleContext) -> S:
    """A variant for the exact strides if the kernel may have one, or else the first that fits."""
    if strides := context.static_strides(kernel, columns):
        return replace(options[0], strides=strides)
    return next(option for option in options if option.fits(columns))
