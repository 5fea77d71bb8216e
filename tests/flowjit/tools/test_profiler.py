import itertools
import json
import time
import weakref

import pytest

import flowjit as flow
from tests.flowjit.tools.test_dump_kernels import EAGER, FUSED, exported, mlp, names


def test_rows_count_calls_bytes_and_arithmetic():
    a, b = flow.ones(200, 300), flow.ones(300, 100)
    chain = flow.compile(lambda x: (x * 2 + 1).exp())
    began = time.perf_counter()
    with flow.profile() as profile:
        for _ in range(3):
            product, sums = a @ b, a + a[0]
        fused = chain(a)
    elapsed = time.perf_counter() - began
    a + a
    rows = {row.name: row for row in profile.kernels()}
    assert {name: (x.calls, x.bytes, x.flops) for name, x in rows.items()} == {
        "matmul": (3, 3 * 4 * (60_000 + 30_000 + 20_000), 3 * 2 * 200 * 300 * 100),
        "add": (3, 3 * 4 * 2 * 60_000 + 3 * 4 * 300, 3 * 60_000),
        "mul, add, exp": (1, 8 * 60_000, 3 * 60_000),
    }
    times = [row.seconds for row in profile.kernels()]
    assert times == sorted(times, reverse=True) and times[-1] > 0 and sum(times) < elapsed
    assert [x[0, 0].item() for x in (product, sums, fused)] == pytest.approx([300, 2, 20.085537])
    header, *lines = str(profile).splitlines()
    assert header.split()[-5:] == ["calls", "ms", "share", "GB/s", "GFLOP/s"] and len(lines) == 3


def test_a_chrome_trace(tmp_path):
    def function(x):
        return x + 1

    function.__name__ = 'a "quoted" name'
    x = flow.ones(5)
    with flow.profile() as profile:
        flow.op(function)(x).exp_().sum()
    profile.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [x["name"] for x in events] == ['a "quoted" name', "exp", "sum"]
    assert all(
        a["ph"] == "X" and a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(events)
    )


def test_errors_and_writes_behave_as_outside():
    x = flow.ones(3, requires_grad=True)
    with pytest.raises(IndexError), flow.profile() as profile:
        y = x.exp()
        y += 1
        with pytest.raises(RuntimeError, match="already running"), flow.profile():
            pass
        y[flow.tensor([7])]
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()
    assert "sum" not in profile.table() and "exp" in profile.table()


def layers(profile):
    return {(row.name, row.layer) for row in profile.kernels()}


@pytest.mark.parametrize("form", ["eager", "compiled", "exported"])
def test_rows_have_the_names_that_a_dump_gives(form):
    model, x = mlp(), flow.ones(5, 8)
    if form != "eager":
        model = flow.compile(model) if form == "compiled" else exported().module()
    for _ in range(40):  # By now native code traces and replays the ops.
        model(x)
    with flow.profile() as profile:
        model(x), model(x)
    assert layers(profile) == set(EAGER if form == "eager" else FUSED)
    assert {row.calls for row in profile.kernels()} == {2}
    assert str(profile).split()[:3] == ["kernel", "layer", "schedule"]


@pytest.mark.parametrize("wrap", [lambda x: x, flow.compile])
def test_a_backward_kernel_has_the_layer_of_its_forward_op(wrap):
    model, criterion, x = mlp(), flow.nn.MSELoss(), flow.ones(5, 8)
    step = wrap(lambda x: criterion(model(x), x[:, :4]).backward())
    for _ in range(3):
        step(x)
    dumped = names(flow.dump(step, x, stage="kernel"))
    with flow.profile() as profile:
        step(x)
    assert layers(profile) == set(dumped)
    products = {layer for name, layer in layers(profile) if name.startswith("linear")}
    assert {"out (backward)", "hidden.0 (backward)"} <= products


def test_layers_of_several_models_and_of_a_part_of_one():
    teacher, student, x = mlp(), mlp(), flow.ones(5, 16)
    with flow.profile() as profile:
        teacher.out(x)
    assert layers(profile) == {("linear", "out")}
    with flow.profile() as profile:
        teacher.out(x), student.out(x)
    assert layers(profile) == {("linear", "teacher.out"), ("linear", "student.out")}


def test_a_profile_keeps_no_model_or_tensor_alive():
    class Chain(flow.nn.Module):
        def forward(self, x):
            x = x.exp()
            earlier, x = weakref.ref(x), x.sin()
            return earlier()

    def profiled():
        model = Chain()
        with flow.profile() as profile:
            return profile, weakref.ref(model), model(flow.ones(3))

    profile, model, earlier = profiled()
    assert model() is None and earlier is None and len(profile.kernels()) == 3


def test_a_library_call_has_a_row():
    x = flow.eye(3)
    with flow.profile() as profile:
        values = flow.linalg.svdvals(x)
    (row,) = profile.kernels()
    assert (row.name, row.schedule, row.calls, row.bytes) == ("linalg.svdvals", "LAPACK", 1, 48)
    assert values.tolist() == [1, 1, 1] and row.seconds > 0
