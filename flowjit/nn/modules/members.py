"""Reads a module's parameters, buffers and children as attributes."""

from __future__ import annotations

from typing import Any

TABLES = ("_parameters", "_buffers", "_modules")


class _Member:
    """A descriptor that reads one name from a table of the module. It holds no value itself.

    Python calls `__getattr__` only after it has built an `AttributeError`, which takes longer than
    a small op. So the first lookup of a name leaves one of these on the module's class.
    """

    __slots__ = ("name", "owner", "table")

    def __init__(self, owner: type, table: str, name: str) -> None:
        self.owner, self.table, self.name = owner, table, name

    def __get__(self, module: Any, kind: Any = None) -> Any:
        if module is not None and kind.__getattr__ is _look_up:
            table = module.__dict__.get(self.table, ())
            if self.name in table:
                return table[self.name]
        # The lookup goes on as if this were not here: through later classes, then `__getattr__`.
        return getattr(super(self.owner, kind if module is None else module), self.name)


class Members:
    def __getattr__(self, name: str) -> Any:
        own, kind = self.__dict__, type(self)
        for table in TABLES if "_modules" in own else ():
            if name in own[table]:
                if kind.__getattr__ is _look_up and name.isidentifier() and name not in vars(kind):
                    type.__setattr__(kind, name, _Member(kind, table, name))
                return own[table][name]
        raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")

    def __dir__(self) -> list[str]:
        kinds = type(self).__mro__
        on_class = [name for x in kinds for name, y in vars(x).items() if type(y) is not _Member]
        registered = [name for table in TABLES for name in vars(self)[table]]
        return sorted({x for x in [*on_class, *vars(self), *registered] if x.isidentifier()})


_look_up = Members.__getattr__
