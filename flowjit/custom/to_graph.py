"""Builds the IR graph of a traced definition. This is the `define` of a user's op."""

from collections.abc import Sequence
from dataclasses import replace

from flowjit.custom.domain import Domain
from flowjit.custom.terms import (
    Applied,
    Count,
    Length,
    Output,
    Read,
    Reduced,
    Reduction,
    Subscript,
    Term,
    Trace,
    over_leaves,
)
from flowjit.ir import affine, build, scalar
from flowjit.ir import graph as g
from flowjit.ir.affine import Affine
from flowjit.ir.dtypes import BOOL, I64, DType
from flowjit.ir.graph import Shape, Value
from flowjit.ops.pointwise import arithmetic

Axes = tuple[int, ...]


def _factors(reduction: Reduction) -> tuple[Term, ...]:
    """The two elements whose product is summed, if that is all that `reduction` does."""
    term = reduction.terms[0]
    if reduction.kind == "sum" and isinstance(term, Applied) and term.function is arithmetic.mul:
        return term.operands if all(isinstance(x, Read) and x.axes for x in term.operands) else ()
    return ()


class _Builder:
    """Each value has the batch's dimensions, and then one for each of the given `axes`."""

    def __init__(self, domain: Domain, operands: Sequence[Value]) -> None:
        self.domain, self.operands, self.rank = domain, operands, len(domain.batch)
        self.reductions: dict[Reduction, list[Value]] = {}

    def _shape(self, axes: Axes) -> Shape:
        return self.domain.batch + self.domain.extents(axes)

    def _over(self, axes: Axes, function: Affine) -> Affine:
        terms = sorted((self.rank + axes.index(axis), weight) for axis, weight in function.terms)
        return Affine(function.offset, tuple(terms))

    def value(self, term: Term, axes: Axes) -> Value:
        leaves = self.domain.trace.leaves_of(term)
        sources = tuple(self._leaf(leaf, axes) for leaf in leaves)
        if leaves == [term]:
            return sources[0]
        return g.Map(term.dtype, self._shape(axes), sources, over_leaves([term], leaves)[0])

    def _leaf(self, leaf: Term, axes: Axes) -> Value:
        domain, shape = self.domain, self._shape(axes)
        match leaf:
            case Subscript():
                return g.Iota(I64, shape, (), self._over(axes, domain.from_zero(leaf.function)))
            case Length() | Count():
                return build.broadcast(build.size(domain.size_of(leaf)), shape)
            case Reduced():
                own = [self.rank + axes.index(axis) for axis in sorted(leaf.axes)]
                source = self._reduced(leaf.reduction)[leaf.part]
                if tuple(sorted(leaf.axes)) == axes:
                    return source
                return build.broadcast(source, shape, [*range(self.rank), *own])
        assert isinstance(leaf, Read)
        source = self.operands[leaf.position]
        if isinstance(source, g.Scalar):
            return build.broadcast(replace(source, dtype=leaf.dtype), shape)
        leading = domain.leading[leaf.position]
        index = [
            affine.axis(dim) if extent == shape[dim] else affine.ZERO
            for dim, extent in enumerate(leading, self.rank - len(leading))
        ]
        parts = map(domain.located, leaf.subscripts, domain.trailing(leaf.position))
        return build.reindex(source, shape, (*index, *(self._over(axes, x) for x in parts)))

    def _reduced(self, reduction: Reduction) -> list[Value]:
        if reduction not in self.reductions:
            axes = (*sorted(reduction.outer_axes), *reduction.axes)
            dims = range(self.rank + len(reduction.outer_axes), self.rank + len(axes))
            if factors := _factors(reduction):
                left, right = (self._leaf(factor, axes) for factor in factors)
                parts = [build.contract(left, right, dims)]
            else:
                sources = [self.value(term, axes) for term in reduction.terms]
                if len(reduction.combiner.identity) > len(sources):
                    holds = scalar.const(BOOL, True)
                    sources.append(g.Map(BOOL, self._shape(axes), (), holds))
                picks = range(len(reduction.terms))
                parts = [build.reduce(reduction.combiner, dims, *sources, pick=k) for k in picks]
            # Schedules can split a reduction over several axes only if it is alone in its kernel.
            alone = sum(isinstance(x, Reduced) for x in self.domain.trace.leaves) == 1
            self.reductions[reduction] = (
                parts if len(dims) == 1 or alone else [*map(build.materialize, parts)]
            )
        return self.reductions[reduction]


def graph_of(trace: Trace, output: Output, stored: DType, *operands: Value) -> Value:
    domain = Domain(trace, [x.shape for x in operands])
    return build.cast(_Builder(domain, operands).value(*output), stored)
