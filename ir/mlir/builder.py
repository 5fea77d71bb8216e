"""Builds the text of one MLIR function: its values and their names, its ops and their regions."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from flowjit.ir.dtypes import BOOL, F64, DType, same_size_integer, to_numpy
from flowjit.ir.graph import Shape
from flowjit.ir.interpreter.scalar import cast
from flowjit.ir.scalar import Number

INDEX = DType("index", "index", "int", 8)


def element_type(dtype: DType) -> str:
    """MLIR's integers have no sign. The ops say how they are read."""
    return "i1" if dtype is BOOL else f"i{dtype.bits}" if dtype.kind == "uint" else dtype.short


class Scalar(NamedTuple):
    name: str
    dtype: DType

    @property
    def type(self) -> str:
        return element_type(self.dtype)


class Tensor(NamedTuple):
    name: str
    dtype: DType
    shape: Shape

    @property
    def type(self) -> str:
        extents = "".join(f"{n}x" if isinstance(n, int) else "?x" for n in self.shape)
        return f"tensor<{extents}{element_type(self.dtype)}>"


Value: TypeAlias = Scalar | Tensor
V = TypeVar("V", bound=Value)


def names(values: Iterable[Value]) -> str:
    return ", ".join(x.name for x in values)


def types(values: Iterable[Value]) -> str:
    return ", ".join(x.type for x in values)


def typed(values: Sequence[Value]) -> str:
    return f"{names(values)} : {types(values)}" if values else ""


def declared(values: Iterable[Value]) -> str:
    return ", ".join(f"{x.name}: {x.type}" for x in values)


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" if line else "" for line in lines]


def string(text: str) -> str:
    """A string literal. MLIR escapes bytes, not characters."""
    data = text.encode(errors="backslashreplace")
    plain = (chr(x) if 32 <= x < 127 and chr(x) not in '"\\' else f"\\{x:02X}" for x in data)
    return f'"{"".join(plain)}"'


def symbol(name: str) -> str:
    return f"@{name if re.fullmatch(r'[A-Za-z_][A-Za-z0-9_.]*', name) else string(name)}"


def _literal(number: Number, dtype: DType) -> tuple[str, str]:
    """The number converted to `dtype`: as MLIR's grammar needs it, and for use in a name."""
    if dtype is INDEX:
        return (str(int(number)),) * 2
    with np.errstate(all="ignore"):
        value = cast(number, dtype)
    if dtype.kind != "float":
        return (str(value.item()).lower(),) * 2
    exact = float(value)
    if not np.isfinite(exact):
        bits = int(value.view(to_numpy(same_size_integer(dtype)))) % 2**dtype.bits
        return f"0x{bits:X}", repr(exact)
    # MLIR reads a float64 and rounds that, so the shortest text must survive both steps.
    short = exact if dtype is F64 else float(str(np.float32(exact)))
    text = repr(short if cast(short, dtype) == value else exact)
    return text if "." in text else text.replace("e", ".0e"), text


class Builder:
    """Ops are added in order. Those of an open region reach the function when their op is added."""

    def __init__(self) -> None:
        self.location = ""  # It is put on each op of the function's own block.
        self.symbols: dict[str, Scalar] = {}
        self._constants: dict[str, Scalar] = {}
        # For each open block, its lines and its pure ops, whose results are used again.
        self._blocks: list[tuple[list[str], dict[str, Value]]] = [([], {})]
        self._global: set[str] = set()
        self._local: set[str] = set()  # Those of any region. A later op may use them again.
        self._open: set[str] = set()  # Those of the regions of the op that is being built.
        self._is_outside = False
        self._counts: tuple[Counter[str], Counter[str]] = Counter(), Counter()

    def name(self, hint: str = "") -> str:
        """A new name that is as close to `hint` as the grammar allows."""
        is_local = len(self._blocks) > 1
        stem = re.sub(r"[^A-Za-z0-9_.-]", "_", hint)
        stem, counts = "_" * stem[:1].isdigit() + stem, self._counts[is_local]
        while True:
            number = counts[stem]
            counts[stem] += 1
            numbered = f"{stem}_{number}" if number else stem
            name = f"%{numbered}" if stem else f"%{'s' * is_local}{number}"
            if name not in self._global and name not in (self._open if is_local else self._local):
                for taken in (self._open, self._local) if is_local else (self._global,):
                    taken.add(name)
                return name

    def like(self, value: V, hint: str = "") -> V:
        return value._replace(name=self.name(hint))  # type: ignore[return-value]

    def comment(self, text: str) -> None:
        self._blocks[-1][0].extend(["", f"// {text}"])

    def add(self, *lines: str) -> None:
        """Adds an op, whose results, if it has any, are named in its text."""
        *first, last = lines
        if len(self._blocks) == 1:
            last += self.location
            if not self._is_outside:
                self._counts[True].clear()
                self._open.clear()
        self._blocks[-1][0].extend([*first, last])

    def define(self, kinds: Sequence[V], first: str, *rest: str) -> list[V]:
        """Adds an op whose results have the types of `kinds`."""
        results = [self.like(x) for x in kinds]
        self.add(f"{names(results)} = {first}" if results else first, *rest)
        return results

    def pure(self, kind: V, text: str, hint: str = "") -> V:
        """Adds an op of one line and one result, unless the same op is in scope."""
        for _, known in self._blocks:
            if text in known:
                return kind._replace(name=known[text].name)  # type: ignore[return-value]
        result = self._blocks[-1][1][text] = self.like(kind, hint)
        self.add(f"{result.name} = {text}")
        return result

    def constant(self, number: Number, dtype: DType = INDEX) -> Scalar:
        """Constants come first in the function, and are named after their values."""
        literal, short = _literal(number, dtype)
        kind = element_type(dtype)
        text = f"arith.constant {literal}" + f" : {kind}" * (dtype is not BOOL)
        if text not in self._constants:
            hint = f"c{short.replace('+', '')}" + f"_{kind}" * (dtype is not INDEX)
            with self.outside():
                self._constants[text] = Scalar(self.name(short if dtype is BOOL else hint), dtype)
        return Scalar(self._constants[text].name, dtype)

    @contextmanager
    def region(self) -> Iterator[list[str]]:
        """Collects the lines of a block."""
        lines: list[str] = []
        self._blocks.append((lines, {}))
        yield lines
        self._blocks.pop()

    @contextmanager
    def outside(self) -> Iterator[None]:
        """Adds ops to the function's own block, before the op whose regions are open."""
        before = self._blocks, self._is_outside
        self._blocks, self._is_outside = self._blocks[:1], True
        yield
        self._blocks, self._is_outside = before

    def finish(self, results: Sequence[Value]) -> list[str]:
        """The function's body."""
        constants = [f"{x.name} = {text}" for text, x in self._constants.items()]
        lines = [*constants, *self._blocks[0][0], f"return {typed(results)}".rstrip()]
        return indented(lines if lines[0] else lines[1:])
