"""Attention on the GPU agrees with its definition in float64, and never stores all the scores."""

import numpy as np
import pytest

import flowjit as flow
from benchmarks.counting_driver import counting
from flowjit.nn.functional import scaled_dot_product_attention
from tests import support
from tests.support import some

pytestmark = pytest.mark.usefixtures("gpu")

TOLERANCES = {flow.float32: 1e-5, flow.float16: 2e-3, flow.bfloat16: 1.6e-2}


def inputs(dtype, queries, keys, depth, features):
    rng = np.random.default_rng(support.SEED)
    shapes = (queries, depth), (keys, depth), (keys, features), (queries, features)
    return [flow.tensor(rng.standard_normal((2, *x))).to(dtype) for x in shapes]


def defined(query, key, value, mask):
    scores = (query @ key.mT / query.shape[-1] ** 0.5).masked_fill(~mask, -1e300)
    return (scores.softmax(-1) * mask.any(-1, keepdim=True)) @ value


def assert_close(ours, expected):
    scale = TOLERANCES[ours.dtype] * expected.abs().max().item()
    np.testing.assert_allclose(ours.detach().cpu().double().numpy(), expected.detach(), 0, scale)


@pytest.mark.parametrize(
    ("dtype", "kind", "sizes"),
    some(
        [
            (flow.float32, "causal", (70, 131, 20, 24)),
            (flow.float32, "mask", (67, 70, 19, 133)),
            (flow.float16, "causal", (131, 70, 40, 72)),
            (flow.bfloat16, "mask", (13, 65, 33, 7)),
            (flow.bfloat16, "none", (64, 128, 64, 64)),
        ],
        2,
    ),
)
def test_the_result_and_the_gradients(dtype, kind, sizes):
    *given, grad = inputs(dtype, *sizes)
    mask = flow.ones(*sizes[:2], dtype=flow.bool)
    if kind == "mask":
        mask = flow.rand(*sizes[:2], generator=flow.Generator().manual_seed(0)) < 0.7
        mask[1], mask[2, :64] = False, False
    ours, theirs = (
        [f(x).requires_grad_() for x in given] for f in (flow.Tensor.cuda, flow.Tensor.double)
    )
    options = {"causal": {"is_causal": True}, "mask": {"attn_mask": mask.cuda()}, "none": {}}
    found = scaled_dot_product_attention(*ours, **options[kind])
    expected = defined(*theirs, mask.tril() if kind == "causal" else mask)
    found.backward(grad.cuda())
    expected.backward(grad.double())
    assert_close(found, expected)
    for x, y in zip(ours, theirs, strict=True):
        assert_close(x.grad, y.grad)


@pytest.mark.slow(period=3)
def test_dropout_drops_the_weights_that_the_cpu_does():
    found = []
    for place in ("cuda", "cpu"):
        flow.manual_seed(1)
        given = [x.to(place).requires_grad_() for x in inputs(flow.float32, 20, 70, 8, 8)[:3]]
        result = scaled_dot_product_attention(*given, dropout_p=0.3)
        found.append([result, *flow.autograd.grad(result.square().sum(), given)])
    for ours, expected in zip(*found, strict=True):
        assert_close(ours, expected.double())


def test_other_statistics_than_a_softmax():
    def mixed(query, key, value):
        weights = (query @ key.mT).square()
        return (weights / weights.sum(-1, keepdim=True)) @ value

    given = inputs(flow.float32, 200, 300, 8, 8)[:3]
    assert "Attention(" in flow.dump(
        flow.compile(mixed), *given, stage="loops", target="cuda:sm_90"
    )
    assert_close(
        flow.compile(mixed)(*(x.cuda() for x in given)), mixed(*(x.double() for x in given))
    )


def test_memory_is_linear():
    given = [x.cuda().requires_grad_() for x in inputs(flow.float32, 256, 256, 4, 4)[:3]]
    flow.cuda.reset_peak_memory_stats()
    before = flow.cuda.memory_allocated()
    scaled_dot_product_attention(*given, is_causal=True).sum().backward()
    assert flow.cuda.max_memory_allocated() - before <= 10 * given[0].nbytes


def test_an_expanded_half_mask_is_not_copied():
    with counting():
        query = flow.empty(4, 32, 4096, 64, dtype=flow.float16, device="cuda")
        mask = query.new_empty(4, 1, 1, 4096).expand(4, 32, 4096, 4096)
        flow.cuda.reset_peak_memory_stats()
        scaled_dot_product_attention(query, query, query, mask)
        assert flow.cuda.max_memory_allocated() <= 3 * query.nbytes
        del query, mask


@pytest.mark.parametrize("place", [pytest.param("cuda", marks=pytest.mark.slow(period=4)), "cpu"])
@pytest.mark.parametrize("learned", [False, True])
def test_an_expanded_half_mask(place, learned):
    *given, grad = inputs(flow.float16, 20, 24, 8, 8)
    given.append(flow.linspace(-2, 2, 24).half())
    ours, theirs = [x.to(place).detach() for x in given], [x.double() for x in given]
    wanted = [[x.requires_grad_() for x in own[: 3 + learned]] for own in (ours, theirs)]
    found = scaled_dot_product_attention(*ours[:3], ours[3].expand(2, 20, 24))
    query, key, value, mask = theirs
    expected = (query @ key.mT / 8**0.5 + mask).softmax(-1) @ value
    found.backward(grad.to(place))
    expected.backward(grad.double())
    assert_close(found, expected)
    for x, y in zip(*wanted, strict=True):
        assert_close(x.grad, y.grad)
