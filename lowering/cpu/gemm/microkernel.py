"""What the register-tiled schedules share: a tile's shape and sums, and the blocks of the tasks."""

from collections.abc import Callable

from flowjit.ir import scalar
from flowjit.ir.cost import cost
from flowjit.ir.kernel import Body
from flowjit.ir.loop_builder import Size
from flowjit.ir.loops import Buffer
from flowjit.ir.scalar import Expr
from flowjit.lowering.body_builder import Steps
from flowjit.lowering.cpu import tiling
from flowjit.lowering.cpu.tiling import TiledBuilder
from flowjit.lowering.target import Target

# A staged block of the right operand takes up to half of a 1 MiB L2.
STAGED_BYTES = 512 * 1024
MAX_DEPTH = 384
_MAX_ROWS = 1056
# Fetching a block's operands costs about as much as so many more rows, and columns, of arithmetic.
_FETCHING = 16


def has_epilogue(body: Body) -> bool:
    """If so, a tile leaves its registers first, so that the code for that is there only once."""
    return cost(scalar.walk(body.final_expressions())) > 6


def plain_steps(body: Body) -> Steps:
    stored = {store.operand for store in body.stores}
    return tuple(1 if k in stored else None for k in range(len(body.operands)))


def tile_shapes(target: Target) -> dict[int, int]:
    """The height of a tile by its width in vectors, so that all of it stays in registers."""
    return {1: 8, 2: 8, 4: 6} if target.vector_registers == 32 else {1: 8, 2: 6}


def tile_vectors(columns: int, native: int, target: Target, narrows: bool = True) -> int:
    """The widest tile that wastes no more than an eighth of its work on padding."""
    needed = -(-columns // native)

    def work(vectors: int) -> float:
        rest = needed % vectors
        # A narrow tile has too few sums to hide their latency.
        return needed + (rest / 3 if narrows and 2 * rest <= vectors else -needed % vectors)

    return max(vectors for vectors in tile_shapes(target) if 8 * work(vectors) <= 9 * needed)


def spill_tile(b: TiledBuilder, spill: Buffer, sums: list[Expr], pitch: int, at: Size = 0) -> None:
    for r, total in enumerate(sums):
        b.store(spill, at + r * pitch, total)


def tile_sums(
    b: TiledBuilder,
    height: int,
    lanes: int,
    columns: Expr,
    spill: Buffer | None,
    sweep: Callable[[list[Expr], Size], None],
) -> list[Expr]:
    """`sweep` takes the whole depth into some sums, from a column of the tile on.

    With a `spill`, a tile that has `columns` for at most half of its width goes a vector at a time.
    """
    combiner = b.body.reductions[0].combiner
    native = b.target.vector_bytes // combiner.identity[0].dtype.itemsize
    sums = [b.start(combiner, lanes)[0] for _ in range(height)]
    if spill is None or lanes == native:
        sweep(sums, 0)
        return sums
    with b.when(columns > lanes // 2):
        sweep(sums, 0)
    with b.otherwise():
        spill_tile(b, spill, sums, lanes)
        with b.loop("part", 0, columns, native) as part:
            sweep(narrow := [b.start(combiner, native)[0] for _ in sums], part)
            spill_tile(b, spill, narrow, lanes, part)
        for r, total in enumerate(sums):
            b.assign(total, b.load(spill, r * lanes, lanes))
    return sums


def shared_blocks(
    rows: int, columns: int, sheets: int, tile: tuple[int, int], widest: int, threads: int
) -> tuple[int, int]:
    """The blocks that fit the cache, and with which the last thread is done soonest."""
    down, across = -(-rows // _MAX_ROWS), -(-columns // widest)

    def block(down: int, across: int) -> tuple[int, int]:
        height = tiling.even_block(rows, -(-rows // down), tile[0])
        return height, tiling.even_block(columns, -(-columns // across), tile[1])

    def time(block: tuple[int, int]) -> int:
        tasks = sheets * -(-rows // block[0]) * -(-columns // block[1])
        return -(-tasks // threads) * (block[0] + _FETCHING) * (block[1] + _FETCHING)

    if threads == 1 or not 0 < sheets * down * across < 4 * threads:
        return block(down, across)
    cuts = [(d, max(across, threads // (sheets * d))) for d in range(down, down + threads)]
    return min((block(d, a + more) for d, a in cuts for more in (0, 1)), key=time)
