"""scikit-learn, SciPy and einops on tensors."""

from pathlib import Path

import einops
import einops.array_api
import numpy as np
import pytest

import flowjit as flow
from tests.support import python, seeded

pytestmark = pytest.mark.mostly_interpreted(period=None)
CLIENTS = Path(__file__).with_name("clients.py")


def test_scikit_learn_and_scipy_agree_with_their_results_for_numpy():
    assert python(CLIENTS, SCIPY_ARRAY_API="1").stdout == "compared\n"


@pytest.mark.slow(period=8)
def test_they_agree_under_flowjit_run():
    done = python("-m", "flowjit", "run", CLIENTS, "--as-torch", SCIPY_ARRAY_API="1")
    assert done.stdout == "compared\n"


@pytest.mark.slow(period=4)
def test_without_their_switches_they_convert_tensors_to_numpy():
    from scipy import special
    from sklearn.preprocessing import scale

    array = seeded().normal(size=(5, 3))
    for function in (scale, special.softmax, np.sin, np.sort):
        found = function(flow.tensor(array))
        assert type(found) is np.ndarray
        np.testing.assert_array_equal(found, function(array))


@pytest.mark.parametrize("module", [einops, einops.array_api])
@pytest.mark.parametrize(
    "use",
    [
        lambda e, x: e.rearrange(x, "b c (h w) -> (b w) h c", h=2),
        lambda e, x: e.rearrange([x, x * 2], "n b ... -> b n ..."),
        lambda e, x: e.repeat(x, "b c w -> b k c (w 2)", k=3),
        lambda e, x: e.reduce(x, "b c (h 2) -> b h", "max"),
        lambda e, x: e.reduce(x, "b c w -> c", "prod") + e.reduce(x, "b c w -> 1", "mean"),
        lambda e, x: e.unpack(*e.pack([x, x[:, 0]], "b * w"), "b * w")[1],
        lambda e, x: einops.einsum(x, x[0], "b c width, d width -> b c d"),
    ],
)
def test_einops_agrees_with_its_result_for_numpy(module, use):
    array = seeded().normal(size=(2, 3, 4))
    found = use(module, flow.tensor(array, requires_grad=True))
    assert found.requires_grad
    np.testing.assert_allclose(
        found.detach().numpy(), use(module, array), 1e-12, 1e-14, strict=True
    )


def test_einops_leaves_an_exported_size_free():
    program = flow.export.export(
        lambda x: einops.rearrange(x, "n (h w) -> (n w) h", h=2),
        (flow.ones(4, 6),),
        dynamic_shapes=({0: flow.export.Dim("n")},),
    )
    x = np.arange(30, dtype=np.float32).reshape(5, 6)
    found = program.module()(flow.tensor(x))
    np.testing.assert_array_equal(found, einops.rearrange(x, "n (h w) -> (n w) h", h=2))


@pytest.mark.parametrize(
    ("command", "imports"),
    [
        ((), "import flowjit as flow, einops"),
        pytest.param((), "import einops, flowjit as flow", marks=pytest.mark.slow(period=4)),
        pytest.param(
            ("-m", "flowjit", "run"),
            "import einops, torch as flow",
            marks=pytest.mark.slow(period=4),
        ),
    ],
)
def test_einops_knows_tensors_whichever_is_imported_first(command, imports, tmp_path):
    use = (
        "x = einops.rearrange(flow.empty(2, 3), 'a b -> b a'); print(type(x).__module__, *x.shape)"
    )
    (script := tmp_path / "script.py").write_text(f"{imports}\n{use}")
    assert python(*command, script).stdout == "flowjit 3 2\n"
