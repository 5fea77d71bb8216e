"""Prints a module for Graphviz: a node for each statement, and a cluster for each kernel."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from flowjit.ir import module as m
from flowjit.ir.module import Module, NumberInput, Variable, View
from flowjit.ir.module_printer import identifier, place_text, type_text

_LONGEST_LINE = 120


class Cluster(NamedTuple):
    title: str
    statements: Sequence[int]


def _quoted(*lines: str) -> str:
    """Graphviz reads escapes and HTML entities in a string, so both are made plain text."""
    short = (x if len(x) <= _LONGEST_LINE else x[:_LONGEST_LINE] + "..." for x in lines if x)
    plain = (x.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for x in short)
    return '"' + "\\n".join(plain) + '"'


def _label(s: m.Statement) -> str:
    if isinstance(s, m.Call | m.LibraryCall):
        name = s.callee.name if isinstance(s, m.Call) else s.name
        head = "library_call " * isinstance(s, m.LibraryCall) + identifier(name)
    else:
        name = head = type(s).__name__.lower()
    of = f" of {identifier(s.source.op)}" if s.source.op != name else ""
    types = list(map(type_text, m.results_of(s)))
    types += [f"writes {type_text(x)}" for x in s.written] if isinstance(s, m.Call) else []
    return _quoted(head + of, ", ".join(types), place_text(s.source))


def _defined(s: m.Statement) -> Sequence[Variable | NumberInput]:
    if isinstance(s, m.Draw):
        return s.seed, s.first
    return [*m.results_of(s), *(x.base for x in (s.written if isinstance(s, m.Call) else ()))]


class _Printer:
    """A statement has a node in each cluster that computes it, or one outside them all."""

    def __init__(self, module: Module, clusters: Sequence[Cluster]) -> None:
        self.module, self.homes = module, defaultdict[int, list[int]](list)
        for number, cluster in enumerate(clusters):
            for k in dict.fromkeys(cluster.statements):
                self.homes[k].append(number)
        # The node of an input, or the last statement that has defined or written to a variable.
        self.origins: dict[Variable | NumberInput, str | int] = {}

    def node(self, k: int, cluster: int) -> str:
        """The statement's node in that cluster, or else in the last one before it."""
        homes = self.homes.get(k)
        if not homes:
            return f"s{k}"
        return f"s{k}_{max((x for x in homes if x <= cluster), default=homes[0])}"

    def declaration(self, k: int, cluster: int) -> str:
        copies = len(self.homes.get(k, ()))
        style = {0: ", color=gray, fontcolor=gray40", 1: ""}.get(copies, ', style="filled,dashed"')
        return f"{self.node(k, cluster)} [label={_label(self.module.statements[k])}{style}]"

    def edges(self, operands: Sequence[m.Operand], head: str, cluster: int) -> Iterator[str]:
        for x in dict.fromkeys(x for x in operands if isinstance(x, View | NumberInput)):
            origin = self.origins[x.base if isinstance(x, View) else x]
            tail = origin if isinstance(origin, str) else self.node(origin, cluster)
            is_view = isinstance(x, View) and x != x.base.whole
            yield f"{tail} -> {head}" + f" [label={_quoted(f' view {type_text(x)}')}]" * is_view


def print_dot(module: Module, clusters: Sequence[Cluster]) -> str:
    """`clusters` are in the order in which their kernels run."""
    p = _Printer(module, clusters)
    font = "fontname=Helvetica, fontsize=10"
    lines = [
        f"graph [{font}, labeljust=l]",
        f"node [{font}, shape=box, style=filled, fillcolor=white]",
        f"edge [{font}]",
    ]
    for k, x in enumerate((*module.inputs, *module.parameters)):
        p.origins[x] = f"v{k}"
        shape = "shape=ellipse" if k < len(module.inputs) else "shape=note, fillcolor=lightyellow"
        lines.append(f"v{k} [label={_quoted(identifier(x.name), type_text(x))}, {shape}]")
    for number, cluster in enumerate(clusters):
        lines.append(f"subgraph cluster_{number} {{")
        lines.append(f"  graph [label={_quoted(cluster.title)}, style=filled, color=lightblue]")
        lines += [f"  {p.declaration(k, number)}" for k in dict.fromkeys(cluster.statements)]
        lines.append("}")
    for k, s in enumerate(module.statements):
        lines += [] if k in p.homes else [p.declaration(k, 0)]
        operands = () if isinstance(s, m.Empty | m.Draw) else s.operands
        for home in p.homes.get(k, [len(clusters)]):
            lines += dict.fromkeys(p.edges(operands, p.node(k, home), home))
        p.origins.update(dict.fromkeys(_defined(s), k))
    if module.outputs:
        lines.append("result [label=return, shape=ellipse]")
        lines += p.edges(module.outputs, "result", len(clusters))
    head = f"digraph {_quoted(identifier(module.name))} {{"
    return "\n".join([head, *(f"  {line}" for line in lines), "}"])
