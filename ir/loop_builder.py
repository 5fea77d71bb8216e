"""The builder for level 3, which schedules and routines use. Loops are `with` blocks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from inspect import signature
from typing import Any, Literal

from flowjit.ir import loops, scalar
from flowjit.ir.combiners import Combiner, State
from flowjit.ir.dtypes import I64, DType
from flowjit.ir.loops import Block, Buffer, LoopKind, Space, Statement
from flowjit.ir.scalar import Expr, IRError, Operand, index
from flowjit.ir.sizes import pinned

Size = Expr | int
Tile = tuple[Buffer, Size, Size]  # The buffer, the offset of the first element, and the row pitch.
Intent = Literal["in", "out", "inout"]  # Whether a routine reads an array, writes it, or both.

SIZES = Buffer("sizes", I64)
BEGIN = scalar.node("var", I64, attr="begin")
END = scalar.node("var", I64, attr="end")
THREAD, BLOCK, BLOCKS = (scalar.node("var", I64, attr=x) for x in ("thread", "block", "blocks"))


def ceil_div(size: Expr, divisor: Size) -> Expr:
    return scalar.apply("quot", size + (divisor - 1), divisor)


def round_down(size: Expr, power_of_two: int) -> Expr:
    return size & -power_of_two


def _is_full_vector(lanes: int, stride: Size, count: Expr | None) -> bool:
    return lanes > 1 and count is None and scalar.is_const(index(stride), 1)


class LoopBuilder:
    """Collects statements. Names are hints: one that is already taken gets a numeric suffix."""

    def __init__(self) -> None:
        self._blocks: list[list[Statement]] = [[]]
        self._names = {SIZES.name, *(x.attr for x in (BEGIN, END, THREAD, BLOCK, BLOCKS))}
        self._next_number: dict[str, int] = {}
        self._sizes: list[Expr] = []

    def _name(self, hint: str) -> str:
        name = hint
        while name in self._names or not name:
            number = self._next_number.get(hint, 1 if hint else 0)
            self._next_number[hint] = number + 1
            name = f"{hint}_{number}" if hint else f"v{number}"
        self._names.add(name)
        return name

    def reserve_names(self, routine: loops.Routine) -> None:
        """Avoids the names that `routine` uses, so that its body can be inlined."""
        self._names.update(array.buffer.name for array in routine.arrays)
        self._names.update(size.attr for size in routine.sizes)
        for statement in loops.statements(routine.body):
            if isinstance(statement, loops.Definition):
                self._names.add(statement.variable.attr)
            elif isinstance(statement, loops.Allocate):
                self._names.add(statement.buffer.name)

    def emit(self, *statements: Statement) -> None:
        self._blocks[-1].extend(statements)

    def finish(self) -> Block:
        (block,) = self._blocks
        return tuple(block)

    @contextmanager
    def _nested(self) -> Iterator[list[Statement]]:
        block: list[Statement] = []
        self._blocks.append(block)
        yield block
        self._blocks.pop()

    def buffer(self, name: str, dtype: DType) -> Buffer:
        return Buffer(self._name(name), dtype)

    def declare(self, name: str, dtype: DType, lanes: int = 1) -> Expr:
        """A variable that something other than `assign` will set."""
        return scalar.node("var", dtype, attr=self._name(name), lanes=lanes)

    def size(self, name: str) -> Expr:
        """Declares the next run-time size. The launch must pass them in the same order."""
        self._sizes.append(self.declare(name, I64))
        return self._sizes[-1]

    def variable(self, value: Expr, name: str = "") -> Expr:
        """A new variable that starts as `value`, and that `assign` may change."""
        variable = self.declare(name, value.dtype, value.lanes)
        self.emit(loops.Assign(variable, value))
        return variable

    def let(self, value: Expr, name: str = "") -> Expr:
        """Computes `value` once into a variable, unless it is already a constant or a variable."""
        plain = value.args[0] if value.op == "splat" else value
        return value if plain.op in ("const", "var") else self.variable(value, name)

    def assign(self, variable: Expr, value: Operand) -> None:
        value = value if isinstance(value, Expr) else scalar.const(variable.dtype, value)
        self.emit(loops.Assign(variable, scalar.splat(value, variable.lanes)))

    def combine(self, combiner: Combiner, left: State, right: State) -> State:
        return combiner.combine(left, right)

    def assign_all(self, variables: tuple[Expr, ...], values: tuple[Expr, ...]) -> None:
        """A parallel assignment: each value sees the old variables."""
        if len(variables) > 1:
            values = scalar.rewrite(values, self.let)
            values = tuple(
                self.variable(x) if x in variables[:k] else x for k, x in enumerate(values)
            )
        for variable, value in zip(variables, values, strict=True):
            self.assign(variable, value)

    def reduce_into(self, combiner: Combiner, variables: State, *values: Expr) -> None:
        self.emit(loops.Combine(combiner, variables, values))

    def allocate(self, name: str, dtype: DType, length: Size, space: Space = "scratch") -> Buffer:
        if space != "shared" and len(self._blocks) > 1:
            raise IRError(f"{name} must be allocated outside all loops and branches")
        buffer = Buffer(self._name(name), dtype, space)
        self.emit(loops.Allocate(buffer, index(length)))
        return buffer

    def view(self, name: str, source: Buffer, dtype: DType) -> Buffer:
        if dtype is source.dtype:
            return source
        buffer = Buffer(self._name(name), dtype, source.space)
        self.emit(loops.View(buffer, source))
        return buffer

    def load(
        self,
        buffer: Buffer,
        at: Size,
        lanes: int = 1,
        *,
        stride: Size = 1,
        count: Expr | None = None,
        name: str = "",
        prefetch: Expr | None = None,
    ) -> Expr:
        variable = self.declare(name, buffer.dtype, lanes)
        if _is_full_vector(lanes, stride, count):
            self._prefetch_ahead(buffer, at, lanes, prefetch)
        if lanes == 1:
            stride, count = 1, None
        self.emit(loops.Load(variable, buffer, index(at), index(stride), count))
        return variable

    def store(
        self,
        buffer: Buffer,
        at: Size,
        value: Operand,
        *,
        stride: Size = 1,
        count: Expr | None = None,
        mask: Expr | None = None,
        prefetch: Expr | None = None,
        nontemporal: Expr | None = None,
    ) -> None:
        value = value if isinstance(value, Expr) else scalar.const(buffer.dtype, value)
        if _is_full_vector(value.lanes, stride, count) and mask is None:
            self._prefetch_ahead(buffer, at, value.lanes, prefetch)
        else:
            nontemporal = None
        if value.lanes == 1:
            stride, count = 1, None
        self.emit(loops.Store(buffer, index(at), value, index(stride), count, mask, nontemporal))

    def prefetch(self, buffer: Buffer, at: Size, count: int = 1, level: int = 1) -> None:
        self.emit(loops.Prefetch(buffer, index(at), count, level))

    def _prefetch_ahead(self, buffer: Buffer, at: Size, lanes: int, distance: Expr | None) -> None:
        """`distance` is in bytes."""
        if distance is not None:
            shift = buffer.dtype.itemsize.bit_length() - 1
            self.prefetch(buffer, at + (distance >> shift if shift else distance), lanes)

    def transpose(self, target: Tile, source: Tile, size: int, rows: Size, columns: Size) -> None:
        """Transposes a square tile. `rows` and `columns` limit the side in global memory."""
        to, of = ((buffer, index(at), index(pitch)) for buffer, at, pitch in (target, source))
        self.emit(loops.Transpose(*to, *of, size, index(rows), index(columns)))

    @contextmanager
    def loop(
        self, name: str, start: Size, stop: Size, step: Size = 1, kind: LoopKind = "serial"
    ) -> Iterator[Expr]:
        variable = self.declare(name, I64)
        with self._nested() as body:
            yield variable
        self.emit(loops.For(variable, index(start), index(stop), index(step), kind, tuple(body)))

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self._nested() as body:
            yield
        self.emit(loops.If(condition, tuple(body)))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        branch = self._blocks[-1].pop()
        if not isinstance(branch, loops.If) or branch.otherwise:
            raise IRError("otherwise() must directly follow when()")
        with self._nested() as body:
            yield
        self.emit(replace(branch, otherwise=tuple(body)))


class RoutineBuilder(LoopBuilder):
    """Builds a `Routine`. Declare its sizes and arrays in the order in which they are passed."""

    def __init__(self) -> None:
        super().__init__()
        self._arrays: list[loops.Array] = []

    def array(self, name: str, dtype: DType, intent: Intent, shared: bool = False) -> Buffer:
        buffer = self.buffer(name, dtype)
        self._arrays.append(loops.Array(buffer, intent != "out", intent != "in", shared))
        return buffer

    @classmethod
    def define(
        cls, name: str, uniform: bool = False
    ) -> Callable[..., Callable[..., loops.Routine]]:
        """Turns `body(builder, *options)` into a cached function from the options to a `Routine`.

        `name` may refer to an option, as in "invert_{n}x{n}".
        """

        def build(body: Callable[..., None], *options: Any) -> loops.Routine:
            body(b := cls(), *options)
            title = name.format_map(signature(body).bind(b, *options).arguments)
            return loops.Routine(title, tuple(b._arrays), tuple(b._sizes), b.finish(), uniform)

        def decorate(body: Callable[..., None]) -> Callable[..., loops.Routine]:
            cached = cache(partial(build, body))
            return lambda *options: cached(*map(pinned, options))

        return decorate
