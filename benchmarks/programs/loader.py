"""Loads a program that is written for flowjit, with flowjit or PyTorch as its library."""

import re
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).parents[2]


def load(name: str, library: str) -> ModuleType:
    """A new copy of this repository's module `name`, with only its imports changed."""
    source = ROOT.joinpath(*name.split(".")).with_suffix(".py").read_text()
    module = ModuleType(name)
    exec(re.sub(r"(?m)^(import|from) flowjit", rf"\1 {library}", source), vars(module))
    return module
