"""Fused kernels and users' ops compile for a GPU, and agree there with the CPU."""

import numpy as np
import pytest

import flowjit as flow
import flowjit.language as fl
from flowjit.compiler.fake_mode import FakeMode, fake_leaf
from flowjit.core.modes import dispatch_mode
from flowjit.lowering import scheduler
from flowjit.lowering.numba.emit import emit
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


@pytest.mark.parametrize("name", some([name for name in CASES if "update" not in name], 1))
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


def _every_kind_of_state(x):
    kinds = flow.float64, flow.int64, flow.int32, flow.int16, flow.int8, flow.uint8, flow.bool
    return [x.to(kind).amax(0) for kind in kinds] + [x.amax(0)]


def _row_statistics(x):
    centred = x - x.mean(1, keepdim=True)
    scaled = centred / centred.abs().amax(1, keepdim=True)
    return scaled.softmax(1) * scaled.argmax(1, keepdim=True) + scaled.double().var(1, keepdim=True)


def _many_operands(x):
    parts = x.double().unbind(0)
    return sum(part * (k + 0.5) for k, part in enumerate(parts))


def _many_transposed_operands(x):
    squares = x.double().view(16, 64, 64)
    return sum((square.T for square in squares[1:]), squares[0])


def _many_reduced_operands(x):
    return sum(x.view(32, 4, 512).unbind(0)).sum(0)


WIDE = [_column_statistics, _column_counts, _every_kind_of_state, _row_statistics]
WIDE += [_many_operands, _many_transposed_operands, _many_reduced_operands]


def _link_all(function, *layouts):
    """Links every kernel. The linker refuses one with too much shared memory or too many bytes."""
    with dispatch_mode(mode := FakeMode()):
        function(*map(fake_leaf, layouts))
    programs = [work.program(TARGETS[0]) for work in mode.log]
    launches = [x for p in programs for x in scheduler.schedule_program(p, TARGETS[0])[1]]
    assert launches
    for variant in {x.variant for x in launches}:
        source = emit(variant.loops())
        assert object_code.compile_kernel(source, "k", TARGETS[0]).startswith(b"\x7fELF")
    for x in launches:
        assert 0 < x.params.tasks < 2**31 and x.params.scratch_bytes <= 40 * 1024


@pytest.mark.parametrize("function", [*WIDE[:2], *some(WIDE[2:], 2)])
def test_a_wide_fused_kernel_is_within_the_limits_of_a_gpu(function):
    _link_all(flow.compile(function), layout(flow.float16, (64, 1024)))


@pytest.mark.parametrize("width", some([1024, 1027], 1))
@pytest.mark.parametrize("function", some(WIDE[:4], 1))
def test_many_fused_reductions_agree(function, width, gpu):
    x = flow.randint(0, 9, (16, width), generator=flow.Generator().manual_seed(0)).float()
    ours, cpu = flow.compile(function)(x.cuda()), function(x)
    for pair in zip(ours, cpu, strict=True):
        np.testing.assert_allclose(pair[0].cpu().numpy(), pair[1].numpy(), 1e-5)


@pytest.mark.slow(period=4)
def test_the_widest_users_op_is_within_the_limits_of_a_gpu():
    @flow.op
    def taps(x):
        return fl.sum(lambda k: sum(x[j, k] for j in range(250)))

    _link_all(taps, layout(flow.float64, (3, 250, 64)))


def test_a_huge_tensor_is_within_the_limits_of_a_grid():
    def calls(x):
        return x + 1, x.T.contiguous(), x[:, 1:].clone(), x.sum(0), x.sum(1), x.topk(2)

    _link_all(calls, layout(flow.float32, (2**27 + 1, 2**12 + 1), device="cuda:0"))


def test_a_profile(gpu):
    x = flow.ones(300, device="cuda")
    with flow.profile() as profile:
        flow.compile(lambda x: x * 2 + 1)(x)
    (row,) = profile.kernels()
    assert (row.name, row.device, row.calls, row.bytes) == ("mul, add", "cuda:0", 1, 2400)
    assert row.seconds > 0


@pytest.mark.parametrize("shape", [(64,), (3, 64)])
def test_a_group_without_a_row_reads_none_that_another_writes(shape, gpu):
    """The emulator raises at a race."""

    def centred(x):
        x.add_(1)
        return x - x.sum(-1, keepdim=True)

    x = flow.ones(shape, device="cuda")
    assert (flow.compile(centred)(x).cpu() == 2 - 128).all() and (x.cpu() == 2).all()
