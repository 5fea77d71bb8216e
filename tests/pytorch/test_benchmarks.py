import pickle
import signal
import subprocess

from benchmarks import compare, results
from benchmarks.options import Options
from tests.support import python


def test_a_case_is_timed_beside_its_peer(tmp_path):
    brief = "--rounds", 1, "--budget", 0.01, "--no-chart", "--output", tmp_path / "run.json"
    python("-m", "benchmarks", "small", "-k", "isnan", *brief)
    table = results.load(tmp_path / "run.json")["small"]
    assert [(row.name, row.peer) for row in table.rows] == [("isnan 8x8", "PyTorch")]
    assert table.matmul_rate > 0


def test_a_crash_ends_only_one_case(monkeypatch):
    def run(command):
        """PyTorch's process dies in its second case."""
        library, _, _, output, *names = command[3:]
        dies = library == "PyTorch" and len(names) == 3
        seconds = {"flowjit": 1.0, "PyTorch": 2.0, "NumPy": 3.0}[library]
        found = dict.fromkeys(names[:1] if dies else names, (seconds, 0.0, []))
        output.write_bytes(pickle.dumps((len(found), found)))
        return subprocess.CompletedProcess(command, -signal.SIGABRT * dies)

    monkeypatch.setattr(subprocess, "run", run)
    rows = compare.measure("headline", Options("^isnan", 1, 0.1, False, None, None))
    assert [row.peer for _, row in rows] == ["PyTorch", "NumPy (PyTorch crashed)", "PyTorch"]
