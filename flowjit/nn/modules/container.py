"""`Sequential`, and the lists and dicts of modules and of parameters."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from itertools import groupby
from typing import Any, Self

from flowjit.core import arguments
from flowjit.core.tensor import Tensor
from flowjit.nn.modules.module import Module, describe
from flowjit.ops.parameter import Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


class _Container(Module):
    """Holds modules. `_ParameterContainer` overrides the first four members to hold parameters."""

    @property
    def _entries(self) -> dict[str, Any]:
        """Its keys are the names of the items, in order."""
        return self._modules

    def _item(self, name: str) -> Any:
        return self._modules[name]

    def _put(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    def _remove(self, name: str) -> None:
        del self._modules[name]

    def __len__(self) -> int:
        return len(self._entries)


class _ParameterContainer(_Container):
    """Its items are attributes, since a parametrization takes one out of `_parameters`."""

    def __init__(self) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """In an older pickle, the items are all the parameters."""
        vars(self).update({"_keys": dict.fromkeys(state["_parameters"])} | state)

    @property
    def _entries(self) -> dict[str, Any]:
        return self._keys

    def _item(self, name: str) -> Any:
        if name not in self._keys:
            raise KeyError(name)
        return getattr(self, name)

    def _put(self, name: str, item: Any) -> None:
        plain = isinstance(item, Tensor) and not isinstance(item, Parameter)
        setattr(self, name, Parameter(item) if plain else item)
        self._keys[name] = None

    def _remove(self, name: str) -> None:
        del self._keys[name]
        delattr(self, name)

    def extra_repr(self) -> str:
        items = {name: self._item(name) for name in self._keys}
        return "\n".join(f"({name}): {getattr(x, 'shape', x)}" for name, x in items.items())


class _List(_Container):
    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def _name_at(self, index: int) -> str:
        names = list(self._entries)
        if not -len(names) <= index < len(names):
            raise IndexError(
                f"{type(self).__name__}: index {index} is out of range for {len(names)}"
            )
        return names[index]

    def _renumber(self, items: list[Any]) -> None:
        for name in list(self._entries):
            self._remove(name)
        self.extend(items)

    def _part(self, items: list[tuple[str, Any]]) -> Self:
        return type(self)([x for _, x in items])  # type: ignore[call-arg]

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._part([(name, self._item(name)) for name in list(self._entries)[index]])
        return self._item(self._name_at(index))

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(self._name_at(index), item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def append(self, item: Any, /) -> Self:
        number = len(self)
        while str(number) in self._entries:  # A slice of a Sequential keeps its names.
            number += 1
        self._put(str(number), item)
        return self

    def extend(self, items: Iterable[Any], /) -> Self:
        for item in list(items):
            self.append(item)
        return self

    __iadd__ = extend

    def insert(self, index: int, item: Any, /) -> Self:
        *items, checked = self.append(item)
        items.insert(index, checked)
        self._renumber(items)
        return self

    def pop(self, key: int | slice) -> Any:
        item = self[key]
        del self[key]
        return item


class _Dict(_Container):
    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def __getitem__(self, key: str) -> Any:
        return self._item(key)

    def __setitem__(self, key: str, item: Any) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        self._remove(key)

    def keys(self) -> KeysView[str]:
        return self._entries.keys()

    def values(self) -> ValuesView[Any]:
        return self._modules.values()

    def items(self) -> ItemsView[str, Any]:
        return self._modules.items()

    def pop(self, key: str) -> Any:
        item = self[key]
        del self[key]
        return item

    def clear(self) -> None:
        for key in list(self):
            del self[key]

    def update(self, items: Any, /) -> None:
        for key, item in dict(items).items():
            self[key] = item


class Sequential(_List):
    """Calls each module on the result of the one before. An `OrderedDict` gives them names.

    >>> model = flow.nn.Sequential(flow.nn.Flatten(), flow.nn.ReLU())
    >>> model(flow.tensor([[[-1.0], [2.0]]]))
    tensor([[0., 2.]])
    """

    def __init__(self, *args: Any) -> None:
        super().__init__()
        named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in args[0].items() if named else enumerate(args):
            self.add_module(str(name), module)

    def _part(self, items: list[tuple[str, Any]]) -> Self:
        return type(self)(OrderedDict(items))

    def __add__(self, other: Iterable[Module]) -> Sequential:
        """As in PyTorch, the result is a plain `Sequential`, without a subclass's `forward`."""
        return Sequential(*self, *other)

    def __mul__(self, other: int) -> Sequential:
        return Sequential(*list(self) * arguments.at_least("Sequential", "other", other, 1))

    __rmul__ = __mul__

    def __imul__(self, other: int) -> Self:
        return self.extend(list(self * other)[len(self) :])

    def forward(self, input: Any) -> Any:
        for module in self._modules.values():
            input = module(input)
        return input


class ModuleList(_List):
    """A list whose modules are registered."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def __repr__(self) -> str:
        """A run of equal modules is listed once."""
        lines, first = [], 0
        for text, run in groupby(map(repr, self)):
            count = len(list(run))
            label = f"({first}-{first + count - 1}): {count} x" if count > 1 else f"({first}):"
            lines.append(f"{label} {text}")
            first += count
        return describe(self, lines)


class ModuleDict(_Dict):
    """A dict whose modules are registered."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)


class ParameterList(_ParameterContainer, _List):
    """A list whose parameters are registered."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)

    def __iter__(self) -> Iterator[Any]:
        return map(self._item, self._keys)


class ParameterDict(_ParameterContainer, _Dict):
    """A dict whose parameters are registered."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def update(self, items: Any, /) -> None:
        """As in PyTorch, a plain dict is sorted, which decides the order of `parameters()`."""
        unordered = isinstance(items, Mapping) and not isinstance(items, OrderedDict)
        super().update({key: items[key] for key in sorted(items)} if unordered else items)

    def values(self) -> ValuesView[Any]:
        return dict(self).values()

    def items(self) -> ItemsView[str, Any]:
        return dict(self).items()

    def get(self, key: str, default: Any = None) -> Any:
        return self._item(key) if key in self else default

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def popitem(self) -> tuple[str, Any]:
        key, _ = self._keys.copy().popitem()
        return key, self.pop(key)

    def copy(self) -> ParameterDict:
        return ParameterDict(self.items())

    def fromkeys(self, keys: Iterable[str], default: Any = None) -> ParameterDict:
        return ParameterDict((key, default) for key in keys)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._entries)

    def __or__(self, other: Any) -> ParameterDict:
        return self.copy().__ior__(other)

    def __ror__(self, other: Any) -> ParameterDict:
        return ParameterDict(other).__ior__(self)

    def __ior__(self, other: Any) -> Self:
        self.update(other)
        return self
