"""Tensors that have no op yet, so that the op which uses one can read it through an indexing map.

That is how a broadcast, a transpose or a window stays out of memory.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from flowjit.ir import affine
from flowjit.ir.affine import ZERO, Index
from flowjit.ir.dtypes import DType
from flowjit.ir.graph import Shape
from flowjit.ir.mlir import loops, shapes
from flowjit.ir.mlir.builder import Builder, Scalar, Tensor
from flowjit.ir.mlir.loops import Carried, Point


@dataclass(frozen=True)
class Stored:
    """The elements of `tensor` at `index`."""

    tensor: Tensor
    shape: Shape
    index: Index

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    def element(self, point: Point, at: Index) -> Scalar:
        return point.read(self.tensor, affine.compose(self.index, at))


@dataclass(frozen=True)
class Splat:
    value: Scalar
    shape: Shape

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    def element(self, point: Point, at: Index) -> Scalar:
        return self.value


@dataclass(frozen=True)
class Computed:
    """`element` adds the ops for one element to the loop that asks for it."""

    dtype: DType
    shape: Shape
    element: Callable[[Point, Index], Scalar]


Lazy: TypeAlias = Stored | Splat | Computed


def whole(x: Tensor) -> Stored:
    return Stored(x, x.shape, affine.identity(len(x.shape)))


def reindex(x: Lazy, shape: Shape, index: Index) -> Lazy:
    if isinstance(x, Stored):
        return Stored(x.tensor, shape, affine.compose(x.index, index))
    if isinstance(x, Splat):
        return Splat(x.value, shape)
    return Computed(x.dtype, shape, lambda point, at: x.element(point, affine.compose(index, at)))


def _long_axes(shape: Shape) -> list[int]:
    return [k for k, extent in enumerate(shape) if extent != 1]


def materialize(b: Builder, x: Lazy) -> Tensor:
    if 0 in x.shape:
        return shapes.empty(b, x.dtype, x.shape)
    if isinstance(x, Splat):
        return shapes.fill(b, x.value, x.shape)
    if isinstance(x, Stored):
        tensor, index = shapes.conform(b, x.tensor, x.index, x.shape)
        axes = [index[k].plain_axis() for k in _long_axes(tensor.shape)]
        wanted = _long_axes(x.shape)
        if len(axes) == len(wanted) and set(axes) == set(wanted):
            if axes != wanted:
                tensor = shapes.reshape(b, tensor, tuple(n for n in tensor.shape if n != 1))
                tensor = shapes.transpose(b, tensor, [axes.index(k) for k in wanted])
            return shapes.reshape(b, tensor, x.shape)
    out, here = shapes.empty(b, x.dtype, x.shape), affine.identity(len(x.shape))
    return loops.generic(b, x.shape, (), [out], lambda point, _: [x.element(point, here)])[0]


def update(b: Builder, old: Tensor, index: Index, new: Lazy) -> Tensor:
    """`old`, with `new` written at `index`."""
    shape, here = new.shape, affine.identity(len(new.shape))
    if 0 in shape:
        return old
    if index == here and shape == old.shape:
        return materialize(b, new)
    slices = [found for part in index if (found := shapes.slice_of(part, shape))]
    axes = [k for found in slices for k in found.axes]
    if len(slices) == len(index) and sorted(axes) == _long_axes(shape):
        if axes != sorted(axes):
            back = tuple(here[axes.index(k)] if k in axes else ZERO for k in range(len(shape)))
            new = reindex(new, tuple(shape[k] for k in axes), back)
        part = shapes.reshape(b, materialize(b, new), tuple(found.size for found in slices))
        return shapes.insert_slice(b, part, old, slices)

    def write(indices: list[Scalar], carried: Carried) -> Carried:
        point = Point(b, indices)
        return [point.write(new.element(point, here), carried[0], index)]

    updated: Tensor = loops.nest(b, shape, [old], write)[0]
    return updated
