"""The paths that pickles hold: public ones in new pickles, and a migration for those of 0.1.0.

A pickle names each class and function by its `__module__` and `__qualname__`. `publish` sets those
to the public path, so that the files behind it are free to move.

Version 0.1.0 pickled internal paths. `pickled_names.txt` lists them, with each one's new name.
`pickle` imports a module and reads a name from it before any code of ours can step in. So a module
that is gone gets a stub, and a module that has lost a name gets a `__getattr__`. An old path must
never be reused for another object.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from operator import attrgetter
from types import FunctionType, ModuleType
from typing import Any

from flowjit._missing import caller_instruction, lacked, missing, missing_module, module_getattr
from flowjit.core import device as devices
from flowjit.core import host
from flowjit.core.tensor import Tensor, rebind

_public_modules: set[str] = set()


def publish(module: str, *unlisted: str) -> None:
    """Gives public paths to the functions, classes and methods in the `__all__` of `module`.

    A public module calls this last, and the first one to publish an object keeps it. `unlisted`
    names more of its globals, which a pickle may hold although no program imports them.

    The methods of an internal base class go in a global named after it, so that an inherited
    `Conv2d.forward` has a path: `flowjit.nn._ConvNd.forward`. That makes its name stored data.
    """
    _public_modules.add(module)
    members = vars(sys.modules[module])
    names = [*members["__all__"], *unlisted]
    members.setdefault("__getattr__", module_getattr(module))
    _set_paths(module, "", members, names)
    classes = [x for x in map(members.get, names) if isinstance(x, type) and x.__module__ == module]
    for base in dict.fromkeys(base for kind in classes for base in kind.__mro__):
        if base.__module__.startswith("flowjit.") and base.__module__ not in _public_modules:
            # Protocols below 4 pickle a method through its owner, whose path must be public too.
            functions = {k: x for k, x in vars(base).items() if type(x) is FunctionType}
            name = f"_{base.__name__.lstrip('_')}"
            owner = type(name, (), functions | {"__module__": module})
            classes.append(members.setdefault(name, owner))
    for kind in classes:
        methods = [name for name in vars(kind) if name[0] != "_" or name[-1] == "_"]
        _set_paths(module, f"{kind.__qualname__}.", dict(vars(kind)), methods)
    _patch_old_modules()


def _set_paths(module: str, prefix: str, members: dict[str, Any], names: Iterable[str]) -> None:
    for name in names:
        found: Any = members.get(name)
        member = found.__func__ if type(found) is staticmethod else found
        if type(member) is FunctionType or isinstance(member, type):
            home = member.__module__ or ""
            if home.startswith("flowjit.") and home not in _public_modules:
                own = member.__name__  # An alias does not rename its original.
                name = own if id(members.get(own)) == id(member) else name
                member.__module__, member.__qualname__ = module, prefix + name
                if type(member) is FunctionType:
                    member.__name__ = name  # A bound method is pickled by this.


def _read_table() -> dict[str, list[str]]:
    """The lines of `pickled_names.txt` for each old module. They are split only when needed."""
    table: dict[str, list[str]] = {}
    with open(os.path.join(os.path.dirname(__file__), "pickled_names.txt")) as file:
        for line in file:
            if line.startswith("flowjit"):
                old_module, rest = line.split(maxsplit=1)
                table.setdefault(old_module, []).append(rest)
    return table


_OLD_MODULES = _read_table()
_unchecked = set(_OLD_MODULES)


def _new_paths(old_module: str) -> dict[str, tuple[str, str]]:
    """The current module and name for each name of `old_module`."""
    return {
        entry.partition("=")[0]: (module, entry.rpartition("=")[2])
        for module, *entries in map(str.split, _OLD_MODULES.get(old_module, ()))
        for entry in entries
    }


def _find_moved(old_module: str, name: str) -> Any:
    if (path := _new_paths(old_module).get(name)) is None:
        raise missing(old_module, name, lambda: dir(sys.modules[old_module]))
    return attrgetter(path[1])(import_module(path[0]))


def _patch_old_modules() -> None:
    """Only a module that lacks a name gets a `__getattr__`, which slows all reads from it."""
    for name in _unchecked & sys.modules.keys():
        _unchecked.discard(name)
        if not _new_paths(name).keys() <= (members := vars(sys.modules[name])).keys():
            members["__getattr__"] = partial(_find_moved, name)


class _StubFinder:
    """It is last on `sys.meta_path`, so Python asks it only for modules that do not exist."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("flowjit."):
            return None
        if caller_instruction("importlib") == "IMPORT_NAME":  # `pickle` makes a call instead.
            owner, _, own = name.rpartition(".")
            if own in lacked(owner):
                raise missing_module(name, name)
            return None
        is_package = any(x.startswith(f"{name}.") for x in _OLD_MODULES)
        loader: Any = self
        known = is_package or name in _OLD_MODULES
        return ModuleSpec(name, loader, is_package=is_package) if known else None

    def create_module(self, spec: ModuleSpec) -> None:
        """Returning None makes Python create an ordinary module."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_find_moved, module.__name__)


sys.meta_path.append(_StubFinder())


def _restore_tensor(array: Any, place: str, requires_grad: bool = False) -> Tensor:
    """Builds a tensor from what 0.1.0 pickled for it."""
    tensor = host.from_data("unpickle", array, place=devices.place("unpickle", place))
    return tensor.requires_grad_(requires_grad)


def _restore_parameter(kind: type[Tensor], data: Tensor, requires_grad: bool) -> Tensor:
    """Builds a parameter from what 0.1.0 pickled for it."""
    parameter = kind.__new__(kind)
    rebind(parameter, data)
    return parameter.requires_grad_(requires_grad)
