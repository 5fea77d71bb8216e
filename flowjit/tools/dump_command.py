"""The `flowjit dump` command."""

import ast
import re
from inspect import signature
from typing import Any

import click
from rich.console import Console

from flowjit.compiler.fake_mode import FakeMode, fake_leaf
from flowjit.core.modes import dispatch_mode
from flowjit.core.registry import OPS
from flowjit.core.tensor import Tensor
from flowjit.ir import dtypes
from flowjit.runtime.array import layout
from flowjit.tools import dump
from flowjit.tools.cache_commands import plain_errors
from flowjit.tools.command_options import (
    DTYPE_NAMES,
    chosen_target,
    op_name,
    public_function,
    target_option,
)
from flowjit.tools.highlight import highlighted

_MAX_ARGUMENT_LENGTH = 1000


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
            raise click.NoSuchOption(text, possibilities=["--stage", "--target"])
        name, equals, value = text.partition("=")
        if not equals or not name.isidentifier():
            positional.append(_value(text))
        elif name in named:
            raise click.UsageError(f"{name} is given twice.")
        else:
            named[name] = _value(value)
    return positional, named


@click.command("dump", context_settings={"ignore_unknown_options": True})
@click.argument("op")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
@click.option("--stage", type=click.Choice(dump.STAGES), default="graph", show_default=True)
@target_option
def dump_command(op: str, args: tuple[str, ...], stage: str, target: str | None) -> None:
    """Print the code for OP.

    Each of ARGS is a tensor (float32:64x640, or float32: for 0-d), a literal, a slice, several
    of those in brackets, or name=value.

    \b
        flowjit dump amin float32:64x640 dim=1 --stage llvm
        flowjit dump masked_fill_ float32:8x8 bool:8 -inf --stage loops
        flowjit dump getitem float32:9x9 [::2,int64:4] --stage ptx --target cuda:sm_90
    """
    function = public_function(op) or OPS[op_name(op)].function
    with plain_errors():
        positional, named = _arguments(args)
        is_method = list(signature(function).parameters)[:1] == ["self"]
        if is_method and not (positional and isinstance(positional[0], Tensor)):
            raise click.UsageError(f"The first argument of {op} must be a tensor.")
        if stage == "graph":
            text = dump.dump(function, *positional, **named)
        else:
            mode = FakeMode()
            with dispatch_mode(mode):
                function(*positional, **named)
            text = dump.render(mode.log, stage, chosen_target(target))
    click.echo(highlighted(text, stage) if Console().color_system else text, nl=False, color=True)
