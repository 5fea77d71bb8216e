import numpy as np
import pytest

import flowjit as flow
from flowjit.ir import scalar
from flowjit.ir.cost import expanded_size
from flowjit.ir.dtypes import F32, F64
from flowjit.lowering import vector_math
from flowjit.lowering.target import find_target


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("op", ["exp", "log", "tanh", "sin", "cos", "tan", "pow", "sqrt"])
def test_the_expanded_size_is_close_to_what_an_op_expands_to(op, dtype):
    def both_sides(condition, rare, usual):
        return tuple(scalar.select(condition, *pair) for pair in zip(rare, usual, strict=True))

    x = scalar.apply(op, *(scalar.node("var", dtype, attr=x) for x in "xy"[: 1 + (op == "pow")]))
    expanded = scalar.walk(vector_math.expand([x], find_target("cpu:x86-64-v3"), both_sides))
    statements = sum(expr.op not in ("const", "var") for expr in expanded)
    assert expanded_size([x]) == pytest.approx(statements, rel=0.1)


@pytest.mark.parametrize("step", [flow.sin, lambda x: x**x], ids=["sin", "pow"])
def test_a_longer_chain_has_no_more_source_to_compile(step):
    def lines(rounds):
        def chain(x):
            for _ in range(rounds):
                x = step(x * 1.0001)
            return x

        return flow.dump(flow.compile(chain), flow.empty(100), stage="numba").count("\n")

    assert lines(100) < 2.1 * lines(8) < 10_000


@pytest.mark.parametrize("length", [3, 64, 77])
def test_a_long_body_is_emitted_once(length):
    @flow.op
    def long(x):
        for _ in range(32):
            x = (x + 0.25).tanh()
        return x

    expected = given = np.linspace(-2, 2, length, dtype=np.float32)
    for _ in range(32):
        expected = np.tanh(expected + 0.25)
    assert flow.dump(long, flow.from_numpy(given), stage="numba").count("copysign(") == 32
    np.testing.assert_allclose(long(flow.from_numpy(given)).numpy(), expected, rtol=1e-5)
