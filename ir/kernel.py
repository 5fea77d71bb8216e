"""Level 2: kernels over an iteration domain, and the program that runs them in order.

    program := buffers, (kernel | routine kernel | sweep)*
    sweep   := turns, kernel*
    kernel  := axes, accesses, scalars, body
    body    := stage*, store*, check?

A `Body` holds no rank, size or stride. With a schedule it is all that machine code depends on;
the rest of the kernel becomes run-time arguments.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from flowjit.ir import scalar
from flowjit.ir.affine import Affine
from flowjit.ir.cached_property import cached_property
from flowjit.ir.combiners import Combiner, State
from flowjit.ir.dtypes import DType
from flowjit.ir.loops import Routine
from flowjit.ir.scalar import Expr, Number

Strides = tuple[int, ...]


def read(operand: int, dtype: DType, index: Expr | None = None) -> Expr:
    """The operand's element at the current index, `position` steps further on if given."""
    return scalar.node("read", dtype, () if index is None else (index,), operand)


def argument(number: int, dtype: DType) -> Expr:
    return scalar.node("scalar", dtype, attr=number)


def state(reduction: int, component: int, dtype: DType) -> Expr:
    """A component of an earlier stage's result."""
    return scalar.node("state", dtype, attr=(reduction, component))


@dataclass(frozen=True)
class Reduction:
    """One pass over the reduction axes. A contraction sums the product of its two inputs.

    A `running` stage is a scan: the only stage of a row-wise body, whose stores see its state so
    far along the only reduction axis.
    """

    combiner: Combiner
    inputs: State
    contraction: bool = False
    scan: bool = False

    def accumulate(self, so_far: State, inputs: State) -> State:
        if self.contraction:
            return (scalar.multiply_add(inputs[0], inputs[1], so_far[0]),)
        return self.combiner.combine(so_far, inputs)


@dataclass(frozen=True)
class Store:
    """Writes `value` to an operand, where `mask` holds.

    `position` is as in `read`. "add" adds to what is there; "append" fills the operand from its
    start, in the order of the domain, with at most `room` elements. In a row-wise body, a store
    that is made `once` comes after the pass over the row.
    """

    operand: int
    value: Expr
    mask: Expr | None = None
    index: Expr | None = None
    mode: Literal["set", "add", "append"] = "set"
    capacity: Expr | None = None
    per_row: bool = False

    def expressions(self) -> list[Expr]:
        return [
            expr for expr in (self.value, self.mask, self.index, self.capacity) if expr is not None
        ]


@dataclass(frozen=True)
class Body:
    """For each point of the parallel axes: run the stages in turn, then the stores.

    With `row_wise`, the stores pass over the reduction axes once more, as in softmax.
    An operand of type None is an iota: reading it gives the offset itself.
    """

    operands: tuple[DType | None, ...]
    scalars: tuple[DType, ...]
    reductions: tuple[Reduction, ...]
    stores: tuple[Store, ...]
    row_wise: bool = False
    check: Expr | None = None

    def final_expressions(self, per_row: bool = True) -> list[Expr]:
        """Those of the check and the stores; without `once`, less the stores that are made once."""
        checked = [] if self.check is None else [self.check]
        stores = [store for store in self.stores if per_row or not store.per_row]
        return checked + [expr for store in stores for expr in store.expressions()]

    @cached_property
    def nodes(self) -> list[Expr]:
        inputs = [expr for reduction in self.reductions for expr in reduction.inputs]
        return scalar.walk(inputs + self.final_expressions())

    @cached_property
    def merge_nodes(self) -> list[Expr]:
        return scalar.walk(
            expr for reduction in self.reductions for expr in reduction.combiner.merge
        )

    @cached_property
    def indirect(self) -> tuple[int, ...]:
        """The operands that are accessed at a computed position."""
        reads = {expr.attr for expr in self.nodes if expr.op == "read" and expr.args}
        return tuple(sorted(reads | {s.operand for s in self.stores if s.index is not None}))

    @property
    def index_operands(self) -> set[int]:
        """The operands from which positions are computed."""
        reads = [expr.args[0] for expr in self.nodes if expr.op == "read" and expr.args]
        return operands_read(*reads, *(s.index for s in self.stores if s.index is not None))

    @property
    def reduction_operands(self) -> list[int]:
        """The operands in memory that stages read."""
        reads = operands_read(*(expr for reduction in self.reductions for expr in reduction.inputs))
        return sorted(k for k in reads if self.operands[k] is not None)

    @property
    def scans(self) -> bool:
        return any(reduction.scan for reduction in self.reductions)

    @property
    def appends(self) -> bool:
        return any(store.mode == "append" for store in self.stores)

    @property
    def ordered(self) -> bool:
        """Whether the result depends on the order in which the domain is visited."""
        return any(s.index is not None or s.mode == "append" for s in self.stores)


def copy_body(dtype: DType) -> Body:
    return Body((dtype, dtype), (), (), (Store(1, read(0, dtype)),))


def operands_read(*roots: Expr) -> set[int]:
    return {expr.attr for expr in scalar.walk(roots) if expr.op == "read"}


class Axis(NamedTuple):
    extent: int
    reduced: bool
    strides: Strides  # One for each operand, in elements.


class Access(NamedTuple):
    """Where an operand starts. `step` is the stride of a computed position, `jump` of a turn."""

    buffer: int | None  # None for an iota.
    offset: int = 0
    index_stride: int = 0
    tile_stride: int = 0


class ScalarInput(NamedTuple):
    """The Python number that the caller passes at `position`."""

    position: int


@dataclass(frozen=True)
class Kernel:
    axes: tuple[Axis, ...]
    accesses: tuple[Access, ...]
    scalars: tuple[ScalarInput | Number, ...]
    body: Body
    status: int = 0  # What the program ends with if the body's check fails.
    ops: tuple[str, ...] = ()  # The names of those fused into it, or of a user's own.

    def address(self, operand: int) -> Affine:
        """The operand's offset in its buffer, as a function of the axes."""
        terms = [(k, x.strides[operand]) for k, x in enumerate(self.axes) if x.strides[operand]]
        return Affine(self.accesses[operand].offset, tuple(terms))


@dataclass(frozen=True)
class RoutineKernel:
    """Runs a routine `batch` times. Each buffer holds that many contiguous arrays."""

    routine: Routine
    batch: int
    sizes: tuple[int, ...]
    buffers: tuple[int, ...]
    lengths: tuple[int, ...]  # Of one array of each buffer, in elements; 0 if it is shared.
    ops: tuple[str, ...] = ()


@dataclass(frozen=True)
class TileLoop:
    """Runs its kernels `turns` times. Each turn, their accesses are a jump further on."""

    iterations: int
    kernels: tuple[Kernel, ...]

    def at(self, iteration: int) -> list[Kernel]:
        return [
            replace(
                x, accesses=tuple(Access(b, at + iteration * j, s) for b, at, s, j in x.accesses)
            )
            for x in self.kernels
        ]


def buffers_touched(kernel: Kernel | RoutineKernel) -> tuple[set[int], set[int]]:
    """The buffers that a kernel reads, and those that it writes."""
    if isinstance(kernel, RoutineKernel):
        arrays = list(zip(kernel.routine.arrays, kernel.buffers, strict=True))
        return {k for x, k in arrays if x.read}, {k for x, k in arrays if x.written}
    stored = {store.operand for store in kernel.body.stores}
    used = [(k in stored, x.buffer) for k, x in enumerate(kernel.accesses) if x.buffer is not None]
    return {x for writes, x in used if not writes}, {x for writes, x in used if writes}


class Memory(NamedTuple):
    """A buffer of the program. `span` is the range of element offsets that may be touched."""

    role: Literal["input", "output", "temporary"]
    number: int  # The input's position, or the count of earlier buffers in this role.
    dtype: DType
    span: range


@dataclass(frozen=True)
class Program:
    buffers: tuple[Memory, ...]
    steps: tuple[Kernel | RoutineKernel | TileLoop, ...]

    @property
    def kernels(self) -> list[Kernel | RoutineKernel]:
        """Those of a sweep are listed once."""
        return [x for s in self.steps for x in (s.kernels if isinstance(s, TileLoop) else [s])]
