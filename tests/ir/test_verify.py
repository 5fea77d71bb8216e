"""The verifiers reject malformed IR, and name the pass that made it."""

from dataclasses import replace

import pytest

from flowjit.ir import affine, build, combiners, loops, scalar, verify
from flowjit.ir import graph as g
from flowjit.ir.dtypes import BOOL, F16, F32, I64
from flowjit.ir.loop_builder import THREAD, LoopBuilder, RoutineBuilder
from flowjit.ir.passes import to_kernels
from flowjit.ir.scalar import IRError

X = g.Input(F32, (4,), (), 0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: scalar.arg(0, F32) + scalar.arg(1, I64), "mixes f32 and i64"),
        (lambda: scalar.arg(0, F16) * 2.0, "not defined for f16"),
        (lambda: scalar.arg(0, I64) + 0.5, "not a constant"),
        (lambda: bool(scalar.arg(0, F32) < 0.0), "no truth value"),
    ],
)
def test_scalar_expressions_are_typed(make, message):
    with pytest.raises(IRError, match=message):
        make()


def test_a_graph_may_not_read_past_its_source():
    shifted = build.reindex(X, (4,), (affine.Affine(1, ((0, 1),)),))
    with pytest.raises(IRError, match=r"(?s)after slicing: reindex.*%0\[i0 \+ 1\]"):
        verify.verify_graph(g.Graph((shifted,)), after="slicing")


@RoutineBuilder.define("copy_first")
def _copy_first(b):
    source, target = b.array("x", F32, "in"), b.array("y", F32, "out")
    b.store(target, 0, b.load(source, 0))


INDICES, MASK = g.Input(I64, (4,), (), 1), g.Input(BOOL, (4,), (), 2)
VALUES = {
    "map": lambda: build.map_(abs, X),
    "reduce": lambda: build.reduce(combiners.product(F32), [0], X),
    "scan": lambda: build.scan(combiners.product(F32), 0, X),
    "contract": lambda: build.contract(X, X, [0]),
    "gather": lambda: build.gather(X, 0, INDICES),
    "scatter": lambda: build.scatter(X, 0, INDICES, X, False),
    "compact": lambda: build.compact(X, MASK, INDICES),
    "update": lambda: build.update(X, X, MASK),
    "materialize": lambda: build.materialize(X),
    "result": lambda: build.call(_copy_first(), (), (), X, (1,))[0],
}


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("wrong", [{"dtype": F16}, {"shape": (77,)}], ids=["dtype", "shape"])
def test_a_values_type_follows_from_its_sources(kind, wrong):
    value = VALUES[kind]()
    verify.verify_graph(g.Graph((value,)), after="building")
    with pytest.raises(IRError, match=f"after editing: {kind} does not match"):
        verify.verify_graph(g.Graph((replace(value, **wrong),)), after="editing")


def test_a_kernel_may_not_leave_its_buffer():
    program = to_kernels(g.Graph((build.map_(abs, X),)), {0: (1,)}, ((1,),))
    (kernel,) = program.kernels
    longer = replace(kernel, axes=(kernel.axes[0]._replace(extent=5),))
    with pytest.raises(IRError, match="after stretching: operand 0 leaves its buffer"):
        verify.verify_program(replace(program, steps=(longer,)), after="stretching")


def test_a_variable_is_not_visible_after_its_block():
    b = LoopBuilder()
    buffer = b.buffer("x", I64)
    with b.loop("i", 0, 4) as i:
        b.store(buffer, i, 0)
    b.store(buffer, i, 1)
    with pytest.raises(IRError, match="%i is not defined"):
        verify.verify_function(loops.Function((buffer,), (), b.finish()), after="building")


def test_a_parameter_is_never_overwritten():
    first, b = LoopBuilder().declare("first", I64), LoopBuilder()
    b.variable(THREAD & 31, "first")
    function = loops.Function((), (), b.finish(), (first,), 32)
    with pytest.raises(IRError, match="the parameter %first is overwritten"):
        verify.verify_function(function, after="building")


def test_scratch_memory_is_not_allocated_inside_a_loop():
    b = LoopBuilder()
    with b.loop("i", 0, 4), pytest.raises(IRError, match="row must be allocated outside"):
        b.allocate("row", F32, 8)
