"""Plans a program's case: folds its constants once, and fuses it for each region of sizes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations
from typing import Any, NamedTuple, NoReturn, cast

from flowjit.core import host
from flowjit.core.errors import InvalidError, check_error
from flowjit.core.executable import Rebindable
from flowjit.core.modes import dispatch_mode
from flowjit.core.tensor import Tensor
from flowjit.core.transfer import copy_to_device
from flowjit.export.errors import CheckedEvaluator, malformed, refusing_malformed
from flowjit.export.predication import predicate_routines
from flowjit.export.trees import Tree
from flowjit.ir import module as m
from flowjit.ir.dtypes import I64
from flowjit.ir.fusion import fuse_program
from flowjit.ir.fusion.limits import CPU_LIMITS, GPU_LIMITS
from flowjit.ir.kernel import Program
from flowjit.ir.module import Module, Variable, View
from flowjit.ir.module_printer import print_module
from flowjit.ir.passes.fold_constants import Policy, fold_constants, outline_constants
from flowjit.ir.passes.harden import harden
from flowjit.ir.passes.link import Positions, link, report_length
from flowjit.ir.passes.pack_weights import pack_weights
from flowjit.ir.sizes import ShapeEnv, Sizes, example
from flowjit.ir.skeleton import map_leaves
from flowjit.ir.verify_module import verify_module
from flowjit.lowering.cpu.gemm import panel_width
from flowjit.lowering.target import Target
from flowjit.runtime.array import Layout
from flowjit.runtime.array import layout as make_layout
from flowjit.runtime.cache.lookup import NotCompiledError, PrecompileHint
from flowjit.runtime.hazards import hazard_between
from flowjit.runtime.plan import Plan, Signature
from flowjit.runtime.templates import EagerTemplates


class Case(NamedTuple):
    """The program for the sizes that its module requires."""

    module: Module
    result: Tree


def positions_in(module: Module) -> dict[Variable | m.NumberInput, int]:
    """A plan takes the parameters, the inputs, the drawn numbers, and last the checks' report."""
    drawn = [x for draw in module.draws for x in (draw.seed, draw.first)]
    return {x: k for k, x in enumerate((*module.parameters, *module.inputs, *drawn))}


class CompiledCase:
    """What the plans of one module share."""

    def __init__(
        self, module: Module, hint: PrecompileHint, allocates: bool = True, device: str = "cpu"
    ) -> None:
        """Unless it `allocates` its results, a plan takes their addresses after the report."""
        self.module, self.hint, self.device = module, hint, device
        first = len(positions_in(module)) + 1
        self.addresses = None if allocates else range(first, first + len(module.outputs))
        self.fixed = {
            x.size.args[0] for x in module.requires if x.size.op == "symbol" and x.is_exact
        }
        self.fused, self.unfused = EagerTemplates(), EagerTemplates()
        variables = [*module.parameters, *module.inputs]
        self.written = [k for k, x in enumerate(variables) if x in module.written]
        self.free = [name for name in module.symbols if name not in self.fixed]
        length = report_length(module)
        self.report = make_layout(I64, (length,), None, device) if length else None

    @refusing_malformed(lambda self: self.module.name)
    def lowered(
        self, values: dict[str, int], target: Target | None, fuses: bool
    ) -> tuple[Module, Program]:
        module = self.module.at(values)
        verify_module(module)
        positions = positions_in(module)
        program = link(harden(module), positions, len(positions), to_fuse=fuses)
        on_gpu = self.device != "cpu" if target is None else target.is_gpu
        program = predicate_routines(program) if on_gpu else program
        limits = GPU_LIMITS if on_gpu else CPU_LIMITS
        return module, fuse_program(program, limits) if fuses else program


class BoundCase(Rebindable):
    """A case at one value of each size."""

    weight, lasts = 1, False

    def __init__(self, case: CompiledCase, values: dict[str, int], fuses: bool = True) -> None:
        self.case, self.values, self.fuses, self.name = case, values, fuses, case.module.name
        self.sizes, self.device = tuple(map(values.__getitem__, case.free)), case.device
        self.plan_templates, self.written = case.fused if fuses else case.unfused, case.written
        self.evaluate = CheckedEvaluator(values, self.name)
        self.outputs = list(map(self._layout, case.module.outputs))

    def _layout(self, x: Variable | View) -> Layout:
        shape, strides = (tuple(map(self.evaluate, own)) for own in (x.shape, x.strides))
        return make_layout(x.dtype, shape, strides, self.device)

    @property
    def inputs(self) -> dict[int, Layout]:  # type: ignore[override]
        variables = enumerate((*self.case.module.parameters, *self.case.module.inputs))
        return {k: self._layout(x) for k, x in variables if isinstance(x, Variable)}

    def program(self, target: Target | None = None) -> Program:
        """Fused on symbols, as the program of its plan is."""
        env = ShapeEnv()
        symbols = {
            x: env.atom(None, ("sizes", k), self.values[x]) for k, x in enumerate(self.case.free)
        }
        program = self.case.lowered(self.values | symbols, target, self.fuses)[1]
        return cast(Program, map_leaves(program, example))

    def as_module(self) -> tuple[Module, Positions]:
        module = self.case.module.at(self.values)
        return module, positions_in(module)

    def handlers(self) -> list[Plan]:
        checks = [partial(self._check_failed, x) for x in self.case.module.checks]
        usual = self.refuse_overlap, self._no_values, self._no_values, self._out_of_memory
        return [*usual, *checks, self._routine_failed]

    def signature(self, program: Program) -> Signature:
        """Parameters have memory of their own, so only the inputs can overlap."""
        first = len(self.case.module.parameters)
        given = range(first, first + len(self.case.module.inputs))
        buffers = [
            k for k, x in enumerate(program.buffers) if x.role == "input" and x.number in given
        ]
        hazards = [
            hazard_between(program.buffers, written, read, False)
            for written, read in permutations(buffers if self.written else (), 2)
            if program.buffers[written].number in self.written
            and program.buffers[written].span
            and program.buffers[read].span
        ]
        return Signature(self.case.addresses or self.outputs, 0, Tensor, self.handlers(), hazards)

    def at(self, sizes: Sizes) -> tuple[Program, Signature]:
        values = self.values | dict(zip(self.case.free, sizes, strict=True))
        module, program = self.case.lowered(values, None, self.fuses)
        outputs = [Layout(x.dtype, x.shape, x.strides, "cpu", 0) for x in module.outputs]
        return program, self.signature(program)._replace(outputs=self.case.addresses or outputs)

    @refusing_malformed(lambda self: self.name)
    def first_plan(self) -> Plan:
        """The cache may lack a fusion that is rare, but it has the single ops' kernels."""
        try:
            return super().first_plan()
        except NotCompiledError:
            if not self.fuses:
                raise
        self.plan = BoundCase(self.case, self.values, fuses=False).first_plan()
        return self.plan

    def precompile_hint(self) -> PrecompileHint:
        return self.case.hint

    def refuse_overlap(self, *operands: Any) -> NoReturn:
        names = [x.name for x in self.case.module.inputs if x in self.case.module.written]
        raise InvalidError(
            f"{self.name}: writes to {', '.join(names)}, which must not overlap another input"
        )

    def _routine_failed(self, *operands: Any) -> NoReturn:
        raise malformed(self.name, "a routine was stopped before it left one of its arrays")

    def _check_failed(self, check: m.Check, *operands: Any) -> NoReturn:
        found = iter(host.raw_values(operands[len(positions_in(self.case.module))]).tolist()[1:])
        shown = [
            next(found) if isinstance(x, View) else self.evaluate(x) for x in check.operands[1:]
        ]
        raise check_error(check.error, check.message, shown)


def placed(dense: Tensor, device: str) -> Tensor:
    """The tensor, or a copy on that device which no dispatch mode sees."""
    if dense._layout.device == device:
        return dense
    with dispatch_mode(None):
        return copy_to_device("export", dense, device)


class Constants:
    """A program's tensors, by name, with those that have been computed from them."""

    def __init__(
        self, tensors: dict[str, Tensor], name: str, precompile: str = "copy", device: str = "cpu"
    ) -> None:
        """`precompile` is what a miss says to precompile. Any op brings the runtime with it."""
        self.tensors, self.hint, self.device = tensors, PrecompileHint(name, precompile), device
        # The names of a module's outputs, by its text and the names of its parameters.
        self._computed: dict[tuple[str, ...], list[str]] = {}

    def compute(self, work: BoundCase, names: Sequence[str]) -> Sequence[Tensor]:
        given = [placed(self.tensors[name], self.device) for name in names]
        made = (work.plan or work.first_plan())(*given, None)
        return made if isinstance(made, tuple) else [made]

    def _new_name(self, part: Module) -> str:
        """After the largest tensor that it comes from."""
        origin = max(part.parameters, key=lambda x: self.tensors[x.name].nbytes, default=None)
        name = stem = f"{origin.name.partition('.folded')[0]}.folded" if origin else "folded"
        number = 1
        while name in self.tensors:
            name, number = f"{stem}{number + 1}", number + 1
        return name

    def fold(self, module: Module, frozen: Collection[Variable], worthwhile: Policy) -> Module:
        return fold_constants(module, frozen, worthwhile, partial(self._evaluate, {}))

    def _evaluate(self, works: dict[str, BoundCase], part: Module) -> list[Variable]:
        """Parameters for the outputs of a module without inputs. Equal modules share them.

        Those that differ only in their parameters, as equal layers do, share a plan in `works`.
        """
        given = [x.name for x in part.parameters]
        numbered = {x: replace(x, name=f"p{k}") for k, x in enumerate(part.parameters)}
        text = print_module(general := m.renamed(part, numbered), sources=False)
        if text not in works:
            works[text] = BoundCase(CompiledCase(general, self.hint, device=self.device), {})
        if (key := (text, *given)) not in self._computed:
            names = []
            for tensor in self.compute(works[text], given):
                names.append(self._new_name(part))
                self.tensors[names[-1]] = tensor
            self._computed[key] = names
        pairs = zip(part.outputs, self._computed[key], strict=True)
        return [replace(x.base, name=name) for x, name in pairs]


def _fits_in_memory(result_bytes: int, parameter_bytes: int) -> bool:
    return result_bytes <= max(4 * parameter_bytes, 2**24)


@refusing_malformed(lambda module: module.name)
def prepared(
    module: Module,
    constants: Constants,
    state: Collection[str],
    target: Target,
    allocates: bool = True,
) -> CompiledCase:
    """Folds what a file does not hold: what is large, or suits only one kernel or processor."""
    frozen = {x for x in module.parameters if x.name not in state}
    if not target.is_gpu:
        module = pack_weights(module, frozen, partial(panel_width, target=target))
    module = outline_constants(module, frozen)
    module = constants.fold(module, frozen, _fits_in_memory)
    return CompiledCase(module, constants.hint, allocates, constants.device)
