"""Transforms and grids against torchvision. It needs 5 GB, so only `make test-vision` runs it."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import flowjit as flow
from tests import vision_cases

PYTHON = Path(sys.prefix, "vision", "bin", "python")

pytestmark = pytest.mark.mostly_interpreted(period=None)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torchvision")
    subprocess.run([PYTHON, "-P", vision_cases.__file__, folder], check=True)
    return pickle.loads((folder / "results").read_bytes())


@pytest.mark.parametrize(("name", "kind"), vision_cases.CASES)
def test_agrees(expected, name, kind):
    found, wanted = vision_cases.result(flow, flow.vision, name, kind), expected[name, kind]
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    # A byte may round the other way. torchvision holds an affine map in float32.
    np.testing.assert_allclose(found, wanted, 0, 1 if found.dtype == np.uint8 else 1e-6)
