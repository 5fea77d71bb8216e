"""The settings that only a GPU shows."""

import pytest

import flowjit as flow

pytestmark = pytest.mark.usefixtures("gpu")


def test_new_tensors_and_layers_are_on_the_default_device():
    flow.set_default_device("cuda")
    try:
        made = flow.ones(2), flow.tensor([1, 2]), flow.arange(3), flow.nn.LayerNorm(2).weight
        assert {x.device.type for x in made} == {"cuda"}
        assert flow.ones(2, device="cpu").device.type == "cpu"
        assert made[0].cpu().new_zeros(2).device.type == "cpu"
        assert (made[0].cpu().flip(0).cumsum(0)).tolist() == [1, 2]
    finally:
        flow.set_default_device(None)
    with flow.device("cuda"):
        assert flow.zeros(1).is_cuda
    assert not flow.zeros(1).is_cuda


def test_a_sum_in_any_order_is_refused_where_results_must_repeat():
    x, index = flow.ones(4, device="cuda"), flow.tensor([0, 1, 0, 0], device="cuda")
    assert x.index_add(0, index, x).tolist() == [4, 2, 1, 1]
    flow.use_deterministic_algorithms(True)
    try:
        with pytest.raises(RuntimeError, match="deterministic"):
            x.index_add(0, index, x)
        assert x[index].sum().item() == 4
    finally:
        flow.use_deterministic_algorithms(False)


def test_autocast_on_a_gpu_takes_float16_for_products_and_float32_for_softmax():
    x = flow.ones(2, 2, device="cuda")
    with flow.autocast("cuda"):
        y = x @ x
        assert (y.dtype, y.softmax(0).dtype) == (flow.float16, flow.float32)
        assert (x.cpu() @ x.cpu()).dtype is flow.float32
    assert y.tolist() == [[2, 2], [2, 2]]


def test_the_typed_constructors():
    x = flow.cuda.FloatTensor([1, 2])
    assert (x.tolist(), x.type()) == ([1, 2], "flowjit.cuda.FloatTensor")
    assert isinstance(x, flow.cuda.FloatTensor) and not isinstance(x, flow.FloatTensor)
    assert isinstance(flow.ones(2).type(flow.cuda.LongTensor), flow.cuda.LongTensor)
