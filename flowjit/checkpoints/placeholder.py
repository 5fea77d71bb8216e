"""Placeholders for the objects that `load` cannot build, so that the rest of a file still loads."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NoReturn

_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
_SPECIAL_METHODS = [
    *"""
    call bool len iter contains getitem setitem delitem setattr delattr eq ne lt le gt ge int float
    complex index neg pos abs invert round enter exit fspath array dlpack reduce_ex
    """.split(),
    *_BINARY,
    *[f"r{name}" for name in _BINARY],
]


class PlaceholderError(RuntimeError):
    """Not an AttributeError, which would make `getattr` silently return its default."""


class Placeholder:
    """It can be printed and copied. Any other use raises `PlaceholderError`."""

    __slots__ = ()
    _what: str
    _reason: str

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise PlaceholderError(f"load gave a placeholder for {self._what}: {self._reason}")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Python and libraries probe for these.
            raise AttributeError(name)
        self._refuse()

    def __repr__(self) -> str:
        return f"<placeholder for {self._what}>"

    def __copy__(self) -> Placeholder:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Placeholder:
        return self


for _name in _SPECIAL_METHODS:
    setattr(Placeholder, f"__{_name}__", Placeholder._refuse)


@lru_cache
def _kind(what: str, reason: str) -> type[Placeholder]:
    """Errors about an argument give the name of its type, so that name says what is missing."""
    members = {"__slots__": (), "_what": what, "_reason": reason}
    return type(f"placeholder for {what}", (Placeholder,), members)


def for_object(name: str) -> Placeholder:
    return _kind(
        name,
        "it never runs code from a file, so it builds no such object; save plain data, or a "
        "module's state_dict(), in its place",
    )()


def for_tensor(kind: str) -> Placeholder:
    return _kind(f"a {kind} tensor", "flowjit has no such tensors; convert it before saving")()


def for_dtype(name: str) -> Placeholder:
    return _kind(f"the dtype {name}", "flowjit does not have it")()
