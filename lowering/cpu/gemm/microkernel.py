"""The GEMM micro-kernel, which accumulates an mr × nr tile of C in registers, and its epilogue."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import NamedTuple

from flowjit.ir import scalar
from flowjit.ir.cost import cost
from flowjit.ir.kernel import Body, Reduction
from flowjit.ir.loop_builder import Size
from flowjit.ir.loops import Buffer
from flowjit.ir.scalar import Expr, minimum
from flowjit.lowering.axes import cdiv
from flowjit.lowering.body_builder import BodyBuilder, Offsets, Point, reduction_results
from flowjit.lowering.target import Target


class APanel(NamedTuple):
    """A micro-panel of A: mr rows by kc. Within each run of K, its elements are `step` apart."""

    read: Expr  # In the reduction's inputs, which the panel's elements stand for.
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


def register_tiles(lanes: int, target: Target) -> dict[int, int]:
    """For each nr, the mr with which the whole tile stays in registers."""
    if target.vector_registers == 32:
        return {lanes: 8, 2 * lanes: 8, 4 * lanes: 6}
    return {lanes: 8, 2 * lanes: 6}


def choose_nr(n: int, lanes: int, target: Target, narrows: bool) -> int:
    """The widest tile that wastes at most an eighth of its work on padding.

    `narrows` says whether the microkernel will take a half-empty tile one vector at a time.
    """
    needed = cdiv(n, lanes)

    def work(vectors: int) -> float:
        rest = needed % vectors
        # A single vector has too few sums to hide their latency.
        return needed + (rest / 3 if narrows and 2 * rest <= vectors else -needed % vectors)

    return max(nr for nr in register_tiles(lanes, target) if 8 * work(nr // lanes) <= 9 * needed)


def microkernel(
    b: BodyBuilder,
    reduction: Reduction,
    panels: tuple[APanel, BPanel],
    nr: int,
    columns: Expr,
    spill: Buffer | None,
) -> list[Expr]:
    """Returns a vector of nr sums for each row.

    Given a `spill` buffer, it computes a tile whose `columns` fill at most half of it one vector
    at a time.
    """
    (lhs, rhs), lanes = panels, b.target.lanes(reduction.combiner.identity[0].dtype)

    def start(width: int) -> list[Expr]:
        return [b.start(reduction.combiner, width)[0] for _ in lhs.rows]

    def accumulate(sums: list[Expr], column: Size) -> None:
        for first, offset, length in lhs.runs():
            panel = b.let(rhs.start + first * rhs.step + column, "panel")
            with b.loop("k", 0, length) as k:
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
        store_tile(b, spill, sums, nr)
        with b.loop("column", 0, columns, lanes) as column:
            accumulate(narrow := start(lanes), column)
            store_tile(b, spill, narrow, nr, column)
        for r, total in enumerate(sums):
            b.assign(total, b.load(spill, r * nr, nr))
    return sums


def store_tile(b: BodyBuilder, buffer: Buffer, sums: list[Expr], pitch: int, at: Size = 0) -> None:
    for r, total in enumerate(sums):
        b.store(buffer, at + r * pitch, total)


def has_long_epilogue(body: Body) -> bool:
    """Whether the epilogue is too much code to repeat for each row of a tile."""
    return cost(scalar.walk(body.final_expressions())) > 6


def tile_epilogue(
    b: BodyBuilder,
    sums: list[Expr],
    corner: Point,
    down: Offsets,
    rows: Expr | None,
    spill: Buffer | None,
) -> None:
    """Runs the epilogue on a tile's first `rows`, or on all. A long one loops over `spill`."""
    if spill is None or not has_long_epilogue(b.body):
        for r, total in enumerate(sums):
            with nullcontext() if rows is None else b.when(rows > r):
                b.epilogue(corner.moved(down, r), reduction_results(0, (total,)))
        return
    store_tile(b, spill, sums, corner.lanes)
    with b.loop("r", 0, len(sums) if rows is None else minimum(rows, len(sums))) as row:
        total = b.load(spill, row * corner.lanes, corner.lanes)
        b.epilogue(corner.moved(down, row), reduction_results(0, (total,)))
