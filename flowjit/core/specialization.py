"""`LoweredOp`: what follows from an op's definition at one combination of layouts."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, Protocol

from flowjit.core import promotion
from flowjit.core.executable import Executable
from flowjit.core.tensor import Tensor
from flowjit.core.write_checks import check_writable
from flowjit.ir import affine
from flowjit.ir import graph as g
from flowjit.ir.cached_property import cached_property
from flowjit.ir.graph import Graph, Value
from flowjit.ir.kernel import Kernel, Program
from flowjit.ir.passes import to_kernels
from flowjit.lowering.target import Target
from flowjit.runtime import trace
from flowjit.runtime.array import REQUIRES_GRAD, Layout, LayoutError, Strides
from flowjit.runtime.array import layout as make_layout
from flowjit.runtime.cache.lookup import PrecompileHint
from flowjit.runtime.hazards import find_hazards
from flowjit.runtime.plan import Plan, Signature

Attributes = tuple[Hashable, ...]
# The attributes, then each tensor's layout or each number's type.
Key = tuple[Any, ...]


class Definition(Protocol):
    """What lowering needs of `flowjit.core.op.Op`, which describes these fields."""

    name: str
    define: Callable[..., Any]
    strides: Callable[..., Strides]
    placed_by_caller: bool
    target_may_repeat: bool
    listed_as: str
    precompile: str


def as_graph(defined: Value | Graph) -> Graph:
    return defined if isinstance(defined, Graph) else Graph((defined,))


class LoweredOp(Executable):
    """An op's result layouts, kernels, plan and stub. `Specialization` adds the dispatch."""

    @abstractmethod
    def handlers(self) -> list[Plan]:
        """What a plan calls with the operands when it fails, by status."""

    @abstractmethod
    def _dispatch_to_modes(self, *operands: Any) -> Any:
        """What the stub calls when it cannot trace the op alone."""

    def __init__(self, op: Definition, key: Key) -> None:
        self.op, self.key, self.name = op, key, op.name
        self.attributes, *self.kinds = key
        self.inputs = {k: kind for k, kind in enumerate(self.kinds) if isinstance(kind, Layout)}
        values = map(promotion.as_value, self.kinds, range(len(self.kinds)))
        self.graph = as_graph(op.define(*values, *self.attributes))
        self.written = [target.position for target, _ in self.graph.writes]
        for position in self.written:
            check_writable(op.name, self.inputs[position], op.target_may_repeat)
        operands = list(self.inputs.values())
        self.device = self._common_device()
        self.on_one_device = all(x.device == self.device for x in operands)
        self.needs_grad = any(x.flags & REQUIRES_GRAD for x in operands)
        self.outputs = [self._result_layout(x, operands) for x in self.graph.outputs]
        self.checks = len(self.graph.checks)

    def _result_layout(self, result: Value, operands: list[Layout]) -> Layout:
        strides = self.op.strides(result.shape, operands, *self.attributes)
        try:
            return make_layout(result.dtype, result.shape, strides, self.device)
        except LayoutError as error:
            raise error.of(self.name) from None

    def program(self, target: Target | None = None) -> Program:
        inputs = {k: x.strides for k, x in self.inputs.items()}
        program = to_kernels(self.graph, inputs, tuple(x.strides for x in self.outputs))
        if not self.op.precompile:
            return program
        # No precompiled variant covers it, so it may as well get code for its exact strides.
        kernels = tuple(replace(x, ops=(self.name,)) for x in program.kernels)
        return Program(program.buffers, kernels)

    def _common_device(self) -> str:
        """A 0-d CPU tensor goes with any device, as a number does, unless it is written to."""
        places = {
            x.device
            for k, x in self.inputs.items()
            if x.shape or x.device != "cpu" or k in self.written
        }
        if len(places) > 1:
            raise RuntimeError(
                f"{self.name}: expects all tensors on one device, but they are on "
                f"{' and '.join(sorted(places))}; move them with .to()"
            )
        return places.pop() if places else "cpu"

    @cached_property
    def checked(self) -> list[Value]:
        """The values from which the op's checks are computed."""
        return g.topological(self.graph.checks)

    @cached_property
    def can_defer(self) -> bool:
        """Whether the call can be traced and run later. It cannot if its checks need its result."""
        targets = [self.inputs[position] for position in self.written]
        return (
            bool(self.outputs or self.written)
            and not self.op.placed_by_caller
            and not any(isinstance(value, g.Result) for value in self.checked)
            and not any(affine.may_overlap(x.shape, x.strides) for x in targets)
        )

    @cached_property
    def unchecked_program(self) -> Program:
        program = self.program()
        kernels = [x for x in program.kernels if not (isinstance(x, Kernel) and x.status)]
        return Program(program.buffers, tuple(kernels))

    @cached_property
    def stub(self) -> Plan:
        target, hazards = None, {}
        if self.written:
            (target,), program = self.written, self.unchecked_program
            hazards = {program.buffers[x.read].number: x for x in find_hazards(program)}
        return trace.make_stub(
            self,
            self.device,
            self.kinds,
            self.outputs,
            target,
            hazards,
            Tensor,
            self._dispatch_to_modes,
        )

    def signature(self, program: Program) -> Signature:
        outputs = [len(self.key) - 2] if self.op.placed_by_caller else self.outputs
        returned = self.written[0] if self.written else 0
        return Signature(outputs, returned, Tensor, self.handlers(), find_hazards(program))

    def precompile_hint(self) -> PrecompileHint:
        dtypes = sorted({x.dtype.name for x in [*self.inputs.values(), *self.outputs]})
        options = "".join(f" --dtype {name}" for name in dtypes)
        listed = self.op.listed_as or self.name
        return PrecompileHint(self.name, self.op.precompile or listed + options)
