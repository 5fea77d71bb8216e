"""The emitter: writes a function of the loop level as Python source for Numba.

The source calls the intrinsics of `arithmetic` and `memory` by name, and names types such as
`f32x16`. Intrinsics broadcast scalars and literals to the type of their other operands. Index
arithmetic uses Python's operators, for which Numba assumes that nothing overflows.
"""

import keyword

from flowjit.ir import loops, scalar
from flowjit.ir.dtypes import BOOL, I64
from flowjit.ir.loop_builder import BEGIN, BLOCK, BLOCKS, END, SIZES, THREAD
from flowjit.ir.printer import type_name
from flowjit.ir.scalar import Expr, IRError

FUNCTION_NAME = "kernel"

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "and": "&", "lt": "<", "le": "<=", "eq": "=="}
RENAMED = {
    "and": "bit_and",
    "or": "bit_or",
    "xor": "bit_xor",
    "not": "bit_not",
    "min": "minimum",
    "max": "maximum",
    "abs": "absolute",
    "pow": "power",
}


def _type(expr: Expr) -> str:
    return type_name(expr).replace("bool", "b1")


def _name(name: str) -> str:
    if not name.isidentifier() or not name.isascii() or keyword.iskeyword(name):
        raise IRError(f"{name!r} cannot name a variable")
    return name


class _Emitter:
    def __init__(self, function: loops.Function) -> None:
        self.lines: list[str] = []
        # Variables that hold the user's numbers, which must wrap around when they overflow.
        self.data = set(function.scalars)
        self.wraps = function.wraps

    def _holds_data(self, expr: Expr) -> bool:
        return self.wraps or not self.data.isdisjoint(scalar.walk([expr]))

    def expr(self, expr: Expr, bare: bool = True) -> str:
        """Text whose Numba type is exactly that of `expr`. Unless `bare`, it has parentheses."""
        match expr.op:
            case "var":
                return _name(expr.attr)
            case "const" if expr.lanes == 1 and expr.dtype in (I64, BOOL):
                return self._uncast(expr)
            case "const" | "splat":
                return f"cast({self._uncast(expr)}, {_type(expr)})"
            case "cast" | "bitcast" | "ramp" | "first_lanes":
                return f"{expr.op}({', '.join([*map(self.expr, expr.args), _type(expr)])})"
            case "half":
                return f"{('lower', 'upper')[expr.attr]}_half({self.expr(expr.args[0])})"
            case "count_true" | "compress":
                return f"{expr.op}({self._list(*expr.args)})"
            case "select":
                return f"select({self.expr(expr.args[0])}, {self._operands(expr.args[1:])})"
        indexing = expr.lanes == 1 and expr.args[0].dtype is I64 and not self._holds_data(expr)
        if expr.op not in _OPERATORS or not indexing:
            return f"{RENAMED.get(expr.op, expr.op)}({self._operands(expr.args)})"
        left, right = expr.args
        summing = expr.op in ("add", "sub", "lt", "le", "eq")
        left_bare = left.op == "mul" or (summing and left.op in ("add", "sub"))
        right_bare = summing and right.op == "mul"
        text = f"{self.expr(left, left_bare)} {_OPERATORS[expr.op]} {self.expr(right, right_bare)}"
        return text if bare else f"({text})"

    def _list(self, *exprs: Expr) -> str:
        return ", ".join(map(self.expr, exprs))

    def _uncast(self, expr: Expr) -> str:
        """Text without a cast, which an intrinsic will broadcast to the type of `expr`."""
        # `nan` and `inf` are in scope, so any number's `repr` is valid.
        inner = expr.args[0] if expr.op == "splat" else expr
        return repr(inner.attr) if inner.op == "const" else self.expr(inner)

    def _operands(self, operands: tuple[Expr, ...]) -> str:
        texts = [self._uncast(operand) for operand in operands]
        if all(operand.op in ("const", "splat") for operand in operands):
            texts[0] = self.expr(operands[0])
        return ", ".join(texts)

    def _access(self, verb: str, place: str, s: loops.Load | loops.Store) -> str:
        mask, nontemporal = (s.mask, s.nontemporal) if isinstance(s, loops.Store) else (None, None)
        if nontemporal is not None:
            return f"store_nontemporal({place}, {self.expr(nontemporal)})"
        optional = [s.count, None if scalar.is_const(s.stride, 1) else s.stride, mask]
        while optional and optional[-1] is None:
            optional.pop()
        rest = ["None" if x is None else self.expr(x) for x in optional]
        return f"{verb}({', '.join([place, *rest])})"

    def _simple(self, s: loops.Statement) -> list[str]:
        match s:
            case loops.Assign():
                if self._holds_data(s.value):
                    self.data.add(s.variable)
                return [f"{self.expr(s.variable)} = {self.expr(s.value)}"]
            case loops.Load():
                if s.buffer != SIZES:
                    self.data.add(s.variable)
                place = f"{s.buffer.name}, {self.expr(s.index)}, {_type(s.variable)}"
                return [f"{self.expr(s.variable)} = {self._access('load', place, s)}"]
            case loops.Store():
                place = f"{s.buffer.name}, {self._list(s.index, s.value)}"
                return [self._access("store", place, s)]
            case loops.Prefetch():
                span = _type(scalar.splat(scalar.const(s.buffer.dtype, 0), s.count))
                return [f"prefetch_l{s.level}({s.buffer.name}, {self.expr(s.index)}, {span})"]
            case loops.Transpose():
                verb = "transpose_in" if s.source.space == "global" else "transpose_out"
                target = f"{s.target.name}, {self._list(s.target_index, s.target_pitch)}"
                source = f"{s.source.name}, {self._list(s.source_index, s.source_pitch)}"
                limits = self._list(s.rows, s.columns)
                return [f"{verb}({target}, {source}, {limits}, {s.source.dtype.short}x{s.size})"]
            case loops.Allocate():
                name, length = _name(s.buffer.name), self.expr(s.length)
                element = _type(scalar.const(s.buffer.dtype, 0))
                if s.buffer.space == "stack":
                    return [f"{name} = on_stack({length}, {element})"]
                if s.buffer.space == "shared":
                    return [f"{name} = shared({length}, {element}, {len(self.lines)})"]
                return [f"{name} = view(scratch, {element})", f"scratch = after({name}, {length})"]
            case loops.Barrier():
                return ["barrier()"]
            case loops.Shuffle():
                self.data.add(s.variable)
                return [f"{self.expr(s.variable)} = shuffle({self._list(s.value, s.distance)})"]
            case loops.View():
                return [f"{_name(s.buffer.name)} = view({s.source.name}, {s.buffer.dtype.short})"]
            case loops.LoadMatrices():
                place = f"{s.buffer.name}, {self._list(s.index, s.transposed)}"
                return [f"{self.expr(s.variable)} = load_matrices({place}, {_type(s.variable)})"]
            case loops.Mma():
                operands = self._list(s.addend, s.a, s.b)
                return [f"{self.expr(s.variable)} = mma({operands}, {s.dtype.short})"]
            case loops.Atomic():
                return [f"atomic_{s.op}({s.buffer.name}, {self._list(s.index, s.value)})"]
            case loops.Combine():
                raise IRError("a schedule did not lower a combine statement")
        return ["return 1"]

    def block(self, block: loops.Block, depth: int) -> None:
        indent = "    " * depth
        for s in block:
            if isinstance(s, loops.For) and s.step.op != "const":
                # `range` would begin by dividing by the step.
                counter = self.expr(s.variable)
                self.lines.append(f"{indent}{counter} = {self.expr(s.start)}")
                self.lines.append(f"{indent}while {self.expr(s.variable < s.stop)}:")
                self.block((*s.body, loops.Assign(s.variable, s.variable + s.step)), depth + 1)
            elif isinstance(s, loops.For):
                step = [] if scalar.is_const(s.step, 1) else [s.step]
                bounds = self._list(s.start, s.stop, *step)
                self.lines.append(f"{indent}for {self.expr(s.variable)} in range({bounds}):")
                self.block(s.body, depth + 1)
            elif isinstance(s, loops.If):
                self.lines.append(f"{indent}if {self.expr(s.condition)}:")
                self.block(s.then, depth + 1)
                if s.otherwise:
                    self.lines.append(f"{indent}else:")
                    self.block(s.otherwise, depth + 1)
            else:
                self.lines += [indent + line for line in self._simple(s)]
        if not block:
            self.lines.append(f"{indent}pass")


def emit(function: loops.Function) -> str:
    """The source, whose annotations give the signature. On a CPU it returns 1 if a check fails."""
    parameters = [
        f"{_name(buffer.name)}: pointer({_type(scalar.const(buffer.dtype, 0))})"
        for buffer in function.buffers
    ]
    parameters += [f"{_name(x.attr)}: {_type(x)}" for x in function.scalars]
    emitter, bounds = _Emitter(function), ""
    if function.threads:
        frame = [f"{_name(x.attr)}: i64" for x in function.sizes]
        emitter.lines += [f"    {x.attr} = {x.attr}_number()" for x in (THREAD, BLOCK)]
        emitter.lines.append(f"    {BLOCKS.attr} = block_count()")
        bounds = f" -> launch_bounds({function.threads}, {function.min_blocks})"
        allocations = [s for s in function.body if isinstance(s, loops.Allocate)]
        if any(s.buffer.space == "scratch" for s in allocations):
            emitter.lines.append("    scratch = dynamic_shared()")
    else:
        tasks = [f"{x.attr}: i64" for x in (BEGIN, END)]
        frame = [f"{SIZES.name}: pointer(i64)", *tasks, "scratch: pointer(u8)"]
    emitter.block(function.body, 1)
    rows = [parameters, *(frame[k : k + 4] for k in range(0, len(frame), 4))]
    head = [f"def {FUNCTION_NAME}(", *(f"    {', '.join(x)}," for x in rows if x), f"){bounds}:"]
    return "\n".join([*head, *emitter.lines, *["    return 0"] * (not function.threads), ""])
