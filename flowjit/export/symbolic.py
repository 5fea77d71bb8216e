"""The symbolic sizes that a model's own code sees while it is exported."""

from __future__ import annotations

import builtins
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from flowjit.compiler.sources import is_users, user_line
from flowjit.core.tensor import Tensor
from flowjit.ir import sizes
from flowjit.ir.sizes import ShapeEnv, Symbolic, Terms


class Refused(BaseException):
    """The function did what no program can. Its own `except Exception` must not catch this."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.line = user_line()


class _Size(Symbolic):
    __slots__ = ()
    env: CaptureEnv

    def pinned(self) -> Any:
        self.env.conversions.setdefault(id(self), (self, user_line()))
        return super().pinned()

    def __hash__(self) -> int:
        """A lookup that misses would log no guard, and a cache would keep the symbol."""
        if is_users(str(sys._getframe(1).f_globals.get("__name__"))):
            raise Refused("uses a size that may vary as the key of a dict, a set or a cache")
        return object.__hash__(self)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)

    def __pos__(self) -> Any:
        return self


class SymInt(_Size):
    __slots__ = ()
    number_type = int

    def __pow__(self, other: Any) -> Any:
        is_product = type(other) is int and 0 <= other <= 8
        return math.prod([self] * other) if is_product else super().__pow__(other)

    def __floor__(self) -> Any:
        return self

    __ceil__ = __trunc__ = __floor__


class SymFloat(_Size):
    __slots__ = ()
    number_type = float

    def __floor__(self) -> Any:
        return sizes.call(math.floor, self)

    def __ceil__(self) -> Any:
        return sizes.call(math.ceil, self)

    def __trunc__(self) -> Any:
        return sizes.call(int, self)

    def __round__(self, digits: Any = None) -> Any:
        return round(self.pinned(), digits)


def _size(env: ShapeEnv, terms: Terms, value: Any) -> Symbolic:
    kinds: dict[type, type[Symbolic]] = {int: SymInt, float: SymFloat}
    return kinds.get(type(value), Symbolic)(env, terms, value)


class CaptureEnv(ShapeEnv):
    def __init__(self) -> None:
        super().__init__()
        self.size_type = _size
        # By `id`, each size that was turned into a plain number, with the user's line that did so.
        self.conversions: dict[int, tuple[Symbolic, tuple[str, int]]] = {}


def _len(x: Any, /) -> int:
    is_sized = isinstance(x, Tensor) and x._layout.shape
    return x._layout.shape[0] if is_sized else builtins.len(x)


@contextmanager
def symbolic_len(reached: Sequence[Any]) -> Iterator[None]:
    """Python's `len` can return only an int, so the model's files get one that keeps a symbol."""
    namespaces = {id(x.__globals__): x.__globals__ for x in reached if type(x) is FunctionType}
    own = [x for x in namespaces.values() if is_users(str(x.get("__name__"))) and "len" not in x]
    try:
        for namespace in own:
            namespace["len"] = _len
        yield
    finally:
        for namespace in own:
            if namespace.get("len") is _len:
                del namespace["len"]
