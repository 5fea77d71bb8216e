"""Runs programs in the IR interpreter, which compiles nothing and checks every access's bounds."""

import ctypes
from functools import lru_cache
from math import prod

import numpy as np

import flowjit as flow
from flowjit.compiler.trace_cache import CompiledTrace
from flowjit.core.modes import DispatchMode, dispatch_mode
from flowjit.core.tensor import allocated, wrap
from flowjit.export.compiled import BoundCase
from flowjit.ir.dtypes import to_numpy
from flowjit.ir.interpreter.kernel import run_program
from flowjit.ir.interpreter.loops import Pointer
from flowjit.ir.kernel import RoutineKernel, ScalarInput
from flowjit.runtime.native import abi
from flowjit.runtime.storage import ForeignStorage

# Past this, a kernel takes longer to interpret than to compile.
_MOST_POINTS = 2**21


def _pointer(memory, tensor):
    size = memory.dtype.itemsize
    if tensor is None:
        # Garbage contents make a read of uninitialised memory easy to see.
        raw = np.full(memory.span.size * size, 1 if memory.dtype is flow.bool else 0x7B, np.uint8)
    else:
        start, storage = tensor._address + memory.span.start * size, tensor._storage
        room = storage.address + storage.nbytes - start
        assert not memory.span or (start >= storage.address and memory.span.size * size <= room)
        raw = np.asarray((ctypes.c_uint8 * (memory.span.size * size)).from_address(start))
    return Pointer(raw.view(to_numpy(memory.dtype)), -memory.span.start)


def _interpret(program, operands, results):
    """Returns the program's status."""
    tensors = {"input": operands, "output": results}
    windows = [
        _pointer(x, tensors[x.role][x.number] if x.role in tensors else None)
        for x in program.buffers
    ]
    return run_program(program, windows, operands)


class _Interpreting(DispatchMode):
    def __init__(self, log):
        self.log = [] if log is None else log

    def run(self, work, operands):
        if not isinstance(work, CompiledTrace):
            return work.execute(operands)
        self.log.append(work)
        results = [allocated(x, "test") for x in work.outputs]
        assert _interpret(work.program(), operands, results) == 0
        return results[0] if len(results) == 1 else results


def interpreted(function, log=None):
    """Like `flow.compile`, but each fused program runs in the interpreter, whatever its size."""

    def call(*args):
        with dispatch_mode(_Interpreting(log)):
            return flow.compile(function)(*args)

    return call


@lru_cache(maxsize=1024)
def _prepared(work, takes_all):
    """The program and its signature, or None if it is better compiled."""
    if work.device != "cpu":
        return None
    program = work.program()
    for kernel in () if takes_all else program.kernels:
        if isinstance(kernel, RoutineKernel):
            return None
        if prod(max(axis.extent, 1) for axis in kernel.axes) > _MOST_POINTS:
            return None
    signature = work.signature(program)
    is_placed = any(isinstance(x, int) for x in signature.outputs)
    return None if is_placed and not isinstance(work, BoundCase) else (program, signature)


def _is_refused(program, signature, operands):
    """Whether the launcher would call a handler and run no kernel."""
    passed = [
        x
        for kernel in program.kernels
        for x in getattr(kernel, "scalars", ())
        if isinstance(x, ScalarInput)
    ]
    if any(type(n := operands[x.position]) is int and not -(2**63) <= n < 2**63 for x in passed):
        return True
    inputs = {k: operands[x.number] for k, x in enumerate(program.buffers) if x.role == "input"}
    if not all(x._storage.address for x in inputs.values()):
        return True
    for hazard in signature.hazards:
        apart = inputs[hazard.written]._address - inputs[hazard.read]._address
        if hazard.least <= apart <= hazard.greatest and apart != hazard.harmless:
            return True
    return False


class Interpreter(DispatchMode):
    """Runs ops in place of their plans, except slow ops and calls that a plan would refuse."""

    def __init__(self, takes_all=False):
        self.takes_all = takes_all  # Routines and large kernels too, which suits small tensors.

    def run(self, work, operands):
        prepared = _prepared(work, self.takes_all)
        if prepared is None or _is_refused(*prepared, operands):
            return (work.plan or work.first_plan())(*operands)
        program, signature = prepared
        with dispatch_mode(None):
            results = tuple(
                wrap(ForeignStorage(None, operands[x], own.nbytes), own)
                if isinstance(x, int)
                else allocated(x, work.name)
                for x, own in zip(signature.outputs, work.outputs, strict=True)
            )
        if status := _interpret(program, operands, results):
            return signature.handlers[abi.FAILED_CHECK - abi.OVERLAP + status - 1](*operands)
        if not results:
            return operands[signature.returned_position]
        return results[0] if len(results) == 1 else results


def interpreting():
    """Interprets the ops in its block. Routines, such as sorts, and large kernels are compiled."""
    return dispatch_mode(Interpreter(), all_threads=True)
