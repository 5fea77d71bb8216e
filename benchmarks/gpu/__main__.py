"""Tests flowjit on a GPU, times it beside PyTorch, and writes one report.

This process imports neither library, so nothing that happens to them can stop it.
"""

import os
import signal
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks import rehearsal, results
from benchmarks.gpu.page import page
from benchmarks.gpu.parts import Outcome, Part, run_stages

_ROOT = Path(__file__).parents[2]
# In seconds. The tests and the suites that have targets fit in the whole, even at their limits.
_WHOLE, _DESCRIPTION, _TESTS = 530, 25, 215
_SUITES = {
    "cuda-models": 90,
    "cuda-streaming": 75,
    "cuda-matmul": 45,
    "cuda-inverse": 25,
    "cuda-half-matmul": 40,
    "cuda-attention": 50,
}
_OPTIONAL_SUITES = {"cuda-layers": 90, "cuda-sweep": 90}
_REHEARSAL_FACTOR = 15  # The emulator is slow, and a machine without a GPU may have two cores.


def _tests(name: str, selection: str, workers: int, is_rehearsal: bool) -> Part:
    """Another project's plugins could warn, and warnings are errors here."""
    variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "FLOWJIT_NUM_THREADS": "2"}
    variables |= {"FLOWJIT_TEST_TIER": "full"} if is_rehearsal else {"FLOWJIT_TEST_GPU": "1"}
    arguments = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "tests/cuda"]
    arguments += ["-m", "gpu", "-k", selection, "-p", "xdist", "-n", str(workers)]
    arguments += ["--dist", "worksteal", "--max-worker-restart", "200"]
    return Part(name, [*arguments, *["-rP"] * (name == "training")], _TESTS, variables)


def _stages(folder: Path, is_rehearsal: bool) -> list[list[Part]]:
    """The tests mostly compile, so they share the GPU. A benchmark has it alone."""

    def job(name: str, seconds: float, *arguments: str) -> Part:
        command = ["-m", "benchmarks.gpu.jobs", *arguments]
        return Part(name, command, seconds, is_optional=name in _OPTIONAL_SUITES)

    def share(sixteenths: int) -> int:
        return max(len(os.sched_getaffinity(0)) * sixteenths // 16, 1)

    suites = (_SUITES | _OPTIONAL_SUITES).items()
    return [
        [job("machine", _DESCRIPTION, "describe")],
        [
            _tests("ops", "test_every_op", share(8), is_rehearsal),
            _tests(
                "other-tests", "not test_every_op and not test_training", share(8), is_rehearsal
            ),
            _tests("training", "test_training", 1, is_rehearsal),
            job("model-kernels", _TESTS, "compile_models", str(share(3))),
        ],
        *([job(x, seconds, "measure", x, str(folder / f"{x}.json"))] for x, seconds in suites),
    ]


def _commit() -> str:
    try:
        command = ["git", "describe", "--always", "--dirty"]
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown, as this is no Git checkout"


_NAMES = [part.name for stage in _stages(Path(), False) for part in stage]


@click.command(help=__doc__.partition("\n")[0])
@click.argument("parts", nargs=-1, type=click.Choice(_NAMES))
@click.option("--rehearse", is_flag=True, help="Use the emulator and tiny sizes, and no GPU.")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, resolve_path=True, path_type=Path),
    help="The report.  [default: build/gpu.md, or build/gpu-rehearsal.md]",
)
def main(parts: tuple[str, ...], rehearse: bool, output: Path | None) -> None:
    output = output or _ROOT / "build" / f"gpu{'-rehearsal' * rehearse}.md"
    output.parent.mkdir(parents=True, exist_ok=True)
    os.chdir(_ROOT)
    # Either signal must end the parts too. They must not inherit an ignored SIGINT from a shell.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    os.environ |= {rehearsal.VARIABLE: str(int(rehearse)), "OPENBLAS_NUM_THREADS": "1"}
    os.environ.setdefault("FLOWJIT_CACHE_DIR", str(_ROOT / ".cache" / "gpu"))
    for name in ("PYTHONDONTWRITEBYTECODE", "FLOWJIT_TEST_GPU"):
        os.environ.pop(name, None)
    outcomes, factor, commit = list[Outcome](), _REHEARSAL_FACTOR if rehearse else 1, _commit()
    with TemporaryDirectory() as folder:
        stages = [
            [x._replace(seconds=x.seconds * factor) for x in stage if x.name in (parts or _NAMES)]
            for stage in _stages(Path(folder), rehearse)
        ]
        for outcome in run_stages(stages, _WHOLE * factor):
            outcomes.append(outcome)
            saved = map(results.load, Path(folder).glob("*.json"))
            run = {name: table for own in saved for name, table in own.items()}
            # After each part, so that a run that is killed leaves what it has.
            output.write_text(page(outcomes, run, commit, rehearse), "utf-8")
            click.echo(f"{outcome.part.name}: {outcome.verdict}, {outcome.seconds:.0f} s")
    click.echo(f"Wrote {output}")
    raise SystemExit(any(x.is_failure for x in outcomes))


if __name__ == "__main__":
    main()
