"""The IR's grammar in a program's file.

Every keyword and every key here is a name in the format. Released files hold them, so they must
stay when a class or an attribute of the IR is renamed.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from flowjit.core.errors import CHECK_ERRORS
from flowjit.export.codec import (
    FLAG,
    INTEGER,
    NATURAL,
    NUMBER,
    TEXT,
    Codec,
    Field,
    Reader,
    Writer,
    converted,
    item,
    later,
    many,
    named,
    optional,
    pair,
    record,
    refuse,
    shared,
    table,
    union,
)
from flowjit.ir import dtypes, loops, scalar
from flowjit.ir import graph as g
from flowjit.ir import module as m
from flowjit.ir.affine import Affine
from flowjit.ir.combiners import Combiner
from flowjit.ir.scalar import Expr
from flowjit.ir.size_expr import Requirement, SizeExpr
from flowjit.runtime.array import MAX_DIMENSIONS

MAX_SIZE_BYTES = 2**18  # Of one size expression, expanded.
MAX_SYMBOLS = 8
MAX_RANK = 2 * MAX_DIMENSIONS  # A graph's domain has the axes of several tensors.


def _unchanged(names: str) -> dict[str, str]:
    """Names that are the same in the format as in today's IR."""
    return {name: name for name in names.split()}


def _kind(kind: type, /, fixed: dict[str, Any] | None = None, **fields: Field) -> Any:
    return kind, record(kind, fixed or {}, **fields)


DTYPE = named("a dtype", {
    "bool": dtypes.BOOL, "uint8": dtypes.U8, "int8": dtypes.I8, "int16": dtypes.I16,
    "int32": dtypes.I32, "int64": dtypes.I64, "float16": dtypes.F16, "bfloat16": dtypes.BF16,
    "float32": dtypes.F32, "float64": dtypes.F64, "uint16": dtypes.U16, "uint32": dtypes.U32,
    "uint64": dtypes.U64,
})  # fmt: skip

# Sizes.

# The ops that give an integer if their operands are integers, those that always do, and the rest.
_CLOSED, _ROUNDING = "add sub mul floordiv mod min max", "int floor ceil"
_SIZE_OPS = _unchanged(f"symbol {_CLOSED} {_ROUNDING} eq ne lt le truediv float sqrt log pow")
_ARITIES = dict.fromkeys(f"symbol {_ROUNDING} float sqrt log".split(), 1)


def _size_expr(is_integer: bool) -> Codec:
    """An array of an op and its operands. A shape that held a float would equal a proper one."""
    ops = _unchanged(f"symbol {_CLOSED} {_ROUNDING}") if is_integer else _SIZE_OPS
    op = named("an op that gives an integer" if is_integer else "an op on sizes", ops)

    def operand(op: str) -> Codec:
        if op == "symbol":
            return _SYMBOL
        return SIZE if is_integer and op not in _ROUNDING.split() else NUMERIC

    def write(x: SizeExpr, writer: Writer) -> list[Any]:
        return [op.write(x.op, writer), *(operand(x.op).write(y, writer) for y in x.args)]

    def read(x: Any, reader: Reader) -> SizeExpr:
        name, *args = x if type(x) is list and x else refuse("a size expression", x)
        name = op.read(name, reader)
        if len(args) != _ARITIES.get(name, 2) and not (name in ("min", "max") and len(args) > 2):
            refuse(f"another number of operands for {name}", len(args))
        return SizeExpr(name, tuple(operand(name).read(y, reader) for y in args))

    return shared(Codec(write, read), MAX_SIZE_BYTES)


def _read_symbol(x: Any, reader: Reader) -> Any:
    return x if x in reader.symbols else refuse("a symbol of the interface", x)


def _read_symbols(names: Any, reader: Reader) -> Any:
    reader.symbols = many(TEXT, MAX_SYMBOLS).read(names, reader)
    return reader.symbols


SYMBOLS = Codec(many(TEXT).write, _read_symbols)
_SYMBOL, _SIZE_EXPR = Codec(TEXT.write, _read_symbol), _size_expr(is_integer=False)
SIZE = union("a size", INTEGER, size=(SizeExpr, _size_expr(is_integer=True)))
NUMERIC = union("a number", NUMBER, size=(SizeExpr, _SIZE_EXPR))
SHAPE = shared(many(SIZE, MAX_RANK))
REQUIREMENT = record(
    Requirement,
    size=("size", _SIZE_EXPR),
    least=("least", optional(NUMBER)),
    greatest=("greatest", optional(NUMBER)),
    excluded=("excluded", many(NUMBER)),
)

# Scalar expressions. One may be deep, so it is a list of nodes, of which the last is the root.

_SCALAR_OPS = _unchanged(
    "const arg var select cast bitcast add sub mul mul_high neg abs div quot rem min max fma sqrt "
    "floor trunc copysign exp log tanh sin cos tan pow and or xor not shl shr eq ne lt le"
)


_SCALAR_OP, _OPERAND = named("a scalar op", _SCALAR_OPS), item("node")


def _write_node(x: Expr, writer: Writer) -> list[Any]:
    if x.lanes != 1:
        refuse("a scalar", x.lanes)
    rest = [_OPERAND.write(y, writer) for y in x.args]
    own = [NUMBER.write(x.attr, writer) if x.op == "const" else x.attr]
    return [_SCALAR_OP.write(x.op, writer), DTYPE.write(x.dtype, writer), *(rest or own)]


def _read_node(x: Any, reader: Reader) -> Expr:
    """An array of its op, its dtype, and then its operands or a leaf's value."""
    op, dtype, *rest = x if type(x) is list and 3 <= len(x) <= 5 else refuse("a scalar node", x)
    op, dtype = _SCALAR_OP.read(op, reader), DTYPE.read(dtype, reader)
    if op not in ("const", "arg", "var"):
        return scalar.node(op, dtype, tuple([_OPERAND.read(y, reader) for y in rest]))
    value = NUMBER.read(rest[0], reader) if op == "const" else rest[0]
    # True equals 1, so a node with a value of the wrong type could be interned for the right one.
    wanted = {"arg": int, "var": str}.get(op) or {"float": float, "bool": bool}.get(dtype.kind, int)
    if type(value) is not wanted or len(rest) > 1:
        refuse(f"one {wanted.__name__} for {op}", value)
    return scalar.node(op, dtype, (), value)


_NODES = table("node", Codec(_write_node, _read_node))
_EXPR = shared(
    converted(
        _NODES,
        lambda root: scalar.walk([root]),
        lambda nodes: nodes[-1] if nodes else refuse("an expression", nodes),
    )
)
_COMBINER = shared(
    record(
        Combiner,
        name=("name", TEXT),
        identity=("identity", many(_EXPR)),
        merge=("merge", many(_EXPR)),
        pooling=("pools", FLAG),
    )
)

# Routines. They are scalar code, so they have none of the fields for vectors. All the expressions
# of one share a table of nodes.

_BUFFER = shared(
    record(
        loops.Buffer,
        name=("name", TEXT),
        dtype=("dtype", DTYPE),
        space=("space", named("a memory space", _unchanged("global scratch stack"))),
    )
)
_BLOCK = many(later(lambda: _LOOP_STATEMENT))
_SCALAR_ACCESS = {"stride": scalar.index(1), "count": None}
_LOOP_STATEMENT: Codec = union(
    "a routine's statement",
    assign=_kind(loops.Assign, variable=("variable", _OPERAND), value=("value", _OPERAND)),
    load=_kind(
        loops.Load,
        _SCALAR_ACCESS,
        variable=("variable", _OPERAND),
        buffer=("buffer", _BUFFER),
        index=("index", _OPERAND),
    ),
    store=_kind(
        loops.Store,
        _SCALAR_ACCESS | {"nontemporal": None, "mask": None},
        buffer=("buffer", _BUFFER),
        index=("index", _OPERAND),
        value=("value", _OPERAND),
    ),
    allocate=_kind(loops.Allocate, buffer=("buffer", _BUFFER), length=("length", _OPERAND)),
    loop=_kind(
        loops.For,
        variable=("variable", _OPERAND),
        start=("start", _OPERAND),
        stop=("stop", _OPERAND),
        step=("step", _OPERAND),
        kind=("kind", named("a kind of loop", _unchanged("serial vector"))),
        body=("body", _BLOCK),
    ),
    branch=_kind(
        loops.If,
        condition=("condition", _OPERAND),
        then=("then", _BLOCK),
        otherwise=("otherwise", _BLOCK),
    ),
    combine=_kind(
        loops.Combine,
        combiner=("combiner", _COMBINER),
        variables=("variables", many(_OPERAND)),
        values=("values", many(_OPERAND)),
    ),
)
_ARRAY = record(
    loops.Array,
    buffer=("buffer", _BUFFER),
    read=("read", FLAG),
    written=("written", FLAG),
    shared=("shared", FLAG),
)
_ROUTINE = shared(
    record(
        loops.Routine,
        name=("name", TEXT),
        nodes=(lambda x: x.nodes, _NODES),
        arrays=("arrays", many(_ARRAY)),
        sizes=("sizes", many(_OPERAND)),
        body=("body", _BLOCK),
        uniform=("uniform", FLAG),
    )
)

# Graphs.

_AFFINE = record(
    Affine, offset=("offset", SIZE), terms=("terms", many(pair(NATURAL, SIZE), MAX_RANK))
)
_INDEX, _DIMS = shared(many(_AFFINE, MAX_RANK)), many(NATURAL, MAX_RANK)
_TYPE: dict[str, Field] = {"dtype": ("dtype", DTYPE), "shape": ("shape", SHAPE)}
_REDUCTION: dict[str, Field] = {"combiner": ("combiner", _COMBINER), "finish": ("finish", _EXPR)}
# A flag tells a sum from a plain write, and a name gives any other op.
_FLAGGED_MODE = converted(FLAG, lambda mode: mode == "add", lambda adds: "add" if adds else "set")
_NAMED_MODE = named("a scatter's op", _unchanged("mul min max"))
_SCATTER_MODE = Codec(
    lambda x, writer: (_FLAGGED_MODE if x in ("set", "add") else _NAMED_MODE).write(x, writer),
    lambda x, reader: (_NAMED_MODE if type(x) is str else _FLAGGED_MODE).read(x, reader),
)


def _value(kind: type[g.Value], /, **fields: Field) -> Any:
    return kind, record(kind, **_TYPE, sources=("sources", many(item("value"))), **fields)


_VALUE = union(
    "a graph's value",
    input=_value(g.Input, position=("position", NATURAL)),
    scalar=_value(g.Scalar, position=("position", NATURAL)),
    size=_value(g.Size, number=("number", NUMERIC)),
    empty=_value(g.Empty),
    iota=_value(g.Iota, function=("function", _AFFINE)),
    map=_value(g.Map, body=("body", _EXPR)),
    reindex=_value(g.Reindex, index=("index", _INDEX)),
    reduce=_value(g.Reduce, dims=("dims", _DIMS), **_REDUCTION),
    scan=_value(g.Scan, dim=("dim", NATURAL), **_REDUCTION),
    contract=_value(g.Contract, dims=("dims", _DIMS)),
    gather=_value(g.Gather, dim=("dim", NATURAL)),
    scatter=_value(g.Scatter, dim=("dim", NATURAL), accumulate=("mode", _SCATTER_MODE)),
    update=_value(g.Update, index=("index", _INDEX)),
    materialize=_value(g.Materialize),
    result=_value(g.Result, run=("call", item("run")), array=("array", NATURAL)),
)
_RUN = record(
    g.Call,
    routine=("routine", _ROUTINE),
    batch=("batch", SHAPE),
    sizes=("sizes", many(SIZE)),
    shapes=("shapes", many(SHAPE)),
)
_GRAPH = record(
    g.Graph,
    {"checks": ()},
    runs=(lambda x: [y.call for y in x.values if isinstance(y, g.Result)], table("run", _RUN)),
    values=(lambda x: [*x.values, *(target for target, _ in x.writes)], table("value", _VALUE)),
    outputs=("outputs", many(item("value"))),
    writes=("writes", many(pair(item("value"), item("value")))),
    single_kernel=("single_kernel", FLAG),
)

# Modules.

_CALLEE = shared(
    record(m.Callee, name=("name", TEXT), graph=("graph", _GRAPH), custom=("is_users", FLAG))
)
_SOURCE = shared(
    record(
        m.Source,
        op=("op", TEXT),
        layer=("layer", TEXT),
        file=("file", TEXT),
        line=("line", NATURAL),
    )
)
_VARIABLE = record(m.Variable, **_TYPE, strides=("strides", SHAPE), name=("name", TEXT))
_VIEW = record(
    m.View,
    base=("base", item("variable")),
    **_TYPE,
    strides=("strides", SHAPE),
    offset=("offset", SIZE),
)
_OPERANDS = many(
    union("an operand", NUMERIC, view=(m.View, _VIEW), drawn=(m.NumberInput, item("number")))
)
_STATEMENT = union(
    "a statement",
    call=_kind(
        m.Call,
        callee=("callee", _CALLEE),
        operands=("operands", _OPERANDS),
        results=("results", many(item("variable"))),
        source=("source", _SOURCE),
    ),
    empty=_kind(m.Empty, result=("result", item("variable")), source=("source", _SOURCE)),
    check=_kind(
        m.Check,
        operands=("operands", _OPERANDS),
        error=("error", named("an error's name", {name: name for name in CHECK_ERRORS})),
        message=("message", TEXT),
        source=("source", _SOURCE),
    ),
    draw=_kind(
        m.Draw,
        count=("count", SIZE),
        seed=("seed", item("number")),
        first=("first", item("number")),
        source=("source", _SOURCE),
    ),
)


def _variables(module: m.Module) -> Iterator[Any]:
    yield from (*module.inputs, *module.parameters)
    for statement in module.statements:
        yield from m.results_of(statement)


MODULE: Codec = record(
    m.Module,
    # A file holds these outside the module, so that a case can be chosen before it is read.
    {"name": "", "symbols": (), "requires": ()},
    variables=(_variables, table("variable", _VARIABLE)),
    numbers=(
        lambda module: [x for draw in module.draws for x in (draw.seed, draw.first)],
        table("number", record(m.NumberInput, name=("name", TEXT))),
    ),
    inputs=("inputs", many(item("variable"))),
    parameters=("parameters", many(item("variable"))),
    statements=("statements", many(_STATEMENT)),
    outputs=("outputs", many(_VIEW)),
)
