"""A rollback journal: saves the program's Python objects, so that changes to them can be undone.

`flow.dump` undoes a whole call, and a compiled call undoes what followed an op that could not run.
A journal saves the objects that the call can reach when it is created, and `flowjit.core.rollback`
reports later changes to it. It does not save the elements of tensors.
"""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from operator import is_
from threading import get_ident
from types import CellType, MemberDescriptorType
from typing import Any

from flowjit.compiler.reachable import Variable, attributes_of, is_opaque, reachable
from flowjit.core.node import Node
from flowjit.core.rollback import Journaled, journals
from flowjit.core.tensor import Tensor
from flowjit.runtime.storage import Storage

# Any change to these, or to the containers in their attributes, is undone. `nn` adds Module.
stateful_types: list[type] = [Tensor, Journaled]

# How many objects to visit, at a few microseconds each. A compiled call may do this each time.
_MAX_OBJECTS, _MAX_OBJECTS_IN_DUMP = 10_000, 100_000
_SEQUENCES = (list, deque, set)
_UNSET = object()
Contents = dict[Any, Any] | list[Any]


@lru_cache(maxsize=1024)
def _slots(kind: Any) -> list[MemberDescriptorType]:
    if issubclass(kind, Node):  # Keeping its saved tensors would force a trace to store them.
        return [vars(Node)[name] for name in ("hooks", "retains", "outputs")]
    classes = [vars(x) for x in kind.__mro__ if "__slots__" in vars(x)]
    return [x for names in classes for x in names.values() if type(x) is MemberDescriptorType]


def _is_holder(found: Any) -> bool:
    """Whether it holds references that a journal can restore, as a container or a variable does."""
    kind: Any = type(found)
    if issubclass(kind, (dict, *_SEQUENCES, Variable, CellType)):
        return True
    if issubclass(kind, type):
        return not is_opaque(found) and found.__module__ != "builtins"
    return bool(_slots(kind)) and not is_opaque(kind)


def _contents(holder: Any) -> Contents:
    """A copy of the references that it holds directly. Its `__dict__` is a separate holder."""
    kind: Any = type(holder)
    if kind is dict or kind is list:
        copied: Contents = holder.copy()
        return copied
    if issubclass(kind, dict):
        return dict((OrderedDict if issubclass(kind, OrderedDict) else dict).items(holder))
    if issubclass(kind, _SEQUENCES):
        return list(next(x for x in _SEQUENCES if issubclass(kind, x)).__iter__(holder))
    if issubclass(kind, type):
        return dict(vars(holder))
    if kind is Variable:
        value = holder.namespace.get(holder.name, _UNSET)
        return {} if value is _UNSET else {holder.name: value}
    found: dict[Any, Any] = {}
    if kind is CellType:
        with suppress(ValueError):
            found["cell_contents"] = holder.cell_contents
    for slot in _slots(kind):
        try:
            found[slot] = slot.__get__(holder)
        except AttributeError:
            continue  # The slot has not been set.
    return found


def _set(holder: Any, key: Any, value: Any) -> None:
    """Bypasses the methods of subclasses, which may refuse the change or have side effects."""
    if type(holder) is Variable:
        holder = holder.namespace
    if issubclass(kind := type(holder), dict):
        base: Any = OrderedDict if issubclass(kind, OrderedDict) else dict
        base.__delitem__(holder, key) if value is _UNSET else base.__setitem__(holder, key, value)
    elif type(key) is MemberDescriptorType:
        key.__delete__(holder) if value is _UNSET else key.__set__(holder, value)
    else:
        delattr(holder, key) if value is _UNSET else setattr(holder, key, value)


def _restore(holder: Any, before: Contents, now: Contents) -> None:
    if isinstance(before, list):
        base: Any = next(x for x in _SEQUENCES if issubclass(type(holder), x))
        base.clear(holder)
        (base.update if base is set else base.extend)(holder, before)
        return
    assert isinstance(now, dict)
    # To give a removed key its old place in the order, the keys after it are inserted again too.
    is_in_order = all(map(is_, before, now)) or not issubclass(type(holder), dict)
    for key in [key for key in now if key not in before or not is_in_order]:
        _set(holder, key, _UNSET)
        del now[key]
    for key, value in before.items():
        if now.get(key, _UNSET) is not value:
            _set(holder, key, value)


def _items(contents: Contents) -> list[Any]:
    return contents if isinstance(contents, list) else [*contents, *contents.values()]


def _has_tensor(values: Iterable[object]) -> bool:
    return any(issubclass(type(x), Tensor) for x in islice(reachable(values), _MAX_OBJECTS))


class Journal:
    def __init__(self, roots: Iterable[object], for_dump: bool) -> None:
        self.for_dump = for_dump
        limit = _MAX_OBJECTS_IN_DUMP if for_dump else _MAX_OBJECTS
        self.reached = list(islice(reachable(roots), limit))
        self.new: set[int] = set()  # The `id` of each object that is newer than the journal.
        self.versions: dict[int, tuple[Storage, int]] = {}
        # By `id`: each holder that is always restored, with its contents.
        self.whole: dict[int, tuple[Any, Contents]] = {}
        kinds = tuple(stateful_types)
        for found in self.reached:
            if issubclass(type(found), kinds):
                self._remember(found)
        # The other holders are restored only if their change involves tensors.
        others = (x for x in self.reached if id(x) not in self.whole and _is_holder(x))
        self.others = [(x, _contents(x)) for x in others]

    def open(self) -> None:
        journals[self] = get_ident()

    def close(self) -> None:
        journals.pop(self, None)

    def mark_new(self, owner: object) -> None:
        self.new.add(id(owner))

    def remember(self, owner: Any) -> None:
        if isinstance(owner, Tensor):
            # A tensor without memory is new, and keeping it would force the trace to store it.
            storage = getattr(owner, "_storage", None)
            if storage is None or not storage.address or id(storage) in self.new:
                return
        self._remember(owner)

    def _remember(self, owner: Any) -> None:
        if id(owner) in self.whole or id(owner) in self.new:
            return
        self.whole[id(owner)] = owner, _contents(owner)
        if (attributes := attributes_of(owner)) is not None:
            self._remember_containers(attributes)
        if isinstance(owner, Tensor):
            self.remember_version(owner._storage)
            self._remember_containers((owner._views, owner._post_accumulate_hooks))
            for node, _ in filter(None, [owner._edge, owner._as_leaf]):
                self._remember(node)
                self._remember_containers((node.hooks, node.retains))
            for view in [weak() for weak in owner._views or ()]:
                if view is not None:
                    self.remember(view)

    def _remember_containers(self, outermost: object) -> None:
        pending: list[Any] = [outermost]
        while pending:
            if type(found := pending.pop()) is tuple:
                pending += found
            elif issubclass(type(found), (dict, *_SEQUENCES)) and id(found) not in self.whole:
                self.whole[id(found)] = found, (contents := _contents(found))
                pending += _items(contents)

    def remember_version(self, storage: Storage) -> None:
        """Call this before a write, or backward would refuse a graph from before the journal."""
        if storage.address:
            self.versions.setdefault(id(storage), (storage, storage.version))

    def _involves_tensors(self, holder: Any, before: Contents, now: Contents) -> bool:
        """If so, the holder's other entries, such as step counters, are restored too."""
        old, new = ({id(x): x for x in _items(contents)} for contents in (before, now))
        removed, added = ([a[k] for k in a.keys() - b.keys()] for a, b in ((old, new), (new, old)))
        if self.for_dump and isinstance(before, list) and len(now) >= len(before):
            # Appends stay, since that is how a program inspects what the dumped function saw.
            return not all(map(is_, before, now)) and _has_tensor(before)
        if self.for_dump:
            return _has_tensor(removed + added if removed or added else old.values())
        is_counter = type(holder) in (Variable, CellType) and {*map(type, removed + added)} == {int}
        return is_counter or _has_tensor([*old.values(), *added])

    def undo(self) -> None:
        changes = []
        saved = [(*pair, True) for pair in self.whole.values()]
        for holder, before, always in saved + [(*pair, False) for pair in self.others]:
            now = _contents(holder)
            old, new = _items(before), _items(now)
            has_changed = len(old) != len(new) or not all(map(is_, old, new))
            if has_changed and (always or self._involves_tensors(holder, before, now)):
                changes.append((holder, before, now))
        for holder, before, now in changes:
            _restore(holder, before, now)
        for storage, version in self.versions.values():
            storage.version = version
