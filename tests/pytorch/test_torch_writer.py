"""`save` to a name that ends in `.pt` writes a file that both libraries load."""

import argparse
from collections import Counter, OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch

import flowjit as flow
from flowjit.ir import dtypes
from tests.pytorch.database import back

pytestmark = pytest.mark.mostly_interpreted


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
@pytest.mark.parametrize("mmap", [False, True])
def test_each_dtype(dtype, mmap, tmp_path):
    x = flow.arange(12).view(3, 4).to(dtype)
    given = [x, x.T, x[1:, ::2], x[::-1], x[0, 0], x.new_empty(0, 2), x.clone().T]
    flow.save(given, path := tmp_path / "a.pt")
    for found in torch.load(path, mmap=mmap), map(back, flow.load(path, mmap=mmap)):
        for ours, theirs in zip(given, found, strict=True):
            assert str(theirs.dtype) == f"torch.{dtype.name}" and theirs.tolist() == ours.tolist()
    assert torch.load(path, mmap=True)[0].data_ptr() % 64 == 0


@pytest.mark.parametrize("lib", [torch, flow])
def test_a_training_checkpoint(lib, tmp_path):
    weight, marked = flow.nn.Parameter(flow.ones(2, 2)), flow.zeros(3, requires_grad=True)
    weight.note = marked.note = "kept"
    plain = [None, True, 2**70, -1.5, "é\ud800", b"\xff", (1, [2]), {3}, Counter(a=2), {(1, 2): {}}]
    saved = OrderedDict(a=weight, b=weight, row=weight.detach()[1], marked=marked, plain=plain)
    saved["kinds"] = flow.Size([2]), flow.float16, flow.device("cuda:1")
    with open(path := tmp_path / "run.pth", "wb") as file:
        flow.save(saved, file)
    found = lib.load(path)
    assert type(found) is OrderedDict and found["plain"] == plain and found["a"] is found["b"]
    assert (
        type(found["a"]) is lib.nn.Parameter and found["a"].note == found["marked"].note == "kept"
    )
    assert found["a"].requires_grad and found["marked"].requires_grad
    assert found["kinds"] == (lib.Size([2]), lib.float16, lib.device("cuda:1"))
    found["row"].zero_()
    assert found["a"].tolist() == [[1, 1], [0, 0]]


@pytest.mark.parametrize("lib", [torch, flow])
def test_objects_for_which_pytorch_needs_trust(lib, tmp_path):
    others = [np.float32(2), argparse.Namespace(lr=0.1), Path("a/b"), flow.ones(1)]
    flow.save([np.arange(6).reshape(2, 3).T, *others], path := tmp_path / "a.pth.tar")
    array, *found = lib.load(path, weights_only=False)
    assert array.tolist() == [[0, 3], [1, 4], [2, 5]] and found[:3] == others[:3]


def test_safetensors_under_such_a_name_still_loads(tmp_path):
    flow.save({"x": flow.ones(2)}, tmp_path / "a.safetensors")
    assert flow.load((tmp_path / "a.safetensors").rename(tmp_path / "a.pt"))["x"].tolist() == [1, 1]
