"""Calls that PyTorch's operator database lacks, eager, compiled and under `vmap`."""

from math import inf, nan

import numpy as np
import pytest
import torch

import flowjit as flow
from tests.pytorch import database
from tests.pytorch.database import back, mapped
from tests.pytorch.test_database import assert_close
from tests.support import some

pytestmark = pytest.mark.mostly_interpreted(period=64, full_period=4)

# These have no effect, and read no values.
PURE = """
lib.masked.mean(x, 1, mask=x > 0); lib.masked.var(x, mask=x > -1); lib.masked.amax(x, 0, mask=x < 0)
lib.masked.softmax(x, 1, mask=x != x[0, 0]); lib.masked.median(x, mask=x > 0)
lib.igamma(x.abs(), x * x); lib.special.zeta(x.abs() + 1.5, x * x); lib.special.bessel_y1(x)
lib.special.laguerre_polynomial_l(x, 3); lib.special.hermite_polynomial_he(0.5, x * 3)
lib.nonzero_static(x > 0, size=9); lib.fill(x, 2); lib.t_copy(x); lib.slice_copy(x, 1, 1, None, 2)
lib.select_copy(x, 1, -1); lib.split_copy(x, 3, 1); lib.detach_copy(x); reversed(x)
lib.linalg.householder_product(x, x[0] / 4); lib.linalg.ldl_factor_ex(x + x.T)
lib.linalg.det(lib.complex(x, x.T * x)); lib.linalg.inv(lib.complex(x, x.T * x))
lib._foreach_add([x, x[0]], [x[1], x[2]], alpha=2); lib._foreach_mul([x, x[0]], [2, 0.5])
lib._foreach_addcdiv([x], [x * x], [x.exp()], 3); lib._foreach_norm([x, x[0]], 1)
lib._foreach_maximum([x], 0.5); lib._foreach_lerp([x], [x.T], 0.25); lib._foreach_max([x, x[0]])
"""
OTHERS = """
lib.relu_(x); lib.clamp_(x, max=0.5); lib.exp_(x); lib.fill_(x, 3); lib.xlogy_(x, 2); x.arctan_()
lib.nan_to_num_(x.log_()); x.greater_(0); x.swapaxes_(0, 1); x.abs_().polygamma_(1); lib.neg_(3)
x.abs_().add_(2).mvlgamma_(2); x.float_power_(2); x.double().float_power_(2); x.apply_(abs)
x.requires_grad_().apply_(abs); lib.relu_(x.requires_grad_())
[lib._foreach_mul_([x[0], x[1]], 2), x][1]; [lib._foreach_zero_([x[0]]), x][1]
[lib._foreach_addcmul_([x[0]], [x[1]], [x[2]], value=-2), x][1]; lib._foreach_neg([])
lib._foreach_add([x, x], [x]); [lib._foreach_copy_([x[0]], [x[1]]), x][1]
lib._foreach_add([x[0], x[1]], x[2]); lib._foreach_norm([x], 1, lib.float64)
lib.trapezoid(x[0, :2], x[:2], dim=0); lib.cumulative_trapezoid(x[0], x); lib.trapezoid(x, x[0])
lib.normal(x.half(), x * 0); lib.addcmul(x[0, 0].long(), x.char(), x.char(), value=1000)
lib.addcmul(x.char(), x.long(), x.long(), value=1000); x[0].expand(2, 4).dim_order()
x.view(2, 4, 2, 1).permute(0, 3, 1, 2).dim_order(); x.view(2, 1, 4, 2).dim_order()
x.resize_(2, 3); x.t().resize_(3); x[1].resize_(3, 4); x.resize_(5, 4)[:4]; x.resize_(-1)
x.requires_grad_().resize_(2); x.resize_as_(x[0]); x.set_(); x.set_(x[1:].t()); x.set_(x.long())
x.new().set_(x, 1, (2, 2), (1, 4)); x.as_strided_((2, 2), (1, 2), 3); x.is_set_to(x.view(4, 4))
x.is_set_to(x.t()); lib.empty_strided((2, 3), (1, 5)).stride()
x.new_empty_strided((2,), (3,)).shape
lib.empty_permuted((2, 3, 4), (2, 0, 1)).stride(); x.get_device(); x.is_signed(); x.t().dim_order()
x.byte().is_signed(); x[0, 0].is_nonzero(); x.is_nonzero(); x.is_same_size(x.t()); x.is_meta
x.requires_grad_().retains_grad; (x.requires_grad_() * 2).retains_grad; x.to_dense()
[y := x.requires_grad_() * 2, y.retain_grad(), y.retains_grad][2]
lib.asarray(np.arange(3)); lib.asarray([1.5, 2])
lib.asarray(x, copy=True).data_ptr() == x.data_ptr()
lib.asarray(x, dtype=lib.int32, copy=False); lib.asarray(np.ones(2), copy=False)
lib.frombuffer(bytearray(range(9)), dtype=lib.int16, count=3, offset=2)
lib.frombuffer(bytes(3), dtype=lib.int16); lib.frombuffer(b"abcd", dtype=lib.uint8)
lib.histogram(x, 3, range=(0.0, 1.0), density=True); lib.histogram(x / 0, 3); lib.histogram(x, 0)
lib.linalg.pinv(x.expand(0, 4, 4), rtol=x.new_ones(0)); lib.linalg.pinv(x[:0], rtol=x[0].abs())
lib.linalg.matrix_rank(x[:0][None], rtol=x[0].abs()); lib.linalg.eigvals(x.triu())
lib.igamma(edges[:5, None], edges[:5]); lib.igammac(edges[:5, None], edges[:5])
lib.igamma(x.long(), x.long()); lib.linalg.pinv(x.expand(0, 4, 4), rtol=x.new_ones(2, 1))
lib.linalg.pinv(x.expand(2, 0, 4, 4), rtol=x.new_ones(2)); lib.linalg.pinv(x, rtol=x[0].abs())
lib.special.zeta(edges[:4, None] + 1, edges[:4]); lib.special.chebyshev_polynomial_u(x, -1)
[getattr(lib.special, f"bessel_{k}")(edges) for k in ("j0", "j1", "y0", "y1")]
[getattr(lib.special, f"modified_bessel_{k}")(edges) for k in ("k0", "k1")]
lib.masked.sum(x[0], mask=x > 0); lib.masked.mean(x.long()); lib.masked.median(x.long(), mask=x > 9)
lib.linalg.ldl_factor(x * 0); lib.linalg.ldl_factor((x + x.T).fill_diagonal_(0))
lib.linalg.ldl_solve(*lib.linalg.ldl_factor((x + x.T).fill_diagonal_(0)), x[:, :3])
"""
DIFFERENTIABLE = """
lib.conv2d(x[None], x[None, None, :2, :2], None, 1, 1); lib.max_pool2d(x[None], 2)
lib.layer_norm(x, [4], x[0], x[1], 0.1, False); lib.group_norm(x, 2, x[0]); x.prelu(x[0])
lib.batch_norm(x, x[0], x[1], None, None, True, 0.1, 0.1, False); lib.threshold_(x * 1, 0.1, 2)
lib.batch_norm(x, x[0], None, x[1].detach(), x[2].detach().abs(), False, 0.1, 0.1, False)
lib.instance_norm(x[None], x[0], x[1], None, None, True, 0.1, 0.1, False); lib.selu_(x * 1)
lib.embedding(x, lib.tensor([3, 1, 3]), 1); lib.embedding(x, lib.tensor([3, 1]), -1)
lib.dropout(x, 0.5, False); lib.dropout_(x * 1, 1.0, True); lib.adaptive_max_pool1d(x, 2)
lib.cosine_similarity(x, x.T); lib.rms_norm(x, [4]); lib.pairwise_distance(x, x.T); x.hardshrink()
lib.igamma(x.detach().abs(), x * x); lib.igammac(x.detach().abs(), x * x)
lib.special.zeta(x.detach().abs() + 1.5, x * x); lib._foreach_sqrt([x * x])[0]
lib.relu_(x * 1); (x * x).polygamma_(1); lib.slice_copy(x, 1, 1)
"""


def calls(text):
    return [x.strip() for line in text.splitlines() for x in line.split(";") if x.strip()]


def function(lib, text):
    edges = lib.tensor([-1.0, 0.0, 0.5, 2.0, inf, nan])
    return eval(f"lambda x: {text}", {"lib": lib, "np": np, "edges": edges})


def matrix(lib, *batch):
    return lib.tensor(np.random.default_rng(0).standard_normal((*batch, 4, 4)), dtype=lib.float32)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("text", calls(PURE + OTHERS + DIFFERENTIABLE))
def test_eager(text):
    try:
        expected = function(torch, text)(matrix(torch))
    except Exception as error:
        with pytest.raises(database.builtin_type(type(error))):
            function(flow, text)(matrix(flow))
        return
    assert_close(function(flow, text)(matrix(flow)), expected)


@pytest.mark.parametrize("text", some(calls(PURE), 8))
def test_compiled_and_batched(text):
    own, batch = function(flow, text), matrix(flow, 2)
    each = [mapped(back, own(x)) for x in batch]
    assert_close(flow.compile(own)(batch[0]), each[0])
    assert_close(mapped(lambda x: x[1], flow.vmap(own)(batch)), each[1])


@pytest.mark.parametrize("text", calls(DIFFERENTIABLE))
def test_gradients(text):
    def gradient(lib):
        x = matrix(lib).double().requires_grad_()
        return lib.autograd.grad(database.weighted_sum(lib, function(lib, text)(x)), x)

    assert_close(gradient(flow), gradient(torch))


def test_a_shape_parameter_has_no_gradient():
    result = flow.igamma(flow.ones(2, requires_grad=True), flow.ones(2))
    with pytest.raises(NotImplementedError, match="no gradient for their first argument"):
        result.sum().backward()


def test_the_gradient_of_as_strided_scatter_agrees_with_differences():
    x, src = matrix(flow).double().requires_grad_(), flow.ones(2, dtype=flow.float64)
    given = x, src.requires_grad_(), (2,), (5,), 1
    assert flow.autograd.gradcheck(flow.as_strided_scatter, given)
