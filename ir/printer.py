"""Prints each IR level as text. `docs/reference/ir.md` has the grammar."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from flowjit.ir import graph as g
from flowjit.ir import loops, scalar
from flowjit.ir.affine import Affine, Index
from flowjit.ir.combiners import Combiner
from flowjit.ir.dtypes import I64
from flowjit.ir.kernel import Body, Kernel, Memory, Program, RoutineKernel, ScalarInput, TileLoop
from flowjit.ir.scalar import Expr

_INFIX = {"add": "+", "sub": "-", "mul": "*"}
# The text for each kind of leaf, given its attribute.
_LEAVES = {"arg": "%arg{}", "scalar": "%scalar{}", "state": "%reduction{0[0]}.{0[1]}"}


def type_name(expr: Expr) -> str:
    return expr.dtype.short if expr.lanes == 1 else f"{expr.dtype.short}x{expr.lanes}"


def _braced(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{", *(f"  {line}" for line in lines), "}"]


def _affine(function: Affine) -> str:
    terms = [f"i{axis}" if weight == 1 else f"{weight}*i{axis}" for axis, weight in function.terms]
    if function.offset or not terms:
        terms.append(str(function.offset))
    return " + ".join(terms)


def _index(index: Index) -> str:
    return f"[{', '.join(map(_affine, index))}]"


def _with_type(expr: Expr, operands: list[str]) -> list[str]:
    """Shows the type of constant operands where nothing else would, as in `cast f16(0.1)`."""
    changes_type = expr.op in ("cast", "bitcast", *scalar.COMPARISONS)
    if changes_type and all(x.op == "const" for x in expr.args):
        return [f"{expr.args[0].dtype.short}({x})" for x in operands]
    return operands


class _Numbering:
    """Prints expressions in SSA form, numbering each node at its first use."""

    def __init__(self, prefix: str = "%") -> None:
        self.names: dict[Expr, str] = {}
        self.unused = (f"{prefix}{number}" for number in count())

    def lines(self, roots: Iterable[Expr]) -> list[str]:
        lines = []
        for expr in scalar.walk(roots):
            if expr.op == "const" or expr.op in _LEAVES:
                self.names[expr] = _LEAVES.get(expr.op, "{!r}").format(expr.attr)
            elif expr not in self.names:
                operands = _with_type(expr, [self.names[operand] for operand in expr.args])
                if expr.op == "read":
                    operands = [" at ".join([f"%x{expr.attr}", *operands])]
                name = self.names[expr] = next(self.unused)
                lines.append(f"{name} = {expr.op} {', '.join(operands)} : {type_name(expr)}")
        return lines

    def join(self, exprs: Iterable[Expr]) -> str:
        return ", ".join(self.names[expr] for expr in exprs)


def _region(roots: Sequence[Expr]) -> list[str]:
    numbering = _Numbering(prefix="%s")
    return [*numbering.lines(roots), f"yield {numbering.join(roots)}"]


def _combiner(head: str, combiner: Combiner) -> list[str]:
    identity = ", ".join(f"{part.attr!r} : {type_name(part)}" for part in combiner.identity)
    return _braced(f"{head} with {combiner.name} identity=({identity})", _region(combiner.merge))


def _value(value: g.Value, sources: list[str]) -> str:
    """The text after `=`."""
    kind, listed = type(value).__name__.lower(), ", ".join(sources)
    match value:
        case g.Input(position=number) | g.Scalar(position=number) | g.Size(number=number):
            return f"{kind} {number}"
        case g.Iota():
            return f"iota {_affine(value.function)}"
        case g.Reindex():
            return f"reindex {listed}{_index(value.index)}"
        case g.Reduce() | g.Contract():
            return f"{kind} {listed} dims={list(value.dims)}"
        case g.Scan() | g.Gather():
            return f"{kind} {listed} dim={value.dim}"
        case g.Scatter():
            mode = {"set": "", "add": " accumulate"}.get(value.mode, f" {value.mode}")
            return f"scatter {listed} dim={value.dim}{mode}"
        case g.Update():
            return f"update {sources[0]}{_index(value.index)} with {' where '.join(sources[1:])}"
        case g.Check():
            shown = f" ({', '.join(sources[1:])})" if sources[1:] else ""
            return f"check {sources[0]} else {value.error} {json.dumps(value.message)}{shown}"
        case g.Result():
            routine, sizes = value.call.routine, list(value.call.sizes)
            array = routine.arrays[value.array].buffer.name
            return f"routine @{routine.name}({listed}).{array} sizes={sizes}"
    return f"{kind} {listed}".rstrip()


def print_graph(graph: g.Graph, name: str = "main") -> str:
    names: dict[g.Value, str] = {}
    lines = []
    for value in g.topological([*(target for target, _ in graph.writes), *graph.values]):
        text = _value(value, [names[source] for source in value.sources])
        if isinstance(value, g.Check):
            lines.append(text)
            continue
        names[value] = f"%{len(names)}"
        head = f"{names[value]} = {text} : {value.dtype.short}{list(value.shape)}"
        region = _region([value.body]) if isinstance(value, g.Map) else []
        if isinstance(value, g.Reduce | g.Scan):
            finish = _braced("finish", _region([value.finish]))
            region = _combiner("combine", value.combiner) + finish
        lines += _braced(head, region) if region else [head]
    lines += [f"write {names[new]} to {names[target]}" for target, new in graph.writes]
    lines.append(f"return {', '.join(names[output] for output in graph.outputs)}".rstrip())
    return "\n".join(_braced(f"graph @{name}", lines))


def _body_lines(body: Body) -> list[str]:
    numbering = _Numbering()
    lines = []
    for number, reduction in enumerate(body.reductions):
        inner = numbering.lines(reduction.inputs)
        inputs = numbering.join(reduction.inputs)
        if reduction.contraction:
            inner.append(f"contract {inputs}")
        else:
            inner += _combiner(f"combine {inputs}", reduction.combiner)
        verb = (
            "scan" if reduction.scan else "reduce" + f" over {reduction.over}" * body.is_attention
        )
        lines += _braced(f"%reduction{number} = {verb}", inner)
        numbering.names.clear()

    def stores(per_row: bool) -> Iterator[str]:
        chosen, names = [x for x in body.stores if x.per_row == per_row], numbering.names
        yield from numbering.lines(expr for store in chosen for expr in store.expressions())
        for store in chosen:
            clauses = {"at": store.index, "where": store.mask, "capacity": store.capacity}
            rest = "".join(f" {word} {names[x]}" for word, x in clauses.items() if x is not None)
            verb = "store" if store.mode == "set" else store.mode
            yield f"{verb} {names[store.value]} to %x{store.operand}{rest}"
        names.clear()

    final = []
    if body.check is not None:
        final += [*numbering.lines([body.check]), f"check {numbering.names[body.check]}"]
    final += stores(per_row=False)
    lines += _braced("row_wise", final) if body.row_wise else final
    return [*lines, *stores(per_row=True)]


def print_body(body: Body) -> str:
    """The text shows everything in the body, so it can stand for the body in a cache key."""
    operands = ", ".join(dtype.short if dtype else "iota" for dtype in body.operands)
    scalars = ", ".join(dtype.short for dtype in body.scalars)
    return "\n".join(_braced(f"body ({operands}) ({scalars})", _body_lines(body)))


def _memory(memory: Memory) -> str:
    return f"{memory.role}{memory.number}"


def _kernel(kernel: Kernel, buffers: Sequence[Memory]) -> list[str]:
    lines = [
        f"i{k} in 0..{axis.extent} {'reduction' if axis.reduced else 'parallel'}"
        for k, axis in enumerate(kernel.axes)
    ]
    for k, access in enumerate(kernel.accesses):
        address = _affine(kernel.address(k))
        if k in kernel.body.indirect:
            address += f" + {access.index_stride}*index"
        if access.tile_stride:
            address += f" + {access.tile_stride}*iteration"
        if access.buffer is None:
            lines.append(f"%x{k} = iota {address} : i64")
        else:
            memory = buffers[access.buffer]
            lines.append(f"%x{k} = {_memory(memory)}[{address}] : {memory.dtype.short}")
    for k, (source, dtype) in enumerate(zip(kernel.scalars, kernel.body.scalars, strict=True)):
        text = f"input{source.position}" if isinstance(source, ScalarInput) else repr(source)
        lines.append(f"%scalar{k} = {text} : {dtype.short}")
    return lines + _body_lines(kernel.body)


def print_program(program: Program, name: str = "main", labels: Iterable[int] = ()) -> str:
    """`labels` has a number for each kernel. By default they count from 0."""
    numbers = iter(labels or count())

    def lines(step: Kernel | RoutineKernel | TileLoop) -> list[str]:
        if isinstance(step, TileLoop):
            inner = [line for kernel in step.kernels for line in lines(kernel)]
            return _braced(f"for iteration in 0..{step.iterations}", inner)
        if isinstance(step, RoutineKernel):
            arrays = ", ".join(_memory(program.buffers[buffer]) for buffer in step.buffers)
            call = f"routine @{step.routine.name}({arrays}) sizes={list(step.sizes)}"
            inner = [f"i0 in 0..{step.batch} parallel", call]
        else:
            inner = _kernel(step, program.buffers)
        ops = f" of {', '.join(step.ops)}" if step.ops else ""
        return _braced(f"kernel @{name}.{next(numbers)}{ops}", inner)

    return "\n".join(line for step in program.steps for line in lines(step))


def _inline(expr: Expr, top: bool = True) -> str:
    if expr.op == "const":
        return repr(expr.attr)
    if expr.op == "var":
        return f"%{expr.attr}"
    if expr.op in _INFIX and expr.dtype is I64 and expr.lanes == 1:
        left, right = expr.args
        tight = expr.op == "mul"
        left_text = _inline(left, left.op == "mul" or not tight)
        right_text = _inline(right, right.op == "mul" or expr.op == "add")
        text = f"{left_text} {_INFIX[expr.op]} {right_text}"
        return text if top else f"({text})"
    operands = _with_type(expr, [_inline(operand) for operand in expr.args])
    if expr.op == "splat":
        return operands[0]
    if expr.op in ("cast", "bitcast"):
        operands.append(expr.dtype.short)
    return f"{expr.op}({', '.join(operands + ([] if expr.attr is None else [str(expr.attr)]))})"


def _lanes(statement: loops.Load | loops.Store) -> str:
    text = f"{statement.buffer.name}[{_inline(statement.index)}]"
    if not scalar.is_const(statement.stride, 1):
        text += f" stride {_inline(statement.stride)}"
    if isinstance(statement, loops.Store) and statement.nontemporal is not None:
        text += f" nontemporal {_inline(statement.nontemporal)}"
    return text if statement.count is None else f"{text} first {_inline(statement.count)}"


def statement_lines(s: loops.Statement) -> list[str]:
    match s:
        case loops.Assign():
            return [f"%{s.variable.attr} = {_inline(s.value)} : {type_name(s.variable)}"]
        case loops.Load():
            return [f"%{s.variable.attr} = load {_lanes(s)} : {type_name(s.variable)}"]
        case loops.Store():
            where = "" if s.mask is None else f" where {_inline(s.mask)}"
            return [f"store {_inline(s.value)} to {_lanes(s)}{where} : {type_name(s.value)}"]
        case loops.Prefetch():
            return [f"prefetch {s.count} from {s.buffer.name}[{_inline(s.index)}] into L{s.level}"]
        case loops.Transpose():
            source = f"{s.source.name}[{_inline(s.source_index)}] pitch {_inline(s.source_pitch)}"
            target = f"{s.target.name}[{_inline(s.target_index)}] pitch {_inline(s.target_pitch)}"
            limits = f"first {_inline(s.rows)} by {_inline(s.columns)}"
            tile = f"{s.source.dtype.short}x{s.size}x{s.size}"
            return [f"transpose {source} to {target} {limits} : {tile}"]
        case loops.Allocate():
            name, dtype, space = s.buffer
            return [f"{name} = {space} {_inline(s.length)} : {dtype.short}"]
        case loops.Combine():
            variables, values = (", ".join(map(_inline, x)) for x in (s.variables, s.values))
            return _combiner(f"combine {values} into {variables}", s.combiner)
        case loops.Shuffle():
            source = f"{_inline(s.value)} xor {_inline(s.distance)}"
            return [f"%{s.variable.attr} = shuffle {source} : {type_name(s.variable)}"]
        case loops.LoadMatrices():
            source = f"{s.buffer.name}[{_inline(s.index)}] transposed if {_inline(s.transposed)}"
            return [f"%{s.variable.attr} = load_matrices {source} : {type_name(s.variable)}"]
        case loops.Mma():
            product = f"{s.dtype.short} {', '.join(map(_inline, (s.a, s.b, s.addend)))}"
            return [f"%{s.variable.attr} = mma {product} : {type_name(s.variable)}"]
        case loops.View():
            return [f"{s.buffer.name} = view {s.source.name} : {s.buffer.dtype.short}"]
        case loops.Atomic():
            place = f"{s.buffer.name}[{_inline(s.index)}]"
            return [f"atomic {s.op} {_inline(s.value)} to {place} : {type_name(s.value)}"]
        case loops.For():
            step = "" if scalar.is_const(s.step, 1) else f" step {_inline(s.step)}"
            kind = "" if s.kind == "serial" else f"{s.kind} "
            bounds = f"{_inline(s.start)} to {_inline(s.stop)}{step}"
            return _braced(f"{kind}for %{s.variable.attr} = {bounds}", _block(s.body))
        case loops.If():
            then = _braced(f"if {_inline(s.condition)}", _block(s.then))
            return then[:-1] + _braced("} else", _block(s.otherwise)) if s.otherwise else then
    return [type(s).__name__.lower()]


def _block(block: loops.Block) -> list[str]:
    return [line for statement in block for line in statement_lines(statement)]


def _signature(buffers: Iterable[loops.Buffer], scalars: Iterable[Expr]) -> str:
    parameters = [f"{buffer.name}: {buffer.dtype.short}*" for buffer in buffers]
    return ", ".join(parameters + [f"%{x.attr}: {type_name(x)}" for x in scalars])


def print_function(function: loops.Function, name: str = "main") -> str:
    head = f"loops @{name}({_signature(function.buffers, function.scalars + function.sizes)})"
    return "\n".join(_braced(head, _block(function.body)))


def print_routine(routine: loops.Routine) -> str:
    signature = _signature((array.buffer for array in routine.arrays), routine.sizes)
    modes = ", ".join("r" * x.read + "w" * x.written + " shared" * x.shared for x in routine.arrays)
    head = f"{'uniform ' * routine.uniform}routine @{routine.name}({signature}) modes=[{modes}]"
    return "\n".join(_braced(head, _block(routine.body)))
