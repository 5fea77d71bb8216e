"""`CompiledTrace`, which links and fuses a trace's ops into one program, and the cache of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat
from operator import attrgetter
from typing import Any

from flowjit.core.executable import Rebindable
from flowjit.core.modes import dispatch_modes
from flowjit.core.op import Specialization, on_forget_plans
from flowjit.core.plan_cache import PlanCache
from flowjit.core.specialization import PRECOMPILE_BY_SCRIPT, Lowering
from flowjit.core.tensor import Tensor, allocated, wrap
from flowjit.ir.cached_property import cached_property
from flowjit.ir.fusion import fuse_program
from flowjit.ir.fusion.limits import CPU_LIMITS, GPU_LIMITS
from flowjit.ir.kernel import Program
from flowjit.ir.module import Empty, Module, NumberInput, Source, Statement, Variable
from flowjit.ir.passes.link import Positions, link
from flowjit.ir.sizes import Sizes
from flowjit.lowering.target import Target
from flowjit.runtime import trace
from flowjit.runtime.array import Layout
from flowjit.runtime.cache.lookup import PrecompileHint
from flowjit.runtime.plan import Plan, Signature
from flowjit.runtime.storage import Alias, LazyStorage
from flowjit.runtime.templates import templates_for
from flowjit.runtime.words import Encoded

# A plan takes a few hundred bytes for each value of its trace, and may have thousands of values.
_MAX_PLANS, _MAX_VALUES, _RECENT_VALUES = 1024, 2**18, 512


by_key: PlanCache[CompiledTrace] = PlanCache(_MAX_PLANS, _MAX_VALUES)
# The plans, by the same keys. Native code finds and runs these without calling Python.
native_plans: dict[bytes, Encoded] = {}


def _results_of(step: Specialization | Layout) -> Sequence[Layout]:
    return [step] if isinstance(step, Layout) else step.outputs


def _variable(layout: Layout) -> Variable:
    own = layout.lowered
    return Variable(own.dtype, own.shape, own.strides)


class ValuesWithSources(tuple[Any, ...]):
    """A trace's values, with each op's source by its position. Equal layers share one trace."""

    sources: dict[int, Source]


class CompiledTrace(Rebindable):
    """Its operands are a trace's values, and it returns the results that were still in use."""

    name = "compile"
    lasts = False

    def __init__(self, values: tuple[Any, ...]) -> None:
        self.weight, self.key, self.device = len(values), values[-1], values[0].device
        # A trace may have thousands of values, so the loops over them are left to C.
        structure, offsets = trace.decode_key(self.key)
        self._structure, self.live = structure, structure.live
        # Each is a specialization, or the layout of a call of `empty`. Holding them keeps their
        # addresses, which are in the key, from being used again.
        self._ops = ops = list(map(values.__getitem__, structure.step_positions))
        arguments = map(values.__getitem__, structure.arguments)
        self._layouts = list(map(getattr, arguments, repeat("_layout"), repeat(None)))
        self.outputs = [_results_of(ops[step])[k] for step, k in structure.sources]
        self.plan_templates = templates_for((structure.key, *map(attrgetter("form"), ops)))
        self.sizes = (*chain.from_iterable(map(attrgetter("sizes"), ops)), *offsets)

    @cached_property
    def inputs(self) -> dict[int, Layout]:
        pairs = zip(self._structure.arguments, self._layouts, strict=True)
        return {position: layout for position, layout in pairs if layout is not None}

    @cached_property
    def ops(self) -> dict[int, Specialization]:
        """By position among the trace's values, as `inputs` and `results` are."""
        pairs = zip(self._structure.step_positions, self._ops, strict=True)
        return {position: op for position, op in pairs if type(op) is Specialization}

    @cached_property
    def results(self) -> dict[int, Layout]:
        pairs = zip(self._structure.step_positions, self._ops, strict=True)
        return dict(x for position, op in pairs for x in enumerate(_results_of(op), position + 1))

    @cached_property
    def steps(self) -> list[trace.Step]:
        return self._steps(self.sizes)

    def _steps(self, sizes: Sizes) -> list[trace.Step]:
        return self._structure.steps(iter(sizes[sum(len(op.sizes) for op in self._ops) :]))

    def module(self, sizes: Sizes) -> Module:
        """Its inputs are the trace's arguments. Checks are left out, as they ran at each call."""
        steps, rest, self._was_fused = self._steps(sizes), iter(sizes), True
        values: dict[int, Variable | NumberInput] = {
            k: _variable(x) if (x := self.inputs.get(k)) else NumberInput()
            for k in self._structure.arguments
        }
        inputs, statements = tuple(values.values()), list[Statement]()
        shared: dict[tuple[object, ...], Lowering] = {}  # A model's layers repeat.
        made: dict[int, Variable] = {}
        for position, operands in steps:
            if op := self.ops.get(position):
                own = tuple(islice(rest, len(op.sizes)))
                if (op, own) not in shared:
                    shared[op, own] = op.lowering_at(own)
                results = [_variable(x) for x in shared[op, own].outputs]
                places = [(made.get(at) or values[at], offset) for at, offset in operands]
                statements.append(shared[op, own].call(places, results))
            else:
                x = self.results[position + 1].resized(rest)
                results = [_variable(x)]
                statements.append(Empty(results[0], Source("empty")))
            made.update(enumerate(results, position + 1))
        outputs = tuple(made[position].whole for position in self.live)
        return Module(self.name, inputs, (), tuple(statements), outputs)

    def _positions(self, module: Module) -> Positions:
        return dict(zip(module.inputs, self._structure.arguments, strict=True))

    def _linked(self, module: Module) -> Program:
        return link(module, self._positions(module))

    def as_module(self) -> tuple[Module, Positions]:
        module = self.module(self.sizes)
        return module, self._positions(module)

    def sources(self, values: tuple[Any, ...]) -> list[Source]:
        """The source of each statement of its module, in the call that has these values."""
        noted = values.sources if isinstance(values, ValuesWithSources) else {}
        steps = zip(self._structure.step_positions, self._ops, strict=True)
        return [noted.get(at) or Source(getattr(op, "name", "empty")) for at, op in steps]

    def program(self, target: Target | None = None) -> Program:
        on_gpu = self.device != "cpu" if target is None else target.is_gpu
        linked = self._linked(self.module(self.sizes))
        return fuse_program(linked, GPU_LIMITS if on_gpu else CPU_LIMITS)

    def handlers(self) -> list[Plan]:
        """The tracer has already made sure that inputs do not overlap and that numbers fit."""
        return [*[self._no_values] * 3, self._out_of_memory]

    def signature(self, program: Program) -> Signature:
        return Signature(self.outputs, 0, Tensor, self.handlers(), ())

    def at(self, sizes: Sizes) -> tuple[Program, Signature]:
        module = self.module(sizes)
        program = fuse_program(self._linked(module), CPU_LIMITS)
        outputs = [Layout(x.dtype, x.shape, x.strides, self.device, 0) for x in module.outputs]
        return program, self.signature(program)._replace(outputs=outputs)

    def first_plan(self) -> Plan:
        self._was_fused = False
        plan = super().first_plan()
        if self._was_fused or self.lasts:
            by_key.keep(self)
        else:
            by_key.keep_briefly(self, hash(self.sizes), 2 + _RECENT_VALUES // self.weight)
        if by_key.get(self.key) is self:
            if isinstance(words := getattr(plan, "__self__", None), Encoded):
                native_plans[self.key] = words
            self.keep_ops()
        return plan

    def keep_ops(self) -> None:
        """A new specialization of one of them would change the key."""
        for op in self.ops.values() if self.lasts else ():
            op.op.specializations.keep(op)

    def release(self) -> None:
        native_plans.pop(self.key, None)
        self.plan = None

    def precompile_hint(self) -> PrecompileHint:
        return PrecompileHint(self.name, PRECOMPILE_BY_SCRIPT)

    def input_tensors(self, values: tuple[Any, ...]) -> dict[int, Tensor]:
        """Aliases of the inputs, by position: tracing has already incremented their versions."""
        return {
            k: wrap(Alias(values[k]._storage), x, values[k]._offset) for k, x in self.inputs.items()
        }

    def written_tensors(self, values: tuple[Any, ...]) -> Iterator[Tensor]:
        tensors = self.input_tensors(values)
        for position, operands in self.steps:
            if op := self.ops.get(position):
                for k in op.written:
                    at, offset = operands[k]
                    if (x := tensors.get(at)) is not None:
                        yield wrap(x._storage, op.inputs[k], x._offset + offset)

    def run_step(
        self, step: trace.Step, values: tuple[Any, ...], tensors: dict[int, Tensor]
    ) -> None:
        """Runs one op by itself, and adds its results to `tensors`."""
        op, first = self.ops.get(step.position), step.position + 1
        if op is None:
            tensors[first] = allocated(self.results[first], "empty")
            return
        operands = tuple(
            wrap(tensors[at]._storage, op.inputs[k], tensors[at]._offset + offset)
            if k in op.inputs
            else values[at]
            for k, (at, offset) in enumerate(step.operands)
        )
        made = op.launch(operands)
        if op.outputs:
            tensors.update(enumerate(made if len(op.outputs) > 1 else [made], first))

    def replay(self, values: tuple[Any, ...]) -> Any:
        """Launches the ops one by one, and returns what the fused plan would."""
        tensors = self.input_tensors(values)
        for step in self.steps:
            self.run_step(step, values, tensors)
        kept = tuple(tensors[position] for position in self.live)
        return kept[0] if len(kept) == 1 else kept


def attach_memory(lazy: LazyStorage, result: Tensor) -> None:
    lazy.owner, lazy.address = result._storage, result._storage.address


def find(values: tuple[Any, ...]) -> CompiledTrace:
    """A new trace enters the cache when it is planned, or now if a dispatch mode will take it."""
    found = by_key.get(values[-1]) or CompiledTrace(values)
    if dispatch_modes and not found.lasts:
        by_key.keep(found)
        found.keep_ops()
    return found


on_forget_plans.extend([by_key.clear, native_plans.clear])
