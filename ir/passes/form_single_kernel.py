"""Lowers a graph that asks for a `single_kernel` to one kernel with a store for each result.

Needs a graph without checks, in which everything but the inputs can be inlined. The first result
gives the domain. Each of the others has its shape too, or has one element for each row of its
reductions. A write replaces its whole input, which the graph reads only at the same index.
"""

from dataclasses import replace

from flowjit.ir import affine
from flowjit.ir import graph as g
from flowjit.ir.graph import Graph, Value
from flowjit.ir.kernel import Access, Axis, Kernel, Memory, Program, Store, Strides
from flowjit.ir.passes.form_kernels import KernelBuilder, Use
from flowjit.ir.scalar import IRError


def _new_value(target: Value, update: Value) -> Value:
    whole = isinstance(update, g.Update) and update.index == affine.identity(len(target.shape))
    if not whole or update.sources[0] is not target or len(update.sources) != 2:
        raise IRError("a single kernel can only replace the whole of an input")
    return update.sources[1]


def form_single_kernel(
    graph: Graph, inputs: dict[int, Strides], outputs: tuple[Strides, ...]
) -> Program:
    results = [*graph.outputs, *(_new_value(*write) for write in graph.writes)]
    targets = [*graph.outputs, *(target for target, _ in graph.writes)]
    b = KernelBuilder(results[0], set(), may_reduce=True)
    stores: list[Store] = []
    written: list[Use] = []
    for result, target in zip(results, targets, strict=True):
        per_row = len(result.shape) < len(b.here)
        index = tuple(x for k, x in enumerate(b.here) if not (per_row and k in b.reduction_axes))
        stores.append(Store(0, b.at(result, index), per_row=per_row))
        written.append(Use(target, index))
    read = [use.value for use in b.uses]
    races = any(use.value in targets and use not in written for use in b.uses)
    if graph.checks or races or not all(isinstance(x, g.Input) for x in read):
        raise IRError("the graph does not fit in a single kernel")

    buffers: dict[Value, Memory] = {}
    strides: dict[Value, Strides] = dict(zip(graph.outputs, outputs, strict=True))
    for value in dict.fromkeys([*read, *targets]):
        if isinstance(value, g.Input):
            strides[value] = inputs[value.position]
        span = affine.span(value.shape, strides[value])
        buffers[value] = (
            Memory("input", value.position, value.dtype, span)
            if isinstance(value, g.Input)
            else Memory("output", graph.outputs.index(value), value.dtype, span)
        )
    numbers = {value: k for k, value in enumerate(buffers)}
    accesses, weights = [], []
    for value, index in (*b.uses, *written):
        address = affine.weighted_sum(list(zip(index, strides[value], strict=True)))
        accesses.append(Access(numbers[value], address.offset))
        weights.append(dict(address.terms))
    axes = tuple(
        Axis(extent, axis in b.reduction_axes, tuple(w.get(axis, 0) for w in weights))
        for axis, extent in enumerate(b.extents)
    )
    body = b.body(tuple(replace(x, operand=k) for k, x in enumerate(stores, len(read))))
    kernel = Kernel(axes, tuple(accesses), tuple(x for _, x in b.scalars.values()), body)
    return Program(tuple(buffers.values()), (kernel,))
