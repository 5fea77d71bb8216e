"""In a loss, a term whose share is zero counts for nothing, even if it is infinite."""

from math import e, inf, isnan, log, nan

import numpy as np
import pytest

import flowjit as flow
from flowjit.nn import functional as F


def leaf(values):
    return flow.tensor(values, requires_grad=True)


def close(actual, expected):
    np.testing.assert_allclose(actual.tolist(), expected, rtol=1e-6)


@pytest.mark.parametrize("weighted", [False, True])
def test_binary_cross_entropy(weighted):
    x, y = leaf([inf, -inf, inf, -inf, inf, 0.0]), flow.tensor([1, 0, 0, 1, 0.5, 1])
    share = 3.0 if weighted else 1.0
    pos_weight = leaf([share] * 6)
    losses = F.binary_cross_entropy_with_logits(
        x, y, reduction="none", pos_weight=pos_weight if weighted else None
    )
    close(losses, [0, 0, inf, inf, inf, share * log(2)])
    (slopes,) = flow.autograd.grad(losses.sum(), x, create_graph=True)
    close(slopes, [0, 0, 1, -share, 0.5, -share / 2])
    close(flow.autograd.grad(slopes.sum(), x, retain_graph=True)[0], [0] * 5 + [share / 4])
    if weighted:
        close(flow.autograd.grad(losses.sum(), pos_weight)[0], [0, 0, 0, inf, 0, log(2)])


def test_a_weight_of_zero_masks_an_infinite_loss_but_not_a_nan():
    x, y, weight = leaf([inf, nan, nan]), flow.tensor([0.0, 0, 1]), flow.tensor([0.0, 0, 1])
    close(F.binary_cross_entropy_with_logits(x, y, weight, reduction="none"), [0, nan, nan])


@pytest.mark.parametrize("as_probabilities", [False, True])
def test_cross_entropy(as_probabilities):
    x = leaf([[inf, 0, -inf], [1, -inf, 0], [0, inf, 0]])
    target = flow.tensor([[1.0, 0, 0]] * 3 if as_probabilities else [0] * 3)
    losses = F.cross_entropy(x, target, reduction="none")
    close(losses, [0, log(1 + 1 / e), inf])
    losses.sum().backward()
    close(x.grad, [[0, 0, 0], [-1 / (1 + e), 0, 1 / (1 + e)], [-1, 1, 0]])


def test_two_infinite_logits_have_no_cross_entropy():
    assert isnan(F.cross_entropy(flow.tensor([[inf, inf, 0]]), flow.tensor([0])).item())


@pytest.mark.parametrize("log_target", [False, True])
def test_kl_div(log_target):
    x = leaf([-inf, -1.0, -2.0, -inf])
    target = flow.tensor([-inf, -inf, 0, 0] if log_target else [0.0, 0, 1, 1])
    losses = F.kl_div(x, target, reduction="none", log_target=log_target)
    close(losses, [0, 0, 2, inf])
    losses.sum().backward()
    close(x.grad, [0, 0, -1, -1])


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_the_class_of_a_single_sample_may_be_a_vector(reduction):
    x, target = flow.tensor([1.0, 3.0]), flow.tensor([1])
    assert F.nll_loss(x, target, reduction=reduction).tolist() == -3
    close(F.cross_entropy(x, target, reduction=reduction), log(1 + e**-2))
