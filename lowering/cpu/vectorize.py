"""Vectorises a routine's scalar statements, either across the batch or along its own loops."""

from dataclasses import replace

from flowjit.ir import loops, scalar
from flowjit.ir.loop_builder import round_down
from flowjit.ir.loops import Block, Statement
from flowjit.ir.passes.dce import variables_read
from flowjit.ir.scalar import Expr, IRError, index, splat


def _varying(block: Block, seeds: set[Expr], loads_vary: bool) -> set[Expr]:
    """The variables that differ from lane to lane, given that `seeds` do."""
    found, size = set(seeds), -1
    while size != len(found):
        size = len(found)
        for s in loops.statements(block):
            if isinstance(s, loops.Assign | loops.Load):
                from_memory = loads_vary and isinstance(s, loops.Load)
                if from_memory or found.intersection(variables_read(s)):
                    found.add(s.variable)
    return found


class _Vectorizer:
    """Rewrites a block in which `vectors` replace some variables. Subclasses place the lanes."""

    def __init__(self, varying: set[Expr], lanes: int) -> None:
        self.lanes = lanes
        self.vectors = {
            x: scalar.node("var", x.dtype, (), f"{x.attr}_x{lanes}", lanes) for x in varying
        }

    def expr(self, expr: Expr) -> Expr:
        return scalar.rewrite([expr], lambda node: self.vectors.get(node, node))[0]

    def uniform(self, expr: Expr) -> Expr:
        if self.expr(expr).lanes > 1:
            raise IRError("a branch, a bound or an address of a routine differs between lanes")
        return expr

    def access(self, s: loops.Load | loops.Store) -> Statement:
        raise NotImplementedError

    def block(self, block: Block) -> Block:
        return tuple(map(self.statement, block))

    def statement(self, s: Statement) -> Statement:
        match s:
            case loops.Assign():
                variable = self.expr(s.variable)
                return loops.Assign(variable, splat(self.expr(s.value), variable.lanes))
            case loops.Load():
                return self.access(replace(s, variable=self.expr(s.variable)))
            case loops.Store():
                return self.access(replace(s, value=splat(self.expr(s.value), self.lanes)))
            case loops.For():
                for bound in loops.expressions(s):
                    self.uniform(bound)
                return replace(s, kind="serial", body=self.block(s.body))
            case loops.If():
                return loops.If(
                    self.uniform(s.condition), self.block(s.then), self.block(s.otherwise)
                )
        return s


class _AcrossBatch(_Vectorizer):
    def __init__(self, block: Block, lanes: int, packed: dict[loops.Buffer, loops.Buffer]) -> None:
        super().__init__(_varying(block, set(), loads_vary=True), lanes)
        self.packed = packed

    def access(self, s: loops.Load | loops.Store) -> Statement:
        buffer = self.packed.get(s.buffer, s.buffer)
        return replace(s, buffer=buffer, index=self.uniform(s.index) * self.lanes)

    def statement(self, s: Statement) -> Statement:
        if isinstance(s, loops.Allocate):
            return replace(s, length=s.length * self.lanes)
        return super().statement(s)


def across_batch(block: Block, lanes: int, packed: dict[loops.Buffer, loops.Buffer]) -> Block:
    """Gives each lane a batch element. Each array's `packed` copy has the lanes innermost."""
    return _AcrossBatch(block, lanes, packed).block(block)


class _AlongLoop(_Vectorizer):
    def __init__(self, loop: loops.For, lanes: int, count: Expr | None) -> None:
        super().__init__(_varying(loop.body, {loop.variable}, loads_vary=False), lanes)
        self.counter, self.count = loop.variable, count
        self.vectors[loop.variable] = loop.variable + scalar.ramp(lanes)

    def _is_dense(self, at: Expr) -> bool:
        """Whether the address `at` grows by one from lane to lane."""
        moving = [x for x in at.args if self.expr(x).lanes > 1]
        return at is self.counter or (
            at.op == "add" and len(moving) == 1 and self._is_dense(moving[0])
        )

    def suits(self, block: Block) -> bool:
        """A loop is better left scalar if it gathers, scatters, or combines a few elements."""
        for s in loops.statements(block):
            varies = isinstance(s, loops.Load) and s.variable in self.vectors
            if (varies or isinstance(s, loops.Store)) and not self._is_dense(vars(s)["index"]):
                return False
        return not any(isinstance(s, loops.Combine) for s in block)

    def access(self, s: loops.Load | loops.Store) -> Statement:
        if isinstance(s, loops.Load) and s.variable.lanes == 1:
            return s
        return replace(s, count=self.count)


def _one_at_a_time(s: Statement) -> Block:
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
            if not _AlongLoop(s, lanes, None).suits(s.body):
                serial = tuple(part for x in s.body for part in _one_at_a_time(x))
                result.append(replace(s, kind="serial", body=serial))
                continue
            whole = s.start + round_down(s.stop - s.start, lanes)
            parts = [(s.start, whole, None), (whole, s.stop, s.stop - s.variable)]
            for start, stop, count in parts:
                body = _AlongLoop(s, lanes, count).block(s.body)
                result.append(loops.For(s.variable, start, stop, index(lanes), "serial", body))
        elif isinstance(s, loops.For):
            result.append(replace(s, body=along_loops(s.body, lanes)))
        elif isinstance(s, loops.If):
            branches = (along_loops(branch, lanes) for branch in (s.then, s.otherwise))
            result.append(loops.If(s.condition, *branches))
        else:
            result.append(s)
    return tuple(result)
