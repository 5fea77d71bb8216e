"""`CompiledTrace`, which links and fuses a trace's ops into one program, and the cache of them."""

from __future__ import annotations

import random
from collections.abc import Iterator
from itertools import islice
from typing import Any

from flowjit.core.executable import Rebindable
from flowjit.core.op import Specialization, on_forget_plans
from flowjit.core.specialization import Lowering
from flowjit.core.tensor import Tensor, allocated, wrap
from flowjit.ir import templates
from flowjit.ir.cached_property import cached_property
from flowjit.ir.fusion import fuse_program
from flowjit.ir.fusion.limits import Limits
from flowjit.ir.fusion.linker import Linker
from flowjit.ir.kernel import Access, Memory, Program
from flowjit.ir.sizes import Sizes, Span
from flowjit.ir.templates import Templates
from flowjit.lowering.target import Target
from flowjit.runtime import trace
from flowjit.runtime.array import Layout
from flowjit.runtime.cache.lookup import PrecompileHint
from flowjit.runtime.plan import Encoded, Plan, Signature
from flowjit.runtime.storage import Alias, LazyStorage

PRECOMPILE_BY_SCRIPT = "--script YOUR_PROGRAM.py"
# These limits do not depend on the number of threads, so results do not either.
_CPU_LIMITS, _GPU_LIMITS = Limits(rows=16, block_bytes=2**20), Limits(rows=256, block_bytes=2**26)
# A plan takes a few hundred bytes for each value of its trace, and may have thousands of values.
_MAX_PLANS, _MAX_VALUES = 1024, 2**18

by_key: dict[bytes, CompiledTrace] = {}
# The CPU plans, by the same keys. Native code finds and runs these without calling Python.
native_plans: dict[bytes, Encoded] = {}
_held = 0  # At least the number of values in the cached traces.
_eviction_rng = random.Random(0)


class CompiledTrace(Rebindable):
    """Its operands are a trace's values, and it returns the results that were still in use."""

    name = "compile"

    def __init__(self, values: tuple[Any, ...]) -> None:
        self.size, self.key, self.device = len(values), values[-1], values[0].device
        # These are by position in `values`. A step that has no op is a call of `empty`.
        self.ops: dict[int, Specialization] = {}
        self.results: dict[int, Layout] = {}
        self.inputs = {}
        forms: dict[int, object] = {}  # By the step's address.
        sizes: list[int] = []
        for k, value in enumerate(values):
            if (kind := type(value)) is Specialization:
                self.ops[k], forms[id(value)] = value, value.form
                sizes += value.sizes
                for position, result in enumerate(value.outputs, k + 1):
                    self.results[position] = result
            elif kind is Tensor:
                self.inputs[k] = value._layout
            elif kind is Layout:
                self.results[k + 1], forms[id(value)] = value, value.form
                sizes += value.shape + value.strides
        firsts, seconds, self.live = trace.split_key(self.key)
        self.outputs = [self.results[position] for position in self.live]
        # The traces that have this form differ only in their sizes, strides and offsets.
        self.form = tuple(map(forms.get, firsts, firsts)), self.live
        self.sizes = (*sizes, *seconds)

    @cached_property
    def steps(self) -> list[trace.Step]:
        return self._steps(self.sizes)

    def _steps(self, sizes: Sizes) -> list[trace.Step]:
        firsts, _, _ = trace.split_key(self.key)
        counts = {k: len(op.kinds) for k, op in self.ops.items()}
        return trace.decode_steps(firsts, sizes[-len(firsts) :], counts)

    def linked(self, sizes: Sizes) -> tuple[Program, list[Layout]]:
        """The kernels of all the ops as one program, before fusion, and the results in use."""
        steps, rest = self._steps(sizes), iter(sizes)
        results: dict[int, Layout] = {}
        lowerings: dict[int, Lowering] = {}
        shared: dict[tuple[object, ...], Lowering] = {}  # A model's layers repeat.
        for position, _ in steps:
            if op := self.ops.get(position):
                own = tuple(islice(rest, len(op.sizes)))
                if (op, own) not in shared:
                    shared[op, own] = op.lowering_at(own)
                lowerings[position] = shared[op, own]
                results.update(enumerate(shared[op, own].outputs, position + 1))
            else:
                results[position + 1] = self.results[position + 1].resized(rest)
        linker, ranks = Linker(), {position: k for k, position in enumerate(self.live)}
        buffers = {
            k: linker.buffer(Memory("input", k, x.dtype, Span(0, 0)))
            for k, x in self.inputs.items()
        }
        for k, x in results.items():
            memory = Memory("temporary", 0, x.dtype, Span(0, x.numel))
            kept = memory._replace(role="output", number=ranks[k]) if k in ranks else memory
            buffers[k] = linker.buffer(kept)
        for position, operands in steps:
            if lowering := lowerings.get(position):
                inputs = {
                    k: Access(buffers[operands[k][0]], operands[k][1] // x.dtype.itemsize)
                    for k, x in lowering.inputs.items()
                }
                outputs = [buffers[position + 1 + k] for k in range(len(lowering.outputs))]
                numbers = [at for at, _ in operands]
                linker.add(lowering.op.name, lowering.unchecked_program, inputs, numbers, outputs)
        return linker.program(), [results[position] for position in self.live]

    def program(self, target: Target | None = None) -> Program:
        on_gpu = self.device != "cpu" if target is None else target.is_gpu
        return fuse_program(self.linked(self.sizes)[0], _GPU_LIMITS if on_gpu else _CPU_LIMITS)

    def handlers(self) -> list[Plan]:
        """The tracer has already made sure that inputs do not overlap and that numbers fit."""
        return [*[self._no_values] * 3, self._out_of_memory]

    def signature(self, program: Program) -> Signature:
        return Signature(self.outputs, 0, Tensor, self.handlers(), ())

    def at(self, sizes: Sizes) -> tuple[Program, Signature]:
        linked, outputs = self.linked(sizes)
        program = fuse_program(linked, _CPU_LIMITS)
        return program, self.signature(program)._replace(outputs=outputs)

    def plan_templates(self) -> Templates:
        return templates.templates_for(self.form)

    def first_plan(self) -> Plan:
        plan = super().first_plan()
        if isinstance(words := getattr(plan, "__self__", None), Encoded):
            native_plans[self.key] = words
        return plan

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


def add(values: tuple[Any, ...]) -> CompiledTrace:
    global _held
    made = CompiledTrace(values)
    while by_key and (len(by_key) >= _MAX_PLANS or _held + made.size > _MAX_VALUES):
        _evict()
    by_key[made.key] = made
    _held += made.size
    return made


def _evict() -> None:
    """At random, so that a program which cycles through too many traces still finds most."""
    global _held
    keys = list(by_key)
    for key in _eviction_rng.sample(keys, -(-len(keys) // 16)):
        by_key.pop(key, None)
        native_plans.pop(key, None)
    _held = sum(x.size for x in list(by_key.values()))


on_forget_plans.extend([by_key.clear, native_plans.clear, templates.forget])
