"""Captures a model as one program, which can be saved, and run without its Python code."""

from flowjit._pickling import publish as _publish
from flowjit.export.dynamic_shapes import Dim, dims
from flowjit.export.exporter import export
from flowjit.export.program import ExportedProgram, ExportError, ProgramModule

__all__ = ["Dim", "ExportError", "ExportedProgram", "ProgramModule", "dims", "export"]

_publish(__name__)
