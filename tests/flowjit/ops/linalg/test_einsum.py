"""`einsum` against NumPy."""

import numpy as np
import pytest

import flowjit as flow
from tests.support import assert_same


@pytest.mark.parametrize(
    "equation",
    [
        "ij,jk,kl->il",
        "bii,bj->jb",
        "...ij,...jk",
        "ab,cd->dacb",
        "iij,jjk,k->i",
        "ij,ij,ij->",
        "a...,...a->...",
    ],
)
def test_einsum_agrees_with_numpy(equation):
    rng, sizes = (
        np.random.default_rng(0),
        dict(zip("abcdijkl.", [2, 3, 1, 4, 5, 3, 2, 4, 2], strict=True)),
    )
    terms = equation.partition("->")[0].split(",")
    arrays = [rng.integers(-5, 5, [sizes[x] for x in term]) for term in terms]
    assert_same(flow.einsum(equation, *map(flow.tensor, arrays)), np.einsum(equation, *arrays))
