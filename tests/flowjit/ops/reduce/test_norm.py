"""Norms and distances."""

import pytest

import flowjit as flow
from flowjit import linalg


def test_products_and_distances_make_no_large_temporary():
    tall = flow.ones(100_000, 2)
    assert flow.einsum("ia,ja,jb->ib", tall, tall, tall)[0].tolist() == [200_000] * 2
    assert linalg.multi_dot([tall, tall.T, tall])[0].tolist() == [200_000] * 2
    text = flow.dump(lambda x: flow.cdist(x, x, 3), flow.empty(50, 70), stage="kernel")
    assert "175000" not in text and text.count("kernel @") == 2


def test_close_points_far_from_the_origin_keep_their_distance():
    points = flow.arange(40.0).unsqueeze(1) + 1e6
    assert flow.cdist(points, points)[0].tolist() == list(range(40))


@pytest.mark.mostly_interpreted
def test_a_lone_element_is_its_own_norm():
    x = flow.tensor([[-(2.0**100)], [2.0**-100]])
    assert flow.linalg.vector_norm(input=x, dim=1).tolist() == [2.0**100, 2.0**-100]
