"""Reads a module's parameters, buffers and children as attributes."""

from __future__ import annotations

from typing import Any

from flowjit._missing import ADVICE

TABLES = ("_parameters", "_buffers", "_modules")
_MAX_SHORTCUTS = 1024


class Shortcuts:
    """The last base of `Module`, so that what any other class defines comes before a shortcut."""


class _Shortcut:
    """A descriptor that reads one name from the module's tables. It holds no value itself.

    Python calls `__getattr__` only after it has built an `AttributeError`, which takes longer than
    a small op. So the first lookup of a name leaves one of these on `Shortcuts`.
    """

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, module: Any, kind: Any = None) -> Any:
        name = self.name
        # A mixin that is listed after `Module` comes later still, and may define the name.
        if module is not None and kind.__getattr__ is _look_up and kind.__mro__[-2] is Shortcuts:
            own = module.__dict__
            for table in TABLES if "_modules" in own else ():
                if name in own[table]:
                    return own[table][name]
        # The lookup goes on as if this were not here: through later classes, then `__getattr__`.
        return getattr(super(Shortcuts, kind if module is None else module), name)


def drop_shortcut(kind: type, name: str) -> None:
    """Call this before setting or deleting an attribute, which a later mixin may have to do."""
    if kind.__mro__[-2] is not Shortcuts and type(vars(Shortcuts).get(name)) is _Shortcut:
        delattr(Shortcuts, name)


class Members:
    def __getattr__(self, name: str) -> Any:
        own, known = self.__dict__, vars(Shortcuts)
        for table in TABLES if "_modules" in own else ():
            if name in own[table]:
                is_plain = name.isidentifier() and not name.startswith("__")
                if is_plain and name not in known and len(known) < _MAX_SHORTCUTS:
                    setattr(Shortcuts, name, _Shortcut(name))
                return own[table][name]
        message = f"{type(self).__name__!r} object has no attribute {name!r}"
        raise AttributeError(f"{message}: {ADVICE[name]}" if name in ADVICE else message)

    def __dir__(self) -> list[str]:
        on_class = [name for x in type(self).__mro__ if x is not Shortcuts for name in vars(x)]
        registered = [name for table in TABLES for name in vars(self)[table]]
        return sorted({x for x in [*on_class, *vars(self), *registered] if x.isidentifier()})


_look_up = Members.__getattr__
