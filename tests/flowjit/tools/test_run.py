"""`flowjit run`, and the errors for PyTorch's names that flowjit lacks."""

import subprocess
import sys

import pytest
from click.testing import CliRunner

import flowjit as flow
from flowjit.cli import main
from tests.support import ROOT

PROGRAM = """
import sys
from importlib.util import find_spec
import torch, torch.nn.functional as F, torch.multiprocessing as mp
from torch.utils.data import DataLoader
from torchvision import transforms
import helper

def child(number, x):
    import torch.nn
    print(torch.nn.__name__, number, x.tolist())

if __name__ == "__main__":
    assert torch.__version__ >= "2.9" and transforms.__name__ == "flowjit.vision.transforms"
    loader = DataLoader(helper.Squares(), 2, num_workers=1, multiprocessing_context="spawn")
    print(sys.argv[1:], [x.tolist() for x in loader], flush=True)
    mp.spawn(child, (torch.ones(1),))
    assert "2.13.0a0" < torch.__version__ < "2.14rc1"
    x = torch.ones(2)
    assert f"{x.dtype} {x.type()} {x.shape}" == "torch.float32 torch.FloatTensor torch.Size([2])"
    assert find_spec("torch.fx") is None and find_spec("torch.fft")
    sys.exit(3)
"""
HELPER = """
import torch
class Squares(torch.utils.data.Dataset):
    def __len__(self): return 3
    def __getitem__(self, k): return torch.tensor(k * k)
"""


@pytest.mark.parametrize("program", [["train.py"], ["-m", "train"]])
def test_a_program_and_its_children_get_flowjit(program, tmp_path, monkeypatch):
    (tmp_path / "train.py").write_text(PROGRAM)
    (tmp_path / "helper.py").write_text(HELPER)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    command = sys.executable, "-m", "flowjit", "run", *program, "--check", "-m", "a b"
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.stdout == "['--check', '-m', 'a b'] [[0, 1], [4]]\nflowjit.nn 0 [1.0]\n", (
        done.stderr
    )
    assert done.returncode == 3


def test_check_lists_each_name_and_runs_nothing(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/__init__.py").write_text("from . import model\n")
    (tmp_path / "parts/model.py").write_text(
        "from torch import nn as layers\nlayers.Linaer(1, 2)\n"
    )
    (tmp_path / "train.py").write_text(
        "import torch.fx, transformers, parts\n"
        "raise SystemExit(open('ran', 'w'))\n"
        "torch.jit.script(torch.nn.functional.relu(torch.ones(2).coalesce()))\n"
        "torch.jit.trace, torch.float32.itemsize, torch.utils.data.DataLoader\n"
    )
    result = CliRunner().invoke(main, ["run", "--check", str(tmp_path / "train.py")])
    lines = [x.removeprefix(f"{tmp_path}/").split(": ", 2) for x in result.output.splitlines()]
    assert result.exit_code == 1 and [x[:2] for x in lines] == [
        *(["train.py:1", "torch.fx"], ["train.py:1", "transformers"]),
        *(["train.py:3", "Tensor.coalesce"], ["train.py:3", "torch.jit"]),
        ["parts/model.py:2", "torch.nn.Linaer"],
    ]
    assert "torch.compile" in lines[1][2] and "nearest are Linear" in lines[-1][2]
    (tmp_path / "train.py").write_text("import torch\ntorch.ones(2).sum()\n")
    assert CliRunner().invoke(main, ["run", "--check", str(tmp_path / "train.py")]).exit_code == 0


GUARDED = """
import contextlib, torch
try:
    import transformers, torch.fx as fx
except ImportError:
    fx = None
with contextlib.suppress(AttributeError):
    torch.ones(1).coalesce()
has_xpu = hasattr(torch, "xpu")
try:
    print(fx and fx.Graph, has_xpu and torch.xpu.is_available(), torch.jit.script)
except Exception:
    torch.nn.ReLU().share_memory()
"""


def test_check_leaves_out_the_names_that_a_program_tests_for(tmp_path):
    (program := tmp_path / "train.py").write_text(GUARDED)
    lines = CliRunner().invoke(main, ["run", "--check", str(program)]).output.splitlines()
    assert [x.split(": ")[1] for x in lines] == ["torch.jit", "Module.share_memory"]


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("flow.jit.script", AttributeError, "TorchScript programs are out of scope"),
        ("import flowjit.fx", ModuleNotFoundError, "FX graphs are out of scope"),
        ("from flowjit import sparse_coo_tensor", ImportError, "sparse tensors are out of"),
        (
            "flow.cuda.memory_summary",
            AttributeError,
            "PyTorch has it, but flowjit does not.*memory_",
        ),
        ("flow.nn.Linaer", AttributeError, "no such name; the nearest are Linear"),
        ("flow.nn.SyncBatchNorm", AttributeError, "Use BatchNorm1d"),
        ("flow.nn.ReLU().share_memory()", AttributeError, "use DistributedDataParallel"),
        ("flow.Tensor.share_memory_", AttributeError, "use DistributedDataParallel"),
        ("flow._C", AttributeError, "insides.*torch.compile"),
    ],
)
def test_a_missing_name(source, error, message):
    with pytest.raises(error, match=message):
        exec(source, {"flow": flow})


def test_probing_for_a_name_and_importing_a_lazy_module_work():
    assert not hasattr(flow, "jit") and getattr(flow.nn, "Linaer", None) is None
    exec("from flowjit.autograd import functional; from flowjit.nn import functional")
