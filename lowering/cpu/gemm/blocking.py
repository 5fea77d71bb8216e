"""Blocking for GEMM: chooses the register tile, mr × nr, and the cache blocks, mc, nc and kc."""

from functools import lru_cache
from math import inf
from typing import NamedTuple

from flowjit.ir import scalar
from flowjit.ir.contraction import gemm_factors
from flowjit.ir.dtypes import DType
from flowjit.ir.kernel import Body, operands_read
from flowjit.ir.loop_builder import Size
from flowjit.ir.sizes import opaque
from flowjit.lowering.axes import StaticStrides, cdiv
from flowjit.lowering.cpu.gemm.folded_axes import MAX_AXES
from flowjit.lowering.cpu.tiling import even_block
from flowjit.lowering.target import Target

BATCH, M, N, K = range(4)  # The tiled axes.
# A packed block of B takes up to half of a 1 MiB L2.
_PACKED_B_BYTES = 512 * 1024
_MAX_KC_BYTES = 384 * 4
MAX_MC = 1056
# With more rows, reading B takes too small a share of the time to prefetch it.
MAX_PREFETCH_ROWS = 512
# Loading a block's operands costs about as much as computing this many more rows and columns.
_LOAD_COST = 16


class Blocks(NamedTuple):
    """The run-time arguments that give the layout of the scratch buffers."""

    kc: Size
    pitch: Size  # The rows of a packed micro-panel of B: kc and some padding.
    nc: Size  # Rounded up to whole tiles.
    carried_rows: Size  # The rows of partial sums to keep, or 0 if K is a single block.


def depth_axes(body: Body) -> int:
    """How many axes K needs. Several operands in one factor, as a group's scale, do not merge."""
    return 1 if all(len(operands_read(x)) == 1 for x in gemm_factors(body)) else MAX_AXES


def strides_along_k(body: Body) -> StaticStrides:
    """Where K is dense, each factor's first operand has a stride of 1, and its others of 0."""
    known: dict[int, int] = {}
    for factor in gemm_factors(body):
        first, *others = (x.attr for x in scalar.walk([factor]) if x.op == "read")
        known |= {first: 1} | dict.fromkeys(others, 0)
    return tuple(map(known.get, range(len(body.operands))))


def register_tiles(lanes: int, target: Target) -> dict[int, int]:
    """For each nr, the mr with which the whole tile stays in registers."""
    if target.vector_registers == 32:
        return {lanes: 8, 2 * lanes: 8, 4 * lanes: 6}
    return {lanes: 8, 2 * lanes: 6}


@opaque
@lru_cache(maxsize=1024)
def choose_nr(n: int, lanes: int, widths: tuple[int, ...], narrows: bool) -> int:
    """The widest of `widths` that wastes at most an eighth of its work on padding.

    `narrows` says whether the microkernel will take a half-empty tile one vector at a time.
    """
    needed = cdiv(n, lanes)

    def work(vectors: int) -> float:
        rest = needed % vectors
        # A single vector has too few sums to hide their latency.
        return needed + (rest / 3 if narrows and 2 * rest <= vectors else -needed % vectors)

    return max(nr for nr in widths if 8 * work(nr // lanes) <= 9 * needed)


def choose_kc(k: int, dtype: DType, lanes: int, packed_nr: int | None) -> int:
    """`packed_nr` is given if B is in micro-panels already. One of those may fill a block."""
    limit = _MAX_KC_BYTES if packed_nr is None else _PACKED_B_BYTES // (2 * packed_nr)
    return even_block(k, limit // dtype.itemsize, lanes)


@opaque
@lru_cache(maxsize=1024)
def choose_mc_nc(
    m: int,
    n: int,
    batch: int,
    kc: int,
    tile: tuple[int, int],
    dtype: DType,
    threads: int,
    prefetches: bool,
) -> tuple[int, int]:
    """Of the blocks that fit the cache, the size that gives the shortest parallel time."""
    mr, nr = tile
    blocks = 2 if prefetches and m <= MAX_PREFETCH_ROWS else 1  # The next one shares L2.
    max_nc = max(_PACKED_B_BYTES // (blocks * max(kc, 128) * dtype.itemsize), nr)
    down, across = cdiv(m, MAX_MC), cdiv(n, max_nc)

    cuts = [(down, across)]
    if threads > 1 and 0 < batch * down * across < 4 * threads:
        cuts = []
        for d in range(down, down + threads):
            least = max(across, threads // (batch * d))
            cuts += (d, least), (d, least + 1)
    # This runs for each new shape, so the rounding is written out.
    best, shortest = (m, n), inf
    for down, across in cuts:
        mc = m if down == 1 else -(m // -(down * mr)) * mr
        nc = n if across == 1 else -(n // -(across * nr)) * nr
        tasks = batch * (m // -mc) * (n // -nc)
        if (time := -(tasks // -threads) * (mc + _LOAD_COST) * (nc + _LOAD_COST)) < shortest:
            best, shortest = (mc, nc), time
    return best
