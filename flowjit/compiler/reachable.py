"""Finds the Python objects that a call can reach, and so may change.

The search follows containers, attributes, closures and the globals that a function names. It does
not enter libraries' own objects, since a queue, a logger or a loader is shared with other threads.
Nor does it enter the globals of an installed module that makes no use of flowjit.
"""

import dis
import gc
import site
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from flowjit.core.tensor import Tensor

_ATOMS = frozenset([int, float, bool, complex, str, bytes, range, type(None), CodeType])
_LIBRARIES = frozenset([*sys.stdlib_module_names, "flowjit", "numpy", "torch"]) - {"__main__"}
# Classes from these libraries hold the program's own objects, so they are searched.
_SEARCHED_MODULES = (
    *("builtins", "types", "collections", "functools", "argparse"),
    *("flowjit.nn", "flowjit.optim"),
)
_LONG_CONTAINER = 1000
_STORE_GLOBAL = dis.opmap["STORE_GLOBAL"]


@dataclass
class Variable:
    """A module's global, which may not be set yet."""

    namespace: dict[str, Any]
    name: str


def _in_library(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


@lru_cache(maxsize=4096)
def _has_library_globals(module: str) -> bool:
    """Whether the module of this name is a library's, or is installed and names nothing of ours."""
    if _in_library(module):
        return True
    names = vars(found) if type(found := sys.modules.get(module)) is ModuleType else {}
    folders = *site.getsitepackages(), site.getusersitepackages()
    if module == "__main__" or not str(names.get("__file__")).startswith(folders):
        return False
    return not any(map(_is_ours, list(names.values())))


def _is_ours(found: Any) -> bool:
    kind: Any = type(found)
    if kind is ModuleType:
        origins = [vars(found).get("__name__")]
    elif kind is FunctionType:
        origins = [found.__module__]
    else:
        origins = [x.__module__ for x in (found if issubclass(kind, type) else kind).__mro__]
    return any(str(x).partition(".")[0] == "flowjit" for x in origins)


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


def _globals_of(function: FunctionType) -> Iterator[Variable]:
    """The globals that it names, also in the modules that it names, for `settings.state = ...`."""
    names = {name for code in _code_objects(function.__code__) for name in code.co_names}
    assigns = any(_STORE_GLOBAL in code.co_code[::2] for code in _code_objects(function.__code__))
    pending, seen = [function.__globals__], set()
    while pending:
        if id(namespace := pending.pop()) in seen:
            continue
        seen.add(id(namespace))
        may_be_new = assigns and namespace is function.__globals__
        for name in sorted(names if may_be_new else names & namespace.keys()):
            yield Variable(namespace, name)
            value = namespace.get(name)
            if type(value) is ModuleType and not _has_library_globals(value.__name__):
                pending.append(vars(value))


def attributes_of(found: object) -> dict[str, Any] | None:
    """Its `__dict__`, found without calling `__getattr__`, which might do anything."""
    try:
        attributes = object.__getattribute__(found, "__dict__")
    except AttributeError:
        return None
    return attributes if isinstance(attributes, dict) else None


def _referents(found: Any) -> list[Any]:
    kind: Any = type(found)
    if kind is Variable:
        return [found.namespace.get(found.name)]
    if kind is FunctionType:
        own = [found.__closure__, found.__defaults__, found.__kwdefaults__, vars(found)]
        is_library = _has_library_globals(str(found.__globals__.get("__name__")))
        return own if is_library else [*own, *_globals_of(found)]
    if issubclass(kind, type):
        return [] if _in_library(found.__module__) else [*vars(found).values(), *found.__bases__]
    if issubclass(kind, Tensor):
        own = [x for name, x in vars(found).items() if not hasattr(Tensor, name)]
        return [found._grad, found._base, *own]
    if issubclass(kind, ModuleType | FrameType) or is_opaque(kind):
        return []
    attributes = attributes_of(found)
    if kind.__module__ == "functools" and kind is not partial:  # Skip the table of an `lru_cache`.
        return [attributes]
    return [*gc.get_referents(found), attributes]


@lru_cache(maxsize=1024)
def is_opaque(kind: Any) -> bool:
    if issubclass(kind, dict | list | tuple | set | deque):
        return False
    return _in_library(kind.__module__) and not kind.__module__.startswith(_SEARCHED_MODULES)


def reachable(roots: Iterable[object]) -> Iterator[Any]:
    """Yields each object once, except numbers and strings.

    The nearest come first and the items of long containers last, so that a caller may stop early.
    """
    near, far = deque([list(roots)]), deque[list[Any]]()
    seen: dict[object, Any] = {}  # Keeps them alive, so that no `id` is reused.
    while near or far:
        for found in (near or far).popleft():
            key = (id(found.namespace), found.name) if type(found) is Variable else id(found)
            if key not in seen and type(found) not in _ATOMS:
                seen[key] = found
                yield found
                if not _ATOMS.issuperset(map(type, referents := _referents(found))):
                    (near if len(referents) < _LONG_CONTAINER else far).append(referents)
