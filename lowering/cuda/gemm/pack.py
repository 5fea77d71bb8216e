"""Packing: a block moves a slice of one factor from global memory, through registers, to shared.

The loads are apart from the stores, so that the microkernel can run while they are in flight. A
factor's prologue runs at the store, since using a value would wait for its load.
"""

from collections.abc import Callable

from flowjit.ir import scalar
from flowjit.ir.dtypes import HALVES, I32
from flowjit.ir.kernel import Axis, Body, Kernel
from flowjit.ir.loop_builder import THREAD
from flowjit.ir.loops import Buffer
from flowjit.ir.scalar import Expr, cast, index, minimum, select
from flowjit.lowering.body_builder import Offsets, Point
from flowjit.lowering.cuda.gemm.microkernel import FALSE, SIDE, Format, Slice, log2
from flowjit.lowering.cuda.grid import GridBuilder, zeros

# The operands' offsets at a line of the slice, or a vector of lines, and at one of its steps of K.
Locate = Callable[[Expr, Expr], Offsets]


def reads_of(factor: Expr) -> list[Expr]:
    return [x for x in scalar.walk([factor]) if x.op == "read"]


def may_vectorize(body: Body, format: Format, factor: Expr) -> bool:
    (first, *others), is_half = reads_of(factor), format.dtype in HALVES
    is_copy = format.packed(factor) is first
    return not others and body.operands[first.attr] is not None and (is_copy or not is_half)


def has_aligned_vectors(kernel: Kernel, factor: Expr, along: Axis, lanes: int) -> bool:
    operand = reads_of(factor)[0].attr
    access = kernel.accesses[operand]
    jumps = [along.extent, access.offset, access.tile_stride]
    jumps += [x.strides[operand] for x in kernel.axes if x is not along]
    return along.strides[operand] == 1 and not any(x % lanes for x in jumps)


class Packer:
    """Neighbouring threads lie `along_k`, or else along the lines: whichever is denser in memory.

    If it is `vectorized`, each thread loads aligned vectors in that direction, and halves move as
    words. Otherwise it loads single elements, of lines that lie apart.
    """

    def __init__(
        self,
        b: GridBuilder,
        format: Format,
        factor: Expr,
        lines: int,
        along_k: Expr,
        vectorized: bool,
    ) -> None:
        self.b, self.format, self.lines = b, format, lines
        self.value, self.along_k, self.vectorized = format.packed(factor), along_k, vectorized
        self.in_words = vectorized and format.dtype in HALVES
        lanes, depth = format.lanes, format.depth
        self.width = width = SIDE // lanes
        low, high = THREAD & (width - 1), THREAD >> log2(width)
        if vectorized:
            places = (THREAD >> 2, (THREAD & 3) * lanes), (low * lanes, high)
        else:
            places = (THREAD >> log2(depth), THREAD & (depth - 1)), (low, high)
        self.line, self.k = (b.let(select(along_k, *x)) for x in zip(*places, strict=True))
        self.exists = b.variable(FALSE, "exists")
        self.fetched = {
            group: {x: b.variable(self._zeros(x), "fetched") for x in reads_of(factor)}
            for group in range(0, lines, SIDE)
        }

    def _zeros(self, like: Expr) -> Expr:
        return zeros(I32, 4) if self.in_words else zeros(like.dtype, self.format.lanes)

    def last_line(self, total: Expr) -> Expr:
        """The line to read in place of those past the edge, whose results are not stored."""
        return total - (select(self.along_k, index(1), self.format.lanes) if self.vectorized else 1)

    def fetch(self, locate: Locate, steps: Expr) -> None:
        """Loads the thread's part of a slice, from whose start K has this many `steps` left."""
        b, lanes, k = self.b, self.format.lanes, self.k
        # 64-bit counters for each thread would not fit in the registers.
        b.assign(self.exists, cast(k, I32) < cast(minimum(steps, self.format.depth), I32))
        for variables in self.fetched.values():
            for read, variable in variables.items():
                b.assign(variable, self._zeros(read))
        with b.when(self.exists):
            for group, variables in self.fetched.items():
                apart = 0 if self.vectorized else scalar.ramp(lanes) * self.width
                offsets = locate(self.line + group + apart, k)
                for read, variable in variables.items():
                    if self.in_words:
                        words = b.view("words", b.buffers[read.attr], I32)
                        b.assign(variable, b.load(words, offsets[read.attr] >> 1, 4))
                    elif self.vectorized:
                        b.assign(variable, b.load(b.buffers[read.attr], offsets[read.attr], lanes))
                    else:
                        b.assign(variable, b.evaluate([read], Point(offsets), {})[0])

    def slice(self, buffer: Buffer, start: Expr) -> Slice:
        return Slice(buffer, start, self.lines, self.along_k if self.in_words else FALSE)

    def store(self, target: Slice) -> None:
        """Writes what was fetched last, with zeros past the end of K."""
        b, format, values = self.b, self.format, {}
        for group, known in self.fetched.items():
            (values[group],) = (value,) = b.evaluate([self.value], Point(()), known)
            if self.value.op != "read":
                values[group] = b.let(select(self.exists, value, self._zeros(value)))
        pitch, line_pitch = format.pitch(self.lines), format.pitch(format.depth)
        first = b.let(target.start + self.k * pitch + self.line, "first")

        def put(stride: int) -> None:
            for group, value in values.items():
                b.store(target.buffer, first + group, value, stride=stride)

        if self.in_words:
            words = b.view("words", target.buffer, I32)
            for group, value in values.items():
                by_line = target.start + (self.line + group) * line_pitch + self.k
                b.store(words, select(self.along_k, by_line, first + group) >> 1, value)
        elif self.vectorized:
            with b.when(self.along_k):
                put(pitch)
            with b.otherwise():
                put(1)
        else:
            put(self.width)
