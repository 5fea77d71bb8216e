"""What the docstrings' examples show is also what PyTorch gives."""

import pytest
import torch
import torch.utils.checkpoint

from tests.manual import EXAMPLES, check_example

# `torch.compile` would need a C++ compiler.
OUR_OWN = {"compile", "dump", "op", "vision.transforms.Compose", "nn.utils.quantize"}
OUR_OWN |= {"array_api.asarray"}
OUR_OWN |= {"export.export", "export.save", "export.Dim"}  # PyTorch takes no function.


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # PyTorch's first `jvp` uses it.
@pytest.mark.parametrize("name", sorted(EXAMPLES.keys() - OUR_OWN))
def test_in_pytorch(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check_example(name, torch)
