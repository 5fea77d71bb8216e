"""`scaled_dot_product_attention` and its gradients, against PyTorch in float64."""

import numpy as np
import pytest
import torch

import flowjit as flow
from tests.support import matrix, seeded

SIZES = [(300, 301, 64, 64), (140, 17, 33, 1), (1, 200, 64, 40), (5, 5, 8, 8), (20, 4500, 8, 8)]
TOLERANCES = {"float32": 2e-5, "bfloat16": 2e-2, "float16": 3e-3}


def _mask(rng, kind, rows, columns):
    if kind == "bool":  # The first row is hidden everywhere.
        return (rng.random((4, rows, columns)) < 0.5) & (np.arange(rows)[:, None] > 0)
    if kind == "float":
        return np.where(
            np.arange(columns) % 3 == 1, -np.inf, rng.integers(-2, 2, (2, 1, 1, columns))
        )
    return None


@pytest.mark.parametrize(
    ("sizes", "kind", "dtype", "heads"),
    matrix(SIZES, ["none", "causal", "bool", "float"], TOLERANCES, [4, 2, 1], take=4),
)
def test_results_and_gradients(sizes, kind, dtype, heads):
    (rows, columns, depth, width), rng = sizes, seeded()
    shapes = (rows, 4, depth), (columns, heads, depth), (columns, heads, width), (rows, 4, width)
    arrays = [rng.integers(-16, 17, (2, *x)).swapaxes(1, 2) / 8 for x in shapes]
    mask = _mask(rng, kind, rows, columns)

    def run(lib, dtype):
        *leaves, grad = (lib.from_numpy(x).to(dtype).requires_grad_() for x in arrays)
        given = None if mask is None else lib.tensor(mask, dtype=dtype if kind == "float" else None)
        options = {"is_causal": kind == "causal", "enable_gqa": True}
        mixed = lib.nn.functional.scaled_dot_product_attention(*leaves, given, **options)
        return [
            x.detach().double().numpy() for x in (mixed, *lib.autograd.grad(mixed, leaves, grad))
        ]

    for ours, theirs in zip(
        run(flow, getattr(flow, dtype)), run(torch, torch.float64), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=TOLERANCES[dtype] * (1 + abs(theirs).max()))


def test_masks_that_hide_whole_blocks_of_keys():
    """A row's maximum comes late, early, or never, or is as low as a float can be."""
    rng, least = seeded(), np.finfo(np.float32).min
    arrays = [rng.standard_normal((1, 1, n, 8), np.float32) for n in (16, 2000, 2000)]
    mask = np.zeros((16, 2000), np.float32)
    mask[0, :1500], mask[1, 10:], mask[2], mask[3, :1500], mask[4] = *[-np.inf] * 3, least, least
    mask[5], mask[6] = np.arange(2000) / 8, np.arange(2000) / -8

    def run(lib, dtype):
        leaves = [lib.tensor(x, dtype=dtype, requires_grad=True) for x in arrays]
        given = lib.tensor(mask, dtype=dtype)
        mixed = lib.nn.functional.scaled_dot_product_attention(*leaves, given)
        found = mixed.detach().clone()
        # What the gradients need is saved apart from the result.
        mixed = mixed.mul_(2) if lib is flow else mixed * 2
        return found, *lib.autograd.grad(mixed.sum(), leaves)

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = run(torch, torch.float64)
    for ours, theirs in zip(run(flow, flow.float32), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.mostly_interpreted
@pytest.mark.parametrize("create_graph", [False, True])
def test_the_backward_pass_drops_what_the_forward_pass_did(create_graph):
    """With the identity as the values, the result shows the weights that were kept."""
    arrays = [*seeded().standard_normal((2, 3, 30, 4)), np.eye(30)]
    ours, theirs = ([lib.tensor(x, requires_grad=True) for x in arrays] for lib in (flow, torch))
    mixed = flow.nn.functional.scaled_dot_product_attention(*ours, None, 0.25, True)
    kept = torch.tensor(mixed.detach().numpy() > 0)
    assert 0.68 < kept.sum() / (3 * 465) < 0.82
    scores = (theirs[0] @ theirs[1].mT / 2).masked_fill(torch.ones(30, 30).triu(1) > 0, -np.inf)
    expected = scores.softmax(-1) * kept / 0.75 @ theirs[2]
    found = flow.autograd.grad(mixed.sin().sum(), ours, create_graph=create_graph)
    wanted = torch.autograd.grad(expected.sin().sum(), theirs)
    for x, y in zip((mixed, *found), (expected, *wanted), strict=True):
        np.testing.assert_allclose(x.detach(), y.detach(), atol=1e-12)
