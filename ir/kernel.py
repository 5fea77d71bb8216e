"""Level 2: kernels over an iteration domain, and the program that runs them in order.

A `Body` holds no rank, size or stride. Machine code depends only on the body and a schedule; the
rest of the kernel becomes run-time arguments. A *row* is the points of the reduction axes at one
point of the parallel axes. `docs/reference/ir.md` has the grammar.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal, NamedTuple

from flowjit.ir import scalar
from flowjit.ir.affine import Affine
from flowjit.ir.cached_property import cached_property
from flowjit.ir.combiners import Combiner, State
from flowjit.ir.dtypes import DType
from flowjit.ir.loops import Routine
from flowjit.ir.scalar import Expr, Number, ScatterMode
from flowjit.ir.sizes import Span

Strides = tuple[int, ...]
Role = Literal["input", "output", "temporary"]


def read(operand: int, dtype: DType, index: Expr | None = None) -> Expr:
    """The operand's element at the current point. A gather adds `index` times `index_stride`."""
    return scalar.node("read", dtype, () if index is None else (index,), operand)


def argument(number: int, dtype: DType) -> Expr:
    return scalar.node("scalar", dtype, attr=number)


def state(reduction: int, component: int, dtype: DType) -> Expr:
    """A component of an earlier reduction's result."""
    return scalar.node("state", dtype, attr=(reduction, component))


@dataclass(frozen=True)
class Reduction:
    """One pass over the reduction axes. A contraction sums the product of its two inputs.

    A `scan` is the only reduction of a row-wise body with one reduction axis. The stores see its
    running state at each point. In an attention kernel, each reduction is `over` one axis.
    """

    combiner: Combiner
    inputs: State
    contraction: bool = False
    scan: bool = False
    over: Literal["", "row", "column", "feature"] = ""

    def accumulate(self, so_far: State, inputs: State) -> State:
        if not self.contraction:
            return self.combiner.combine(so_far, inputs)
        (a, b), (total,) = inputs, so_far
        return (scalar.fma(a, b, total) if total.dtype.kind == "float" else a * b + total,)


@dataclass(frozen=True)
class Store:
    """Writes `value` to an operand, where `mask` holds.

    With an `index` it is a scatter. The modes "add", "mul", "min" and "max" apply that op to the
    old value. "append" fills the operand from its start, in the order of the domain, with at most
    `capacity` elements. In a row-wise body, a `per_row` store happens once, after the row's pass.
    """

    operand: int
    value: Expr
    mask: Expr | None = None
    index: Expr | None = None
    mode: ScatterMode | Literal["append"] = "set"
    capacity: Expr | None = None
    per_row: bool = False

    @property
    def accumulates(self) -> bool:
        return self.mode not in ("set", "append")

    def expressions(self) -> list[Expr]:
        return [x for x in (self.value, self.mask, self.index, self.capacity) if x is not None]


@dataclass(frozen=True)
class Body:
    """For each point of the parallel axes: run the reductions in order, then the stores.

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
        """The expressions of the check and the stores, with or without the `per_row` stores."""
        checked = [] if self.check is None else [self.check]
        stores = [store for store in self.stores if per_row or not store.per_row]
        return checked + [expr for store in stores for expr in store.expressions()]

    @cached_property
    def nodes(self) -> list[Expr]:
        inputs = [expr for reduction in self.reductions for expr in reduction.inputs]
        return scalar.walk(inputs + self.final_expressions())

    @cached_property
    def merge_nodes(self) -> list[Expr]:
        return scalar.walk(expr for x in self.reductions for expr in x.combiner.merge)

    @cached_property
    def indirect(self) -> tuple[int, ...]:
        reads = {expr.attr for expr in self.nodes if expr.op == "read" and expr.args}
        return tuple(sorted(reads | {s.operand for s in self.stores if s.index is not None}))

    @property
    def index_operands(self) -> set[int]:
        """The operands from which the indices of gathers and scatters are computed."""
        reads = [expr.args[0] for expr in self.nodes if expr.op == "read" and expr.args]
        return operands_read(*reads, *(s.index for s in self.stores if s.index is not None))

    @property
    def reduction_operands(self) -> list[int]:
        """The operands that the reductions read, apart from iotas."""
        reads = operands_read(*(expr for reduction in self.reductions for expr in reduction.inputs))
        return sorted(k for k in reads if self.operands[k] is not None)

    @property
    def stored_operands(self) -> set[int]:
        return {store.operand for store in self.stores}

    @property
    def sums_products(self) -> bool:
        return any(reduction.contraction for reduction in self.reductions)

    @property
    def is_attention(self) -> bool:
        """`flowjit.ir.attention` says what the axes and the reductions of such a kernel mean."""
        return bool(self.reductions and self.reductions[0].over)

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

    def __eq__(self, other: Any) -> bool:
        """Strides tell axes apart first. Comparing extents would guard on unrelated sizes."""
        return self is other or bool(self[::-1] == other[::-1])

    def __ne__(self, other: Any) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return tuple.__hash__(self)


class Access(NamedTuple):
    """An operand's buffer and first element. Its strides along the axes are in each `Axis`."""

    buffer: int | None  # None for an iota.
    offset: int = 0
    index_stride: int = 0  # For the index of a gather or a scatter.
    tile_stride: int = 0  # For the iteration of a `TileLoop`.


class ScalarInput(NamedTuple):
    """The Python number that the caller passes at `position`."""

    position: int


class OpName(str):
    """An op's name in a kernel. It also knows its statement in the module, which equality ignores.

    So the kernels of equal layers stay equal, and share their schedules.
    """

    statement: int

    def __new__(cls, name: str, statement: int) -> OpName:
        made = super().__new__(cls, name)
        made.statement = statement
        return made


@dataclass(frozen=True)
class Kernel:
    """A `body` that runs at each point of `axes`, and touches memory only through `accesses`."""

    axes: tuple[Axis, ...]
    accesses: tuple[Access, ...]
    scalars: tuple[ScalarInput | Number, ...]
    body: Body
    status: int = 0  # The program's exit status if the body's check fails.
    ops: tuple[str, ...] = ()  # The names of the ops fused into it, or of the user's op it is for.

    @property
    def parallel(self) -> list[Axis]:
        return [axis for axis in self.axes if not axis.reduced]

    @property
    def reduced(self) -> list[Axis]:
        return [axis for axis in self.axes if axis.reduced]

    @property
    def points(self) -> int:
        return prod(axis.extent for axis in self.axes)

    @property
    def unit_axis(self) -> Axis:
        """An axis of extent 1, which stands in for one that the kernel lacks."""
        return Axis(1, False, (0,) * len(self.accesses))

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
    lengths: tuple[int, ...]  # For each buffer, the elements in one array, or 0 if it is shared.
    ops: tuple[str, ...] = ()
    status: int = 0  # The program's exit status if the routine fails.

    @property
    def scratch(self) -> list[tuple[DType, int]]:
        """The type and length of each allocation. A length is a sum of products of sizes."""
        sizes = dict(zip(self.routine.sizes, self.sizes, strict=True))

        def value(expr: Expr) -> int:
            if not expr.args:
                return int(expr.attr) if expr.op == "const" else sizes[expr]
            operands = list(map(value, expr.args))
            return {"add": sum(operands), "mul": prod(operands)}[expr.op]

        return [(s.buffer.dtype, value(s.length)) for s in self.routine.allocations]


@dataclass(frozen=True)
class TileLoop:
    """Runs its kernels `iterations` times, advancing each access by its `tile_stride`."""

    iterations: int
    kernels: tuple[Kernel, ...]

    def at(self, iteration: int) -> list[Kernel]:
        def advanced(x: Access) -> Access:
            return Access(x.buffer, x.offset + iteration * x.tile_stride, x.index_stride)

        return [replace(x, accesses=tuple(map(advanced, x.accesses))) for x in self.kernels]


def buffers_touched(kernel: Kernel | RoutineKernel) -> tuple[set[int], set[int]]:
    if isinstance(kernel, RoutineKernel):
        arrays = list(zip(kernel.routine.arrays, kernel.buffers, strict=True))
        return {k for x, k in arrays if x.read}, {k for x, k in arrays if x.written}
    stored = kernel.body.stored_operands
    used = [(k in stored, x.buffer) for k, x in enumerate(kernel.accesses) if x.buffer is not None]
    return {x for writes, x in used if not writes}, {x for writes, x in used if writes}


def buffers_of(step: Kernel | RoutineKernel | TileLoop) -> list[int]:
    if isinstance(step, TileLoop):
        return [k for kernel in step.kernels for k in buffers_of(kernel)]
    if isinstance(step, RoutineKernel):
        return list(step.buffers)
    return [access.buffer for access in step.accesses if access.buffer is not None]


class Memory(NamedTuple):
    """A buffer of the program. `span` is the range of element offsets that may be touched."""

    role: Role
    number: int  # The input's position, or the count of earlier buffers in this role.
    dtype: DType
    span: Span


@dataclass(frozen=True)
class Program:
    """Kernels in the order in which they run, and the buffers that they use."""

    buffers: tuple[Memory, ...]
    steps: tuple[Kernel | RoutineKernel | TileLoop, ...]

    @property
    def kernels(self) -> list[Kernel | RoutineKernel]:
        """All kernels in order. Those in a tile loop are listed once."""
        return [x for s in self.steps for x in (s.kernels if isinstance(s, TileLoop) else [s])]
