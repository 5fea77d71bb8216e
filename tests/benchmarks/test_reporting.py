"""The figures, verdicts and files of the benchmarks, on made-up times."""

import json
import re
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from benchmarks import report, results, running
from benchmarks.__main__ import main
from benchmarks.regressions import regressions
from benchmarks.results import Row, Table
from tests.support import ROOT


def run_of(ours=1.0, theirs=2.0, count=1, machine="A", **more):
    theirs = [theirs * x for x in (1, 1.05, 0.95)] if theirs else []
    peer = "PyTorch" if theirs else ""
    rows = [Row(f"case {k}", [ours] * 3, theirs, peer, **more) for k in range(count)]
    return {"matmul": Table(machine, 100.0, rows)}


def test_what_follows_from_the_times():
    row = Row("x", [1.0, 2.0, 4.0], [3.0, 3.0, 4.0], "NumPy", flops=100, streaming=0.5)
    table = Table("A", 100.0, [row, Row("y", [1.0], [6.0], "NumPy")])
    assert (row.speed, row.spread, table.share(row)) == (1.5, (1.0, 3.0), 0.5)
    assert table.mean == pytest.approx(3.0)
    assert table.share(table.rows[1]) is table.meets(row) is None


@pytest.mark.parametrize(
    ("targets", "met"),
    [
        ({"least_speed": 2}, True),
        ({"least_speed": 2.1}, False),
        ({"least_speed": 2, "least_share": 0.9}, False),
        ({"least_share": 0.8}, True),
        ({"most": 0.9}, False),
    ],
)
def test_a_row_must_meet_all_of_its_targets(targets, met):
    table = run_of(flops=80, **targets)["matmul"]
    assert table.meets(table.rows[0]) is met


def test_a_row_of_the_report():
    page = report.page(run_of(0.002, 0.004, flops=0.1, least_speed=2.5), None)
    assert "| case 0 | 2.00 ms | PyTorch 4.00 ms | 2.00 (1.90–2.10) | 50% | 2.5× | **no** |" in page


@pytest.mark.parametrize(
    ("saved", "now", "count"),
    [
        (run_of(), run_of(), 0),
        (run_of(), run_of(1.25), 0),
        (run_of(), run_of(1.5), 1),
        (run_of(), run_of(2, 4), 0),  # A slower machine.
        (run_of(), run_of(1, 1), 0),  # A faster peer.
        (run_of(count=5), run_of(1.25, count=5), 1),
        (run_of(theirs=None), run_of(2, None), 1),
        (run_of(theirs=None), run_of(2, None, machine="B"), 0),
        (run_of(unit="MiB"), run_of(1.25, unit="MiB"), 1),
    ],
)
def test_regressions(saved, now, count):
    assert len(list(regressions(saved, now))) == count


@pytest.fixture
def bench(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def invoke(run, *arguments):
        monkeypatch.setattr(running, "measure", lambda *_: [("matmul", run)])
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return invoke


def test_the_command_writes_three_files_and_fails_on_a_regression(bench, tmp_path):
    assert bench(run_of(), "--output", "a.json").exit_code == 0
    assert results.load(tmp_path / "a.json") == run_of()
    assert (
        json.loads((tmp_path / "a.json").read_text())["tables"]["matmul"]["rows"][0]["speed"] == 2
    )
    assert "](a.svg)" in (tmp_path / "a.md").read_text()
    assert ElementTree.parse(tmp_path / "a.svg").getroot().tag.endswith("svg")
    assert bench(run_of(), "--against", "a.json", "--no-chart").exit_code == 0
    slower = bench(run_of(3), "--against", "a.json", "--no-chart")
    assert slower.exit_code == 1 and "matmul: case 0: at least" in slower.output


def test_a_baseline_must_be_a_checkout(bench, tmp_path):
    done = bench(run_of(), "--baseline", str(tmp_path), "--no-chart")
    assert done.exit_code == 2 and "is not a checkout of flowjit" in done.output
    assert bench(run_of(), "--baseline", str(ROOT), "--no-chart").exit_code == 0


def test_an_update_keeps_the_other_tables(bench, tmp_path):
    bench({"small": run_of()["matmul"]}, "--output", "a.json", "--no-chart")
    bench(run_of(), "--output", "a.json", "--no-chart", "--update")
    assert results.load(tmp_path / "a.json").keys() == {"small", "matmul"}


@pytest.mark.parametrize(("machine", "times"), [("A", [5, 1, 1]), ("B", [5])])
def test_an_update_keeps_the_other_rows_of_its_machine(machine, times, bench, tmp_path):
    for run in (run_of(count=3), run_of(5, machine=machine)):
        bench(run, "--output", "a.json", "--no-chart", "--update")
    assert [row.ours[0] for row in results.load(tmp_path / "a.json")["matmul"].rows] == times


def test_an_update_gives_each_machine_its_best_rate():
    old = {"small": Table("A", 300.0, []), "sweep": Table("B", 50.0, [])}
    rates = {name: x.matmul_rate for name, x in results.updated(old, run_of()).items()}
    assert rates == {"small": 300, "sweep": 50, "matmul": 300}


def test_the_manuals_page_is_the_report_of_its_run():
    run = results.load(ROOT / "benchmarks" / "performance.json")
    assert (ROOT / "docs" / "performance.md").read_text() == report.page(run, "performance.svg")


def test_the_report_may_go_to_another_folder(bench, tmp_path):
    bench(run_of(), "--output", "a.json", "--report", "docs/b.md", "--no-chart")
    assert [x.name for x in (tmp_path / "docs").iterdir()] == ["b.md"]
    assert "Matrix products" in (tmp_path / "docs" / "b.md").read_text()


@pytest.mark.parametrize("output", ["notes.json", "notes.md/a.json"])
def test_a_users_file_is_left_alone(output, bench, tmp_path):
    (tmp_path / "notes.md").write_text("mine")
    assert bench(run_of(), "--output", output).exit_code == 2
    assert (tmp_path / "notes.md").read_text() == "mine"


@pytest.mark.parametrize("figure", ["matmul_rate", "flops", "streaming"])
def test_a_damaged_figure_is_refused(figure, bench, tmp_path):
    results.save(run_of(flops=1), path := tmp_path / "a.json")
    path.write_text(re.sub(f'("{figure}": )[^,]+', r"\1null", path.read_text()))
    assert bench(run_of(), "--against", "a.json").exit_code == 2


@pytest.mark.parametrize(
    "text", ["", "[]", '{"format": "flowjit benchmarks", "version": 2, "tables": {}}']
)
def test_another_file_is_refused(text, bench, tmp_path):
    (tmp_path / "a.json").write_text(text)
    done = bench(run_of(), "--against", "a.json")
    assert done.exit_code == 2 and "a.json is not a saved run" in done.output
