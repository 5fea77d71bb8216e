"""Trees: tuples, lists and dicts, nested in any way. Anything else is a leaf."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

from flowjit.core import arguments
from flowjit.core.tensor import Size, Tensor

_MAX_DEPTH = 8


def _children(tree: Any) -> list[Any] | None:
    if isinstance(tree, dict):
        return list(tree.values())
    return list(tree) if isinstance(tree, tuple | list) and not isinstance(tree, Size) else None


def leaves(tree: Any) -> list[Any]:
    children = _children(tree)
    return [tree] if children is None else [x for child in children for x in leaves(child)]


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    if (children := _children(tree)) is None:
        return function(tree)
    items = [tree_map(function, x) for x in children]
    if isinstance(tree, dict):
        made = copy.copy(tree)
        made.update(zip(tree, items, strict=True))
        return made
    return getattr(tree, "_make", type(tree))(items)


def with_leaves(tree: Any, values: Iterable[Any]) -> Any:
    rest = iter(values)
    return tree_map(lambda _: next(rest), tree)


def matching(op: str, name: str, given: Any, tree: Any, repeats: bool = False) -> list[Any]:
    """What `given` has at each leaf of `tree`. If it `repeats`, a leaf may stand for a subtree."""
    own, children = _children(given), _children(tree)
    if own is None and (repeats or children is None):
        return [given] * len(leaves(tree))
    if isinstance(tree, dict):
        own = (
            [given[k] for k in tree]
            if isinstance(given, dict) and given.keys() == tree.keys()
            else None
        )
    if own is None or children is None or len(own) != len(children):
        raise ValueError(
            f"{op}: {name} has {arguments.describe(given)} in the place of "
            f"{arguments.describe(tree)}; their structures must be the same"
        )
    pairs = zip(own, children, strict=True)
    return [x for part, child in pairs for x in matching(op, name, part, child, repeats)]


def tensors_in(output: Any) -> Iterator[Tensor]:
    """The tensors in what a model returns. This also searches the attributes of objects."""
    level, seen = [output], set()
    for _ in range(_MAX_DEPTH):
        values, level = level, []
        for value in values:
            if id(value) in seen or callable(value) or isinstance(value, ModuleType):
                continue
            seen.add(id(value))
            if isinstance(value, Tensor):
                yield value
            elif isinstance(value, Mapping | list | tuple):
                level += value.values() if isinstance(value, Mapping) else value
            elif dataclasses.is_dataclass(value):
                level += [getattr(value, x.name, None) for x in dataclasses.fields(value)]
            else:
                level += getattr(value, "__dict__", {}).values()
