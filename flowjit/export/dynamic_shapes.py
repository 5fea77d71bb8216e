"""`Dim`, and the reading of `dynamic_shapes`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any, ClassVar

from flowjit.core import arguments
from flowjit.core.tensor import Tensor
from flowjit.export.interface import Extent
from flowjit.export.trees import DynamicInt


@dataclass(frozen=True)
class Dim:
    """A size that may differ from call to call, from `min` to `max`. One name is one size.

    `2 * dim + 1` is a size that follows from another. `Dim.DYNAMIC` is a `Dim` that needs no name.
    `Dim.AUTO` is that too, but stays at the example's size if the model needs that, and
    `Dim.STATIC` always does.

    >>> flow.export.Dim("batch", max=64)
    Dim(name='batch', min=0, max=64)
    """

    name: str
    min: int | None = field(default=0, kw_only=True)
    max: int | None = field(default=None, kw_only=True)
    scale: int = field(default=1, kw_only=True)
    offset: int = field(default=0, kw_only=True)

    AUTO: ClassVar[DimHint]
    DYNAMIC: ClassVar[DimHint]
    STATIC: ClassVar[DimHint]

    def __post_init__(self) -> None:
        if not arguments.string("Dim", "name", self.name).isidentifier():
            raise ValueError(f"Dim: name must be an identifier, not {self.name!r}")
        least, greatest = _checked_range(self.min, self.max)
        vars(self).update(min=least, max=greatest)

    def __add__(self, other: int) -> Dim:
        return replace(self, offset=self.offset + arguments.integer("Dim", "a term", other))

    def __sub__(self, other: int) -> Dim:
        return self + -arguments.integer("Dim", "a term", other)

    def __mul__(self, other: int) -> Dim:
        factor = arguments.at_least("Dim", "a factor", other, 1, _MAX_SIZE)
        return replace(self, scale=self.scale * factor, offset=self.offset * factor)

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        root = f"Dim(name={self.name!r}, min={self.min}, max={self.max})"
        return Extent(0, self.scale, self.offset).text([root])


@dataclass(frozen=True)
class DimHint:
    """`Dim.AUTO`, `Dim.DYNAMIC` or `Dim.STATIC`. Calling one gives it a range."""

    kind: str
    min: int = 0
    max: int | None = None

    def __call__(self, min: int | None = None, max: int | None = None) -> DimHint:
        return DimHint(self.kind, *_checked_range(min, max))


Dim.AUTO, Dim.DYNAMIC, Dim.STATIC = DimHint("AUTO"), DimHint("DYNAMIC"), DimHint("STATIC")
_MAX_SIZE = 2**62


def _checked_range(least: int | None, greatest: int | None) -> tuple[int, int | None]:
    least = 0 if least is None else arguments.at_least("Dim", "min", least, 0, _MAX_SIZE)
    return least, None if greatest is None else arguments.at_least("Dim", "max", greatest, least)


def dims(*names: str, min: int | None = None, max: int | None = None) -> tuple[Dim, ...]:
    """A `Dim` for each name, all with one range."""
    return tuple(Dim(name, min=min, max=max) for name in names)


def _wrong(path: str, wanted: str, given: object) -> ValueError:
    place = f" for {path}" if path else ""
    return ValueError(f"export: dynamic_shapes{place} must be {arguments.mismatch(wanted, given)}")


def _is_static(given: object) -> bool:
    return isinstance(given, DimHint) and given.kind == "STATIC"


def _of_tensor(tensor: Tensor, given: Any, path: str) -> list[Dim | DimHint | None]:
    rank = len(shape := tensor._layout.shape)
    if isinstance(given, dict):
        name = f"a dimension of {path} in dynamic_shapes"
        by_dim = {arguments.dimension("export", k, rank, name): x for k, x in given.items()}
        given = [by_dim.get(k) for k in range(rank)]
    if not isinstance(given, tuple | list) or len(given) != rank:
        raise _wrong(path, f"a dict by dimension, or a tuple of {rank}", given)
    for extent, x in zip(shape, given, strict=True):
        if not (x is None or isinstance(x, Dim | DimHint) or (type(x) is int and x == extent)):
            raise _wrong(path, f"a Dim, None or {extent} for the size {extent}", x)
    return [None if type(x) is int or _is_static(x) else x for x in given]


def with_dynamic_ints(value: Any, given: Any, is_top: bool = True) -> tuple[Any, Any]:
    """Marks each int for which `given` has a `Dim`, and gives that `Dim` for its tensor instead."""
    if type(value) is int and isinstance(given, Dim | DimHint):
        if _is_static(given):
            return value, None
        return DynamicInt(arguments.at_least("export", "an int that may vary", value, 0)), {
            0: given
        }
    if isinstance(value, dict):
        if is_top and isinstance(given, tuple | list) and len(given) == len(value):
            given = dict(zip(value, given, strict=True))
        if isinstance(given, dict) and given.keys() <= value.keys():
            found = {key: with_dynamic_ints(value[key], x, False) for key, x in given.items()}
            return value | {k: x[0] for k, x in found.items()}, {k: x[1] for k, x in found.items()}
    elif all(isinstance(x, tuple | list) for x in (value, given)) and len(given) == len(value) > 0:
        items, dims = zip(*map(with_dynamic_ints, value, given, repeat(False)), strict=True)
        return getattr(value, "_make", type(value))(items), dims
    return value, given


def dims_of_tensors(value: Any, given: Any, path: str) -> Iterator[list[Dim | DimHint | None]]:
    """For each tensor in `value`, in order, what `given` says of each of its dimensions."""
    if isinstance(value, DynamicInt):
        value = value.as_tensor()
    if isinstance(value, Tensor):
        yield _of_tensor(value, {} if given is None else given, path)
    elif isinstance(value, dict):
        if given is not None and not (isinstance(given, dict) and given.keys() <= value.keys()):
            listed = "" if path else f", or a tuple or list of {len(value)}"
            raise _wrong(path, f"a dict with keys among {list(value)}{listed}", given)
        for key, item in value.items():
            inner = f"{path}.{key}" if path else key
            yield from dims_of_tensors(item, (given or {}).get(key), inner)
    elif isinstance(value, tuple | list):
        if given is not None and not (isinstance(given, tuple | list) and len(given) == len(value)):
            raise _wrong(path, f"a tuple or list of {len(value)}", given)
        for k, item in enumerate(value):
            yield from dims_of_tensors(item, given and given[k], f"{path}.{k}")
    elif given is not None:
        raise _wrong(path, "None, since only an int or a tensor's sizes can vary", given)
