"""`Foreach`: runs in-place ops on a list of tensors as one plan, as in an optimiser's step.

The ops' kernels are linked in order and not fused. So tensors that are repeated or that alias each
other behave as if the ops ran one by one, and no kernel is needed beyond those of the ops. On a
GPU, where each launch takes microseconds, tensors that share no memory are fused horizontally.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from flowjit.compiler.compile import flush_all
from flowjit.core import native
from flowjit.core.autograd_graph import detached
from flowjit.core.errors import InvalidError
from flowjit.core.executable import Executable
from flowjit.core.modes import active_modes, current_mode, dispatch_modes
from flowjit.core.op import Op, Specialization, clone, on_forget_plans
from flowjit.core.specialization import Key
from flowjit.core.tensor import Tensor, allocated, has_values, view_of, wrap
from flowjit.ir.cached_property import cached_property
from flowjit.ir.fusion import fuse_program
from flowjit.ir.fusion.horizontal import fuse_horizontally
from flowjit.ir.fusion.limits import GPU_LIMITS
from flowjit.ir.kernel import Program
from flowjit.ir.module import Empty, Module, NumberInput, Source, Statement, Variable
from flowjit.ir.passes.link import link
from flowjit.lowering.target import Target
from flowjit.runtime.array import Layout
from flowjit.runtime.array import layout as make_layout
from flowjit.runtime.cache.lookup import NotCompiledError, PrecompileHint
from flowjit.runtime.cuda.plan import load_for
from flowjit.runtime.hazards import Hazard, find_hazards
from flowjit.runtime.interrupts import interrupts_deferred
from flowjit.runtime.plan import Plan, Signature

_MAX_LISTS = 64  # For each `Foreach`. A plan takes about a kilobyte for each tensor.
_MAX_ARGUMENTS = 2**16  # The launcher keeps a few words for each on the stack.
_eviction_rng = random.Random(0)


class Element(NamedTuple):
    """One element of a temporary vector, as a 0-d operand."""

    position: int
    offset: int


class _Call(NamedTuple):
    work: Specialization
    operands: list[Element]


class _Overlap(NamedTuple):
    hazard: Hazard  # Between two positions.
    both_written: bool


@lru_cache(maxsize=1024)
def _lowered(work: Executable) -> tuple[Program, list[_Overlap]]:
    """An op's program, and the pairs of its operands that must not overlap."""
    program, overlaps = work.program(), []
    for hazard in find_hazards(program):
        written, read = (program.buffers[k].number for k in hazard[:2])
        hazard = hazard._replace(written=written, read=read)
        if read not in work.written:
            overlaps.append(_Overlap(hazard, False))
        elif written < read:  # Two results cannot share even exactly the same elements.
            overlaps.append(_Overlap(hazard._replace(harmless=hazard.least - 1), True))
    return program, overlaps


def _copy_with_strides(tensor: Tensor) -> Tensor:
    layout, span = tensor._layout, tensor._layout.span()
    memory = clone(view_of(tensor, (len(span),), (1,), span.start))
    flush_all()
    return view_of(memory, layout.shape, layout.strides, -span.start)


def _bound(call: _Call, values: list[Any]) -> tuple[Any, ...]:
    bound = [values[x.position] for x in call.operands]
    for k, layout in call.work.inputs.items():
        offset = bound[k]._offset + call.operands[k].offset * layout.dtype.itemsize
        bound[k] = wrap(bound[k]._storage, layout, offset)
    return tuple(bound)


@dataclass(eq=False)
class OpList(Executable):
    """Calls of in-place ops. A position names an argument, or a tensor that `new` has added."""

    name: str
    kinds: list[Layout | type]  # By position.
    calls: list[_Call] = field(default_factory=list)
    result: int | None = None  # The position of the new tensor to return, if there is one.
    should_link: bool = False

    def __post_init__(self) -> None:
        self.arguments = len(self.kinds)
        self.inputs = {k: x for k, x in enumerate(self.kinds) if isinstance(x, Layout)}
        self.device = next(iter(self.inputs.values())).device
        self.on_one_device = all(x.device == self.device for x in self.inputs.values())
        if any(x.levels for x in self.inputs.values()):
            raise RuntimeError(f"{self.name}: it cannot take the batched tensors of vmap")
        self._targets: list[int] = []
        self.outputs, self.written = [], self._targets

    def layout(self, position: int) -> Layout:
        found = self.kinds[position]
        assert isinstance(found, Layout)
        return found

    def new(self, layout: Layout, is_result: bool = False) -> int:
        if is_result:
            self.result, self.outputs = len(self.kinds), [layout]
        self.kinds.append(layout)
        return len(self.kinds) - 1

    def add(self, op: Op, attributes: tuple[Hashable, ...], *operands: int | Element) -> None:
        def kind(x: int | Element) -> Layout | type:
            if isinstance(x, Element):
                vector = self.layout(x.position)
                return make_layout(vector.dtype, (), None, vector.device)
            found = self.kinds[x]
            return found.with_requires_grad(False) if isinstance(found, Layout) else found

        work = op.specialize((attributes, *map(kind, operands)))
        places = [x if isinstance(x, Element) else Element(x, 0) for x in operands]
        self.calls.append(_Call(work, places))
        targets = (places[k].position for k in work.written)
        self._targets += [k for k in targets if k < self.arguments]

    @cached_property
    def _overlaps(self) -> list[_Overlap]:
        """The hazards within each call. Calls run in order, so there are none between them."""
        found = []
        for work, operands in self.calls:
            for hazard, both_written in _lowered(work)[1]:
                written, read = (operands[k].position for k in hazard[:2])
                if written != read and max(written, read) < self.arguments:
                    found.append(_Overlap(Hazard(written, read, *hazard[2:]), both_written))
        return found

    def module(self) -> Module:
        variables = {
            k: Variable(x.dtype, x.shape, x.strides)
            for k, x in enumerate(self.kinds)
            if isinstance(x, Layout)
        }
        values = [variables.get(k) or NumberInput() for k in range(len(self.kinds))]
        new = [x for k, x in variables.items() if k >= self.arguments]
        statements: list[Statement] = [Empty(x, Source(self.name)) for x in new]
        for work, operands in self.calls:
            sizes = {k: x.dtype.itemsize for k, x in work.inputs.items()}
            places = [(values[at], n * sizes.get(k, 0)) for k, (at, n) in enumerate(operands)]
            statements.append(work.lowering.call(places, ()))
        outputs = () if self.result is None else (variables[self.result].whole,)
        return Module(self.name, tuple(values[: self.arguments]), (), tuple(statements), outputs)

    def program(self, target: Target | None = None) -> Program:
        module = self.module()
        return link(module, {x: k for k, x in enumerate(module.inputs)}, to_fuse=False)

    def signature(self, program: Program) -> Signature:
        buffers = {x.number: k for k, x in enumerate(program.buffers) if x.role == "input"}
        hazards = [
            x._replace(written=buffers[x.written], read=buffers[x.read]) for x, _ in self._overlaps
        ]
        return Signature(self.outputs, 0, Tensor, self.handlers(), hazards)

    def handlers(self) -> list[Plan]:
        return [self._overlapped, self._no_values, self._no_values, self._out_of_memory]

    def precompile_hint(self) -> PrecompileHint:
        return self.calls[-1].work.precompile_hint()

    def _overlapped(self, *operands: Any) -> Any:
        return self.run_one_by_one(operands)

    def run_one_by_one(self, operands: Sequence[Any]) -> Any:
        """Whatever can fail does so before the first write to an argument."""
        values = [detached(x) if isinstance(x, Tensor) else x for x in operands]
        self._separate(values)
        if current_mode() is None and not all(has_values(values[k]) for k in self.inputs):
            self._no_values()
        for position in range(self.arguments, len(self.kinds)):
            values.append(allocated(self.layout(position), self.name))
            if mode := current_mode():
                mode.made_empty(values[-1], self.name)
        launches = [(call.work, _bound(call, values)) for call in self.calls]
        for work, given in launches if current_mode() is None else ():
            plan = work.plan or work.first_plan()
            if work.device != "cpu":
                load_for(plan, [given[k] for k in work.inputs])
        with interrupts_deferred():
            for work, given in launches:
                work.launch(given)
        return None if self.result is None else values[self.result]

    def _separate(self, values: list[Any]) -> None:
        """Copies each operand that a call would overwrite before it has read all of it."""
        for (written, read, least, greatest, harmless), both_written in self._overlaps:
            if values[written]._storage.address and values[read]._storage.address:
                apart = values[written]._address - values[read]._address
                if least <= apart <= greatest and apart != harmless:
                    if both_written:
                        raise InvalidError(
                            f"{self.name}: a parameter of shape {list(values[written].shape)} and "
                            "its state tensors must not share memory; clone() them"
                        )
                    values[read] = _copy_with_strides(values[read])

    @cached_property
    def _native_execute(self) -> Plan:
        return _native_execute(self)

    @cached_property
    def _fused(self) -> _FusedList | None:
        try:
            return _FusedList(self)
        except NotCompiledError:  # The cache has the single ops' kernels, which have just run.
            return None

    def run(self, *operands: Any) -> Any:
        """Nothing is traced: the ops would gain little from fusion, and cost much to record.

        A list of layouts is linked only at its second run, since it may never come again.
        """
        if active_modes:
            flush_all()
        if dispatch_modes or not self.should_link:
            self.should_link = self.on_one_device and self.arguments <= _MAX_ARGUMENTS
            return self.run_one_by_one(operands)
        if self.device != "cpu" and (fused := self._fused) and fused.are_disjoint(operands):
            return fused.native_execute(*operands)
        return self._native_execute(*operands)


class _FusedList(Executable):
    """An `OpList` in fewer launches. It reorders the calls, so no two arguments may overlap."""

    def __init__(self, ops: OpList) -> None:
        self.ops, self.name, self.device = ops, ops.name, ops.device
        self.inputs, self.outputs, self.written = ops.inputs, ops.outputs, ops.written
        spans = {k: x.byte_range(0) for k, x in ops.inputs.items() if x.numel}
        self._positions = list(spans)
        self._starts = np.array([x.start for x in spans.values()], np.int64)
        self._lengths = np.array([len(x) for x in spans.values()], np.int64)
        self.native_execute = _native_execute(self)

    def program(self, target: Target | None = None) -> Program:
        return fuse_program(self.ops.program(), GPU_LIMITS, [fuse_horizontally])

    def signature(self, program: Program) -> Signature:
        return Signature(self.outputs, 0, Tensor, self.ops.handlers(), ())

    def precompile_hint(self) -> PrecompileHint:
        return self.ops.precompile_hint()

    def are_disjoint(self, operands: Sequence[Any]) -> bool:
        tensors, starts = list(map(operands.__getitem__, self._positions)), self._starts
        for part in ("_storage.address", "_offset"):
            starts = starts + np.fromiter(map(attrgetter(part), tensors), np.int64, len(tensors))
        order = starts.argsort()
        return bool((np.diff(starts[order]) >= self._lengths[order[:-1]]).all())


def _native_execute(work: Executable) -> Plan:
    """`work.execute`, with the versions counted in native code."""

    def in_python(*operands: Any) -> Any:
        return work.execute(operands)

    return native.bound("call_writing", work.first_plan(), in_python, False, tuple(work.written))


def _key(attributes: Hashable, operands: Sequence[Any]) -> Key:
    return attributes, *[x._layout if isinstance(x, Tensor) else type(x) for x in operands]


def _unknown(*operands: Any) -> Any:
    return NotImplemented


class Foreach:
    """`define(ops, attributes)` adds the calls to an `OpList`, once for each list of layouts.

    The operands are tensors, of which there must be some, and then floats.
    """

    def __init__(self, define: Callable[[OpList, Any], None]) -> None:
        self.define, self.known = define, dict[Key, Plan]()
        self.run_if_known: Plan = self._run_if_known
        on_forget_plans.append(self.known.clear)

    def _run_if_known(self, attributes: Hashable, *operands: Any) -> Any:
        """Returns NotImplemented, and runs nothing, unless `run` has seen these layouts."""
        return self.known.get(_key(attributes, operands), _unknown)(*operands)

    def run(self, name: str, attributes: Hashable, *operands: Any) -> Any:
        if (result := self.run_if_known(attributes, *operands)) is not NotImplemented:
            return result
        key = _key(attributes, operands)
        self.define(ops := OpList(name, [*key[1:]]), attributes)
        if len(self.known) >= _MAX_LISTS:
            self.known.pop(_eviction_rng.choice(list(self.known)), None)
        self.known[key] = ops.run
        if native.functions:
            self.run_if_known = native.bound("run_op", self.known, self.known, lambda _: _unknown)
        return ops.run(*operands)


on_forget_plans.append(_lowered.cache_clear)
