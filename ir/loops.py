"""Level 3: explicit loops, vectors and memory.

Expressions are pure, and only statements touch memory. A variable keeps one type, and is visible
from its first assignment to the end of that block. `flowjit.ir.loop_builder` makes these nodes,
and `docs/reference/ir.md` has the grammar.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

from flowjit.ir.cached_property import cached_property
from flowjit.ir.combiners import Combiner, State
from flowjit.ir.dtypes import DType
from flowjit.ir.scalar import Expr, walk

# "parallel" is a function's loop over tasks. "vector" says that the iterations are independent:
# a target turns them into lanes or threads. Such a loop's stop may not be below its start. On a
# GPU, a "block" loop is divided among the blocks, and a "thread" loop among one block's threads.
LoopKind: TypeAlias = Literal["serial", "parallel", "vector", "block", "thread"]
# "scratch" and "stack" are private to a task; only "scratch" may have a run-time size. On a GPU,
# "scratch" and "shared" belong to a block.
Space: TypeAlias = Literal["global", "scratch", "stack", "shared"]


class Buffer(NamedTuple):
    name: str
    dtype: DType
    space: Space = "global"


@dataclass(frozen=True)
class Assign:
    """Defines `variable`, or gives it a new value."""

    variable: Expr
    value: Expr


@dataclass(frozen=True)
class Load:
    """Lane k is `buffer[index + k * stride]`, or `buffer[index[k]]` if `index` is a vector.

    Lanes from `count` on touch no memory and hold zero.
    """

    variable: Expr
    buffer: Buffer
    index: Expr
    stride: Expr
    count: Expr | None = None


@dataclass(frozen=True)
class Store:
    """Addresses lanes as `Load` does. Lanes outside `mask` are left as they are.

    Where `nontemporal` holds, it is a hint to write to memory without caching the line.
    """

    buffer: Buffer
    index: Expr
    value: Expr
    stride: Expr
    count: Expr | None = None
    mask: Expr | None = None
    nontemporal: Expr | None = None


@dataclass(frozen=True)
class Prefetch:
    """A hint to bring `count` elements into this `level` of the cache. They need not exist."""

    buffer: Buffer
    index: Expr
    count: int
    level: int


@dataclass(frozen=True)
class Transpose:
    """Transposes a square tile of side `size`. A partial one goes to or from private memory.

    The pitches are the distances between rows. In global memory only the first `rows` and
    `columns` (at least one of each) are touched; what lies past them is read as zero.
    """

    target: Buffer
    target_index: Expr
    target_pitch: Expr
    source: Buffer
    source_index: Expr
    source_pitch: Expr
    size: int
    rows: Expr
    columns: Expr


@dataclass(frozen=True)
class Allocate:
    """Defines `buffer` as `length` elements of uninitialised memory in its space."""

    buffer: Buffer
    length: Expr


@dataclass(frozen=True)
class View:
    """Defines `buffer` as the memory of `source`, with elements of another type."""

    buffer: Buffer
    source: Buffer


@dataclass(frozen=True)
class For:
    """Runs `body` for each `variable` in `range(start, stop, step)`."""

    variable: Expr
    start: Expr
    stop: Expr
    step: Expr
    kind: LoopKind
    body: Block


@dataclass(frozen=True)
class If:
    """Runs `then` where `condition` holds, and `otherwise` elsewhere."""

    condition: Expr
    then: Block
    otherwise: Block = ()


@dataclass(frozen=True)
class Fail:
    """Ends the function, reporting that a check did not hold."""


@dataclass(frozen=True)
class Combine:
    """A reduction in a "vector" loop: merges `values` into `variables`, defined outside it."""

    combiner: Combiner
    variables: State
    values: State


@dataclass(frozen=True)
class Barrier:
    """Waits for all threads of the block, and makes their stores visible to each other."""


@dataclass(frozen=True)
class Shuffle:
    """Reads `value` from thread `thread ^ distance`. Every thread of the warp must run it."""

    variable: Expr
    value: Expr
    distance: Expr


@dataclass(frozen=True)
class LoadMatrices:
    """PTX's `ldmatrix`: a warp loads four 8 × 8 matrices of 16-bit elements from shared memory.

    Thread 8m + r gives the `index` of row r of matrix m. Lane m of thread 4r + c gets a word with
    elements 2c and 2c + 1 of that row, or of that column where `transposed` holds.
    """

    variable: Expr
    buffer: Buffer
    index: Expr
    transposed: Expr


@dataclass(frozen=True)
class Mma:
    """PTX's `mma.sync`: a warp adds a product to a 16 × 8 tile of float32, on tensor cores.

    Each thread has four words of A and two of B. A word holds two elements of a half `dtype`, or
    else one float32 that is exact in TF32.
    """

    variable: Expr
    a: Expr
    b: Expr
    addend: Expr
    dtype: DType


@dataclass(frozen=True)
class Atomic:
    """Merges `value` into an element by `op`: "add", "mul", "min" or "max"."""

    buffer: Buffer
    index: Expr
    value: Expr
    op: str


# The statements that set a `variable`.
Definition: TypeAlias = Assign | Load | Shuffle | LoadMatrices | Mma | For
MemoryStatement: TypeAlias = Store | Prefetch | Transpose | Allocate | View | Atomic
Statement: TypeAlias = Definition | MemoryStatement | If | Fail | Combine | Barrier
Block: TypeAlias = tuple[Statement, ...]


@dataclass(frozen=True)
class Function:
    """The code for one kernel, which a schedule produces.

    On a CPU it runs tasks `begin` to `end`, and finds its sizes and strides in the buffer `SIZES`.
    On a GPU it runs as thread `thread` of block `block`, in a grid of `blocks` blocks of up to
    `threads` threads each, and takes `sizes` by value.
    """

    buffers: tuple[Buffer, ...]
    scalars: tuple[Expr, ...]
    body: Block
    sizes: tuple[Expr, ...] = ()
    threads: int = 0
    min_blocks: int = 0  # As in CUDA's launch bounds: the blocks that must fit on a multiprocessor.
    wraps: bool = False  # Whether index arithmetic may overflow, and must then wrap around.


class Array(NamedTuple):
    """A routine's array parameter. The routine sees one contiguous batch element of it.

    A `shared` array has no batch dimensions: every batch element sees all of it. No batch element
    may touch an element of it that another one writes.
    """

    buffer: Buffer
    read: bool
    written: bool
    shared: bool = False


@dataclass(frozen=True)
class Routine:
    """A sequential algorithm for one batch element, written in scalar code.

    In a `uniform` routine no branch or address depends on the data, so that a target may run
    several batch elements in the lanes of one vector.
    """

    name: str
    arrays: tuple[Array, ...]
    sizes: tuple[Expr, ...]
    body: Block
    uniform: bool

    def __hash__(self) -> int:
        return hash((self.name, self.arrays))

    @cached_property
    def nodes(self) -> list[Expr]:
        """The nodes of all its expressions, operands first."""
        own = list(statements(self.body))
        variables = [s.variable for s in own if isinstance(s, Definition)]
        return walk([*self.sizes, *variables, *(x for s in own for x in expressions(s))])

    @cached_property
    def can_fail(self) -> bool:
        return any(isinstance(s, Fail) for s in statements(self.body))

    @property
    def allocations(self) -> list[Allocate]:
        """They are at the top level of the body, so a schedule can hoist them out of its loops."""
        return [s for s in self.body if isinstance(s, Allocate)]

    @property
    def computation(self) -> Block:
        """The body without its allocations."""
        return tuple(s for s in self.body if not isinstance(s, Allocate))


def statements(block: Block) -> Iterator[Statement]:
    for statement in block:
        yield statement
        if isinstance(statement, For):
            yield from statements(statement.body)
        elif isinstance(statement, If):
            yield from statements(statement.then + statement.otherwise)


def map_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    if isinstance(statement, For):
        return replace(statement, body=change(statement.body))
    if isinstance(statement, If):
        return If(statement.condition, change(statement.then), change(statement.otherwise))
    return statement


def relocated(block: Block, place: Callable[[Buffer, Expr], tuple[Buffer, Expr]]) -> Block:
    def moved(s: Statement) -> Statement:
        if isinstance(s, Load | Store):
            buffer, index = place(s.buffer, s.index)
            return replace(s, buffer=buffer, index=index)
        return map_blocks(s, lambda inner: relocated(inner, place))

    return tuple(map(moved, block))


def shifted(block: Block, starts: dict[Buffer, Expr]) -> Block:
    """`block`, with its accesses to these buffers counted from their `starts`."""
    return relocated(block, lambda buffer, at: (buffer, starts.get(buffer, 0) + at))


def expressions(statement: Statement) -> list[Expr]:
    """The expressions that `statement` itself evaluates."""
    if isinstance(statement, Combine):
        return [*statement.variables, *statement.values]
    fields = vars(statement).items()
    return [value for name, value in fields if isinstance(value, Expr) and name != "variable"]
