"""The options and the names of ops that several commands take."""

import difflib
import shlex
import sys
from inspect import isfunction
from typing import Any

import click

from flowjit.core.registry import NAMESPACES, OPS
from flowjit.core.tensor import Tensor
from flowjit.ir import dtypes
from flowjit.lowering.target import NAMES, Target, find_target
from flowjit.runtime import settings

DTYPE_NAMES = [dtype.name for dtype in dtypes.ALL]
_LISTED_AS = {"inverse": "linalg.inv", "copy_": "copy", "fill_": "copy", "to": "copy"}
_FORMS_IN = {
    "": ("function", "method"),
    "Tensor": ("method",),
    "linalg": ("linalg",),
    "special": ("special",),
    "nn.functional": ("functional",),
}

target_option = click.option(
    "--target",
    type=click.Choice(NAMES),
    help="The processor to generate code for. By default, the one that programs here use.",
)


def chosen_target(name: str | None) -> Target:
    return settings.cpu_target() if name is None else find_target(name)


def public_function(path: str) -> Any:
    """The op that a path such as `amin` or `nn.functional.gelu` names, if there is one."""
    module, _, name = path.rpartition(".")
    found = [NAMESPACES[form].get(name) for form in _FORMS_IN.get(module, ())]
    return next(filter(isfunction, found), None)


def op_name(given: str) -> str:
    """Resolves a name from the command line, such as `inverse`, to its key in `OPS`."""
    out_of_place = given.removesuffix("_") if hasattr(Tensor, given) else ""
    for name in (given, _LISTED_AS.get(given, ""), f"linalg.{given}", out_of_place, f"{given}_"):
        if name in OPS:
            return name
    if (function := public_function(given)) is not None:
        for entry in OPS.values():
            if entry.function is function:  # An alias, such as `absolute`.
                return entry.name
        raise click.UsageError(
            f"{given} is made of other ops. Give no names, or --script, to cover it."
        )
    close = difflib.get_close_matches(given[:100], OPS, n=1)
    hint = f"Did you mean {close[0]}? " if close else ""
    raise click.UsageError(f"There is no op {given[:100]!r}. {hint}`flowjit ops` lists them.")


def pytorch_advice() -> str:
    """If a script has imported PyTorch itself, how to give it flowjit instead. Otherwise ""."""
    if getattr(sys.modules.get("torch"), "__name__", None) != "torch":
        return ""
    return (
        "The script imports PyTorch. To give it flowjit under that name, run:\n"
        f"  flowjit run -m flowjit {shlex.join(sys.argv[1:])}"
    )
