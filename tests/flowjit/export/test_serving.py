"""`flowjit precompile model.flow`, and processes that then compile nothing."""

import json
import os
import subprocess
import sys
from http.client import HTTPConnection

import numpy as np
import pytest

import flowjit as flow
from examples import train_digits
from flowjit import nn
from flowjit.export import Dim, export, save
from tests.support import FULL, ROOT, python

pytestmark = pytest.mark.slow

CALLS = """
import sys, numpy as np, flowjit as flow
run = flow.export.load(sys.argv[1]).module()
given = np.load(sys.argv[2])
np.savez(sys.argv[3], **{name: run(given[name]).numpy() for name in given})
try:
    run(np.full((2, 3), 99))
except IndexError as error:
    print(error)
assert "numba" not in sys.modules
"""


def test_a_precompiled_program_runs_at_any_size_without_numba(tmp_path):
    table, weight = np.random.default_rng(0).standard_normal((2, 9, 8), np.float32)
    embedding = nn.Embedding.from_pretrained(flow.tensor(table))

    def forward(ids):
        return (embedding(ids).tanh() * flow.tensor(weight[0])).sum(1)

    path, cache = tmp_path / "my model.flow", tmp_path / "kernels"
    shapes = [(Dim("batch", min=1), Dim("length", min=2))]
    save(export(forward, (flow.zeros(2, 3).long(),), dynamic_shapes=shapes), path)
    rng = np.random.default_rng(1)
    sizes = [(1, 2), (1, 70001), (3, 3), (8, 8), (5003, 2), (37, 1021), (2, 40000)]
    given = {str(x): rng.integers(0, 9, x) for x in sizes}
    given["transposed"] = np.asfortranarray(given["(37, 1021)"])
    np.savez(tmp_path / "given.npz", **given)
    arguments = "-c", CALLS, path, tmp_path / "given.npz", tmp_path / "found.npz"

    missed = python(*arguments, cache=cache, check=False, FLOWJIT_NO_COMPILE="1").stderr
    assert missed.count("Traceback") == 1
    assert missed.splitlines()[-1].endswith(f"Run: flowjit precompile '{path}'")
    assert "Compiling: 1 of" in python("-m", "flowjit", "precompile", path, cache=cache).stderr
    for threads in ("1", "5"):
        done = python(*arguments, cache=cache, FLOWJIT_NO_COMPILE="1", FLOWJIT_NUM_THREADS=threads)
        assert "index 99 is out of bounds" in done.stdout
        with np.load(tmp_path / "found.npz") as saved:
            found = dict(saved)
        for name, ids in given.items():
            wanted = (np.tanh(table.astype(float)) * weight[0])[ids].sum(1)
            np.testing.assert_allclose(found[name], wanted, atol=2e-6 * ids.shape[1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.flow"], "No such file"),
        ([__file__], "is not"),
        (["a.flow", "--dtype=all"], "ops"),
    ],
)
def test_precompile_says_what_is_wrong_with_a_file(arguments, message):
    done = python("-m", "flowjit", "precompile", *arguments, check=False)
    assert done.returncode and message in done.stderr and "Traceback" not in done.stderr


def test_the_example_serves_requests(tmp_path):
    flow.manual_seed(0)
    model, example = train_digits.network().eval(), ROOT / "examples" / "serve_digits.py"
    flow.save({"model": model.state_dict()}, tmp_path / "digits.safetensors")
    python(example, "export", tmp_path / "digits.safetensors", path := tmp_path / "digits.flow")
    settings = {"PYTHONPATH": str(ROOT)}
    if FULL:  # This compiles a hundred kernels.
        settings |= {"FLOWJIT_CACHE_DIR": str(tmp_path / "kernels"), "FLOWJIT_NO_COMPILE": "1"}
        python("-m", "flowjit", "precompile", path, **settings)
    command = [sys.executable, example, "serve", path, "--port=0"]
    with subprocess.Popen(command, stdout=-1, text=True, env=os.environ | settings) as server:
        try:
            assert "not imported" in server.stdout.readline() or not FULL
            port = int(server.stdout.readline().rpartition(":")[2])

            def post(images):
                connection = HTTPConnection("127.0.0.1", port)
                connection.request("POST", "/", json.dumps(images))
                with connection.getresponse() as response:
                    return response.status, json.load(response)

            images = flow.rand(37 if FULL else 1, 8, 8)
            assert post(images.tolist()) == (200, model(images[:, None]).argmax(1).tolist())
            status, message = post([[0.5] * 8])
            assert status == 400 and "images must have shape [batch, 8, 8]" in message
        finally:
            server.kill()
