"""Reads the example and `dynamic_shapes`, and makes a program's interface of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flowjit.core import host
from flowjit.core.tensor import Tensor
from flowjit.export import trees
from flowjit.export.dynamic_shapes import Dim, DimHint, dims_of_tensors, with_dynamic_ints
from flowjit.export.interface import Extent, Interface, TensorInput

MAX_DIMS = 8


def _as_tensors(value: Any, depth: int = 0) -> Any:
    if isinstance(value, np.ndarray):
        return host.share_array("export", value)
    if depth > trees.MAX_DEPTH or not isinstance(value, tuple | list | dict):
        return value
    if isinstance(value, dict):
        return {key: _as_tensors(x, depth + 1) for key, x in value.items()}
    return getattr(value, "_make", type(value))([_as_tensors(x, depth + 1) for x in value])


def _common_device(tensors: Sequence[tuple[str, Tensor]]) -> str:
    names = {x._layout.device: name for name, x in reversed(tensors)}
    if len(names) > 1:
        places = " and ".join(f"{name} is on {device}" for device, name in sorted(names.items()))
        raise RuntimeError(f"export: a program runs on one device, but {places}")
    return next(iter(names), "cpu")


class InterfaceBuilder:
    def __init__(self, name: str, named: dict[str, Any], positional: int, shapes: Any) -> None:
        tensors: list[tuple[str, Tensor]] = []
        trees.flatten(named := _as_tensors(named), "", [])
        named, shapes = with_dynamic_ints(named, shapes)
        tree = trees.flatten(named, "", tensors)
        self.dims: dict[str, Dim] = {}
        self.example: dict[str, int] = {}
        self.hints: dict[str, str] = {}  # The kind of each size that the user gave no name.
        given = list(zip(tensors, dims_of_tensors(named, shapes, ""), strict=True))
        self._taken = {x.name for _, dims in given for x in dims if isinstance(x, Dim)}
        self._ints = trees.int_inputs(tree)
        inputs = tuple(self._input(k, *tensor, dims) for k, (tensor, dims) in enumerate(given))
        ranges = tuple((x.min or 0, x.max) for x in self.dims.values())
        example = tuple(self.example.values())
        device = _common_device([x for k, x in enumerate(tensors) if k not in self._ints])
        self.interface = Interface(
            name, tree, positional, inputs, (*self.dims,), ranges, example, device
        )

    def _named(self, wanted: str, hint: DimHint) -> Dim:
        name = "".join(c if c.isalnum() and c.isascii() else "_" for c in wanted)
        name = f"_{name}" if not name.isidentifier() else name
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        self.hints[name] = hint.kind
        return Dim(name, min=hint.min, max=hint.max)

    def _input(
        self, number: int, name: str, x: Tensor, dims: Sequence[Dim | DimHint | None]
    ) -> TensorInput:
        extents, is_int = [], number in self._ints
        for k, (extent, dim) in enumerate(zip(x._layout.shape, dims, strict=True)):
            if isinstance(dim, DimHint):
                dim = self._named(name if is_int else f"{name}_{k}", dim)
            place = name if is_int else f"{name}.shape[{k}]"
            extents.append(self._extent(place, extent, dim) if dim else Extent(None, 0, extent))
        return TensorInput(name, x.dtype, tuple(extents))

    def _extent(self, place: str, extent: int, dim: Dim) -> Extent:
        root = replace(dim, scale=1, offset=0)
        if self.dims.setdefault(dim.name, root) != root:
            raise ValueError(f"export: {root} and {self.dims[dim.name]} have one name")
        if dim.scale * (dim.min or 0) + dim.offset < 0:
            raise ValueError(f"export: {place} could be negative; give {dim.name} a greater min")
        known = f", which is {self.example[dim.name]}" if dim.name in self.example else ""
        value, rest = divmod(extent - dim.offset, dim.scale)
        is_outside = value < (dim.min or 0) or (dim.max is not None and value > dim.max)
        if rest or is_outside or self.example.setdefault(dim.name, value) != value:
            wanted = Extent(0, dim.scale, dim.offset).text([str(root)])
            raise ValueError(f"export: {place} is {extent}, and does not fit {wanted}{known}")
        return Extent(list(self.dims).index(dim.name), dim.scale, dim.offset)


def substituted(own: Interface, k: int, other: int | None) -> Interface:
    """Without symbol `k`: it is the `other`, or if that is None, the example's size."""

    def changed(x: Extent) -> Extent:
        if x.symbol == k and other is None:
            return Extent(None, 0, x.at(own.example))
        symbol = other if x.symbol == k else x.symbol
        return x._replace(symbol=symbol and symbol - (symbol > k))

    ranges = list(own.ranges)
    if other is not None:
        both = ranges[k], ranges[other]
        highs = [high for _, high in both if high is not None]
        ranges[other] = max(low for low, _ in both), min(highs, default=None)
    inputs = tuple(x._replace(extents=tuple(map(changed, x.extents))) for x in own.inputs)
    symbols, limits, example = ((*x[:k], *x[k + 1 :]) for x in (own.symbols, ranges, own.example))
    return replace(own, inputs=inputs, symbols=symbols, ranges=limits, example=example)
