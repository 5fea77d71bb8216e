"""`flowjit run`: runs a program that was written for PyTorch, or lists the names that it lacks."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

import click

from flowjit.tools import name_check

_ALIASES = Path(__file__).with_name("torch_aliases")


def _source_of(program: str, is_module: bool) -> tuple[Path, Path]:
    """The program's file, and the folder from which it imports its own modules."""
    if not is_module:
        return Path(program), Path(program).resolve().parent
    root, *rest = program.split(".")
    sys.path.insert(0, "")
    # Finding a submodule would run its packages.
    if root.isidentifier() and (spec := find_spec(root)):
        places = spec.submodule_search_locations or [spec.origin or ""]
        folder = Path(places[0]).parent
        for path in (f"{folder.joinpath(root, *rest)}{end}" for end in (".py", "/__main__.py")):
            if os.path.isfile(path):
                return Path(path), folder
    raise click.UsageError(f"There is no module {program!r}.")


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module's name.")
@click.option("--check", is_flag=True, help="List the names that flowjit lacks, and run nothing.")
@click.argument("program")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def run_command(is_module: bool, check: bool, program: str, args: tuple[str, ...]) -> None:
    """Run a Python program in which `import torch` gives flowjit.

    \b
        flowjit run train.py --epochs 3
        flowjit run -m project.train
        flowjit run --check train.py
    """
    if not is_module and not os.path.exists(program):
        raise click.UsageError(f"There is no file {program!r}.")
    if check:
        try:
            problems = name_check.problems(*_source_of(program, is_module))
        except (OSError, SyntaxError, ValueError, RecursionError) as error:
            raise click.ClickException(f"The program cannot be read: {error}") from None
        click.echo("\n".join(problems) or "flowjit has every name of PyTorch that was found.")
        sys.exit(bool(problems))
    # Python itself runs the program, so that its arguments, path and tracebacks are as usual.
    paths = [str(_ALIASES), *filter(None, [os.environ.get("PYTHONPATH")])]
    command = [sys.executable, *(["-m"] if is_module else ["--"]), program, *args]
    os.execve(sys.executable, command, os.environ | {"PYTHONPATH": os.pathsep.join(paths)})
