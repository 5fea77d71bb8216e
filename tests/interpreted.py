"""Runs fused programs in the IR interpreter, which checks the bounds of every access."""

import ctypes

import numpy as np

import flowjit as flow
from flowjit.core.fused import Fused
from flowjit.core.interception import intercepting
from flowjit.ir.dtypes import to_numpy
from flowjit.ir.interpreter.kernel import run_program
from flowjit.ir.interpreter.loops import Window
from flowjit.tools.rehearsal import Performance


def _window(memory, tensor):
    size = memory.dtype.itemsize
    if tensor is None:
        # What is read before it is written is then conspicuous.
        raw = np.full(len(memory.span) * size, 1 if memory.dtype is flow.bool else 0x7B, np.uint8)
    else:
        start, storage = tensor._address + memory.span.start * size, tensor._storage
        room = storage.address + storage.nbytes - start
        assert not memory.span or (start >= storage.address and len(memory.span) * size <= room)
        raw = np.asarray((ctypes.c_uint8 * (len(memory.span) * size)).from_address(start))
    return Window(raw.view(to_numpy(memory.dtype)), -memory.span.start)


class _Interpreting(Performance):
    def run(self, work, operands):
        if not isinstance(work, Fused):
            return work.execute(operands)
        program, results = work.program(), [self.allocate(x, "test") for x in work.outputs]
        tensors = {"input": operands, "output": results}
        windows = [
            _window(x, tensors[x.role][x.number] if x.role in tensors else None)
            for x in program.buffers
        ]
        assert run_program(program, windows, operands) == 0
        return results[0] if len(results) == 1 else results


def interpreted(function):
    """Like `flow.compile`."""

    def call(*args):
        with intercepting(_Interpreting()):
            return flow.compile(function)(*args)

    return call
