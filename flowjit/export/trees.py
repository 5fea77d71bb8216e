"""The structure of a program's arguments and results: nested tensors and constants."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from flowjit.core import arguments
from flowjit.core.tensor import Tensor, wrap
from flowjit.ir.dtypes import BOOL
from flowjit.ir.sizes import Symbolic
from flowjit.runtime.array import layout as make_layout
from flowjit.runtime.storage import ForeignStorage

MAX_DEPTH = 32
CONSTANT_TYPES = (type(None), bool, int, float, str)
_NO_BYTES = ForeignStorage(None, 256, 0)  # The address 0 would mean a tensor without values.


class Tree(NamedTuple):
    """`kind` is "tensor", "constant", "tuple", "list", "dict" or "namedtuple"."""

    kind: str
    children: tuple[Tree, ...] = ()
    keys: tuple[str | int, ...] = ()  # Of a dict, or the fields of a named tuple.
    value: Any = None  # A constant, which in a result may be a size. Or a named tuple's name.


TENSOR = Tree("tensor")
# An int argument that may vary. A program gets it as a size: as a tensor of shape (value, 0).
INT = Tree("tensor", value="int")


class DynamicInt(NamedTuple):
    value: int

    def as_tensor(self) -> Tensor:
        return wrap(_NO_BYTES, make_layout(BOOL, (self.value, 0)))


def _leaves(tree: Tree) -> list[Tree]:
    return [tree] if tree.kind == "tensor" else [x for y in tree.children for x in _leaves(y)]


def int_inputs(tree: Tree) -> set[int]:
    """The positions, among the tensors, of those that stand for ints."""
    return {k for k, x in enumerate(_leaves(tree)) if x == INT}


def _joined(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


def flatten(value: Any, path: str, tensors: list[tuple[str, Tensor]], depth: int = 0) -> Tree:
    """Appends each tensor with its name, and returns the structure."""
    if isinstance(value, Tensor):
        tensors.append((path, value))
        return TENSOR
    if isinstance(value, DynamicInt):
        tensors.append((path, value.as_tensor()))
        return INT
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) in CONSTANT_TYPES or isinstance(value, Symbolic):
        return Tree("constant", value=value)
    if not isinstance(value, tuple | list | dict):
        wanted = "a tensor, a number, a str, None, or a tuple, list or dict of those"
        raise TypeError(f"export: {path} must be {wanted}, not {arguments.describe(value)}")
    if depth >= MAX_DEPTH:
        raise ValueError(f"export: {path[:40]}... is nested more than {MAX_DEPTH} deep")
    if isinstance(value, dict):
        if not all(type(key) in (str, int) for key in value):
            raise TypeError(f"export: the keys of {path} must be str or int, not {list(value)}")
        tree, items = Tree("dict", keys=tuple(value)), list(value.values())
    elif hasattr(value, "_fields"):
        tree, items = Tree("namedtuple", (), value._fields, type(value).__name__), list(value)
    else:
        tree, items = Tree("list" if isinstance(value, list) else "tuple"), list(value)
    pairs = zip(tree.keys or range(len(items)), items, strict=True)
    children = [flatten(x, _joined(path, key), tensors, depth + 1) for key, x in pairs]
    return tree._replace(children=tuple(children))


@lru_cache(maxsize=256)
def named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return namedtuple(name, fields, rename=True)


def unflatten(tree: Tree, tensors: Iterator[Any], constant: Callable[[Any], Any]) -> Any:
    if tree.kind == "tensor":
        return next(tensors).shape[0] if tree == INT else next(tensors)
    if tree.kind == "constant":
        return constant(tree.value)
    items = [unflatten(x, tensors, constant) for x in tree.children]
    if tree.kind == "dict":
        return dict(zip(tree.keys, items, strict=True))
    if tree.kind == "namedtuple":
        return named_tuple(tree.value, tree.keys)(*items)
    return items if tree.kind == "list" else tuple(items)


def match(tree: Tree, value: Any, path: str, op: str, tensors: list[Any]) -> None:
    """Appends what `value` has in each tensor's place. Raises unless the rest is as in `tree`."""
    if tree.kind == "tensor":
        is_int = tree.value is not None
        number = arguments.at_least(op, path, value, 0, 2**61) if is_int else 0
        tensors.append(DynamicInt(number).as_tensor() if is_int else value)
        return
    if tree.kind == "constant":
        plain = value.item() if isinstance(value, np.generic) else value
        # The text tells 1 from 1.0 and True, and takes NaN for itself.
        if type(plain) not in CONSTANT_TYPES or repr(plain) != repr(tree.value):
            wanted = f"{tree.value!r}, as it was at export"
            raise ValueError(f"{op}: {path} must be {arguments.mismatch(wanted, value)}")
        return
    keys = tree.keys or range(len(tree.children))
    if tree.kind == "dict":
        if not isinstance(value, dict) or value.keys() != set(keys):
            raise arguments.wrong_type(op, path, f"a dict with the keys {list(keys)}", value)
        value = [value[key] for key in keys]
    elif not isinstance(value, tuple | list) or len(value) != len(keys):
        raise arguments.wrong_type(op, path, f"a tuple or list of {len(keys)}", value)
    for child, key, item in zip(tree.children, keys, value, strict=True):
        match(child, item, _joined(path, key), op, tensors)
