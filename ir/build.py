"""The builder functions for graph values. Ops are defined by calling these."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod

from flowjit.ir import affine, scalar, sizes
from flowjit.ir import graph as g
from flowjit.ir.affine import ZERO, Affine, Index
from flowjit.ir.combiners import Combiner
from flowjit.ir.dtypes import I64, DType
from flowjit.ir.graph import Shape, Value
from flowjit.ir.loops import Routine
from flowjit.ir.scalar import Expr, IRError, Number, ScatterMode


def broadcast_shapes(*shapes: Shape) -> Shape | None:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dim, extent in enumerate(shape, len(result) - len(shape)):
            if result[dim] == 1:
                result[dim] = extent
            elif extent not in (1, result[dim]):
                return None
    return tuple(result)


def reindex(source: Value, shape: Shape, index: Index) -> Value:
    if isinstance(source, g.Reindex):
        index, source = affine.compose(source.index, index), source.sources[0]
    return g.Reindex(source.dtype, shape, (source,), index)


def broadcast(source: Value, shape: Shape, dims: Sequence[int] | None = None) -> Value:
    """Repeats `source` to fill `shape`. Its dimensions go to `dims`, by default the last ones."""
    if dims is None:
        if affine.same_shape(source.shape, shape):
            return source
        if isinstance(source, g.Scalar | g.Size):
            return replace(source, shape=shape)
        dims = range(len(shape) - len(source.shape), len(shape))
    index = tuple(
        affine.axis(dim) if extent == shape[dim] else ZERO
        for extent, dim in zip(source.shape, dims, strict=True)
    )
    return reindex(source, shape, index)


def size(number: Number, dtype: DType = I64) -> Value:
    return g.Size(dtype, (), (), sizes.call(float, number) if dtype.is_differentiable else number)


def iota(shape: Shape, strides: Sequence[int], offset: int = 0) -> Value:
    terms = tuple((dim, stride) for dim, stride in enumerate(strides) if stride)
    return g.Iota(I64, shape, (), Affine(offset, terms))


def map_(function: Callable[..., Expr], *sources: Value) -> Value:
    """`function`, written in the scalar language, at each element of the broadcast sources."""
    shape = broadcast_shapes(*(source.shape for source in sources))
    if shape is None:
        raise IRError(f"map over shapes {[source.shape for source in sources]}")
    body = function(*(scalar.arg(k, source.dtype) for k, source in enumerate(sources)))
    return g.Map(body.dtype, shape, tuple(broadcast(source, shape) for source in sources), body)


def cast(source: Value, dtype: DType) -> Value:
    return source if source.dtype is dtype else map_(lambda x: scalar.cast(x, dtype), source)


def materialize(source: Value) -> Value:
    return g.Materialize(source.dtype, source.shape, (source,))


def kept_dims(rank: int, dims: Sequence[int]) -> list[int]:
    return [dim for dim in range(rank) if dim not in dims]


def reduced_shape(shape: Shape, dims: Sequence[int]) -> Shape:
    return tuple(shape[dim] for dim in kept_dims(len(shape), dims))


def reduce(combiner: Combiner, dims: Sequence[int], *sources: Value, pick: int = 0) -> Value:
    """Combines along `dims`, and keeps component `pick` of the state."""
    finish = scalar.arg(pick, combiner.identity[pick].dtype)
    shape = reduced_shape(sources[0].shape, dims)
    return g.Reduce(finish.dtype, shape, sources, tuple(sorted(dims)), combiner, finish)


def scan(combiner: Combiner, dim: int, *sources: Value, pick: int = 0) -> Value:
    finish = scalar.arg(pick, combiner.identity[pick].dtype)
    return g.Scan(finish.dtype, sources[0].shape, sources, dim, combiner, finish)


def contract(left: Value, right: Value, dims: Sequence[int]) -> Value:
    return g.Contract(
        left.dtype, reduced_shape(left.shape, dims), (left, right), tuple(sorted(dims))
    )


def gather(table: Value, dim: int, indices: Value) -> Value:
    return g.Gather(table.dtype, indices.shape, (table, indices), dim)


def scatter(
    old: Value, dim: int, indices: Value, values: Value, accumulate: bool, op: ScatterMode = "add"
) -> Value:
    sources = (old, indices, broadcast(values, indices.shape))
    return g.Scatter(old.dtype, old.shape, sources, dim, op if accumulate else "set")


def compact(values: Value, mask: Value, capacity: Value) -> Value:
    sources = (values, mask, broadcast(capacity, values.shape))
    return g.Compact(values.dtype, (prod(values.shape),), sources)


def update(old: Value, new: Value, mask: Value | None = None) -> Value:
    """`old` overwritten by `new`, everywhere or where `mask` holds."""
    given = (new,) if mask is None else (new, mask)
    sources = (old, *(broadcast(source, old.shape) for source in given))
    return g.Update(old.dtype, old.shape, sources, affine.identity(len(old.shape)))


def check(condition: Value, error: str, message: str, *shown: Value) -> g.Check:
    sources = (condition, *(broadcast(cast(x, I64), condition.shape) for x in shown))
    return g.Check(condition.dtype, condition.shape, sources, error, message)


def call(
    routine: Routine, batch: Shape, extents: Sequence[int], *arrays: Value | Shape
) -> tuple[Value, ...]:
    """Runs `routine`, and returns the arrays that it writes.

    Pass a value for each array that it reads, and a shape (without the batch) for the others.
    """
    sources = tuple(array for array in arrays if isinstance(array, Value))
    shapes = tuple(
        x.shape[0 if array.shared else len(batch) :] if isinstance(x, Value) else x
        for array, x in zip(routine.arrays, arrays, strict=True)
    )
    run = g.Call(routine, batch, tuple(extents), shapes)
    return tuple(
        g.Result(array.buffer.dtype, run.whole_shape(k), sources, run, k)
        for k, array in enumerate(routine.arrays)
        if array.written
    )
