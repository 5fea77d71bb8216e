"""The CPU's GEMM schedule, for matmul, einsum, min-plus products and convolution.

It follows BLIS in structure and in naming. A task computes an mc × nc block of C. For each kc of
the K axis it packs a block of B, and then runs the microkernel on each mr × nr tile of the block.
Only the packer differs between a matmul, a product with prologues and a convolution.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import cast

from flowjit.ir import sizes
from flowjit.ir.contraction import Contraction, gemm_factors, has_prologue
from flowjit.ir.dtypes import DType
from flowjit.ir.kernel import Body, Kernel, operands_read
from flowjit.ir.loops import Function
from flowjit.ir.scalar import Expr, minimum
from flowjit.lowering.axes import StaticStrides, output_strides, round_up, total_extent
from flowjit.lowering.body_builder import Offsets, Point, advance
from flowjit.lowering.cpu import tiling
from flowjit.lowering.cpu.gemm import blocking, im2col, indirect, prologue
from flowjit.lowering.cpu.gemm.blocking import BATCH, Blocks, K, M, N, choose_nr, register_tiles
from flowjit.lowering.cpu.gemm.folded_axes import MAX_AXES
from flowjit.lowering.cpu.gemm.im2col import FoldedOutput, Im2col, Im2colTransposed
from flowjit.lowering.cpu.gemm.indirect import Indirect, IndirectPanels
from flowjit.lowering.cpu.gemm.microkernel import has_long_epilogue, microkernel, tile_epilogue
from flowjit.lowering.cpu.gemm.pack import A_ROWS, PackAB, PackB, Packer, Scratch
from flowjit.lowering.cpu.gemm.prologue import PackEvaluated
from flowjit.lowering.cpu.tiling import TiledBuilder, Tiling
from flowjit.lowering.schedule import LaunchParams, ScheduleContext
from flowjit.lowering.target import Target

_SMALL_MR = 4  # For products with this few rows, whose B is one vector wide.
_PACKERS: dict[str, type[Packer]] = {
    "none": Packer,
    "b": PackB,
    "ab": PackAB,
    "im2col": Im2col,
    "im2col_transposed": Im2colTransposed,
    "evaluated": PackEvaluated,
    "indirect": Indirect,
    "indirect_panels": IndirectPanels,
}


@dataclass(frozen=True)
class Gemm:
    mr: int
    nr: int
    packer: str  # A key of `_PACKERS`.
    strides: StaticStrides  # Along N.
    swapped: bool = False  # Whether A is the body's second factor.

    def scratch(self, body: Body, dtype: DType, lanes: int, blocks: Blocks) -> Scratch:
        buffers = (kind := _PACKERS[self.packer]).scratch(dtype, lanes, blocks)
        if issubclass(kind, Indirect):
            buffers |= kind.tables(body, blocks)
        if buffers:
            buffers["partials"] = dtype, blocks.carried_rows * blocks.nc
        if buffers or has_long_epilogue(body):
            # A vector that is loaded from the middle of the last row overruns into a spare row.
            buffers["tile"] = dtype, (self.mr + 1) * self.nr
        return buffers

    def lower(self, body: Body, target: Target) -> Function:
        return _GemmBuilder(self, body, target).build()


class _GemmBuilder(TiledBuilder):
    def __init__(self, gemm: Gemm, body: Body, target: Target) -> None:
        super().__init__(body, target, ["batch", "m", "n", "k"])
        self.mr, self.nr, (self.reduction,) = gemm.mr, gemm.nr, body.reductions
        lhs, rhs = factors = gemm_factors(body)[:: -1 if gemm.swapped else 1]
        self.cache_blocks = Blocks(*map(self.size, Blocks._fields))
        lanes = target.lanes(lhs.dtype)
        lengths = gemm.scratch(body, lhs.dtype, lanes, self.cache_blocks)
        self.scratch = {name: self.allocate(name, *x) for name, x in lengths.items()}
        kind = _PACKERS[gemm.packer]
        self.packer = kind(self, factors, gemm.mr, gemm.nr, self.cache_blocks, self.scratch)
        self.packs = gemm.packer != "none"
        self.spill, self.folded = self.scratch.get("tile"), None
        if isinstance(self.packer, Im2col):
            self.folded = FoldedOutput(self, gemm.strides, self.scratch["tile"])
        else:
            known: dict[int, int | None] = dict.fromkeys(operands_read(lhs, rhs))
            known |= {} if self.packs else {rhs.attr: 1}
            self.fix_strides(N, tuple(known.get(k, x) for k, x in enumerate(gemm.strides)))

    def build(self) -> Function:
        depth, kc = self.extents[K], self.cache_blocks.kc
        with self.tasks() as task, ExitStack() as stack:
            self.packer.start_task(task)
            corner = task.offsets
            if not self.folded:
                batch = stack.enter_context(self.loop("batch", 0, task.counts[BATCH]))
                corner = self.move(corner, self.strides[BATCH], batch)
            if self.packs:
                with self.loop("pc", 0, depth, kc) as pc:
                    offsets = self.move(corner, self.strides[K], pc)
                    self.packer.pack(offsets, pc, self.let(minimum(kc, depth - pc), "kc"))
                    self._macrokernel(task, offsets, pc)
            else:
                self._macrokernel(task, corner, None)
        return self.function()

    def _macrokernel(self, task: tiling.Task, offsets: Offsets, pc: Expr | None) -> None:
        """Computes the tiles of the task's block, over the block of K from `pc` or over all K."""
        spill, down, across = self.spill if self.packs else None, self.strides[M], self.strides[N]
        next_b = []
        if isinstance(self.packer, PackB) and self.packer.prefetches_b and pc is not None:
            next_b = self.packer.next_b(offsets, pc)
        with self.loop("ir", 0, task.counts[M], self.mr) as ir:
            here = self.move(offsets, down, ir)
            rows = self.let(task.counts[M] - ir, "rows")
            a = self.packer.a_panel(here, ir, rows)
            prefetchers = [*self.packer.next_a(here, ir, rows), *next_b]
            with self.loop("jr", 0, task.counts[N], self.nr) as jr:
                columns = self.let(task.counts[N] - jr, "columns")
                panels = a, self.packer.b_panel(here, jr, columns)
                corner = Point(advance(here, across, jr), across, self.nr, columns)
                sums = microkernel(
                    self, self.reduction, panels, self.nr, columns, spill, prefetchers
                )
                at = ir * self.cache_blocks.nc + jr * self.mr
                with nullcontext() if pc is None else self._carry(sums, at, pc):
                    if self.folded is None:
                        if isinstance(self.packer, Indirect):
                            self.packer.epilogue(sums, corner, ir, rows)
                        else:
                            tile_epilogue(self, sums, corner, rows, self.spill)
                    else:
                        self.folded.write(sums, here, task.firsts[N] + jr, rows, columns)

    @contextmanager
    def _carry(self, sums: list[Expr], at: Expr, pc: Expr) -> Iterator[None]:
        """Carries a tile's sums from each block of K to the next. The body runs after the last."""
        partials, at = self.scratch["partials"], self.let(at, "partial")
        with self.when(pc > 0):
            for r, total in enumerate(sums):
                earlier = self.load(partials, at + r * self.nr, self.nr)
                self.assign_all((total,), self.reduction.combiner.combine((total,), (earlier,)))
        with self.when(pc + self.cache_blocks.kc < self.extents[K]):
            self.store_tile(partials, sums, self.nr, at)
        with self.otherwise():
            yield


def variants(body: Body, target: Target) -> list[Gemm]:
    factors = gemm_factors(body)
    if not factors:
        return []
    lanes, strides = target.lanes(dtype := factors[0].dtype), output_strides(body)
    if has_prologue(body):
        tiles = register_tiles(lanes, target).items()
        return [Gemm(mr, nr, "evaluated", strides) for nr, mr in tiles]
    packers = ["none", "b", "ab"]
    if body.sums_products:
        packers += "im2col", "im2col_transposed", "indirect", "indirect_panels"
    forms = [(mr, nr, x) for nr, mr in register_tiles(lanes, target).items() for x in packers]
    forms = [x for x in forms if x[2] != "indirect_panels" or x[1] == panel_width(dtype, target)]
    return [
        Gemm(*form, strides, swapped)
        for form in [(_SMALL_MR, lanes, "none"), *forms]
        for swapped in ([False] if body.sums_products else [False, True])
    ]


def _strided_packer(kernel: Kernel, found: Contraction, lanes: int) -> str | None:
    """The packer for a contraction whose N and K are one axis each, if GEMM suits it at all."""
    (m,), (n,), (k, *others) = found.m, found.n, found.k or [kernel.unit_axis]
    if others or any(n.strides[x] != 1 for x in kernel.body.stored_operands):
        return None
    if 4 * n.extent <= lanes < k.extent and all(0 <= stride <= 1 for stride in k.strides):
        return None  # Most lanes of a tile would idle, while dot products fill them all.
    in_l1 = k.extent * n.extent * found.rhs.dtype.itemsize <= 16384
    if in_l1 and n.strides[found.rhs.attr] == 1:
        return "none"
    return "ab" if abs(k.strides[found.lhs.attr]) > 16 and m.extent >= A_ROWS else "b"


def panel_width(dtype: DType, target: Target) -> int:
    return max(register_tiles(target.lanes(dtype), target))


def schedule(
    kernel: Kernel, found: Contraction, context: ScheduleContext
) -> tuple[Gemm, LaunchParams] | None:
    """Contractions that lack M or N, such as matrix-vector products, are left to `reduce`."""
    if not found.m or found.n[-1:] != found.parallel[-1:] or not total_extent(found.k):
        return None
    body, dtype, unit = kernel.body, found.lhs.dtype, kernel.unit_axis
    lanes = context.target.lanes(dtype)
    packer: str | None
    extra: list[int]
    heights, folded = register_tiles(lanes, context.target), None
    if has_prologue(body):
        found, along_n, packer = found._replace(n=found.n[-1:]), found.n[-1], "evaluated"
        is_dense = all(along_n.strides[x] == 1 for x in body.stored_operands)
        if not is_dense or len(found.k) > MAX_AXES:
            return None
        kernel, found, extra = prologue.fold(kernel, found)
    elif tables := indirect.fold(kernel, found, max(heights)):
        kernel, found, packer, extra = tables
        along_n = found.n[-1]
    elif folded := im2col.fold(kernel, found, lanes):
        kernel, found, packer, extra, along_n = folded
    else:
        found, extra, along_n = found._replace(n=found.n[-1:]), [], found.n[-1]
        if not (packer := _strided_packer(kernel, found, lanes)):
            return None
    batch, m, n, k = axes = tuple([unit, *x][-1] for x in (found.batch, found.m, found.n, found.k))
    nr = int(choose_nr(n.extent, lanes, tuple(heights), packer != "none"))
    nr = max(heights) if packer == "indirect_panels" else nr
    mr = heights[nr]
    if packer == "none" and m.extent <= _SMALL_MR and nr == lanes:
        mr = _SMALL_MR
    strides = context.static_strides(kernel, along_n) or output_strides(body)
    gemm = Gemm(mr, nr, packer, strides, found.lhs is not gemm_factors(body)[0])
    batches = total_extent(found.batch)
    work = batches * m.extent * round_up(n.extent, lanes) * k.extent // 4
    # All the threads if there is work for two tasks, and otherwise one.
    threads = sizes.minimum(context.threads, 1 + work // (2 * tiling.TASK_WORK) * context.threads)
    kc = blocking.choose_kc(k.extent, dtype, lanes, nr if packer == "indirect_panels" else None)
    settings = (mr, nr), dtype, threads, _PACKERS[packer].prefetches_b
    mc, nc = blocking.choose_mc_nc(m.extent, n.extent, batches, kc, *settings)
    # Small matrices are grouped into one task. The im2col variants have no loop for that.
    per_task = 1 if folded else tiling.TASK_WORK // sizes.maximum(work // batches, 64)
    group = tiling.even_block(batch.extent, per_task)
    # Packers that store a whole vector for each run need one vector of padding.
    pitch = round_up(kc, lanes) + lanes * bool(extra)
    blocks = Blocks(kc, pitch, round_up(nc, nr), (mc + mr) * (kc < k.extent))
    buffers = cast(Iterable[tuple[DType, int]], gemm.scratch(body, dtype, lanes, blocks).values())
    tiles = Tiling(axes, (group, mc, nc, k.extent), always_cut=K)
    extra = [*cast(Iterable[int], blocks), *extra]
    return gemm, tiling.launch_params(kernel, tiles, extra, work, buffers)
