import re
from importlib import import_module
from math import isnan
from pathlib import Path
from time import perf_counter

import click

from benchmarks import regressions, report, results, running
from benchmarks.options import Options

_FILE = click.Path(dir_okay=False, path_type=Path)


def _load(path: Path) -> results.Run:
    try:
        return results.load(path)
    except ValueError as error:
        raise click.UsageError(str(error)) from None


def _prepare(output: Path, page: Path) -> None:
    """Before anything is measured, which may take an hour."""
    if output.suffix != ".json":
        raise click.UsageError(f"--output must end in .json, but is {output}")
    if page.suffix != ".md":
        raise click.UsageError(f"--report must end in .md, but is {page}")
    there = [path for path in (page, page.with_suffix(".svg")) if path.exists()]
    if there and not output.exists():
        raise click.UsageError(f"the report of {output} would overwrite {there[0]}")
    for path in (output, page):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise click.UsageError(f"{path} cannot be written: {error}") from None


def _write(run: results.Run, path: Path, page: Path, chart: bool) -> None:
    results.save(run, path)
    picture = page.with_suffix(".svg")
    if chart:  # Imported only now, since a machine with a GPU may lack matplotlib.
        import_module("benchmarks.chart").draw(run, picture)
    page.write_text(report.page(run, picture.name if chart else None), "utf-8")


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(list(running.MEASURES)))
@click.option("-k", "pattern", default="", help="Only the cases whose name matches this pattern.")
@click.option("--quick", is_flag=True, help="A sample of the cases, in under five minutes.")
@click.option("--rounds", type=click.IntRange(1), help="Turns for each library.  [default: 3]")
@click.option(
    "--budget",
    type=click.FloatRange(0, 60, min_open=True),
    help="Seconds for each call in a round.  [default: 0.3]",
)
@click.option("--avx2", is_flag=True, help="Hold flowjit and its peers to AVX2.")
@click.option(
    "--vision-python",
    type=click.Path(exists=True, dir_okay=False),
    help="A Python that has torchvision and timm, for the loader.",
)
@click.option(
    "--llama-cpp",
    type=click.Path(exists=True, file_okay=False),
    help="The folder of llama.cpp's programs.",
)
@click.option(
    "--baseline",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Another checkout of flowjit, such as a release, as the peer for first steps.",
)
@click.option(
    "--output",
    type=_FILE,
    default="build/bench/performance.json",
    show_default=True,
    help="The run's file.",
)
@click.option(
    "--report",
    "page",
    type=_FILE,
    help="The report's file. The chart goes beside it.  [default: beside the output]",
)
@click.option("--update", is_flag=True, help="Keep the output's rows that are not measured now.")
@click.option("--against", type=_FILE, help="A saved run. A regression from it gives exit code 1.")
@click.option("--chart/--no-chart", default=True, help="The chart needs matplotlib.")
def main(
    suites: tuple[str, ...],
    pattern: str,
    quick: bool,
    rounds: int | None,
    budget: float | None,
    avx2: bool,
    vision_python: str | None,
    llama_cpp: str | None,
    baseline: Path | None,
    output: Path,
    page: Path | None,
    update: bool,
    against: Path | None,
    chart: bool,
) -> None:
    """Measure flowjit's speed beside its peers', and write JSON, a report and a chart."""
    try:
        re.compile(pattern)
    except re.error as error:
        raise click.UsageError(f"-k {pattern!r} is not a regular expression: {error}") from None
    if budget and isnan(budget):
        raise click.UsageError("--budget must be a number of seconds, but is nan")
    page = page or output.with_suffix(".md")
    _prepare(output, page)
    if refused := [suite for suite in suites if not running.can_run(suite)]:
        raise click.UsageError(f"{refused[0]} needs a GPU, and there is none")
    if baseline and not (baseline / "flowjit" / "__init__.py").exists():
        # Python would import the installed flowjit instead, and time it against itself.
        raise click.UsageError(f"--baseline {baseline} is not a checkout of flowjit")
    saved, kept = against and _load(against), _load(output) if update and output.exists() else {}
    chosen = list(dict.fromkeys(suites) or filter(running.can_run, running.MEASURES))
    rounds, budget = rounds or (2 if quick else 3), budget or (0.1 if quick else 0.3)
    options = Options(pattern, rounds, budget, quick, vision_python, baseline, llama_cpp)
    began = perf_counter()
    run: results.Run = {}
    for suite, run in running.measure(chosen, options, avx2):
        if run:  # After each suite, so that a long run that is stopped leaves what it has.
            _write(results.updated(kept, run), output, page, chart)
        click.echo(f"{perf_counter() - began:5.0f} s: {suite} is done", err=True)
    if not run:
        raise click.UsageError("no case matches these suites and options")
    click.echo(report.page(run, None))
    click.echo(f"Wrote {output} and {page}", err=True)
    if saved is not None:
        if not (count := sum(map(len, regressions.pairs(saved, run).values()))):
            raise click.UsageError(f"{against} has none of the rows that were measured")
        found = list(regressions.regressions(saved, run))
        for machine in {saved[x].machine for x in run.keys() & saved.keys()}:
            if all(machine != table.machine for table in run.values()):
                click.echo(f"{against} is from another machine: {machine}")
        click.echo("\n".join([*found, f"Rows compared: {count}. Regressions: {len(found)}."]))
        raise SystemExit(bool(found))


if __name__ == "__main__":
    main()
