"""What follows from an op's definition at one combination of attributes and layouts.

All that a call needs comes from templates if the op has been seen at other sizes. Its graph and its
kernels are then built only if something asks for them.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextvars import copy_context
from dataclasses import replace
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple, Protocol

from flowjit.core import precision, promotion
from flowjit.core.executable import Rebindable
from flowjit.core.levels import UnbatchedWriteError
from flowjit.core.tensor import Tensor
from flowjit.core.write_checks import check_writable
from flowjit.ir import affine, sizes
from flowjit.ir import graph as g
from flowjit.ir.cached_property import cached_property
from flowjit.ir.dtypes import ALL
from flowjit.ir.fusion import fuse_program
from flowjit.ir.fusion.limits import CPU_LIMITS, GPU_LIMITS
from flowjit.ir.fusion.sibling import fuse_siblings
from flowjit.ir.graph import Graph, Value
from flowjit.ir.kernel import Program
from flowjit.ir.module import Call, Callee, NumberInput, Operand, Source, Variable, View
from flowjit.ir.passes import to_kernels
from flowjit.ir.passes.batch import batch
from flowjit.ir.sizes import Sizes
from flowjit.ir.skeleton import take_sizes, with_sizes
from flowjit.lowering.target import Target
from flowjit.runtime import trace
from flowjit.runtime.array import (
    REQUIRES_GRAD,
    BatchedLayout,
    Layout,
    LayoutError,
    Strides,
    batched,
    stacked,
)
from flowjit.runtime.array import layout as make_layout
from flowjit.runtime.cache.lookup import PrecompileHint
from flowjit.runtime.hazards import find_hazards
from flowjit.runtime.plan import Plan, Signature
from flowjit.runtime.templates import Templates

Attributes = tuple[Hashable, ...]
# The attributes, then each tensor's layout or each number's type.
Key = tuple[Any, ...]

# A smaller int in the attributes is most likely a dimension or an option, so it is never symbolic.
_LEAST_SIZE = 8
_MAX_FORMS = 8192
PRECOMPILE_BY_SCRIPT = "--script YOUR_PROGRAM.py"


class Definition(Hashable, Protocol):
    """What lowering needs of `flowjit.core.op.Op`, which describes these fields."""

    name: str
    placed_by_caller: bool
    target_may_repeat: bool
    takes_complex: bool
    listed_as: str
    precompile: str

    @property
    def define(self) -> Callable[..., Any]: ...
    @property
    def strides(self) -> Callable[..., Strides]: ...


def as_graph(defined: Value | Graph) -> Graph:
    return defined if isinstance(defined, Graph) else Graph((defined,))


class Facts(NamedTuple):
    """What dispatch needs to know of a call, apart from sizes."""

    written: tuple[int, ...]
    device: str
    on_one_device: bool
    needs_grad: bool
    checks: int
    checked: tuple[int, ...]  # The positions of the inputs from which the checks are computed.
    can_defer: bool  # Whether it can be traced and run later.


class Lowering:
    """An op's graph, results and kernels, for operands whose sizes may be symbolic."""

    def __init__(self, op: Definition, attributes: Attributes, kinds: Sequence[Any]) -> None:
        self.op = op
        self.inputs = {k: kind for k, kind in enumerate(kinds) if isinstance(kind, Layout)}
        given = [x.dtype for x in self.inputs.values() if x.dtype.is_complex]
        if given and not op.takes_complex:
            raise NotImplementedError(f"{op.name}: not defined for {given[0].name}")
        values = map(promotion.as_value, kinds, range(len(kinds)))
        self.graph = as_graph(op.define(*values, *attributes))
        self.written = tuple(target.position for target, _ in self.graph.writes)
        for position in self.written:
            check_writable(op.name, self.inputs[position], op.target_may_repeat)
        self.device, operands = self._common_device(), list(self.inputs.values())
        try:
            self.outputs = [
                Layout(x.dtype, x.shape, op.strides(x.shape, operands, *attributes), self.device, 0)
                for x in self.graph.outputs
            ]
            if any(x.levels for x in operands):
                self._batch()
        except LayoutError as error:
            raise error.of(op.name) from None
        self.is_split = bool(given) or any(x.dtype.is_complex for x in self.graph.values)
        if self.is_split:
            from flowjit.ir.passes.split_complex import split_complex  # Start-up time counts.

            self.graph = split_complex(self.graph)

    def _batch(self) -> None:
        """Gives the graph and the results a dimension for each level of `vmap`."""
        sizes: dict[int, int] = {}
        for level, (size, _) in (y for x in self.inputs.values() for y in x.batch.items()):
            if sizes.setdefault(level, size) != size:
                raise RuntimeError(f"{self.op.name}: a tensor has escaped from an earlier vmap")
        levels = tuple(sorted(sizes))
        if any(self.inputs[k].levels != levels for k in self.written):
            raise UnbatchedWriteError(
                f"{self.op.name}: inside vmap, values for each example cannot be written to a "
                "tensor that all examples share; make it with new_zeros or zeros_like of a batched "
                "tensor, or use an op that is not in place"
            )
        for level in reversed(levels):
            positions = [k for k, x in self.inputs.items() if level in x.levels]
            self.graph = batch(self.graph, positions, sizes[level])
        for k, x in enumerate(self.outputs):
            whole = stacked(tuple(map(sizes.__getitem__, levels)), x.shape, x.strides)
            self.outputs[k] = BatchedLayout(Layout(x.dtype, *whole, x.device, 0), levels)

    def _common_device(self) -> str:
        """A 0-d CPU tensor goes with any device, as a number does, unless it is written to."""
        places = {
            x.device
            for k, x in self.inputs.items()
            if x.shape or x.device != "cpu" or k in self.written
        }
        if len(places) > 1:
            raise RuntimeError(
                f"{self.op.name}: expects all tensors on one device, but they are on "
                f"{' and '.join(sorted(places))}; move them with .to()"
            )
        return places.pop() if places else "cpu"

    def facts(self) -> Facts:
        operands, checked = self.inputs.values(), g.topological(self.graph.checks)
        targets = [self.inputs[position].physical for position in self.written]
        # A trace runs the checks at the call, which it cannot do if they need the op's result.
        can_defer = (
            bool(self.outputs or self.written)
            and not self.op.placed_by_caller
            and not any(isinstance(value, g.Result) for value in checked)
            and not any(affine.may_overlap(x.shape, x.strides) for x in targets)
        )
        return Facts(
            self.written,
            self.device,
            all(x.device == self.device for x in operands),
            any(x.flags & REQUIRES_GRAD for x in operands),
            len(self.graph.checks),
            tuple(x.position for x in checked if isinstance(x, g.Input)),
            can_defer,
        )

    def program(self) -> Program:
        inputs = {k: x.lowered.strides for k, x in self.inputs.items()}
        program = to_kernels(self.graph, inputs, tuple(x.lowered.strides for x in self.outputs))
        if self.is_split and not self.graph.checks and not self.op.placed_by_caller:
            # One kernel then stores both parts of a result.
            limits = CPU_LIMITS if self.device == "cpu" else GPU_LIMITS
            program = fuse_program(program, limits, [fuse_siblings])
        if not (self.op.precompile or self.is_split):
            return program
        # No precompiled variant covers it, so it may as well get code for its exact strides.
        kernels = tuple(replace(x, ops=(self.op.name,)) for x in program.kernels)
        return Program(program.buffers, kernels)

    @cached_property
    def callee(self) -> Callee:
        graph = replace(self.graph, checks=()) if self.graph.checks else self.graph
        return Callee(self.op.name, graph, bool(self.op.precompile))

    def call(
        self, places: Sequence[tuple[Variable | NumberInput, int]], results: Sequence[Variable]
    ) -> Call:
        """The statement for the op without its checks. A place's offset counts bytes."""
        operands: list[Operand] = []
        for k, (base, offset) in enumerate(places):
            if isinstance(base, Variable):
                x = self.inputs[k].lowered
                operands.append(View(base, x.dtype, x.shape, x.strides, offset // x.dtype.itemsize))
            else:
                operands.append(base)
        return Call(self.callee, tuple(operands), tuple(results), Source(self.op.name))


def interned(x: Layout, call: Callable[..., Any] = sizes.call) -> Any:
    """The interned layout that equals `x`. By default, symbolic sizes defer that to a template."""
    if x.levels:
        return call(batched, interned(x.physical, call), x.levels)
    return call(make_layout, x.dtype, x.shape, x.strides, x.device)


@lru_cache(maxsize=1024)
def _split_attributes(op: Definition, attributes: Attributes) -> tuple[Attributes, Sizes]:
    """Separates the sizes in the attributes from the rest.

    `op` is there for the cache's key: one op's `1` must not find another op's `1.0` or `True`.
    """
    return take_sizes(attributes, lambda x: type(x) is int and abs(x) >= _LEAST_SIZE)


class Form:
    """The templates of the specializations that differ only in their sizes."""

    def __init__(self) -> None:
        self.results, self.plans, self.stubs = Templates(), Templates(), Templates()
        self.default_float, self.tf32 = promotion.default_float(), frozenset(precision.allows_tf32)


_forms: dict[Key, Form] = {}
forget_forms = _forms.clear


def _new_form(key: Key) -> Form:
    if len(_forms) >= _MAX_FORMS:
        _forms.clear()
    return _forms.setdefault(key, Form())


class LoweredOp(Rebindable):
    """An op's result layouts, kernels, plan and stub. `Specialization` adds the dispatch."""

    @abstractmethod
    def _dispatch_to_modes(self, *operands: Any) -> Any:
        """What the stub calls when it cannot trace the op alone."""

    def __init__(self, op: Definition, key: Key) -> None:
        self.op, self.key, self.name = op, key, op.name
        self.attributes, self.kinds = key[0], (kinds := key[1:])
        skeleton, numbers = _split_attributes(op, key[0]) if key[0] else ((), ())
        # A number's type is its own form, and has no sizes.
        form = (op, skeleton, *map(getattr, kinds, repeat("form"), kinds))
        numbers = sum(map(getattr, kinds, repeat("sizes"), repeat(())), numbers)
        self.form = shared = _forms.get(form) or _new_form(form)
        self.sizes, self.plan_templates = numbers, shared.plans
        self._lowered: Lowering | None = None
        self._stub: Plan | None = None
        facts, self.outputs = shared.results.evaluate(numbers, (), self._results)
        self.was_rebound = self._lowered is None
        (
            self.written,
            self.device,
            self.on_one_device,
            self.needs_grad,
            self.checks,
            self.checked,
            self.can_defer,
        ) = facts

    @cached_property
    def inputs(self) -> dict[int, Layout]:
        return {k: kind for k, kind in enumerate(self.kinds) if isinstance(kind, Layout)}

    @property
    def lowering(self) -> Lowering:
        self._lowered = self._lowered or self._lower(self.attributes, self.kinds)
        return self._lowered

    def _lower(self, attributes: Attributes, kinds: Sequence[Any]) -> Lowering:
        context = copy_context()
        context.run(promotion.default_at_call.set, self.form.default_float)
        if self.form.tf32 and any(x.device != "cpu" for x in self.inputs.values()):
            context.run(precision.tf32_at_call.set, self.form.tf32)
        return context.run(Lowering, self.op, attributes, kinds)

    def lowering_at(self, given: Sizes) -> Lowering:
        """`given` are its own sizes, with symbols in place of any of them."""
        if not any(isinstance(x, sizes.Symbolic) for x in given):
            return self.lowering
        skeleton, in_attributes = _split_attributes(self.op, self.attributes)
        rest = iter(given[len(in_attributes) :])
        kinds = [x.resized(rest) if isinstance(x, Layout) else x for x in self.kinds]
        return self._lower(with_sizes(skeleton, given), kinds)

    def _results(self, given: Sizes, _: tuple[Any, ...]) -> tuple[Any, ...]:
        lowering = self.lowering_at(given)
        return lowering.facts(), tuple(map(interned, lowering.outputs))

    @property
    def graph(self) -> Graph:
        return self.lowering.graph

    def program(self, target: Target | None = None) -> Program:
        return self.lowering.program()

    def _encode_stub(self, given: Sizes, objects: tuple[object, ...]) -> bytes:
        lowering, target, hazards = self.lowering_at(given), None, {}
        if self.written:
            (target,), program = self.written, lowering.program()
            hazards = {program.buffers[x.read].number: x[2:] for x in find_hazards(program)}
        return trace.encode_stub(
            objects, self.device, self.kinds, lowering.outputs, target, hazards
        )

    @property
    def stub(self) -> Plan:
        if self._stub is None:
            objects = (self, self._dispatch_to_modes, Tensor, *self.outputs)
            words = self.form.stubs.evaluate(self.sizes, objects, self._encode_stub)
            self._stub = trace.stub_from(words, objects)
        return self._stub

    def signature(self, program: Program) -> Signature:
        outputs = [len(self.key) - 2] if self.op.placed_by_caller else self.outputs
        returned = self.written[0] if self.written else 0
        return Signature(outputs, returned, Tensor, self.handlers(), find_hazards(program))

    def at(self, sizes: Sizes) -> tuple[Program, Signature]:
        lowering = self.lowering_at(sizes)
        signature = self.signature(program := lowering.program())
        if not self.op.placed_by_caller:
            signature = signature._replace(outputs=lowering.outputs)
        return program, signature

    def precompile_hint(self) -> PrecompileHint:
        dtypes = sorted({x.dtype.name for x in [*self.inputs.values(), *self.outputs]})
        options = "".join(f" --dtype {name}" for name in dtypes)
        if not set(dtypes) <= {x.name for x in ALL}:
            return PrecompileHint(self.name, PRECOMPILE_BY_SCRIPT)
        listed = self.op.listed_as or self.name
        return PrecompileHint(self.name, self.op.precompile or listed + options)
