"""Fused kernels and users' ops compile for a GPU, and agree there with the CPU."""

import numpy as np
import pytest

import flowjit as flow
from flowjit.compiler.fake_mode import FakeMode, fake_leaf
from flowjit.core.modes import dispatch_mode
from flowjit.lowering import scheduler
from flowjit.runtime import object_code
from flowjit.runtime.array import layout
from tests import definitions, fusible
from tests.cuda.test_compile import TARGETS, check_variant
from tests.cuda.test_ops import assert_agree
from tests.support import some

CASES = {
    f"compiled {name}": (flow.compile(x.function), x.function, x.shapes(19, 44))
    for name, x in fusible.EXAMPLES.items()
} | {f"op {name}": (x.op, x.op, x.shapes(3, 19, 44)) for name, x in definitions.EXAMPLES.items()}


@pytest.mark.parametrize("name", some(CASES, 5))
def test_results(name, gpu):
    ours, eager, shapes = CASES[name]
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape).astype(np.float32) for shape in shapes]
    assert_agree(fusible.results(ours, arrays, "cuda"), fusible.results(eager, arrays), 32)


@pytest.mark.parametrize("name", some(CASES, 4))
def test_cubins(name):
    function, _, shapes = CASES[name]
    with dispatch_mode(mode := FakeMode()):
        function(*(fake_leaf(layout(flow.float32, shape)) for shape in shapes))
    programs = [work.program(TARGETS[0]) for work in mode.log]
    variants = {x.variant for p in programs for x in scheduler.schedule_program(p, TARGETS[0])[1]}
    assert variants
    for variant in variants:
        check_variant(variant, in_float32=True)


@pytest.mark.parametrize("name", some([name for name in CASES if "update" not in name], 2))
def test_gradients(name, gpu):
    ours, eager, shapes = CASES[name]
    rng, found = np.random.default_rng(0), []
    arrays = [rng.random(shape) + 0.5 for shape in shapes]
    for function, place in ((ours, "cuda"), (eager, "cpu")):
        inputs = [flow.tensor(x, device=place, requires_grad=True) for x in arrays]
        result = function(*inputs)
        first = result[0] if isinstance(result, tuple) else result
        found.append(flow.autograd.grad(first.square().sum(), inputs))
    for on_gpu, on_cpu in zip(*found, strict=True):
        np.testing.assert_allclose(on_gpu.cpu().numpy(), on_cpu.numpy(), 1e-9, 1e-9)


def _column_statistics(x):
    return [x.sum(0), x.amin(0), x.amax(0), x.var(0), x.argmin(0), x.argmax(0), (x > 0).sum(0)]


def _column_counts(x):
    return [(x > k).sum(0) for k in range(8)]


@pytest.mark.parametrize("function", [_column_statistics, _column_counts])
def test_many_fused_reductions_fit_in_shared_memory(function):
    x = flow.empty(64, 1024, dtype=flow.float16)
    source = flow.dump(flow.compile(function), x, stage="numba", target="cuda:sm_90")
    assert object_code.compile_kernel(source, "k", TARGETS[1]).startswith(b"\x7fELF")


def test_a_profile(gpu):
    x = flow.ones(300, device="cuda")
    with flow.profile() as profile:
        flow.compile(lambda x: x * 2 + 1)(x)
    (row,) = profile.kernels()
    assert (row.name, row.device, row.calls, row.bytes) == ("mul, add", "cuda:0", 1, 2400)
    assert row.seconds > 0
