"""`flow.dump`, and the commands that do not touch the cache."""

import os
import pty
import re
import subprocess
import sys
from collections import OrderedDict
from functools import cache, partial

import pytest
from click.testing import CliRunner

import flowjit as flow
from flowjit.cli import main
from tests.support import ROOT, launches, python

MARKS = {
    "graph": "reduce %0 dims=[1] : f32[64]",
    "kernel": "i1 in 0..640 reduction",
    "loops": "parallel for %task",
    "numba": "def kernel(",
    "llvm": "define ",
    "asm": "minps",
}


def cli(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.mark.parametrize("stage", MARKS)
def test_the_library_and_the_command_give_the_same_text(stage):
    text = flow.dump(flow.amin, flow.empty(64, 640), dim=1, stage=stage)
    assert MARKS[stage] in text
    assert cli("dump", "amin", "float32:64x640", "dim=1", "--stage", stage).output == text


def test_a_dump_runs_nothing_and_changes_nothing():
    x, captured = flow.ones(3), flow.ones(3)
    before = launches()
    text = flow.dump(lambda a: (a.mul_(2), captured.add_(a), captured.exp(), a.copy_(a * 2)), x)
    assert re.findall(r"call @(\w+)", text) == ["mul", "add", "exp", "mul", "copy_"]
    assert launches() == before and x.tolist() == captured.tolist() == [1, 1, 1]
    assert "No kernel" in flow.dump(lambda a: a[1:], x, stage="kernel")


def test_a_function_that_reads_values_is_run_on_copies():
    def branch(a):
        return a.exp_() if a.sum() > 0 else a.tanh_()

    x = flow.tensor([1.0, -5.0, 2.0])
    assert "@exp" in flow.dump(branch, x[::-2]) and "@tanh" in flow.dump(branch, x)
    assert x.tolist() == [1, -5, 2]


def test_a_dump_corrupts_nothing_that_the_function_keeps():
    identity, out = cache(flow.eye), flow.zeros(0)
    flow.dump(lambda x: flow.add(x, identity(2, device=x.device), out=out), flow.ones(2))
    assert identity(2, device=out.device).tolist() == [[1, 0], [0, 1]] and out.tolist() == []
    held = OrderedDict(x=flow.ones(2))
    flow.dump(lambda p: p["x"].add_(1).sum().item(), held)
    assert held["x"].tolist() == [1, 1]


class OwnOptimizer(flow.optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    @flow.no_grad()
    def step(self):
        for x in self.param_groups[0]["params"]:
            self.state[x]["total"] = self.state[x].get("total", 0) + x.grad
            x -= self.param_groups[0]["lr"] * self.state[x]["total"]


@pytest.mark.parametrize("wrap", [partial, flow.compile])
@pytest.mark.parametrize("reads", [False, True])
@pytest.mark.parametrize(
    "kind", [flow.optim.Adam, partial(flow.optim.SGD, momentum=0.9), OwnOptimizer]
)
def test_dumping_a_training_step_leaves_the_training_as_it_was(kind, reads, wrap):
    def trained(plan):
        weight = flow.ones(3, requires_grad=True)
        optimizer = kind([weight], lr=0.1)
        scheduler = flow.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

        @wrap
        def step(x):
            optimizer.zero_grad()
            (loss := (weight * x).square().sum()).backward()
            optimizer.step()
            scheduler.step()
            return loss.item() if reads else loss

        for dumps in plan:
            (partial(flow.dump, step) if dumps else step)(flow.arange(3.0))
        return weight.tolist(), weight.grad.tolist(), scheduler.get_last_lr()

    assert trained([True, False, True, False, True]) == trained([False, False])


def test_a_dump_leaves_no_gradient_and_no_unwritten_tensor():
    weight, kept = flow.ones(3, requires_grad=True), []
    flow.dump(lambda x: (weight * x).sum().backward(), flow.ones(3))
    assert weight.grad is None
    flow.dump(lambda x: kept.append(flow.zeros(3).add_(x)), flow.ones(3))
    with pytest.raises(RuntimeError, match="no values"):
        kept[0].tolist()


def test_slices_and_tuples_on_the_command_line():
    assert "gather" in cli("dump", "getitem", "float32:9x9", "[::2,int64:4]").output
    arguments = "float32:9", "[int64:4]", "float32:4", "accumulate=True"
    assert "accumulate" in cli("dump", "index_put_", *arguments).output


def test_a_fake_tensor_that_escapes_has_no_values():
    kept = []
    flow.dump(kept.append, flow.ones(3))
    for use in (flow.exp, flow.Tensor.tolist, lambda a: a[0].item(), flow.ones(3).copy_):
        with pytest.raises(RuntimeError, match="no values"):
            use(kept[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dump", "amim", "float32:3"], "Did you mean amin?"),
        (["dump", "amin", "float33:3"], "not a tensor such as"),
        (["dump", "amin", "float32:3x"], "not a tensor such as"),
        (["dump", "amin", "float32:3", "dim=4"], "dim must be in the range"),
        (["dump", "amin", "float32:3", "dim=__import__('os')"], "neither a tensor"),
        (["dump", "amin", "float32:3", "dim=" + "(" * 900], "neither a tensor"),
        (["dump", "amin", "float32:3", "--stage", "ptz"], "ptz"),
        (["dump", "amin", "float32:3", "--stag", "asm"], "--stage"),
        (["dump", "amin", "float32:99999999999x99999999999"], "too large"),
        (["dump", "amin_", "float32:3"], "no op"),
        (["dump", "amin", "float32:3", "--stage", "ptx"], "stage for cpu"),
        (["dump", "amin"], "missing 1 required"),
        (["dump", "add_", "1", "2"], "must be a tensor"),
        (["dump", "getitem", "1", "2"], "must be a tensor"),
        (["precompile", "nonesuch"], "no op 'nonesuch'"),
        (["precompile", "inv", "--dtype", "int8"], "takes only float32, float64"),
        (["precompile", "negative", "--dtype", "bool"], "neg takes only"),
        (["precompile", "-j", "0"], "range"),
    ],
)
def test_bad_arguments_get_a_plain_message(arguments, message):
    result = cli(*arguments)
    assert result.exit_code != 0 and message in result.output


def test_ops_lists_dtypes():
    rows = {line.split()[0]: line.split()[1:] for line in cli("ops").output.splitlines()}
    assert rows["linalg.inv"][0] == "float32,float64" and rows["amin"][:2] == ["all", "yes"]
    assert rows["isnan"][1] == "no"


def test_colour_on_a_terminal_only():
    arguments = ["-m", "flowjit", "dump", "masked_fill_", "float32:8", "bool:8", "-inf"]
    assert "\x1b" not in python(*arguments).stdout
    reader, terminal = pty.openpty()
    environment = {"PYTHONPATH": str(ROOT), "TERM": "xterm"}
    subprocess.run([sys.executable, *arguments], stdout=terminal, env=environment, check=True)
    assert b"\x1b[" in os.read(reader, 4096)
    os.close(reader)
    os.close(terminal)
