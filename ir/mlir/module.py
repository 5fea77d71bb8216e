"""A module as the function `@forward`: its arguments, its statements and its results."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import partial

from flowjit.ir import affine, combiners
from flowjit.ir import graph as g
from flowjit.ir import module as m
from flowjit.ir.dtypes import BOOL, F64, I64
from flowjit.ir.loops import Routine
from flowjit.ir.mlir import lazy, loops, scalar, shapes
from flowjit.ir.mlir.builder import (
    INDEX,
    Builder,
    Scalar,
    Tensor,
    Value,
    indented,
    names,
    string,
    symbol,
    types,
)
from flowjit.ir.mlir.graph import GraphPrinter, reduce
from flowjit.ir.mlir.lazy import Lazy, Splat
from flowjit.ir.mlir.memory import Memory
from flowjit.ir.mlir.polynomial import Atom, Size, canonical, of_atom, terms_of
from flowjit.ir.mlir.routine import print_routine
from flowjit.ir.module import Module, NumberInput, Variable, View
from flowjit.ir.module_printer import source_text
from flowjit.ir.size_expr import Requirement, is_float
from flowjit.ir.size_expr import symbol as size_symbol


def _symbols(module: Module) -> dict[str, Size]:
    """Each symbol with its range. One that is required to have a single value is that number."""
    ranges = dict.fromkeys(module.symbols, (0.0, math.inf))
    for x in (x for x in module.requires if x.size.op == "symbol"):
        low, high = ranges[x.size.args[0]]
        greatest = high if x.greatest is None else min(high, x.greatest)
        ranges[x.size.args[0]] = max(low, x.least or 0), greatest
    return {
        name: int(low) if low == high else of_atom(Atom(size_symbol(name), (low, high)))
        for name, (low, high) in ranges.items()
    }


def _integers(module: Module) -> set[NumberInput]:
    """The numbers that some op takes as an integer or a bool."""
    calls = (s for s in module.statements if isinstance(s, m.Call))
    uses = ((s, x) for s in calls for x in s.callee.graph.values if isinstance(x, g.Scalar))
    given = (s.operands[x.position] for s, x in uses if not x.dtype.is_floating_point)
    return {x for x in given if isinstance(x, NumberInput)}


def _attributes(value: Value, **texts: str) -> str:
    texts |= {"dtype": value.dtype.name} if value.dtype.kind == "uint" else {}
    pairs = ", ".join(f"flowjit.{key} = {string(text)}" for key, text in texts.items())
    return f" {{{pairs}}}" if pairs else ""


def _listed(items: Sequence[str]) -> list[str]:
    return indented([f"{x}," for x in items[:-1]] + list(items[-1:]))


class _Printer:
    def __init__(self, module: Module) -> None:
        self.module, self.b = module, Builder()
        self.memory = Memory(self.b)
        self.numbers: dict[NumberInput, Scalar] = {}
        self.arguments: list[str] = []
        self.generator: list[Scalar] = []  # Its seed, and the position of its next number.
        self.locations: dict[str, str] = {}
        self.functions: dict[Hashable, str] = {}  # The names of the private ones.
        self.overloads: Counter[str] = Counter()
        self.private: list[str] = []
        self.read = {x.base for x in module.outputs}
        for s in module.statements:
            # An assertion's message cannot show values.
            self.read.update(
                x.base for x in [*m.views_of(s)][: 1 if isinstance(s, m.Check) else None]
            )

    def _argument(self, value: Value, role: str, name: str) -> None:
        self.arguments.append(f"{value.name}: {value.type}{_attributes(value, **{role: name})}")

    def add_arguments(self) -> None:
        b, module = self.b, self.module
        integers = _integers(module) if NumberInput in map(type, module.inputs) else set()
        for role, given in (("input", module.inputs), ("parameter", module.parameters)):
            for x in given:
                name = b.name(x.name or role)
                if isinstance(x, Variable):
                    self.memory.tensors[x] = Tensor(name, x.dtype, x.shape)
                    self._argument(self.memory.tensors[x], role, x.name)
                else:
                    self.numbers[x] = Scalar(name, I64 if x in integers else F64)
                    self._argument(self.numbers[x], role, x.name)
        for name in ("seed", "position") if module.draws else ():
            self.generator.append(Scalar(b.name(name), I64))
            self._argument(self.generator[-1], "generator", name)

    def _assert(self, holds: Scalar, message: str) -> None:
        self.b.add(f"cf.assert {holds.name}, {string(message)}")

    def _bind(self, size: Size, extent: Scalar) -> None:
        """If `size` is linear in a symbol that has no value yet, solves for it."""
        b, ((monomial, scale), *rest) = self.b, terms_of(size)
        is_linear = len(monomial) == 1 and not any(x for x, _ in rest)
        if is_linear and (own := monomial[0].size).op == "symbol" and own.args[0] not in b.symbols:
            if rest:
                extent = scalar.apply(b, "sub", extent, b.constant(rest[0][1]))
            if scale != 1:
                extent = scalar.apply(b, "quot", extent, b.constant(scale))
            b.symbols[own.args[0]] = extent

    def bind_symbols(self, written: Module, symbols: dict[str, Size]) -> None:
        """Takes the symbols from the inputs' sizes, and asserts that all those sizes fit."""
        b, dims = self.b, []
        for x, own in zip(self.module.inputs, written.inputs, strict=True):
            if not (isinstance(x, Variable) and isinstance(own, Variable)):
                continue
            tensor, sizes = self.memory.tensors[x], list[Size](own.shape)
            for k in (k for k, size in enumerate(x.shape) if not isinstance(size, int)):
                text = f"tensor.dim {tensor.name}, {b.constant(k).name} : {tensor.type}"
                is_new = sizes[k].op == "symbol" and sizes[k].args[0] not in b.symbols
                extent = b.pure(Scalar("", INDEX), text, sizes[k].args[0] if is_new else "")
                self._bind(x.shape[k], extent)
                dims.append((extent, x.shape[k], f"{x.name}.shape[{k}] == {sizes[k]}"))
        free = (name for name, x in symbols.items() if not isinstance(x, int))
        if missing := [name for name in free if name not in b.symbols]:
            raise NotImplementedError(f"MLIR: no size of an input gives the value of {missing[0]}")
        for extent, size, text in dims:
            if (expected := scalar.number(b, size)) != extent:
                self._assert(scalar.apply(b, "eq", extent, expected), f"requires {text}")

    def require(self, x: Requirement, size: Size) -> None:
        b = self.b
        if isinstance(size, int) and x.least == size == x.greatest:
            return  # The types say it.
        bounds = [y for y in (x.least, x.greatest) if y is not None]
        dtype = F64 if any(map(is_float, [size, *bounds])) else INDEX
        value, constant = scalar.number(b, size, dtype), partial(b.constant, dtype=dtype)
        tests = [("ne", value, constant(y)) for y in x.excluded]
        tests += [] if x.least is None else [("le", constant(x.least), value)]
        tests += [] if x.greatest is None else [("le", value, constant(x.greatest))]
        for op, left, right in tests:
            self._assert(scalar.apply(b, op, left, right), f"requires {x}")

    def _private(self, key: Hashable, name: str) -> tuple[str, bool]:
        """The name of a private function, and whether it is new. No name is one of C's library."""
        if is_new := key not in self.functions:
            earlier = self.overloads[name]
            self.overloads[name] += 1
            self.functions[key] = symbol(name + f"#{earlier}" * bool(earlier))
        return self.functions[key], is_new

    def _routine(self, routine: Routine) -> str:
        name, is_new = self._private(routine, f"routine.{routine.name}")
        self.private += ["", *print_routine(routine, name)] if is_new else []
        return name

    def _operand(self, call: m.Call, value: g.Input | g.Scalar) -> Lazy:
        given = call.operands[value.position]
        if isinstance(given, View):
            return self.memory.read(given)
        if isinstance(given, NumberInput):
            return Splat(scalar.cast(self.b, self.numbers[given], value.dtype), value.shape)
        return Splat(scalar.number(self.b, given, value.dtype), value.shape)

    def _call(self, call: m.Call) -> None:
        b, graph = self.b, call.callee.graph
        outputs = dict(zip(call.results, graph.outputs, strict=True))
        outputs = {x: value for x, value in outputs.items() if x in self.read} or outputs
        # A scatter goes straight into the variable, since its table may be a view that overlaps.
        direct = [
            new
            for target, new in graph.writes
            if isinstance(new, g.Scatter) and new.sources[0] is target
        ]
        roots = [
            x for _, new in graph.writes for x in (new.sources[1:] if new in direct else [new])
        ]
        printer = GraphPrinter(b, partial(self._operand, call), self._routine)
        printer.compute([*outputs.values(), *roots])
        for x, value in outputs.items():
            found = lazy.reindex(printer.values[value], x.shape, affine.identity(len(x.shape)))
            self.memory.tensors[x] = lazy.materialize(b, found)
        for view, (_, new) in zip(call.written, graph.writes, strict=True):
            if isinstance(new, g.Scatter) and new in direct:
                self.memory.write(view, partial(printer.scatter, new))
            else:
                found = lazy.reindex(
                    printer.values[new], view.shape, affine.identity(len(new.shape))
                )
                self.memory.write(view, partial(lazy.update, b, new=found))

    def _check(self, check: m.Check) -> None:
        holds, *shown = check.operands
        assert isinstance(holds, View)
        every = combiners.min_max(BOOL, "min")
        (result,) = reduce(self.b, every, range(len(holds.shape)), [self.memory.read(holds)])
        known = {f"{{{k}}}": str(x) if isinstance(x, int) else "?" for k, x in enumerate(shown)}
        message = re.sub(r"\{\d+\}", lambda found: known.get(found[0], found[0]), check.message)
        self._assert(loops.extract(self.b, result, ()), f"{check.error}: {message}")

    def _value(self, x: m.Operand) -> Value:
        if isinstance(x, View):
            return lazy.materialize(self.b, self.memory.read(x))
        if isinstance(x, NumberInput):
            return self.numbers[x]
        return scalar.number(self.b, x, F64 if is_float(x) else I64)

    def _library_call(self, call: m.LibraryCall) -> None:
        operands = list(map(self._value, call.operands))
        kinds = [Tensor("", x.dtype, x.shape) for x in call.results]
        signature = f"({types(operands)}) -> ({types(kinds)})"
        name, is_new = self._private((call.name, signature), f"library.{call.name}")
        self.private += ["", f"func.func private {name}{signature}"] * is_new
        results = self.b.define(kinds, f"func.call {name}({names(operands)}) : {signature}")
        self.memory.tensors.update(zip(call.results, results, strict=True))

    def _locate(self, source: m.Source) -> None:
        text = string(source.op + f" in {source.layer}" * bool(source.layer))
        text += f"({string(source.file)}:{source.line}:0)" if source.file else ""
        self.b.location = f" loc({self.locations.setdefault(text, f'#loc{len(self.locations)}')})"
        self.b.comment(source_text(source))

    def add_statements(self) -> None:
        b, source = self.b, None
        for s in self.module.statements:
            if s.source != source:
                self._locate(source := s.source)
            match s:
                case m.Call():
                    self._call(s)
                case m.Empty():
                    self.memory.tensors[s.result] = shapes.empty(b, s.result.dtype, s.result.shape)
                case m.Check():
                    self._check(s)
                case m.Draw():
                    self.numbers[s.seed], self.numbers[s.first] = _, first = self.generator
                    self.generator[1] = scalar.apply(
                        b, "add", first, scalar.number(b, s.count, I64)
                    )
                case m.LibraryCall():
                    self._library_call(s)
        b.location = ""

    def finish(self) -> str:
        module = self.module
        results: list[tuple[Value, dict[str, str]]] = [(self._value(x), {}) for x in module.outputs]
        for x in (*module.inputs, *module.parameters):
            if isinstance(x, Variable) and x in module.written:
                results.append((self.memory.tensors[x], {"writes": x.name}))
        results += [(x, {"generator": "position"}) for x in self.generator[1:]]
        function = [
            "func.func @forward(",
            *_listed(self.arguments),
            ") -> (",
            *_listed([x.type + _attributes(x, **texts) for x, texts in results]),
            ") {",
            *self.b.finish([x for x, _ in results]),
            "}",
        ]
        head = f"module {symbol(module.name or 'program')} {{"
        locations = [f"{alias} = loc({text})" for text, alias in self.locations.items()]
        return "\n".join([head, *indented([*function, *self.private]), "}", *locations])


def print_mlir(module: Module) -> str:
    """Raises `NotImplementedError` for the few programs that tensors cannot express."""
    symbols = _symbols(module)
    convert = partial(canonical, symbols=symbols)
    printer = _Printer(m.map_sizes(module, convert) if symbols else module)
    printer.add_arguments()
    printer.bind_symbols(module, symbols)
    for x in module.requires:
        printer.require(x, convert(x.size))
    printer.add_statements()
    return printer.finish()
