"""Verifiers for the three levels. They run on every plan, and their errors name the pass."""

from collections.abc import Iterable, Sequence
from math import prod

from flowjit.ir import graph as g
from flowjit.ir import loops, printer, scalar
from flowjit.ir.affine import Index
from flowjit.ir.build import reduced_shape
from flowjit.ir.dtypes import BOOL, F32, I32, I64, DType
from flowjit.ir.kernel import Kernel, Memory, Program, RoutineKernel, TileLoop
from flowjit.ir.loop_builder import BEGIN, BLOCK, BLOCKS, END, SIZES, THREAD
from flowjit.ir.scalar import Expr, IRError


def _args_match(roots: Iterable[Expr], dtypes: Sequence[DType]) -> bool:
    return all(
        expr.op == "arg" and expr.attr < len(dtypes) and expr.dtype is dtypes[expr.attr]
        for expr in scalar.walk(roots)
        if not expr.args and expr.op != "const"
    )


def _in_bounds(index: Index, domain: g.Shape, shape: g.Shape) -> bool:
    if len(index) != len(shape) or any(a >= len(domain) for p in index for a, _ in p.terms):
        return False
    bounds = zip((part.bounds(domain) for part in index), shape, strict=True)
    return 0 in domain or all(low >= 0 and high < extent for (low, high), extent in bounds)


def _match_except_along(dim: int, table: g.Shape, indices: g.Shape) -> bool:
    after = dim + 1 + len(indices) - len(table)
    return after >= dim and table[:dim] + table[dim + 1 :] == indices[:dim] + indices[after:]


def has_source_types(value: g.Value) -> bool:
    """Whether its dtype follows from its sources' dtypes. Its sizes may be size expressions."""
    dtypes = [source.dtype for source in value.sources]
    match value:
        case g.Map():
            return value.body.dtype is value.dtype and _args_match([value.body], dtypes)
        case g.Reindex() | g.Materialize():
            return dtypes == [value.dtype]
        case g.Contract():
            return dtypes == [value.dtype] * 2
        case g.Reduce() | g.Scan():
            combiner = value.combiner
            states = [[part.dtype for part in s] for s in (combiner.identity, combiner.merge)]
            typed = value.finish.dtype is value.dtype and _args_match([value.finish], dtypes)
            return typed and states == [dtypes] * 2
        case g.Gather():
            return dtypes == [value.dtype, I64]
        case g.Scatter():
            return dtypes == [value.dtype, I64, value.dtype]
        case g.Compact():
            return dtypes == [value.dtype, BOOL, I64]
        case g.Update():
            return dtypes == [value.dtype, value.dtype, BOOL][: len(dtypes)]
        case g.Check():
            return dtypes == [BOOL, *[I64] * (len(dtypes) - 1)] and value.dtype is BOOL
        case g.Result():
            arrays = value.call.routine.arrays
            wanted = [array.buffer.dtype for array in arrays if array.read]
            return dtypes == wanted and arrays[value.array].buffer.dtype is value.dtype
    return True


def _has_source_shapes(value: g.Value) -> bool:
    shapes = [source.shape for source in value.sources]
    match value:
        case g.Map() | g.Check() | g.Materialize():
            return all(shape == value.shape for shape in shapes)
        case g.Reindex():
            return _in_bounds(value.index, value.shape, shapes[0])
        case g.Reduce() | g.Contract() | g.Scan():
            dropped = () if isinstance(value, g.Scan) else value.dims
            are_equal = shapes == shapes[:1] * len(shapes)
            return are_equal and reduced_shape(shapes[0], dropped) == value.shape
        case g.Gather():
            return value.shape == shapes[1] and _match_except_along(value.dim, *shapes)
        case g.Scatter():
            aligned = shapes[1] == shapes[2] and _match_except_along(value.dim, *shapes[:2])
            return aligned and shapes[0] == value.shape
        case g.Compact():
            return shapes[0] == shapes[1] and value.shape == (prod(shapes[0]),)
        case g.Update():
            aligned = shapes[0] == value.shape and shapes[1] == shapes[-1]
            return aligned and _in_bounds(value.index, shapes[1], shapes[0])
        case g.Result():
            call = value.call
            wanted = [call.whole_shape(k) for k, x in enumerate(call.routine.arrays) if x.read]
            given = shapes == wanted and len(call.sizes) == len(call.routine.sizes)
            return given and call.whole_shape(value.array) == value.shape
    return True


def verify_graph(graph: g.Graph, after: str) -> None:
    problems = [
        f"{type(value).__name__.lower()} does not match the types and shapes of its sources"
        for value in graph.values
        if not (has_source_types(value) and _has_source_shapes(value))
    ]
    if any((old.dtype, old.shape) != (new.dtype, new.shape) for old, new in graph.writes):
        problems.append("a write changes its input's type")
    if problems:
        raise IRError(f"after {after}: {problems[0]}\n{printer.print_graph(graph)}")


def _kernel_problem(kernel: Kernel | RoutineKernel, buffers: Sequence[Memory]) -> str | None:
    if isinstance(kernel, RoutineKernel):
        sizes = zip(kernel.buffers, kernel.lengths, strict=True)
        short = any(buffers[k].span.stop < kernel.batch * length for k, length in sizes)
        return "a routine's array leaves its buffer" if short else None
    body = kernel.body
    if kernel.reduced and not body.reductions:
        return "there is a reduction axis but no reduction"
    if len(kernel.accesses) != len(body.operands) or len(kernel.scalars) != len(body.scalars):
        return "the number of accesses or scalars differs from the body's"
    extents = [axis.extent for axis in kernel.axes]
    for k, access in enumerate(kernel.accesses):
        if access.buffer is None:
            continue
        memory = buffers[access.buffer]
        if memory.dtype is not body.operands[k]:
            return f"operand {k} is not of its buffer's type"
        low, high = kernel.address(k).bounds(extents)
        # A compaction's capacity bounds what it writes, and may be 0.
        is_appended = body.appends and k in body.stored_operands and not memory.span
        touched = 0 not in extents and k not in body.indirect and not is_appended
        if touched and (low < memory.span.start or high >= memory.span.stop):
            return f"operand {k} leaves its buffer"
    return None


def verify_program(program: Program, after: str) -> None:
    """Among other things, proves that no access at an affine index leaves its buffer."""
    # Addresses are linear in a tile loop's iteration, so checking the first and last is enough.
    tile_loops = [step for step in program.steps if isinstance(step, TileLoop)]
    last_iterations = [x for loop in tile_loops for x in loop.at(loop.iterations - 1)]
    for kernel in (*program.kernels, *last_iterations):
        if (problem := _kernel_problem(kernel, program.buffers)) is not None:
            text = printer.print_program(Program(program.buffers, (kernel,)))
            raise IRError(f"after {after}: {problem}\n{text}")


def _statement_problem(s: loops.Statement, visible: set[Expr | loops.Buffer]) -> str | None:
    for expr in scalar.walk(loops.expressions(s)):
        if expr.op in ("arg", "read", "scalar", "state"):
            return f"a {expr.op} is left from an earlier level"
        if expr.op == "var" and expr not in visible:
            return f"%{expr.attr} is not defined here"
    buffers = [field for field in vars(s).values() if isinstance(field, loops.Buffer)]
    if not visible.issuperset(buffers[isinstance(s, loops.Allocate | loops.View) :]):
        return "a buffer is not defined here"
    match s:
        case loops.Assign() | loops.Shuffle():
            well_typed = (s.variable.dtype, s.variable.lanes) == (s.value.dtype, s.value.lanes)
        case loops.Load():
            addressed = s.index.lanes in (1, s.variable.lanes)
            well_typed = s.variable.dtype is s.buffer.dtype and addressed
        case loops.Store():
            masked = s.mask is None or (s.mask.dtype, s.mask.lanes) == (BOOL, s.value.lanes)
            well_typed = s.value.dtype is s.buffer.dtype and s.index.lanes == 1 and masked
        case loops.LoadMatrices():
            is_shared = s.buffer.space == "shared" and s.buffer.dtype.itemsize == 2
            well_typed = is_shared and (s.variable.dtype, s.variable.lanes) == (I32, 4)
        case loops.Mma():
            types = [(x.dtype, x.lanes) for x in (s.variable, s.a, s.b, s.addend)]
            well_typed = types == [(F32, 4), (I32, 4), (I32, 2), (F32, 4)]
        case loops.If():
            well_typed = (s.condition.dtype, s.condition.lanes) == (BOOL, 1)
        case loops.For() | loops.Allocate() | loops.Prefetch():
            well_typed = all((x.dtype, x.lanes) == (I64, 1) for x in loops.expressions(s))
        case _:
            well_typed = True
    return None if well_typed else "the types do not agree"


def _verify_block(block: loops.Block, outer: set[Expr | loops.Buffer], after: str) -> None:
    visible = set(outer)
    for s in block:
        if (problem := _statement_problem(s, visible)) is not None:
            raise IRError(f"after {after}: {problem}\n{printer.statement_lines(s)[0]}")
        if isinstance(s, loops.For):
            _verify_block(s.body, visible | {s.variable}, after)
        elif isinstance(s, loops.If):
            _verify_block(s.then, visible, after)
            _verify_block(s.otherwise, visible, after)
        elif isinstance(s, loops.Definition):
            visible.add(s.variable)
        elif isinstance(s, loops.Allocate | loops.View):
            visible.add(s.buffer)


def verify_function(function: loops.Function, after: str) -> None:
    given: set[Expr | loops.Buffer] = {*function.buffers, *function.scalars, *function.sizes}
    given |= {THREAD, BLOCK, BLOCKS} if function.threads else {SIZES, BEGIN, END}
    _verify_block(function.body, given, after)
    # The emitter identifies variables by name, so one named like a parameter would overwrite it.
    parameters = {x.attr if isinstance(x, Expr) else x.name for x in given}
    for s in loops.statements(function.body):
        if isinstance(s, loops.Definition) and s.variable.attr in parameters:
            raise IRError(f"after {after}: the parameter %{s.variable.attr} is overwritten")
