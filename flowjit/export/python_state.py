"""What a call does to the Python objects that it can reach. A program keeps none of that."""

from __future__ import annotations

import random
import zlib
from collections.abc import Callable, Iterator
from itertools import count, islice, zip_longest
from operator import is_, length_hint
from typing import Any

import numpy as np

from flowjit.compiler.journal import Contents, Journal, _contents, _items
from flowjit.compiler.module_builder import memory_of
from flowjit.compiler.reachable import reachable
from flowjit.core import host
from flowjit.core.tensor import Tensor
from flowjit.runtime.storage import Storage

_PLAIN = (int, float, bool, complex, str, bytes, type(None), np.generic)
_ITERATORS = count, type(iter([0])), type(iter((0,))), type(iter(range(0)))
# In bytes. A larger array is taken to be data, and is not copied for each capture.
_MAX_ARRAY = 2**20
_MAX_OBJECTS = 10_000


def digest(tensor: Tensor) -> object:
    """Of the values of a tensor that has them."""
    return tensor.dtype, tensor._layout.shape, zlib.crc32(host.raw_values(tensor).tobytes())


def _tensors_in(values: Any) -> Iterator[Tensor]:
    found = islice(reachable(values), _MAX_OBJECTS)
    return (x for x in found if issubclass(type(x), Tensor) and hasattr(x, "_storage"))


def _random_state(found: Any) -> object:
    if found is random or type(found) is random.Random:
        return found.getstate()
    is_new = type(found) is np.random.Generator
    state = found.bit_generator.state if is_new else found.get_state(legacy=False)
    return [
        [np.asarray(y).tolist() for y in x.values()] if isinstance(x, dict) else x
        for x in state.values()
    ]


class StateJournal(Journal):
    """Undoes every change, as the function is called many times, and tells what the changes are."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        super().__init__([fn], for_dump=True)
        self.fn, kinds = fn, (random.Random, np.random.Generator, np.random.RandomState)
        self.generators = [random, np.random, *(x for x in self.reached if type(x) in kinds)]
        self.iterators = [x for x in self.reached if type(x) in _ITERATORS]
        arrays = (x for x in self.reached if type(x) is np.ndarray and x.flags.writeable)
        small = (x for x in arrays if x.nbytes <= _MAX_ARRAY and not x.dtype.hasobject)
        self.arrays = [(x, x.copy()) for x in small]
        self.old_memory = {id(memory_of(x)) for x in _tensors_in(self.reached)}
        reached = set(map(id, self.reached))
        # A tensor's own slots change whenever a view of it is taken.
        self.holders = [
            (x, contents)
            for x, contents in (*self.whole.values(), *self.others)
            if id(x) in reached and not issubclass(type(x), Tensor)
        ]
        self.tensors = [(x, x._storage, x._layout) for x in _tensors_in(self.reached)]

    def _involves_tensors(self, holder: Any, before: Contents, now: Contents) -> bool:
        return True

    def undo(self) -> None:
        super().undo()
        for array, before in self._changed_arrays():
            array[...] = before

    def _changed_arrays(self) -> list[tuple[Any, Any]]:
        return [(x, before) for x, before in self.arrays if x.tobytes() != before.tobytes()]

    def _changed_holders(self) -> Iterator[tuple[Contents, Contents]]:
        for holder, before in self.holders:
            old, new = _items(before), _items(now := _contents(holder))
            if len(old) != len(new) or not all(map(is_, old, new)):
                yield before, now

    def random_states(self) -> list[object]:
        return list(map(_random_state, self.generators))

    def iterator_states(self) -> list[object]:
        return [repr(x) if type(x) is count else length_hint(x) for x in self.iterators]

    def has_changes(self) -> bool:
        is_rebound = (x._storage is not a or x._layout is not b for x, a, b in self.tensors)
        return any(self._changed_holders()) or bool(self._changed_arrays()) or any(is_rebound)

    def replaced_by_results(self) -> Iterator[Storage]:
        """The memory of each tensor whose place a value that depends on the inputs has taken."""
        for before, now in self._changed_holders():
            old, new = ({id(x): x for x in _items(contents)} for contents in (before, now))
            removed, added = (
                [a[k] for k in a.keys() - b.keys()] for a, b in ((old, new), (new, old))
            )
            if any(not x._storage.address for x in _tensors_in(added)):
                yield from map(memory_of, _tensors_in(removed))

    def _described(self, value: Any, depth: int = 0) -> object:
        kind = type(value)
        if issubclass(kind, _PLAIN):
            return repr(value)
        if issubclass(kind, Tensor) and hasattr(value, "_storage"):
            if id(memory_of(value)) in self.old_memory:
                return id(memory_of(value)), value._offset, value._layout.sizes
            return digest(value) if value._storage.address else None
        if kind is np.ndarray and value.nbytes <= _MAX_ARRAY and not value.dtype.hasobject:
            return value.tobytes()
        if issubclass(kind, tuple) and depth < 8:
            return [self._described(x, depth + 1) for x in value]
        return kind.__name__

    def snapshot(self) -> list[tuple[object, object]]:
        """Each value that the function can reach now, with its name if it has one."""
        now, found = StateJournal(self.fn), list[tuple[object, object]]()
        for _, contents in now.holders:
            pairs = contents.items() if isinstance(contents, dict) else enumerate(contents)
            for key, x in pairs:
                name = getattr(key, "__name__", key if isinstance(key, str) else None)
                found.append((name, self._described(x)))
        return found


def first_difference(old: list[tuple[object, object]], new: list[tuple[object, object]]) -> str:
    """Names what differs between two snapshots. It is empty if nothing does."""
    for one, other in zip_longest(old, new, fillvalue=(None, "missing")):
        if one != other:
            is_named = one[0] == other[0] and one[0] not in (None, "cell_contents")
            return f"`{one[0]}`" if is_named else "a variable or a container"
    return ""
