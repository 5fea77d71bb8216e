"""Derives the gradient of a user's op: evaluates its terms with built-in ops, and runs backward.

Every tensor here has the dimensions of the batch, and then one for each axis. The work is
traced, so large intermediate results are fused away like those of any compiled function.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from typing import Any

from flowjit.autograd.engine import run_backward
from flowjit.compiler.compile import traced
from flowjit.core.autograd_graph import detached, edge_of, requires_grad
from flowjit.core.basic_ops import zeros
from flowjit.core.grad_mode import inference_mode, mode
from flowjit.core.tensor import Operand, Tensor
from flowjit.custom.domain import Domain
from flowjit.custom.terms import (
    Applied,
    Constant,
    Count,
    Length,
    Merge,
    Output,
    Read,
    Reduced,
    Reduction,
    Subscript,
    Term,
    Trace,
)
from flowjit.ir import affine
from flowjit.ir.dtypes import F64, I64, DType, compute_type
from flowjit.ir.scalar import postorder
from flowjit.ops import creation
from flowjit.ops.pointwise import where


def _branch_masks(
    order: list[Term], roots: Sequence[Term], values: dict[Term, Tensor], outer: Tensor | None
) -> dict[Term, Tensor]:
    """For each term that is used only in branches of `where`, a mask of where it is selected."""
    uses: dict[Term, list[Tensor | None]] = {root: [outer] for root in roots}
    masks: dict[Term, Tensor] = {}
    for term in reversed(order):
        if not isinstance(term, Applied | Reduced):
            continue
        some = list({id(mask): mask for mask in uses[term]}.values())
        if all(mask is not None for mask in some):
            masks[term] = reduce(lambda a, b: a | b, [x for x in some if x is not None])
        if not isinstance(term, Applied):
            continue
        onward = [masks.get(term)] * len(term.operands)
        if term.function is where.where:
            branches = [values[term.operands[0]], ~values[term.operands[0]]]
            onward[1:] = [x & masks[term] if term in masks else x for x in branches]
        for operand, mask in zip(term.operands, onward, strict=True):
            uses.setdefault(operand, []).append(mask)
    return masks


def _mask_gradient(value: Tensor, used: Tensor | None) -> Tensor:
    return value if used is None or not requires_grad(value) else value.where(used, detached(value))


class _Evaluator:
    def __init__(self, domain: Domain, operands: Sequence[Operand], device: Any) -> None:
        self.domain, self.device, self.batch = domain, device, len(domain.batch)
        self.rank = self.batch + len(domain.trace.axes)
        self.operands = [
            x.to(device, compute_type(x.dtype)).contiguous() if isinstance(x, Tensor) else x
            for x in operands
        ]
        self.leaves: dict[Term, Tensor] = {}
        self.reductions: dict[Reduction, list[Tensor]] = {}

    def _filled(self, number: Any, dtype: DType) -> Tensor:
        # `full` refuses a number that does not fit, while an operand is rounded or wrapped.
        wide = F64 if type(number) is float else I64
        return creation.full((1,) * self.rank, number, dtype=wide, device=self.device).to(dtype)

    def _sizes(self, axes: Sequence[int] | frozenset[int]) -> list[int]:
        return [
            span.size if axis in axes else 1 for axis, span in sorted(self.domain.ranges.items())
        ]

    def _read(self, read: Read) -> Tensor:
        source, domain = self.operands[read.position], self.domain
        if not isinstance(source, Tensor):
            return self._filled(source, read.dtype)
        leading, trailing = domain.leading[read.position], domain.trailing(read.position)
        sizes = [1] * (self.batch - len(leading)) + [*leading, *self._sizes(read.axes)]
        if not read.subscripts:
            return source.view(sizes)
        steps = affine.row_major(leading + trailing)
        parts = map(domain.located, read.subscripts, trailing)
        address = affine.weighted_sum(list(zip(parts, steps[len(leading) :], strict=True)))
        strides = [0] * (self.batch - len(leading)) + list(steps[: len(leading)])
        strides += [dict(address.terms).get(axis, 0) for axis in range(self.rank - self.batch)]
        return source.as_strided(sizes, strides, source.storage_offset() + address.offset)

    def _leaf(self, term: Term) -> Tensor:
        match term:
            case Constant():
                return self._filled(term.value, term.dtype)
            case Length() | Count():
                return self._filled(self.domain.size_of(term), term.dtype)
            case Subscript():
                total = self._filled(term.function.offset, term.dtype)
                for axis, weight in term.function.terms:
                    span = self.domain.ranges[axis]
                    steps = creation.arange(span.size, device=self.device) + span.start
                    total = total + weight * steps.view(self._sizes([axis]))
                return total
            case Reduced():
                if term.reduction not in self.reductions:
                    self.reductions[term.reduction] = self._reduced(term.reduction)
                return self.reductions[term.reduction][term.part]
        assert isinstance(term, Read)
        return self._read(term)

    def values(
        self, roots: Sequence[Term], states: dict[Term, Tensor], outer: Tensor | None = None
    ) -> list[Tensor]:
        order = postorder(roots[::-1], lambda x: x.operands[::-1] if isinstance(x, Applied) else ())
        steps = [term for term in order if isinstance(term, Applied)]
        for term in order:
            if not isinstance(term, Applied) and term not in states and term not in self.leaves:
                self.leaves[term] = self._leaf(term)
        values = self.leaves | states
        for term in steps:
            values[term] = term.function(*map(values.__getitem__, term.operands))
        if masks := _branch_masks(order, roots, values, outer):
            # A branch that is not taken may overflow, and would send back 0 * inf.
            for term, mask in masks.items():
                if isinstance(term, Reduced) and requires_grad(values[term]):
                    values[term] = self._reduced(term.reduction, mask)[term.part]
            users = Counter([*roots, *(operand for term in steps for operand in term.operands)])
            for term in steps:
                operands = [
                    _mask_gradient(values[x], masks.get(term))
                    if users[x] > 1 or not isinstance(x, Applied) or x not in masks
                    else values[x]
                    for x in term.operands
                ]
                values[term] = term.function(*operands)
        return [_mask_gradient(values[root], outer) for root in roots]

    def _reduced(self, reduction: Reduction, used: Tensor | None = None) -> list[Tensor]:
        """`used` masks where the result is selected. None means everywhere."""
        dims = [self.batch + axis for axis in reduction.axes]
        sizes = [*self.domain.batch, *self._sizes([*reduction.outer_axes, *reduction.axes])]
        if used is not None:
            summed_dims = [d for d in range(self.rank) if sizes[d] == 1 or d in dims]
            used = used.sum(summed_dims, keepdim=True) > 0
        parts = [part.expand(sizes) for part in self.values(reduction.terms, {}, used)]
        if reduction.merge is None:
            how = {"sum": Tensor.sum, "min": Tensor.amin, "max": Tensor.amax}[reduction.kind]
            return [how(parts[0], dims, keepdim=True)]
        if 0 in self.domain.extents(reduction.axes):
            return [self._filled(x.attr, x.dtype) for x in reduction.combiner.identity]
        for dim in dims:
            parts = self._tree_reduce(reduction.merge, parts, dim)
        return parts

    def _tree_reduce(self, merge: Merge, parts: list[Tensor], dim: int) -> list[Tensor]:
        def merged(left: list[Tensor], right: list[Tensor]) -> list[Tensor]:
            states = dict(zip(merge.states, left + right, strict=True))
            return [x.expand(left[0].shape) for x in self.values(merge.merged, states)]

        leftovers = []
        while (length := parts[0].shape[dim]) > 1:
            half = length // 2
            leftovers += [[x.narrow(dim, length - 1, 1) for x in parts]] * (length % 2)
            parts = merged(*([x.narrow(dim, at, half) for x in parts] for at in (0, half)))
        return reduce(merged, leftovers, parts)

    def result(self, output: Output) -> Tensor:
        (value,) = self.values([output.term], {})
        whole = value.expand([*self.domain.batch, *self._sizes(output.axes)])
        return whole.reshape(self.domain.batch + self.domain.extents(output.axes))


@traced
def derived_gradients(
    trace: Trace, output: Output, grad: Tensor, operands: Sequence[Any], wanted: Sequence[int]
) -> list[Tensor]:
    """The gradients of the operands at the positions `wanted`. Only the operands are saved, so this
    computes the result again."""
    create_graph = mode.enabled
    with inference_mode(False):  # This also enables grad mode.
        operands = [_with_own_node(x, k in wanted, create_graph) for k, x in enumerate(operands)]
        shapes = [x.shape if isinstance(x, Tensor) else () for x in operands]
        result = _Evaluator(Domain(trace, shapes), operands, grad.device).result(output)
    targets = [edge_of(operands[k]) for k in wanted]
    roots = [edge_of(result)] if requires_grad(result) else []
    found = run_backward(roots, [grad] * len(roots), targets, create_graph, create_graph)
    return [
        found[target] if target in found else zeros(grad, operands[k].shape)
        for k, target in zip(wanted, targets, strict=True)
    ]


def _with_own_node(operand: Any, wanted: bool, create_graph: bool) -> Any:
    """Gives the operand a node of its own, since the same tensor may have been passed twice."""
    if not isinstance(operand, Tensor):
        return operand
    if create_graph:
        return operand.view(operand.shape)
    return detached(operand).requires_grad_(wanted)
