from benchmarks import results
from tests.support import python


def test_a_case_is_timed_beside_its_peer(tmp_path):
    brief = "--rounds", 1, "--budget", 0.01, "--no-chart", "--output", tmp_path / "run.json"
    python("-m", "benchmarks", "small", "-k", "isnan", *brief)
    table = results.load(tmp_path / "run.json")["small"]
    assert [(row.name, row.peer) for row in table.rows] == [("isnan 8x8", "PyTorch")]
    assert table.matmul_rate > 0
