"""The ops that make a tensor or move its elements: slices, reshapes and transposes."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from flowjit.ir import affine
from flowjit.ir.affine import ZERO, Affine, Index
from flowjit.ir.dtypes import DType
from flowjit.ir.graph import Shape
from flowjit.ir.mlir.builder import INDEX, Builder, Scalar, Tensor, names
from flowjit.ir.mlir.polynomial import Size, dense_order, is_nonnegative
from flowjit.ir.mlir.scalar import number
from flowjit.ir.scalar import IRError


def empty(b: Builder, dtype: DType, shape: Shape) -> Tensor:
    kind = Tensor("", dtype, shape)
    dynamic = [number(b, n) for n in shape if not isinstance(n, int)]
    return b.define([kind], f"tensor.empty({names(dynamic)}) : {kind.type}")[0]


def fill(b: Builder, value: Scalar, shape: Shape) -> Tensor:
    out = empty(b, value.dtype, shape)
    operands = f"ins({value.name} : {value.type}) outs({out.name} : {out.type})"
    return b.define([out], f"linalg.fill {operands} -> {out.type}")[0]


def cast_shape(b: Builder, x: Tensor, shape: Shape) -> Tensor:
    """The same tensor, with a type that says more or less about its sizes."""
    kind = x._replace(shape=shape)
    if kind.type == x.type:
        return kind
    return b.pure(kind, f"tensor.cast {x.name} : {x.type} to {kind.type}")


def _list(b: Builder, sizes: Sequence[Size | Scalar]) -> str:
    values = (x if isinstance(x, int | Scalar) else number(b, x) for x in sizes)
    return f"[{', '.join(x.name if isinstance(x, Scalar) else str(x) for x in values)}]"


class Slice(NamedTuple):
    """The part that is taken of one dimension. Its `axes`, outermost first, run through it."""

    offset: Size | Scalar
    size: Size
    step: Size = 1
    axes: tuple[int, ...] = ()


def slice_of(part: Affine, shape: Shape) -> Slice | None:
    """The slice that an index function visits, if it visits each element of one just once."""
    steps = {axis: step for axis, step in part.terms if shape[axis] != 1}
    for step in filter(is_nonnegative, steps.values() or [1]):
        if (axes := dense_order(steps, shape, step)) is not None:
            return Slice(part.offset, prod(shape[k] for k in axes), step, tuple(axes))
    return None


def _is_whole(x: Tensor, slices: Sequence[Slice]) -> bool:
    return all(s[:3] == (0, n, 1) for s, n in zip(slices, x.shape, strict=True))


def _place(b: Builder, x: Tensor, slices: Sequence[Slice]) -> str:
    return x.name + " ".join(_list(b, [s[k] for s in slices]) for k in range(3))


def extract_slice(b: Builder, x: Tensor, slices: Sequence[Slice]) -> Tensor:
    if _is_whole(x, slices):
        return x
    kind = x._replace(shape=tuple(s.size for s in slices))
    return b.pure(kind, f"tensor.extract_slice {_place(b, x, slices)} : {x.type} to {kind.type}")


def insert_slice(b: Builder, new: Tensor, x: Tensor, slices: Sequence[Slice]) -> Tensor:
    if _is_whole(x, slices):
        return new
    place = _place(b, x, slices)
    return b.pure(x, f"tensor.insert_slice {new.name} into {place} : {new.type} into {x.type}")


def _reassociation(fine: Shape, coarse: Shape) -> list[list[int]] | None:
    """The dimensions of `fine` that make up each of `coarse`."""
    groups: list[list[int]] = []
    dims = list(range(len(fine)))
    for extent in coarse:
        group: list[int] = []
        while not group or prod(fine[k] for k in group) != extent:
            if not dims:
                return None
            group.append(dims.pop(0))
        groups.append(group)
    if any(fine[k] != 1 for k in dims):
        return None
    return [*groups[:-1], groups[-1] + dims] if groups else []


def reshape(b: Builder, x: Tensor, shape: Shape) -> Tensor:
    """Collapses and then expands, through the finest shape that does for both."""
    if x.shape == shape:
        return x
    if 0 in shape:
        return empty(b, x.dtype, shape)
    squeezed = (tuple(n for n in own if n != 1) for own in (shape, x.shape))
    for middle in (shape, x.shape, *squeezed, (prod(shape),)):
        down, up = _reassociation(x.shape, middle), _reassociation(shape, middle)
        if down is None or up is None:
            continue
        # MLIR 22 crashes as it lowers an expansion of one dimension into several dynamic ones.
        if any(sum(not isinstance(shape[k], int) for k in group) > 1 for group in up):
            kind, vector = x._replace(shape=shape), Tensor("", INDEX, (len(shape),))
            extents = names(number(b, n) for n in shape)
            vector = b.pure(vector, f"tensor.from_elements {extents} : {vector.type}")
            signature = f"({x.type}, {vector.type}) -> {kind.type}"
            return b.pure(kind, f"tensor.reshape {x.name}({vector.name}) : {signature}")
        if middle != x.shape:
            kind = x._replace(shape=middle)
            x = b.pure(kind, f"tensor.collapse_shape {x.name} {down} : {x.type} into {kind.type}")
        if middle != shape:
            kind, sizes = x._replace(shape=shape), f"output_shape {_list(b, shape)}"
            text = f"tensor.expand_shape {x.name} {up} {sizes} : {x.type} into {kind.type}"
            x = b.pure(kind, text)
        return x
    raise IRError(f"MLIR: cannot reshape {x.type} to {x._replace(shape=shape).type}")


def transpose(b: Builder, x: Tensor, order: Sequence[int]) -> Tensor:
    """Dimension k of the result is dimension `order[k]` of `x`."""
    shape = tuple(x.shape[k] for k in order)
    moved = [k for k in order if x.shape[k] != 1]
    if moved == sorted(moved):
        return reshape(b, x, shape)
    out = empty(b, x.dtype, shape)
    operands = f"ins({x.name} : {x.type}) outs({out.name} : {out.type})"
    return b.define([out], f"linalg.transpose {operands} permutation = {list(order)}")[0]


def conform(b: Builder, x: Tensor, index: Index, shape: Shape) -> tuple[Tensor, Index]:
    """The same elements, from a tensor that is sliced and expanded to fit the domain `shape`.

    Each of its dimensions is then indexed by a lone axis of the same extent, as linalg prefers, or
    by 0. Only windows and reversed dimensions keep their functions.
    """
    slices: list[Slice] = []
    dims: list[tuple[Size, Affine]] = []
    for part, extent in zip(index, x.shape, strict=True):
        plain, found = part.plain_axis(), slice_of(part, shape)
        if found is None or (plain is not None and shape[plain] == extent):
            slices.append(Slice(0, extent))
            dims.append((extent, part))
        else:
            slices.append(found)
            dims += [(shape[k], affine.axis(k)) for k in found.axes] or [(1, ZERO)]
    fitted = reshape(b, extract_slice(b, x, slices), tuple(extent for extent, _ in dims))
    return fitted, tuple(part for _, part in dims)
