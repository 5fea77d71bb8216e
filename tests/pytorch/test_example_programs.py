import re

import numpy as np
import pytest
import torch

import flowjit as flow
from benchmarks.breadth import EXAMPLES, example
from tests.support import ROOT, python, some


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_gives_pytorchs_numbers(name):
    data = example(name, "flowjit")["make_data"](np.random.default_rng(1))
    ours, theirs = (
        example(name, lib.__name__)["run"](*map(lib.tensor, data)) for lib in (flow, torch)
    )
    for own, wanted in zip(ours, theirs, strict=True):
        torch.testing.assert_close(torch.from_numpy(own.numpy()), wanted, rtol=1e-4, atol=1e-4)
    assert "nan" not in python(ROOT / "examples" / f"{name}.py").stdout


@pytest.mark.slow(period=2)
@pytest.mark.parametrize("name", some(["tagger", "private_sgd", "neural_operator"], 1))
def test_a_pytorch_program_prints_the_same_under_flowjit_run(name):
    path = ROOT / "examples" / "pytorch" / f"{name}.py"
    ours, theirs = (
        re.split(r"(-?\d+\.?\d*(?:e[-+]?\d+)?)", python(*command, path).stdout)
        for command in (("-m", "flowjit", "run"), ())
    )
    assert ours[::2] == theirs[::2] and len(ours) > 10
    np.testing.assert_allclose(*(np.array(x[1::2], float) for x in (ours, theirs)), rtol=2e-4)
