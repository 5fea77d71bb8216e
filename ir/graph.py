"""Level 1: the graph, in which an op is pure functions of whole tensors, in SSA form.

Shapes are concrete, but no size reaches a scalar body, so one kernel serves every shape.
`flowjit.ir.build` makes these nodes, and `docs/reference/ir.md` has the grammar.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from math import prod
from operator import attrgetter

from flowjit.ir.affine import Affine, Index
from flowjit.ir.cached_property import cached_property
from flowjit.ir.combiners import Combiner
from flowjit.ir.dtypes import DType
from flowjit.ir.loops import Routine
from flowjit.ir.scalar import Expr, Number, ScatterMode, postorder

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor, computed from `sources`."""

    dtype: DType
    shape: Shape
    sources: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Input(Value):
    """The tensor passed at `position`."""

    position: int


@dataclass(frozen=True, eq=False)
class Scalar(Value):
    """The Python number passed at `position`, converted to `dtype`, at every index."""

    position: int


@dataclass(frozen=True, eq=False)
class Size(Value):
    """A number computed from the shapes, at every index. Kernels take it as an argument."""

    number: Number


@dataclass(frozen=True, eq=False)
class Empty(Value):
    """Undefined elements. Only an `Update` may take it, as the value that it overwrites."""


@dataclass(frozen=True, eq=False)
class Iota(Value):
    """An affine function of the index, as int64."""

    function: Affine


@dataclass(frozen=True, eq=False)
class Map(Value):
    """`body` applied to the elements of sources that all have this shape."""

    body: Expr


@dataclass(frozen=True, eq=False)
class Reindex(Value):
    """The source read at `index`: a broadcast, a slice, a transpose or a window."""

    index: Index


@dataclass(frozen=True, eq=False)
class Reduce(Value):
    """Drops `dims` by combining tuples of source elements; `finish` maps the state to a result."""

    dims: tuple[int, ...]
    combiner: Combiner
    finish: Expr


@dataclass(frozen=True, eq=False)
class Scan(Value):
    """Like `Reduce`, but keeps `dim`: each result combines the elements up to its own index."""

    dim: int
    combiner: Combiner
    finish: Expr


@dataclass(frozen=True, eq=False)
class Contract(Value):
    """The sum over `dims` of the product of two sources of one shape. It may use FMA."""

    dims: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Gather(Value):
    """Sources (table, indices): reads the table with `indices` as its index along `dim`.

    `indices` has the table's shape, with any number of dimensions in place of `dim`.
    """

    dim: int


@dataclass(frozen=True, eq=False)
class Scatter(Value):
    """Sources (old, indices, values): `old` with `values` put at `indices` along `dim`.

    Shapes are as in `Gather`. With the `mode` "set", the last value that lands on an element wins.
    Any other mode is the scalar op that merges them into it, in any order.
    """

    dim: int
    mode: ScatterMode


@dataclass(frozen=True, eq=False)
class Compact(Value):
    """Sources (values, mask, capacity): the values where `mask` holds, packed in order.

    The shape is an upper bound. Only the first `capacity` elements have memory or are written.
    """


@dataclass(frozen=True, eq=False)
class Update(Value):
    """Sources (old, new) or (old, new, mask): `old` with `new` written through the view `index`."""

    index: Index


@dataclass(frozen=True, eq=False)
class Materialize(Value):
    """Its source, kept in memory instead of being fused into its readers."""


@dataclass(frozen=True, eq=False)
class Call:
    """One run of a routine for each element of the leading `batch` dimensions."""

    routine: Routine
    batch: Shape
    sizes: tuple[int, ...]
    shapes: tuple[Shape, ...]

    def whole_shape(self, array: int) -> Shape:
        return (() if self.routine.arrays[array].shared else self.batch) + self.shapes[array]

    @property
    def lengths(self) -> tuple[int, ...]:
        """For each array, the stride from one batch element to the next."""
        pairs = zip(self.routine.arrays, self.shapes, strict=True)
        return tuple(0 if array.shared else prod(shape) for array, shape in pairs)


@dataclass(frozen=True, eq=False)
class Result(Value):
    """The contents of array number `array` after `call`. Sources: the arrays that it reads."""

    call: Call
    array: int


@dataclass(frozen=True, eq=False)
class Check(Value):
    """Its first source, a bool tensor that must be true everywhere, with the error if it is not.

    The other sources are int64. Their values at the first false element replace "{0}", "{1}" and
    so on in the message. `error` names the exception's type.
    """

    error: str
    message: str


@dataclass(frozen=True)
class Graph:
    """`outputs` are new tensors; `writes` gives the final value of each input that changes.

    If check k is false anywhere, the run ends with status k + 1 and has written nothing.
    With `single_kernel`, one kernel stores all the results.
    """

    outputs: tuple[Value, ...] = ()
    writes: tuple[tuple[Input, Value], ...] = ()
    checks: tuple[Check, ...] = ()
    single_kernel: bool = False

    @cached_property
    def values(self) -> list[Value]:
        return topological([*self.checks, *self.outputs, *(new for _, new in self.writes)])


def rewritten(graph: Graph, rule: Callable[[Value, Value], Value]) -> Graph:
    """`rule` takes each value, and that value over its rewritten sources, and gives the new one."""
    done: dict[Value, Value] = {}
    for x in graph.values:
        sources = tuple(done[source] for source in x.sources)
        done[x] = rule(x, x if sources == x.sources else replace(x, sources=sources))
    writes = tuple((target, done[new]) for target, new in graph.writes)
    assert not graph.checks
    return replace(graph, outputs=tuple(done[x] for x in graph.outputs), writes=writes)


def topological(roots: Iterable[Value]) -> list[Value]:
    return postorder(list(roots), attrgetter("sources"))
