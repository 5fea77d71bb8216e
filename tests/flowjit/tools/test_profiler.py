import itertools
import json
import time

import pytest

import flowjit as flow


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
