"""Lists the kernels that a call launches, under the names that dumps and profiles share."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from flowjit.compiler.dump_mode import Launched, LibraryWork
from flowjit.core import arguments
from flowjit.core.executable import Executable
from flowjit.ir import module as m
from flowjit.ir.kernel import Kernel, OpName, Program, RoutineKernel, TileLoop
from flowjit.ir.module import Source, Variable, View
from flowjit.ir.module_printer import identifier
from flowjit.lowering import scheduler
from flowjit.lowering.schedule import KernelVariant
from flowjit.lowering.target import Target
from flowjit.runtime import settings
from flowjit.runtime.array import Layout

_MOST_SHOWN = 3  # Of a kernel's layers, lines, inputs and outputs.


def ops_text(ops: Iterable[str]) -> str:
    return ", ".join(op if n == 1 else f"{op}×{n}" for op, n in Counter(ops).items())


def statements_of(kernel: Kernel | RoutineKernel) -> list[int]:
    """The numbers of the statements that a fused kernel computes. A single op is number 0."""
    return list(dict.fromkeys(x.statement for x in kernel.ops if isinstance(x, OpName))) or [0]


def _listed(items: Iterable[str]) -> str:
    found = list(items)
    return ", ".join(found if len(found) <= _MOST_SHOWN else [*found[:_MOST_SHOWN], "..."])


def is_backward(source: Source) -> bool:
    return source.op.endswith("Backward")


def layers_text(sources: Sequence[Source], rename: Callable[[str], str]) -> str:
    layers = _listed(dict.fromkeys(name for x in sources if x.layer and (name := rename(x.layer))))
    return f"{layers} (backward)".lstrip() if any(map(is_backward, sources)) else layers


def aligned(lines: Sequence[Sequence[str]], left: int) -> list[str]:
    """The columns after the first `left` are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligners = [str.ljust] * left + [str.rjust] * len(widths)
    return [
        "  ".join(align(x, n) for align, x, n in zip(aligners, line, widths, strict=False)).rstrip()
        for line in lines
    ]


def _shapes_text(*sides: Iterable[Layout | Variable | View]) -> str:
    types = (_listed(f"{x.dtype.short}{list(x.shape)}" for x in side) for side in sides)
    return " -> ".join(filter(None, types))


def _fused_shapes(statements: Sequence[m.Statement]) -> str:
    """What the statements take from the rest of the module, and what none of them uses."""
    made = dict.fromkeys(x for s in statements for x in m.results_of(s))
    read = dict.fromkeys(x for s in statements for x in m.views_of(s))
    written = dict.fromkeys(x for s in statements if isinstance(s, m.Call) for x in s.written)
    used = {x.base for x in read}
    outputs: list[Variable | View] = [*(x for x in made if x not in used), *written]
    return _shapes_text((x for x in read if x.base not in made), outputs)


class Code(NamedTuple):
    """One kernel of a program, or a library call, which has no code of ours."""

    ops: Sequence[str]
    statements: Sequence[int]  # Of the module that the program comes from.
    shapes: str
    schedule: str
    variants: Sequence[KernelVariant] = ()
    name: str = ""  # Of the program.
    alone: Program | None = None  # The kernel, with the program's buffers.
    loop: TileLoop | None = None  # The one that it is in.


def _codes(work: Executable, target: Target) -> list[Code]:
    program, found = work.program(target), work.as_module()
    kernels, variants = tuple(program.kernels), defaultdict(list)
    flat = Program(program.buffers, kernels)
    for launch in scheduler.schedule_program(flat, target, settings.threads())[1]:
        variants[launch.step].append(launch.variant)
    loops = {id(x): s for s in program.steps if isinstance(s, TileLoop) for x in s.kernels}
    codes = []
    for k, kernel in enumerate(kernels):
        numbers = statements_of(kernel)
        if found:
            shapes = _fused_shapes([found[0].statements[n] for n in numbers])
        else:
            written = [work.inputs[position] for position in work.written]
            shapes = _shapes_text(work.inputs.values(), [*work.outputs, *written])
        schedule = ", ".join(dict.fromkeys(type(x.schedule).__name__ for x in variants[k]))
        ops, alone = kernel.ops or [work.name], Program(program.buffers, (kernel,))
        loop = loops.get(id(kernel))
        codes.append(Code(ops, numbers, shapes, schedule, variants[k], work.name, alone, loop))
    return codes


@dataclass
class Row:
    """A kernel, at one place in the user's program."""

    number: int
    code: Code
    sources: Sequence[Source]
    # For each time that it is launched, the statements of the dump's module that it computes.
    calls: list[list[int]] = field(default_factory=list)

    @property
    def ops(self) -> str:
        return ops_text(map(identifier, self.code.ops))

    @property
    def layers(self) -> str:
        return layers_text(self.sources, identifier)

    @property
    def lines(self) -> str:
        by_file: dict[str, dict[str, None]] = defaultdict(dict)
        for x in (x for x in self.sources if x.file):
            by_file[x.file][str(x.line)] = None
        return _listed(f"{identifier(file)}:{_listed(own)}" for file, own in by_file.items())

    def is_named(self, name: str) -> bool:
        in_layer = any(f"{x.layer}.".startswith(f"{name}.") for x in self.sources if x.layer)
        ops = [*self.code.ops, ops_text(self.code.ops), *(x.op for x in self.sources)]
        return in_layer or name in ops


def kernel_rows(launched: Sequence[Launched], target: Target) -> list[Row]:
    """In the order of their first launches."""
    known: dict[Executable, list[Code]] = {}
    rows: dict[object, Row] = {}
    for work, sources, statements in launched:
        if isinstance(work, LibraryWork):
            shapes = _shapes_text(work.inputs, work.op.outputs)
            codes = [Code([work.op.name], [0], shapes, work.op.library)]
        else:
            codes = known[work] = known[work] if work in known else _codes(work, target)
        for code in codes:
            own = tuple(sources[k] for k in code.statements)
            key = id(code.alone), code.shapes, *code.ops, own
            row = rows.setdefault(key, Row(len(rows), code, own))
            row.calls.append([n for k in code.statements if statements for n in statements[k]])
    return list(rows.values())


def chosen_rows(rows: Sequence[Row], kernel: int | str) -> list[Row]:
    """The row with that number, or those of that layer or op."""
    if isinstance(kernel, str):
        if found := [x for x in rows if x.is_named(kernel)]:
            return found
        raise ValueError(
            f"dump: no kernel has the layer or the op {arguments.describe(kernel)}; a dump of all "
            "the kernels begins with a table of them"
        )
    if not 0 <= kernel < len(rows):
        wanted = f"from 0 to {len(rows) - 1}" if rows else "None, as no kernel is launched"
        raise ValueError(f"dump: kernel must be {wanted}, not {kernel}")
    return [rows[kernel]]


def table_lines(rows: Sequence[Row]) -> list[str]:
    """A column that says nothing is left out."""
    columns = {
        "kernel": [str(x.number) for x in rows],
        "ops": [x.ops for x in rows],
        "layer": [x.layers for x in rows],
        "line": [x.lines for x in rows],
        "schedule": [x.code.schedule for x in rows],
        "calls": [str(len(x.calls)) for x in rows] if any(x.calls[1:] for x in rows) else [],
        "shapes": [x.code.shapes for x in rows],
    }
    shown = [[head, *cells] for head, cells in columns.items() if any(cells)]
    return aligned(list(zip(*shown, strict=True)), len(shown))
