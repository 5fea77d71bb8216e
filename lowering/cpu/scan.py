"""The schedule for scans."""

from dataclasses import dataclass

from flowjit.ir.kernel import Body, Kernel
from flowjit.ir.loops import Function
from flowjit.lowering.body_builder import Steps, advance, reduction_results
from flowjit.lowering.cpu import tiling
from flowjit.lowering.cpu.tiling import TiledBuilder, Tiling
from flowjit.lowering.schedule import LaunchParams
from flowjit.lowering.target import Target

# No sum adds more terms in a row than this, which bounds the rounding error.
CHUNK = 1024


@dataclass(frozen=True)
class Scan:
    """Walks along the scan with a vector of columns if they are dense, and otherwise with one."""

    steps: Steps

    def lower(self, body: Body, target: Target) -> Function:
        b = TiledBuilder(body, target, ["row", "column"])
        b.fix_strides(1, self.steps)
        (reduction,) = body.reductions
        widths = tiling.vector_widths(body, target) if 1 in self.steps else (1, 1)
        with b.tasks() as task:
            for _, point in b.vectors(task.offsets, b.strides[1], task.counts[1], widths):
                so_far = b.start(reduction.combiner, point.lanes)
                with b.loop("row", 0, b.extents[0]) as row:
                    here = point._replace(offsets=advance(point.offsets, b.strides[0], row))
                    b.accumulate(reduction, so_far, b.evaluate(reduction.inputs, here, {}), None)
                    b.epilogue(here, reduction_results(0, so_far))
        return b.function()


def variants(body: Body) -> list[Scan]:
    dense = tuple(1 if dtype else None for dtype in body.operands)
    return [Scan(dense), Scan((None,) * len(dense))]


def schedule(kernel: Kernel) -> tuple[Scan, LaunchParams]:
    unit = tiling.unit_axis(kernel)
    columns, rows = (
        [unit, *(x for x in kernel.axes if x.reduced == kind)][-1] for kind in (False, True)
    )
    vectors, scalars = variants(kernel.body)
    chosen = vectors if columns.extent >= 4 and tiling.fits(vectors.steps, columns) else scalars
    width = tiling.even_block(
        columns.extent, tiling.TASK_WORK // rows.extent, 64 if chosen is vectors else 1
    )
    sizes, tasks = tiling.launch_sizes(kernel, Tiling((rows, columns), (rows.extent, width)))
    return chosen, LaunchParams(sizes, tasks, 4 * tiling.total_work(kernel))
