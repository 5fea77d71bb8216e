"""Vectorises a routine's scalar statements, either across the batch or along its own loops."""

from dataclasses import replace

from flowjit.ir import loops, scalar
from flowjit.ir.lanes import depends_on, is_dense, stride_of, varying
from flowjit.ir.loop_builder import round_down
from flowjit.ir.loops import Block, Statement, relocated
from flowjit.ir.scalar import Expr, IRError, index, splat

# A load at one of these strides is a shuffle of whole vectors.
_STRIDES = {index(1), index(-1), index(2)}
_LARGEST_TILE = 16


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
        """A loop is better left scalar if it diverges, combines, or has a stride that is slow."""
        for s in loops.statements(block):
            is_control = isinstance(s, loops.For | loops.If)
            if is_control and any(self.expr(x).lanes > 1 for x in loops.expressions(s)):
                return False
            if isinstance(s, loops.Store) and not is_dense(s.index, self.counter, self.vectors):
                return False
            varies = isinstance(s, loops.Load) and s.variable in self.vectors
            if varies and stride_of(vars(s)["index"], self.counter, self.vectors) not in _STRIDES:
                return False
        return not any(isinstance(s, loops.Combine) for s in block)

    def statement(self, s: Statement) -> Statement:
        if (
            isinstance(s, loops.Load)
            and (stride := stride_of(s.index, self.counter, self.vectors)) is not None
        ):
            s = replace(s, stride=stride)
        return super().statement(s)


def _scalarized(s: Statement) -> Block:
    if not isinstance(s, loops.Combine):
        return (s,)
    merged = s.combiner.combine(s.variables, s.values)
    copies = [scalar.node("var", x.dtype, attr=f"{x.attr}_next") for x in s.variables]
    return (*map(loops.Assign, copies, merged), *map(loops.Assign, s.variables, copies))


def _in_tiles(outer: loops.For, lanes: int) -> Block:
    """Two "vector" loops that copy rows to columns, as transposes of tiles. Empty for any other."""
    row = outer.variable
    match outer.body:
        # `check_bounds` guards the inner loop like this.
        case (loops.If(condition, then, ()),) if not depends_on(condition, {row}):
            tiled = _in_tiles(replace(outer, body=then), lanes)
            return (loops.If(condition, tiled),) if tiled else ()
        case (
            loops.For(kind="vector", body=(loops.Load() as load, loops.Store() as store)) as inner,
        ):
            column = inner.variable
        case _:
            return ()
    source_pitch = stride_of(load.index, row, {row})
    target_pitch = stride_of(store.index, column, {column, load.variable})
    if source_pitch is None or target_pitch is None or store.value is not load.variable:
        return ()
    is_transpose = is_dense(load.index, column, {column}) and is_dense(store.index, row, {row})
    is_rectangle = not any(depends_on(x, {row}) for x in loops.expressions(inner))
    fits_registers = lanes <= _LARGEST_TILE and load.buffer.dtype.itemsize >= 4
    if not (is_transpose and is_rectangle and fits_registers):
        return ()
    side = index(lanes)
    target, source = (store.buffer, store.index), (load.buffer, load.index)
    tile = loops.Transpose(*target, target_pitch, *source, source_pitch, lanes, side, side)
    rows, columns = (
        x.start + round_down(scalar.maximum(x.stop - x.start, 0), lanes) for x in (outer, inner)
    )
    tiles = loops.For(column, inner.start, columns, side, "serial", (tile,))

    def edge(first_row: Expr, last_row: Expr, first_column: Expr) -> loops.For:
        along = replace(inner, start=first_column, kind="serial")
        return replace(outer, start=first_row, stop=last_row, kind="serial", body=(along,))

    whole = loops.For(row, outer.start, rows, side, "serial", (tiles,))
    return whole, edge(outer.start, rows, columns), edge(rows, outer.stop, inner.start)


def along_loops(block: Block, lanes: int) -> Block:
    """Replaces each "vector" loop by one over whole vectors and a masked tail loop."""
    result: list[Statement] = []
    for s in block:
        if isinstance(s, loops.For) and s.kind == "vector":
            if tiled := _in_tiles(s, lanes):
                result += tiled
                continue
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
