"""The GEMM microkernel, which accumulates an mr × nr tile of C in registers, and its epilogue."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import reduce
from operator import or_
from typing import NamedTuple

from flowjit.ir import scalar
from flowjit.ir.contraction import MAX_PANEL_DEPTH
from flowjit.ir.cost import cost
from flowjit.ir.kernel import Body, Reduction
from flowjit.ir.loop_builder import Size
from flowjit.ir.loops import Buffer
from flowjit.ir.scalar import Expr, index, minimum
from flowjit.lowering.body_builder import Point, reduction_results
from flowjit.lowering.cpu.gemm.blocking import M
from flowjit.lowering.cpu.gemm.prefetch import STEPS, Prefetcher
from flowjit.lowering.cpu.tiling import TiledBuilder


class APanel(NamedTuple):
    """A micro-panel of A: mr rows by kc. Within each run of K, its elements are `step` apart."""

    read: Expr  # The read in the reduction's inputs that the panel's elements replace.
    buffer: Buffer
    rows: list[Expr]  # Where each row starts.
    step: Size
    # Yields each run's first k, its offset from a row's start and its length, maybe inside a loop.
    runs: Callable[[], Iterable[Sequence[Size]]]


class BPanel(NamedTuple):
    """A micro-panel of B: kc dense rows that are `step` apart."""

    read: Expr
    buffer: Buffer
    start: Expr
    step: Size
    columns: Expr | None = None  # How many may be read, if not all nr.


def microkernel(
    b: TiledBuilder,
    reduction: Reduction,
    panels: tuple[APanel, BPanel],
    nr: int,
    columns: Expr,
    spill: Buffer | None,
    prefetchers: Sequence[Prefetcher] = (),
) -> list[Expr]:
    """Returns a vector of nr sums for each row.

    Given a `spill` buffer, it computes a tile whose `columns` fill at most half of it one vector
    at a time.
    """
    lhs, rhs = panels
    lanes = b.target.lanes(lhs.read.dtype)

    def start(width: int) -> list[Expr]:
        return [b.start(reduction.combiner, width)[0] for _ in lhs.rows]

    def steps(length: Size) -> Iterator[Expr]:
        if not prefetchers:
            with b.loop("k", 0, length) as k:
                yield k
            return
        pending = reduce(or_, (x.runs > 0 for x in prefetchers))
        count = b.let(scalar.select(pending, index(STEPS), MAX_PANEL_DEPTH), "steps")
        with b.loop("part", 0, length, count) as part:
            for prefetcher in prefetchers:
                prefetcher.turn()
            with b.loop("k", part, minimum(part + count, length)) as k:
                yield k

    def accumulate(sums: list[Expr], column: Size) -> None:
        for first, offset, length in lhs.runs():
            panel = b.let(rhs.start + first * rhs.step + column, "panel")
            for k in steps(length):
                row = b.load(rhs.buffer, panel + k * rhs.step, sums[0].lanes, count=rhs.columns)
                along = b.let(offset + k * lhs.step, "along")
                for total, at in zip(sums, lhs.rows, strict=True):
                    known = {lhs.read: b.load(lhs.buffer, at + along), rhs.read: row}
                    b.accumulate(reduction, (total,), Point(()), known)

    sums = start(nr)
    if spill is None or nr == lanes:
        accumulate(sums, 0)
        return sums
    with b.when(columns > nr // 2):
        accumulate(sums, 0)
    with b.otherwise():
        b.store_tile(spill, sums, nr)
        with b.loop("column", 0, columns, lanes) as column:
            accumulate(narrow := start(lanes), column)
            b.store_tile(spill, narrow, nr, column)
        for r, total in enumerate(sums):
            b.assign(total, b.load(spill, r * nr, nr))
    return sums


def has_long_epilogue(body: Body) -> bool:
    """Whether the epilogue is too much code to repeat for each row of a tile."""
    return cost(scalar.walk(body.final_expressions())) > 6


def tile_epilogue(
    b: TiledBuilder, sums: list[Expr], corner: Point, rows: Expr | None, spill: Buffer | None
) -> None:
    """Runs the epilogue on a tile's first `rows`, or on all. A long one loops over `spill`."""
    if spill is None or not has_long_epilogue(b.body):
        for r, total in enumerate(sums):
            with nullcontext() if rows is None else b.when(rows > r):
                b.epilogue(corner.moved(b.strides[M], r), reduction_results(0, (total,)))
        return
    b.store_tile(spill, sums, corner.lanes)
    with b.loop("r", 0, len(sums) if rows is None else minimum(rows, len(sums))) as row:
        total = b.load(spill, row * corner.lanes, corner.lanes)
        b.epilogue(corner.moved(b.strides[M], row), reduction_results(0, (total,)))
