"""Bounds checks for a routine: it fails instead of loading or storing outside a buffer.

Needs a routine that `verify_routine` accepts. Guarantees a test before each access, unless constant
bounds prove it. A linear access is tested once for its whole loop, which can then be vectorised.
Every name gets a number, so that none can shadow a name in the generated source.
"""

from collections import Counter
from dataclasses import replace
from functools import reduce
from itertools import count, groupby
from operator import and_, or_
from typing import Any, NamedTuple

from flowjit.ir import lanes, loops, scalar
from flowjit.ir.dtypes import BOOL, F64, I64
from flowjit.ir.loops import Block, Buffer, Routine
from flowjit.ir.scalar import Expr, index

_Interval = tuple[int, int]
_ANY = -(2**63), 2**63 - 1
_MAX_SPLITS = 2  # Each doubles the number of tests.


class _Test(NamedTuple):
    """Where all `conditions` hold, `extent` elements from `first` on must lie within `length`."""

    first: Expr
    extent: Expr  # It is positive.
    length: Expr
    conditions: tuple[Expr, ...] = ()
    splits: int = 0  # How many loops it has left as a test of each of their ends.

    def margin(self) -> Expr:
        """Negative if the test fails. If `first` and `last` are not, nothing overflows."""
        last = self.length - self.extent
        both = self.first | (last - self.first)
        return both if scalar.is_const(self.extent, 1) else both | last


def _emitted(items: list[Any]) -> Block:
    """Neighbouring tests share one branch."""
    result: list[loops.Statement] = []
    for conditions, group in groupby(items, lambda x: getattr(x, "conditions", None)):
        if conditions is None:
            result += group
        else:
            margins = reduce(or_, (x.margin() for x in dict.fromkeys(group)))
            result.append(loops.If(reduce(and_, conditions, margins < 0), (loops.Fail(),)))
    return tuple(result)


def _assigned(block: Block) -> list[Expr]:
    found: list[Expr] = []
    for s in loops.statements(block):
        found += [s.variable] if isinstance(s, loops.Definition) else getattr(s, "variables", ())
    return found


def _at(expr: Expr, counter: Expr, value: Expr) -> Expr:
    if counter not in lanes.variables_in(expr):
        return expr
    operands = tuple(_at(x, counter, value) for x in expr.args)
    return value if expr is counter else scalar.rebuild(expr, operands)


def _tests_ahead(items: list[Any], changing: set[Expr]) -> list[_Test]:
    """Takes out the tests that can run before all of `items`, which assign to `changing`."""
    ahead: list[_Test] = []
    rest: list[Any] = []
    for x in items:
        parts = (*x[:3], *x.conditions) if isinstance(x, _Test) else ()
        is_invariant = parts and not any(lanes.depends_on(part, changing) for part in parts)
        (ahead if is_invariant else rest).append(x)
    items[:] = rest
    return ahead


class _Checker:
    def __init__(self, body: Block, lengths: dict[Buffer, Expr]) -> None:
        self.lengths, self.numbers = lengths, count()
        self.assignments = Counter(_assigned(body))
        self.intervals: dict[Expr, _Interval] = {}  # Of the variables that are assigned once.

    def interval(self, x: Expr) -> _Interval:
        if x.op == "const":
            return x.attr, x.attr
        if x.op == "cast" and x.args[0].dtype is BOOL:
            return 0, 1
        if x.op not in ("add", "sub", "mul", "and"):
            return self.intervals.get(x, _ANY)
        (a, b), (c, d) = map(self.interval, x.args)
        if x.op == "and":
            return (0, d) if c >= 0 else _ANY
        ends = {"add": (a + c, b + d), "sub": (a - d, b - c), "mul": (a * c, a * d, b * c, b * d)}
        low, high = min(ends[x.op]), max(ends[x.op])
        return (low, high) if _ANY[0] <= low and high <= _ANY[1] else _ANY

    def _know(self, variable: Expr, interval: _Interval) -> None:
        if self.assignments[variable] == 1:
            self.intervals[variable] = interval

    def _tests(self, s: loops.Load | loops.Store, vector: Any) -> list[_Test]:
        (low, high), length = self.interval(s.index), self.lengths[s.buffer]
        if low >= 0 and high < self.interval(length)[0]:
            return []
        test = _Test(s.index, index(1), length)
        return [test if vector is None else _for_whole_loop(test, *vector)]

    def block(self, block: Block, vector: tuple[loops.For, set[Expr]] | None) -> list[Any]:
        """Statements and tests. `vector` is the loop whose iterations all run them as lanes."""
        items: list[Any] = []
        for s in block:
            if isinstance(s, loops.For):
                items += self._loop(s, vector)
            elif isinstance(s, loops.If):
                items += self._branch(s, vector)
            else:
                items += self._tests(s, vector) if isinstance(s, loops.Load | loops.Store) else ()
                items.append(s)
            if isinstance(s, loops.Assign) and s.variable.dtype is I64:
                self._know(s.variable, self.interval(s.value))
        return items

    def _branch(self, s: loops.If, vector: Any) -> list[Any]:
        vector = None if vector and lanes.depends_on(s.condition, vector[1]) else vector
        ahead, sides = [], []
        for side, condition in ((s.then, s.condition), (s.otherwise, ~s.condition)):
            items = self.block(side, vector)
            tests = _tests_ahead(items, {*_assigned(side)})
            ahead += [x._replace(conditions=(condition, *x.conditions)) for x in tests]
            sides.append(_emitted(items))
        return [*ahead, loops.If(s.condition, *sides)]

    def _loop(self, s: loops.For, vector: Any) -> list[Any]:
        changing, copies = {s.variable, *_assigned(s.body)}, []
        self._know(s.variable, (self.interval(s.start)[0], self.interval(s.stop)[1] - 1))
        if vector and any(lanes.depends_on(x, vector[1]) for x in loops.expressions(s)):
            vector = None
        # A vectorised loop evaluates its bounds again, so its body must not change them.
        if s.kind == "vector" and any(lanes.depends_on(x, changing) for x in (s.start, s.stop)):
            number = next(self.numbers)
            start, stop = (scalar.node("var", I64, attr=f"{x}{number}") for x in ("start", "stop"))
            copies = [loops.Assign(start, s.start), loops.Assign(stop, s.stop)]
            s = replace(s, start=start, stop=stop)
        if vector is None and s.kind == "vector":
            vector = s, lanes.varying(s.body, {s.variable}, loads_vary=False)
        items = self.block(s.body, vector)
        if scalar.is_const(s.step, 1):
            items = [y for x in items for y in _for_hoisting(x, s, changing)]
        runs = s.start < s.stop
        tests = [
            x._replace(conditions=(runs, *x.conditions)) for x in _tests_ahead(items, changing)
        ]
        loop = replace(s, body=_emitted(items))
        if not scalar.is_const(s.step, 1) or self.interval(s.stop - s.start)[0] >= 0:
            return [*copies, *tests, loop]
        # The tests, like the vectoriser, need a number of iterations that is not negative.
        if not scalar.is_const(s.start, 0) and (tests or s.kind == "vector"):
            tests.insert(0, _Test(s.stop - s.start, index(1), index(_ANY[1]), (runs,)))
        return [*copies, *tests, loops.If(runs, (loop,)) if s.kind == "vector" else loop]


def _for_whole_loop(test: _Test, loop: loops.For, changing: set[Expr]) -> _Test:
    if scalar.is_const(test.extent, 1) and lanes.is_dense(test.first, loop.variable, changing):
        first = _at(test.first, loop.variable, loop.start)
        return test._replace(first=first, extent=loop.stop - loop.start)
    return test


def _is_linear(x: Expr, counter: Expr, changing: set[Expr]) -> bool:
    moving = [operand for operand in x.args if lanes.depends_on(operand, changing)]
    is_linear_op = x.op in ("add", "sub") or (x.op == "mul" and len(moving) == 1)
    return x is counter or (is_linear_op and all(_is_linear(y, counter, changing) for y in moving))


def _for_hoisting(test: Any, loop: loops.For, changing: set[Expr]) -> list[Any]:
    """In place of a test, those for all the loop's iterations, if they can then leave it."""
    if not isinstance(test, _Test) or not lanes.depends_on(test.first, changing):
        return [test]
    counter, fixed = loop.variable, (loop.start, loop.stop, test.extent, *test.conditions)
    if any(lanes.depends_on(x, changing) for x in fixed):
        return [test]
    if (dense := _for_whole_loop(test, loop, changing)) is not test:
        return [dense]
    if test.splits == _MAX_SPLITS or not _is_linear(test.first, counter, changing):
        return [test]
    ends = [_at(test.first, counter, x) for x in (loop.start, loop.stop - 1)]
    stride = _at(test.first, counter, index(1)) - _at(test.first, counter, index(0))
    # The ends bound the rest only if the address does not wrap around between them.
    distance = abs(scalar.cast(stride, F64) * scalar.cast(loop.stop - 1 - loop.start, F64))
    no_wrap = _Test(scalar.cast(distance, I64), index(1), index(2**62), test.conditions)
    return [no_wrap, *(test._replace(first=x, splits=test.splits + 1) for x in ends)]


def _renamed(routine: Routine) -> Routine:
    buffers = [x.buffer for x in routine.arrays] + [s.buffer for s in routine.allocations]
    done: dict[Any, Any] = {x: x._replace(name=f"r{k}_{x.name}") for k, x in enumerate(buffers)}
    numbers = count(len(done))
    for x in routine.nodes:
        attr = f"r{next(numbers)}_{x.attr}" if x.op == "var" else x.attr
        done[x] = scalar.node(x.op, x.dtype, tuple([done[y] for y in x.args]), attr)

    def new(x: Any) -> Any:
        if isinstance(x, Expr | Buffer):
            return done[x]
        if isinstance(x, tuple):
            return tuple(map(new, x))
        return type(x)(*map(new, vars(x).values())) if isinstance(x, loops.Statement) else x

    arrays = tuple(x._replace(buffer=new(x.buffer)) for x in routine.arrays)
    return replace(routine, arrays=arrays, sizes=new(routine.sizes), body=new(routine.body))


def check_bounds(routine: Routine, lengths: tuple[int, ...] | None = None) -> Routine:
    """Unless the `lengths` of its arrays are given, the result takes them as more sizes."""
    routine = _renamed(routine)
    more = [scalar.node("var", I64, attr=f"bound{k}") for k in range(len(routine.arrays))]
    bounds = more if lengths is None else map(index, lengths)
    known = {x.buffer: bound for x, bound in zip(routine.arrays, bounds, strict=True)}
    known |= {s.buffer: s.length for s in routine.allocations}
    body = _emitted(_Checker(routine.body, known).block(routine.body, None))
    return replace(routine, sizes=(*routine.sizes, *(more if lengths is None else ())), body=body)
