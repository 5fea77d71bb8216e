"""Translates a function's syntax tree to typed Numba IR, in one pass.

Numba would analyse the bytecode and then solve for the types, which takes many times as long. In
our source an expression's type follows from its operands, and a variable is assigned before the
first line that reads it. Only numbers, calls, operators and structured control flow are supported.
"""

import ast
import builtins
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import count
from types import ModuleType
from typing import Any, NamedTuple

from numba.core import ir, types

from flowjit.lowering.numba.typing import Name, NumbaType

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}

Variable = Any  # An `ir.Var`.
# Takes a function and its arguments' types. Returns the function's own type and the signature.
Resolve = Callable[..., tuple[NumbaType, Any]]


class TypedFunction(NamedTuple):
    blocks: dict[int, Any]  # A block comes after those that dominate it.
    types: dict[str, NumbaType]
    signatures: dict[Any, Any]  # Of each call.
    mutable: set[str]  # Every other variable has one assignment, which dominates its uses.


class _Widened(Exception):
    """A variable was assigned a wider type than the one that earlier lines were typed with."""


_literal = lru_cache(4096, typed=True)(types.literal)


def _parts(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple) else [node]


def _assigned(statements: Sequence[ast.stmt]) -> Iterator[str]:
    for s in statements:
        if isinstance(s, ast.Assign | ast.AugAssign | ast.For):
            for target in s.targets if isinstance(s, ast.Assign) else [s.target]:
                yield from (x.id for x in _parts(target) if isinstance(x, ast.Name))
        if isinstance(s, ast.For | ast.While | ast.If):
            yield from _assigned(s.body + s.orelse)


class _Translator:
    def __init__(
        self,
        tree: ast.FunctionDef,
        scope: Mapping[str, Any],
        resolve: Resolve,
        widened: dict[str, NumbaType],
    ) -> None:
        self.tree, self.globals, self.resolve, self.widened = tree, scope, resolve, widened
        self.locals = Counter([*(x.arg for x in tree.args.args), *_assigned(tree.body)])
        self.mutable = {name for name, times in self.locals.items() if times > 1}
        self.types, self.signatures = dict(widened), dict[Any, Any]()
        self.loc = ir.Loc(tree.name, tree.lineno)
        self.scope, self.numbers = ir.Scope(None, self.loc), count(2)
        self.constants: dict[object, Variable] = {}
        # The first block holds the constants and the arguments.
        self.blocks: dict[int, Any] = {}
        self.begin(0)
        self.entry = self.body
        self.begin(1)
        # The variables that are assigned on every path to here, in the order of assignment.
        self.visible: dict[str, Variable] = {}
        self.loops: list[tuple[int, int]] = []  # Where `continue` and `break` go.

    def error(self, node: ast.stmt | ast.expr, problem: str = "is not supported") -> Exception:
        text = ast.unparse(node).partition("\n")[0]
        return TypeError(f"in {self.tree.name}, line {node.lineno}: `{text}` {problem}")

    def begin(self, label: int) -> None:
        self.blocks[label] = ir.Block(self.scope, self.loc)
        self.body: list[Any] = self.blocks[label].body

    def jump(self, label: int, following: int) -> None:
        self.body.append(ir.Jump(label, self.loc))
        self.begin(following)

    def branch(self, condition: Variable, then: int, otherwise: int, following: int) -> None:
        self.body.append(ir.Branch(condition, then, otherwise, self.loc))
        self.begin(following)

    def temporary(self, kind: NumbaType) -> Variable:
        name = f"${next(self.numbers)}"
        self.types[name] = kind
        return ir.Var(self.scope, name, self.loc)

    def define(self, value: Any, kind: NumbaType, body: list[Any]) -> Variable:
        variable = self.temporary(kind)
        body.append(ir.Assign(value, variable, self.loc))
        return variable

    def constant(self, value: Any, kind: NumbaType = None) -> Variable:
        key = value if kind is not None else repr(value)  # 0, False, 0.0 and -0.0 are all equal.
        if key not in self.constants:
            if isinstance(value, int):
                kind = _literal(value)
            elif kind is None:
                kind = types.none if value is None else types.float64
            self.constants[key] = self.define(ir.Const(value, self.loc), kind, self.entry)
        return self.constants[key]

    def call(self, function: Callable[..., Any], *args: Variable) -> Variable:
        return self.typed_call(function, args, [self.types[x.name] for x in args])

    def operate(self, function: Callable[..., Any], *args: Variable) -> Variable:
        """Unlike an intrinsic, an operator has no use for the value of a literal."""
        return self.typed_call(function, args, [types.unliteral(self.types[x.name]) for x in args])

    def typed_call(
        self, function: Callable[..., Any], args: Sequence[Variable], kinds: Sequence[NumbaType]
    ) -> Variable:
        kind, signature = self.resolve(function, *kinds)
        call = ir.Expr.call(self.constant(function, kind), args, (), self.loc)
        self.signatures[call] = signature
        return self.define(call, signature.return_type, self.body)

    def assign(self, name: str, value: Variable) -> None:
        kind = self.types[value.name]
        if name in self.mutable:
            kind = types.unliteral(kind)
        known = self.types.setdefault(name, kind)
        if known is not kind and (known, kind) != (types.int64, types.boolean):
            if (known, kind) != (types.boolean, types.int64):
                raise TypeError(f"in {self.tree.name}: {name} holds both {known} and {kind}")
            self.widened[name] = kind
            raise _Widened
        if name not in self.visible:
            self.visible[name] = ir.Var(self.scope, name, self.loc)
        self.body.append(ir.Assign(value, self.visible[name], self.loc))

    def copy(self, value: Variable) -> Variable:
        """The value that a variable has now, whatever is assigned to it later."""
        return self.define(value, self.types[value.name], self.body)

    def global_value(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Name) and node.id not in self.locals:
            if node.id in self.globals:
                return self.globals[node.id]
            if hasattr(builtins, node.id):
                return getattr(builtins, node.id)
            raise self.error(node, "is not defined")
        if isinstance(node, ast.Attribute):
            if isinstance(module := self.global_value(node.value), ModuleType):
                return getattr(module, node.attr)
        elif isinstance(node, ast.Constant):
            return node.value
        raise self.error(node)

    def number(self, node: ast.expr, value: Any) -> Variable:
        if isinstance(value, Name):
            return self.constant(value, value)
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise self.error(node, "does not fit in 64 bits")
        if value is not None and not isinstance(value, int | float):
            raise self.error(node, "is not a number")
        return self.constant(value)

    def apply(self, node: ast.stmt | ast.expr, op: ast.AST, *args: Variable) -> Variable:
        if type(op) not in _OPERATORS:
            raise self.error(node)
        return self.operate(_OPERATORS[type(op)], *args)

    def choose(
        self, condition: Variable, then: Callable[[], Variable], otherwise: Callable[[], Variable]
    ) -> Variable:
        first, second, end = (next(self.numbers) for _ in range(3))
        result, kinds = self.temporary(None), set()
        self.mutable.add(result.name)
        self.branch(condition, first, second, first)
        for side, following in ((then, second), (otherwise, end)):
            value = side()
            kinds.add(types.unliteral(self.types[value.name]))
            self.body.append(ir.Assign(value, result, self.loc))
            self.jump(end, following)
        if len(kinds) > 1 and kinds != {types.boolean, types.int64}:
            raise TypeError(f"in {self.tree.name}: a choice between {kinds} has no type")
        self.types[result.name] = kinds.pop() if len(kinds) == 1 else types.int64
        return result

    def short_circuit(self, op: ast.boolop, operands: Sequence[ast.expr]) -> Variable:
        first = self.expr(operands[0])
        if len(operands) == 1:
            return first
        sides = [lambda: self.short_circuit(op, operands[1:]), lambda: first]
        return self.choose(first, *(sides if isinstance(op, ast.And) else sides[::-1]))

    def compare(self, node: ast.Compare, left: Variable, position: int = 0) -> Variable:
        right = self.expr(node.comparators[position])
        holds = self.apply(node, node.ops[position], left, right)
        if position + 1 == len(node.ops):
            return holds
        return self.choose(holds, lambda: self.compare(node, right, position + 1), lambda: holds)

    def expr(self, node: ast.expr) -> Variable:
        if isinstance(node, ast.Name) and node.id in self.locals:
            if node.id in self.visible:
                return self.visible[node.id]
            if node.id not in self.types:
                raise self.error(node, "is read before it is assigned")
            self.mutable.add(node.id)
            return ir.Var(self.scope, node.id, self.loc)
        match node:
            case ast.Call(keywords=[]):
                return self.call(self.global_value(node.func), *map(self.expr, node.args))
            case ast.BinOp():
                return self.apply(node, node.op, self.expr(node.left), self.expr(node.right))
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as value)):
                return self.number(node, -value)
            case ast.UnaryOp():
                return self.apply(node, node.op, self.expr(node.operand))
            case ast.Compare():
                return self.compare(node, self.expr(node.left))
            case ast.BoolOp():
                return self.short_circuit(node.op, node.values)
            case ast.IfExp():
                then, otherwise = node.body, node.orelse
                condition = self.expr(node.test)
                return self.choose(condition, lambda: self.expr(then), lambda: self.expr(otherwise))
        return self.number(node, self.global_value(node))

    def block(self, statements: Sequence[ast.stmt], *first: tuple[str, Variable]) -> None:
        """Makes the assignments `first`, and then translates the statements."""
        before = len(self.visible)
        for name, value in first:
            self.assign(name, value)
        for statement in statements:
            self.statement(statement)
        while len(self.visible) > before:
            self.visible.popitem()

    def loop(
        self,
        test: Callable[[], Variable],
        body: Callable[[], None],
        advance: Callable[[], None] = lambda: None,
    ) -> None:
        """`test` gives the condition, or None for a loop that only `break` or `return` ends."""
        head, inside, latch, end = (next(self.numbers) for _ in range(4))
        self.jump(head, head)
        if (condition := test()) is not None:
            self.branch(condition, inside, end, inside)
        self.loops.append((latch, end))
        body()
        self.loops.pop()
        self.jump(latch, latch)
        advance()
        self.jump(head, end)

    def count(self, name: str, bounds: Sequence[Variable], body: Sequence[ast.stmt]) -> None:
        """A loop over a `range`, with a plain counter. Numba's iterator would begin by dividing."""
        given = bounds if len(bounds) > 1 else [self.constant(0), *bounds]
        start, stop, step = map(self.copy, [*given, self.constant(1)][:3])
        known_step = getattr(self.types[step.name], "literal_value", None)
        counter = self.define(start, types.int64, self.body)
        self.mutable.add(counter.name)

        def test() -> Variable:
            if known_step:
                return self.operate(operator.lt if known_step > 0 else operator.gt, counter, stop)
            return self.choose(
                self.operate(operator.gt, step, self.constant(0)),
                lambda: self.operate(operator.lt, counter, stop),
                lambda: self.operate(operator.gt, counter, stop),
            )

        def advance() -> None:
            self.body.append(
                ir.Assign(self.operate(operator.add, counter, step), counter, self.loc)
            )

        self.loop(test, lambda: self.block(body, (name, counter)), advance)

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]):
                self.assign(name, self.expr(node.value))
            case ast.Expr(value=ast.Constant()) | ast.Pass():
                pass
            case ast.Expr():
                self.expr(node.value)
            case ast.If():
                then, otherwise, end = (next(self.numbers) for _ in range(3))
                self.branch(self.expr(node.test), then, otherwise if node.orelse else end, then)
                self.block(node.body)
                if node.orelse:
                    self.jump(end, otherwise)
                    self.block(node.orelse)
                self.jump(end, end)
            case ast.For(
                target=ast.Name(id=name),
                iter=ast.Call(func=ast.Name(id="range"), args=bounds, keywords=[]),
                orelse=[],
            ) if 1 <= len(bounds) <= 3:
                self.count(name, list(map(self.expr, bounds)), node.body)
            case ast.While(test=ast.Constant(value=True), orelse=[]):
                self.loop(lambda: None, lambda: self.block(node.body))
            case ast.While(orelse=[]):
                self.loop(lambda: self.expr(node.test), lambda: self.block(node.body))
            case ast.Break() | ast.Continue():
                self.jump(self.loops[-1][isinstance(node, ast.Break)], next(self.numbers))
            case ast.Return(value=ast.expr() as value):
                result = self.define(self.expr(value), types.int64, self.body)
                self.body.append(ir.Return(result, self.loc))
                self.begin(next(self.numbers))
            case ast.AugAssign(target=ast.Name(id=name) as target):
                operands = self.expr(target), self.expr(node.value)
                self.assign(name, self.apply(node, node.op, *operands))
            case ast.Assign():
                values = [self.copy(self.expr(part)) for part in _parts(node.value)]
                for targets in map(_parts, node.targets):
                    names = [x.id for x in targets if isinstance(x, ast.Name)]
                    if not len(names) == len(targets) == len(values):
                        raise self.error(node)
                    for name, variable in zip(names, values, strict=True):
                        self.assign(name, variable)
            case _:
                raise self.error(node)

    def reachable_blocks(self) -> dict[int, Any]:
        """Numbered in the order of the source."""
        reached, waiting = {0}, [0]
        while waiting:
            block = self.blocks[waiting.pop()]
            if not block.is_terminated:
                raise TypeError(f"{self.tree.name} can end without returning a value")
            waiting += (targets := set(block.terminator.get_targets()) - reached)
            reached |= targets
        order = {label: k for k, label in enumerate(x for x in self.blocks if x in reached)}
        for label in order:
            last = self.blocks[label].terminator
            if isinstance(last, ir.Jump):
                last.target = order[last.target]
            elif isinstance(last, ir.Branch):
                last.truebr, last.falsebr = order[last.truebr], order[last.falsebr]
        return {k: self.blocks[label] for label, k in order.items()}

    def function(self, parameters: Sequence[NumbaType]) -> TypedFunction:
        for k, (parameter, kind) in enumerate(zip(self.tree.args.args, parameters, strict=True)):
            name = parameter.arg
            self.types[f"arg.{name}"] = kind
            self.assign(name, self.define(ir.Arg(name, k, self.loc), kind, self.entry))
        self.block(self.tree.body)
        self.entry.append(ir.Jump(1, self.loc))
        return TypedFunction(self.reachable_blocks(), self.types, self.signatures, self.mutable)


def translate(
    tree: ast.FunctionDef,
    parameters: Sequence[NumbaType],
    scope: Mapping[str, Any],
    resolve: Resolve,
) -> TypedFunction:
    """The function returns an int64. `scope` holds its globals."""
    widened: dict[str, NumbaType] = {}
    while True:
        try:
            return _Translator(tree, scope, resolve, widened).function(parameters)
        except _Widened:
            continue
