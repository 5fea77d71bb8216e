"""Tensors that meet NumPy's arrays and functions."""

import operator
import warnings

import numpy as np
import pytest
import torch

import flowjit as flow
from tests.support import assert_same, python

_DTYPES = ["uint8", "int8", "int64", "float16", "float32", "float64"]


@pytest.mark.mostly_interpreted(period=None)
@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "eq", "matmul"])
@pytest.mark.parametrize("own", _DTYPES)
def test_an_operator_with_an_array_promotes_as_in_pytorch(name, own):
    apply, values = getattr(operator, name), np.array([[100, 7], [3, 120]], own)
    for other in _DTYPES:
        for array in [np.array([3, 7], other), np.array(3, other)][: 1 + (name != "matmul")]:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                wanted = apply(torch.tensor(values), array).numpy()
            assert_same(apply(flow.tensor(values), array), wanted)


_PROGRAM = """
import numpy as np, torch
x, image = torch.tensor([[1.0, 5, 2], [4, 0, 6]]), torch.tensor([100, 200], dtype=torch.uint8)
for y in (
    np.abs(x).std(), np.abs(x).max(1)[0], np.sqrt(x).transpose(0, 1), np.nonzero(x), np.argwhere(x),
    np.transpose(x, (1, 0)), np.clip(x, 1, 4), np.argmax(x, axis=1), np.concatenate([x, x]),
    np.multiply(np.int64(2), image), np.int64(2) * image, np.float64(0.1) == torch.tensor(0.1),
    x * np.arange(3), np.ones(3) / (x + 1),
):
    print(type(y).__name__, y.dtype, np.array(y.tolist(), float).round(4).tolist())
"""


@pytest.mark.slow
def test_numpy_gives_what_it_gives_for_pytorchs_tensors_under_flowjit_run(tmp_path):
    (path := tmp_path / "program.py").write_text(_PROGRAM)
    ours, theirs = (python(*command, path).stdout for command in (("-m", "flowjit", "run"), ()))
    assert ours == theirs and ours.startswith("Tensor torch.float32 2.3664")


@pytest.mark.slow
def test_a_reduction_that_pytorch_refuses_is_numpys_under_flowjit_run(tmp_path):
    program = "import numpy as np, torch\nprint(np.max(torch.tensor([[1, 9], [8, 0]]), 1))"
    (path := tmp_path / "program.py").write_text(program)
    assert python("-m", "flowjit", "run", path).stdout == "[9 8]\n"
