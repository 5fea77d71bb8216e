"""Emits the statements of a kernel's body at one point of a schedule's loop nest."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from flowjit.ir import kernel, loops, scalar
from flowjit.ir.combiners import Combiner, State
from flowjit.ir.dtypes import I64
from flowjit.ir.kernel import Body, Reduction
from flowjit.ir.loop_builder import LoopBuilder, Size
from flowjit.ir.scalar import Expr, index, splat
from flowjit.lowering import vector_math
from flowjit.lowering.axes import StaticStrides
from flowjit.lowering.target import Target

Offsets = tuple[Expr, ...]  # One for each operand.
# Values that a schedule has already computed, keyed by the body's expression for them.
Known = Mapping[Expr, Expr]


class Point(NamedTuple):
    """Where each operand is. Lane k is `k * strides[operand]` further on, for k below `count`."""

    offsets: Offsets
    strides: Offsets = ()
    lanes: int = 1
    count: Expr | None = None  # type: ignore[assignment]
    prefetch: Expr | None = None  # The distance in bytes.
    nontemporal: Expr | None = None  # Whether stores bypass the cache.

    def moved(self, strides: Offsets, steps: Size) -> "Point":
        return self._replace(offsets=advance(self.offsets, strides, steps))


def advance(offsets: Offsets, strides: Offsets, steps: Size) -> Offsets:
    return tuple(offset + steps * stride for offset, stride in zip(offsets, strides, strict=True))


def with_static(strides: Offsets, static: StaticStrides) -> Offsets:
    pairs = zip(strides, static, strict=True)
    return tuple(stride if known is None else index(known) for stride, known in pairs)


def reduction_results(number: int, values: State) -> dict[Expr, Expr]:
    return {kernel.state(number, k, value.dtype): value for k, value in enumerate(values)}


def needs_wrapping(body: Body) -> bool:
    """Whether the body has int64 arithmetic that depends on no memory and no scalar argument.

    The emitter would take that for an address, and let LLVM assume that it cannot overflow.
    """
    roots = body.final_expressions()
    for x in body.reductions:
        so_far = tuple(scalar.arg(k, part.dtype) for k, part in enumerate(x.combiner.identity))
        roots += x.accumulate(so_far, x.inputs)
    data: set[Expr] = set()
    for expr in scalar.walk(roots):
        is_load = expr.op == "read" and body.operands[expr.attr] is not None
        if is_load or expr.op == "scalar" or not data.isdisjoint(expr.args):
            data.add(expr)
        elif expr.dtype is I64 and expr.op in ("add", "sub", "mul"):
            return True
    return False


class BodyBuilder(LoopBuilder):
    """Emits a body's reads, reductions and stores. Each kind of target has a subclass."""

    def __init__(self, body: Body, target: Target) -> None:
        super().__init__()
        self.body = body
        self.target = target
        self.buffers = {
            k: self.buffer(f"x{k}", dtype) for k, dtype in enumerate(body.operands) if dtype
        }
        self.scalars = tuple(self.declare(f"scalar{k}", x) for k, x in enumerate(body.scalars))
        # The stride of the computed index, for each operand that is gathered or scattered.
        self.index_strides: dict[int, Expr] = {}

    def per_operand(self, name: str) -> Offsets:
        return tuple(self.size(f"{name}{k}") for k in range(len(self.body.operands)))

    def function(self) -> loops.Function:
        buffers = tuple(self.buffers.values())
        return loops.Function(buffers, self.scalars, self.finish(), wraps=needs_wrapping(self.body))

    def move(self, offsets: Offsets, strides: Offsets, steps: Size) -> Offsets:
        """Like `advance`, but keeps the offsets in variables, so that they are computed once."""
        moved = advance(offsets, strides, steps)
        return tuple(self.let(offset, f"at{k}") for k, offset in enumerate(moved))

    def compute(self, roots: Iterable[Expr]) -> State:
        """Emits expressions over variables, one statement for each operation."""
        return scalar.rewrite(vector_math.expand(roots, self.target, self._rare_branch), self.let)

    def _rare_branch(self, condition: Expr, rare: State, usual: State) -> State:
        """Computes `rare` only if some lane needs it."""
        condition, *values = scalar.rewrite((condition, *usual), self.let)
        results = tuple(map(self.variable, values))
        with self.when(scalar.count_true(condition) > 0):
            for result, value in zip(results, scalar.rewrite(rare, self.let), strict=True):
                self.assign(result, scalar.select(condition, value, result))
        return results

    def evaluate(self, roots: Iterable[Expr], point: Point, known: Known) -> State:
        """Emits expressions of the body. A result that is the same in all lanes stays a scalar."""
        roots = tuple(roots)
        values = dict(known)
        for expr in scalar.postorder(roots, lambda x: () if x in known else x.args):
            if expr in values:
                continue
            args = tuple(values[operand] for operand in expr.args)
            if expr.op == "read":
                values[expr] = self._read(expr.attr, point, *args)
            elif expr.op == "scalar":
                values[expr] = self.scalars[expr.attr]
            else:
                (values[expr],) = self.compute([scalar.rebuild(expr, args)])
        return tuple(values[root] for root in roots)

    def _read(self, operand: int, point: Point, indirect: Expr | None = None) -> Expr:
        at = point.offsets[operand]
        stride = point.strides[operand] if point.lanes > 1 else index(0)
        lanes = 1 if scalar.is_const(stride, 0) else point.lanes
        if indirect is not None:
            at = at + indirect * self.index_strides[operand]
        if operand not in self.buffers:
            return self.let(at + scalar.ramp(lanes) * stride)
        if at.lanes > 1:
            at = self.let(at + scalar.ramp(lanes) * stride)
            return self.load(self.buffers[operand], at, at.lanes, count=point.count)
        source, ahead = self.buffers[operand], point.prefetch if indirect is None else None
        return self.load(source, at, lanes, stride=stride, count=point.count, prefetch=ahead)

    def start(self, combiner: Combiner, lanes: int) -> State:
        return tuple(self.variable(splat(part, lanes), "so_far") for part in combiner.identity)

    def accumulate(
        self, reduction: Reduction, so_far: State, point: Point, known: Known, masked: bool = False
    ) -> None:
        """Combines the reduction's inputs at `point` into the variables `so_far`.

        Lanes that will be combined with each other must be `masked` past the point's count.
        """
        inputs, count = self.evaluate(reduction.inputs, point, known), point.count
        merged = self.compute(reduction.accumulate(so_far, inputs))
        if masked and count is not None and so_far[0].lanes > 1:
            active = scalar.first_lanes(count, so_far[0].lanes)
            pairs = zip(merged, so_far, strict=True)
            merged = tuple(scalar.select(active, new, old) for new, old in pairs)
        self.assign_all(so_far, merged)

    def combine(self, combiner: Combiner, left: State, right: State) -> State:
        return self.compute(combiner.combine(left, right))

    def reduce_lanes(self, combiner: Combiner, state: State, lanes: int) -> State:
        """Combines the lanes of `state` with each other, until `lanes` are left."""
        while state[0].lanes > lanes:
            lower, upper = (tuple(scalar.half(part, k) for part in state) for k in (0, 1))
            state = self.combine(combiner, lower, upper)
        return state

    def epilogue(self, point: Point, known: Known) -> None:
        """Emits the body's check and stores."""
        self.commit(point, self.final_values(point, known))

    def row_epilogue(self, point: Point, known: Known) -> None:
        self.run_stores([store for store in self.body.stores if store.per_row], point, known)

    def run_stores(self, stores: Sequence[kernel.Store], point: Point, known: Known) -> None:
        roots = [store.value for store in stores]
        values = dict(zip(roots, self.evaluate(roots, point, known), strict=True))
        for store in stores:
            self._store(store, point, values)

    def final_values(self, point: Point, known: Known) -> Known:
        roots = self.body.final_expressions(per_row=False)
        return dict(zip(roots, self.evaluate(roots, point, known), strict=True))

    def commit(self, point: Point, values: Known) -> None:
        """Emits the check and the stores from their `final_values`."""
        if self.body.check is not None:
            broken = self.active(~values[self.body.check], point)
            with self.when(scalar.count_true(broken) > 0):
                self.fail()
        for store in self.body.stores:
            if not store.per_row:
                self._store(store, point, values)

    def fail(self) -> None:
        self.emit(loops.Fail())

    def merge_into(
        self, buffer: loops.Buffer, at: Expr, value: Expr, op: str, stride: Expr, count: Expr | None
    ) -> None:
        old = self.load(buffer, at, value.lanes, stride=stride, count=count)
        (value,) = self.compute([scalar.accumulate(old, value, op)])
        self.store(buffer, at, value, stride=stride, count=count)

    def active(self, mask: Expr, point: Point) -> Expr:
        mask = splat(mask, point.lanes)
        return mask if point.count is None else mask & scalar.first_lanes(point.count, point.lanes)

    def _store(self, store: kernel.Store, point: Point, values: Known) -> None:
        buffer, at = self.buffers[store.operand], point.offsets[store.operand]
        stride = point.strides[store.operand] if point.lanes > 1 else index(1)
        value, count = splat(values[store.value], point.lanes), point.count
        if store.index is not None:
            at = self.let(at + values[store.index] * self.index_strides[store.operand])
        if store.accumulates:
            self.merge_into(buffer, at, value, store.mode, stride, count)
        elif store.mask is None:
            hints = {"prefetch": point.prefetch, "nontemporal": point.nontemporal}
            self.store(buffer, at, value, stride=stride, count=count, **hints)
        else:
            mask = self.let(self.active(values[store.mask], point), "mask")
            # Cache lines with nothing to write are then neither fetched nor written back.
            with self.when(scalar.count_true(mask) > 0):
                self.store(buffer, at, value, stride=stride, count=count, mask=mask)
