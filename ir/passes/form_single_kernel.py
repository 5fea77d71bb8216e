"""Lowers a graph that asks for a `single_kernel` to one kernel with a store for each result.

Needs a graph without checks, in which everything but the inputs can be inlined. The first result
gives the domain. Each of the others has its shape too, or has one element for each row of its
reductions. A write replaces its whole input, which the graph reads only at the same index.

A graph with contractions becomes an attention kernel. Each of them is over sources whose last
dimensions are a row, a column and a feature, and its other reductions are over the columns.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from flowjit.ir import affine, combiners, scalar
from flowjit.ir import graph as g
from flowjit.ir.affine import Affine, Index
from flowjit.ir.graph import Graph, Value
from flowjit.ir.kernel import Memory, Program, Reduction, Store, Strides
from flowjit.ir.passes.form_kernels import KernelBuilder, Use
from flowjit.ir.passes.plan_buffers import Location, bufferized
from flowjit.ir.scalar import Expr, IRError

# By a reduction's dimensions, counted from the feature's.
_OVER: dict[tuple[int, ...], Any] = {(-2,): "row", (-1,): "column", (0,): "feature"}


def _new_value(target: Value, update: Value) -> Value:
    whole = isinstance(update, g.Update) and update.index == affine.identity(len(target.shape))
    if not whole or update.sources[0] is not target or len(update.sources) != 2:
        raise IRError("a single kernel can only replace the whole of an input")
    return update.sources[1]


@dataclass
class _AttentionBuilder(KernelBuilder):
    """Its `value` has the shape of the scores."""

    features: dict[Value, Affine] = field(default_factory=dict)  # The axis of each contraction.

    def _feature(self, product: Value) -> Affine:
        if product not in self.features:
            self.features[product] = affine.axis(len(self.extents))
            self.extents.append(product.sources[0].shape[-1])
        return self.features[product]

    def index_of(self, result: Value) -> Index:
        """A result is a function of one reduction or contraction, and has its index."""
        while isinstance(result, g.Map):
            result = result.sources[0]
        if isinstance(result, g.Reduce):
            return self.here[:-1]
        if not isinstance(result, g.Contract):
            raise IRError("the graph does not fit in a single kernel")
        # The scores come first, so that the features are in the order of the reductions.
        self.at(result.sources[0], (*self.here, affine.ZERO))
        whole = (*self.here, self._feature(result))
        return tuple(x for k, x in enumerate(whole) if k not in result.dims)

    def inline(self, value: Value, index: Index) -> Expr:
        if not isinstance(value, g.Reduce | g.Contract):
            return super().inline(value, index)
        contracts, rank = isinstance(value, g.Contract), len(self.here)
        whole = (*self.here, self._feature(value)) if contracts else self.here
        over = _OVER.get(tuple(k - rank for k in value.dims))
        kept = tuple(x for k, x in enumerate(whole) if k not in value.dims)
        fits = value.sources[0].shape[:rank] == self.value.shape
        if not fits or index != kept or over not in (_OVER.values() if contracts else ["column"]):
            raise IRError("the graph does not fit in a single kernel")
        assert over is not None
        inputs = tuple(self.at(source, whole) for source in value.sources)
        if isinstance(value, g.Reduce):
            return self.add_reduction(Reduction(value.combiner, inputs, over=over), value.finish)
        reduction = Reduction(combiners.sum_(value.dtype), inputs, contraction=True, over=over)
        return self.add_reduction(reduction, scalar.arg(0, value.dtype))


def form_single_kernel(
    graph: Graph, inputs: dict[int, Strides], outputs: tuple[Strides, ...]
) -> Program:
    results = [*graph.outputs, *(_new_value(*write) for write in graph.writes)]
    targets = [*graph.outputs, *(target for target, _ in graph.writes)]
    scores = next((x for x in graph.values if isinstance(x, g.Contract)), None)
    b = _AttentionBuilder(scores, set()) if scores else KernelBuilder(results[0], set(), True)
    stores: list[Store] = []
    written: list[Use] = []
    for result, target in zip(results, targets, strict=True):
        per_row = len(result.shape) < len(b.here)
        index = tuple(x for k, x in enumerate(b.here) if not (per_row and k in b.reduction_axes))
        if isinstance(b, _AttentionBuilder):
            index, per_row = b.index_of(result), False
        stores.append(Store(0, b.at(result, index), per_row=per_row))
        written.append(Use(target, index))
    read = [use.value for use in b.uses if not isinstance(use.value, g.Iota)]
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
    locations = {value: Location(k, strides[value]) for k, value in enumerate(buffers)}
    numbered = tuple(replace(x, operand=k) for k, x in enumerate(stores, len(b.uses)))
    step = b.finish(results[0], [*b.uses, *written], numbered)
    kernel = bufferized(step, [locations.get(use.value) for use in step.uses])
    return Program(tuple(buffers.values()), (kernel,))
