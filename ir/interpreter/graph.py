"""Runs a graph on NumPy arrays."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from flowjit.ir import combiners
from flowjit.ir import graph as g
from flowjit.ir.affine import Affine, Index
from flowjit.ir.dtypes import to_numpy
from flowjit.ir.interpreter.loops import run_routine
from flowjit.ir.interpreter.scalar import Array, call, cast, reduce, scan
from flowjit.ir.kernel import RoutineKernel
from flowjit.ir.scalar import postorder


class Outcome(NamedTuple):
    status: int
    outputs: list[Array]
    written: dict[int, Array]  # By input position.


def affine_values(function: Affine, shape: g.Shape) -> Array:
    grids = np.indices(shape, sparse=True)
    total = function.offset + sum(weight * grids[axis] for axis, weight in function.terms)
    return np.broadcast_to(np.asarray(total, np.int64), shape)


def _numpy_index(index: Index, shape: g.Shape) -> tuple[Array, ...]:
    return tuple(affine_values(part, shape) for part in index)


def _along(dim: int, table: Array, indices: Array) -> tuple[Array, ...]:
    grids = np.indices(indices.shape, sparse=True)
    return (*grids[:dim], indices, *grids[dim + 1 + indices.ndim - table.ndim :])


def _run_call(value: g.Result, sources: list[Array]) -> list[Array]:
    run, read = value.call, iter(sources)
    arrays = [
        np.array(next(read), order="C")
        if array.read
        else np.zeros(run.whole_shape(k), to_numpy(array.buffer.dtype))
        for k, array in enumerate(run.routine.arrays)
    ]
    kernel = RoutineKernel(run.routine, prod(run.batch), run.sizes, (), run.lengths)
    run_routine(kernel, [x.reshape(-1) for x in arrays])
    return arrays


def _compute(value: g.Value, sources: list[Array], arguments: Sequence[Any]) -> Array:
    match value:
        case g.Input():
            return arguments[value.position]
        case g.Scalar():
            return cast(arguments[value.position], value.dtype)
        case g.Size():
            return cast(value.number, value.dtype)
        case g.Empty():
            return cast(0, value.dtype)
        case g.Iota():
            return affine_values(value.function, value.shape)
        case g.Map():
            return call([value.body], sources)[0]
        case g.Reindex():
            return sources[0][_numpy_index(value.index, value.shape)]
        case g.Reduce():
            return call([value.finish], reduce(value.combiner, sources, value.dims))[0]
        case g.Scan():
            return call([value.finish], scan(value.combiner, sources, value.dim))[0]
        case g.Contract():
            return reduce(combiners.sum_(value.dtype), [sources[0] * sources[1]], value.dims)[0]
        case g.Gather():
            return sources[0][_along(value.dim, *sources[:2])]
        case g.Scatter():
            result = sources[0].copy()
            if value.mode != "set":
                ufunc = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
                ufunc[value.mode].at(result, _along(value.dim, *sources[:2]), sources[2])
            else:
                result[_along(value.dim, *sources[:2])] = sources[2]
            return result
        case g.Compact():
            kept = sources[0][sources[1]][: sources[2].max(initial=0)]
            return np.concatenate([kept, np.zeros(value.shape[0] - len(kept), kept.dtype)])
        case g.Update():
            result, view = sources[0].copy(), _numpy_index(value.index, sources[1].shape)
            mask = sources[2] if len(sources) == 3 else True
            result[view] = np.where(mask, sources[1], result[view])
            return result
    return sources[0]


def evaluate(
    roots: Sequence[g.Value], arguments: Sequence[Any], values: dict[g.Value, Array]
) -> list[Array]:
    """`values` has those that are known, and receives those that are computed."""
    calls: dict[g.Call, list[Array]] = {}
    needed = postorder(roots, lambda x: () if x in values else x.sources)
    with np.errstate(all="ignore"):
        for value in (x for x in needed if x not in values):
            sources = [values[source] for source in value.sources]
            if isinstance(value, g.Result):
                if value.call not in calls:
                    calls[value.call] = _run_call(value, sources)
                result = calls[value.call][value.array]
            else:
                result = _compute(value, sources, arguments)
            values[value] = np.broadcast_to(result, value.shape)
    return [values[root] for root in roots]


def run_graph(graph: g.Graph, arguments: Sequence[Any]) -> Outcome:
    """`arguments` are arrays and numbers, by position. None of them is changed."""
    values: dict[g.Value, Array] = {}
    for status, check in enumerate(graph.checks, 1):
        if not evaluate([check], arguments, values)[0].all():
            return Outcome(status, [], {})
    evaluate(graph.values, arguments, values)
    written = {target.position: values[new] for target, new in graph.writes}
    return Outcome(0, [values[output] for output in graph.outputs], written)
