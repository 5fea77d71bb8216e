"""Views that change in place, and the pieces of a split."""

import pytest

import flowjit as flow

pytestmark = pytest.mark.mostly_interpreted


@pytest.mark.parametrize("wrapped", [lambda f: f, flow.compile])
def test_shapes_change_in_place(wrapped):
    def weighted(x):
        y = x * 2
        row = y[0]
        assert y.t_().unsqueeze_(0).transpose_(0, 1).squeeze_(1) is y
        y.mul_(flow.tensor([1.0, 10]))
        return y.sum() + row.sum()

    x = flow.ones(2, 3, requires_grad=True)
    wrapped(weighted)(x).backward()
    assert x.grad.tolist() == [[4] * 3, [20] * 3]
    with pytest.raises(RuntimeError, match="unsqueeze_: a leaf"):
        x.unsqueeze_(0)


def test_pieces_share_one_step_of_backward_and_can_be_written_to():
    leaf = flow.ones(500, 2, requires_grad=True)
    assert len({row.grad_fn for row in leaf}) == 1
    whole = leaf * 1
    first, second = whole.unbind(1)
    first.mul_(3)
    (whole.sum() + 10 * second.sum() + 100 * first.sum()).backward()
    assert leaf.grad[0].tolist() == [303, 11]
