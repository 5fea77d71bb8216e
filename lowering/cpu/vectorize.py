"""Vectorises a routine's scalar statements, either across the batch or along its own loops."""

from dataclasses import replace

from flowjit.ir import loops, scalar
from flowjit.ir.lanes import is_dense, varying
from flowjit.ir.loop_builder import round_down
from flowjit.ir.loops import Block, Statement, relocated
from flowjit.ir.scalar import Expr, IRError, index, splat


class _Vectorizer:
    """Rewrites a block in which `vectors` replace some variables. `count` lanes are active."""

    def __init__(self, variables: set[Expr], lanes: int, count: Expr | None = None) -> None:
        self.lanes, self.count = lanes, count
        self.vectors = {
            x: scalar.node("var", x.dtype, (), f"{x.attr}_x{lanes}", lanes) for x in variables
        }

    def expr(self, expr: Expr) -> Expr:
        return scalar.rewrite([expr], lambda node: self.vectors.get(node, node))[0]

    def uniform(self, expr: Expr) -> Expr:
        if self.expr(expr).lanes > 1:
            raise IRError("a branch, a bound or an address of a routine differs between lanes")
        return expr

    def block(self, block: Block) -> Block:
        return tuple(map(self.statement, block))

    def statement(self, s: Statement) -> Statement:
        match s:
            case loops.Assign():
                variable = self.expr(s.variable)
                return loops.Assign(variable, splat(self.expr(s.value), variable.lanes))
            case loops.Load() if s.variable in self.vectors:
                return replace(s, variable=self.vectors[s.variable], count=self.count)
            case loops.Store():
                return replace(s, value=splat(self.expr(s.value), self.lanes), count=self.count)
            case loops.For():
                for bound in loops.expressions(s):
                    self.uniform(bound)
                s = replace(s, kind="serial")
            case loops.If():
                self.uniform(s.condition)
        return loops.map_blocks(s, self.block)


def across_batch(block: Block, lanes: int, packed: dict[loops.Buffer, loops.Buffer]) -> Block:
    """Gives each lane a batch element. Each array's `packed` copy has the lanes innermost."""
    vectorizer = _Vectorizer(varying(block, set(), loads_vary=True), lanes)
    vectorized = vectorizer.block(block)
    return relocated(vectorized, lambda x, at: (packed.get(x, x), vectorizer.uniform(at) * lanes))


class _AlongLoop(_Vectorizer):
    def __init__(self, loop: loops.For, lanes: int, count: Expr | None) -> None:
        super().__init__(varying(loop.body, {loop.variable}, loads_vary=False), lanes, count)
        self.counter = loop.variable
        self.vectors[loop.variable] = loop.variable + scalar.ramp(lanes)

    def can_vectorize(self, block: Block) -> bool:
        """A loop is better left scalar if it diverges, gathers, scatters, or combines."""
        for s in loops.statements(block):
            is_control = isinstance(s, loops.For | loops.If)
            if is_control and any(self.expr(x).lanes > 1 for x in loops.expressions(s)):
                return False
            varies = isinstance(s, loops.Load) and s.variable in self.vectors
            moves = varies or isinstance(s, loops.Store)
            if moves and not is_dense(vars(s)["index"], self.counter, self.vectors):
                return False
        return not any(isinstance(s, loops.Combine) for s in block)


def _scalarized(s: Statement) -> Block:
    if not isinstance(s, loops.Combine):
        return (s,)
    merged = s.combiner.combine(s.variables, s.values)
    copies = [scalar.node("var", x.dtype, attr=f"{x.attr}_next") for x in s.variables]
    return (*map(loops.Assign, copies, merged), *map(loops.Assign, s.variables, copies))


def along_loops(block: Block, lanes: int) -> Block:
    """Replaces each "vector" loop by one over whole vectors and a masked tail loop."""
    result: list[Statement] = []
    for s in block:
        if isinstance(s, loops.For) and s.kind == "vector":
            if not _AlongLoop(s, lanes, None).can_vectorize(s.body):
                serial = tuple(part for x in s.body for part in _scalarized(x))
                result.append(replace(s, kind="serial", body=serial))
                continue
            whole = s.start + round_down(s.stop - s.start, lanes)
            parts = [(s.start, whole, None), (whole, s.stop, s.stop - s.variable)]
            for start, stop, count in parts:
                body = _AlongLoop(s, lanes, count).block(s.body)
                result.append(loops.For(s.variable, start, stop, index(lanes), "serial", body))
        else:
            result.append(loops.map_blocks(s, lambda inner: along_loops(inner, lanes)))
    return tuple(result)
