"""An op at one combination of layouts, and the way of a call from there to a plan or a trace."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from threading import get_ident
from typing import TYPE_CHECKING, Any, NoReturn

from flowjit.core import arguments, promotion
from flowjit.core.errors import InvalidError
from flowjit.core.executable import Executable
from flowjit.core.grad_mode import mode
from flowjit.core.modes import active_modes, flush_for, tracers
from flowjit.core.tensor import Operand, Tensor
from flowjit.core.transfer import moved
from flowjit.core.vjp import SavePlan
from flowjit.core.windows import ViewGeometry
from flowjit.ir import graph as g
from flowjit.ir.cached_property import cached_property
from flowjit.ir.graph import Graph, Value
from flowjit.ir.kernel import Kernel, Program
from flowjit.ir.passes import to_kernels
from flowjit.lowering.target import Target
from flowjit.runtime import trace
from flowjit.runtime.array import READ_ONLY, REQUIRES_GRAD, Layout, LayoutError, layout
from flowjit.runtime.cache.lookup import PrecompileHint
from flowjit.runtime.hazards import find_hazards
from flowjit.runtime.plan import Plan, Signature

if TYPE_CHECKING:
    from flowjit.core.op import Op

# The attributes, then each tensor's layout or each number's type.
Key = tuple[Any, ...]


def as_graph(defined: Value | Graph) -> Graph:
    return defined if isinstance(defined, Graph) else Graph((defined,))


def check_writable(op: str, target: Layout, may_repeat: bool = False) -> None:
    if target.flags & READ_ONLY:
        raise InvalidError(f"{op}: the tensor is a view of read-only memory; clone() it first")
    if not may_repeat and target.repeats_memory():
        raise InvalidError(
            f"{op}: several elements of the tensor (shape {list(target.shape)}, strides "
            f"{list(target.strides)}) are one memory location; clone() it before writing to it"
        )


def overlap(left: Tensor, right: Tensor) -> bool:
    if not left._storage.address and not right._storage.address:
        return left._storage is right._storage
    one, other = left._layout.byte_range(left._address), right._layout.byte_range(right._address)
    return one.start < other.stop and other.start < one.stop


class Specialization(Executable):
    def __init__(self, op: Op, key: Key) -> None:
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
        self.tracked = any(x.flags & REQUIRES_GRAD for x in operands)
        self.outputs = [self._laid_out(x, operands) for x in self.graph.outputs]
        self._shortcut_stub: Plan | None = None

    def _laid_out(self, result: Value, operands: list[Layout]) -> Layout:
        strides = self.op.strides(result.shape, operands, *self.attributes)
        try:
            return layout(result.dtype, result.shape, strides, self.device)
        except LayoutError as error:
            raise error.of(self.name) from None

    def program(self, target: Target | None = None) -> Program:
        inputs = {k: x.strides for k, x in self.inputs.items()}
        program = to_kernels(self.graph, inputs, tuple(x.strides for x in self.outputs))
        if not self.op.precompile:
            return program
        # No listed menu covers it, so it may as well have code for its very strides.
        return Program(
            program.buffers, tuple(replace(x, ops=(self.name,)) for x in program.kernels)
        )

    def _common_device(self) -> str:
        """A 0-d tensor on the CPU goes with any, like a number, unless it is written to."""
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

    def call(self, *operands: Any) -> Any:
        """Runs the op in full: with a history if it needs one, and diverted if ops are."""
        base = operands[0]._base if self.written else None
        if mode.enabled and (
            self.tracked or (base is not None and base._layout.flags & REQUIRES_GRAD)
        ):
            run, values = partial(self._dispatch, operands), operands + self.attributes
            return self._recipe.record(self.name, run, values, bool(self.written))
        return self._dispatch(operands)

    @cached_property
    def _recipe(self) -> SavePlan:
        if self.op.vjp is None:
            raise NotImplementedError(f"{self.name}: its gradient is not implemented")
        return self.op.vjp.recipe([*self.kinds, *self.attributes])

    def _dispatch(self, operands: tuple[Any, ...]) -> Any:
        if not self.on_one_device:
            here = [
                moved(self.name, x, self.device) if k in self.inputs else x
                for k, x in enumerate(operands)
            ]
            return self.op.run(self.attributes, *here)
        if active_modes:
            return (self._shortcut_stub or self._dispatch_to_modes)(*operands)
        return self.execute(operands)

    def first_plan(self) -> Plan:
        return self._shortcut(self.op.plans, super().first_plan())

    def _shortcut(self, table: dict[Key, Plan], plan: Plan) -> Plan:
        """Where there is nothing else to do, later calls go straight to `plan`."""
        table[self.key] = self.call if self.tracked or self.written else plan
        return plan

    def _dispatch_to_modes(self, *operands: Any) -> Any:
        tracer = tracers.get(get_ident())
        if tracer is None or not self.can_wait:
            return self.run_now(operands)
        if self._shortcut_stub is None and not self.graph.checks:
            self._shortcut_stub = self._shortcut(self.op.stubs, self.stub)
        return tracer.add(self, operands)

    def run_now(self, operands: tuple[Any, ...]) -> Any:
        for position in self.inputs:
            flush_for(operands[position]._storage, position in self.written)
        return self.launch(operands)

    @cached_property
    def checked(self) -> list[Value]:
        """What its checks are computed from."""
        return g.topological(self.graph.checks)

    @cached_property
    def can_wait(self) -> bool:
        """Whether it may be traced. Not if it has to be computed in order to be checked."""
        targets = [
            ViewGeometry(x.shape, x.strides, 0) for x in map(self.inputs.get, self.written) if x
        ]
        return (
            bool(self.outputs or self.written)
            and not self.op.placed_by_caller
            and not any(isinstance(value, g.Result) for value in self.checked)
            and not any(target.may_overlap() for target in targets)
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
        refusals = [self.overlapped, self._number_too_large, self._no_values, self._out_of_memory]
        handlers = [*refusals, *[self._check_failed] * len(self.graph.checks)]
        outputs = [len(self.key) - 2] if self.op.placed_by_caller else self.outputs
        returned = self.written[0] if self.written else 0
        return Signature(outputs, returned, Tensor, handlers, find_hazards(program))

    def precompile_hint(self) -> PrecompileHint:
        dtypes = sorted({x.dtype.name for x in [*self.inputs.values(), *self.outputs]})
        options = "".join(f" --dtype {name}" for name in dtypes)
        return PrecompileHint(
            self.name, self.op.precompile or (self.op.listed_as or self.name) + options
        )

    def overlapped(self, *operands: Any) -> Any:
        """A write acts as if its inputs were copied first."""
        shared = partial(overlap, operands[self.written[0]])
        apart = [
            x.clone() if k in self.inputs and k not in self.written and shared(x) else x
            for k, x in enumerate(operands)
        ]
        return self.op.run(self.attributes, *apart)

    def _number_too_large(self, *operands: Operand) -> Any:
        def wrapped(number: int) -> int:
            arguments.check_64_bits(self.name, number)
            return number - 2**64 if number >= 2**63 else number

        return self.op.run(
            self.attributes, *(wrapped(x) if type(x) is int else x for x in operands)
        )

    def _check_failed(self, *operands: Operand) -> NoReturn:
        assert self.op.explain is not None
        raise self.op.explain(*operands, *self.attributes)
