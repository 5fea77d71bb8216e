"""An error about another library's array says whose it is, and how to convert it."""

import re
import shlex

import numpy
import pytest
import torch

import flowjit
from tests.support import python


class Subclass(torch.Tensor):
    pass


class ArrayLike:
    def __array__(self, dtype=None, copy=None):
        return numpy.ones(2)


@pytest.mark.parametrize(
    ("x", "whose"),
    [
        (torch.ones(2), r"a PyTorch tensor of shape \[2\]"),
        (torch.nn.Parameter(torch.ones(2)), "a PyTorch tensor"),
        (torch.ones(2).as_subclass(Subclass), "a PyTorch tensor"),
        (numpy.ones(2), r"a NumPy array of shape \[2\]"),
        (ArrayLike(), r"a \S*ArrayLike"),
    ],
)
def test_the_advice_works(x, whose):
    with pytest.raises(TypeError, match=f"exp: input must be a Tensor, not {whose}") as error:
        flowjit.exp(x)
    advice = re.search("convert it with (.*)", str(error.value))[1]
    assert eval(advice).tolist() == [1, 1]


@pytest.mark.parametrize(
    "call",
    [
        "ours + theirs",
        "theirs * ours",
        "ours @ theirs",
        "ours == theirs",
        "ours.add_(theirs)",
        "ours.copy_(theirs)",
        "ours.to(theirs)",
        "ours.__setitem__(..., theirs)",
        "flowjit.cat([ours, theirs])",
        "flowjit.neg(ours, out=theirs)",
        "flowjit.nn.Linear(2, 2)(theirs)",
        "flowjit.nn.Parameter(theirs)",
        "flowjit.nn.Module().register_parameter('a', theirs)",
        "flowjit.optim.SGD([theirs])",
        "flowjit.testing.assert_close(ours, theirs)",
        "ours.requires_grad_().view(2).backward(theirs)",
    ],
)
def test_every_way_in_says_it(call):
    with pytest.raises(TypeError, match="not a PyTorch tensor.*convert it with"):
        eval(call, {"flowjit": flowjit, "ours": flowjit.ones(2), "theirs": torch.ones(2)})


def test_other_classes_with_our_names_are_told_apart():
    with pytest.raises(TypeError, match=r"a Module.*\(torch\.nn\..*ReLU\)"):
        flowjit.nn.Sequential(torch.nn.ReLU())


def test_assignment_does_not_ask_for_a_0d_tensor():
    with pytest.raises(TypeError, match="value must be a Tensor or a number, not a PyTorch"):
        flowjit.ones(2)[:] = torch.ones(2)


@pytest.mark.parametrize(
    ("command", "result"),
    [
        (["precompile", "--script", "a model.py"], "Running a model.py compiled"),
        (["dump", "a model.py:model", "float32:2x4"], "call @linear"),
    ],
)
def test_a_command_says_how_to_give_a_script_flowjit(command, result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = "import torch\nmodel = torch.nn.Linear(4, 2)\nmodel(torch.ones(2, 4))"
    (tmp_path / "a model.py").write_text(script)
    refused = python("-m", "flowjit", *command, check=False)
    advised = shlex.split(re.search("  (flowjit run .*)", refused.stderr)[1])
    assert refused.returncode == 1 and advised == ["flowjit", "run", "-m", "flowjit", *command]
    assert result in python("-m", *advised).stdout


def test_a_dump_that_succeeds_says_so_too(tmp_path):
    (script := tmp_path / "model.py").write_text("import torch\nmodel = lambda x: x * 2")
    done = python("-m", "flowjit", "dump", f"{script}:model", "float32:2x4")
    assert "call @mul" in done.stdout and "The script imports PyTorch" in done.stderr
