"""What all schedules have in common."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from flowjit.ir import printer
from flowjit.ir.kernel import Body, Kernel, RoutineKernel
from flowjit.ir.loops import Function, Routine
from flowjit.ir.passes.prune_loops import prune_loops
from flowjit.ir.verify import verify_function
from flowjit.lowering.target import Target


class Schedule(Protocol):
    """Frozen data that says how to turn a body, or a routine, into loops."""

    def lower(self, body: Any, target: Target) -> Function: ...


@dataclass(frozen=True)
class Unit:
    """All that one piece of machine code depends on."""

    body: Body | Routine
    schedule: Schedule
    target: Target

    def loops(self) -> Function:
        function = prune_loops(self.schedule.lower(self.body, self.target))
        verify_function(function, after=repr(self.schedule))
        return function

    def describe(self) -> str:
        """Text that differs between any two units for one target."""
        if isinstance(self.body, Routine):
            return f"{self.schedule!r}\n{printer.print_routine(self.body)}"
        return f"{self.schedule!r}\n{printer.print_body(self.body)}"


class Binding(NamedTuple):
    """The run-time arguments with which a unit computes one kernel."""

    sizes: tuple[int, ...]
    tasks: int
    work: int  # An estimate, in units of one cheap operation on one element.
    scratch_bytes: int = 0  # For each thread.
    in_order: bool = False  # Whether the tasks must run one after another.


class Launch(NamedTuple):
    kernel: Kernel | RoutineKernel
    unit: Unit
    binding: Binding

    @property
    def buffers(self) -> list[int]:
        """The program's buffers that the function takes, in order."""
        if isinstance(self.kernel, RoutineKernel):
            return list(self.kernel.buffers)
        return [access.buffer for access in self.kernel.accesses if access.buffer is not None]


def scratch_bytes(*lengths_in_bytes: int) -> int:
    """The room that allocations of these sizes take, each starting on a cache line."""
    return sum(-(-length // 64) * 64 for length in lengths_in_bytes)
