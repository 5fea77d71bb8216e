"""What all GPU kernels share: sizes passed by value, flattened axes, and the grid of blocks.

Sizes are kernel parameters, which are in constant memory, where reading them is free.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

from flowjit.ir import loops, scalar
from flowjit.ir.dtypes import BOOL, HALVES, I16, I32, DType
from flowjit.ir.kernel import Axis, Body, Kernel, Store, read
from flowjit.ir.loop_builder import BLOCK, BLOCKS, Size
from flowjit.ir.scalar import Expr, Operand
from flowjit.lowering.axes import StaticStrides, cdiv
from flowjit.lowering.body_builder import BodyBuilder, Known, Offsets, Point, advance, with_static
from flowjit.lowering.schedule import LaunchParams, ScheduleContext
from flowjit.lowering.target import Target

WARP = 32
THREADS = 256
# The axes that one flat index can cover. A kernel with more parallel ones is launched in parts.
LEVELS = 5


def vector_lanes(body: Body, only: Iterable[int] | None = None) -> int:
    """The lanes that make the widest operand's vectors 16 bytes. Indices are read one by one."""
    operands = set(range(len(body.operands)) if only is None else only) - body.index_operands
    dtypes = filter(None, (body.operands[k] for k in operands))
    return 16 // max([2, *(dtype.itemsize for dtype in dtypes)])


def zeros(dtype: DType, lanes: int) -> Expr:
    """The 16-bit floats have no constants at this level, so theirs are made from bits."""
    zero = (
        scalar.bitcast(scalar.const(I16, 0), dtype) if dtype in HALVES else scalar.const(dtype, 0)
    )
    return scalar.splat(zero, lanes)


def old_value(store: Store) -> Expr:
    return read(store.operand, store.value.dtype, store.index)


def divisor(extent: int) -> tuple[int, int, int]:
    """`extent`, then the factor and the shift that divide any number below 2^63 by it."""
    shift = (max(extent, 1) - 1).bit_length()
    factor = cdiv(1 << 63 + shift, max(extent, 1))
    return extent, factor - (1 << 64), shift


class GridBuilder(BodyBuilder):
    def __init__(self, body: Body, target: Target) -> None:
        super().__init__(body, target)
        self.status = self.buffer("status", I32) if body.check is not None else None
        self.starts = self.per_operand("start")
        self.index_strides = {k: self.size(f"index_stride{k}") for k in body.indirect}

    def function(self, min_blocks: int = 2) -> loops.Function:
        """With two blocks on a multiprocessor, one can compute while the other waits."""
        buffers = (*self.buffers.values(), *filter(None, [self.status]))
        own, sizes = super().function(), tuple(self._sizes)
        return replace(own, buffers=buffers, sizes=sizes, threads=THREADS, min_blocks=min_blocks)

    def final_values(self, point: Point, known: Known) -> Known:
        """Turns a store under a vector of masks into a blend, so the old value loads with them."""
        values = dict(super().final_values(point, known))
        for store in self.body.stores if point.count is None else ():
            if store.mask in values and values[store.mask].lanes > 1:
                (kept,) = self.evaluate([old_value(store)], point, known)
                blended = scalar.select(values[store.mask], values[store.value], kept)
                values[store.value] = self.let(blended)
        return values

    def store(self, buffer: loops.Buffer, at: Size, value: Operand, **lanes: Any) -> None:
        if isinstance(value, Expr) and value.lanes > 1 and lanes.get("count") is None:
            lanes.pop("mask", None)  # `final_values` has already applied it.
        super().store(buffer, at, value, **lanes)

    def fail(self) -> None:
        assert self.status is not None
        self.store(self.status, 0, 1)

    def merge_into(
        self, buffer: loops.Buffer, at: Expr, value: Expr, op: str, stride: Expr, count: Expr | None
    ) -> None:
        if value.dtype is BOOL:
            # Every thread that changes the element stores the same value.
            self.store(buffer, at, value, mask=value if op in ("add", "max") else ~value)
        else:
            self.emit(loops.Atomic(buffer, at, value, op))

    def address(self, operand: int, offsets: Offsets, index: Expr | None = None) -> Expr:
        """Where an operand is, given the body's expression for its index if it has one."""
        if index is None:
            return offsets[operand]
        (value,) = self.evaluate([index], Point(offsets), {})
        return self.let(offsets[operand] + value * self.index_strides[operand], "at")

    def grid_stride(self, name: str, total: Expr, step: Size = 1) -> AbstractContextManager[Expr]:
        return self.loop(name, BLOCK * step, total, BLOCKS * step, "block")

    def divide(self, number: Expr, by: Offsets) -> tuple[Expr, Expr]:
        """The quotient and the remainder, by multiplication, since a GPU cannot divide integers."""
        extent, factor, shift = by
        quotient = self.let(scalar.apply("mul_high", number + number, factor) >> shift, "quotient")
        return quotient, self.let(number - quotient * extent, "digit")

    def divisor(self, name: str) -> Offsets:
        return tuple(self.size(f"{name}_{part}") for part in ("extent", "factor", "shift"))


def common_sizes(kernel: Kernel) -> list[int]:
    strides = [kernel.accesses[k].index_stride for k in kernel.body.indirect]
    return [*(access.offset for access in kernel.accesses), *strides]


class FlatAxes:
    """Up to `levels` axes, flattened into one index. Each step of it is `lanes` elements."""

    def __init__(
        self, b: GridBuilder, name: str, levels: int, lanes: int = 1, static: StaticStrides = ()
    ) -> None:
        self.b, self.lanes = b, lanes
        self.total, self.rank = b.size(f"{name}s"), b.size(f"{name}_rank")
        self.strides = [b.per_operand(f"{name}{level}_stride") for level in range(levels)]
        self.divisors = [b.divisor(f"{name}{level}") for level in range(levels - 1)]
        if static:
            self.strides[0] = with_static(self.strides[0], static)

    def locate(self, flat: Expr, start: Offsets) -> Offsets:
        """The offsets at a flat index. A uniform branch skips the levels past the rank."""
        b = self.b
        if not self.divisors:
            return b.move(start, self.strides[0], flat * self.lanes)
        offsets = tuple(b.variable(x, f"at{k}") for k, x in enumerate(start))

        def add(level: int, digit: Expr) -> None:
            moved = advance(offsets, self.strides[level], digit * (1 if level else self.lanes))
            for variable, value in zip(offsets, moved, strict=True):
                if value is not variable:
                    b.assign(variable, value)

        def descend(level: int, rest: Expr) -> None:
            if level == len(self.divisors):
                return add(level, rest)
            with b.when(self.rank > level + 1):
                quotient, digit = b.divide(rest, self.divisors[level])
                add(level, digit)
                descend(level + 1, quotient)
            with b.otherwise():
                add(level, rest)

        descend(0, flat)
        return offsets


def flat_sizes(kernel: Kernel, axes: Sequence[Axis], levels: int, lanes: int = 1) -> list[int]:
    """The sizes of a `FlatAxes`. The first is the number of steps."""
    inward = [*reversed(axes), *[kernel.unit_axis] * (levels - len(axes))]
    extents = [inward[0].extent // lanes, *(axis.extent for axis in inward[1:])]
    strides = [stride for axis in inward for stride in axis.strides]
    return [prod(extents), len(axes), *strides, *(x for n in extents[:-1] for x in divisor(n))]


def can_vectorize(
    kernel: Kernel,
    along: Axis,
    lanes: int,
    static: StaticStrides,
    context: ScheduleContext,
    peeled: int | None = None,
) -> bool:
    """Whether each operand is broadcast along the axis, or has its vectors at aligned addresses.

    The vectors of a row begin at its start, or else where the operand `peeled` is aligned. An
    operand with another stride coalesces only if neighbouring threads take neighbouring elements.
    """
    others = list(kernel.axes)
    others.remove(along)

    def jumps(k: int) -> list[int]:
        return [kernel.accesses[k].offset, *(axis.strides[k] for axis in others)]

    shifts = [0] * (len(others) + 1) if peeled is None else jumps(peeled)
    for k, (known, stride) in enumerate(zip(static, along.strides, strict=True)):
        access = kernel.accesses[k]
        if known not in (None, stride) or (access.buffer is not None and stride not in (0, 1)):
            return False
        apart = [x - y for x, y in zip(jumps(k), shifts, strict=True)]
        apart += [access.index_stride, access.tile_stride]
        if stride == 1 and access.buffer is not None and any(x % lanes for x in apart):
            return False
    return context.aligned and lanes > 1


def launch_params(
    sizes: Sequence[int], tasks: int, target: Target, threads: int = THREADS
) -> LaunchParams:
    return LaunchParams(tuple(sizes), min(max(tasks, 1), target.max_blocks), 0, threads=threads)


def peel(kernel: Kernel) -> Iterator[Kernel]:
    """Peels off outer axes, giving in order kernels that have at most `LEVELS` parallel axes."""
    count = max(len(kernel.parallel) - LEVELS, 0)
    outer = kernel.axes[:count]
    for position in product(*(range(axis.extent) for axis in outer)):
        steps = [[i * stride for stride in x.strides] for i, x in zip(position, outer, strict=True)]
        accesses = tuple(
            access._replace(offset=access.offset + sum(step[k] for step in steps))
            for k, access in enumerate(kernel.accesses)
        )
        yield replace(kernel, axes=kernel.axes[count:], accesses=accesses)
