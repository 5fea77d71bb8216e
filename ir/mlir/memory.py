"""Variables as SSA values. A view indexes its variable's tensor, and a write replaces that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod
from typing import NamedTuple

from flowjit.ir import affine
from flowjit.ir.affine import ZERO, Affine, Index
from flowjit.ir.dtypes import BOOL, DType, same_size_integer
from flowjit.ir.graph import Shape
from flowjit.ir.mlir import lazy, shapes
from flowjit.ir.mlir.builder import Builder, Scalar, Tensor
from flowjit.ir.mlir.lazy import Computed, Stored
from flowjit.ir.mlir.loops import Point
from flowjit.ir.mlir.polynomial import Size, dense_order, divide, is_nonnegative
from flowjit.ir.mlir.scalar import apply, bitcast, cast
from flowjit.ir.module import Variable, View


class _Place(NamedTuple):
    tensor: Tensor  # All of the variable's elements, maybe in another shape or dtype.
    at: Index
    restore: Callable[[Tensor], Tensor]  # Gives such a tensor the variable's own type again.


def _memory_order(x: Variable) -> list[int]:
    """The dimensions of more than one element, outermost first."""
    steps = {k: step for k, step in enumerate(x.strides) if x.shape[k] != 1}
    if (order := dense_order(steps, x.shape, 1)) is None:
        raise NotImplementedError(
            "MLIR: cannot print a view of a tensor whose order in memory depends on its sizes"
        )
    return order


def _index(view: View, strides: Sequence[Size]) -> list[Affine]:
    """Splits the view's address among dimensions with these strides, the last of which is 1."""
    rest = {k: step for k, step in enumerate(view.strides) if view.shape[k] != 1}
    offset, index = view.offset, []
    for stride in strides:
        first, offset = divide(offset, stride)
        parts = {k: divide(step, stride) for k, step in rest.items()}
        rest = {k: left for k, (_, left) in parts.items()}
        index.append(Affine(first, tuple((k, step) for k, (step, _) in parts.items() if step)))
    return index


def _stays_within(part: Affine, shape: Shape, extent: Size) -> bool:
    low = high = part.offset
    for k, step in part.terms:
        if is_nonnegative(step):
            high += step * (shape[k] - 1)
        elif is_nonnegative(-1 * step):
            low += step * (shape[k] - 1)
        else:
            return False
    return is_nonnegative(low) and is_nonnegative(extent - 1 - high)


def _grouped(view: View, order: list[int]) -> tuple[Shape, Index]:
    """Merges the variable's dimensions until the view has an index that wraps around none."""
    extents = [view.base.shape[k] for k in order]
    while True:
        index = _index(view, affine.row_major(extents))
        # The view is inside the variable, so the outermost index fits if the others do.
        inner = reversed(range(1, len(extents)))
        k = next((k for k in inner if not _stays_within(index[k], view.shape, extents[k])), None)
        if k is None:
            return tuple(extents), tuple(index)
        extents[k - 1 : k + 1] = [extents[k - 1] * extents[k]]


def _reinterpret(b: Builder, x: Tensor, dtype: DType) -> Tensor:
    """A vector's bytes as another dtype, little-endian. Any that fill no element are left out."""
    old, new = same_size_integer(x.dtype), same_size_integer(dtype)
    joined, split = max(new.bits // old.bits, 1), max(old.bits // new.bits, 1)

    def bits(point: Point, at: Affine) -> Scalar:
        return (cast if x.dtype is BOOL else bitcast)(b, point.read(x, (at,)), old)

    def piece(point: Point, at: Affine, k: int) -> Scalar:
        wide = cast(b, bits(point, affine.weighted_sum([(at, joined)], k)), new)
        unsigned = apply(b, "and", wide, b.constant(2**old.bits - 1, new))
        return apply(b, "shl", unsigned, b.constant(k * old.bits, new))

    def element(point: Point, at: Index) -> Scalar:
        if joined > 1:
            found = reduce(partial(apply, b, "or"), [piece(point, at[0], k) for k in range(joined)])
        else:
            found = bits(point, at[0])
        if split > 1:
            shift = cast(b, point.value(affine.weighted_sum([(at[1], new.bits)])), old)
            found = cast(b, apply(b, "shr", found, shift), new)
        return (cast if dtype is BOOL else bitcast)(b, found, dtype)

    shape = (x.shape[0] // joined, split) if split > 1 else (x.shape[0] // joined,)
    return shapes.reshape(b, lazy.materialize(b, Computed(dtype, shape, element)), (prod(shape),))


class Memory:
    """The present value of each variable. It has the variable's shape, whatever the strides."""

    def __init__(self, b: Builder) -> None:
        self.b = b
        self.tensors: dict[Variable, Tensor] = {}

    def _locate(self, view: View) -> _Place:
        b, base, x = self.b, view.base, self.tensors[view.base]
        if view == base.whole:
            return _Place(x, affine.identity(len(x.shape)), lambda same: same)
        order = _memory_order(base)
        if view.dtype is base.dtype:
            shape, index = _grouped(view, order)
            if len(shape) == len(order):
                parts = dict(zip(order, index, strict=True))
                at = tuple(parts.get(k, ZERO) for k in range(len(x.shape)))
                return _Place(x, at, lambda same: same)
        else:
            shape, index = (prod(x.shape),), tuple(_index(view, [1]))
        if order == sorted(order):
            order = list(range(len(x.shape)))
        order += [k for k in range(len(x.shape)) if k not in order]
        ordered = shapes.transpose(b, x, order)
        merged = shapes.reshape(b, ordered, shape)

        def restore(new: Tensor) -> Tensor:
            if new.dtype is not base.dtype:
                back = lazy.whole(_reinterpret(b, new, base.dtype))
                new = lazy.update(b, merged, back.index, back)
            inverse = [order.index(k) for k in range(len(order))]
            return shapes.transpose(b, shapes.reshape(b, new, ordered.shape), inverse)

        found = merged if view.dtype is base.dtype else _reinterpret(b, merged, view.dtype)
        return _Place(found, index, restore)

    def read(self, view: View) -> Stored:
        if 0 in view.shape and view != view.base.whole:
            return lazy.whole(shapes.empty(self.b, view.dtype, view.shape))
        place = self._locate(view)
        return Stored(place.tensor, view.shape, place.at)

    def write(self, view: View, change: Callable[[Tensor, Index], Tensor]) -> None:
        """`change` gets a tensor and the view's index into it, and gives that tensor changed."""
        if 0 in view.shape:
            return
        if view.dtype is BOOL and view.base.dtype is not BOOL:
            raise NotImplementedError(
                f"MLIR: cannot print a write to a bool view of a {view.base.dtype.name} tensor, "
                "since an i1 does not keep the other bits of its byte"
            )
        place = self._locate(view)
        self.tensors[view.base] = place.restore(change(place.tensor, place.at))
