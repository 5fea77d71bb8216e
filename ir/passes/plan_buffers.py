"""Bufferization: gives each stored value a buffer and strides, and decides what runs in place.

Needs the steps of `form_kernels`. An update, a scatter or a routine reuses the buffer of the value
that it changes if that value has no later reader, and the step reads it only at the index that it
writes. Otherwise the value is copied first. Guarantees that only `graph.writes` change inputs.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from flowjit.ir import affine, kernel
from flowjit.ir import graph as g
from flowjit.ir.graph import Graph, Value
from flowjit.ir.kernel import Access, Axis, Kernel, Memory, Program, Role, RoutineKernel, Strides
from flowjit.ir.passes.form_kernels import INDIRECT_AXIS, Step, TensorKernel


class Location(NamedTuple):
    buffer: int
    strides: Strides


def plan_buffers(
    graph: Graph, steps: list[Step], inputs: dict[int, Strides], outputs: tuple[Strides, ...]
) -> Program:
    planner = _Planner(graph, inputs, outputs)
    planner.find_reuse(graph, steps)
    for step in steps:
        if isinstance(step, TensorKernel):
            planner.add_kernel(step)
        else:
            planner.add_call(step)
    # Some results could not be computed directly in their destinations.
    for value, location in planner.destinations:
        output = planner.output_locations.get(value) if isinstance(value, g.Input) else None
        if location not in (planner.locations[value], output):
            planner.copy(value, planner.locations[value], location)
    return Program(tuple(planner.buffers), tuple(planner.kernels))


def bufferized(step: TensorKernel, locations: Sequence[Location | None]) -> Kernel:
    """The kernel whose operands are at these locations. An iota has none."""
    accesses, weights = [], []
    for (value, index), dtype, place in zip(step.uses, step.body.operands, locations, strict=True):
        if dtype is None and isinstance(value, g.Iota):
            buffer, address = None, value.function.at(index)
        else:
            assert place is not None
            buffer = place.buffer
            address = affine.weighted_sum(list(zip(index, place.strides, strict=True)))
        weights.append(dict(address.terms))
        accesses.append(Access(buffer, address.offset, weights[-1].get(INDIRECT_AXIS, 0)))
    axes = tuple(
        Axis(extent, axis in step.reduction_axes, tuple(w.get(axis, 0) for w in weights))
        for axis, extent in enumerate(step.extents)
    )
    return Kernel(axes, tuple(accesses), step.scalars, step.body, step.status)


def _read_arrays(result: g.Result) -> dict[int, Value]:
    numbers = [k for k, array in enumerate(result.call.routine.arrays) if array.read]
    return dict(zip(numbers, result.sources, strict=True))


def _updated_value(value: Value) -> Value | None:
    if isinstance(value, g.Result):
        return _read_arrays(value).get(value.array)
    return value.sources[0] if isinstance(value, g.Update | g.Scatter) else None


class _Planner:
    def __init__(
        self, graph: Graph, inputs: dict[int, Strides], outputs: tuple[Strides, ...]
    ) -> None:
        self.buffers: list[Memory] = []
        self.kernels: list[Kernel | RoutineKernel] = []
        self.locations: dict[Value, Location] = {}
        # For each value whose buffer is reused, the value that takes it over.
        self.reused_by: dict[Value, Value] = {}
        values = graph.values
        for value in [*values, *(target for target, _ in graph.writes)]:
            if isinstance(value, g.Input) and value not in self.locations:
                k = value.position
                self.locations[value] = self._add_buffer("input", k, value, inputs[k])
        self.results = {(v.call, v.array): v for v in values if isinstance(v, g.Result)}
        self.destinations = [(new, self.locations[target]) for target, new in graph.writes]
        self.output_locations: dict[Value, Location] = {}
        for number, (value, strides) in enumerate(zip(graph.outputs, outputs, strict=True)):
            self.destinations.append((value, self._add_buffer("output", number, value, strides)))
            self.output_locations.setdefault(*self.destinations[-1])

    def _add_buffer(self, role: Role, number: int, value: Value, strides: Strides) -> Location:
        self.buffers.append(Memory(role, number, value.dtype, affine.span(value.shape, strides)))
        return Location(len(self.buffers) - 1, strides)

    def _temporary(self, value: Value, strides: Strides | None = None) -> Location:
        number = sum(memory.role == "temporary" for memory in self.buffers)
        strides = strides or affine.row_major(value.shape)
        return self._add_buffer("temporary", number, value, strides)

    def find_reuse(self, graph: Graph, steps: list[Step]) -> None:
        needed = {value for value, _ in self.destinations}
        for step in reversed(steps):
            if isinstance(step, TensorKernel):
                made = [step.root] if step.body.stores else []
                reads = [use.value for use in step.reads()]
                clashes = {use.value for use in step.reads() if use.index != step.uses[-1].index}
                if step.body.row_wise or step.body.ordered:
                    clashes = set(reads)
            else:
                made = [value for (call, _), value in self.results.items() if call is step.call]
                reads = list(step.sources)
                clashes = {value for value in reads if reads.count(value) > 1}
            for value in made:
                if (old := _updated_value(value)) is not None:
                    if old not in needed and old not in clashes:
                        self.reused_by[old] = value
                    needed.add(old)
            needed.update(reads)
        finals = dict(graph.writes)
        for value in list(self.reused_by):
            if isinstance(value, g.Input) and self._last_reuser(value) is not finals.get(value):
                del self.reused_by[value]

    def _last_reuser(self, value: Value) -> Value:
        while value in self.reused_by:
            value = self.reused_by[value]
        return value

    def _location_for(self, value: Value, strides: Strides | None = None) -> Location:
        """Where to compute `value`: in place, in the output that it ends up in, or a temporary."""
        old = _updated_value(value)
        if isinstance(old, g.Empty):
            old = None
        if old is not None and self.reused_by.get(old) is value:
            return self.locations[old]
        output = self.output_locations.get(self._last_reuser(value))
        location = output or self._temporary(value, strides)
        if old is not None:
            self.copy(old, self.locations[old], location)
        return location

    def copy(self, value: Value, source: Location, target: Location) -> None:
        body = kernel.copy_body(value.dtype)
        dims = zip(value.shape, source.strides, target.strides, strict=True)
        axes = tuple(Axis(extent, False, (a, b)) for extent, a, b in dims)
        self.kernels.append(Kernel(axes, (Access(source.buffer), Access(target.buffer)), (), body))

    def _strides_like_reads(self, step: TensorKernel) -> Strides | None:
        """Strides for a temporary in the same order as an input, so both are traversed linearly."""
        shape = step.root.shape
        for value, index in step.reads():
            if index == step.uses[-1].index and value.shape == shape:
                strides = self.locations[value].strides
                order = sorted(range(len(shape)), key=lambda dim: -abs(strides[dim]))
                return affine.dense_strides(shape, order)
        return None

    def add_kernel(self, step: TensorKernel) -> None:
        locations = [self.locations.get(use.value) for use in step.uses]
        if step.body.stores:
            locations[-1] = written = self._location_for(step.root, self._strides_like_reads(step))
            self.locations.setdefault(step.root, written)
        self.kernels.append(bufferized(step, locations))

    def add_call(self, step: g.Result) -> None:
        call, read = step.call, _read_arrays(step)
        buffers = []
        for k, array in enumerate(call.routine.arrays):
            value = self.results.get((call, k)) if array.written else read[k]
            if value is None:  # The routine writes this array, but nothing uses it.
                value = g.Result(array.buffer.dtype, call.whole_shape(k), step.sources, call, k)
            location = self._location_for(value) if array.written else self.locations[value]
            if not affine.is_row_major(value.shape, location.strides):
                strided, location = location, self._temporary(value)
                if array.read:
                    self.copy(value, strided, location)
            if array.written:
                self.locations[value] = location
            buffers.append(location.buffer)
        batch, lengths = prod(call.batch), call.lengths
        self.kernels.append(RoutineKernel(call.routine, batch, call.sizes, tuple(buffers), lengths))
