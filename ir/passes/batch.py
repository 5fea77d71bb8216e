"""Batching, for `vmap`: turns one example's graph into one for many, by a rule for each primitive.

Needs a graph without `Compact`, whose written inputs are batched. Guarantees a new first dimension
in every output and write. A value that depends on no batched input is still computed once.
"""

from collections.abc import Container
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any

from flowjit.ir import affine, build, loops
from flowjit.ir import graph as g
from flowjit.ir.affine import Affine, Index
from flowjit.ir.dtypes import I64
from flowjit.ir.graph import Graph, Value
from flowjit.ir.loop_builder import LoopBuilder
from flowjit.ir.loops import Routine
from flowjit.ir.scalar import IRError


def _shifted(index: Index) -> Index:
    moved = (Affine(x.offset, tuple((k + 1, weight) for k, weight in x.terms)) for x in index)
    return (affine.axis(0), *moved)


@lru_cache(maxsize=256)
def _with_examples(routine: Routine, shared: tuple[int, ...]) -> Routine:
    """The routine with more arguments: the example's number, and its length in `shared` arrays."""
    b = LoopBuilder()
    b.reserve_names(routine)
    numbers, lengths = b.buffer("examples", I64), tuple(b.size("length") for _ in shared)
    example = b.load(numbers, 0, name="example")
    buffers = (routine.arrays[k].buffer for k in shared)
    starts = {x: b.let(example * n, "start") for x, n in zip(buffers, lengths, strict=True)}
    return replace(
        routine,
        arrays=(*routine.arrays, loops.Array(numbers, read=True, written=False)),
        sizes=routine.sizes + lengths,
        body=(*routine.allocations, *b.finish(), *loops.shifted(routine.computation, starts)),
    )


class _Batcher:
    def __init__(self, size: int) -> None:
        self.size = size
        self.batched: dict[Value, Value] = {}
        self.repeats: dict[Value, Value] = {}
        self.calls: dict[g.Call, tuple[g.Call, tuple[Value, ...]]] = {}

    def whole(self, value: Value) -> Value:
        """`value` with the batch dimension, along which it repeats if it has none of its own."""
        if value in self.batched:
            return self.batched[value]
        if value not in self.repeats:
            shape = (self.size, *value.shape)
            is_empty = isinstance(value, g.Empty)
            repeated = replace(value, shape=shape) if is_empty else build.broadcast(value, shape)
            self.repeats[value] = repeated
        return self.repeats[value]

    def _call(self, result: g.Result) -> tuple[g.Call, tuple[Value, ...]]:
        call, routine = result.call, result.call.routine
        read = [k for k, x in enumerate(routine.arrays) if x.read]
        given = dict(zip(read, result.sources, strict=True))
        shared = tuple(
            k
            for k, x in enumerate(routine.arrays)
            if x.shared and (x.written or given[k] in self.batched)
        )
        stays = [k for k, x in enumerate(routine.arrays) if x.shared and k not in shared]
        sources = tuple(x if k in stays else self.whole(x) for k, x in given.items())
        batch = (self.size, *call.batch)
        if not shared:
            return replace(call, batch=batch), sources
        shapes = ((self.size, *x) if k in shared else x for k, x in enumerate(call.shapes))
        sizes = (*call.sizes, *(prod(call.shapes[k]) for k in shared))
        call = g.Call(_with_examples(routine, shared), batch, sizes, (*shapes, ()))
        return call, (*sources, build.iota(batch, [1]))

    def rule(self, x: Value) -> Value:
        shape = (self.size, *x.shape)
        if isinstance(x, g.Result):
            if x.call not in self.calls:
                self.calls[x.call] = self._call(x)
            call, sources = self.calls[x.call]
            return replace(x, shape=shape, sources=sources, call=call)
        x = replace(x, shape=shape, sources=tuple(map(self.whole, x.sources)))
        match x:
            case g.Input() | g.Map() | g.Materialize() | g.Check():
                return x
            case g.Reindex():
                return build.reindex(x.sources[0], shape, _shifted(x.index))
            case g.Update():
                return replace(x, index=_shifted(x.index))
            case g.Reduce() | g.Contract():
                return replace(x, dims=tuple(k + 1 for k in x.dims))
            case g.Scan() | g.Gather() | g.Scatter():
                return replace(x, dim=x.dim + 1)
        raise IRError(f"a {type(x).__name__.lower()} cannot be batched")


def batch(graph: Graph, positions: Container[int], size: int) -> Graph:
    """The inputs at these `positions` get a first dimension of this `size`."""
    b = _Batcher(size)
    # All of a single kernel's values have its domain.
    own = (g.Map, g.Reduce, g.Contract) if graph.single_kernel else ()
    for x in (*(target for target, _ in graph.writes), *graph.values):
        is_input = isinstance(x, g.Input) and x.position in positions
        if is_input or isinstance(x, own) or any(y in b.batched for y in x.sources):
            b.batched[x] = b.batched.get(x) or b.rule(x)
    writes: Any = tuple((b.batched[target], b.whole(new)) for target, new in graph.writes)
    checks: Any = tuple(b.batched.get(x, x) for x in graph.checks)
    return replace(graph, outputs=tuple(map(b.whole, graph.outputs)), writes=writes, checks=checks)
