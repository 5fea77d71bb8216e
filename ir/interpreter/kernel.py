"""Runs a program of kernels on flat NumPy buffers."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from flowjit.ir.dtypes import DType, to_numpy
from flowjit.ir.interpreter.graph import affine_values
from flowjit.ir.interpreter.loops import Pointer, run_routine
from flowjit.ir.interpreter.scalar import (
    FUNCTIONS,
    Array,
    after_identity,
    cast,
    evaluate,
    reduce,
    scan,
)
from flowjit.ir.kernel import Kernel, Program, RoutineKernel, ScalarInput, TileLoop
from flowjit.ir.passes.split_attention import split_attention
from flowjit.ir.scalar import Expr


def _run_kernel(kernel: Kernel, buffers: Sequence[Pointer], arguments: Sequence[Any]) -> bool:
    body = kernel.body
    dims = tuple(k for k, axis in enumerate(kernel.axes) if axis.reduced)
    shape = tuple(axis.extent for axis in kernel.axes)
    states: list[list[Array]] = []

    def offsets(operand: int, index: Array = 0) -> Array:
        affine_part = affine_values(kernel.address(operand), shape)
        return affine_part + index * kernel.accesses[operand].index_stride

    def leaf(expr: Expr, *index: Array) -> Array:
        if expr.op == "state":
            return states[expr.attr[0]][expr.attr[1]]
        if expr.op == "scalar":
            source = kernel.scalars[expr.attr]
            number = arguments[source.position] if isinstance(source, ScalarInput) else source
            return cast(number, expr.dtype)
        buffer, at = kernel.accesses[expr.attr].buffer, offsets(expr.attr, *index)
        return at if buffer is None else buffers[buffer].get(at)

    def evaluated(*roots: Expr) -> list[Array]:
        return [np.broadcast_to(value, shape) for value in evaluate(roots, leaf)]

    for reduction in body.reductions:
        inputs = evaluated(*reduction.inputs)
        if reduction.scan:
            combiner = reduction.combiner
            states.append(
                scan(combiner, inputs, dims[0]) if dims else after_identity(combiner, inputs)
            )
            continue
        terms = [inputs[0] * inputs[1]] if reduction.contraction else inputs
        parts = reduce(reduction.combiner, terms, dims)
        states.append([np.expand_dims(part, dims) for part in parts])
    full_shape = shape
    row_shape = tuple(1 if axis.reduced else axis.extent for axis in kernel.axes)
    shape = full_shape if body.row_wise else row_shape
    if body.check is not None and not evaluated(body.check)[0].all():
        return False
    writes = []
    for store in body.stores:
        shape = full_shape if body.row_wise and not store.per_row else row_shape
        mask = np.full(shape, True) if store.mask is None else evaluated(store.mask)[0]
        values = evaluated(store.value)[0][mask]
        index = [] if store.index is None else evaluated(store.index)
        at = np.asarray(offsets(store.operand, *index))[mask]
        if store.capacity is not None:
            capacity = evaluated(store.capacity)[0].max()
            at, values = at[:capacity], values[:capacity]
        writes.append((store, at, values))
    for store, at, values in writes:
        buffer = kernel.accesses[store.operand].buffer
        assert buffer is not None
        if store.accumulates:
            for one, value in zip(at, values, strict=True):
                buffers[buffer].put(one, FUNCTIONS[store.mode](buffers[buffer].get(one), value))
        else:
            buffers[buffer].put(at + np.arange(len(at)) * (store.mode == "append"), values)
    return True


def run_program(program: Program, buffers: Sequence[Pointer], arguments: Sequence[Any]) -> int:
    """Returns the status. `arguments` supplies the numbers that are passed, by position."""
    kernels: list[Kernel | RoutineKernel] = []
    for x in program.steps:
        kernels += chain(*map(x.at, range(x.iterations))) if isinstance(x, TileLoop) else [x]
    buffers = list(buffers)

    def temporary(dtype: DType, length: int) -> int:
        buffers.append(Pointer(np.empty(length, to_numpy(dtype))))
        return len(buffers) - 1

    def parts(x: Kernel | RoutineKernel) -> Sequence[Kernel | RoutineKernel]:
        if isinstance(x, Kernel) and x.body.is_attention:
            return split_attention(x, temporary)
        return [x]

    with np.errstate(all="ignore"):
        for kernel in chain(*map(parts, kernels)):
            if isinstance(kernel, RoutineKernel):
                arrays = [buffers[k].array[buffers[k].origin :] for k in kernel.buffers]
                if not run_routine(kernel, arrays):
                    return kernel.status
            elif not _run_kernel(kernel, buffers, arguments):
                return kernel.status
    return 0
