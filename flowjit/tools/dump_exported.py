"""What a dump shows of an exported program. Only such a dump imports `flowjit.export`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flowjit.compiler.dump_mode import Launched
from flowjit.core import arguments, host
from flowjit.core.tensor import Tensor
from flowjit.export.compiled import BoundCase, Constants, prepared
from flowjit.export.interface import Interface
from flowjit.export.program import ExportedProgram
from flowjit.ir.module import Module
from flowjit.ir.size_expr import Requirement, symbol
from flowjit.ir.sizes import Sizes
from flowjit.lowering.target import Target
from flowjit.runtime.array import Layout, layout
from flowjit.tools.precompile_program import FakeConstants


def _named_sizes(interface: Interface, given: dict[str, Any]) -> Sizes:
    """A size that is not given is the example's."""
    sizes = dict(zip(interface.symbols, interface.example, strict=True))
    ranges = dict(zip(interface.symbols, interface.ranges, strict=True))
    for name, value in given.items():
        if name not in sizes:
            known = f"its sizes are {', '.join(sizes)}" if sizes else "all its sizes are fixed"
            raise TypeError(f"dump: {interface.name} has no size or argument {name!r}; {known}")
        sizes[name], (least, greatest) = arguments.integer("dump", name, value), ranges[name]
        if sizes[name] < least or (greatest is not None and sizes[name] > greatest):
            limit = f"at least {least}" if greatest is None else f"from {least} to {greatest}"
            raise ValueError(f"dump: {name} must be {limit}, not {value}")
    found = tuple(sizes.values())
    return interface.sizes_of(
        [layout(x.dtype, x.shape_at(found), None, interface.device) for x in interface.inputs]
    )


def _layout(name: str, given: Any) -> Layout:
    if isinstance(given, np.ndarray | np.generic):
        return layout(host.dtype_of("dump", given.dtype), given.shape)
    if not isinstance(given, Tensor):
        raise arguments.wrong_type("dump", name, "a Tensor or a NumPy array", given)
    return given._layout


def case_for(
    program: ExportedProgram, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Module, dict[str, int]]:
    """The module that serves a call, and its symbols' values. `kwargs` may name sizes instead."""
    interface = program.interface
    has_tensors = any(isinstance(x, Tensor | np.ndarray) for x in kwargs.values())
    only_arguments = set(interface.arguments.keys).difference(interface.symbols)
    if args or has_tensors or kwargs.keys() & only_arguments:
        given = zip(interface.inputs, interface.tensors_in(args, kwargs), strict=True)
        layouts = [_layout(x.name, value) for x, value in given]
        sizes = interface.sizes_of(
            [layout(x.dtype, x.shape, None, interface.device) for x in layouts]
        )
    else:
        sizes = _named_sizes(interface, kwargs)
    values = dict(zip(interface.symbols, sizes, strict=True))
    module = program.cases[program.case_number(sizes)].module
    # A call checks the ranges before it chooses a case, so a case's own requirements assume them.
    ranges = zip(interface.symbols, interface.ranges, strict=True)
    fixed = {x.size for x in module.requires if x.is_exact}
    limits = [Requirement(symbol(name), low or None, high) for name, (low, high) in ranges]
    limits = [x for x in limits if x.size not in fixed and x != Requirement(x.size)]
    return replace(module, requires=(*limits, *module.requires)), values


def as_launched(
    program: ExportedProgram, module: Module, values: dict[str, int], target: Target
) -> tuple[list[Launched], Module]:
    """What a call launches, and the module that it runs, whose weights are packed for `target`."""
    name = program.interface.name
    if target.is_gpu != (program.interface.device != "cpu"):
        kind = "a CPU" if target.is_gpu else "a GPU"
        raise ValueError(f"dump: {name} was exported for {kind}, so target must be {kind}")
    # Only the layouts of folded constants matter, and a GPU may be absent.
    constants = (
        FakeConstants(program)
        if target.is_gpu
        else Constants(dict(program.tensors), name, program.precompile)
    )
    work = BoundCase(prepared(module, constants, program.state, target), values)
    module = work.as_module()[0]
    statements = [range(k, k + 1) for k in range(len(module.statements))]
    return [Launched(work, [x.source for x in module.statements], statements)], module
