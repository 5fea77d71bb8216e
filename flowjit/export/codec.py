"""Codecs, which turn IR into JSON and back, and check the type of all that they read.

A description has one JSON value on each line. A line can refer to earlier ones by number, so what
is shared is stored once, nothing is cyclic, and a line is parsed only when it is needed.
"""

from __future__ import annotations

import json
import math
import re
import struct
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple, NoReturn

MAX_LINES = 2**22
MAX_DEPTH = 64  # Of lines that refer to lines.
# A line's length if each reference were replaced by its line. Printing and linking grow with that.
MAX_EXPANDED_BYTES = 2**30


class FormatError(Exception):
    """A file is not a program, or a program does not fit in a file."""


def refuse(wanted: str, found: object) -> NoReturn:
    shown = f"a {type(found).__name__}" if isinstance(found, list | dict) else f"{found!r:.60}"
    raise FormatError(f"expected {wanted}, not {shown}")


class Codec(NamedTuple):
    write: Callable[[Any, Writer], Any]
    read: Callable[[Any, Reader], Any]


class Writer:
    def __init__(self) -> None:
        self.lines: dict[str, int] = {}
        self.numbers: dict[str, dict[Any, int]] = {}  # Of the items in this line's tables.
        self._written: dict[tuple[int, int], tuple[Any, int]] = {}

    def line(self, codec: Codec, value: Any) -> int:
        if (key := (id(codec), id(value))) not in self._written:
            outer, self.numbers = self.numbers, {}
            text = json.dumps(codec.write(value, self), separators=(",", ":"), allow_nan=False)
            self.numbers = outer
            # Holding the value keeps its id unique.
            self._written[key] = value, self.lines.setdefault(text, len(self.lines))
        return self._written[key][1]

    def finish(self) -> bytes:
        return "\n".join(self.lines).encode()


class _Line(NamedTuple):
    value: Any
    expanded: int
    depth: int


class Reader:
    def __init__(self, description: bytes) -> None:
        if description.count(b"\n") >= MAX_LINES:
            raise FormatError(f"the description has more than {MAX_LINES:,} lines")
        self.lines = description.split(b"\n")
        self.tables: dict[str, list[Any]] = {}  # Those of the line that is being read.
        self.symbols: tuple[str, ...] = ()  # The names that size expressions may use.
        self._known: dict[tuple[int, int], _Line] = {}
        # For each line that is being read: its number, and its expanded length and depth so far.
        self._open = [[len(self.lines), 0, 0]]

    def line(self, codec: Codec, number: Any, most: int = MAX_EXPANDED_BYTES) -> Any:
        outer = self._open[-1]
        if type(number) is not int or not 0 <= number < outer[0]:
            refuse("the number of an earlier line", number)
        if (found := self._known.get((id(codec), number))) is None:
            found = self._known[id(codec), number] = self._parsed(codec, number, most)
        outer[1] += found.expanded
        outer[2] = max(outer[2], found.depth)
        return found.value

    def _parsed(self, codec: Codec, number: int, most: int) -> _Line:
        self._open.append(own := [number, len(self.lines[number]), 0])
        outer, self.tables = self.tables, {}
        try:
            if len(self._open) > MAX_DEPTH + 1:
                raise RecursionError
            value = codec.read(json.loads(self.lines[number].decode("ascii")), self)
            if own[2] >= MAX_DEPTH:
                raise RecursionError
        except ValueError as error:
            raise FormatError(f"line {number} is not JSON: {error!s:.100}") from None
        except RecursionError:
            raise FormatError(f"line {number} is nested too deeply") from None
        finally:
            self._open.pop()
            self.tables = outer
        if own[1] > most:
            raise FormatError(f"line {number} stands for more than {most:,} bytes")
        return _Line(value, own[1], own[2] + 1)


def shared(codec: Codec, most: int = MAX_EXPANDED_BYTES) -> Codec:
    """On a line of its own. It cannot refer to the items of a table on another line."""
    return Codec(lambda x, w: w.line(codec, x), lambda x, r: r.line(codec, x, most))


def plain(wanted: str, kind: type, holds: Callable[[Any], object] = lambda x: True) -> Codec:
    def checked(x: Any, _: object) -> Any:
        return x if type(x) is kind and holds(x) else refuse(wanted, x)

    return Codec(checked, checked)


TEXT = plain("a string", str)
FLAG = plain("true or false", bool)
INTEGER = plain("a 64-bit integer", int, lambda x: -(2**63) <= x < 2**63)
NATURAL = plain("an integer from 0 to 2**63 - 1", int, lambda x: 0 <= x < 2**63)


def _write_number(x: Any, _: Writer) -> Any:
    if isinstance(x, float):
        return float(x) if math.isfinite(x) else {"bits": struct.pack(">d", x).hex()}
    return x if isinstance(x, int) else refuse("a number", x)


def _read_number(x: Any, _: Reader) -> Any:
    bits = x.get("bits") if type(x) is dict and len(x) == 1 else None
    if type(bits) is str and re.fullmatch("[0-9a-f]{16}", bits):
        return struct.unpack(">d", bytes.fromhex(bits))[0]
    return x if type(x) in (bool, int, float) else refuse("a number", x)


NUMBER = Codec(_write_number, _read_number)


def optional(codec: Codec) -> Codec:
    return Codec(
        lambda x, w: None if x is None else codec.write(x, w),
        lambda x, r: None if x is None else codec.read(x, r),
    )


def later(get: Callable[[], Codec]) -> Codec:
    """For a grammar that is recursive."""
    return Codec(lambda x, w: get().write(x, w), lambda x, r: get().read(x, r))


def named(wanted: str, values: Mapping[str, Any]) -> Codec:
    """One of a few values, each under its name in the format."""
    names = {value: name for name, value in values.items()}
    return Codec(
        lambda x, _: names[x] if x in names else refuse(wanted, x),
        lambda x, _: values[x] if type(x) is str and x in values else refuse(wanted, x),
    )


def _items(x: Any, most: float = math.inf) -> list[Any]:
    if type(x) is not list:
        refuse("a list", x)
    if len(x) > most:
        refuse(f"at most {most} items", len(x))
    return x


def many(codec: Codec, most: float = math.inf) -> Codec:
    write, read = codec
    return Codec(
        lambda xs, w: [write(x, w) for x in xs],
        lambda xs, r: tuple([read(x, r) for x in _items(xs, most)]),
    )


def pair(first: Codec, second: Codec) -> Codec:
    def read(x: Any, reader: Reader) -> tuple[Any, Any]:
        if len(_items(x)) != 2:
            refuse("2 items", len(x))
        return first.read(x[0], reader), second.read(x[1], reader)

    return Codec(lambda x, w: [first.write(x[0], w), second.write(x[1], w)], read)


def table(name: str, codec: Codec) -> Codec:
    """A list of nodes that have an identity. `item(name)` refers to one that came earlier."""

    def write(xs: Iterable[Any], writer: Writer) -> list[Any]:
        writer.numbers[name] = {x: k for k, x in enumerate(dict.fromkeys(xs))}
        return [codec.write(x, writer) for x in writer.numbers[name]]

    def read(xs: Any, reader: Reader) -> list[Any]:
        found = reader.tables[name] = []
        for x in _items(xs):
            found.append(codec.read(x, reader))
        return found

    return Codec(write, read)


def item(name: str) -> Codec:
    def read(x: Any, reader: Reader) -> Any:
        found = reader.tables[name]
        is_known = type(x) is int and 0 <= x < len(found)
        return found[x] if is_known else refuse(f"the number of an earlier {name}", x)

    return Codec(lambda x, w: w.numbers[name][x], read)


def converted(codec: Codec, stored: Callable[[Any], Any], restored: Callable[[Any], Any]) -> Codec:
    return Codec(lambda x, w: codec.write(stored(x), w), lambda x, r: restored(codec.read(x, r)))


# The attribute that holds a field, and its codec. A table is instead collected by a function.
Field = tuple[str | Callable[[Any], Any], Codec]


def record(
    kind: Any, fixed: Mapping[str, Any] = {}, usual: Mapping[str, Any] = {}, /, **fields: Field
) -> Codec:
    """A dataclass or a named tuple, as an object. Each keyword is a field's name in the format.

    `fixed` has the attributes that the format lacks, each with the only value that it may have.
    A field in `usual` is left out if it is written as that value, so older files may lack it.
    """
    stored = {own for own, _ in fields.values() if isinstance(own, str)}
    # So a field that is added to the IR cannot be lost in silence.
    assert {*stored, *fixed} == set(kind.__match_args__), f"{kind} differs from its format"
    getters = {name: attrgetter(x) if isinstance(x, str) else x for name, (x, _) in fields.items()}
    readers = [(name, own, codec.read, own in stored) for name, (own, codec) in fields.items()]

    def write(x: Any, writer: Writer) -> dict[str, Any]:
        for own, value in fixed.items():
            if getattr(x, own) != value:
                raise FormatError(f"the format has no {kind.__name__} with such a {own}")
        found = {name: codec.write(getters[name](x), writer) for name, (_, codec) in fields.items()}
        return {name: own for name, own in found.items() if name not in usual or own != usual[name]}

    def read(x: Any, reader: Reader) -> Any:
        if usual and type(x) is dict:
            x = {**usual, **x}
        if type(x) is not dict or x.keys() != fields.keys():
            refuse(f"an object with the keys {list(fields)}", x)
        given = dict(fixed)
        for name, own, read_field, is_stored in readers:
            value = read_field(x[name], reader)
            if is_stored:
                given[own] = value  # type: ignore[index]
        return kind(**given)

    return Codec(write, read)


def union(wanted: str, default: Codec | None = None, /, **kinds: tuple[type, Codec]) -> Codec:
    """An object whose one key names its kind. Any other value is for `default`."""
    names = {kind: name for name, (kind, _) in kinds.items()}

    def write(x: Any, writer: Writer) -> Any:
        if (name := names.get(type(x))) is not None:
            return {name: kinds[name][1].write(x, writer)}
        return default.write(x, writer) if default else refuse(wanted, type(x).__name__)

    def read(x: Any, reader: Reader) -> Any:
        if type(x) is dict and len(x) == 1:
            ((name, content),) = x.items()
            if name in kinds:
                return kinds[name][1].read(content, reader)
        return default.read(x, reader) if default else refuse(wanted, x)

    return Codec(write, read)
