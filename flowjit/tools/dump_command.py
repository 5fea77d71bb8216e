"""The `flowjit dump` command."""

import ast
import difflib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from inspect import signature
from pathlib import Path
from traceback import walk_tb
from types import ModuleType
from typing import Any

import click
from rich.console import Console

from flowjit.compiler.fake_mode import fake_leaf
from flowjit.core.arguments import describe
from flowjit.core.registry import OPS
from flowjit.core.tensor import Tensor
from flowjit.ir import dtypes
from flowjit.lowering.target import find_target
from flowjit.runtime.array import layout
from flowjit.tools import dump
from flowjit.tools.cache_commands import plain_errors
from flowjit.tools.command_options import (
    DTYPE_NAMES,
    op_name,
    public_function,
    pytorch_advice,
    target_option,
)
from flowjit.tools.highlight import highlighted

_MAX_ARGUMENT_LENGTH = 1000
_SCRIPT_MODULE = "__dump__"


def _value(text: str) -> Any:
    """Parses one argument: `dtype:AxB` as a fake tensor, or else a dtype, a slice or a literal."""
    if text.startswith("[") and text.endswith("]") and ":" in text:
        return tuple(_value(part.strip()) for part in text[1:-1].split(","))
    if re.fullmatch(r"(-?[0-9]{1,19})?(:(-?[0-9]{1,19})?){1,2}", text):
        return slice(*(int(part) if part else None for part in text.split(":")))
    name, colon, sizes = text.partition(":")
    if colon and name.isidentifier():
        if name not in DTYPE_NAMES or not re.fullmatch(r"([0-9]{1,19}(x[0-9]{1,19})*)?", sizes):
            raise click.UsageError(
                f"{text!r} is not a tensor such as float32:64x640. "
                f"The dtypes are {', '.join(DTYPE_NAMES)}."
            )
        shape = tuple(map(int, sizes.split("x"))) if sizes else ()
        return fake_leaf(layout(dtypes.by_name(name), shape))
    if text in DTYPE_NAMES:
        return dtypes.by_name(text)
    if text in ("nan", "inf", "-inf"):
        return float(text)
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if text.isidentifier():
            return text
        raise click.UsageError(
            f"{text!r} is neither a tensor such as float32:64x640 nor a literal."
        ) from None


def _arguments(texts: tuple[str, ...]) -> tuple[list[Any], dict[str, Any]]:
    positional, named = [], {}
    for text in texts:
        if len(text) > _MAX_ARGUMENT_LENGTH:
            raise click.UsageError(f"An argument is longer than {_MAX_ARGUMENT_LENGTH} characters.")
        if text.startswith("--"):
            raise click.NoSuchOption(text, possibilities=["--stage", "--kernel", "--target"])
        name, equals, value = text.partition("=")
        if not equals or not name.isidentifier():
            positional.append(_value(text))
        elif name in named:
            raise click.UsageError(f"{name} is given twice.")
        else:
            named[name] = _value(value)
    return positional, named


def _from_script(path: Path, name: str) -> Any:
    """Imports the file, so its `if __name__ == "__main__"` block does not run."""
    if not path.is_file():
        raise click.UsageError(f"There is no file {str(path)!r}.")
    sys.path.insert(0, str(path.resolve().parent))
    found: Any = ModuleType(_SCRIPT_MODULE)
    found.__file__, sys.modules[_SCRIPT_MODULE] = str(path), found
    had_pytorch = "torch" in sys.modules
    own_arguments, sys.argv = sys.argv, [str(path)]
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(found))
    except SystemExit:
        raise click.ClickException(
            f'{path.name} exits when imported. Put that code under `if __name__ == "__main__":`.'
        ) from None
    finally:
        sys.argv = own_arguments
    if not had_pytorch and (advice := pytorch_advice()):
        click.echo(advice, err=True)
    for part in name.split("."):
        if not hasattr(found, part):
            close = difflib.get_close_matches(part[:100], dir(found), n=1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise click.UsageError(f"{path.name} does not define {name[:100]!r}.{hint}")
        found = getattr(found, part)
    if not callable(found):
        raise click.UsageError(f"{name} must be a function or a module, not {describe(found)}.")
    if not isinstance(found, type):
        return found
    try:
        signature(found).bind()
    except TypeError as error:
        raise click.UsageError(
            f"{name}() cannot be built: {error}. Name a variable that holds an instance."
        ) from None
    return found()


def _subject(given: str, positional: list[Any]) -> Any:
    """The function or the program that the first argument names."""
    file, colon, name = given.rpartition(":")
    if colon and file.endswith(".py"):
        return _from_script(Path(file), name)
    if given.endswith(".py"):
        raise click.UsageError(f"Name a function or a module in the file, as in {given}:model.")
    if given.endswith(".flow") or os.sep in given or ("." in given and os.path.isfile(given)):
        from flowjit.export import load

        with plain_errors():
            return load(given)
    function = public_function(given) or OPS[op_name(given)].function
    is_method = list(signature(function).parameters)[:1] == ["self"]
    if is_method and not (positional and isinstance(positional[0], Tensor)):
        raise click.UsageError(f"The first argument of {given} must be a tensor.")
    return function


@contextmanager
def _with_script_line() -> Iterator[None]:
    """A plain error has no traceback, so it names the script's line."""
    try:
        yield
    except click.ClickException as error:
        frames = walk_tb(error.__context__.__traceback__ if error.__context__ else None)
        own = [(x, line) for x, line in frames if x.f_globals.get("__name__") == _SCRIPT_MODULE]
        if not own:
            raise
        frame, line = own[-1]
        raise click.ClickException(f"{error.message} ({frame.f_code.co_filename}:{line})") from None


@click.command("dump", context_settings={"ignore_unknown_options": True})
@click.argument("what")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
@click.option("--stage", type=click.Choice(dump.STAGES), default="graph", show_default=True)
@click.option("--kernel", help="Show one kernel, by its number in the table, its layer or its op.")
@target_option
def dump_command(
    what: str, args: tuple[str, ...], stage: str, kernel: str | None, target: str | None
) -> None:
    """Print the code for WHAT: an op, a saved program, or FILE.py:NAME, a function or a module.

    Each of ARGS is a tensor (float32:64x640, or float32: for 0-d), a literal, a slice, several
    of those in brackets, or name=value. A saved program needs none, and takes its sizes by name.

    \b
        flowjit dump amin float32:64x640 dim=1 --stage llvm
        flowjit dump masked_fill_ float32:8x8 bool:8 -inf --stage loops
        flowjit dump getitem float32:9x9 [::2,int64:4] --stage ptx --target cuda:sm_90
        flowjit dump train.py:model float32:8x64 --stage dot
        flowjit dump model.flow batch=8 --stage asm --kernel 2
    """
    with plain_errors():
        positional, named = _arguments(args)
    picked = int(kernel) if kernel and re.fullmatch("-?[0-9]{1,19}", kernel) else kernel
    # What a script prints must not end up in the dump. Its import errors keep their tracebacks.
    with redirect_stdout(sys.stderr):
        subject = _subject(what, positional)
        with _with_script_line(), plain_errors():
            chosen = None if target is None else find_target(target)
            text = dump.dump_text(subject, positional, named, stage, chosen, picked)
    click.echo(highlighted(text, stage) if Console().color_system else text, nl=False, color=True)
