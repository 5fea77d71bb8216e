from math import copysign, inf, nan

import numpy as np
import pytest
from hypothesis import given

import flowjit as flow
from tests import support
from tests.support import ALL, assert_same, examples_on, generators, interpreted_and_sampled


@pytest.mark.parametrize(("dtype", "machine"), interpreted_and_sampled(ALL, take=5))
def test_fill_through_any_view(dtype, machine, on_machine):
    on_machine(machine)

    @examples_on(machine)
    @given(generators)
    def check(rng):
        x = support.array(rng, support.shape(rng), dtype)
        mask = support.array(rng, support.broadcastable(rng, x.shape), "bool")
        expected = np.where(mask, np.zeros((), x.dtype), x)
        whole = x if x.base is None else x.base
        outside = (whole == 1).sum() - (x == 1).sum()
        tensor, value = flow.from_numpy(x), 0 if rng.random() < 0.5 else flow.zeros(())
        assert_same(tensor.masked_fill(flow.from_numpy(mask), value), expected)
        assert tensor.masked_fill_(flow.from_numpy(mask), value) is tensor
        assert_same(tensor, expected)
        assert (whole == 1).sum() - (x == 1).sum() == outside

    check()


def test_out_of_place_both_sides_broadcast():
    result = flow.masked_fill(flow.tensor([1, 2]), flow.tensor([[True], [False]]), 9)
    assert result.tolist() == [[9, 9], [1, 2]]


def filled(dtype, value, mask=True):
    return flow.masked_fill_(flow.zeros(1, dtype=dtype), flow.tensor(mask), value).item()


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        (flow.int32, -2.7, -2),
        (flow.bool, nan, True),
        (flow.bool, 0.1, True),
        (flow.uint8, -1, 255),
        (flow.int64, 2**53 + 1, 2**53 + 1),
        (flow.int64, flow.tensor(2**53 + 1), 2**53 + 1),
        (flow.float16, -inf, -inf),
        (flow.int8, np.float32(3.5), 3),
        (flow.int8, flow.tensor(-3.5, dtype=flow.float64), -3),
    ],
)
def test_value_conversion(dtype, value, expected):
    assert filled(dtype, value) == expected


def test_negative_zero_keeps_its_sign():
    assert copysign(1, filled(flow.float32, -0.0)) == -1


@pytest.mark.parametrize(
    ("dtype", "value", "error"),
    [
        (flow.int32, nan, RuntimeError),
        (flow.int64, inf, RuntimeError),
        (flow.int64, 2.0**63, RuntimeError),
        (flow.uint8, 256, RuntimeError),
        (flow.uint8, flow.tensor(300), RuntimeError),
        (flow.float16, -1e9, RuntimeError),
        (flow.float32, 1e39, RuntimeError),
        (flow.float32, 1j, RuntimeError),
        (flow.float32, flow.ones(1), RuntimeError),
        (flow.float32, 2**64, OverflowError),
        (flow.float32, "1", TypeError),
    ],
)
def test_a_bad_value_raises_even_if_nothing_is_filled(dtype, value, error):
    with pytest.raises(error, match="masked_fill_"):
        filled(dtype, value, mask=False)


@pytest.mark.parametrize(
    ("mask", "error"),
    [
        (flow.ones(3, dtype=flow.uint8), RuntimeError),
        (flow.ones(1, 3, dtype=flow.bool), RuntimeError),
        ([True, False, True], TypeError),
        (True, TypeError),
    ],
)
def test_a_bad_mask_raises(mask, error):
    with pytest.raises(error, match="masked_fill_: mask"):
        flow.zeros(3).masked_fill_(mask, 1)


def test_a_mask_or_value_in_the_target_is_read_first():
    x = flow.ones(200, dtype=flow.bool)
    x[1:].masked_fill_(x[:-1], False)
    assert x.tolist() == [True] + [False] * 199
    assert not x.masked_fill_(x, False).any()
    y = flow.arange(200)
    assert y.masked_fill_(y >= 0, y[70]).tolist() == [70] * 200


def test_an_expanded_target_is_refused():
    with pytest.raises(RuntimeError, match="one memory location"):
        flow.zeros(1).expand(3).masked_fill_(flow.tensor([True, False, False]), 1)
