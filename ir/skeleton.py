"""Takes the sizes out of nested tuples and dataclasses, and puts others in their places.

What is left is a skeleton, which is equal for all structures that differ only in their sizes.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

from flowjit.ir.kernel import Body
from flowjit.ir.loops import Routine
from flowjit.ir.sizes import Sizes, Symbolic


@dataclass(frozen=True)
class Hole:
    """Marks the place of a size that has been taken out of a structure."""

    number: int


def map_leaves(structure: Any, change: Callable[[Any], Any]) -> Any:
    """Rebuilds nested tuples and dataclasses. Bodies and routines hold no size, and are leaves."""
    if isinstance(structure, tuple):
        parts = [map_leaves(x, change) for x in structure]
        return tuple.__new__(type(structure), parts)
    if is_dataclass(structure) and not isinstance(structure, type | Hole | Body | Routine):
        changed = {
            x.name: map_leaves(getattr(structure, x.name), change) for x in fields(structure)
        }
        return replace(structure, **changed)
    return change(structure)


def take_sizes(structure: Any, is_size: Callable[[Any], bool]) -> tuple[Any, Sizes]:
    """The structure with a `Hole` for each size, and the sizes. A repeated symbol is one size."""
    sizes: list[int] = []
    holes: dict[int, Hole] = {}

    def taken(leaf: Any) -> Any:
        if not is_size(leaf):
            return leaf
        if type(leaf) is not Symbolic or id(leaf) not in holes:
            holes[id(leaf)] = Hole(len(sizes))
            sizes.append(leaf)
        return holes[id(leaf)]

    return map_leaves(structure, taken), tuple(sizes)


def with_sizes(structure: Any, sizes: Sizes) -> Any:
    return map_leaves(structure, lambda x: sizes[x.number] if type(x) is Hole else x)
