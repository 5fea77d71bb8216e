"""The GPU's GEMM, in each format, direction and tile. Small whole numbers keep all sums exact."""

from itertools import product

import numpy as np
import pytest

import flowjit as flow
from benchmarks import counting_driver
from flowjit.lowering.cuda import gemm
from tests import support
from tests.support import some

pytestmark = pytest.mark.usefixtures("gpu")


def whole(*shape):
    return np.random.default_rng([support.SEED, *shape]).integers(-2, 3, shape).astype(np.float64)


def on_gpu(array, dtype, transposed=False):
    made = flow.tensor(array.mT.copy() if transposed else array).to(getattr(flow, dtype)).cuda()
    return made.mT if transposed else made


def assert_exact(found, expected):
    rounded = flow.tensor(expected).to(found.dtype)
    np.testing.assert_array_equal(found.cpu().double().numpy(), rounded.double().numpy())


@pytest.fixture
def tf32():
    flow.backends.cuda.matmul.allow_tf32 = True
    yield
    flow.backends.cuda.matmul.allow_tf32 = False


CASES = list(
    product(["float32", "float16", "bfloat16", "tf32"], gemm._SLOWDOWN, ["aligned", "odd"])
) + list(product(["float64"], [(64, 64)], ["aligned", "odd"]))


@pytest.mark.parametrize(("dtype", "tile", "sizes"), some(CASES, 6))
def test_every_direction(dtype, tile, sizes, monkeypatch, request):
    monkeypatch.setattr(gemm, "_SLOWDOWN", {tile: 1.0})
    monkeypatch.setattr(gemm, "_processors", lambda target: 1)
    if dtype == "tf32":
        request.getfixturevalue("tf32")
    m, k, n = (136, 168, 152) if sizes == "aligned" else (131, 147, 133)
    a, b, dtype = whole(m, k), whole(k, n), dtype.replace("tf32", "float32")
    for left, right in product([False, True], repeat=2):
        assert_exact(on_gpu(a, dtype, left) @ on_gpu(b, dtype, right), a @ b)


def test_a_min_plus_product_is_tiled():
    a, b = np.abs(whole(70, 37)) + 1, np.abs(whole(37, 45)) + 1
    a[3, 5], b[7, 9] = np.nan, np.inf
    call = flow.compile(lambda x, y: (x[:, :, None] + y).amin(1))
    given = on_gpu(a, "float32"), on_gpu(b, "float32")
    assert_exact(call(*given), (a[:, :, None] + b).min(1))
    flipped = flow.compile(lambda x, y: (y - x[:, :, None]).amax(1))
    assert_exact(flipped(*given), (b - a[:, :, None]).max(1))
    assert "Gemm(" in flow.dump(call, *given, stage="loops", target="cuda:sm_90")


def test_prologues_and_an_epilogue_run_in_the_gemm():
    def layer(x, weight, scale, bias):
        return ((x + 1) @ (weight.float() * scale) + bias).relu()

    x, weight, scale, bias = whole(40, 37), whole(37, 70), whole(37, 1), whole(70)
    dtypes = "float32", "int8", "float32", "float32"
    given = list(map(on_gpu, (x, weight, scale, bias), dtypes))
    expected = np.maximum((x + 1) @ (weight * scale) + bias, 0)
    assert_exact(flow.compile(layer)(*given), expected)


def test_float32_keeps_its_precision_unless_tf32_is_allowed(request):
    a = np.eye(40) * (1 + 2.0**-11 + 2.0**-20)
    a[0, 0], a[1, 1] = np.nan, np.inf
    x, one = on_gpu(a, "float32"), on_gpu(np.eye(40), "float32")
    expected = a.diagonal().copy()
    assert_exact((x @ one).diagonal(), expected)
    request.getfixturevalue("tf32")
    assert_exact((x.cpu() @ one.cpu()).diagonal(), expected)
    assert_exact((one * (1 + 2.0**-12)).inverse().diagonal(), np.full(40, 1 / (1 + 2.0**-12)))
    expected[2:] = 1 + 2.0**-10
    assert_exact((x @ one).diagonal(), expected)
    assert_exact(flow.nn.functional.linear(x, one).diagonal(), expected)


def test_vector_products_are_not_rounded_to_tf32(tf32):
    """TF32 has ten bits of fraction, so it would round this number to 1."""
    number = 1 + 2.0**-12
    matrix = flow.full((3, 4), number, device="cuda", requires_grad=True)
    ones = flow.ones(4, device="cuda", requires_grad=True)
    assert (matrix[0] @ ones).item() == flow.dot(ones, matrix[0]).item() == 4 * number
    for found in (matrix @ ones, ones @ matrix.T, flow.nn.functional.linear(ones, matrix)):
        assert found.tolist() == [4 * number] * 3
        grads = flow.autograd.grad(found, (matrix, ones), matrix.detach()[:, 0])
        assert grads[0].tolist() == [[number] * 4] * 3
        assert grads[1].tolist() == pytest.approx([3 * number**2] * 4, rel=1e-6)


@pytest.mark.parametrize("dtype", some(["float16", "bfloat16"], 1))
def test_a_convolution_of_halves_and_its_gradients(dtype):
    arrays, found = [whole(2, 18, 6, 5), whole(20, 18, 3, 3), whole(20)], []
    for leaves in [on_gpu(x, dtype) for x in arrays], list(map(flow.tensor, arrays)):
        y = flow.nn.functional.conv2d(*(x.requires_grad_() for x in leaves), padding=1)
        found.append([y.detach(), *flow.autograd.grad(y, leaves, y.detach().sign())])
    for ours, expected in zip(*found, strict=True):
        assert ours.dtype is getattr(flow, dtype)
        assert_exact(ours, expected.numpy())


@pytest.mark.parametrize(
    ("sizes", "taps", "options"),
    [
        ((8, 12), (4, 4), {"stride": 4}),
        ((9, 11), (2, 3), {"stride": (3, 5), "dilation": (1, 2), "padding": (1, 2), "groups": 2}),
        ((7,), (2,), {"stride": 2}),
        ((4, 3, 4), (2, 1, 2), {"stride": (2, 1, 2), "padding": (1, 0, 0)}),
    ],
)
def test_the_input_gradient_of_windows_that_do_not_overlap(sizes, taps, options):
    """The CPU takes another way, by the phases of the stride."""
    convolve, found = getattr(flow.nn.functional, f"conv{len(sizes)}d"), []
    arrays = whole(3, 4, *sizes), whole(6, 4 // options.get("groups", 1), *taps)
    for x, weight in [on_gpu(x, "float32") for x in arrays], map(flow.tensor, arrays):
        y = convolve(x.requires_grad_(), weight, **options)
        found += flow.autograd.grad(y, x, y.detach())
    assert_exact(found[0], found[1].numpy())


def test_a_transposed_patch_embedding_is_a_product_and_a_copy():
    with counting_driver.counting():
        x, weight = (flow.empty(n, device="cuda") for n in ((32, 768, 14, 14), (768, 3, 16, 16)))
        before = counting_driver.launches()
        flow.nn.functional.conv_transpose2d(x, weight, stride=16)
        assert counting_driver.launches() - before == 2
        del x, weight
