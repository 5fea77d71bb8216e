"""A routine as a private function of `scf` loops over vectors, and its call for each of a batch."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

from flowjit.ir import graph as g
from flowjit.ir import loops as source
from flowjit.ir.affine import Affine
from flowjit.ir.dtypes import BOOL, I64
from flowjit.ir.loops import Block, Buffer, Routine
from flowjit.ir.mlir import loops, scalar, shapes
from flowjit.ir.mlir.builder import INDEX, Builder, Scalar, Tensor, Value, declared, names, types
from flowjit.ir.mlir.loops import Carried, Point
from flowjit.ir.mlir.polynomial import Atom, of_atom
from flowjit.ir.mlir.shapes import Slice
from flowjit.ir.scalar import Expr, IRError
from flowjit.ir.size_expr import symbol

_ANY_LENGTH: Any = (of_atom(Atom(symbol("length"))),)
# The SSA value that each variable and buffer has at some point.
Scope = dict[Expr | Buffer, Any]


def _changed(block: Block, scope: Scope) -> list[Expr | Buffer]:
    """What the block changes of that which was there before it."""
    found: list[Expr | Buffer] = []
    for s in source.statements(block):
        if isinstance(s, source.Assign | source.Load):
            found.append(s.variable)
        elif isinstance(s, source.Store):
            found.append(s.buffer)
        elif isinstance(s, source.Combine):
            found += s.variables
    return [x for x in dict.fromkeys(found) if x in scope]


def _hint(x: Expr | Buffer) -> str:
    return x.name if isinstance(x, Buffer) else str(x.attr)


class _Body:
    def __init__(self, b: Builder) -> None:
        self.b = b

    def value(self, expr: Expr, scope: Scope, hint: str = "") -> Scalar:
        return scalar.evaluate(self.b, [expr], scope.__getitem__, hint)[0]

    def index(self, expr: Expr, scope: Scope) -> Scalar:
        if expr.op == "const":
            return self.b.constant(expr.attr)
        return scalar.cast(self.b, self.value(expr, scope), INDEX)

    def inner(self, block: Block, scope: Scope, changed: Sequence[Expr | Buffer]) -> Carried:
        self.run(block, scope := dict(scope))
        return [scope[x] for x in changed]

    def loop(self, s: source.For, scope: Scope) -> None:
        b, changed = self.b, _changed(s.body, scope)
        start, _, step = bounds = [self.value(x, scope) for x in (s.start, s.stop, s.step)]
        # The step of an `scf.for` must be positive, so any other loop counts its iterations.
        if is_counted := s.step.op != "const" or s.step.attr < 0:
            count = scalar.apply(b, "ceildiv", self.value(s.stop - s.start, scope), step)
            bounds = [b.constant(0, I64), count, b.constant(1, I64)]

        def body(i: Scalar, carried: Carried) -> Carried:
            if is_counted:
                i = scalar.apply(b, "add", start, scalar.apply(b, "mul", i, step), hint=hints[0])
            own = dict(zip([s.variable, *changed], [i, *carried], strict=True))
            return self.inner(s.body, scope | own, changed)

        hints = [*map(_hint, [s.variable, *changed])]
        after = loops.loop(b, bounds, [scope[x] for x in changed], body, hints)
        scope.update(zip(changed, after, strict=True))

    def branch(self, s: source.If, scope: Scope) -> None:
        changed = _changed(s.then + s.otherwise, scope)
        then, otherwise = (partial(self.inner, x, scope, changed) for x in (s.then, s.otherwise))
        after = loops.branch(self.b, self.value(s.condition, scope), then, otherwise)
        scope.update(zip(changed, after, strict=True))

    def run(self, block: Block, scope: Scope) -> None:
        b = self.b
        for s in block:
            match s:
                case source.Assign():
                    scope[s.variable] = self.value(s.value, scope, _hint(s.variable))
                case source.Load(count=None) if s.variable.lanes == 1:
                    at = [self.index(s.index, scope)]
                    scope[s.variable] = loops.extract(b, scope[s.buffer], at, _hint(s.variable))
                case source.Store(count=None, mask=None):
                    at, new = [self.index(s.index, scope)], self.value(s.value, scope)
                    scope[s.buffer] = loops.insert(b, new, scope[s.buffer], at, s.buffer.name)
                case source.Store(count=None, mask=Expr() as mask):
                    plain = source.Store(s.buffer, s.index, s.value, s.stride)
                    self.branch(source.If(mask, (plain,)), scope)
                case source.Allocate():
                    made = Tensor(b.name(s.buffer.name), s.buffer.dtype, _ANY_LENGTH)
                    length = self.index(s.length, scope)
                    b.add(f"{made.name} = tensor.empty({length.name}) : {made.type}")
                    scope[s.buffer] = made
                case source.For():
                    self.loop(s, scope)
                case source.If():
                    self.branch(s, scope)
                case source.Fail():
                    b.add(f'cf.assert {b.constant(False, BOOL).name}, "a routine has failed"')
                case source.Combine():
                    merge = s.combiner.combine(s.variables, s.values)
                    merged = scalar.evaluate(b, merge, scope.__getitem__)
                    scope.update(zip(s.variables, merged, strict=True))
                case _:
                    raise IRError(f"MLIR: a routine has a {type(s).__name__} that is not scalar")


def print_routine(routine: Routine, name: str) -> list[str]:
    """It takes the sizes and then all the arrays, and returns those that it writes."""
    b = Builder()
    scope: Scope = {x: Scalar(b.name(x.attr), I64) for x in routine.sizes}
    for buffer in (x.buffer for x in routine.arrays):
        scope[buffer] = Tensor(b.name(buffer.name), buffer.dtype, _ANY_LENGTH)
    arguments = declared(scope.values())
    _Body(b).run(routine.body, scope)
    results = [scope[x.buffer] for x in routine.arrays if x.written]
    return [
        f"func.func private {name}({arguments}) -> ({types(results)}) {{",
        *b.finish(results),
        "}",
    ]


def call_routine(b: Builder, call: g.Call, name: str, read: Sequence[Tensor]) -> dict[int, Tensor]:
    """Takes the arrays that the routine reads, and gives those that it writes, by their numbers."""
    arrays, given = call.routine.arrays, iter(read)
    flat = {}
    for k, array in enumerate(arrays):
        length = (prod(call.whole_shape(k)),)
        x = next(given) if array.read else shapes.empty(b, array.buffer.dtype, length)
        flat[k] = shapes.extract_slice(
            b, shapes.reshape(b, x, (prod(x.shape),)), [Slice(0, *length)]
        )
    written = [k for k, array in enumerate(arrays) if array.written]
    sizes = [scalar.number(b, x, I64) for x in call.sizes]
    count = prod(call.batch)

    def body(indices: list[Scalar], carried: Carried) -> Carried:
        present = flat | dict(zip(written, carried, strict=True))
        slices = {k: [Slice(0, *x.shape)] for k, x in present.items()}
        for k in (k for k, array in enumerate(arrays) if indices and not array.shared):
            if length := call.lengths[k]:
                start = Point(b, indices).value(Affine(0, ((0, length),)))
                slices[k] = [Slice(start, length)]
        parts = [shapes.extract_slice(b, x, slices[k]) for k, x in present.items()]
        passed = [shapes.cast_shape(b, x, _ANY_LENGTH) for x in parts]
        operands: list[Value] = [*sizes, *passed]
        kinds = [passed[k] for k in written]
        text = f"func.call {name}({names(operands)}) : ({types(operands)}) -> ({types(kinds)})"
        return [
            shapes.insert_slice(b, shapes.cast_shape(b, x, parts[k].shape), present[k], slices[k])
            for k, x in zip(written, b.define(kinds, text), strict=True)
        ]

    after = loops.nest(b, () if count == 1 else (count,), [flat[k] for k in written], body)
    pairs = zip(written, after, strict=True)
    return {k: shapes.reshape(b, x, call.whole_shape(k)) for k, x in pairs}
