"""The `flowjit` command."""

import os
import time
from pathlib import Path

import click
from rich.console import Console
from rich.progress import track

import flowjit
from flowjit.core.registry import LIBRARY_CALLS, OPS
from flowjit.ir import dtypes
from flowjit.ir.dtypes import DType
from flowjit.lowering.schedule import KernelVariant
from flowjit.lowering.target import Target, missing_features
from flowjit.runtime import settings, system
from flowjit.runtime.cache import eviction, store
from flowjit.tools import precompile
from flowjit.tools.cache_commands import cache_command, plain_errors
from flowjit.tools.command_options import (
    DTYPE_NAMES,
    chosen_target,
    op_name,
    pytorch_advice,
    target_option,
)
from flowjit.tools.dump_command import dump_command
from flowjit.tools.run_command import run_command


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(flowjit.__version__)
def main() -> None:
    """Run PyTorch programs on flowjit, inspect its generated code, and manage its kernel cache."""


main.add_command(cache_command)
main.add_command(dump_command)
main.add_command(run_command)


class _ProgressLines:
    """A pipe or a log cannot show a bar, so it gets a line at once and then every few seconds."""

    def __init__(self, is_on: bool) -> None:
        self.is_on, self.due, self.stage = is_on, 0.0, ""

    def write(self, text: str) -> None:
        stage = text.partition(":")[0]
        if self.is_on and (stage != self.stage or time.monotonic() >= self.due):
            click.echo(text, err=True)
            self.due, self.stage = time.monotonic() + 5, stage


def _variants_in_file(path: str, target: Target, lines: _ProgressLines) -> dict[KernelVariant, str]:
    from flowjit.tools.precompile_program import variants_for_program  # It imports much.

    program = flowjit.export.load(path)
    if target.is_gpu != (program.interface.device != "cpu"):
        place = "the CPU" if target.is_gpu else "a GPU"
        raise click.UsageError(f"This exported program runs on {place}, not on {target.name}.")
    return variants_for_program(program, target, lambda n: lines.write(f"Listing: {n} kernels"))


@main.command("precompile")
@click.argument("ops", nargs=-1, metavar="[OP | FILE]...")
@click.option(
    "--dtype",
    "dtype_names",
    multiple=True,
    type=click.Choice([*DTYPE_NAMES, "all"]),
    help=f"May be repeated. By default: {', '.join(x.name for x in precompile.COMMON_DTYPES)}.",
)
@click.option(
    "--script",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Run this program, and compile the kernels that it uses, including fused and custom ones.",
)
@click.option("--arg", "script_arguments", multiple=True, help="For the script. May be repeated.")
@target_option
@click.option(
    "-j", "--jobs", type=click.IntRange(1, 256), help="Processes. By default, one for each core."
)
def precompile_command(
    ops: tuple[str, ...],
    dtype_names: tuple[str, ...],
    script: Path | None,
    script_arguments: tuple[str, ...],
    target: str | None,
    jobs: int | None,
) -> None:
    """Compile every kernel that these ops or saved programs can need, at any size or stride.

    By default, all ops.

    \b
        flowjit precompile amin linalg.inv --dtype float32
        flowjit precompile model.flow
    """
    began = time.monotonic()
    files = [x for x in ops if x not in OPS and (x.endswith(".flow") or os.path.isfile(x))]
    names = [op_name(op) for op in ops if op not in files]
    wanted: list[DType] = [x for x in dtypes.ALL if x.name in dtype_names or "all" in dtype_names]
    for name in names:
        if wanted and not set(wanted) & set(OPS[name].dtypes):
            raise click.UsageError(
                f"{name} takes only {', '.join(x.name for x in OPS[name].dtypes)}."
            )
    if script_arguments and script is None:
        raise click.UsageError("--arg is for a program that --script names.")
    if (script is not None or files) and wanted and not names:
        kind = "program" if files else "script"
        raise click.UsageError(f"--dtype is for named ops; a {kind}'s kernels have its own dtypes.")
    os.environ.pop("FLOWJIT_NO_COMPILE", None)
    with plain_errors():
        chosen, console = chosen_target(target), Console(stderr=True)
        lines = _ProgressLines(is_on=not console.is_terminal)
        store.make_folders()
        store.mark_shipped([chosen.name])  # First, so an interrupted run's kernels are used.
        limit = settings.cache_limit()
    if not missing_features(chosen):  # Then the script's own children compile for it too.
        os.environ["FLOWJIT_CPU_TARGET"] = chosen.name
        settings.cpu_target.cache_clear()
    # The script and its children must not evict what has been precompiled.
    os.environ["FLOWJIT_CACHE_LIMIT_MB"] = "999999999"
    # Outside `plain_errors`, since the script's own errors need their tracebacks.
    works = [] if script is None else precompile.run_script(script, script_arguments)
    os.environ["FLOWJIT_CACHE_LIMIT_MB"] = str(limit // 10**6)
    if script is not None and not works and (advice := pytorch_advice()):
        raise click.ClickException(f"{script.name} launched none of flowjit's kernels. {advice}")
    earlier = flowjit.cache.stats().compiled
    with plain_errors():
        with console.status("Listing kernels"):
            variants = precompile.variants_of(works, chosen)
            for path in files:
                variants |= _variants_in_file(path, chosen, lines)
            if names or not (script or files):
                listed, kinds = names or list(OPS), wanted or precompile.COMMON_DTYPES
                variants |= precompile.variants_for(listed, kinds, chosen)
            missing, total = precompile.missing(variants, chosen)
        done = precompile.compile_all(missing, jobs or system.usable_cores())
        bar = track(done, "Compiling", len(missing), console=console, disable=lines.is_on)
        for count, _ in enumerate(bar, 1):
            lines.write(f"Compiling: {count} of {len(missing)} kernels")
        eviction.check_room()
    if script is not None:
        click.echo(f"Running {script.name} compiled {earlier} kernels.")
    click.echo(
        f"Compiled {len(missing)} of {total} kernels for {chosen.name} in "
        f"{time.monotonic() - began:.1f} s. The cache is {settings.cache_directory()}"
    )


def _dtype_summary(supported: tuple[DType, ...]) -> str:
    groups = {"all": dtypes.ALL, "integers": dtypes.INTEGERS, "floats": dtypes.FLOATS}
    left, words = list(supported), []
    for word, group in groups.items():
        if set(group) <= set(left):
            left = [dtype for dtype in left if dtype not in group]
            words.append(word)
    return ",".join([*(dtype.name for dtype in left), *words])


@main.command("ops")
def ops_command() -> None:
    """List the ops that have kernels of their own, and those that call LAPACK."""
    rows = [("op", "dtypes", "gradient", "devices", "code")]
    for name in sorted(OPS):
        gradient = "yes" if precompile.has_gradient(name) else "no"
        rows.append((name, _dtype_summary(OPS[name].dtypes), gradient, "cpu,cuda", "generated"))
    for name in sorted(LIBRARY_CALLS):
        gradient = "no" if name == "linalg.matrix_rank" else "yes"
        rows.append((name, "float32,float64", gradient, "cpu", "LAPACK"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
