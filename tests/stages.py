"""Runs a graph through the interpreter at each of the three levels."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from flowjit.ir import affine
from flowjit.ir.dtypes import to_numpy
from flowjit.ir.interpreter.graph import affine_values
from flowjit.ir.interpreter.kernel import run_program
from flowjit.ir.interpreter.loops import Pointer, run_function
from flowjit.ir.kernel import Kernel, ScalarInput
from flowjit.ir.loop_builder import BEGIN, END
from flowjit.ir.loops import Assign
from flowjit.ir.passes import to_kernels
from flowjit.ir.scalar import index
from flowjit.lowering import scheduler
from flowjit.lowering.schedule import KernelVariant

_loops = lru_cache(maxsize=64)(KernelVariant.loops)


def _strides(array):
    return tuple(stride // array.itemsize for stride in array.strides)


def _offsets(shape, strides):
    return affine_values(affine.Affine(0, tuple(enumerate(strides))), shape)


def lower(graph, arguments):
    inputs = {k: _strides(x) for k, x in enumerate(arguments) if isinstance(x, np.ndarray)}
    return to_kernels(graph, inputs, tuple(affine.row_major(x.shape) for x in graph.outputs))


def _run(graph, buffers, arguments, execute):
    """Returns what `run_graph` does. Each buffer is exactly as large as the program says."""
    pointers, outputs, inputs = [], {}, {}
    for memory in buffers:
        pointer = Pointer(np.zeros(memory.span.size, to_numpy(memory.dtype)), -memory.span.start)
        pointers.append(pointer)
        if memory.role == "input":
            array = arguments[memory.number]
            inputs[memory.number] = pointer, _offsets(array.shape, _strides(array))
            pointer.put(inputs[memory.number][1], array)
        elif memory.role == "output":
            outputs[memory.number] = pointer.array.reshape(graph.outputs[memory.number].shape)
    with np.errstate(all="ignore"):
        status = execute(pointers)
    after = {k: pointer.get(offsets) for k, (pointer, offsets) in inputs.items()}
    written = {target.position for target, _ in graph.writes} if status == 0 else set()
    for k in after.keys() - written:
        np.testing.assert_array_equal(after[k], arguments[k], "an input was changed")
    return status, [] if status else list(outputs.values()), {k: after[k] for k in written}


def run_as_kernels(graph, arguments, program=None):
    program = program or lower(graph, arguments)
    return _run(
        graph,
        program.buffers,
        arguments,
        lambda pointers: run_program(program, pointers, arguments),
    )


class _RaceDetector:
    """A buffer in which no two tasks of a launch may write to one element."""

    def __init__(self, pointer):
        self.pointer, self.get = pointer, pointer.get
        self.writers, self.task = np.full(len(pointer.array), -1), None

    def put(self, offsets, values):
        self.pointer.put(offsets, values)
        at = offsets + self.pointer.origin
        assert ((self.writers[at] < 0) | (self.writers[at] == self.task)).all(), "tasks collide"
        self.writers[at] = self.task


def _one_task(function, task):
    bounds = Assign(BEGIN, index(task)), Assign(END, index(task + 1))
    return replace(function, body=(*bounds, *function.body))


def _run_launch(launch, pointers, scalars):
    """Threads may take tasks in any order. These run last to first, and share no variable."""
    function, (sizes, tasks, _, scratch, in_order, _) = _loops(launch.variant), launch.params
    memory = [pointers[k] for k in launch.buffers]
    if in_order or tasks < 2:
        return run_function(function, memory, scalars, sizes, tasks, scratch)
    memory = list(map(_RaceDetector, memory))
    for task in reversed(range(tasks)):
        for buffer in memory:
            buffer.task = task
        if not run_function(_one_task(function, task), memory, scalars, sizes, tasks, scratch):
            return False
    return True


def run_as_loops(graph, arguments, target):
    buffers, launches = scheduler.schedule_program(lower(graph, arguments), target, threads=2)

    def execute(pointers):
        for launch in launches:
            kernel = launch.kernel
            sources = kernel.scalars if isinstance(kernel, Kernel) else ()
            scalars = [arguments[x.position] if isinstance(x, ScalarInput) else x for x in sources]
            if not _run_launch(launch, pointers, scalars):
                return kernel.status
        return 0

    return _run(graph, buffers, arguments, execute)


def assert_same_outcome(actual, expected):
    assert actual[0] == expected[0] and actual[2].keys() == expected[2].keys()
    pairs = [
        *zip(actual[1], expected[1], strict=True),
        *((actual[2][k], expected[2][k]) for k in actual[2]),
    ]
    for ours, theirs in pairs:
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if ours.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
        else:
            loose = 2e-2 if ours.itemsize == 2 else 1e-4
            np.testing.assert_allclose(ours.astype(float), theirs.astype(float), loose, 1e-5)
