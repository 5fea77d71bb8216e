"""`flow.compile` refuses PyTorch's work, which it would run without compiling anything."""

from functools import partial

import pytest
import torch

import flowjit as flow


class Net(torch.nn.Module):
    def forward(self, x):
        return x + 1


@pytest.mark.parametrize(
    "model",
    [Net(), Net().forward, partial(Net()), torch.nn.ReLU(), torch.relu, torch.nn.functional.relu],
)
def test_a_model_or_a_function_of_pytorch(model):
    with pytest.raises(TypeError, match=r"compile: model is PyTorch's \w+.*load_state_dict"):
        flow.compile(model)


class Wrapper(flow.nn.Module):
    def forward(self, x):
        return Net()(x)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: flow.compile(lambda a: a * 2)(x),
        lambda x: flow.compile(lambda batch: batch["x"][0].sum().item())(batch={"x": [x]}),
        lambda x: flow.compile(lambda: Net()(x))(),
        lambda x: flow.compile(torch.no_grad()(lambda a: a * 2))(x),
        lambda x: flow.compile(Wrapper())(x),
    ],
)
def test_a_call_that_only_pytorch_ran(call):
    with pytest.raises(TypeError, match=r"compile: .* only on PyTorch's tensors.*from_dlpack"):
        call(torch.ones(2))


def test_a_function_that_converts_or_mixes_is_compiled():
    x = torch.ones(2)
    doubled = flow.compile(torch.no_grad()(lambda a: torch.from_dlpack(flow.from_dlpack(a) * 2)))
    assert doubled(x).tolist() == [2, 2]
    assert flow.compile(lambda a: flow.from_dlpack(a)[1:])(x).tolist() == [1]
    assert flow.compile(lambda n: n + 1)(1) == 2


def test_memory_that_pytorch_changes_during_the_call():
    x = torch.zeros(2)

    @flow.compile
    def total(shared, result):
        for k in (1, 2, 3, 4):
            x.fill_(k)
            result += shared
        return result

    assert total(flow.from_dlpack(x), flow.zeros(2)).tolist() == [10, 10]
