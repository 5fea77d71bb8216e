"""`make gpu`: its time limits, its report, and a rehearsal of two of its parts."""

import re
from time import monotonic

import pytest

from benchmarks import compare
from benchmarks.gpu import __main__ as command
from benchmarks.gpu import parts
from benchmarks.gpu.page import page
from benchmarks.gpu.parts import Part, run_stages
from benchmarks.options import Options
from benchmarks.results import Row, Table
from benchmarks.worker import Timing
from tests.support import is_running, python

_HANGS = """
import signal, subprocess, sys, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
print(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]).pid)
time.sleep(60)
"""


def test_it_goes_on_past_a_failure_a_crash_and_a_hang(monkeypatch):
    monkeypatch.setattr(parts, "GRACE", 1)
    stages = [
        [Part("raises", ["-c", "1 / 0"], 20), Part("crashes", ["-c", "import os; os.abort()"], 20)],
        [Part("hangs", ["-c", _HANGS], 2)],
        [Part("passes", ["-c", "print('fine')"], 20)],
    ]
    outcomes = list(run_stages(stages, 60))
    assert [x.verdict for x in outcomes] == [parts.FAILED, parts.FAILED, parts.STOPPED, "passed"]
    assert [x.is_failure for x in outcomes] == [True, True, True, False]
    assert not is_running(int(outcomes[2].output))
    text = page(outcomes, {}, "abc", is_rehearsal=False)
    assert "ZeroDivisionError" in text and "| hangs | STOPPED at its limit |" in text


def test_the_whole_has_a_limit_too(monkeypatch):
    monkeypatch.setattr(parts, "GRACE", 1)
    slow, start = Part("slow", ["-c", "import time; time.sleep(60)"], 60), monotonic()
    first, second = run_stages([[slow], [slow._replace(is_optional=True)]], 1.5)
    assert monotonic() - start < 10
    assert (first.verdict, second.verdict) == (parts.STOPPED, parts.SKIPPED)
    assert first.is_failure and not second.is_failure


def test_the_tests_and_the_suites_with_targets_fit_in_nine_minutes(tmp_path):
    without_targets = "cuda-attention", "cuda-layers", "cuda-sweep"
    stages = [x for x in command._stages(tmp_path, False) if x[0].name not in without_targets]
    assert sum(max(x.seconds for x in stage) for stage in stages) <= command._WHOLE - parts.GRACE
    assert command._WHOLE < 9 * 60


def test_a_report_has_speeds_and_targets_unless_it_is_a_rehearsal():
    row = Row("square", [0.004], [0.003], "PyTorch", flops=1e11, least_speed=0.8)
    done, run = (
        [parts.Outcome(Part("a", [], 9), parts.PASSED, 1, "")],
        {"cuda-matmul": Table("", 1, [row])},
    )
    real, rehearsed = (page(done, run, "", x) for x in (False, True))
    assert "| square | 4.00 ms | PyTorch 3.00 ms | 0.75 | 75% | 0.8× | **no** |" in real
    assert "rehearsal" in rehearsed and not re.search(r"\d ms|0\.75|75%", rehearsed)


def test_a_case_that_fails_leaves_the_other_rows(monkeypatch):
    def run(library, suite, budget, names):
        results = [[((), 1.0)], [((), 1.0 + (library == "PyTorch"))], [((), 1.0)]]
        found = {name: Timing(1.0, 0.0, x) for name, x in zip(names, results, strict=True)}
        return found | ({names[0]: None} if library == "flowjit" else {})

    monkeypatch.setattr(compare, "_run", run)
    monkeypatch.setattr(compare, "_fill_cache", lambda *args: None)
    rows = compare.measure("cuda-inverse", Options("", 1, 0.1, False, None, None))
    assert next(rows)[1].name.endswith("8x8")
    with pytest.raises(SystemExit, match="3x3: flowjit raised.*\n.*4x4: flowjit and PyTorch dis"):
        next(rows)


@pytest.mark.slow(period=4)
def test_a_rehearsal(tmp_path):
    report = tmp_path / "report.md"
    python("-m", "benchmarks.gpu", "--rehearse", "--output", report, "machine", "cuda-inverse")
    text = report.read_text()
    assert "nothing in it has run on a GPU" in text and "Emulator" in text
    assert text.count("| 5× | agrees with PyTorch |") == 3
