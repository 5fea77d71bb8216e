"""The grammar of a program's index, which is the last line of its description, and of its cases.

As in `ir_schema`, every keyword is a name in the format.
"""

from __future__ import annotations

from typing import NamedTuple

from flowjit.export.codec import (
    INTEGER,
    NATURAL,
    TEXT,
    Codec,
    later,
    many,
    named,
    optional,
    pair,
    record,
    union,
)
from flowjit.export.compiled import Case
from flowjit.export.interface import Extent, Interface, TensorInput
from flowjit.export.ir_schema import DTYPE, MODULE, NUMERIC, REQUIREMENT, SYMBOLS
from flowjit.export.trees import Tree
from flowjit.ir.dtypes import DType
from flowjit.ir.size_expr import Requirement
from flowjit.runtime.array import MAX_DIMENSIONS, Shape, Strides


class StoredTensor(NamedTuple):
    name: str
    dtype: DType
    shape: Shape
    strides: Strides


class StoredCase(NamedTuple):
    requires: tuple[Requirement, ...]
    line: int


class Index(NamedTuple):
    interface: Interface
    cases: tuple[StoredCase, ...]
    state: tuple[str, ...]
    # The file's blocks, in order: the tensors, and then the extra files by name and length.
    tensors: tuple[StoredTensor, ...]
    extra_files: tuple[tuple[str, int], ...]


_KINDS = {x: x for x in ("tensor", "constant", "tuple", "list", "dict", "namedtuple")}
_CONSTANT = optional(union("a constant", NUMERIC, text=(str, TEXT)))
_TREE: Codec = record(
    Tree,
    kind=("kind", named("a kind of container", _KINDS)),
    children=("children", many(later(lambda: _TREE))),
    keys=("keys", many(_CONSTANT)),
    value=("value", _CONSTANT),
)
_EXTENT = record(
    Extent,
    symbol=("symbol", optional(NATURAL)),
    scale=("scale", NATURAL),
    offset=("offset", INTEGER),
)
_INPUT = record(
    TensorInput,
    name=("name", TEXT),
    dtype=("dtype", DTYPE),
    extents=("extents", many(_EXTENT, MAX_DIMENSIONS)),
)
_INTERFACE = record(
    Interface,
    {},
    {"device": "cpu"},
    name=("name", TEXT),
    arguments=("arguments", _TREE),
    positional=("positional", NATURAL),
    inputs=("inputs", many(_INPUT)),
    symbols=("symbols", SYMBOLS),
    ranges=("ranges", many(pair(NATURAL, optional(NATURAL)))),
    example=("example", many(NATURAL)),
    device=("device", named("a kind of device", {x: x for x in ("cpu", "cuda")})),
)
_TENSOR = record(
    StoredTensor,
    name=("name", TEXT),
    dtype=("dtype", DTYPE),
    shape=("shape", many(NATURAL, MAX_DIMENSIONS)),
    strides=("strides", many(INTEGER, MAX_DIMENSIONS)),
)
_STORED_CASE = record(StoredCase, requires=("requires", many(REQUIREMENT)), line=("line", NATURAL))

CASE = record(Case, module=("module", MODULE), result=("result", _TREE))
INDEX = record(
    Index,
    interface=("interface", _INTERFACE),
    cases=("cases", many(_STORED_CASE)),
    state=("state", many(TEXT)),
    tensors=("tensors", many(_TENSOR)),
    extra_files=("extra_files", many(pair(TEXT, NATURAL))),
)
