"""Writes `flowjit/missing_names.txt` from the installed PyTorch. Run it with `make stubs`."""

import textwrap
import warnings
from collections.abc import Iterator
from inspect import ismodule
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

import torch  # noqa: TID251

import flowjit

PATH = Path(flowjit.__file__).with_name("missing_names.txt")
HEADER = """\
# For each module and for Tensor, the public names that PyTorch has and flowjit lacks.
# Written by scripts/list_missing_names.py.
"""


def _names(owner: Any) -> set[str]:
    """Without what a module has only imported from other libraries."""
    names = {x.name for x in iter_modules(getattr(owner, "__path__", []))}
    for name in dir(owner):
        found = getattr(owner, name, None)
        home = found.__name__ if ismodule(found) else getattr(found, "__module__", None) or "torch"
        if not ismodule(owner) or (home.startswith("torch") and found is not torch):
            names.add(name)
    return {x for x in names if not x.startswith("_")}


def _lines(name: str, ours: Any, theirs: Any) -> Iterator[str]:
    own = {x.name for x in iter_modules(getattr(ours, "__path__", []))}
    absent = sorted(x for x in _names(theirs) if x not in own and not hasattr(ours, x))
    start = f"{name} "
    yield from textwrap.wrap(" ".join(absent), 100, initial_indent=start, subsequent_indent=start)
    for part in sorted(_names(theirs).intersection(getattr(ours, "__all__", ()))):
        member, path = getattr(ours, part), f"{name}.{part}"
        if ismodule(member) and member.__name__ == path and ismodule(getattr(theirs, part, None)):
            yield from _lines(path, member, getattr(theirs, part))


def listing() -> str:
    with warnings.catch_warnings(action="ignore"):
        lines = [*_lines("flowjit", flowjit, torch)]
        lines += _lines("flowjit.Tensor", flowjit.Tensor, torch.Tensor)
    return HEADER + "".join(f"{line}\n" for line in lines)


if __name__ == "__main__":
    PATH.write_text(listing())
