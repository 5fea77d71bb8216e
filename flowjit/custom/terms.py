"""What a user's definition computes: scalar terms over elements of its arguments.

Each term has its expression in the scalar language, in which every leaf is an `arg`.
"""

from __future__ import annotations

import linecache
import sys
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from traceback import walk_stack
from types import FrameType
from typing import Any, Literal, NamedTuple

from flowjit.core.errors import DefinitionError
from flowjit.ir import scalar
from flowjit.ir.affine import Affine, Index
from flowjit.ir.combiners import Combiner
from flowjit.ir.dtypes import DType
from flowjit.ir.scalar import Expr, Number

# Compile time grows faster than a kernel does.
MAX_TERMS, MAX_LEAVES, MAX_AXES = 4000, 256, 32


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.number).strip()
        return f'\n  File "{self.file}", line {self.number}' + (source and f"\n    {source}")


def first_user_line(frames: Iterable[tuple[FrameType, int]]) -> Line:
    for frame, number in frames:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("flowjit", "numpy"):
            return Line(frame.f_code.co_filename, number)
    return Line("<unknown>", 0)


def user_line() -> Line:
    return first_user_line(walk_stack(sys._getframe()))


@dataclass(frozen=True, eq=False)
class Term:
    expr: Expr
    axes: frozenset[int]  # The subscripts that it depends on.

    @property
    def dtype(self) -> DType:
        return self.expr.dtype


@dataclass(frozen=True, eq=False)
class Constant(Term):
    value: Number


@dataclass(frozen=True, eq=False)
class Applied(Term):
    """`function` does the same to whole tensors."""

    function: Callable[..., Any]
    operands: tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class Read(Term):
    """An element of an argument. The subscripts are for its last dimensions."""

    position: int
    subscripts: Index
    line: Line


@dataclass(frozen=True, eq=False)
class Subscript(Term):
    function: Affine


@dataclass(frozen=True, eq=False)
class Length(Term):
    """That of an argument's dimension, counted among those that it has subscripts for."""

    position: int
    dim: int
    line: Line


@dataclass(frozen=True, eq=False)
class Count(Term):
    """How many values some subscripts take together."""

    counted: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class State(Term):
    """A part of one of the two states that a merge is given."""


class Merge(NamedTuple):
    """A user's combiner. `states` has the parts of the left one, and then those of the right."""

    states: tuple[Term, ...]
    merged: tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class Reduction:
    kind: Literal["sum", "min", "max", "reduce"]
    axes: tuple[int, ...]
    terms: tuple[Term, ...]
    combiner: Combiner
    needs_elements: bool
    line: Line
    merge: Merge | None = None

    @property
    def outer_axes(self) -> frozenset[int]:
        return axes_of(self.terms).difference(self.axes)


@dataclass(frozen=True, eq=False)
class Reduced(Term):
    reduction: Reduction
    part: int


class Axis(NamedTuple):
    name: str
    line: Line
    given: range | None


class Parameter(NamedTuple):
    name: str
    dtype: DType  # As it is stored.
    is_tensor: bool


class Output(NamedTuple):
    term: Term
    axes: tuple[int, ...]


def counts_from_end(subscript: Affine) -> bool:
    """Whether it is never positive, as -1 and `-1 - i` are not, and so is read as Python would."""
    weights = [weight for _, weight in subscript.terms]
    return all(x < 0 for x in weights) and subscript.offset < (1 if weights else 0)


def axes_of(terms: Iterable[Term]) -> frozenset[int]:
    return frozenset().union(*(term.axes for term in terms))


def over_leaves(terms: Iterable[Term], leaves: Iterable[Term]) -> tuple[Expr, ...]:
    """The expressions of `terms`, with args that are numbered by their place among `leaves`."""
    args = {leaf.expr: scalar.arg(k, leaf.dtype) for k, leaf in enumerate(leaves)}
    return scalar.rewrite([term.expr for term in terms], lambda expr: args.get(expr, expr))


@dataclass(eq=False)
class Trace:
    """One run of a definition."""

    name: str
    parameters: list[Parameter]
    float_dtype: DType  # What floats are computed in.
    axes: list[Axis] = field(default_factory=list)
    leaves: list[Term] = field(default_factory=list)
    # For each argument that is read, the number of its subscripts.
    subscript_counts: dict[int, int] = field(default_factory=dict)
    outputs: list[Output] = field(default_factory=list)
    # Integers that do not widen a result, as a number does not that is added to a tensor.
    weak: set[Term] = field(default_factory=set)
    # The inlined ops that came with gradients of their own.
    inlined_with_rules: dict[str, Line] = field(default_factory=dict)
    _known: dict[object, Term] = field(default_factory=dict)

    def error(self, text: str, line: Line | None = None) -> DefinitionError:
        return DefinitionError(f"{self.name}: {text}{line or user_line()}")

    def intern(self, key: object, make: Callable[[], Term]) -> Term:
        if key not in self._known:
            if len(self._known) >= MAX_TERMS:
                raise self.error(f"the definition has more than {MAX_TERMS} operations")
            self._known[key] = make()
        return self._known[key]

    def leaf(self, key: object, dtype: DType, make: Callable[[Expr], Term]) -> Term:
        def add() -> Term:
            if len(self.leaves) >= MAX_LEAVES:
                raise self.error(
                    f"the definition reads more than {MAX_LEAVES} different values; "
                    "a reduction such as sum(lambda k: ...) counts as a few"
                )
            self.leaves.append(make(scalar.arg(len(self.leaves), dtype)))
            return self.leaves[-1]

        return self.intern(key, add)

    def leaves_of(self, *terms: Term) -> list[Term]:
        nodes = scalar.walk(term.expr for term in terms)
        return [self.leaves[node.attr] for node in nodes if node.op == "arg"]


active_trace: ContextVar[Trace | None] = ContextVar("trace", default=None)


def current_trace() -> Trace:
    trace = active_trace.get()
    if trace is None:
        raise DefinitionError(
            "flowjit.language and its elements work only inside a function under @flowjit.op"
            f"{user_line()}"
        )
    return trace
