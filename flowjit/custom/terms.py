"""The trace of a user's definition: a tree of scalar terms over the elements of its arguments.

Each term holds its expression in the IR's scalar language, in which every leaf is an `arg`.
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

# Compile time grows faster than a kernel's size, so these limit the size.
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


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    expr: Expr
    axes: frozenset[int]  # The subscripts that it depends on.

    @property
    def dtype(self) -> DType:
        return self.expr.dtype


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Term):
    value: Number


@dataclass(frozen=True, eq=False, repr=False)
class Applied(Term):
    """A pointwise op on terms. `function` is the same op on whole tensors."""

    function: Callable[..., Any]
    operands: tuple[Term, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Read(Term):
    """An element of an argument. The subscripts are for its last dimensions."""

    position: int
    subscripts: Index
    line: Line


@dataclass(frozen=True, eq=False, repr=False)
class Subscript(Term):
    function: Affine


@dataclass(frozen=True, eq=False, repr=False)
class Length(Term):
    """The size of an argument's dimension. `dim` counts among those that have subscripts."""

    position: int
    dim: int
    line: Line


@dataclass(frozen=True, eq=False, repr=False)
class Count(Term):
    """The number of combinations of values that some subscripts take."""

    counted: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class State(Term):
    """One component of one of the two states that a merge is given."""


class Merge(NamedTuple):
    """A user's combiner. `states` lists the left state's components, then the right's."""

    states: tuple[Term, ...]
    merged: tuple[Term, ...]


@dataclass(frozen=True, eq=False, repr=False)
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


@dataclass(frozen=True, eq=False, repr=False)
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
    """Whether it is never positive, like -1 or `-1 - i`. It then indexes as in Python."""
    weights = [weight for _, weight in subscript.terms]
    return all(x < 0 for x in weights) and subscript.offset < (1 if weights else 0)


def axes_of(terms: Iterable[Term]) -> frozenset[int]:
    return frozenset().union(*(term.axes for term in terms))


def over_leaves(terms: Iterable[Term], leaves: Iterable[Term]) -> tuple[Expr, ...]:
    """The expressions of `terms`, with each arg renumbered by its index in `leaves`."""
    args = {leaf.expr: scalar.arg(k, leaf.dtype) for k, leaf in enumerate(leaves)}
    return scalar.rewrite([term.expr for term in terms], lambda expr: args.get(expr, expr))


@dataclass(eq=False)
class Trace:
    name: str
    parameters: list[Parameter]
    float_dtype: DType  # What floats are computed in.
    axes: list[Axis] = field(default_factory=list)
    leaves: list[Term] = field(default_factory=list)
    # For each argument that is read, the number of its subscripts.
    subscript_counts: dict[int, int] = field(default_factory=dict)
    outputs: list[Output] = field(default_factory=list)
    # Weakly typed integers. Like Python numbers in type promotion, they do not widen a result.
    weak: set[Term] = field(default_factory=set)
    # The inlined ops that have user-supplied gradients, which a derived one would ignore.
    inlined_with_rules: dict[str, Line] = field(default_factory=dict)
    _known: dict[object, Term] = field(default_factory=dict)

    def error(self, text: str, line: Line | None = None) -> DefinitionError:
        return DefinitionError(f"{self.name}: {text}{line or user_line()}")

    def intern(self, key: object, term: Term) -> Term:
        """The first term that was given with this key."""
        if key not in self._known and len(self._known) >= MAX_TERMS:
            raise self.error(f"the definition has more than {MAX_TERMS} operations")
        return self._known.setdefault(key, term)

    def next_arg(self, dtype: DType) -> Expr:
        """The expression for a new leaf."""
        return scalar.arg(len(self.leaves), dtype)

    def leaf(self, key: object, term: Term) -> Term:
        """Like `intern`, for a term whose expression is `next_arg`."""
        if (found := self.intern(key, term)) is term:
            if len(self.leaves) >= MAX_LEAVES:
                raise self.error(
                    f"the definition reads more than {MAX_LEAVES} different values; "
                    "a reduction such as sum(lambda k: ...) counts as a few"
                )
            self.leaves.append(term)
        return found

    def leaves_of(self, *terms: Term) -> list[Term]:
        nodes = scalar.walk(term.expr for term in terms)
        return [self.leaves[node.attr] for node in nodes if node.op == "arg"]


active_trace: ContextVar[Trace | None] = ContextVar("trace", default=None)


def current() -> Trace:
    trace = active_trace.get()
    if trace is None:
        raise DefinitionError(
            "flowjit.language and its elements work only inside a function under @flowjit.op"
            f"{user_line()}"
        )
    return trace


def user_error(text: str) -> DefinitionError:
    return current().error(text)
