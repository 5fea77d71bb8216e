"""Gradients through views and in-place writes."""

import pytest

import flowjit as flow
from flowjit.autograd import gradcheck, gradgradcheck
from tests.gradients import PROGRAMS, leaf

pytestmark = pytest.mark.mostly_interpreted


@pytest.mark.parametrize("name", PROGRAMS)
def test_views_and_writes(name):
    inputs = leaf(3, 4), leaf(4)
    assert gradcheck(PROGRAMS[name], inputs) and gradgradcheck(PROGRAMS[name], inputs)


def test_a_base_sees_the_gradient_of_a_view_that_was_written_to():
    base = flow.ones(3, requires_grad=True) * 1
    view = base[:2].mul_(2)
    base.retain_grad()
    (view * 5).sum().backward()
    assert base.grad.tolist() == [5, 5, 0]


def test_gradients_pass_through_views_of_a_leaf_with_negative_strides():
    x = flow.arange(6.0)[::-1].detach().requires_grad_()
    x.unfold(0, 2, 1)[1:3].sum().backward()
    assert x.grad.tolist() == [0, 1, 2, 1, 0, 0]
    x.grad = None
    x.as_strided((2, 2), (1, 1), 0).sum().backward()
    assert x.grad.tolist() == [0, 0, 0, 1, 2, 1]


def test_the_list_of_a_tensors_views_stays_short():
    x = flow.zeros(5, 2)
    for k in range(10_000):
        x[k % 5]
    assert len(x._views) < 100


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda w: flow.ones(3, 5) @ w.T,
        lambda w: w.T @ flow.ones(2, 3),
        lambda w: flow.nn.functional.linear(flow.ones(1, 3, 5), w, flow.ones(2)),
    ],
)
def test_the_gradient_of_a_transposed_factor_is_in_the_order_of_its_base(function, create_graph):
    weight, seen = flow.ones(2, 5, requires_grad=True), []
    weight.register_hook(lambda grad: seen.append(grad.view(-1).tolist()))
    flow.autograd.grad(function(weight).sum(), weight, create_graph=create_graph)
    assert seen == [[3] * 10]


@pytest.mark.parametrize("create_graph", [False, True])
def test_grad_is_contiguous_if_its_input_is(create_graph):
    x = flow.arange(6.0).view(2, 3).requires_grad_()
    loss = (x.T.contiguous() ** 2).sum()
    (found,) = flow.autograd.grad(loss, x, create_graph=create_graph)
    assert found.view(-1).tolist() == [0, 2, 4, 6, 8, 10] and found.requires_grad == create_graph


def _written(x):
    y = flow.ones(2, 3)
    y[:0] = x * x
    return y


@pytest.mark.parametrize("function", [lambda x: x.T, _written])
def test_an_empty_batch_has_a_second_derivative(function):
    x = flow.ones(0, 3, requires_grad=True)
    (grad,) = flow.autograd.grad(function(x).square().sum(), x, create_graph=True)
    assert flow.autograd.grad(grad.sum(), x)[0].shape == (0, 3)
