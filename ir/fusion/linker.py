"""Links the programs of several ops into one program over common buffers, for fusion to run on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from flowjit.ir.kernel import (
    Access,
    Axis,
    Kernel,
    Memory,
    Program,
    RoutineKernel,
    ScalarInput,
    copy_body,
)
from flowjit.ir.sizes import Span


class Linker:
    def __init__(self) -> None:
        self.buffers: list[Memory] = []
        self.kernels: list[Kernel | RoutineKernel] = []

    def buffer(self, memory: Memory) -> int:
        if memory.role == "temporary":
            memory = memory._replace(number=len(self.buffers))
        self.buffers.append(memory)
        return len(self.buffers) - 1

    def add(
        self,
        name: str,
        program: Program,
        inputs: Mapping[int, Access],
        numbers: Sequence[int],
        outputs: Sequence[int],
    ) -> None:
        """Appends an op. By operand, `inputs` says where each tensor starts, and `numbers` gives
        each Python number's position among the linked program's arguments.
        """
        starts = [
            self._widen_span(inputs[x.number], x.span)
            if x.role == "input"
            else Access(outputs[x.number] if x.role == "output" else self.buffer(x))
            for x in program.buffers
        ]

        def relocated(access: Access) -> Access:
            start = Access(None) if access.buffer is None else starts[access.buffer]
            return Access(start.buffer, start.offset + access.offset, access.index_stride)

        for kernel in program.kernels:
            if isinstance(kernel, RoutineKernel):
                arrays = [self._whole_buffer(starts[k], program.buffers[k]) for k in kernel.buffers]
                self.kernels.append(replace(kernel, buffers=tuple(arrays), ops=(name,)))
                continue
            accesses = tuple(map(relocated, kernel.accesses))
            scalars = tuple(
                ScalarInput(numbers[x.position]) if isinstance(x, ScalarInput) else x
                for x in kernel.scalars
            )
            self.kernels.append(replace(kernel, accesses=accesses, scalars=scalars, ops=(name,)))

    def _widen_span(self, start: Access, span: Span) -> Access:
        """Grows an input's span to cover `span`, counted from `start`, and returns `start`."""
        assert start.buffer is not None
        memory = self.buffers[start.buffer]
        if memory.role == "input" and span:
            low, high = start.offset + span.start, start.offset + span.stop
            known = memory.span or Span(low, high)
            wider = Span(min(low, known.start), max(high, known.stop))
            self.buffers[start.buffer] = memory._replace(span=wider)
        return start

    def _whole_buffer(self, start: Access, memory: Memory) -> int:
        """A routine takes no offsets, so an array that starts inside a buffer is copied out."""
        assert start.buffer is not None
        if not start.offset:
            return start.buffer
        copy, body = self.buffer(memory._replace(role="temporary")), copy_body(memory.dtype)
        axes = (Axis(memory.span.size, False, (1, 1)),) if memory.span.size > 1 else ()
        self.kernels.append(Kernel(axes, (start, Access(copy)), (), body, ops=("copy",)))
        return copy

    def program(self) -> Program:
        return Program(tuple(self.buffers), tuple(self.kernels))
