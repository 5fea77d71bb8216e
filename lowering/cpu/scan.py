"""The schedule for scans, such as cumsum."""

from flowjit.ir.cost import cost
from flowjit.ir.kernel import Body, Kernel
from flowjit.lowering.axes import unit_strides
from flowjit.lowering.body_builder import reduction_results
from flowjit.lowering.cpu import tiling
from flowjit.lowering.cpu.tiling import TiledBuilder, TiledSchedule, Tiling
from flowjit.lowering.schedule import LaunchParams

# No sum adds more terms one after another than this, which bounds the rounding error.
CHUNK = 1024
# Gathering and scattering a vector takes about as long as this many instructions for each lane.
_GATHER_COST = 30


def _is_costly(body: Body) -> bool:
    return cost(body.merge_nodes) > _GATHER_COST


class Scan(TiledSchedule):
    """Scans a vector of columns at once if they are dense or costly, and otherwise one column."""

    def build(self, b: TiledBuilder, body: Body) -> None:
        (reduction,) = body.reductions
        widths = tiling.vector_widths(body, b.target)
        if 1 not in self.strides:
            widths = (widths[1],) * 2 if _is_costly(body) else (1, 1)
        with b.tasks() as task:
            for _, point in b.vectors(task.offsets, task.counts[1], widths):
                so_far = b.start(reduction.combiner, point.lanes)
                with b.loop("row", 0, b.extents[0]) as row:
                    here = point.moved(b.strides[0], row)
                    b.accumulate(reduction, so_far, here, {})
                    b.epilogue(here, reduction_results(0, so_far))


def variants(body: Body) -> list[Scan]:
    return [Scan(unit_strides(body)), Scan((None,) * len(body.operands))]


def schedule(kernel: Kernel) -> tuple[Scan, LaunchParams]:
    columns, rows = ([kernel.unit_axis, *axes][-1] for axes in (kernel.parallel, kernel.reduced))
    vectors, scalars = variants(kernel.body)
    chosen = vectors if columns.extent >= 4 and vectors.fits(columns) else scalars
    multiple = 64 if chosen is vectors else 16 if _is_costly(kernel.body) else 1
    width = tiling.even_block(columns.extent, tiling.TASK_WORK // rows.extent, multiple)
    tiles = Tiling((rows, columns), (rows.extent, width))
    return chosen, tiling.launch_params(kernel, tiles, work=4 * tiling.total_work(kernel))
