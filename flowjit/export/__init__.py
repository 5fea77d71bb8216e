"""Captures a model as one program, which can be saved, and run without its Python code."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from flowjit._missing import missing as _missing
from flowjit._pickling import publish as _publish
from flowjit.export.errors import ExportError
from flowjit.export.program import ExportedProgram, ProgramModule
from flowjit.export.serialization import _loaded as _loaded
from flowjit.export.serialization import load, save

if _TYPE_CHECKING:
    from flowjit.export.dynamic_shapes import Dim, dims
    from flowjit.export.exporter import export

__all__ = [
    "Dim", "ExportError", "ExportedProgram", "ProgramModule", "dims", "export", "from_torch",
    "load", "save",
]  # fmt: skip


def from_torch(exported: object) -> ExportedProgram:
    """Converts a program of `torch.export`, with its weights and its dynamic sizes.

    The result can be saved, and loaded where PyTorch is not installed.
    """
    # Only this call needs PyTorch, so the front end is found by name.
    found: ExportedProgram = _import_module("flowjit.pytorch.exported").from_torch(exported)
    return found


# These are imported at their first use, so that a server, which only loads, starts sooner.
_LAZY = {"Dim": "dynamic_shapes", "dims": "dynamic_shapes", "export": "exporter"}
_LAZY["DimHint"] = "dynamic_shapes"  # A pickle of `Dim.AUTO` names it.

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise _missing(__name__, name, lambda: __all__)
        for own, home in _LAZY.items():
            globals()[own] = getattr(_import_module(f"{__name__}.{home}"), own)
        _publish(__name__, "DimHint")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


_publish(__name__, "_loaded")
