"""`ModuleBuilder`: makes a module of the ops that a dispatch mode sees a function launch.

Each storage that an op makes becomes a variable, and each tensor a view of one. A tensor that was
there before the call, or that Python has filled, becomes a parameter.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from flowjit.compiler.sources import Names
from flowjit.core import host
from flowjit.core.errors import set_op_name
from flowjit.core.op import Specialization
from flowjit.core.tensor import Tensor, wrap
from flowjit.ir import affine, build_module, sizes
from flowjit.ir import graph as g
from flowjit.ir import module as m
from flowjit.ir.module import Module, NumberInput, Operand, Source, Variable, View
from flowjit.ir.sizes import Span
from flowjit.runtime.array import layout as make_layout
from flowjit.runtime.storage import ForeignStorage, Storage


def memory_of(tensor: Tensor) -> Storage:
    """The storage that owns the tensor's memory, under any aliases and wrappers."""
    storage = tensor._storage
    while isinstance(storage, ForeignStorage) and isinstance(storage.owner, Storage):
        storage = storage.owner
    return storage


def _offset(tensor: Tensor) -> int:
    """In bytes, from the start of `memory_of(tensor)`."""
    own, root = tensor._storage.address, memory_of(tensor).address
    return tensor._offset + (own - root if own and root else 0)


def _bytes(tensor: Tensor) -> Span:
    """The bytes that it covers at the example's sizes."""
    layout = tensor._layout.lowered
    shape, strides = (tuple(map(sizes.example, x)) for x in (layout.shape, layout.strides))
    span, first = affine.span(shape, strides), sizes.example(_offset(tensor))
    return Span(*(first + x * layout.dtype.itemsize for x in (span.start, span.stop)))


def _holds(outer: Span, inner: Span) -> bool:
    return not inner or (outer.start <= inner.start and inner.stop <= outer.stop)


def _variable_for(tensor: Tensor, name: str) -> tuple[Variable, int]:
    """A variable over the tensor's bytes, and where it starts. It is flat if they have gaps."""
    x = tensor._layout.lowered
    span = affine.span(x.shape, x.strides)
    if x.contiguous:
        return build_module.row_major(x.dtype, x.shape, name), _offset(tensor)
    if not span.start and span.stop == x.numel and not affine.may_overlap(x.shape, x.strides):
        return Variable(x.dtype, x.shape, x.strides, name), _offset(tensor)
    start = _offset(tensor) + span.start * x.dtype.itemsize
    return build_module.row_major(x.dtype, (span.size,), name), start


class Block(NamedTuple):
    variable: Variable
    memory: Storage  # Holding it keeps its `id` from being used again.
    start: int  # In bytes.

    @property
    def bytes(self) -> Span:
        count = sizes.example(affine.span(self.variable.shape, self.variable.strides).size)
        return Span(self.start, self.start + count * self.variable.dtype.itemsize)


class ModuleBuilder:
    def __init__(self, names: Names) -> None:
        self.names = names
        self.inputs: list[Variable] = []
        self.parameters: dict[Variable, Tensor] = {}  # With their values.
        self.copied: set[Variable] = set()  # The parameters whose values are a snapshot.
        self.statements: list[m.Statement] = []
        # These are by the `id` of the storage.
        self.own: dict[int, Block] = {}  # The blocks of the inputs and the results.
        self.outside: dict[int, list[Block]] = defaultdict(list)  # The parameters' blocks.
        self.filled: dict[int, Tensor] = {}  # New tensors that Python gives their values.
        self.known: dict[int, list[tuple[str, Tensor]]] = defaultdict(list)
        for name, tensor in names.tensors.values():
            self.known[id(memory_of(tensor))].append((name, tensor))
        # Each name that is taken, with the last number that has been put after it.
        self._used_names = dict.fromkeys(names.state_names, 0)
        self._reserved = set(names.state_names)  # No input or constant may take these.
        # The draws that no op has taken yet, by their seed and position.
        self._draws: dict[tuple[int, int], list[m.Draw]] = {}

    @property
    def last_draw(self) -> m.Draw | None:
        """The latest draw that no op has taken."""
        return next((x[-1] for x in reversed(self._draws.values())), None)

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self._used_names:
            self._used_names[wanted] += 1
            name = f"{wanted}.{self._used_names[wanted]}"
        self._used_names[name] = 0
        return name

    def _parameter_name(self, tensor: Tensor, wanted: str) -> str:
        if id(tensor) in self.names.state and wanted in self._reserved:
            self._reserved.remove(wanted)
            return wanted
        return self.unique(wanted or "constant")

    def _own(self, tensor: Tensor, name: str = "") -> Variable:
        memory, (variable, start) = memory_of(tensor), _variable_for(tensor, name)
        self.own[id(memory)] = Block(variable, memory, start)
        self.filled.pop(id(memory), None)
        return variable

    def add_input(self, name: str, tensor: Tensor) -> None:
        self.inputs.append(self._own(tensor, self.unique(name)))

    def allocated(self, tensor: Tensor) -> None:
        self.filled[id(memory_of(tensor))] = tensor

    def add_empty(self, tensor: Tensor, op: str) -> None:
        self.statements.append(m.Empty(self._own(tensor), self.names.source(op)[0]))

    def add_transfer(self, source: Tensor, result: Tensor) -> None:
        """A module knows no device, so this is a plain copy."""
        copy = build_module.copy(self.view(source), self.names.source("to")[0])
        self.statements.append(replace(copy, results=(self._own(result),)))

    def add_draw(self, count: int, drawn: tuple[int, int]) -> None:
        draw = m.Draw(count, NumberInput(), NumberInput(), Source("draw"))
        self._draws.setdefault(drawn, []).append(draw)

    def _preference(self, holder: tuple[str, Tensor]) -> tuple[bool, int, bool]:
        name, tensor = holder
        return not name, _bytes(tensor).size, id(tensor) not in self.names.state

    def _add_parameter(self, tensor: Tensor) -> Block:
        """Adds the smallest known tensor that contains this one, to include no other data."""
        memory, wanted = memory_of(tensor), _bytes(tensor)
        holders = [x for x in self.known.get(id(memory), ()) if _holds(_bytes(x[1]), wanted)]
        dtype, device = tensor._layout.dtype.real, tensor._layout.device
        if holders:
            name, whole = min(holders, key=self._preference)
        elif id(memory) in self.filled:
            name, whole = "", self.filled[id(memory)]
        elif sizes.has_symbols((*tensor._layout.sizes, tensor._offset)):
            everything = make_layout(dtype, (memory.nbytes // dtype.itemsize,), None, device)
            name, whole = "", wrap(memory, everything)
        else:
            name, whole = "", tensor
        variable, start = _variable_for(whole, self._parameter_name(whole, name))
        layout = make_layout(variable.dtype, variable.shape, variable.strides, device)
        value = wrap(memory, layout, start)
        # Python or a later op may change a new tensor.
        is_copied = not holders and memory.address
        self.copied.update([variable] if is_copied else [])
        self.parameters[variable] = host.copy_of(value) if is_copied else value
        self.outside[id(memory)].append(block := Block(variable, memory, start))
        return block

    def _block(self, tensor: Tensor) -> Block:
        key = id(memory_of(tensor))
        if key in self.own:
            return self.own[key]
        wanted = _bytes(tensor)
        found = next((x for x in self.outside[key] if _holds(x.bytes, wanted)), None)
        return found or self._add_parameter(tensor)

    def view(self, tensor: Tensor) -> View:
        x, block = tensor._layout.lowered, self._block(tensor)
        offset = (_offset(tensor) - block.start) // x.dtype.itemsize
        return View(block.variable, x.dtype, x.shape, x.strides, offset)

    def _make_writable(self, tensor: Tensor, source: Source) -> None:
        """Each call fills a new tensor again, so each call writes to its own copy of the values."""
        key = id(memory_of(tensor))
        if key in self.filled:
            block = self._block(self.filled.pop(key))
            copy = build_module.copy(block.variable.whole, source)
            own = replace(block.variable, name="")
            self.statements.append(replace(copy, results=(own,)))
            self.own[key] = block._replace(variable=own)

    def copy(self, view: View, source: Source) -> View:
        self.statements.append(copy := build_module.copy(view, source))
        return copy.results[0].whole

    def _numbers(self, operands: list[Any], source: Source) -> None:
        """Puts a draw in place of its numbers, and wraps an int as the launcher would."""
        for k, x in enumerate(operands):
            if type(x) is int and x >= 2**63:
                operands[k] = x - 2**64
            drawn: Any = tuple(operands[k : k + 2])
            if all(type(x) is int for x in drawn) and drawn in self._draws:
                draw = self._draws[drawn].pop(0)
                if not self._draws[drawn]:
                    del self._draws[drawn]
                operands[k : k + 2] = draw.seed, draw.first
                self.statements.append(replace(draw, source=source))

    def prepare(self, work: Specialization, given: Sequence[Any]) -> m.Call:
        """The call, without results. This must come before the op runs, which may write."""
        source, in_errors = self.names.source(work.name)
        self._in_errors = in_errors
        for k in work.written:
            self._make_writable(given[k], source)
        # A trace runs an op's checks alone, when its other operands may not be computed yet.
        read = work.inputs if work.outputs or work.written else work.checked
        operands: list[Any] = [
            self.view(x) if k in read else 0 if k in work.inputs else x for k, x in enumerate(given)
        ]
        self._numbers(operands, source)
        for target in (operands[k] for k in work.written):
            for k in work.inputs.keys() - work.written:
                is_safe = _is_same(operands[k], target) and _is_pointwise_in(work.graph, k)
                if operands[k].base is target.base and not is_safe:
                    operands[k] = self.copy(operands[k], source)
        if work.op.placed_by_caller:
            self._address = operands.pop()
        return m.Call(work.lowering.callee, tuple(operands), (), source)

    def add(self, call: m.Call, work: Specialization, made: Any) -> None:
        if work.op.placed_by_caller:
            made = next(x for x in reversed(self.filled.values()) if x._address == self._address)
        results = (made if isinstance(made, tuple) else (made,)) if work.outputs else ()
        call = replace(call, results=tuple(map(self._own, results)))
        if not work.checks:
            self.statements.append(call)
            return
        checks = [replace(x, message=self._renamed(x.message)) for x in work.graph.checks]
        self.statements += build_module.with_checks(call, checks)

    def _renamed(self, message: str) -> str:
        error = RuntimeError(message)
        if self._in_errors:
            set_op_name(error, self._in_errors)
        return str(error)

    def finish(self, name: str, outputs: Sequence[View]) -> Module:
        inputs, parameters = tuple(self.inputs), tuple(self.parameters)
        return Module(name, inputs, parameters, tuple(self.statements), tuple(outputs))


def _is_same(left: Operand, right: Operand) -> bool:
    """Compares sizes by their polynomials, so it logs no guard."""
    return hash(left) == hash(right) and left == right


def _is_pointwise_in(graph: g.Graph, position: int) -> bool:
    """Whether each written element depends on that input only at the same index."""
    reached: set[g.Value] = set()
    for value in graph.values:
        if isinstance(value, g.Input) and value.position == position:
            reached.add(value)
        elif not reached.isdisjoint(value.sources) and not isinstance(value, g.Check):
            in_place = isinstance(value, g.Update) and value.index == affine.identity(
                len(value.shape)
            )
            if not (in_place or isinstance(value, g.Map | g.Materialize)):
                return False
            reached.add(value)
    return True
