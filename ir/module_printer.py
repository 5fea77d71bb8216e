"""Prints a module as one connected function, and then each graph and routine that it calls."""

import json
import re
from collections import Counter, defaultdict
from itertools import count

from flowjit.ir import graph as g
from flowjit.ir import module as m
from flowjit.ir import printer
from flowjit.ir.affine import is_row_major
from flowjit.ir.module import Module, NumberInput, Variable, View
from flowjit.ir.size_expr import Evaluator


def identifier(name: str) -> str:
    """A user's name. It is quoted unless it is plain, so it cannot be taken for other syntax."""
    return name if re.fullmatch(r"(?!\d+$)[\w.]+", name, re.ASCII) else json.dumps(name)


def place_text(source: m.Source) -> str:
    """The layer and the line that a statement comes from."""
    layer = [f"in {identifier(source.layer)}"] * bool(source.layer)
    return ", ".join(layer + [f"{identifier(source.file)}:{source.line}"] * bool(source.file))


def source_text(source: m.Source) -> str:
    place = place_text(source)
    return identifier(source.op) + (" " if source.layer else ", " if place else "") + place


def type_text(x: Variable | View | NumberInput) -> str:
    return "number" if isinstance(x, NumberInput) else f"{x.dtype.short}{list(x.shape)}"


class _Printer:
    def __init__(self, module: Module) -> None:
        self.unused = (f"%{number}" for number in count())
        self.names: dict[Variable | NumberInput | View, str] = {
            x: f"%{identifier(x.name)}" if x.name else next(self.unused)
            for x in (*module.inputs, *module.parameters)
        }
        self.lines: list[str] = []
        self.callees: dict[m.Callee, str] = {}
        self.graphs: dict[tuple[str, str], str] = {}  # Each one's name, by its op and its text.
        self.overloads: Counter[str] = Counter()

    def define(self, *values: Variable | NumberInput) -> str:
        self.names |= {x: next(self.unused) for x in values}
        return f"{', '.join(self.names[x] for x in values)} = " if values else ""

    def operand(self, x: m.Operand) -> str:
        if isinstance(x, NumberInput):
            return self.names[x]
        if not isinstance(x, View):
            return repr(x)
        if x == x.base.whole:
            return self.names[x.base]
        if x not in self.names:
            self.names[x] = next(self.unused)
            place = f"{self.names[x.base]} strides={list(x.strides)} offset={x.offset}"
            self.lines.append(f"{self.names[x]} = view {place} : {type_text(x)}")
        return self.names[x]

    def callee(self, callee: m.Callee) -> str:
        if callee not in self.callees:
            key = callee.name, printer.print_graph(callee.graph, "")
            if key not in self.graphs:
                earlier = self.overloads[callee.name]
                self.overloads[callee.name] += 1
                self.graphs[key] = identifier(callee.name + f".{earlier}" * bool(earlier))
            self.callees[callee] = self.graphs[key]
        return self.callees[callee]

    def statement(self, s: m.Statement) -> str:
        if isinstance(s, m.Empty):
            return f"{self.define(s.result)}empty : {declared(s.result)}"
        if isinstance(s, m.Draw):
            return f"{self.define(s.seed, s.first)}draw {s.count}"
        first, *rest = operands = [*map(self.operand, s.operands)] or [""]
        if isinstance(s, m.Check):
            shown = f" ({', '.join(rest)})" if rest else ""
            return f"check {first} else {s.error} {json.dumps(s.message)}{shown}"
        types = f" : {', '.join(map(declared, s.results))}" if s.results else ""
        if isinstance(s, m.LibraryCall):
            head, writes = f"library_call @{identifier(s.name)}", ""
        else:
            head, targets = f"call @{self.callee(s.callee)}", [*map(self.operand, s.written)]
            writes = f" writes {', '.join(targets)}" if targets else ""
        return f"{self.define(*s.results)}{head}({', '.join(operands)}){writes}{types}"


def declared(x: Variable | NumberInput) -> str:
    """A variable's type, with its strides unless it is row-major."""
    if isinstance(x, NumberInput):
        return type_text(x)
    # Size expressions cannot be multiplied, so they are compared at large, unequal values.
    example = Evaluator(defaultdict(count(1009, 2).__next__))
    shape, strides = (tuple(map(example, sizes)) for sizes in (x.shape, x.strides))
    return type_text(x) + f" strides={list(x.strides)}" * (not is_row_major(shape, strides))


def print_module(module: Module, sources: bool = True) -> str:
    """Without `sources`, the text is the same for two modules only if they compute the same."""
    p = _Printer(module)
    inputs = ", ".join(f"{p.names[x]}: {declared(x)}" for x in module.inputs)
    p.lines += [f"requires {x}" for x in module.requires]
    p.lines += [f"param {p.names[x]} : {declared(x)}" for x in module.parameters]
    for statement in module.statements:
        text = p.statement(statement)
        p.lines.append(f"{text}  // {source_text(statement.source)}" if sources else text)
    returned = ", ".join(map(p.operand, module.outputs))
    p.lines.append(f"return {returned}".rstrip())
    head = f"module @{identifier(module.name)}({inputs}) {{"
    graphs = {name: callee.graph for callee, name in p.callees.items()}
    results = (x for graph in graphs.values() for x in graph.values if isinstance(x, g.Result))
    return "\n\n".join(
        [
            "\n".join([head, *(f"  {line}" for line in p.lines), "}"]),
            *(printer.print_graph(graph, name) for name, graph in graphs.items()),
            *map(printer.print_routine, dict.fromkeys(x.call.routine for x in results)),
        ]
    )
