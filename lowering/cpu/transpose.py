"""The tiled transposing copy. Other maps pass a transposed operand through it first."""

from dataclasses import dataclass

from flowjit.ir.dtypes import DType
from flowjit.ir.kernel import Body, Kernel, copy_body
from flowjit.ir.loops import Function
from flowjit.ir.scalar import minimum
from flowjit.lowering.axes import dense_rows, total_extent
from flowjit.lowering.cpu import tiling
from flowjit.lowering.cpu.tiling import TiledBuilder, Tiling
from flowjit.lowering.schedule import LaunchParams
from flowjit.lowering.target import Target

_MIN_SIDE = 8
# For a smaller operand, launching the copy costs more than the strided reads. A larger one is
# memory-bound either way, and the copy would raise peak memory use.
_LEAST_COPIED, _MOST_COPIED = 2**10, 2**26  # Bytes.


@dataclass(frozen=True)
class Transpose:
    """A copy whose source is dense along the rows. Square tiles are transposed in registers."""

    def lower(self, body: Body, target: Target) -> Function:
        b = TiledBuilder(body, target, ["row", "column"])
        source, result = b.buffers.values()
        lanes, down, across = target.lanes(source.dtype), *b.strides
        tile = b.allocate("tile", source.dtype, lanes * lanes, "stack")
        with (
            b.tasks() as task,
            b.loop("row", 0, task.counts[0], lanes) as row,
            b.loop("column", 0, task.counts[1], lanes) as column,
        ):
            height, width = b.let(task.counts[0] - row), b.let(task.counts[1] - column)
            of = task.offsets[0] + row + column * across[0]
            b.transpose((tile, 0, lanes), (source, of, across[0]), lanes, width, height)
            with b.loop("i", 0, minimum(height, lanes)) as i:
                to = task.offsets[1] + (row + i) * down[1] + column
                b.store(result, to, b.load(tile, i * lanes, lanes), count=width)
        return b.function()


def _operands(body: Body) -> dict[int, DType]:
    """The inputs that can be transposed. A tile of narrow elements would not fit in registers."""
    wide = {k: x for k, x in enumerate(body.operands) if x is not None and x.itemsize >= 4}
    return {k: x for k, x in wide.items() if k not in body.stored_operands and not body.indirect}


def variants(body: Body) -> list[tuple[Body, Transpose]]:
    return [(copy_body(dtype), Transpose()) for dtype in dict.fromkeys(_operands(body).values())]


def operand_to_copy(kernel: Kernel) -> int | None:
    for k, dtype in _operands(kernel.body).items():
        if dense_rows(kernel, k, _MIN_SIDE):
            length = total_extent(axis for axis in kernel.axes if axis.strides[k])
            if _LEAST_COPIED <= length * dtype.itemsize <= _MOST_COPIED:
                return k
    return None


def schedule(kernel: Kernel) -> tuple[Transpose, LaunchParams] | None:
    dtype = _operands(kernel.body).get(0)
    is_copy = dtype and kernel.body == copy_body(dtype)
    rows = dense_rows(kernel, 0, _MIN_SIDE) if is_copy else None
    if rows is None or kernel.axes[-1].strides[1] != 1:
        return None
    return Transpose(), tiling.launch_params(kernel, Tiling((rows, kernel.axes[-1]), (64, 256)))
