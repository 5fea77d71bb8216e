"""Linking: lowers each statement of a module to kernels, over one list of buffers.

Needs a module without symbols or library calls, whose outputs each cover a variable of their own.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from math import prod

from flowjit.ir import affine, combiners, kernel, scalar
from flowjit.ir import module as m
from flowjit.ir.combiners import Combiner, State
from flowjit.ir.dtypes import BOOL, I64
from flowjit.ir.kernel import (
    Access,
    Axis,
    Body,
    Kernel,
    Memory,
    OpName,
    Program,
    Reduction,
    RoutineKernel,
    ScalarInput,
    Store,
    copy_body,
)
from flowjit.ir.module import Module, NumberInput, Variable, View
from flowjit.ir.passes import to_kernels
from flowjit.ir.passes.merge_axes import merge_kernel_axes
from flowjit.ir.scalar import IRError, Number
from flowjit.ir.sizes import Span

Positions = Mapping[Variable | NumberInput, int]
_NONE_FAILED = 2**63 - 1


def link(module: Module, positions: Positions, report: int = -1, to_fuse: bool = True) -> Program:
    """`positions` says where the plan's caller passes each input, parameter and drawn number.

    If check k fails, the program ends with status k + 1. The int64 vector at position `report` then
    holds the index of the first false element, and the values there of the check's other views.
    A routine that fails ends it with the status after the last check's.
    Unless the kernels are `to_fuse`, they are those of eager mode.
    """
    linker = _Linker(module, positions, report)
    for number, statement in enumerate(module.statements):
        if isinstance(statement, m.Call):
            is_named = to_fuse or statement.callee.is_users
            linker.add_call(statement, (OpName(statement.callee.name, number),) * is_named)
        elif isinstance(statement, m.Check):
            linker.add_check(statement, (OpName("check", number),) * to_fuse)
        elif isinstance(statement, m.LibraryCall):
            raise IRError(f"{statement.name} is a library call, and has no kernels")
    return Program(tuple(linker.buffers), tuple(linker.kernels))


def report_length(module: Module) -> int:
    return max((len(list(m.views_of(x))) for x in module.checks), default=0)


def _lowered(call: m.Call) -> Program:
    inputs = {k: x.strides for k, x in enumerate(call.operands) if isinstance(x, View)}
    outputs = tuple(x.strides for x in call.results)
    key, known = (*inputs.values(), outputs), call.callee.programs
    if key not in known:
        known[key] = to_kernels(call.callee.graph, inputs, outputs)
    return known[key]


@cache
def _least_first(size: int) -> Combiner:
    """Of tuples of int64, keeps the one whose first element is least."""

    def merge(left: State, right: State) -> State:
        return tuple(
            scalar.select(right[0] < left[0], b, a) for a, b in zip(left, right, strict=True)
        )

    return combiners.define("least_first", (scalar.index(_NONE_FAILED),) * size, merge)


@cache
def _reporting_body(size: int) -> Body:
    """Its operands are the condition, an iota, the other views, and then the report's elements."""
    holds, *values = (kernel.read(k, I64 if k else BOOL) for k in range(size + 1))
    inputs = tuple(scalar.select(holds, _NONE_FAILED, x) for x in values)
    stores = tuple(Store(size + 1 + k, kernel.state(0, k, I64)) for k in range(size))
    operands = (BOOL, None, *[I64] * (2 * size - 1))
    return Body(operands, (), (Reduction(_least_first(size), inputs),), stores)


_CHECKING_BODY = Body((I64,), (), (), (), check=scalar.eq(kernel.read(0, I64), _NONE_FAILED))


class _Linker:
    def __init__(self, module: Module, positions: Positions, report: int) -> None:
        self.buffers: list[Memory] = []
        self.kernels: list[Kernel | RoutineKernel] = []
        self.positions, self.checks = positions, 0
        self.routine_status = len(module.checks) + 1
        self.numbers = {
            x: self.buffer(Memory("input", positions[x], x.dtype, Span(0, 0)))
            for x in (*module.inputs, *module.parameters)
            if isinstance(x, Variable)
        }
        ranks = {x.base: k for k, x in enumerate(module.outputs)}
        for x in (x for statement in module.statements for x in m.results_of(statement)):
            memory = Memory("temporary", 0, x.dtype, Span(0, prod(x.shape)))
            kept = memory._replace(role="output", number=ranks[x]) if x in ranks else memory
            self.numbers[x] = self.buffer(kept)
        if length := report_length(module):
            self.report = self.buffer(Memory("input", report, I64, Span(0, length)))

    def buffer(self, memory: Memory) -> int:
        if memory.role == "temporary":
            memory = memory._replace(number=len(self.buffers))
        self.buffers.append(memory)
        return len(self.buffers) - 1

    def add_call(self, call: m.Call, ops: tuple[str, ...]) -> None:
        program = _lowered(call)

        def start_of(x: Memory) -> Access:
            if x.role == "input":
                return self._start(call.operands[x.number], x.span)
            own = x.role == "temporary"
            return Access(self.buffer(x) if own else self.numbers[call.results[x.number]])

        starts = list(map(start_of, program.buffers))

        def relocated(access: Access) -> Access:
            start = Access(None) if access.buffer is None else starts[access.buffer]
            return Access(start.buffer, start.offset + access.offset, access.index_stride)

        def passed(source: ScalarInput | Number) -> ScalarInput | Number:
            if not isinstance(source, ScalarInput):
                return source
            given = call.operands[source.position]
            assert not isinstance(given, View)
            return ScalarInput(self.positions[given]) if isinstance(given, NumberInput) else given

        for own in program.kernels:
            if isinstance(own, RoutineKernel):
                status = self.routine_status * own.routine.can_fail
                self._add_routine(replace(own, ops=ops, status=status), starts, program)
            else:
                accesses, scalars = map(relocated, own.accesses), map(passed, own.scalars)
                self.kernels.append(Kernel(own.axes, (*accesses,), (*scalars,), own.body, 0, ops))

    def _start(self, view: m.Operand, span: Span) -> Access:
        """The view's first element. An input's span grows to cover `span`, counted from there."""
        assert isinstance(view, View)
        number = self.numbers[view.base]
        memory = self.buffers[number]
        if memory.role == "input" and span:
            low, high = view.offset + span.start, view.offset + span.stop
            known = memory.span or Span(low, high)
            wider = Span(min(low, known.start), max(high, known.stop))
            self.buffers[number] = memory._replace(span=wider)
        return Access(number, view.offset)

    def _add_routine(self, routine: RoutineKernel, starts: list[Access], program: Program) -> None:
        """A routine takes no offsets, so an array that starts inside a buffer is copied out."""
        arrays, copied_back = [], []
        for array, k in zip(routine.routine.arrays, routine.buffers, strict=True):
            start, memory = starts[k], program.buffers[k]
            if start.offset:
                own = Access(self.buffer(memory._replace(role="temporary")))
                axes = (Axis(memory.span.size, False, (1, 1)),) if memory.span.size > 1 else ()
                copy = Kernel(axes, (start, own), (), copy_body(memory.dtype), ops=routine.ops)
                self.kernels.append(copy)
                copied_back += [replace(copy, accesses=(own, start))] * array.written
                start = own
            assert start.buffer is not None
            arrays.append(start.buffer)
        self.kernels += replace(routine, buffers=tuple(arrays)), *copied_back

    def add_check(self, check: m.Check, ops: tuple[str, ...]) -> None:
        self.checks += 1
        holds, *others = views = list(m.views_of(check))
        if 0 in holds.shape:
            return
        first, *rest = (self._start(x, affine.span(x.shape, x.strides)) for x in views)
        report = [Access(self.report, k) for k in range(len(views))]
        strides = [holds.strides, affine.row_major(holds.shape), *(x.strides for x in others)]
        axes = tuple(
            Axis(extent, True, (*steps, *[0] * len(report)))
            for extent, *steps in zip(holds.shape, *strides, strict=True)
        )
        accesses, body = (first, Access(None), *rest, *report), _reporting_body(len(report))
        self.kernels.append(merge_kernel_axes(Kernel(axes, accesses, (), body, ops=ops)))
        self.kernels.append(Kernel((), (report[0],), (), _CHECKING_BODY, self.checks, ops))
