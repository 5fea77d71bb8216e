"""`CompiledTrace`, which links and fuses a trace's ops into one program, and the cache of them."""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Any

from flowjit.core.executable import Executable
from flowjit.core.op import Specialization, on_forget_plans
from flowjit.core.tensor import Tensor, allocated, wrap
from flowjit.ir.fusion import fuse_program
from flowjit.ir.fusion.limits import Limits
from flowjit.ir.fusion.linker import Linker
from flowjit.ir.kernel import Access, Memory, Program
from flowjit.ir.sizes import Span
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
_eviction_rng = random.Random(0)


class CompiledTrace(Executable):
    """Its operands are a trace's values, and it returns the results that were still in use."""

    name = "compile"

    def __init__(self, values: tuple[Any, ...]) -> None:
        self.size = len(values)
        self.key = values[-1]
        # These are by position in `values`. A step that has no op is a call of `empty`.
        self.ops: dict[int, Specialization] = {}
        self.results: dict[int, Layout] = {}
        self.inputs = {}
        for k, value in enumerate(values):
            if isinstance(value, Tensor):
                self.inputs[k] = value._layout
            elif isinstance(value, Layout):
                self.results[k + 1] = value
            elif isinstance(value, Specialization):
                self.ops[k] = value
                self.results.update(enumerate(value.outputs, k + 1))
        counts = {k: len(op.kinds) for k, op in self.ops.items()}
        self.steps, self.live = trace.decode_key(self.key, counts)
        self.outputs = [self.results[position] for position in self.live]
        self.device = values[0].device

    def linked(self) -> Program:
        """The kernels of all the ops as one program, before fusion."""
        linker, ranks = Linker(), {position: k for k, position in enumerate(self.live)}
        buffers = {
            k: linker.buffer(Memory("input", k, x.dtype, Span(0, 0)))
            for k, x in self.inputs.items()
        }
        for k, x in self.results.items():
            memory = Memory("temporary", 0, x.dtype, Span(0, x.numel))
            kept = memory._replace(role="output", number=ranks[k]) if k in ranks else memory
            buffers[k] = linker.buffer(kept)
        for position, operands in self.steps:
            if op := self.ops.get(position):
                inputs = {
                    k: Access(buffers[operands[k][0]], operands[k][1] // x.dtype.itemsize)
                    for k, x in op.inputs.items()
                }
                outputs = [buffers[position + 1 + k] for k in range(len(op.outputs))]
                numbers = [at for at, _ in operands]
                linker.add(op.name, op.unchecked_program, inputs, numbers, outputs)
        return linker.program()

    def program(self, target: Target | None = None) -> Program:
        on_gpu = self.device != "cpu" if target is None else target.is_gpu
        return fuse_program(self.linked(), _GPU_LIMITS if on_gpu else _CPU_LIMITS)

    def signature(self, program: Program) -> Signature:
        """The tracer has already made sure that inputs do not overlap and that numbers fit."""
        return Signature(self.outputs, 0, Tensor, [*[self._no_values] * 3, self._out_of_memory], ())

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
    made = CompiledTrace(values)
    keys = list(by_key)
    held = sum(x.size for x in list(by_key.values()))
    # Random eviction, so that a program which cycles through too many traces still finds most.
    while keys and (len(keys) >= _MAX_PLANS or held + made.size > _MAX_VALUES):
        if old := by_key.pop(keys.pop(_eviction_rng.randrange(len(keys))), None):
            held -= old.size
            native_plans.pop(old.key, None)
    by_key[made.key] = made
    return made


on_forget_plans.extend([by_key.clear, native_plans.clear])
