"""Prints a module as MLIR, in upstream dialects. `docs/reference/mlir.md` has the mapping."""

from flowjit.ir.mlir.module import print_mlir

__all__ = ["print_mlir"]
