"""Runs loops one statement at a time, checking every access against its buffer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from flowjit.ir import loops
from flowjit.ir.dtypes import to_numpy
from flowjit.ir.interpreter.scalar import Array, cast, values_of
from flowjit.ir.kernel import RoutineKernel
from flowjit.ir.loop_builder import BEGIN, END, SIZES
from flowjit.ir.scalar import Expr


class Pointer(NamedTuple):
    """A pointer to element `origin` of a flat array."""

    array: Array
    origin: int = 0

    def _checked(self, offsets: Array) -> Array:
        if type(offsets) is int and 0 <= offsets + self.origin < len(self.array):
            return offsets + self.origin
        at = np.asarray(offsets) + self.origin
        if at.size and not (at.min() >= 0 and at.max() < len(self.array)):
            raise IndexError(f"access to {at.min()}..{at.max()} of {len(self.array)} elements")
        return at

    def get(self, offsets: Array) -> Array:
        return self.array[self._checked(offsets)]

    def put(self, offsets: Array, values: Array) -> None:
        self.array[self._checked(offsets)] = values


class _Failed(Exception):
    pass


class _Machine:
    def __init__(self, buffers: dict[loops.Buffer, Pointer], variables: dict[Expr, Array]) -> None:
        self.buffers = buffers
        self.variables = variables
        self.scratch_bytes = 0

    def value(self, expr: Expr) -> Array:
        return values_of((expr,), self.variables.__getitem__)[expr]

    def _lanes(self, s: loops.Load | loops.Store, lanes: int) -> tuple[Array, Array]:
        numbers = np.arange(lanes)
        stride = self.value(s.stride) if s.index.lanes == 1 else 0
        offsets = self.value(s.index) + numbers * stride
        return offsets, numbers < (lanes if s.count is None else self.value(s.count))

    def _transpose(self, s: loops.Transpose) -> None:
        row, column = np.indices((s.size, s.size))
        inside = (row < self.value(s.rows)) & (column < self.value(s.columns))
        source = self.value(s.source_index) + row * self.value(s.source_pitch) + column
        target = self.value(s.target_index) + row * self.value(s.target_pitch) + column
        read, written = (inside | (side.space != "global") for side in (s.source, s.target))
        tile = np.zeros((s.size, s.size), to_numpy(s.source.dtype))
        tile[read] = self.buffers[s.source].get(source[read])
        self.buffers[s.target].put(target[written], tile.T[written])

    def run(self, block: loops.Block) -> None:
        for s in block:
            match s:
                case loops.Assign():
                    self.variables[s.variable] = self.value(s.value)
                case loops.Load() if s.variable.lanes == 1 and s.count is None:
                    self.variables[s.variable] = self.buffers[s.buffer].get(
                        int(self.value(s.index))
                    )
                case loops.Store() if s.value.lanes == 1 and s.count is None and s.mask is None:
                    self.buffers[s.buffer].put(int(self.value(s.index)), self.value(s.value))
                case loops.Load():
                    offsets, active = self._lanes(s, s.variable.lanes)
                    loaded = np.zeros(s.variable.lanes, to_numpy(s.buffer.dtype))
                    loaded[active] = self.buffers[s.buffer].get(offsets[active])
                    self.variables[s.variable] = loaded.squeeze()
                case loops.Store():
                    offsets, active = self._lanes(s, s.value.lanes)
                    active &= True if s.mask is None else self.value(s.mask)
                    self.buffers[s.buffer].put(offsets[active], self.value(s.value).ravel()[active])
                case loops.Transpose():
                    self._transpose(s)
                case loops.Allocate():
                    # Garbage contents, to catch a schedule that relies on zeroed memory.
                    array = np.full(int(self.value(s.length)), 77, to_numpy(s.buffer.dtype))
                    self.buffers[s.buffer] = Pointer(array)
                    if s.buffer.space == "scratch":
                        self.scratch_bytes += -(-array.nbytes // 64) * 64
                case loops.For():
                    for step in range(*(int(self.value(x)) for x in (s.start, s.stop, s.step))):
                        self.variables[s.variable] = np.int64(step)
                        self.run(s.body)
                case loops.If():
                    self.run(s.then if self.value(s.condition) else s.otherwise)
                case loops.Combine():
                    merged = list(map(self.value, s.combiner.combine(s.variables, s.values)))
                    self.variables.update(zip(s.variables, merged, strict=True))
                case loops.Fail():
                    raise _Failed

    def succeeds(self, block: loops.Block) -> bool:
        """Runs `block`, and returns whether all checks held."""
        try:
            with np.errstate(all="ignore"):
                self.run(block)
        except _Failed:
            return False
        return True


def run_function(
    function: loops.Function,
    buffers: Sequence[Pointer],
    scalars: Sequence[Any],
    sizes: Sequence[int],
    tasks: int,
    scratch_bytes: int,
) -> bool:
    """Runs every task, and returns whether all checks held."""
    memory = dict(zip(function.buffers, buffers, strict=True))
    memory[SIZES] = Pointer(np.array(sizes, np.int64))
    variables = {
        x: cast(value, x.dtype) for x, value in zip(function.scalars, scalars, strict=True)
    }
    machine = _Machine(memory, {**variables, BEGIN: 0, END: tasks})
    if not machine.succeeds(function.body):
        return False
    if machine.scratch_bytes > scratch_bytes:
        raise IndexError(f"{machine.scratch_bytes} bytes of scratch used, of {scratch_bytes}")
    return True


def run_routine(kernel: RoutineKernel, arrays: Sequence[Array]) -> bool:
    """Returns whether all checks held."""
    routine = kernel.routine
    for element in range(kernel.batch):
        buffers = {
            x.buffer: Pointer(array if x.shared else array[element * length :][:length])
            for x, array, length in zip(routine.arrays, arrays, kernel.lengths, strict=True)
        }
        sizes = dict(zip(routine.sizes, map(np.int64, kernel.sizes), strict=True))
        if not _Machine(buffers, sizes).succeeds(routine.body):
            return False
    return True
