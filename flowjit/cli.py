"""The `flowjit` command."""

import ast
import difflib
import os
import re
import time
from inspect import isfunction, signature
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import track

import flowjit
from flowjit.compiler.fake_mode import FakeMode, fake_leaf
from flowjit.core.modes import dispatch_mode
from flowjit.core.registry import LIBRARY_CALLS, NAMESPACES, OPS
from flowjit.core.tensor import Tensor
from flowjit.ir import dtypes
from flowjit.ir.dtypes import DType
from flowjit.lowering.target import NAMES, Target, find_target, missing_features
from flowjit.runtime import settings, system
from flowjit.runtime.array import layout
from flowjit.runtime.cache import eviction, store
from flowjit.tools import dump, precompile
from flowjit.tools.cache_commands import cache_command, plain_errors
from flowjit.tools.highlight import highlighted

_DTYPE_NAMES = [dtype.name for dtype in dtypes.ALL]
_MAX_ARGUMENT_LENGTH = 1000
_LISTED_AS = {"inverse": "linalg.inv", "copy_": "copy", "fill_": "copy", "to": "copy"}
_FORMS_IN = {
    "": ("function", "method"),
    "Tensor": ("method",),
    "linalg": ("linalg",),
    "special": ("special",),
    "nn.functional": ("functional",),
}

_target_option = click.option(
    "--target",
    type=click.Choice(NAMES),
    help="The processor to generate code for. By default, the one that programs here use.",
)


def _target(name: str | None) -> Target:
    return settings.cpu_target() if name is None else find_target(name)


def _public_function(path: str) -> Any:
    """The op that a path such as `amin` or `nn.functional.gelu` names, if there is one."""
    module, _, name = path.rpartition(".")
    found = [NAMESPACES[form].get(name) for form in _FORMS_IN.get(module, ())]
    return next(filter(isfunction, found), None)


def _op_name(given: str) -> str:
    """Resolves a name from the command line, such as `inverse`, to its key in `OPS`."""
    out_of_place = given.removesuffix("_") if hasattr(Tensor, given) else ""
    for name in (given, _LISTED_AS.get(given), f"linalg.{given}", out_of_place, f"{given}_"):
        if name in OPS:
            return name
    if (function := _public_function(given)) is not None:
        for entry in OPS.values():
            if entry.function is function:  # An alias, such as `absolute`.
                return entry.name
        raise click.UsageError(
            f"{given} is made of other ops. Give no names, or --script, to cover it."
        )
    close = difflib.get_close_matches(given[:100], OPS, n=1)
    hint = f"Did you mean {close[0]}? " if close else ""
    raise click.UsageError(f"There is no op {given[:100]!r}. {hint}`flowjit ops` lists them.")


def _value(text: str) -> Any:
    """Parses one argument: `dtype:AxB` as a fake tensor, or else a dtype, a slice or a literal."""
    if text.startswith("[") and text.endswith("]") and ":" in text:
        return tuple(_value(part.strip()) for part in text[1:-1].split(","))
    if re.fullmatch(r"(-?[0-9]{1,19})?(:(-?[0-9]{1,19})?){1,2}", text):
        return slice(*(int(part) if part else None for part in text.split(":")))
    name, colon, sizes = text.partition(":")
    if colon and name.isidentifier():
        if name not in _DTYPE_NAMES or not re.fullmatch(r"([0-9]{1,19}(x[0-9]{1,19})*)?", sizes):
            raise click.UsageError(
                f"{text!r} is not a tensor such as float32:64x640. "
                f"The dtypes are {', '.join(_DTYPE_NAMES)}."
            )
        shape = tuple(map(int, sizes.split("x"))) if sizes else ()
        return fake_leaf(layout(dtypes.by_name(name), shape))
    if text in _DTYPE_NAMES:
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
            raise click.NoSuchOption(text, possibilities=["--stage", "--target"])
        name, equals, value = text.partition("=")
        if not equals or not name.isidentifier():
            positional.append(_value(text))
        elif name in named:
            raise click.UsageError(f"{name} is given twice.")
        else:
            named[name] = _value(value)
    return positional, named


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(flowjit.__version__)
def main() -> None:
    """Inspect flowjit's generated code, and manage its kernel cache."""


main.add_command(cache_command)


@main.command("dump", context_settings={"ignore_unknown_options": True})
@click.argument("op")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
@click.option("--stage", type=click.Choice(dump.STAGES), default="graph", show_default=True)
@_target_option
def dump_command(op: str, args: tuple[str, ...], stage: str, target: str | None) -> None:
    """Print the code for OP.

    Each of ARGS is a tensor (float32:64x640, or float32: for 0-d), a literal, a slice, several
    of those in brackets, or name=value.

    \b
        flowjit dump amin float32:64x640 dim=1 --stage llvm
        flowjit dump masked_fill_ float32:8x8 bool:8 -inf --stage loops
        flowjit dump getitem float32:9x9 [::2,int64:4] --stage ptx --target cuda:sm_90
    """
    function = _public_function(op) or OPS[_op_name(op)].function
    with plain_errors():
        positional, named = _arguments(args)
        is_method = list(signature(function).parameters)[:1] == ["self"]
        if is_method and not (positional and isinstance(positional[0], Tensor)):
            raise click.UsageError(f"The first argument of {op} must be a tensor.")
        mode = FakeMode()
        with dispatch_mode(mode):
            function(*positional, **named)
        text = dump.render(mode.log, stage, _target(target))
    click.echo(highlighted(text, stage) if Console().color_system else text, nl=False, color=True)


@main.command("precompile")
@click.argument("ops", nargs=-1)
@click.option(
    "--dtype",
    "dtype_names",
    multiple=True,
    type=click.Choice([*_DTYPE_NAMES, "all"]),
    help=f"May be repeated. By default: {', '.join(x.name for x in precompile.COMMON_DTYPES)}.",
)
@click.option(
    "--script",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Run this program, and compile the kernels that it uses, including fused and custom ones.",
)
@click.option("--arg", "script_arguments", multiple=True, help="For the script. May be repeated.")
@_target_option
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
    """Compile every kernel that OPS can need, at any size or stride. By default, all ops."""
    began = time.monotonic()
    names = [_op_name(op) for op in ops]
    wanted: list[DType] = [x for x in dtypes.ALL if x.name in dtype_names or "all" in dtype_names]
    for name in names:
        if wanted and not set(wanted) & set(OPS[name].dtypes):
            raise click.UsageError(
                f"{name} takes only {', '.join(x.name for x in OPS[name].dtypes)}."
            )
    if script_arguments and script is None:
        raise click.UsageError("--arg is for a program that --script names.")
    if script is not None and wanted and not names:
        raise click.UsageError("--dtype is for named ops; a script's kernels have its own dtypes.")
    os.environ.pop("FLOWJIT_NO_COMPILE", None)
    with plain_errors():
        chosen, console = _target(target), Console(stderr=True)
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
    earlier = flowjit.cache.stats().compiled
    with plain_errors():
        with console.status("Listing kernels"):
            variants = precompile.variants_of(works, chosen)
            if names or script is None:
                listed, kinds = names or list(OPS), wanted or precompile.COMMON_DTYPES
                variants |= precompile.variants_for(listed, kinds, chosen)
            missing, total = precompile.missing(variants, chosen)
        done = precompile.compile_all(missing, chosen, jobs or system.usable_cores())
        quiet = not console.is_terminal
        list(track(done, "Compiling", len(missing), console=console, disable=quiet))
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
