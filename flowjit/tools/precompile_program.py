"""Lists the kernels that an exported program can need, at any size that it allows.

A program that has one size in a case needs just the kernels of its plan. Otherwise the list has two
parts. The general variants of the single ops' kernels can run any size. The fused kernels, which
are faster, are those of each way in which the program is fused, scheduled at a sample of sizes.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from flowjit.compiler.fake_mode import FakeMode, fake_leaf
from flowjit.core.device import contiguous_format
from flowjit.core.errors import InvalidError
from flowjit.core.modes import dispatch_mode
from flowjit.core.op import COPY
from flowjit.core.tensor import Tensor
from flowjit.export.compiled import BoundCase, CompiledCase, Constants, prepared
from flowjit.export.program import ExportedProgram
from flowjit.export.regions import Domain, symbols_at
from flowjit.ir.kernel import Program
from flowjit.ir.sizes import ShapeEnv, Sizes, Symbolic
from flowjit.ir.skeleton import take_sizes, with_sizes
from flowjit.lowering import scheduler
from flowjit.lowering.schedule import KernelVariant
from flowjit.lowering.target import Target
from flowjit.runtime import native_library
from flowjit.runtime.array import layout
from flowjit.runtime.template_code import encode_template
from flowjit.runtime.templates import run_template
from flowjit.tools.precompile import all_variants

# The search of a case ends after this many ways to fuse it in a row have needed no new kernel.
_PATIENCE = 6
_SCHEDULED_SIZES = 96  # For each way.
_THREAD_COUNTS = (1, 64)
_SCHEDULE_FIELDS = ("axes", "body", "routine", "batch", "sizes", "lengths")


class FakeConstants(Constants):
    """Notes the programs that would compute the constants, and runs none."""

    def __init__(self, program: ExportedProgram) -> None:
        super().__init__(dict(program.tensors), program.interface.name)
        self.works: list[BoundCase] = []

    def compute(self, work: BoundCase, names: Sequence[str]) -> Sequence[Tensor]:
        self.works.append(work)
        return list(map(fake_leaf, work.outputs))


def _scheduled(program: Program, target: Target) -> Iterator[KernelVariant]:
    for threads in _THREAD_COUNTS:
        yield from (x.variant for x in scheduler.schedule_program(program, target, threads)[1])


def _spread(points: Sequence[Sizes]) -> list[Sizes]:
    """The first of them, where schedules change most often, and then ever fewer."""
    dense, count = _SCHEDULED_SIZES // 3, len(points)
    if count <= _SCHEDULED_SIZES:
        return list(points)
    growth = (count / dense) ** (1 / (2 * dense))
    later = (min(int(dense * growth**k), count - 1) for k in range(2 * dense + 1))
    return [points[k] for k in sorted({*range(dense), *later, count - 1})]


class _Lister:
    def __init__(self, program: ExportedProgram, target: Target) -> None:
        self.program, self.target, self.interface = program, target, program.interface
        self.constants = FakeConstants(program)
        native_library.get(self.constants.hint)  # It tests the guards.
        self.domain = Domain(self.interface.ranges, self.interface.example)
        self.cases: dict[int, CompiledCase] = {}
        self.fruitless: Counter[int] = Counter()
        self.variants: dict[KernelVariant, None] = {}
        self._steps_seen: set[object] = set()

    def _add_scheduled(self, program: Program) -> None:
        """Equal layers have equal steps, but for their buffers."""
        steps = []
        for step in program.steps:
            kernels = Program((), (step,)).kernels
            key = tuple(getattr(x, name, None) for x in kernels for name in _SCHEDULE_FIELDS)
            if key not in self._steps_seen:
                self._steps_seen.add(key)
                steps.append(step)
        own = Program(program.buffers, tuple(steps))
        self.variants |= dict.fromkeys(_scheduled(own, self.target))

    def _add_region(self, point: Sizes, number: int) -> None:
        symbols, target = self.interface.symbols, self.target
        if number not in self.cases:
            module = self.program.cases[number].module
            self.cases[number] = prepared(module, self.constants, self.program.state, target)
        case, env = self.cases[number], ShapeEnv()
        given = symbols_at(env, point, [k for k, name in enumerate(symbols) if name in case.fixed])
        values = dict(zip(symbols, given, strict=True))
        self.program.case_number(given)  # It logs the case's guards.
        if self.fruitless[number] >= _PATIENCE:
            self.domain.add(env, given)
            return
        fused = case.lowered(values, target, fuses=True)[1]
        if not env.atoms:
            self._add_scheduled(fused)
            self.domain.add(env, given)
            return
        single = case.lowered(dict(zip(symbols, point, strict=True)), target, fuses=False)[1]
        self.variants |= dict.fromkeys(all_variants(single, target))
        skeleton, taken = take_sizes(fused, lambda x: isinstance(x, Symbolic))
        template = encode_template(env, given, taken)
        for inside in dict.fromkeys([point, *_spread(self.domain.add(env, given))]):
            if (found := run_template(template, inside, ())) is not None:
                self._add_scheduled(with_sizes(skeleton, found))

    def _add_copies(self) -> None:
        """An input that is not contiguous is copied first."""
        with dispatch_mode(mode := FakeMode()):
            for dtype in {x.dtype for x in self.interface.inputs if x.extents}:
                COPY.run((dtype, contiguous_format), fake_leaf(layout(dtype, (2, 2), (1, 2))))
        for work in mode.log:
            self.variants |= dict.fromkeys(all_variants(work.program(self.target), self.target))

    def run(self) -> Iterator[int]:
        """Yields the number of variants so far, now and then."""
        for point in self.domain:
            try:
                number = self.program.case_number(point)
            except InvalidError:  # The model itself raises at these sizes.
                continue
            before = len(self.variants)
            self._add_region(point, number)
            self.fruitless[number] = (self.fruitless[number] + 1) * (len(self.variants) == before)
            yield len(self.variants)
        for work in self.constants.works:
            self._add_scheduled(work.program(self.target))
        self._add_copies()


def variants_for_program(
    program: ExportedProgram, target: Target, report: Callable[[int], object]
) -> dict[KernelVariant, str]:
    """`report` is told the number of variants so far."""
    lister = _Lister(program, target)
    for count in lister.run():
        report(count)
    return dict.fromkeys(lister.variants, program.interface.name)
