"""The table of kernels, the choice of one, the stage `dot`, and what the command can dump."""

import json
import re
import subprocess
import sys
from collections import OrderedDict
from functools import partial

import numpy as np
import pytest
from click.testing import CliRunner

import flowjit as flow
from flowjit import nn
from flowjit.cli import main
from flowjit.tools.dump import STAGES
from flowjit.tools.highlight import highlighted
from tests.support import python

ON_CPU = [x for x in STAGES if x != "ptx"]
HOSTILE = 'a"\\N\n}; &lt; <b>é\\'


def mlp():
    first, second = nn.Linear(8, 16), nn.Linear(16, 4)
    return nn.Sequential(OrderedDict(hidden=nn.Sequential(first, nn.ReLU()), out=second))


def exported():
    batch = flow.export.Dim("batch", max=64)
    return flow.export.export(mlp(), (flow.ones(5, 8),), dynamic_shapes=[{0: batch}])


def table(text):
    """The rows, as dicts. A cell starts under its heading."""
    head, *lines = text.split("\n\n")[0].splitlines()
    columns = list(re.finditer(r"[a-z]+ *", head))
    ends = [x.end() for x in columns[:-1]] + [None]
    cut = list(zip(columns, ends, strict=True))
    return [{x[0].strip(): line[x.start() : end].strip() for x, end in cut} for line in lines]


def names(text):
    return [(x["ops"], x.get("layer", "")) for x in table(text)]


def cli(*arguments):
    return CliRunner().invoke(main, ["dump", *map(str, arguments)], catch_exceptions=False)


EAGER = [("linear", "hidden.0"), ("relu", "hidden.1"), ("linear", "out")]
FUSED = [("linear, relu", "hidden.0, hidden.1"), ("linear", "out")]


@pytest.mark.parametrize("stage", ["kernel", "loops", "numba"])
def test_a_dump_begins_with_its_kernels(stage):
    x = flow.ones(5, 8)
    assert names(flow.dump(mlp(), x, stage=stage)) == EAGER
    for function in (flow.compile(mlp()), exported(), exported().module()):
        text = flow.dump(function, x, stage=stage)
        first, second = table(text)
        assert names(text) == FUSED and (first["kernel"], second["kernel"]) == ("0", "1")
        assert first["shapes"] == "f32[5, 8], f32[16, 8], f32[16] -> f32[5, 16]"
        assert first["schedule"] == "Gemm"


def test_layers_that_share_a_trace_keep_their_own_names():
    class Block(nn.Module):
        def forward(self, x):
            return (x + 1).exp()

    model = nn.Sequential(flow.compile(Block()), flow.compile(Block()))
    text = flow.dump(model, flow.ones(4), stage="loops")
    assert names(text) == [("add, exp", '"0"'), ("add, exp", '"1"')]
    assert text.count("loops @") == 1 and "// kernels 0, 1: add, exp for" in text
    with flow.profile() as profile:
        model(flow.ones(4))
    assert {x.layer for x in profile.kernels() if x.name == "add, exp"} == {"0", "1"}


def test_a_loop_gives_one_row_and_a_library_call_has_no_code():
    def function(x):
        for _ in range(50):
            x = x.tanh()
        return flow.linalg.svdvals(x)

    text, line = flow.dump(function, flow.ones(2, 3), stage="kernel"), function.__code__
    assert [(x["ops"], x["calls"], x["schedule"], x["line"]) for x in table(text)] == [
        ("tanh", "50", "Pointwise", f"test_dump_kernels.py:{line.co_firstlineno + 2}"),
        ("linalg.svdvals", "1", "LAPACK", f"test_dump_kernels.py:{line.co_firstlineno + 3}"),
    ]
    assert text.count("kernel @") == 1


@pytest.mark.parametrize(
    ("kernel", "numbers"), [(1, [1]), ("out", [2]), ("hidden", [0, 1]), ("linear", [0, 2])]
)
def test_picking_kernels(kernel, numbers):
    text = flow.dump(mlp(), flow.ones(5, 8), stage="kernel", kernel=kernel)
    assert [int(x["kernel"]) for x in table(text)] == numbers
    assert list(map(int, re.findall(r"kernel @\w+\.(\d+)", text))) == numbers


def test_picking_one_kernel_of_a_tile_loop():
    function = flow.compile(lambda a, b: (a @ b).relu().amax(1))
    dump = partial(flow.dump, function, flow.empty(24_000, 8), flow.empty(8, 4000), stage="kernel")
    assert re.search(r"(?s)for iteration [^}]*compile.0 of .*\n  kernel @compile.1 of", dump())
    assert dump().count("for iteration") == 1
    assert re.search(r"for iteration .*\n  kernel @compile.1 of", dump(kernel=1))
    assert dump(kernel=1).count("kernel @") == 1


def test_a_functions_own_kernel_argument_still_reaches_it():
    def function(x, kernel=None):
        return x.exp() if kernel is None else x.sin() * kernel

    x = flow.ones(3)
    assert names(flow.dump(function, x, kernel=0, stage="kernel")) == [("sin", ""), ("mul", "")]
    assert names(flow.dump(function, x, x, kernel=1, stage="kernel")) == [("mul", "")]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"kernel": 3}, ValueError, "kernel must be from 0 to 2, not 3"),
        ({"kernel": -1}, ValueError, "kernel must be from 0 to 2, not -1"),
        ({"kernel": "hid"}, ValueError, "no kernel has the layer or the op .*hid"),
        ({"kernel": True}, TypeError, "kernel must be a number, a layer or an op"),
        ({"kernel": 0, "stage": "graph"}, ValueError, "kernel=0 needs one of the stages kernel"),
        ({"stage": "svg"}, ValueError, "stage must be one of graph, dot, mlir, .* not 'svg'"),
    ],
)
def test_a_bad_choice(options, error, message):
    with pytest.raises(error, match=f"dump: {message}"):
        flow.dump(mlp(), flow.ones(5, 8), **{"stage": "loops", **options})


def test_an_exported_programs_sizes():
    program = exported()
    assert flow.dump(program) == f"{program}\n" and "%input: f32[batch, 8]" in flow.dump(program)
    assert "tensor<?x8xf32>" in flow.dump(program, stage="mlir")
    assert "tensor<9x8xf32>" in flow.dump(program, stage="mlir", batch=9)
    assert table(flow.dump(program, stage="kernel"))[1]["shapes"].endswith("f32[5, 4]")
    for stage in ("graph", "dot", "kernel"):
        text = flow.dump(program, batch=9, stage=stage)
        assert text == flow.dump(program, flow.ones(9, 8), stage=stage) and "f32[9, 4]" in text
        assert text == flow.dump(program, input=np.ones((9, 8), np.float32), stage=stage)
    for given, message in [
        ({"batch": 65}, "batch must be from 0 to 64, not 65"),
        ({"batch": 2.5}, "batch must be an int"),
        ({"rows": 2}, "no size or argument 'rows'; its sizes are batch"),
        ({"input": flow.ones(2, 7)}, r"input must have shape \[batch, 8\]"),
        ({"input": [1]}, "input must be a Tensor"),
        ({"stage": "ptx", "target": "cuda:sm_90"}, "target must be a CPU"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            flow.dump(program, **given)


def clusters(text):
    """Each one's title, and the first word in each of its nodes."""
    found = re.findall(r'(?s)subgraph \w+ \{\n +graph \[label="(.*?)"(.*?)\n  \}', text)
    return [(title, re.findall(r'label="([\w.]+)', nodes)) for title, nodes in found]


def test_each_kernel_is_a_cluster_with_its_number_in_the_table():
    x, fused = (
        flow.ones(5, 8),
        [("kernel 0: Gemm", ["linear", "relu"]), ("kernel 1: Gemm", ["linear"])],
    )
    assert clusters(flow.dump(flow.compile(mlp()), x, stage="dot")) == fused
    assert clusters(flow.dump(exported(), stage="dot")) == fused
    assert clusters(flow.dump(mlp(), x, stage="dot")) == [
        ("kernel 0: Gemm", ["linear"]),
        ("kernel 1: Pointwise", ["relu"]),
        ("kernel 2: Gemm", ["linear"]),
    ]


def test_a_recomputed_statement_is_in_each_kernel_and_a_dead_one_in_none():
    @flow.compile
    def function(x):
        doubled, _ = x * 2, x.tanh()
        return doubled.amax(0), doubled.sum(1)

    text = flow.dump(function, flow.ones(300, 200), stage="dot")
    assert [nodes for _, nodes in clusters(text)] == [["mul", "amax"], ["mul", "sum"]]
    assert text.count("dashed") == 2 and re.search(r'label="tanh.*gray', text)
    assert set(re.findall(r"(\w+) -> (\w+)", text)) == {
        *[("v0", "s0_0"), ("s0_0", "s2_0"), ("s2_0", "result"), ("v0", "s1")],
        *[("v0", "s0_1"), ("s0_1", "s3_1"), ("s3_1", "result")],
    }


def hostile_model():
    def function(x):
        return x + 1

    function.__name__ = HOSTILE
    layer = type("Layer", (nn.Module,), {"forward": lambda self, x: op(x) * self.get(HOSTILE)})()
    op, layer.get = flow.op(function), lambda name: getattr(layer, name)
    layer.register_buffer(HOSTILE, flow.ones(3))
    return flow.compile(nn.Sequential(OrderedDict({HOSTILE: layer})))


@pytest.mark.slow
def test_graphviz_draws_a_users_text_as_text():
    text = flow.dump(hostile_model(), flow.ones(3), stage="dot")
    done = subprocess.run(["dot", "-Tjson"], input=text, text=True, capture_output=True, check=True)
    graph = json.loads(done.stdout)
    drawn = [x["text"] for own in graph["objects"] for x in own["_ldraw_"] if x["op"] == "T"]
    assert not done.stderr and len(graph["objects"]) == 6 and len(graph["edges"]) == 4
    assert {json.dumps(HOSTILE), json.dumps(f"_orig_mod.{HOSTILE}.{HOSTILE}")} <= set(drawn)


@pytest.mark.parametrize("stage", ["graph", "kernel", "loops", "numba"])
def test_a_users_text_starts_no_line(stage):
    assert "\n};" not in flow.dump(hostile_model(), flow.ones(3), stage=stage)


@pytest.mark.parametrize("stage", ON_CPU)
def test_highlighting_only_adds_colour(stage):
    text = flow.dump(flow.index_select, flow.ones(4), 0, flow.tensor([1]), stage=stage)
    coloured = highlighted(text, stage)
    assert coloured != text == re.sub(r"\x1b\[[\d;]*m", "", coloured)


SCRIPT = """\
import flowjit as flow
from widths import WIDTH
print("loading")
class Net(flow.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = flow.nn.Linear(8, WIDTH)
    def forward(self, x):
        return self.fc(x).relu()
model, Linear = Net(), flow.nn.Linear
def branch(x, stage=1):
    return x.exp() * stage if x.sum() == 6 else x.sin()
if __name__ == "__main__":
    raise SystemExit("ran")
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "code.py").write_text(SCRIPT)
    (tmp_path / "widths.py").write_text("WIDTH = 3")
    (tmp_path / "damaged.flow").write_text("no program")
    return tmp_path


def test_the_command_takes_a_function_a_module_or_a_class(folder):
    result = cli("code.py:model", "float32:5x8")
    assert result.stdout.startswith("module @Net(%x: f32[5, 8])") and result.stderr == "loading\n"
    assert "f32[5, 3]  // linear in fc, code.py:9" in result.stdout
    assert cli("code.py:Net", "x=float32:5x8").stdout == result.stdout
    assert "call @mul(%2, 7)" in cli("code.py:branch", "float32:2x3", "stage=7").stdout
    for choice in ("0", "fc"):
        text = cli("code.py:model", "float32:5x8", "--stage", "loops", "--kernel", choice).stdout
        assert names(text) == [("linear", "fc")]


def test_the_command_takes_a_saved_program(folder):
    flow.export.save(program := exported(), "model.flow")
    assert cli("model.flow").stdout == flow.dump(program)
    for stage in ("graph", "mlir", "dot", "loops"):
        text = flow.dump(program, flow.ones(8, 8), stage=stage)
        assert cli("model.flow", "batch=8", "--stage", stage).stdout == text
        assert cli("model.flow", "float32:8x8", "--stage", stage).stdout == text
    assert "batch must be from 0 to 64, not 99" in cli("model.flow", "batch=99").stderr


def test_the_command_takes_an_op_that_reads_values():
    assert "compact" in cli("getitem", "float32:9", "bool:9").stdout
    assert "library_call @linalg.svd(%A)" in cli("linalg.svd", "float32:3x4").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["code.py"], "as in code.py:model"),
        (["other.py:model"], "no file 'other.py'"),
        (["code.py:modle"], "does not define 'modle'. Did you mean model?"),
        (["code.py:WIDTH"], "WIDTH must be a function or a module"),
        (["code.py:Linear"], "Name a variable that holds an instance"),
        (["code.py:model", "float32:5x7"], "(code.py:9)"),
        (["code.py:model"], "missing 1 required"),
        (["code.py:model", "float32:5x8", "--stage", "loops", "--kernel", "7"], "from 0 to 1"),
        (["missing.flow"], "missing.flow"),
        (["damaged.flow"], "damaged.flow"),
    ],
)
def test_the_commands_errors(folder, arguments, message):
    result = cli(*arguments)
    assert result.exit_code != 0 and message in result.stderr


def test_a_dump_imports_no_more_than_it_needs():
    program = "import sys, flowjit as f; f.dump(f.exp, f.ones(2)); print(*sys.modules)"
    unneeded = {"flowjit.export", "flowjit.ir.mlir", "flowjit.tools.profiler"}
    assert not unneeded & set(python("-c", program).stdout.split())


def test_a_script_does_not_get_the_commands_arguments(folder):
    script = "import argparse\nargparse.ArgumentParser().parse_args()\nmodel = lambda x: -x"
    (folder / "parses.py").write_text(script)
    assert "call @neg" in python("-m", "flowjit", "dump", "parses.py:model", "float32:2").stdout


def test_a_script_that_exits_is_an_error(folder):
    (folder / "exits.py").write_text("raise SystemExit(0)")
    result = cli("exits.py:model")
    assert result.exit_code == 1 and "exits.py exits when imported" in result.stderr
