import numpy as np
import pytest
import torch

import flowjit as flow
from benchmarks.breadth import EXAMPLES, example
from tests.support import ROOT, python


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_gives_pytorchs_numbers(name):
    data = example(name, "flowjit")["make_data"](np.random.default_rng(1))
    ours, theirs = (
        example(name, lib.__name__)["run"](*map(lib.tensor, data)) for lib in (flow, torch)
    )
    for own, wanted in zip(ours, theirs, strict=True):
        torch.testing.assert_close(torch.from_numpy(own.numpy()), wanted, rtol=1e-4, atol=1e-4)
    assert "nan" not in python(ROOT / "examples" / f"{name}.py").stdout
