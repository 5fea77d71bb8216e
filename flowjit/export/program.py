"""`ExportedProgram`, and `ProgramModule`, which calls it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from types import MappingProxyType
from typing import Any, NamedTuple, NoReturn
from weakref import WeakSet

import numpy as np

from flowjit.core import arguments, host, native
from flowjit.core.device import contiguous_format, place
from flowjit.core.errors import InvalidError
from flowjit.core.generator import draw
from flowjit.core.grad_mode import mode
from flowjit.core.modes import active_modes, flush_for
from flowjit.core.op import COPY, WRITE, on_forget_plans
from flowjit.core.plan_cache import PlanCache
from flowjit.core.specialization import Key
from flowjit.core.tensor import Tensor, allocated, wrap
from flowjit.core.write_checks import check_writable, overlap
from flowjit.export import trees
from flowjit.export.compiled import BoundCase, Case, CompiledCase, Constants, placed, prepared
from flowjit.export.errors import CheckedEvaluator, refusing_malformed
from flowjit.export.interface import Interface
from flowjit.ir.module_printer import print_module
from flowjit.ir.size_expr import Requirement, nearest_unmet
from flowjit.ir.sizes import Sizes
from flowjit.runtime import native_library, settings
from flowjit.runtime.array import READ_ONLY, REQUIRES_GRAD, Layout
from flowjit.runtime.array import layout as make_layout
from flowjit.runtime.cache.lookup import target_to_precompile
from flowjit.runtime.cuda import driver
from flowjit.runtime.plan import Plan

_MAX_PLANS = 1024  # For each program.


class Summary(NamedTuple):
    """What a call must know of all the cases. A file has it apart, so most are never read."""

    requires: Sequence[tuple[Requirement, ...]]
    state: set[str]


def _summary(cases: Sequence[Case]) -> Summary:
    modules = [case.module for case in cases]
    state = {x.name for own in modules for x in own.written.intersection(own.parameters)}
    return Summary([x.requires for x in modules], state)


class ExportedProgram:
    """A captured function with its weights. `flowjit.export.export` and `load` make one.

    Printing it shows the case for the example, and what the others require.
    """

    def __init__(
        self,
        interface: Interface,
        cases: Sequence[Case],
        tensors: dict[str, Tensor],
        precompile: str = "YOUR_PROGRAM.flow",
        summary: Summary | None = None,
    ) -> None:
        self.interface, self.cases = interface, cases
        self.tensors = tensors
        self.precompile = precompile
        self._summary = summary or _summary(cases)
        self._module: ProgramModule | None = None
        self._lock = threading.RLock()

    def _move_to_device(self) -> None:
        """This waits for the first use, so that a machine with no GPU can precompile the file."""
        with self._lock:
            if (device := self.interface.device) != "cpu":
                device = place(self.interface.name, device)
                self.tensors = {name: placed(x, device) for name, x in self.tensors.items()}
                self.interface = replace(self.interface, device=device)

    @property
    def state(self) -> set[str]:
        """The names of the tensors that a call may write to, such as a cache in a buffer."""
        return set(self._summary.state)

    @property
    def state_dict(self) -> Mapping[str, Tensor]:
        """The tensors that come with the program, by name. Folding replaces some of the model's.

        Only its `state` can be written to, since copies of the others may have been packed.
        """

        def read_only(x: Tensor) -> Tensor:
            own = x._layout
            return wrap(
                x._storage, make_layout(x.dtype, own.shape, own.strides, own.device, READ_ONLY)
            )

        self._move_to_device()
        state = self._summary.state
        return MappingProxyType(
            {k: x if k in state else read_only(x) for k, x in self.tensors.items()}
        )

    def case_number(self, sizes: Sizes) -> int:
        """The first case whose requirements hold. The sizes must be within their ranges."""
        values = dict(zip(self.interface.symbols, sizes, strict=True))
        evaluate = CheckedEvaluator(values, self.interface.name)
        for number, requires in enumerate(self._summary.requires):
            if all(x.holds(evaluate) for x in requires):
                return number
        raise InvalidError(
            f"{self.interface.name}: has no program for {self.interface.describe(sizes)}; it "
            f"requires {nearest_unmet(self._summary.requires, evaluate)}"
        )

    def module(self) -> ProgramModule:
        """The function that runs the program. Any number of threads may call it at once."""
        with self._lock:
            if self._module is None:
                self._move_to_device()
                self._module = ProgramModule(self)
            return self._module

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("an ExportedProgram is called through its module: program.module()(x)")

    @refusing_malformed(lambda self: self.interface.name)
    def __str__(self) -> str:
        shown = self.case_number(self.interface.example)
        others = [
            f"// Another case requires {', '.join(map(str, requires))}"
            for number, requires in enumerate(self._summary.requires)
            if number != shown
        ]
        return "\n".join([print_module(self.cases[shown].module), *others])


class _Entry:
    """The calls with one combination of layouts."""

    weight, lasts = 1, False

    def __init__(self, owner: ProgramModule, key: Key) -> None:
        self.key, self.plans, interface = key, owner._plans, owner.program.interface
        sizes = interface.sizes_of(key[1:])
        number = owner.program.case_number(sizes)
        case, self.parameters = owner._prepared(number)
        self.work = BoundCase(case, dict(zip(interface.symbols, sizes, strict=True)))
        self.result, module = owner.program.cases[number].result, case.module
        self.counts = [self.work.evaluate(x.count) for x in module.draws]
        self.report, self.names = case.report, owner._names
        self.written = [k - len(self.parameters) for k in case.written if k >= len(self.parameters)]
        for k in self.written:
            check_writable(f"{interface.name}: {self.names[k]}", key[1 + k], False)
        self.strided = [k for k, x in enumerate(key[1:]) if not x.contiguous]
        self.with_gradient = [k for k, x in enumerate(key[1:]) if x.flags & REQUIRES_GRAD]

    def shortcut(self) -> Plan:
        """The plan itself, if a call needs nothing else."""
        is_plain = not (self.work.written or self.counts or self.report or self.strided)
        results = self.result.children if self.result.kind == "tuple" else ()
        is_flat = self.result == trees.TENSOR or (len(results) > 1 and {*results} == {trees.TENSOR})
        if not is_plain or not is_flat or self.with_gradient:
            return self.call
        return partial(self.work.plan or self.work.first_plan(), *self.parameters)

    def call(self, *given: Tensor) -> Any:
        work, tensors = self.work, list(given)
        if self.with_gradient and mode.enabled:
            raise RuntimeError(
                f"{work.name}: {self.names[self.with_gradient[0]]} requires a gradient, but an "
                "exported program has none; call it under no_grad(), or detach() that input"
            )
        for k, other in product(self.written, range(len(given))) if self.strided else ():
            if k != other and overlap(given[k], given[other]):  # The plan sees only the copies.
                work.refuse_overlap()
        for k in self.strided:
            tensors[k] = COPY.run((given[k].dtype, contiguous_format), given[k])
        operands: list[Any] = [*self.parameters, *tensors]
        for k, tensor in enumerate(operands) if active_modes else ():
            flush_for(tensor._storage, k in work.written)
        for count in self.counts:
            operands += draw(None, count)
        made = work.launch((*operands, self.report and allocated(self.report, work.name)))
        for k in self.written if self.strided else ():
            if k in self.strided:
                WRITE.run(("copy_",), given[k], tensors[k])
        results = made if len(work.outputs) > 1 else [made]
        return trees.unflatten(self.result, iter(results), work.evaluate)

    def release(self) -> None:
        self.plans.pop(self.key, None)


class ProgramModule:
    """Runs an exported program. It takes tensors or NumPy arrays, and returns tensors."""

    def __init__(self, program: ExportedProgram) -> None:
        self.program, interface = program, program.interface
        self._constants = Constants(
            dict(program.tensors), interface.name, program.precompile, interface.device
        )
        self._cases: dict[int, tuple[CompiledCase, list[Tensor]]] = {}
        self._entries: PlanCache[_Entry] = PlanCache(_MAX_PLANS, _MAX_PLANS)
        self._plans: dict[Key, Plan] = {}
        self._lock = threading.RLock()
        is_flat = all(x == trees.TENSOR for x in interface.arguments.children)
        is_flat &= interface.positional == len(interface.inputs)
        self._names = [x.name for x in interface.inputs]
        self._labels = [f"{interface.name}: {name}" for name in self._names]
        self._count = len(interface.inputs) if is_flat else -1
        # Weights are packed for the processor that the cache has kernels for, or will have.
        loaded_for = native_library.get(self._constants.hint).target
        self._target = loaded_for if settings.may_compile() else target_to_precompile()
        if interface.device != "cpu":
            self._target = driver.device(interface.device).target
        self._run = native.bound("run_op", self._plans, {}, self._slow_path)
        _all_modules.add(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != self._count:
            return self._run((), *self.program.interface.tensors_in(args, kwargs))
        return self._run((), *args)

    forward = __call__

    def train(self, mode: bool = True) -> NoReturn:
        raise NotImplementedError("a program stays in the mode in which its model was exported")

    eval = train

    def _prepared(self, number: int) -> tuple[CompiledCase, list[Tensor]]:
        with self._lock:
            if number not in self._cases:
                module = self.program.cases[number].module
                case = prepared(module, self._constants, self.program.state, self._target)
                tensors = [self._constants.tensors[x.name] for x in case.module.parameters]
                self._cases[number] = case, tensors
            return self._cases[number]

    def _with_arrays(self, *given: Any) -> Any:
        return self._run((), *map(host.share_array, self._labels, given))

    def _with_anything(self, *given: Any) -> Any:
        interface, tensors = self.program.interface, list(given)
        for k, x in enumerate(given):
            if isinstance(x, np.ndarray | np.generic) and not host.is_masked(x):
                tensors[k] = host.share_array(self._labels[k], np.asarray(x))
            elif not isinstance(x, Tensor):
                name = interface.inputs[k].name
                raise arguments.wrong_type(interface.name, name, "a Tensor or a NumPy array", x)
        return self._run((), *tensors)

    def _slow_path(self, key: Key) -> Callable[..., Any]:
        if not all(isinstance(x, Layout) for x in key[1:]):
            if all(x is np.ndarray for x in key[1:]):
                return self._plans.setdefault(key, self._with_arrays)
            return self._with_anything
        if (entry := self._entries.get(key)) is None:
            self._entries.keep(entry := _Entry(self, key))
        if active_modes:
            return entry.call
        self._plans[key] = shortcut = entry.shortcut()
        return shortcut


_all_modules: WeakSet[ProgramModule] = WeakSet()


def _forget_plans() -> None:
    for module in list(_all_modules):
        module._plans.clear()
        module._entries.clear()
        module._cases.clear()


on_forget_plans.append(_forget_plans)
