"""`Executable`: the base class of one op or a whole trace, which can be planned and launched."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from flowjit.core.errors import no_values
from flowjit.core.modes import ALL_THREADS, active_modes, current_mode, dispatch_modes
from flowjit.core.tensor import Tensor, no_memory
from flowjit.ir.kernel import Program
from flowjit.ir.module import Module
from flowjit.ir.passes.link import Positions
from flowjit.ir.sizes import Sizes
from flowjit.lowering.target import Target
from flowjit.runtime.array import Layout
from flowjit.runtime.cache.lookup import PrecompileHint
from flowjit.runtime.cuda import plan as cuda_plan
from flowjit.runtime.plan import KernelTimer, Plan, Signature, encode, make_plan, plan_from
from flowjit.runtime.templates import Templates

# Every executable that gets a plan is appended to these lists. `precompile --script` adds one.
planned: list[list[Executable]] = []


class Executable(ABC):
    name: str
    device: str
    inputs: dict[int, Layout]  # By position.
    outputs: Sequence[Layout]
    written: Sequence[int] = ()  # The positions of the inputs that it writes to.
    plan: Plan | None = None

    @abstractmethod
    def program(self, target: Target | None = None) -> Program: ...

    @abstractmethod
    def signature(self, program: Program) -> Signature: ...

    @abstractmethod
    def precompile_hint(self) -> PrecompileHint: ...

    def as_module(self) -> tuple[Module, Positions] | None:
        """The module whose statements its kernels name, and where its operands are in a launch."""
        return None

    def make_plan(self, timer: KernelTimer | None = None) -> Plan:
        for found in planned:
            found.append(self)
        program = self.program()
        signature = self.signature(program)
        if self.device == "cpu":
            return make_plan(program, signature, self.precompile_hint(), timer)
        return cuda_plan.make_plan(program, signature, self.precompile_hint(), self.device, timer)

    def written_tensors(self, operands: tuple[Any, ...]) -> Iterator[Tensor]:
        return (operands[position] for position in self.written)

    def launch(self, operands: tuple[Any, ...]) -> Any:
        """Launches through the current thread's dispatch mode, if there is one."""
        if active_modes and (mode := current_mode()):
            return mode.run(self, operands)
        return self.execute(operands)

    def execute(self, operands: tuple[Any, ...]) -> Any:
        """Bumps the written tensors' versions, and runs the plan or the global dispatch mode."""
        # Versions go up first, since Ctrl-C can come between a kernel's end and any later line.
        for position in self.written:
            operands[position]._storage.version += 1
        try:
            if dispatch_modes and (mode := dispatch_modes.get(ALL_THREADS)):
                return mode.run(self, operands)
            return (self.plan or self.first_plan())(*operands)
        except Exception:
            for position in self.written:  # An op that fails has written nothing.
                operands[position]._storage.version -= 1
            raise

    def first_plan(self) -> Plan:
        self.plan = self.make_plan()
        return self.plan

    def _no_values(self, *operands: object) -> NoReturn:
        raise no_values(self.name)

    def _out_of_memory(self, *operands: object) -> NoReturn:
        raise no_memory(self.name, self.outputs, self.device)


class Rebindable(Executable):
    """An executable whose plan may come from a template that was made at other sizes."""

    sizes: Sizes  # Every size, stride and offset that its program depends on.
    plan_templates: Templates  # Shared by the executables that differ only in `sizes`.

    @abstractmethod
    def handlers(self) -> Sequence[Plan]:
        """What a plan calls with the operands when it fails, by status."""

    @abstractmethod
    def at(self, sizes: Sizes) -> tuple[Program, Signature]:
        """Its program and signature at its own sizes, with symbols in place of any of them."""

    def make_plan(self, timer: KernelTimer | None = None) -> Plan:
        if timer or planned or self.device != "cpu":
            return super().make_plan(timer)
        objects = (*self.handlers(), *self.outputs)
        words = self.plan_templates.evaluate(self.sizes, objects, self._encode)
        return plan_from(words, objects)

    def _encode(self, sizes: Sizes, objects: tuple[object, ...]) -> bytes:
        return encode(*self.at(sizes), objects, self.precompile_hint())
