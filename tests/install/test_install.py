"""Installs the working tree as users would, and runs it away from the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, some

PROGRAM = """
import importlib.util, sys, flowjit as flow
assert flow.__file__.startswith(sys.prefix)
assert not any(map(importlib.util.find_spec, ["ir", "lowering", "tests", "torch"]))
print(flow.linalg.inv(flow.tensor([[0.0, 2.0], [4.0, 0.0]])).amax().item())
"""


def run(*command, folder):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("way", some(["wheel", "git"], 1))
def test_install(way, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info")
    )
    if way == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", source, folder=tmp_path)
        (wanted,) = tmp_path.glob("flowjit-*.whl")
    else:
        git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for step in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
            run(*git, *step, folder=source)
        wanted = f"git+{source.as_uri()}"
    run(sys.executable, "-m", "venv", "venv", folder=tmp_path)
    run("venv/bin/pip", "install", wanted, folder=tmp_path)
    stubs = {path.name for path in source.glob("flowjit/**/*.pyi")}
    assert stubs and {path.name for path in tmp_path.glob("venv/**/flowjit/**/*.pyi")} == stubs
    shutil.rmtree(source)
    assert run("venv/bin/python", "-c", PROGRAM, folder=tmp_path) == "0.5\n"
    assert "graph @isnan" in run("venv/bin/flowjit", "dump", "isnan", "float32:4", folder=tmp_path)
