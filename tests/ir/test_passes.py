"""The passes from a graph to kernels, and random graphs run at each level of the IR."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

from flowjit.ir import affine, build, combiners, loops, printer, scalar
from flowjit.ir import graph as g
from flowjit.ir.dtypes import BF16, F16, F32, I64
from flowjit.ir.fusion import after_each_pass
from flowjit.ir.fusion.limits import Limits
from flowjit.ir.interpreter.graph import run_graph
from flowjit.ir.kernel import Body, Store
from flowjit.ir.loop_builder import LoopBuilder
from flowjit.ir.passes import to_kernels
from tests import support
from tests.stages import assert_same_outcome, lower, run_as_kernels, run_as_loops
from tests.support import MACHINES, generators


def tensor(position, *shape, dtype=F32):
    return g.Input(dtype, shape, (), position)


def test_a_chain_fuses_and_contiguous_axes_merge():
    x, y = tensor(0, 4, 5), tensor(1, 4, 5)
    graph = g.Graph((build.map_(lambda a: a * 2.0, build.map_(lambda a, b: a + b, x, y)),))
    assert printer.print_graph(graph).splitlines()[3:7] == [
        "  %2 = map %0, %1 : f32[4, 5] {",
        "    %s0 = add %arg0, %arg1 : f32",
        "    yield %s0",
        "  }",
    ]
    assert printer.print_program(
        to_kernels(graph, {0: (5, 1), 1: (5, 1)}, ((5, 1),))
    ).splitlines() == [
        "kernel @main.0 {",
        "  i0 in 0..20 parallel",
        "  %x0 = input0[i0] : f32",
        "  %x1 = input1[i0] : f32",
        "  %x2 = output0[i0] : f32",
        "  %0 = read %x0 : f32",
        "  %1 = read %x1 : f32",
        "  %2 = add %0, %1 : f32",
        "  %3 = mul %2, 2.0 : f32",
        "  store %3 to %x2",
        "}",
    ]


def test_a_reduction_and_its_readers_along_the_row_are_one_kernel():
    x = tensor(0, 2, 3, dtype=I64)
    least = build.broadcast(build.reduce(combiners.min_max(I64, "min"), [1], x), x.shape, [0])
    graph, data = (
        g.Graph((build.map_(lambda a, b: a - b, x, least),)),
        [np.array([[3, 1, 2], [5, 9, 7]])],
    )
    (kernel,) = lower(graph, data).kernels
    assert kernel.body.row_wise
    assert run_graph(graph, data).outputs[0].tolist() == [[2, 0, 1], [0, 4, 2]]


@pytest.mark.parametrize(("mirrored", "temporaries"), [(False, 0), (True, 1)])
def test_a_write_is_in_place_only_if_it_reads_where_it_writes(mirrored, temporaries):
    x, data = tensor(0, 4, dtype=I64), [np.arange(4)]
    source = build.reindex(x, (4,), (affine.Affine(3, ((0, -1),)),)) if mirrored else x
    graph = g.Graph(writes=((x, build.update(x, build.map_(lambda a: a + 10, source))),))
    assert sum(memory.role == "temporary" for memory in lower(graph, data).buffers) == temporaries
    assert run_as_kernels(graph, data)[2][0].tolist() == [10, 11, 12, 13][:: -1 if mirrored else 1]


def test_a_failed_check_comes_before_every_write():
    x = tensor(0, 3, dtype=I64)
    graph = g.Graph(
        writes=((x, build.update(x, build.size(0))),),
        checks=(build.check(build.map_(lambda a: a < 2, x), "IndexError", "too large"),),
    )
    assert run_as_kernels(graph, [np.arange(3)]) == (1, [], {})


def random_graph(rng):
    """Integer values, all of one square shape so that any two can be operands of one op."""
    n = int(rng.choice([1, 2, 5, 11]))
    shape, (i, j) = (n, n), affine.identity(2)
    inputs = [tensor(k, n, n, dtype=I64) for k in range(2)]
    values = [*inputs, build.iota(shape, [1, 3])]
    for _ in range(rng.integers(1, 8)):
        a, b = (values[k] for k in rng.integers(len(values), size=2))
        dim, mask = int(rng.integers(2)), build.map_(lambda x: scalar.eq(x & 1, 0), b)
        indices = build.map_(lambda x, size: scalar.minimum(x & 15, size - 1), b, build.size(n))
        combiner = [combiners.sum_(I64), combiners.min_max(I64, "max")][rng.integers(2)]
        operands = build.broadcast(a, (n, n, n), [0, 2]), build.broadcast(b, (n, n, n), [2, 1])
        choices = [
            build.map_(lambda x, y: x - y * 3, a, b),
            build.reindex(a, shape, (j, i)),
            build.reindex(a, shape, (affine.Affine(n - 1, ((0, -1),)), j)),
            build.broadcast(build.reduce(combiner, [dim], a), shape, [int(rng.integers(2))]),
            build.broadcast(build.reduce(combiner, [0, 1], a), shape),
            build.contract(*operands, [2]),
            build.gather(a, dim, indices),
            build.scatter(a, dim, indices, b, accumulate=bool(rng.integers(2))),
            build.update(a, b, mask),
            build.materialize(a),
        ]
        values.append(choices[rng.integers(len(choices))])
    other = values[rng.integers(len(values))]
    writes = ((inputs[0], build.update(inputs[0], other)),) if rng.random() < 0.5 else ()
    outputs = (values[-1], values[rng.integers(len(values))])[: rng.integers(1, 3)]
    return g.Graph(outputs, writes), [
        support.array(rng, shape, "int64", special=False) for _ in inputs
    ]


@given(generators)
def test_passes_keep_the_meaning_of_any_graph(rng):
    for _ in range(15):
        graph, data = random_graph(rng)
        assert_same_outcome(run_as_kernels(graph, data), run_graph(graph, data))


@given(generators)
def test_each_fusion_pass_verifies_and_keeps_the_meaning_of_any_graph(rng):
    for _ in range(3):
        graph, data = random_graph(rng)
        expected, limits = run_graph(graph, data), Limits(rows=2, block_bytes=64)
        for _, program in after_each_pass(lower(graph, data), limits):
            assert_same_outcome(run_as_kernels(graph, data, program), expected)


@given(generators)
def test_schedules_keep_the_meaning_of_any_graph(rng):
    graph, data = random_graph(rng)
    target = MACHINES[rng.choice(list(MACHINES))][0]
    assert_same_outcome(run_as_loops(graph, data, target), run_graph(graph, data))


def test_a_single_kernel_reads_before_it_writes_and_stores_once_for_each_row():
    x, y = tensor(0, 4, 37), tensor(1, 4, 37)
    sums = build.reduce(combiners.sum_(F32), [1], x)
    shares = build.map_(lambda a, s: a / s, x, build.broadcast(sums, x.shape, [0]))
    swaps = (x, build.update(x, y)), (y, build.update(y, x))
    data = [np.arange(1, 149, dtype=np.float32).reshape(4, 37) * k for k in (1, 2)]
    for graph in (g.Graph((shares, sums), (), (), True), g.Graph((), swaps, (), True)):
        assert len(lower(graph, data).kernels) == 1
        for target, _ in MACHINES.values():
            assert_same_outcome(run_as_loops(graph, data, target), run_graph(graph, data))


def test_updates_of_an_empty_value_copy_nothing_else():
    joined = g.Empty(F32, (5,), ())
    for k, (length, start) in enumerate([(2, 0), (3, 2)]):
        place = (affine.Affine(start, ((0, 1),)),)
        joined = g.Update(F32, (5,), (joined, tensor(k, length)), place)
    graph, data = g.Graph((joined,)), [np.float32([1, 2]), np.float32([3, 4, 5])]
    assert len(lower(graph, data).kernels) == 2
    assert run_as_kernels(graph, data)[1][0].tolist() == [1, 2, 3, 4, 5]


def test_the_text_for_a_cache_key_shows_the_type_of_a_constant_and_a_merge():
    casts = (scalar.cast(scalar.const(half, 0.1), F32) for half in (F16, BF16))
    assert len({printer.print_body(Body((F32,), (), (), (Store(0, x),))) for x in casts}) == 2
    total, state = combiners.sum_(I64), (LoopBuilder().declare("total", I64),)
    namesake = replace(total, merge=combiners.product(I64).merge)
    first, second = (loops.Combine(x, state, state) for x in (total, namesake))
    assert printer.statement_lines(first) != printer.statement_lines(second)


def test_a_parallel_assignment_can_swap():
    b = LoopBuilder()
    x, y = b.declare("x", I64), b.declare("y", I64)
    b.assign_all((x, y), (y, x))
    values = {x: 1, y: 2}
    for s in b.finish():
        values[s.variable] = values[s.value]
    assert (values[x], values[y]) == (2, 1)
