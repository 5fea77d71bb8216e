"""`JitFunction`: a program whose cases are captured when their sizes first come, and not ahead."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import accumulate
from typing import Any

from flowjit.compiler.dry_run import undone
from flowjit.compiler.journal import Journal
from flowjit.compiler.sources import Names
from flowjit.core.grad_mode import no_grad
from flowjit.core.specialization import PRECOMPILE_BY_SCRIPT
from flowjit.core.tensor import Tensor, allocated
from flowjit.export import trees
from flowjit.export.capture import Captured, Options, capture, capturing, with_requirements
from flowjit.export.compiled import BoundCase, Case, CompiledCase, Constants, prepared
from flowjit.export.constants import with_folded_constants
from flowjit.export.regions import symbols_at
from flowjit.export.symbolic import CaptureEnv
from flowjit.ir.size_expr import Evaluator
from flowjit.ir.sizes import Sizes
from flowjit.runtime import native_library
from flowjit.runtime.array import Layout

_Prepared = tuple[Case, CompiledCase, list[Tensor]]  # With the values of its parameters.
# In bytes. Larger constants are mostly zeros and masks, which are cheaper to fuse than to read.
_MAX_COMPUTED = 256


def capture_pure(
    name: str, function: Callable[[list[Tensor]], Any], inputs: Sequence[Layout]
) -> Captured:
    """For a function that has no state, and writes to none of its inputs."""
    journal, named = Journal((), for_dump=True), [(f"x{k}", x) for k, x in enumerate(inputs)]
    with capturing(), undone(journal), no_grad():
        return capture(journal, Names(()), name, function, named, Options(_MAX_COMPUTED, [], {}))


class BoundFunction:
    """The function at one value of each size. `results` has a layout in each tensor's place."""

    def __init__(self, found: _Prepared, values: dict[str, int]) -> None:
        case, compiled, self._parameters = found
        self._work = work = BoundCase(compiled, values)
        self.results = trees.unflatten(case.result, iter(work.outputs), work.evaluate)
        self._firsts = [0, *accumulate(work.evaluate(x.count) for x in compiled.module.draws)][:-1]

    def __call__(
        self, inputs: Sequence[Tensor], results: Iterable[int], seed: Callable[[], int]
    ) -> None:
        """`results` are the addresses to write to. Nothing checks them, or the inputs' layouts."""
        work, operands = self._work, list[Any]((*self._parameters, *inputs))
        if self._firsts:
            key = seed()
            operands += (x for first in self._firsts for x in (key, first))
        report = work.case.report and allocated(work.case.report, work.name)
        if work.outputs or report:
            work.launch((*operands, report, *results))


class JitFunction:
    """`function` gets the sizes and the inputs, whose layouts at those sizes `layouts` gives."""

    def __init__(
        self,
        name: str,
        function: Callable[[Sizes, list[Tensor]], Any],
        layouts: Callable[[Sizes], Sequence[Layout]],
    ) -> None:
        self._name, self._function, self._layouts = name, function, layouts
        self._cases: list[_Prepared] = []

    def _capture(self, values: dict[str, int], fixed: Collection[int]) -> Captured:
        env = CaptureEnv(tuple(values))
        given = symbols_at(env, tuple(values.values()), fixed)
        found = capture_pure(self._name, lambda x: self._function(given, x), self._layouts(given))
        return with_requirements(found, env, given, [(0, None)] * len(given))

    def _add_case(self, values: dict[str, int]) -> _Prepared:
        try:
            found = self._capture(values, ())
        except (TypeError, NotImplementedError):
            # Some ops take no symbolic size. Any other such error comes again with plain ones.
            found = self._capture(values, range(len(values)))
        with capturing():
            (case,), tensors = with_folded_constants([found])
            constants = Constants(tensors, self._name, PRECOMPILE_BY_SCRIPT)
            target = native_library.get(constants.hint).target
            compiled = prepared(case.module, constants, (), target, allocates=False)
        parameters = [constants.tensors[x.name] for x in compiled.module.parameters]
        self._cases.insert(0, made := (case, compiled, parameters))
        return made

    def at(self, sizes: Sizes) -> BoundFunction:
        values = {f"s{k}": x for k, x in enumerate(sizes)}
        evaluate = Evaluator(values)
        fitting = (x for x in self._cases if all(y.holds(evaluate) for y in x[0].module.requires))
        return BoundFunction(next(fitting, None) or self._add_case(values), values)
