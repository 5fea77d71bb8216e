"""Each schedule computes what the op's graph does, in the interpreter and in machine code."""

import re
from functools import partial

import numpy as np
import pytest

import flowjit as flow
import flowjit.language as fl
from flowjit.compiler.fake_mode import FakeMode, LoggingMode
from flowjit.core.modes import dispatch_mode
from flowjit.core.op import forget_plans
from flowjit.core.registry import OPS
from flowjit.ir import dtypes
from flowjit.lowering import cpu, scheduler
from flowjit.lowering.numba.emit import emit
from flowjit.lowering.target import find_target
from flowjit.nn import functional as F
from flowjit.runtime import object_code
from flowjit.tools.precompile import variants_for
from tests.lowering.checking_mode import CheckingMode
from tests.samples import Samples
from tests.support import ALL, MACHINES, SEED, matrix, registered, seeded, some

HOST = find_target("cpu")
_OF_EACH_KIND = """
    masked_fill_ argmax sum softmax cumsum matmul conv2d linalg.inv getitem
    scaled_dot_product_attention
""".split()


@pytest.mark.parametrize(("name", "dtype"), registered(take=20))
def test_all_levels_agree(name, dtype):
    entry, targets = OPS[name], [target for target, _ in MACHINES.values()]
    mode = CheckingMode(targets[(SEED + len(name) + ALL.index(dtype)) % len(targets)])
    with dispatch_mode(mode):
        entry.examples(entry.function, Samples(dtypes.by_name(dtype)))
    assert mode.launches


def _positions(shape, below):
    return flow.tensor(np.random.default_rng(0).integers(below, size=shape))


# The schedule that must cut its work into several tasks, the call, and its arguments' shapes.
# No size is a multiple of a vector, so the last task of each has a tail.
SEVERAL_TASKS = {
    "one long row": ("Pointwise", lambda x: x + 1, (50_003,)),
    "broadcast rows": ("Pointwise", lambda x, y: x + y, (71, 703), (703,)),
    "a masked write": ("Pointwise", lambda x: x.masked_fill_(x > 0, 9), (50_003,)),
    "gathered rows": ("Pointwise", lambda x: x[_positions(70, 9)], (9, 703)),
    "scattered rows": (
        "Pointwise",
        lambda x, y: x.index_add_(0, _positions(40, 9), y),
        (9, 1203),
        (40, 1203),
    ),
    "a transpose": ("Transpose", lambda x: x.T.contiguous(), (211, 237)),
    "many rows": ("InnerReduce", lambda x: x.argmax(1), (71, 703)),
    "interleaved rows": ("InnerReduceUnrolled", lambda x: x.sum(1), (71, 703)),
    "a row in chunks": ("InnerReduceUnrolled", lambda x: x.sum(), (70_003,)),
    "passes over rows": ("InnerReduce", lambda x: x.softmax(1), (23, 703)),
    "strips of columns": ("OuterReduce", lambda x: x.amin(0), (11, 4503)),
    "columns in chunks": ("OuterReduce", lambda x: x.sum(0), (523, 131)),
    "passes over columns": ("OuterReduce", lambda x: x.softmax(0), (37, 403)),
    "scans of columns": ("Scan", lambda x: x.cumsum(1), (5, 67, 203)),
    "a matmul": ("Gemm", lambda a, b: a @ b, (37, 29), (29, 131)),
    "a packed matmul": ("Gemm", lambda a, b: a.T @ b.T, (19, 53), (133, 19)),
    "a matmul with blocks of K": ("Gemm", lambda a, b: a @ b, (2, 7, 403), (2, 403, 29)),
    "a convolution": ("Gemm", F.conv2d, (4, 3, 11, 21), (11, 3, 3, 2)),
    "a few rows": ("DotProducts", F.linear, (3, 131), (181, 131)),
    "attention": ("Attention", F.scaled_dot_product_attention, (2, 13, 2), (2, 5, 2), (2, 5, 3)),
    "depthwise": (
        "DepthwiseConv",
        partial(F.conv2d, groups=3),
        (1, 3, 47, 131),
        (3, 1, 2, 2),
    ),
    "a selection": ("CompactionWrite", lambda x: x[x > 0], (25_003,)),
    "small matrices": ("BatchVectorized", lambda x: flow.linalg.det(x), (203, 2, 2)),
    "short sorts": ("PerMatrix", lambda x: x.sort().indices, (59, 15)),
}


@pytest.mark.parametrize(
    ("name", "machine"), matrix(SEVERAL_TASKS, MACHINES, take=len(SEVERAL_TASKS))
)
def test_all_levels_agree_with_several_tasks(name, machine, on_machine):
    on_machine(machine)
    schedule, call, *shapes = SEVERAL_TASKS[name]
    rng = seeded()
    # Sums of small whole numbers are exact in any order.
    given = [flow.tensor(rng.integers(-4, 5, shape).astype(np.float32)) for shape in shapes]
    with dispatch_mode(mode := CheckingMode(MACHINES[machine][0])):
        call(*given)
    shared = [x for x in mode.launches if x.params.tasks > 1 and not x.params.in_order]
    assert schedule in [type(x.variant.schedule).__name__ for x in shared]


def test_every_kind_of_schedule_has_a_case_with_several_tasks():
    kinds = {
        type(variant.schedule).__name__
        for variant in variants_for(_OF_EACH_KIND, [flow.float32], HOST)
    }
    # `CompactionCount` runs before each `CompactionWrite`, with the same tasks.
    assert kinds == {"CompactionCount", *(schedule for schedule, *_ in SEVERAL_TASKS.values())}


@pytest.mark.parametrize("chunks", [1, 2, 3])
@pytest.mark.parametrize("more", [-1, 0, 1])
def test_a_scan_carries_its_total_into_each_chunk(chunks, more):
    array = seeded().integers(-4, 5, chunks * cpu.scan.CHUNK + more)
    np.testing.assert_array_equal(flow.tensor(array).cumsum(0), array.cumsum())


def test_a_scatter_whose_tasks_would_collide_runs_in_order():
    positions = _positions(40_003, 5)
    with dispatch_mode(run := LoggingMode()):
        found = flow.zeros(5).index_add_(0, positions, flow.ones(40_003))
    assert found.tolist() == np.bincount(positions).tolist()
    _, launches = scheduler.schedule_program(run.log[-1].program(), HOST, threads=2)
    assert launches[-1].params.tasks > 1 and launches[-1].params.in_order


@pytest.mark.parametrize(
    ("scatter", "expected"),
    [
        (lambda x, at, values: x.scatter_add(0, at, values), 5050),
        (lambda x, at, values: x.scatter_reduce(0, at, values, "amax"), 100),
    ],
)
def test_a_compiled_scatter_merges_every_value_at_an_expanded_index(scatter, expected):
    at, values = flow.tensor([2]).expand(100), flow.arange(100.0, 0, -1)
    assert flow.compile(scatter)(flow.zeros(4), at, values).tolist() == [0, 0, expected, 0]


def test_a_gpu_splits_a_long_sum_along_its_outer_axis():
    with dispatch_mode(mode := FakeMode()):
        flow.empty(50_000, 2, 8).sum((0, 2))
    (work,) = mode.log
    _, launches = scheduler.schedule_program(work.program(), find_target("cuda:sm_90"))
    first, second = launches
    (partial_sums,) = (axis.extent for axis in second.kernel.axes if axis.reduced)
    assert partial_sums > 1 and first.params.tasks == 2 * partial_sums


def test_tasks_that_would_collide_are_detected(monkeypatch):
    x, rows = flow.zeros(3, 64), _positions(300, 3)
    monkeypatch.setattr(cpu.pointwise, "_indirect_tiling", lambda kernel, elements: None)
    monkeypatch.setattr(cpu.pointwise, "_tasks_collide", lambda kernel, tile: False)
    try:
        with (
            dispatch_mode(CheckingMode(HOST)),
            pytest.raises(AssertionError, match="tasks collide"),
        ):
            x.index_add_(0, rows, flow.ones(300, 64))
    finally:
        forget_plans()


@pytest.mark.slow
@pytest.mark.parametrize("level", some(["v2", "v3", "v4"], 1))
def test_each_kind_of_schedule_compiles_for_each_level(level):
    target = find_target(f"cpu:x86-64-{level}")
    kinds = {
        type(variant.schedule): variant
        for variant in variants_for(_OF_EACH_KIND, [flow.float32], target)
    }
    assert {
        cpu.gemm.Gemm,
        cpu.stream_compaction.CompactionWrite,
        cpu.routine.BatchVectorized,
    } < kinds.keys()
    for variant in kinds.values():
        assert object_code.compile_kernel(emit(variant.loops()), "kernel", target).startswith(
            b"\x7fELF"
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "instruction"),
    [
        (flow.isnan, "vcmpunordps"),
        (flow.exp, "vfmadd...ps"),
        (lambda x: x.amin(1), "vminps"),
        (lambda x: x @ x, "vfmadd...ps"),
        (lambda x: x.view(-1, 4, 4).inverse(), "vdivps"),
    ],
)
@pytest.mark.parametrize(("level", "register"), [("v3", "ymm"), ("v4", "zmm")])
def test_float32_kernels_use_whole_vectors_and_no_doubles(call, instruction, level, register):
    assembly = flow.dump(call, flow.empty(256, 256), stage="asm", target=f"cpu:x86-64-{level}")
    assert re.search(rf"{instruction}\s.*%{register}", assembly)
    assert not re.search(r"\sv(add|mul|div|fmadd...|cvtps2)[ps]d\s", assembly)


@pytest.mark.parametrize(("side", "copies"), [(8, 0), (64, 1), (4096, 1), (4097, 0)])
def test_a_medium_transposed_operand_is_copied_by_a_precompiled_kernel(side, copies):
    x = flow.empty(side, side, dtype=flow.float32)
    assert flow.dump(flow.add, x, x.T, stage="loops").count("Transpose()") == copies
    variants = variants_for(["add"], [flow.float32], find_target("cpu"))
    assert cpu.transpose.Transpose() in {variant.schedule for variant in variants}


def test_arithmetic_on_subscripts_wraps_around():
    large = 6364136223846793005  # A multiple of 5, until a product overflows.

    @flow.op
    def remainders(x):
        return lambda i: x[i] + i * large % 5

    @flow.op
    def signs(x):
        return lambda i: fl.sum(lambda k: x[i, k]) + fl.where(i * large < 0, 1, 0)

    @flow.op
    def of_a_sum(x):
        return lambda i: x[i] + fl.sum(lambda k: i + k, over=2) * large % 5

    zeros, i = flow.zeros(8, 64, dtype=flow.int64), np.arange(8)
    np.testing.assert_array_equal(remainders(zeros[:, 0]), i * large % 5)
    np.testing.assert_array_equal(signs(zeros), i * large < 0)
    np.testing.assert_array_equal(of_a_sum(zeros[:, 0]), (2 * i + 1) * large % 5)


def test_code_that_calls_an_unknown_helper_is_refused():
    fmod = flow.dump(flow.fmod, flow.empty(3).double(), 2.0, stage="numba")
    code = object_code.compile_kernel(fmod, "kernel", find_target("cpu"))
    with pytest.raises(RuntimeError, match="would call xmod"):
        object_code.check_symbols(code.replace(b"fmod\0", b"xmod\0"))


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("stride", [1, 2])
def test_a_depthwise_convolution_stays_in_bounds(stride, machine):
    x, weight = flow.arange(2 * 10 * 37.0).view(1, 2, 10, 37) % 7, flow.ones(2, 1, 2, 3)
    convolve = partial(flow.nn.functional.conv2d, x, weight, flow.ones(2), stride, groups=2)
    assert "DepthwiseConv(" in flow.dump(convolve, stage="loops")
    with dispatch_mode(CheckingMode(MACHINES[machine][0])):
        found = convolve()
    windows = np.lib.stride_tricks.sliding_window_view(x.numpy(), (2, 3), (2, 3))
    np.testing.assert_array_equal(found, windows[:, :, ::stride, ::stride].sum((4, 5)) + 1)


def test_a_number_gives_its_sign_to_a_float16():
    """LLVM would round the number from float64 to float16, with a helper that may be missing."""
    rounded = flow.compile(lambda x: x - flow.full_like(x, -2.75).round())
    assert rounded(flow.arange(20).half()).tolist() == list(range(3, 23))
