"""Corners of the composed ops: narrow dtypes, overlap, bad scaling and `out=`."""

from math import inf, nan

import numpy as np
import pytest

import flowjit as flow

pytestmark = pytest.mark.mostly_interpreted

HALVES = [flow.float16, flow.bfloat16]


@pytest.mark.parametrize("dtype", HALVES)
def test_scattered_sums_of_halves_keep_growing(dtype):
    ones, index = flow.ones(4096, dtype=dtype), flow.zeros(4096, dtype=flow.int64)
    table = flow.zeros(2, dtype=dtype, requires_grad=True)
    assert table.scatter_add(0, index, ones).tolist() == [4096, 0]
    assert table.index_add(0, index, ones).tolist() == [4096, 0]
    mean = table.scatter_reduce(0, index, ones * 64, "mean", include_self=False)
    assert mean.tolist() == [64, 0]
    table.gather(0, index).sum().backward()
    assert table.grad.tolist() == [4096, 0]


def test_a_traced_write_to_overlapping_windows():
    x = flow.ones(2, 5, requires_grad=True)
    with pytest.raises(RuntimeError, match=r"mul.*one memory location"):
        x.clone()[:, :3].unfold(1, 2, 1).mul_(2)
    apart = x.clone()
    apart.unfold(1, 2, 2).mul_(2)
    assert flow.autograd.grad(apart.sum(), x)[0].tolist() == [[2, 2, 2, 2, 1]] * 2
    filled = x.clone()
    filled[:, :3].unfold(1, 2, 1).fill_(3)
    assert flow.autograd.grad(filled.sum(), x)[0].tolist() == [[0, 0, 0, 1, 1]] * 2


@pytest.mark.parametrize("diagonal", [[1e4, 1, 0], [1e8, 1e-2, 0], [1e-6, 1e-6, 0]])
def test_cofactors_of_a_badly_scaled_singular_matrix(diagonal):
    A = flow.diag(flow.tensor(diagonal)).requires_grad_()
    A.det().backward()
    size = diagonal[0] * diagonal[1]
    np.testing.assert_allclose(A.grad.numpy(), np.diag([0, 0, size]), atol=1e-6 * size)


def test_a_product_is_scaled_before_it_is_rounded():
    big, bias = flow.full((1, 4), 256.0, dtype=flow.float16), flow.ones(1, dtype=flow.float16)
    assert flow.addmm(bias, big, big.T, alpha=2**-10).item() == 257
    assert flow.baddbmm(bias, big[None], big.T[None], alpha=2**-10).item() == 257
    assert flow.addmm(bias, big * nan, big.T, alpha=0).item() == 1


def test_a_wider_out_is_the_dtype_of_the_sum():
    out = flow.zeros((), dtype=flow.float64)
    assert flow.prod(flow.full((2,), 2.0**100), 0, out=out).item() == 2.0**200
    assert flow.nansum(flow.tensor([2.0**24, nan, 1]), 0, out=out).item() == 2**24 + 1


def test_integers_without_a_tolerance_are_compared_exactly():
    left, right = flow.tensor([2**24, 5]), flow.tensor([2**24 + 1, 5])
    assert flow.isclose(left, right, rtol=0, atol=0).tolist() == [False, True]


def test_infinite_medians_share_their_gradient():
    x = flow.tensor([inf, 1, inf], requires_grad=True)
    x.median().backward()
    assert x.grad.tolist() == [0.5, 0, 0.5]


def test_a_lone_element_is_its_own_norm():
    x = flow.tensor([[-(2.0**100)], [2.0**-100]])
    assert flow.linalg.vector_norm(input=x, dim=1).tolist() == [2.0**100, 2.0**-100]


def test_a_histogram_of_the_widest_range():
    assert flow.histc(flow.tensor([-3e38, 1e38, 3e38]), 2).tolist() == [1, 2]


def test_take_and_put_on_a_transposed_tensor():
    values = np.arange(24.0).reshape(2, 3, 4).transpose(2, 0, 1)
    x, index = flow.tensor(np.arange(24.0)).view(2, 3, 4).permute(2, 0, 1), [0, 7, -1, -24, 23]
    assert x.take(flow.tensor(index)).tolist() == values.take(index).tolist()
    values.put([7, -2], [-1, -2])
    assert x.put_(flow.tensor([7, -2]), x.new_tensor([-1, -2])).tolist() == values.tolist()
    with pytest.raises(IndexError, match="take: index 24 is out of bounds"):
        x.take(flow.tensor([24]))


def test_scatters_and_rolls_are_contiguous():
    x = flow.zeros(3, 2).T
    assert x.scatter(0, flow.zeros(1, 1, dtype=flow.int64), 1.0).is_contiguous()
    assert x.roll(0, 0).is_contiguous()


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


def test_refusals_name_the_op():
    x = flow.ones(3)
    with pytest.raises(RuntimeError, match=r"lerp: .*weight is float64"):
        x.lerp(x, x.double())
    with pytest.raises(RuntimeError, match="max: out needs int64"):
        flow.max(x, 0, out=(flow.zeros(()), flow.zeros(())))
    with pytest.raises(RuntimeError, match="nan_to_num_: a leaf"):
        x.clone().requires_grad_().nan_to_num_()
    assert x.random_(**{"from": 4, "to": 5}).tolist() == [4] * 3


def test_a_hook_that_no_op_would_call_is_refused():
    with pytest.raises(NotImplementedError, match="Logged defines __torch_function__"):
        type("Logged", (flow.Tensor,), {"__torch_function__": classmethod(print)})
