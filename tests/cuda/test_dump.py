"""A dump for a GPU target shows what a GPU would run, wherever the tensors are."""

import re

import pytest
from click.testing import CliRunner

import flowjit as flow
from benchmarks.counting_driver import counting
from flowjit import nn
from flowjit.nn import functional as F
from flowjit.tools.dump_command import dump_command

TARGET = "cuda:sm_90"
SHAPES = (32, 256, 30, 30), (256, 256, 3, 3)


@pytest.mark.parametrize("dtype", [flow.float16, flow.float32])
def test_a_convolution_is_one_kernel_on_tensor_cores(dtype, monkeypatch):
    monkeypatch.setattr(flow.backends.cudnn, "allow_tf32", True)
    given = [flow.empty(x, dtype=dtype) for x in SHAPES]
    text = flow.dump(F.conv2d, *given, stage="numba", target=TARGET)
    assert text.count("\ndef ") == 1 and "mma(" in text


def test_the_command():
    given = [f"float16:{'x'.join(map(str, x))}" for x in SHAPES]
    options = "--stage", "numba", "--target", TARGET
    text = CliRunner().invoke(dump_command, ["conv2d", *given, *options]).output
    assert text.count("\ndef ") == 1 and "mma(" in text


def training_step(place):
    layers = nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(), nn.Linear(16, 3)
    model = nn.Sequential(*layers).to(place).half()
    optimizer = flow.optim.AdamW(model.parameters())

    def step(x):
        optimizer.zero_grad()
        F.cross_entropy(model(x), flow.arange(2, device=x.device)).backward()
        optimizer.step()

    return model, step, flow.ones(2, 4, 4, 4, dtype=flow.float16, device=place)


@pytest.mark.parametrize("wrap", [lambda step: step, flow.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("stage", ["graph", "kernel"])
def test_a_model_is_shown_as_on_a_gpu_and_stays_on_the_cpu(wrap, stage):
    model, step, x = training_step("cpu")
    before = {name: x.tolist() for name, x in model.state_dict().items()}
    found = flow.dump(wrap(step), x, stage=stage, target=TARGET)
    assert {name: x.tolist() for name, x in model.state_dict().items()} == before
    assert all(x.is_cpu and x.grad is None for x in model.parameters())
    with counting():
        model, step, x = training_step("cuda")
        expected = flow.dump(wrap(step), x, stage=stage, target=TARGET)
        del model, step, x
    assert found == expected


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x * x.sum().item(), "reads a tensor's values"),
        (lambda x: x * flow.ones(3), "cpu"),
    ],
)
def test_a_function_that_needs_the_cpu_says_so(function, reason):
    text = flow.dump(function, flow.ones(3), stage="loops", target=TARGET)
    assert re.match(f"// .*CPU tensors.*\n// .*{reason}", text) and f"mul for {TARGET}" in text


def test_a_model_can_be_trained_after_a_dump():
    layer, x = nn.Linear(3, 2), flow.ones(3)
    flow.dump(lambda x: layer(x).sum().backward(), x, target=TARGET)
    layer(x).sum().backward()
    assert layer.weight.grad.is_cpu and layer.weight.grad.tolist() == [[1] * 3] * 2
