"""The dispatch modes of `flow.dump`. They list what a function launches, and where each op is from.

A dump shows more than an exported program may hold: traces, other programs, library calls and
copies between devices.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from flowjit.compiler.fake_mode import ConstantFoldingMode, UndoMode, fake_leaf
from flowjit.compiler.journal import Journal
from flowjit.compiler.module_builder import Block, ModuleBuilder, memory_of
from flowjit.compiler.sources import Names
from flowjit.compiler.trace_cache import CompiledTrace
from flowjit.core.executable import Executable
from flowjit.core.modes import LibraryOp
from flowjit.core.tensor import Tensor, wrap
from flowjit.ir import module as m
from flowjit.ir.module import Module, NumberInput, Source, Variable, View
from flowjit.ir.passes.link import Positions
from flowjit.runtime.array import Layout
from flowjit.runtime.array import layout as make_layout
from flowjit.runtime.storage import ForeignStorage, LazyStorage


class LibraryWork(NamedTuple):
    op: LibraryOp
    inputs: Sequence[Layout]


class Launched(NamedTuple):
    work: Executable | LibraryWork
    # These have an item for each statement of the work's own module, or one for a single op.
    sources: Sequence[Source]
    statements: Sequence[range]  # What it became in the dump's module, if there is one.


class DumpBuilder(ModuleBuilder):
    def add_library_call(
        self, name: str, operands: Sequence[Tensor], results: Sequence[Tensor], source: Source
    ) -> None:
        views = tuple(map(self.view, operands))
        self.statements.append(m.LibraryCall(name, views, tuple(map(self._own, results)), source))

    def inline(
        self, module: Module, positions: Positions, given: Sequence[Any], sources: Sequence[Source]
    ) -> tuple[list[range], list[Variable]]:
        """Adds a module's statements. Returns what each became, and the outputs' variables."""
        for x in module.parameters:
            entry = x.name, given[positions[x]]
            known = self.known[id(memory_of(entry[1]))]
            known += [entry] * all(tensor is not entry[1] for _, tensor in known)
        new: dict[Variable, Variable] = {}

        def tensor(x: View) -> Tensor:
            whole = given[positions[x.base]]
            layout = make_layout(x.dtype, x.shape, x.strides, whole._layout.device)
            return wrap(whole._storage, layout, whole._offset + x.offset * x.dtype.itemsize)

        def operand(x: m.Operand) -> Any:
            if isinstance(x, View):
                return x._replace(base=new[x.base]) if x.base in new else self.view(tensor(x))
            return given[positions[x]] if isinstance(x, NumberInput) else x

        def add(s: m.Statement, source: Source) -> None:
            if isinstance(s, m.Draw):
                return  # The caller has drawn the numbers. The op that takes them adds the draw.
            new.update({x: replace(x) for x in m.results_of(s)})
            if isinstance(s, m.Empty):
                self.statements.append(m.Empty(new[s.result], source))
                return
            for x in s.written if isinstance(s, m.Call) else ():
                if x.base not in new:
                    self._make_writable(tensor(x), source)
            operands = list(map(operand, s.operands))
            self._numbers(operands, source)
            if not isinstance(s, m.Check):
                s = replace(s, results=tuple(new[x] for x in s.results))
            self.statements.append(replace(s, operands=tuple(operands), source=source))

        ranges = []
        for statement, source in zip(module.statements, sources, strict=True):
            first = len(self.statements)
            add(statement, source)
            ranges.append(range(first, len(self.statements)))
        return ranges, [new[x.base] for x in module.outputs]

    def bind(self, variable: Variable, result: Tensor) -> None:
        memory = memory_of(result)
        self.own[id(memory)] = Block(variable, memory, 0)
        self.filled.pop(id(memory), None)


def _results(work: Executable, made: Any) -> Sequence[Tensor]:
    return made if len(work.outputs) > 1 else [made] * len(work.outputs)


class DumpMode(UndoMode):
    builder: DumpBuilder | None

    def __init__(
        self, journal: Journal, names: Names, builder: DumpBuilder | None, fuses: bool
    ) -> None:
        super().__init__(journal, builder)
        self.names, self.takes_traces = names, fuses
        self.launched: list[Launched] = []
        self._is_replaying = False

    def source(self, op: str) -> Source:
        return self.names.source(op)[0]

    def _count(self) -> int:
        return len(self.builder.statements) if self.builder else 0

    def _added_since(self, first: int) -> list[range]:
        return [range(first, self._count())] if self.builder else []

    def _hide_reference(self, result: Tensor) -> None:
        """Backward copies a gradient whose storage has another reference, such as the builder's."""
        storage = result._storage
        if storage is memory_of(result):
            kind = LazyStorage if storage.address else ForeignStorage
            result._storage = kind(storage, storage.address, storage.nbytes)
            self.journal.mark_new(result._storage)

    def made_empty(self, tensor: Tensor, op: str) -> None:
        super().made_empty(tensor, op)
        self._hide_reference(tensor)

    def run(self, work: Executable, operands: tuple[Any, ...]) -> Any:
        if self._is_replaying:
            return self._launch(work, operands)
        if self.builder and (found := work.as_module()):
            return self._run_module(self.builder, work, *found, operands)
        first = self._count()
        if self.builder:
            made = super().run(work, operands)
            sources = [self.builder.statements[-1].source]
            for result in _results(work, made):
                if not any(result is x for x in operands):
                    self._hide_reference(result)
        else:
            sources, made = sources_of(work, operands, self.names), self._launch_all(work, operands)
        self.launched.append(Launched(work, sources, self._added_since(first)))
        return made

    def _launch_all(self, work: Executable, operands: tuple[Any, ...]) -> Any:
        """The ops of a trace may come back to `run` one by one."""
        self._is_replaying = isinstance(work, CompiledTrace)
        try:
            return self._launch(work, operands)
        finally:
            self._is_replaying = False

    def _run_module(
        self,
        builder: DumpBuilder,
        work: Executable,
        module: Module,
        positions: Positions,
        operands: tuple[Any, ...],
    ) -> Any:
        sources = sources_of(work, operands, self.names)
        statements, outputs = builder.inline(module, positions, operands, sources)
        made = self._launch_all(work, operands)
        for variable, result in zip(outputs, _results(work, made), strict=True):
            builder.bind(variable, result)
        self.launched.append(Launched(work, sources, statements))
        return made

    def transferred(self, source: Tensor, result: Tensor) -> None:
        if self.builder:
            self.builder.add_transfer(source, result)
            self._hide_reference(result)

    def _library_results(self, call: LibraryOp, operands: Sequence[Tensor]) -> list[Tensor]:
        return call.run(*operands)

    def call_library(self, call: LibraryOp, operands: Sequence[Tensor]) -> list[Tensor]:
        source, first = self.source(call.name), self._count()
        results = self._library_results(call, operands)
        if self.builder:
            self.builder.add_library_call(call.name, operands, results, source)
        work = LibraryWork(call, [x._layout for x in operands])
        self.launched.append(Launched(work, [source], self._added_since(first)))
        return results


class FakeDumpMode(DumpMode, ConstantFoldingMode):
    builder: DumpBuilder | None

    def _library_results(self, call: LibraryOp, operands: Sequence[Tensor]) -> list[Tensor]:
        if all(map(self._is_real, operands)):
            return call.run(*operands)
        return list(map(fake_leaf, call.outputs))


class FakeGpuDumpMode(FakeDumpMode):
    """Every tensor on a GPU is fake, even a constant, so the GPU need not exist."""

    needs_devices = False

    def allocate(self, layout: Layout, op: str) -> Tensor:
        return super().allocate(layout, op) if layout.device == "cpu" else fake_leaf(layout)

    def _is_constant(self, work: Executable, operands: tuple[Any, ...]) -> bool:
        return work.device == "cpu" and super()._is_constant(work, operands)


def sources_of(work: Executable, operands: tuple[Any, ...], names: Names) -> list[Source]:
    """The source of each statement of the work's module, or that of a single op."""
    if isinstance(work, CompiledTrace):
        return work.sources(operands)
    found = work.as_module()
    return [x.source for x in found[0].statements] if found else [names.source(work.name)[0]]
