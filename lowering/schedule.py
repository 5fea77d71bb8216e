"""The schedule interface, and what scheduling produces: kernel variants and their launches."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from flowjit.ir import printer
from flowjit.ir.dtypes import DType
from flowjit.ir.kernel import (
    Axis,
    Body,
    Kernel,
    Memory,
    RoutineKernel,
    ScalarInput,
    buffers_of,
)
from flowjit.ir.loops import Function, Routine
from flowjit.ir.passes.loop_dce import eliminate_dead_code
from flowjit.ir.passes.split_attention import attention_bodies
from flowjit.ir.passes.split_reduction import can_split, renumbered, split_bodies
from flowjit.ir.passes.split_scan import scan_bodies
from flowjit.ir.scalar import Number
from flowjit.ir.sizes import Span, pinned
from flowjit.ir.skeleton import map_leaves
from flowjit.ir.verify import verify_function
from flowjit.lowering.axes import StaticStrides, round_up
from flowjit.lowering.target import Target
from flowjit.lowering.unsigned import without_wide_unsigned


class Schedule(Protocol):
    """Frozen data that says how to turn a body, or a routine, into loops."""

    def lower(self, body: Any, target: Target) -> Function: ...


@dataclass(frozen=True)
class KernelVariant:
    """Everything that one compiled kernel depends on."""

    body: Body | Routine
    schedule: Schedule
    target: Target

    def loops(self) -> Function:
        function = eliminate_dead_code(self.schedule.lower(self.body, self.target))
        verify_function(function, after=repr(self.schedule))
        return without_wide_unsigned(function)

    def describe(self) -> str:
        """Text that differs between any two variants, from which the cache makes an alias."""
        body = self.body
        text = printer.print_body(body) if isinstance(body, Body) else printer.print_routine(body)
        return f"{self.target!r}\n{self.schedule!r}\n{text}"


class LaunchParams(NamedTuple):
    """The run-time arguments with which a variant computes one kernel."""

    sizes: tuple[int, ...]
    tasks: int  # On a GPU, blocks.
    work: int  # An estimate, in units of one cheap operation on one element.
    scratch_bytes: int = 0  # For each thread of a CPU, or each block of a GPU.
    in_order: bool = False  # Whether the tasks must run one after another.
    threads: int = 0  # In each block of a GPU.


class Launch(NamedTuple):
    kernel: Kernel | RoutineKernel
    variant: KernelVariant
    params: LaunchParams
    extra_buffers: tuple[int, ...] = ()  # Temporaries that the schedule takes after the kernel's.
    iteration: int = 0  # Of the tile loop that it belongs to.
    step: int = 0  # The step of the program that it comes from.

    @property
    def scalars(self) -> list[tuple[ScalarInput | Number, DType]]:
        if isinstance(self.kernel, RoutineKernel):
            return []
        return list(zip(self.kernel.scalars, self.kernel.body.scalars, strict=True))

    @property
    def buffers(self) -> list[int]:
        """The program's buffers that the function takes, in order."""
        return [*buffers_of(self.kernel), *self.extra_buffers]

    def shifts(self, memories: Sequence[Memory]) -> list[int]:
        """For each of `buffers`, the bytes to add to its address."""
        if not self.iteration or isinstance(self.kernel, RoutineKernel):
            return [0] * len(self.buffers)
        return [
            self.iteration * access.tile_stride * memories[access.buffer].dtype.itemsize
            for access in self.kernel.accesses
            if access.buffer is not None
        ]


@dataclass
class ScheduleContext:
    """The target and the options that a program is scheduled for, and its buffers so far."""

    buffers: list[Memory]
    target: Target
    threads: int  # Of a CPU.
    aligned: bool  # Whether all arguments start on 16 bytes, as a GPU's vectors must.
    specialise: bool  # Whether a fused or user's kernel may get a variant for its exact strides.

    def static_strides(self, kernel: Kernel, axis: Axis) -> StaticStrides | None:
        """The strides along `axis` that have fast loads, if the kernel may be specialised."""
        if not self.specialise or not kernel.ops or axis.extent == 1:
            return None
        fast = (0, 1) if self.target.is_gpu else (0, 1, 2)
        return tuple(stride if stride in fast else None for stride in axis.strides)

    def temporary(self, dtype: DType, length: int) -> int:
        number = sum(memory.role == "temporary" for memory in self.buffers)
        self.buffers.append(Memory("temporary", number, dtype, Span(0, length)))
        return len(self.buffers) - 1

    def launch(
        self, kernel: Kernel | RoutineKernel, schedule: Schedule, params: LaunchParams
    ) -> Launch:
        body = kernel.routine if isinstance(kernel, RoutineKernel) else kernel.body
        return Launch(
            kernel, KernelVariant(body, map_leaves(schedule, pinned), self.target), params
        )


def with_parts(body: Body) -> list[Body]:
    """`body`, and the bodies that splitting it can produce."""
    bodies = [body]
    if body.is_attention:
        bodies += dict.fromkeys(renumbered(x)[0] for x in attention_bodies(body))
    if body.scans:
        totalling, over_totals, carrying = (renumbered(x)[0] for x in scan_bodies(body))
        again = (renumbered(x)[0] for x in scan_bodies(over_totals))
        bodies += [totalling, over_totals, carrying, *again]
    for known in bodies:
        if can_split(known):
            parts = dict.fromkeys(renumbered(x)[0] for x in split_bodies(known))
            bodies += [part for part in parts if part not in bodies]
    return bodies


def scratch_bytes(buffers: Iterable[tuple[DType, int]]) -> int:
    """The size of scratch buffers of these types and lengths, each starting on a cache line."""
    return sum(round_up(dtype.itemsize * length, 64) for dtype, length in buffers)
