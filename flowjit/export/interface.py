"""`Interface`: what a program takes, and the checks of a call's arguments against that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from flowjit.core.errors import InvalidError
from flowjit.export import trees
from flowjit.export.trees import Tree
from flowjit.ir.dtypes import DType
from flowjit.ir.graph import Shape
from flowjit.ir.sizes import Sizes
from flowjit.runtime.array import Layout


class Extent(NamedTuple):
    """`scale * size + offset`, where `symbol` numbers the size. With None, it is the offset."""

    symbol: int | None
    scale: int
    offset: int

    def at(self, sizes: Sizes) -> int:
        return self.offset if self.symbol is None else sizes[self.symbol] * self.scale + self.offset

    def text(self, symbols: Sequence[str]) -> str:
        if self.symbol is None:
            return str(self.offset)
        text = f"{self.scale}*" * (self.scale != 1) + symbols[self.symbol]
        return f"{text} {'+-'[self.offset < 0]} {abs(self.offset)}" if self.offset else text


class TensorInput(NamedTuple):
    name: str
    dtype: DType
    extents: tuple[Extent, ...]

    def shape_at(self, sizes: Sizes) -> Shape:
        return tuple(x.at(sizes) for x in self.extents)


@dataclass(frozen=True)
class Interface:
    name: str
    arguments: Tree  # A dict, by name.
    positional: int  # How many of those the function takes by position, with no gap.
    inputs: tuple[TensorInput, ...]  # The tensors in the arguments, in order.
    # For each size that may vary: its name, its least and greatest value, and the example's.
    symbols: tuple[str, ...]
    ranges: tuple[tuple[int, int | None], ...]
    example: Sizes
    device: str = "cpu"  # In a file, any GPU is plain "cuda".

    def tensors_in(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """What a call gives for each input. Any argument may be given by name."""
        names = self.arguments.keys
        named = dict(zip(names, args, strict=False)) | kwargs
        is_complete = len(args) + len(kwargs) == len(names) and named.keys() == set(names)
        if not is_complete or len(args) > self.positional:
            given = ", ".join([f"{len(args)} by position", *kwargs])
            by_name = ["*", *names[self.positional :]] * (self.positional < len(names))
            wanted = ", ".join(map(str, [*names[: self.positional], *by_name]))
            raise TypeError(f"{self.name}: takes the arguments ({wanted}), but was given {given}")
        found: list[Any] = []
        trees.match(self.arguments, named, "", self.name, found)
        return found

    def describe(self, sizes: Sizes) -> str:
        """Each symbol's value, with the first input that has it."""
        places = {extent.symbol: x.name for x in reversed(self.inputs) for extent in x.extents}
        named = enumerate(zip(self.symbols, sizes, strict=True))
        return ", ".join(f"{name}={value} in {places[k]}" for k, (name, value) in named)

    def _wrong_shape(self, wanted: TensorInput, shape: Shape, reason: str = "") -> InvalidError:
        if self.inputs.index(wanted) in trees.int_inputs(self.arguments):
            text = wanted.extents[0].text(self.symbols)
            return InvalidError(
                f"{self.name}: {wanted.name} must be {text}{reason}, not {shape[0]}"
            )
        text = ", ".join(x.text(self.symbols) for x in wanted.extents)
        return InvalidError(
            f"{self.name}: {wanted.name} must have shape [{text}]{reason}, not {list(shape)}"
        )

    def sizes_of(self, layouts: Sequence[Layout]) -> Sizes:
        """The value of each symbol. Raises unless these are layouts that the inputs may have."""
        found: dict[int, tuple[int, str]] = {}
        for number, (wanted, given) in enumerate(zip(self.inputs, layouts, strict=True)):
            if given.dtype is not wanted.dtype:
                kinds = f"{wanted.dtype.name}, not {given.dtype.name}"
                raise InvalidError(f"{self.name}: {wanted.name} must be {kinds}")
            if given.device != self.device and number not in trees.int_inputs(self.arguments):
                places = f"{self.device}, not {given.device}"
                raise InvalidError(f"{self.name}: {wanted.name} must be on {places}")
            if len(given.shape) != len(wanted.extents):
                raise self._wrong_shape(wanted, given.shape)
            for (k, scale, offset), extent in zip(wanted.extents, given.shape, strict=True):
                value, rest = (0, extent - offset) if k is None else divmod(extent - offset, scale)
                if rest:
                    raise self._wrong_shape(wanted, given.shape)
                if k is not None and (reason := self._objection(k, value, found)):
                    raise self._wrong_shape(wanted, given.shape, f", where {reason}")
                if k is not None:
                    found.setdefault(k, (value, wanted.name))
        return tuple(found[k][0] for k in range(len(self.symbols)))

    def _objection(self, k: int, value: int, found: dict[int, tuple[int, str]]) -> str:
        name, (least, greatest) = self.symbols[k], self.ranges[k]
        if k in found and found[k][0] != value:
            return "{} is {} as in {}".format(name, *found[k])
        if value < least or (greatest is not None and value > greatest):
            limit = f"at least {least}" if greatest is None else f"from {least} to {greatest}"
            return f"{name} is {limit}"
        return ""
