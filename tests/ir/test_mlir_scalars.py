"""Scalar ops, sizes and loops in MLIR, from modules that are built here and by no op."""

from itertools import product

import numpy as np
import pytest

from flowjit.ir import build, build_module, dtypes, loops, scalar
from flowjit.ir import graph as g
from flowjit.ir import module as m
from flowjit.ir.interpreter.graph import run_graph
from flowjit.ir.loop_builder import RoutineBuilder
from flowjit.ir.mlir import print_mlir
from flowjit.ir.size_expr import Evaluator, SizeExpr, symbol
from tests import mlir

pytestmark = pytest.mark.slow
SOURCE = m.Source("test")


def _module(values, inputs):
    callee = m.Callee("test", g.Graph(tuple(values)))
    call = build_module.call(callee, [getattr(x, "whole", x) for x in inputs], SOURCE)
    return m.Module("test", tuple(inputs), (), (call,), tuple(x.whole for x in call.results))


def _edges(dtype):
    if dtype.kind == "float":
        large = [255.5, 300.0, 65520.0, 2.0**31, 2.0**31 - 128, 2.0**40, 2.0**63, 1e-40, np.inf]
        sizes = [0.0, 0.3, 1.0, 1 + 2.0**-8 + 2.0**-30, 2.5, *large]
        numbers = [np.nan, *sizes, *(-x for x in sizes)]
    else:
        least, greatest = dtypes.value_range(dtype)
        numbers = [least, greatest, greatest // 2 + 1, 0, 1, 2, 3, 7, -1, -3, 2**24 + 2**16 + 1]
    with np.errstate(all="ignore"):
        return np.array(numbers).astype(dtypes.to_numpy(dtype))


def _defined(op, left, right):
    """Replaces a second operand for which `op` is undefined."""
    if left.dtype.kind == "float" or op not in ("quot", "rem", "pow", "shl", "shr"):
        return right
    if op in ("shl", "shr"):
        return right & (left.dtype.bits - 1)
    bad = right < 0 if op == "pow" else scalar.eq(right, 0) | scalar.eq(~right, 0)
    return scalar.select(bad, 5, right)


_UNARY = "neg abs not sqrt floor trunc exp log tanh sin cos tan".split()
_ROUNDED = "exp log tanh sin cos tan pow".split()


def _scalar_bodies(dtype, rounded):
    left, right = (scalar.arg(k, dtype) for k in range(2))
    for op, kinds in scalar.OPS.items():
        takes = dtype.kind in kinds and dtype not in dtypes.HALVES
        takes &= op != "mul_high" or dtype is dtypes.I64
        if takes and rounded == (op in _ROUNDED and dtype.kind == "float"):
            operands = left, _defined(op, left, right), left
            yield scalar.apply(op, *operands[: 1 if op in _UNARY else 2 + (op == "fma")])
    for other in () if rounded else dtypes.ALL:
        yield scalar.cast(left, other)
        if other.itemsize == dtype.itemsize and dtypes.BOOL not in (dtype, other):
            yield scalar.bitcast(left, other)
    if not rounded:
        # Each edge as a constant, where the argument has its bits.
        found, bits = right, dtypes.same_size_integer(dtype)
        own = (scalar.cast if dtype is dtypes.BOOL else scalar.bitcast)(left, bits)
        for x in _edges(dtype):
            is_here = scalar.eq(own, x.view(dtypes.to_numpy(bits)).item())
            found = scalar.select(is_here, scalar.const(dtype, x.item()), found)
        yield found


@pytest.mark.parametrize("rounded", [False, True])
def test_every_scalar_op_and_cast_at_the_edges(rounded):
    runs = {}
    for dtype in (dtypes.F32, dtypes.F64) if rounded else dtypes.ALL:
        arrays = [x.ravel() for x in np.meshgrid(_edges(dtype), _edges(dtype))]
        shape = arrays[0].shape
        sources = tuple(g.Input(dtype, shape, (), k) for k in range(2))
        maps = [g.Map(x.dtype, shape, sources, x) for x in _scalar_bodies(dtype, rounded)]
        module = _module(maps, [build_module.row_major(dtype, shape, name) for name in "ab"])
        expected = run_graph(g.Graph(tuple(maps)), arrays).outputs
        runs[dtype.name] = mlir.Run(print_mlir(module), arrays), expected
    mlir.check(runs, ulps=4 * rounded, each=True)


def test_numbers_that_are_given_at_each_run():
    values = [g.Scalar(dtype, (2,), (), k) for k, dtype in enumerate([dtypes.F32, dtypes.I8])]
    text = print_mlir(_module(values, [m.NumberInput("rate"), m.NumberInput("step")]))
    expected = [np.full(2, 0.1, np.float32), np.full(2, -3, np.int8)]
    mlir.check({"": (mlir.Run(text, [0.1, -3]), expected)})


def test_a_routine_with_any_step_a_masked_store_and_a_failure():
    @RoutineBuilder.define("mark")
    def mark(b):
        given, marks = b.array("given", dtypes.I64, "in"), b.array("marks", dtypes.I64, "inout")
        start, stop, step = (b.load(given, k) for k in range(3))
        with b.when(start < 0):
            b.emit(loops.Fail())
        count = b.variable(scalar.index(0))
        with b.loop("i", start, stop, step) as i:
            b.assign(count, count + 1)
            b.store(marks, i, count, mask=scalar.ne(i, 3))

    shapes = (5, 3), (5, 8)
    values = build.call(mark(), (5,), (), *(g.Input(dtypes.I64, shapes[k], (), k) for k in (0, 1)))
    text = print_mlir(_module(values, [build_module.row_major(dtypes.I64, x) for x in shapes]))
    ranges = np.array([(0, 8, 3), (7, -1, -2), (6, 1, -3), (2, 5, -1), (5, 2, 2)])
    arrays = [ranges, np.zeros(shapes[1], np.int64)]
    mlir.check({"": (mlir.Run(text, arrays), run_graph(g.Graph(values), arrays).outputs)})
    failed = mlir.execute({"": mlir.Run(text, [-ranges, arrays[1]])})[""]
    assert failed == mlir.Failure("a routine has failed")


def test_every_function_of_sizes():
    n = symbol("n")
    below, half = SizeExpr("sub", (2, n)), SizeExpr("truediv", (n, 2))
    binary = "eq ne lt le add sub mul floordiv mod truediv min max".split()
    sizes = [SizeExpr(op, (below, y)) for op, y in product(binary, [3, -3, n])]
    sizes += [SizeExpr(op, (half, n)) for op in binary if op not in ("floordiv", "mod")]
    sizes += [SizeExpr(op, (x,)) for op in ("int", "float", "floor", "ceil") for x in (n, half)]
    sizes += [SizeExpr("sqrt", (n,)), SizeExpr("log", (n,)), SizeExpr("pow", (n, -0.5))]
    # The input has 3*n + 1 elements.
    x = m.Variable(dtypes.U8, (SizeExpr("add", (SizeExpr("mul", (3, n)), 1)),), (1,), "x")
    values = [g.Size(dtypes.F64, (), (), size) for size in sizes]
    call = build_module.call(m.Callee("sizes", g.Graph(tuple(values))), [], SOURCE)
    outputs = tuple(y.whole for y in call.results)
    text = print_mlir(m.Module("sizes", (x,), (), (call,), outputs, ("n",)))
    runs = {
        k: (
            mlir.Run(text, [np.zeros(3 * k + 1, "B")]),
            np.array([*map(Evaluator({"n": k}), sizes)], "d"),
        )
        for k in (1, 7)
    }
    mlir.check(runs, ulps=1)
    with pytest.raises(NotImplementedError, match="no size of an input gives the value of n"):
        print_mlir(m.Module("sizes", (), (), (call,), outputs, ("n",)))
