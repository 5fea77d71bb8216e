"""The module: a whole program, as calls of the ops' graphs on views of blocks of memory.

It is the graph level with names, calls, writes and checks. A trace of `flow.compile`, a step of an
optimiser, a dump and an exported program have this form. `docs/reference/ir.md` has the grammar.

Any size in a module, and in its graphs, may be a `SizeExpr` of the module's symbols. Passes that
compare sizes need the module `at` a value for each symbol.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cache
from operator import attrgetter, is_
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from flowjit.ir import graph as g
from flowjit.ir.cached_property import cached_property
from flowjit.ir.dtypes import DType
from flowjit.ir.graph import Graph, Shape
from flowjit.ir.kernel import Program, Strides
from flowjit.ir.scalar import Expr, Number
from flowjit.ir.size_expr import Evaluator, Requirement, SizeExpr
from flowjit.ir.sizes import Symbolic

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Variable:
    """A block of memory, which holds one tensor without gaps. A call may write to it in place.

    The exception is an input of a trace, which stands for the whole storage that the tensor is in.
    """

    dtype: DType
    shape: Shape
    strides: Strides
    name: str = ""  # Inputs and parameters have one. It is any text, and is unique in the module.

    @property
    def whole(self) -> View:
        return View(self, self.dtype, self.shape, self.strides, 0)


class View(NamedTuple):
    """Strides and offset count elements of `dtype`, from the start of the variable."""

    base: Variable
    dtype: DType
    shape: Shape
    strides: Strides
    offset: int


@dataclass(frozen=True, eq=False)
class NumberInput:
    """A Python number that is given at each run."""

    name: str = ""


Operand: TypeAlias = "View | NumberInput | Number"


class Source(NamedTuple):
    """Where a statement comes from. A part that is not known is empty."""

    op: str  # The public op that was called, of which the statement may be only a part.
    layer: str = ""  # The innermost module, as `named_modules` calls it.
    file: str = ""  # The innermost frame outside flowjit. The file has no folder.
    line: int = 0


@dataclass(frozen=True, eq=False)
class Callee:
    """An op's graph, without its checks. Its positions are those of a call's operands."""

    name: str
    graph: Graph
    # Whether each of its kernels may get code for its exact strides even if nothing is fused.
    is_users: bool = False

    @cached_property
    def programs(self) -> dict[object, Program]:
        """Its kernels, by the strides of the operands and the results. The linker fills it."""
        return {}


@dataclass(frozen=True, eq=False)
class Call:
    """Defines a variable for each output of the graph, and writes to the operands that it writes.

    A written operand overlaps no other, unless that is read only at the element that is written.
    The variable of a `Compact` has the length of its capacity.
    """

    callee: Callee
    operands: tuple[Operand, ...]
    results: tuple[Variable, ...]
    source: Source

    @property
    def written(self) -> list[View]:
        targets = (self.operands[x.position] for x, _ in self.callee.graph.writes)
        return [x for x in targets if isinstance(x, View)]


@dataclass(frozen=True, eq=False)
class Empty:
    """Defines a variable whose elements are undefined."""

    result: Variable
    source: Source


@dataclass(frozen=True, eq=False)
class Check:
    """Ends the run, before any later write, unless the first operand is true everywhere.

    The other operands are ints, or int64 views of the same shape. Their values at the first false
    element replace "{0}", "{1}" and so on in the message. `error` names the exception's type.
    """

    operands: tuple[Operand, ...]
    error: str
    message: str
    source: Source


@dataclass(frozen=True, eq=False)
class Draw:
    """Reserves `count` random numbers, and defines the generator's seed and their position."""

    count: int
    seed: NumberInput
    first: NumberInput
    source: Source


@dataclass(frozen=True, eq=False)
class LibraryCall:
    """An op that has no graph, such as `linalg.svd`. It can be shown, but not linked."""

    name: str
    operands: tuple[Operand, ...]
    results: tuple[Variable, ...]
    source: Source


Statement: TypeAlias = Call | Empty | Check | Draw | LibraryCall


@dataclass(frozen=True, eq=False)
class Module:
    """A whole program, whose statements run in order."""

    name: str
    inputs: tuple[Variable | NumberInput, ...]
    parameters: tuple[Variable, ...]  # The tensors that come with the program.
    statements: tuple[Statement, ...]
    outputs: tuple[View, ...]
    symbols: tuple[str, ...] = ()
    requires: tuple[Requirement, ...] = ()  # The module is right only where they all hold.

    @cached_property
    def written(self) -> set[Variable]:
        """The variables that some call writes to in place."""
        return {x.base for s in self.statements if isinstance(s, Call) for x in s.written}

    @cached_property
    def checks(self) -> list[Check]:
        return [s for s in self.statements if isinstance(s, Check)]

    @cached_property
    def draws(self) -> list[Draw]:
        return [s for s in self.statements if isinstance(s, Draw)]

    def at(self, values: Mapping[str, int]) -> Module:
        """The module with these values, which may be `Symbolic`, in place of its symbols."""
        if not self.symbols:
            return self
        return map_sizes(replace(self, symbols=(), requires=()), Evaluator(values))


def views_of(statement: Statement) -> Iterator[View]:
    """The views that a statement reads or writes."""
    operands = () if isinstance(statement, Empty | Draw) else statement.operands
    return (x for x in operands if isinstance(x, View))


def results_of(statement: Statement) -> tuple[Variable, ...]:
    if isinstance(statement, Empty):
        return (statement.result,)
    return statement.results if isinstance(statement, Call | LibraryCall) else ()


def renamed(module: Module, new: Mapping[Variable, Variable]) -> Module:
    """The module with other parameters in place of these."""

    def moved(x: Any) -> Any:
        return x._replace(base=new[x.base]) if isinstance(x, View) and x.base in new else x

    statements = [
        replace(s, operands=tuple(map(moved, s.operands)))  # type: ignore[arg-type,union-attr]
        if any(x.base in new for x in views_of(s))
        else s
        for s in module.statements
    ]
    parameters = tuple(dict.fromkeys(new.get(x, x) for x in module.parameters))
    outputs = tuple(map(moved, module.outputs))
    return replace(module, parameters=parameters, statements=tuple(statements), outputs=outputs)


def without_dead_code(module: Module) -> Module:
    """Drops the calls whose results are never used, and then the parameters that nothing uses."""
    used, kept = {x.base for x in module.outputs}, []
    given = {*module.inputs, *module.parameters}
    for s in reversed(module.statements):
        written = {x.base for x in s.written} if isinstance(s, Call) else set()
        is_used = not (used.isdisjoint([*results_of(s), *written]) and given.isdisjoint(written))
        if is_used or isinstance(s, Check | Draw):
            kept.append(s)
            used.update(x.base for x in views_of(s))
    parameters = tuple(x for x in module.parameters if x in used)
    return replace(module, parameters=parameters, statements=tuple(kept[::-1]))


def has_symbols(part: object) -> bool:
    return map_sizes(part, lambda size: None) is not part


def has_own_symbols(value: g.Value) -> bool:
    """Whether the value itself has symbols, whatever its sources have."""
    return has_symbols(tuple(x for name, x in vars(value).items() if name != "sources"))


_NODES = (g.Value, g.Call, Graph, Variable, Callee, Call, Empty, Check, Draw, LibraryCall, Module)
_LEAVES = frozenset([int, bool, float, str, DType, Expr, Source])


@cache
def _field_getter(kind: type) -> Callable[[Any], tuple[Any, ...]]:
    return attrgetter(*(field.name for field in fields(kind)))


def map_sizes(root: T, change: Callable[[Any], Any]) -> T:
    """Replaces each `SizeExpr` and `Symbolic`. A part that has none stays the same object."""
    done: dict[int, Any] = {}

    def changed(old: tuple[Any, ...]) -> list[Any] | None:
        if _LEAVES.issuperset(map(type, old)):
            return None
        new = [x if type(x) in _LEAVES else mapped(x) for x in old]
        return None if all(map(is_, new, old)) else new

    def mapped(x: Any) -> Any:
        if isinstance(x, tuple):
            return tuple.__new__(type(x), parts) if (parts := changed(x)) else x
        if id(x) in done:
            return done[id(x)]
        if isinstance(x, SizeExpr | Symbolic):
            return change(x)
        if not isinstance(x, _NODES):
            return x
        for value in x.values if isinstance(x, Graph) else ():  # A graph may be deep.
            mapped(value)
        parts = changed(_field_getter(cast(type, type(x)))(x))
        done[id(x)] = made = type(x)(*parts) if parts else x
        return made

    result: T = mapped(root)
    return result
