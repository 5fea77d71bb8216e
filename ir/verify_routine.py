"""Verifies a routine that `RoutineBuilder` did not make. Its bounds checks rely on this."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from flowjit.ir import loops, scalar
from flowjit.ir.dtypes import BOOL, I64
from flowjit.ir.lanes import variables_in
from flowjit.ir.loops import Block, Buffer, Routine
from flowjit.ir.scalar import Expr, IRError
from flowjit.ir.verify_scalar import verify_combiner, verify_name, verify_nodes

MAX_NESTING = 16
MAX_ARRAYS, MAX_SIZES = 64, 256
# Printing and emitting write a shared node out at each use, and they recurse.
MAX_EXPANDED_NODES, MAX_EXPRESSION_DEPTH = 4096, 64
# Of a routine's allocations on the stack, and of the arrays of a uniform one, which go there too.
MAX_STACK_ELEMENTS = 512


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise IRError(problem)


def _verify_expressions(routine: Routine) -> None:
    verify_nodes(routine.nodes, "var")
    expanded: dict[Expr, int] = {}
    depths: dict[Expr, int] = {}
    for x in routine.nodes:
        expanded[x] = sum(map(expanded.__getitem__, x.args), 1)
        depths[x] = max(map(depths.__getitem__, x.args), default=0) + 1
        is_small = expanded[x] <= MAX_EXPANDED_NODES and depths[x] <= MAX_EXPRESSION_DEPTH
        _require(is_small, "an expression is too large")


class _Verifier:
    def __init__(self, routine: Routine) -> None:
        self.buffers = {x.buffer: x.written for x in routine.arrays}  # Whether each may be written.
        self.sizes = set(routine.sizes)
        self.visible: dict[Expr, bool] = {}  # Whether each variable may be assigned.
        for x in routine.sizes:
            self.define(x, is_mutable=False)

    def define(self, x: Expr, is_mutable: bool = True) -> None:
        _require(x.op == "var", "what is assigned is not a variable")
        verify_name(x.attr)
        is_free = x not in self.visible or (is_mutable and self.visible[x])
        _require(is_free, f"%{x.attr} is a size or a loop's counter, and is set again")
        _require(is_mutable or x.dtype is I64, f"%{x.attr} is not int64")
        self.visible[x] = is_mutable

    def read(self, exprs: Iterable[Expr]) -> None:
        for x in (x for root in exprs for x in variables_in(root)):
            if x not in self.visible:
                raise IRError(f"{x.attr!r:.60} is not defined here")

    def allocate(self, s: loops.Allocate) -> None:
        verify_name(s.buffer.name)
        self.read([s.length])
        _require(s.buffer not in self.buffers, f"{s.buffer.name} is defined twice")
        nodes = scalar.walk([s.length])
        is_polynomial = all(x.op in ("add", "mul", "const") or x in self.sizes for x in nodes)
        is_allowed = {"scratch": is_polynomial, "stack": s.length.op == "const"}.get(s.buffer.space)
        _require(is_allowed and s.length.dtype is I64, f"{s.buffer.name} cannot have that length")
        self.buffers[s.buffer] = True

    def access(self, buffer: Buffer, at: Expr, value: Expr) -> None:
        _require(buffer in self.buffers, f"{buffer.name!r:.60} is not defined here")
        is_typed = at.dtype is I64 and value.dtype is buffer.dtype
        _require(is_typed, f"an access to {buffer.name} has the wrong types")

    def block(self, block: Block, depth: int, may_combine: bool = False) -> None:
        _require(depth <= MAX_NESTING, f"blocks are nested more than {MAX_NESTING} deep")
        outer = len(self.visible)
        for s in block:
            self.read(loops.expressions(s))
            match s:
                case loops.Allocate() if depth == 0:
                    self.allocate(s)
                case loops.Assign():
                    _require(s.variable.dtype is s.value.dtype, "an assignment changes a type")
                    self.define(s.variable)
                case loops.Load():
                    self.access(s.buffer, s.index, s.variable)
                    self.define(s.variable)
                case loops.Store():
                    self.access(s.buffer, s.index, s.value)
                    _require(self.buffers[s.buffer], f"{s.buffer.name} may only be read")
                case loops.If():
                    _require(s.condition.dtype is BOOL, "a condition is not bool")
                    self.block(s.then, depth + 1)
                    self.block(s.otherwise, depth + 1)
                case loops.For():
                    self.loop(s, depth)
                case loops.Combine() if may_combine:
                    self.combine(s)
                case _:
                    raise IRError(f"{type(s).__name__.lower()} cannot be here")
        while len(self.visible) > outer:
            self.visible.popitem()

    def loop(self, s: loops.For, depth: int) -> None:
        _require(all(x.dtype is I64 for x in loops.expressions(s)), "a loop's bound is not int64")
        _require(s.step.op == "const" and s.step.attr > 0, "a step is not a positive constant")
        is_vector = s.kind == "vector" and scalar.is_const(s.step, 1)
        _require(is_vector or s.kind == "serial", "a loop is neither serial nor dense")
        self.define(s.variable, is_mutable=False)
        self.block(s.body, depth + 1, may_combine=is_vector)
        del self.visible[s.variable]

    def combine(self, s: loops.Combine) -> None:
        verify_combiner(s.combiner)
        own, *given = ([x.dtype for x in xs] for xs in (s.combiner.merge, s.variables, s.values))
        _require(given == [own, own], "what is combined does not have the state's types")
        for x in s.variables:
            self.define(x)


def _verify_stack(lengths: Sequence[int]) -> None:
    fits = all(x >= 0 for x in lengths) and sum(lengths) <= MAX_STACK_ELEMENTS
    _require(fits, f"a routine cannot keep more than {MAX_STACK_ELEMENTS} elements on the stack")


@lru_cache(maxsize=256)
def verify_routine(routine: Routine) -> None:
    verify_name(routine.name)
    buffers = {x.buffer for x in routine.arrays}
    try:
        _require(0 < len(buffers) == len(routine.arrays) <= MAX_ARRAYS, "its arrays are not valid")
        _require(len(routine.sizes) <= MAX_SIZES, f"it has more than {MAX_SIZES} sizes")
        for x in routine.arrays:
            verify_name(x.buffer.name)
            is_allowed = x.buffer.space == "global" and not (x.shared and routine.uniform)
            _require(is_allowed and (x.read or x.written), f"{x.buffer.name} cannot be an array")
        _verify_expressions(routine)
        _Verifier(routine).block(routine.body, 0)
        stack = [s.length.attr for s in routine.allocations if s.buffer.space == "stack"]
        _verify_stack(stack)
        has_scratch = len(stack) < len(routine.allocations)
        _require(not (routine.uniform and has_scratch), "it is uniform, but has scratch memory")
    except IRError as error:
        raise IRError(f"routine {routine.name}: {error}") from None


def verify_lengths(routine: Routine, arrays: Sequence[int], scratch: Sequence[int]) -> None:
    """For one run: the elements of each array in one batch element, and of each allocation."""
    _require(all(x >= 0 for x in scratch), f"routine {routine.name}: a length is negative")
    if routine.uniform:
        _verify_stack(arrays)
